"""`simulate`: the orbit of a flow or a map, with or without noise, sampled at even times."""

from collections.abc import Mapping

import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import ArrayLike, Bool, Float

from jaxinfer.dynamics import Map, System, Trajectory
from jaxinfer.dynamics.arrays import Either, KeyLike, Parameters
from jaxinfer.dynamics.checks import positive, whole
from jaxinfer.dynamics.functions import Observable
from jaxinfer.dynamics.inputs import begun_by_zero, last_time
from jaxinfer.dynamics.precision import cast, is_traced, working_precision
from jaxinfer.dynamics.verbs import public_verb
from jaxinfer.integrate import scales
from jaxinfer.integrate.driver import member_count, member_values
from jaxinfer.integrate.engines import replay
from jaxinfer.integrate.ensemble import Ensemble, Paths, Records, Schedule
from jaxinfer.integrate.memory import MOST_STEPS, remembering, with_exact_history
from jaxinfer.integrate.observers.events import Firings
from jaxinfer.integrate.observers.samples import Samples
from jaxinfer.integrate.resolution import check_lengths, resolved, unresolved_at
from jaxinfer.integrate.steppers.accuracy import path_tolerance
from jaxinfer.integrate.steppers.solvers import Solver
from jaxinfer.integrate.steppers.switching import chattered

MAX_VALUES = 10**9  # members × samples × variables
# The most steps between two samples.
_PATIENCE, _PATIENCE_WITH_DELAYS, _PILOT_WITH_DELAYS = 2**24, 2**20, 2**16
_DIVERGED = (
    "diverged",
    "the state grew without bound, left the domain of the field or the noise, or moved too fast "
    "to follow. Check the parameters and x0",
)
_CHATTER = (
    "was chattering",
    "events or switches followed each other with no time between them, as when a ball stops "
    "bouncing, an orbit sticks on two switches at once, or a derivative meets a chain of over "
    "three events",
)
_FULL = (
    "had no room for its past",
    f"it took over {MOST_STEPS:,} steps within a delay, so the state or the history changes too "
    "fast beside that delay, or dt is too short",
)


class DivergenceError(ValueError):
    """A simulation could not be followed to its end. `trajectory` is the part before that."""

    trajectory: Trajectory


