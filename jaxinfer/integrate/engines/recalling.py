"""The portable engine's loops for a `Program` whose lanes have a `Memory`.

A ring is too large to be masked at each step, as the other entries are. So each lane goes through
its blocks at its own pace, in rounds that take a step, end a block, or both.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import equinox.internal as eqxi
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxinfer.dynamics.arrays import Either, Scalar
from jaxinfer.dynamics.precision import is_traced, varying_alike
from jaxinfer.integrate.engines.base import Kept, Run, Table
from jaxinfer.integrate.lane import LaneState
from jaxinfer.integrate.memory import Memory, Past
from jaxinfer.integrate.model import Inputs
from jaxinfer.integrate.observers.samples import Probe
from jaxinfer.integrate.program import STIFF, STIFF_STEPS, Program
from jaxinfer.integrate.state import Tree, select
from jaxinfer.integrate.steppers.rosenbrock import Rosenbrock
from jaxinfer.integrate.threads import in_threads, interruptible, launches

CHUNK = 256  # Blocks in one loop.
_TILE, _TILE_ENTRIES = 16, 1 << 23  # Lanes that run together, and the most in their rings.

Marks = Float[Array, "blocks"]  # Of a chunk. One below zero is padding.
Chunks = Float[Either, "chunks blocks"]
Records = Float[Either, "lanes blocks record"]


class _Rounds(NamedTuple):
    """In this file the lanes lie along the first axis."""

    lane: LaneState
    past: Past
    table: Records  # Of a chunk of blocks.
    done: Int[Array, "lanes"]  # How many of those have ended.
    fresh: Bool[Array, "lanes"]  # Whether the next one has yet to begin.


def _reversible_loop(
    going: Callable[[Tree], Array], step: Callable[[Tree], Tree], start: Tree
) -> Tree:
    """A while loop with derivatives in both modes, for up to two million rounds."""
    return eqxi.while_loop(going, step, start, max_steps=128**3, kind="bounded", base=128)


def _memory(program: Program) -> Memory:
    return next(observer for observer in program.observers if isinstance(observer, Memory))


def _count(marks: Marks) -> Int[Array, ""]:
    return jnp.sum(marks >= 0, dtype=np.int32)


def _round(program: Program, marks: Marks, inputs: Inputs, state: _Rounds) -> _Rounds:
    """For one lane."""
    memory, (lane, past, table, done, fresh) = _memory(program), state
    live = done < _count(marks)
    inputs, lane, past, longest = memory.recall(program, inputs, lane, past)
    lane = select(fresh & live, program.begin(inputs, lane, marks[done]), lane)
    stepped = memory.step(program, inputs, lane, past, longest)
    lane, past = select(live & program.running(inputs, lane), stepped, (lane, past))
    lane = lane.replace(h=jnp.where(past.full, jnp.nan, lane.h))
    ended = live & ~program.running(inputs, lane)
    record = program.record(inputs, lane).at[-1].set(past.full.astype(table.dtype))
    table = table.at[jnp.where(ended, done, len(table))].set(record, mode="drop")
    return _Rounds(lane, past, table, done + ended.astype(np.int32), jnp.where(live, ended, fresh))


def _start(program: Program, lanes: LaneState) -> _Rounds:
    def one(lane: LaneState) -> _Rounds:
        past = _memory(program).empty(lane, program.reversible)
        table = jnp.zeros((CHUNK, program.record_size), program.model.dtype)
        return _Rounds(lane, past, table, np.int32(0), np.True_)

    return jax.vmap(one)(lanes)


def _rounds(
    program: Program, inputs: Inputs, state: _Rounds, marks: Marks, quota: Scalar
) -> tuple[_Rounds, Scalar]:
    """Until a chunk of blocks or the quota has ended. It gives the state and the quota's rest."""
    advance = jax.vmap(functools.partial(_round, program, marks), (Inputs(None, 0), 0))  # type: ignore[arg-type]

    def going(carry: tuple[_Rounds, Scalar]) -> Array:
        return (carry[0].done < _count(marks)).any() & (carry[1] > 0)

    loop = _reversible_loop if program.reversible else jax.lax.while_loop
    return loop(going, lambda carry: (advance(inputs, carry[0]), carry[1] - 1), (state, quota))


