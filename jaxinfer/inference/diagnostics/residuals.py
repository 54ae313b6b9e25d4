"""Tests of residuals, which a true model leaves unpredictable, Gaussian and of one size.

With enough data every model fails some test. So a departure counts only if it is both significant
and large enough to matter.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import chdtrc, ndtr, stdtr

from jaxinfer.numerics.covariance import spanned
from jaxinfer.numerics.means import TRIANGLE, mean_stderr, window_mean
from jaxinfer.numerics.series import block_sums, correlation_at

LEVEL = 0.002  # the chance that one check fails a true model
# The departures that are too small to matter.
CORRELATION = 0.03
SHAPE = 0.3  # skewness, or excess kurtosis
VARYING = 0.1  # of the variance, for each standard deviation of the state or the time
EXCESS = 0.05  # of the noise's size
SLIGHT = 0.005  # a correlation that a filter's own approximations may cause

Series = Float[np.ndarray, "series samples"]
States = Float[np.ndarray, "variables samples"]
Whitened = Float[np.ndarray, "samples"]  # A true model makes these independent standard normals.


class Check(NamedTuple):
    """It fails if a departure is both significant and large enough to matter."""

    passed: bool
    p: float  # of the most significant departure, allowing for how many were looked at
    detail: str


class Departure(NamedTuple):
    """Quantities that should be zero: the p of each, times their number, and its size."""

    p: Float[np.ndarray, "..."]
    size: Float[np.ndarray, "..."]

    @classmethod
    def of(cls, parts: Float[np.ndarray, "windows ..."], unit: np.ndarray) -> "Departure":
        """Of sums, from their parts under triangular windows. Their sizes are in this `unit`."""
        parts = parts[parts.any(axis=tuple(range(1, parts.ndim)))]
        total, count = parts.sum(axis=0), len(parts)
        if count < 2:
            return cls(np.full(total.shape, float(total.size)), total / (unit + 1e-300))
        mean = window_mean(parts, np.ones_like(parts), TRIANGLE)
        # Products of residuals have heavy tails, so the test claims fewer degrees of freedom.
        p = 2 * stdtr(TRIANGLE * count - 1, -np.abs(mean.value / (mean.stderr + 1e-300)))
        return cls(total.size * p, total / (unit + 1e-300))

    def worst(self, level: float, tolerated: float = 0.0) -> float:
        """The largest that is significant at this level and cannot be tolerated, or else 0."""
        sizes = np.where((self.p < level) & (np.abs(self.size) > tolerated), self.size, 0).ravel()
        return float(max(sizes, key=abs, default=0))


def judge(effect: np.ndarray, p: np.ndarray, tolerated: float, what: str) -> Check:
    """One check from many departures, each with its size and its own p."""
    departure = Departure(np.nan_to_num(p, nan=1).ravel() * p.size, np.nan_to_num(effect).ravel())
    failure, least = departure.worst(LEVEL, tolerated), departure.p.min()
    shown = failure or max(departure.size[departure.p == least], key=abs)
    least = float(min(least, 1))
    return Check(not failure, least, f"{what} {shown:.2g} (p = {least:.2g})")


def standardised(series: Series, valid: Bool[np.ndarray, "samples"]) -> Series:
    """With a mean of 0 and a variance of 1 over the `valid` samples, and 0 at the others."""
    values = series[:, valid] - series[:, valid].mean(axis=1, keepdims=True)
    full = np.zeros(series.shape)
    full[:, valid] = values / (values.std(axis=1, keepdims=True) + 1e-300)
    return full


def residual_checks(residuals: Series, states: States, apart: int = 1) -> dict[str, Check]:
    """The checks "correlation", "normality" and "variance". They need hundreds of samples.

    Args:
        residuals: Each divided by the size that the model expects of it. NaN marks a sample that
            has none.
        states: What was known before each residual.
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
        "correlation": _mean_test(
            products, valid, CORRELATION, "residuals have an autocorrelation of"
        ),
        "normality": judge(shape, 2 * ndtr(-np.abs(z)), SHAPE, "skewness or excess kurtosis is"),
        "variance": _mean_test(
            squares, valid, VARYING, "per standard deviation of state or time, it changes by"
        ),
    }


