"""Pseudo-arclength continuation (Keller 1977) in one direction, with steps that choose themselves.

A step is short enough if the branch bends little in it, if Newton's method converges quickly, and
if no eigenvalue can have crossed over and back within it.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from jaxinfer.continuation.crossings import Crossing, Lost, crossings
from jaxinfer.continuation.solutions import FINEST, Arc, Solution, beside, correct

FIRST_STEP, _SHORTEST, _LONGEST = 5e-3, 1e-7, 0.25
HUB = 8 * FIRST_STEP  # Branches are too hard to tell apart within this distance of a hub.
_WIDEST = 1 / 24  # The most that a parameter moves in one step.
_BEND = 0.25  # Radians in a step.
_EDGE = 1e-7  # A range ends this far inside, since its very end is often singular.
MOST_STEPS = 1000


@dataclass(eq=False)
class Track:
    """Attributes:
    nodes: The solutions in their order, those at the crossings included.
    arcs: Each step.
    end: Why it ended.
    """

    nodes: list[Solution]
    arcs: list[Arc] = field(default_factory=list)
    crossings: list[Crossing] = field(default_factory=list)
    end: str = ""


@dataclass
class Limits:
    """Attributes:
    low, high: Where states may lie.
    work: What is left of it. A step costs its number of unknowns, and some more.
    farthest: The distance from the typical state at which equilibria count as unbounded.
    hubs: Points at which a symmetry makes many branches meet. No branch is followed through one.
    """

    low: np.ndarray
    high: np.ndarray
    work: float
    farthest: float
    hubs: list[Solution] = field(default_factory=list)

    def hub(self, here: Solution, step: float) -> tuple[Solution | None, float]:
        """The hub that the branch is heading for, if there is one, and the distance to it."""
        for hub in self.hubs:
            chord = here.family.signature(here.u + 1e-4 * here.tangent) - here.signature
            gap = hub.signature - here.signature
            ahead = gap @ chord > 0.9 * np.linalg.norm(gap) * np.linalg.norm(chord)
            if ahead and (distance := 1e-4 * (gap @ gap) / (gap @ chord)) < 2 * step + HUB:
                return hub, distance
        return None, np.inf

    def hold(self, at: Solution) -> bool:
        states = at.family.states(at.u)
        return bool((states > self.low - 1e-5).all() and (states < self.high + 1e-5).all())


def track(start: Solution, limits: Limits, step: float = FIRST_STEP, watch: bool = True) -> Track:
    """Follow the branch along the tangent of `start`. If `watch`, find its bifurcations too."""
    found, here, bend = Track([start]), start, 0 * start.u
    size = start.family.field.size
    trend, last = None, 0.0  # How the growth rates changed over the last step, and its length.
    while True:
        reach, found.end = _reach(here, limits.farthest)
        found.end = found.end or here.family.ending(here.u, here.tangent)
        if not found.end and (len(found.arcs) >= MOST_STEPS or limits.work < 0):
            found.end = "budget"
        hub, distance = limits.hub(here, step)
        if hub and distance < HUB and not found.end:
            found.nodes, found.end = [*found.nodes, hub], "branch"
        if found.end:
            return found
        here, bend = _adapted(here, bend)
        step = min(step, reach, distance / 2)
        while True:
            limits.work -= 200 + len(here.u) * (1 + here.family.meshed * (size / 20) ** 2)
            there, factor, points = _step(here, bend, step), 0.4, None
            if there is not None:
                arc = Arc(here, there)
                factor = _room(arc)
                if watch and trend is not None and arc.length > FIRST_STEP / 5:
                    factor = min(factor, _calm(arc, trend, last))
            if there is not None and factor > 0.5:
                try:
                    points = crossings(here, there) if watch else []
                    break
                except Lost:
                    factor = 0.4
            if (step := step * float(np.clip(factor, 0.2, 0.5))) < _SHORTEST:
                found.end = "range" if (abs(here.q - 0.5) > 0.5 - 1e-4).any() else "stalled"
                return found
        found.crossings += (points := [one for one in points if limits.hold(one.at)])
        found.nodes += [one.at for one in points]
        found.arcs.append(arc)
        if not limits.hold(there):
            found.end = "bounds"
            return found
        if len(found.arcs) > 3 and _returns(arc, start):
            found.nodes.append(start)
            found.end = "closed"
            return found
        found.nodes.append(there)
        trend, last = (there.growth - here.growth) / arc.length, arc.length
        here, bend, step = there, (there.tangent - here.tangent) / last, step * min(factor, 2.5)


def _returns(arc: Arc, start: Solution) -> bool:
    near = beside([arc.start.signature, arc.end.signature], start.signature) < 0.25
    return bool(near and arc.meets(start.signature))


def _reach(here: Solution, farthest: float) -> tuple[float, str]:
    """The longest step from here, and the reason if there is none."""
    family, heading = here.family, here.family.q(here.tangent)
    if (((here.q - 0.5) * np.sign(heading) > 0.5 - 2 * _EDGE) & (abs(heading) > 1e-9)).any():
        return 0, "range"
    # Far out on a vertical branch, such as a linear centre has, rounding would decide stability.
    neutral = abs(heading).max() < 1e-9 and (abs(here.growth) <= 1e-4 * here.sizes).any()
    farthest = 10 if neutral else farthest * (100 if family.cyclic else 1)
    if (abs(family.states(here.u) - family.field.centre) > farthest).any():
        return 0, "unbounded"
    reach = min(_LONGEST, _WIDEST / (abs(heading).max() + 1e-300))
    for kind, (hollow, change) in family.hollows(here.u, here.tangent).items():
        if (shrinking := -family.shares @ (hollow * change) @ family.field.weights) > 0:
            if (left := family.shares @ hollow**2 @ family.field.weights / shrinking) < FIRST_STEP:
                return 0, kind
            reach = min(reach, max(left - FIRST_STEP * 0.7, 0) * 0.85 + FIRST_STEP * 0.1)
    return reach, ""


def _adapted(here: Solution, bend: np.ndarray) -> tuple[Solution, np.ndarray]:
    """On a mesh that suits it. It keeps its eigenvalues, so no crossing falls between steps."""
    family, u, tangent, moved = here.family.adapted(here.u, here.tangent, bend)
    if family is here.family:
        return here, bend
    (step, _), *_ = family.linearise(u).solve((tangent * family.weights(u))[None])
    u = u + step if abs(step).max() < 0.01 else u
    return replace(here, family=family, u=u, tangent=tangent), moved


def _step(here: Solution, bend: np.ndarray, step: float) -> Solution | None:
    """The next solution. One that would leave the range lands on its end."""
    family, tolerance = here.family, max(1e-4 * step, FINEST)
    guess, there = here.u + step * here.tangent + step**2 / 2 * bend, None
    if (abs(family.q(guess) - 0.5) <= 0.5).all():
        there = correct(family, guess, here.tangent * here.weights, tolerance, 6)
        if there is None or there.length(there.u - guess) > step / 2 + 1e-6:
            return None
        if (abs(there.q - 0.5) <= 0.5).all():
            return there
    move = (guess if there is None else there.u) - here.u
    heading = family.q(move)
    shares = np.where(heading != 0, (np.where(heading > 0, 1 - _EDGE, _EDGE) - here.q) / heading, 9)
    row, guess = np.zeros(len(move)), here.u + shares.min() * move
    family.q(row)[shares.argmin()] = np.sign(heading[shares.argmin()])
    there = correct(family, guess, row, tolerance, 6) if shares.min() > 0 else None
    return there if there and there.length(there.u - guess) < step / 2 else None


def _room(arc: Arc) -> float:
    """By what factor the step could be longer, for the branch's bend, Newton and the mesh."""
    here, there = arc.start, arc.end
    cosine = here.tangent @ (there.tangent * here.weights) / here.length(there.tangent)
    bend = float(np.arccos(np.clip(cosine / here.length(here.tangent), -1, 1)))
    strain = there.family.strain(there.u) / max(here.family.strain(here.u), 1)
    effort = {4: 1.3, 5: 0.9, 6: 0.6}.get(there.effort, np.inf)
    return min(
        _BEND * (1 + there.family.meshed / 2) / (bend + 1e-9), effort, 0.4 if strain > 50 else 9
    )


def _calm(arc: Arc, trend: np.ndarray, last: float) -> float:
    """The same for the growth rates. None may reach zero between the ends, even if it curves
    eight times as much as the last two steps show."""
    first, second = arc.start.growth, arc.end.growth
    curve = abs((second - first) / arc.length - trend) / (arc.length + last) * arc.length**2
    room = (np.sqrt(abs(first)) + np.sqrt(abs(second))) ** 2
    room = np.maximum(room, 1e4 * arc.end.blur)
    return float(np.sqrt(np.where(curve > 0, room / (32 * curve), np.inf).min()))
