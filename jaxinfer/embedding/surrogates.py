"""Series with the recording's spectra and values, and no dynamics beyond linear ones."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import fft

from jaxinfer.embedding.choice import Contest
from jaxinfer.embedding.growth import growth
from jaxinfer.embedding.windows import Series, Window

COUNT = 19  # A series that beats them all has p = 0.05.
_CLEARLY = 3  # The lead over the surrogates that is no chance, in units of their scatter.
_RIVAL = 2  # A surrogate whose error is larger by this factor is no rival.
_SAMPLES, _ITERATIONS = 8192, 16  # Of a surrogate.
_TRAINING_STEPS, _ROWS = 10, 2500  # Of its model.


class Comparison(NamedTuple):
    """Held-out errors and growth rates, of the recording and of its surrogates."""

    own_error: float
    own_rate: float
    errors: Float[np.ndarray, "surrogates"]
    rates: Float[np.ndarray, "surrogates"]

    @property
    def complete(self) -> bool:
        return bool(np.isfinite(np.hstack(self)).all())

    @property
    def beaten(self) -> bool:
        """One linear series in twenty beats all its surrogates by chance, so it takes a lead."""
        logs = np.log(self.errors)
        lead = logs.mean() - np.log(self.own_error)
        return bool(self.own_error < self.errors.min() and lead >= _CLEARLY * logs.std(ddof=1))

    def grow_as_fast(self, rate: float) -> bool:
        """The exponent of a surrogate that is far less predictable says nothing about this one."""
        return bool(np.any((self.errors < _RIVAL * self.own_error) & (self.rates >= rate)))


def surrogate(series: Series, random: np.random.Generator) -> Series:
    """By Schreiber and Schmitz's iteration. All channels get the same shifts of phase."""
    gaps, place = np.isnan(series[0]), np.arange(series.shape[1])
    whole = np.array([np.interp(place, place[~gaps], row[~gaps]) for row in series])
    values, spectrum = np.sort(whole), fft.rfft(whole)
    shifts, found = random.uniform(0, 2 * np.pi, spectrum.shape[1]), np.empty_like(whole)
    for _ in range(_ITERATIONS):
        smooth = fft.irfft(spectrum * np.exp(1j * shifts), place.size)
        np.put_along_axis(found, np.argsort(smooth), values, axis=1)
        shifts = np.angle(np.sum(fft.rfft(found) * spectrum.conj(), axis=0))
    return np.where(gaps, np.nan, found)


def compared(contest: Contest, window: Window, random: np.random.Generator) -> Comparison:
    """The recording and each surrogate get the same small model, fitted in the same way."""
    present = np.cumsum(np.isfinite(contest.series[0]))
    part = contest.series[:, (present > 0) & (present <= _SAMPLES * max(window.stride // 4, 1))]

    def error_and_rate(series: Series) -> tuple[float, float]:
        own = contest._replace(series=series)
        if not (model := own.trial(window, random, _TRAINING_STEPS, _ROWS)):
            return np.nan, np.nan
        return own.error(model), growth(model, window.rows(series), series.shape[1]).rate

    own_error, own_rate = error_and_rate(part)
    errors, rates = np.transpose([error_and_rate(surrogate(part, random)) for _ in range(COUNT)])
    return Comparison(own_error, own_rate, errors, rates)
