"""The portable engine's loops for a `Program` whose lanes have a `Memory`.

A ring is too large to be masked at each step, as the other entries are. So each lane goes through
its blocks at its own pace, in rounds that take a step, end a block, or both.
"""

import functools
import math
from dataclasses import replace
from typing import Any, NamedTuple

import equinox.internal as eqxi
import jax
import jax.numpy as jnp
import numpy as np

from jaxinfer.dynamics.precision import is_traced
from jaxinfer.integrate.engines.base import Run
from jaxinfer.integrate.memory import Memory, Past
from jaxinfer.integrate.model import Inputs
from jaxinfer.integrate.observers.base import Entries
from jaxinfer.integrate.program import STIFF, Program
from jaxinfer.integrate.steppers.rosenbrock import Rosenbrock
from jaxinfer.integrate.threads import in_threads, interruptible, launches

_TILE, _TILE_ENTRIES = 16, 1 << 23  # Lanes that run together, and the most in their rings.
_CHUNK, _CHUNK_ROUNDS = 256, 128**3  # Blocks in one loop, and the most rounds if it is reversible.


class _State(NamedTuple):
    """Each array has a leading axis of lanes.

    Attributes:
        table, done: The records of a chunk of blocks, and how many of those have ended.
        fresh: Whether the next block has yet to begin.
    """

    lane: Entries
    past: Past
    table: jax.Array
    done: jax.Array
    fresh: jax.Array


def memory_of(program: Program) -> Any:
    return next((one for one in program.observers if isinstance(one, Memory)), None)


def _choose(chosen: jax.Array, new: Any, old: Any) -> Any:
    return jax.tree.map(lambda a, b: b if a is b else jnp.where(chosen, a, b), new, old)


def _round(program: Program, marks: jax.Array, inputs: Inputs, state: _State) -> _State:
    """For one lane. A mark below zero is padding."""
    memory, (lane, past, table, done, fresh) = memory_of(program), state
    live = done < jnp.sum(marks >= 0, dtype=np.int32)
    inputs, lane, past, longest = memory.recall(program, inputs, lane, past)
    lane = _choose(fresh & live, program.begin(inputs, lane, marks[done]), lane)
    stepped = memory.step(program, inputs, lane, past, longest)
    lane, past = _choose(live & program.running(inputs, lane), stepped, (lane, past))
    lane["h"] = jnp.where(past.full, jnp.nan, lane["h"])
    ended = live & ~program.running(inputs, lane)
    record = program.record(inputs, lane).at[-1].set(past.full.astype(table.dtype))
    table = table.at[jnp.where(ended, done, len(table))].set(record, mode="drop")
    return _State(lane, past, table, done + ended.astype(np.int32), jnp.where(live, ended, fresh))


def _start(program: Program, lanes: Entries) -> _State:
    def one(lane: Entries) -> _State:
        past = memory_of(program).empty(lane, program.reversible)
        table = jnp.zeros((_CHUNK, program.record_size), program.model.dtype)
        return _State(lane, past, table, np.int32(0), np.True_)

    return jax.vmap(one)(lanes)


def _rounds(program: Program, inputs: Inputs, state: _State, marks: Any, quota: Any) -> Any:
    """Until a chunk of blocks or the quota has ended. It gives the state and the quota's rest."""
    advance = jax.vmap(functools.partial(_round, program, marks), (Inputs(None, 0), 0))  # type: ignore[arg-type]

    def going(carry: Any) -> jax.Array:
        return (carry[0].done < jnp.sum(marks >= 0, dtype=np.int32)).any() & (carry[1] > 0)

    loop: Any = jax.lax.while_loop
    if program.reversible:
        loop = functools.partial(eqxi.while_loop, max_steps=_CHUNK_ROUNDS, kind="bounded", base=128)
    return loop(going, lambda carry: (advance(inputs, carry[0]), carry[1] - 1), (state, quota))


_started = jax.jit(_start, static_argnums=0)
_launch = jax.jit(_rounds, static_argnums=0, donate_argnums=2)


