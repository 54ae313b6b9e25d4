"""One unscented Kalman filter on its way to a target (after Silk et al. 2011).

Its state is the search coordinates, and what it measures again and again is a residual of zero.
"""

import functools
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxinfer import filters
from jaxinfer.dynamics.precision import working_precision
from jaxinfer.tuning.judge import Reading

WIDEST = 0.25  # the farthest that a sigma point goes, in coordinates
_PATIENCE = 5  # steps without progress
_SURE = 0.7  # A point whose misfit is below this, by two standard errors, is worth a check.


class Settings(NamedTuple):
    """See `DesignFilter`."""

    scheme: filters.Unscented = filters.Unscented()
    fading: float = 2.0
    process_noise: float = 0.0
    measurement_noise: float = 0.15
    caution: float = 0.3


class Step(NamedTuple):
    """What a filter believed, and what it saw at its mean."""

    points: np.ndarray
    exponents: np.ndarray
    misfit: float
    steps: float


class Best(NamedTuple):
    """The best point seen, with cautious estimates of its cost and its misfit."""

    point: np.ndarray
    cost: float = np.inf
    misfit: float = np.inf
    stderr: float = 0.0
    steps: float = 0.0


@dataclass(frozen=True, eq=False)
class Seeker:
    """A filter that is asked for its `points` and told their misfits.

    Attributes:
        wanted: The length of run, in steps, that its next points deserve.
        arrival: A point that is worth a check, if the last step found one.
        record, idle: Its cost when it last made progress, and the steps since.
    """

    settings: Settings
    mean: np.ndarray
    factor: np.ndarray
    wanted: float
    best: Best
    arrival: Best | None = None
    path: tuple[Step, ...] = ()
    record: float = np.inf
    idle: int = 0

    @staticmethod
    def at(start: np.ndarray, radius: float, steps: float, settings: Settings) -> "Seeker":
        factor = np.eye(start.size) * min(radius, WIDEST) / settings.scheme.reach(start.size)
        return Seeker(settings, start, factor, steps, Best(start))

    @property
    def stalled(self) -> bool:
        return self.idle >= _PATIENCE

    def points(self) -> np.ndarray:
        offsets = self.settings.scheme.reach(self.mean.size) * self.factor.T
        return self.mean + np.concatenate([np.zeros_like(offsets[:1]), offsets, -offsets])

    def noted(self, reading: Reading, steps: float) -> "Seeker":
        """After seeing `reading` of its first points, but without learning from it."""
        points, costs, misfits = self.points(), reading.cost(2), reading.misfit(2)
        path = (*self.path, Step(points, reading.exponents[0], reading.misfit()[0], steps))
        best, record, idle, i = self.best, self.record, self.idle + 1, costs.argmin()
        fresh = costs[i] < best.cost
        if fresh:
            best = Best(points[i], costs[i], misfits[i], (misfits - reading.misfit())[i] / 2, steps)
        if best.cost < record * (0.85 if best.misfit > 3 else 0.97):
            record, idle = best.cost, 0
        arrived = (fresh and best.misfit <= _SURE) or (idle == _PATIENCE and best.misfit <= 1)
        arrival = best if arrived else None
        return replace(self, path=path, best=best, record=record, idle=idle, arrival=arrival)

    def step(self, reading: Reading, steps: float) -> "Seeker":
        """After learning from `reading` of all its points."""
        new = self.noted(reading, steps)
        if not reading.cost(-2)[0] < 2 * new.best.cost + 1:  # The last step fell off a cliff.
            return replace(new, mean=new.best.point, factor=self.factor / 2)
        residuals, stderr, _ = reading.joint
        defined = np.isfinite(residuals[0])
        typical = np.nanmedian(stderr[:, defined], axis=0)
        return new._updated(_mended(residuals[:, defined]), typical, reading.failed, steps)

    def refuted(self, misfit: float) -> "Seeker":
        """After a check found this misfit at its arrival: longer runs, or none if it was far off."""
        best = self.best._replace(cost=max(misfit, 1), misfit=max(misfit, 1))
        wanted, idle = 2 * self.wanted, self.idle + 2 if misfit < 5 else _PATIENCE
        return replace(self, best=best, wanted=wanted, idle=idle, arrival=None)

    def _updated(
        self, residuals: np.ndarray, stderr: np.ndarray, failed: np.ndarray, steps: float
    ) -> "Seeker":
        scheme, fading, process_noise, measurement_noise, caution = self.settings
        n, error = self.mean.size, float(np.linalg.norm(stderr))
        # Part of the misfit counts as measurement noise, which limits the length of a step.
        noise = np.hypot(stderr, max(caution * np.linalg.norm(residuals[0]), measurement_noise))
        move, factor = _learn(scheme, residuals / noise)
        above, below = residuals[1 : n + 1] - residuals[0], residuals[n + 1 :] - residuals[0]
        slope, bend = ((above + sign * below) / (2 * scheme.reach(n)) for sign in (-1, 1))
        # An axis along which a point fails, or the misfit curves by more than the runs' own
        # scatter explains, is too long to learn from.
        curve = np.sqrt(np.maximum(bend**2 - 6 * (stderr / scheme.reach(n)) ** 2, 0))
        curving = np.linalg.norm(curve / noise, axis=1)
        shrink = np.clip(1 / (fading * np.sqrt(curving + 1e-9)), 0.2, 1)
        shrink[failed[1:].reshape(2, n).any(axis=0)] = 0.3
        widened = np.hstack([fading * (self.factor * shrink) @ factor, process_noise * np.eye(n)])
        axes, lengths, _ = np.linalg.svd(widened, full_matrices=False)
        mean = self.mean + self.factor @ move
        centre = residuals[0] + bend.sum(axis=0) / scheme.reach(n)
        left = float(np.linalg.norm(centre + move @ slope))  # expected at the new mean
        arrived = left < 0.4 and error < 0.35 * (2 * n) ** 0.5 and np.linalg.norm(curve) < 0.7
        aim = max(left / 3, 0.27 * (2 * n) ** 0.5)
        return replace(
            self,
            mean=mean,
            factor=axes * np.minimum(lengths, WIDEST / scheme.reach(n)),
            wanted=max(self.wanted, steps * min((error / aim) ** 2, 8)),
            arrival=Best(mean, left, left, error, steps) if arrived else self.arrival,
        )


