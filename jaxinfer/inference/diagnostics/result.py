"""What the `diagnostics` of a posterior or a fit returns."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxinfer.inference.diagnostics.residuals import Check
from jaxinfer.inference.diagnostics.simulations import Comparison
from jaxinfer.result import Labelled, Result

_CURVES = {"quantiles": "probability", "autocorrelation": "lag", "spectrum": "frequency"}


@dataclass(frozen=True, repr=False)
class Diagnostics(Result):
    """Checks of a model against the data that it was fitted to.

    Attributes:
        names: Those of the recorded variables.
        checks: By name: "correlation", "normality" and "variance" of the residuals; "bounded",
            "distribution" and "spectrum" of simulations.
        quantiles: At probabilities from 0.01 to 0.99.
        autocorrelation: At lags in units of time.
        spectrum: One-sided power densities, at frequencies in cycles per unit of time.
        residuals: Those of each equation with noise, by its variable, in standard deviations. They
            are NaN where a sample could not be used.
    """

    names: tuple[str, ...]
    checks: dict[str, Check]
    quantiles: Comparison
    autocorrelation: Comparison
    spectrum: Comparison
    residuals: dict[str, np.ndarray]

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks.values())

    def _labelled(self) -> Labelled:
        columns = zip(Check._fields, zip(*self.checks.values(), strict=True), strict=True)
        variables: dict[str, Any] = {name: ("check", list(values)) for name, values in columns}
        axes: dict[str, Any] = {"check": list(self.checks), "variable": list(self.names)}
        for name, axis in _CURVES.items():
            axes[axis], *both = getattr(self, name)
            variables[name] = (("source", axis, "variable"), np.array(both))
        return variables, axes | {"source": ["recorded", "simulated"]}

    def __repr__(self) -> str:
        return "\n".join(
            f"{name:13} {'passed' if check.passed else 'FAILED'}  {check.detail}"
            for name, check in self.checks.items()
        )
