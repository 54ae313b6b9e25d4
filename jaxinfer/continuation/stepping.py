"""Pseudo-arclength continuation (Keller 1977) in one direction, with steps that choose themselves.

A step is short enough if the branch bends little in it, if Newton's method converges quickly, and
if no eigenvalue can have crossed over and back within it.
"""

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from jaxinfer.continuation.crossings import Crossing, Lost, crossings
from jaxinfer.continuation.families import Vector
from jaxinfer.continuation.solutions import Arc, Solution, correct, tolerance_for
from jaxinfer.continuation.starts import Bounds
from jaxinfer.numerics.newton import largest

FIRST_STEP, _SHORTEST, _LONGEST = 5e-3, 1e-7, 0.25
HUB = 8 * FIRST_STEP  # Branches are too hard to tell apart within this distance of a hub.
MOST_STEPS = 1000
_WIDEST = 1 / 24  # The most that a parameter moves in one step.
_BEND = 0.25  # Radians in a step.
_EDGE = 1e-7  # A range ends this far inside, since its very end is often singular.
_STANDING = 1e-9  # A parameter whose part of the tangent is smaller does not move.
_NEWTON_STEPS = 6
# Factors on a step's length: after so many of Newton's steps, after a failure, and the largest.
_AFTER_EFFORT, _AFTER_FAILURE, _FASTEST = {4: 1.3, 5: 0.9, 6: 0.6}, 0.4, 2.5

Watch = Callable[[Arc], list[Crossing]] | None  # It finds the points within a step.


