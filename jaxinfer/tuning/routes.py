"""How far an attractor has come on the way to chaos, which its exponents alone do not show.

An equilibrium's spiral loses its damping, and a cycle is born with a multiplier of 1. That falls
through 0, where the cycle attracts most, to −1, where it doubles and the same begins again.
"""

import numpy as np
from jaxtyping import Float

from jaxinfer.integrate.randomness import uneven
from jaxinfer.lyapunov.settled import onwards
from jaxinfer.tuning.runs import Runs

_SAMPLES, _PERIODS = 128, 4  # In each period of a flow, and the periods that a disturbance lasts.
_DISTURBANCE, _VANISHED = 1e-3, 1e-9  # Shares of a variable's size.


def way_to_chaos(runs: Runs) -> Float[np.ndarray, " members"]:
    """Lower is nearer. It is −inf in chaos, and inf where the run shows no attractor."""
    spectra, (total, product) = runs.spectra, runs.spirals
    damping = np.fmin(abs(total) / 2 / np.sqrt(np.where(product > 0, product, np.nan)), 1)
    way = np.where(spectra.regime == "fixed point", 1 + damping, np.inf)
    way[spectra.regime == "quasiperiodic"] = -1
    if (cycles := np.flatnonzero(spectra.period > 0)).size:
        multiplier, loops = _twist(runs, cycles)
        way[cycles] = multiplier - 2 * np.log2(loops)
    # A variable that has died out takes no part in the motion, which sets it back by a stage.
    x0 = runs.values.get("x0", runs.ensemble.system.x0[None])
    way += 3 * (abs(spectra.state) < _VANISHED * abs(x0)).sum(1)
    way[runs.nonzero[:, 0] > 0] = np.inf  # A saddle, unless it is chaos.
    way[(spectra.regime == "chaotic") | (spectra.regime == "hyperchaotic")] = -np.inf
    return np.where(np.isnan(way), np.inf, way)


def _twist(runs: Runs, cycles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The real part of each cycle's slowest multiplier, and the loops that the cycle makes."""
    system, period = runs.ensemble.system, runs.spectra.period[cycles]
    samples = 1 if system.discrete else _SAMPLES
    own, schedule = onwards(runs.values, runs.spectra, cycles, span=runs.spectra.period / samples)
    own["x0"] = own["x0"] * (1 + _DISTURBANCE * uneven(own["x0"].shape[1]))
    x = runs.ensemble.sample(own, np.ones(samples * _PERIODS), runs.seed, schedule)
    x = x / (abs(x).max(1, keepdims=True) + np.finfo(x.dtype).tiny)
    # Second differences from period to period are free of shifts in phase, and of whole turns.
    first, second = np.diff(x[:, samples - 1 :: samples], 2, axis=1).swapaxes(0, 1)
    lengths = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    cosine = (first * second).sum(1) / (lengths + np.finfo(x.dtype).tiny)
    slowest = np.fmax.reduce(runs.nonzero[cycles], axis=1).clip(max=0)
    multiplier = np.exp(slowest * period) * cosine
    if system.discrete:
        return multiplier, period
    last = x[:, -samples:]
    above = last > last.mean(1, keepdims=True)
    rises = (above & ~np.roll(above, 1, axis=1)).sum(1)
    rises = np.where(np.ptp(last, axis=1) > _DISTURBANCE, rises, samples).min(1)
    return multiplier, np.where(rises < samples, rises.clip(1), 1)
