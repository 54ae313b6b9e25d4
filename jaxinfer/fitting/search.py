"""The search for the best parameters, with the step and the segments checked along the way."""

from contextlib import suppress
from dataclasses import dataclass, field, replace

import equinox as eqx
import numpy as np

from jaxinfer.data import spikes
from jaxinfer.dynamics import Map
from jaxinfer.dynamics.precision import cast
from jaxinfer.fitting import checks, outliers, scoring, uncertainty
from jaxinfer.fitting.parameters import NOISE, SLACK, Limits
from jaxinfer.fitting.problem import Problem
from jaxinfer.fitting.result import FitError
from jaxinfer.fitting.scoring import THOROUGH, Effort, Optimum
from jaxinfer.fitting.smoothing import Survey
from jaxinfer.fitting.state_space import StateSpace
from jaxinfer.integrate import scales

STEP = 0.3  # the longest step, times the fastest rate
MAX_SPLIT = 16  # of that step
_FIRST_SLACK = 0.01  # over the fastest rate
TRACE = 1e-5  # the most slack, over the fastest rate, that stays with a system without noise
SHORT = 2048  # steps over which single orbits are tried from several starts
TIE = 2  # of log-likelihood, within which the optimum found first is kept
_TRIES = 8  # scattered points for each further start, of which the likeliest are climbed from
_ROUGH = Effort(tolerance=0.5, evaluations=30)
_ORBIT_TOLERANCE = 0.05  # of log-likelihood, in comparing single orbits
_SEAMS, _EACH_SEAM = 0.1, 0.01  # the log-likelihood that cutting the data into segments may cost


class FilterDiverged(FitError):
    """The filter's state became infinite or NaN."""


def longest_step(model: StateSpace, t: np.ndarray, states: np.ndarray) -> float:
    if isinstance(model.system, Map):
        return 1.0
    few = np.linspace(0, len(states) - 1, 257).astype(int)
    return STEP / scales.rates(model.system, *cast((t[few], states[few]), model.sizes.dtype))[1]


