"""Orbits on the attractors that spectra have found."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxinfer.dynamics import Map, System
from jaxinfer.dynamics.precision import working_precision
from jaxinfer.lyapunov import Spectrum
from jaxinfer.sweeps.ensemble import Ensemble
from jaxinfer.sweeps.samples import Values

SAMPLES_PER_TURN = 31.618034  # The golden section spreads samples evenly over a cycle.
_DECAYS, _MOST_TURNS, _LEGS = 14, 4096, 512
_MOST_VALUES = 1 << 22  # Held at once.


def orbit_ensemble(system: System, dtype: Any = None, solver: Any = None) -> Ensemble:
    with working_precision(dtype) as dtype:
        return Ensemble(system, dtype, 1e-7 if dtype == np.float64 else 1e-5, solver)


def spacing(system: System, spectra: Spectrum) -> np.ndarray:
    """For each member, an interval between samples that shows the shape of its orbit."""
    if isinstance(system, Map):
        return np.ones(spectra.time.shape)
    # A cycle of many turns gets as many more samples, and still ends between two of them.
    turns = np.maximum(np.round(spectra.period / spectra.time_scale), 1)
    per_cycle = SAMPLES_PER_TURN + 32 * (turns - 1)
    return np.where(turns > 0, spectra.period / per_cycle, spectra.time_scale / SAMPLES_PER_TURN)


def settle(ensemble: Ensemble, values: Values, spectra: Spectrum) -> Spectrum:
    """`spectra` with their states moved on: exponents settle long before a slow spiral does."""
    shrinking = spectra.exponents < -4 * spectra.stderr
    decay = np.where(shrinking, -spectra.exponents, np.inf).min(1)
    turns = np.where(spectra.regime == "chaotic", 0, _DECAYS / (decay * spectra.time_scale))
    dt = np.clip(turns, 1, _MOST_TURNS) / _LEGS * spectra.time_scale
    dt = np.ceil(dt) if isinstance(ensemble.system, Map) else dt
    state, clock = spectra.state.copy(), spectra.clock.copy()
    for members, t, x in settled_orbits(ensemble, values, spectra, _LEGS, 1, dt):
        state[members], clock[members] = x[:, -1], t[:, -1]
    time = np.where(np.isnan(state).any(1), np.nan, spectra.time)
    return dataclasses.replace(spectra, state=state, clock=clock, time=time)


def settled_orbits(
    ensemble: Ensemble, values: Values, spectra: Spectrum, samples: int, seed: int, dt: Any = None
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Batches of members, each with its times and states, going on from where `spectra` ended.

    Members without an attractor are left out. An orbit that fails later ends in NaN.
    """
    dt = np.broadcast_to(spacing(ensemble.system, spectra) if dt is None else dt, len(spectra.time))
    alive, values = np.flatnonzero(spectra.time > 0), values | {"x0": spectra.state}
    size = max(_MOST_VALUES // (samples * ensemble.system.x0.size), 1)
    for first in range(0, alive.size, size):
        chosen = alive[first : first + size]
        start, own = spectra.clock[chosen], {name: v[chosen] for name, v in values.items()}
        times = start[:, None] + np.outer(dt[chosen], np.arange(1.0, samples + 1))
        yield chosen, times, ensemble.sample(own, times, (seed + first) % 2**32, start=start)
