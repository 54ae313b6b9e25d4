"""Whether a fitted model explains its data: tests of the filter's innovations."""

import numpy as np
from scipy.special import chdtrc, ndtr

from jaxinfer.fitting import outliers
from jaxinfer.fitting.passes import Survey
from jaxinfer.fitting.problem import Problem
from jaxinfer.fitting.replicas import replicate
from jaxinfer.fitting.segments import Plan
from jaxinfer.fitting.state_space import StateSpace
from jaxinfer.inference.diagnostics.residuals import (
    LEVEL,
    Check,
    judge,
    residual_checks,
    standardised,
)
from jaxinfer.numerics.covariance import spanned
from jaxinfer.numerics.series import correlation_at
from jaxinfer.status import OK, Status

SLIGHT = 0.005  # a correlation that the filter's own approximations may cause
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
        chance = 4 / np.sqrt(w.size)
        if (power := np.mean(w**2)) > 2 + 2 * chance:
            return f"its errors in measured variable {i} are {power**0.5:.1f} times its noise"
        worst = max((correlation_at(w, lag) for lag in range(1, 11)), key=abs)
        if abs(worst) > 0.2 + chance:
            return f"its errors in measured variable {i} have an autocorrelation of {worst:.2f}"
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
    failure is excused if the model's own simulations fail that check about as badly.
    """
    data, found = problem.plan.data, _of_innovations(problem, vector, survey, inverse)
    if failed := [name for name, check in found.items() if not check.passed]:
        for y in replicate(problem.model_at(vector), data, survey.states, random):
            copy = problem.planned(data=data._replace(y=y))
            if np.array_equal(np.isfinite(y), np.isfinite(data.y)) and failed:
                with np.errstate(all="ignore"):
                    if not np.isfinite((own := copy.survey(vector)).states).all():
                        continue
                    alike = _of_innovations(copy, vector, own, inverse)
                for name in [n for n in failed if n in alike and _excuses(alike[n], found[n])]:
                    detail = f"{found[name].detail}, as in the model's own simulations"
                    found[name] = Check(True, found[name].p, detail)
                    failed.remove(name)
    few = aside <= max(2, outliers.MOST * (problem.count + aside))
    return {"outliers": Check(few, float(few), f"{aside} measurements were set aside"), **found}


def _excuses(simulated: Check, recorded: Check) -> bool:
    """Whether it departs clearly, and by 70% as many standard errors, which halves log p."""
    return simulated.p <= min(recorded.p**0.5, 5 * LEVEL)


def _of_innovations(
    problem: Problem, vector: np.ndarray, survey: Survey, inverse: np.ndarray
) -> dict[str, Check]:
    plan, found = problem.plan, []
    noisy = ~flawless(problem.model, plan, survey)
    if noisy.all() and problem.unknowns.indices.size > 1:
        found.append({"stationarity": _steadiness(problem, vector, inverse)})
    # A broad belief about the first state makes the first innovations too small.
    age = np.arange(len(plan.data.y))
    age -= np.maximum.accumulate(np.where(plan.data.intervals == 0, age, 0))
    settled = age >= (0 if problem.offset else plan.sizes.size)
    for w in survey.whitened.T[noisy]:
        if (kept := settled & ~np.isnan(w)).sum() > 4:
            w, states = w[kept], survey.foreseen[kept].T
            found += [_means(w, states), _size(w)]
            found += [_shape(w, states)] if w.size >= 256 else []
    names = [name for name in _CAUSES if any(name in part for part in found)]
    worst = {n: min((p[n] for p in found if n in p), key=lambda c: c[:2]) for n in names}
    # The chance of failing a true model is shared among all the tests.
    least = LEVEL / max(sum(map(len, found)), 1)
    return {n: check._replace(passed=check.passed or check.p > least) for n, check in worst.items()}


def status(checks: dict[str, Check]) -> Status:
    failed = [name for name, check in checks.items() if not check.passed]
    told = (f"{checks[name].detail}: {_CAUSES[name][1]}" for name in failed)
    return Status.named(_CAUSES[failed[0]][0], ". Also, ".join(told)) if failed else OK


def _means(w: np.ndarray, states: np.ndarray) -> dict[str, Check]:
    """Nothing that was known beforehand may predict an innovation."""
    from scipy.signal import lfilter  # slow to import

    every = np.ones(w.size, bool)
    x = standardised(states, every)
    shapes = np.vstack([x, x**2 - 1, x**3 - 3 * x, *(x[i] * x[:i] for i in range(min(len(x), 6)))])
    time = standardised(np.arange(w.size)[None] * 1.0, every)

    def faded(series: np.ndarray, lengths: tuple[int, ...]) -> np.ndarray:
        """Averages over the past. A fault in a hidden variable takes some samples to show."""
        return np.vstack([lfilter([1], [1, 1 / n - 1], series) for n in lengths])

    def check(causes: np.ndarray, what: str) -> Check:
        """Each cause alone, and all together."""
        # A sum over the root of its own squares has tails no heavier than a normal's, however few.
        terms = causes * w
        terms /= np.linalg.norm(terms, axis=1, keepdims=True) + 1e-300
        z, span = terms.sum(axis=1), spanned(terms @ terms.T, terms.dtype)[0]
        joint, rank = np.sum((z @ span) ** 2), max(span.shape[1], 1)
        effects = np.append(z, max(joint - rank, 0) ** 0.5) / w.size**0.5
        # The joint test gets as large a share of the false alarms as the others have together.
        p = (
            np.append(2 * ndtr(-np.abs(z)), chdtrc(rank, joint) / z.size)
            * 2
            * z.size
            / (z.size + 1)
        )
        return judge(effects, p, SLIGHT, f"residuals have {what}")

    return {
        "stationarity": check(
            time * np.vstack([every, shapes[: 2 * len(x)]]), "a correlation with time of"
        ),
        "drift": check(
            np.vstack([every, faded(shapes, (1, 4))]), "a correlation with the state of"
        ),
        "correlation": check(faded(np.append(0, w[:-1]), (1, 4, 16, 64)), "an autocorrelation of"),
    }


def _shape(w: np.ndarray, states: np.ndarray) -> dict[str, Check]:
    found = residual_checks(w[None], states)
    if not (normality := found["normality"]).passed:
        from scipy.stats import normaltest  # slow to import

        # The kurtosis of a few hundred samples is itself far from normal, as this test knows.
        found["normality"] = normality._replace(p=max(normality.p, float(normaltest(w).pvalue)))
    return found


def _size(w: np.ndarray) -> dict[str, Check]:
    excess, p = np.sqrt(np.mean(w**2, keepdims=True)) - 1, chdtrc(w.size, np.sum(w**2)[None])
    return {"variance": judge(excess, p, 0.05, "residuals exceed the noise by a share of")}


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
