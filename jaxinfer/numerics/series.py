"""Correlated series: their memory, and the errors of their sums whatever that memory is."""

import numpy as np

from jaxinfer.numerics.means import TRIANGLE

HOP = 32  # samples between the peaks of the finest triangular windows
FEWEST = 24  # windows that a covariance is taken from


def block_sums(series: np.ndarray, length: int) -> np.ndarray:
    """Sums over blocks along the last axis. Blocks that outlast the memory are independent."""
    return np.add.reduceat(series, np.arange(0, series.shape[-1], length), axis=-1)


def autocorrelation(x: np.ndarray, count: int) -> np.ndarray:
    """The autocorrelation about a mean of 0, at `count` lags from 0 (lags × variables).

    `x` is runs × variables × samples. It is taken over the pairs in which neither sample is NaN.
    """

    def lagged(y: np.ndarray) -> np.ndarray:
        size = 2 ** (2 * y.shape[-1]).bit_length()
        power = np.sum(np.abs(np.fft.rfft(y, size)) ** 2, axis=0)
        return np.fft.irfft(power)[:, :count].T

    covariance = lagged(np.nan_to_num(x)) / lagged(np.isfinite(x)).clip(0.5)
    return covariance / covariance[0]


def correlation_at(series: np.ndarray, lag: int) -> np.ndarray:
    """The autocorrelation about 0 at one lag along the first axis. It is 0 for zeros."""
    power = np.sum(series**2, axis=0)
    return np.sum(series[lag:] * series[:-lag], axis=0) / np.where(power > 0, power, 1)


def triangles(series: np.ndarray, others: np.ndarray | None = None) -> np.ndarray:
    """Sums under triangular windows that add up to one (windows × series).

    With `others`, those of the products of each series with each of them (one more axis).
    """
    rising = (np.arange(HOP) + 0.5) / HOP
    blocks, ramps = _hops(series), np.array([1 - rising, rising])
    if others is None:
        return joined_halves(np.moveaxis(blocks @ ramps.T, 0, -1))
    return joined_halves(np.einsum("abk,hk,cbk->bhac", blocks, ramps, _hops(others), optimize=True))


def _hops(series: np.ndarray) -> np.ndarray:
    padded = np.empty((len(series), -(-series.shape[1] // HOP), HOP))
    padded[:, -1] = 0
    padded.reshape(len(series), -1)[:, : series.shape[1]] = series
    return padded


def joined_halves(halves: np.ndarray) -> np.ndarray:
    """From sums under each block's falling and rising ramp (blocks × 2 × ...), one window more."""
    windows = np.zeros((len(halves) + 1, *halves.shape[2:]))
    windows[:-1] = halves[:, 0]
    windows[1:] += halves[:, 1]
    return windows


def coarsened(sums: np.ndarray, most: float) -> np.ndarray:
    """Sums under triangles so much wider that there are about `most` at most."""
    while len(sums) > max(most, 4) + 2:
        sums = _widened(sums)
    return sums


def slow_modes(weights: np.ndarray, degree: int) -> np.ndarray:
    """Polynomials of the place, from degree 0 on, that are orthonormal in the weighted mean."""
    degree = max(min(degree, np.count_nonzero(weights) // 4), 0)
    places = (2 * np.cumsum(weights) - weights) / weights.sum() - 1
    plain = np.polynomial.legendre.legvander(places, degree)
    triangle = np.linalg.qr(plain * np.sqrt(weights / weights.sum())[:, None], mode="r")
    return np.linalg.solve(triangle.T, plain.T)


def score_covariance(
    scores: np.ndarray,
    gram: np.ndarray,
    span: np.ndarray,
    residuals: np.ndarray,
    diffusion: np.ndarray,
) -> np.ndarray:
    """The covariance of Σ z ⊗ r, for instruments z and residuals r.

    `scores` has the parts of that sum under triangular windows (windows × terms × equations).

    The windows are widened until that changes nothing, which covers correlated residuals. The
    result is shrunk towards gram ⊗ D, what white noise would give, by as many windows as it has
    rows: so it has full rank, and short recordings get the textbook answer.
    """
    _, terms, equations = scores.shape
    white = np.tensordot(scores, span, (1, 0))
    while (count := np.count_nonzero(scores[:, 0, 0])) >= 2 * FEWEST:
        wider = _widened(white)
        shift = np.abs(np.log((_power(wider) + 1e-300) / (_power(white) + 1e-300)))
        if np.all(shift < 0.02 + 2.5 * np.sqrt(2 / count / max(span.shape[1], 1) ** 0.5)):
            break
        scores, white = _widened(scores), wider

    # As in `window_mean`, this allows for the windows' overlap and for the fitted mean.
    flat, widening = scores.reshape(len(scores), -1), count / max(TRIANGLE * count - 1, 1 / 3)
    measured = widening * flat.T @ flat
    level = widening * _power(white) / max(span.shape[1], 1)
    level = np.maximum(np.diag(diffusion), level if count >= FEWEST else 0)
    products = residuals @ residuals.T
    scale = np.sqrt(level / (np.diag(products) + 1e-300))
    share = max(count - 4, 0) / (count + terms * equations + FEWEST)
    return share * measured + (1 - share) * np.kron(gram, products * np.outer(scale, scale))


def _power(white: np.ndarray) -> np.ndarray:
    return np.einsum("bdm,bdm->d", white, white)


def _widened(sums: np.ndarray) -> np.ndarray:
    """Sums under triangles twice as wide."""
    sums = np.concatenate([sums, np.zeros((1 - len(sums) % 2, *sums.shape[1:]))])
    wider, halves = sums[::2].copy(), sums[1::2] / 2
    wider[:-1] += halves
    wider[1:] += halves
    return wider
