"""`simulate`: the orbit of a flow or a map, with or without noise, sampled at even times."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxinfer.dynamics import discrete, ordinary, scales, stochastic
from jaxinfer.dynamics.checks import as_key, positive
from jaxinfer.dynamics.precision import cast, is_traced, working_precision
from jaxinfer.dynamics.system import Map, System
from jaxinfer.dynamics.trajectory import Trajectory

MAX_VALUES = 10**9  # samples × variables


class DivergenceError(ValueError):
    """A simulation could not be followed to its end. `trajectory` is the part before that."""

    trajectory: Trajectory


def simulate(
    system: System,
    time: float | None = None,
    dt: float | None = None,
    *,
    key: Any = None,
    solver: Any = None,
    dtype: DTypeLike | None = None,
) -> Trajectory:
    """Follow `system` from its `x0`, and sample it at 0, dt, 2 dt, ... up to `time`.

    Args:
        system: A `Flow` or a `Map`.
        time: The length of the run. By default about 200 of a flow's slowest time scales (1,000
            with noise), or 1,000 samples of a map.
        dt: The sampling interval, which is not the integration step. By default about a tenth of
            a flow's fastest time scale, within 1,000 to 100,000 samples, or each step of a map.
        key: A random key or an integer, for a system with noise. By default a fixed one.
        solver: A diffrax solver for a flow without noise. By default Tsit5, or Kvaerno5 once the
            flow proves stiff.
        dtype: float64 (the default, but on a TPU) or float32.

    Inside `jit`, `vmap` or `grad`, a flow needs `time` and `dt`, which fix the result's shape.

    Raises:
        DivergenceError: The state became infinite or NaN, or too fast to follow.
    """
    if not isinstance(system, System):
        raise TypeError(f"simulate needs a Flow or a Map, not {system!r}")
    if solver is not None and (isinstance(system, Map) or system.noise is not None):
        raise ValueError("solver= applies only to a flow without noise")
    time = None if time is None else positive("time", time)
    dt = None if dt is None else positive("dt", dt)
    with working_precision(dtype, system, key) as chosen:
        system, key = cast(system, chosen), as_key(key)
        traced = is_traced(system, key)
        if isinstance(system, Map):
            dt = dt or 1
            if dt != int(dt):
                raise ValueError(f"a map is sampled every whole number of steps, not at dt = {dt}")
            time, dt = time or 1000 * dt, int(dt)
        elif time is None or dt is None:
            if traced:
                raise ValueError("inside jit, vmap or grad, simulate needs both time= and dt=")
            time, dt = _defaults(system, time, dt, key, solver)
        count = _count(time, dt, system.x0.size)
        if traced:
            t = jnp.arange(count + 1, dtype=system.time_dtype(chosen)) * dt
            return Trajectory(t, _scan(system, dt, count, key, solver), system.names)
        x = _follow(system, dt, count, key, solver)
    trajectory = Trajectory(np.arange(len(x)) * dt, x, system.names)
    if len(x) <= count:
        raise _divergence(trajectory)
    return trajectory


def _count(time: float, dt: float, variables: int) -> int:
    steps = time / dt * (1 + 1e-12)
    if steps < 1:
        raise ValueError(f"dt = {dt} is longer than time = {time}")
    if steps * variables > MAX_VALUES:
        raise ValueError(
            f"time / dt asks for {steps:.3g} samples of {variables} variables, and the limit is "
            f"{MAX_VALUES:.0e} values: raise dt, or simulate in pieces"
        )
    return int(steps)


def _defaults(
    system: System, time: float | None, dt: float | None, key: Array, solver: Any
) -> tuple[float, float]:
    """Fill in `time` and `dt` from the rates along a pilot run, as `x0` may be untypical."""
    t = np.linspace(0, 1e-3, 257, dtype=system.x0.dtype)
    slow, fast = scales.rates(system, t, np.tile(system.x0, (t.size, 1)))
    for span in (1, 30):
        step = min(span / max(slow, fast / 1e3), time or np.inf) / (t.size - 1)
        x = _follow(system, step, t.size - 1, key, solver)
        if len(x) < t.size:
            break
        slow, fast = scales.rates(system, np.arange(t.size, dtype=x.dtype) * step, x)
    if time is None:
        time = max(scales.rounded((300 if system.noise is None else 2000) / slow), 100 * (dt or 0))
    return time, dt or scales.rounded(np.clip(0.1 / fast, time / 4e4, time / 1e3))


def _rows(system: System, dt: float) -> int:
    """Samples per compiled chunk. It is fixed, so that a new length does not recompile."""
    if isinstance(system, Map):
        return -(-8192 // int(dt))
    return 512 if system.noise is None else 8192  # diffrax's clock must stay fine in float32


def _follow(system: System, dt: float, count: int, key: Array, solver: Any) -> np.ndarray:
    """`x0` and up to `count` more samples, chunk by chunk. It stops before the first bad one."""
    x, rows = np.empty((count + 1, system.x0.size), system.x0.dtype), _rows(system, dt)
    x[0] = system.x0
    if solver is None and system.noise is None and not isinstance(system, Map):
        solver = ordinary.Automatic()
    for done in range(0, count, rows):
        size = min(rows, count - done)
        samples = _advance(system, np.int32(done), x[done], dt, np.int32(size), key, rows, solver)
        x[done + 1 : done + 1 + size] = new = np.asarray(samples)[:size]
        if not np.isfinite(new).all():
            return x[: done + 1 + np.argmin(np.isfinite(new).all(axis=1))]
    return x


@eqx.filter_jit
def _scan(system: System, dt: float, count: int, key: Array, solver: Any) -> Array:
    """`_follow` for traced calls: every sample, and NaN after a failure."""
    x0, rows = jnp.asarray(system.x0), min(_rows(system, dt), count)

    def chunk(x: Array, done: Array) -> tuple[Array, Array]:
        samples = _advance(system, done, x, dt, jnp.minimum(rows, count - done), key, rows, solver)
        return samples[-1], samples

    chunks = jax.lax.scan(chunk, x0, jnp.arange(0, count, rows, dtype=np.int32))[1]
    return jnp.concatenate([x0[None], chunks.reshape(-1, x0.size)[:count]])


def _advance(
    system: System, done: Any, x: Any, dt: float, count: Any, key: Array, rows: int, solver: Any
) -> Array:
    """`count` samples after sample number `done`, whose state is `x`, in `rows` rows."""
    interval: Any = np.asarray(dt, system.time_dtype(x.dtype))
    start = done.astype(interval.dtype) * interval
    if isinstance(system, Map):
        return discrete.advance(system, start, x, int(dt), jax.random.fold_in(key, done), rows)
    chunk = system, start, x, interval, count
    if system.noise is not None:
        return stochastic.advance(*chunk, jax.random.fold_in(key, done), rows)
    if isinstance(solver, ordinary.Automatic):
        return solver(*chunk, rows)
    return ordinary.solve(*chunk, rows, solver or ordinary.explicit_solver())[0]


def _divergence(trajectory: Trajectory) -> DivergenceError:
    last = zip(trajectory.names[:6], trajectory.x[-1], strict=False)
    state = ", ".join(f"{name} = {value:.3g}" for name, value in last)
    error = DivergenceError(
        f"the simulation diverged after t = {trajectory.t[-1]:g} ({state}): the state grew without "
        "bound, left the domain of the field or the noise, or moved too fast to follow. Check the "
        "parameters and x0; this error's .trajectory holds the run up to there"
    )
    error.trajectory = trajectory
    return error
