"""Measurements as a target."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxinfer.dynamics import System
from jaxinfer.dynamics.observables import ObservableLike
from jaxinfer.tuning.measurements import Measurements
from jaxinfer.tuning.runs import Runs
from jaxinfer.tuning.targets.misfit import Misfit, Target


class Data(Target):
    """Measured values that the orbit from `x0` must pass, its transient included.

    Args:
        data, times, dt, observe: As in `abc`.
        tolerance: The root mean square error allowed: one number, or one for each measured
            variable. By default a tenth of each one's standard deviation.
    """

    def __init__(
        self,
        data: Any,
        times: ArrayLike | None = None,
        *,
        dt: float | None = None,
        observe: ObservableLike | None = None,
        tolerance: ArrayLike | None = None,
    ) -> None:
        self.data = Measurements(data, times, dt, observe)
        tolerance = self.data.spread / 10 if tolerance is None else tolerance
        self.tolerance = self.data.per_variable("tolerance", tolerance)
        self.precision = float(np.min(self.tolerance / self.data.spread))

    def leading(self, system: System) -> int:
        if system.noise is not None:
            raise ValueError("a noisy system has no one orbit to match to data: use abc")
        self.data.observed(system)
        return 0

    def misfits(self, runs: Runs) -> list[Misfit]:
        known = np.isfinite(self.data.values)
        errors = self.data.predict(runs.ensemble, runs.values, runs.seed) - self.data.values
        residual = (errors / self.tolerance)[:, known] / known.sum() ** 0.5
        return [Misfit(residual, np.zeros_like(residual), residual)]
