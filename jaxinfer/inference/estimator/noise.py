"""The diffusion matrix D and the measurement noise Λ, from the residuals of a rule.

Sums of residuals under a narrow and a wide window have covariances that are linear in D and Λ.
Both maps are expanded to second order in the drift's Jacobian, and solved together. Motion blur
of exposure e appears as Λ = −D e / 6, so Λ is a signed quantity here.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxinfer.data.timeseries import Samples, ahead
from jaxinfer.inference.estimator import stencils
from jaxinfer.inference.estimator.shapes import Covariance, Intervals, Jacobians, PerEquation, Valid
from jaxinfer.inference.estimator.stencils import Rule, Stencil, Weights
from jaxinfer.numerics.means import window_mean
from jaxinfer.numerics.series import block_sums

NODES, WEIGHTS = np.polynomial.legendre.leggauss(3)
BLOCKS = 256  # whose scatter gives the errors
PAIRS = 30  # of neighbouring residuals; with fewer, noise cannot be told from diffusion
COARSE = 0.3  # past this the expansion fails, but for a window that is flat over a rule's reach
MISSED = 3  # the square of a quadrature's whole error, over that of its first term
KEPT_BY_POSITIONS = 2 / 3  # the share of D h that a second difference of positions keeps

# Noise reaches a residual through products of Jacobians, which are called words: 1, J and J², and
# from positions also the slope of the acceleration in the position.
Words = Float[np.ndarray, "words some variables variables"]
Lagged = Float[np.ndarray, "2 lags words words"]  # for a unit of D, and of Λ


class Noise(NamedTuple):
    """D and Λ, and the variance of each entry."""

    value: Float[np.ndarray, "2 variables variables"]
    variance: Float[np.ndarray, "2 variables variables"]

    @property
    def diffusion(self) -> Covariance:
        return self.value[0]

    @property
    def measurement(self) -> Covariance:
        return self.value[1]

    def scaled(self, factor: float) -> "Noise":
        return Noise(factor * self.value, factor**2 * self.variance)


class Window(NamedTuple):
    """A windowed sum of residuals is multiplied by itself, and by `flat` others on either side."""

    taps: Float[np.ndarray, "taps"]
    flat: int = 0

    @property
    def overlap(self) -> Float[np.ndarray, "lags"]:
        """The weight that this gives to the product of two residuals, from a lag of 0 on."""
        both = np.convolve(np.correlate(self.taps, self.taps, "full"), np.ones(2 * self.flat + 1))
        return both[len(both) // 2 :]

    @property
    def length(self) -> float:
        """The samples over which D is measured, once the narrow window has been taken away."""
        effective = self.taps.sum() ** 2 / (self.taps @ self.taps)
        return 2 * self.flat + min(1.5, len(self.taps)) * effective


def estimate(
    residuals: Samples,
    valid: Valid,
    h: Intervals,
    accuracy: int,
    jacobians: Jacobians,
    windows: list[Window],
) -> Noise:
    """D and Λ from two windows, or D alone from one. `residuals` are 0 where not `valid`."""
    if np.count_nonzero(valid[1:] & valid[:-1]) < min(PAIRS, np.count_nonzero(valid) / 2):
        windows = [Window(np.ones(1))]
    size, count = len(residuals), len(windows)
    positions = jacobians.shape[1] > size
    scale = np.sqrt(np.einsum("in,in->i", residuals, residuals)) + 1e-150
    words = _words(jacobians, positions) * (scale / scale[:, None])
    pairs = np.tensordot(words, words, (1, 1)) / words.shape[1]
    lagged = lagged_sums(valid, h, accuracy, positions)[:count]

    def response(window: Window, source: Float[np.ndarray, "lags words words"]) -> np.ndarray:
        """The matrix from the flattened D, or Λ, to the expected squares under a window."""
        overlap = window.overlap[: len(source)]
        weights = np.tensordot(overlap, source[: len(overlap)], 1)
        weights = weights + weights.T - overlap[0] * source[0]
        return np.einsum("ab,aikbjl->ijkl", weights, pairs).reshape(size**2, size**2)

    matrix = np.block([[response(window, source) for source in lagged] for window in windows])
    length = max(len(valid) // BLOCKS, min(8 * len(windows[-1].overlap), len(valid) // 8), 1)
    units = np.outer(scale, scale).ravel()
    blocks = np.hstack([_squares(residuals, w, length) / units for w in windows])
    share = block_sums(valid * (np.nan_to_num(h) if h.size > 1 else 1.0), length)
    solved = np.linalg.solve(matrix, blocks.T).T
    mean = window_mean(solved, share[:, None], count=max(int(np.count_nonzero(share)), 2))
    found = np.zeros((2, 2, size, size))
    found[:, :count] = np.reshape([mean.value, mean.stderr], (2, count, size, size))[:, :2]
    values, errors = found * share.sum() * np.outer(scale, scale)
    return Noise(values, errors**2)


def next_term(coarseness: float) -> float:
    """The share of D by which the expansion in the Jacobian may be wrong."""
    return min(coarseness, 2) ** 3 / 24


def trapezoid_is_better(bias: PerEquation, square: PerEquation, rows: float) -> bool:
    """Whether its residuals measure D better than a longer rule's, if their `square` has this bias.

    Longer rules average the noise of two steps or more, so that neighbouring residuals are alike.
    That raises the variance of D's estimate from 2 D² / rows to at least 3 D² / rows.
    """
    return (bias * rows**0.5 < square).all()


def windows(lag: int, width: float, rule: Rule, coarseness: float) -> list[Window]:
    """For instruments with this lag and smoothing. Boxes also suit noise that is not white."""
    positions = rule.slope is not None
    if lag > 1:
        boxes = [np.ones(lag), np.ones(2 * lag + round(4 * width))]
        return [Window(np.convolve(box, box) if positions else box) for box in boxes]
    if lag and coarseness > COARSE and not positions:
        return [Window(np.ones(1)), Window(np.ones(1), rule.last)]
    length = 4 + round(10 * width) if positions else 2 + round(4 * width)
    return [Window(np.ones(1)), Window(np.hanning(length + 2)[1:-1])][: 1 + lag]


def excess(noise: Noise, h: Intervals, rule: Rule) -> Float[np.ndarray, "state state"]:
    """The mean covariance that noise, blur and differencing add to the states of a rule."""
    diffusion, measurement = noise.value
    if rule.slope is None:
        return measurement
    first, slope = rule.slope
    own = np.zeros_like(slope)
    own[-first] = 1
    times = stencils.offsets(h, first, len(slope))
    # The covariances of position and velocity: from the samples' errors, and from the kicks that a
    # difference of positions averages over.
    white = np.einsum("ajn,bjn->abn", [own, slope], [own, slope])
    x, v, true_v = _peano(own, times, 1), _peano(slope, times, 1), _peano(own, times, 0)
    xv, vv = np.sum(x * (v - true_v), axis=(0, 1)), np.sum(v**2 - true_v**2, axis=(0, 1))
    span = rule.duration
    if not (good := np.isfinite(vv + span)).any():
        return np.zeros((2 * len(diffusion),) * 2)
    white, brownian = (
        np.average(a[..., good], axis=-1, weights=span[good])
        for a in (white, np.array([[0 * xv, xv], [xv, vv]]))
    )
    return np.kron(white, measurement) + np.kron(brownian, diffusion)


def _words(jacobians: Jacobians, positions: bool) -> Words:
    size = jacobians.shape[1] // (1 + positions)
    last = jacobians[:, -size:, -size:]
    words = [np.broadcast_to(np.eye(size), last.shape), last, last @ last]
    return np.array(words + [jacobians[:, size:, :size]] * positions)


def _peano(weights: Weights, times: Weights, power: int) -> Float[np.ndarray, "steps 3 #samples"]:
    """How a stencil of integrated white noise answers a kick at each Gauss node s of each step.

    That is Σ_j weight_j (t_j − s)₊^power / power!. It is scaled so that sums of products over the
    nodes are integrals over s, and so covariances.
    """
    steps = np.diff(times, axis=0)[:, None]
    s = times[:-1, None] + steps * (NODES[:, None] + 1) / 2
    total = np.zeros_like(s)
    for j in range(1, len(times)):
        total[:j] += weights[j] * (times[j] - s[:j]) ** power
    return total * np.sqrt(steps * WEIGHTS[:, None] / 2) / math.factorial(power)


def lagged_sums(valid: Valid, h: Intervals, accuracy: int, positions: bool) -> Lagged:
    """Σ_k E[r_k r_{k+lag}ᵀ], as the factor of each pair of words."""
    steps = h if h.size == 1 else h[valid][:: max(np.count_nonzero(valid) // 512, 1)]
    means = _lagged_means(tuple(steps), accuracy, positions)
    both = [valid & ahead(valid, lag) for lag in range(means.shape[1])]
    sums = means * np.array([np.count_nonzero(pairs) for pairs in both])[:, None, None]
    if h.size > 1:  # A sample of the intervals serves for the corrections, but not for word 1.
        change = stencils.rule(h, 2, positions).change.weights
        own = [(h + ahead(h, -1)) / 3, h / 6] if positions else [h]
        for lag, products in enumerate(own):
            sums[0, lag, 0, 0] = products[both[lag]].sum()
        for lag in range(len(change)):
            products = change[lag:] * ahead(change, lag)[: len(change) - lag]
            sums[1, lag, 0, 0] = products[:, both[lag]].sum()
    return sums


@functools.lru_cache(8)
def _lagged_means(intervals: tuple[float, ...], accuracy: int, positions: bool) -> Lagged:
    steps = np.array(intervals)
    rule = stencils.rule(steps, accuracy, positions)
    slope = rule.integral if rule.slope is None else rule.integral.after(rule.slope)
    span = len(slope.weights)
    times = stencils.offsets(steps, rule.first, span)

    def spread(stencil: Stencil) -> Weights:
        """Over all the samples that a row reads."""
        before = stencil.first - rule.first
        return np.pad(stencil.weights, [(before, span - before - len(stencil.weights)), (0, 0)])

    # For each word, the weight with which a kick, and a sample's error, enter a residual.
    a, b, n = spread(rule.change), spread(slope), int(positions)
    brownian = [_peano(a, times, n)]
    brownian += [_peano(a, times, n + k) - _peano(b, times, n + k - 1) for k in (1, 2)]
    white = [a, -b, 0 * a]
    if positions:
        brownian.append(_peano(a, times, 3) - _peano(spread(rule.integral), times, 1))
        white.append(-spread(rule.integral))

    sums = np.zeros((2, span, len(white), len(white)))
    for source, kernel in enumerate([np.array(brownian), np.array(white)[:, :, None]]):
        for lag in range(span):
            later = ahead(kernel, lag)[:, : kernel.shape[1] - lag]
            products = np.einsum("ajgn,bjgn->abn", kernel[:, lag:], later)
            good = np.isfinite(products).all(axis=(0, 1))
            sums[source, lag] = products[..., good].sum(axis=-1) / max(good.sum(), 1)
    return sums


def _squares(residuals: Samples, window: Window, length: int) -> Float[np.ndarray, "blocks _"]:
    """The flattened outer products of windowed sums, block by block."""

    def blocks(series: np.ndarray) -> list[np.ndarray]:
        whole = (series.shape[1] - 1) // length * length
        first = series[:, :whole].reshape(len(series), -1, length).swapaxes(0, 1)
        return [first, series[None, :, whole:]]

    sums = _summed(residuals, window.taps)
    others = ahead(_summed(sums, np.ones(2 * window.flat + 1)), -window.flat)
    parts = np.concatenate([a @ b.mT for a, b in zip(blocks(sums), blocks(others), strict=True)])
    return (parts + parts.mT).reshape(len(parts), -1) / 2


def _summed(series: Samples, taps: Float[np.ndarray, "taps"]) -> Samples:
    if len(taps) == 1:
        return series
    wrapped = np.concatenate([series, series[:, : len(taps) - 1]], axis=1)
    sums = np.correlate(wrapped.ravel(), taps, "full")[len(taps) - 1 :]
    return sums.reshape(wrapped.shape)[:, : series.shape[1]]
