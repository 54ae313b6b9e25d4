"""What a filter says about spikes: which measurements are suspect, and which prove to be spikes."""

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import ndtri, stdtrit

from jaxinfer.data import spikes
from jaxinfer.fitting.segments import Recordings
from jaxinfer.fitting.smoothing import Survey
from jaxinfer.inference.diagnostics.residuals import LEVEL

Measured = Float[np.ndarray, "samples measured"]
Marks = Bool[np.ndarray, "samples measured"]


def surprises(survey: Survey, data: Recordings) -> Marks:
    """The first of each stretch of huge innovations: a spike makes the next ones huge too."""
    reach = -ndtri(LEVEL / 2 / np.isfinite(data.y).sum())
    far = np.abs(survey.whitened) > reach * spikes.usual_size(survey.whitened.T).clip(0.3)
    found = spikes.in_residuals(far.T).T
    # A filter that has just started expects anything, so a spike there shows one sample later.
    found[data.openings] = far[data.openings] | np.roll(far, -1, axis=0)[data.openings]
    return found & ~np.isnan(data.y)


def confirmed(recorded: Measured, survey: Survey, variances: np.ndarray, freedom: float) -> Marks:
    """Of those set aside, the ones that lie far from the smoothed fit, in these `variances`.

    If the next measurement is nearly as great a surprise, the state has jumped, and that is kept.
    """
    aside = np.isnan(survey.whitened) & ~np.isnan(recorded)
    size = spikes.usual_size(survey.whitened.T).clip(1)
    reach = -stdtrit(freedom, LEVEL / 2 / np.isfinite(recorded).sum())
    with np.errstate(all="ignore"):
        misses = np.where(aside, np.abs(recorded - survey.expected) / np.sqrt(variances), 0)
    following = np.zeros(misses.shape)  # the size of the next innovation
    for column, whitened in zip(following.T, np.abs(survey.whitened).T, strict=True):
        kept = np.flatnonzero(~np.isnan(whitened))
        column[:] = np.append(whitened[kept], 0)[np.searchsorted(kept, np.arange(column.size))]
    return (misses > reach * size) & (misses > 2 * following)
