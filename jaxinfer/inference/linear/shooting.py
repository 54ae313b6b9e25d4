"""For coarse sampling: the trapezoid rule's error under a model, by simulating every interval."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinfer.dynamics.precision import cast
from jaxinfer.inference.linear.equations import Drift
from jaxinfer.inference.linear.kernels import Kernels
from jaxinfer.integrate.steppers.splitting import NODE

ROWS = 2**11  # intervals simulated together, so that they stay in cache


class Shots(NamedTuple):
    """Of two paths from each state, driven by opposite noise (variables × samples)."""

    error: np.ndarray  # the mean of their residuals
    odd: np.ndarray  # half the difference
    kicks: np.ndarray  # the noise that drove the first


class SimulatedModel(NamedTuple):
    """What is simulated, and in how many steps an interval is crossed."""

    coefficients: np.ndarray
    sigma: np.ndarray
    steps: Any


def _change(drift: Drift, c: Array, t: Array, x: Array, h: Array) -> Array:
    """In one Runge-Kutta step of order 4. Its stages are a loop, which compiles the drift once."""

    def stage(carry: tuple[Array, Array], a: Array) -> tuple[tuple[Array, Array], None]:
        slope = drift.fields(c, t + a[0] * h, x + a[0] * h[None] * carry[0])
        return (slope, carry[1] + a[1] * slope), None

    table = jnp.array([[0, 1], [0.5, 2], [0.5, 2], [1, 1]], x.dtype)
    return h[None] / 6 * jax.lax.scan(stage, (0 * x, 0 * x), table)[0][1]


def _trapezoid_error(drift: Drift, c: Array, t: Array, x: Array, h: Array, end: Array) -> Array:
    return end - x - h[None] / 2 * (drift.fields(c, t, x) + drift.fields(c, t + h, end))


@jax.jit
def _shoot(drift: Drift, model: SimulatedModel, seed: Array, t: Array, x: Array, h: Array) -> Array:
    """The splitting of `simulate`, for many states at once: they lie along the last axis."""
    c, sigma, steps = (jnp.asarray(a) for a in model)
    key, size = jax.random.fold_in(jax.random.key(0), seed), t.size
    t, x, h = (jnp.concatenate([a, a], axis=-1) for a in (t, x, h))
    step = h / steps.astype(x.dtype)

    def advance(i: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        now, y, kicks = carry
        last = i == 2 * steps
        share = jnp.where(i % 2 == 1, 1 - 2 * NODE, jnp.where((i == 0) | last, NODE, 2 * NODE))
        draws = jax.random.normal(jax.random.fold_in(key, i), (len(x), size), np.float32)
        kick = jnp.where(last, 0, sigma @ draws.astype(x.dtype) * jnp.sqrt(step[None, :size] / 2))
        y += _change(drift, c, now, y, share * step) + jnp.concatenate([kick, -kick], axis=1)
        return now + share * step, y, kicks + kick

    _, end, kicks = jax.lax.fori_loop(np.int32(0), 2 * steps + 1, advance, (t, x, 0 * x[:, :size]))
    a, b = jnp.split(_trapezoid_error(drift, c, t, x, h, end), 2, axis=1)
    return jnp.stack([(a + b) / 2, (a - b) / 2, kicks])


@jax.jit
def _sensitivity(drift: Drift, c: Array, steps: Array, direction: Array, *rows: Array) -> Array:
    t, x, h, past = rows
    step, z = h / steps.astype(x.dtype), drift.basis.columns(past, t)

    def error(c: Array) -> Array:
        def advance(i: Array, y: Array) -> Array:
            return y + _change(drift, c, t + i.astype(x.dtype) * step, y, step)

        end = jax.lax.fori_loop(np.int32(0), steps, advance, x)
        return _trapezoid_error(drift, c, t, x, h, end)[-c.shape[1] :]

    slopes = jax.jvp(error, (c,), (direction.reshape(c.shape),))[1]
    return jnp.matmul(*(jnp.where(jnp.isfinite(a), a, 0) for a in (z, slopes.T))).ravel()


def shoot(kernels: Kernels, model: SimulatedModel, seed: int, *rows: np.ndarray) -> Shots:
    """From the times, states and intervals in `rows`."""
    fixed = kernels.drift, cast(model._replace(steps=np.int32(model.steps)), kernels.dtype)
    chunks = enumerate(kernels.chunks(*rows, rows=ROWS), seed % 2**30)
    parts = [_shoot(*fixed, np.int32(i), *chunk) for i, chunk in chunks]
    return Shots(*np.concatenate(parts, axis=-1, dtype=np.float64)[..., : rows[0].size])


def sensitivity(kernels: Kernels, model: SimulatedModel, *rows: np.ndarray) -> np.ndarray:
    """∂(Σ z ⊗ error)/∂c along noise-free paths. `rows` are as for `shoot`, and then `past`."""
    fixed = kernels.drift, model.coefficients.astype(kernels.dtype), np.int32(model.steps + 1)
    chunks = list(kernels.chunks(*rows, rows=ROWS))
    columns = [  # One at a time, so that no call is too long to interrupt.
        np.sum([_sensitivity(*fixed, direction, *chunk) for chunk in chunks], 0, np.float64)
        for direction in np.eye(model.coefficients.size, dtype=kernels.dtype)
    ]
    return np.transpose(columns)
