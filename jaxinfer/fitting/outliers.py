"""Spikes: measurements that lie far from their neighbours and from what the model expects."""

import numpy as np
from scipy.special import ndtri, stdtrit

from jaxinfer.fitting.passes import Survey
from jaxinfer.fitting.segments import Recordings
from jaxinfer.inference.diagnostics.residuals import LEVEL

LONGEST = 3  # samples in a row
FEW = 40  # samples
MOST = 0.1  # of all measurements


def isolated(y: np.ndarray) -> np.ndarray:
    """Those that stand out of a running median, which would keep a search from starting."""
    from scipy.ndimage import median_filter  # slow to import

    found = np.zeros(y.shape, bool)
    for column, marks in zip(y.T, found.T, strict=True):
        values = column[~np.isnan(column)]
        step = np.quantile(np.abs(np.diff(values)), 0.7)
        far = np.abs(values - median_filter(values, 2 * LONGEST + 1, mode="mirror")) > 5 * step
        if values.size < FEW:  # One spike could bend the whole fit, so the likeliest one is tried.
            peaks = np.abs(values - median_filter(values, 3, mode="mirror"))
            far |= peaks == max(peaks.max(), step)
        marks[~np.isnan(column)] = far & (step > 0 and far.mean() <= 2 * MOST)
    return found


def _size(survey: Survey) -> np.ndarray:
    """Each variable's usual innovation, in standard deviations."""
    return np.nanmedian(np.abs(survey.whitened), axis=0) / ndtri(0.75)


def surprises(survey: Survey, data: Recordings) -> np.ndarray:
    """The first of each stretch of huge innovations: a spike makes the next ones huge too."""
    reach = -ndtri(LEVEL / 2 / np.isfinite(data.y).sum())
    far = np.abs(survey.whitened) > reach * _size(survey).clip(0.3)
    found = far & ~np.roll(far, 1, axis=0)
    # Nothing surprises a filter that has just started.
    found[data.openings] = far[data.openings] | np.roll(far, -1, axis=0)[data.openings]
    return found & ~np.isnan(data.y)


def confirmed(
    recorded: np.ndarray, survey: Survey, variances: np.ndarray, freedom: float
) -> np.ndarray:
    """Of those set aside, the ones that lie far from the smoothed fit, in these `variances`.

    If the next measurement is nearly as great a surprise, the state has jumped, and that is kept.
    """
    aside, size = np.isnan(survey.whitened) & ~np.isnan(recorded), _size(survey).clip(1)
    reach = -stdtrit(freedom, LEVEL / 2 / np.isfinite(recorded).sum())
    with np.errstate(all="ignore"):
        misses = np.where(aside, np.abs(recorded - survey.expected) / np.sqrt(variances), 0)
    following = np.zeros(misses.shape)
    for column, whitened in zip(following.T, np.abs(survey.whitened).T, strict=True):
        kept = np.flatnonzero(~np.isnan(whitened))
        column[:] = np.append(whitened[kept], 0)[np.searchsorted(kept, np.arange(column.size))]
    return (misses > reach * size) & (misses > 2 * following)
