"""What `design` returns."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxinfer.dynamics import System
from jaxinfer.lyapunov import Spectrum


@dataclass(frozen=True, eq=False)
class History:
    """The path of the filter that gave the result. Each array has a leading axis of iterations.

    Attributes:
        params: Its mean, by name.
        covariance: The covariance of its sigma points.
        exponents: The exponents at its mean, from the search's short runs.
        misfit: Their distance from the target, in tolerances. Infinite where the run failed.
        steps: The length of each point's run, in integration steps.
    """

    params: dict[str, np.ndarray]
    covariance: np.ndarray
    exponents: np.ndarray
    misfit: np.ndarray
    steps: np.ndarray

    def __len__(self) -> int:
        return len(self.misfit)


@dataclass(frozen=True, eq=False, repr=False)
class Design:
    """Parameters for a behaviour, or the closest that were found.

    Attributes:
        reached: Whether the independent check found every target met.
        params: The values of the parameters that had bounds.
        system: The system with those values.
        spectrum: The independent check.
        misfit: The check's distance from the farthest target, in that target's tolerances.
        misfit_stderr: Its standard error. A target is met if misfit + 2 stderr ≤ 1.
        covariance: The filter's last covariance, over the parameters flattened in the order of
            the bounds. It is narrow in the directions that matter to the target. It describes
            the search, and is not a confidence region.
        history: The filter's path.
    """

    reached: bool
    params: dict[str, Any]
    system: System
    spectrum: Spectrum
    misfit: float
    misfit_stderr: float
    covariance: np.ndarray
    history: History

    def __bool__(self) -> bool:
        return self.reached

    def __repr__(self) -> str:
        with np.printoptions(precision=8):
            values = [
                f"{name} = {value if np.ndim(value) else format(value, '.8g')}"
                for name, value in self.params.items()
            ]
        return "\n".join([self._outcome(), *values, str(self.spectrum)])

    def _outcome(self) -> str:
        if self.reached:
            return "Target reached, and confirmed by an independent run."
        if self.spectrum.status != "ok":
            reason = f"the check ended as '{self.spectrum.status}'"
        elif self.misfit_stderr > 0.3 and self.misfit < 1 + 2 * self.misfit_stderr:
            reason = "the check is too noisy for this tolerance, so try a wider one"
        else:
            reason = f"the check is {self.misfit:.3g} tolerances from it"
        return f"Target not reached: {reason}. The closest found:"
