"""Bifurcations in two parameters: points on a few lines across the plane, and curves from them."""

from collections import defaultdict, deque

import numpy as np

from jaxinfer.continuation import births
from jaxinfer.continuation.critical import Critical, Curve
from jaxinfer.continuation.crossings import Crossing
from jaxinfer.continuation.diagram import WORK, Diagram, Report
from jaxinfer.continuation.families import Family, Rest, Vector
from jaxinfer.continuation.field import Field
from jaxinfer.continuation.flow_cycles import FlowCycle
from jaxinfer.continuation.meetings import meetings
from jaxinfer.continuation.paths import Atlas, Note, Path
from jaxinfer.continuation.solutions import Solution, axis, correct
from jaxinfer.continuation.starts import Bounds
from jaxinfer.continuation.stepping import Limits, Track, track
from jaxinfer.orbits.collocation import MOST_VARIABLES

_LINES = 0.021, 0.347, 0.662, 0.983  # Where each parameter is held in turn.
_SAME = 1e-4  # Points of one kind whose signatures are this close are one.
_JOINED = 0.1  # A curve of cycles that has shrunk this near to a point ends there.
# The points into which each kind of curve can shrink.
_SHRINKS_TO = {
    "fold of cycles": ("bautin",),
    "torus": ("zero-hopf", "double hopf"),
    "homoclinic": ("bogdanov-takens",),
}


def lines(field: Field) -> list[Field]:
    """Fields in one parameter: along the first, and then along the second."""
    (first, along), (second, up) = field.ranges.items()
    held = field.parameters(np.array(_LINES)[:, None])
    return [field.varying({first: along}, {second: value}) for value in held[:, 1]] + [
        field.varying({second: up}, {first: value}) for value in held[:, 0]
    ]


