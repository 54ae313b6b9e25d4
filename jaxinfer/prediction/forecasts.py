"""`forecast`: many futures of a model, from where its recording ends."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Float

from jaxinfer.dynamics import System
from jaxinfer.dynamics.checks import finite_array, positive, probability, whole
from jaxinfer.dynamics.inputs import continued
from jaxinfer.dynamics.precision import working_precision
from jaxinfer.dynamics.verbs import public_verb
from jaxinfer.fitting import Fit
from jaxinfer.fitting.result import of_recording
from jaxinfer.fitting.segments import Recordings
from jaxinfer.inference import Posterior, bases
from jaxinfer.integrate.ensemble import Schedule
from jaxinfer.integrate.memory import with_exact_history
from jaxinfer.notation import with_error
from jaxinfer.numerics.draws import generator
from jaxinfer.prediction.tracking import state_space, tracked
from jaxinfer.prediction.variants import ANY, DIVERGED, Variants, check_model, clock, status_lines
from jaxinfer.result import Labelled, Result
from jaxinfer.status import Status

MOST_VALUES = 10**8  # Paths × times × variables.
_DRAWS, _TIMES = 512, 200
_TAIL = 512  # The last samples of a recording, which fix its final state.
_PAUSE = 20  # Usual intervals without a sample, after which a new run begins.


@dataclass(frozen=True, eq=False, repr=False)
class Forecast(Result):
    """Possible futures of the state. They hold no measurement noise.

    Attributes:
        t: The times on the recording's clock, from its last sample on.
        paths: Paths × times × variables. Each has parameters, a start and noise of its own.
        names: Those of the variables.
        status: "ok", "diverged", "input held", or that of the model; see its `explanation`.
    """

    t: Float[np.ndarray, "times"]
    paths: Float[np.ndarray, "paths times variables"]
    names: tuple[str, ...]
    status: Status

    @property
    def mean(self) -> np.ndarray:
        """Times × variables."""
        return self.paths.mean(axis=0)

    @property
    def std(self) -> np.ndarray:
        """That of the paths, and so the expected error of `mean`."""
        return self.paths.std(axis=0, ddof=1)

    def interval(self, level: float = 0.95) -> np.ndarray:
        """The low and the high end of the band (2 × times × variables)."""
        tail = (1 - probability("level", level)) / 2
        return np.quantile(self.paths, [tail, 1 - tail], axis=0, method="weibull")

    def _labelled(self) -> Labelled:
        low, high = self.interval()
        columns = {"mean": self.mean, "std": self.std, "low": low, "high": high}
        variables = {name: (("time", "variable"), values) for name, values in columns.items()}
        return variables, {"time": self.t, "variable": list(self.names)}

    def __repr__(self) -> str:
        ends = zip(self.names[:12], self.mean[-1], self.std[-1], strict=False)
        lines = [
            f"Forecast from t = {self.t[0]:g} to {self.t[-1]:g}, by {len(self.paths):,} paths",
            *(f"at its end, {name} = {with_error(mean, std)}" for name, mean, std in ends),
        ]
        return "\n".join(lines + status_lines(self.status))


@public_verb
def forecast(
    model: ANY,
    time: float,
    dt: float | None = None,
    *,
    inputs: Mapping[str, Any] | None = None,
    paths: int = 2048,
    key: Any = None,
    engine: str | None = None,
    progress: bool | None = None,
) -> Forecast:
    """Follow a model for this `time` past the end of its recording, or a system from its `x0`.

    The paths differ by their noise, by their parameters, and by what the last samples leave open
    about the state. Of several runs, the last one is continued.

    Args:
        model: A `Flow`, a `Map`, a `Posterior` or a `Fit`.
        time: How far ahead to go.
        dt: The interval between the forecast's times. By default that of the recording, or a
            multiple of it that gives a few hundred times.
        inputs: What is new after the recording, by name. A `ji.bases.signal` takes a number, a
            function of time or a pair (times, values), on the recording's clock. A parameter takes
            its new value. An input of a `Flow` takes (times, values), and one of a `Map` its values
            from the forecast's first step on.
        paths: How many to follow.
        key: A random key or an integer.
        engine, progress: As in `lyapunov_spectrum`.
    """
    check_model(model, "forecast")
    time, paths = positive("time", time), whole("paths", paths, 10**7, least=2)
    if not isinstance(inputs := {} if inputs is None else inputs, Mapping):
        raise TypeError(f"inputs must be a dict such as {{'u': (times, values)}}, not {inputs!r}")
    random = generator(key)
    with working_precision(None) as dtype:
        data, offset = (None, 0.0) if isinstance(model, System) else _tail(model)
        system: Any = getattr(model, "system", model)
        system = model.systems[-1] if isinstance(model, Fit) else system
        origin, unit = clock(model)
        t = _times(data, time, dt, unit if system.discrete else None)
        if paths * t.size * system.size > MOST_VALUES:
            raise ValueError(
                f"{paths:,} paths of {t.size:,} times are over the limit of {MOST_VALUES:.0e} "
                "values: raise dt, or lower paths"
            )
        system, changed, held = _with_inputs(system, inputs, t)
        system = with_exact_history(system, {})
        variants = Variants.of(model, min(paths, _DRAWS), random, dtype, system, run=-1)
        each = -(-paths // variants.draws)
        if data is None or isinstance(model, System):
            x0 = np.tile(variants.states, (paths, 1))
        else:
            data = data._replace(t=(data.t - origin) / unit, intervals=data.intervals / unit)
            x0 = _final_states(model, variants, data, each, random)
        members = variants.members(x0)
        members |= {name: np.repeat(a[None], len(x0), axis=0) for name, a in changed.items()}
        steps = np.array([t[0] - origin, t[1] - t[0]]) / unit
        start, span = steps.round() if system.discrete else steps
        marks, schedule = np.arange(t.size) > 0, Schedule(start=start, span=span)
        x = variants.ensemble.sample(members, marks, int(random.integers(2**31)), schedule)[:paths]
    status, kept = variants.status, np.isfinite(x).all(axis=(1, 2))
    if kept.mean() <= 0.5:
        lost = t[np.argmax(np.isnan(x).any(axis=2).mean(axis=0) >= 0.5)]
        raise ValueError(
            f"most paths have diverged by t = {lost:g}. If the model was inferred, a drift on the "
            "basis ji.bases.confining(data) keeps the state where the data are"
        )
    if not kept.all():
        status = variants.doubted("diverged", f"{1 - kept.mean():.1%} {DIVERGED}")
    elif held:
        why = f"{', '.join(held)} keeps its last value: give its future in inputs="
        status = variants.doubted("input held", why)
    return Forecast(t, x[kept] + offset, system.names, status)


def _tail(model: Posterior | Fit) -> tuple[Recordings, Any]:
    """The last samples as they were fitted, and what was taken from the state there."""
    if isinstance(model, Fit):
        data = of_recording(model)._data
        rows = slice(max(data.openings[-1], len(data.t) - 2 * _TAIL), None)
        t, y, errors = data.t[rows], data.y[rows], data.errors
        return _recordings(t, y)._replace(errors=None if errors is None else errors[rows]), 0.0
    (t, x), offset = model._latest()
    rows = np.flatnonzero(np.isfinite(x[0]))[-_TAIL:]
    steps = np.diff(t[rows])
    # A clock that restarts or pauses marks a new run.
    rows = rows[
        np.flatnonzero(np.r_[True, (steps <= 0) | (steps > _PAUSE * np.median(steps))])[-1] :
    ]
    return _recordings(t[rows], x[:, rows].T), offset


def _recordings(t: np.ndarray, y: np.ndarray) -> Recordings:
    return Recordings(t, y, np.diff(t, prepend=t[0]), np.zeros(1, int), None)


def _times(
    data: Recordings | None, time: float, dt: float | None, step: float | None
) -> np.ndarray:
    """The times of a forecast. `step` is that of a map, and None for a flow."""
    own = step or (np.median(data.intervals[1:]) if data and len(data.t) > 1 else np.inf)
    if dt is None:
        count = round(time / own)
        if step or (count and abs(count * own / time - 1) < 1e-6):
            wider = range(max(count // (2 * _TIMES), 1), max(count // 50, 1) + 1)
            dt = own * next((n for n in wider if count % n == 0), 1)
        else:
            dt = time / _TIMES
    if step and abs((steps := positive("dt", dt) / step) - round(steps)) > 1e-6 * steps:
        raise ValueError(f"the map's step is {step:g}, and dt = {dt:g} is no multiple of it")
    if not 1 <= (count := int(time / positive("dt", dt) * (1 + 1e-6))) <= MOST_VALUES:
        raise ValueError(
            f"time = {time:g} holds {count:.3g} intervals of {dt:g}: change one of them"
        )
    return (data.t[-1] if data else 0) + dt * np.arange(count + 1)


def _with_inputs(
    system: System, inputs: Mapping[str, Any], t: np.ndarray
) -> tuple[System, dict[str, np.ndarray], list[str]]:
    """With its signals continued; the parameters that change; and the signals that end too soon."""
    for one in [one for one in system.recorded if one.name in inputs]:
        system = continued(system, one, inputs[one.name], t[0])
        inputs = {name: value for name, value in inputs.items() if name != one.name}
    system.check_inputs(t[-1], t[0])
    old = bases.signals(system)
    names = {one.name for one in old}
    known = sorted(names | system.params.keys())
    if unknown := sorted(inputs.keys() - {*names, *system.parameters}):
        raise ValueError(f"the model has no input or parameter {unknown[0]!r}: it has {known}")
    changed = {name: value for name, value in inputs.items() if name not in names}
    new = [_continued(one, inputs[one.name], t) if one.name in inputs else one for one in old]
    system = eqx.tree_at(bases.signals, system, new) if old else system
    held = {
        one.name
        for one in old
        if one.name not in inputs and one.times[-1] < t[-2] + 1e-9 * (t[1] - t[0])
    }
    return system, {n: system.replace(**changed).parameters[n] for n in changed}, sorted(held)


def _continued(signal: Any, future: Any, t: np.ndarray) -> Any:
    """The recorded signal, and from the forecast's start on the new one."""
    if isinstance(future, tuple | list) and len(future) == 2:
        new: Any = bases.signal(*future)
        times, values = new.times, new.values
        if times[-1] < t[0] or times[0] > t[-1]:
            raise ValueError(
                f"the times of {signal.name} run from {times[0]:g} to {times[-1]:g}, but the "
                f"forecast from {t[0]:g} to {t[-1]:g}: give them on the recording's clock"
            )
    elif callable(future) or np.ndim(future) == 0:
        times = np.linspace(t[0], t[-1], 16 * (t.size - 1) + 1 if callable(future) else 2)
        values = [future(one) for one in times] if callable(future) else [future] * 2
        values = finite_array(signal.name, values).reshape(times.size)
    else:
        raise ValueError(f"give {signal.name} as a number, a function of time or (times, values)")
    # The past stays as it was recorded.
    first = max(times[0], t[0])
    later = np.r_[first, times[times > first]]
    place = np.searchsorted(times, later, "right") - 1
    values = values[place] if signal.hold else np.interp(later, times, values)
    earlier = signal.times < first
    return replace(
        signal,
        times=np.r_[signal.times[earlier], later],
        values=np.r_[signal.values[earlier], values],
    )


def _final_states(
    model: Posterior | Fit,
    variants: Variants,
    data: Recordings,
    each: int,
    random: np.random.Generator,
) -> np.ndarray:
    """`each` states for every draw, given its parameters and the last samples."""
    mean, std = variants.states.mean(axis=0), 3 * variants.states.std(axis=0)
    if isinstance(model, Fit):
        # The smoothed state already holds these samples, so as a prior it is made much broader.
        mean, std = (
            jax.tree.leaves(a)[-1][-len(data.t)] for a in (model.states, model.states_stderr)
        )
        std = 10 * std
    elif model._stream.recorded == "velocities" or (
        data.y.shape[1] == mean.size
        and np.all(np.diag(model.measurement_noise) <= np.diag(model.measurement_noise_stderr))
    ):
        return np.tile(data.y[-1], (each * variants.draws, 1))
    mean, factor = tracked(state_space(model, variants), variants, data, mean, std).belief
    scatter = np.einsum(
        "ijd,dej->dei", factor, random.normal(size=(variants.draws, each, len(mean)))
    )
    return (mean.T[:, None] + scatter).reshape(-1, len(mean))
