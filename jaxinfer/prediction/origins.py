"""Where a forecast starts: the last samples of a recording, and the states that they leave open."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxinfer.data import conversion, timeseries
from jaxinfer.data.timeseries import PAUSE, Run, Stretch, track_starts, usual_interval
from jaxinfer.dynamics import System
from jaxinfer.fitting import Fit, segments
from jaxinfer.fitting.result import of_recording
from jaxinfer.fitting.segments import Recordings
from jaxinfer.inference import Posterior
from jaxinfer.inference.choice import on_grid
from jaxinfer.inference.removed import Removed
from jaxinfer.inference.stream import PIECE
from jaxinfer.integrate.ensemble import Schedule
from jaxinfer.prediction.tracking import tracked
from jaxinfer.prediction.variants import ANY, Variants, reads_clock

TAIL = 512  # The last samples of a recording, which fix its final state.
JUMPY = 0.1  # of D, which the jumps add
MATCHED = 7  # changes of value in an overlap that places data. Fewer may repeat by chance.


def tail(model: ANY, after: Any) -> tuple[Recordings | None, Removed | None]:
    """The last samples as the model sees them, and what was taken from them."""
    if isinstance(model, System):
        if after is not None:
            raise TypeError("after= needs a Posterior or a Fit. For a system, replace its x0")
        return None, None
    if isinstance(model, Fit):
        data = of_recording(model)._data
        if after is not None:
            own = Stretch(data.t[data.runs[-1] :], data.y[data.runs[-1] :].T)
            runs = timeseries.runs(after, default_dt=data.usual_interval)
            runs = timeseries.since(data.epoch, runs)
            new = _last(timeseries.aligned(runs, data.names, len(own.x)))
            x = conversion.numbers(new.x[:]).T
            t, x = _placed(model, own, new, Stretch(new.times, x), len(data.runs) > 1)
            data = segments.read(x.T, None, t, False)
        rows = slice(max(data.openings[-1], len(data.t) - 2 * TAIL), None)
        errors = None if data.errors is None else data.errors[rows]
        return _recordings(data.t[rows], data.y[rows])._replace(errors=errors), None
    if after is not None:
        stream, fitted = model._stream, model._stream.pending
        runs = model._runs(after, None, None, None, usual_interval(fitted.t))
        new = _last(timeseries.aligned(runs, model._problem.columns, len(fitted.x)))
        own = timeseries.join(list(timeseries.stretches(new)))
        pending = _placed(model, fitted, new, own, len(track_starts(fitted.t)) > 1)
        model = replace(model, _stream=replace(stream, pending=pending.cut(-PIECE, None)))
    cleaned, removed = model._latest()
    t, x = _ending_as_recorded(model, cleaned, removed) if removed else cleaned
    rows = np.flatnonzero(np.isfinite(x[0]))[-TAIL:]
    if not rows.size:
        raise ValueError("after= holds no sample in which every variable was recorded")
    rows = rows[track_starts(t[rows])[-1] :]
    return _recordings(t[rows], x[:, rows].T), removed


def _ending_as_recorded(model: Posterior, cleaned: Stretch, removed: Removed) -> Stretch:
    """With a last sample, even if the step to it was set aside.

    That step is believed of a map, and of a flow that is known to jump.
    """
    recorded, x = model._stream.closed(model._stream.pending).x, cleaned.x.copy()
    rows, jumps = np.flatnonzero(np.isfinite(recorded[0])), model._total.findings.jumps
    if np.isnan(x[0, rows[-2:]]).any():
        if model._discrete or np.any(np.diag(jumps > JUMPY * model.samples * model.diffusion)):
            x[:, rows[-1]] = recorded[:, rows[-1]] - removed.at(cleaned.t[rows[-1:]])[0]
        else:
            x[:, rows[-1]] = x[:, np.flatnonzero(np.isfinite(x[0, : rows[-1]]))[-1]]
    return Stretch(cleaned.t, x)


def _last(runs: Iterator[Run]) -> Run:
    if not (found := list(runs)) or not len(found[-1].x):
        raise ValueError("after= holds no samples")
    return found[-1]


def _placed(
    model: Posterior | Fit, fitted: Stretch, run: Run, new: Stretch, several: bool
) -> Stretch:
    """The `new` samples of a run on the `fitted` data's clock, and after those if they follow."""
    last = fitted.t[np.isfinite(fitted.t)][-1]
    shift = 0.0 if run.anchored else _shift(fitted, new)
    if shift is None:
        if reads_clock(model):
            raise ValueError(
                "the model reads the clock, and after= does not show where it lies on that clock: "
                "let it overlap the fitted data by ten samples or more, or give it a pandas index "
                f"of its times, as floats. The fitted data end at {last:.10g}"
            )
        shift = last + run.dt - new.t[0] if run.dt and not several else 0.0
    new = new._replace(t=new.t + shift)
    follows = not several and 0 < new.t[0] - last < PAUSE * usual_interval(fitted.t)
    return timeseries.join([fitted, new]) if follows else new


