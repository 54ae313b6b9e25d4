"""The regime of a recording: what its exponent, its surrogates and its models' own orbits show."""

import numpy as np
from scipy.spatial import KDTree

from jaxinfer.embedding.choice import Contest, limits
from jaxinfer.embedding.committee import Estimate
from jaxinfer.embedding.windows import Predictor, Window, block_means, held_out

SURE = 3  # Standard errors between an exponent and zero.
FOLDS = 15  # Factors of e by which a change has to grow or shrink over the whole recording.
_FAR, _LOSS = 3, 1.5  # After so many Lyapunov times, errors have to be larger by this factor.
_WEAK = 0.025  # The growth, within the series' memory, that a cycle or a torus has to rule out.
_STEPS = 1024


def judged(
    found: Estimate, error: float, surrogates: np.ndarray, contest: Contest
) -> tuple[str, str]:
    """The regime, and the reason for it. `error` is the best model's, on held-out samples."""
    rate, sampling = found.rate, found.errors[0]  # The correction for noise makes no verdict.
    length, fastest = found.growths[0].known.sum(), max(one.rate for one in found.growths)
    if not np.isfinite(rate + sampling + surrogates.sum()):
        return "undecided", "the recording, or each unbroken part of it, is too short to tell"
    if rate > max(SURE * found.doubt, FOLDS / length):
        errors, rates = surrogates
        # The exponent of a surrogate that is far less predictable says nothing about this one.
        rivals = (errors <= errors[0]) | ((errors < 2 * errors[0]) & (rates >= rate))
        logs = np.log(errors)  # One series in twenty beats all its surrogates by chance.
        if rivals[1:].any() or logs[1:].mean() - logs[0] < SURE * logs[1:].std(ddof=1):
            return "undecided", "the exponent is positive, but the surrogates do as much"
        if _far_error(contest, round(_FAR / rate)) < _LOSS * error:
            return "undecided", (
                "the exponent is positive, but the far future is no harder to predict than the near"
            )
        return "chaotic", (
            f"the exponent is positive, and the series is {errors[1:].min() / errors[0]:.3g} times "
            "as predictable as the best of its surrogates"
        )
    # A random walk seems to return a few dozen times, however long it is.
    shrinks = fastest < -max(SURE * sampling, 10 * FOLDS / length)
    shapes = {_shape(model, contest.series) for model in found.models}
    if shapes == {"point"} and shrinks:
        return "fixed point", "changes die away, and without noise the models come to rest"
    steady = (rate + 2 * found.doubt) * contest.reach < _WEAK
    if steady and shapes <= {"points", "curve"}:
        return "periodic", "changes do not grow, and without noise the models trace the same cycle"
    if steady and shapes == {"torus"}:
        return "quasiperiodic", "changes do not grow, and without noise the models fill a torus"
    if shrinks:
        return "undecided", "changes die away, so it is not chaotic, but the models' orbits differ"
    return (
        "undecided",
        "the exponent cannot be told from zero, and the models agree on no cycle or torus",
    )


def _far_error(contest: Contest, gap: int) -> float:
    """That of a long linear filter at the contest's task, `gap` samples further ahead.

    A torus that the networks cannot resolve may get a positive exponent, but stays predictable.
    """
    series, window = contest.series[:, : 2**15], Window(contest.reach, 128 // len(contest.series))
    # Zeros for missing samples keep every window whole.
    rows, wanted = window.rows(np.nan_to_num(series)), block_means(series, contest.reach)
    wanted = np.pad(wanted, [(0, 0), (0, gap)], constant_values=np.nan)[:, rows.at + gap]
    unseen, known = held_out(series)[rows.at], np.isfinite(wanted[0])
    if not (unseen & known).any():
        return np.inf
    x, y = rows.past[:, known & ~unseen], wanted[:, known & ~unseen]
    weights = np.linalg.solve(x @ x.T + np.eye(len(x)), x @ y.T)
    return float(np.sqrt(np.mean((wanted - weights.T @ rows.past)[:, unseen & known] ** 2)))


def _shape(model: Predictor, series: np.ndarray) -> str:
    """What the model traces without noise, if that is a point or lies where the data do."""
    rows = model.window.rows(series)
    recorded, bounds = (
        rows.past[:, np.linspace(0, rows.at.size - 1, 256, dtype=int)],
        limits(series),
    )
    values = model.run(recorded[:, 128:129], 3 * _STEPS, bounds)[_STEPS:, :, 0]
    if np.any((values <= bounds[0]) | (values >= bounds[1])):
        return ""
    if values[_STEPS:].std(axis=0).max() < 0.01:
        return "point"
    orbit = model.window._replace(stride=1).rows(values.T).past.T

    def distance(points: np.ndarray, count: int) -> float:
        """From the first `count` states of the orbit, as a share of the recording's size."""
        return np.sqrt(np.mean(KDTree(orbit[:count]).query(points)[0] ** 2) / orbit.shape[1])

    # Sixteen times the points lie 16 times closer on a curve, and 4 times closer on a surface.
    few, many = (distance(orbit[-256:], count) for count in (_STEPS // 16, _STEPS))
    if many < 0.015:
        return ("points" if few < 1e-3 else "curve") * bool(distance(recorded.T, _STEPS) < 0.25)
    return "torus" * bool(many > 0.04 and few < 7 * many and distance(recorded.T, _STEPS) < 0.35)
