"""Spikes: samples that lie far from the rest of a recording.

| Finder | Far from | For |
| --- | --- | --- |
| `among_steps` | Both neighbours, by the steps nearby | Long, well sampled records, as they are |
| `off_running_median` | A few neighbours | Suspects in any record, for a fit to confirm |
| `in_residuals` | A model's prediction | Maps and filters, whose steps may all be large |

Samples run along the last axis, and NaN marks a missing one.
"""

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import ndtri

from jaxinfer.data.faults import Rails
from jaxinfer.data.timeseries import Samples, ahead

OUTLYING = 5.5  # standard deviations
BLOCK = 128  # samples over which the size of the noise is taken as constant
LONGEST = 3  # spikes in a row that a running median can see
FEW = 40  # samples, so few that one spike could bend a whole fit
MOST = 0.1  # the share of a recording that may be spikes

Series = Float[np.ndarray, "samples"]
Marks = Bool[np.ndarray, "variables samples"]


def among_steps(x: Samples, h: Float[np.ndarray, "#samples"], rails: Rails | None) -> list[int]:
    """The samples that lie far from both neighbours, and one beside each jump.

    `h` holds the intervals, or one for all. Far is measured against the steps nearby, so that
    noise of changing size and fast but resolved motion are left alone.
    """
    found: list[int] = []
    if rails is not None:
        x = np.where((x == rails[0, :, None]) | (x == rails[1, :, None]), np.nan, x)
    for _ in range(4):  # One spike can hide its neighbour.
        steps = np.diff(x)
        if h.size == 1:
            new = _far(np.diff(steps), []) or _far(steps, [])
        else:  # It must be far by the standards of white noise, Brownian motion and a smooth curve.
            rate, span = 1 / h[:-2] + 1 / h[1:-1], h[:-2] + h[1:-1]
            new = _far(np.diff(steps / h[:-1]) / rate**0.5, [rate**0.5, span / rate**0.5])
            new = new or _far(steps, [h[:-1] ** 0.5, h[:-1]])
        if not new:
            break
        x = x if found else x.copy()
        x[:, new], found = np.nan, found + new
    return sorted(set(found))


def jumps(x: Samples, spikes: list[int]) -> Float[np.ndarray, "variables spikes"]:
    """The change across each of the `spikes`, or 0 where a variable comes back from it."""
    if not spikes:
        return np.zeros((len(x), 0))
    x, at = x.copy(), np.array(spikes)
    x[:, at] = np.nan
    usual = np.nanmean((x[:, 2:] - x[:, :-2]) ** 2, axis=1, keepdims=True)
    across = x.take(at + 1, axis=1, mode="clip") - x[:, at - 1]
    return np.where(across**2 > 10 * usual, across, 0)


def narrow(x: Samples, least: Float[np.ndarray, "variables"]) -> Bool[np.ndarray, "samples"]:
    """Where a peak is at least so high, and has no shoulders.

    A fault leaves the samples around it as they were. A fast part of the dynamics lifts them.
    """
    left, right = x - ahead(x, -1), x - ahead(x, 1)
    height = np.where(left * right > 0, np.minimum(abs(left), abs(right)), 0)
    sides = ahead(x, 1) - ahead(x, 2), ahead(x, -1) - ahead(x, -2)
    lift = np.abs(np.fmax(*sides) + np.fmin(*sides)) / 2  # Their mean, or the one that is known.
    return np.any(height > np.fmax(least[:, None], 5 * lift), axis=0)


def off_running_median(x: Samples) -> Marks:
    """The values that stand out of a running median. Of `FEW`, the likeliest spike is marked."""
    from scipy.ndimage import median_filter  # slow to import

    found = np.zeros(x.shape, bool)
    for series, marks in zip(x, found, strict=True):
        values = series[~np.isnan(series)]
        step = np.quantile(np.abs(np.diff(values)), 0.7)
        far = np.abs(values - median_filter(values, 2 * LONGEST + 1, mode="mirror")) > 5 * step
        if values.size < FEW:
            peaks = np.abs(values - median_filter(values, 3, mode="mirror"))
            far |= peaks == max(peaks.max(), step)
        marks[~np.isnan(series)] = far & (step > 0 and far.mean() <= 2 * MOST)
    return found


def usual_size(residuals: Samples, share: float = 0.5) -> Float[np.ndarray, "variables"]:
    """The standard deviation of normal residuals, as the smallest `share` of these shows it."""
    return np.nanquantile(np.abs(residuals), share, axis=-1) / ndtri((1 + share) / 2)


def in_residuals(far: Bool[np.ndarray, "... samples"], memory: int = 1) -> np.ndarray:
    """Of the residuals that are `far` out, those that no spike just before them explains.

    A spike also spoils the `memory` predictions that start from it.
    """
    for lag in range(1, memory + 1):
        far = far & ~ahead(far, -lag)
    return far


def _far(changes: Samples, units: list[Series]) -> list[int]:
    """The samples after those changes that stand out as they are, and in each of these units."""
    found = []
    for series in changes:
        at = _peaks(series)
        for unit in units:
            at = np.intersect1d(at, _peaks(series / unit))
        found += list(at + 1)
    return found


def _peaks(series: Series) -> Int[np.ndarray, "peaks"]:
    """Where a series is larger than its neighbours, and far above its size around them."""
    size = np.empty(-(-series.size // BLOCK) * BLOCK)  # padded to whole blocks
    np.abs(series, out=size[: series.size])
    size[series.size :] = np.nan
    at = _above_block_mean(size.reshape(-1, BLOCK))
    # The top of a smooth bump is like its neighbours.
    beside = np.nan_to_num(series.take([at - 1, at + 1], mode="clip")) / series[at]
    at = at[(np.abs(beside).max(axis=0) <= 1) & (beside.sum(axis=0) < 0.7)]
    if not at.size:
        return at
    # The noise is judged over two blocks and over the nearest samples, without the peak itself.
    around = np.pad(size, BLOCK, constant_values=np.nan)[at[:, None] + np.arange(2 * BLOCK + 1)]
    around[:, BLOCK - 1 : BLOCK + 2] = np.nan
    noise = np.fmax(1.48 * _median(around), _median(around[:, BLOCK - 6 : BLOCK + 7]))
    at = at[size[at] > OUTLYING * noise]
    if not at.size:
        return at
    # A quantised series may be 0 more often than not, so one quantum is never far.
    quantum = size[size > 1e-9 * size[at].min()].min()
    return at[size[at] > OUTLYING * quantum]


def _above_block_mean(blocks: Float[np.ndarray, "blocks samples"]) -> Int[np.ndarray, "peaks"]:
    """A quick screen, which spares most samples the medians."""
    mean = blocks @ np.full(BLOCK, 1 / BLOCK)
    if (broken := np.isnan(mean)).any():
        some = blocks[broken]
        mean[broken] = np.nansum(some, axis=1) / np.isfinite(some).sum(axis=1).clip(1)
    tall = np.flatnonzero(np.fmax.reduce(blocks, axis=1) > OUTLYING * mean)
    block, place = np.nonzero(blocks[tall] > OUTLYING * mean[tall, None])
    return tall[block] * BLOCK + place


def _median(rows: Float[np.ndarray, "rows samples"]) -> Float[np.ndarray, "rows"]:
    """Like `np.nanmedian`, but faster, and silent about a row that is all NaN."""
    return np.sort(rows)[np.arange(len(rows)), np.isfinite(rows).sum(axis=1) // 2]