@dataclass
class Search:
    """One fit under way.

    Attributes:
        recorded: The measurements, with those that the problem has set aside.
        starts: How many climbs from different points look for the optimum.
        rivals: The optima that the other climbs found, when the first states are pinned.
        heights: Where the climbs from the starts ended, as a log-posterior below the best.
    """

    problem: Problem
    recorded: np.ndarray
    starts: int
    random: np.random.Generator
    vector: np.ndarray
    rivals: list[np.ndarray] = field(default_factory=list)
    heights: np.ndarray | None = None

    def run(self) -> tuple[Optimum, Survey, np.ndarray]:
        """The optimum, its survey, and the error that the step leaves in the vector."""
        try:
            filtered = self._filter()
        except FilterDiverged:
            if self._shoot(None) is None:
                raise
        else:
            before = self.problem, self.vector
            # An orbit through flawless data may be less likely only by the error of its steps.
            if (shot := self._shoot(filtered)) is not None and shot < filtered - TIE:
                with suppress(FitError):
                    return self.settle()
                (self.problem, self.vector), self.rivals = before, []
        self._set_aside()
        return self.settle()

    def settle(self) -> tuple[Optimum, Survey, np.ndarray]:
        """The last climb of `run`, repeated until the step is short and the warm-up long enough."""
        before = np.inf
        while True:
            optimum, survey, plan = self._climb(), self._survey(), self.problem.plan
            bias, excess = self._step_error(optimum)
            if 1 < excess < before / 2 and plan.split < MAX_SPLIT:
                self.problem, before = self.problem.planned(split=2 * plan.split), excess
            elif reason := checks.gross_misfit(self.problem.model, plan, survey):
                raise self.fail(f"the best model found does not explain the data: {reason}")
            elif not optimum.converged:
                raise self.fail("the search did not converge")
            elif self._seams_show(survey):
                self.problem = self.problem.planned(warm_up=2 * plan.warm_up)
            else:
                return optimum, survey, bias

    def fail(self, reason: str, kind: type[FitError] = FitError) -> FitError:
        values = self.problem.values(self.vector)
        fixed = NOISE not in values and not callable(self.problem.model.system.noise)
        return kind(
            f"the fit failed: {reason}. Check observe= and the times, or start nearer or from more "
            f"starts={', or give the system a noise that is free' * fixed}. This error's .params "
            "holds the last values",
            {name: value[()] for name, value in values.items() if name != SLACK},
        )

    def _filter(self) -> float:
        """Maximise the filter's likelihood, and return that."""
        # Part of the data brings the search close, with slack to let the filter follow them.
        self.vector[-1] = _FIRST_SLACK * self._rate()
        loose = replace(self.problem.with_slack(np.inf), part=1)
        self._take(self._compete(loose, [self.vector], self.starts)[0])
        survey = self._survey()
        # With measured variables, the spread of the states is known better than from the start.
        sizes = np.sqrt(survey.states.var(axis=0) + np.median(survey.variances, axis=0))
        model = eqx.tree_at(lambda m: m.sizes, loose.model, sizes.astype(loose.plan.dtype))
        warm_up = loose.plan.warm_up * (1 + self._seams_show(survey))
        self.problem = replace(loose, model=model).planned(
            centres=survey.states, sizes=sizes, warm_up=warm_up, longest=self._longest(survey)
        )
        self._climb(_ROUGH)
        # With no noise at all, the filter would soon trust its own approximations too much.
        slack = TRACE * self._rate() * (model.system.noise is None)
        self.problem = replace(self.problem.with_slack(slack), part=None)
        return self._climb().value

    def _shoot(self, filtered: float | None) -> float | None:
        """Go over to one orbit for each run, if there is no noise and that is as likely.

        Its first state is then an unknown like any other, and the likelihood is exact. That is
        returned, or None where the filter stays: in chaos, no orbit in reach follows the data.
        """
        plan, y = self.problem.plan, self.problem.plan.data.y
        exact = replace(self.problem.with_slack(0).pinned(), part=None).planned(warm_up=len(y))
        pinned = exact.offset // plan.sizes.size
        if exact.model.system.noise is not None or pinned < plan.data.openings.size:
            return None
        bases, short = [exact.limits.start], plan.substeps.sum() <= SHORT * pinned
        if filtered is not None:
            survey = self._survey()
            found = np.append(survey.states[plan.data.openings], np.append(self.vector[:-1], 0))
            bases = [*bases * int(short), found]
            with np.errstate(all="ignore"):
                lost = np.mean((exact.survey(found).expected - survey.expected) ** 2, axis=0)
            if not (short or np.all(lost < np.nanvar(y, axis=0) / 4)):
                return None
        best, *others = self._compete(
            exact, bases, max(self.starts * short, len(bases)), _ORBIT_TOLERANCE
        )
        if best.value == -np.inf:
            return None
        survey = exact.survey(best.vector)
        if filtered is None:
            if checks.gross_misfit(exact.model, plan, survey):
                return None
        elif best.value < filtered - TIE and not checks.flawless(exact.model, plan, survey).all():
            return None
        self.problem, self.vector = exact, best.vector
        self.problem = exact.planned(longest=self._longest(survey))
        self.rivals = [one.vector for one in others if one.converged]
        return best.value

    def _compete(
        self,
        problem: Problem,
        bases: list[np.ndarray],
        count: int,
        tolerance: float = _ROUGH.tolerance,
    ) -> list[Optimum]:
        """Climb from `bases`, and the likeliest of many points near them. The best is first."""
        extra = count - len(bases)
        tries = [
            self._scattered(base, problem.limits, problem.offset) for base in bases * _TRIES * extra
        ]
        tries = [one for one in tries if not any(np.array_equal(one, base) for base in bases)]
        tries.sort(key=problem.value, reverse=True)
        patient, brief = Effort(tolerance, evaluations=60), Effort(tolerance, evaluations=30)
        optima = [problem.climb(start, patient) for start in bases]
        optima += [problem.climb(start, brief) for start in tries[:extra]]
        top = max(one.value for one in optima)
        self.heights = np.array([one.value - top if top > -np.inf else 0 for one in optima])
        tie = min(TIE, 4 * tolerance)
        return sorted(optima, key=lambda one: one.value < top - tie)

    def _scattered(self, base: np.ndarray, limits: Limits, offset: int) -> np.ndarray:
        """The parameters from their priors, or within their bounds, or up to 4 times off."""
        share, width = self.random.random(base.size), limits.high - limits.low
        point = base * 4 ** (2 * share - 1)
        closed, known = np.isfinite(width), limits.precision > 0
        point[closed] = limits.low[closed] + share[closed] * width[closed]
        point[known] = self.random.normal(limits.mean[known], limits.precision[known] ** -0.5)
        stays = limits.squared | (np.arange(base.size) < offset)
        return np.clip(np.where(stays, base, point), limits.low, limits.high)

    def _set_aside(self) -> None:
        """Fit without the suspects, and take back those that the rest of the data then explain."""
        survey = self._survey()
        for _ in range(spikes.LONGEST):
            if not (suspects := outliers.surprises(survey, self.problem.plan.data)).any():
                break
            self._without(suspects | np.isnan(self.problem.plan.data.y))
            survey = self._survey()
        y = self.problem.plan.data.y
        if np.any(np.isnan(y) & ~np.isnan(self.recorded)):
            optimum, survey = self._climb(), self._survey()
            curvature = uncertainty.Curvature.of(self.problem, optimum.score)
            variances = uncertainty.carried(self.problem, self.vector, survey, curvature.inverse)[1]
            noise = self.problem.model_at(self.vector).variances
            errors = self.problem.plan.data.errors
            variances = variances + noise * (1 if errors is None else errors**2)
            aside = outliers.confirmed(self.recorded, survey, variances, curvature.freedom)
            self._without(aside)

    def _without(self, aside: np.ndarray) -> None:
        data = self.problem.plan.data._replace(y=np.where(aside, np.nan, self.recorded))
        self.problem = self.problem.planned(data=data)
        self._climb()

    def _rate(self) -> float:
        plan = self.problem.plan
        return STEP / max(plan.longest, np.median(plan.data.intervals))

    def _longest(self, survey: Survey) -> float:
        model = self.problem.model_at(self.vector)
        return longest_step(model, self.problem.plan.data.t, survey.states)

    def _climb(self, effort: Effort = THOROUGH) -> Optimum:
        optimum = self._take(self.problem.climb(self.vector, effort))
        if self.problem.offset and self.problem.limits.squared[:-1].any():
            # The noise is judged from the degrees of freedom that the unknowns leave.
            share = (
                uncertainty.Curvature.of(self.problem, optimum.score).freedom / self.problem.count
            )
            if abs(share / self.problem.share - 1) > 1e-3:
                self.problem = replace(self.problem, share=share)
                optimum = self._take(self.problem.climb(self.vector))
        return optimum

    def _take(self, optimum: Optimum) -> Optimum:
        self.vector = optimum.vector
        if not np.isfinite(optimum.score.value):
            raise self.fail("the filter diverged", FilterDiverged)
        return optimum

    def _survey(self) -> Survey:
        survey = self.problem.survey(self.vector)
        if not np.isfinite(survey.states).all():
            raise self.fail("the filter diverged", FilterDiverged)
        return survey

    def _seams_show(self, survey: Survey) -> bool:
        return survey.seam > _SEAMS + _EACH_SEAM * len(self.problem.plan.segments)

    def _step_error(self, optimum: Optimum) -> tuple[np.ndarray, float]:
        """How far half the step would move the optimum, and the most of that over its tolerance."""
        problem, own = replace(self.problem, part=1), self.problem.own
        if isinstance(problem.model.system, Map):
            return np.zeros_like(self.vector), 0
        finer = problem.planned(split=2 * problem.plan.split)
        coarse, fine = problem.score(self.vector), finer.score(self.vector)
        if not (optimum.score.finite and coarse.finite and fine.finite):
            raise self.fail("the filter diverged", FilterDiverged)
        change = coarse._replace(gradient=fine.gradient - coarse.gradient)
        units = np.sqrt(np.diag(change.information))
        bias = np.abs(scoring.newton_step(change, self.vector, problem.limits, units, 1e-8)[0])
        curvature = uncertainty.Curvature.of(self.problem, optimum.score)
        errors = curvature.widening * np.sqrt(np.diag(curvature.inverse))
        tolerance = np.maximum(errors / 4, 1e-4 * np.abs(self.vector))
        judged = ~curvature.open_ended[own]
        return bias, np.max(bias[own][judged] / tolerance[own][judged], initial=0)
