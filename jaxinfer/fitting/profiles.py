"""95% intervals: from the curvature where the likelihood is quadratic, else from its profile."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxinfer.fitting import scoring
from jaxinfer.fitting.problem import Problem
from jaxinfer.fitting.scoring import Effort, Optimum
from jaxinfer.fitting.uncertainty import Curvature
from jaxinfer.numerics.intervals import Z95, exact_student_widening

FEW = 100  # measurements, below which no likelihood is taken to be quadratic
MOST_ENDS = 32  # that are profiled, the least quadratic first
FAR = 1000  # times the quadratic reach, past which an interval counts as open
# How far the likelihood's fall at an interval's end is from that of the parabola, as a share of it.
# Below the first the other end is not checked, and above the second the profile is followed.
_PARABOLIC, _NOT_PARABOLIC = 0.05, 0.25
_AT_END = 0.05  # the error of an end, as a share of its distance
_HIGHER = 0.1  # of log-likelihood, by which a new optimum has to be better
_MOST_STRIDES = 24
_ALONG_PROFILE = Effort(tolerance=0.02, damping=1e-5, evaluations=25)


class Higher(Exception):
    """A profile led to a better optimum, which is the argument."""


def reaches(
    problem: Problem,
    optimum: Optimum,
    curvature: Curvature,
    entries: np.ndarray,
    rivals: list[np.ndarray],
) -> np.ndarray:
    """How far the intervals of these `entries` reach below and above the optimum (2 × vector).

    Other optima that are as likely as an interval's end lie within it, unless they only differ in
    signs.
    """
    vector, limits = optimum.vector, problem.limits
    quantile, drop = Z95, Z95**2 / 2
    if limits.squared[:-1].any():  # With an unknown noise, this is the F test of linear regression.
        freedom, weight = curvature.freedom, problem.count * problem.share
        ratio = (Z95 * exact_student_widening(freedom)) ** 2 / freedom
        quantile, drop = (weight * ratio) ** 0.5, weight * np.log1p(ratio) / 2
    found = np.tile(quantile * np.sqrt(np.diag(curvature.inverse)), (2, 1))
    room = np.array([vector - limits.low, limits.high - vector])
    misses: dict[tuple[int, int], float] = {}
    sides = [(side, entry) for entry in entries for side in (0, 1)]
    for side, entry in sides:
        if problem.count < FEW:
            misses[side, entry] = np.inf
        elif misses.get((0, entry), 1) < _PARABOLIC:
            continue  # The first departure from a parabola is odd, and shows on both sides.
        elif found[side, entry] < room[side, entry]:
            end = vector[entry] + (2 * side - 1) * found[side, entry]
            point, gain = _ridge(problem, optimum, entry, end)
            misses[side, entry] = abs((problem.value(point) - optimum.value) / gain - 1)
    worst = sorted(
        (end for end in misses if misses[end] > _NOT_PARABOLIC), key=lambda end: -misses[end]
    )
    profile, plain = _Profile(problem, optimum, drop, [optimum]), found.copy()
    for side, entry in worst[:MOST_ENDS]:
        found[side, entry] = profile.walk(optimum, entry, (2 * side - 1) * plain[side, entry])
    for rival in (problem.climb(start, Effort(evaluations=10)) for start in rivals):
        if np.any((np.abs(np.abs(rival.vector) - np.abs(vector)) > plain[0] / 2)[entries]):
            profile.met.append(rival)
    # A profile may have several branches, and one entry's walk can come upon another's.
    likely = [one for one in profile.met if one.value > optimum.value - 1.1 * drop]
    for side, entry in sides:
        away = [(2 * side - 1) * (one.vector - vector)[entry] for one in likely]
        if max(away) > 1.05 * found[side, entry]:
            first = (2 * side - 1) * plain[side, entry]
            found[side, entry] = max(away) + profile.walk(likely[np.argmax(away)], entry, first)
    return np.minimum(found * curvature.widening, room)


def _ridge(problem: Problem, start: Optimum, entry: int, end: float) -> tuple[np.ndarray, float]:
    """The best point of the quadratic model at which `entry` has the value `end`, and its gain."""
    score, limits = start.score, problem.limits.holding(entry, end)
    moved, change = start.vector.copy(), end - start.vector[entry]
    moved[entry], column = end, score.information[entry]
    there = score._replace(gradient=score.gradient - change * column)
    step, gain = scoring.newton_step(
        there, moved, limits, np.sqrt(np.diag(score.information)), 1e-9
    )
    gain += change * (score.gradient[entry] - change * column[entry] / 2)
    return np.clip(moved + step, limits.low, limits.high), gain


class _Profile(NamedTuple):
    """A posterior's `top`, the `drop` at which intervals end, and the points `met` so far."""

    problem: Problem
    top: Optimum
    drop: float
    met: list[Optimum]

    def walk(self, start: Optimum, entry: int, first: float) -> float:
        """How far `entry` goes from `start` to the end of its interval. `first` is the first try.

        The root of the fall is about linear in the distance, so secants find that place.
        """
        problem, top, drop, met = self
        sign, origin = np.sign(first), start.vector[entry]
        room = abs((problem.limits.high if sign > 0 else problem.limits.low)[entry] - origin)

        def depth(optimum: Optimum) -> float:
            return (max(top.value - optimum.value, 0) / drop) ** 0.5

        if depth(start) > 1 - _AT_END:
            return 0.0
        inside, near, distance = start, 0.0, min(abs(first), room)
        for _ in range(_MOST_STRIDES):
            end = origin + sign * distance
            held = replace(problem, limits=problem.limits.holding(entry, end))
            # Off a curved valley the quadratic model is of no use, so strides then shrink.
            point = _ridge(problem, inside, entry, end)[0]
            found = held.climb(point, _ALONG_PROFILE)
            if found.value > top.value + _HIGHER:
                raise Higher(found.vector)
            met.append(found)
            old, new, stride = depth(inside), depth(found), distance - near
            secant = stride * (1 - old) / (new - old) if new > old else np.inf
            if abs(new - 1) < _AT_END or (new > 1 and stride < 0.03 * distance):
                return min(near + secant, 1.1 * distance)
            if new > 1:
                distance = near + max(secant if found.converged else 0, stride / 3)
            elif distance >= min(room, FAR * abs(first)):
                break
            else:
                inside, near, distance = found, distance, min(near + min(secant, 3 * stride), room)
        return room
