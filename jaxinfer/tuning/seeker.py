"""One unscented Kalman filter on its way to a target (after Silk et al. 2011).

Its state is the search coordinates, and what it measures again and again is a residual of zero.
Precise runs are long. So once the sigma points show the way to the target, it holds on to their
gain and simulates its mean alone, for as long as that goes as the gain predicts.
"""

import functools
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxinfer import filters
from jaxinfer.dynamics.precision import working_precision
from jaxinfer.tuning.descent import Descent
from jaxinfer.tuning.judge import SHORTEST_CHECK, Distances
from jaxinfer.tuning.planes import Plane

WIDEST = 0.25  # the farthest that a sigma point goes, in coordinates
SHORTEST = 1 << 9  # steps of a run
EXACT = 0.01  # An error, in tolerances, below which a run counts as exact.
_SURE = 0.7  # A point whose misfit is below this, by two standard errors, is worth a check.
_UNSETTLED = 1e6  # added to the cost of a run that did not settle, so that any other is better
_PRECISE = 0.6  # the standard error, in tolerances, of the last run before a check


class Settings(NamedTuple):
    """See `DesignFilter`."""

    scheme: filters.Unscented = filters.Unscented()
    fading: float = 2.0
    process_noise: float = 0.0
    measurement_noise: float = 0.15
    caution: float = 0.3
    descent: Descent | None = None  # It moves the mean, in place of the filter's gain.


class Step(NamedTuple):
    """What a filter believed, and what it saw at its mean."""

    points: np.ndarray  # all its sigma points, even if only the mean was simulated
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

    @property
    def check_steps(self) -> float:
        """Enough for an error of 0.17 tolerances, or for less precision if it is a clear miss."""
        aim = max(0.17, (self.misfit - 2 * self.stderr) / 10)
        return self.steps * max(2, 1.5 * (self.stderr / aim) ** 2)  # Finer steps are shorter.


class Hold(NamedTuple):
    """A gain (unknowns × residuals), the last misfit and error, and the sigma points' runs.

    `plane` is what those showed, and `residual` the last one, if the gain led on from there.
    """

    gain: np.ndarray
    size: float
    error: float
    first_error: float
    first_steps: float
    plane: Plane
    residual: Any


