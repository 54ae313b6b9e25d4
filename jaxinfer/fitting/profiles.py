"""95% intervals: from the curvature where the likelihood is quadratic, else from its profile."""

from collections.abc import Generator
from typing import Any, NamedTuple, Protocol

import numpy as np

from jaxinfer.fitting import scoring
from jaxinfer.fitting.parameters import Limits
from jaxinfer.fitting.scoring import Effort, Optimum, Vectors
from jaxinfer.fitting.uncertainty import Curvature
from jaxinfer.numerics.intervals import Z95, exact_student_widening

FEW = 100  # measurements, below which no likelihood is taken to be quadratic
RESTARTS = 3  # from better optima that profiles come upon
MOST_ENDS = 64  # that are profiled, the least quadratic first
FAR = 1000  # times the quadratic reach, past which an interval counts as open
# How far the likelihood's fall at an interval's end is from that of the parabola, as a share of it.
# Below the first the other end is not checked, and above the second the profile is followed.
_PARABOLIC, _NOT_PARABOLIC = 0.05, 0.25
_AT_END = 0.05  # the error of an end, as a share of its distance
_HIGHER = 0.1  # of log-likelihood, by which a new optimum has to be better
_CLIFF = 2  # the root of a fall, in units of that at an interval's end
_MOST_STRIDES = 24
_ALONG_PROFILE = Effort(tolerance=0.02, evaluations=15)


End = tuple[int, int]  # Of an interval: 0 for the lower or 1 for the upper, and the entry.
# It asks for climbs from a point with one entry held, and gives a distance.
Walk = Generator[tuple[np.ndarray, int], Optimum, float]


class Terrain(Protocol):
    """A log-posterior of so many measurements, which takes many vectors at once."""

    @property
    def limits(self) -> Limits: ...
    @property
    def count(self) -> int: ...
    @property
    def logarithms(self) -> np.ndarray: ...
    def heights(self, vectors: Vectors) -> np.ndarray: ...
    def climbs(self, starts: Vectors, effort: Effort, limits: Limits) -> list[Optimum]: ...


class Higher(Exception):
    """A profile led to a better optimum, which is the argument."""


def reaches(
    problem: Terrain,
    optimum: Optimum,
    curvature: Curvature,
    entries: np.ndarray,
    rivals: list[np.ndarray],
    weight: float | None,
    may_restart: bool,
) -> np.ndarray:
    """How far the intervals of these `entries` reach below and above the optimum (2 × vector).

    Other optima that are as likely as an interval's end lie within it, unless they only differ in
    signs.

    Args:
        weight: The measurements that tell the size of the noise, unless that is known.
        may_restart: Whether a better optimum raises `Higher`.
    """
    vector, limits = optimum.vector, problem.limits
    quantile, drop = Z95, Z95**2 / 2
    if weight is not None:  # With an unknown noise, this is the F test of linear regression.
        freedom = curvature.freedom
        ratio = (Z95 * exact_student_widening(freedom)) ** 2 / freedom
        quantile, drop = (weight * ratio) ** 0.5, weight * np.log1p(ratio) / 2
    found = np.tile(quantile * np.sqrt(np.diag(curvature.inverse)), (2, 1))
    room = np.array([vector - limits.low, limits.high - vector])
    sides = [(side, entry) for entry in entries for side in (0, 1)]
    misses = dict.fromkeys(sides, np.inf)
    if problem.count >= FEW:
        misses = _misses(problem, optimum, found, [e for e in sides if not e[0]])
        # The first departure from a parabola is odd, and shows on both sides.
        upper = [e for e in sides if e[0] and misses.get((0, e[1]), 1) > _PARABOLIC]
        misses |= _misses(problem, optimum, found, upper)
    worst = sorted((e for e in misses if misses[e] > _NOT_PARABOLIC), key=lambda e: -misses[e])
    profile = _Profile(problem, optimum, drop, [optimum], may_restart)
    first = np.where(problem.logarithms, np.minimum(found, 1), found) * [[-1], [1]]
    walks = {e: profile.walk(optimum, e[1], first[e], found[e]) for e in worst[:MOST_ENDS]}
    for end, distance in profile.side_by_side(walks).items():
        found[end] = distance
    for rival in problem.climbs(np.array(rivals), Effort(evaluations=10), limits) if rivals else ():
        apart = np.where(problem.logarithms, rival.vector - vector, abs(rival.vector) - abs(vector))
        if np.any((abs(apart) > first[1] / 2)[entries]):
            profile.met.append(rival)
    # A profile may have several branches, and one entry's walk can come upon another's.
    likely, walks = [one for one in profile.met if one.value > optimum.value - 1.1 * drop], {}
    for side, entry in sides:
        away = [(2 * side - 1) * (one.vector - vector)[entry] for one in likely]
        if max(away) > 1.05 * found[side, entry]:
            found[side, entry] = max(away)
            walks[side, entry] = profile.walk(likely[np.argmax(away)], entry, first[side, entry])
    for end, distance in profile.side_by_side(walks).items():
        found[end] += distance
    return np.minimum(found * curvature.widening, room)