@public_verb
def simulate(
    system: System,
    time: float | None = None,
    dt: float | None = None,
    *,
    over: Mapping[str, ArrayLike] | None = None,
    key: KeyLike = None,
    solver: Solver = None,
    max_steps: int | None = None,
    engine: str | None = None,
    dtype: DTypeLike | None = None,
    progress: bool | None = None,
) -> Trajectory:
    """Follow `system` from its `x0`, and sample it at 0, dt, 2 dt, ... up to `time`.

    Args:
        system: A `Flow` or a `Map`.
        time: The length of the run. By default about 200 of a flow's slowest time scales (1,000
            with noise), or 1,000 samples of a map. With inputs, by default up to their end.
        dt: The sampling interval, which is not the integration step. By default about a tenth of
            a flow's fastest time scale, within 1,000 to 100,000 samples, or each step of a map.
        over: Values of parameters and of `"x0"`, with a common leading axis of members, which the
            states gain. Each member has noise of its own, and is NaN from where it fails.
        key: A random key or an integer, for a system with noise. By default a fixed one.
        solver: A diffrax solver for a flow without noise. By default the steps are explicit,
            or linearly implicit if the flow proves stiff.
        max_steps: The most steps of a run that is differentiated. A run that needs more is an
            error, or NaN inside `jit`. By default 16,384, and 4 more for each sample of a flow.
        engine: `"cuda"`, `"native"` or `"portable"`. By default, the fastest that can serve.
            A flow with delays and no noise needs the portable one.
        dtype: float64 (the default, but on a TPU) or float32.
        progress: As in `lyapunov_spectrum`.

    Inside `jit`, `vmap` or `grad`, a flow needs `time` and `dt`, which fix the result's shape.

    Raises:
        DivergenceError: The state of a single run became infinite or NaN, or too fast to follow.
    """
    values = member_values(system, over)
    if solver is not None and (isinstance(system, Map) or system.noise is not None):
        raise ValueError("solver= applies only to a flow without noise")
    time = None if time is None else positive("time", time)
    dt = None if dt is None else positive("dt", dt)
    if system.recorded and (time := time or last_time(system)) is not None:
        system.check_inputs(time)
    max_steps = None if max_steps is None else whole("max_steps", max_steps, replay.MOST_STEPS)
    stepped = _is_stepped(system)
    if stepped and engine not in (None, "portable"):
        raise ValueError(
            "only the portable engine simulates a flow with delays and no noise: leave out engine="
        )
    check_lengths(system, values)
    with working_precision(dtype, system, values, key) as chosen:
        tolerance = path_tolerance(chosen)
        ensemble = given = Ensemble(system, chosen, tolerance, solver, engine, _PATIENCE, max_steps)
        # The method of steps needs no lines for the past, unless a pilot run does.
        if not (stepped and time and dt):
            lined = resolved(system, values)
            lined = lined if stepped else with_exact_history(lined, values)
            ensemble = ensemble._replace(system=lined.frozen(chosen))
        traced = is_traced(ensemble.system, values, key)
        time, dt = _sampling(ensemble, values, time, dt, key)
        count, full = _count(time, dt, member_count(values) * len(system.names)), [False]
        if stepped:
            x, chatter, full = _stepped(given, values, dt, count)
            traced = is_traced(x)
        else:
            seen, variables = ensemble.system.observing((lambda x: x) if system.delays else None)
            steps = max_steps or (count * int(dt) + 1 if system.discrete else None)
            observing = ensemble._replace(system=seen, most_steps=steps)
            x, last, chatter, _ = _samples(observing, values, dt, count, key, variables)
            if lined.delays and not lined.delays.elements:  # No trial run could choose the points.
                coarse = unresolved_at(seen, lined.delays, cast(values, chosen), count * dt, last)
                x = jnp.where(coarse[:, None, None], jnp.nan, x)
        events = _firings(ensemble, values, dt, count) if system.events and not traced else ()
        events = events if values else tuple(times[0] for times in events)
        kind = system.time_dtype(chosen)
        t = (jnp.arange(count + 1, dtype=kind) if traced else np.arange(count + 1)) * dt
        if values or traced:
            varied = {name: value for name, value in values.items() if name != "x0"}
            return Trajectory(t, x if values else x[0], system.names, events, varied or None)
    if np.isnan(x[0, -1]).any():
        kept = np.argmax(np.isnan(x[0]).any(axis=1))
        cause = _FULL if full[0] else _CHATTER if chattered(chatter[0]) else _DIVERGED
        raise _divergence(Trajectory(t[:kept], x[0, :kept], system.names, events), *cause)
    return Trajectory(t, x[0], system.names, events)


def _is_stepped(system: System) -> bool:
    """Whether it is simulated by the method of steps, as `memory.py` describes."""
    return bool(system.delays) and system.noise is None


def _sampling(
    ensemble: Ensemble, values: Parameters, time: float | None, dt: float | None, key: KeyLike
) -> tuple[float, float]:
    """`time` and `dt`, with defaults for those that were left out."""
    if isinstance(ensemble.system, Map):
        dt = dt or 1
        if dt != int(dt):
            raise ValueError(f"a map is sampled every whole number of steps, not at dt = {dt}")
        return time or 1000 * dt, int(dt)
    if time is not None and dt is not None:
        return time, dt
    if is_traced(ensemble.system, values, key):
        raise ValueError("inside jit, vmap or grad, simulate needs both time= and dt=")
    if _is_stepped(ensemble.system):
        ensemble = ensemble._replace(patience=_PILOT_WITH_DELAYS)
    return _defaults(ensemble, cast(values, ensemble.dtype), time, dt, key)


def _samples(
    ensemble: Ensemble,
    values: Parameters,
    dt: float,
    count: int,
    key: KeyLike,
    seen: Observable | None = None,
) -> Paths:
    """`x0` and `count` more samples of each member."""
    return ensemble.follow(
        values, (Samples(seen),), np.arange(count + 1) > 0, key, Schedule(span=dt)
    )


