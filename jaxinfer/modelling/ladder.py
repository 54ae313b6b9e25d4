"""The climb: from the simplest map to the simplest model that forecasts as well as any."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

import numpy as np

from jaxinfer.inference import Posterior, bases
from jaxinfer.inference.refusals import SPARE
from jaxinfer.modelling import equations, rungs
from jaxinfer.modelling.evidence import Evidence
from jaxinfer.modelling.recipes import Recipe
from jaxinfer.modelling.rungs import Rung
from jaxinfer.modelling.trials import Trial, Trials
from jaxinfer.numerics.blas import blas_for

PASSES = 2  # since what a later rung adds may change what an earlier one should choose
SIMULATED = 2  # recipes of each rung: those that predict single steps best
SLIGHT = 0.003  # a share of the errors, which no term is worth
LUCK = 2  # the log likelihood that the luckiest of many useless offers gains
AS_WELL = 0.01  # the share by which the errors of sparse equations may be larger
ATTEMPTS = 3  # maps that are fitted, until one is "ok"
# These offer more or less of the same. What the others add has to beat chance.
MATTERS_OF_DEGREE = rungs.scale, rungs.memory


def chosen(evidence: Evidence, ladder: Sequence[Rung], flows: bool) -> Posterior:
    if np.count_nonzero(np.isfinite(np.diff(evidence.latest.x[0]))) < SPARE:
        _refuse(evidence)
    with blas_for(1):
        climb = _climb(Trials(evidence), ladder)
    best = climb[-1]
    for equation in equations.candidates(best, flows):
        gain, error = equations.gain(equation, best)
        if gain > -AS_WELL - min(2 * error, 2 * AS_WELL):
            reason = _reason(equation.words, best, best, gain, error)
            found = equations.with_choice(
                equation.finished(), equation.choice._replace(reason=reason)
            )
            if found.status == "ok":
                return found
    failed: list[Posterior] = []
    for trial in climb[::-1][:ATTEMPTS]:
        with suppress(ValueError):
            if (found := _fitted(trial, best)).status == "ok":
                return found
            failed.append(found)
    return failed[0] if failed else _fitted(climb[0], best)


def _refuse(evidence: Evidence) -> NoReturn:
    """The estimator can mostly say why not even a linear map will do."""
    evidence.fitted(evidence.choice(1.0, True), bases.polynomial(1), method="clean")
    raise ValueError("the latest data vary too little, or too seldom, to test any model on them")


def _climb(trials: Trials, ladder: Sequence[Rung]) -> list[Trial]:
    """Each recipe that was the best for a while."""
    if (best := trials.of(Recipe())) is None:
        _refuse(trials.evidence)
    climb = [best]
    for rung in [*ladder] * PASSES:
        offered = dict.fromkeys(map(trials.of, rung(best.recipe, trials)))
        others = [trial for trial in offered if trial and trial is not best]
        others.sort(key=lambda t: t.near.mean() + t.recipe.risk + t.terms / t.near.size / 2)
        best = _simplest([best, *others[:SIMULATED]], rung in MATTERS_OF_DEGREE)
        if best is not climb[-1]:
            climb.append(best)
    return climb


def _simplest(tried: list[Trial], lenient: bool) -> Trial:
    """Of those that are within an error of the best. If `lenient`, luck does not count."""
    top = max(tried, key=lambda trial: trial.gain(tried[0])[0] - trial.recipe.risk)

    def ties(trial: Trial) -> bool:
        gain, error = top.gain(trial)
        gain -= top.recipe.risk - trial.recipe.risk
        luck = 0 if lenient else error + LUCK / trial.trials.steps * (trial.terms < top.terms)
        return gain <= luck + SLIGHT * (trial.terms <= top.terms)

    return min(filter(ties, tried), key=lambda trial: trial.terms)


def _fitted(trial: Trial, best: Trial) -> Posterior:
    recipe, evidence = trial.recipe, trial.trials.evidence
    simulated = [
        t for t in trial.trials.tried.values() if t and "far" in vars(t) and t is not trial
    ]
    other = min(simulated, key=lambda one: trial.gain(one)[0], default=trial)
    reason = _reason(_words(trial), other, best, *trial.gain(other))
    if trial is not best:
        reason += f". The first choice, {_words(best)}, failed its checks"
    choice = evidence.choice(recipe.power, True)
    choice = choice._replace(wall=recipe.wall, jumps=trial.jumps, reason=reason)
    noise = trial.noise if recipe.noise else None
    found = evidence.fitted(
        choice, trial.basis, order=recipe.memory, diffusion=noise, method="clean"
    )
    return equations.with_choice(found, choice)


def _words(trial: Trial) -> str:
    if not trial.jumps:
        return str(trial.recipe)
    share, factor = trial.jumps
    return f"{trial.recipe}; at {share:.1%} of steps its noise is {factor:g} times larger"


def _reason(words: str, other: Trial, best: Trial, gain: float, error: float) -> str:
    count = sum(trial is not None for trial in best.trials.tried.values())
    size = f"{abs(np.expm1(gain)):.1%} ± {error:.1%} {'larger' if gain >= 0 else 'smaller'}"
    size = size if error else "no smaller to speak of"
    return (
        f"By forecasts of held-out stretches, the choice among {count} models is {words}. Next "
        f"came {other.recipe}, whose errors are {size}"
    )
