"""`fit`: a flow's parameters and hidden states from partial, noisy measurements."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxinfer.dynamics import Flow
from jaxinfer.dynamics.checks import finite_array
from jaxinfer.dynamics.precision import cast, is_traced, working_precision
from jaxinfer.filters import Extended, Unscented
from jaxinfer.inference.hidden import parameters, passes, uncertainty
from jaxinfer.inference.hidden.result import Fit
from jaxinfer.inference.hidden.search import FilterDiverged, Search, without_slack
from jaxinfer.inference.hidden.segments import Recordings, by_run, read
from jaxinfer.inference.hidden.start import first_plan
from jaxinfer.inference.hidden.state_space import Select, StateSpace
from jaxinfer.stats.covariance import factor


def fit(
    system: Flow,
    data: Any,
    dt: float | None = None,
    *,
    times: Any = None,
    free: Sequence[str] | None = None,
    observe: Callable[[Array], Any] | Sequence[str] | None = None,
    measurement_std: Any = None,
    x0_std: Any = None,
    prior: Mapping[str, Any] | None = None,
    bounds: Mapping[str, Any] | None = None,
    filter: Unscented | Extended | None = None,
    key: Any = None,
    dtype: DTypeLike | None = None,
) -> Fit:
    """Maximise a Kalman filter's likelihood, times the prior, from the system's own values.

    Args:
        system: A `Flow`, with or without noise.
        data: Samples × measured variables with NaN for what is missing, a `Trajectory`, a pandas
            or xarray object, or a list of them (separate runs).
        dt, times: The sampling interval or the times, unless the data carry their own.
        free: The parameters to estimate. "noise" stands for the non-zero entries of a noise
            matrix. By default all of them.
        observe: A function from one state to what is measured, or the names of the measured
            variables. By default those that the data's columns name, or else all.
        measurement_std: The standard deviation of each measured variable's noise. By default it
            is estimated.
        x0_std: How well `system.x0` gives each run's first state. By default not at all.
        prior: A normal prior (mean, std) by name. A std of 0 fixes an entry of an array.
        bounds: (low, high) by name.
        filter: `ji.filters.Unscented()` or `ji.filters.Extended()`. By default the first, and the
            second if that diverges.
        key: For the simulation that gives the first idea of the states' sizes.
        dtype: float64 (the default, but on a TPU) or float32.

    Raises:
        FitError: The search failed, or the best model that it found does not explain the data.
    """
    if not isinstance(system, Flow):
        raise TypeError(f"fit needs a Flow, not {type(system).__name__}")
    if is_traced(system):
        raise TypeError("call fit outside jit, vmap and grad; its .log_likelihood works in them")
    if not isinstance(filter, Unscented | Extended | None):
        raise TypeError(f"filter must be ji.filters.Unscented() or Extended(), not {filter!r}")
    recordings, size = read(data, dt, times), system.x0.size
    first = None if x0_std is None else (system.x0, _spreads("x0_std", x0_std, size))
    spreads = np.nanstd(recordings.y, axis=0)
    if not spreads.all():
        raise ValueError(f"measured variable {np.argmin(spreads)} is constant: leave it out")
    estimated = spreads if measurement_std is None else None
    noise = _spreads(
        "measurement_std", 0 if estimated is not None else measurement_std, spreads.size
    )
    with working_precision(dtype) as chosen:
        unknowns, limits = parameters.choose(
            system, free, prior or {}, bounds or {}, estimated, chosen
        )
        if (count := np.isfinite(recordings.y).sum()) < limits.start.size and not prior:
            raise ValueError(f"too few samples: {count} for {limits.start.size - 1} unknowns")
        scheme = filter or Unscented(alpha=min(1, (3 / size) ** 0.5))
        observer = _observer(system, observe, recordings)
        model = StateSpace(system, observer, scheme, noise**2, np.ones(size), np.zeros(()))
        model, plan = first_plan(model.frozen(chosen), recordings, first, key)

        def attempt(model: StateSpace) -> Fit:
            search = Search(model, cast(unknowns, chosen), limits, plan, limits.start.copy())
            return _result(system, observer, search, *search.run())

        if filter is None:
            # Sigma points can leave the model's domain, as with the logarithm of a small count.
            with suppress(FilterDiverged):
                return attempt(model)
            model = replace(model, scheme=Extended())
        return attempt(model)


def _spreads(name: str, value: Any, size: int) -> np.ndarray:
    array = finite_array(name, value)
    if array.shape not in ((), (size,)) or np.any(array < 0):
        raise ValueError(f"{name} must be one number or {size}, none negative, not {value}")
    return np.broadcast_to(array, size)


def _observer(system: Flow, observe: Any, data: Recordings) -> Callable[[Array], Any]:
    if callable(observe):
        return observe
    if observe is None:
        named = data.names is not None and set(data.names) <= set(system.names)
        observe = data.names if named else system.names
    names = [observe] if isinstance(observe, str) else list(observe)
    if not set(names) <= set(system.names):
        raise ValueError(f"observe names {names}, but the variables are {list(system.names)}")
    return Select(tuple(system.names.index(name) for name in names))


def _result(
    system: Flow,
    observe: Any,
    search: Search,
    score: passes.Score,
    survey: passes.Survey,
    bias: np.ndarray,
) -> Fit:
    unknowns, vector, plan = search.unknowns, search.vector[:-1], search.plan
    score, squared = without_slack(score), search.limits.squared[:-1]
    covariance, open_ended = uncertainty.covariance(score, plan.dtype)
    if squared.any():
        count = int(np.isfinite(plan.data.y).sum())
        covariance *= uncertainty.student(count, np.sum(~squared) + plan.sizes.size)
    state_errors = partial(_state_errors, search, survey, covariance)
    covariance = covariance + np.diag(bias**2)
    signs = unknowns.signs[:-1]
    estimates, slopes = vector.copy(), np.ones_like(vector)
    levels = uncertainty.roots(vector[squared], np.sqrt(np.diag(covariance))[squared])
    estimates[squared], slopes[squared] = signs[squared] * np.array(levels)
    covariance = covariance * np.outer(slopes, slopes)
    covariance[open_ended, open_ended] = np.inf
    errors = np.sqrt(np.diag(covariance))
    arrays, places = unknowns.arrays, unknowns.indices[:-1]
    labels, spread = tuple(np.array(arrays.labels)[places].tolist()), np.zeros(arrays.size)
    spread[places] = errors
    values, stderr = search.values(search.vector), arrays.named(spread)
    del stderr[parameters.SLACK]
    params = {name: values[name].astype(float) for name in stderr}
    own = replace(search.model, system=system, observe=observe)
    fitted = parameters.with_values(own, values | params)
    rows = zip(labels, estimates, errors, strict=True)
    return Fit(
        params={name: value[()] for name, value in params.items()},
        stderr=stderr,
        system=fitted.system.replace(x0=survey.states[0]),
        states=by_run(plan.data, survey.states),
        labels=labels,
        covariance=covariance,
        undetermined=uncertainty.undetermined(
            score.information, slopes, 3 * errors > np.abs(estimates), labels
        ),
        _summary="\n".join(f"{label} = {value:.6g} ± {error:.2g}" for label, value, error in rows),
        _model=fitted,
        _plan=plan,
        _state_errors=state_errors,
    )


def _state_errors(search: Search, survey: passes.Survey, covariance: np.ndarray) -> Any:
    """The smoother's errors, and what each principal error of the parameters adds to them."""
    columns, limits = factor(covariance).T, search.limits

    def change(column: np.ndarray) -> np.ndarray:
        moved = np.clip(search.vector + np.append(column, 0) / 10, limits.low, limits.high)
        return (10 * (passes.survey(search.at(moved), search.plan).states - survey.states)) ** 2

    with working_precision(search.plan.dtype):
        return by_run(search.plan.data, np.sqrt(survey.variances + sum(map(change, columns))))
