"""`fit`: a system's parameters and hidden states from partial, noisy measurements."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from jax.typing import DTypeLike

from jaxinfer.data import spikes
from jaxinfer.dynamics import Map, System
from jaxinfer.dynamics.checks import finite_array, whole
from jaxinfer.dynamics.observables import ObservableLike, Select, as_measurement
from jaxinfer.dynamics.precision import cast, is_traced, working_precision
from jaxinfer.dynamics.verbs import public_verb
from jaxinfer.filters import Extended, Unscented
from jaxinfer.fitting import noise, parameters
from jaxinfer.fitting.conclusion import conclude
from jaxinfer.fitting.experiments import Experiments
from jaxinfer.fitting.experiments_fit import fit_experiments
from jaxinfer.fitting.orbits import Orbits
from jaxinfer.fitting.problem import MOST_PINNED, Problem
from jaxinfer.fitting.result import Fit, FitError
from jaxinfer.fitting.search import FilterDiverged, Search, has_orbits, paced
from jaxinfer.fitting.segments import Plan, Recordings, read
from jaxinfer.fitting.start import bare_plan, first_plan
from jaxinfer.fitting.state_space import StateSpace
from jaxinfer.integrate.angles import circles
from jaxinfer.integrate.driver import Batch
from jaxinfer.numerics.draws import generator

_MOST_STARTS = 10**5
_FEW_SAMPLES = 512  # In a run, up to which exact orbits are tried before a filter.
_STIFF = 100  # A filter's steps for each sample, from which exact orbits are all that is tried.


@public_verb
def fit(
    system: System | Experiments,
    data: Any = None,
    dt: float | None = None,
    *,
    times: Any = None,
    t0: float | None = None,
    free: Sequence[str] | None = None,
    per_run: Sequence[str] = (),
    observe: ObservableLike | None = None,
    measurement_std: Any = None,
    family: str | Sequence[str] | None = None,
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
    """Maximise the likelihood, times the prior, from around the system's values.

    Args:
        system: A `Flow` or a `Map`, with or without noise. Or `Experiments`, such as a PEtab
            problem, which hold their own data and unknowns.
        data: Samples × measured variables with NaN for what is missing, a `Trajectory`, a pandas
            or xarray object, or a list of them (separate runs). A run may also be a dict of
            (times, values) by variable.
        dt, times: The sampling interval or the times, unless the data carry their own. A map's
            count its steps, and its `dt` is 1 by default. Dates become seconds since the first
            run's first.
        t0: The time of `system.x0`. By default that of each run's first sample.
        free: The parameters to estimate. "noise" stands for the non-zero entries of a noise
            matrix. By default all of them, and no input.
        per_run: Parameters that are estimated for each run apart.
        observe: What was measured: an observable as in `average`, which may read the parameters.
            By default the data's columns, or else all variables.
        measurement_std: The standard deviation of each measured variable's noise, or of each
            measurement, laid out as the data are. By default it is estimated.
        family: That of the measurements' noise, or of each measured variable's: "normal" (the
            default), "log-normal", "laplace", "log-laplace", "poisson" or "negative binomial".
        x0_std: How well `system.x0` gives each run's first state. By default not at all.
        prior: A normal prior (mean, std) by name. A std of 0 fixes an entry of an array.
        bounds: (low, high) by name. If low is above 0, the search is on a logarithmic scale.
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
        options = data, dt, times, t0, free, observe, measurement_std, family, x0_std, prior, bounds
        if per_run or filter or any(option is not None for option in options):
            raise TypeError("a problem holds its own data and unknowns: give only starts= and key=")
        starts = whole("starts", 20 if starts is None else starts, _MOST_STARTS)
        with working_precision(dtype) as chosen:
            return fit_experiments(system, starts, generator(key), chosen)
    if not isinstance(system, System):
        raise TypeError(f"fit needs a Flow or a Map, not {type(system).__name__}")
    if is_traced(system):
        raise TypeError("call fit outside jit, vmap and grad; its .log_likelihood works in them")
    if data is None:
        raise TypeError("fit needs data to fit the system to")
    if not isinstance(filter, Unscented | Extended | None):
        raise TypeError(f"filter must be ji.filters.Unscented() or Extended(), not {filter!r}")
    starts, size = whole("starts", 4 if starts is None else starts, _MOST_STARTS), system.x0.size
    recordings = read(data, dt, times, isinstance(system, Map))
    channels, families = recordings.y.shape[1], _families(family, recordings.y)
    first = None if x0_std is None else (system.x0, _spreads("x0_std", x0_std, size))
    if measurement_std is not None and not _is_one_row(measurement_std, channels):
        recordings, measurement_std = recordings.with_errors(measurement_std), 1
    known = _spreads("measurement_std", 0 if measurement_std is None else measurement_std, channels)
    per_run, runs = [per_run] if isinstance(per_run, str) else list(per_run), len(recordings.runs)
    with working_precision(dtype) as chosen:
        scheme = filter or Unscented(alpha=min(1, (3 / size) ** 0.5))
        observer = as_measurement(observe, system.names, recordings.names)
        given = StateSpace(
            system, observer, scheme, known**2, np.ones(size), np.zeros(()), None, families
        )
        if (what := given.beyond_filters) and system.noise is not None:
            raise ValueError(f"fit cannot follow a system with noise if it has {what}: use ji.abc")
        given = replace(given, periods=_periods(given, recordings.y, chosen))
        few = np.diff(recordings.runs, append=len(recordings.t)).max() <= _FEW_SAMPLES
        if system.noise is None and (few or what):  # One orbit spans gaps of any length.
            recordings = recordings.unbroken()
        recordings = _begun(system, recordings, t0, first)
        system.check_inputs(recordings.t.max(), recordings.t.min())
        recorded = recordings.y
        if families is None and given.periods is None:
            suspects = spikes.off_running_median(recorded.T).T
            recordings = recordings._replace(y=np.where(suspects, np.nan, recorded))
        if not (spreads := np.nanstd(recordings.y, axis=0)).all():
            raise ValueError(f"measured variable {np.argmin(spreads)} is constant: leave it out")
        scales = np.array([*map(noise.scale, given.noise_families, spreads)]) * (
            measurement_std is None
        )
        unknowns, limits = parameters.choose(
            system, free, prior or {}, bounds or {}, per_run, runs, scales, chosen
        )
        if (count := np.isfinite(recorded).sum()) < limits.start.size and not prior:
            raise ValueError(f"too few samples: {count} for {limits.start.size - 1} unknowns")
        own = {name: unknowns.arrays.named(unknowns.values)[name] for name in per_run} or None
        model = (given := replace(given, per_run=own)).frozen(chosen)
        problem = Problem(
            model, cast(unknowns, chosen), limits, bare_plan(model, recordings, first)
        )

        def attempt(problem: Problem) -> Fit:
            start = problem.limits.start.copy()
            return conclude(given, Search(system, problem, recorded, starts, generator(key), start))

        return _by_either_method(attempt, problem, system, starts, few, filter is None, key)


