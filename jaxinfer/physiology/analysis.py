"""`cardiorespiratory`: heart, breathing and their coupling from one pressure signal."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from jax.typing import ArrayLike
from scipy.interpolate import CubicSpline
from scipy.ndimage import uniform_filter1d
from scipy.signal import resample_poly

from jaxinfer.dynamics.checks import positive, real_array
from jaxinfer.dynamics.verbs import public_verb
from jaxinfer.notation import with_error
from jaxinfer.physiology import limit_cycles, quality, rhythms
from jaxinfer.physiology.coupling import Chosen, Coupling, Link, couple
from jaxinfer.physiology.phase import Phases, known_phase
from jaxinfer.physiology.pulse import breathing_orders
from jaxinfer.physiology.regression import LockedError
from jaxinfer.physiology.rhythms import Signal
from jaxinfer.physiology.separation import BREATHING_BAND, Separation, separate
from jaxinfer.result import Labelled, Result

WINDOW = 24  # breaths
# Breathing moves the pulse's arrival at the sensor by a few milliseconds, which looks just like a
# change of the heart's rate. Beside an ECG, it gives each coefficient about this error, as a share
# of breathing's angular frequency.
ARRIVAL = 0.015
MAX_SAMPLES = 10**6  # after decimation: 8 hours or more with the default heart_range


@dataclass(frozen=True, eq=False, repr=False)
class Cardiorespiratory(Result):
    """Two coupled oscillators, fitted to one signal.

    Attributes:
        heart_rate, breathing_rate: The fitted model's mean rates, in Hz. Each has a `_stderr`.
        cardiac, respiratory: The fundamental of each rhythm, at the input's times and in its unit.
            They are NaN where there was no signal.
        posterior: The phase equations, and `.system`, which can be simulated.
        coupling: The effect of breathing on the heart's phase. Its `.direction` is 1 if only
            breathing drives, and −1 if only the heart does.
        reverse_coupling: The effect of the heart on the breathing phase.
        coupling_over_time: Arrays of time, strength, stderr, direction, direction_stderr,
            p_value and adjusted_p_value, over windows of 24 breaths.
        excluded: The stretches that were left out, and why.
        rate: The input's samples per second.
    """

    heart_rate: float
    heart_rate_stderr: float
    breathing_rate: float
    breathing_rate_stderr: float
    cardiac: Signal
    respiratory: Signal
    posterior: limit_cycles.PhasePosterior
    coupling: Link
    reverse_coupling: Link
    coupling_over_time: dict[str, np.ndarray]
    excluded: tuple[quality.Excluded, ...]
    rate: float

    def to_latex(self) -> str:
        """The phase equations, as an `aligned` environment of amsmath."""
        return self.posterior.to_latex()

    def _labelled(self) -> Labelled:
        values = {
            "heart_rate": (self.heart_rate, self.heart_rate_stderr),
            "breathing_rate": (self.breathing_rate, self.breathing_rate_stderr),
            "coupling": (self.coupling.strength, self.coupling.stderr),
            "reverse_coupling": (self.reverse_coupling.strength, self.reverse_coupling.stderr),
            "direction": (self.coupling.direction, self.coupling.direction_stderr),
        }
        value, stderr = np.transpose(list(values.values()))
        windows = {f"coupling_{name}": ("window", a) for name, a in self.coupling_over_time.items()}
        variables = {
            "value": ("quantity", value),
            "stderr": ("quantity", stderr),
            "cardiac": ("time", self.cardiac),
            "respiratory": ("time", self.respiratory),
        }
        times = np.arange(self.cardiac.size) / self.rate
        return variables | windows, {"quantity": list(values), "time": times}

    def __repr__(self) -> str:
        rates = [
            f"{name} rate: {with_error(rate, stderr)} Hz ({60 * rate:.1f} a minute)"
            for name, rate, stderr in [
                ("heart", self.heart_rate, self.heart_rate_stderr),
                ("breathing", self.breathing_rate, self.breathing_rate_stderr),
            ]
        ]
        left_out = [f"left out: {a:.1f} to {b:.1f} s ({why})" for a, b, why in self.excluded]
        lines = [*rates, self.coupling, self.reverse_coupling, *left_out]
        return "\n".join(map(str, [*lines, "phase equations (rad/s):", self.posterior]))


@public_verb
def cardiorespiratory(
    signal: ArrayLike,
    rate: float,
    *,
    breathing: ArrayLike | None = None,
    heart_range: tuple[float, float] = (0.65, 3.6),
    breathing_range: tuple[float, float] = (0.11, 0.8),
    key: ArrayLike | None = None,
    progress: bool | None = None,
) -> Cardiorespiratory:
    """Find the heart and breathing in a blood-pressure or pulse signal, and fit their coupling.

    This is a research tool, not a medical device.

    Args:
        signal: One channel, with NaN in gaps.
        rate: Its samples per second.
        breathing: A recorded breathing channel at the same times, to give the breathing phase.
        heart_range, breathing_range: Where to look for each rhythm, in Hz.
        key: For the surrogates. By default a fixed one.
        progress: As in `lyapunov_spectrum`.
    """
    x, rate = _channel("signal", signal), positive("rate", rate)
    heart_range = _range("heart_range", heart_range, rate)
    breathing_range = _range("breathing_range", breathing_range, rate)
    every = max(int(rate / (7 * heart_range[1])), 1)
    if x.size / every > MAX_SAMPLES:
        raise ValueError(
            f"the signal lasts {x.size / rate:.0f} s, and the limit is "
            f"{MAX_SAMPLES * every / rate:.0f} s: analyse it in pieces"
        )
    codes = quality.screen(x, 1.3 * rate / heart_range[0])
    if (usable := np.mean(codes == quality.GOOD) * x.size / rate) < 4 / breathing_range[0]:
        raise ValueError(
            f"too few samples: two rhythms need {4 / breathing_range[0]:.0f} s, and the signal has "
            f"{usable:.0f} s apart from gaps, flat lines and artefacts"
        )
    absent, recorded = codes != quality.GOOD, None
    if breathing is not None:
        recorded = _channel("breathing", breathing)
        if recorded.size != x.size:
            raise ValueError(f"breathing has {recorded.size} samples, but the signal has {x.size}")
        faults = quality.screen(recorded, 1.3 * rate / breathing_range[0])
        if faults.all():
            raise ValueError("the breathing channel is flat or missing throughout")
        recorded, codes = _decimate(recorded, faults > 0, every), np.where(absent, codes, faults)

    slow_rate = rate / every
    parts = separate(_decimate(x, absent, every), recorded, slow_rate, heart_range, breathing_range)
    codes[np.repeat(parts.odd, every)[: x.size] & (codes == quality.GOOD)] = quality.ODD_BEAT
    network = _couple(parts, codes[::every], slow_rate, key)
    pulse = parts.pulse
    waves = np.stack(
        [parts.breathing, pulse.height * pulse.harmonics[0] * np.exp(1j * pulse.phase)]
    )
    components = CubicSpline(np.arange(0, x.size, every), waves.real, axis=1)(np.arange(x.size))
    respiratory, cardiac = np.where(absent, np.nan, components)
    amplitudes = np.sqrt(np.mean(np.abs(waves[:, codes[::every] == quality.GOOD]) ** 2, axis=1))
    return Cardiorespiratory(
        heart_rate=float(network.frequencies[1]),
        heart_rate_stderr=float(network.frequency_stderr[1]),
        breathing_rate=float(network.frequencies[0]),
        breathing_rate_stderr=float(network.frequency_stderr[0]),
        cardiac=cardiac,
        respiratory=respiratory,
        posterior=limit_cycles.posterior(network, amplitudes),
        coupling=network["breathing", "heart"],
        reverse_coupling=network["heart", "breathing"],
        coupling_over_time=network.over_time("breathing", "heart"),
        excluded=quality.stretches(codes, rate),
        rate=rate,
    )


def _channel(name: str, values: ArrayLike) -> Signal:
    x = real_array(name, values).squeeze()
    if x.ndim != 1 or x.size == 0:
        raise ValueError(f"{name} must be one channel of samples, not of shape {np.shape(values)}")
    return x


def _range(name: str, limits: ArrayLike, rate: float) -> tuple[float, float]:
    pair = real_array(name, limits)
    if pair.shape != (2,) or not 0 < pair[0] < pair[1]:
        raise ValueError(f"{name} must be (low, high) in Hz with 0 < low < high, not {limits}")
    if pair[0] >= rate / 3:
        raise ValueError(f"rate = {rate:g} samples a second is too low for {name} = {limits} Hz")
    return pair[0], min(pair[1], rate / 3)


def _decimate(x: Signal, absent: quality.Mask, every: int) -> Signal:
    filled = quality.bridge(np.where(absent, np.nan, x))
    fewer = resample_poly(filled - filled.mean(), 1, every, padtype="edge")
    return np.where(absent[::every], np.nan, fewer)


def _couple(
    parts: Separation, codes: quality.Codes, rate: float, key: ArrayLike | None
) -> Coupling:
    breath, width = rate / parts.breathing_rate, BREATHING_BAND * parts.breathing_rate
    slow = known_phase(parts.driver, (codes > 0) & (codes != quality.ODD_BEAT), breath)
    fast = np.where(codes > 0, np.nan, parts.pulse.phase)
    heart = np.ptp(parts.pulse.phase) / (2 * np.pi * fast.size) * rate
    values, widths = np.stack([slow, fast], axis=1), np.array([width, heart / 2])
    phases = Phases(values, 1 / rate, widths, ("breathing", "heart"))
    window = WINDOW / parts.breathing_rate
    try:
        return couple(phases, _terms, window, key)
    except LockedError:
        return couple(phases, partial(_terms, resonant=False), window, key)


def _terms(phases: Phases, resonant: bool = True) -> Chosen:
    """The terms that one signal can tell apart, their gains and their systematic errors.

    The heart's phase follows the breathing cycle. The breathing phase follows only slow changes,
    so the heart can be seen to act on it only through the nearest resonance.
    """
    (middle, velocity), width = phases.steps(), phases.bandwidths[0]
    frequencies = velocity.mean(axis=0) / (2 * np.pi)
    ratio = frequencies[1] / frequencies[0]
    resonance = np.array([[max(round(ratio), 2), -1]])
    slip = uniform_filter1d(velocity @ resonance[0], phases.memories[0]) / (2 * np.pi)
    kept = rhythms.gain(slip, width).mean()
    # A resonance that is locked acts as a constant, and rates that change may leave it behind.
    if not resonant or kept < 0.3 or abs(np.exp(1j * middle @ resonance[0]).mean()) > 0.8:
        resonance = resonance[:0]
    direct = [[k + 1, 0] for k in range(breathing_orders(ratio))]
    terms = [resonance, np.vstack([direct, resonance])]
    gains = [np.full(len(resonance), kept), np.ones(len(terms[1]))]
    return terms, gains, [ARRIVAL * 2 * np.pi * frequencies[0] * (t[:, 1] == 0) for t in terms]