_started = jax.jit(_start, static_argnums=0)
_launch = jax.jit(_rounds, static_argnums=0, donate_argnums=2)


def _eagerly(
    program: Program, inputs: Inputs, lanes: LaneState, chunks: Chunks
) -> tuple[LaneState, Records]:
    inputs, state = jax.device_put(inputs), _started(program, lanes)
    tables, quotas = [], launches(16)
    quota = next(quotas)
    for marks in chunks:
        state = state._replace(done=jax.device_put(np.zeros(state.done.shape, np.int32)))
        while np.array(state.done).min() < (marks >= 0).sum():
            state, left = _launch(program, inputs, state, marks, np.float32(min(quota, 2**24)))
            quota = int(left) or next(quotas)
        tables.append(np.array(state.table))
    return jax.tree.map(np.asarray, state.lane), np.concatenate(tables, axis=1)


@functools.partial(jax.jit, static_argnums=0)
def _traced(
    program: Program, inputs: Inputs, lanes: LaneState, chunks: Chunks
) -> tuple[LaneState, Records]:
    def chunk(state: _Rounds, marks: Marks) -> tuple[_Rounds, Records]:
        state = state._replace(table=jnp.full_like(state.table, jnp.nan), done=0 * state.done)
        state = _rounds(program, inputs, state, marks, np.float32(np.inf))[0]
        h = jnp.where(state.done < _count(marks), jnp.nan, state.lane.h)
        return state._replace(lane=state.lane.replace(h=h)), state.table

    switches = program.strains and not program.reversible
    if switches:  # No host gives stiff lanes their second try, so that is done here.
        lanes = lanes.replace(shortest=lanes.span / STIFF_STEPS)
    inputs, start = varying_alike((inputs, _start(program, lanes)))
    state, tables = jax.lax.scan(chunk, start, chunks)
    found = state.lane, tables.swapaxes(0, 1).reshape(len(state.done), -1, program.record_size)
    if not switches:
        return found
    stiff, implicit = state.lane.strain >= STIFF, replace(program, method=Rosenbrock())
    lanes = lanes.replace(h=jnp.where(stiff, lanes.h, jnp.nan))
    return jax.lax.cond(
        stiff.any(),
        lambda: jax.vmap(select)(stiff, _traced(implicit, inputs, lanes, chunks), found),
        lambda: found,
    )


def run(run: Run[Kept]) -> tuple[Kept, Table]:
    """What `Engine.run` gives."""
    if run.program.reversible:
        given = run.given.replace(observed=(*run.given.observed, None))
        probed = replace(run.program, observers=(*run.program.observers, Probe()))
        run = run._replace(program=probed, given=given)
    program, dtype, count = run.program.lean, run.program.model.dtype, run.lanes
    xp = jnp if is_traced(run.inputs, run.given) else np
    ring = math.prod(_memory(program).room(program.reversible))
    tile = int(np.clip(_TILE_ENTRIES // ring, 1, min(_TILE, 1 << (count - 1).bit_length())))
    # A tile is filled up with copies of the last lane.
    columns = np.minimum(np.arange(count + -count % tile), count - 1).reshape(-1, tile)
    tiles = jax.tree.map(lambda a: xp.moveaxis(a, -1, 0)[columns], (run.inputs.own, run.arrays()))
    chunks = np.pad(run.marks, (0, -len(run.marks) % CHUNK), constant_values=-1).astype(dtype)

    def work(tile: tuple[dict[str, Either], LaneState]) -> tuple[Kept, Records]:
        inputs, way = Inputs(run.inputs.shared, tile[0]), _eagerly if xp is np else _traced
        lanes, table = way(program, inputs, tile[1], chunks.reshape(-1, CHUNK))
        return run.keep(lanes), table[:, : len(run.marks)]

    if xp is np:
        parts = [jax.tree.map(lambda a, i=i: a[i], tiles) for i in range(len(columns))]
        found = jax.tree.map(lambda *a: np.stack(a), *interruptible(in_threads)(work, parts))
    else:
        found = jax.lax.map(work if len(columns) == 1 else jax.checkpoint(work), tiles)
    return jax.tree.map(
        lambda a: xp.moveaxis(a.reshape(columns.size, *a.shape[2:])[:count], 0, -1), found
    )
