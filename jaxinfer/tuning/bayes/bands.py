"""Error bands for a short series, from a Gaussian process."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from jaxinfer.dynamics.checks import finite_array
from jaxinfer.dynamics.verbs import public_verb
from jaxinfer.tuning.measurements import Measurements

MOST_SAMPLES = 1000
_RATIOS = np.geomspace(1e-6, 10, 29)  # of the noise's variance to the signal's
# A half-Cauchy prior on the noise's size. One flat in the logarithm would favour no noise at all.
_PRIOR = _RATIOS**0.5 / (1 + _RATIOS)
_LENGTHS = 24


class Bands(NamedTuple):
    """The curve behind the data at the times `t`, and its error (times × variables)."""

    t: np.ndarray
    mean: np.ndarray
    stderr: np.ndarray


@public_verb
def gaussian_process(
    data: Any,
    times: ArrayLike | None = None,
    *,
    dt: float | None = None,
    at: ArrayLike | None = None,
    progress: bool | None = None,
) -> Bands:
    """Smooth each variable of the data, with no model of its dynamics.

    The kernel is a squared exponential plus white noise. Its length, its height, the noise and the
    mean level are all integrated over, as a few samples cannot fix them.

    Args:
        data, times, dt: As in `abc`.
        at: Where to give the bands. By default, at 200 times across the data.
        progress: As in `lyapunov_spectrum`.
    """
    measured = Measurements(data, times, dt, None)
    span = np.linspace(measured.times[0], measured.times[-1], 200)
    return bands(measured, span if at is None else at)


def bands(measured: Measurements, at: ArrayLike) -> Bands:
    at, parts = np.ravel(finite_array("at", at)), []
    for values in measured.values.T:
        t, y = measured.times[np.isfinite(values)], values[np.isfinite(values)]
        if not (np.unique(t).size >= 4 and len(t) <= MOST_SAMPLES):
            raise ValueError(f"bands need 4 to {MOST_SAMPLES} samples of a variable, not {len(t)}")
        parts.append(_smooth(t, y, at))
    return Bands(at, *np.stack(parts, axis=-1))


def _smooth(t: np.ndarray, y: np.ndarray, at: np.ndarray) -> Float[np.ndarray, "2 at"]:
    """The mean and its error, averaged over a grid of lengths and ratios by their evidence.

    In the axes of a kernel's eigenvectors, the covariance of the data is diagonal for every ratio.
    The level (`offset`) and the height (through `misfit`) are integrated out in closed form.
    """
    n, level, evidence, means, variances = len(t), y.mean(), [], [], []
    for length in np.geomspace(np.median(np.diff(np.unique(t))) / 2, np.ptp(t), _LENGTHS):
        kernel, cross = (np.exp(-((np.subtract.outer(s, t) / length) ** 2) / 2) for s in (t, at))
        heights, axes = np.linalg.eigh(kernel)
        inverse = 1 / (np.maximum(heights, 0) + _RATIOS[:, None])  # ratios × axes
        ones, data, cross = axes.sum(axis=0), (y - level) @ axes, cross @ axes
        weight = inverse @ ones**2
        offset = inverse @ (ones * data) / weight
        rest = data - offset[:, None] * ones
        misfit = np.maximum(np.sum(inverse * rest**2, axis=1), 1e-300)
        evidence.append(
            (np.log(inverse).sum(axis=1) - np.log(weight) - (n - 1) * np.log(misfit)) / 2
        )
        means.append(offset[:, None] + (inverse * rest) @ cross.T)
        unknown = 1 - inverse @ cross.T**2 + (1 - (inverse * ones) @ cross.T) ** 2 / weight[:, None]
        variances.append(np.maximum(unknown, 0) * misfit[:, None] / (n - 3))
    weights = np.ravel(_PRIOR * np.exp(evidence - np.max(evidence)))
    weights /= weights.sum()
    mean = weights @ np.vstack(means)
    spread = weights @ (np.vstack(variances) + (np.vstack(means) - mean) ** 2)
    return np.array([level + mean, np.sqrt(spread)])
