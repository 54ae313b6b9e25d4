"""Measured values at known times, and what a simulation predicts for them."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxinfer.dynamics import Map, System, Trajectory
from jaxinfer.dynamics.checks import finite_array, positive, real_array
from jaxinfer.tuning.ensemble import Ensemble, Observe


class Measurements:
    """Samples in order of time. Separate runs count as repeats of one experiment.

    Attributes:
        times: From 0, the time of `x0`.
        values: Samples × measured variables, with NaN for what is missing.
        spread: Each variable's standard deviation; its size, or 1, if it is constant.
    """

    def __init__(
        self, data: Any, times: Any, dt: float | None, observe: Observe | str | Sequence[str] | None
    ) -> None:
        if times is not None and dt is not None:
            raise ValueError("times and dt both say when the data were measured: give one of them")
        several = isinstance(data, list) and data and all(_is_run(run) for run in data)
        runs = data if several else [data]
        own = several and isinstance(times, list) and all(np.ndim(t) for t in times)
        clocks = times if own else [times] * len(runs)
        if len(clocks) != len(runs):
            raise ValueError(f"there are {len(runs)} runs of data, but {len(clocks)} of times")
        when, values, names = zip(*map(_run, runs, clocks, [dt] * len(runs)), strict=True)
        if len(set(names)) > 1 or len({run.shape[1] for run in values}) > 1:
            raise ValueError("all runs of data must hold the same variables, in the same order")
        order = np.argsort(np.concatenate(when), kind="stable")
        self.times, self.values = np.concatenate(when)[order], np.concatenate(values)[order]
        if np.isinf(self.values).any() or np.isnan(self.values).all(axis=0).any():
            raise ValueError("each variable of the data needs a value, and none may be infinite")
        self.observe, self._names = observe, names[0]
        spread, size = np.nanstd(self.values, axis=0), np.nanmax(np.abs(self.values), axis=0)
        self.spread = np.select([spread > 1e-12 * size, size > 0], [spread, size], 1)

    def per_variable(self, name: str, value: Any) -> np.ndarray:
        """An argument that is one positive number, or one for each measured variable."""
        value, count = finite_array(name, value), self.values.shape[1]
        if value.shape not in [(), (count,)] or (value <= 0).any():
            raise ValueError(f"{name} must be positive, once or for each of {count}, not {value}")
        return np.broadcast_to(value, count)

    def columns(self, system: System) -> list[int] | slice:
        """Which of the simulated variables were measured. Raises if the data do not fit `system`."""
        if isinstance(system, Map) and (self.times % 1).any():
            raise ValueError("a map's data must be measured at whole numbers of steps")
        if callable(self.observe):
            shapes = jax.tree.leaves(jax.eval_shape(self.observe, system.x0))
            chosen, count = slice(None), sum(leaf.size for leaf in shapes)
        else:
            named = self._names and set(self._names) <= set(system.names)
            names = self.observe or (self._names if named else system.names)
            names = [names] if isinstance(names, str) else names
            chosen, count = [variable_index(system.names, name) for name in names], len(names)
        if count != self.values.shape[1]:
            raise ValueError(
                f"the data hold {self.values.shape[1]} variables, but {count} are observed: "
                f"set observe= to names among {list(system.names)}, or to a function of the state"
            )
        return chosen

    def predict(
        self, ensemble: Ensemble, values: Mapping[str, Any], seed: int, times: Any = None
    ) -> np.ndarray:
        """The measured variables of each member, at the data's times or at others."""
        distinct, repeats = np.unique(self.times if times is None else times, return_inverse=True)
        function = self.observe if callable(self.observe) else None
        seen = ensemble.sample(values, distinct, seed, function)
        return seen[:, repeats][..., self.columns(ensemble.system)]


def variable_index(names: Sequence[str], variable: str | int) -> int:
    """The place in the state of a variable that is given by its name or its place."""
    if variable in names:
        return names.index(variable)
    if isinstance(variable, int | np.integer) and 0 <= variable < len(names):
        return int(variable)
    raise ValueError(f"unknown variable {variable!r}: the system has {list(names)}")


def _is_run(item: Any) -> bool:
    return isinstance(item, Trajectory) or getattr(item, "ndim", 0) > 0 or hasattr(item, "dims")


def _run(data: Any, times: Any, dt: float | None) -> tuple[np.ndarray, np.ndarray, tuple[Any, ...]]:
    own, names = None, ()
    if hasattr(data, "dims"):  # xarray
        data = data.to_pandas()
    if isinstance(data, Trajectory):
        data, own, names = data.x, data.t, data.names
    elif hasattr(data, "iloc"):  # pandas
        data = data.to_frame() if data.ndim == 1 else data
        if clock := [name for name in data.columns if str(name).lower() in ("t", "time")]:
            own, data = data[clock[0]], data.drop(columns=clock[0])
        elif data.index.name is not None or not np.array_equal(data.index, range(len(data))):
            own = data.index
        data, names = data.to_numpy(float, na_value=np.nan), tuple(data.columns)
    values = real_array("the data", data)
    if values.ndim not in (1, 2) or not values.size:
        raise ValueError(f"the data must be samples × variables, not of shape {values.shape}")
    if dt is not None:
        times = positive("dt", dt) * np.arange(len(values))
    elif times is None and (times := own) is None:
        raise ValueError("say when the data were measured, with times= or dt=")
    times = finite_array("the times, in the system's own unit,", times)
    if times.shape != (len(values),):
        raise ValueError(f"there are {len(values)} samples, but the times have shape {times.shape}")
    if (times < 0).any():
        raise ValueError(f"times count from 0, the time of x0, but one is {times.min():g}")
    return times, values.reshape(len(values), -1), names
