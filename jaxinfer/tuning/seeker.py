"""One unscented Kalman filter on its way to a target (after Silk et al. 2011).

Its state is the search coordinates, and what it measures again and again is a residual of zero.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxinfer import filters
from jaxinfer.dynamics.precision import working_precision
from jaxinfer.tuning.targets import Misfit

_SCHEME = filters.Unscented()
_FADING = 2.0  # Process noise: each step widens the belief by this factor.
_CAUTION = 0.3  # This share of the misfit counts as measurement noise, which limits a step.
_WIDEST = 0.25  # the farthest that a sigma point goes, in coordinates
_PATIENCE = 5  # steps without progress


class Step(NamedTuple):
    """What a filter believed, and what it saw at its mean."""

    points: np.ndarray
    exponents: np.ndarray
    misfit: float
    steps: float


@jax.jit
def _learn(residuals: jax.Array, noise: jax.Array) -> tuple[filters.Gaussian, filters.Linearised]:
    """The update, along the belief's own axes and in units of its spread."""
    n, expected = len(residuals) // 2, _SCHEME.linearise(residuals)
    belief = filters.Gaussian(jnp.zeros(n, noise.dtype), jnp.eye(n, dtype=noise.dtype))
    return filters.update(belief, expected, jnp.zeros_like(noise), jnp.diag(noise))[0], expected


class Seeker:
    """A filter that is asked for its `points` and told their misfits.

    Attributes:
        best, closest: The best point seen, and a cautious estimate of its misfit.
        wanted: The length of run, in steps, that its next points deserve.
        stderr: The standard error of a point in its last step.
        arrived: Whether its mean is worth a check.
    """

    def __init__(self, start: np.ndarray, radius: float, steps: float) -> None:
        self._reach = _SCHEME.reach(start.size)
        self.mean, self.factor = start, np.eye(start.size) * min(radius, _WIDEST) / self._reach
        self.best, self.closest = start, np.inf
        self.wanted, self.stderr, self.arrived = steps, 0.0, False
        self.path: list[Step] = []
        self._record, self._idle = np.inf, 0

    @property
    def stalled(self) -> bool:
        return self._idle >= _PATIENCE

    def points(self) -> np.ndarray:
        offsets = self._reach * self.factor.T
        return self.mean + np.concatenate([np.zeros_like(offsets[:1]), offsets, -offsets])

    def step(self, misfit: Misfit, exponents: np.ndarray, steps: float) -> None:
        points, cautious = self.points(), misfit.distance(2)
        self.path.append(Step(points, exponents[0], misfit.distance()[0], steps))
        self.arrived = False
        self._idle += 1
        if cautious.min() < self.closest:
            self.best, self.closest = points[cautious.argmin()], cautious.min()
        if self.closest < 0.8 * self._record:
            self._record, self._idle = self.closest, 0
        if not misfit.distance(-2)[0] < 2 * self.closest + 1:
            self.mean, self.factor = self.best, self.factor / 2  # The last step fell off a cliff.
            return
        failed = np.isinf(cautious)
        stderr = np.median(misfit.stderr[~failed], axis=0)
        self.stderr = float(np.linalg.norm(stderr))
        left = self._update(_mended(misfit.residual, failed), stderr, failed)
        aim = max(left / 3, 0.27 * np.sqrt(len(points) - 1))
        self.wanted = max(self.wanted, steps * min((self.stderr / aim) ** 2, 8))

    def _update(self, residuals: np.ndarray, stderr: np.ndarray, failed: np.ndarray) -> float:
        """Learn from the sigma points. Returns the misfit that is expected at the new mean."""
        n = self.mean.size
        noise = np.hypot(stderr, _CAUTION * max(float(np.linalg.norm(residuals[0])), 0.5))
        with working_precision(None) as dtype:
            learnt, expected = jax.device_get(_learn(residuals.astype(dtype), noise.astype(dtype)))
        # An axis along which a point fails, or the misfit curves by more than the runs' own
        # scatter explains, is too long to learn from.
        bend = np.sqrt(np.maximum(expected.bend**2 - 6 / n * stderr[:, None] ** 2, 0))
        curving = np.linalg.norm(bend / noise[:, None], axis=0)
        shrink = np.clip(1 / (_FADING * np.sqrt(curving + 1e-9)), 0.2, 1)
        shrink[failed[1:].reshape(2, n).any(axis=0)] = 0.3
        self.mean = self.mean + self.factor @ learnt.mean
        axes, lengths, _ = np.linalg.svd(_FADING * (self.factor * shrink) @ learnt.factor)
        self.factor = axes * np.minimum(lengths, _WIDEST / self._reach)
        left = float(np.linalg.norm(expected.mean + expected.slope @ learnt.mean))
        self.arrived = (
            left < 0.4 and self.stderr < 0.35 * (2 * n) ** 0.5 and np.linalg.norm(bend) < 0.7
        )
        return left


def _mended(residuals: np.ndarray, failed: np.ndarray) -> np.ndarray:
    """Replace each failed point by the mirror image of its opposite, or else by the centre."""
    opposite = np.roll(residuals[1:], len(residuals) // 2, axis=0)
    mirrored = np.where(np.isnan(opposite), residuals[0], 2 * residuals[0] - opposite)
    return np.vstack([residuals[0], np.where(failed[1:, None], mirrored, residuals[1:])])
