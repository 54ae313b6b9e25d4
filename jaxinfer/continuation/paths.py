"""Branches as they were followed, and an atlas of their steps, so that none is taken twice."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxinfer.continuation.solutions import Arc, Solution
from jaxinfer.continuation.stepping import Track

_CANDIDATES = 6  # The nearest arcs, on which an orbit is looked for.


class Note(NamedTuple):
    """Something that is known to be missing, and where."""

    text: str
    q: np.ndarray


@dataclass(eq=False)
class Path:
    """A branch's solutions in order, and why it ends at its first and at its last."""

    nodes: list[Solution]
    ends: tuple[str, str]

    @staticmethod
    def through(start: Solution, follow: Callable[[Solution], Track]) -> "Path":
        """The branch both ways, unless it closes."""
        ahead = follow(start)
        if ahead.end == "closed":
            return Path(ahead.nodes, ("closed", "closed"))
        back = follow(start.reversed())
        return Path(back.nodes[:0:-1] + ahead.nodes, (back.end, ahead.end))


def _beside(
    ends: Float[np.ndarray, "chords 2 entries"], signature: Float[np.ndarray, "entries"]
) -> Float[np.ndarray, "chords"]:
    """The distance of a signature from each chord, as a share of that chord's length."""
    chords, gaps = ends[:, 1] - ends[:, 0], signature - ends[:, 0]
    squares = np.vecdot(chords, chords)
    gaps -= (np.vecdot(gaps, chords) / squares).clip(0, 1)[:, None] * chords
    return np.sqrt(np.vecdot(gaps, gaps) / squares)


class Atlas:
    """The steps that have been taken along branches of one kind."""

    def __init__(self) -> None:
        self._arcs: list[Arc] = []
        self._chords = np.zeros(0)  # The signatures of each arc's two ends.
        self._gaps: list[tuple[np.ndarray, np.ndarray]] = []

    def add(self, arcs: list[Arc]) -> None:
        chords = [[arc.start.signature, arc.end.signature] for arc in arcs]
        self._arcs, self._chords = self._arcs + arcs, np.array([*self._chords, *chords])

    def bridge(self, point: Solution, nearest: Solution) -> None:
        """Cover the gap between a point and a branch that leaves it, where no step was taken."""
        self._gaps.append((point.signature, nearest.signature))

    def holds(self, signature: np.ndarray) -> bool:
        if self._gaps and (_beside(np.array(self._gaps), signature) < 0.2).any():
            return True
        if not self._arcs:
            return False
        distances = _beside(self._chords, signature)
        nearest = np.argsort(distances)[:_CANDIDATES]
        if distances[nearest[0]] < 1e-9:
            return True
        return any(self._arcs[i].meets(signature) for i in nearest if distances[i] < 0.3)

    def spanning(self, q: float) -> list[tuple[Arc, float]]:
        """The arcs that pass this value of the first parameter, and roughly where they do."""
        if not self._arcs:
            return []
        first, last = self._chords[:, :, 0].T
        places = (q - first) / (last - first)
        return [(self._arcs[i], places[i]) for i in np.flatnonzero(abs(places - 0.5) <= 0.5)]
