"""What is born at a point: the first solutions on its branches, and a Hopf point's criticality."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Complex, Float

from jaxinfer.continuation.crossings import Crossing
from jaxinfer.continuation.families import Family, Vector
from jaxinfer.continuation.field import scattered
from jaxinfer.continuation.flow_cycles import FlowCycle
from jaxinfer.continuation.solutions import Solution, correct
from jaxinfer.continuation.stepping import FIRST_STEP, HUB
from jaxinfer.numerics import newton
from jaxinfer.orbits.collocation import Mesh

_TRIALS = 8  # Directions that are tried where several are critical.


class Oscillation(NamedTuple):
    """A critical mode at a Hopf point. Its `right` and `left` eigenvectors have the product 1."""

    rest: Solution
    frequency: float
    jacobian: Float[np.ndarray, "variables variables"]
    right: Complex[np.ndarray, "variables"]
    left: Complex[np.ndarray, "variables"]

    @staticmethod
    def at(rest: Solution, frequency: float) -> "Oscillation":
        jacobian = rest.family.field(rest.family.states(rest.u), rest.q).by_state[0]
        singular = jacobian - 1j * frequency * np.eye(len(jacobian))
        sizes = newton.row_sizes(singular)
        lefts, _, rights = np.linalg.svd(singular / sizes)
        right, left = rights[-1].conj(), lefts[:, -1].conj() / sizes[:, 0]
        return Oscillation(rest, frequency, jacobian, right, left / (left @ right))

    @staticmethod
    def of(point: Crossing) -> "Oscillation":
        return Oscillation.at(point.at, point.critical.imag)

    @property
    def plane(self) -> Float[np.ndarray, "2 variables"]:
        return np.array([self.right.real, self.right.imag])

    def cycle(self) -> tuple[Family, Vector, Vector]:
        """The equilibrium as a cycle of the critical period, and the wave that grows from it."""
        at = self.rest
        family = FlowCycle(at.family.field, Mesh.even(8))
        wave = np.outer(np.exp(2j * np.pi * family.mesh.times), self.right).real
        states = np.tile(at.family.states(at.u)[0], len(wave))
        u = np.concatenate([states, [np.log(2 * np.pi / self.frequency)], at.q])
        return family, u, np.append(wave, np.zeros(1 + len(at.q)))

    def lyapunov(self) -> tuple[float, float]:
        """The first Lyapunov coefficient times the frequency (Kuznetsov 2004), and its error.

        The second and third derivatives are differences of exact Jacobians, at two step lengths.
        """
        at, frequency, jacobian, right, left = self

        def coefficient(step: float) -> tuple[float, float]:
            """Its value, and the size of its terms."""
            states = at.family.states(at.u) + step * np.concatenate([self.plane, -self.plane])
            a, b, minus_a, minus_b = at.family.field(states, at.q).by_state - jacobian
            second = ((a - minus_a) + 1j * (b - minus_b)) / (2 * step)  # B(right, ·)
            third = (a + minus_a + b + minus_b) / step**2  # C(right, its conjugate, ·)
            steady = newton.least_squares(jacobian, second @ right.conj())
            twice = 2j * frequency * np.eye(len(right)) - jacobian
            double = newton.least_squares(twice, second @ right)
            terms = np.array([third @ right, -2 * second @ steady, second.conj() @ double]) @ left
            return terms.real.sum(), abs(terms).sum()

        try:
            (coarse, _), (fine, size) = coefficient(4e-4), coefficient(2e-4)
        except np.linalg.LinAlgError:
            return np.nan, np.nan
        return fine + (fine - coarse) / 3, abs(fine - coarse) / 3 + 1e-7 * (size + frequency)


def offshoots(point: Crossing) -> list[Solution]:
    """Each has a tangent that leads away. Where several directions are critical, some are tried."""
    family, u, tangent = point.at.family, point.at.u, point.at.tangent
    if point.kind == "hopf":
        found = [_first(point, *Oscillation.of(point).cycle())]
    else:
        if point.kind == "period doubling":
            family, u, tangent = family.doubled(u, tangent)
        # The two arms of a doubling are one orbit, half a period apart.
        sides = (1, -1) if point.kind == "branch" else (1,)
        pushes = scattered(1 if point.multiplicity == 1 else _TRIALS, family.field.size) - 0.5
        ways = [_across(family, u, tangent, push) for push in pushes]
        found = [_first(point, family, u, side * way) for way in ways for side in sides]
    return [one for one in found if one]


def _across(family: Family, u: Vector, tangent: Vector, push: np.ndarray) -> Vector:
    """The direction in which the equations give way to a push, other than the branch's own.

    At the point itself they are singular, so they are pushed just beside it.
    """
    normal = tangent * family.weights(u)
    (step, _), _ = family.linearise(u + 1e-7 * tangent, push).solve(normal[None])
    return step


def _first(point: Crossing, family: Family, u: Vector, way: Vector) -> Solution | None:
    """It must be so near that its critical multiplier has hardly moved, or points would be lost."""
    weights = family.weights(u)
    way = way / np.sqrt(weights @ way**2)
    for step in [HUB, 3 * HUB] if point.is_hub else FIRST_STEP / 4.0 ** np.arange(6):
        found = correct(family, u + step * way, way * weights, most=12)
        if found is None or found.length(found.u - u) > 30 * step:
            continue
        still_critical = not family.turns or abs(found.values - 1).min() < 0.05
        if point.is_hub or (still_critical and abs(found.q - point.at.q).max() < 0.01):
            return found
    return None


def roughness(point: Crossing) -> float:
    """With delays, that of the orbit at a point, or of the wave that is born there."""
    at, field = point.at, point.at.family.field
    if point.kind == "hopf" and field.system.delays:
        return field.roughness(Oscillation.of(point).plane)
    return field.roughness(at.family.orbit(at.u))


def criticality(point: Crossing) -> str:
    """That of a Hopf point."""
    value, error = Oscillation.of(point).lyapunov()
    is_fold = (abs(point.at.values) < 1e-5 * point.critical.imag).any()
    if is_fold or not abs(value) > 10 * error:
        return "degenerate"
    return "subcritical" if value > 0 else "supercritical"