def _eagerly(program: Program, inputs: Inputs, lanes: Entries, chunks: np.ndarray) -> Any:
    inputs, state, tables, quotas = (
        jax.device_put(inputs),
        _started(program, lanes),
        [],
        launches(16),
    )
    quota = next(quotas)
    for marks in chunks:
        state = state._replace(done=jax.device_put(np.zeros(state.done.shape, np.int32)))
        while np.array(state.done).min() < (marks >= 0).sum():
            state, left = _launch(program, inputs, state, marks, np.float32(min(quota, 2**24)))
            quota = int(left) or next(quotas)
        tables.append(np.array(state.table))
    return jax.tree.map(np.asarray, state.lane), np.concatenate(tables, axis=1)


@functools.partial(jax.jit, static_argnums=0)
def _traced(program: Program, inputs: Inputs, lanes: Entries, chunks: Any) -> Any:
    def chunk(state: _State, marks: jax.Array) -> tuple[_State, jax.Array]:
        state = state._replace(table=jnp.full_like(state.table, jnp.nan), done=0 * state.done)
        state = _rounds(program, inputs, state, marks, np.float32(np.inf))[0]
        h = jnp.where(state.done < jnp.sum(marks >= 0, dtype=np.int32), jnp.nan, state.lane["h"])
        return state._replace(lane=state.lane | {"h": h}), state.table

    switches = program.strains and not program.reversible
    if switches:  # No host gives stiff lanes their second try.
        lanes = lanes | {"shortest": lanes["span"] / 64}
    state, tables = jax.lax.scan(chunk, _start(program, lanes), chunks)
    found = state.lane, tables.swapaxes(0, 1).reshape(len(state.done), -1, program.record_size)
    if not switches:
        return found
    stiff, implicit = state.lane["strain"] >= STIFF, replace(program, method=Rosenbrock())
    lanes = lanes | {"h": jnp.where(stiff, lanes["h"], jnp.nan)}
    return jax.lax.cond(
        stiff.any(),
        lambda: jax.vmap(_choose)(stiff, _traced(implicit, inputs, lanes, chunks), found),
        lambda: found,
    )


def run(run: Run) -> tuple[Entries, Any]:
    """What `Engine.run` gives."""
    program, dtype, count = run.program.lean, run.program.model.dtype, run.lanes
    xp = jnp if is_traced(run.inputs, run.given) else np
    lanes = {
        name: xp.broadcast_to(xp.asarray(run.given.get(name, 0), dtype), (*shape, count))
        for name, shape in program.shapes.items()
    }
    ring = math.prod(memory_of(program).room(program.reversible))
    tile = int(np.clip(_TILE_ENTRIES // ring, 1, min(_TILE, 1 << (count - 1).bit_length())))
    # A tile is filled up with copies of the last lane.
    columns = np.minimum(np.arange(count + -count % tile), count - 1).reshape(-1, tile)
    tiles = jax.tree.map(lambda a: xp.moveaxis(a, -1, 0)[columns], (run.inputs.own, lanes))
    chunks = np.pad(run.marks, (0, -len(run.marks) % _CHUNK), constant_values=-1).astype(dtype)

    def work(tile: Any) -> Any:
        inputs, way = Inputs(run.inputs.shared, tile[0]), _eagerly if xp is np else _traced
        lanes, table = way(program, inputs, tile[1], chunks.reshape(-1, _CHUNK))
        return {name: lanes[name] for name in run.keep}, table[:, : len(run.marks)]

    if xp is np:
        parts = [jax.tree.map(lambda a, i=i: a[i], tiles) for i in range(len(columns))]
        found = jax.tree.map(lambda *a: np.stack(a), *interruptible(in_threads)(work, parts))
    else:
        found = jax.lax.map(work if len(columns) == 1 else jax.checkpoint(work), tiles)
    return jax.tree.map(
        lambda a: xp.moveaxis(a.reshape(columns.size, *a.shape[2:])[:count], 0, -1), found
    )
