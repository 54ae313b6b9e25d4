"""Taking a pressure signal apart into a pulse and a breathing wave."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from jaxinfer.physiology import pulse as pulses
from jaxinfer.physiology import quality, rhythms
from jaxinfer.physiology.rhythms import Signal, Wave

BREATHING_BAND = 0.5  # half its width, as a share of the breathing rate
LEAST_BREATHS = 12
FAINTEST = 0.003  # a breathing wave, as a share of the pulse
MAYER = 0.15  # Hz, below which the pressure has a rhythm of its own


class Separation(NamedTuple):
    pulse: pulses.Pulse
    breathing: Wave  # in the pressure
    driver: Wave  # the recorded breathing, or else the same
    breathing_rate: float  # that of the slower breaths, which sets their band
    odd: Bool[np.ndarray, "samples"]  # the samples of odd beats


def separate(
    x: Signal,
    recorded: Signal | None,
    rate: float,
    heart_range: tuple[float, float],
    breathing_range: tuple[float, float],
) -> Separation:
    """Find the pulse, then the breathing in what the pulse leaves, and refine each by the other."""
    heart = rhythms.find_rhythm(x, rate, *heart_range)
    if heart is None:
        raise _no_rhythm("the signal", "heart", heart_range)
    beats = rhythms.follow(x, rate, heart, *heart_range)
    heart = float(np.quantile(beats, rhythms.SLOW))
    pulse = pulses.start(
        x, rhythms.analytic(x, rate, beats, 0.3 * heart), rhythms.smooth(x, rate, 0.3 * heart)
    )
    pulse = pulses.refine(x, pulse, None, 3)
    odd = quality.odd_beats(x - pulse.baseline - pulse.beats, pulse.beats, rate / heart)
    x = np.where(odd, np.nan, x)
    pulse = pulses.refine(x, pulse, None, 1)

    slow = (breathing_range[0], min(breathing_range[1], 0.9 * heart))
    source = x - pulse.beats if recorded is None else recorded
    frequency = rhythms.find_rhythm(source, rate, *slow)
    if frequency is None:
        raise _no_rhythm("the signal" if recorded is None else "breathing=", "breathing", slow)
    mayer = np.zeros(x.size)
    if recorded is None and (faster := _beyond_mayer_wave(source, rate, frequency, slow[1])):
        mayer = rhythms.analytic(source, rate, frequency, (faster - frequency) / 3).real
        frequency = faster
    lowest = max(slow[0], MAYER) if recorded is None and frequency > MAYER else slow[0]
    track = rhythms.follow(source - mayer, rate, frequency, lowest, slow[1])
    frequency = float(np.quantile(track, rhythms.SLOW))
    if (breaths := track[np.isfinite(x + source)].sum() / rate) < LEAST_BREATHS:
        raise ValueError(
            f"too few samples: the usable signal holds {breaths:.0f} breaths, and {LEAST_BREATHS} "
            "are needed"
        )

    def wave(source: Signal) -> Wave:
        return rhythms.analytic(source - mayer, rate, track, BREATHING_BAND * frequency)

    # Where breathing comes close to the pulse, the two take longer to part.
    for _ in range(2 if frequency < 0.35 * heart else 6):
        pulse = pulses.refine(x, pulse, np.unwrap(np.angle(wave(source))), 1)
        source = x - pulse.beats if recorded is None else recorded
    breathing = wave(x - pulse.beats)
    if recorded is None and np.median(np.abs(breathing)) < FAINTEST * pulse.beats.std():
        raise _no_rhythm("the signal", "breathing", slow)
    return Separation(pulse, breathing, wave(source), frequency, odd)


def _beyond_mayer_wave(x: Signal, rate: float, slow: float, high: float) -> float | None:
    """If `slow` may be a Mayer wave: a faster rhythm of some size that is not its harmonic."""
    if not slow < MAYER < high:
        return None
    fast = rhythms.find_rhythm(x, rate, MAYER, high)
    if fast is None or rhythms.locking(x, rate, slow, fast) > 0.6:
        return None
    sizes = [np.median(np.abs(rhythms.analytic(x, rate, f, slow / 3))) for f in (slow, fast)]
    return fast if sizes[1] > 0.3 * sizes[0] else None


def _no_rhythm(where: str, what: str, limits: tuple[float, float]) -> ValueError:
    return ValueError(
        f"two rhythms are needed, but {where} has no {what} rhythm between {limits[0]:.2g} and "
        f"{limits[1]:.2g} Hz. Check the channel and the sampling rate, use a longer recording, or "
        f"set {what}_range"
    )
