"""Measured values at known times, and what a simulation predicts for them."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxinfer.data import timeseries
from jaxinfer.dynamics import Map, System
from jaxinfer.dynamics.checks import finite_array
from jaxinfer.dynamics.observables import ObservableLike, StateFunction, as_measurement, evaluate
from jaxinfer.integrate.ensemble import Ensemble
from jaxinfer.integrate.memory import with_exact_history


class Measurements:
    """Samples in order of time. Separate runs count as repeats of one experiment.

    Attributes:
        times: From 0, the time of `x0`.
        values: Samples × measured variables, with NaN for what is missing.
        spread: Each variable's standard deviation; its size, or 1, if it is constant.
        runs: The run that each sample belongs to.
    """

    runs: np.ndarray = None  # Files of version 0.2 do not have it.

    def __init__(
        self, data: Any, times: ArrayLike | None, dt: float | None, observe: ObservableLike | None
    ) -> None:
        found: list[Any] = list(timeseries.runs(data, dt, times))
        if not sum(len(run.x) for run in found):
            raise ValueError("there are no data")
        if len({(run.names, run.x.shape[1]) for run in found}) > 1:
            raise ValueError("all runs of data must hold the same variables, in the same order")
        when = np.hstack([np.arange(len(r.x)) * r.dt if r.t is None else r.t for r in found])
        if when.min() < 0:
            raise ValueError(f"times count from 0, the time of x0, but one is {when.min():g}")
        values = np.vstack([np.ma.filled(run.x.astype(float), np.nan) for run in found])
        order = np.argsort(when, kind="stable")
        self.times, self.values = when[order], values[order]
        self.runs = np.repeat(np.arange(len(found)), [len(run.x) for run in found])[order]
        if np.isinf(self.values).any() or np.isnan(self.values).all(axis=0).any():
            raise ValueError("each variable of the data needs a value, and none may be infinite")
        self.observe, self._names = observe, found[0].names or ()
        spread, size = np.nanstd(self.values, axis=0), np.nanmax(np.abs(self.values), axis=0)
        self.spread = np.select([spread > 1e-12 * size, size > 0], [spread, size], 1)

    def per_variable(self, name: str, value: ArrayLike) -> np.ndarray:
        """An argument that is one positive number, or one for each measured variable."""
        value, count = finite_array(name, value), self.values.shape[1]
        if value.shape not in [(), (count,)] or (value <= 0).any():
            raise ValueError(f"{name} must be positive, once or for each of {count}, not {value}")
        return np.broadcast_to(value, count)

    def observed(self, system: System) -> StateFunction:
        """What was measured, as a function of a state. Raises if the data do not fit `system`."""
        if isinstance(system, Map) and (self.times % 1).any():
            raise ValueError("a map's data must be measured at whole numbers of steps")
        system.check_inputs(self.times[-1])
        function = as_measurement(self.observe, system.names, self._names)
        count = jax.eval_shape(partial(evaluate, function), system.x0, system.parameters).size
        if count != self.values.shape[1]:
            raise ValueError(
                f"the data hold {self.values.shape[1]} variables, but {count} are observed: "
                f"set observe= to names among {list(system.names)}, or to a function of the state"
            )
        return function

    def predict(
        self,
        ensemble: Ensemble,
        values: Mapping[str, np.ndarray],
        seed: int,
        times: ArrayLike | None = None,
    ) -> np.ndarray:
        """The measured variables of each member, at the data's times or at others."""
        distinct, repeats = np.unique(self.times if times is None else times, return_inverse=True)
        function = self.observed(ensemble.system)
        ensemble.system.check_inputs(distinct[-1])
        ensemble = ensemble._replace(system=with_exact_history(ensemble.system, values))
        seen = ensemble.sample(values, np.diff(distinct, prepend=0), seed, observe=function)
        return seen[:, repeats]
