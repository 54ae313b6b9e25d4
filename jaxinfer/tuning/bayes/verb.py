"""The verb `abc`: its arguments, and the tolerance at which it ends."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jax.typing import DTypeLike
from numpy.typing import ArrayLike

from jaxinfer.dynamics import System
from jaxinfer.dynamics.arrays import KeyLike
from jaxinfer.dynamics.checks import positive, whole
from jaxinfer.dynamics.inputs import refuse_inputs
from jaxinfer.dynamics.observables import ObservableLike
from jaxinfer.dynamics.precision import is_traced, working_precision
from jaxinfer.dynamics.progress import Progress
from jaxinfer.dynamics.verbs import public_verb
from jaxinfer.integrate.ensemble import Ensemble
from jaxinfer.integrate.resolution import resolved
from jaxinfer.integrate.steppers.solvers import Solver
from jaxinfer.numerics.draws import generator
from jaxinfer.tuning.bayes.populations import Goal, Sampler
from jaxinfer.tuning.bayes.priors import PriorLike, as_prior
from jaxinfer.tuning.bayes.result import Samples
from jaxinfer.tuning.bayes.simulator import Simulator
from jaxinfer.tuning.measurements import Measurements
from jaxinfer.tuning.targets import Regime


@public_verb
def abc(
    system: System,
    data: Any,
    times: ArrayLike | None = None,
    *,
    prior: PriorLike,
    dt: float | None = None,
    observe: ObservableLike | None = None,
    noise: ArrayLike | None = None,
    summary: Callable[[np.ndarray], ArrayLike] | None = None,
    regime: str | None = None,
    tolerance: float | None = None,
    particles: int = 1000,
    simulations: int | None = None,
    key: KeyLike = None,
    solver: Solver = None,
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
    if regime is not None:
        refuse_inputs(system, "abc with regime=")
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
        sampler = Sampler(simulator, law, particles, budget, generator(key), bar)
        if system.noise is not None and summary is None and tolerance is None:
            sampler.learn()
        return sampler.until(goal)


def _goal(simulator: Simulator, tolerance: float | None) -> Goal | None:
    """None where chance is part of the distance, so that no final tolerance follows from it."""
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
