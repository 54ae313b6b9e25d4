"""The equation of motion integrated over each sampling interval, as sums over nearby samples.

Given the past, the expected drift is a smooth function of time, however rough the path is. So a
quadrature of any order is valid if all its nodes lie after the samples that make the instrument.

Samples run along the last axis. Every piece ends in NaN, so whatever reaches across a break or
wraps around is NaN. With even sampling `h` has one entry, and so has each weight.
"""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxinfer.data.timeseries import Samples, Times, ahead
from jaxinfer.inference.estimator.shapes import Intervals, States

WILD = 30  # a quadrature is left out if bunched times make its absolute weights this much larger

Weights = Float[np.ndarray, "nodes #samples"]


class Stencil(NamedTuple):
    """Row k of the result is Σ_j weights[j, k] · values[k + first + j]."""

    first: int
    weights: Weights

    def __call__(self, values: Samples) -> Samples:
        """With JAX's arrays, a weight of NaN counts as 0: the caller must leave that row out."""
        weights = self.weights
        if not isinstance(values, np.ndarray):
            weights = np.nan_to_num(weights).astype(values.dtype)[:, None]
        elif weights.shape[1] == 1 and values.shape[-1] > len(weights):
            return self._correlated(values)
        total = weights[0] * ahead(values, self.first)
        for j in range(1, len(weights)):
            total += weights[j] * ahead(values, self.first + j)
        return total

    def _correlated(self, values: Samples) -> Samples:
        """The same for even sampling, in one pass over all variables."""
        size, last = values.shape[-1], self.first + len(self.weights) - 1
        total = np.correlate(values.ravel(), self.weights[:, 0], "full")
        total = total[last : last + values.size].reshape(values.shape)
        total[..., : -self.first] = total[..., size - last :] = np.nan
        return total

    def after(self, inner: "Stencil") -> "Stencil":
        """The stencil that applies `inner` and then this one."""
        size = len(inner.weights)
        weights = np.zeros((len(self.weights) + size - 1, self.weights.shape[1]))
        for j, weight in enumerate(self.weights):
            weights[j : j + size] += weight * ahead(inner.weights, self.first + j)
        return Stencil(self.first + inner.first, weights)


class Rule(NamedTuple):
    """change(data) = integral(drift) + noise.

    Attributes:
        slope: What makes the second half of the state from the first, if that was not recorded.
        error: What gives the first term of the quadrature's error from the drift, if anything does.
        memory: The earlier samples that the state of a map holds.
    """

    change: Stencil
    integral: Stencil
    slope: Stencil | None
    error: Stencil | None = None
    memory: int = 0

    @property
    def first(self) -> int:
        """The earliest sample that a row reads, relative to its own."""
        return self.integral.first - self.memory + (0 if self.slope is None else self.slope.first)

    @property
    def last(self) -> int:
        """And the latest."""
        nodes = self.integral.first + len(self.integral.weights) - 1
        return nodes - (0 if self.slope is None else self.slope.first)

    @property
    def middle(self) -> float:
        """That of the time which a row spans, in samples after its own."""
        return self.change.first + (len(self.change.weights) - 1) / 2

    @property
    def duration(self) -> Intervals:
        """The time that the integral of each row covers."""
        return self.integral.weights.sum(axis=0)

    def states(self, x: Samples) -> States:
        return x if self.slope is None else x.__array_namespace__().concatenate([x, self.slope(x)])


def offsets(h: Intervals, first: int, count: int) -> Weights:
    """The times of `count` samples from `first` ≤ 0 on, relative to each row's own."""
    steps = [np.zeros_like(h), *(ahead(h, j) for j in range(first, first + count - 1))]
    times = np.cumsum(steps, axis=0)
    return times - times[-first]