def _mean_test(series: np.ndarray, valid: np.ndarray, tolerated: float, what: str) -> Check:
    """Whether each of `series` (tests × samples, 0 where not valid) has a mean of zero."""
    blocks = block_sums(series, max(valid.size // 256, 8))
    z = blocks.mean(axis=-1) / (mean_stderr(blocks) + 1e-300)
    return judge(blocks.sum(axis=-1) / valid.sum(), 2 * ndtr(-np.abs(z)), tolerated, what)


def innovation_checks(w: Whitened, states: States) -> list[tuple[str, Check]]:
    """Named checks of a filter's innovations. A name may occur twice.

    Innovations share no noise and have a known size, so most of these work on a few samples.
    """
    excess, p = np.sqrt(np.mean(w**2, keepdims=True)) - 1, chdtrc(w.size, np.sum(w**2)[None])
    size = judge(excess, p, EXCESS, "residuals exceed the noise by a share of")
    found = [*_unpredictable(w, states).items(), ("variance", size)]
    if w.size < 256:
        return found
    more = residual_checks(w[None], states)
    if not (normality := more["normality"]).passed:
        from scipy.stats import normaltest  # slow to import

        # The kurtosis of a few hundred samples is itself far from normal, as this test knows.
        more["normality"] = normality._replace(p=max(normality.p, float(normaltest(w).pvalue)))
    return [*found, *more.items()]


def gross_departure(w: Whitened) -> str | None:
    """What innovations "are" or "have" that no approximation of a filter could explain."""
    chance = 4 / np.sqrt(w.size)
    if (power := np.mean(w**2)) > 2 + 2 * chance:
        return f"are {power**0.5:.1f} times its noise"
    worst = max((correlation_at(w, lag) for lag in range(1, 11)), key=abs)
    return f"have an autocorrelation of {worst:.2f}" if abs(worst) > 0.2 + chance else None


def _unpredictable(w: Whitened, states: States) -> dict[str, Check]:
    """Neither the time, nor the state, nor earlier innovations may predict an innovation."""
    every = np.ones(w.size, bool)
    x = standardised(states, every)
    time = standardised(np.arange(w.size)[None] * 1.0, every)
    products = [x[i] * x[:i] for i in range(min(len(x), 6))]
    shapes = np.vstack([x, x**2 - 1, x**3 - 3 * x, *products])
    trends = time * np.vstack([every, shapes[: 2 * len(x)]])
    # A fault in a hidden variable takes some samples to show, so averages over the past count too.
    functions = np.vstack([every, _faded(shapes, (1, 4))])
    earlier = _faded(np.append(0, w[:-1]), (1, 4, 16, 64))
    return {
        "stationarity": _uncorrelated(w, trends, "a correlation with time of"),
        "drift": _uncorrelated(w, functions, "a correlation with the state of"),
        "correlation": _uncorrelated(w, earlier, "an autocorrelation of"),
    }


def _faded(series: np.ndarray, lengths: tuple[int, ...]) -> Series:
    """Sums over the past, whose weights fade over each of these numbers of samples."""
    from scipy.signal import lfilter  # slow to import

    return np.vstack([lfilter([1], [1, 1 / n - 1], series) for n in lengths])


def _uncorrelated(w: Whitened, causes: Series, what: str) -> Check:
    """With each cause alone, and with all together."""
    # A sum over the root of its own squares has tails no heavier than a normal's, however few.
    terms = causes * w
    terms /= np.linalg.norm(terms, axis=1, keepdims=True) + 1e-300
    z, span = terms.sum(axis=1), spanned(terms @ terms.T, terms.dtype)[0]
    joint, rank = np.sum((z @ span) ** 2), max(span.shape[1], 1)
    effects = np.append(z, max(joint - rank, 0) ** 0.5) / w.size**0.5
    # The joint test gets as large a share of the false alarms as the others have together.
    p = np.append(2 * ndtr(-np.abs(z)), chdtrc(rank, joint) / z.size)
    return judge(effects, p * 2 * z.size / (z.size + 1), SLIGHT, f"residuals have {what}")
