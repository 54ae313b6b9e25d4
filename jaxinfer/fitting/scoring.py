"""Fisher scoring within bounds, damped as by Levenberg and Marquardt."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import lsq_linear

from jaxinfer.fitting.parameters import Limits
from jaxinfer.fitting.passes import Score

LEAST_DAMPING = 1e-10


class Optimum(NamedTuple):
    vector: np.ndarray
    score: Score
    converged: bool

    @property
    def value(self) -> float:
        return self.score.value if finite(self.score) else -np.inf


def newton_step(
    score: Score, vector: np.ndarray, limits: Limits, scales: np.ndarray, damping: float
) -> tuple[np.ndarray, float]:
    """The best step of the quadratic model, and its gain. No variance falls over 30-fold."""
    low = np.where(limits.squared, np.maximum(limits.low, vector / 30), limits.low)
    free, step = (scales > 0) & (low < limits.high), np.zeros_like(vector)
    if free.any():
        s = scales[free]
        values, axes = np.linalg.eigh(score.information[free][:, free] / np.outer(s, s))
        roots = np.sqrt(np.maximum(values, 0) + damping)
        target = axes.T @ (score.gradient[free] / s) / roots
        box = ((low - vector)[free] * s, (limits.high - vector)[free] * s)
        step[free] = lsq_linear(roots[:, None] * axes.T, target, box, "bvls").x / s
    return step, score.gradient @ step - step @ score.information @ step / 2


def maximise(
    evaluate: Callable[[np.ndarray], Score],
    vector: np.ndarray,
    limits: Limits,
    tolerance: float,
    damping: float,
    evaluations: int,
) -> Optimum:
    """Climb until a step promises less than `tolerance` of log-posterior."""
    vector = np.clip(vector, limits.low, limits.high)
    score = evaluate(vector)
    scales = np.zeros_like(vector)
    for _ in range(evaluations if finite(score) else 0):
        # A parameter keeps its largest scale, or it would escape the damping where it stops acting.
        scales = np.maximum(
            np.sqrt(np.diag(score.information)), np.where(limits.squared, 0, scales)
        )
        promise = newton_step(score, vector, limits, scales, LEAST_DAMPING)[1]
        if promise < tolerance:
            return Optimum(vector, score, True)
        step, gain = newton_step(score, vector, limits, scales, damping)
        moved = np.clip(vector + step, limits.low, limits.high)
        trial = evaluate(moved)
        ratio = -1.0
        if finite(trial) and gain > 0:
            rise = trial.value - score.value
            if promise < 1:  # Near the top, slopes tell the rise better than rounded values do.
                rise = max(rise, min((score.gradient + trial.gradient) @ step / 2, rise + 1))
            ratio = rise / gain
        if ratio > 0:
            vector, score = moved, trial
        if ratio > 0.5:
            damping = max(damping / 10, LEAST_DAMPING)
        elif ratio < 0.1:
            damping = max(8 * damping, 1e-4)
        if damping > 1e8:
            break
    return Optimum(vector, score, False)


def finite(score: Score) -> bool:
    return all(np.isfinite(field).all() for field in score)
