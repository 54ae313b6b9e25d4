"""The log-posterior of a fit, as a function of one vector."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any, Self

import jax
import numpy as np

from jaxinfer.dynamics.precision import cast
from jaxinfer.fitting import filter_map, scoring
from jaxinfer.fitting.parameters import (
    Limits,
    Unknowns,
    from_logarithms,
    to_logarithms,
    with_values,
)
from jaxinfer.fitting.scoring import Effort, Optimum
from jaxinfer.fitting.segments import Chunk, Plan
from jaxinfer.fitting.smoothing import Spend, Survey, survey
from jaxinfer.fitting.state_space import StateSpace

MOST_PINNED = 600  # numbers in the first states of all runs

_unpack = jax.jit(Unknowns.unpack)


def first_limits(plan: Plan, x0: np.ndarray) -> Limits:
    """Those of the states at the openings, as far as `MOST_PINNED` allows."""
    openings = plan.data.openings[: MOST_PINNED // x0.size]
    known = np.isin(openings, plan.data.runs)[:, None] & (plan.first is not None)
    mean, spread = plan.first or (x0, 0)
    spread = np.where(known, spread, np.inf)
    reach = np.where(spread > 0, np.inf, 0)
    precision = np.where(spread > 0, spread, np.inf) ** -2.0
    columns = np.broadcast_arrays(mean, mean - reach, mean + reach, mean, precision, False)
    return Limits._make(map(np.ravel, columns))


@dataclass(frozen=True)
class Problem:
    """The vector holds the pinned first states, if any, then the unknowns, and last the slack.

    Attributes:
        share: The weight of the noise's size in exact orbits, as in `evaluation.py`.
        part: How many of the plan's chunks count, or None for all.
        spend: Told of the steps that error control adds to each pass.
    """

    model: StateSpace
    unknowns: Unknowns
    limits: Limits
    plan: Plan
    share: float = 1
    part: int | None = None
    spend: Spend = lambda steps: None

    @property
    def offset(self) -> int:
        """The place in the vector of the first unknown."""
        return self.limits.start.size - self.unknowns.indices.size

    @property
    def own(self) -> slice:
        """The unknowns without the slack, in a vector with or without first states."""
        return slice(-self.unknowns.indices.size, -1)

    @property
    def count(self) -> int:
        """That of the measurements."""
        return int(np.isfinite(self.plan.data.y).sum())

    @cached_property
    def chunks(self) -> list[Chunk]:
        return list(islice(self.plan.chunks(), self.part))

    def planned(self, **changes: Any) -> Self:
        return replace(self, plan=replace(self.plan, **changes))

    def with_slack(self, most: float) -> "Problem":
        high = np.append(self.limits.high[:-1], most)
        return replace(self, limits=self.limits._replace(high=high))

    def pinned(self) -> "Problem":
        """With the state at each opening as an unknown too."""
        first = first_limits(self.plan, self.model.system.x0)
        return replace(self, limits=Limits._make(map(np.append, first, self.limits)))

    def values(self, vector: np.ndarray) -> dict[str, Any]:
        values = _unpack(self.unknowns, vector[self.offset :].astype(self.plan.dtype))
        return {name: np.asarray(values[name]) for name in self.unknowns.arrays.shapes}

    def model_at(self, vector: np.ndarray) -> StateSpace:
        model = jax.tree.map(_as_array, with_values(self.model, self.values(vector)))
        return cast(model, self.plan.dtype)

    def origins(self, vector: np.ndarray) -> np.ndarray:
        return vector[: self.offset].reshape(-1, self.plan.sizes.size)

    def plan_at(self, vector: np.ndarray) -> Plan:
        return replace(self.plan, origins=self.origins(vector)) if self.offset else self.plan

    def survey(self, vector: np.ndarray, spend: Spend | None = None) -> Survey:
        return survey(self.model_at(vector), self.plan, spend)

    def refined(self, vector: np.ndarray) -> tuple["Problem", Survey]:
        """With the steps that the filter needs at this vector, or itself; and the survey there.

        A pass with error control finds them, and the likelihood and its derivatives replay them.
        """
        found = self.survey(vector, self.spend)
        if np.all(found.parts == 1) or not np.isfinite(found.foreseen).all():
            return self, found
        plan = self.plan.refined(found.parts)
        finer = self if plan is self.plan else replace(self, plan=plan)
        return finer, finer.survey(vector)

    def log_likelihood(self, vector: np.ndarray, survey: Survey) -> float:
        return -np.nansum(survey.whitened**2 + np.log(2 * np.pi * survey.spreads**2)) / 2

    def scores(self, vector: np.ndarray, parts: np.ndarray | None = None) -> list[scoring.Score]:
        """Those of parts of the data, without the prior."""
        steps = sum(np.count_nonzero(chunk.steps.h) for chunk in self.chunks)
        self.spend(steps * (1 - self.plan.plain / self.plan.substeps.sum()))
        return filter_map.scores(self.model, self.unknowns, vector, self.chunks, parts)

    def score(self, vector: np.ndarray) -> scoring.Score:
        value, gradient, information, scatter = self.scores(vector)[0]
        # Only rounding gives a slope by a first variable that nothing measured depends on.
        effects = self.origins(np.sqrt(np.diag(information))) * self.plan.sizes
        idle = effects < np.finfo(self.plan.dtype).eps ** 0.6 * effects.max(1, keepdims=True)
        acts = np.append(~idle, np.ones(self.unknowns.indices.size))
        with np.errstate(all="ignore"):
            score = scoring.Score(value, gradient, information, scatter).through(acts)
        return self.with_prior(score, vector)

    def with_prior(self, score: scoring.Score, vectors: np.ndarray) -> scoring.Score:
        away, precision = self.limits.mean - vectors, self.limits.precision
        prior = -(away**2) @ precision / 2, precision * away, *[np.diag(precision)] * 2
        return scoring.Score._make(map(np.add, score, prior))

    def stacked(self, vectors: scoring.Vectors) -> scoring.Score:
        """The `score` of each."""
        return scoring.Score._make(map(np.array, zip(*map(self.score, vectors), strict=True)))

    def heights(self, vectors: scoring.Vectors) -> np.ndarray:
        """The value of each one's `score`, or −∞.

        A filter with one direction is much cheaper, but a stiff one takes too long to compile.
        """
        places = self.unknowns.places[:, : None if self.model.stiff else 1]
        score = replace(self, unknowns=replace(self.unknowns, places=places)).stacked(vectors)
        return np.where(np.isfinite(score.value), score.value, -np.inf)

    @property
    def logarithms(self) -> np.ndarray:
        """None of the vector's entries is one."""
        return np.zeros(self.limits.start.size, bool)

    @property
    def positive(self) -> np.ndarray:
        """The parameters whose bounds keep them above 0. Climbs take their logarithms."""
        limits = self.limits
        return (limits.low > 0) & ~limits.squared & (np.arange(limits.low.size) >= self.offset)

    def climbs(self, starts: scoring.Vectors, effort: Effort, limits: Limits) -> list[Optimum]:
        logs = self.positive

        def evaluate(points: scoring.Vectors) -> scoring.Score:
            vectors = from_logarithms(points, logs)
            return self.stacked(vectors).through(np.where(logs, vectors, 1))

        def linear(found: Optimum) -> Optimum:
            vector = from_logarithms(found.vector, logs).clip(self.limits.low, self.limits.high)
            with np.errstate(all="ignore"):
                score = found.score.through(np.where(logs, 1 / vector, 1))
            return Optimum(vector, score, found.converged)

        points = to_logarithms(starts.clip(limits.low, limits.high), logs)
        limits = limits.with_logarithms(logs)
        return [*map(linear, scoring.maximise(evaluate, points, limits, effort, self.count, logs))]

    def climb(self, vector: np.ndarray, effort: Effort = scoring.THOROUGH) -> Optimum:
        return self.climbs(vector[None], effort, self.limits)[0]


def _as_array(leaf: Any) -> Any:
    return np.asarray(leaf) if isinstance(leaf, np.generic) else leaf
