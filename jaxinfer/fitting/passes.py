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
from jaxinfer.fitting.parameters import Unknowns, with_values
from jaxinfer.fitting.segments import BLOCK, Chunk, Plan
from jaxinfer.fitting.state_space import StateSpace, Steps, Trace
from jaxinfer.integrate.threads import interruptible


class Score(NamedTuple):
    """A log-likelihood but for its constant, and what it says about the unknowns."""

    value: Any
    gradient: Any
    information: Any  # Fisher's
    scatter: Any  # the sum of outer products of each step's gradient


@eqx.filter_jit
def _slopes(
    model: StateSpace, unknowns: Unknowns, vector: Any, directions: Any, state: Any, steps: Steps
) -> tuple[Any, Array, Array]:
    """Whitened innovations and log-spreads, and their derivatives along some directions.

    `state` is a belief, and its derivative along each of them. It comes back moved on.
    """

    def run(vector: Array, belief: Gaussian) -> Any:
        belief, both = with_values(model, unknowns.unpack(vector)).innovations(belief, steps)
        return belief, jnp.stack(both)

    along = jax.vmap(lambda *tangents: jax.jvp(run, (vector, state[0]), tangents), 0, (None, 0))
    (belief, values), (slopes, changes) = along(directions, state[1])
    return (belief, slopes), values, changes


