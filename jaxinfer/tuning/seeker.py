"""One unscented Kalman filter on its way to a target (after Silk et al. 2011).

Its state is the search coordinates, and what it measures again and again is a residual of zero.
Residuals, misfits and their errors all count in the targets' tolerances.

Precise runs are long. So once the sigma points show the way to the target, the filter *holds* their
gain and simulates its mean alone, for as long as the misfit falls as that gain predicts.
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxinfer import filters
from jaxinfer.tuning.descent import Descent
from jaxinfer.tuning.judge import NEAR_MISS, Distances
from jaxinfer.tuning.planes import Plane
from jaxinfer.tuning.survey import Survey, outliers, updated_belief

if TYPE_CHECKING:
    from optax import OptState

WIDEST = 0.25  # The farthest that a sigma point goes, in coordinates.
SHORTEST = 1 << 9  # Steps of a run.
EXACT = 0.01  # A run with a smaller error counts as exact.
_SURE = 0.7  # A point whose misfit is below this, by two standard errors, is worth a check.
_ARRIVED = 0.55  # So is the next point of a hold, once a precise run has a smaller misfit.
_PRECISE = 0.6  # The error that the last run before a check aims for.
_CHECK_ERROR = 0.17  # The error that a check aims for.
_UNSETTLED = 1e6  # Added to the cost of a run that did not settle, so that any other is better.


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

    points: Float[np.ndarray, "points unknowns"]  # All sigma points, even if only the mean ran.
    exponents: Float[np.ndarray, " k"]
    misfit: float
    steps: float


class Best(NamedTuple):
    """The best point seen, with cautious estimates of its cost and its misfit."""

    point: Float[np.ndarray, " unknowns"]
    cost: float = np.inf
    misfit: float = np.inf
    stderr: float = 0.0
    steps: float = 0.0

    @property
    def check_steps(self) -> float:
        """The length of its check. A clear miss needs less precision."""
        aim = max(_CHECK_ERROR, (self.misfit - 2 * self.stderr) / 10)
        # A check's steps are finer, so it takes about 1.5 times as many for the same time.
        return self.steps * max(2, 1.5 * (self.stderr / aim) ** 2)


class Hold(NamedTuple):
    """What a filter keeps of its last sigma points while it simulates only its mean.

    Attributes:
        survey_error, survey_steps: The error and the length of the runs at those points.
        size, error: The size of the latest residual, and its error.
        residual: That residual, if the gain led from there to the present mean.
    """

    gain: Float[np.ndarray, "unknowns residuals"]
    plane: Plane
    survey_error: float
    survey_steps: float
    size: float
    error: float
    residual: Float[np.ndarray, " residuals"] | None

    def after(self, move: np.ndarray, residual: np.ndarray, error: float) -> "Hold":
        """Once `move` has led to `residual`. An exact run corrects the gain by Broyden's rule."""
        if not error < EXACT or self.residual is None:
            return self._replace(residual=residual)
        change = residual - self.residual
        correction = np.outer(move - self.gain @ change, change) / (change @ change + EXACT)
        return self._replace(gain=self.gain + correction, residual=residual)


