"""All branches along one parameter: from each seed both ways, and from each point onwards."""

import heapq
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxinfer.continuation import collocation, seeds
from jaxinfer.continuation.crossings import Crossing
from jaxinfer.continuation.families import Family, resting
from jaxinfer.continuation.field import Field
from jaxinfer.continuation.solutions import Arc, Solution, at_parameter, beside
from jaxinfer.continuation.stepping import FIRST_STEP, Limits, Track, track
from jaxinfer.continuation.switching import offshoots, roughness
from jaxinfer.integrate.resolution import ROUGH

WORK = 1e7  # In all, as `Limits` counts it: about half a minute.
NARROW = 1e-5  # As a share of the range, a window of stability that nobody would see.
_SPAWNING = ("branch", "hopf", "period doubling")


@dataclass(eq=False)
class Path:
    """A branch's solutions in order, and why it ends at its first and at its last."""

    nodes: list[Solution]
    ends: tuple[str, str]


class Atlas:
    """The steps that have been taken, so that none is taken twice."""

    def __init__(self) -> None:
        self._arcs: dict[Any, list[Arc]] = {}
        self._chords: dict[Any, np.ndarray] = {}
        self._gaps: dict[Any, list[Any]] = {}

    def bridge(self, point: Solution, nearest: Solution) -> None:
        """Between a point and the branch that leaves it, no step was taken."""
        self._gaps.setdefault(nearest.family.cyclic, []).append(
            (point.signature, nearest.signature)
        )

    def add(self, label: Any, arcs: list[Arc]) -> None:
        if arcs:
            chords = np.array([[arc.start.signature, arc.end.signature] for arc in arcs])
            self._chords[label] = np.concatenate([self._chords.get(label, chords[:0]), chords])
            self._arcs.setdefault(label, []).extend(arcs)

    def holds(self, label: Any, signature: np.ndarray) -> bool:
        if label in self._gaps and (beside(self._gaps[label], signature) < 0.2).any():
            return True
        if label not in self._arcs:
            return False
        distances = beside(self._chords[label], signature)
        order = np.argsort(distances)[:6]
        if distances[order[0]] < 1e-9:
            return True
        return any(self._arcs[label][i].meets(signature) for i in order if distances[i] < 0.3)

    def spanning(self, label: Any, q: float) -> list[tuple[Arc, float]]:
        """The arcs that pass this value of the first parameter, and roughly where they do."""
        if label not in self._arcs:
            return []
        first, last = self._chords[label][:, :, 0].T
        places = (q - first) / (last - first)
        return [(self._arcs[label][i], places[i]) for i in np.flatnonzero(abs(places - 0.5) <= 0.5)]


