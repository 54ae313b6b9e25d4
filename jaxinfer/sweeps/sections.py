"""Poincaré sections and orbit diagrams."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxinfer.dynamics import Map, System, Trajectory
from jaxinfer.dynamics.checks import positive, variable_index, whole
from jaxinfer.dynamics.precision import cast, working_precision
from jaxinfer.lyapunov import Spectrum, lyapunov_spectrum
from jaxinfer.sweeps.dataset import coordinates
from jaxinfer.sweeps.ensemble import Ensemble
from jaxinfer.sweeps.orbits import SAMPLES_PER_TURN, orbit_ensemble, settle, settled_orbits
from jaxinfer.sweeps.samples import Values, as_samples, assemble

if TYPE_CHECKING:
    from xarray import DataArray

Level = Callable[[System, jax.Array, jax.Array], jax.Array]

MOST_ENTRIES = 1 << 26  # Members × points × variables.
_MOST_POINTS = 1 << 18
_REFINEMENTS = 8


def poincare(
    system: System,
    surface: Callable[[jax.Array], Any] | None = None,
    *,
    period: float | None = None,
    points: int = 1000,
    **options: Any,
) -> Trajectory:
    """Where the attractor rises through `surface(x) = 0`, or its state at each whole `period`.

    The orbit is followed for about twice as many turns as `points`, so a surface that it seldom
    meets gives fewer. `options` go to `lyapunov_spectrum`, which passes the transient.
    """
    if (surface is None) == (period is None):
        raise ValueError("a section needs either a surface or, for a forced system, a period")
    if surface is not None and (isinstance(system, Map) or not callable(surface)):
        raise TypeError("surface must be a function of a flow's state, such as lambda x: x[2] - 27")
    values = {"x0": system.x0[None]}
    spectra, t, x = _section(system, values, surface and _Surface(surface), period, points, options)
    if not spectra.time[0] > 0:
        raise ValueError(f"x0 leads to no attractor: the orbit's status is {spectra.status[0]}")
    found = np.isfinite(x[0, :, 0])
    return Trajectory(t[0, found], x[0, found], system.names)


def orbit_diagram(
    system: System,
    samples: Any,
    variable: str | int = 0,
    *,
    period: float | None = None,
    points: int = 100,
    **options: Any,
) -> "DataArray":
    """Values of one variable on each attractor along a dimension `point`, padded with NaN.

    They are a map's iterates, a flow's local maxima or its resting value, or the values at each
    whole `period`. `samples` are as in `sweep`. `options` go to `lyapunov_spectrum`.
    """
    import xarray

    samples, index = as_samples(samples), variable_index(system.names, variable)
    entries = samples.size * whole("points", points, _MOST_POINTS) * system.x0.size
    if entries > MOST_ENTRIES:
        raise ValueError(f"the states would hold {entries} numbers; the limit is {MOST_ENTRIES}")
    values = assemble(system, samples.points(0, samples.size))
    period = period or (1 if isinstance(system, Map) else None)
    spectra, _, x = _section(
        system, values, None if period else _Peak(index), period, points, options
    )
    resting = spectra.regime == "fixed point"
    x[resting] = spectra.state[resting, None]
    dimensions, coords = coordinates(samples)
    seen = x[..., index].reshape(*samples.shape, points)
    return xarray.DataArray(seen, coords, (*dimensions, "point"), name=system.names[index])


class _Surface(eqx.Module):
    function: Callable[[jax.Array], Any]

    def __call__(self, system: System, t: jax.Array, x: jax.Array) -> jax.Array:
        value = jnp.asarray(self.function(x))
        if value.shape:
            raise ValueError(f"surface must return one number, not shape {value.shape}")
        return value


class _Peak(eqx.Module):
    index: int

    def __call__(self, system: System, t: jax.Array, x: jax.Array) -> jax.Array:
        return -system.rule(t, x)[self.index]


def _section(
    system: System, values: Values, level: Any, period: float | None, points: int, options: Any
) -> tuple[Spectrum, np.ndarray, np.ndarray]:
    """Each member's spectrum, and the times and states of its section, padded with NaN."""
    if level is not None and system.noise is not None:
        raise ValueError("a noisy path has no smooth crossings: use system.without_noise()")
    points = whole("points", points, _MOST_POINTS)
    spectra = lyapunov_spectrum(system, over=values, **{"precision": 0.05} | options)
    ensemble = orbit_ensemble(system, options.get("dtype"), options.get("solver"))
    spectra = settle(ensemble, values, spectra)
    times = np.full((len(spectra.time), points), np.nan)
    states = np.full((*times.shape, system.x0.size), np.nan)
    if level is None:
        period, alive = positive("period", period), spectra.time > 0
        if isinstance(system, Map) and period != int(period):
            raise ValueError(f"a map's period is a whole number of steps, not {period}")
        start = spectra.clock[alive].astype(float)
        times[alive] = period * (start[:, None] // period + np.arange(1, points + 1))
        own = {name: v[alive] for name, v in (values | {"x0": spectra.state}).items()}
        if alive.any():
            states[alive] = ensemble.sample(own, times[alive], 0, start=start)
        return spectra, times, states
    samples = int(2 * SAMPLES_PER_TURN * (points + 8))
    for members, t, x in settled_orbits(ensemble, values, spectra, samples, 0):
        own = {name: v[members] for name, v in values.items()}
        height = _heights(ensemble, level, own, t, x)
        rising = (height[:, :-1] < 0) & (height[:, 1:] >= 0)
        rising &= (spectra.regime[members] != "fixed point")[:, None]
        rank = np.cumsum(rising, axis=1) - 1
        row, at = np.nonzero(rising & (rank < points))
        if len(row):
            before = {name: v[row] for name, v in own.items()} | {"x0": x[row, at]}
            ends = [(t[row, i], height[row, i]) for i in (at, at + 1)]
            place = members[row], rank[row, at]
            times[place], states[place] = _locate(ensemble, level, before, *ends)
    return spectra, times, states


def _locate(
    ensemble: Ensemble, level: Level, before: Values, low: Any, high: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Narrow brackets of (time, height) by the Illinois rule, integrating to each guess."""
    (a, at_a), (b, at_b) = low, high
    for _ in range(_REFINEMENTS):
        guess = b - at_b * (b - a) / np.where(at_b == at_a, np.inf, at_b - at_a)
        guess = np.clip(guess, low[0], high[0])
        x = ensemble.sample(before, guess[:, None], 0, start=low[0])
        height = _heights(ensemble, level, before, guess[:, None], x)[:, 0]
        crossed = height * at_b < 0
        a, at_a = np.where(crossed, b, a), np.where(crossed, at_b, at_a / 2)
        b, at_b = guess, height
    return b, x[:, 0]


def _heights(ensemble: Ensemble, level: Level, own: Values, t: Any, x: Any) -> np.ndarray:
    with working_precision(ensemble.dtype) as dtype:
        return np.asarray(_over_samples(level, *cast((ensemble.system, own, t, x), dtype)), float)


@eqx.filter_jit
def _over_samples(level: Level, system: System, own: Any, t: Any, x: Any) -> jax.Array:
    def member(own: Any, t: jax.Array, x: jax.Array) -> jax.Array:
        return jax.vmap(lambda t, x: level(system.with_values(own), t, x))(t, x)

    return jax.vmap(member)(own, t, x)
