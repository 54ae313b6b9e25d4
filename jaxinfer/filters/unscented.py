"""The scaled unscented transform (Julier 2002), on square roots of covariances.

A *factor* of a covariance P is any matrix S with S Sᵀ = P. It need not be square or triangular.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Function = Callable[[Float[Array, "n"]], Float[Array, "m"]]


def product(
    a: Float[Array, "... n k"], b: Float[Array, "... k m"] | Float[Array, "k"]
) -> Float[Array, "..."]:
    """A matrix product that does not drop to TF32 on a GPU."""
    return jnp.matmul(a, b, precision="highest")


def triangular(*factors: Float[Array, "n _"]) -> Float[Array, "n n"]:
    """The lower-triangular factor, with no negative diagonal entry, of a sum of covariances."""
    stacked = jnp.concatenate(factors, axis=1)
    rows, columns = stacked.shape
    lower = jnp.linalg.qr(jnp.pad(stacked, ((0, 0), (0, max(rows - columns, 0)))).T, mode="r").T
    return jnp.where(jnp.diagonal(lower)[None, :] < 0, -lower, lower)


class Gaussian(NamedTuple):
    """A normal distribution: its mean, and a factor of its covariance."""

    mean: Float[Array, "n"]
    factor: Float[Array, "n n"]

    @property
    def covariance(self) -> Float[Array, "... n n"]:
        return product(self.factor, jnp.swapaxes(self.factor, -1, -2))


class Linearised(NamedTuple):
    """A function of x = mean + factor z, with z standard normal, as its sigma points see it.

    Its value is `mean + slope z + bend w`, where w is standard normal and independent of z.
    """

    mean: Float[Array, "m"]
    slope: Float[Array, "m n"]
    bend: Float[Array, "m bends"]


@jax.tree_util.register_static
@dataclass(frozen=True)
class Unscented:
    """The settings of the 2n + 1 scaled sigma points.

    Args:
        alpha: With `kappa`, sets their distance from the mean: α √(n + κ) standard deviations.
        beta: Adds weight to the centre in covariances. 2 suits a normal distribution.
        kappa: See `alpha`.
    """

    alpha: float = 1.0
    beta: float = 2.0
    kappa: float = 0.0

    def reach(self, n: int) -> float:
        """How many standard deviations lie between the mean and the outer points."""
        if not (self.alpha > 0 and n + self.kappa > 0):
            raise ValueError(f"sigma points need alpha > 0 and kappa > −{n}, not {self}")
        if not n * self.beta + self.alpha**2 * self.kappa >= 0:
            raise ValueError(
                f"{self} can give a negative variance in {n} dimensions: "
                "beta must be at least −alpha² kappa / n"
            )
        return self.alpha * (n + self.kappa) ** 0.5

    def points(self, belief: Gaussian) -> Float[Array, "points n"]:
        """The 2n + 1 sigma points: the mean, those above it, and those below it."""
        steps = self.reach(belief.mean.size) * belief.factor.T
        return belief.mean[None, :] + jnp.concatenate([jnp.zeros_like(steps[:1]), steps, -steps])

    def linearise(self, values: Float[Array, "points m"]) -> Linearised:
        """Summarise a function's values at the sigma points.

        The usual weighted sums are regrouped into the odd and even parts of each pair of points.
        Every weight is then positive, even where the centre's own is negative, so a factor is
        never downdated.
        """
        n = len(values) // 2
        reach = self.reach(n)
        above, below = values[1 : n + 1] - values[:1], values[n + 1 :] - values[:1]
        odd, even = (above - below) / (2 * reach), (above + below) / (2 * reach)
        shift = even.sum(axis=0) / reach
        weight = max(self.beta + self.alpha**2 * self.kappa / n, 0) ** 0.5
        bend = even + (weight / n**0.5 - reach / n) * shift[None, :]
        return Linearised(values[0] + shift, odd.T, bend.T)

    def transform(self, function: Function, belief: Gaussian) -> Linearised:
        """Pass `belief` through a function written for one point."""
        return self.linearise(jax.vmap(function)(self.points(belief)))
