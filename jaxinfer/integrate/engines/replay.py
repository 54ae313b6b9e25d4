"""A run with derivatives: its steps are chosen first, and then taken again in a plain `scan`.

The first pass is the `Program`'s own loop, and is never differentiated. It logs the few numbers
that fix each step. The second pass has no error control and no rejected step, so ordinary autodiff
serves in both modes and to any order. It keeps only the state at the start of each chunk of steps,
and skips the chunks that the run did not need.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr
from jax.flatten_util import ravel_pytree
from jax.interpreters import partial_eval
from jaxtyping import Array, Bool, Float, Int, PyTree

from jaxinfer.dynamics import System
from jaxinfer.dynamics.arrays import Scalar, Vector
from jaxinfer.dynamics.operations import bind, evaluate
from jaxinfer.dynamics.precision import is_tracer, varying_alike
from jaxinfer.integrate.engines.base import Result, Table, across
from jaxinfer.integrate.lane import LaneState
from jaxinfer.integrate.model import Inputs
from jaxinfer.integrate.observers.base import Record
from jaxinfer.integrate.observers.samples import Probe
from jaxinfer.integrate.program import Program
from jaxinfer.integrate.state import select
from jaxinfer.integrate.steppers.switching import Hit, blank_hit

MOST_STEPS = 1 << 24
_STEPS, _STEPS_PER_BLOCK = 1 << 14, 4  # The default bound.
_MORE = 16  # The factor by which that grows, where the caller's numbers are known.

Marks = Float[Array, "blocks"]
Row = Float[Array, "logged"]  # The step's length, the block that it ends, and what else it reads.


class _Moving(NamedTuple):
    """The part of a lane that has derivatives."""

    x: Vector
    observed: tuple[PyTree, ...]


class _Retake(NamedTuple):
    """A step as a function of what was logged of it, for one lane."""

    logged: Callable[[LaneState, Hit | None], Float[Array, "others"]]
    step: Callable[[Inputs, _Moving, Scalar, Float[Array, "others"]], _Moving]


class _Log(NamedTuple):
    lanes: LaneState
    rows: Float[Array, "steps logged lanes"]
    starts: Float[Array, "chunks+1 variables lanes"]  # The last takes what is not to be kept.
    count: Int[Array, ""]
    done: Int[Array, "lanes"]  # Blocks.
    fresh: Bool[Array, "lanes"]  # Whether the next one has yet to begin.


def within_bound(
    run: Callable[[int], tuple[Result, Array]], most_steps: int | None, system: System, blocks: int
) -> Result:
    """The result of `run(bound)`, which also gives its lanes' `steps`.

    Where it is known that those ran out, the default bound grows, and the user's own is an error.
    """
    samples = sum(one.count(system.params) for one in system.recorded)  # Steps end on those too.
    bound = most_steps or _STEPS + _STEPS_PER_BLOCK * (blocks + samples)
    while True:
        result, steps = run(bound)
        if is_tracer(steps) or not np.isinf(steps).any():
            return result
        if most_steps or _MORE * bound > MOST_STEPS:
            raise ValueError(
                f"the derivative needs more than {bound:,} steps: raise max_steps, shorten the "
                "run, or for a stiff flow choose an implicit solver"
            )
        bound *= _MORE


@jax.custom_batching.custom_vmap
def _anywhere(flags: Bool[Array, "..."]) -> Bool[Array, ""]:
    """Also across the caller's `vmap`, under which a loop would else copy its log at each step."""
    return flags.any()


_anywhere.def_vmap(lambda size, batched, flags: (_anywhere(flags), False))