def _by_either_method(
    attempt: Callable[[Problem], Fit],
    problem: Problem,
    system: System,
    starts: int,
    few: bool,
    any_filter: bool,
    key: Any,
) -> Fit:
    """Exact orbits or a filter, and the other if the first fails. Long data may be chaotic."""
    model, bare, what = problem.model, problem.plan, problem.model.beyond_filters
    if what and not has_orbits(problem):
        raise ValueError(
            f"with {what}, the first states of all runs may hold {MOST_PINNED} numbers"
        )
    tried = has_orbits(problem) and (few or what or _is_stiff(model, bare))
    if tried:
        try:
            return attempt(Orbits.of(problem, system, starts))
        except FitError:
            if what or _is_stiff(model, bare):
                raise
    model, plan = first_plan(model, bare, key)
    # Sigma points can leave the model's domain, as with the logarithm of a small count.
    for scheme in [model.scheme, Extended()][: 1 + any_filter]:
        try:
            return attempt(replace(problem, model=replace(model, scheme=scheme), plan=plan))
        except FilterDiverged as error:
            failure = error
    if tried or not has_orbits(problem):
        raise failure
    return attempt(Orbits.of(problem, system, starts))


def _is_stiff(model: StateSpace, plan: Plan) -> bool:
    steps = plan.data.intervals.sum() / paced(model, plan.data, plan.data.t, plan.centres)[1]
    return steps > _STIFF * max(len(plan.data.t), _FEW_SAMPLES)


def _families(family: str | Sequence[str] | None, y: np.ndarray) -> tuple[str, ...] | None:
    """That of each measured variable, or None if all are normal."""
    family = "normal" if family is None else family
    families = (family,) * y.shape[1] if isinstance(family, str) else tuple(family)
    if len(families) != y.shape[1]:
        raise ValueError(f"family must be one name or {y.shape[1]}, not {family}")
    for one, column in zip(families, y.T, strict=True):
        noise.check_values(one, column)
    return None if set(families) == {"normal"} else families


def _periods(model: StateSpace, y: np.ndarray, dtype: np.dtype) -> np.ndarray | None:
    """A whole turn of each measured angle that was recorded within one turn, if there is any."""
    observe, reach = model.observe, np.nanmax(y, axis=0) - np.nanmin(y, axis=0)
    if not isinstance(observe, Select) or len(observe.indices) != len(reach):
        return None
    jumps = np.array([abs(np.diff(column[~np.isnan(column)])).max() for column in y.T])
    if model.system.angles is None and np.all(jumps < reach / 2):  # Nothing suggests a search.
        return None
    batch = Batch(model.system.frozen(dtype), {}, np.zeros(1)).started()
    turns = circles(*batch.inputs()).variables[list(observe.indices), 0]
    turns = np.where((reach < 1.5 * turns) & (jumps > turns / 2), turns, 0)
    return turns if turns.any() else None


def _begun(
    system: System, data: Recordings, t0: float | None, first: tuple[np.ndarray, np.ndarray] | None
) -> Recordings:
    """The data from the time of `x0` on. A history ends at time zero."""
    if t0 is not None or callable(system.history):
        t0 = float(finite_array("t0", t0 or 0))
        if system.discrete and t0 % 1:
            raise ValueError(f"a map's t0 counts its steps, so it cannot be {t0:g}")
        return data.begun_at(t0)
    # Dates have no zero of their own that `x0` could belong to.
    if first is not None and data.epoch is None and (t := data.t[data.runs].max()) > 0:
        with np.errstate(all="ignore"):
            rate = np.inf if system.delays else system(data.t.min(), system.x0)
            moved = t * abs(rate - system.x0 * system.discrete)
        if np.any(moved >= first[1]):
            raise ValueError(
                f"x0_std says that x0 is known, but not for which time: give t0=0 if it is the "
                f"state at time zero, or t0={t:g} if it is that at the first measurement"
            )
    return data


def _is_one_row(value: Any, size: int) -> bool:
    nested = isinstance(value, list | tuple) and any(map(np.ndim, value))
    return not nested and np.shape(value) in ((), (size,))


def _spreads(name: str, value: Any, size: int) -> np.ndarray:
    array = finite_array(name, value)
    if array.shape not in ((), (size,)) or np.any(array < 0):
        raise ValueError(f"{name} must be one number or {size}, none negative, not {value}")
    return np.broadcast_to(array, size)
