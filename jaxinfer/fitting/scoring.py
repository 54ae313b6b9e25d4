"""Fisher scoring within trust regions and bounds, from many starts side by side."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jaxinfer.fitting.parameters import Limits
from jaxinfer.numerics.least_squares import Box, Matrix, Vector, trusted_steps

_STEEPEST_FALL = 30  # The factor by which a variance may fall in one step.
_GOOD, _POOR = 0.6, 0.2  # What a step gained, as a share of what was predicted.
_FLAT = 1e-9  # The damping that keeps a step out of flat directions, beside a diagonal of ones.
_WIDEST = 8  # Radius.
_LAP = 50  # Evaluations over which a climb's pace is judged.
_FAR, _WORTH = 2, 0.1  # The least change of a logarithm, and the least gain, for a leap.

Vectors = Float[np.ndarray, "vectors unknowns"]


class Score(NamedTuple):
    """A log-likelihood, and what it says about the unknowns. Many have one more, first axis."""

    value: Any
    gradient: Vector
    information: Matrix  # Fisher's
    scatter: Matrix  # the sum of outer products of each step's gradient

    @property
    def finite(self) -> Any:
        matrices = np.isfinite(self.information) & np.isfinite(self.scatter)
        return np.isfinite(self.value) & np.isfinite(self.gradient).all(-1) & matrices.all((-2, -1))

    def chosen(self, index: Any) -> "Score":
        return Score._make(field[index] for field in self)

    def through(self, slopes: np.ndarray) -> "Score":
        """In other coordinates, by each of which the present one has this derivative."""
        both = slopes[..., None] * slopes[..., None, :]
        return Score(
            self.value, self.gradient * slopes, self.information * both, self.scatter * both
        )


class Effort(NamedTuple):
    """A climb ends once a step promises less than `tolerance` of log-posterior.

    It starts with this `radius`, and gives up after so many `evaluations`. A radius of 1 lets an
    unknown change by about its own size. It also gives up if it is set to end so far `behind`
    the best of its company.
    """

    tolerance: float = 0.005
    radius: float = 0.5
    evaluations: int = 100
    behind: float = np.inf


THOROUGH = Effort()


class Optimum(NamedTuple):
    vector: Vector
    score: Score
    converged: bool

    @property
    def value(self) -> float:
        return self.score.value if self.score.finite else -np.inf


def newton_step(score: Score, vector: Vector, limits: Limits) -> tuple[Vector, float]:
    """The best step of the quadratic model within the limits, and its gain."""
    roots = np.sqrt(np.diag(score.information))
    units = np.divide(1, roots, np.zeros_like(roots), where=roots > 0)
    room = Box(_least(vector, limits.low, limits) - vector, limits.high - vector)
    box = Box(*(np.where(units > 0, side, 0)[None] * roots for side in room))
    gradient, information = score.through(units)[1:3]
    damped = information + _FLAT * np.eye(len(vector))
    step, gain, _ = trusted_steps(gradient[None], damped[None], box, np.array([np.inf]))
    return step[0] * units, gain[0]


def _least(vectors: np.ndarray, low: np.ndarray, limits: Limits) -> np.ndarray:
    return np.where(limits.squared, np.maximum(low, vectors / _STEEPEST_FALL), low)


def _off_plateaus(score: Score, room: Box) -> Vectors:
    """For logarithms: the changes that lead close to where the data want each, if that is far.

    The logarithm of a rate that is far too small has no slope to speak of. But the model is then
    linear in the rate itself, or in its inverse if it is far too large.
    """
    newton = score.gradient / np.einsum("vii->vi", score.information)
    change = np.clip(np.sign(newton) * np.log1p(abs(newton)), *room)
    worth = (abs(change) > _FAR) & (newton * score.gradient > _WORTH)
    return np.where(worth, change - np.sign(change), 0)


@np.errstate(all="ignore")  # A start that fails has NaNs, and stays where it is.
def maximise(
    evaluate: Callable[[Vectors], Score],
    starts: Vectors,
    limits: Limits,
    effort: Effort,
    count: int,
    logarithms: Bool[np.ndarray, "unknowns"] | bool = False,
    report: Callable[[int], None] = lambda ended: None,
) -> list[Optimum]:
    """Climb from each start. One call of `evaluate` serves all that are still on their way.

    Args:
        limits: Their bounds may have a row for each start.
        count: That of the measurements.
        logarithms: The entries that are logarithms, for which 1 is a large change.
        report: Told how many climbs have just ended.
    """
    low, high = (np.broadcast_to(a, starts.shape) for a in (limits.low, limits.high))
    vectors = np.clip(starts, low, high)
    score = Score._make(np.array(field, float) for field in evaluate(vectors))
    going, converged = np.flatnonzero(score.finite), np.zeros(len(starts), bool)
    radius, finest = np.full(len(starts), float(effort.radius)), np.full(starts.shape, np.inf)
    walled = np.zeros(len(starts), bool)  # Whether the last step led to a failure.
    steepens = ~walled  # Whether it gained more than was promised, as at a plateau's edge.
    earlier = score.value.copy()
    may_leap = ~walled  # Until a leap has failed.
    report(len(starts) - len(going))
    for left in range(effort.evaluations, -1, -1):
        here, old = vectors[going], score.chosen(going)
        # This change of an unknown moves each measurement by about its noise.
        felt = np.sqrt(count / np.einsum("vii->vi", old.information))
        finest[going] = np.fmin(finest[going], felt)
        sizes = np.where(limits.squared, 0, abs(starts[going])).clip(abs(here))
        units = np.maximum(np.fmin(sizes, 1e3 * felt), finest[going] / 10)
        units = np.where(limits.squared, 100 * np.maximum(here, felt), units)
        units = np.where(logarithms, 1, np.where(np.isfinite(units + felt), units, 0))
        room = _least(here, low[going], limits) - here, high[going] - here
        scaled = old.through(units)
        box = Box(*(np.where(units > 0, side / units, 0) for side in room))
        step, gain, inside = trusted_steps(scaled.gradient, scaled.information, box, radius[going])

        at_top = (gain < effort.tolerance) & (inside | (radius[going] >= 1) & ~steepens[going])
        ended = at_top | ~(gain > 1e-3 * effort.tolerance)
        converged[going] = at_top | (ended & ~walled[going] & np.isfinite(gain))
        leaps = np.where(logarithms, _off_plateaus(old, Box(*room)), 0)
        leaping = ended & may_leap[going] & leaps.any(axis=1)
        step[leaping], ended[leaping], inside[leaping] = leaps[leaping], False, False
        if left % _LAP == 0 and left < effort.evaluations:
            # A climb gives up if it has stalled, or would stay behind at its present pace.
            pace, best = old.value - earlier[going], score.value[score.finite].max(initial=-np.inf)
            ended |= (pace < effort.tolerance) | (
                old.value + pace * left / _LAP < best - effort.behind
            )
            earlier = score.value.copy()
        report(int(ended.sum()) if left else len(going))
        if ended.all() or not left:
            break
        going, here, step, gain, units, inside, leaping = (
            a[~ended] for a in (going, here, step, gain, units, inside, leaping)
        )
        moved = np.clip(here + step * units, low[going], high[going])
        new = evaluate(moved)
        rise = np.where(new.finite, new.value - score.value[going], -np.inf)
        # Near the top, the slopes at both ends tell the rise better than two rounded values do.
        by_slopes = np.sum((score.gradient[going] + new.gradient) * (moved - here), axis=1) / 2
        rise = np.where(inside & (gain < 1) & new.finite, np.clip(by_slopes, rise, rise + 1), rise)
        taken, length = rise > 0, np.linalg.norm(step, axis=1)
        # A variance that soars gains far less than a parabola would, and is right all the same.
        soared = taken & np.any(limits.squared & (moved > 2 * here), axis=1)
        wider = np.clip(2 * length * (rise > _GOOD * gain), radius[going], _WIDEST)
        radius[going] = np.where((rise > _POOR * gain) | soared, wider, length / 4)
        vectors[going[taken]], walled[going] = moved[taken], ~new.finite
        radius[going[leaping]], may_leap[going[leaping & ~taken]] = 1, False
        steepens[going] = rise > 1.1 * gain
        for kept, found in zip(score, new, strict=True):
            kept[going[taken]] = found[taken]
    return [Optimum(vectors[i], score.chosen(i), bool(converged[i])) for i in range(len(starts))]