def _stepped(
    ensemble: Ensemble, values: Parameters, dt: float, count: int
) -> tuple[Records, Float[Either, "members"], Bool[Either, "members"]]:
    """The same for a flow with delays, with each member's chatter and whether its past was full."""
    flow, values, memory = remembering(cast(ensemble.system, ensemble.dtype), values)
    ensemble = ensemble._replace(system=flow, engine="portable", patience=_PATIENCE_WITH_DELAYS)
    marks = np.arange(count + 1) > 0
    records, _, chatter, _ = ensemble.follow(
        values, (Samples(), memory), marks, None, Schedule(span=dt)
    )
    return records[..., :-1], chatter, records[:, -1, -1] > 0


def _firings(
    ensemble: Ensemble, values: Parameters, dt: float, count: int
) -> tuple[Float[np.ndarray, "members times"], ...]:
    """For each event, the times at which it fires (members × times), filled up with NaN."""
    room, schedule = 256, Schedule(span=count * dt, interval=dt)
    while True:
        records = ensemble.follow(values, (Firings(),), np.ones(room), None, schedule).records
        if np.isnan(records[:, -1]).all():
            break
        if (room := 8 * room) * records[:, 0].size > MAX_VALUES:
            raise ValueError(f"the events fire over {room // 8} times: simulate in pieces")
    times, fired = records[..., :1], records[..., 1:] > 0
    times = np.sort(np.where(fired & (times <= count * dt), times, np.nan), axis=1)
    return tuple(a[:, : np.isfinite(a).sum(1).max()] for a in np.moveaxis(times, -1, 0))


def _count(time: float, dt: float, variables: int) -> int:
    steps = time / dt * (1 + 1e-12)
    if steps < 1:
        raise ValueError(f"dt = {dt} is longer than time = {time}")
    if steps * variables > MAX_VALUES:
        raise ValueError(
            f"time / dt asks for {steps:.3g} samples of {variables} values, and the limit is "
            f"{MAX_VALUES:.0e} values: raise dt, or simulate in pieces"
        )
    return int(steps)


def _defaults(
    ensemble: Ensemble, values: Parameters, time: float | None, dt: float | None, key: KeyLike
) -> tuple[float, float]:
    """Fill in `time` and `dt`, so that they suit some members from all over the ensemble."""
    system = ensemble.system
    chosen = np.unique(np.linspace(0, member_count(values) - 1, 8, dtype=int))
    members = (system.with_values({name: a[i] for name, a in values.items()}) for i in chosen)
    slows, fasts = zip(
        *(pilot_rates(ensemble._replace(system=m), time, key) for m in members), strict=True
    )
    if time is None:
        turns = 300 if system.noise is None else 2000
        time = max(scales.rounded(turns / min(slows)), 100 * (dt or 0))
    return time, dt or scales.rounded(np.clip(0.1 / max(fasts), time / 4e4, time / 1e3))


def pilot_rates(ensemble: Ensemble, time: float | None, key: KeyLike) -> tuple[float, float]:
    """The slowest and the fastest rate along a pilot run, as `x0` may be untypical."""
    ensemble = ensemble._replace(system=(system := begun_by_zero(ensemble.system)))
    time, t = time or last_time(system), np.linspace(0, 1e-3, 257, dtype=ensemble.dtype)
    slow, fast = scales.rates(system, t, np.tile(system.start(), (t.size, 1)))
    for span in (1, 30):
        step = min(span / max(slow, fast / 1e3), time or np.inf) / (t.size - 1)
        x = _samples(ensemble, {}, step, t.size - 1, key).records[0]
        if np.isnan(x[-1]).any():
            break
        slow, fast = scales.rates(system, np.arange(t.size, dtype=x.dtype) * step, x)
    return slow, fast


def _divergence(trajectory: Trajectory, what: str, cause: str) -> DivergenceError:
    last = zip(trajectory.names[:6], trajectory.x[-1], strict=False)
    state = ", ".join(f"{name} = {value:.3g}" for name, value in last)
    error = DivergenceError(
        f"the simulation {what} after t = {trajectory.t[-1]:g} ({state}): {cause}; this error's "
        ".trajectory holds the run up to there"
    )
    error.trajectory = trajectory
    return error
