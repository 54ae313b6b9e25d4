"""The smoothed states and the innovations of a model, at every sample."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxinfer.filters import Gaussian, lanes
from jaxinfer.fitting.segments import Chunk, Plan
from jaxinfer.fitting.state_space import MOST_PARTS, StateSpace, Steps, Trace
from jaxinfer.integrate.threads import interruptible

_REPLAYS = 32  # A step that is added counts so often at once, since every climb will replay it.

States = Float[np.ndarray, "samples variables"]
Measurements = Float[np.ndarray, "samples measured"]
Spend = Callable[[float], None]  # It is told of steps that error control adds, and may raise.


class Survey(NamedTuple):
    """What a pass forwards and a pass backwards show.

    Attributes:
        states, variances: The smoothed state.
        expected, expected_variances: The smoothed measurement, without its noise.
        foreseen: The state as it was predicted before each sample.
        whitened, spreads: Each innovation in standard deviations, and that standard deviation. Both
            are NaN where nothing was measured.
        seam: About how much log-likelihood the segments' filters lose by their late start.
        parts: Into how many the steps towards each sample or knot were divided. The smoother is
            only right where none was.
    """

    states: States
    variances: States
    expected: Measurements
    expected_variances: Measurements
    foreseen: States
    whitened: Measurements
    spreads: Measurements
    seam: float
    parts: Any = 1


def survey(model: StateSpace, plan: Plan, spend: Spend | None = None) -> Survey:
    """Filter and smooth, with error control if there is anything to `spend`.

    Each filter overruns its segment, to smooth its end and check the next.
    """
    state, measured = plan.centres.shape, plan.data.y.shape
    found = [*map(np.empty, (state, state, measured, measured, state, measured, measured))]
    overruns, parts = [], np.ones_like(plan.substeps)
    for chunk in plan.chunks(overrun=True):
        (*steps, divided), counted = _smoothed(model, chunk, spend), chunk.steps.counted
        np.maximum.at(parts, chunk.rows, divided[..., 0].astype(int))
        for whole, part in zip(found, steps, strict=True):
            whole[chunk.samples[counted]] = part[counted]
        beyond = chunk.samples > np.where(counted, chunk.samples, -1).max(axis=0)
        overruns.append((chunk.samples[beyond], np.array(steps[-2:])[:, beyond]))
    with np.errstate(all="ignore"):
        innovations = np.array(found[-2:])
        seam = sum(np.sum((innovations[:, at] - own) ** 2) for at, own in overruns) / 2
        innovations[1] = np.exp(innovations[1])
    return Survey._make(
        [*found[:-2], *np.where(np.isnan(plan.data.y), np.nan, innovations), seam, parts]
    )


def _smoothed(model: StateSpace, chunk: Chunk, spend: Spend | None) -> Sequence[np.ndarray]:
    """What `_backward` gives, in arrays of steps × lanes × numbers."""
    belief, traces, blocks = chunk.start, [], []
    most_parts = np.array(MOST_PARTS if spend else 1, chunk.steps.h.dtype)
    for steps in chunk.blocks():
        belief, trace = _forward(model, belief, steps, most_parts)
        traces.append(trace)
        if spend:
            spend(_REPLAYS * float(np.sum(np.asarray(trace.parts) - 1)))
    later = tuple(lanes.standard(belief))
    for trace in reversed(traces):
        later, block = _backward(later, trace)
        blocks.append(block)
    return jax.tree.map(lambda *parts: np.concatenate(parts).swapaxes(1, 2), *blocks[::-1])


@interruptible
@eqx.filter_jit
def _forward(
    model: StateSpace, belief: Gaussian, steps: Steps, most_parts: Array
) -> tuple[Gaussian, Trace]:
    return jax.lax.scan(lambda b, step: model.step_in_parts(b, step, most_parts), belief, steps)


@jax.jit
def _backward(later: lanes.Moments, trace: Trace) -> tuple[lanes.Moments, Sequence[Array]]:
    """The arrays of a `Survey` for each step, with the logarithms of the spreads."""

    def step(later: lanes.Moments, trace: Trace) -> tuple[lanes.Moments, Sequence[Array]]:
        earlier, smoothed = lanes.smooth(later, trace.slope, trace.predicted, trace.updated)

        def mean_and_variances(through: Gaussian) -> tuple[Array, Array]:
            mean, covariance = lanes.carry(through, *smoothed)
            return mean, jnp.diagonal(covariance).T.clip(0)

        moments = *mean_and_variances(trace.predicted), *mean_and_variances(trace.expected)
        forwards = trace.predicted.mean, trace.whitened, trace.log_spread, trace.parts[None]
        return earlier, moments + forwards

    return jax.lax.scan(step, later, trace, reverse=True)
