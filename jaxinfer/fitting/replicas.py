"""Simulations of a fitted model, measured as its recording was."""

from typing import TYPE_CHECKING

import jax
import numpy as np

from jaxinfer.dynamics.observables import Select
from jaxinfer.dynamics.precision import working_precision
from jaxinfer.fitting.segments import Recordings
from jaxinfer.fitting.state_space import StateSpace
from jaxinfer.inference.diagnostics import simulations
from jaxinfer.inference.diagnostics.result import Diagnostics
from jaxinfer.integrate.ensemble import Ensemble, Schedule
from jaxinfer.numerics.draws import generator

if TYPE_CHECKING:
    from jaxinfer.fitting.result import RecordingFit


def diagnose(fit: "RecordingFit", key: int | jax.Array | None) -> Diagnostics:
    fit._posterior("diagnostics")
    data, observe, found = fit._data, fit._model.observe, dict(fit._checks)
    names = data.names or tuple(f"y{i + 1}" for i in range(data.y.shape[1]))
    if isinstance(observe, Select):
        names = tuple(fit.system.names[i] for i in observe.indices)
    with working_precision(None) as dtype:
        states, recorded = np.vstack(jax.tree.leaves(fit.states)), data.y.T[None]
        simulated = replicate(fit._model.frozen(dtype), data, states, generator(key)).mT
    diverged = np.isnan(simulated[:, ~np.isnan(recorded[0])]).any()
    found["bounded"] = simulations.DIVERGED if diverged else simulations.BOUNDED
    whole = ~np.isnan(data.y).any(axis=1)
    if not diverged and whole.sum() >= simulations.FEWEST:
        found |= simulations.simulation_checks(recorded[..., whole], simulated[..., whole], False)
    curves = simulations.comparisons(recorded, None if diverged else simulated, data.usual_interval)
    residuals = dict(zip(names, np.vstack(jax.tree.leaves(fit.residuals)).T, strict=True))
    return Diagnostics(names, found, *curves, residuals)


def replicate(
    model: StateSpace, data: Recordings, states: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """Replicas × samples × measured variables, each run from its own smoothed first state.

    Call it with a frozen model, in its working precision.
    """
    dtype, parts = model.sizes.dtype, []
    for samples in np.split(np.arange(len(data.t)), data.openings[1:]):
        own, first = model.of_run(data.run_of(samples[0])), samples[0]
        x = Ensemble(own.system, dtype, np.finfo(dtype).eps.item() ** 0.6).sample(
            {"x0": np.tile(states[first], (simulations.RUNS, 1))},
            data.intervals[samples],
            int(random.integers(2**31)),
            Schedule(start=data.t[first]),
        )
        parts.append(np.asarray(jax.vmap(jax.vmap(own.measure))(x)))
    return model.with_noise(np.concatenate(parts, axis=1) + 0 * data.y, random, data.errors)
