"""Bifurcations in two parameters: points on a few lines across the plane, and curves from them."""

from collections import defaultdict

import numpy as np

from jaxinfer.continuation.crossings import Crossing
from jaxinfer.continuation.diagram import WORK, Diagram, Report
from jaxinfer.continuation.families import Carried, Family, Linear, Rows, Solved, Vector
from jaxinfer.continuation.field import Field, States
from jaxinfer.continuation.flow_cycles import FlowCycle
from jaxinfer.continuation.paths import Atlas, Note, Path
from jaxinfer.continuation.solutions import Solution, axis, correct
from jaxinfer.continuation.starts import Bounds
from jaxinfer.continuation.stepping import Limits, Track, track
from jaxinfer.numerics.newton import Determinant

_LINES = 0.021, 0.347, 0.662, 0.983  # Where each parameter is held in turn.
_NUDGE = 1e-6
_PAIRS = "hopf", "torus"  # The kinds at which a complex pair is critical.
_RESONANT = 0.05  # Such a pair is merging once its imaginary part has fallen to this share.


def lines(field: Field) -> list[Field]:
    """Fields in one parameter: along the first, and then along the second."""
    (first, along), (second, up) = field.ranges.items()
    held = field.parameters(np.array(_LINES)[:, None])
    return [field.varying({first: along}, {second: value}) for value in held[:, 1]] + [
        field.varying({second: up}, {first: value}) for value in held[:, 0]
    ]


class Critical(Family):
    """The orbits of another family that are at a bifurcation: one more equation, and parameter.

    That equation's slopes are differences along the surface of all orbits.

    Attributes:
        across: A row that moves along that surface, and off the curve.
        critical: The eigenvalue or multiplier that was last on the border.
    """

    def __init__(self, inner: Family, kind: str, across: Vector, critical: complex) -> None:
        self.inner, self.kind, self.across, self.critical = inner, kind, across, critical
        self.field, self.windings, self.shares = inner.field, inner.windings, inner.shares
        self.turns, self.cyclic = inner.turns, inner.cyclic
        self.meshed, self.noise = inner.meshed, inner.noise

    def places(self, values: np.ndarray) -> list[int]:
        """Those of the critical values."""
        first = abs(values - self.critical).argmin()
        if self.kind not in _PAIRS:
            return [first]
        gaps = abs(values - self.critical.conjugate())
        gaps[first] = np.inf
        return [first, gaps.argmin()]

    def _test(self, values: np.ndarray, unit: float) -> float:
        """It is zero on the curve, and smooth even where the critical values meet others."""
        if self.kind in _PAIRS:
            pair = values[self.places(values)]
            return float((pair.prod() - 1 if self.turns else pair.sum()).real)
        if len(values) == 1:
            return float((values[0] - self.critical).real)
        return float(((values - self.critical) / np.hypot(abs(values), unit)).prod().real)

    def linearise(self, u: Vector, push: np.ndarray | float = 0.0) -> Linear:
        linear = self.inner.linearise(u)
        values, unit = linear.values(), 1.0
        if not self.turns:  # Eigenvalues are measured against the slowest but the critical one.
            second = np.argsort(abs(values))[:2][-1]
            unit = abs(values[second]) + 1e-6 * linear.sizes()[second]
        test = self._test(values, unit)

        def slope(way: Vector) -> float:
            if not 0 < (size := abs(way).max() / _NUDGE) < np.inf:
                return 0.0
            return (self._test(self.inner.linearise(u + way / size).values(), unit) - test) * size

        def solve(rows: Rows) -> Solved:
            step, along, off = ways = linear.solve(np.stack([rows[0], self.across]))[0]
            by_step, by_along, by_off = np.array([slope(way) for way in ways])
            step, along = step - (test + by_step) / by_off * off, along - by_along / by_off * off
            return np.stack([step, along]), Determinant(1, 0)  # No curve is watched for crossings.

        def checked() -> np.ndarray:
            """Beyond a resonance the pair is real, and the equation means no bifurcation."""
            real = self.kind in _PAIRS and not values[self.places(values)].imag.all()
            return values * np.nan if real else values

        return Linear(solve, checked, linear.sizes)

    def adapted(self, u: Vector, *vectors: Vector) -> Carried:
        """The first of the `vectors` is the tangent."""
        linear, critical = self.inner.linearise(u), self.critical
        _, _, off = linear.solve(np.stack([vectors[0] * self.weights(u), self.across]))[0]
        if self.kind in _PAIRS:
            values = linear.values()
            critical = complex(values[self.places(values)[0]])
        inner, (u, *moved, off) = self.inner.adapted(u, *vectors, off / abs(off).max())
        return Critical(inner, self.kind, off * inner.weights(u), critical), (u, *moved)

    def outline(self, u: Vector) -> States:
        return self.inner.outline(u)

    def period(self, u: Vector) -> float:
        return self.inner.period(u)

    def growth(self, values: np.ndarray) -> np.ndarray:
        return self.inner.growth(values)

    def mesh_error(self, u: Vector) -> float:
        return self.inner.mesh_error(u)

    def vanishing(self, u: Vector, tangent: Vector) -> dict[str, np.ndarray]:
        return self.inner.vanishing(u, tangent)

    def ending(self, u: Vector, tangent: Vector) -> str:
        return self.inner.ending(u, tangent)


