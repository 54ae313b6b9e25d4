"""Nonlinear least squares, and Fisher scoring, by the method of Levenberg and Marquardt.

A problem gives its normal equations and not its residuals, so that it can add them up from any
amount of data.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np
from jaxtyping import Float
from scipy.linalg.lapack import dposv

Vector = Float[np.ndarray, "unknowns"]
Matrix = Float[np.ndarray, "unknowns unknowns"]

LEAST_DAMPING, MOST_DAMPING = 1e-10, 1e8
_DAMPING_AFTER_FAILURE = 1e-4  # At least. Any less would hardly shorten the next step.
_GOOD, _POOR = 0.5, 0.1  # What a step gained, as a share of what was predicted.


class Quadratic(Protocol):
    """A function to maximise, near one point. For residuals r with Jacobian J: −r²/2, −Jᵀr, JᵀJ."""

    @property
    def value(self) -> float: ...
    @property
    def gradient(self) -> Vector: ...
    @property
    def information(self) -> Matrix: ...


Point = TypeVar("Point", bound=Quadratic)


class Squares(NamedTuple):
    """The `Quadratic` of a plain sum of squares."""

    value: float
    gradient: Vector
    information: Matrix

    @classmethod
    def of(
        cls, residuals: Float[np.ndarray, "rows"], jacobian: Float[np.ndarray, "rows unknowns"]
    ) -> "Squares":
        return cls(-residuals @ residuals / 2, -residuals @ jacobian, jacobian.T @ jacobian)


class Box(NamedTuple):
    """Bounds on the unknowns."""

    low: Vector
    high: Vector


def damped_step(point: Quadratic, scales: Vector, damping: float) -> tuple[Vector, float]:
    """The best step that pays `damping` × |`scales` × step|² / 2, and its predicted gain."""
    gradient, information = point.gradient, point.information
    matrix = information.copy()
    matrix[np.diag_indices_from(matrix)] += damping * scales**2
    _, step, failed = dposv(matrix.T, gradient, overwrite_a=True)
    if failed:  # Rounding has outweighed the damping.
        step = np.zeros_like(gradient)
    return step, gradient @ step - step @ information @ step / 2


def trusted_steps(
    gradients: Float[np.ndarray, "problems unknowns"],
    informations: Float[np.ndarray, "problems unknowns unknowns"],
    room: Box,
    radii: Float[np.ndarray, "problems"],
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For many quadratic models: the best step within a box and a ball, and its gain.

    The third result says whether the ball was wide enough not to matter. A step goes towards the
    best point until it meets a bound, and goes on from there with that unknown held.
    """
    steps, inside = np.zeros_like(gradients), np.zeros(len(radii), bool)
    held = np.where(gradients > 0, room.high <= 0, room.low >= 0)
    going = np.flatnonzero(np.isfinite(informations).all((1, 2)))
    for _ in range(gradients.shape[1] + 1):
        if not len(going):
            break
        free, step, matrix = ~held[going], steps[going], informations[going]
        fixed = np.where(free, 0, step)
        pull = (gradients[going] - np.einsum("pij,pj->pi", matrix, fixed)) * free
        left = np.sqrt(
            np.maximum(radii[going] ** 2 - np.sum(fixed**2, 1), 1e-4 * radii[going] ** 2)
        )
        best, inside[going] = _in_ball(pull, matrix * free[:, None] * free[..., None], left)
        way = np.where(free, best - step, 0)
        ahead = np.where(way > 0, room.high[going], room.low[going]) - step
        shares = np.divide(ahead, way, np.full_like(way, np.inf), where=way != 0)
        share = shares.min(1, keepdims=True).clip(0, 1)
        steps[going], held[going] = step + share * way, ~free | (shares <= share)
        going = going[share[:, 0] < 1]
    bend = np.einsum("pij,pj->pi", informations, steps)
    return steps, np.sum((gradients - bend / 2) * steps, axis=1), inside


def _in_ball(pull: np.ndarray, matrix: np.ndarray, radius: np.ndarray) -> tuple[np.ndarray, ...]:
    """Newton's method finds the damping, since 1 / length is nearly linear in it."""
    values, axes = np.linalg.eigh(matrix)
    values = np.maximum(values, 1e-14 * values[:, -1:] + 1e-100)
    pull, radius = np.einsum("pji,pj->pi", axes, pull), radius[:, None]
    damping = np.max(abs(pull) / radius - values, axis=1, keepdims=True).clip(0)
    for _ in range(12):
        step = pull / (values + damping)
        length = np.linalg.norm(step, axis=1, keepdims=True)
        if np.all(length < 1.05 * radius):
            break
        slope = np.sum(step**2 / (values + damping), axis=1, keepdims=True) + 1e-300
        damping += (length / radius - 1).clip(0) * length**2 / slope
    return np.einsum("pij,pj->pi", axes, step), damping[:, 0] == 0


@dataclass
class Ascent(Generic[Point]):
    """A climb under way. Its user calls `attempt`, and decides when to stop.

    Where `evaluate` fails it gives a value of −∞ or NaN. It may put off computing the derivatives,
    which are not needed at a point that is rejected.

    Attributes:
        vector, point: The best unknowns so far, and what `evaluate` gave for them.
        relief, penalty: The factors by which the damping falls after a good step, and rises after a
            poor one.
    """

    evaluate: Callable[[Vector], Point]
    vector: Vector
    point: Point
    damping: float
    relief: float = 10
    penalty: float = 8

    @property
    def stuck(self) -> bool:
        return self.damping > MOST_DAMPING

    def attempt(self, scales: Vector) -> bool:
        """Try a `damped_step`, and say whether it was taken."""
        step, gain = damped_step(self.point, scales, self.damping)
        moved = self.vector + step
        trial = self.evaluate(moved)
        rise = trial.value - self.point.value
        taken = bool(gain > 0 and rise > 0)
        if taken:
            self.vector, self.point = moved, trial
        if taken and rise > _GOOD * gain:
            self.damping = max(self.damping / self.relief, LEAST_DAMPING)
        elif not taken or rise < _POOR * gain:
            self.damping = max(self.damping * self.penalty, _DAMPING_AFTER_FAILURE)
        return taken
