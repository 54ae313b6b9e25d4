"""Simulations of a model, sampled as its recording was, and the curves by which both are shown.

Arrays are runs × variables × samples, with NaN where the recording has none.
"""

from typing import TYPE_CHECKING

import jax
import numpy as np

from jaxinfer.inference.regression import Regression
from jaxinfer.integrate.ensemble import Ensemble, Schedule
from jaxinfer.numerics import series
from jaxinfer.numerics.covariance import noise_matrix
from jaxinfer.numerics.draws import generator

if TYPE_CHECKING:
    from jaxinfer.inference.posterior import Posterior

RUNS = 4


def recorded(regression: Regression) -> slice:
    """The variables of the state that the samples are."""
    return slice(len(regression.x)) if regression.positions else slice(-len(regression.x), None)


def system_times(posterior: "Posterior", t: np.ndarray) -> np.ndarray:
    origin, step = posterior._clock
    return np.round((t - origin) / step).astype(int) if posterior.system.discrete else t


def replicate(posterior: "Posterior", regression: Regression, key: jax.Array) -> np.ndarray:
    """With the recording's times, gaps and measurement noise. Each of its runs starts where it did.

    A simulation is infinite from where it diverges.
    """
    dtype, step = regression.kernels.dtype, regression.step
    ensemble = Ensemble(posterior.system, dtype, 1e-9 if dtype == np.float64 else 1e-6)
    states = regression.whole_states()
    whole = np.flatnonzero(np.isfinite(states[0] + states[-1]))
    t = np.zeros(len(regression.t))
    t[whole] = system_times(posterior, regression.t[whole])
    pauses = np.diff(t[whole])
    dt = step / (1 if regression.h.size == 1 else 8)
    runs = np.split(whole, 1 + np.flatnonzero((pauses <= 0) | (pauses > 20 * step)))
    ticks = [np.round((t[run] - t[run[0]]) / dt).astype(int) for run in runs]
    sizes = np.array([int(own[-1]).bit_length() for own in ticks])
    x = np.full((RUNS, *regression.x.shape), np.nan)
    for size in np.unique(sizes):  # runs of about one length go together
        alike = np.flatnonzero(sizes == size)
        firsts = np.repeat([runs[i][0] for i in alike], RUNS)
        marks = np.arange(max(ticks[i][-1] for i in alike) + 2) > 0
        fixed = marks, jax.random.fold_in(key, size), Schedule(start=t[firsts], span=dt)
        paths = ensemble.sample({"x0": states[:, firsts].T}, *fixed)[..., : x.shape[1]]
        for i, some in zip(alike, np.split(paths, len(alike)), strict=True):
            x[:, :, runs[i]] = np.nan_to_num(some[:, ticks[i]].mT, nan=np.inf)
    sigma = noise_matrix(posterior.measurement_noise)
    x[:, -len(sigma) :] += sigma @ generator(key).normal(size=(RUNS, len(sigma), x.shape[2]))
    return x


def quantiles(x: np.ndarray, step: float) -> tuple[np.ndarray, np.ndarray]:
    levels = np.arange(1, 100) / 100
    return levels, np.nanquantile(x, levels, axis=(0, 2))


def autocorrelation(x: np.ndarray, step: float) -> tuple[np.ndarray, np.ndarray]:
    """Up to a tenth of the length."""
    count, centred = max(x.shape[-1] // 10, 2), x - np.nanmean(x, axis=(0, 2), keepdims=True)
    return np.arange(count) * step, series.autocorrelation(centred, count)


def spectrum(x: np.ndarray, step: float) -> tuple[np.ndarray, np.ndarray]:
    """Welch's estimate, with missing samples at the mean."""
    from scipy.signal import welch  # slow to import

    centred = np.nan_to_num(x - np.nanmean(x, axis=(0, 2), keepdims=True))
    length = max(x.shape[-1] // 16, min(x.shape[-1], 16))
    frequencies, power = welch(centred, 1 / step, nperseg=length)
    return frequencies, power.mean(axis=0).T / np.isfinite(x).mean()


def octaves(x: np.ndarray) -> np.ndarray:
    """The power of gapless series in each octave, highest first."""
    size = x.shape[-1]
    power = np.abs(np.fft.rfft((x - x.mean(axis=-1, keepdims=True)) * np.hanning(size))) ** 2
    tops = [size >> j for j in range(1, size.bit_length() - 1)]
    return np.stack([power[..., top // 2 : top].sum(axis=-1) for top in tops], axis=-1)
