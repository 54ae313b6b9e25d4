"""The state at which a row's instruments are taken: a forecast from samples before the row."""

from typing import NamedTuple

import numpy as np

from jaxinfer.data.timeseries import ahead
from jaxinfer.numerics.covariance import spanned


class Forecast(NamedTuple):
    """`states` is NaN where the samples before a row are broken."""

    states: np.ndarray
    strength: float = 1.0  # the least squared correlation with the truth, beyond chance
    weakest: np.ndarray | None = None  # the combination of variables that has it
    error: np.ndarray | float = 0.0  # the standard error of each variable's forecast


def forecast(
    x: np.ndarray, h: np.ndarray, states: np.ndarray, latest: int, width: float, far: bool
) -> Forecast:
    """Predict each state by regression on a stack of lags, which ends `latest` < 0 steps after it.

    The stack holds that sample, the step before it, and means over about 1, 2 and 3 times `width`
    earlier samples. The step shows where a state is heading, and the means see through noise.
    A forecast from `far` back also follows the drift's bends, by products of the variables.
    """
    step = x - ahead(x, -1)
    broken = np.isnan(step[0])
    step[:, broken] = 0
    stack = [x, step if h.size == 1 else step / np.nan_to_num(ahead(h, -1), nan=1)]
    for _ in range((2 + (len(states) > len(x))) * (width > 0)):
        from scipy.signal import lfilter  # slow to import, and clean data do without

        stack.append(lfilter([1], [1, -width / (1 + width)], stack[-1] if stack[2:] else step))
    if far and len(x) <= 6:
        u = x - stack[2] * width / (1 + width) if width else x
        u = (u - np.nanmean(u, axis=1, keepdims=True)) / (np.nanstd(u, axis=1)[:, None] + 1e-300)
        i, j = np.triu_indices(len(u))
        stack += [u[i] * u[j], (u[:, None] * u**2).reshape(-1, u.shape[1])]
    # The rows' velocities cannot be told from one position.
    reach = range(latest + (len(states) == len(x)), 1)
    unseen = np.logical_or.reduce([ahead(broken, j) for j in reach])
    rows = np.flatnonzero(np.isfinite(states[-1] + states[0]) & ~unseen)
    past = np.concatenate(stack)
    if rows.size < 10 * len(past):
        last = (
            past[: len(states)]
            / np.repeat([1, h[0] if h.size == 1 else 1], len(x))[: len(states), None]
        )
        return Forecast(np.where(unseen, np.nan, ahead(last, latest)))
    rows = rows[:: rows.size // 2**13 + 1]
    a, b = past.take(rows + latest, axis=1), states.take(rows, axis=1)
    centres = a.mean(axis=1, keepdims=True), b.mean(axis=1, keepdims=True)
    low, high = b.min(axis=1, keepdims=True), b.max(axis=1, keepdims=True)
    a, b = a - centres[0], b - centres[1]
    white_a, white_b = (spanned(y @ y.T, np.dtype(float))[0] for y in (a, b))
    shared = b @ a.T @ white_a
    weights = shared @ white_a.T
    predicted = ahead(weights @ past, latest)
    predicted += centres[1] - weights @ centres[0]
    predicted.clip(low, high, out=predicted)[:, unseen] = np.nan
    if not white_b.size:
        return Forecast(predicted)
    axes, correlations, _ = np.linalg.svd(white_b.T @ shared, full_matrices=False)
    chance = (len(a) + 3 * np.sqrt(2 * len(a))) / rows.size
    error = np.sqrt(np.mean((b - weights @ a) ** 2, axis=1))
    return Forecast(predicted, correlations[-1] ** 2 - chance, white_b @ axes[:, -1], error)
