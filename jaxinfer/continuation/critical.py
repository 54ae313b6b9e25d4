"""Curves in two parameters: the orbits of a family that obey one more equation."""

import copy
from typing import Self

import numpy as np

from jaxinfer.continuation.families import Carried, Family, Linear, Rows, Solved, Vector
from jaxinfer.continuation.field import States
from jaxinfer.continuation.flow_cycles import RESOLVED, TOUCHING, FlowCycle
from jaxinfer.continuation.solutions import correct
from jaxinfer.numerics.newton import least_squares

PAIRS = "hopf", "torus"  # The kinds at which a complex pair is critical.
_NUDGE = 1e-6
_AIM = 1e-6  # How near a cycle passes its saddle, for its size, to stand for a homoclinic orbit.
_DWELLING = 1e-3  # So near the saddle it may be slowed down or hurried.
_FOLDING = 1e-4  # In the parameters, how near a homoclinic curve is followed to a fold.


class Curve(Family):
    """The orbits of an `inner` family form a surface, and these lie on a curve in it.

    In this class they are those that do not move along the row `across`.
    """

    kind = "cycle"

    def __init__(self, inner: Family, across: Vector) -> None:
        self.field, self.windings, self.turns = inner.field, inner.windings, inner.turns
        self.cyclic, self.meshed, self.noise = inner.cyclic, inner.meshed, inner.noise
        self.inner, self.shares, self.across = inner, inner.shares, across

    def around(self, inner: Family, across: Vector) -> Self:
        """The same, once the `inner` family has another mesh."""
        curve = copy.copy(self)
        Curve.__init__(curve, inner, across)
        return curve

    def linearise(self, u: Vector, push: np.ndarray | float = 0.0) -> Linear:
        linear = self.inner.linearise(u)

        def solve(rows: Rows) -> Solved:
            ways, determinant = linear.solve(np.stack([rows[0], self.across]))
            return ways[:2], determinant

        return linear._replace(solve=solve)

    def adapted(self, u: Vector, *vectors: Vector) -> Carried:
        inner, (u, *moved, across) = self.inner.adapted(u, *vectors, self.across)
        return self if inner is self.inner else self.around(inner, across), (u, *moved)

    def orbit(self, u: Vector) -> States:
        return self.inner.orbit(u)

    def outline(self, u: Vector) -> States:
        return self.inner.outline(u)

    def period(self, u: Vector) -> float:
        return self.inner.period(u)

    def growth(self, values: np.ndarray) -> np.ndarray:
        return self.inner.growth(values)

    def trivial_values(self, u: Vector) -> list[float]:
        return self.inner.trivial_values(u)

    def mesh_error(self, u: Vector) -> float:
        return self.inner.mesh_error(u)

    def vanishing(self, u: Vector, tangent: Vector) -> dict[str, np.ndarray]:
        return self.inner.vanishing(u, tangent)

    def ending(self, u: Vector, tangent: Vector) -> str:
        return self.inner.ending(u, tangent)


class Critical(Curve):
    """The orbits that are at a bifurcation. That equation's slopes are differences on the surface.

    The critical values count as the most stable, so that `growth` tells of the others.

    Attributes:
        across: A row that moves along the surface, and off the curve.
        critical: The eigenvalue or multiplier that was last on the border.
    """

    smallest = 0.02  # A multiplier differs from 1 by as little as the size's fourth power.

    def __init__(self, inner: Family, kind: str, across: Vector, critical: complex) -> None:
        super().__init__(inner, across)
        self.kind, self.critical = kind, critical

    def places(self, values: np.ndarray) -> list[int]:
        """Those of the critical values."""
        first = abs(values - self.critical).argmin()
        if self.kind not in PAIRS:
            return [first]
        gaps = abs(values - self.critical.conjugate())
        gaps[first] = np.inf
        return [first, gaps.argmin()]

    def twist(self, values: np.ndarray) -> float:
        """The squared imaginary part of a critical pair. It is negative once they are real, where
        the equation no longer means a bifurcation."""
        first, second = values[self.places(values)]
        return float(-((first - second) ** 2).real / 4)

    def _test(self, values: np.ndarray) -> float:
        """It is zero on the curve, and smooth even where the critical value meets another."""
        if self.kind in PAIRS:
            pair = values[self.places(values)]
            return float((pair.prod() - 1 if self.turns else pair.sum()).real)
        gaps = values - self.critical
        near, far = np.split(gaps[np.argsort(abs(gaps))], [2])
        near = near / np.hypot(abs(near), 1) if self.turns else near  # Multipliers may be huge.
        return float((near.prod() * np.sign(far).prod()).real)

    def linearise(self, u: Vector, push: np.ndarray | float = 0.0) -> Linear:
        values, terms = (linear := self.inner.linearise(u)).modes()

        def solve(rows: Rows) -> Solved:
            ways, determinant = linear.solve(np.stack([rows[0], self.across]))
            test, sizes = self._test(values), abs(ways).max(1).clip(1e-300) / _NUDGE
            nudged = [
                self._test(self.inner.linearise(v).modes()[0]) for v in u + ways / sizes[:, None]
            ]
            (step, along, off), (by_step, by_along, by_off) = (
                ways,
                np.subtract(nudged, test) * sizes,
            )
            step, along = step - (test + by_step) / by_off * off, along - by_along / by_off * off
            return np.stack([step, along]), determinant

        return Linear(solve, lambda: (self._sharpened(values), terms))

    def _sharpened(self, values: np.ndarray) -> np.ndarray:
        """Two values that are about to meet are known only to half the digits, unlike their sum."""
        if self.kind not in PAIRS and len(values) > 1:
            values, (first, second) = values.copy(), np.argsort(abs(values - self.critical))[:2]
            values[second] += values[first] - self.critical
            values[first] = self.critical
        return values

    def off(self, u: Vector, tangent: Vector) -> Vector:
        """The way on the surface that is at right angles to the curve."""
        rows = np.stack([tangent * self.weights(u), self.across])
        off = self.inner.linearise(u).solve(rows)[0][2]
        return off / abs(off).max()

    def adapted(self, u: Vector, *vectors: Vector) -> Carried:
        """The first of the `vectors` is the tangent."""
        critical = self.critical
        if self.kind in PAIRS:
            values = self.inner.linearise(u).modes()[0]
            critical = complex(values[self.places(values)[0]])
        inner, (u, *moved, off) = self.inner.adapted(u, *vectors, self.off(u, vectors[0]))
        return Critical(inner, self.kind, off * inner.weights(u), critical), (u, *moved)

    def growth(self, values: np.ndarray) -> np.ndarray:
        growth = self.inner.growth(values).copy()
        growth[self.places(values)] = -1e100
        return growth

    def ending(self, u: Vector, tangent: Vector) -> str:
        """Once its cycles could stand for homoclinic orbits, a curve has merged with theirs."""
        if isinstance(inner := self.inner, FlowCycle) and inner.free:
            lengthening = tangent[inner.log_period] > abs(self.q(tangent)).max()
            if lengthening and inner.passage(u).miss < 10 * TOUCHING:
                return "homoclinic"
        return inner.ending(u, tangent)


