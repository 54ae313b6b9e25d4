"""Populations of parameters that come ever closer to the data (Toni et al. 2009)."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxinfer.dynamics.progress import Progress
from jaxinfer.tuning.bayes import mixture, summaries
from jaxinfer.tuning.bayes.mixture import Mixture
from jaxinfer.tuning.bayes.priors import Prior
from jaxinfer.tuning.bayes.result import Generation, Samples
from jaxinfer.tuning.bayes.simulator import Simulator

if TYPE_CHECKING:
    pass

_KEPT = 0.3  # The next tolerance is this quantile of a population's distances.
_LEAST_ACCEPTED = 0.01  # Where chance is part of the distance, a lower share ends the run.
_GENERATIONS = 200
_LESSONS = 4000  # The least simulations in a round of learning summaries.

Goal = Callable[[float], float]  # The final tolerance, for the least distance seen so far.


class _Population(NamedTuple):
    points: Float[np.ndarray, "particles unknowns"]
    distances: Float[np.ndarray, " particles"]
    weights: Float[np.ndarray, " particles"]

    def quantile(self, share: float) -> float:
        return float(
            np.quantile(self.distances, share, weights=self.weights, method="inverted_cdf")
        )


class Sampler:
    """It makes each population from the last.

    Attributes:
        budget: The simulations that are left.
        thorough: Whether members near a bifurcation are run until their regime is known.
        least: The least distance seen so far.
        accepted: The share of the last population's simulations that were kept.
    """

    def __init__(
        self,
        simulator: Simulator,
        prior: Prior,
        particles: int,
        budget: int,
        random: np.random.Generator,
        progress: Progress,
        thorough: bool = True,
    ) -> None:
        self.simulator, self.prior, self.particles = simulator, prior, particles
        self.budget, self.random, self.progress = budget, random, progress
        self.thorough = thorough
        self.generations: list[Generation] = []
        self.least, self.accepted, self.scouted = np.inf, 1.0, False

    def learn(self) -> None:
        """Learn summaries from the prior, and then again from ever nearer to the data."""
        simulator, data = self.simulator, self.simulator.data
        source: Prior | Mixture = self.prior
        aim = summaries.features(data.values[None], data)
        size = min(max(_LESSONS, 40 * aim.size), self.budget // 8)
        found, points = aim[:0], np.empty((0, self.prior.layout.size))
        for _ in range(4):
            drawn = source.sample(size, self.random)
            drawn = drawn[self.prior.allows(drawn)]
            older = len(points)
            for part in np.split(drawn, range(simulator.batch, len(drawn), simulator.batch)):
                seen = simulator.simulate(self.prior.flat(part), self.random)
                whole = ~np.isnan(seen).any(axis=(1, 2))
                found = np.vstack([found, summaries.features(seen[whole], data)])
                points = np.vstack([points, part[whole]])
            self.budget -= size
            self.progress.advance(size, note="learning summaries")
            if len(points) - older < 2 * aim.size + 10 * points.shape[1]:
                break
            # A tenth of the earlier simulations keeps the summaries from confusing far with near.
            used = np.r_[0:older:10, older : len(points)]
            learnt = summaries.learn(found[used], points[used])
            self.simulator = replace(simulator, learnt=learnt)
            misses = np.linalg.norm((found - aim) @ learnt, axis=1)
            near = points[np.argsort(misses)[: max(size // 20, 10 * points.shape[1])]]
            source = mixture.normal(near, np.full(len(near), 1 / len(near)), 1.5)
        if self.simulator.learnt is None:
            raise ValueError(
                "too few simulations to learn summaries of a noisy system from: narrow the prior "
                "if they diverge, raise simulations=, or give summary="
            )

    def until(self, goal: Goal | None) -> Samples:
        population, shortfall = self._generate(None, np.inf), None
        if population is None:
            regime = self.simulator.regime
            wanted = (
                f"have the regime {regime!r}" if regime else "can be simulated without diverging"
            )
            raise ValueError(
                f"too few draws from the prior {wanted}: "
                "narrow it, or make it from the results of design"
            )
        try:
            while not self._is_done(goal, population):
                bound = population.quantile(_KEPT)
                if bound >= self.generations[-1].tolerance or len(self.generations) > _GENERATIONS:
                    shortfall = None if goal is None else "the distances have stopped falling"
                    break
                bound = max(bound, goal(self.least) if goal else 0)
                following = self._generate(self._proposal(population, bound), bound)
                if following is None:
                    shortfall = "the simulations were spent, or the data cannot be met so closely"
                    break
                population = following
        except KeyboardInterrupt:
            shortfall = "the run was interrupted"
        flat, (_, distances, weights) = self.prior.flat(population.points), population
        return Samples(flat, weights, distances, tuple(self.generations), shortfall, self.simulator)

    def _is_done(self, goal: Goal | None, population: _Population) -> bool:
        tolerance = self.generations[-1].tolerance
        if goal is None:
            return self.accepted < _LEAST_ACCEPTED and len(self.generations) > 1

        def is_met() -> bool:
            aim = goal(self.least)
            # A goal that follows the closest fit falls a little whenever a closer one turns up.
            return tolerance <= aim + (0.05 * (aim - self.least) if goal(0) < aim else 0)

        # A goal that depends on the closest fit is trusted only once that has been looked for.
        if is_met() and tolerance > goal(0) and not self.scouted:
            self._scout(goal, population)
        return is_met()

    def _scout(self, goal: Goal, population: _Population) -> None:
        """Find the closest fit with a small population: a large one may hold nothing near it."""
        size, budget = min(50 * (self.prior.layout.size + 1), self.particles), self.budget // 4
        # The closest fit often lies at a bifurcation, where a regime takes longest to decide. The
        # scout's points are no samples, so it may drop the slowest without biasing the posterior.
        scout = Sampler(
            self.simulator, self.prior, size, budget, self.random, self.progress, thorough=False
        )
        scout.least, self.scouted = self.least, True
        for _ in range(_GENERATIONS):
            bound, aim = population.quantile(_KEPT), goal(scout.least)
            if bound - scout.least <= 0.02 * (aim - scout.least) or aim <= goal(0):
                break
            if (closer := scout._generate(scout._proposal(population, bound), bound)) is None:
                break
            population = closer
        self.least, spent, last = scout.least, budget - scout.budget, self.generations[-1]
        self.budget -= spent
        self.generations[-1] = last._replace(simulations=last.simulations + spent)

    def _proposal(self, population: _Population, bound: float) -> Mixture:
        """Kernels on the particles that already meet the new bound, or on the closest ones."""
        enough = max(4 * (self.prior.layout.size + 1), self.particles // 5)
        inside = population.distances <= max(bound, np.sort(population.distances)[enough])
        points, weights = population.points[inside], population.weights[inside]
        weights = weights / weights.sum()
        # The wide parts bound the importance weights in the tails.
        near, wide = (
            mixture.kernels(points, weights, self.random),
            mixture.normal(points, weights, 2),
        )
        if self.simulator.is_regression:
            return mixture.mixed((0.95, near), (0.05, wide))
        # By chance, points far towards the prior are accepted too, rarely and with large weights.
        draws = self.prior.sample(self.particles, self.random)
        broad = mixture.normal(draws, np.full(len(draws), 1 / len(draws)))
        # The proposal with the most even weights lies halfway between the prior and the posterior.
        halfway = mixture.halfway(mixture.normal(population.points, population.weights), broad)
        return mixture.mixed((0.1, near), (0.05, wide), (0.35, halfway), (0.5, broad))

    def _generate(self, kernels: Mixture | None, bound: float) -> _Population | None:
        """A population within `bound`, from these kernels or from the prior; None if too dear."""
        source, parts, found, spent = kernels or self.prior, [], 0, 0
        budget = self.budget if kernels else min(self.budget, 200 * self.particles)
        while found < self.particles:
            if spent >= budget:
                self.budget -= spent
                return None
            rate = (found + 1) / (spent + 1 / self.accepted)
            size = int(min(1.1 * (self.particles - found) / rate + 32, 16 * self.particles))
            points = source.sample(min(size, self.simulator.batch, budget - spent), self.random)
            spent += len(points)
            self.progress.advance(len(points), note=f"tolerance {bound:.4g}")
            points = points[self.prior.allows(points)]
            if len(points):
                parts.append(self._accepted(points, bound))
                found += len(parts[-1][0])
        points, distances = (np.concatenate(a)[: self.particles] for a in zip(*parts, strict=True))
        logs = np.zeros(len(points))
        if kernels:
            logs = self.prior.log_density(points) - kernels.log_density(points)
        weights = np.exp(logs - logs.max())
        weights /= weights.sum()
        self.budget, self.accepted = self.budget - spent, found / spent
        self.generations.append(Generation(float(bound), spent, float(1 / np.sum(weights**2))))
        return _Population(points, distances, weights)

    def _accepted(self, points: np.ndarray, bound: float) -> tuple[np.ndarray, np.ndarray]:
        flat = self.prior.flat(points)
        distances = self.simulator.distances(flat, self.random)
        close = np.flatnonzero((distances <= bound) & np.isfinite(distances))
        close = close[self.simulator.admits(flat[close], self.random, self.thorough)]
        self.least = distances[close].min(initial=self.least)
        return points[close], distances[close]
