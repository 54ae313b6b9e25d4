"""The first solutions on the branches that leave a point."""

import numpy as np

from jaxinfer.continuation import chains
from jaxinfer.continuation.collocation import FlowCycle
from jaxinfer.continuation.crossings import Crossing
from jaxinfer.continuation.families import Family
from jaxinfer.continuation.field import Field, scattered
from jaxinfer.continuation.solutions import Solution, correct
from jaxinfer.continuation.stepping import FIRST_STEP, HUB


def offshoots(point: Crossing) -> list[Solution]:
    """Each has a tangent that leads away. Where several directions are critical, some are tried."""
    family, u, tangent = point.at.family, point.at.u, point.at.tangent
    if point.kind == "hopf":
        found = [_first(point, *_small_cycle(point))]
    else:
        if point.kind == "period doubling":
            family, u, tangent = family.doubled(u, tangent)
        # The two arms of a doubling are one orbit, half a period apart.
        sides = (1, -1) if point.kind == "branch" else (1,)
        pushes = scattered(1 if point.multiplicity == 1 else 8, family.field.size) - 0.5
        ways = [_across(family, u, tangent, push) for push in pushes]
        found = [_first(point, family, u, side * way) for way in ways for side in sides]
    return [one for one in found if one]


def _across(family: Family, u: np.ndarray, tangent: np.ndarray, push: np.ndarray) -> np.ndarray:
    """The direction in which the equations give way to a push, other than the branch's own."""
    row = (tangent * family.weights(u))[None]
    return family.linearise(u + 1e-7 * tangent, push).solve(row)[0][0]


def _small_cycle(point: Crossing) -> tuple[Family, np.ndarray, np.ndarray]:
    field, frequency = point.at.family.field, point.critical.imag
    y, q = point.at.u[: field.size], point.at.q
    family = FlowCycle(field, np.linspace(0, 1, 9), 1, np.zeros(field.size))
    wave = np.outer(np.exp(2j * np.pi * family.times), _modes(field, y, q, frequency)[1]).real
    u = np.concatenate([np.tile(y, len(wave)), [np.log(2 * np.pi / frequency)], q])
    return family, u, np.append(wave, np.zeros(1 + len(q)))


def _first(point: Crossing, family: Family, u: np.ndarray, way: np.ndarray) -> Solution | None:
    """It must be so near that its critical multiplier has hardly moved, or points would be lost."""
    weights = family.weights(u)
    way = way / np.sqrt(weights @ way**2)
    hub = point.kind == "branch" and point.multiplicity > 1
    for step in [HUB, 3 * HUB] if hub else FIRST_STEP / 4.0 ** np.arange(6):
        found = correct(family, u + step * way, way * weights, most=12)
        if found is None or found.length(found.u - u) > 30 * step:
            continue
        near = not family.turns or abs(found.values - 1).min() < 0.05
        if hub or (near and abs(found.q - point.at.q).max() < 0.01):
            return found
    return None


def _modes(field: Field, y: np.ndarray, q: np.ndarray, frequency: float) -> tuple[np.ndarray, ...]:
    """The Jacobian, and its right and left eigenvectors for this frequency, with a product of 1."""
    jacobian = field(y[None], q)[0, :, 1 : 1 + field.size]
    sizes = chains.row_sizes(singular := jacobian - 1j * frequency * np.eye(field.size))
    left, _, right = np.linalg.svd(singular / sizes)
    mode, adjoint = right[-1].conj(), left[:, -1].conj() / sizes[:, 0]
    return jacobian, mode, adjoint / (adjoint @ mode)


def roughness(point: Crossing) -> float:
    """With delays, that of the orbit at a point, or of the wave that is born there."""
    at, field = point.at, point.at.family.field
    if point.kind != "hopf" or not field.system.delays:
        return field.roughness(at.family.states(at.u))
    mode = _modes(field, at.u[: field.size], at.q, point.critical.imag)[1]
    return field.roughness(np.array([mode.real, mode.imag]))


def criticality(point: Crossing) -> str:
    """Of a Hopf point, from the sign of its first Lyapunov coefficient (Kuznetsov 2004).

    The second and third derivatives are differences of exact Jacobians, at two step lengths.
    """
    field, frequency, q = point.at.family.field, point.critical.imag, point.at.q
    y, eye = point.at.u[: field.size], np.eye(field.size)
    jacobian, mode, adjoint = _modes(field, y, q, frequency)
    ways = np.array([mode.real, mode.imag])
    if (abs(point.at.values) < 1e-5 * frequency).any():  # It is a fold too.
        return "degenerate"

    def coefficient(step: float) -> tuple[float, float]:
        table = field(y + step * np.concatenate([ways, -ways]), q)
        a, b, minus_a, minus_b = table[:, :, 1 : 1 + field.size] - jacobian
        second = ((a - minus_a) + 1j * (b - minus_b)) / (2 * step)  # B(mode, ·)
        third = (a + minus_a + b + minus_b) / step**2  # C(mode, its conjugate, ·)
        steady = chains.least_squares(jacobian, second @ mode.conj())
        double = chains.least_squares(2j * frequency * eye - jacobian, second @ mode)
        terms = np.array([third @ mode, -2 * second @ steady, second.conj() @ double]) @ adjoint
        return terms.real.sum(), abs(terms).sum()

    try:
        (coarse, _), (fine, size) = coefficient(2e-4), coefficient(1e-4)
    except np.linalg.LinAlgError:
        return "degenerate"
    if not abs(fine) > 3 * abs(fine - coarse) + 1e-6 * (size + frequency):
        return "degenerate"
    return "subcritical" if fine > 0 else "supercritical"
