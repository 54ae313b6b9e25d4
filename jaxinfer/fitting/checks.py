"""Whether a fitted model explains its data: tests of the filter's innovations."""

from collections.abc import Iterator

import numpy as np
from scipy.special import chdtrc, ndtr

from jaxinfer.data import spikes
from jaxinfer.fitting.experiments import Measurements
from jaxinfer.fitting.problem import Problem
from jaxinfer.fitting.replicas import replicate
from jaxinfer.fitting.segments import Plan
from jaxinfer.fitting.smoothing import Survey
from jaxinfer.fitting.state_space import StateSpace
from jaxinfer.inference.diagnostics.residuals import (
    LEVEL,
    SLIGHT,
    Check,
    gross_departure,
    innovation_checks,
    judge,
)
from jaxinfer.status import OK, Status

# The quarters of the data that are compared with the rest.
_STRETCHES = np.vstack([np.eye(4), [[1, 1, 0, 0], [0, 1, 1, 0]]])
# The status that each check's failure gives, and what it suggests.
_CAUSES = {
    "outliers": ("outliers", "the model misses part of the data, or the noise has heavy tails"),
    "stationarity": ("not stationary", "fit shorter stretches, or pass them as runs with per_run="),
    "drift": ("missing term", "the equations or observe= lack a term"),
    "correlation": ("correlated residuals", "a variable, a term or a source of noise is missing"),
    "variance": ("wrong noise", "the noise depends on the state, or is larger than was given"),
    "normality": ("wrong noise", "the noise is not Gaussian, or the data are clipped or jump"),
}


def flawless(model: StateSpace, plan: Plan, survey: Survey) -> np.ndarray:
    """The measured variables that have no noise, and leave only the smooth errors of a solver."""
    least = 30 * np.finfo(plan.dtype).eps ** 0.4
    misses = np.sqrt(np.nanmean((survey.whitened * survey.spreads) ** 2, axis=0))
    misses = np.minimum(misses, np.nanmedian(survey.spreads, axis=0))
    if model.system.noise is None:  # The data may come from a solver with a loose tolerance.
        least = np.where(np.nanmean(np.diff(survey.whitened, axis=0) ** 2, 0) < 1, 3e-3, least)
    return misses < least * np.nanstd(plan.data.y, axis=0)


def gross_misfit(model: StateSpace, plan: Plan, survey: Survey) -> str | None:
    """Why the filter's errors cannot be those of the right model, if they grossly cannot."""
    for i in np.flatnonzero(~flawless(model, plan, survey)):
        w = survey.whitened[~np.isnan(survey.whitened[:, i]), i]
        if departure := gross_departure(w):
            return f"its errors in measured variable {i} {departure}"
    return None


def run(
    problem: Problem,
    vector: np.ndarray,
    survey: Survey,
    inverse: np.ndarray,
    aside: int,
    random: np.random.Generator,
) -> dict[str, Check]:
    """Every check, in the order in which their failures name the status.

    The filter of a nonlinear system is approximate, and may fail a check on a true model. So a
    failure is excused if the model's own simulations fail that check about as badly. Those of a
    stiff model would take too many steps.
    """
    found = _of_innovations(problem, vector, survey, inverse)
    failed = [name for name, check in found.items() if not check.passed]
    if failed and not problem.model.stiff:
        for alike in _of_simulations(problem, vector, survey, inverse, random):
            for name in [n for n in failed if n in alike and _excuses(alike[n], found[n])]:
                detail = f"{found[name].detail}, as in the model's own simulations"
                found[name] = Check(True, found[name].p, detail)
                failed.remove(name)
            if not failed:
                break
    few = aside <= max(2, spikes.MOST * (problem.count + aside))
    return {"outliers": Check(few, float(few), f"{aside} measurements were set aside"), **found}


def _of_simulations(
    problem: Problem,
    vector: np.ndarray,
    survey: Survey,
    inverse: np.ndarray,
    random: np.random.Generator,
) -> Iterator[dict[str, Check]]:
    """The checks of each simulation of the model that neither it nor its filter fails to follow."""
    data = problem.plan.data
    for y in replicate(problem.model_at(vector), data, survey.states, random):
        if not np.array_equal(np.isfinite(y), np.isfinite(data.y)):
            continue
        with np.errstate(all="ignore"):
            copy, own = problem.planned(data=data._replace(y=y)).refined(vector)
            if not np.isfinite(own.states).all():
                continue
            checks = _of_innovations(copy, vector, own, inverse)
        yield checks


