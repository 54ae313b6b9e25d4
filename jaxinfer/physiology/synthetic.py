"""A pressure signal whose coupling is known, for trying the analysis out."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array

from jaxinfer.dynamics import Flow
from jaxinfer.dynamics.checks import as_key
from jaxinfer.integrate import simulate
from jaxinfer.numerics.draws import generator
from jaxinfer.systems.classic import Params

_HARMONICS = 20 * np.array([1, 0.5, 0.25, 0.1]) * np.exp(-1j * np.array([0, 0.9, 1.9, 2.6]))


def _phases(t: Array, x: Array, p: Params) -> Array:
    pulls = jnp.sin(jnp.stack([x[1] - p["beats"] * x[0], x[0]]))
    return 2 * np.pi * p["rates"] + p["strengths"] * pulls


def simulated_pulse(
    heart_rate: float = 1.2,
    breathing_rate: float = 0.27,
    *,
    coupling: float = 0.3,
    reverse_coupling: float = 0.0,
    time: float = 300.0,
    rate: float = 50.0,
    key: ArrayLike | None = None,
) -> np.ndarray:
    """A pulse of four harmonics (20 mmHg at the fundamental), sampled `rate` times a second.

    With phases b and h, the heart's phase velocity gains `coupling` sin(b), and the breathing's
    `reverse_coupling` sin(h − n b), where n is the nearest whole number of beats in a breath. Both
    phases diffuse by 0.01 rad²/s. Breathing also moves the baseline by 4 mmHg, with a second
    harmonic, and the pulse's height by 8%. White noise of 1 mmHg is added.
    """
    path, noise = jax.random.split(as_key(key))
    random = generator(noise)
    params = {
        "rates": [breathing_rate, heart_rate],
        "strengths": [reverse_coupling, coupling],
        "beats": round(heart_rate / breathing_rate),
    }
    system = Flow(_phases, random.uniform(0, 2 * np.pi, 2), params, noise=0.1 * np.eye(2))
    breath, beat = simulate(system, time, 1 / rate, key=path).x.T
    pulse = (np.exp(1j * np.outer(beat, [1, 2, 3, 4])) @ _HARMONICS).real
    baseline = 90 + 4 * np.cos(breath) + 0.8 * np.cos(2 * breath + 1)
    return baseline + (1 + 0.08 * np.cos(breath - 0.7)) * pulse + random.normal(size=beat.size)
