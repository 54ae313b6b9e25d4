"""The Kalman update, for one measured number at a time, by Potter's square-root method.

Arrays may have one more axis at their end, for filters that run side by side.
"""

import math

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxinfer.filters.unscented import Gaussian

Number = Float[Array, "*lanes"]


def given_first(joint: Gaussian, value: Number, noise: Number) -> tuple[Gaussian, Number, Number]:
    """Condition on a measurement of the first variable. A `value` of NaN was not measured.

    Args:
        joint: The belief about that variable and all others. Its factor need not be square.
        value, noise: The measurement, and the variance of its noise.

    Returns:
        The belief about the others; the innovation in standard deviations; and the logarithm of
        that standard deviation. The last two are 0 if nothing was measured.
    """
    means, rows = joint
    seen, covariances = ~jnp.isnan(value), jnp.sum(rows * rows[:1], 1)
    variance = jnp.where(seen, covariances[0] + noise, 1)
    spread, surprise = jnp.sqrt(variance), jnp.where(seen, value - means[0], 0)
    shrink = jnp.where(seen, 1 / (variance + _root(noise) * spread), 0)
    means = means[1:] + covariances[1:] * (surprise / variance)[None]
    rows = rows[1:] - (covariances[1:] * shrink[None])[:, None] * rows[:1]
    return Gaussian(means, rows), surprise / spread, jnp.log(spread)


def log_density(whitened: Number, log_spread: Number, seen: Bool[Array, "*lanes"]) -> Number:
    """That of each measurement before it was made, or 0 where it is not `seen`."""
    return -jnp.where(seen, (whitened**2 + math.log(2 * math.pi)) / 2 + log_spread, 0)


def _root(x: Array) -> Array:
    """A square root whose derivative at 0 is 0."""
    return jnp.where(x == 0, 0, jnp.sqrt(jnp.where(x == 0, 1, x)))
