"""Passes of the filters through the data, for the likelihood and its derivatives."""

from collections.abc import Iterable, Iterator
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxinfer.filters import Gaussian
from jaxinfer.fitting.parameters import Unknowns, with_values
from jaxinfer.fitting.scoring import Score
from jaxinfer.fitting.segments import BLOCK, Chunk
from jaxinfer.fitting.state_space import StateSpace, Steps, Trace
from jaxinfer.integrate.threads import interruptible
from jaxinfer.numerics.least_squares import Vector

Beliefs = tuple[Gaussian, Gaussian]  # A belief, and its derivative along each of some directions.


@eqx.filter_jit
def _slopes(
    model: StateSpace,
    unknowns: Unknowns,
    vector: Vector,
    directions: Float[Array, "directions unknowns"],
    state: Beliefs,
    steps: Steps,
) -> tuple[Beliefs, Array, Array]:
    """The state after these steps; whitened innovations and log-spreads; and their derivatives."""

    def run(vector: Array, belief: Gaussian) -> tuple[Gaussian, Array]:
        belief, both = with_values(model, unknowns.unpack(vector)).innovations(belief, steps)
        return belief, jnp.stack(both)

    along = jax.vmap(lambda *tangents: jax.jvp(run, (vector, state[0]), tangents), 0, (None, 0))
    (belief, values), (slopes, changes) = along(directions, state[1])
    return (belief, slopes), values, changes


def _derivatives(
    model: StateSpace, unknowns: Unknowns, vector: Vector, chunk: Chunk, pinned: bool
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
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
    parts: np.ndarray | None = None,
) -> list[Score]:
    """The score of each part of the data. They are summed in float64, whatever the filter's type.

    Args:
        vector: The states at the first openings, if they are pinned, and then the unknowns.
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
                new = _sums(values * within[:, None], changes * within[:, None, None], len(columns))
                sums = [a + b for a, b in zip(sums, new, strict=True)]
        pairs = columns[:, :, None], columns[:, None]
        with np.errstate(all="ignore"):
            total[0] += sums[0]
            for whole, part, at in zip(
                total[1:], sums[1:], [(columns,), pairs, pairs], strict=True
            ):
                np.add.at(whole, (slice(None), *at), part)
    return [Score(v, g[:-1], i[:-1, :-1], s[:-1, :-1]) for v, g, i, s in zip(*total, strict=True)]


def _sums(values: np.ndarray, changes: np.ndarray, groups: int) -> Score:
    """Over one block, for each part, and for all lanes together or for each.

    `w` stands for the whitened innovations, `log` for the log-spreads, and `d` for a derivative.
    """
    w, log = values.reshape(len(values), 2, -1, groups).transpose(1, 0, 3, 2)[..., None, :]
    dw, dlog = changes.reshape(*changes.shape[:3], -1, groups).transpose(2, 0, 4, 1, 3)
    dmean, each = dw + w * dlog, -w * dw - dlog
    information = dmean @ dmean.mT + 2 * dlog @ dlog.mT
    value = -np.sum(w**2 / 2 + log, axis=(1, 2, 3))
    return Score(value, each.sum(axis=-1), information, each @ each.mT)


@interruptible
@eqx.filter_jit
def filtered(model: StateSpace, belief: Gaussian, steps: Steps) -> tuple[Gaussian, Trace]:
    return jax.lax.scan(lambda belief, step: model.step(belief, step), belief, steps)


def value(model: StateSpace, chunks: Iterable[Chunk]) -> float:
    """A score's value alone, or −∞ if the filter diverges."""
    total = 0.0
    for chunk in chunks:
        belief = chunk.start
        for steps in chunk.blocks():
            belief, trace = filtered(model, belief, steps)
            w, log = (np.asarray(a, float) for a in trace[:2])
            with np.errstate(all="ignore"):
                total -= np.sum(w**2 / 2 + log, where=steps.counted[:, None])
    return total if np.isfinite(total) else -np.inf
