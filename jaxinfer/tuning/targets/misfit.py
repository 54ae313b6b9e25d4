"""What a target is: a function from simulated candidates to distances in tolerances."""

import copy
from abc import ABC, abstractmethod
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float

from jaxinfer.dynamics import System
from jaxinfer.dynamics.checks import positive
from jaxinfer.tuning.runs import Runs

MARGIN = 0.05  # How far inside a limit the search aims, as a share of that limit.


class Misfit(NamedTuple):
    """Signed distances from one condition, and their standard errors.

    The unit is the tolerance: a member meets the condition if its residual's norm is at most 1.
    `level` is the quantity itself in that unit, which still varies where the residual is flat.
    """

    residual: Float[np.ndarray, "members numbers"]
    stderr: Float[np.ndarray, "members numbers"]
    level: Float[np.ndarray, "members numbers"]

    def distance(self, errors: float = 0) -> np.ndarray:
        """The residual's norm plus so many standard errors."""
        size, error = (np.linalg.norm(part, axis=-1) for part in (self.residual, self.stderr))
        return size + errors * error

    def where(self, defined: np.ndarray) -> "Misfit":
        """NaN for the other members."""
        return Misfit(*(np.where(defined[:, None], part, np.nan) for part in self))


class Target(ABC):
    """A behaviour. `3 * target` weighs it more where a list of targets cannot all be met.

    Attributes:
        precision: The relative error of the integration that it can bear.
        flat: Whether it holds equally in a whole region.
    """

    precision, weight, flat = 0.01, 1.0, False

    @property
    def growing(self) -> int:
        """How many positive exponents an attractor needs to meet it."""
        return 0

    def __mul__(self, weight: float) -> Self:
        weighted = copy.copy(self)
        weighted.weight = self.weight * positive("a target's weight", weight)
        return weighted

    __rmul__ = __mul__

    @abstractmethod
    def leading(self, system: System) -> int:
        """How many exponents it reads. Raises if it makes no sense for `system`."""

    @abstractmethod
    def misfits(self, runs: Runs) -> list[Misfit]:
        """How far each member is from each condition. NaN where a condition is not defined."""


def within(value: np.ndarray, stderr: np.ndarray, low: float, high: float, margin: float) -> Misfit:
    """The condition low ≤ value ≤ high, whose residual is zero from `margin` inside each end."""

    def residual(value: np.ndarray) -> np.ndarray:
        return (value - np.minimum(np.maximum(value, low + margin), high - margin)) / margin

    # Only the part of an error that reaches towards an end counts.
    worst = np.maximum(*(np.abs(residual(value + sign * 2 * stderr)) for sign in (-1, 1)))
    parts = residual(value), (worst - np.abs(residual(value))) / 2, value / margin
    return Misfit(*(part[:, None] for part in parts))
