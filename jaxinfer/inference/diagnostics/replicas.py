"""Simulations of a model, sampled as its recording was, and the curves by which both are shown.

Arrays are runs × variables × samples, with NaN where the recording has none.
"""

from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import numpy as np

from jaxinfer.inference.linear.regression import Regression
from jaxinfer.integrate import simulate
from jaxinfer.stats import series
from jaxinfer.stats.covariance import noise_matrix
from jaxinfer.stats.draws import generator

if TYPE_CHECKING:
    from jaxinfer.inference.linear.posterior import Posterior

RUNS = 4


class _Later(eqx.Module):
    """A field or a noise, with its clock started at `start`."""

    function: Any
    start: Any

    def __call__(self, t: Any, x: jax.Array, p: dict[str, Any]) -> jax.Array:
        return self.function(t + self.start, x, p)


def replicate(posterior: "Posterior", regression: Regression, key: jax.Array) -> np.ndarray:
    """Runs with the recording's times, gaps and measurement noise."""
    start = np.asarray(regression.t[np.argmax(np.isfinite(regression.x[0]))])
    system = posterior.system.frozen(regression.kernels.dtype)
    system = eqx.tree_at(lambda s: s.field, system, _Later(system.field, start))
    if callable(system.noise):
        system = eqx.tree_at(lambda s: s.noise, system, _Later(system.noise, start))
    steps = np.diff(regression.t, prepend=regression.t[0] - regression.step)
    dt = regression.step / (1 if regression.h.size == 1 else 8)
    ticks = np.round(np.cumsum(np.where(steps > 0, steps, regression.step)) / dt).astype(int)
    ticks -= ticks[0]
    rng = generator(key)
    sigma = noise_matrix(posterior.measurement_noise)
    runs = []
    for own in jax.random.split(key, RUNS):
        x = simulate(system, (ticks[-1] + 1) * dt, dt, key=own, dtype=regression.kernels.dtype).x
        x = x[ticks, : len(regression.x)].T + 0 * regression.x
        x[-len(sigma) :] += sigma @ rng.normal(size=(len(sigma), len(ticks)))
        runs.append(x)
    return np.array(runs)


def quantiles(x: np.ndarray, step: float) -> tuple[np.ndarray, np.ndarray]:
    levels = np.arange(1, 100) / 100
    return levels, np.nanquantile(x, levels, axis=(0, 2))


def autocorrelation(x: np.ndarray, step: float) -> tuple[np.ndarray, np.ndarray]:
    """Up to a tenth of the length."""
    count, centred = x.shape[-1] // 10, x - np.nanmean(x, axis=(0, 2), keepdims=True)
    return np.arange(count) * step, series.autocorrelation(centred, count)


def spectrum(x: np.ndarray, step: float) -> tuple[np.ndarray, np.ndarray]:
    """Welch's estimate, with missing samples at the mean."""
    from scipy.signal import welch  # slow to import

    centred = np.nan_to_num(x - np.nanmean(x, axis=(0, 2), keepdims=True))
    frequencies, power = welch(centred, 1 / step, nperseg=x.shape[-1] // 16)
    return frequencies, power.mean(axis=0).T / np.isfinite(x).mean()


def octaves(x: np.ndarray) -> np.ndarray:
    """The power of gapless series in each octave, highest first."""
    size = x.shape[-1]
    power = np.abs(np.fft.rfft((x - x.mean(axis=-1, keepdims=True)) * np.hanning(size))) ** 2
    tops = [size >> j for j in range(1, size.bit_length() - 1)]
    return np.stack([power[..., top // 2 : top].sum(axis=-1) for top in tops], axis=-1)
