"""Bifurcations in two parameters: points on a few lines across the plane, and curves from them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxinfer.continuation.crossings import Crossing
from jaxinfer.continuation.diagram import WORK, Atlas, Diagram, Path
from jaxinfer.continuation.families import Family, Linear, Solved
from jaxinfer.continuation.field import Field
from jaxinfer.continuation.solutions import Solution, correct
from jaxinfer.continuation.stepping import Limits, track

_LINES = 0.021, 0.347, 0.662, 0.983  # Where each parameter is held in turn.
_NUDGE = 1e-6
_PAIRS = "hopf", "torus"


def lines(field: Field) -> list[Field]:
    """Fields in one parameter."""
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

    def __init__(self, inner: Family, kind: str, across: np.ndarray, critical: complex) -> None:
        self.inner, self.kind, self.across, self.critical = inner, kind, across, critical
        for name in ("field", "windings", "shares", "turns", "meshed", "cyclic"):
            setattr(self, name, getattr(inner, name))
        for name in ("outline", "period", "growth", "blur", "strain", "hollows"):
            setattr(self, name, getattr(inner, name))

    def pair(self, values: np.ndarray) -> np.ndarray:
        """The places of the critical values."""
        first = abs(values - self.critical).argmin()
        if self.kind not in _PAIRS:
            return np.array([first])
        gaps = np.where(
            np.arange(len(values)) == first, np.inf, abs(values - self.critical.conjugate())
        )
        return np.array([first, gaps.argmin()])

    def _test(self, values: np.ndarray, unit: float) -> float:
        """It is smooth even where the critical values meet others."""
        if self.kind in _PAIRS:
            pair = values[self.pair(values)]
            return float((pair.prod() - 1 if self.turns else pair.sum()).real)
        if len(values) == 1:
            return float((values[0] - self.critical).real)
        return float(((values - self.critical) / np.hypot(abs(values), unit)).prod().real)

    def linearise(self, u: np.ndarray, push: Any = 0.0) -> Linear:
        linear = self.inner.linearise(u)
        values = linear.values()
        unit, sizes = 1.0, linear.sizes()
        if not self.turns:  # That of the next slowest. A value that is alone needs none.
            second = np.argsort(abs(values))[:2][-1]
            unit = abs(values[second]) + 1e-6 * sizes[second]
        test = self._test(values, unit)

        def slope(way: np.ndarray) -> float:
            if not 0 < (size := abs(way).max() / _NUDGE) < np.inf:
                return 0.0
            return (self._test(self.inner.linearise(u + way / size).values(), unit) - test) * size

        def solve(rows: np.ndarray) -> Solved:
            step, along, off = ways = linear.solve(np.stack([rows[0], self.across]))[0]
            by_step, by_along, by_off = np.array(list(map(slope, ways)))
            return (
                np.stack([step - (test + by_step) / by_off * off, along - by_along / by_off * off]),
                1,
                0,
            )

        def checked() -> np.ndarray:
            """Beyond a resonance the pair is real, and the equation means no bifurcation."""
            real = self.kind in _PAIRS and not values[self.pair(values)].imag.all()
            return values * np.nan if real else values

        return Linear(solve, checked, linear.sizes)

    def adapted(self, u: np.ndarray, *vectors: np.ndarray) -> tuple[Any, ...]:
        linear, critical = self.inner.linearise(u), self.critical
        off = linear.solve(np.stack([vectors[0] * self.weights(u), self.across]))[0][2]
        if self.kind in _PAIRS:
            values = linear.values()
            critical = complex(values[self.pair(values)[0]])
        inner, u, *moved, off = self.inner.adapted(u, *vectors, off / abs(off).max())
        return Critical(inner, self.kind, off * inner.weights(u), critical), u, *moved

    def ending(self, u: np.ndarray, tangent: np.ndarray) -> str:
        return self.inner.ending(u, tangent)


def borders_stability(at: Solution) -> bool:
    """Whether all but the critical directions are stable."""
    assert isinstance(at.family, Critical)
    return bool(np.delete(at.growth <= at.blur, at.family.pair(at.values)).all())


class Plane:
    """The curves through the points of some `diagrams`, as `paths` with their kinds."""

    def __init__(self, field: Field, diagrams: list[Diagram], report: Callable[..., None]) -> None:
        lines = [diagram.field for diagram in diagrams]
        centres = [line.centre * line.scale for line in lines]
        field.rescale(np.median([line.scale for line in lines], axis=0), np.median(centres, axis=0))
        low = np.min([diagram.seeds.low for diagram in diagrams], axis=0)
        self.field, self._atlas = field, Atlas()
        high, farthest = diagrams[0].seeds.high, max(one.limits.farthest for one in diagrams)
        self._limits = Limits(low / field.scale, high / field.scale, WORK / 4, farthest)
        self.paths: list[tuple[str, Path]] = []
        self.notes: list[tuple[str, np.ndarray]] = []
        points = []
        for number, diagram in enumerate(diagrams):
            place, held = 1 - number // len(_LINES), _LINES[number % len(_LINES)]
            self.notes += [(text, np.insert(q, place, held)) for text, q in diagram.notes]
            points += [(one, place, held) for one in diagram.crossings if one.kind != "branch"]
        for point, place, held in sorted(points, key=lambda one: one[0].at.family.turns):
            if start := self._start(point, place, held):
                self._follow(point.kind, start)
                report(1, 1)
            else:
                q = np.insert(point.at.q, place, held)
                self.notes.append((f"no curve could be started from the {point.kind}", q))

    def _start(self, point: Crossing, place: int, held: float) -> Solution | None:
        at, family = point.at, point.at.family.within(self.field)
        u, off = (np.insert(a, len(a) - 1 + place, v) for a, v in [(at.u, held), (at.tangent, 0)])
        for vector in (u, off):
            family.states(vector)[:] *= at.family.field.scale / self.field.scale
        if family.meshed:  # The point has a finer mesh than a curve needs.
            family, u, off = family.moved(family.fitted(u), u, off)  # type: ignore[attr-defined]
        critical = {"fold": 1.0 * bool(family.turns), "fold of cycles": 1, "period doubling": -1}
        value = complex(critical.get(point.kind, point.critical))
        row = np.eye(1, len(u), len(u) - 2 + place)[0]
        return correct(Critical(family, point.kind, off * family.weights(u), value), u, row, 1e-8)

    def _follow(self, kind: str, start: Solution) -> None:
        if self._atlas.holds(kind, start.signature):
            return
        tracks = [track(start, self._limits, watch=False)]
        if tracks[0].end != "closed":
            tracks.append(track(start.reversed(), self._limits, watch=False))
        for one in tracks:
            self._atlas.add(kind, one.arcs)
            last = one.nodes[-1]
            if one.end == "stalled" and kind in _PAIRS:
                first, now = (abs(a.values[a.family.pair(a.values)[0]].imag) for a in (start, last))  # type: ignore[attr-defined]
                one.end = "resonance" if now < 0.05 * first else one.end
            if one.end in ("stalled", "budget"):
                self.notes.append((f"a curve of the kind '{kind}' was left", last.q))
        nodes = tracks[-1].nodes[:0:-1] * (len(tracks) - 1) + tracks[0].nodes
        self.paths.append((kind, Path(nodes, (tracks[-1].end, tracks[0].end))))
