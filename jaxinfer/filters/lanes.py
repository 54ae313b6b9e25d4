"""Square-root filters side by side. Every array has a last axis of *lanes*, one for each filter.

Nothing here calls a library of linear algebra, so that a compiler can run the lanes as vectors.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxinfer.filters.conditioning import given_first
from jaxinfer.filters.extended import Extended
from jaxinfer.filters.unscented import Gaussian, Linearised, Unscented

Scheme = Unscented | Extended
Moments = tuple[Float[Array, "n lanes"], Float[Array, "n n lanes"]]  # a mean and a covariance


def transform(
    scheme: Scheme,
    function: Callable[[Float[Array, "n lanes"]], Float[Array, "m lanes"]],
    belief: Gaussian,
) -> Linearised:
    """Pass each lane's belief through a function of one point in every lane."""
    if isinstance(scheme, Extended):
        return scheme.transform(function, belief)
    values = jax.vmap(function)(jax.vmap(scheme.points, -1, -1)(belief))
    return jax.vmap(scheme.linearise, -1, -1)(values)


def triangular(*factors: Float[Array, "n _ lanes"]) -> Float[Array, "n n lanes"]:
    """The lower-triangular factor of a sum of covariances of full rank, by Gram-Schmidt."""
    rows, columns = jnp.concatenate(factors, axis=1), []
    for done in range(len(rows)):
        products = jnp.sum(rows * rows[:1], 1)
        columns.append(jnp.pad(products * jax.lax.rsqrt(products[:1]), ((done, 0), (0, 0))))
        rows = rows[1:] - (products[1:] / products[:1])[:, None] * rows[:1]
    return jnp.stack(columns, axis=1)


def update(
    belief: Gaussian,
    expected: Linearised,
    measured: Float[Array, "m lanes"],
    variances: Float[Array, "m lanes"],
) -> tuple[Gaussian, Float[Array, "m lanes"], Float[Array, "m lanes"]]:
    """Condition on one measured variable after another. NaN is not measured.

    The variables' noises, of these `variances`, and their bends are taken as independent.

    Returns:
        The new belief; each variable's whitened innovation; and the logarithm of its standard
        deviation. Both are 0 where nothing was measured.
    """
    noises = variances + jnp.sum(expected.bend**2, 1)
    joint = Gaussian(
        jnp.concatenate([expected.mean, belief.mean]),
        jnp.concatenate([expected.slope, belief.factor]),
    )
    innovations = []
    for value, noise in zip(measured, noises, strict=True):
        joint, *innovation = given_first(joint, value, noise)
        innovations.append(innovation)
    whitened, log_spread = map(jnp.stack, zip(*innovations, strict=True))
    return joint, whitened, log_spread


def _product(a: Array, b: Array) -> Array:
    return jnp.sum(a[:, :, None] * b[None], 1)


def whiten(
    lower: Float[Array, "n n lanes"], b: Float[Array, "n k lanes"]
) -> Float[Array, "n k lanes"]:
    """Solve `lower` x = `b`, for a lower-triangular matrix."""
    solved = []
    for i in range(len(b)):
        solved.append(b[0] / lower[i, i][None])
        b = b[1:] - lower[i + 1 :, i, None] * solved[-1][None]
    return jnp.stack(solved)


def carry(
    through: Gaussian, mean: Float[Array, "n lanes"], covariance: Float[Array, "n n lanes"]
) -> tuple[Float[Array, "m lanes"], Float[Array, "m m lanes"]]:
    """The mean and covariance of `through.mean + through.factor z`, given those of z."""
    shifted = through.mean + jnp.sum(through.factor * mean[None], 1)
    return shifted, _product(_product(through.factor, covariance), through.factor.swapaxes(0, 1))


def standard(like: Gaussian) -> Gaussian:
    """The standard normal distribution in every lane."""
    eye = jnp.eye(len(like.mean), dtype=like.mean.dtype)
    return Gaussian(jnp.zeros_like(like.mean), jnp.broadcast_to(eye[..., None], like.factor.shape))


def smooth(
    later: Moments, slope: Float[Array, "n n lanes"], predicted: Gaussian, updated: Gaussian
) -> tuple[Moments, Moments]:
    """One step back of the Rauch-Tung-Striebel smoother, in coordinates of the filter's factors.

    There every number is of order 1, however thin the filter's covariances are.

    Args:
        later: The smoothed mean and covariance, in the coordinates of this step's filtered belief.
        slope, predicted: The slope of the transition to this step, and its triangular outcome.
        updated: What this step's update makes of the standard normal distribution.

    Returns:
        `later` for the step before, and the same for this step in the coordinates of `predicted`.
    """
    (mean, covariance), (zero, eye) = carry(updated, *later), standard(predicted)
    back = Gaussian(zero, whiten(predicted.factor, slope).swapaxes(0, 1))
    earlier, change = carry(back, mean, covariance - eye)
    return (earlier, eye + change), (mean, covariance)
