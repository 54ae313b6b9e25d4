"""The stretches of a recording that cannot be used."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int
from scipy import ndimage

from jaxinfer.physiology.rhythms import Signal

REASONS = ("", "gap", "flat line", "artefact", "odd beat")
GOOD, GAP, FLAT, ARTEFACT, ODD_BEAT = range(len(REASONS))

FAINT = 0.1  # of a large swing: the line is flat
WILD = 4  # times the usual swing, or the usual misfit: an artefact, or an odd beat
SLIGHT = 0.2  # of the pulse: a misfit that is never odd

Mask = Bool[np.ndarray, "samples"]
Codes = Int[np.ndarray, "samples"]  # places in REASONS


class Excluded(NamedTuple):
    """A part of the recording that was left out, in seconds from its start."""

    start: float
    end: float
    reason: str


def widen(mask: Mask, samples: float) -> Mask:
    """`mask`, grown by this many samples on each side."""
    return ndimage.maximum_filter1d(mask, 2 * int(samples) + 1)


def bridge(x: Signal) -> Signal:
    """`x` with straight lines in place of what is not finite."""
    seen = np.flatnonzero(np.isfinite(x))
    return np.interp(np.arange(x.size), seen, x[seen])


def screen(x: Signal, cycle: float) -> Codes:
    """A code for each sample, from the signal's swing over `cycle` samples, its longest period."""
    codes = np.where(np.isfinite(x), GOOD, GAP)
    if codes.all():
        return codes
    filled, size = bridge(x), 2 * int(cycle / 2) + 1
    swing = ndimage.maximum_filter1d(filled, size) - ndimage.minimum_filter1d(filled, size)
    flat = swing <= FAINT * np.quantile(swing[codes == GOOD], 0.8)
    codes[widen(flat & (codes == GOOD), size // 2) & (codes == GOOD)] = FLAT
    if not codes.all():
        codes[(swing > WILD * np.median(swing[codes == GOOD])) & (codes == GOOD)] = ARTEFACT
    return codes


def odd_beats(misfit: Signal, pulse: Signal, beat: float) -> Mask:
    """Where a fitted pulse, of `beat` samples a beat, misses far more than it usually does."""
    error = ndimage.uniform_filter1d(np.nan_to_num(misfit) ** 2, int(beat))
    limit = max(WILD**2 * np.median(error[np.isfinite(misfit)]), SLIGHT**2 * np.median(pulse**2))
    return widen(error > limit, beat / 2)


def stretches(codes: Codes, rate: float) -> tuple[Excluded, ...]:
    """The runs of codes other than GOOD."""
    edges = np.flatnonzero(np.diff(codes, prepend=-1, append=-1)).tolist()
    runs = zip(edges[:-1], edges[1:], strict=True)
    return tuple(Excluded(a / rate, b / rate, REASONS[codes[a]]) for a, b in runs if codes[a])