def _excuses(simulated: Check, recorded: Check) -> bool:
    """Whether it departs clearly, and by 70% as many standard errors, which halves log p."""
    return simulated.p <= min(recorded.p**0.5, 5 * LEVEL)


def _of_innovations(
    problem: Problem, vector: np.ndarray, survey: Survey, inverse: np.ndarray
) -> dict[str, Check]:
    plan, found = problem.plan, []
    noisy = ~flawless(problem.model, plan, survey)
    if noisy.all() and problem.unknowns.indices.size > 1:
        found.append(("stationarity", _steadiness(problem, vector, inverse)))
    # A broad belief about the first state makes the first innovations too small.
    settled = plan.data.ages >= (0 if problem.offset else plan.sizes.size)
    for w in survey.whitened.T[noisy]:
        if (kept := settled & ~np.isnan(w)).sum() > 4:
            found += innovation_checks(w[kept], survey.foreseen[kept].T)
    # The chance of failing a true model is shared among all the tests.
    least, verdicts = LEVEL / max(len(found), 1), {}
    for name in _CAUSES:
        if alike := [check for own, check in found if own == name]:
            worst = min(alike, key=lambda check: (check.passed, check.p))
            verdicts[name] = worst._replace(passed=worst.passed or worst.p > least)
    return verdicts


def status(checks: dict[str, Check]) -> Status:
    failed = [name for name, check in checks.items() if not check.passed]
    told = (f"{checks[name].detail}: {_CAUSES[name][1]}" for name in failed)
    return Status.named(_CAUSES[failed[0]][0], ". Also, ".join(told)) if failed else OK


def of_rows(residuals: np.ndarray, rows: Measurements) -> Status:
    """Whether the residuals of experiments are too large, or follow each other in time."""
    order = np.lexsort((rows.time, rows.condition, np.asarray(rows.label)))
    order = order[~np.isnan(residuals[order])]
    w, (condition, label) = (
        residuals[order],
        (np.asarray(a)[order] for a in (rows.condition, rows.label)),
    )
    if (size := np.sqrt(np.mean(w**2))) > 1.5 and chdtrc(len(w), w @ w) < LEVEL:
        return Status.named("wrong noise", f"the misses are {size:.2g} times as large as the noise")
    pairs = (condition[1:] == condition[:-1]) & (label[1:] == label[:-1])
    alike = np.sum(w[1:] * w[:-1], where=pairs) / max(pairs.sum() * size**2, 1e-300)
    if alike > 0.5 and ndtr(-alike * pairs.sum() ** 0.5) < LEVEL:
        detail = f"successive misses have a correlation of {alike:.2f}"
        return Status.named("correlated residuals", f"{detail}: {_CAUSES['correlation'][1]}")
    return OK


def _steadiness(problem: Problem, vector: np.ndarray, inverse: np.ndarray) -> Check:
    """The score test of each unknown having another value in one stretch of the data."""
    seen = np.cumsum(np.isfinite(problem.plan.data.y).sum(axis=1))
    parts = problem.scores(vector, (4 * seen // (seen[-1] + 1)))
    _, gradients, informations, scatters = map(np.array, zip(*parts, strict=True))
    own, z = problem.own, []
    for weights in _STRETCHES[:, : len(parts)]:
        information = np.tensordot(weights, informations, 1)
        explained = information @ inverse
        pull = (weights @ gradients - explained @ gradients.sum(axis=0))[own]
        whole, scatter = np.diag(information)[own], weights @ np.einsum("pii->pi", scatters)[:, own]
        left = whole - np.sum(explained * information, axis=1)[own]
        spread = np.sqrt(np.maximum(left, 1e-3 * whole) + np.maximum(scatter - whole, 0))
        z.append(np.abs(pull) / (spread + 1e-300))
    what = "the best value of an unknown changes along the data, with a correlation of"
    return judge(np.array(z) / problem.count**0.5, 2 * ndtr(-np.array(z)), SLIGHT, what)
