"""The bifurcations within one step: that there are some, where exactly, and of which kinds.

Three things are watched: the number of unstable directions, the sign that a multiplier of −1
changes, and the determinant that vanishes where branches cross. A neutral saddle changes none of
them, and neither does the rounding that makes a nearly vertical branch seem to fold.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from jaxinfer.continuation.families import Family
from jaxinfer.continuation.solutions import Arc, Solution, correct, settled

# As shares of the step: the bracket within which a cubic stands for the branch, and the narrowest.
_BRACKET, _NARROWEST = 1 / 25, 1e-5


class Lost(Exception):
    """The step's ends are not joined by a branch that can be followed."""


class Test(NamedTuple):
    """A number that passes through zero at a point. `rank` is that of the critical value."""

    name: str
    rank: int
    log: float

    def __call__(self, at: Solution) -> float:
        if self.name == "branch":
            return at.sign * float(np.exp(min(at.log - self.log, 300)))
        return at.flip if self.name == "flip" else float(at.growth[self.rank])


@dataclass(eq=False)
class Crossing:
    """Attributes:
    kind: As a `Point` has it, or "jump" where stability changes without a bifurcation.
    bracket: A short arc that holds it.
    error: That of the parameter `q`.
    multiplicity: How many real directions turn unstable.
    step: The length of the step in which it was found.
    """

    kind: str
    at: Solution
    bracket: Arc
    test: Test
    error: float
    multiplicity: int
    step: float

    @property
    def critical(self) -> complex:
        return _critical(self.at, self.test)

    def within(self, family: Family) -> Solution | None:
        """The same point in a family whose equations differ slightly."""
        start, end = (settled(a, family) for a in (self.bracket.start, self.bracket.end))
        return _root(Arc(start, end), self.test) if start and end else None


def _critical(at: Solution, test: Test) -> complex:
    return complex(at.values[test.rank].real, abs(at.values[test.rank].imag))


def _changes(a: Solution, b: Solution) -> tuple[int, bool, bool]:
    return abs(a.unstable - b.unstable), (a.flip < 0) != (b.flip < 0), a.sign != b.sign


def crossings(a: Solution, b: Solution) -> list[Crossing]:
    """Those between two neighbours on a branch, in their order."""
    count, flipped, crossed = _changes(a, b)
    if not (count or flipped or crossed):
        return []
    index = min(a.unstable, b.unstable, len(a.values) - 1)
    largest = max(abs(a.growth[index]), abs(b.growth[index]))
    if not (flipped or crossed) and largest < 100 * max(a.blur[index], b.blur[index]):
        return []
    arc = Arc(a, b)
    return _search(arc, arc.length, np.inf, np.inf)


def _search(arc: Arc, step: float, last: float, before: float) -> list[Crossing]:
    """Split the arc until each part holds one point. `last` and `before` are earlier lengths."""
    a, b = arc.start, arc.end
    count, flipped, crossed = _changes(a, b)
    if not (count or flipped or crossed):
        return []
    index = min(a.unstable, b.unstable, len(a.values) - 1)
    rising = (a if a.unstable > b.unstable else b).growth[index : index + count]
    alike = not count or np.ptp(rising) < 1e-5 * rising[0]
    single = alike and not (flipped and (crossed or count % 2 == 0))
    single &= abs(a.spiralling - b.spiralling) in (0, count)
    test = Test("branch" if crossed else "flip" if flipped else "growth", index, a.log)
    if single and arc.length < _BRACKET * step:
        return _located(arc, test, count, step)
    if arc.length < _NARROWEST * step + 1e-9:
        return _inseparable(arc, index, step)
    # Trials stay clear of the point itself, where Newton's method may be singular.
    place, margin = test(a) / (test(a) - test(b) or 1), min(_BRACKET * step / arc.length / 3, 0.2)
    place = float(np.clip(place + (margin if place < 0.5 else -margin), margin, 1 - margin))
    if not single or arc.length > before / 2:
        place = 0.47
    if (middle := arc.corrected(place)) is None:
        raise Lost
    if min(middle.tangent @ (end.tangent * end.weights) for end in (a, b)) < 0.7:
        raise Lost
    parts = Arc(a, middle), Arc(middle, b)
    return [found for part in parts for found in _search(part, step, arc.length, last)]


