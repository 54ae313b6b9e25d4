"""Sparse equations that may be the true ones, and whether they forecast as well as the best map."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jaxinfer.data.timeseries import ahead
from jaxinfer.fitting.segments import Recordings
from jaxinfer.inference import Posterior, bases, certificate
from jaxinfer.inference.bases import Basis
from jaxinfer.inference.bases.memory import Memory
from jaxinfer.inference.choice import Choice
from jaxinfer.inference.verb import MAX_COEFFICIENTS
from jaxinfer.modelling.recipes import States
from jaxinfer.modelling.trials import BLOCKS, Trial
from jaxinfer.prediction.comparison import log_densities

FEWEST = 100  # steps. In fewer, the tests of residuals see too little to be worth passing.
STEPS_FOR_A_TERM = 10
RESOLVED = 1.0  # the largest variance of a flow's steps, over that of its samples
EXACT = 0.01  # a noise so small beside the steps cannot be told from the errors of the method


class Equation(NamedTuple):
    posterior: Posterior
    choice: Choice
    words: str


def candidates(best: Trial, flows: bool) -> Iterator[Equation]:
    """Those whose residuals pass every test, simplest first. The best map shows what they need."""
    trials, recipe = best.trials, best.recipe
    if trials.steps < FEWEST:
        return
    x = trials.data.x
    resolved = np.all(np.nanvar(np.diff(x), axis=1) < RESOLVED * np.nanvar(x, axis=1))
    kinds = [False] * bool(flows and resolved) + [True] * ("shape" in recipe.parts)
    for discrete in kinds:
        for power in dict.fromkeys([1.0, recipe.power if recipe.power == 0 else 1.0]):
            with suppress(ValueError):  # The estimator refuses what the data cannot give.
                yield from _of_one_kind(best, trials.evidence.choice(power, discrete))
        if discrete is False and recipe.memory.order > 4:
            return


def _of_one_kind(best: Trial, choice: Choice) -> Iterator[Equation]:
    """Each failed test says what to try next."""
    evidence, discrete = best.trials.evidence, choice.step is not None
    states = States(np.zeros(0), np.zeros((len(choice.names), 0)), Memory())
    clocked = [
        best.recipe.parts[n].terms(states) for n in ("season", "trend") if n in best.recipe.parts
    ]
    clocked += evidence.inputs if "inputs" in best.recipe.parts else []
    steps = sum(len(run.x) for run in evidence.runs)

    def fitted(basis: Basis, **options: Any) -> Posterior:
        return evidence.fitted(choice, sum(clocked, basis), baseline=False, **options)

    def sparse(degree: int, order: int, **options: Any) -> tuple[Posterior, int]:
        """The lowest degree that holds the selected terms pays the least price for each of them."""
        size = order * len(choice.names)
        counts = [bases.polynomial(n).size(size) for n in range(degree + 1)]
        most = min(steps // STEPS_FOR_A_TERM, MAX_COEFFICIENTS // len(choice.names) - 16)
        degree = max(int(np.searchsorted(counts, most, "right")) - 1, 1)
        found = fitted(bases.polynomial(degree), order=order, **options).select()
        kept = np.flatnonzero(found.coefficients[: counts[degree]].any(axis=1))
        lower = max(int(np.searchsorted(counts, kept.max(initial=0), "right")), 1)
        return sparse(lower, order, **options) if lower < degree else (found, degree)

    for order in (1, 2):
        found, degree = sparse(3, order)
        if found._of_residuals == "missing term" and order * len(choice.names) <= 2:
            found, degree = sparse(5, order)
        if found._of_residuals != "correlated residuals":
            break
    kind = f"{'map' if discrete else 'flow'}{' of second order' * (order == 2)}"
    kind += " of logarithms" * (0 in choice.scale.powers)
    words = f"a {'linear' if degree == 1 else 'sparse polynomial'} {kind}"
    if found._of_residuals == "ok":
        yield Equation(found, choice, words)
    if discrete:  # The ladder has the flexible maps.
        return
    seen = [choice.inward(run).x for run in evidence.runs]
    if found._of_residuals == "missing term":
        found, words = fitted(bases.confining(seen), order=order), f"a flexible {kind}"
        if found._of_residuals == "ok":
            yield Equation(found, choice, words)
    if found._of_residuals == "ok" and best.recipe.noise:
        found = evidence.fitted(
            choice,
            found._problem.drift.basis,
            order=order,
            baseline=False,
            diffusion=bases.positive(seen),
        )
        found = found if words.startswith("a flexible") else found.select()
        yield Equation(found, choice, f"{words} with noise that follows the state")


def with_choice(posterior: Posterior, choice: Choice) -> Posterior:
    return replace(posterior, _problem=posterior._problem._replace(choice=choice))


def gain(equation: Equation, best: Trial) -> tuple[float, float]:
    """The share by which its errors are smaller than the map's, and the standard error.

    Both predict each of the last samples from those before it, and neither was fitted to it.
    """
    trials, posterior = best.trials, equation.posterior
    t, x = trials.data
    y = equation.choice.scale.inward(x.T)
    duration = (
        1
        if equation.choice.step
        else trials.evidence.step ** (2 * posterior._problem.drift.order - 1)
    )
    errors = np.diag(posterior.diffusion) * duration + np.diag(posterior.measurement_noise)
    if np.all(errors < EXACT**2 * np.nanvar(np.diff(y, axis=0), axis=0)) and not posterior.outliers:
        return 0.0, 0.0
    first = trials.scored[int((1 - certificate.HELD_OUT) * trials.scored.size)]
    pending = np.flatnonzero(np.isfinite(posterior._stream.pending.x[0]))
    fitted = posterior
    with suppress(ValueError):
        fitted = posterior._before(pending[-np.count_nonzero(np.isfinite(x[0, first:]))])
    rows = np.flatnonzero(np.isfinite(t))
    intervals = np.nan_to_num(t - ahead(t, -1))[rows]
    logs = np.full(t.size, np.nan)
    logs[rows] = log_densities(
        fitted, Recordings(t[rows], y[rows], intervals, np.zeros(1, int), None)
    )
    logs = ahead(logs + equation.choice.scale.log_slopes(x.T).sum(axis=1), 1)
    gains = (logs - best.log_densities(best.jumps))[trials.scored[trials.scored >= first]] / len(x)
    if not np.isfinite(gains).all():
        return -np.inf, 0.0
    blocks = np.array([block.mean() for block in np.array_split(gains, BLOCKS)])
    return float(gains.mean()), float(blocks.std(ddof=1) / BLOCKS**0.5)