class Diagram:
    """Attributes:
    crossings: The points, each once.
    notes: What is known to be missing, each with the value of `q` that it is about.
    """

    def __init__(
        self, field: Field, found: seeds.Seeds, turns: int, work: float, report: Callable[..., None]
    ) -> None:
        self.field, self.seeds, self._turns, self._report = field, found, turns, report
        farthest = 10 * abs(found.resting[:, :-1] - field.centre).max(initial=1e3)
        self.limits = Limits(found.low / field.scale, found.high / field.scale, work, farthest)
        self.paths: list[Path] = []
        self.crossings: list[Crossing] = []
        self.notes: list[tuple[str, np.ndarray]] = []
        self._atlas, self._waiting, self._used = Atlas(), list[Any](), set[Crossing]()
        self._passed: list[Crossing] = []
        self._cycles = field.discrete or field.size <= collocation.MOST_VARIABLES
        family = resting(field)
        # The most symmetric branch tends to lie in the middle, and others are born from it.
        offsets = abs(found.resting - np.append(field.centre, 0.5))
        for u in found.resting[np.argsort(offsets[:, :-1].max(1) + 1e-3 * offsets[:, -1])]:
            if field.forced:  # It is only a guess: an equilibrium under the mean of the forcing.
                if start := seeds.stirred(field, u):
                    self._both_ways(start, "", u[-1:])
            elif not self._atlas.holds(False, family.signature(u)):
                self._both_ways(at_parameter(family, u), "an equilibrium", u[-1:])
            self._switch()
        for cycle in found.cycles if turns else ():
            if self._affordable(cycle.q) and not self._on_a_branch(cycle):
                start = seeds.closed(field, cycle)
                if start is None or start.family.turns <= turns * field.beat:
                    self._both_ways(start, "a cycle of the sweep", cycle.q)
                    self._switch()

    def _affordable(self, q: np.ndarray) -> bool:
        if not self._cycles:
            limit = collocation.MOST_VARIABLES
            self.notes.append((f"cycles of over {limit} variables are not followed", q))
        elif self.limits.work < 0:
            self.notes.append(("the budget was spent before a branch that starts", q))
        return self._cycles and self.limits.work >= 0

    def _on_a_branch(self, cycle: seeds.Cycle) -> bool:
        """Whether a stable cycle that is known passes close by, with nearly its period."""
        field = self.field
        if field.discrete and cycle.period > self._turns * field.beat:
            return True
        where = field.features(cycle.state / field.scale)
        for arc, place in self._atlas.spanning(True, cycle.q[0]):
            if arc.start.unstable and arc.end.unstable:
                continue
            u = (1 - place) * arc.start.u + place * arc.end.u
            if abs(arc.family.period(u) / cycle.period - 1) < 0.02:
                states = np.concatenate(
                    [arc.family.outline(v) for v in (u, arc.start.u, arc.end.u)]
                )
                if abs(field.features(states) - where).max(1).min() < 0.02 + arc.length / 2:
                    return True
        return False

    def _is_new(self, start: Solution) -> bool:
        inside = self.limits.hold(start) and abs(start.q[0] - 0.5) < 0.5
        return inside and not self._atlas.holds(start.family.cyclic, start.signature)

    def _both_ways(self, start: Solution | None, what: str, q: np.ndarray) -> None:
        if start is None:
            self.notes.append((f"{what} is not isolated, or too sharp to follow,", q))
        elif self._is_new(start):
            tracks = [self._track(start, 4 * FIRST_STEP)]
            if tracks[0].end != "closed":
                tracks.append(self._track(start.reversed(), 4 * FIRST_STEP))
            up, down = tracks[0], tracks[-1]
            self.paths.append(path := Path(up.nodes, (down.end, up.end)))
            path.nodes = down.nodes[:0:-1] * (len(tracks) - 1) + up.nodes
            self._join(path)

    def _track(self, start: Solution, step: float) -> Track:
        found = track(start, self.limits, step)
        self._atlas.add(start.family.cyclic, found.arcs)
        self._report(1, 1)
        if found.end in ("stalled", "budget"):
            reason = "could not be followed" if found.end == "stalled" else "used up its steps"
            self.notes.append((f"a branch {reason}", found.nodes[-1].q))
        for point in found.crossings:
            if point.kind == "jump":
                self.notes.append(("stability jumps, at a kink of the field,", point.at.q))
            elif twin := self._nearest(point.kind, point.at.signature, 1e-5 + 30 * point.error):
                if point.error < twin.error / 10:
                    twin.at, twin.error = point.at, point.error
            else:
                self.crossings.append(point)
                if roughness(point) > ROUGH:
                    self.notes.append(("the past needs a larger resolution=", point.at.q))
                if point.kind == "branch" and point.multiplicity > 1:
                    self.limits.hubs.append(point.at)
                turns = point.at.family.turns * (2 if point.kind == "period doubling" else 1)
                if point.kind == "period doubling" and not self._matters(point, found.crossings):
                    self._passed.append(point)
                elif point.kind == "branch" or (point.kind in _SPAWNING and self._turns):
                    heapq.heappush(self._waiting, (turns, len(self.crossings), point))
        return found

    def _matters(self, doubling: Crossing, along: list[Crossing]) -> bool:
        """Doublings have no end, so only those of a cycle that could be observed are followed."""
        gaps = [abs(one.at.q - doubling.at.q)[0] for one in along if one is not doubling]
        short = 2 * doubling.at.family.turns <= self._turns * self.field.beat
        return short and doubling.test.rank == 0 and min(gaps, default=1) > NARROW

    @property
    def unfollowed(self) -> int:
        """The number of doublings whose cycles were left out."""
        return sum(point not in self._used for point in self._passed)

    def _nearest(self, kind: str, signature: np.ndarray, within: float) -> Crossing | None:
        """Along a branch a point is less sharply defined than its parameter is."""
        alike = [one for one in self.crossings if one.kind == kind]
        gaps = [abs(one.at.signature - signature) for one in alike]
        sizes = [max(gap[0], gap.max() / 30) for gap in gaps]
        return alike[np.argmin(sizes)] if alike and min(sizes) < within else None

    def _join(self, path: Path) -> None:
        """Where a cycle has shrunk into a simpler orbit, that orbit's branch has the point."""
        for side, kind in zip((0, -1), path.ends, strict=True):
            last = path.nodes[side]
            if kind == "branch":
                self._atlas.bridge(last, path.nodes[1 + 3 * side])
            if kind not in ("hopf", "period doubling") or any(last is c.at for c in self._used):
                continue
            family, u = last.family.parent(kind, last.u)
            if not (point := self._nearest(kind, family.signature(u), FIRST_STEP / 2)):
                self._both_ways(
                    at_parameter(family, u), "the orbit that a cycle shrinks to", last.q
                )
            if point := point or self._nearest(kind, family.signature(u), 4 * FIRST_STEP):
                self._used.add(point)
                path.nodes.insert(len(path.nodes) * -side, point.at)

    def _switch(self) -> None:
        while self._waiting:
            point = heapq.heappop(self._waiting)[-1]
            family: Family = point.at.family
            if point in self._used:
                continue
            if (point.kind == "hopf" or family.turns) and not self._affordable(point.at.q):
                continue
            self._used.add(point)
            # From a hub, the branches that no trial hits are left to the seeds.
            if not (starts := offshoots(point)) and point.at not in self.limits.hubs:
                self.notes.append((f"no branch could be started at the {point.kind}", point.at.q))
            arms = []
            for start in filter(self._is_new, starts):
                found = self._track(start, FIRST_STEP)
                arms.append(Path([point.at, *found.nodes], (point.kind, found.end)))
                self._join(arms[-1])
            if len(arms) == len(starts) == 2:  # They are one branch through the point.
                (first, second) = arms
                arms = [Path(first.nodes[:0:-1] + second.nodes, (first.ends[1], second.ends[1]))]
            self.paths += arms