def _retake(program: Program) -> _Retake:
    """Of a whole attempt at a step, only what leads to its result is kept, and is logged."""

    def step(inputs: Inputs, moving: _Moving, h: Scalar, lane: LaneState, hit: Hit) -> _Moving:
        size = jax.lax.stop_gradient(jnp.abs(moving.x))  # A solver may ask for units.
        lane = lane.replace(x=moving.x, observed=moving.observed, size=size)
        lane = program.retaken(inputs, lane, h, hit)
        return _Moving(lane.x, lane.observed)

    blank, model = program.blank, program.model
    moving, settings = (
        _Moving(blank.x, blank.observed),
        (blank.replace(observed=None), blank_hit(model)),
    )
    trace = jax.make_jaxpr(step)(model.blank_inputs(), moving, blank.h, *settings)
    always = len(trace.in_avals) - len(jax.tree.leaves(settings))
    forced = [place < always for place in range(len(trace.in_avals))]
    jaxpr, used = partial_eval.dce_jaxpr(trace.jaxpr, [True] * len(trace.out_avals), forced)
    read = list(compress(jax.tree.leaves(settings), used[always:]))
    unravel = ravel_pytree([np.zeros(a.shape, a.dtype) for a in read])[1]

    def logged(lane: LaneState, hit: Hit | None) -> Array:
        entries = compress(jax.tree.leaves((lane.replace(observed=None), hit)), used[always:])
        return ravel_pytree([lane.x[:0], *entries])[0]

    def pruned(inputs: Inputs, state: _Moving, h: Scalar, others: Array) -> _Moving:
        arguments = *jax.tree.leaves((inputs, state, h)), *unravel(others)
        outputs = evaluate(ClosedJaxpr(jaxpr, trace.consts), arguments, bind)
        return jax.tree.structure(state).unflatten(outputs)

    return _Retake(logged, pruned)


