"""The first solutions on the curves that are born at a point of codimension two.

Each function lists one for every curve that is due, with None for one that could not be found.
"""

import numpy as np

from jaxinfer.continuation.critical import Critical, Curve, Homoclinic
from jaxinfer.continuation.crossings import Crossing
from jaxinfer.continuation.families import Family, Vector
from jaxinfer.continuation.flow_cycles import RESOLVED, FlowCycle
from jaxinfer.continuation.meetings import oscillation
from jaxinfer.continuation.solutions import Solution, correct
from jaxinfer.continuation.stepping import FIRST_STEP, Limits, track

_AWAY = 1.5 * Critical.smallest / 2.0 ** np.arange(4)  # The distances that are tried in turn.


def of_equilibria(point: Crossing) -> list[Solution | None]:
    """The curve of folds or of Hopf points that crosses the one on which the point was found."""
    at, old = point.at, point.at.family
    assert isinstance(old, Critical)
    # Where the zero eigenvalue is that of a branch point, there is no fold.
    if point.kind in ("cusp", "bautin") or point.test.name == "branch":
        return []
    kind = "hopf" if old.kind == "fold" or point.kind == "double hopf" else "fold"
    critical = 1j * point.critical.imag * (kind == "hopf" and point.kind != "bogdanov-takens")
    new = Critical(old.inner, kind, at.normal, critical)
    first = correct(new, at.u, old.off(at.u, at.tangent) * at.weights, 1e-7)
    for step in (FIRST_STEP / 5, -FIRST_STEP / 5):
        found = first and _stepped(first, step)
        if found and (kind == "fold" or new.twist(found.values) > 0):
            return [found]
    return [None]


def of_cycles(point: Crossing, limits: Limits) -> list[Solution | None]:
    """They grow from the cycles of a Hopf curve, so the point must have been found on one."""
    at = point.at
    assert isinstance(at.family, Critical)
    if at.family.kind != "hopf":
        return []
    if point.kind == "bogdanov-takens":
        nearby = (_stepped(at, -away) for away in _AWAY)
        starts = (_grown_to_homoclinic(hopf, limits) for hopf in nearby if hopf)
        found = next(filter(None, starts), None)
        return [found] if found or point.test.name != "branch" else []  # A pitchfork may have none.
    kind = "fold of cycles" if point.kind == "bautin" else "torus"
    for size in _AWAY:
        if cycle := _small_cycle(at, size):
            assert isinstance(held := cycle.family, Curve)
            turn = point.critical.imag * held.period(cycle.u) * (point.kind == "double hopf")
            curve = Critical(held.inner, kind, held.across, np.exp(1j * turn))
            if found := correct(curve, cycle.u, cycle.normal, 1e-6, 12):
                # Half of all zero-Hopf points have neutral saddle cycles in place of tori.
                return [found] if kind != "torus" or curve.twist(found.values) > 0 else []
    return [None]


def homoclinic(family: Family, u: Vector, along: np.ndarray) -> Solution | None:
    """The one that a long cycle is close to, on a line in the plane at right angles to `along`."""
    assert isinstance(family, FlowCycle)
    curve: Family = Homoclinic(family, u)
    for _ in range(4):
        if (found := correct(curve, u, _row(u, along), 1e-7, 12)) is None:
            return None
        if curve.mesh_error(found.u) < RESOLVED:
            return found
        curve, (u, _) = curve.adapted(found.u, _row(u, along))
    return None


def _row(u: Vector, along: np.ndarray) -> Vector:
    """That which measures a move of the parameters in this direction."""
    return np.append(np.zeros(len(u) - 2), along)


def _stepped(at: Solution, step: float) -> Solution | None:
    return correct(at.family, at.u + step * at.tangent, at.normal, 1e-7)


def _small_cycle(hopf: Solution, size: float) -> Solution | None:
    """One on the line that crosses the Hopf curve here at right angles."""
    family, u, wave = oscillation(hopf).cycle()
    held, weights = Curve(family, _row(u, hopf.family.q(hopf.tangent))), family.weights(u)
    return correct(held, u + size * wave / np.sqrt(weights @ wave**2), wave * weights, 1e-7, 12)


def _grown_to_homoclinic(hopf: Solution, limits: Limits) -> Solution | None:
    if (cycle := _small_cycle(hopf, FIRST_STEP / 16)) is None:
        return None
    found = track(cycle, limits, FIRST_STEP / 16, watch=None)
    last = found.nodes[-1]
    assert isinstance(last.family, Curve)
    along = hopf.family.q(hopf.tangent)
    return homoclinic(last.family.inner, last.u, along) if found.end == "homoclinic" else None
