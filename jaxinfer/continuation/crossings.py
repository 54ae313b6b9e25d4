"""The bifurcations within one step: that there are some, where exactly, and of which kinds.

Three things are watched: the number of unstable directions, the sign that a multiplier of −1
changes, and the determinant that vanishes where branches cross. A neutral saddle changes none of
them, and neither does the rounding that makes a nearly vertical branch seem to fold.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from scipy.optimize import brentq

from jaxinfer.continuation.families import Family
from jaxinfer.continuation.flow_cycles import FlowCycle
from jaxinfer.continuation.solutions import Arc, Solution, correct, settled

# As shares of the step: the bracket within which a cubic stands for the branch, and the narrowest.
_BRACKET, _NARROWEST = 1 / 25, 1e-5
_ALIKE = 1e-5  # Growth rates that differ by a smaller share cross together, as under a symmetry.
_ALIGNED = 0.7  # The least cosine between tangents within a step.
JUMP = 1e-2  # A test that stays above this share of its size at the ends has jumped over zero.
_GRAZING = 1e-3  # So near a saddle, a multiplier may jump from one mesh to the next.


class Lost(Exception):
    """The step's ends are not joined by a branch that can be followed."""


class Test(NamedTuple):
    """A number that passes through zero at a point.

    Attributes:
        rank: That of the critical eigenvalue or multiplier.
        log: That of a determinant nearby, by which others are divided to keep them finite.
    """

    name: Literal["branch", "flip", "growth"]
    rank: int
    log: float

    def __call__(self, at: Solution) -> float:
        if self.name == "branch":
            return at.determinant.sign * float(np.exp(min(at.determinant.log - self.log, 300)))
        return at.flip if self.name == "flip" else float(at.growth[self.rank])


@dataclass(eq=False)
class Crossing:
    """A point at which stability changes.

    Attributes:
        kind: As a `Point` has it, or "jump" where stability changes without a bifurcation.
        bracket: A short arc that holds it.
        error: That of the parameter `q`.
        multiplicity: How many real directions turn unstable.
        is_last: Whether the curve that it lies on ends here.
    """

    kind: str
    at: Solution
    bracket: Arc
    test: Test
    error: float
    multiplicity: int = 1
    is_last: bool = False

    @property
    def critical(self) -> complex:
        """The value that crosses, and of a pair the upper one."""
        value = self.at.values[self.test.rank]
        return complex(value.real, abs(value.imag))

    @property
    def is_hub(self) -> bool:
        """Whether a symmetry makes many branches meet here."""
        return self.kind == "branch" and self.multiplicity > 1

    def within(self, family: Family) -> Solution | None:
        """The same point in a family whose equations differ slightly."""
        start, end = (settled(a, family) for a in (self.bracket.start, self.bracket.end))
        return _root(Arc(start, end), self.test) if start and end else None


class _Changes(NamedTuple):
    """What differs between two solutions."""

    turned: int  # How many directions have changed their stability,
    rank: int  # and the first of them.
    flipped: bool
    crossed: bool

    @staticmethod
    def between(a: Solution, b: Solution) -> "_Changes":
        return _Changes(
            turned=abs(a.unstable - b.unstable),
            rank=min(a.unstable, b.unstable, len(a.values) - 1),
            flipped=(a.flip < 0) != (b.flip < 0),
            crossed=a.determinant.sign != b.determinant.sign,
        )

    @property
    def any(self) -> bool:
        return bool(self.turned or self.flipped or self.crossed)


def crossings(arc: Arc) -> list[Crossing]:
    """Those within a step along a branch, in their order."""
    changes, ends = _Changes.between(arc.start, arc.end), (arc.start, arc.end)
    if not changes.any:
        return []
    growth = max(abs(end.growth[changes.rank]) for end in ends)
    is_noise = growth < 100 * max(end.noise[changes.rank] for end in ends)
    if is_noise and not (changes.flipped or changes.crossed):
        return []
    return _search(arc, arc.length, np.inf, np.inf)


def _search(arc: Arc, step: float, last: float, before: float) -> list[Crossing]:
    """Split the arc until each part holds one point. `last` and `before` are earlier lengths."""
    a, b = arc.start, arc.end
    if not (changes := _Changes.between(a, b)).any:
        return []
    single = _is_one_point(a, b, changes)
    test = Test(
        "branch" if changes.crossed else "flip" if changes.flipped else "growth",
        changes.rank,
        a.determinant.log,
    )
    if single and arc.length < _BRACKET * step:
        return [_located(arc, test, changes.turned)]
    if arc.length < _NARROWEST * step + 1e-9:
        return _inseparable(arc, changes)
    if single and arc.length <= before / 2:
        # The secant's trial stays clear of the point, where Newton's method may be singular.
        place, margin = test(a) / (test(a) - test(b) or 1), _BRACKET * step / arc.length / 3
        margin = min(margin, 0.2)
        place = float(np.clip(place + (margin if place < 0.5 else -margin), margin, 1 - margin))
    else:  # Bisect, but off the middle, where a symmetric step has its point.
        place = 0.47
    middle = arc.corrected(place)
    if middle is None or min(middle.tangent @ a.normal, middle.tangent @ b.normal) < _ALIGNED:
        raise Lost
    parts = Arc(a, middle), Arc(middle, b)
    return [found for part in parts for found in _search(part, step, arc.length, last)]