@dataclass(frozen=True, eq=False)
class Seeker:
    """A filter that is asked for its `points` and told their misfits.

    Attributes:
        mean, factor: Its belief. The covariance is `factor @ factor.T`.
        wanted: The length of run, in steps, that its next points deserve.
        arrival: A point that is worth a check, if the last step found one.
        record, idle: Its cost when it last made progress, and the steps since.
        memory: The state of an optimiser.
    """

    settings: Settings
    mean: Float[np.ndarray, " unknowns"]
    factor: Float[np.ndarray, "unknowns unknowns"]
    wanted: float
    best: Best
    arrival: Best | None = None
    path: tuple[Step, ...] = ()
    record: float = np.inf
    idle: float = 0
    hold: Hold | None = None
    memory: "OptState | None" = None
    patience = 7  # Steps without progress, after which it has stalled.

    @staticmethod
    def at(start: np.ndarray, radius: float, steps: float, settings: Settings) -> "Seeker":
        """A new filter whose sigma points lie at this `radius`."""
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

    @property
    def _reach(self) -> float:
        """How many standard deviations the sigma points lie from the mean."""
        return self.settings.scheme.reach(self.mean.size)

    def sigma_points(self) -> Float[np.ndarray, "points unknowns"]:
        offsets = self._reach * self.factor.T
        return self.mean + np.concatenate([np.zeros_like(offsets[:1]), offsets, -offsets])

    def points(self) -> Float[np.ndarray, "members unknowns"]:
        """What is to be simulated next."""
        return self.mean[None] if self.hold else self.sigma_points()

    def noted(self, distances: Distances, steps: float) -> "Seeker":
        """With these runs in its path and its best point, but with the same belief."""
        points, costs = self.sigma_points(), distances.cost(2) + _UNSETTLED * distances.unsettled
        costs = costs[:1] if distances.foreseen else costs
        misfits, cautious = distances.misfit(), distances.misfit(2)
        path = (*self.path, Step(points, distances.exponents[0], misfits[0], steps))
        best, i = self.best, costs.argmin()
        improved = costs[i] < best.cost
        if improved and distances.unsettled[i]:
            best = Best(points[i], costs[i], costs[i], 0, steps)
        elif improved:
            best = Best(points[i], costs[i], cautious[i], (cautious[i] - misfits[i]) / 2, steps)
        # A step of a hold is cheap, so it uses up less patience.
        record, idle = self.record, self.idle + (0.5 if self.hold else 1)
        # Far from the target, only a large gain counts as progress.
        if best.cost < record * (0.85 if best.misfit > 3 else 0.97):
            record, idle = best.cost, 0
        last_chance = idle >= self.patience and best.misfit <= 1
        arrival = best if last_chance or (improved and best.misfit <= _SURE) else None
        return replace(self, path=path, best=best, record=record, idle=idle, arrival=arrival)

    def step(self, distances: Distances, steps: float) -> "Seeker":
        """After learning from `distances` of its points."""
        new = self.noted(distances, steps)
        if self.hold:
            return new._corrected(self.hold, distances, steps)
        odd, costs = outliers(distances), distances.cost(-2)
        cost_here = np.median(costs) if odd[0] else costs[0]
        if not cost_here < 2 * new.best.cost + 1:  # The last move made things much worse.
            return new._retreated()
        return new._updated(distances, steps)

    def refuted(self, point: np.ndarray, distances: Distances) -> "Seeker":
        """After `point` failed a check with these distances. A near miss is worth more steps."""
        misfit = max(distances.misfit(2)[0], 1.1)
        best = self.best._replace(cost=max(misfit, self.best.cost), misfit=misfit)
        idle = min(self.idle + 1, self.patience - 2) if misfit < NEAR_MISS else self.patience
        return replace(
            self, mean=point, wanted=2 * self.wanted, best=best, idle=idle, arrival=None, hold=None
        )

    def _retreated(self) -> "Seeker":
        """Back at its best point, with a narrower belief."""
        return replace(self, mean=self.best.point, factor=self.factor / 2)

    def _moved(self, move: np.ndarray, plane: Plane) -> "Seeker":
        """By the filter's `move`, or by an optimiser on the plane, for as far as that is known."""
        if self.settings.descent is None:
            return replace(self, mean=self.mean + move)
        reach = min(3 * np.abs(self.sigma_points() - self.mean).max(), WIDEST)
        mean, memory = self.settings.descent(self.mean, plane, reach, self.memory)
        return replace(self, mean=mean, memory=memory)

    def _corrected(self, hold: Hold, distances: Distances, steps: float) -> "Seeker":
        """After a run at its mean alone: moved by the held gain, unless that has misled it."""
        size, unsettled = distances.cost()[0], distances.unsettled[0]
        residual, stderr, _ = (np.nan_to_num(part[0]) for part in distances.joint)
        error = float(np.linalg.norm(stderr))
        if unsettled or not size < max(0.6 * hold.size + error, 2 * hold.error, 0.5):
            # Sigma points take over again, with runs that are precise enough for this misfit.
            wanted = _next_length(hold.survey_steps, hold.survey_error, max(size / 3, 0.7))
            still_near = size < 2 * hold.size + 2 * hold.error and not unsettled
            return replace(self if still_near else self._retreated(), wanted=wanted, hold=None)
        hold = hold.after(self.mean - self.path[-2].points[0], residual, error)
        # The part of the residual that may be chance is not followed.
        residual = residual * size**2 / (size**2 + error**2 + 1e-12)
        new = self._moved(-hold.gain @ residual, hold.plane._replace(residual=residual))
        arrived = size < _ARRIVED and error < 1.3 * _PRECISE
        return replace(
            new,
            wanted=_next_length(steps, error, max(size / 3, _PRECISE)),
            hold=hold._replace(size=size, error=error),
            arrival=self.arrival or (Best(new.mean, size, size, error, steps) if arrived else None),
        )

    def _updated(self, distances: Distances, steps: float) -> "Seeker":
        """After runs at its sigma points: a Kalman update, and a hold if the way is clear."""
        settings, reach = self.settings, self._reach
        survey = Survey.of(distances, reach)
        centre = survey.residuals[0]
        size, error, roughness = (
            float(np.linalg.norm(a)) for a in (centre, survey.stderr, survey.curve)
        )
        # Part of the misfit counts as measurement noise, which limits the length of a step.
        noise = np.hypot(survey.stderr, max(settings.caution * size, settings.measurement_noise))
        move, narrowing = updated_belief(settings.scheme, survey.residuals / noise)
        expected = centre + survey.bend.sum(axis=0) / reach + move @ survey.slope
        left = float(np.linalg.norm(expected))  # The misfit that the move should leave.

        inverse = np.linalg.pinv(self.factor)
        slope_stderr = np.outer(survey.stderr, np.linalg.norm(inverse, axis=0)) / reach / 2**0.5
        plane = Plane(centre, survey.slope.T @ inverse, slope_stderr)
        new = replace(
            self._moved(self.factor @ move, plane),
            factor=self._next_factor(survey, distances, noise, narrowing),
            wanted=_next_length(steps, error, max(left / 3, size / 8, roughness / 2, 1)),
        )
        misfits = np.where(survey.outliers | distances.unsettled, np.inf, distances.misfit())
        misfits = misfits[:1] if distances.foreseen else misfits
        smooth = left < max(error, 0.5) and roughness < max(2 * error, 1)
        # Certified runs are exact, so their slopes serve for as long as the misfit falls.
        smooth |= error < EXACT and left < size / 2
        residual: np.ndarray | None = centre
        if not (smooth and misfits.min() < np.inf):
            if not misfits.min() < 0.6 + error / 2:
                return new
            # Where the misfit is rough, a sigma point that may be on target is the better guess.
            new = replace(new, mean=self.sigma_points()[misfits.argmin()])
            size, residual = 0, None
        gain = self.factor @ narrowing @ narrowing.T @ (survey.slope / noise**2)
        hold = Hold(gain, plane, error, steps, size, error, residual)
        return replace(new, hold=hold, wanted=_next_length(steps, error, max(size / 12, _PRECISE)))

    def _next_factor(
        self, survey: Survey, distances: Distances, noise: np.ndarray, narrowing: np.ndarray
    ) -> Float[np.ndarray, "unknowns unknowns"]:
        """The factor after the update's `narrowing`, and after fading.

        An axis is too long to learn from if the misfit curves along it, or if one of its two points
        failed. It shrinks. One with an outlier only stops fading.
        """
        fading, n = self.settings.fading, self.mean.size
        curving = np.linalg.norm(survey.curve / noise, axis=1)
        shrink = np.clip(1 / (fading * np.sqrt(curving + 1e-9)), 0.2, 1)
        with_outlier = survey.outliers[1:].reshape(2, n).any(axis=0)
        shrink = np.minimum(shrink, np.where(with_outlier, 1 / fading, 1))
        shrink[distances.failed[1:].reshape(2, n).any(axis=0)] = 0.3
        faded = fading * (self.factor * shrink) @ narrowing
        widened = np.hstack([faded, self.settings.process_noise * np.eye(n)])
        axes, lengths, _ = np.linalg.svd(widened, full_matrices=False)
        return axes * np.minimum(lengths, WIDEST / self._reach)


def _next_length(steps: float, error: float, aim: float) -> float:
    """The next run's length, on the way from this standard error to `aim`."""
    return max(steps * float(np.clip((error / aim) ** 2, 0.3, 3.5)), min(steps, SHORTEST))
