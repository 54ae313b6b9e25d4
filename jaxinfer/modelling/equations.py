"""Sparse equations that may be the true ones, and whether they forecast as well as the best map."""

from collections.abc import Callable, Iterator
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
from jaxinfer.modelling.trials import BLOCKS, EXACT, Trial
from jaxinfer.prediction.comparison import log_densities

FEWEST = 100  # steps. In fewer, the tests of residuals see too little to be worth passing.
STEPS_FOR_A_TERM = 10
RESOLVED = 1.0  # the largest variance of a flow's steps, over that of its samples
BENT = 0.1  # the share of the errors that nonlinear terms remove, for a sparse map to be tried


class Equation(NamedTuple):
    """`finished` gives the posterior that users get. Only a winner is worth its compilation."""

    posterior: Posterior
    choice: Choice
    words: str
    finished: Callable[[], Posterior]


def candidates(best: Trial, flows: bool) -> Iterator[Equation]:
    """Those whose residuals pass every test, simplest first. The best map shows what they need."""
    trials, recipe = best.trials, best.recipe
    if trials.steps < FEWEST:
        return
    x = trials.data.x
    resolved = np.all(np.nanvar(np.diff(x), axis=1) < RESOLVED * np.nanvar(x, axis=1))
    straight = trials.of(
        replace(recipe, parts={n: p for n, p in recipe.parts.items() if n != "shape"})
    )
    bent = straight is None or np.mean(straight.near - best.near) > BENT
    for discrete in [False] * bool(flows and resolved) + [True] * bool(bent):
        for power in dict.fromkeys([1.0, 0.0 if recipe.power == 0 else 1.0]):
            with suppress(ValueError):  # The estimator refuses what the data cannot give.
                yield from _of_one_kind(best, trials.evidence.choice(power, discrete))


def _of_one_kind(best: Trial, choice: Choice) -> Iterator[Equation]:
    """Each failed test says what to try next."""
    evidence, parts, size = best.trials.evidence, best.recipe.parts, len(choice.names)
    nothing = States(np.zeros(0), np.zeros((size, 0)), Memory())
    clocked = [parts[name].terms(nothing) for name in ("season", "trend") if name in parts]
    clocked += evidence.inputs if "inputs" in parts else []
    steps = sum(len(run.x) for run in evidence.runs)
    most = min(steps // STEPS_FOR_A_TERM, MAX_COEFFICIENTS // size - 16)

    def fitted(basis: Basis, **options: Any) -> Posterior:
        return evidence.fitted(choice, sum(clocked, basis), order=order, baseline=False, **options)

    def counts(degree: int) -> np.ndarray:
        return np.array([bases.polynomial(n).size(order * size) for n in range(degree + 1)])

    for order in (1, 2):
        for highest in (3, 5)[: 1 + (order * size <= 2)]:
            degree = max(np.count_nonzero(counts(highest) <= most) - 1, 1)
            found = fitted(bases.polynomial(degree)).select()
            if found._of_residuals != "missing term":
                break
        if found._of_residuals != "correlated residuals":
            break
    kind = f"{'map' if choice.step else 'flow'}{' of second order' * (order == 2)}"
    kind += " of logarithms" * (0 in choice.scale.powers)
    seen = [choice.inward(run).x for run in evidence.runs]
    if sparse := found._of_residuals == "ok":
        # The lowest degree that holds the selected terms pays the least price for each of them.
        kept = np.flatnonzero(found.coefficients[: counts(degree)[-1]].any(axis=1))
        lower = max(np.count_nonzero(counts(degree) <= kept.max(initial=0)), 1)
        basis = bases.polynomial(lower)
        words = f"a {'sparse polynomial' if lower > 1 else 'linear'} {kind}"
        yield Equation(
            found, choice, words, lambda: fitted(basis).select() if lower < degree else found
        )
    elif found._of_residuals == "missing term" and not choice.step:  # The rungs have such maps.
        found, words = fitted(basis := bases.confining(seen)), f"a flexible {kind}"
        if found._of_residuals == "ok":
            yield Equation(found, choice, words, lambda: found)
    if found._of_residuals == "ok" and best.recipe.noise and not best.recipe.swing:
        varying = fitted(basis, diffusion=bases.positive(seen))
        varying = varying.select() if sparse else varying
        yield Equation(varying, choice, f"{words} whose noise follows the state", lambda: varying)


def with_choice(posterior: Posterior, choice: Choice) -> Posterior:
    return replace(posterior, _problem=posterior._problem._replace(choice=choice))


def gain(equation: Equation, best: Trial) -> tuple[float, float]:
    """The share by which its errors are smaller than the map's, and the standard error.

    Both predict each of the last samples from those before it, and neither was fitted to it.
    """
    trials, posterior = best.trials, equation.posterior
    t, x = trials.data
    y = equation.choice.scale.inward(x.T)
    order = posterior._problem.drift.order
    duration = 1 if equation.choice.step else trials.evidence.step ** (2 * order - 1)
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