def rule(h: Intervals, accuracy: int, from_positions: bool) -> Rule:
    """The rule whose error falls as h to the even power `accuracy`."""
    if from_positions:
        return _of_positions(h, accuracy)
    return _pade(h, accuracy // 2) if h.size == 1 else _uneven(h, accuracy)


def _uneven(h: Intervals, accuracy: int) -> Rule:
    """Over one interval, with nodes beyond it. One more node shows its error."""
    integrals = [h ** (n + 1) / (n + 1) for n in range(accuracy + 1)]
    own, finer = _tame(_matching(h, 0, integrals[:-1])), _tame(_matching(h, 0, integrals))
    error = Stencil(0, finer.weights - np.pad(own.weights, [(0, 1), (0, 0)]))
    return Rule(Stencil(0, np.array([-1.0, 1.0])[:, None] * np.ones_like(h)), own, None, error)


def _of_positions(h: Intervals, accuracy: int) -> Rule:
    """Between two intervals, the mean velocity changes by the drift under a hat function."""
    reach, before = accuracy // 2, ahead(h, -1)
    change = Stencil(-1, np.array([1 / before, -1 / before - 1 / h, 1 / h]))
    hat = [(h ** (n + 1) - (-before) ** (n + 1)) / (n + 1) / (n + 2) for n in range(accuracy - 1)]
    slope = _matching(h, -reach, [np.full_like(h, n == 1) for n in range(accuracy + 1)])
    return Rule(change, _tame(_matching(h, 1 - reach, hat)), slope)


def _pade(h: Intervals, m: int) -> Rule:
    """The most accurate rule over `m` even intervals: the trapezoid's, Simpson's, and so on."""
    b = np.array([[math.comb(m, j) ** 2 / math.comb(2 * m, m)] for j in range(m + 1)])
    harmonic = np.cumsum([0, *(1 / np.arange(1, m + 1))])[:, None]
    size = math.comb(2 * m, m) ** -2 / (2 * m + 1)
    differences = np.array([[(-1) ** j * math.comb(2 * m, j)] for j in range(2 * m + 1)])
    change = Stencil(0, 2 * b * (harmonic - harmonic[::-1]))
    error = Stencil(-1 if m > 1 else 0, size * differences * h)
    return Rule(change, Stencil(0, b * h), None, error)


def _matching(h: Intervals, first: int, moments: list[Intervals]) -> Stencil:
    """The weights that give these values for 1, t, t², ..., by Björck and Pereyra's method."""
    t, w, last = offsets(h, first, len(moments)), np.array(moments), len(moments) - 1
    for k in range(last):
        w[k + 1 :] -= t[k] * w[k:-1]
    for k in reversed(range(last)):
        w[k + 1 :] /= t[k + 1 :] - t[: last - k]
        w[k:-1] = w[k:-1] - w[k + 1 :]
    return Stencil(first, w)


def _tame(stencil: Stencil) -> Stencil:
    """Without the rows whose weights are wild."""
    wild = np.abs(stencil.weights).sum(axis=0) > WILD * stencil.weights.sum(axis=0)
    return stencil._replace(weights=np.where(wild, np.nan, stencil.weights))


def sides(integral: Stencil, t: Times, h: Intervals, jumps: bool) -> list[tuple[Times, Stencil]]:
    """The quadrature as a sum, with the times at which each part reads the samples.

    An input that `jumps` at the samples is read in the middle of the interval on either side.
    """
    if not jumps:
        return [(t, integral)]
    h = np.nan_to_num(h, nan=float(np.nanmean(h)))
    later = np.array([[1], [0]] if len(integral.weights) == 2 else [[0.5]])
    return [
        (t + h / 2, integral._replace(weights=later * integral.weights)),
        (t - ahead(h, -1) / 2, integral._replace(weights=(1 - later) * integral.weights)),
    ]


def intervals(t: Times, x: Samples) -> Intervals:
    """The time from each sample to the next: NaN at a break, or one number if all are alike."""
    h = np.where(np.isfinite(x[0] + ahead(x[0], 1)), ahead(t, 1) - t, np.nan)
    shortest, longest = np.fmin.reduce(h), np.fmax.reduce(h)
    rounding = 4 * np.spacing(np.fmax.reduce(np.abs(t)))
    return np.nanmean(h, keepdims=True) if longest - shortest < 1e-6 * longest + rounding else h
