"""Tests of residuals that a true model leaves independent, Gaussian and of one size."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from jaxinfer.numerics.means import mean_stderr
from jaxinfer.numerics.series import block_sums

LEVEL = 0.002  # the chance that one check fails a true model


class Check(NamedTuple):
    """It fails if a departure is both significant and large enough to matter."""

    passed: bool
    p: float  # of the most significant departure, allowing for how many were looked at
    detail: str


def residual_checks(residuals: np.ndarray, states: np.ndarray, apart: int = 1) -> dict[str, Check]:
    """The checks "correlation", "normality" and "variance".

    Args:
        residuals: Series × samples, each divided by the size that the model expects of it. NaN
            marks a sample that has none.
        states: Variables × samples: what was known before each residual.
        apart: The least number of samples between two residuals that share no noise.
    """
    valid = np.isfinite(residuals).all(axis=0)
    count = np.count_nonzero(valid)
    r, centred = standardised(residuals, valid), standardised(states, valid)
    lags = apart + np.array([0, 1, 2, 3, 7, 15])
    products = np.concatenate([r * np.roll(r, -lag, axis=1) for lag in lags])
    causes = standardised(np.vstack([centred, centred**2, np.cumsum(valid)]), valid)
    squares = (r**2 - valid)[:, None] * causes[None]
    # Under Gaussian noise, skewness and kurtosis have known errors; neighbours may share noise.
    shape = np.array([np.sum(r**3, axis=1), np.sum(r**4, axis=1)]) / count - [[0], [3]]
    z = shape / np.sqrt(np.array([[6], [24]]) * apart / count)
    return {
        "correlation": _mean_test(products, valid, 0.03, "residuals have an autocorrelation of"),
        "normality": judge(shape, 2 * ndtr(-np.abs(z)), 0.3, "skewness or excess kurtosis is"),
        "variance": _mean_test(
            squares, valid, 0.1, "per standard deviation of state or time, it changes by"
        ),
    }


def standardised(series: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """With a mean of 0 and a variance of 1 over the `valid` samples, and 0 at the others."""
    values = series[:, valid] - series[:, valid].mean(axis=1, keepdims=True)
    full = np.zeros(series.shape)
    full[:, valid] = values / (values.std(axis=1, keepdims=True) + 1e-300)
    return full


def judge(effect: np.ndarray, p: np.ndarray, tolerated: float, what: str) -> Check:
    """One check from many departures, each with its size and its own p."""
    effect, p = np.nan_to_num(effect).ravel(), np.nan_to_num(p, nan=1).ravel() * p.size
    failed = (p < LEVEL) & (np.abs(effect) > tolerated)
    worst = np.argmax(np.abs(effect) * (failed if failed.any() else p == p.min()))
    least = float(min(p.min(), 1))
    return Check(not failed.any(), least, f"{what} {effect[worst]:.2g} (p = {least:.2g})")


def _mean_test(series: np.ndarray, valid: np.ndarray, tolerated: float, what: str) -> Check:
    """Whether each of `series` (tests × samples, 0 where not valid) has a mean of zero."""
    blocks = block_sums(series, max(valid.size // 256, 8))
    z = blocks.mean(axis=-1) / (mean_stderr(blocks) + 1e-300)
    return judge(blocks.sum(axis=-1) / valid.sum(), 2 * ndtr(-np.abs(z)), tolerated, what)
