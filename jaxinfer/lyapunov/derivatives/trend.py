"""The slopes of a quantity that is smoothed over a radius, from pairs of runs in random directions.

The difference within a pair is the slope along its direction. The mean of those directions, each
times its difference, is the gradient on average, however few the pairs and however rough the
quantity (Spall 1992).
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxinfer.dynamics.arrays import Either
from jaxinfer.integrate.masking import loop, namespace
from jaxinfer.integrate.randomness import GOLDEN, seeds, uniform
from jaxinfer.lyapunov.derivatives.problem import Quantities

PAIRS = 32  # In a round. Only so many sets of parameters are held at once.
SHRINK = 3.0  # The factor from one radius to the next.
_NEAREST = 0.4  # The least change of a pair, as a share of the radius.
_FEW_UNKNOWNS = 16
_FEWEST = 2  # The pairs of which an error can be told.

Matrix = Float[Either, "rows unknowns"]
Number = Float[Either, ""]
Offsets = Float[Either, "pairs unknowns"]
# Runs a round of this number at plus and then at minus these changes, in the unknowns' scales.
Probe = Callable[[Offsets, Int[Either, ""]], Quantities]


class Trend(NamedTuple):
    """Sums over the pairs at one radius: of their slopes times their signs, squared, and of 1."""

    total: Matrix
    squares: Float[Either, "rows 1"]
    count: Float[Either, "rows 1"]
    radius: Number

    @staticmethod
    def of_nothing(base: Quantities, unknowns: int) -> "Trend":
        total = namespace(base.value).zeros((len(base.value), unknowns), base.value.dtype)
        return Trend(total, total[:, :1], total[:, :1], total[0, 0])

    @staticmethod
    def of(base: Quantities, members: Quantities, offsets: Offsets, radius: Number) -> "Trend":
        """Where one run of a pair failed, the other is compared with the `base`."""
        xp, dtype = namespace(members.value), members.value.dtype
        above, below = members.value.reshape(2, len(offsets), -1)
        sides = xp.stack([above - base.value[None], base.value[None] - below])
        known = xp.isfinite(sides)
        difference = xp.where(known, sides, 0).sum(0) / xp.maximum(known.sum(0), 1).astype(dtype)
        slopes = difference / (radius * abs(offsets[:, :1]))
        count = known.any(0).sum(0).astype(dtype)
        squares = (slopes**2).sum(0)
        return Trend(slopes.T @ xp.sign(offsets), squares[:, None], count[:, None], radius)

    @property
    def found(self) -> Array:
        """Whether enough pairs have run without failing."""
        return self.count.max() >= _FEWEST

    @property
    def slope(self) -> Matrix:
        return self.total / self.count

    @property
    def stderr(self) -> Matrix:
        """It includes what the slopes by all other unknowns add to each difference."""
        xp = namespace(self.total)
        return xp.sqrt(xp.maximum(self.squares / self.count - self.slope**2, 0) / (self.count - 1))

    def joined(self, new: "Trend") -> "Trend":
        """All pairs at the first radius at which a trend was `found`."""
        xp = namespace(new.total)
        both = jax.tree.map(xp.add, self, new)._replace(radius=self.radius)

        def one(both: Array, old: Array, later: Array) -> Array:
            return xp.where(self.radius == new.radius, both, xp.where(self.found, old, later))

        return jax.tree.map(one, both, self, new)


def orthogonal_signs(pairs: Int[Either, "pairs"], unknowns: int) -> Int[Either, "pairs unknowns"]:
    """These rows of Sylvester's Hadamard matrix, without its constant column."""
    xp, columns = namespace(pairs), np.arange(1, unknowns + 1, dtype=pairs.dtype)
    return xp.where(xp.bitwise_count(pairs[:, None] & columns[None]) % 2 == 0, 1, -1)


def distances(places: Float[Either, "pairs"]) -> Float[Either, "pairs 1"]:
    """Those of the pairs with these numbers, spread evenly up to 1."""
    return (1 - (1 - _NEAREST) * (places * GOLDEN % 1))[:, None]


def measured_trend(
    probe: Probe, base: Quantities, unknowns: int, radius: float, runs: int, key: PRNGKeyArray
) -> Trend:
    """From at most so many runs. The radius shrinks only while they all fail."""
    xp, dtype = namespace(base.value), base.value.dtype
    rounds = -(-runs // (2 * PAIRS))
    pairs = runs // (2 * rounds)
    # Turning each unknown's signs at random makes a part of an orthogonal design unbiased.
    turned = uniform(seeds(key, np.array([2**32 - 1])), unknowns, 1, dtype).T < 0.5

    def step(state: tuple[Trend, Int[Either, ""]]) -> tuple[Trend, Int[Either, ""]]:
        trend, number = state
        places = pairs * number + np.arange(pairs, dtype=np.int32)
        signs = orthogonal_signs(places, unknowns)
        offsets = xp.where(turned, -signs, signs).astype(dtype)
        if unknowns <= _FEW_UNKNOWNS:  # Their signs alone would reach only a few points.
            offsets *= distances(places.astype(dtype))
        smaller = xp.where(trend.found, trend.radius, trend.radius / SHRINK)
        now = xp.where(number == 0, radius, smaller).astype(dtype)
        return trend.joined(Trend.of(base, probe(now * offsets, number), offsets, now)), number + 1

    start = Trend.of_nothing(base, unknowns), xp.zeros((), np.int32)
    return loop(lambda state: state[1] < rounds, step, start, like=base)[0]
