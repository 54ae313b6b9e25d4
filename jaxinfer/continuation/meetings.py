"""The points of codimension two within one step along a curve: where other curves meet it."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy.optimize import brentq

from jaxinfer.continuation.critical import PAIRS, Critical
from jaxinfer.continuation.crossings import JUMP, Crossing, Lost, Test
from jaxinfer.continuation.solutions import Arc, Solution, correct
from jaxinfer.continuation.switching import Oscillation

_CLEAR = 0.02  # The share of a step that is kept from a pole of the Lyapunov coefficient.
_ERROR = 1e-9  # That of Newton's method, and of the search along the step.


def meetings(arc: Arc) -> list[Crossing]:
    """In their order. Where a critical pair turns real the curve ends, so that point is last."""
    return [point for _, point in sorted(_Search(arc), key=lambda found: found[0])]


def oscillation(at: Solution) -> Oscillation:
    """The mode that is critical all along a curve of Hopf points."""
    assert isinstance(at.family, Critical)
    return Oscillation.at(at, abs(at.family.twist(at.values)) ** 0.5)


class _Search:
    """It yields each point with its place in the step."""

    def __init__(self, arc: Arc) -> None:
        assert isinstance(arc.family, Critical)
        self.arc, self.family, self._seen = arc, arc.family, {0.0: arc.start, 1.0: arc.end}

    def __iter__(self) -> Iterator[tuple[float, Crossing]]:
        family, start, end, last = self.family, self.arc.start, self.arc.end, 1.0
        if family.kind in PAIRS and not family.twist(end.values) > 0:
            if (place := self._zero(lambda at: family.twist(at.values), 0, 1)) is None:
                raise Lost
            _, point = self._point("resonance" if family.turns else "bogdanov-takens", place)
            yield place, replace(point, is_last=True)
            last = place * (1 - _CLEAR)
        # At a cusp the parameters stand still, and then turn back.
        if family.kind.startswith("fold") and not family.meshed:
            heading = family.q(start.tangent)
            place = self._zero(lambda at: family.q(at.tangent) @ heading, 0, 1)
            if place is not None and self._stands_still(place):
                yield self._point("cusp", place)
        if family.turns:
            return
        poles = list(self._further_modes(last))
        yield from poles
        if family.kind == "hopf":
            cuts = [-_CLEAR, *sorted(place for place, _ in poles), last + _CLEAR]
            for low, high in pairwise(cuts):
                yield from self._bautin(low + _CLEAR, min(high - _CLEAR, last))

    def _at(self, place: float) -> Solution:
        """Where branches cross, the arc's own point has to serve."""
        if place not in self._seen:
            arc = self.arc
            self._seen[place] = correct(self.family, arc(place), arc.normal) or arc.rough(place)
        return self._seen[place]

    def _zero(self, test: Callable[[Solution], float], low: float, high: float) -> float | None:
        """Where the test passes through zero, and not through a pole or a jump."""
        first, last = test(self._at(low)), test(self._at(high))
        if not (low < high and np.sign(first) * np.sign(last) < 0):
            return None
        try:
            place = brentq(lambda place: test(self._at(place)), low, high, xtol=_ERROR, disp=False)
        except ValueError:
            raise Lost from None
        return place if abs(test(self._at(place))) < JUMP * max(abs(first), abs(last)) else None

    def _point(
        self, kind: str, place: float, rank: int = 0, error: float = 0.0
    ) -> tuple[float, Crossing]:
        at, arc = self._at(place), self.arc
        crossed = arc.start.determinant.sign != arc.end.determinant.sign
        error += _ERROR if at.effort else arc.length**4 + _ERROR
        return place, Crossing(
            kind, at, arc, Test("branch" if crossed else "growth", rank, 0), error
        )

    def _stands_still(self, place: float) -> bool:
        here, *ends = (abs(self.family.q(self._at(one).tangent)).max() for one in (place, 0, 1))
        return bool(here + 1e-7 < JUMP * max(ends))

    def _further_modes(self, last: float) -> Iterator[tuple[float, Crossing]]:
        """Those that turn unstable beside the critical one."""
        rank, stop = sorted(self._at(place).unstable for place in (0, last))
        while rank < stop:
            place = self._zero(lambda at, rank=rank: at.growth[rank], 0, last)  # type: ignore[misc]
            pair = place is not None and bool(abs(self._at(place).values[rank].imag) > 0)
            if place is not None:
                zeros = (self.family.kind == "fold") + (not pair)
                yield self._point(
                    ("double hopf", "zero-hopf", "bogdanov-takens")[zeros], place, rank
                )
            rank += 1 + pair

    def _bautin(self, low: float, high: float) -> Iterator[tuple[float, Crossing]]:
        if not low < high:
            return
        (first, doubt), (last, other) = (
            oscillation(self._at(end)).lyapunov() for end in (low, high)
        )
        if first * last < 0 and max(abs(first) - 10 * doubt, abs(last) - 10 * other) > 0:
            place = self._zero(lambda at: oscillation(at).lyapunov()[0], low, high)
            if place is not None:
                doubt = oscillation(self._at(place)).lyapunov()[1]
                error = doubt / abs(first - last) * (high - low) * self.arc.length
                yield self._point("bautin", place, error=error)
