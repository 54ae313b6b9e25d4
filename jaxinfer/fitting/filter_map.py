"""A filter as a map, which the engine runs with its sensitivities, one segment to a lane.

The map's state is the belief, followed by the last innovations. The steps are its recorded input.
"""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxinfer.dynamics import Map, System
from jaxinfer.dynamics.functions import Static
from jaxinfer.dynamics.verbs import chosen_engine
from jaxinfer.filters import Gaussian
from jaxinfer.fitting.parameters import Unknowns, with_values
from jaxinfer.fitting.scoring import Score
from jaxinfer.fitting.segments import CPU_LANES, Chunk
from jaxinfer.fitting.state_space import StateSpace, Steps
from jaxinfer.integrate import engines
from jaxinfer.integrate.engines.base import Run
from jaxinfer.integrate.lane import LaneState
from jaxinfer.integrate.model import Inputs, Model
from jaxinfer.integrate.observers.sensitivities import Sensitivities, SensitivitiesState
from jaxinfer.integrate.program import Program

STRETCH = 512  # Steps of each lane in one run. The input has one length, so that none recompiles.

Innovations = Float[np.ndarray, "2 steps measured lanes"]  # Whitened, and their log-spreads.
Changes = Float[np.ndarray, "directions 2 steps measured lanes"]


def _table(steps: Steps, width: int) -> Float[np.ndarray, "rows columns"]:
    """The steps as the map's input, lane after lane. A map's time needs two numbers in float32."""
    dtype, seen = steps.h.dtype, ~np.isnan(steps.y)
    rest = steps.t - steps.t.astype(dtype).astype(steps.t.dtype)
    columns = [np.stack([steps.t, rest, steps.h, steps.run], axis=1), np.nan_to_num(steps.y)]
    columns = np.concatenate([*columns, seen, steps.errors], axis=1).transpose(2, 0, 1)
    table = np.zeros((width, STRETCH, columns.shape[2]), dtype)
    table[: len(columns), : columns.shape[1]] = columns
    return table.reshape(width * STRETCH, -1)


@functools.lru_cache(maxsize=16)
def _program(
    structure: jax.tree_util.PyTreeDef,
    blanks: tuple[jax.ShapeDtypeStruct, ...],
    indices: tuple[int, ...],
    directions: int,
    width: int,
) -> tuple[Program, System]:
    """For a model and unknowns of this structure, whose arrays become the map's parameters."""
    blank, _ = structure.unflatten(blanks)
    (size,), (measured,), dtype = blank.sizes.shape, blank.variances.shape, blank.sizes.dtype

    def step(n: Array, x: Array, p: dict[str, Array]) -> Array:
        model, unknowns = structure.unflatten([p[f"({i})"] for i in range(len(blanks))])
        model = with_values(model, replace(unknowns, indices=np.array(indices)).unpack(p["vector"]))
        (t, rest, h, run), (y, seen, errors) = p["step"][:4], p["step"][4:].reshape(3, -1)
        if model.per_run:  # A kernel has no indices that vary.
            own = {
                name: jnp.tensordot((np.arange(len(a), dtype=dtype) == run).astype(dtype), a, 1)
                for name, a in model.per_run.items()
            }
            model = replace(model, system=model.system.with_values(own), per_run=None)
        clock = model.system.time_dtype(dtype)
        t = t.astype(clock) + rest.astype(clock)
        one = Steps(t, h, jnp.where(seen > 0, y, jnp.nan), errors, run, run)
        belief = Gaussian(x[:size], x[size : size + size**2].reshape(size, size))
        belief, trace = model.step(*jax.tree.map(lambda a: a[..., None], (belief, one)))
        return jnp.concatenate([a.ravel() for a in (*belief, trace.whitened, trace.log_spread)])

    params = {f"({i})": np.ones(a.shape, dtype) for i, a in enumerate(blanks)}
    inputs = {"step": np.ones((width * STRETCH, 4 + 3 * measured), dtype)}
    x0 = np.ones(size + size**2 + 2 * measured, dtype)
    # The constructor would trace the step once more to check it, and in another precision.
    system = Map(lambda n, x, p: x, x0, params | {"vector": np.ones(len(indices))}, inputs=inputs)
    system = system._with(field=Static(step)).frozen(dtype)
    observer = Sensitivities(directions, ("vector",), 2 * measured)
    return Program(Model.of(system, ["vector"]), (observer,)), system


def _derivatives(
    model: StateSpace, unknowns: Unknowns, vector: np.ndarray, chunk: Chunk, pinned: bool
) -> Iterator[tuple[Innovations, Changes]]:
    """For each stretch of steps: what counts, and its change by each slot and pinned variable.

    All runs share a direction for each slot, so parameters that differ by run cost no more than
    others. The first state takes further lanes, so it needs no compilation of its own.
    """
    (size, lanes), slots, dtype = chunk.start.mean.shape, unknowns.places.shape[1], vector.dtype
    arrays, structure = jax.tree.flatten((model, replace(unknowns, indices=(), places=())))
    blanks = tuple(jax.ShapeDtypeStruct(np.shape(a), dtype) for a in arrays)
    width, count = max(1 << (lanes - 1).bit_length(), CPU_LANES), slots + size * pinned
    program, system = _program(structure, blanks, tuple(unknowns.indices.tolist()), slots, width)
    params = system.params | {f"({i})": np.asarray(a, dtype) for i, a in enumerate(arrays)}

    copies = -(-count // slots)
    seeds = np.eye(copies * slots, slots + program.model.size, dtype=dtype)
    seeds = np.repeat(seeds.reshape(copies, slots, -1).transpose(1, 2, 0), lanes, axis=2)
    directions = np.zeros((slots, vector.size, copies * lanes), dtype)
    directions[:, unknowns.places] = seeds[:, None, :slots]
    tangents, x = seeds[:, slots:], np.zeros((program.model.size, copies * lanes), dtype)
    tangents[:, size:] = 0
    x[: size + size**2] = np.tile(np.vstack([chunk.start.mean, *chunk.start.factor]), copies)
    own = {"vector": np.repeat(vector[:, None], copies * lanes, axis=1)}
    starts = np.tile(np.arange(lanes, dtype=dtype) * STRETCH, copies)
    # A kernel cannot search the records of the system's own inputs.
    engine, runner = "portable" if model.system.recorded else chosen_engine(), None
    for first in range(0, len(chunk.samples), STRETCH):
        steps = Steps(*(array[first : first + STRETCH] for array in chunk.steps))
        shared = jax.tree.leaves(system._with(params=params | {"step": _table(steps, width)}))
        inputs = Inputs(tuple(shared), own)
        observed = SensitivitiesState(
            tangents=tangents, seeds={"vector": directions}, until=np.inf, horizon=1.0
        )
        given = LaneState(x=x, t=starts, h=1.0, span=1.0, cap=np.inf, observed=(observed,))
        run = Run(program, inputs, given, np.ones(len(steps.h)), _ends)
        runner = runner or engines.choose(engine, program, inputs, x)
        (x, tangents), table = runner.run(run)
        table = table.reshape(len(steps.h), slots + 1, 2, -1, copies, lanes).transpose(
            4, 1, 2, 0, 3, 5
        )
        table = np.where(steps.counted[:, None], table, np.zeros((), float))
        yield table[0, 0], np.concatenate(table[:, 1:])[:count]


def _ends(lane: LaneState) -> tuple[Array, Array]:
    return lane.x, lane.observed[0].tangents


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
    for chunk in map(Chunk.used, chunks):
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
                part = parts[chunk.samples[number * STRETCH :][:STRETCH, None]]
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
