"""`forecast`: many futures of a model, from where its recording ends."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Float

from jaxinfer.data.timeseries import jitter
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
from jaxinfer.numerics.covariance import noise_matrix
from jaxinfer.numerics.draws import generator
from jaxinfer.prediction import origins
from jaxinfer.prediction.variants import (
    ANY,
    CONFINE,
    DIVERGED,
    Variants,
    check_model,
    clock,
    status_lines,
)
from jaxinfer.result import Labelled, Result
from jaxinfer.status import Status

MOST_VALUES = 10**8  # Paths × times × variables.
_DRAWS, _TIMES = 512, 200


@dataclass(frozen=True, eq=False, repr=False)
class Forecast(Result):
    """Possible futures of the state.

    Attributes:
        t: The times on the recording's clock, from its last sample on.
        paths: Paths × times × variables. Each has parameters, a start and noise of its own.
        measured: The same as they would be recorded, with the measurement noise.
        names: Those of the variables.
        status: "ok", "diverged", "input held", or that of the model; see its `explanation`.
    """

    t: Float[np.ndarray, "times"]
    paths: Float[np.ndarray, "paths times variables"]
    names: tuple[str, ...]
    status: Status
    _measured: Float[np.ndarray, "paths times measured"] | None = None

    @property
    def measured(self) -> np.ndarray:
        return self.paths if self._measured is None else self._measured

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
    after: Any = None,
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
        after: Data to go on from, in place of those that the model was fitted to. Without times
            they have its interval, and are placed on its clock where they repeat its samples. A
            model that reads the clock refuses any others that do not show their place on it.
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
    choice = model._problem.choice if isinstance(model, Posterior) else None
    if choice and not bases.signals(getattr(model, "system", model)):  # No input was of any help.
        inputs = {name: value for name, value in inputs.items() if name not in choice.inputs}
    random = generator(key)
    with working_precision(None) as dtype:
        data, removed = origins.tail(model, after)
        system: Any = getattr(model, "system", model)
        system = model.systems[-1] if isinstance(model, Fit) else system
        origin, unit = clock(model)
        blur = choice.jitter if choice else 0.0
        if isinstance(model, Posterior) and system.discrete and not choice:
            blur = jitter(model._stream.pending.t, unit)
        t = _times(data, time, dt, unit * system.discrete, blur)
        if paths * t.size * system.size > MOST_VALUES:
            raise ValueError(
                f"{paths:,} paths of {t.size:,} times are over the limit of {MOST_VALUES:.0e} "
                "values: raise dt, or lower paths"
            )
        system, changed, held = _with_inputs(system, inputs, t, origins.inputs(model, after, t[0]))
        system = with_exact_history(system, {})
        variants = Variants.of(model, min(paths, _DRAWS), random, dtype, system, run=-1)
        each = -(-paths // variants.draws)
        if data is None or isinstance(model, System):
            x0 = np.tile(variants.states, (paths, 1))
        else:
            x0 = origins.final_states(model, variants, data, each, random)
        members = variants.members(x0)
        members |= {name: np.repeat(a[None], len(x0), axis=0) for name, a in changed.items()}
        steps = np.array([t[0] - origin, t[1] - t[0]]) / unit
        start, span = steps.round() if system.discrete else steps
        marks, schedule = np.arange(t.size) > 0, Schedule(start=start, span=span)
        x = variants.ensemble.sample(members, marks, int(random.integers(2**31)), schedule)[:paths]
    status, kept = variants.status, np.isfinite(x).all(axis=(1, 2))
    if kept.mean() <= 0.5:
        lost = t[np.argmax(np.isnan(x).any(axis=2).mean(axis=0) >= 0.5)]
        raise ValueError(f"most paths have diverged by t = {lost:g}. {CONFINE}")
    if not kept.all():
        status = variants.doubted("diverged", f"{1 - kept.mean():.1%} {DIVERGED}")
    elif held:
        why = f"{', '.join(held)} keeps its last value: give its future in inputs="
        status = variants.doubted("input held", why)
    x, names = x[kept], system.names
    if removed:
        first = len(names) - len(removed.level) if system.discrete else 0
        x[..., first : first + len(removed.level)] += removed.at(t)
    measured = _measured(model, x, random)
    if isinstance(model, Posterior) and choice:
        x, names = choice.scale.outward(x[..., model._recorded]), choice.names
        if measured is not None:
            measured = choice.scale.outward(measured[..., model._recorded])
    return Forecast(t, x, names, status, measured)


def _measured(model: ANY, x: np.ndarray, random: np.random.Generator) -> np.ndarray | None:
    """None if that is `x` itself. For a fit, its variables are those that `observe` gives."""
    if isinstance(model, Fit):
        with working_precision(None) as dtype:
            space = of_recording(model)._model.frozen(dtype)
            values = np.asarray(jax.vmap(jax.vmap(space.measure))(x.astype(dtype)))
        return space.with_noise(values, random)
    if isinstance(model, System) or not model.measurement_noise.any():
        return None
    x, sigma = x.copy(), noise_matrix(model.measurement_noise)
    x[..., model._recorded] += random.normal(size=(*x.shape[:2], len(sigma))) @ sigma.T
    return x


def _times(
    data: Recordings | None, time: float, dt: float | None, step: float, blur: float
) -> np.ndarray:
    """`step` is that of a map, or 0. An uneven clock's is a mean, and known only within `blur`."""
    own = step or (data.usual_interval if data and len(data.t) > 1 else np.inf)
    if dt is None:
        count = round(time / own)
        if step or (count and abs(count * own / time - 1) < 1e-6):
            wider = range(max(count // (2 * _TIMES), 1), max(count // 50, 1) + 1)
            dt = own * next((n for n in wider if count % n == 0), 1)
        else:
            dt = time / _TIMES
    count = int((time + blur * bool(step)) / positive("dt", dt) * (1 + 1e-6))
    if step:
        if abs(dt - (nearest := step * max(round(dt / step), 1))) > blur + 1e-6 * dt:
            raise ValueError(f"the map's step is {step:.8g}, and dt = {dt:g} is no multiple of it")
        dt = nearest
    if not 1 <= count <= MOST_VALUES:
        raise ValueError(
            f"time = {time:g} holds {count:.3g} intervals of {dt:g}: change one of them"
        )
    return (data.t[-1] if data else 0) + dt * np.arange(count + 1)


def _with_inputs(
    system: System, inputs: Mapping[str, Any], t: np.ndarray, since: Mapping[str, Any]
) -> tuple[System, dict[str, np.ndarray], list[str]]:
    """With its signals continued; the parameters that change; and the signals that end too soon.

    `since` has what was recorded of the signals after the model was fitted.
    """
    for one in [one for one in system.recorded if one.name in inputs]:
        system = continued(system, one, inputs[one.name], t[0])
        inputs = {name: value for name, value in inputs.items() if name != one.name}
    system.check_inputs(t[-1], t[0])
    old = [
        _continued(one, since[one.name], t) if one.name in since else one
        for one in bases.signals(system)
    ]
    names = {one.name for one in old}
    known = sorted(names | system.params.keys())
    if unknown := sorted(inputs.keys() - {*names, *system.parameters}):
        raise ValueError(f"the model has no input or parameter {unknown[0]!r}: it has {known}")
    changed = {name: value for name, value in inputs.items() if name not in names}
    new = [_continued(one, inputs[one.name], t) if one.name in inputs else one for one in old]
    system = eqx.tree_at(bases.signals, system, [_around(one, t) for one in new]) if old else system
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
        if times[-1] < t[0] - 1e-6 * (t[1] - t[0]) or times[0] > t[-1]:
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
    first = max(times[0], min(t[0], signal.times[-1]))
    later = np.r_[first, times[times > first]]
    place = np.searchsorted(times, later, "right") - 1
    values = values[place] if signal.hold else np.interp(later, times, values)
    earlier = signal.times < first
    return replace(
        signal,
        times=np.r_[signal.times[earlier], later],
        values=np.r_[signal.values[earlier], values],
    )


def _around(signal: Any, t: np.ndarray) -> Any:
    """The part that a forecast reads, at a length that seldom changes and so seldom compiles."""
    first, last = np.searchsorted(signal.times, [t[0], t[-1]])
    first = max(first - 4 * origins.TAIL, 0)
    times, values = signal.times[first : last + 2], signal.values[first : last + 2]
    more = 2 ** (times.size + 4 * origins.TAIL).bit_length() - times.size
    times = np.r_[times, times[-1] + (t[-1] - t[0]) * np.arange(1, more + 1)]
    return replace(signal, times=times, values=np.pad(values, (0, more), "edge"))