@dataclass(eq=False)
class Track:
    """A branch in one direction.

    Attributes:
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
    """How far branches are followed.

    Attributes:
        bounds: Where states may lie.
        work: What is left of it.
        farthest: The distance from the typical state at which equilibria count as unbounded.
        hubs: Points at which a symmetry makes many branches meet. No branch is followed through.
    """

    bounds: Bounds
    work: float
    farthest: float
    hubs: list[Solution] = field(default_factory=list)

    def hold(self, at: Solution) -> bool:
        y = at.family.orbit(at.u)
        return largest(y - np.minimum(np.maximum(y, self.bounds.low), self.bounds.high)) <= 1e-5

    def charge_step(self, here: Solution) -> None:
        """It costs its number of unknowns and some more, and on a mesh also dense elimination."""
        elimination = (here.family.field.size / 20) ** 2 if here.family.meshed else 0
        self.work -= 200 + len(here.u) * (1 + elimination)

    def hub_ahead(self, here: Solution, step: float) -> tuple[Solution | None, float]:
        """The hub that the branch is heading for, if there is one, and the distance to it."""
        for hub in self.hubs:
            heading = (here.family.signature(here.u + 1e-4 * here.tangent) - here.signature) / 1e-4
            gap = hub.signature - here.signature
            ahead = gap @ heading > 0.9 * np.linalg.norm(gap) * np.linalg.norm(heading)
            if ahead and (distance := (gap @ gap) / (gap @ heading)) < 2 * step + HUB:
                return hub, distance
        return None, np.inf


class _Step(NamedTuple):
    arc: Arc
    crossings: list[Crossing]
    following: float  # The length for the next one.
    curvature: np.ndarray | float  # That of each growth rate, over this step and the last.


def track(
    start: Solution, limits: Limits, step: float = FIRST_STEP, watch: Watch = crossings
) -> Track:
    """Follow the branch along the tangent of `start`."""
    found, here, bend, taken = Track([start]), start, np.zeros_like(start.u), None
    while True:
        reach, found.end = _reach(here, limits.farthest)
        found.end = found.end or here.family.ending(here.u, here.tangent)
        if not found.end and (len(found.arcs) >= MOST_STEPS or limits.work < 0):
            found.end = "budget"
        hub, distance = limits.hub_ahead(here, step)
        if not found.end and hub and distance < HUB:
            found.nodes, found.end = [*found.nodes, hub], "branch"
        if found.end:
            return found

        here, bend = _adapted(here, bend)
        taken = _advance(here, bend, min(step, reach, distance / 2), taken, limits, watch)
        if taken is None:
            found.end = "range" if (abs(here.q - 0.5) > 0.5 - 1e-4).any() else "stalled"
            return found

        arc, points = taken.arc, [point for point in taken.crossings if limits.hold(point.at)]
        found.arcs.append(arc)
        found.crossings += points
        found.nodes += [point.at for point in points]
        if points and points[-1].is_last:
            found.end = points[-1].kind
            return found
        if not limits.hold(arc.end):
            found.end = "bounds"
            return found
        if len(found.arcs) > 3 and _passes(arc, start):
            found.nodes, found.end = [*found.nodes, start], "closed"
            return found
        found.nodes.append(arc.end)
        here, bend, step = arc.end, (arc.end.tangent - here.tangent) / arc.length, taken.following


def _passes(arc: Arc, start: Solution) -> bool:
    chord, gap = arc.end.signature - arc.start.signature, start.signature - arc.start.signature
    return bool(gap.dot(gap) < 1.6 * chord.dot(chord)) and arc.meets(start.signature)


def _reach(here: Solution, farthest: float) -> tuple[float, str]:
    """The longest step from here, and the reason if there is none."""
    family, heading = here.family, here.family.q(here.tangent).tolist()
    for q, way in zip(here.q.tolist(), heading, strict=True):
        if abs(way) > _STANDING and (1 - q if way > 0 else q) < 2 * _EDGE:
            return 0, "range"
    speed, far = max(map(abs, heading)), largest(family.orbit(here.u) - family.field.centre)
    # Far out on a vertical branch, such as a linear centre has, rounding would decide stability.
    neutral = speed < _STANDING and (abs(here.growth) <= 1e-4 * here.sizes).any()
    if far > (10 if neutral else farthest * (100 if family.cyclic else 1)):
        return 0, "unbounded"
    # Little happens on the way to infinity, so steps may be longer there.
    longest = _LONGEST * (1 if family.cyclic else min(max(math.log1p(far), 1), 3))
    reach = min(longest, _WIDEST / (speed + 1e-300))
    # A cycle that shrinks into a simpler orbit stops just short of it.
    for kind, both in family.vanishing(here.u, here.tangent).items():
        square, growing = ((both * both[0]).dot(family.field.weights) @ family.shares).tolist()
        if growing < 0:
            if (left := -square / growing) < family.smallest:
                return 0, kind
            reach = min(reach, 0.85 * left - family.smallest / 2)
    return reach, ""


def _adapted(here: Solution, bend: Vector) -> tuple[Solution, Vector]:
    """On a mesh that suits it. It keeps its eigenvalues, so no crossing falls between steps."""
    family, (u, tangent, bend) = here.family.adapted(here.u, here.tangent, bend)
    if family is here.family:
        return here, bend
    (step, _), _ = family.linearise(u).solve((tangent * family.weights(u))[None])
    return here.moved(family, u + step if abs(step).max() < 0.01 else u, tangent), bend


def _advance(
    here: Solution, bend: Vector, step: float, last: _Step | None, limits: Limits, watch: Watch
) -> _Step | None:
    """Try ever shorter steps, until one is less than twice as long as it should have been."""
    while True:
        limits.charge_step(here)
        factor = _AFTER_FAILURE
        if there := _corrected(here, bend, step):
            arc = Arc(here, there)
            room, curvature = _room(arc), np.nan
            watched = watch and not (len(here.q) > 1 and here.family.turns)
            if watched and last and arc.length > FIRST_STEP / 5:
                for_growth, curvature = _room_for_growth(arc, last)
                room = min(room, for_growth)
            if room > 0.5:
                with contextlib.suppress(Lost):
                    points = watch(arc) if watch else []
                    return _Step(arc, points, step * min(room, _FASTEST), curvature)
            else:
                factor = max(0.2, room)
        step *= factor
        if not step >= _SHORTEST:
            return None


def _in_range(q: np.ndarray) -> bool:
    return all(0 <= one <= 1 for one in q.tolist())


def _corrected(here: Solution, bend: Vector, step: float) -> Solution | None:
    """The next solution. One that would leave the range lands on its end."""
    family, tolerance = here.family, tolerance_for(step)
    guess = here.u + step * here.tangent + step**2 / 2 * bend
    if _in_range(family.q(guess)):
        there = correct(family, guess, here.normal, tolerance, _NEWTON_STEPS)
        if there is None or there.length(there.u - guess) > step / 2 + 1e-6:
            return None
        if _in_range(there.q):
            return there
        guess = there.u
    move = guess - here.u
    heading = family.q(move)
    edges = np.where(heading > 0, 1 - _EDGE, _EDGE)
    shares = np.where(heading != 0, (edges - here.q) / heading, np.inf)
    if not shares[first := shares.argmin()] > 0:
        return None
    normal, guess = np.zeros(len(move)), here.u + shares[first] * move
    family.q(normal)[first] = np.sign(heading[first])
    there = correct(family, guess, normal, tolerance, _NEWTON_STEPS)
    return there if there and there.length(there.u - guess) < step / 2 else None


def _room(arc: Arc) -> float:
    """By what factor the step could be longer, for the branch's bend, Newton and the mesh."""
    here, there = arc.start, arc.end
    angle = math.acos(max(-1, min(here.normal.dot(there.tangent) / here.length(there.tangent), 1)))
    for_bend = _BEND * (1.5 if there.family.meshed else 1) / (angle + 1e-9)
    error = there.family.mesh_error(there.u) / 50
    outgrown = error >= 1 and error >= here.family.mesh_error(here.u)
    for_mesh = _AFTER_FAILURE if outgrown else np.inf
    return min(for_bend, _AFTER_EFFORT.get(there.effort, np.inf), for_mesh)


def _room_for_growth(arc: Arc, last: _Step) -> tuple[float, np.ndarray]:
    """The same for the growth rates, and their curvatures. None may reach zero between the ends,
    even if it curves eight times as much. Of a curvature that has held steady, twice will do."""
    first, second, length, before = arc.start.growth, arc.end.growth, arc.length, last.arc
    bent = (second - first) / length - (first - before.start.growth) / before.length
    size = abs(curvature := bent / (length + before.length))
    feared = np.fmin(8 * size, 2 * size + 8 * abs(curvature - last.curvature))
    room = np.maximum((np.sqrt(abs(first)) + np.sqrt(abs(second))) ** 2, 1e4 * arc.end.noise)
    return 0.5 / (length * math.sqrt(largest(feared / (room + 1e-300))) + 1e-300), curvature
