"""Iteration of maps."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinfer.dynamics.system import System


@eqx.filter_jit
def advance(system: System, start: Array, x: Array, every: int, key: Array, size: int) -> Array:
    """Each `every`-th state after `x` at step `start`, in `size` rows; NaN after a failure."""
    steps = start + jnp.arange(size * every, dtype=start.dtype).reshape(size, every)
    draws = None
    if system.noise is not None:
        sources = jax.eval_shape(system.sigma, start, x).shape[1]
        draws = jax.random.normal(key, (size, every, sources), np.float32).astype(x.dtype)

    def once(x: Array, inputs: tuple[Array, Array | None]) -> tuple[Array, None]:
        n, z = inputs
        new = system.rule(n, x)
        return new if z is None else new + jnp.sum(system.sigma(n, x) * z[None], axis=1), None

    def sample(x: Array, inputs: tuple[Array, Array | None]) -> tuple[Array, Array]:
        x = jax.lax.scan(once, x, inputs)[0]
        return x, x

    samples = jax.lax.scan(sample, x, (steps, draws))[1]
    failed = jnp.cumsum(~jnp.isfinite(samples).all(axis=1)) > 0
    return jnp.where(failed[:, None], jnp.nan, samples)
