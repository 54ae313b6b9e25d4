"""From a search to a `Fit`: errors, intervals, what is undetermined, and the checks."""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxinfer.dynamics.precision import working_precision
from jaxinfer.fitting import checks, profiles, uncertainty
from jaxinfer.fitting.parameters import MEASUREMENT, SLACK, with_values
from jaxinfer.fitting.result import Belief, Fit, RecordingFit
from jaxinfer.fitting.search import Search
from jaxinfer.fitting.segments import by_run
from jaxinfer.fitting.smoothing import Survey
from jaxinfer.fitting.state_space import StateSpace
from jaxinfer.fitting.uncertainty import Curvature
from jaxinfer.numerics.covariance import factor, semidefinite
from jaxinfer.numerics.intervals import Z95


def conclude(given: StateSpace, search: Search) -> Fit:
    """Run `search`. `given` is the model with the user's own functions."""
    survey, curvature, structure, ends = _intervals(search)
    problem, vector = search.problem, search.vector
    own, data = problem.own, problem.plan.data
    arrays, places = problem.unknowns.arrays, problem.unknowns.indices[:-1]
    labels, signs = tuple(np.array(arrays.labels)[places].tolist()), problem.unknowns.signs[:-1]

    def levels(entries: np.ndarray) -> np.ndarray:
        """With noise levels in place of their variances."""
        return np.where(signs == 0, entries, np.copysign(np.sqrt(np.abs(entries)), signs))

    def by_name(entries: np.ndarray, others: Any = problem.unknowns.values) -> dict[str, Any]:
        flat = np.zeros(arrays.size) + others
        flat[places] = entries
        return {name: part for name, part in arrays.named(flat).items() if name != SLACK}

    estimates, ends = levels(vector[own]), np.sort(levels(ends), axis=0)
    errors = np.abs(ends - estimates).max(0) / Z95
    errors[curvature.open_ended[own] | structure.open_ended[own]] = np.inf
    slopes = 1 / np.where(signs == 0, 1, 2 * estimates)
    covariance, undetermined = curvature.described(
        own, estimates, errors, slopes, labels, structure
    )

    params, low, high = map(by_name, (estimates, *ends))
    model = replace(problem.model, system=given.system, observe=given.observe)
    model = with_values(model, problem.values(vector) | {n: np.array(v) for n, v in params.items()})
    aside = np.isnan(data.y) & ~np.isnan(search.recorded)
    found = checks.run(problem, vector, survey, curvature.inverse, int(aside.sum()), search.random)
    limits = problem.limits
    bounds = np.where(signs == 0, [limits.low[own], limits.high[own]], [[-np.inf], [np.inf]])

    def state_errors() -> Any:
        widened = curvature.inverse * np.outer(curvature.widening, curvature.widening)
        with working_precision(problem.plan.dtype):
            return by_run(data, np.sqrt(uncertainty.carried(problem, vector, survey, widened)[0]))

    return RecordingFit(
        params=params,
        stderr=by_name(errors, 0),
        system=model.system.replace(x0=survey.states[0]),
        states=by_run(data, survey.states),
        labels=labels,
        covariance=covariance,
        undetermined=undetermined,
        _model=model,
        _firsts=survey.states[data.runs],
        _plan=problem.plan_at(vector),
        _state_errors=state_errors,
        intervals={name: (low[name], high[name]) for name in params},
        status=checks.status(found),
        residuals=by_run(data, survey.whitened),
        set_aside=by_run(data, aside),
        starts=search.heights,
        _checks=found,
        _belief=Belief(
            *(bounds[0], bounds[1], limits.mean[own], limits.precision[own]),
            *_first_states(search, curvature),
            _log_evidence(search, survey, curvature, aside),
        ),
    )


def _intervals(search: Search) -> tuple[Survey, Curvature, Curvature, np.ndarray]:
    """The survey and curvature at the optimum, that with the first states, and the 95% ends."""
    for restarts in range(profiles.RESTARTS + 1):
        optimum, survey, bias = search.settle() if restarts else search.run()
        problem, own = search.problem, search.problem.own
        curvature = structure = Curvature.of(problem, optimum.score)
        if not problem.offset:
            structure = uncertainty.with_first_states(problem, search.vector, survey)
        elif curvature.freedom < 1 and MEASUREMENT in problem.unknowns.arrays.shapes:
            raise ValueError(
                f"too few samples: {problem.count} cannot show the unknowns, the first state and "
                "their own noise. Give measurement_std=, x0_std= or prior="
            )
        open_ended = curvature.open_ended[own] | structure.open_ended[own]
        entries = problem.offset + np.flatnonzero(~open_ended)
        weight = problem.count * problem.share if problem.limits.squared[:-1].any() else None
        try:
            reaches = profiles.reaches(
                problem, optimum, curvature, entries, search.rivals, weight, True
            )
        except profiles.Higher as higher:
            search.vector = higher.args[0]
            continue
        smooth = checks.flawless(problem.model, problem.plan, survey).any()
        if smooth and problem.model.system.noise is None:
            reaches *= problem.count**0.5  # Smooth errors do not average out.
        reaches = np.where(open_ended, np.inf, np.hypot(reaches, Z95 * bias)[:, own])
        ends = search.vector[own] + [[-1], [1]] * reaches
        return (
            survey,
            curvature,
            structure,
            ends.clip(problem.limits.low[own], problem.limits.high[own]),
        )
    raise search.fail("the search did not converge")


def _first_states(search: Search, curvature: Curvature) -> tuple[np.ndarray, np.ndarray]:
    """Their regression on the unknowns, and a factor of the rest. Both are 0 unless pinned."""
    problem, own, first = search.problem, search.problem.own, slice(search.problem.offset)
    sizes = problem.plan.sizes
    if not problem.offset:
        return np.zeros((sizes.size, search.vector[own].size)), np.zeros((sizes.size, 0))
    units, whole = curvature.scales[own], curvature.inverse
    inverse = np.linalg.pinv(whole[own, own] * np.outer(units, units)) * np.outer(units, units)
    slopes = whole[first, own] @ inverse * ~problem.limits.squared[own]
    rest = whole[first, first] - slopes @ whole[own, first]
    return slopes, factor(semidefinite(rest, np.resize(sizes, problem.offset)))


def _log_evidence(search: Search, survey: Survey, curvature: Curvature, aside: np.ndarray) -> float:
    """Laplace's, and Schwarz's rule for what has no prior. A spike may take any value."""
    limits, count, y = search.problem.limits, search.problem.count, search.recorded
    total = search.problem.log_likelihood(search.vector, survey)
    chances = max(aside.sum(), 1) / count / (np.nanmax(y, axis=0) - np.nanmin(y, axis=0))
    roots, proper = np.sqrt(limits.precision), limits.precision > 0
    in_prior_units = curvature.inverse * np.outer(roots, roots)
    shrinkage = np.linalg.slogdet(in_prior_units[proper][:, proper]).logabsdet
    price = limits.precision @ (search.vector - limits.mean) ** 2 - shrinkage
    price += (np.sum(~curvature.flat) - proper.sum()) * np.log(count)
    return float(total + aside.sum(axis=0) @ np.log(chances) - price / 2)
