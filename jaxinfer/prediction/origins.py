"""Where a forecast starts: the last samples of a recording, and the states that they leave open."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxinfer.data import conversion, timeseries
from jaxinfer.data.timeseries import PAUSE, Run, Stretch
from jaxinfer.dynamics import System
from jaxinfer.fitting import Fit, segments
from jaxinfer.fitting.result import of_recording
from jaxinfer.fitting.segments import Recordings
from jaxinfer.inference import Posterior, bases
from jaxinfer.inference.removed import Removed
from jaxinfer.inference.stream import PIECE
from jaxinfer.integrate.model import Model
from jaxinfer.prediction.tracking import state_space, tracked
from jaxinfer.prediction.variants import ANY, Variants, clock

TAIL = 512  # The last samples of a recording, which fix its final state.
JUMPY = 0.1  # of D, which the jumps add
MATCHED = 8  # samples that show where data without times lie in the fitted recording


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
            usual = float(np.median(data.intervals[data.intervals > 0]))
            new = _last(
                timeseries.aligned(timeseries.runs(after, default_dt=usual), data.names, len(own.x))
            )
            t, x = _placed(own, new, len(data.runs) > 1, gaps=False)
            data = segments.read(x.T, None, t, False)
        rows = slice(max(data.openings[-1], len(data.t) - 2 * TAIL), None)
        errors = None if data.errors is None else data.errors[rows]
        return _recordings(data.t[rows], data.y[rows])._replace(errors=errors), None
    if after is not None:
        stream, fitted = model._stream, model._stream.pending
        runs = model._runs(after, None, None, None, _interval(model))
        new = _last(timeseries.aligned(runs, model._problem.columns, len(fitted.x)))
        several = len(timeseries.track_starts(fitted.t)) > 1
        pending = _placed(fitted, new, several).cut(-PIECE, None)
        if new.dt and model._discrete and pending.t.size > len(new.x):
            _check_follows(model, stream.closed(pending.cut(-min(len(new.x), TAIL), None)))
        model = replace(model, _stream=replace(stream, pending=pending))
    cleaned, removed = model._latest()
    t, x = _ending_as_recorded(model, cleaned, removed) if removed else cleaned
    rows = np.flatnonzero(np.isfinite(x[0]))[-TAIL:]
    if not rows.size:
        raise ValueError("after= holds no sample in which every variable was recorded")
    steps = np.diff(t[rows])
    # A clock that restarts or pauses marks a new run.
    usual = _interval(model) or 0.0
    rows = rows[np.flatnonzero(np.r_[True, (steps <= 0) | (steps > PAUSE * usual)])[-1] :]
    return _recordings(t[rows], x[:, rows].T), removed


def _check_follows(model: Posterior, new: Stretch) -> None:
    """Raise if a map that reads the clock misses data that were taken to follow its own."""
    memory, system = model._problem.drift.memory, model.system
    states = memory.states(new)
    rows = np.flatnonzero(np.isfinite(states[-1, :-1] + new.x[0, 1:]))
    if bases.signals(system):  # Their later values are not known here.
        return
    if not (rows.size and Model.of(system.frozen(dtype := model._total.kernels.dtype)).clocked):
        return
    terms = model._problem.drift.fields(model.coefficients, new.t[rows], states[:, rows])
    misses = np.mean((new.x[:, rows + 1] - np.asarray(terms, dtype)[-len(new.x) :]) ** 2, axis=1)
    usual = np.diag(model.diffusion + model.diffusion_stderr + 4 * model.measurement_noise)
    if np.any(misses > usual * (2 + 10 / rows.size**0.5)):
        raise ValueError(
            "after= has no times, and does not seem to follow right after the fitted data. The "
            "model reads the clock, so pass the recording from its start, or with its times"
        )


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


def _interval(model: Posterior) -> float:
    steps = np.diff(model._stream.pending.t[-4 * TAIL :])
    return float(np.median(steps[steps > 0]))


def _last(runs: Any) -> Run:
    if not (found := list(runs)) or not len(found[-1].x):
        raise ValueError("after= holds no samples")
    return found[-1]


def _placed(fitted: Stretch, new: Run, several: bool, gaps: bool = True) -> Stretch:
    """The new run on the clock of the `fitted` data, and after them if it goes on from them."""
    x = conversion.numbers(new.x[:]).T
    t = np.arange(x.shape[1]) * (new.dt or 0.0) if new.t is None else new.t
    last = fitted.t[np.isfinite(fitted.t)][-1]
    if new.dt and not several:  # It has no times of its own.
        t = t - t[0] + _start(fitted, x, new.dt, last + new.dt)
    run = new._replace(x=x.T, t=t)
    own = timeseries.join(list(timeseries.stretches(run))) if gaps else Stretch(t, x)
    follows = not several and 0 < t[0] - last < PAUSE * np.nanmedian(np.diff(fitted.t))
    return timeseries.join([fitted, own]) if follows else own


def _start(fitted: Stretch, x: np.ndarray, dt: float, otherwise: float) -> float:
    """The time of the first sample of `x`, if some of its samples in a row are among the fitted."""
    t, known = fitted.t, np.nan_to_num(fitted.x[0], nan=np.inf)
    new, count = np.nan_to_num(x[0], nan=np.inf), min(MATCHED, x.shape[1], t.size)
    windows = np.lib.stride_tricks.sliding_window_view
    # Either the new data hold the last fitted samples, or they start among the fitted ones.
    ends = np.flatnonzero(np.all(windows(new, count) == known[-count:], axis=1))
    starts = np.flatnonzero(np.all(windows(known, count) == new[:count], axis=1))
    if count > 2 and 1 in (ends.size, starts.size):
        return float(t[-count] - ends[0] * dt if ends.size == 1 else t[starts[0]])
    return otherwise


def _recordings(t: np.ndarray, y: np.ndarray) -> Recordings:
    return Recordings(t, y, np.diff(t, prepend=t[0]), np.zeros(1, int), None)


def inputs(model: ANY, after: Any, end: float) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """The times and values of the inputs that are columns of `after`, which ends at `end`."""
    if after is None or not (isinstance(model, Posterior) and (choice := model._problem.choice)):
        return {}
    run = _last(timeseries.runs(after, default_dt=_interval(model)))
    x, names = conversion.numbers(run.x[:]), run.names or ()
    t = np.arange(len(x)) * (run.dt or 0.0) if run.t is None else run.t
    own = [name not in choice.inputs for name in names] or slice(None)
    t = t + end - t[np.isfinite(x[:, own]).all(axis=1)][-1]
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
    origin, unit = clock(model)
    data = data._replace(t=(data.t - origin) / unit, intervals=data.intervals / unit)
    mean, std = variants.states.mean(axis=0), 3 * variants.states.std(axis=0)
    if isinstance(model, Fit):
        fitted = of_recording(model)._data
        if len(data.t) <= len(fitted.t) and np.array_equal(data.y, fitted.y[-len(data.t) :], True):
            # The smoothed state already holds these samples, so as a prior it is made much broader.
            mean, std = (
                jax.tree.leaves(a)[-1][-len(data.t)] for a in (model.states, model.states_stderr)
            )
            std = 10 * std
    elif (state := _exact_state(model, data)) is not None:
        return np.tile(state, (each * variants.draws, 1))
    mean, factor = tracked(state_space(model, variants), variants, data, mean, std).belief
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
    ticks = np.r_[0, np.cumsum(np.maximum(data.intervals[1:].round(), 1))].astype(int)
    even = Stretch(
        np.r_[np.arange(ticks[-1] + 1), np.nan], np.full((data.y.shape[1], ticks[-1] + 2), np.nan)
    )
    even.x[:, ticks] = data.y.T
    return model._problem.drift.memory.filled(even)[:, -2]
