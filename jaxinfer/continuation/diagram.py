"""All branches along one parameter: from each seed both ways, and from each point onwards."""

import heapq
from collections.abc import Callable

import numpy as np

from jaxinfer.continuation import seeds
from jaxinfer.continuation.crossings import Crossing
from jaxinfer.continuation.families import Family, resting
from jaxinfer.continuation.field import Field
from jaxinfer.continuation.paths import Atlas, Note, Path
from jaxinfer.continuation.solutions import Solution, at_parameter
from jaxinfer.continuation.stepping import FIRST_STEP, Limits, Track, track
from jaxinfer.continuation.switching import offshoots, roughness
from jaxinfer.integrate.resolution import ROUGH
from jaxinfer.orbits.collocation import MOST_VARIABLES

WORK = 1e7  # In all, as `Limits` counts it: about half a minute.
_NARROW = 1e-5  # As a share of the range, a window of stability that nobody would see.
_SIMILAR = 0.02  # A cycle of the sweep is known if one is this near in period and in state.
_BIRTHS_OF_CYCLES = "hopf", "period doubling"

Report = Callable[[], None]  # It is told of each branch that was followed.


class Diagram:
    """The branches that the seeds lead to, with cycles of up to so many `turns`.

    Attributes:
        paths: The branches.
        crossings: The points, each once.
        notes: What is known to be missing.
    """

    def __init__(
        self, field: Field, found: seeds.Seeds, turns: int, work: float, report: Report
    ) -> None:
        self.field, self.seeds, self._report = field, found, report
        self._turns, self._longest = turns, turns * field.beat
        farthest = 10 * abs(found.resting[:, :-1] - field.centre).max(initial=1e3)
        self.limits = Limits(found.bounds.in_units(field), work, farthest)
        self.paths: list[Path] = []
        self.crossings: list[Crossing] = []
        self.notes: list[Note] = []
        self._equilibria, self._cycles = Atlas(), Atlas()
        # Points whose branches are still to be followed, as a heap with the shortest cycles first.
        self._waiting: list[tuple[int, int, Crossing]] = []
        self._followed: set[Crossing] = set()
        self._skipped: list[Crossing] = []
        self._from_equilibria()
        if turns:
            self._from_cycles()

    @property
    def unfollowed(self) -> int:
        """The number of doublings whose cycles were left out."""
        return sum(point not in self._followed for point in self._skipped)

    def _note(self, text: str, q: np.ndarray) -> None:
        self.notes.append(Note(text, q))

    def _atlas(self, family: Family) -> Atlas:
        return self._cycles if family.cyclic else self._equilibria

    def _from_equilibria(self) -> None:
        family, roots = resting(self.field), self.seeds.resting
        # The most symmetric branch tends to lie in the middle, and others are born from it.
        offsets = abs(roots - np.append(self.field.centre, 0.5))
        for u in roots[np.argsort(offsets[:, :-1].max(1) + 1e-3 * offsets[:, -1])]:
            if self.field.forced:  # An equilibrium under the mean of the forcing is only a guess.
                if start := seeds.forced_cycle(self.field, u):
                    self._both_ways(start, "a forced cycle", u[-1:])
            elif not self._equilibria.holds(family.signature(u)):
                self._both_ways(at_parameter(family, u), "an equilibrium", u[-1:])
            self._from_points()

    def _from_cycles(self) -> None:
        for cycle in self.seeds.cycles:
            too_long = self.field.discrete and cycle.period > self._longest
            if self._can_afford_cycle(cycle.q) and not too_long and not self._is_known(cycle):
                start = seeds.closed(self.field, cycle)
                if start is None or start.family.turns <= self._longest:
                    self._both_ways(start, "a cycle of the sweep", cycle.q)
                    self._from_points()

    def _from_points(self) -> None:
        """Follow the branches that leave the waiting points, and those that leave theirs."""
        while self._waiting:
            point = heapq.heappop(self._waiting)[-1]
            if point in self._followed:
                continue
            bears_cycle = point.kind == "hopf" or point.at.family.turns
            if bears_cycle and not self._can_afford_cycle(point.at.q):
                continue
            self._followed.add(point)
            # From a hub, the branches that no trial hits are left to the seeds.
            if not (starts := offshoots(point)) and point.at not in self.limits.hubs:
                self._note(f"no branch could be started at the {point.kind}", point.at.q)
            arms = []
            for start in filter(self._is_new, starts):
                found = self._track(start, FIRST_STEP)
                arms.append(Path([point.at, *found.nodes], (point.kind, found.end)))
                self._join(arms[-1])
            if len(arms) == len(starts) == 2:  # They are one branch through the point.
                first, second = arms
                arms = [Path(first.nodes[:0:-1] + second.nodes, (first.ends[1], second.ends[1]))]
            self.paths += arms

    def _can_afford_cycle(self, q: np.ndarray) -> bool:
        """If not, a note says why."""
        if self.field.size > MOST_VARIABLES and not self.field.discrete:
            self._note(f"cycles of over {MOST_VARIABLES} variables are not followed", q)
            return False
        if self.limits.work < 0:
            self._note("the budget was spent before a branch that starts", q)
            return False
        return True

    def _is_known(self, cycle: seeds.Cycle) -> bool:
        """Whether a stable cycle that was followed passes close by, with nearly its period."""
        where = self.field.features(cycle.state / self.field.scale)
        for arc, place in self._cycles.spanning(cycle.q[0]):
            if arc.start.unstable and arc.end.unstable:
                continue
            u = (1 - place) * arc.start.u + place * arc.end.u
            if abs(arc.family.period(u) / cycle.period - 1) < _SIMILAR:
                outlines = [arc.family.outline(one) for one in (u, arc.start.u, arc.end.u)]
                distance = abs(self.field.features(np.concatenate(outlines)) - where).max(1).min()
                if distance < _SIMILAR + arc.length / 2:
                    return True
        return False

    def _is_new(self, start: Solution) -> bool:
        inside = self.limits.hold(start) and 0 < start.q[0] < 1
        return inside and not self._atlas(start.family).holds(start.signature)

    def _both_ways(self, start: Solution | None, what: str, q: np.ndarray) -> None:
        if start is None:
            self._note(f"{what} is not isolated, or too sharp to follow,", q)
        elif self._is_new(start):
            path = Path.through(start, lambda start: self._track(start, 4 * FIRST_STEP))
            self.paths.append(path)
            self._join(path)

    def _track(self, start: Solution, step: float) -> Track:
        found = track(start, self.limits, step)
        self._atlas(start.family).add(found.arcs)
        self._report()
        if found.end in ("stalled", "budget"):
            reason = "could not be followed" if found.end == "stalled" else "used up its steps"
            self._note(f"a branch {reason}", found.nodes[-1].q)
        for point in found.crossings:
            if point.kind == "jump":
                self._note("stability jumps, at a kink of the field,", point.at.q)
            elif twin := self._nearest(point.kind, point.at.signature, 1e-5 + 30 * point.error):
                if point.error < twin.error / 10:
                    twin.at, twin.error = point.at, point.error
            else:
                self._add(point, found)
        return found

    def _add(self, point: Crossing, branch: Track) -> None:
        """Keep a new point of this branch, and let it wait if other branches leave it."""
        self.crossings.append(point)
        if roughness(point) > ROUGH:
            self._note("the past needs a larger resolution=", point.at.q)
        if point.is_hub:
            self.limits.hubs.append(point.at)
        doubling = point.kind == "period doubling"
        if doubling and not self._could_be_observed(point, branch):
            self._skipped.append(point)
        elif point.kind == "branch" or (point.kind in _BIRTHS_OF_CYCLES and self._turns):
            turns = point.at.family.turns * (2 if doubling else 1)
            heapq.heappush(self._waiting, (turns, len(self.crossings), point))

    def _could_be_observed(self, doubling: Crossing, branch: Track) -> bool:
        """Doublings have no end, so only those of a short cycle are followed, and only if it was
        stable over some width."""
        gaps = [abs(one.at.q - doubling.at.q)[0] for one in branch.crossings if one is not doubling]
        short = 2 * doubling.at.family.turns <= self._longest
        return short and doubling.test.rank == 0 and min(gaps, default=1) > _NARROW

    def _nearest(self, kind: str, signature: np.ndarray, within: float) -> Crossing | None:
        """Along a branch a point is less sharply defined than its parameter is."""
        alike = [one for one in self.crossings if one.kind == kind]
        gaps = [abs(one.at.signature - signature) for one in alike]
        sizes = [max(gap[0], gap.max() / 30) for gap in gaps]
        return alike[np.argmin(sizes)] if alike and min(sizes) < within else None

    def _join(self, path: Path) -> None:
        """Connect both ends of a path to the points at which it ends."""
        for at_start, kind in zip((True, False), path.ends, strict=True):
            inwards = path.nodes if at_start else path.nodes[::-1]
            if kind == "branch":
                self._atlas(inwards[1].family).bridge(inwards[0], inwards[1])
            elif kind in _BIRTHS_OF_CYCLES and (point := self._birth(inwards[0], kind)):
                self._followed.add(point)
                path.nodes.insert(0 if at_start else len(path.nodes), point.at)

    def _birth(self, last: Solution, kind: str) -> Crossing | None:
        """Where a cycle has shrunk into a simpler orbit, that orbit's branch has the point."""
        if any(last is point.at for point in self._followed):  # The path began at that point.
            return None
        family, u = last.family.parent(kind, last.u)
        if point := self._nearest(kind, family.signature(u), FIRST_STEP / 2):
            return point
        self._both_ways(at_parameter(family, u), "the orbit that a cycle shrinks to", last.q)
        return self._nearest(kind, family.signature(u), 4 * FIRST_STEP)
