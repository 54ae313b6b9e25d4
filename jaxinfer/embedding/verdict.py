"""The regime of a recording: what its exponent, its surrogates and its models' own orbits show."""

from typing import Literal, NamedTuple

import numpy as np
from scipy.spatial import KDTree

from jaxinfer.embedding.choice import Contest, limits
from jaxinfer.embedding.estimate import Estimate
from jaxinfer.embedding.surrogates import Comparison
from jaxinfer.embedding.windows import Predictor, Series, Window, block_means, held_out

SURE = 3  # Standard errors between an exponent and zero.
# Factors of e by which a change has to grow, or to shrink, over the whole recording. A random walk
# seems to return a few dozen times, however long it is, so shrinking needs more.
_GROWING_FOLDS, _SHRINKING_FOLDS = 15, 150
_FAR, _LOSS = 3, 1.5  # After so many Lyapunov times, errors have to be larger by this factor.
_WEAK = 0.025  # The growth, within the series' memory, that a cycle or a torus has to rule out.
_FILTER_INPUTS, _FILTER_SAMPLES = 128, 2**15

_STEPS, _PROBES = 1024, 256  # States of a model's own orbit, and those that distances are taken at.
# Distances, in standard deviations of the recording.
_AT_REST = 0.01  # The most spread of an orbit that has come to rest.
_SAME_POINT = 1e-3  # From a state to an earlier one, in a cycle of few points;
_ON_CURVE, _ON_SURFACE = 0.015, 0.04  # at most on a curve, and at least on a surface.
_CURVE_NEAR_DATA, _TORUS_NEAR_DATA = 0.25, 0.35  # From the recording to the orbit, at most.

Shape = Literal["point", "points", "curve", "torus", "other"]


class Verdict(NamedTuple):
    regime: str
    reason: str


def judged(found: Estimate, surrogates: Comparison, contest: Contest) -> Verdict:
    """It rests on the rate along the recording as it is, without the correction for noise."""
    if not (np.isfinite(found.rate + found.errors.length) and surrogates.complete):
        return Verdict(
            "undecided", "the recording, or each unbroken part of it, is too short to tell"
        )
    if found.rate > max(SURE * found.rate_stderr, _GROWING_FOLDS / _length(found)):
        return _with_growth(found, surrogates, contest)
    return _without_growth(found, contest)


def dies_away(found: Estimate) -> bool:
    """Whether small changes clearly shrink under every model."""
    fastest = max(one.rate for one in found.growths)
    return fastest < -max(SURE * found.errors.length, _SHRINKING_FOLDS / _length(found))


def _length(found: Estimate) -> float:
    return max(found.growths[0].known.sum(), 1)


def _with_growth(found: Estimate, surrogates: Comparison, contest: Contest) -> Verdict:
    if not surrogates.beaten or surrogates.grow_as_fast(found.rate):
        return Verdict("undecided", "the exponent is positive, but the surrogates do as much")
    if _far_error(contest, round(_FAR / found.rate)) < _LOSS * found.best.error:
        return Verdict(
            "undecided",
            "the exponent is positive, but the far future is no harder to predict than the near",
        )
    lead = surrogates.errors.min() / surrogates.own_error
    return Verdict(
        "chaotic",
        f"the exponent is positive, and the series is {lead:.3g} times as predictable as the best "
        "of its surrogates",
    )


def _without_growth(found: Estimate, contest: Contest) -> Verdict:
    shapes = {_shape(model, contest.series) for model in found.models}
    if shapes == {"point"} and dies_away(found):
        return Verdict("fixed point", "changes die away, and without noise the models come to rest")
    steady = (found.rate + 2 * found.rate_stderr) * contest.reach < _WEAK
    if steady and shapes <= {"points", "curve"}:
        return Verdict(
            "periodic", "changes do not grow, and without noise the models trace the same cycle"
        )
    if steady and shapes == {"torus"}:
        return Verdict(
            "quasiperiodic", "changes do not grow, and without noise the models fill a torus"
        )
    if dies_away(found):
        return Verdict(
            "undecided", "changes die away, so it is not chaotic, but the models' orbits differ"
        )
    return Verdict(
        "undecided",
        "the exponent cannot be told from zero, and the models agree on no cycle or torus",
    )


def _far_error(contest: Contest, gap: int) -> float:
    """The error of a long linear filter at the contest's task, `gap` samples further ahead.

    A torus that the networks cannot resolve may get a positive exponent, but stays predictable.
    """
    series = contest.series[:, :_FILTER_SAMPLES]
    window = Window(contest.reach, _FILTER_INPUTS // len(series))
    rows = window.rows(np.nan_to_num(series))  # Zeros for missing samples keep every window whole.
    wanted = np.pad(block_means(series, contest.reach), [(0, 0), (0, gap)], constant_values=np.nan)
    wanted = wanted[:, rows.at + gap]
    unseen, known = held_out(series)[rows.at], np.isfinite(wanted[0])
    if not (unseen & known).any():
        return np.inf
    x, y = rows.past[:, known & ~unseen], wanted[:, known & ~unseen]
    weights = np.linalg.solve(x @ x.T + np.eye(len(x)), x @ y.T)
    errors = wanted - weights.T @ rows.past
    return float(np.sqrt(np.mean(errors[:, unseen & known] ** 2)))


def _shape(model: Predictor, series: Series) -> Shape:
    """What the model traces without noise, if that is a point or lies where the data do."""
    rows, bounds = model.window.rows(series), limits(series)
    recorded = rows.past[:, np.linspace(0, rows.at.size - 1, _PROBES, dtype=int)].T
    start = recorded[_PROBES // 2, :, None]
    values = model.run(start, 3 * _STEPS, bounds)[_STEPS:, :, 0]
    if np.any((values <= bounds[0]) | (values >= bounds[1])):
        return "other"
    if values[_STEPS:].std(axis=0).max() < _AT_REST:
        return "point"
    orbit = model.window._replace(stride=1).rows(values.T).past.T

    def distance(points: np.ndarray, count: int) -> float:
        """The root mean square distance from the first `count` states of the orbit, per entry."""
        return np.sqrt(np.mean(KDTree(orbit[:count]).query(points)[0] ** 2) / orbit.shape[1])

    from_few, from_many = (distance(orbit[-_PROBES:], count) for count in (_STEPS // 16, _STEPS))
    from_data = distance(recorded, _STEPS)
    if from_many < _ON_CURVE and from_data < _CURVE_NEAR_DATA:
        return "points" if from_few < _SAME_POINT else "curve"
    # Sixteen times the points lie 16 times closer on a curve, and 4 times closer on a surface.
    if from_many > _ON_SURFACE and from_few < 7 * from_many and from_data < _TORUS_NEAR_DATA:
        return "torus"
    return "other"