def _shift(fitted: Stretch, new: Stretch) -> float | None:
    """The time by which the `new` samples must move to repeat fitted ones, if just one will do."""
    (t, a), (u, b) = (np.array([t, x[0]])[:, np.isfinite(x[0])] for t, x in (fitted, new))
    # Either the new data start among the fitted ones, or they hold the first of those.
    places = [(i, 0) for i in np.flatnonzero(np.isin(a, b[:1]))]
    shifts = set()
    for i, j in places + [(0, j) for j in np.flatnonzero(b == a[0])]:
        size = min(a.size - i, b.size - j)
        shared = a[i : i + size]
        if np.array_equal(shared, b[j : j + size]) and np.count_nonzero(np.diff(shared)) >= MATCHED:
            shifts.add(float(t[i + size - 1] - u[j + size - 1]))
    return shifts.pop() if len(shifts) == 1 else None


def _recordings(t: np.ndarray, y: np.ndarray) -> Recordings:
    return Recordings(t, y, np.diff(t, prepend=t[0]), np.zeros(1, int), None)


def inputs(model: ANY, after: Any, end: float) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """The times and values of the inputs that are columns of `after`, which ends at `end`."""
    if after is None or not (isinstance(model, Posterior) and (choice := model._problem.choice)):
        return {}
    run = _last(timeseries.runs(after, default_dt=usual_interval(model._stream.pending.t)))
    x, names = conversion.numbers(run.x[:]), run.names or ()
    own = [name not in choice.inputs for name in names] or slice(None)
    t = run.times + end - run.times[np.isfinite(x[:, own]).all(axis=1)][-1]
    columns = {name: x[:, i] for i, name in enumerate(names) if name in choice.inputs}
    return {name: (t[np.isfinite(a)], a[np.isfinite(a)]) for name, a in columns.items()}


def final_states(
    model: Posterior | Fit,
    variants: Variants,
    data: Recordings,
    each: int,
    random: np.random.Generator,
) -> np.ndarray:
    """`each` states for every draw, given its parameters and the last samples."""
    start = None
    if isinstance(model, Fit):
        fitted = of_recording(model)._data
        if len(data.t) <= len(fitted.t) and np.array_equal(data.y, fitted.y[-len(data.t) :], True):
            if "x0" in variants.values and not model.system.delays:
                whole = of_recording(model)._plan.data
                t0, end = whole.t[[whole.runs[-1], -1]]
                schedule = Schedule(start=t0, first=end - t0)
                ends = variants.ensemble.sample(variants.values, np.zeros(1), None, schedule)
                return np.repeat(ends[:, 0], each, axis=0)
            # The smoothed state already holds these samples, so as a prior it is made much broader.
            mean, std = (
                jax.tree.leaves(a)[-1][-len(data.t)] for a in (model.states, model.states_stderr)
            )
            start = mean, 10 * std
    elif (state := _exact_state(model, data)) is not None:
        return np.tile(state, (each * variants.draws, 1))
    mean, factor = tracked(model, variants, data, start).belief
    scatter = np.einsum(
        "ijd,dej->dei", factor, random.normal(size=(variants.draws, each, len(mean)))
    )
    return (mean.T[:, None] + scatter).reshape(-1, len(mean))


def _exact_state(model: Posterior, data: Recordings) -> np.ndarray | None:
    """The last one, if the samples give it without a filter."""
    noisy = np.any(np.diag(model.measurement_noise) > np.diag(model.measurement_noise_stderr))
    if model._stream.recorded != "velocities" and (noisy or model._stream.recorded == "positions"):
        return None
    if not model._discrete:
        return data.y[-1]
    even = on_grid(Run(data.y, data.t, None, None), model._clock[1])
    closed = model._stream.closed(Stretch(even.times, even.x.T))
    return model._problem.drift.memory.filled(closed)[:, -2]