def _root(arc: Arc, test: Test) -> Solution | None:
    """Where the test is zero on the arc, or close beyond its ends."""
    seen = {0.0: arc.start, 1.0: arc.end}
    if test.name == "branch":  # Its size depends on the plane of the correction.
        seen = {}

    def value(place: float) -> float:
        if place not in seen:
            seen[place] = arc.rough(place)
        return test(seen[place])

    for reach in (0.0, 0.5, 4.0):
        if value(-reach) * value(1 + reach) <= 0:
            try:
                place = brentq(value, -reach, 1 + reach, xtol=1e-9, disp=False)
            except ValueError:
                return None
            return seen[place]
    return None


def _solved(first: Solution, last: Solution, test: Test) -> tuple[Arc, Solution]:
    """The arc between these two, once they have full precision, and the point on it."""
    start, end = settled(first), settled(last)
    if not (start and end and (root := _root(arc := Arc(start, end), test))):
        raise Lost
    return arc, root


def _located(arc: Arc, test: Test, count: int, step: float) -> list[Crossing]:
    """On a mesh, the point is found again on a finer one. Their difference bounds the error."""
    arc, coarse = _solved(arc.start, arc.end, test)
    root = coarse
    if arc.family.meshed:
        arc, root = _solved(arc.start.refined(), arc.end.refined(), test)
    start, end = arc.start, arc.end
    kind, family, ends = "branch", root.family, np.array([test(start), test(end)])
    if test.name != "branch" and (count == 1 or root.complex[test.rank]):
        if (exact := settled(root)) is None:
            raise Lost
        slip = min(1, abs(test(exact)) / np.ptp(ends))
        error = 2 * (abs(exact.q - root.q) + slip * abs(end.q - start.q)).max()
    else:  # Where branches cross, the cubic can be compared with its own only to one side.
        place = 0.25 if abs(ends[0]) > abs(ends[1]) else 0.75
        if (exact := correct(family, arc(place), arc.row)) is None:
            raise Lost
        error = 8 * exact.length(exact.u - arc(place))
    error += abs(coarse.q - root.q).max() + 1e-9 * arc.length + 1e-12
    if abs(test(root)) > 1e-2 * abs(ends).max():
        kind = "jump"
    elif test.name == "flip":
        kind = "period doubling"
    elif test.name == "growth" and count == 1:
        kind = _fold(family)
    elif test.name == "growth" and root.complex[test.rank]:
        kind = "torus" if family.turns else "hopf"
    elif test.name == "growth" and family.turns and _critical(root, test).real < 0:
        kind = "period doubling"
    return [Crossing(kind, root, arc, test, error, max(count, 1), step)]


def _fold(family: Family) -> str:
    return "fold of cycles" if family.cyclic else "fold"


def _inseparable(arc: Arc, index: int, step: float) -> list[Crossing]:
    """What the signs prove of a bracket that holds several points, such as −1 and 1 in a flash."""
    count, flipped, crossed = _changes(arc.start, arc.end)
    at, tests = arc.rough(0.5), {}
    if flipped:
        tests["period doubling"] = Test("flip", index, at.log)
    if crossed or (count + flipped) % 2:
        kind, name = ("branch", "branch") if crossed else (_fold(arc.family), "growth")
        tests[kind] = Test(name, index, at.log)
    pair = int(np.where(at.complex, abs(at.growth), np.inf).argmin())
    if arc.start.spiralling != arc.end.spiralling and abs(at.growth[pair]) < 1e-3 * abs(
        at.values[pair]
    ):
        tests["torus" if arc.family.turns else "hopf"] = Test("growth", pair, at.log)
    error = abs(arc.start.q - arc.end.q).max() + arc.length**2 + 1e-9
    tests = tests or {"jump": Test("growth", index, at.log)}
    return [Crossing(kind, at, arc, test, error, 1, step) for kind, test in tests.items()]
