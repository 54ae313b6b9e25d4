"""`abc`: populations of parameters that come ever closer to the data (Toni et al. 2009)."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from jax.typing import DTypeLike

from jaxinfer.dynamics import System
from jaxinfer.dynamics.checks import positive, whole
from jaxinfer.dynamics.observables import ObservableLike
from jaxinfer.dynamics.precision import is_traced, working_precision
from jaxinfer.dynamics.progress import Progress
from jaxinfer.dynamics.verbs import public_verb
from jaxinfer.integrate.ensemble import Ensemble
from jaxinfer.integrate.resolution import resolved
from jaxinfer.numerics.draws import generator
from jaxinfer.tuning.bayes import mixture, summaries
from jaxinfer.tuning.bayes.mixture import Mixture
from jaxinfer.tuning.bayes.priors import Prior, as_prior
from jaxinfer.tuning.bayes.result import Generation, Samples
from jaxinfer.tuning.bayes.simulator import Simulator
from jaxinfer.tuning.measurements import Measurements
from jaxinfer.tuning.targets import Regime

_KEPT = 0.3  # The next tolerance is this quantile of a population's distances.
_LEAST_ACCEPTED = 0.01  # Where chance is part of the distance, a lower share ends the run.
_GENERATIONS = 200
_LESSONS = 4000  # The least simulations in a round of learning summaries.


@public_verb
def abc(
    system: System,
    data: Any,
    times: Any = None,
    *,
    prior: Any,
    dt: float | None = None,
    observe: ObservableLike | None = None,
    noise: Any = None,
    summary: Callable[[np.ndarray], Any] | None = None,
    regime: str | None = None,
    tolerance: float | None = None,
    particles: int = 1000,
    simulations: int | None = None,
    key: Any = None,
    solver: Any = None,
    dtype: DTypeLike | None = None,
    engine: str | None = None,
    progress: bool | None = None,
) -> Samples:
    """Sample the parameters whose simulations come close to the data, by ABC-SMC.

    The distance is the root mean square error: in units of `noise` if that is given, or else in
    the data's own unit for one variable, and in standard deviations for several. A noisy system is
    compared by summaries that are learnt from simulations, unless `summary` or `tolerance` is set.

    Args:
        system: A `Flow` or a `Map`, with or without noise. It is at `x0` at time 0.
        data: Samples × variables, with NaN for what is missing; a `Trajectory`, a pandas or xarray
            object; or a list of these, as repeats of one experiment.
        times, dt: When the data were measured, unless they carry their own times.
        prior: For each unknown, and for `"x0"`, a range (low, high) or a frozen SciPy
            distribution. Or a `Design`, or a list of them, for a prior around their solutions.
        observe: What was measured: an observable as in `average`, such as a name. By default
            the data's own names, or else the whole state.
        noise: The standard deviation of the measurement errors, or one for each variable.
        summary: A NumPy function from one data set (samples × variables) to a few numbers, each of
            order 1, which are compared in its place.
        regime: A regime that every sample must have.
        tolerance: The final distance. By default, for a system without noise, the one at which the
            samples spread as a posterior under normal measurement errors would. With a noisy system
            or a summary, the distance falls until fewer than 1% of the simulations meet it.
        particles: The size of each population.
        simulations: The most to spend. By default 2,000 for each particle.
        key, solver, dtype, engine, progress: As in `design`.

    Returns:
        The last full population, also after an interrupt.
    """
    if not isinstance(system, System):
        raise TypeError(f"abc needs a Flow or a Map, not {system!r}")
    if is_traced(system, key):
        raise TypeError("abc runs a loop on the host: call it outside jit, vmap and grad")
    law, measured = as_prior(system, prior), Measurements(data, times, dt, observe)
    measured.observed(system)
    if system.delays:
        points = law.sample(256, np.random.default_rng(0))
        system = resolved(system, law.layout.named(law.flat(points)))
    particles = whole("particles", particles, 10**5, least=10 * (law.layout.size + 1))
    budget = 2000 * particles if simulations is None else whole("simulations", simulations, 10**12)
    tolerance = None if tolerance is None else positive("tolerance", tolerance)
    noise = None if noise is None else measured.per_variable("noise", noise)
    with working_precision(dtype) as chosen:
        ensemble = Ensemble(system, chosen, 1e-6 if chosen == np.float64 else 1e-5, solver)
    regime = None if regime is None else Regime(regime).name
    simulator = Simulator(ensemble, law.layout, measured, noise, summary, regime)
    goal = _goal(simulator, tolerance)
    with Progress("abc", budget) as bar:
        run = _Run(simulator, law, particles, budget, generator(key), bar)
        if system.noise is not None and summary is None and tolerance is None:
            run.learn()
        return run.until(goal)


def _goal(simulator: Simulator, tolerance: float | None) -> Callable[[float], float] | None:
    """The final tolerance, as a function of the least distance so far."""
    if tolerance is not None:
        return lambda least: tolerance
    if not simulator.is_regression:
        return None
    # Points spread evenly over χ² < least χ² + unknowns + 2 have the covariance of the posterior.
    n, size = simulator.layout.size, int(np.isfinite(simulator.data.values).sum())
    if simulator.noise is not None:
        return lambda least: (least**2 + (n + 2) / size) ** 0.5
    if size < n + 3:
        raise ValueError(
            f"{size} measurements are too few to judge both {n} unknowns and their own noise: "
            "give noise= or tolerance="
        )
    # The misfit shows the noise, down to what the integration resolves.
    floor = 100 * simulator.ensemble.tolerance * np.max(simulator.data.spread / simulator.scale)
    return lambda least: max(least * (size / (size - n - 2)) ** 0.5, floor)


class _Population(NamedTuple):
    points: np.ndarray
    distances: np.ndarray
    weights: np.ndarray

    def quantile(self, share: float) -> float:
        return float(
            np.quantile(self.distances, share, weights=self.weights, method="inverted_cdf")
        )


class _Run:
    def __init__(
        self,
        simulator: Simulator,
        prior: Prior,
        particles: int,
        budget: int,
        random: np.random.Generator,
        progress: Progress,
    ) -> None:
        self.simulator, self.prior, self.particles = simulator, prior, particles
        self.budget, self.random, self.progress = budget, random, progress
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

    def until(self, goal: Callable[[float], float] | None) -> Samples:
        population, shortfall = self._generate(None, np.inf), None
        if population is None:
            wanted = f"have the regime {self.simulator.regime!r}" * bool(self.simulator.regime)
            raise ValueError(
                f"too few draws from the prior {wanted or 'can be simulated without diverging'}: "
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

    def _is_done(self, goal: Callable[[float], float] | None, population: _Population) -> bool:
        tolerance = self.generations[-1].tolerance
        if goal is None:
            return self.accepted < _LEAST_ACCEPTED and len(self.generations) > 1

        def is_met() -> bool:
            aim = goal(self.least)
            # A goal that follows the closest fit falls a little whenever a closer one turns up.
            return tolerance <= aim + (0.05 * (aim - self.least) if goal(0) < aim else 0)

        if is_met() and tolerance > goal(0) and not self.scouted:
            self._scout(goal, population)
        return is_met()

    def _scout(self, goal: Callable[[float], float], population: _Population) -> None:
        """Find the closest fit with a small population: a large one may hold nothing near it."""
        size, budget = min(50 * (self.prior.layout.size + 1), self.particles), self.budget // 4
        scout = _Run(self.simulator, self.prior, size, budget, self.random, self.progress)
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
        close = close[self.simulator.admits(flat[close], self.random)]
        self.least = distances[close].min(initial=self.least)
        return points[close], distances[close]
