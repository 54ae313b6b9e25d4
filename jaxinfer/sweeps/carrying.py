"""A sweep that carries the state from each value to the next, up an axis and down again."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float

from jaxinfer.dynamics.precision import working_precision
from jaxinfer.dynamics.progress import Progress
from jaxinfer.integrate.ensemble import Schedule
from jaxinfer.integrate.observers.samples import Samples as States
from jaxinfer.lyapunov.settled import orbit_ensemble
from jaxinfer.sweeps import identity
from jaxinfer.sweeps.dataset import labelled
from jaxinfer.sweeps.samples import Grid, Samples, Values, assemble
from jaxinfer.sweeps.task import Columns, Layout, Task

if TYPE_CHECKING:
    from xarray import Dataset

_NUDGE = 1e-4  # Of the way back to `x0`, so that no state stays on an orbit that turns unstable.


@dataclass(frozen=True)
class _Clocked(Task):
    """It also gives the time at which each run ended, and the whole state, with any past."""

    def layout(self) -> Layout:
        real = np.dtype(self.options["dtype"])
        return {"clock": ((), real), "whole": ((self.system.size,), real)} | super().layout()


def carried(task: Task, samples: Samples, axis: str) -> "Dataset":
    """The result of `sweep`, with a leading dimension `direction`."""
    import xarray

    if not isinstance(samples, Grid) or np.ndim(samples.given.get(axis)) != 1:
        raise ValueError(f"carry must name an axis of numbers in a grid, not {axis!r}")
    if "x0" in assemble(task.system, samples.points(0, 1)) or "direction" in samples.given:
        raise ValueError("a sweep that carries the state cannot sample x0, or a 'direction'")
    with working_precision(task.options["dtype"]):
        system = task.system.with_values({"x0": np.asarray(task.system.start(), float)})
    clocked = _Clocked(system, task.statistics, task.options, task.counts_turns)
    # A row holds the members with one value of the axis, which run together.
    numbers = np.arange(samples.size).reshape(samples.shape)
    rows = np.moveaxis(numbers, list(samples.given).index(axis), 0)[np.argsort(samples.given[axis])]
    rows, x0, parts = rows.reshape(len(rows), -1), system.x0, []
    state = np.tile(x0, (rows.shape[1], 1))
    with Progress("sweep", 2 * len(rows)) as bar:
        for way in (rows, rows[::-1]):
            result = task.empty_columns(samples.size)
            for members in way:
                points = samples.at(members)
                found = clocked.run(members - np.arange(len(members)), points | {"x0": state})
                for name, column in result.items():
                    column[members] = found[name]
                state = _at_time_zero(clocked, points, found)
                state = np.where(np.isfinite(state).all(1)[:, None], state, x0)
                state += _NUDGE * (x0 - state)
                bar.advance(1)
            parts.append(labelled(result, samples, task.system.names, identity.settings(task)))
    return xarray.concat(parts, "direction", data_vars="all").assign_coords(
        direction=["up", "down"]
    )


def _at_time_zero(
    task: Task, points: Values, found: Columns
) -> Float[np.ndarray, "members variables"]:
    """The last states, moved on until a forcing has the phase with which the next run starts."""
    state, clock = found["whole"].copy(), found["clock"]
    if not (chosen := (clock > 0) & np.isfinite(state).all(1)).any():
        return state
    ensemble = orbit_ensemble(task.system, task.options)
    values = assemble(task.system, {n: a[chosen] for n, a in (points | {"x0": state}).items()})
    period = task.circles(values).forcing
    period = np.where(np.isfinite(period) & (period > 0), period, np.nan)
    schedule = Schedule(clock[chosen], np.nan_to_num(-clock[chosen] % period))
    state[chosen] = ensemble.follow(
        values, (States(),), np.zeros(1), task.options["key"], schedule
    ).records[:, 0]
    return state