class Plane:
    """The curves through the points of the `diagrams` along the `lines`, and those born on them.

    Attributes:
        paths: Each curve with its kind.
        points: Those of codimension two.
        notes: What is known to be missing.
    """

    def __init__(self, field: Field, diagrams: list[Diagram], turns: int, report: Report) -> None:
        scales = [diagram.field.scale for diagram in diagrams]
        centres = [diagram.field.centre * diagram.field.scale for diagram in diagrams]
        field.rescale(np.median(scales, axis=0), np.median(centres, axis=0))
        low, high = zip(*(diagram.seeds.bounds for diagram in diagrams), strict=True)
        bounds = Bounds(np.min(low, axis=0), np.max(high, axis=0)).in_units(field)
        self._limits = Limits(bounds, WORK / 2, max(one.limits.farthest for one in diagrams))
        self._field, self._atlases, self._report = field, defaultdict[str, Atlas](Atlas), report
        self.paths: list[tuple[str, Path]] = []
        self.points: list[Crossing] = []
        self.notes: list[Note] = []
        self._met: list[Crossing] = []  # Each of the `points`, on each curve through it.
        self._joined: set[tuple[str, Crossing]] = set()  # With the kinds that shrink into them.
        self._failed: list[tuple[str, Vector, Vector]] = []  # Kinds, places and signatures.
        seeds: list[tuple[str, Solution, complex, int, float]] = []
        for number, diagram in enumerate(diagrams):
            # Which parameter this line holds, and at what value.
            line = 1 - number // len(_LINES), _LINES[number % len(_LINES)]
            self.notes += [Note(text, np.insert(q, *line)) for text, q in diagram.notes]
            points = [one for one in diagram.crossings if one.kind != "branch"]
            seeds += [(one.kind, one.at, one.critical, *line) for one in points]
            for path in diagram.paths:
                ends = zip((path.nodes[0], path.nodes[-1]), path.ends, strict=True)
                seeds += [(end, at, 0, *line) for at, end in ends if end == "homoclinic"]

        # The curves of equilibria come first, since those of cycles end on their points.
        waiting = deque(sorted(seeds, key=lambda seed: seed[1].family.turns))
        while waiting and not waiting[0][1].family.turns:
            self._from_line(*waiting.popleft())
        for point in self._met:  # It grows meanwhile.
            self._from_point(point, births.of_equilibria(point))
        for seed in waiting:
            self._from_line(*seed)
        for point in self._met if turns and field.size <= MOST_VARIABLES else ():
            kind = next((k for k, points in _SHRINKS_TO.items() if point.kind in points), "")
            if point.kind == "double hopf" or (kind, self._known(point)) not in self._joined:
                self._from_point(point, births.of_cycles(point, self._limits))
        for kind, q, signature in self._failed:  # A curve from elsewhere may have passed through.
            if not self._atlases[kind].holds(q if kind == "homoclinic" else signature):
                self.notes.append(Note(f"no curve could be started from the {kind} point", q))

    def _from_line(self, kind: str, at: Solution, value: complex, place: int, held: float) -> None:
        family: Family = at.family.within(self._field)
        u = np.insert(at.u, len(at.u) - 1 + place, held)
        off = np.insert(at.tangent, len(at.u) - 1 + place, 0)  # Its branch leaves the curve.
        ratio, logs = at.family.field.scale / self._field.scale, getattr(family, "logs", False)
        for vector in (u, off):
            family.states(vector)[:] *= np.where(logs, 1, ratio)
        family.states(u)[:] += np.log(ratio) * logs
        if isinstance(family, FlowCycle):  # The point has a finer mesh than a curve needs.
            family, (u, off) = family.on(family.fitted_mesh(u), u, off)
        if kind == "homoclinic":
            start = births.homoclinic(family, u, np.eye(2)[place])
        else:
            exact = {"fold": 1 if family.turns else 0, "fold of cycles": 1, "period doubling": -1}
            curve = Critical(family, kind, off * family.weights(u), exact.get(kind, value))
            start = correct(curve, u, axis(u, place - 2), 1e-6, 12)
        if start:
            self._follow(start)
        else:
            self._failed.append((kind, family.q(u), family.signature(u)))

    def _from_point(self, point: Crossing, starts: list[Solution | None]) -> None:
        for start in starts:
            if start:
                self._follow(start)
            else:
                self._failed.append((point.kind, point.at.q, point.at.signature))

    def _follow(self, start: Solution) -> None:
        assert isinstance(start.family, Curve)
        kind, watch = start.family.kind, meetings if isinstance(start.family, Critical) else None

        def one_way(start: Solution) -> Track:
            found = track(start, self._limits, watch=watch)
            self._atlases[kind].add(found.arcs)
            for point in (one for one in found.crossings if one.kind != "resonance"):
                self._met.append(point)
                if self._known(point) is point:
                    self.points.append(point)
            if found.end == "hopf":
                self._join(kind, found)
            if found.end in ("stalled", "budget"):
                self.notes.append(Note(f"a curve of the kind '{kind}' was left", found.nodes[-1].q))
            self._report()
            return found

        inside = self._limits.hold(start) and (abs(start.q - 0.5) < 0.5).all()
        if inside and not self._atlases[kind].holds(start.signature):
            self.paths.append((kind, Path.through(start, one_way)))

    def _known(self, point: Crossing) -> Crossing:
        """The same point as it was first found."""
        alike = (one for one in self.points if one.kind == point.kind)
        return next(
            (a for a in alike if abs(a.at.signature - point.at.signature).max() < _SAME), point
        )

    def _join(self, kind: str, found: Track) -> None:
        """End a curve whose cycles have shrunk at the point where they are born."""
        last = found.nodes[-1]
        middle = np.append(last.family.shares @ last.family.orbit(last.u), last.q)
        points = [one for one in self.points if one.kind in _SHRINKS_TO.get(kind, ())]
        gaps = [abs(one.at.signature - Rest(self._field).signature(middle)).max() for one in points]
        if min(gaps, default=np.inf) < _JOINED:
            point = points[np.argmin(gaps)]
            self._joined.add((kind, point))
            found.nodes, found.end = [*found.nodes, point.at], point.kind
