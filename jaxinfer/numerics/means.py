"""Standard errors of the means of correlated series.

Every method here reduces a series to a few parts that are all but independent, and takes the error
from their scatter. The parts may be separate runs, sums under windows, or slow cosines.
"""

from typing import NamedTuple

import numpy as np

from jaxinfer.dynamics.arrays import Either
from jaxinfer.numerics.intervals import exact_student_widening

# Shapes of windows, each given by the integral of its square in units of the windows' spacing.
# Overlapping windows add up to one, so the smaller this is, the more neighbours have in common.
BLOCK = 1.0
SMOOTHSTEP = 26 / 35  # Rises as 3u² - 2u³ through one block, and falls through the next.
TRIANGLE = 2 / 3


class Mean(NamedTuple):
    """(`value` - truth) / `stderr` follows Student's law with `freedom` degrees of freedom."""

    value: Either
    stderr: Either
    freedom: Either


def mean_stderr(parts: Either, axis: int = -1) -> Either:
    """The standard error of the mean of independent `parts`. They may be traced."""
    return parts.std(axis, ddof=1) / parts.shape[axis] ** 0.5


def window_mean(
    sums: Either, weights: Either, shape: float = BLOCK, axis: int = 0, count: int | None = None
) -> Mean:
    """The mean of a series, from its sums under windows that outlast its memory. It can be traced.

    Args:
        sums: The sum of the series under each window.
        weights: The samples or the time under each window, with as many axes as `sums`.
        shape: `BLOCK`, `SMOOTHSTEP` or `TRIANGLE`.
        axis: The axis along which the windows lie.
        count: The number of windows. By default, as many equal ones as the weights are worth.
    """
    weight = weights.sum(axis, keepdims=True)
    mean = sums.sum(axis, keepdims=True) / weight
    squares = ((sums - mean * weights) ** 2).sum(axis)
    weight = weight.squeeze(axis)
    windows = weight**2 / (weights**2).sum(axis) if count is None else count
    # For white noise of variance 1 in each block, the total has the variance of the numerator, and
    # the squares about the estimated mean add up to the denominator.
    variance = squares * (windows - 1 + shape) / (shape * windows - 1)
    # Neighbours that overlap are correlated, which costs degrees of freedom (Satterthwaite's rule).
    correlation = (1 - shape) / (2 * shape)
    freedom = windows / (1 + 2 * correlation**2) - 1
    return Mean(mean.squeeze(axis), variance**0.5 / weight, freedom)


def cosine_errors(series: np.ndarray, count: int) -> np.ndarray:
    """A root E of the covariance EᵀE of the means of `series` (samples × numbers).

    Its rows are the `count` slowest cosines of the series, which scatter as its mean does. They are
    widened so that ±1.96 standard errors is a 95% interval. This suits series that a filter has
    smoothed, or that hold a strong rhythm, since little of either leaks into slow cosines.
    """
    from scipy.fft import dct  # slow to import

    slowest = dct(series, axis=0, norm="ortho")[1 : count + 1]
    return slowest / np.sqrt(count * len(series)) * exact_student_widening(count)


class Pooled(NamedTuple):
    """The mean over the draws of an uncertain model, and over several runs of each draw."""

    value: np.ndarray
    stderr: np.ndarray  # Includes how much the draws differ.
    run_stderr: np.ndarray  # The part of it that longer runs would remove.


def pooled(parts: np.ndarray) -> Pooled:
    """From an estimate of each run (draws × independent runs × ...)."""
    draws = len(parts)
    within = np.mean(mean_stderr(parts, axis=1) ** 2, axis=0)
    real = np.zeros_like(within)
    if draws > 1:
        # The draws differ by what their runs do not explain. Where the runs explain most of the
        # scatter, that difference is too noisy to be trusted, so half of the scatter always counts.
        between = parts.mean(axis=1).var(axis=0, ddof=1)
        real = np.maximum(between - within, between / 2)
    stderr = np.sqrt(real + (real + within) / draws)
    return Pooled(parts.mean(axis=(0, 1)), stderr, np.sqrt(within / draws))