def _learn(scheme: filters.Unscented, whitened: np.ndarray) -> filters.Gaussian:
    """The update, along the belief's own axes and in units of its spread."""
    # The points' residuals span no more dimensions than there are points, however many data.
    size = len(whitened)
    square = np.linalg.qr(np.pad(whitened.T, ((0, size), (0, 0))), mode="r").T
    with working_precision(None) as dtype:
        return jax.device_get(_update(scheme, square.astype(dtype)))


@functools.partial(jax.jit, static_argnums=0)
def _update(scheme: filters.Unscented, residuals: jax.Array) -> filters.Gaussian:
    size, unit = len(residuals), jnp.eye(len(residuals), dtype=residuals.dtype)
    belief = filters.Gaussian(0 * unit[0, : size // 2], unit[: size // 2, : size // 2])
    return filters.update(belief, scheme.linearise(residuals), 0 * unit[0], unit)[0]


def _mended(residuals: np.ndarray) -> np.ndarray:
    """Replace each NaN by the mirror image of the opposite point, or else by the centre."""
    centre, outer = residuals[0], residuals[1:]
    opposite = np.roll(outer, len(outer) // 2, axis=0)
    mirrored = np.where(np.isnan(opposite), centre, 2 * centre - opposite)
    return np.vstack([centre, np.where(np.isnan(outer), mirrored, outer)])
