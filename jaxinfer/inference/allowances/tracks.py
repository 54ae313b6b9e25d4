"""Statistics within each track of a recording, which show whether the tracks share one model."""

import numpy as np
from jaxtyping import Float, Int
from scipy.special import chdtrc

from jaxinfer.data.timeseries import Samples
from jaxinfer.inference.diagnostics.residuals import Departure
from jaxinfer.inference.estimator.shapes import PerEquation, Valid

Starts = Int[np.ndarray, "tracks"]


def recent_means(series: Samples, starts: Starts, length: float) -> Samples:
    """At each sample, the mean over this `length` of its track so far. NaN is left out."""
    size = series.shape[1]
    first = np.repeat(np.append(0, starts[1:]), np.diff(starts[1:], prepend=0, append=size))
    first = np.maximum(np.arange(size) - int(min(length, size)), first)
    known = np.isfinite(series[0])
    both = np.vstack([known, np.where(known, series, 0)])
    totals = both.cumsum(axis=1)
    sums = totals - (totals - both).take(first, axis=1)
    return sums[1:] / sums[0].clip(1)


def scatter(
    series: Samples, unit: PerEquation, valid: Valid, starts: Starts, memory: int
) -> Departure:
    """The standard deviation of the tracks' means beyond chance, in this `unit`.

    Chance is measured within blocks that outlast the series' `memory`.
    """
    series = (series - series.sum(axis=1, keepdims=True) / np.count_nonzero(valid)) * valid
    edges = np.union1d(starts, np.arange(starts[0], valid.size, memory))
    blocks, places = np.add.reduceat(series, edges, axis=1), np.searchsorted(edges, starts)
    counts = np.add.reduceat(valid * 1.0, starts).clip(1)

    def by_track(parts: Float[np.ndarray, "equations blocks"]) -> np.ndarray:
        return np.add.reduceat(parts, places, axis=1)

    seen, chance = np.sum(by_track(blocks) ** 2 / counts, axis=1), by_track(blocks**2) / counts
    expected = chance.sum(axis=1) + 1e-300
    # This is Satterthwaite's rule.
    freedom = 1 / np.sum((chance / expected[:, None]) ** 2, axis=1).clip(1 / len(starts))
    p = len(series) * chdtrc(freedom, freedom * seen / expected)
    return Departure(p, np.sqrt((seen - expected).clip(0) / counts.sum()) / (unit + 1e-300))
