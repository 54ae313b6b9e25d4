"""Recordings of a system without noise: one exact orbit for each run, which the engine follows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxinfer.dynamics import System
from jaxinfer.fitting.evaluation import Evaluator, Rows, tolerances
from jaxinfer.fitting.experiments import Experiments, Measurements, Unknown, Values
from jaxinfer.fitting.parameters import Limits, with_values
from jaxinfer.fitting.problem import Problem
from jaxinfer.fitting.scoring import Score, Vectors
from jaxinfer.fitting.segments import Plan
from jaxinfer.fitting.smoothing import Spend, Survey
from jaxinfer.fitting.state_space import StateSpace

PATIENCE = 10


def as_experiments(
    system: System,
    model: StateSpace,
    plan: Plan,
    limits: Limits,
    unpack: Callable[[Array], Mapping[str, Any]],
) -> Experiments:
    """With a condition for each opening, and a row for each entry of the data.

    Args:
        system, model: The user's own system, and the frozen model.
        limits: Of a vector that holds the first states, and then what `unpack` turns into names.
    """
    data, shape = plan.data, (len(plan.data.openings), system.x0.size)
    (samples, channels), offset = data.y.shape, shape[0] * shape[1]
    least = np.finfo(plan.dtype).eps ** 0.4 * np.nanstd(data.y, axis=0) / 2  # Of any noise.
    least = np.where(np.equal(model.noise_families, "normal"), least, 1e-6).astype(plan.dtype)
    errors = np.broadcast_to(1 if data.errors is None else data.errors, data.y.shape)

    def conditions(values: Values) -> dict[str, Array]:
        vector = jnp.stack([*values.values()])
        # A first state that is known needs no tangents.
        x0 = jnp.where(limits.low == limits.high, limits.low.astype(plan.dtype), vector)[:offset]
        named = unpack(vector[offset:])
        varied, names = with_values(model, named), {*named, *(model.per_run or ())}

        def of_run(run: Array, x0: Array) -> dict[str, Array]:
            own = varied.of_run(run).system
            if plan.first is not None and own.initial is not None:  # It follows the parameters.
                x0 += own.initial_state() - plan.first[0].astype(plan.dtype)
            return {n: own.params[n] for n in system.parameters if n in names} | {"x0": x0}

        return jax.vmap(of_run)(data.run_of(data.openings).astype(np.int32), x0.reshape(shape))

    def observe(states: Array, values: Values) -> tuple[Array, Array]:
        varied = with_values(model, unpack(jnp.stack([*values.values()])[offset:]))
        runs = data.run_of(np.arange(samples)).astype(np.int32)
        mean = jax.vmap(lambda run, x: varied.of_run(run).measure(x))(runs, states[::channels])
        variances = varied.variances[None] * (errors**2).astype(plan.dtype)
        return mean.ravel(), jnp.sqrt(jnp.maximum(variances, least[None] ** 2)).ravel()

    rows = Measurements(
        np.repeat(np.cumsum(data.intervals == 0) - 1, channels),
        np.repeat(data.t, channels),
        data.y.ravel(),
        model.noise_families * samples,
        np.resize(0.0 if model.periods is None else model.periods, data.y.size),
    )
    unknowns = {str(i): Unknown(*one) for i, one in enumerate(zip(*limits[:3], strict=True))}
    return Experiments(system, unknowns, conditions, rows, observe, data.t[data.openings])


@dataclass(frozen=True, kw_only=True)
class Orbits(Problem):
    """A problem whose first states are all pinned. Its likelihood is exact.

    Attributes:
        coarse: Whether the steps may be as long as they can be far from an optimum.
    """

    evaluator: Evaluator
    coarse: bool = False

    @classmethod
    def of(cls, problem: Problem, system: System, starts: int) -> "Orbits":
        """`system` is the user's own, since that of the problem is frozen."""
        pinned = problem.with_slack(0).pinned()
        model, unknowns, limits, plan = pinned.model, pinned.unknowns, pinned.limits, pinned.plan
        evaluator = as_experiments(system, model, plan, limits, unknowns.unpack).evaluator(
            plan.dtype
        )
        evaluator.company = max(starts, 2)
        return cls(model, unknowns, limits, plan, evaluator=evaluator)

    @cached_property
    def _comparing(self) -> Evaluator:
        return self.evaluator.comparing(self.plan.data.y.ravel(), self.share)

    @property
    def _tolerance(self) -> float:
        """Splitting the steps means a tolerance at which they are that much shorter."""
        coarse, fine = tolerances(self.plan.dtype)
        finest = 10 * float(np.finfo(self.plan.dtype).eps) ** 0.9
        return coarse if self.coarse else min(max(fine / self.plan.split**5, finest), fine)

    def _rows(self, vector: np.ndarray) -> Rows:
        rows = self._comparing.rows(vector[None], self._tolerance, PATIENCE)
        return jax.tree.map(lambda a: a[0].astype(float), rows)

    def stacked(self, vectors: Vectors) -> Score:
        found = self._comparing.scores(vectors, self._tolerance, PATIENCE)
        return self.with_prior(found, vectors)

    def scores(self, vector: np.ndarray, parts: np.ndarray | None = None) -> list[Score]:
        rows = self._rows(vector)
        parts = np.zeros(len(self.plan.data.t), int) if parts is None else parts
        parts = np.repeat(parts, self.plan.data.y.shape[1])
        with np.errstate(all="ignore"):
            return [rows.summed(parts == part) for part in range(parts.max() + 1)]

    def score(self, vector: np.ndarray) -> Score:
        return self.with_prior(self.scores(vector)[0], vector)

    def survey(self, vector: np.ndarray, spend: Spend | None = None) -> Survey:
        rows, y = self._rows(vector), self.plan.data.y
        states, expected = (
            rows.states[:: y.shape[1], : self.plan.sizes.size],
            rows.mean.reshape(y.shape),
        )
        whitened, spreads = (
            np.where(np.isnan(y), np.nan, a.reshape(y.shape))
            for a in (rows.law.residual, rows.law.spread)
        )
        return Survey(states, 0 * states, expected, 0 * expected, states, whitened, spreads, 0)

    def log_likelihood(self, vector: np.ndarray, survey: Survey) -> float:
        return float(replace(self, share=1).scores(vector)[0].value)

    def early(self, samples: int) -> "Orbits":
        """With only so many samples after each opening."""
        data = self.plan.data
        y = np.where(data.ages[:, None] < samples, data.y, np.nan)
        return self.planned(data=data._replace(y=y))
