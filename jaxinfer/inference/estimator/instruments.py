"""The state at which a row's instruments are taken: a forecast from samples before the row.

Any such state gives the right answer in the end. The better the forecast, the smaller the errors.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxinfer.data.timeseries import Samples, ahead
from jaxinfer.inference.estimator.shapes import Intervals, States
from jaxinfer.numerics.covariance import spanned

FEWEST = 10  # rows for each predictor; with fewer, the last sample stands for the forecast
FITTED = 2**13  # the most rows that a forecast is fitted to
BENDING = 6  # the most variables whose products are predictors
WEAKEST = 25  # the least squared z of the correlation between a forecast and its state


class Forecast(NamedTuple):
    """`states` is NaN where the samples before a row are broken."""

    states: States
    strength: float = 1.0  # the least squared correlation with the truth, beyond chance
    weakest: Float[np.ndarray, "state"] | None = None  # the combination of variables that has it
    error: Float[np.ndarray, "state"] | float = 0.0  # the standard error of each variable's


def too_weak(strength: np.ndarray | float, rows: int) -> np.ndarray | bool:
    """Whether a forecast cannot stand for the state, if `strength` is rows × its correlation²."""
    return strength < min(WEAKEST, rows / 4)


def forecast(
    x: Samples, h: Intervals, states: States, latest: int, width: float, far: bool
) -> Forecast:
    """Predict each state by regression on the samples up to `latest` < 0 steps after it.

    `width` is the number of samples over which noise is smoothed away. A forecast from `far` back
    also follows the bends of the drift.
    """
    from_positions = len(states) > len(x)
    step = x - ahead(x, -1)
    broken = np.isnan(step[0])
    step[:, broken] = 0
    predictors = _predictors(x, h, step, width, 3 if from_positions else 2, far)
    # No break may lie between a row and its latest sample, nor before that if it gives a velocity.
    reach = range(latest if from_positions else latest + 1, 1)
    unseen = np.logical_or.reduce([ahead(broken, j) for j in reach])
    rows = np.flatnonzero(np.isfinite(states[-1] + states[0]) & ~unseen)
    if rows.size < FEWEST * len(predictors):
        units = np.repeat([1, h[0] if h.size == 1 else 1], len(x))[: len(states), None]
        last = np.where(unseen, np.nan, ahead(predictors[: len(states)] / units, latest))
        return Forecast(last, _least_share(last[:, rows], states[:, rows]))

    rows = rows[:: rows.size // FITTED + 1]
    before, after = predictors.take(rows + latest, axis=1), states.take(rows, axis=1)
    low, high = after.min(axis=1, keepdims=True), after.max(axis=1, keepdims=True)
    centres = before.mean(axis=1, keepdims=True), after.mean(axis=1, keepdims=True)
    before, after = before - centres[0], after - centres[1]
    white_before, white_after = (spanned(y @ y.T, np.dtype(float))[0] for y in (before, after))
    shared = after @ before.T @ white_before
    weights = shared @ white_before.T
    predicted = ahead(weights @ predictors, latest)
    predicted += centres[1] - weights @ centres[0]
    predicted.clip(low, high, out=predicted)
    predicted[:, unseen] = np.nan
    if not white_after.size:
        return Forecast(predicted)

    # The least canonical correlation belongs to the combination that is hardest to predict.
    axes, correlations, _ = np.linalg.svd(white_after.T @ shared, full_matrices=False)
    chance = (len(before) + 3 * np.sqrt(2 * len(before))) / rows.size
    error = np.sqrt(np.mean((after - weights @ before) ** 2, axis=1))
    return Forecast(predicted, correlations[-1] ** 2 - chance, white_after @ axes[:, -1], error)


def _least_share(before: States, after: States) -> float:
    """Of a variable's variance, that `before` explains beyond chance."""
    size, count = before.shape
    if count <= size + 1:
        return 0.0
    before, after = (y - y.mean(axis=1, keepdims=True) for y in (before, after))
    shared = after @ before.T @ spanned(before @ before.T, np.dtype(float))[0]
    whole = np.sum(after**2, axis=1)
    left = np.max((whole - np.sum(shared**2, axis=1)) / (whole + 1e-300))
    return float(1 - left * (count - 1) / (count - 1 - size))


def _predictors(
    x: Samples, h: Intervals, step: Samples, width: float, smoothings: int, far: bool
) -> Float[np.ndarray, "predictors samples"]:
    """Each sample; the step before it, which shows where it is heading; and means of earlier ones.

    The means see through noise. They reach back about 1, 2 and 3 times `width`.
    """
    stack = [x, step if h.size == 1 else step / np.nan_to_num(ahead(h, -1), nan=1)]
    fading, smoothed = width / (1 + width), step
    for _ in range(smoothings if width > 0 else 0):
        from scipy.signal import lfilter  # slow to import, and clean data do without

        smoothed = lfilter([1], [1, -fading], smoothed)
        stack.append(smoothed)
    if far and len(x) <= BENDING:  # squares, products and cubes of the smoothed variables
        u = x - stack[2] * fading if width else x
        u = (u - np.nanmean(u, axis=1, keepdims=True)) / (np.nanstd(u, axis=1)[:, None] + 1e-300)
        i, j = np.triu_indices(len(u))
        stack += [u[i] * u[j], (u[:, None] * u**2).reshape(-1, u.shape[1])]
    return np.concatenate(stack)
