"""Series with the recording's spectra and values, and no dynamics beyond linear ones."""

import numpy as np
from scipy import fft

from jaxinfer.embedding.choice import Contest
from jaxinfer.embedding.growth import growth
from jaxinfer.embedding.windows import Window

COUNT = 19  # A series that beats them all has p = 0.05.
_SAMPLES, _TURNS, _ROUNDS = 8192, 16, 10


def surrogate(series: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """By Schreiber and Schmitz's iteration. All channels get the same shifts of phase."""
    gaps, place = np.isnan(series[0]), np.arange(series.shape[1])
    whole = np.array([np.interp(place, place[~gaps], row[~gaps]) for row in series])
    values, spectrum = np.sort(whole), fft.rfft(whole)
    shifts, found = random.uniform(0, 2 * np.pi, spectrum.shape[1]), np.empty_like(whole)
    for _ in range(_TURNS):
        smooth = fft.irfft(spectrum * np.exp(1j * shifts), place.size)
        np.put_along_axis(found, np.argsort(smooth), values, axis=1)
        shifts = np.angle(np.sum(fft.rfft(found) * spectrum.conj(), axis=0))
    return np.where(gaps, np.nan, found)


def compared(contest: Contest, window: Window, random: np.random.Generator) -> np.ndarray:
    """Held-out errors and growth rates (2 × series) of the recording and then of its surrogates.

    All get the same small model, which is fitted in the same way.
    """
    present = np.cumsum(np.isfinite(contest.series[0]))
    part = contest.series[:, (present > 0) & (present <= _SAMPLES * max(window.stride // 4, 1))]
    found = np.full((2, 1 + COUNT), np.nan)
    for i in range(1 + COUNT):
        own = contest._replace(series=surrogate(part, random) if i else part)
        if model := own.trial(window, random, _ROUNDS):
            found[:, i] = (
                own.error(model),
                growth(model, window.rows(own.series), part.shape[1]).rate,
            )
    return found
