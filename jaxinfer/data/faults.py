"""Faults of a recording that show without a model: wrapped angles, clipping, repeats and hum.

Samples run along the last axis, and NaN marks a missing one. Spikes have a file of their own.
"""

import numpy as np
from jaxtyping import Bool, Float

from jaxinfer.data.timeseries import Samples

# Whole turns in common units: radians, degrees, gons, hours, per cent, and an encoder's counts.
TURNS = np.array([2 * np.pi, np.pi, 360, 180, 400, 24, 100, *2.0 ** np.arange(25)])
LONGEST_STEP = 8  # root mean square steps
BAND = 128  # frequencies over which the floor of a spectrum is taken as constant
SHARP = 40  # the least power of a line, over that floor
FEW_REPEATS = 10

Rails = Float[np.ndarray, "2 variables"]  # the lowest values that can be recorded, and the highest


def period(values: Float[np.ndarray, "samples"]) -> float:
    """The whole turn of a wrapped angle, in whatever unit it has, or 0 for any other variable.

    A wrapped angle jumps across its whole range, by a turn less an ordinary step.
    """
    width, steps = np.fmax.reduce(values) - np.fmin.reduce(values), np.abs(np.diff(values))
    if not (jumps := steps[steps > width / 2]).size or (own := steps[steps <= width / 2]).size < 20:
        return 0.0
    usual = np.sqrt(np.mean(own**2))
    slack = LONGEST_STEP * usual / jumps.size  # by which the range may fall short of a turn
    named = TURNS[(width <= TURNS * (1 + 1e-6)) & (width + slack >= TURNS)]
    turn = named[0] if named.size else width + usual / jumps.size
    crossings = turn - jumps  # the steps that the jumps would be, once unwrapped
    ordinary = np.median(crossings) < 2.5 * usual and crossings.max() < LONGEST_STEP * usual
    resolved = 2.5 * usual < turn / 3
    return float(turn) if ordinary and resolved and (named.size or jumps.size > 4) else 0.0


def unwrapped(x: Samples, periods: Float[np.ndarray, "variables"]) -> Samples:
    """Variables whose period is 0 stay as they are."""
    x = x.copy() if periods.any() else x
    for values, turn in zip(x, periods, strict=True):
        if turn:
            present = np.isfinite(values)
            values[present] = np.unwrap(values[present], period=turn)
    return x


def rails(x: Samples) -> Rails:
    """The values at which each variable is clipped, or else −∞ and ∞.

    A clipped variable takes its extreme value far more often than the value next to it.
    """
    found = np.outer([-np.inf, np.inf], np.ones(len(x)))
    for side, extreme in enumerate([np.fmin, np.fmax]):
        for i, values in enumerate(x):
            edge = extreme.reduce(values)
            if (count := np.count_nonzero(values == edge)) > 5:
                following = extreme.reduce(values[values != edge], initial=np.nan)
                if 0 < 3 * np.count_nonzero(values == following) < count:
                    found[side, i] = edge
    return found


def repeats(values: Float[np.ndarray, "samples"]) -> Bool[np.ndarray, "samples"]:
    """The samples that only repeat the one before, as when a logger outruns its sensor.

    Rounded values repeat too. But they also return to the value before the last, or take many
    steps of the least size. And a variable may truly rest at the end of its range.
    """
    same = np.append(False, values[1:] == values[:-1])
    fresh = values[~same & np.isfinite(values)] if same.any() else values
    if np.count_nonzero(same) > FEW_REPEATS and (steps := np.abs(np.diff(fresh))).any():
        same &= (fresh.min() < values) & (values < fresh.max())
        least = np.quantile(steps[steps > 0], 0.01)
        tied = np.abs(steps - least) < 0.01 * least
        chance = max(np.count_nonzero(fresh[2:] == fresh[:-2]), np.count_nonzero(tied) / 2)
        if np.count_nonzero(same[:-1] & ~same[1:]) > FEW_REPEATS + 3 * chance:
            return same
    return np.zeros_like(same)


def line(series: Samples, lowest: float) -> float:
    """The frequency of the strongest sharp line above `lowest`, in radians a sample, or 0."""
    bands = min(series.shape[1], 2**16) // (2 * BAND)
    if bands < 2:
        return 0.0
    power = np.abs(np.fft.rfft(series, 2 * BAND * bands)[:, 1:]) ** 2
    floor = np.median(power.reshape(len(series), bands, BAND), axis=2)
    # Where the spectrum falls steeply, the start of a band is as high as the band below it.
    floor = np.maximum(floor, np.c_[floor[:, :1], floor[:, :-1]]).repeat(BAND, axis=1)
    frequencies = np.linspace(0, np.pi, BAND * bands + 1)[1:]
    height = np.max(power / (floor + 1e-300), axis=0) * (frequencies > lowest)
    if height.max() <= SHARP:
        return 0.0
    # A forecast continues the line, so its frequency is found between those of the transform.
    own = series[np.argmax(power[:, height.argmax()] / (floor[:, height.argmax()] + 1e-300))]
    near = (frequencies[height.argmax()] + np.linspace(-1, 1, 33) * frequencies[0]).clip(max=np.pi)
    own, samples = own[: 2**16], np.arange(min(own.size, 2**16))
    return float(max(near, key=lambda one: abs(own @ np.exp(1j * one * samples))))


def hum(x: Samples, frequency: float) -> Samples:
    """The part of `x` at this frequency. Its amplitude and phase may wander slowly.

    It is measured in the steps of `x`, where the slow motion of the signal is faint.
    """
    from scipy.signal import fftconvolve  # slow to import, and seldom needed

    wave, steps = np.exp(1j * frequency * np.arange(x.shape[1])), np.diff(x, append=np.nan)
    window = np.hanning(min(x.shape[1] // 4, 2**13) | 1)[None]
    total = fftconvolve(np.nan_to_num(steps) / wave, window, "same")
    count = fftconvolve(np.isfinite(steps), window, "same")
    sides = 1 if np.pi - frequency < np.pi / window.size else 2  # At π both sides are one line.
    return sides * (total / count.clip(1) / (wave[1] - 1) * wave).real