def _chosen(
    program: Program, retake: _Retake, chunk: int, inputs: Inputs, lanes: LaneState, marks: Marks
) -> _Log:
    """The first pass. Each round of it takes a step, ends a block, or both."""
    if program.controlled and not program.model.noisy:
        program = replace(program, observers=(*program.observers, Probe()))
        probe = jax.tree.map(lambda _: jnp.zeros_like(lanes.x), program.blank.observed[-1])
        lanes = lanes.replace(observed=(*lanes.observed, probe))
    blocks, chunks = len(marks), -(-program.most_steps // chunk)

    explicit = jax.sharding.get_abstract_mesh().explicit_axes

    def alive(lanes: LaneState, done: Array) -> Array:
        return (done < blocks) & ~jnp.isnan(lanes.h)

    def one(
        inputs: Inputs, lane: LaneState, done: Array, fresh: Array
    ) -> tuple[LaneState, Row, Array]:
        live = alive(lane, done)
        # On an explicit mesh, an array must be sharded as its index is.
        mark = (marks + 0 * done.astype(marks.dtype) if explicit else marks)[done]
        lane = select(fresh & live, program.begin(inputs, lane, mark), lane)
        going = live & program.running(inputs, lane)
        stepped, h, hit = program.attempted(inputs, lane)
        new = select(going, program.tally(inputs, stepped), lane)
        ended = alive(new, done) & ~program.unfinished(new)
        new = new.replace(h=jnp.where(live & ~ended & ~going, jnp.nan, new.h))
        own = jnp.stack([jnp.where(going, h, 0), jnp.where(ended, done, blocks).astype(h.dtype)])
        return new, jnp.concatenate([own, retake.logged(lane, hit)]), ended

    def advance(log: _Log) -> _Log:
        lanes, row, ended = across(one, inputs, log.lanes, log.done, log.fresh)
        place = jnp.where(log.count % chunk == 0, log.count // chunk, chunks)
        rows = jax.lax.dynamic_update_index_in_dim(log.rows, row, log.count, 0)
        starts = jax.lax.dynamic_update_index_in_dim(log.starts, log.lanes.x, place, 0)
        return _Log(lanes, rows, starts, log.count + 1, log.done + ended.astype(np.int32), ended)

    def unfinished(log: _Log) -> Array:
        return _anywhere(alive(log.lanes, log.done)) & (log.count < program.most_steps)

    done, fresh = jnp.zeros(lanes.t.shape, np.int32), jnp.ones(lanes.t.shape, bool)
    width = jax.eval_shape(retake.logged, program.blank, blank_hit(program.model)).size
    rows = jnp.zeros((chunks * chunk, 2 + width, *done.shape), marks.dtype)
    starts = jnp.zeros((chunks + 1, *lanes.x.shape), marks.dtype)
    start = varying_alike(_Log(lanes, rows, starts, np.int32(0), done, fresh), lanes)
    return jax.lax.while_loop(unfinished, advance, start)


@functools.partial(jax.jit, static_argnums=0)
def run(
    program: Program, inputs: Inputs, lanes: LaneState, marks: Marks
) -> tuple[LaneState, Table]:
    """The lanes at their end, and their records. Observers must need no `begin` and no `tally`.

    What a lane did not reach is NaN, and so is its derivative. Its `steps` are infinite if that is
    because it needed more than the program's `most_steps`.
    """
    inputs, lanes, marks = varying_alike((inputs, lanes, marks))
    retake, blocks = _retake(program), len(marks)
    chunk = 2 ** int(math.log2(program.most_steps) / 2)
    log = _chosen(program, retake, chunk, *jax.lax.stop_gradient((inputs, lanes, marks)))
    first = jax.lax.stop_gradient(_Moving(lanes.x, lanes.observed))

    def one(inputs: Inputs, moving: _Moving, row: Row, first: _Moving, first_row: Row) -> _Moving:
        # A lane that waits is stepped where it began, since elsewhere it might give NaN.
        taken = row[0] > 0
        given, others = select(taken, (moving, row[2:]), (first, first_row[2:]))
        return select(taken, retake.step(inputs, given, row[0], others), moving)

    @functools.partial(jax.checkpoint, prevent_cse=False)
    def step(moving: _Moving, row: Array) -> tuple[_Moving, _Moving]:
        moving = across(one, inputs, moving, row, first, log.rows[0])
        return moving, moving

    def record(inputs: Inputs, lane: LaneState, moving: _Moving) -> Record:
        shown = program.at_work(inputs, lane.replace(**moving._asdict())).observers()
        return jnp.concatenate([observer.record(lane) for observer, lane in shown])

    def needed(carry: tuple[_Moving, Table], number: Array) -> tuple[_Moving, Table]:
        (moving, table), rows = carry, jax.lax.dynamic_slice_in_dim(log.rows, number * chunk, chunk)
        # Rounding differs between the passes, and chaos would part them.
        x = log.starts[number] + (moving.x - jax.lax.stop_gradient(moving.x))
        moving, states = jax.lax.scan(step, moving._replace(x=x), rows)
        records = jax.vmap(lambda state: across(record, inputs, lanes, state))(states)
        written = number * chunk + np.arange(chunk, dtype=np.int32) < log.count
        ends = jnp.where(written[:, None], rows[:, 1].astype(np.int32), blocks)
        at = ends, slice(None), np.arange(ends.shape[1], dtype=np.int32)[None]
        return moving, table.at[at].add(records.swapaxes(1, 2), mode="drop")

    @functools.partial(jax.checkpoint, prevent_cse=False)
    def maybe(carry: tuple[_Moving, Table], number: Array) -> tuple[tuple[_Moving, Table], None]:
        return jax.lax.cond(number * chunk < log.count, needed, lambda a, _: a, carry, number), None

    table = jnp.zeros((blocks, program.record_size, *lanes.t.shape), marks.dtype)
    start = varying_alike((_Moving(lanes.x, lanes.observed), table), lanes)
    numbers = np.arange(len(log.starts) - 1, dtype=np.int32)
    moving, table = jax.lax.scan(maybe, start, numbers)[0]

    def unless(reached: Array, value: Array) -> Array:
        """It depends on the whole run where it is NaN, so that its derivative is NaN too."""
        reached, whole_run = (jnp.broadcast_to(a, value.shape) for a in (reached, moving.x.sum(0)))
        return jnp.where(reached, value, whole_run) * jnp.where(reached, 1, jnp.nan)

    whole = log.done == blocks
    ends = jax.tree.map(functools.partial(unless, whole), moving)
    steps = jnp.where(whole | jnp.isnan(log.lanes.h), log.lanes.steps, jnp.inf)
    reached = np.arange(blocks, dtype=np.int32)[:, None, None] < log.done[None, None]
    return log.lanes.replace(**ends._asdict(), steps=steps), unless(reached, table)