def _is_one_point(a: Solution, b: Solution, changes: _Changes) -> bool:
    """Whether a single bifurcation can explain all the changes."""
    turned, rank, flipped, crossed = changes
    rising = (a if a.unstable > b.unstable else b).growth[rank : rank + turned]
    together = not turned or np.ptp(rising) < _ALIKE * rising[0]
    all_real_or_all_complex = abs(a.spiralling - b.spiralling) in (0, turned)
    more_than_a_flip = flipped and (crossed or turned % 2 == 0)
    return together and all_real_or_all_complex and not more_than_a_flip


def _root(arc: Arc, test: Test) -> Solution | None:
    """Where the test is zero on the arc, or close beyond its ends."""
    # The determinants of the ends were taken on other planes, so their sizes do not compare.
    seen = {} if test.name == "branch" else {0.0: arc.start, 1.0: arc.end}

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


def _located(arc: Arc, test: Test, turned: int) -> Crossing:
    """On a mesh, the point is found again on a finer one. Their difference bounds the error."""
    arc, coarse = _solved(arc.start, arc.end, test)
    root = coarse
    if arc.family.meshed:
        arc, root = _solved(arc.start.refined(), arc.end.refined(), test)
    error = _cubic_error(arc, root, test, turned) + abs(coarse.q - root.q).max()
    error += 1e-9 * arc.length + 1e-12
    return Crossing(_kind(arc, root, test, turned), root, arc, test, error, max(turned, 1))


def _cubic_error(arc: Arc, root: Solution, test: Test, turned: int) -> float:
    """How far `q` may be off since the root lies on the arc, and not on the branch itself."""
    first, last = test(arc.start), test(arc.end)
    if test.name != "branch" and (turned == 1 or root.complex[test.rank]):
        if (exact := settled(root)) is None:
            raise Lost
        share = min(1, abs(test(exact)) / np.ptp([first, last]))
        return 2 * (abs(exact.q - root.q) + share * abs(arc.end.q - arc.start.q)).max()
    # Where branches cross, the cubic can be compared with its own only to one side.
    guess = arc(0.25 if abs(first) > abs(last) else 0.75)
    if (exact := correct(root.family, guess, arc.normal)) is None:
        raise Lost
    return 8 * exact.length(exact.u - guess)


def _kind(arc: Arc, root: Solution, test: Test, turned: int) -> str:
    if abs(test(root)) > JUMP * max(abs(test(arc.start)), abs(test(arc.end))):
        return "jump"
    if test.name != "growth":
        return "branch" if test.name == "branch" else "period doubling"
    if turned == 1:
        return _fold(root.family)
    if root.complex[test.rank]:
        return _spiral(root.family)
    # Several real values cross at once, and the signs that they change have cancelled.
    return "period doubling" if root.family.turns and root.values[test.rank].real < 0 else "branch"


def _fold(family: Family) -> str:
    return "fold of cycles" if family.cyclic else "fold"


def _spiral(family: Family) -> str:
    return "torus" if family.turns else "hopf"


def _inseparable(arc: Arc, changes: _Changes) -> list[Crossing]:
    """What the signs prove of a bracket that is too narrow to split, and holds several points."""
    at, (turned, rank, flipped, crossed) = arc.rough(0.5), changes
    if (
        isinstance(cycle := arc.family, FlowCycle)
        and cycle.free
        and cycle.passage(at.u).miss < _GRAZING
    ):
        return []
    log, tests = at.determinant.log, {}
    if flipped:
        tests["period doubling"] = Test("flip", rank, log)
    if crossed:
        tests["branch"] = Test("branch", rank, log)
    elif (turned + flipped) % 2:
        tests[_fold(arc.family)] = Test("growth", rank, log)
    pair = int(np.where(at.complex, abs(at.growth), np.inf).argmin())
    pair_is_critical = abs(at.growth[pair]) < 1e-3 * abs(at.values[pair])
    if arc.start.spiralling != arc.end.spiralling and pair_is_critical:
        tests[_spiral(arc.family)] = Test("growth", pair, log)
    error = abs(arc.start.q - arc.end.q).max() + arc.length**2 + 1e-9
    tests = tests or {"jump": Test("growth", rank, log)}
    return [Crossing(kind, at, arc, test, error, 1) for kind, test in tests.items()]
