"""Passes through the data: for the likelihood with its derivatives, and for the smoothed states."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinfer.filters import Gaussian, lanes
from jaxinfer.inference.hidden.parameters import Unknowns, with_values
from jaxinfer.inference.hidden.segments import BLOCK, Chunk, Plan
from jaxinfer.inference.hidden.state_space import StateSpace, Steps, Trace
from jaxinfer.integrate.threads import interruptible


class Score(NamedTuple):
    """A log-likelihood but for its constant, and what it says about the unknowns."""

    value: Any
    gradient: Any
    information: Any  # Fisher's
    scatter: Any  # the sum of outer products of each step's gradient


@interruptible
@eqx.filter_jit
def _score_block(
    model: StateSpace, unknowns: Unknowns, vector: Any, state: Any, steps: Steps
) -> tuple[Any, Score]:
    """`state` is a belief, and its derivative by each unknown."""

    def run(vector: Array, belief: Gaussian) -> Any:
        return with_values(model, unknowns.unpack(vector)).innovations(belief, steps)

    along = jax.vmap(lambda *tangents: jax.jvp(run, (vector, state[0]), tangents), 0, (None, 0))
    eye = jnp.eye(vector.size, dtype=vector.dtype)
    (belief, (w, log)), (slopes, (dw, dlog)) = along(eye, state[1])
    w, dw, dlog = w.reshape(1, -1), dw.reshape(vector.size, -1), dlog.reshape(vector.size, -1)
    dmean = dw + w * dlog
    scores = -w * dw - dlog
    information = dmean @ dmean.T + 2 * dlog @ dlog.T
    value = -jnp.sum(w**2) / 2 - jnp.sum(log)
    return (belief, slopes), Score(value, scores.sum(axis=1), information, scores @ scores.T)


def score(
    model: StateSpace, unknowns: Unknowns, vector: np.ndarray, chunks: Iterable[Chunk]
) -> Score:
    """Blocks are summed in float64, whatever the type that they are computed in."""
    sums = []
    for chunk in chunks:
        slopes = jax.tree.map(lambda a: np.zeros((vector.size, *a.shape), a.dtype), chunk.start)
        state, parts = (chunk.start, slopes), []
        for steps in chunk.blocks():
            state, part = _score_block(model, unknowns, vector.astype(steps.h.dtype), state, steps)
            parts.append(part)
        sums.append(_add(parts))
    return _add(sums)


def _add(parts: list[Score]) -> Score:
    with np.errstate(all="ignore"):
        return Score(*(np.sum(field, axis=0, dtype=float) for field in zip(*parts, strict=True)))


@interruptible
@eqx.filter_jit
def log_likelihood(model: StateSpace, chunks: Sequence[tuple[Gaussian, Steps]]) -> Array:
    """Differentiable in both modes. `chunks` are stacked along a first axis, in groups."""

    @jax.checkpoint
    def block(belief: Gaussian, steps: Steps) -> tuple[Gaussian, Array]:
        belief, (whitened, log_spread) = model.innovations(belief, steps)
        terms = (whitened**2 + math.log(2 * math.pi)) / 2 + log_spread
        return belief, -jnp.sum(jnp.where(steps.counted[:, None] & ~jnp.isnan(steps.y), terms, 0))

    def total(chunk: tuple[Gaussian, Steps]) -> Array:
        blocks = jax.tree.map(lambda a: a.reshape(-1, BLOCK, *a.shape[1:]), chunk[1])
        return jax.lax.scan(block, chunk[0], blocks)[1].sum()

    return jnp.stack([jax.lax.map(total, group).sum() for group in chunks]).sum()


class Survey(NamedTuple):
    """For each sample: the smoothed state with its variances, and the innovations.

    `seam` is about how much log-likelihood the segments' filters lose by their late start.
    """

    states: np.ndarray
    variances: np.ndarray
    whitened: np.ndarray
    spreads: np.ndarray
    seam: float


@interruptible
@eqx.filter_jit
def _forward(model: StateSpace, belief: Gaussian, steps: Steps) -> tuple[Gaussian, Trace]:
    return jax.lax.scan(lambda belief, step: model.step(belief, step), belief, steps)


@jax.jit
def _backward(later: tuple[Array, Array], trace: Trace) -> tuple[Any, tuple[Array, Array]]:
    def one(later: tuple[Array, Array], trace: Trace) -> tuple[Any, tuple[Array, Array]]:
        later, (mean, covariance) = lanes.smooth(later, trace.slope, trace.predicted, trace.updated)
        return later, (mean, jnp.diagonal(covariance).T)

    return jax.lax.scan(one, later, trace, reverse=True)


def survey(model: StateSpace, plan: Plan) -> Survey:
    """Filter and smooth. Each filter overruns its segment, to smooth its end and check the next."""
    states, variances = np.empty((2, *plan.centres.shape))
    innovations, overruns = np.empty((2, *plan.data.y.shape)), []
    for chunk in plan.chunks(overrun=True):
        belief, traces, smoothed = chunk.start, [], []
        for steps in chunk.blocks():
            belief, trace = _forward(model, belief, steps)
            traces.append(trace)
        later = tuple(lanes.standard(belief))
        for trace in reversed(traces):
            later, moments = _backward(later, trace)
            smoothed.append(moments)
        counted = chunk.steps.counted
        own = chunk.samples[counted]
        states[own], variances[own] = _by_lane(smoothed[::-1])[:, counted]
        seen = _by_lane([trace[:2] for trace in traces])
        innovations[:, own] = seen[:, counted]
        beyond = chunk.samples > np.where(counted, chunk.samples, -1).max(axis=0)
        overruns.append((chunk.samples[beyond], seen[:, beyond]))
    with np.errstate(all="ignore"):
        seam = sum(np.sum((innovations[:, at] - seen) ** 2) for at, seen in overruns) / 2
        return Survey(
            states, np.maximum(variances, 0), innovations[0], np.exp(innovations[1]), seam
        )


def _by_lane(blocks: Sequence[Sequence[Array]]) -> np.ndarray:
    """Pairs of arrays for each block, as one array: 2 × steps × lanes × variables."""
    return np.concatenate([np.stack(pair) for pair in blocks], axis=1).swapaxes(2, 3)
