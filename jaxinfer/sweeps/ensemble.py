"""Many variants of one system, simulated as a batch and sampled at any times."""

import functools
import threading
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinfer.dynamics import Map, System, stochastic
from jaxinfer.dynamics.precision import cast, working_precision
from jaxinfer.dynamics.solvers import solver_step, stiff_solver
from jaxinfer.dynamics.stepping import explicit_step, step_factor
from jaxinfer.lyapunov.engines.portable import default_device
from jaxinfer.lyapunov.engines.threads import in_threads
from jaxinfer.lyapunov.program import error_scale

Observe = Callable[[Array], Any]

_ROWS = 1024  # samples in one compiled call
_CPU_TILE = 32  # members in one compiled call
_EXPLICIT_STEPS, _SOLVER_STEPS = 1 << 12, 1 << 17  # the most between two samples


class _Lanes(NamedTuple):
    """Each array has the members along its last axis."""

    x: Any
    h: Any  # NaN once a member has failed, and negative once it has run out of steps.
    size: Any


class Ensemble(NamedTuple):
    """A system and the settings of its integration."""

    system: System
    dtype: np.dtype
    tolerance: float
    solver: Any = None

    def sample(
        self,
        values: Mapping[str, Any],
        times: np.ndarray,
        seed: int,
        observe: Observe | None = None,
        start: Any = 0,
    ) -> np.ndarray:
        """What is seen of each member (members × samples × variables); NaN after a failure.

        `values` holds parameters and `"x0"`, each with a leading axis of members. `times` ascend
        from `start`, the time of `x0`. Both are given for all members, or for each.
        """
        count, device = len(next(iter(values.values()))), default_device()
        times = np.broadcast_to(times, (count, times.shape[-1]))
        edges = np.column_stack([np.broadcast_to(start, count), times])
        tile = _CPU_TILE if device.platform == "cpu" else max(256, 1 << (count - 1).bit_length())

        def work(first: int, stop: threading.Event) -> tuple[np.ndarray, np.ndarray]:
            chosen = np.minimum(np.arange(first, first + tile), count - 1)
            own = {name: np.moveaxis(value[chosen], 0, -1) for name, value in values.items()}
            with working_precision(self.dtype), jax.default_device(device):
                return self._tile(own, edges[chosen].T, (seed, first), observe, stop)

        parts = zip(*in_threads(work, range(0, count, tile)), strict=True)
        seen, stiff = (np.concatenate(part)[:count] for part in parts)
        if stiff.any() and self.solver is None:
            own = {name: value[stiff] for name, value in values.items()}
            implicit = self._replace(solver=stiff_solver())
            seen[stiff] = implicit.sample(own, times[stiff], seed, observe, edges[stiff, 0])
        return seen

    def _tile(
        self,
        own: dict[str, Any],
        edges: np.ndarray,
        seeds: tuple[int, int],
        observe: Observe | None,
        stop: threading.Event,
    ) -> tuple[np.ndarray, np.ndarray]:
        system, own = cast((self.system, own), self.dtype)
        gaps = np.diff(edges, axis=0)
        total, tile = gaps.shape
        x = own.pop("x0", np.repeat(system.x0[:, None], tile, axis=1))
        lanes = _Lanes(x, np.full(tile, np.inf, self.dtype), np.abs(x))
        rows = min(total, _ROWS)
        even = system.noise is not None and np.allclose(gaps, gaps[:1], atol=0)
        clock = np.pad([edges[:-1], gaps], [(0, 0), (0, -total % rows), (0, 0)])
        tolerance, chunks = np.asarray(self.tolerance, self.dtype), []
        for first in range(0, total, rows):
            part = clock[:, first : first + rows].astype(self.dtype)
            words = np.array([*seeds, first], np.uint32)
            lanes, seen = _chunk(
                system, own, lanes, part, words, tolerance, self.solver, even, observe
            )
            chunks.append(np.asarray(seen))
            if stop.is_set():
                break
        return np.concatenate(chunks, axis=1)[:, :total], np.asarray(lanes.h) < 0


