"""The search for the best parameters, with the step and the segments checked along the way."""

from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from jaxinfer.data import spikes
from jaxinfer.dynamics import Map, System
from jaxinfer.dynamics.observables import Select
from jaxinfer.dynamics.precision import cast
from jaxinfer.fitting import checks, outliers, scoring, uncertainty
from jaxinfer.fitting.orbits import Orbits
from jaxinfer.fitting.parameters import NOISE, SLACK, from_logarithms, scattered
from jaxinfer.fitting.problem import MOST_PINNED, Problem
from jaxinfer.fitting.result import FitError
from jaxinfer.fitting.scoring import Effort, Optimum
from jaxinfer.fitting.segments import Recordings
from jaxinfer.fitting.smoothing import Survey
from jaxinfer.fitting.state_space import StateSpace
from jaxinfer.integrate import scales

STEP = 0.3  # the longest step, times the fastest rate
MAX_SPLIT = 16  # of that step
_RELIEF = 30  # explicit steps, from which an implicit one takes their place
_OVER = 5  # time constants, after which a decay is over
_FIRST_SLACK = 0.01  # over the fastest rate
TRACE = 1e-5  # the most slack, over the fastest rate, that stays with a system without noise
TIE = 2  # of log-likelihood, within which the optimum found first is kept
_AMPLE = 200  # measurements for each unknown, from which its error does not show in their fit
_TRIES = 8  # scattered points for each further start, of which the likeliest are climbed from
_ROUNDS = 4  # of a climb, while it ends where the filter needs more steps than it had
_PASSES, _SHORTEST = 250, 4096  # for each start, of at least so many steps, that bursts may add
_DEARER = 4  # an implicit step, than an explicit one
_FIRST, _ROUGH = Effort(tolerance=0.5, evaluations=50), Effort(tolerance=0.5, evaluations=30)
_ORBIT_TOLERANCE = 0.05  # of log-likelihood, in comparing single orbits
_SEAMS, _EACH_SEAM = 0.1, 0.01  # the log-likelihood that cutting the data into segments may cost


class FilterDiverged(FitError):
    """The filter's state became infinite or NaN, or its steps too many."""


def paced(
    model: StateSpace, data: Recordings, t: np.ndarray, states: np.ndarray
) -> tuple[StateSpace, float]:
    """`model` with the stepper that suits these states, and its longest step.

    With noise, the steps are implicit if those need not follow rates that are far faster than the
    rest: decays that are over between two samples.
    """
    if isinstance(model.system, Map):
        return model, 1.0
    few = np.linspace(0, len(states) - 1, 257).astype(int)
    where, interval = cast((t[few], states[few]), model.sizes.dtype), data.usual_interval
    explicit = STEP / scales.rates(model.system, *where)[1]
    if model.system.noise is not None and interval > _RELIEF * explicit:
        jacobians, _, forcing = scales._linearise(model.system, *where)
        rates = np.linalg.eigvals(np.nan_to_num(jacobians, posinf=0, neginf=0))
        over = rates.real * interval < -_OVER
        lasting = np.median(np.where(over, 0, abs(rates)).max(axis=1))
        implicit = STEP / max(lasting, float(forcing), STEP / (1.5 * interval))
        if implicit > _RELIEF * explicit and not over.all():
            return replace(model, stiff=True), float(implicit)
    return replace(model, stiff=False), explicit


def has_orbits(problem: Problem) -> bool:
    """Whether it can be fitted as `Orbits`."""
    numbers = problem.plan.data.openings.size * problem.plan.sizes.size
    return problem.model.system.noise is None and numbers <= MOST_PINNED


