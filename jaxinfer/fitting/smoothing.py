"""The smoothed states and the innovations of a model, at every sample."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxinfer.filters import Gaussian, lanes
from jaxinfer.fitting.segments import Chunk, Plan
from jaxinfer.fitting.state_space import StateSpace, Steps, Trace
from jaxinfer.integrate.threads import interruptible

States = Float[np.ndarray, "samples variables"]
Measurements = Float[np.ndarray, "samples measured"]


class Survey(NamedTuple):
    """What a pass forwards and a pass backwards show.

    Attributes:
        states, variances: The smoothed state.
        expected, expected_variances: The smoothed measurement, without its noise.
        foreseen: The state as it was predicted before each sample.
        whitened, spreads: Each innovation in standard deviations, and that standard deviation. Both
            are NaN where nothing was measured.
        seam: About how much log-likelihood the segments' filters lose by their late start.
    """

    states: States
    variances: States
    expected: Measurements
    expected_variances: Measurements
    foreseen: States
    whitened: Measurements
    spreads: Measurements
    seam: float


class _Steps(NamedTuple):
    """The arrays of a `Survey`, for each step of some lanes. The spreads are logarithms."""

    states: Array
    variances: Array
    expected: Array
    expected_variances: Array
    foreseen: Array
    whitened: Array
    log_spread: Array


def survey(model: StateSpace, plan: Plan) -> Survey:
    """Filter and smooth. Each filter overruns its segment, to smooth its end and check the next."""
    state, measured = plan.centres.shape, plan.data.y.shape
    found = _Steps(*map(np.empty, (state, state, measured, measured, state, measured, measured)))
    overruns = []
    for chunk in plan.chunks(overrun=True):
        steps, counted = _smoothed(model, chunk), chunk.steps.counted
        for whole, part in zip(found, steps, strict=True):
            whole[chunk.samples[counted]] = part[counted]
        beyond = chunk.samples > np.where(counted, chunk.samples, -1).max(axis=0)
        overruns.append((chunk.samples[beyond], steps.whitened[beyond], steps.log_spread[beyond]))
    with np.errstate(all="ignore"):
        seam = sum(
            np.sum((found.whitened[at] - whitened) ** 2 + (found.log_spread[at] - log_spread) ** 2)
            for at, whitened, log_spread in overruns
        )
        innovations = [found.whitened, np.exp(found.log_spread)]
    whitened, spreads = np.where(np.isnan(plan.data.y), np.nan, innovations)
    return Survey._make([*found[:-2], whitened, spreads, seam / 2])


def _smoothed(model: StateSpace, chunk: Chunk) -> _Steps:
    """In arrays of steps × lanes × numbers."""
    belief, traces, blocks = chunk.start, [], []
    for steps in chunk.blocks():
        belief, trace = _forward(model, belief, steps)
        traces.append(trace)
    later = tuple(lanes.standard(belief))
    for trace in reversed(traces):
        later, block = _backward(later, trace)
        blocks.append(block)
    return jax.tree.map(lambda *parts: np.concatenate(parts).swapaxes(1, 2), *blocks[::-1])


@interruptible
@eqx.filter_jit
def _forward(model: StateSpace, belief: Gaussian, steps: Steps) -> tuple[Gaussian, Trace]:
    return jax.lax.scan(lambda belief, step: model.step(belief, step), belief, steps)


@jax.jit
def _backward(later: lanes.Moments, trace: Trace) -> tuple[lanes.Moments, _Steps]:
    def step(later: lanes.Moments, trace: Trace) -> tuple[lanes.Moments, _Steps]:
        earlier, smoothed = lanes.smooth(later, trace.slope, trace.predicted, trace.updated)

        def mean_and_variances(through: Gaussian) -> tuple[Array, Array]:
            mean, covariance = lanes.carry(through, *smoothed)
            return mean, jnp.diagonal(covariance).T.clip(0)

        moments = *mean_and_variances(trace.predicted), *mean_and_variances(trace.expected)
        return earlier, _Steps(*moments, trace.predicted.mean, trace.whitened, trace.log_spread)

    return jax.lax.scan(step, later, trace, reverse=True)
