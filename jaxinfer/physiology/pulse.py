"""A pulse as baseline(t) + height(t) × waveform(phase(t)), fitted by Gauss-Newton steps.

A band-pass filter would clip the sidebands that breathing puts on the pulse, and mix them with the
next harmonic's. Here all harmonics share one phase, and a change of height is not read as one of
timing. Each of the three series is a spline plus slowly varying waves at the breathing phase. The
smoothing leaves steady waves alone, so it takes nothing from the coupling.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Complex
from scipy import sparse
from scipy.interpolate import BSpline
from scipy.sparse.linalg import spsolve

from jaxinfer.physiology.rhythms import Signal, Wave

HARMONICS = 6
STIFFNESS = 0.02  # of neighbouring spline coefficients, relative to the data's hold on one


class Pulse(NamedTuple):
    phase: Signal
    height: Signal
    baseline: Signal
    harmonics: Complex[np.ndarray, "harmonics"]  # The first is real.

    def waveform(self, derivative: int = 0) -> Signal:
        k = np.arange(1, self.harmonics.size + 1)
        series = np.append(0, self.harmonics * (1j * k) ** derivative)
        return np.polynomial.polynomial.polyval(np.exp(1j * self.phase), series).real

    @property
    def beats(self) -> Signal:
        """The pulse without its baseline."""
        return self.height * self.waveform()


def start(x: Signal, fundamental: Wave, baseline: Signal) -> Pulse:
    """A first pulse, from the analytic signal of its fundamental."""
    phase = np.unwrap(np.angle(fundamental))
    count = int(np.clip(0.8 * np.pi * x.size / (phase[-1] - phase[0]), 1, HARMONICS))
    return _reshape(x, Pulse(phase, np.ones(x.size), baseline, np.zeros(count)))


def _reshape(x: Signal, pulse: Pulse) -> Pulse:
    """Fit the waveform, all else being fixed."""
    seen, count = np.isfinite(x), pulse.harmonics.size
    k = np.arange(1, count + 1)
    waves = (
        pulse.height[seen, None] * np.vander(np.exp(1j * pulse.phase[seen]), count + 1, True)[:, 1:]
    )
    design = np.hstack([waves.real, -waves.imag])
    c = np.linalg.lstsq(design.T @ design, design.T @ (x - pulse.baseline)[seen])[0]
    harmonics = c[:count] + 1j * c[count:]
    turn = np.angle(harmonics[0])
    return pulse._replace(phase=pulse.phase + turn, harmonics=harmonics * np.exp(-1j * k * turn))


def _spline(size: int, spacing: float, degree: int) -> sparse.csr_array:
    knots = spacing * np.arange(-degree, size // spacing + degree + 2)
    return BSpline.design_matrix(np.arange(size, dtype=float), knots, degree, extrapolate=True)


def refine(x: Signal, pulse: Pulse, breathing: Signal | None, steps: int) -> Pulse:
    """Improve `pulse`. `breathing` is the unwrapped breathing phase, once it is known."""
    size, seen = x.size, np.isfinite(x)
    steady = np.linspace(pulse.phase[0], pulse.phase[-1], size)
    beat = 2 * np.pi / (steady[1] - steady[0])
    # Phase, height and baseline.
    series = [[_spline(size, beats * beat, 3)] for beats in (1, 3, 1.5)]
    if breathing is not None:
        breath = 2 * np.pi * size / (breathing[-1] - breathing[0])
        slow = _spline(size, 2 * breath, 1)
        waves = [slow * f(k * breathing)[:, None] for k in (1, 2) for f in (np.cos, np.sin)]
        shared = 2 * breathing_orders(breath / beat)
        for blocks, count in zip(series, (shared, shared, 4), strict=True):
            blocks += waves[:count]
    bases = [sparse.hstack(blocks, format="csr") for blocks in series]
    roughness = [sparse.block_diag([_roughness(b) for b in blocks]) for blocks in series]

    for _ in range(steps):
        slope, shape = pulse.height * pulse.waveform(1), pulse.waveform()
        slopes = [slope * seen, shape * seen, 1.0 * seen]
        design = sparse.hstack(
            [basis * s[:, None] for basis, s in zip(bases, slopes, strict=True)], format="csr"
        )
        penalty = sparse.block_diag(
            [r * np.mean(s[seen] ** 2) for r, s in zip(roughness, slopes, strict=True)]
        )
        target = np.nan_to_num(x - shape + slope * (pulse.phase - steady))
        c = spsolve(sparse.csc_array(design.T @ design + penalty), design.T @ target)
        parts = np.split(c, np.cumsum([basis.shape[1] for basis in bases[:2]]))
        phase, height, baseline = (basis @ part for basis, part in zip(bases, parts, strict=True))
        pulse = _reshape(x, Pulse(steady + phase, 1 + height, baseline, pulse.harmonics))
    return pulse


def breathing_orders(beats_per_breath: float) -> int:
    """How many harmonics of the breathing cycle the beats are dense enough to follow."""
    return 2 if beats_per_breath > 3.5 else 1


def _roughness(basis: sparse.csr_array) -> sparse.csr_array:
    size, count = basis.shape
    steps = sparse.eye_array(count - 1, count, k=1) - sparse.eye_array(count - 1, count)
    return STIFFNESS * size / count * (steps.T @ steps + 1e-9 * sparse.eye_array(count))