@dataclass(frozen=True, eq=False)
class Seeker:
    """A filter that is asked for its `points` and told their misfits.

    Attributes:
        wanted: The length of run, in steps, that its next points deserve.
        arrival: A point that is worth a check, if the last step found one.
        record, idle: Its cost when it last made progress, and the steps since.
        memory: The state of an optimiser.
    """

    settings: Settings
    mean: np.ndarray
    factor: np.ndarray
    wanted: float
    best: Best
    arrival: Best | None = None
    path: tuple[Step, ...] = ()
    record: float = np.inf
    idle: float = 0
    hold: Hold | None = None
    memory: Any = None
    patience = 7  # Steps without progress, after which it has stalled.

    @staticmethod
    def at(start: np.ndarray, radius: float, steps: float, settings: Settings) -> "Seeker":
        factor = np.eye(start.size) * min(radius, WIDEST) / settings.scheme.reach(start.size)
        return Seeker(settings, start, factor, steps, Best(start))

    @property
    def stalled(self) -> bool:
        return self.idle >= self.patience

    @property
    def rounds(self) -> int:
        """How often a run of its next points may be repeated until it settles."""
        return 3 if self.hold else 1

    @property
    def regular(self) -> bool:
        """Whether its last run may have been on a cycle."""
        return bool(self.path) and not self.path[-1].exponents[:1].sum() > 0

    def sigma_points(self) -> np.ndarray:
        offsets = self.settings.scheme.reach(self.mean.size) * self.factor.T
        return self.mean + np.concatenate([np.zeros_like(offsets[:1]), offsets, -offsets])

    def points(self) -> np.ndarray:
        """What is to be simulated next."""
        return self.mean[None] if self.hold else self.sigma_points()

    def noted(self, distances: Distances, steps: float) -> "Seeker":
        """After seeing `distances` of its first points, but without learning from it."""
        points, costs = self.sigma_points(), distances.cost(2) + _UNSETTLED * distances.unsettled
        costs = costs[:1] if distances.foreseen else costs
        plain, misfits = distances.misfit(), distances.misfit(2)
        path = (*self.path, Step(points, distances.exponents[0], plain[0], steps))
        best, record, i = self.best, self.record, costs.argmin()
        # Holding is cheap, and runs that do not settle are dear.
        idle = self.idle + (0.5 if self.hold else 2.5 if distances.unsettled.mean() > 0.5 else 1)
        if fresh := costs[i] < best.cost:
            misfit, stderr = misfits[i], (misfits[i] - plain[i]) / 2
            if distances.unsettled[i]:
                misfit, stderr = costs[i], 0
            best = Best(points[i], costs[i], misfit, stderr, steps)
        if best.cost < record * (0.85 if best.misfit > 3 else 0.97):
            record, idle = best.cost, 0
        arrived = (fresh and best.misfit <= _SURE) or (idle >= self.patience and best.misfit <= 1)
        arrival = best if arrived else None
        return replace(self, path=path, best=best, record=record, idle=idle, arrival=arrival)

    def step(self, distances: Distances, steps: float) -> "Seeker":
        """After learning from `distances` of its points."""
        new = self.noted(distances, steps)
        if self.hold:
            return new._corrected(self.hold, distances, steps)
        odd, costs = _odd(distances), distances.cost(-2)
        centre = np.median(costs) if odd[0] else costs[0]
        if (distances.cost() == distances.cost()[0]).all() and not odd[0]:
            # Nothing shows a way, so it looks ever farther, and then gives up.
            room = WIDEST / np.abs(self.sigma_points() - self.mean).max()
            idle = self.idle if room > 1.01 else self.patience
            return replace(new, idle=idle, factor=self.factor * min(room, 2))
        if not centre < 2 * new.best.cost + 1:  # The last step fell off a cliff.
            return replace(new, mean=new.best.point, factor=self.factor / 2)
        return new._updated(distances, odd, steps)

    def refuted(self, point: np.ndarray, distances: Distances) -> "Seeker":
        """After `point` failed a check with these distances. A near miss is worth more steps."""
        misfit = max(distances.misfit(2)[0], 1.1)
        best = self.best._replace(cost=max(misfit, self.best.cost), misfit=misfit)
        idle = min(self.idle + 1, self.patience - 2) if misfit < 5 else self.patience
        new = replace(self, mean=point, best=best, idle=idle, arrival=None)
        if self.hold:
            return replace(
                new._corrected(self.hold, distances, 0), wanted=self.wanted, arrival=None
            )
        return replace(new, wanted=2 * self.wanted)

    def _moved(self, move: np.ndarray, plane: Plane) -> "Seeker":
        """By the filter's `move`, or by an optimiser on the plane, for as far as that is known."""
        if self.settings.descent is None:
            return replace(self, mean=self.mean + move)
        reach = min(3 * np.abs(self.sigma_points() - self.mean).max(), WIDEST)
        mean, memory = self.settings.descent(self.mean, plane, reach, self.memory)
        return replace(self, mean=mean, memory=memory)

    def _corrected(self, hold: Hold, distances: Distances, steps: float) -> "Seeker":
        size = distances.cost()[0]
        residual, stderr, _ = (np.nan_to_num(part[0]) for part in distances.joint)
        error = float(np.linalg.norm(stderr))
        if distances.unsettled[0] or not size < max(0.6 * hold.size + error, 2 * hold.error, 0.5):
            # The gain misled. Sigma points take over again, and see more clearly.
            near = size < 2 * hold.size + 2 * hold.error and not distances.unsettled[0]
            point, factor = (self.mean, self.factor) if near else (self.best.point, self.factor / 2)
            wanted = _next_length(hold.first_steps, hold.first_error, max(size / 3, 0.7))
            return replace(self, mean=point, factor=factor, wanted=wanted, hold=None)
        if error < EXACT and hold.residual is not None:  # Broyden's update of the gain
            change = residual - hold.residual
            miss = self.mean - self.path[-2].points[0] - hold.gain @ change
            hold = hold._replace(
                gain=hold.gain + np.outer(miss, change) / (change @ change + EXACT)
            )
        hold = hold._replace(residual=residual)
        residual = residual * size**2 / (size**2 + error**2 + 1e-12)
        new = self._moved(-hold.gain @ residual, hold.plane._replace(residual=residual))
        if steps > 3 * self.path[-2].steps > 1e5 and error > max(0.8 * hold.error, 1.3 * _PRECISE):
            # The error is the integration's, which only the finer steps of a check can lower.
            arrival = Best(new.mean, size, size, 0, steps) if size < 1 else None
            return replace(self, idle=self.patience, arrival=arrival)
        arrived = size < 0.55 and error < 1.3 * _PRECISE
        return replace(
            new,
            wanted=_next_length(steps, error, max(size / 3, _PRECISE)),
            hold=hold._replace(size=size, error=error),
            arrival=self.arrival or (Best(new.mean, size, size, error, steps) if arrived else None),
        )

    def _updated(self, distances: Distances, odd: np.ndarray, steps: float) -> "Seeker":
        scheme, fading, process_noise, measurement_noise, caution, _ = self.settings
        n, reach = self.mean.size, scheme.reach(self.mean.size)
        residuals, stderr, _ = distances.joint.where(~odd)
        defined = np.isfinite(residuals[odd.argmin()])
        residuals, stderr = _mended(np.where(defined, residuals, 0)), np.where(defined, stderr, 0)
        stderr = np.nanmedian(stderr[~odd], axis=0)
        error = float(np.linalg.norm(stderr))
        # Part of the misfit counts as measurement noise, which limits the length of a step.
        noise = np.hypot(stderr, max(caution * np.linalg.norm(residuals[0]), measurement_noise))
        move, factor = _learn(scheme, residuals / noise)
        above, below = residuals[1 : n + 1] - residuals[0], residuals[n + 1 :] - residuals[0]
        slope, bend = (above - below) / (2 * reach), (above + below) / (2 * reach)
        # An axis along which a point fails, or the misfit curves by more than the runs' own
        # scatter explains, is too long to learn from.
        curve = np.sqrt(np.maximum(bend**2 - 6 * (stderr / reach) ** 2, 0))
        curving = np.linalg.norm(curve / noise, axis=1)
        shrink = np.clip(1 / (fading * np.sqrt(curving + 1e-9)), 0.2, 1)
        shrink = np.minimum(shrink, np.where(odd[1:].reshape(2, n).any(axis=0), 1 / fading, 1))
        shrink[distances.failed[1:].reshape(2, n).any(axis=0)] = 0.3
        widened = np.hstack([fading * (self.factor * shrink) @ factor, process_noise * np.eye(n)])
        axes, lengths, _ = np.linalg.svd(widened, full_matrices=False)
        left = float(np.linalg.norm(residuals[0] + bend.sum(axis=0) / reach + move @ slope))
        rough, size = float(np.linalg.norm(curve)), float(np.linalg.norm(residuals[0]))
        wanted = _next_length(steps, error, max(left / 3, size / 8, rough / 2, 1))
        misfits = np.where(odd | distances.unsettled, np.inf, distances.misfit())
        misfits[1:] += np.inf if distances.foreseen else 0
        if (distances.unsettled & ~odd).any():  # Some orbits never settle, however long they run.
            wanted, misfits[:] = max(steps, min(wanted, SHORTEST_CHECK / 2)), np.inf
        smooth = left < max(error, 0.5) and rough < max(2 * error, 1) and misfits.min() < np.inf
        # Certified runs are exact, so their slopes serve for as long as the misfit falls.
        smooth |= error < EXACT and left < size / 2 and misfits.min() < np.inf
        # Where the misfit is rough, a sigma point that may be on target is the better guess.
        lucky = not smooth and misfits.min() < 0.6 + error / 2
        inverse = np.linalg.pinv(self.factor)
        blur = np.outer(stderr, np.linalg.norm(inverse, axis=0)) / reach / 2**0.5
        plane = Plane(residuals[0], slope.T @ inverse, blur)
        new = self._moved(self.factor @ move, plane)
        mean = self.sigma_points()[misfits.argmin()] if lucky else new.mean
        new = replace(
            new, mean=mean, factor=axes * np.minimum(lengths, WIDEST / reach), wanted=wanted
        )
        if not (smooth or lucky):
            return new
        gain = self.factor @ factor @ factor.T @ (slope / noise**2)
        size = 0 if lucky else size
        hold = Hold(gain, size, error, error, steps, plane, None if lucky else residuals[0])
        return replace(new, hold=hold, wanted=_next_length(steps, error, max(size / 12, _PRECISE)))


