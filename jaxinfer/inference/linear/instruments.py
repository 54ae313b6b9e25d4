"""The state at which a row's instruments are taken: a forecast from samples before the row."""

import numpy as np

from jaxinfer.inference.linear.stencils import ahead
from jaxinfer.stats.covariance import spanned


def forecast(
    x: np.ndarray, h: np.ndarray, states: np.ndarray, latest: int, width: float
) -> tuple[np.ndarray, float]:
    """Predict each state linearly from the samples up to `latest` ≤ 0 steps after its own.

    Returns the forecasts, and their least squared canonical correlation with the states. Samples
    are first smoothed with a delay of `width`, as noise in an instrument costs precision.
    """
    positions, past = len(states) > len(x), x
    for _ in range((3 if positions else 1) * (width > 0)):
        past = _smoothed(past, width)
    if positions:
        past = np.concatenate([past, (past - ahead(past, -1)) / ahead(h, -1)])
    past = ahead(past, latest)
    unbroken = 0 * sum((ahead(x[0], j) for j in range(latest, 0)), past[-1])

    rows = np.flatnonzero(np.isfinite(unbroken + states[-1]))
    if rows.size < 10 * len(past):
        return past + unbroken, 1.0
    rows = rows[:: rows.size // 2**14 + 1]
    a, b = past[:, rows], states[:, rows]
    centres = a.mean(axis=1, keepdims=True), b.mean(axis=1, keepdims=True)
    low, high = b.min(axis=1, keepdims=True), b.max(axis=1, keepdims=True)
    a, b = a - centres[0], b - centres[1]
    white_a, white_b = (spanned(y @ y.T, np.dtype(float))[0] for y in (a, b))
    shared = b @ a.T @ white_a
    correlations = np.linalg.svd(white_b.T @ shared, compute_uv=False)
    predicted = centres[1] + shared @ white_a.T @ (past - centres[0]) + unbroken
    return predicted.clip(low, high), correlations.min(initial=1) ** 2


def _smoothed(x: np.ndarray, width: float) -> np.ndarray:
    """An exponential mean of the samples so far, made of increments so that no break enters it."""
    from scipy.signal import lfilter  # slow to import, and clean data do without

    pole = width / (1 + width)
    return x - lfilter([pole], [1, -pole], np.nan_to_num(x - ahead(x, -1)))
