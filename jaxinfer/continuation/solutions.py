"""One orbit of a family, Newton's method that finds it, and the arc between two of them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from jaxinfer.continuation.families import Family, Linear

FINEST = 1e-9  # A Newton step this short leaves an error at the level of rounding.


@dataclass(frozen=True, eq=False)
class Solution:
    """Attributes:
    tangent: The way along its branch.
    values: Its eigenvalues or multipliers, the least stable first.
    sizes: What the growth of each is small beside.
    sign, log: Those of a determinant that vanishes where two branches cross.
    effort: The Newton steps that it took.
    """

    family: Family
    u: np.ndarray
    tangent: np.ndarray
    values: np.ndarray
    sizes: np.ndarray
    sign: float
    log: float
    effort: int = 0

    @cached_property
    def weights(self) -> np.ndarray:
        return self.family.weights(self.u)

    @cached_property
    def growth(self) -> np.ndarray:
        return self.family.growth(self.values)

    @property
    def blur(self) -> np.ndarray:
        """For each value, the growth that cannot be told from zero."""
        return self.family.blur * self.sizes

    @cached_property
    def signature(self) -> np.ndarray:
        return self.family.signature(self.u)

    @cached_property
    def unstable(self) -> int:
        """The number of directions in which it repels."""
        return int(np.count_nonzero(self.growth > self.blur))

    @property
    def spiralling(self) -> int:
        """The number of those whose values are complex."""
        return int(np.count_nonzero(self.complex[: self.unstable]))

    @property
    def complex(self) -> np.ndarray:
        return abs(self.values.imag) > 1e4 * self.blur

    @cached_property
    def flip(self) -> float:
        """A number whose sign changes as a multiplier passes −1."""
        if not self.family.turns:
            return 1.0
        return float(((self.values + 1) / (abs(self.values) + 1)).prod().real)

    @property
    def q(self) -> np.ndarray:
        return self.family.q(self.u)

    def length(self, vector: np.ndarray) -> float:
        return float(np.sqrt(self.weights @ vector**2))

    def reversed(self) -> "Solution":
        return replace(self, tangent=-self.tangent, sign=-self.sign)

    def refined(self) -> "Solution":
        """On a finer mesh, but not yet corrected there."""
        family, u, tangent = self.family.refined(self.u, self.tangent)
        return replace(self, family=family, u=u, tangent=tangent)


def correct(
    family: Family, u: np.ndarray, row: np.ndarray, tolerance: float = FINEST, most: int = 8
) -> Solution | None:
    """The orbit on the plane through `u` that has the normal `row`, if Newton's method finds one.

    Its tangent has a positive product with `row`.
    """
    last = np.inf
    for effort in range(1, most + 1):
        linear = family.linearise(u)
        (step, tangent), sign, log = linear.solve(row[None])
        size = abs(step).max() / max(1, 0.1 * abs(u).max())
        # Near a singular point, rounding keeps the steps from shrinking further.
        if size < tolerance or last / 2 < size < 100 * FINEST:
            found = _described(family, u + step, tangent, linear, sign, log, effort)
            return found if np.isfinite(found.values).all() else None
        if not size < (last if effort > 2 else 2 * last):
            return None
        u, last = u + step, size
    return None


def _described(
    family: Family, u: np.ndarray, tangent: np.ndarray, linear: Linear, *rest: Any
) -> Solution:
    weights, values = family.weights(u), linear.values()
    order, sizes = np.argsort(-family.growth(values), kind="stable"), linear.sizes()
    modes = values[order], np.broadcast_to(sizes, values.shape)[order]
    found = Solution(family, u, tangent / np.sqrt(weights @ tangent**2), *modes, *rest)
    vars(found)["weights"] = weights
    return found


def at_parameter(family: Family, u: np.ndarray, most: int = 12) -> Solution | None:
    """The orbit near `u` with the same last parameter. Its tangent raises that."""
    return correct(family, u, np.eye(1, len(u), len(u) - 1)[0], most=most)


def settled(near: Solution, family: Family | None = None) -> Solution | None:
    """`near` to full precision, or its neighbour in another `family` with the same unknowns."""
    return correct(family or near.family, near.u, near.tangent * near.weights)


class Arc:
    """The cubic between two solutions of one family that has their tangents, from 0 to 1."""

    def __init__(self, start: Solution, end: Solution) -> None:
        self.start, self.end, self.family, chord = start, end, end.family, end.u - start.u
        self.length, self.row = start.length(chord), chord * start.weights
        first, last = (a.tangent * self.length / start.length(a.tangent) for a in (start, end))
        self._terms = np.stack(
            [start.u, first, 3 * chord - 2 * first - last, first + last - 2 * chord]
        )

    def __call__(self, place: float) -> np.ndarray:
        return np.array([1, place, place**2, place**3]) @ self._terms

    def corrected(self, place: float) -> Solution | None:
        """The solution there, unless it is so far off the arc that it may be of another branch."""
        guess = self(place)
        found = correct(self.family, guess, self.row, max(1e-4 * self.length, FINEST))
        return found if found and found.length(found.u - guess) < self.length / 4 + 1e-7 else None

    def rough(self, place: float) -> Solution:
        """The arc's own point, which exists even where branches cross."""
        u, tangent = self(place), np.array([0, 1, 2 * place, 3 * place**2]) @ self._terms
        linear = self.family.linearise(u)
        _, sign, log = linear.solve(self.row[None] / self.length)
        return _described(self.family, u, tangent, linear, sign, log)

    def meets(self, signature: np.ndarray) -> Solution | None:
        """The solution on it that has this signature, if there is one."""
        chord = self.end.signature - self.start.signature
        along = chord / (chord @ chord)
        places, offsets = [0.0], [(self.start.signature - signature) @ along]
        place = -offsets[0]
        for _ in range(6):
            if not -0.05 < place < 1.05 or (found := self.corrected(place)) is None:
                return None
            gap = found.signature - signature
            if np.linalg.norm(gap) < (2e-4 if self.family.meshed else 1e-6):
                return found
            if np.linalg.norm(gap) > 10 * np.linalg.norm(chord) * abs(offset := gap @ along):
                return None
            places.append(place), offsets.append(offset)  # type: ignore[func-returns-value]
            place -= offset * (places[-1] - places[-2]) / (offset - offsets[-2])
        return None


def beside(ends: Any, signature: np.ndarray) -> np.ndarray:
    """The distance of a signature from each chord, as a share of that chord's length.

    A chord is given by its two `ends`, along the last axis but one.
    """
    first, last = np.moveaxis(ends, -2, 0)
    chords, gaps = last - first, signature - first
    squares = (chords**2).sum(-1)
    places = np.clip((gaps * chords).sum(-1) / squares, 0, 1)
    return np.sqrt(((gaps - places[..., None] * chords) ** 2).sum(-1) / squares)