def _next_length(steps: float, error: float, aim: float) -> float:
    """The next run's length, on the way from this standard error to `aim`."""
    return max(steps * float(np.clip((error / aim) ** 2, 0.3, 3.5)), min(steps, SHORTEST))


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


def _odd(distances: Distances) -> np.ndarray:
    """The few points that say nothing of the slope: failed, unsettled, or in a window of chaos."""
    cost, odd = distances.cost(), distances.failed | distances.unsettled
    if (chaotic := distances.chaotic & ~odd).any():
        odd = odd | (~chaotic & (cost > np.median(cost[chaotic])))
    return odd if odd.mean() < 0.7 else distances.failed


def _mended(residuals: np.ndarray) -> np.ndarray:
    """Replace each NaN by the mirror image of the opposite point, or else by the centre."""
    centre, outer = residuals[0], residuals[1:]
    opposite = np.roll(outer, len(outer) // 2, axis=0)
    if np.isnan(centre).any():
        middles = np.ma.masked_invalid((outer + opposite) / 2)
        centre = np.ma.median(middles, axis=0).filled(np.nanmedian(outer, axis=0))
    mirrored = np.where(np.isnan(opposite), centre, 2 * centre - opposite)
    return np.vstack([centre, np.where(np.isnan(outer), mirrored, outer)])