@eqx.filter_jit
def _chunk(
    system: System,
    own: dict[str, Array],
    lanes: _Lanes,
    clock: Any,
    words: Any,
    tolerance: Any,
    solver: Any,
    even: bool,
    observe: Observe | None,
) -> tuple[_Lanes, Array]:
    """Cross the intervals whose starts and lengths are in `clock` (2 × samples × members)."""
    key = functools.reduce(jax.random.fold_in, words, jax.random.key(0))
    cross: Any = functools.partial(_integrate, tolerance=tolerance, solver=solver)
    if isinstance(system, Map):
        cross = _iterate
    elif system.noise is not None:
        cross = functools.partial(_diffuse, samples=clock.shape[1] if even else 1)
        clock = clock[:, :1] if even else clock
    keys = jax.random.split(key, clock.shape[1])
    lanes, path = jax.lax.scan(lambda at, x: cross(system, own, at, *x), lanes, (*clock, keys))
    path = jnp.moveaxis(path.reshape(-1, *lanes.x.shape), -1, 0)
    if observe is not None:
        seen = jax.vmap(jax.vmap(lambda x: jnp.ravel(jnp.asarray(observe(x), x.dtype))))(path)
        path = jnp.where(jnp.isfinite(path).all(-1, keepdims=True), seen, jnp.nan)
    return lanes, jnp.where(jnp.isfinite(path), path, jnp.nan)


def _integrate(
    system: System,
    own: dict[str, Array],
    lanes: _Lanes,
    start: Array,
    length: Array,
    key: Array,
    tolerance: Array,
    solver: Any,
) -> tuple[_Lanes, Array]:
    @functools.partial(jax.vmap, in_axes=-1, out_axes=-1)
    def step(own: Any, lane: _Lanes, start: Array, length: Array, left: Array) -> Any:
        rule, t = system.with_values(own).rule, start + (length - left)
        h = jnp.where(left > 0, jnp.minimum(lane.h, left), 0)
        if solver is None:
            x, error = explicit_step(rule, t, lane.x, h)
            error /= error_scale(jnp.maximum(lane.size, jnp.abs(x)))
        else:
            unit = error_scale(jnp.maximum(lane.size, h * jnp.abs(rule(t, lane.x)) * 1e-6))
            x, error = solver_step(
                solver, lambda t, y: rule(t, y * unit) / unit, t, lane.x / unit, h, tolerance
            )
            x *= unit
        error2 = jnp.sum((error / tolerance) ** 2)
        accepted, proposed = (error2 <= 1) & (left > 0), h * step_factor(error2)
        x = jnp.where(accepted, x, lane.x)
        # A step that was cut short to land on a sample says little about the next.
        keep = (left == 0) | (accepted & (h < lane.h))
        proposed = jnp.where(keep, lane.h, jnp.where(proposed > 1e-15 * length, proposed, jnp.nan))
        left = jnp.where(proposed > 0, jnp.where(accepted, left - h, left), 0)
        return _Lanes(x, proposed, jnp.maximum(jnp.abs(x), 0.99 * lane.size)), left

    most = _EXPLICIT_STEPS if solver is None else _SOLVER_STEPS
    first: Any = lanes, jnp.where(lanes.h > 0, length, 0), 0
    lanes, left, _ = jax.lax.while_loop(
        lambda carry: (carry[1] > 0).any() & (carry[2] < most),
        lambda carry: (*step(own, carry[0], start, length, carry[1]), carry[2] + 1),
        first,
    )
    lanes = lanes._replace(h=jnp.where(left > 0, -1, lanes.h))
    return lanes, jnp.where(lanes.h[None] > 0, lanes.x, jnp.nan)


def _iterate(
    system: System, own: dict[str, Array], lanes: _Lanes, start: Array, length: Array, key: Array
) -> tuple[_Lanes, Array]:
    integer = system.time_dtype(start.dtype)

    @functools.partial(jax.vmap, in_axes=-1, out_axes=-1)
    def step(own: Any, x: Array, n: Array, key: Array) -> Array:
        member = system.with_values(own)
        if member.noise is None:
            return member.rule(n, x)
        sigma = member.sigma(n, x)
        return member.rule(n, x) + sigma @ jax.random.normal(key, sigma.shape[1:], x.dtype)

    def once(i: Array, x: Array) -> Array:
        keys = jax.random.split(jax.random.fold_in(key, i), len(start))
        new = step(own, x, start.astype(integer) + i, keys)
        return jnp.where((i < length.astype(integer))[None], new, x)

    x = jax.lax.fori_loop(0, length.max().astype(integer), once, lanes.x)
    return lanes._replace(x=x), x


def _diffuse(
    system: System,
    own: dict[str, Array],
    lanes: _Lanes,
    start: Array,
    length: Array,
    key: Array,
    samples: int,
) -> tuple[_Lanes, Array]:
    @functools.partial(jax.vmap, in_axes=-1, out_axes=-1)
    def run(own: Any, x: Array, start: Array, length: Array, key: Array) -> Array:
        count = jnp.where(length > 0, samples, 0).astype(np.int32)
        path = stochastic.advance(system.with_values(own), start, x, length, count, key, samples)
        return jnp.where(length > 0, path, x[None])

    path = run(own, lanes.x, start, length, jax.random.split(key, len(start)))
    return lanes._replace(x=path[-1]), path
