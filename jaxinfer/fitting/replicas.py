"""Simulations of a fitted model, measured as its recording was."""

from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxinfer.dynamics.observables import Select
from jaxinfer.dynamics.precision import working_precision
from jaxinfer.fitting.segments import Recordings
from jaxinfer.fitting.state_space import StateSpace
from jaxinfer.inference.diagnostics import checks, replicas
from jaxinfer.inference.diagnostics.checks import Comparison, Diagnostics
from jaxinfer.inference.diagnostics.residuals import Check
from jaxinfer.integrate.ensemble import Ensemble, Schedule
from jaxinfer.numerics.draws import generator

if TYPE_CHECKING:
    from jaxinfer.fitting.result import Fit


def diagnose(fit: "Fit", key: Any) -> Diagnostics:
    fit._posterior("diagnostics")
    data, observe, found = fit._plan.data, fit._model.observe, dict(fit._checks)
    names = data.names or tuple(f"y{i + 1}" for i in range(data.y.shape[1]))
    if isinstance(observe, Select):
        names = tuple(fit.system.names[i] for i in observe.indices)
    with working_precision(None) as dtype:
        states, recorded = np.vstack(jax.tree.leaves(fit.states)), data.y.T[None]
        simulated = replicate(fit._model.frozen(dtype), data, states, generator(key)).mT
    found["bounded"] = Check(True, 1.0, f"in {len(simulated)} simulations as long as the recording")
    if np.isnan(simulated[:, ~np.isnan(recorded[0])]).any():
        found["bounded"] = Check(False, 0.0, "a simulation diverged")
        simulated = simulated * np.nan
    elif (whole := ~np.isnan(data.y).any(axis=1)).sum() >= 20 * checks.BLOCKS:
        found |= checks._simulation_checks(recorded[..., whole], simulated[..., whole], False)
    step = np.median(data.intervals[data.intervals > 0])

    def compare(curve: Any) -> Comparison:
        at, values = curve(recorded, step)
        lost = np.isnan(simulated).all()
        return Comparison(at, values, values * np.nan if lost else curve(simulated, step)[1])

    curves = replicas.quantiles, replicas.autocorrelation, replicas.spectrum
    quantiles, autocorrelation, spectrum = map(compare, curves)
    residuals = dict(zip(names, np.vstack(jax.tree.leaves(fit.residuals)).T, strict=True))
    return Diagnostics(names, found, quantiles, autocorrelation, spectrum, residuals)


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
            {"x0": np.tile(states[first], (replicas.RUNS, 1))},
            data.intervals[samples],
            int(random.integers(2**31)),
            Schedule(start=data.t[first]),
        )
        parts.append(np.asarray(jax.vmap(jax.vmap(own.measure))(x)))
    seen = np.concatenate(parts, axis=1) + 0 * data.y
    noise = np.sqrt(model.variances) * (1 if data.errors is None else data.errors)
    return seen + noise * random.normal(size=seen.shape)