@dataclass
class Search:
    """One fit under way.

    Attributes:
        system: The user's own.
        recorded: The measurements, with those that the problem has set aside.
        starts: How many climbs from different points look for the optimum.
        rivals: The optima that the other climbs found, when the first states are pinned.
        heights: Where the climbs from the starts ended, as a log-posterior below the best.
        spare: The steps that error control may still add to the search.
    """

    system: System
    problem: Problem
    recorded: np.ndarray
    starts: int
    random: np.random.Generator
    vector: np.ndarray
    rivals: list[np.ndarray] = field(default_factory=list)
    heights: np.ndarray | None = None
    spare: float = np.inf
    _surveyed: tuple[Problem, np.ndarray, Survey] | None = None  # The last of each.
    _climbed: tuple[Problem, Optimum] | None = None

    def run(self) -> tuple[Optimum, Survey, np.ndarray]:
        """The optimum, its survey, and the error that the step leaves in the vector."""
        if isinstance(self.problem, Orbits):
            self._adopt(self.problem, self._orbits_from_afar(self.problem))
        else:
            filtered, before = self._filter(), (self.problem, self.vector)
            # An orbit through flawless data may be less likely only by the error of its steps.
            if (shot := self._shoot(filtered)) is not None and shot < filtered - TIE:
                with suppress(FitError):
                    return self.settle()
                (self.problem, self.vector), self.rivals = before, []
        if self.problem.model.families is None and self.problem.model.periods is None:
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
                self.spare = np.inf  # This likelihood has settled, so its intervals are in reach.
                return optimum, survey, bias

    def fail(self, reason: str, kind: type[FitError] = FitError, advice: str = "") -> FitError:
        values = self.problem.values(self.vector)
        fixed = NOISE not in values and not callable(self.problem.model.system.noise)
        advice = advice or (
            "Check observe= and the times, or start nearer or from more "
            f"starts={', or give the system a noise that is free' * fixed}"
        )
        return kind(
            f"the fit failed: {reason}. {advice}. This error's .params holds the last values",
            {name: value[()] for name, value in values.items() if name != SLACK},
        )

    def _spend(self, steps: float) -> None:
        """Where noise moves a jump past a sample, ever more steps never settle the likelihood."""
        self.spare -= steps * (_DEARER if self.problem.model.stiff else 1)
        if self.spare < 0:
            raise self.fail(
                "the model jumps between samples, and the filter has used up its steps on that",
                FilterDiverged,
                "If the data jump too, pass their slow stretches as a list of runs, and end each "
                "well before its jump. Otherwise start nearer",
            )

    def _filter(self) -> float:
        """Maximise the filter's likelihood, and return that."""
        self.spare = _PASSES * max(self.starts, 4) * max(self.problem.plan.plain, _SHORTEST)
        self.problem = replace(self.problem, spend=self._spend)
        # Part of the data brings the search close, with slack to let the filter follow them.
        self.vector[-1] = _FIRST_SLACK * self._rate()
        loose = replace(self.problem.with_slack(np.inf), part=1).refined(self.vector)[0]
        optima = loose.climbs(self._starts(loose, self.vector), _FIRST, loose.limits)
        self.problem = loose
        self._take(self._ranked(optima, _FIRST.tolerance)[0])
        survey, loose = self._survey(), self.problem
        # With measured variables, the spread of the states is known better than from the start.
        sizes = np.sqrt(survey.states.var(axis=0) + np.median(survey.variances, axis=0))
        data = loose.plan.data
        near, longest = paced(loose.model_at(self.vector), data, data.t, survey.states)
        model = replace(loose.model, sizes=sizes.astype(loose.plan.dtype), stiff=near.stiff)
        warm_up = loose.plan.warm_up * (1 + self._seams_show(survey))
        self.problem = replace(loose, model=model).planned(
            centres=survey.states, sizes=sizes, warm_up=warm_up, longest=longest
        )
        self._take(self.problem.climb(self.vector, _ROUGH))
        # With no noise at all, the filter would soon trust its own approximations too much.
        slack = TRACE * self._rate() * (model.system.noise is None)
        self.problem = replace(self.problem.with_slack(slack), part=None)
        return self._climb().value

    def _shoot(self, filtered: float) -> float | None:
        """Go over to one orbit for each run, if there is no noise and that is as likely.

        Its likelihood is returned, or None where the filter stays: in chaos, no orbit in reach
        follows the data.
        """
        if not has_orbits(self.problem):
            return None
        plan, survey = self.problem.plan, self._survey()
        exact = Orbits.of(self.problem, self.system, self.starts)
        found = np.append(survey.states[plan.data.openings], np.append(self.vector[:-1], 0))
        with np.errstate(all="ignore"):
            lost = np.mean((exact.survey(found).expected - survey.expected) ** 2, axis=0)
        if not np.all(lost < np.nanvar(plan.data.y, axis=0) / 4):
            return None
        best = exact.climb(found, Effort(_ORBIT_TOLERANCE, evaluations=30))
        value = best.value + exact.count * np.log(2 * np.pi) / 2  # A filter's lacks this constant.
        if value == -np.inf:
            return None
        if (
            value < filtered - TIE
            and not checks.flawless(exact.model, plan, exact.survey(best.vector)).all()
        ):
            return None
        self._adopt(exact, [best])
        return value

    def _orbits_from_afar(self, exact: Orbits) -> list[Optimum]:
        """Climb on all the data. Unless that settles it, climb on ever more of them as well.

        An orbit that falls out of step with an oscillation has no slope that leads back.
        """
        data, observe = exact.plan.data, exact.model.observe
        bases = np.tile(exact.limits.start, (2, 1))
        if isinstance(observe, Select) and exact.plan.first is None:
            origins, seen = exact.origins(bases[1]), data.y[data.openings]
            columns = list(observe.indices)
            origins[:, columns] = np.where(np.isnan(seen), origins[:, columns], seen)
        rough = replace(exact, coarse=True)
        starts = self._starts(rough, bases[np.argmax(rough.heights(bases))])

        def climbed(starts: np.ndarray) -> list[Optimum]:
            optima = rough.climbs(starts, Effort(_ORBIT_TOLERANCE), exact.limits)
            ends = np.array([one.vector for one in optima])
            return exact.climbs(ends, Effort(_ORBIT_TOLERANCE, evaluations=20), exact.limits)

        optima = self._ranked(direct := climbed(starts), _ORBIT_TOLERANCE)
        agreed = len(optima) > 1 and optima[1].value > optima[0].value - TIE > -np.inf
        if agreed and not checks.gross_misfit(
            exact.model, exact.plan, exact.survey(optima[0].vector)
        ):
            return optima
        samples = max(2 * exact.limits.start.size // len(data.openings), 4)
        while samples <= data.ages.max():
            early = rough.early(samples).climbs(starts, Effort(0.5, evaluations=10), exact.limits)
            starts, samples = np.array([one.vector for one in early]), 2 * samples
        pairs = zip(direct, climbed(starts), strict=True)
        return self._ranked(
            [max(pair, key=lambda one: one.value) for pair in pairs], _ORBIT_TOLERANCE
        )

    def _adopt(self, exact: Orbits, optima: list[Optimum]) -> None:
        """Go on from the first of these."""
        self.problem, self.rivals = exact, [one.vector for one in optima[1:32] if one.converged]
        self._take(optima[0])
        states = self._survey().states
        sizes = np.where(states.std(axis=0) > 0, states.std(axis=0), exact.plan.sizes)
        model = replace(exact.model, sizes=sizes.astype(exact.plan.dtype))
        self.problem = replace(exact, model=model).planned(sizes=sizes, centres=states)

    def _starts(self, problem: Problem, base: np.ndarray) -> np.ndarray:
        """`base`, and the likeliest of many points from the priors, the bounds or around it."""
        count = (self.starts - 1) * (_TRIES if self.starts < 100 else 1)
        limits, logs = problem.limits._replace(start=base), problem.positive
        tries = from_logarithms(
            scattered(limits.with_logarithms(logs), logs, count, self.random), logs
        )
        known = limits.precision > 0
        draws = self.random.normal(size=(count, known.sum()))
        tries[:, known] = limits.mean[known] + draws * limits.precision[known] ** -0.5
        stays = limits.squared | (np.arange(base.size) < problem.offset)
        tries = np.where(stays, base, tries).clip(limits.low, limits.high)
        if not np.any(tries != base):
            return base[None]
        return np.vstack([base, tries[np.argsort(-problem.heights(tries))[: self.starts - 1]]])

    def _ranked(self, optima: list[Optimum], tolerance: float) -> list[Optimum]:
        """The best first. Among those that tie, the earlier start counts as better."""
        top, tie = max(one.value for one in optima), min(TIE, 4 * tolerance)
        below = np.array([top - one.value if top > -np.inf else 0 for one in optima])
        below[below < tie] = 0
        self.heights = -below
        return [optima[place] for place in np.argsort(below, stable=True)]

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
            variances = survey.expected_variances
            if self.problem.count < _AMPLE * self.vector.size:
                variances = uncertainty.carried(
                    self.problem, self.vector, survey, curvature.inverse
                )[1]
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

    def _climb(self) -> Optimum:
        last = self._climbed
        if last and last[0] is self.problem and last[1].vector is self.vector and last[1].converged:
            return last[1]
        if np.ndim(self.problem.plan.fewest):  # There are bursts, which a new problem may move.
            self._survey()
        for _ in range(_ROUNDS):
            climbed, optimum = self.problem, self._take(self.problem.climb(self.vector))
            self._survey()
            if self.problem is climbed:
                break
        if self.problem.offset and self.problem.limits.squared[:-1].any():
            # The noise is judged from the degrees of freedom that the unknowns leave.
            share = (
                uncertainty.Curvature.of(self.problem, optimum.score).freedom / self.problem.count
            )
            if abs(share / self.problem.share - 1) > 1e-3:
                self.problem = replace(self.problem, share=share)
                optimum = self._take(self.problem.climb(self.vector))
        self._climbed = climbed, optimum
        return optimum

    def _take(self, optimum: Optimum) -> Optimum:
        self.vector = optimum.vector
        if not np.isfinite(optimum.score.value):
            raise self._diverged()
        return optimum

    def _diverged(self) -> FitError:
        what = "the orbit" if self.problem.offset else "the filter"
        return self.fail(f"{what} diverged", FilterDiverged)

    def _survey(self) -> Survey:
        """It also gives the problem the steps that it needs here."""
        last = self._surveyed
        if last and last[0] is self.problem and np.array_equal(last[1], self.vector):
            return last[2]
        self.problem, survey = self.problem.refined(self.vector)
        self._surveyed = self.problem, self.vector.copy(), survey
        if not np.isfinite(survey.states).all():
            raise self._diverged()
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
            raise self._diverged()
        change = coarse._replace(gradient=fine.gradient - coarse.gradient)
        bias = np.abs(scoring.newton_step(change, self.vector, problem.limits)[0])
        curvature = uncertainty.Curvature.of(self.problem, optimum.score)
        errors = curvature.widening * np.sqrt(np.diag(curvature.inverse))
        tolerance = np.maximum(errors / 4, 1e-4 * np.abs(self.vector))
        judged = ~curvature.open_ended[own]
        return bias, np.max(bias[own][judged] / tolerance[own][judged], initial=0)
