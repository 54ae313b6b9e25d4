"""Poincaré sections and orbit diagrams."""

from typing import TYPE_CHECKING, Any

import numpy as np

from jaxinfer.dynamics import Map, System, Trajectory
from jaxinfer.dynamics.checks import positive, whole
from jaxinfer.dynamics.inputs import refuse_inputs
from jaxinfer.dynamics.observables import ObservableLike, along, as_function, label
from jaxinfer.dynamics.verbs import public_verb
from jaxinfer.integrate.resolution import resolved
from jaxinfer.lyapunov import Spectrum, lyapunov_spectrum
from jaxinfer.lyapunov.settled import onwards, orbit_ensemble, settle
from jaxinfer.sweeps.dataset import coordinates
from jaxinfer.sweeps.samples import SamplesLike, Values, as_samples, assemble

if TYPE_CHECKING:
    from xarray import DataArray

MOST_ENTRIES = 1 << 26  # Members × points × variables.
_MOST_POINTS = 1 << 18
_EXPONENTS = 5


@public_verb
def poincare(
    system: System,
    surface: ObservableLike | None = None,
    *,
    period: float | None = None,
    points: int = 1000,
    engine: str | None = None,
    progress: bool | None = None,
    **options: Any,
) -> Trajectory:
    """Where the attractor rises through `surface(x) = 0`, or its state at each whole `period`.

    The orbit is followed for about twice as many turns as `points`, so a surface that it seldom
    meets gives fewer. `options` go to `lyapunov_spectrum`, which passes the transient.
    """
    refuse_inputs(system, "poincare")
    if (surface is None) == (period is None):
        raise ValueError("a section needs either a surface or, for a forced system, a period")
    if surface is not None and isinstance(system, Map):
        raise TypeError("only a flow's state rises through a surface: give a map a period")
    values = {"x0": system.x0[None]}
    spectra, t, x = _section(system, values, surface, False, period, points, options)
    if not spectra.time[0] > 0:
        raise ValueError(f"x0 leads to no attractor: the orbit's status is {spectra.status[0]}")
    found = np.isfinite(x[0, :, 0])
    return Trajectory(t[0, found], x[0, found], system.names)


@public_verb
def orbit_diagram(
    system: System,
    samples: SamplesLike,
    variable: ObservableLike = 0,
    *,
    period: float | None = None,
    points: int = 100,
    engine: str | None = None,
    progress: bool | None = None,
    **options: Any,
) -> "DataArray":
    """Values of an observable on each attractor, along a dimension `point`, padded with NaN.

    They are a map's iterates, a flow's local maxima or its resting value, or the values at each
    whole `period`. `samples` are as in `sweep`. `options` go to `lyapunov_spectrum`.
    """
    import xarray

    refuse_inputs(system, "orbit_diagram")
    samples = as_samples(samples)
    as_function(variable, system.names)  # A wrong one is refused before the work.
    entries = samples.size * whole("points", points, _MOST_POINTS) * system.x0.size
    if entries > MOST_ENTRIES:
        raise ValueError(f"the states would hold {entries} numbers; the limit is {MOST_ENTRIES}")
    values = assemble(system, samples.points(0, samples.size))
    period = period or (1 if isinstance(system, Map) else None)
    spectra, _, x = _section(
        system, values, None if period else variable, True, period, points, options
    )
    resting = spectra.regime == "fixed point"
    x[resting] = spectra.state[resting, None, : x.shape[-1]]
    dimensions, coords = coordinates(samples)
    seen = along(variable, system.names, x, system.parameters, values)
    seen = np.where(np.isnan(x[..., 0]), np.nan, seen).reshape(*samples.shape, points)
    return xarray.DataArray(
        seen, coords, (*dimensions, "point"), name=label(variable, system.names)
    )


def _section(
    system: System,
    values: Values,
    event: ObservableLike | None,
    peaks: bool,
    period: float | None,
    points: int,
    options: dict[str, Any],
) -> tuple[Spectrum, np.ndarray, np.ndarray]:
    """Each member's spectrum, and the times and states of its section, padded with NaN.

    The section is where `event` rises through zero, or where it `peaks`. Without one, it is at each
    whole `period`.
    """
    if event is None:
        period = positive("period", period)
        if isinstance(system, Map) and period != int(period):
            raise ValueError(f"a map's period is a whole number of steps, not {period}")
    elif system.noise is not None:
        raise ValueError("a noisy path has no smooth crossings: use system.without_noise()")
    system = resolved(system, values, options.get("k"))
    points, ensemble = whole("points", points, _MOST_POINTS), orbit_ensemble(system, options, True)
    # Only the regime and the time scales are needed. With delays, a few exponents are the default.
    few = None if system.delays else min(system.size, _EXPONENTS)
    options = {"precision": 0.05, "k": few} | options
    spectra = lyapunov_spectrum(ensemble.system, over=values, **options)
    spectra = settle(ensemble, values, spectra)
    found = np.full((len(spectra.time), points, 1 + len(system.names)), np.nan)
    # An orbit at rest has no events.
    alive = (spectra.time > 0) & ((spectra.regime != "fixed point") | (event is None))
    if period is not None and alive.any():
        start = spectra.clock.astype(float)
        times = period * (start[:, None] // period + np.arange(1, points + 1))
        own, schedule = onwards(values, spectra, alive, first=times[:, 0] - start, span=period)
        found[alive, :, 1:] = ensemble.sample(own, np.arange(points) > 0, None, schedule)
        found[alive, :, 0] = times[alive]
    elif event is not None and alive.any():
        span = np.fmax(2 * (points + 8) * spectra.time_scale, 2 * spectra.period)
        own, schedule = onwards(values, spectra, alive, span=span)
        found[alive] = ensemble.events(own, event, points, schedule, peaks)
    return spectra, found[..., 0], found[..., 1:]
