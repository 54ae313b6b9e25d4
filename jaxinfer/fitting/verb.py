"""`fit`: a system's parameters and hidden states from partial, noisy measurements."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from jax.typing import DTypeLike

from jaxinfer.data import spikes
from jaxinfer.dynamics import Map, System
from jaxinfer.dynamics.checks import finite_array, whole
from jaxinfer.dynamics.observables import ObservableLike, as_measurement
from jaxinfer.dynamics.precision import cast, is_traced, working_precision
from jaxinfer.dynamics.verbs import public_verb
from jaxinfer.filters import Extended, Unscented
from jaxinfer.fitting import parameters
from jaxinfer.fitting.conclusion import conclude
from jaxinfer.fitting.experiments import Experiments
from jaxinfer.fitting.experiments_fit import fit_experiments
from jaxinfer.fitting.problem import Problem
from jaxinfer.fitting.result import Fit
from jaxinfer.fitting.search import FilterDiverged, Search
from jaxinfer.fitting.segments import read
from jaxinfer.fitting.start import first_plan
from jaxinfer.fitting.state_space import StateSpace
from jaxinfer.numerics.draws import generator

_MOST_STARTS = 10**5


@public_verb
def fit(
    system: System | Experiments,
    data: Any = None,
    dt: float | None = None,
    *,
    times: Any = None,
    free: Sequence[str] | None = None,
    per_run: Sequence[str] = (),
    observe: ObservableLike | None = None,
    measurement_std: Any = None,
    x0_std: Any = None,
    prior: Mapping[str, Any] | None = None,
    bounds: Mapping[str, Any] | None = None,
    starts: int | None = None,
    filter: Unscented | Extended | None = None,
    key: Any = None,
    dtype: DTypeLike | None = None,
    engine: str | None = None,
    progress: bool | None = None,
) -> Fit:
    """Maximise a Kalman filter's likelihood, times the prior, from around the system's values.

    Args:
        system: A `Flow` or a `Map`, with or without noise. Or `Experiments`, such as a PEtab
            problem, which hold their own data and unknowns.
        data: Samples × measured variables with NaN for what is missing, a `Trajectory`, a pandas
            or xarray object, or a list of them (separate runs).
        dt, times: The sampling interval or the times, unless the data carry their own. A map's
            count its steps, and its `dt` is 1 by default.
        free: The parameters to estimate. "noise" stands for the non-zero entries of a noise
            matrix. By default all of them, and no input.
        per_run: Parameters that are estimated for each run apart.
        observe: What was measured: an observable as in `average`, which may read the parameters.
            By default the data's columns, or else all variables.
        measurement_std: The standard deviation of each measured variable's noise, or of each
            measurement, laid out as the data are. By default it is estimated.
        x0_std: How well `system.x0` gives each run's first state. By default not at all.
        prior: A normal prior (mean, std) by name. A std of 0 fixes an entry of an array.
        bounds: (low, high) by name.
        starts: How many searches to run: one from the system's values, the rest from around them.
            By default 4, or 20 for experiments.
        filter: `ji.filters.Unscented()` or `ji.filters.Extended()`. By default the first, and the
            second if that diverges.
        key: For the further starts, and for a simulation that shows the states' sizes.
        dtype: float64 (the default, but on a TPU) or float32.
        engine, progress: As in `lyapunov_spectrum`.

    Raises:
        FitError: The search failed, or the best model that it found is far from the data. One
            that is only slightly wrong comes back, with a `status` that says so.
    """
    if isinstance(system, Experiments):
        options = data, dt, times, free, observe, measurement_std, x0_std, prior, bounds, filter
        if per_run or any(option is not None for option in options):
            raise TypeError("a problem holds its own data and unknowns: give only starts= and key=")
        starts = whole("starts", 20 if starts is None else starts, _MOST_STARTS)
        with working_precision(dtype) as chosen:
            return fit_experiments(system, starts, generator(key), chosen)
    if not isinstance(system, System):
        raise TypeError(f"fit needs a Flow or a Map, not {type(system).__name__}")
    if is_traced(system):
        raise TypeError("call fit outside jit, vmap and grad; its .log_likelihood works in them")
    if system.events or system.delays:
        raise ValueError("fit cannot follow events or delays: use ji.abc, or ji.design with data")
    if not isinstance(filter, Unscented | Extended | None):
        raise TypeError(f"filter must be ji.filters.Unscented() or Extended(), not {filter!r}")
    starts, size = whole("starts", 4 if starts is None else starts, _MOST_STARTS), system.x0.size
    recordings = read(data, dt, times, isinstance(system, Map))
    system.check_inputs(recordings.t.max(), recordings.t.min())
    recorded, channels = recordings.y, recordings.y.shape[1]
    first = None if x0_std is None else (system.x0, _spreads("x0_std", x0_std, size))
    if measurement_std is not None and not _is_one_row(measurement_std, channels):
        recordings, measurement_std = recordings.with_errors(measurement_std), 1
    noise = _spreads("measurement_std", 0 if measurement_std is None else measurement_std, channels)
    suspects = spikes.off_running_median(recorded.T).T
    recordings = recordings._replace(y=np.where(suspects, np.nan, recorded))
    if not (spreads := np.nanstd(recordings.y, axis=0)).all():
        raise ValueError(f"measured variable {np.argmin(spreads)} is constant: leave it out")
    per_run, runs = [per_run] if isinstance(per_run, str) else list(per_run), len(recordings.runs)
    with working_precision(dtype) as chosen:
        estimated = spreads if measurement_std is None else None
        unknowns, limits = parameters.choose(
            system, free, prior or {}, bounds or {}, per_run, runs, estimated, chosen
        )
        if (count := np.isfinite(recorded).sum()) < limits.start.size and not prior:
            raise ValueError(f"too few samples: {count} for {limits.start.size - 1} unknowns")
        scheme = filter or Unscented(alpha=min(1, (3 / size) ** 0.5))
        observer = as_measurement(observe, system.names, recordings.names)
        own = {name: unknowns.arrays.named(unknowns.values)[name] for name in per_run} or None
        given = StateSpace(system, observer, scheme, noise**2, np.ones(size), np.zeros(()), own)
        model, plan = first_plan(given.frozen(chosen), recordings, first, key)

        def attempt(model: StateSpace) -> Fit:
            problem = Problem(model, cast(unknowns, chosen), limits, plan)
            return conclude(
                given, Search(problem, recorded, starts, generator(key), limits.start.copy())
            )

        if filter is None:
            # Sigma points can leave the model's domain, as with the logarithm of a small count.
            with suppress(FilterDiverged):
                return attempt(model)
            model = replace(model, scheme=Extended())
        return attempt(model)


def _is_one_row(value: Any, size: int) -> bool:
    nested = isinstance(value, list | tuple) and any(map(np.ndim, value))
    return not nested and np.shape(value) in ((), (size,))


def _spreads(name: str, value: Any, size: int) -> np.ndarray:
    array = finite_array(name, value)
    if array.shape not in ((), (size,)) or np.any(array < 0):
        raise ValueError(f"{name} must be one number or {size}, none negative, not {value}")
    return np.broadcast_to(array, size)