class Homoclinic(Curve):
    """Cycles that pass so near a saddle that their parameters are those of a homoclinic orbit.

    The period is held during a step. Between steps, the stay at the saddle is fitted to its rates.
    """

    kind = "homoclinic"
    inner: FlowCycle

    def __init__(self, inner: FlowCycle, u: Vector) -> None:
        super().__init__(inner, np.eye(1, len(u), len(u) + inner.log_period)[0])

    def signature(self, u: Vector) -> np.ndarray:
        """All else depends on the stay at the saddle."""
        return self.q(u)

    def outline(self, u: Vector) -> States:
        return np.vstack([self.inner.passage(u).saddle, self.inner.outline(u)])

    def period(self, u: Vector) -> float:
        return np.inf

    def mesh_error(self, u: Vector) -> float:
        return self.inner.mesh_error(u) if self.inner.passage(u).miss < 2 * TOUCHING else np.inf

    def _rates(self, saddle: Vector, q: np.ndarray) -> np.ndarray:
        """The eigenvalues by which the orbit leaves the saddle and comes back."""
        values = self.field.modes(saddle[None], q)[0][0]
        return values[np.argsort(1 / values.real)[[-1, 0]]]

    def adapted(self, u: Vector, *vectors: Vector) -> Carried:
        """The first of the `vectors` is the tangent. The mesh for a longer stay shows only once
        the orbit is corrected, so this takes some rounds."""
        curve, moved = self._refitted(u, *vectors)
        for _ in range(3):
            if curve.mesh_error(moved[0]) >= RESOLVED:
                curve, moved = curve._refitted(*moved)
        return curve, moved

    def _refitted(self, u: Vector, *vectors: Vector) -> tuple["Homoclinic", tuple[Vector, ...]]:
        (node, _, saddle, miss, extent), inner, guess = self.inner.passage(u), self.inner, u
        if not _AIM / 30 < miss < _AIM:
            # The miss falls by e for each e-fold of leaving and of coming back.
            e_folds = np.log(5 * max(miss, 1e-9) / _AIM)
            more = e_folds * abs(1 / self._rates(saddle, self.q(u)).real).sum()
            near = (abs(self.orbit(u) - saddle) < max(_DWELLING, 3 * miss) * extent).all(1)
            near[node] = True
            inner, guess = inner.dwelling(u, near, more)
        inner, (guess, tangent, *others) = inner.adapted(guess, *vectors)
        # With another period or mesh the orbit is timed differently, and so is its tangent.
        curve, normal = Homoclinic(inner, guess), tangent * inner.weights(guess)
        if inner is self.inner or not (found := correct(curve, guess, normal, 1e-6)):
            return self, (u, *vectors)
        return curve, (found.u, found.tangent, *(0 * other for other in others))

    def vanishing(self, u: Vector, tangent: Vector) -> dict[str, np.ndarray]:
        """Its size is measured from the saddle, at its farthest."""
        both, node = (
            np.stack([self.orbit(u), self.inner.motion(u, tangent)]),
            self.inner.passage(u).node,
        )
        both = both - both[:, node, None]
        farthest = (both[0] ** 2).sum(1).argmax()
        return {} if self.windings.any() else {"hopf": both[:, [farthest] * both.shape[1]]}

    def ending(self, u: Vector, tangent: Vector) -> str:
        """The saddle may be about to lose one of its rates, at a fold or at a Hopf point."""
        saddle, q = self.inner.passage(u).saddle, self.q(u)
        table, rates = self.field(saddle[None], q), self._rates(saddle, q)
        moves = zip(np.eye(2) * 1e-9, table.by_parameters[0].T * 1e-9, strict=True)
        moved = [
            self._rates(saddle - least_squares(table.by_state[0], f), q + by) for by, f in moves
        ]
        losing = np.hypot(*(np.real(moved) / rates.real - 1)) / 1e-9
        lost, other = rates[np.argsort(-losing)]
        # Near a Bogdanov-Takens point both rates are small, and the curve goes on until it shrinks.
        if 2 * losing.max() * _FOLDING > 1 and abs(lost.real) < abs(other.real) / 5:
            return "hopf" if lost.imag else "snic"
        return ""