def _misses(
    problem: Terrain, top: Optimum, reaches: np.ndarray, ends: list[End]
) -> dict[End, float]:
    """How far the fall at each of these ends is from that of the parabola, as a share of it."""
    places = top.vector + [[-1], [1]] * reaches
    within = (problem.limits.low < places) & (places < problem.limits.high)
    # A logarithm's parabola says nothing of a bound that is decades away.
    misses = {end: np.inf for end in ends if not within[end] and problem.logarithms[end[1]]}
    if ridges := {end: _ridge(problem, top, end[1], places[end]) for end in ends if within[end]}:
        points, gains = map(np.array, zip(*ridges.values(), strict=True))
        misses |= zip(ridges, abs((problem.heights(points) - top.value) / gains - 1), strict=True)
    return misses


def _ridge(problem: Terrain, start: Optimum, entry: int, end: float) -> tuple[np.ndarray, float]:
    """The best point of the quadratic model at which `entry` has the value `end`, and its gain."""
    score, limits = start.score, problem.limits.holding(entry, end)
    moved, change = start.vector.copy(), end - start.vector[entry]
    moved[entry], column = end, score.information[entry]
    there = score._replace(gradient=score.gradient - change * column)
    step, gain = scoring.newton_step(there, moved, limits)
    gain += change * (score.gradient[entry] - change * column[entry] / 2)
    return np.clip(moved + step, limits.low, limits.high), gain


class _Profile(NamedTuple):
    """A posterior's `top`, the `drop` at which intervals end, and the points `met` so far."""

    problem: Terrain
    top: Optimum
    drop: float
    met: list[Optimum]
    may_restart: bool

    def side_by_side(self, walks: dict[End, Walk]) -> dict[End, float]:
        """The distance that each walk gives. The climbs of each stride are made together."""
        distances, limits = {}, self.problem.limits
        answers: dict[End, Any] = dict.fromkeys(walks)
        while True:
            asked = {}
            for end, answer in answers.items():
                try:
                    asked[end] = walks[end].send(answer)
                except StopIteration as stop:
                    distances[end] = stop.value
            if not asked:
                return distances
            starts, entries = map(np.array, zip(*asked.values(), strict=True))
            held = np.equal.outer(entries, np.arange(starts.shape[1]))
            low, high = (np.where(held, starts, bound) for bound in (limits.low, limits.high))
            found = self.problem.climbs(starts, _ALONG_PROFILE, limits._replace(low=low, high=high))
            best = max(found, key=lambda one: one.value)
            if self.may_restart and best.value > self.top.value + _HIGHER:
                raise Higher(best.vector)
            self.met.extend(found)
            answers = dict(zip(asked, found, strict=True))

    def walk(self, start: Optimum, entry: int, first: float, parabola: float = 0) -> Walk:
        """How far `entry` goes from `start` to the end of its interval. `first` is the first try.

        The root of the fall is about linear in the distance, so secants find that place. A walk
        that creeps, or ends at a cliff, may have lost a thin ridge. So it leaves the `parabola`.
        """
        problem, top, drop, *_ = self
        sign, origin = np.sign(first), start.vector[entry]
        room = abs((problem.limits.high if sign > 0 else problem.limits.low)[entry] - origin)

        def depth(optimum: Optimum) -> float:
            return (max(top.value - optimum.value, 0) / drop) ** 0.5

        if depth(start) > 1 - _AT_END:
            return 0.0
        inside, near, distance = start, 0.0, min(abs(first), room)
        for _ in range(_MOST_STRIDES):
            end = origin + sign * distance
            # Off a curved valley the quadratic model is of no use, so strides then shrink.
            found = yield _ridge(problem, inside, entry, end)[0], entry
            if found.value == -np.inf:  # At a fold, that model leads far astray.
                found = yield (
                    np.where(np.arange(top.vector.size) == entry, end, inside.vector),
                    entry,
                )
            old, new, stride = depth(inside), depth(found), distance - near
            secant = stride * (1 - old) / (new - old) if new > old else np.inf
            if abs(new - 1) < _AT_END or (new > 1 and stride < 0.03 * distance):
                return max(min(near + secant, 1.1 * distance), parabola * (new > _CLIFF))
            if new > 1:
                distance = near + max(secant if found.converged else 0, stride / 3)
            elif distance >= min(room, FAR * abs(first)):
                return room
            else:
                inside, near, distance = found, distance, min(near + min(secant, 3 * stride), room)
        return parabola if near < parabola else room