def _critical_places(at: Solution) -> list[int]:
    assert isinstance(at.family, Critical)
    return at.family.places(at.values)


def borders_stability(at: Solution) -> bool:
    """Whether all but the critical directions are stable."""
    return bool(np.delete(at.growth <= at.noise, _critical_places(at)).all())


class Plane:
    """The curves through the points of the `diagrams` along the `lines`.

    Attributes:
        paths: Each curve with its kind.
        notes: What is known to be missing.
    """

    def __init__(self, field: Field, diagrams: list[Diagram], report: Report) -> None:
        scales = [diagram.field.scale for diagram in diagrams]
        centres = [diagram.field.centre * diagram.field.scale for diagram in diagrams]
        field.rescale(np.median(scales, axis=0), np.median(centres, axis=0))
        low, high = zip(*(diagram.seeds.bounds for diagram in diagrams), strict=True)
        bounds = Bounds(np.min(low, axis=0), np.max(high, axis=0)).in_units(field)
        self._limits = Limits(bounds, WORK / 4, max(one.limits.farthest for one in diagrams))
        self._field, self._atlases = field, defaultdict[str, Atlas](Atlas)
        self.paths: list[tuple[str, Path]] = []
        self.notes: list[Note] = []
        points = []
        for number, diagram in enumerate(diagrams):
            # Which parameter this line holds, and at what value.
            place, held = 1 - number // len(_LINES), _LINES[number % len(_LINES)]
            self.notes += [Note(text, np.insert(q, place, held)) for text, q in diagram.notes]
            points += [(one, place, held) for one in diagram.crossings if one.kind != "branch"]
        for point, place, held in sorted(points, key=lambda one: one[0].at.family.turns):
            if start := self._start(point, place, held):
                self._follow(point.kind, start)
                report()
            else:
                q = np.insert(point.at.q, place, held)
                self.notes.append(Note(f"no curve could be started from the {point.kind}", q))

    def _start(self, point: Crossing, place: int, held: float) -> Solution | None:
        """The point in the plane's units, as a solution of its `Critical` family."""
        at, family = point.at, point.at.family.within(self._field)
        u = np.insert(at.u, len(at.u) - 1 + place, held)
        off = np.insert(at.tangent, len(at.u) - 1 + place, 0)  # Its branch leaves the curve.
        for vector in (u, off):
            family.states(vector)[:] *= at.family.field.scale / self._field.scale
        if isinstance(family, FlowCycle):  # The point has a finer mesh than a curve needs.
            family, (u, off) = family.on(family.fitted_mesh(u), u, off)
        exact = {"fold": 1 if family.turns else 0, "fold of cycles": 1, "period doubling": -1}
        value = complex(exact.get(point.kind, point.critical))
        curve = Critical(family, point.kind, off * family.weights(u), value)
        return correct(curve, u, axis(u, place - 2), 1e-8)

    def _follow(self, kind: str, start: Solution) -> None:
        def one_way(start: Solution) -> Track:
            found = track(start, self._limits, watch=False)
            self._atlases[kind].add(found.arcs)
            last = found.nodes[-1]
            if found.end == "stalled" and kind in _PAIRS:
                first, now = (abs(a.values[_critical_places(a)[0]].imag) for a in (start, last))
                found.end = "resonance" if now < _RESONANT * first else "stalled"
            if found.end in ("stalled", "budget"):
                self.notes.append(Note(f"a curve of the kind '{kind}' was left", last.q))
            return found

        if not self._atlases[kind].holds(start.signature):
            self.paths.append((kind, Path.through(start, one_way)))
