"""One orbit of a family, the correction that finds it, and the arc between two of them."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from jaxtyping import Float

from jaxinfer.continuation.families import Family, Linear, Vector
from jaxinfer.numerics import newton

FINEST = 1e-9  # A Newton step this short leaves an error at the level of rounding.
_COMPLEX = 1e4  # A value is complex if its imaginary part is so many times its noise.
_SAME, _SAME_ON_MESHES = 1e-6, 2e-4  # Orbits whose signatures are this close are one.


@dataclass(frozen=True, eq=False)
class Solution:
    """An orbit on a branch.

    Attributes:
        tangent: The way along the branch.
        weights: Those of the family's lengths here.
        values: Its eigenvalues or multipliers, the least stable first.
        sizes: What the growth of each is small beside.
        determinant: One that vanishes where two branches cross.
        effort: The Newton steps that it took.
    """

    family: Family
    u: Vector
    tangent: Vector
    weights: Vector
    values: np.ndarray
    sizes: np.ndarray
    determinant: newton.Determinant
    effort: int

    @cached_property
    def q(self) -> np.ndarray:
        return self.family.q(self.u)

    @cached_property
    def signature(self) -> np.ndarray:
        return self.family.signature(self.u)

    @cached_property
    def growth(self) -> np.ndarray:
        return self.family.growth(self.values)

    @cached_property
    def noise(self) -> np.ndarray:
        """For each value, the growth that cannot be told from zero."""
        return self.family.noise * self.sizes

    @property
    def complex(self) -> np.ndarray:
        return abs(self.values.imag) > _COMPLEX * self.noise

    @cached_property
    def unstable(self) -> int:
        """The number of directions in which it repels."""
        return int(np.count_nonzero(self.growth > self.noise))

    @property
    def spiralling(self) -> int:
        """The number of those whose values are complex."""
        return int(np.count_nonzero(self.complex[: self.unstable]))

    @cached_property
    def flip(self) -> float:
        """A number whose sign changes as a multiplier passes −1."""
        if not self.family.turns:
            return 1.0
        return math.prod((value + 1) / (abs(value) + 1) for value in self.values.tolist()).real

    @cached_property
    def normal(self) -> Vector:
        """That of the plane which crosses the branch here at right angles."""
        return self.tangent * self.weights

    def length(self, vector: Vector) -> float:
        return math.sqrt(self.weights.dot(vector * vector))

    def reversed(self) -> "Solution":
        sign, log = self.determinant
        return replace(self, tangent=-self.tangent, determinant=newton.Determinant(-sign, log))

    def moved(self, family: Family, u: Vector, tangent: Vector) -> "Solution":
        """On another mesh, with the same values."""
        tangent = tangent / np.sqrt((weights := family.weights(u)) @ tangent**2)
        return replace(self, family=family, u=u, tangent=tangent, weights=weights)

    def refined(self) -> "Solution":
        """On a finer mesh, but not yet corrected there."""
        family, (u, tangent) = self.family.refined(self.u, self.tangent)
        return self.moved(family, u, tangent)


def _described(
    family: Family,
    u: Vector,
    linear: Linear,
    tangent: Vector,
    determinant: newton.Determinant,
    effort: int = 0,
) -> Solution:
    weights, (values, sizes) = family.weights(u), linear.modes()
    order = (-family.growth(values)).argsort(kind="stable")
    tangent = tangent / math.sqrt(weights.dot(tangent * tangent))
    return Solution(family, u, tangent, weights, values[order], sizes[order], determinant, effort)


def _newton(
    family: Family, guess: Vector, normal: Vector, tolerance: float, most: int = 8
) -> tuple[Vector, tuple[Linear, Vector, newton.Determinant], int] | None:
    def step_at(u: Vector) -> tuple[Vector, tuple[Linear, Vector, newton.Determinant]]:
        linear = family.linearise(u)
        ways, determinant = linear.solve(normal[None])
        return ways[0], (linear, ways[1], determinant)

    return newton.from_nearby(step_at, guess, tolerance, most)


def correct(
    family: Family, guess: Vector, normal: Vector, tolerance: float = FINEST, most: int = 8
) -> Solution | None:
    """The orbit on the plane through `guess` that has this `normal`, if Newton's method finds one.

    Its tangent has a positive product with the normal.
    """

    if (root := _newton(family, guess, normal, tolerance, most)) is None:
        return None
    u, last, effort = root
    found = _described(family, u, *last, effort)
    return found if newton.largest(found.values) < np.inf else None


def axis(u: Vector, place: int = -1) -> Vector:
    """The unit vector along one of the unknowns, by default the last parameter."""
    return np.eye(1, len(u), place % len(u))[0]


def at_parameter(family: Family, u: Vector) -> Solution | None:
    """The orbit near `u` with the same last parameter. Its tangent raises that."""
    return correct(family, u, axis(u), most=12)


def settled(near: Solution, family: Family | None = None) -> Solution | None:
    """`near` to full precision, or its neighbour in another `family` with the same unknowns."""
    return correct(family or near.family, near.u, near.normal)


class Arc:
    """The cubic between two solutions of one family that has their tangents, from 0 to 1."""

    def __init__(self, start: Solution, end: Solution) -> None:
        self.start, self.end, self.family, chord = start, end, end.family, end.u - start.u
        self.length, self.normal = start.length(chord), chord * start.weights

    @cached_property
    def _terms(self) -> Float[np.ndarray, "4 unknowns"]:
        start, chord = self.start, self.end.u - self.start.u
        first, last = (a.tangent * self.length / start.length(a.tangent) for a in (start, self.end))
        return np.array([start.u, first, 3 * chord - 2 * first - last, first + last - 2 * chord])

    def __call__(self, place: float) -> Vector:
        return np.dot([1, place, place**2, place**3], self._terms)

    def corrected(self, place: float) -> Solution | None:
        """The solution there, unless it is so far off the arc that it may be of another branch."""
        guess = self(place)
        found = correct(self.family, guess, self.normal, tolerance_for(self.length))
        return found if found and found.length(found.u - guess) < self.length / 4 + 1e-7 else None

    def rough(self, place: float) -> Solution:
        """The arc's own point, which exists even where branches cross."""
        u, tangent = self(place), np.array([0, 1, 2 * place, 3 * place**2]) @ self._terms
        linear = self.family.linearise(u)
        determinant = linear.solve(self.normal[None] / self.length)[1]
        return _described(self.family, u, linear, tangent, determinant)

    def meets(self, signature: np.ndarray) -> bool:
        """Whether the secant method finds an orbit on it that has this signature."""
        chord, tolerance = self.end.signature - self.start.signature, tolerance_for(self.length)
        along = chord / (chord @ chord)
        last_place, last_offset = 0.0, (self.start.signature - signature) @ along
        place = -last_offset
        for _ in range(6):
            if not -0.05 < place < 1.05:
                return False
            if (root := _newton(self.family, self(place), self.normal, tolerance)) is None:
                return False
            gap = self.family.signature(root[0]) - signature
            distance, offset = np.linalg.norm(gap), gap @ along
            if distance < (_SAME_ON_MESHES if self.family.meshed else _SAME):
                return True
            if distance > 10 * np.linalg.norm(chord) * abs(offset):  # It lies to one side.
                return False
            slope = (offset - last_offset) / (place - last_place)
            last_place, last_offset, place = place, offset, place - offset / slope
        return False


def tolerance_for(step: float) -> float:
    """That of Newton's method at the end of a step of this length along a branch."""
    return max(1e-4 * step, FINEST)
