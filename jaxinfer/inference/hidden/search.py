"""The search for the best parameters, with the step and the segments checked along the way."""

from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import equinox as eqx
import jax
import numpy as np

from jaxinfer.dynamics.precision import cast
from jaxinfer.inference.hidden import passes, scoring, uncertainty
from jaxinfer.inference.hidden.parameters import SLACK, Limits, Unknowns, with_values
from jaxinfer.inference.hidden.result import FitError
from jaxinfer.inference.hidden.segments import Plan
from jaxinfer.inference.hidden.state_space import StateSpace
from jaxinfer.integrate import scales

STEP = 0.3  # the longest step, times the fastest rate
MAX_SPLIT = 16
TRACE = 1e-5  # the most slack, over the fastest rate, that stays with a flow without noise

_unpack = jax.jit(Unknowns.unpack)


class FilterDiverged(FitError):
    """The filter's state became infinite or NaN."""


def longest_step(model: StateSpace, t: np.ndarray, states: np.ndarray) -> float:
    few = np.linspace(0, len(states) - 1, 257).astype(int)
    return STEP / scales.rates(model.system, *cast((t[few], states[few]), model.sizes.dtype))[1]


@dataclass
class Search:
    """One fit under way. The last entry of `vector` is the filter's slack."""

    model: StateSpace
    unknowns: Unknowns
    limits: Limits
    plan: Plan
    vector: np.ndarray

    def values(self, vector: np.ndarray) -> dict[str, Any]:
        values = _unpack(self.unknowns, vector.astype(self.plan.dtype))
        return {name: np.asarray(values[name]) for name in self.unknowns.arrays.shapes}

    def at(self, vector: np.ndarray) -> StateSpace:
        return cast(
            jax.tree.map(_as_array, with_values(self.model, self.values(vector))), self.plan.dtype
        )

    def fail(self, reason: str, kind: type[FitError] = FitError) -> FitError:
        params = {name: v[()] for name, v in self.values(self.vector).items() if name != SLACK}
        return kind(
            f"the fit failed: {reason}. Start nearer, check observe= and the times, or give the "
            "system a noise that is free; this error's .params holds the last values",
            params,
        )

    def run(self) -> tuple[passes.Score, passes.Survey, np.ndarray]:
        """At the optimum: the score, the survey, and the error that the step leaves in `vector`."""
        # Part of the data brings the search close, with slack to let the filter follow them.
        self.vector[-1] = 0.01 * self._rate()
        self._climb(1, np.inf, tolerance=0.5, damping=0.1, evaluations=60)
        survey = self._survey()
        # With measured variables, the spread of the states is known better than from the start.
        sizes = np.sqrt(survey.states.var(axis=0) + np.median(survey.variances, axis=0))
        self.plan = replace(self.plan, centres=survey.states, sizes=sizes)
        self.model = eqx.tree_at(
            lambda model: model.sizes, self.model, sizes.astype(self.plan.dtype)
        )
        longest = longest_step(self.at(self.vector), self.plan.data.t, survey.states)
        self.plan = replace(self.plan, longest=longest)
        if self._seams_show(survey):
            self.plan = replace(self.plan, warm_up=2 * self.plan.warm_up)
        self._climb(1, np.inf, tolerance=0.5, damping=1e-4, evaluations=30)
        # With no noise at all, the filter would soon trust its own approximations too much.
        slack, before = TRACE * self._rate() * (self.model.system.noise is None), np.inf
        while True:
            optimum = self._climb(None, slack, tolerance=0.005, damping=1e-6, evaluations=100)
            survey = self._survey()
            bias, excess = self._step_error(optimum.score)
            if 1 < excess < before / 2 and self.plan.split < MAX_SPLIT:
                self.plan, before = replace(self.plan, split=2 * self.plan.split), excess
            elif not optimum.converged:
                raise self.fail("the search did not converge")
            elif reason := uncertainty.misfit(survey, self.plan.data.y, self.plan.dtype):
                raise self.fail(f"the best model found does not explain the data: {reason}")
            elif self._seams_show(survey):
                self.plan = replace(self.plan, warm_up=2 * self.plan.warm_up)
            else:
                return optimum.score, survey, bias

    def _rate(self) -> float:
        return STEP / max(self.plan.longest, np.median(self.plan.data.intervals))

    def _climb(self, count: int | None, slack: float, **options: Any) -> scoring.Optimum:
        """Improve `vector` on `count` chunks, or on all, with at most this `slack`."""
        chunks = list(islice(self.plan.chunks(), count))
        self.limits.high[-1] = slack
        optimum = scoring.maximise(
            lambda vector: passes.score(self.model, self.unknowns, vector, chunks),
            self.vector,
            self.limits,
            **options,
        )
        self.vector = optimum.vector
        if not np.isfinite(optimum.score.value):
            raise self.fail("the filter diverged", FilterDiverged)
        return optimum

    def _survey(self) -> passes.Survey:
        survey = passes.survey(self.at(self.vector), self.plan)
        if not np.isfinite(survey.states).all():
            raise self.fail("the filter diverged", FilterDiverged)
        return survey

    def _seams_show(self, survey: passes.Survey) -> bool:
        return survey.seam > 0.1 + 0.01 * len(self.plan.segments)

    def _step_error(self, score: passes.Score) -> tuple[np.ndarray, float]:
        """How far half the step would move the optimum, and the most of that over its tolerance."""
        parts = []
        for plan in (self.plan, replace(self.plan, split=2 * self.plan.split)):
            part = passes.score(self.model, self.unknowns, self.vector, islice(plan.chunks(), 1))
            if not scoring.finite(part):
                raise self.fail("the filter diverged", FilterDiverged)
            parts.append(scoring.with_prior(part, self.vector, self.limits))
        change = parts[0]._replace(gradient=parts[1].gradient - parts[0].gradient)
        units = np.sqrt(np.diag(change.information))
        bias = np.abs(scoring.newton_step(change, self.vector, self.limits, units, 1e-8)[0][:-1])
        covariance, open_ended = uncertainty.covariance(without_slack(score), plan.dtype)
        tolerance = np.maximum(np.sqrt(np.diag(covariance)) / 4, 1e-4 * np.abs(self.vector[:-1]))
        return bias, np.max(bias[~open_ended] / tolerance[~open_ended], initial=0)


def without_slack(score: passes.Score) -> passes.Score:
    value, gradient, information, scatter = score
    return passes.Score(value, gradient[:-1], information[:-1, :-1], scatter[:-1, :-1])


def _as_array(leaf: Any) -> Any:
    return np.asarray(leaf) if isinstance(leaf, np.generic) else leaf
