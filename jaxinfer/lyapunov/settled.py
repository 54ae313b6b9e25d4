"""Orbits on the attractors that spectra have found."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from jaxinfer.dynamics import Map, System
from jaxinfer.dynamics.precision import working_precision
from jaxinfer.integrate.ensemble import NUMBER, Ensemble, Schedule
from jaxinfer.integrate.observers.samples import Haste
from jaxinfer.lyapunov.result import Spectrum

Values = Mapping[str, np.ndarray]
Orbits = Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]  # Members, their times and states.

SAMPLES_PER_TURN = 31.618034  # The golden section spreads samples evenly over a cycle.
LEAST_SAMPLES, MOST_SAMPLES = 1 << 11, 1 << 21  # Of a resolved orbit.
_DECAYS, _MOST_TURNS, _WATCHED_TURNS = 14, 4096, 16
_LEAP = 0.1  # The most that a variable moves between two samples, as a share of its range.
_MOST_VALUES = 1 << 22  # Held at once.


def orbit_ensemble(system: System, options: Mapping[str, Any], fine: bool = False) -> Ensemble:
    """For the orbits behind spectra that had these options."""
    with working_precision(options.get("dtype")) as dtype:
        tolerance = (1e-9 if fine else 1e-7) if dtype == np.float64 else (1e-6 if fine else 1e-5)
        chosen = options.get("solver"), options.get("engine")
        return Ensemble(system.frozen(dtype), dtype, tolerance, *chosen)


def onwards(values: Values, spectra: Spectrum, chosen: Any, **lengths: Any) -> tuple[Any, Schedule]:
    """The values and the schedule with which these members go on from where `spectra` ended."""
    whole = {NUMBER: np.arange(count := len(spectra.time)), **values, "x0": spectra.state}
    own = {name: a[chosen] for name, a in whole.items()}
    lengths |= {"start": spectra.clock, "interval": spectra.time_scale / SAMPLES_PER_TURN}
    return own, Schedule(**{n: np.broadcast_to(a, count)[chosen] for n, a in lengths.items()})


def settle(ensemble: Ensemble, values: Values, spectra: Spectrum) -> Spectrum:
    """`spectra` with their states moved on: exponents settle long before a slow spiral does."""
    shrinking = spectra.exponents < -4 * spectra.stderr
    decay = np.where(shrinking, -spectra.exponents, np.inf).min(1)
    turns = np.where(spectra.regime == "chaotic", 0, _DECAYS / (decay * spectra.time_scale))
    span = np.ceil(np.clip(turns, 1, _MOST_TURNS)) * spectra.time_scale
    state, alive = spectra.state.copy(), spectra.time > 0
    if alive.any():
        own, schedule = onwards(values, spectra, alive, span=span)
        state[alive] = ensemble.follow(own, (Haste(),), np.ones(1), 1, schedule).x
    time = np.where(np.isnan(state).any(1), np.nan, spectra.time)
    return dataclasses.replace(spectra, state=state, clock=spectra.clock + span, time=time)


def spacing(system: System, spectra: Spectrum) -> np.ndarray:
    """For each member, an interval between samples that spreads them over its orbit."""
    if isinstance(system, Map):
        return np.ones(spectra.time.shape)
    # A cycle of many turns gets as many more samples, and still ends between two of them.
    turns = np.maximum(np.round(spectra.period / spectra.time_scale), 1)
    per_cycle = SAMPLES_PER_TURN + 32 * (turns - 1)
    return np.where(turns > 0, spectra.period / per_cycle, spectra.time_scale / SAMPLES_PER_TURN)


def sampled_orbits(
    ensemble: Ensemble, values: Values, spectra: Spectrum, samples: Any, dt: Any, seed: int = 0
) -> Orbits:
    """Batches of members, with a number of `samples` and a `dt` for all of them or for each.

    Members without an attractor are left out. An orbit that fails later ends in NaN.
    """
    samples = np.where(spectra.time > 0, samples, 0).astype(int)
    for count in np.unique(samples[samples > 0]):
        alike = np.flatnonzero(samples == count)
        size = max(_MOST_VALUES // (count * ensemble.system.x0.size), 1)
        for chosen in np.split(alike, range(size, len(alike), size)):
            own, schedule = onwards(values, spectra, chosen, span=dt)
            times = schedule.start[:, None] + np.outer(schedule.span, np.arange(1.0, count + 1))
            yield chosen, times, ensemble.sample(own, np.ones(count), seed, schedule)


def resolved_orbits(
    ensemble: Ensemble, values: Values, spectra: Spectrum, duration: Any, least: int, seed: int
) -> Orbits:
    """Like `sampled_orbits`, for about this long and finely enough for the fastest feature.

    Each has a power of two of samples, and `least` of them if it is a map's. A cycle gets an odd
    number of whole periods, so that its samples fall on different phases.
    """
    alive = spectra.time > 0
    if isinstance(ensemble.system, Map) or not alive.any():
        return sampled_orbits(ensemble, values, spectra, least, 1.0, seed)
    watched = np.fmax(_WATCHED_TURNS * spectra.time_scale, spectra.period)
    own, schedule = onwards(values, spectra, alive, span=watched)
    rate = np.full(len(alive), np.nan)  # Samples in a unit of time.
    rate[alive] = ensemble.follow(own, (Haste(),), np.ones(1), seed, schedule).records[:, 0, 0]
    rate = np.fmax(rate / _LEAP, least / duration)
    duration = np.minimum(duration, np.maximum(MOST_SAMPLES / rate, spectra.time_scale))
    periods = np.maximum(2 * np.floor(duration / spectra.period / 2 - 0.5) + 1, 1)
    duration = np.where(periods > 0, periods * spectra.period, duration)
    samples = 2 ** np.ceil(np.log2(np.clip(0.99 * rate * duration, least, MOST_SAMPLES)))
    return sampled_orbits(ensemble, values, spectra, samples, duration / samples, seed)
