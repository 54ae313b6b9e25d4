"""Generations of points that close in on a region which is too thin for a screen to hit."""

from collections.abc import Iterator

import numpy as np

from jaxinfer.tuning.judge import Distances, Judge
from jaxinfer.tuning.routes import way_to_chaos

_GENERATIONS, _PATIENCE = 60, 4  # The most of them, and the most in a row without progress.
_MOVES = np.log([0.02, 0.7])  # The range of distances from a parent, in coordinates.


def generations(
    judge: Judge, points: np.ndarray, size: int, steps: float
) -> Iterator[tuple[np.ndarray, Distances]]:
    """Points with their distances: those given, then `size` at a time around the best so far.

    Points on target are no parents, since the search goes on only if their checks have failed.
    """
    random, unknowns, kept = judge.random, judge.box.size, size // 4
    parents, scores = np.empty((0, unknowns)), np.empty((0, 2))
    record, idle = np.full(2, np.inf), 0
    for _ in range(_GENERATIONS):
        runs = judge.runs(judge.box.flat(points), steps)
        distances = judge.read(runs)
        yield points, distances
        way = way_to_chaos(runs) if judge.needs_chaos else np.zeros(len(points))
        usable = (way < np.inf) & (distances.misfit() > 1) & ~distances.failed
        usable &= ~distances.unsettled
        parents = np.vstack([parents, points[usable]])
        scores = np.vstack([scores, np.column_stack([way, distances.cost()])[usable]])
        best = np.lexsort(scores.T[::-1])[:kept]
        parents, scores = parents[best], scores[best]
        if not len(parents):
            return
        # The middle parent shows the progress: on the way, or once that is level, in its cost.
        way, cost = middle = scores[len(scores) // 2]
        gained = way < record[0] - 0.02 or (way == record[0] and cost < 0.9 * record[1])
        record, idle = (middle, 0) if gained else (record, idle + 1)
        if idle == _PATIENCE:
            return
        moves = random.normal(size=(size, unknowns)) * np.exp(random.uniform(*_MOVES, (size, 1)))
        points = judge.box.folded(random.choice(parents, size) + moves / unknowns**0.5)