def _derivatives(
    model: StateSpace, unknowns: Unknowns, vector: Any, chunk: Chunk, pinned: bool
) -> Any:
    """For each block: what `_slopes` gives for each slot and, if `pinned`, each first variable.

    All runs share a direction for each slot, so parameters that differ by run cost no more than
    others. The first state takes further calls, so it needs no compilation of its own.
    """
    (variables, width), slots = chunk.start.mean.shape, unknowns.places.shape[1]
    count = slots + variables * pinned
    seeds = np.eye(-(-count // slots) * slots, slots + variables, dtype=vector.dtype)
    directions = np.zeros((len(seeds), vector.size), vector.dtype)
    directions[:, unknowns.places] = seeds[:, None, :slots]
    means = np.repeat(seeds[:, slots:, None], width, 2)
    factors = np.zeros((slots, variables, variables, width), vector.dtype)
    batches = directions.reshape(-1, slots, vector.size)
    states = [(chunk.start, Gaussian(part, factors)) for part in np.split(means, len(batches))]
    for steps in chunk.blocks():
        calls = zip(batches, states, strict=True)
        found = [_interruptible_slopes(model, unknowns, vector, *call, steps) for call in calls]
        states, values, changes = map(list, zip(*found, strict=True))
        yield np.asarray(values[0], float), np.concatenate(changes, dtype=float)[:count]


_interruptible_slopes = interruptible(_slopes)


def scores(
    model: StateSpace,
    unknowns: Unknowns,
    vector: np.ndarray,
    chunks: Iterable[Chunk],
    share: float = 1,
    parts: np.ndarray | None = None,
) -> list[Score]:
    """The score of each part of the data. They are summed in float64, whatever the filter's type.

    Args:
        vector: The states at the first openings, if they are pinned, and then the unknowns.
        share: The weight of the log-spreads: the share of the measurements that is left to tell
            the size of the noise, once the unknowns are fitted.
        parts: The part that each sample belongs to. By default there is one.
    """
    size, variables, dtype = vector.size, model.sizes.size, model.sizes.dtype
    origins, own = np.split(vector, [size - unknowns.indices.size])
    origins, count = origins.reshape(-1, variables), 1 if parts is None else parts.max() + 1
    # One more entry takes the derivatives by first states that are not pinned.
    total = [np.zeros((count, *[size + 1] * rank)) for rank in (0, 1, 2, 2)]
    for chunk in chunks:
        pinned = chunk.opens < len(origins)
        columns = origins.size + unknowns.places[chunk.steps.run[0] % len(unknowns.places)]
        if pinned.any():
            first = chunk.opens[:, None] * variables + np.arange(variables)
            columns = np.hstack([columns, np.where(pinned[:, None], first, size)])
        columns = columns[:1] if np.all(columns == columns[0]) else columns
        blocks = _derivatives(
            model, unknowns, own.astype(dtype), chunk.pinned(origins), pinned.any()
        )
        sums: list[Any] = [0.0] * 4
        for number, (values, changes) in enumerate(blocks):
            within: Any = np.ones((1, 1, 1, 1))
            if parts is not None:
                part = parts[chunk.samples[number * BLOCK :][:BLOCK, None]]
                within = np.equal.outer(np.arange(count), part)
            with np.errstate(all="ignore"):
                new = _sums(
                    values * within[:, None], changes * within[:, None, None], len(columns), share
                )
                sums = [a + b for a, b in zip(sums, new, strict=True)]
        pairs = columns[:, :, None], columns[:, None]
        with np.errstate(all="ignore"):
            total[0] += sums[0]
            for whole, part, at in zip(
                total[1:], sums[1:], [(columns,), pairs, pairs], strict=True
            ):
                np.add.at(whole, (slice(None), *at), part)
    return [Score(v, g[:-1], i[:-1, :-1], s[:-1, :-1]) for v, g, i, s in zip(*total, strict=True)]


def _sums(values: np.ndarray, changes: np.ndarray, groups: int, share: float) -> Score:
    """Over one block, for each part, and for all lanes together or for each."""
    w, log = values.reshape(len(values), 2, -1, groups).transpose(1, 0, 3, 2)[..., None, :]
    dw, dlog = changes.reshape(*changes.shape[:3], -1, groups).transpose(2, 0, 4, 1, 3)
    dmean, each = dw + w * dlog, -w * dw - share * dlog
    information = dmean @ dmean.mT + 2 * share * dlog @ dlog.mT
    value = -np.sum(w**2 / 2 + share * log, axis=(1, 2, 3))
    return Score(value, each.sum(axis=-1), information, each @ each.mT)


@interruptible
@eqx.filter_jit
def _forward(model: StateSpace, belief: Gaussian, steps: Steps) -> tuple[Gaussian, Trace]:
    return jax.lax.scan(lambda belief, step: model.step(belief, step), belief, steps)


def value(model: StateSpace, chunks: Iterable[Chunk], share: float) -> float:
    """A score's value alone, or −∞ if the filter diverges."""
    total = 0.0
    for chunk in chunks:
        belief = chunk.start
        for steps in chunk.blocks():
            belief, trace = _forward(model, belief, steps)
            w, log = (np.asarray(a, float) for a in trace[:2])
            with np.errstate(all="ignore"):
                total -= np.sum(w**2 / 2 + share * log, where=steps.counted[:, None])
    return total if np.isfinite(total) else -np.inf


@interruptible
@eqx.filter_jit
def log_likelihood(model: StateSpace, groups: Sequence[Any]) -> Array:
    """Differentiable in both modes.

    Each of `groups` holds chunks stacked along a first axis: their beliefs, their steps and, if
    their first states are pinned, the prior of those. These are then fitted anew.
    """

    @jax.checkpoint
    def block(belief: Gaussian, steps: Steps) -> tuple[Gaussian, Array]:
        belief, (whitened, log_spread) = model.innovations(belief, steps)
        terms = (whitened**2 + math.log(2 * math.pi)) / 2 + log_spread
        return belief, -jnp.sum(jnp.where(steps.counted[:, None] & ~jnp.isnan(steps.y), terms, 0))

    def total(chunk: tuple[Gaussian, Steps, Any]) -> Array:
        belief, steps, prior = chunk
        belief, cost = (belief, 0) if prior is None else _refitted(model, belief, steps, *prior)
        blocks = jax.tree.map(lambda a: a.reshape(-1, BLOCK, *a.shape[1:]), steps)
        return jax.lax.scan(block, belief, blocks)[1].sum() - cost

    return jnp.stack([jax.lax.map(total, group).sum() for group in groups]).sum()


def _refitted(
    model: StateSpace, belief: Gaussian, steps: Steps, centre: Array, spread: Array
) -> tuple[Gaussian, Array]:
    """The first states that suit `model` best, and what their normal prior charges for them."""
    import optimistix  # slow to import

    def misses(z: Array, model: StateSpace) -> tuple[Array, Array]:
        return model.innovations(Gaussian(centre + spread * z, belief.factor), steps)[1][0], z

    tolerance = np.finfo(centre.dtype).eps.item() ** 0.5
    start = (belief.mean - centre) / jnp.where(spread > 0, spread, 1)
    solver: Any = optimistix.LevenbergMarquardt(tolerance, tolerance / 1e3)
    z = optimistix.least_squares(misses, solver, start, model, max_steps=64, throw=False).value
    return Gaussian(centre + spread * z, belief.factor), jnp.sum(z**2) / 2


class Survey(NamedTuple):
    """For each sample: the smoothed state and measurement with their variances, and innovations.

    `foreseen` is the state as it was predicted before each sample. `seam` is about how much
    log-likelihood the segments' filters lose by their late start.
    """

    states: np.ndarray
    variances: np.ndarray
    expected: np.ndarray
    expected_variances: np.ndarray
    foreseen: np.ndarray
    whitened: np.ndarray  # NaN where nothing was measured
    spreads: np.ndarray
    seam: float


@jax.jit
def _backward(later: tuple[Array, Array], trace: Trace) -> tuple[Any, tuple[Array, ...]]:
    def one(later: tuple[Array, Array], trace: Trace) -> tuple[Any, tuple[Array, ...]]:
        earlier, smoothed = lanes.smooth(later, trace.slope, trace.predicted, trace.updated)
        both = (lanes.carry(through, *smoothed) for through in (trace.predicted, trace.expected))
        return earlier, tuple(a for m, c in both for a in (m, jnp.diagonal(c).T.clip(0)))

    return jax.lax.scan(one, later, trace, reverse=True)


def survey(model: StateSpace, plan: Plan) -> Survey:
    """Filter and smooth. Each filter overruns its segment, to smooth its end and check the next."""
    state, measured = plan.centres.shape, plan.data.y.shape
    found = [
        np.empty(shape) for shape in (state, state, measured, measured, state, *[measured] * 2)
    ]
    overruns = []
    for chunk in plan.chunks(overrun=True):
        belief, traces, blocks = chunk.start, [], []
        for steps in chunk.blocks():
            belief, trace = _forward(model, belief, steps)
            traces.append(trace)
        later = tuple(lanes.standard(belief))
        for trace in reversed(traces):
            later, moments = _backward(later, trace)
            blocks.append((*moments, trace.predicted.mean, *trace[:2]))
        arrays = [np.concatenate(a).swapaxes(1, 2) for a in zip(*blocks[::-1], strict=True)]
        counted = chunk.steps.counted
        for whole, array in zip(found, arrays, strict=True):
            whole[chunk.samples[counted]] = array[counted]
        beyond = chunk.samples > np.where(counted, chunk.samples, -1).max(axis=0)
        overruns += [(found[i], chunk.samples[beyond], arrays[i][beyond]) for i in (-2, -1)]
    with np.errstate(all="ignore"):
        seam = sum(np.sum((whole[at] - seen) ** 2) for whole, at, seen in overruns) / 2
        found[-2:] = np.where(np.isnan(plan.data.y), np.nan, [found[-2], np.exp(found[-1])])
        return Survey._make([*found, seam])
