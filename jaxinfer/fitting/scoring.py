"""Fisher scoring of a fit's unknowns, some of which are bounded or are variances."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxinfer.fitting.parameters import Limits
from jaxinfer.fitting.passes import Score
from jaxinfer.numerics.least_squares import LEAST_DAMPING, Ascent, Box, Vector, damped_step

_STEEPEST_FALL = 30  # The factor by which a variance may fall in one step.


class Effort(NamedTuple):
    """A climb ends once a step promises less than `tolerance` of log-posterior.

    It starts with this `damping`, and gives up after so many `evaluations`.
    """

    tolerance: float = 0.005
    damping: float = 1e-6
    evaluations: int = 100


THOROUGH = Effort()


class Optimum(NamedTuple):
    vector: Vector
    score: Score
    converged: bool

    @property
    def value(self) -> float:
        return self.score.value if self.score.finite else -np.inf


def newton_step(
    score: Score, vector: Vector, limits: Limits, scales: Vector, damping: float
) -> tuple[Vector, float]:
    """The best step of the quadratic model within the limits, and its gain."""
    return damped_step(score, vector, scales, damping, _box(vector, limits))


def _box(vector: Vector, limits: Limits) -> Box:
    least = np.maximum(limits.low, vector / _STEEPEST_FALL)
    return Box(np.where(limits.squared, least, limits.low), limits.high)


def maximise(
    evaluate: Callable[[Vector], Score], vector: Vector, limits: Limits, effort: Effort
) -> Optimum:
    def checked(vector: Vector) -> Score:
        score = evaluate(vector)
        return score if score.finite else score._replace(value=-np.inf)

    vector = np.clip(vector, limits.low, limits.high)
    if not (score := evaluate(vector)).finite:
        return Optimum(vector, score, False)
    ascent, scales = Ascent(checked, vector, score, effort.damping), np.zeros_like(vector)
    for _ in range(effort.evaluations):
        # A parameter keeps its largest scale, or it would escape the damping where it stops acting.
        earlier = np.where(limits.squared, 0, scales)
        scales = np.maximum(np.sqrt(np.diag(ascent.point.information)), earlier)
        _, promise = newton_step(ascent.point, ascent.vector, limits, scales, LEAST_DAMPING)
        if promise < effort.tolerance:
            return Optimum(ascent.vector, ascent.point, True)
        ascent.attempt(scales, _box(ascent.vector, limits), near_top=promise < 1)
        if ascent.stuck:
            break
    return Optimum(ascent.vector, ascent.point, False)
