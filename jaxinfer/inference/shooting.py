"""For coarse sampling: the trapezoid rule's error under a model, by simulating every interval."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinfer.dynamics import Flow, stochastic
from jaxinfer.dynamics.precision import cast
from jaxinfer.inference.kernels import Kernels, over
from jaxinfer.inference.model import Drift


class Shots(NamedTuple):
    """Of two paths from each state, driven by opposite noise (variables × samples)."""

    error: np.ndarray  # the mean of their residuals
    odd: np.ndarray  # half the difference
    kicks: np.ndarray  # the noise that drove the first


@jax.jit
def _shoot(flow: Flow, steps: Array, seed: Array, t: Array, x: Array, h: Array) -> Array:
    both = jax.vmap(functools.partial(stochastic.step, flow), (None, 0, None, 0))
    key = jax.random.fold_in(jax.random.key(0), seed)

    def advance(i: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        draws = jax.random.normal(jax.random.fold_in(key, i), (2, 1, *x.shape), np.float32)
        draws, step = draws.astype(x.dtype), h / steps.astype(x.dtype)
        pair = jnp.stack([draws, -draws])
        ends = jax.vmap(both, -1, -1)(t + i.astype(x.dtype) * step, carry[0], step, pair)
        return ends, carry[1] + flow.noise @ draws.sum(axis=(0, 1)) * jnp.sqrt(step / 2)[None]

    ends, kicks = jax.lax.fori_loop(np.int32(0), steps, advance, (jnp.stack([x, x]), 0 * x))
    start = x + h[None] / 2 * over(flow.rule, t, x)
    a, b = (end - h[None] / 2 * over(flow.rule, t + h, end) - start for end in ends)
    return jnp.stack([(a + b) / 2, (a - b) / 2, kicks])


@jax.jit
def _sensitivity(drift: Drift, c: Array, t: Array, x: Array, h: Array, past: Array) -> Array:
    def error(c: Array, t: Array, x: Array, h: Array) -> Array:
        def f(t: Array, x: Array) -> Array:
            return drift(t, x, {"coefficients": c})

        def heun(y: Array, part: Array) -> tuple[Array, None]:  # of third order
            now, step = t + part * h, h / 8
            first = f(now, y)
            third = f(
                now + 2 * step / 3, y + 2 * step / 3 * f(now + step / 3, y + step / 3 * first)
            )
            return y + step * (first + 3 * third) / 4, None

        end = jax.lax.scan(heun, x, jnp.arange(8, dtype=x.dtype) / 8)[0]
        return (end - x - h / 2 * (f(t, x) + f(t + h, end)))[-c.shape[1] :]

    slopes = jax.vmap(jax.jacrev(error), (None, 0, 1, 0))(c, t, x, h)
    z = over(lambda t, x: drift.basis(x, t), t, past)
    return jnp.tensordot(*(jnp.where(jnp.isfinite(a), a, 0) for a in (z, slopes)), 1)


def shoot(kernels: Kernels, flow: Flow, steps: int, seed: int, *rows: np.ndarray) -> Shots:
    """From the times, states and intervals in `rows`, each crossed in `steps` steps."""
    fixed = cast(flow, kernels.dtype), np.int32(steps)
    chunks = enumerate(kernels.chunks(*rows), seed % 2**30)
    parts = [_shoot(*fixed, np.int32(i), *chunk) for i, chunk in chunks]
    return Shots(*np.concatenate(parts, axis=-1, dtype=np.float64)[..., : rows[0].size])


def sensitivity(kernels: Kernels, c: np.ndarray, *rows: np.ndarray) -> np.ndarray:
    """∂(Σ z ⊗ error)/∂c along noise-free paths. `rows` are as for `shoot`, and then `past`."""
    fixed = kernels.drift, c.astype(kernels.dtype)
    parts = [_sensitivity(*fixed, *chunk) for chunk in kernels.chunks(*rows, rows=512)]
    return np.sum(parts, axis=0, dtype=np.float64).reshape(c.size, c.size)
