"""A `Program` in plain JAX: on any device, with any solver, and within a trace."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxinfer.dynamics.arrays import Flag, Scalar
from jaxinfer.dynamics.precision import is_traced, varying_alike
from jaxinfer.integrate.engines import recalling, replay
from jaxinfer.integrate.engines.abreast import abreast
from jaxinfer.integrate.engines.base import Kept, Run, Table, across
from jaxinfer.integrate.lane import LaneState
from jaxinfer.integrate.masking import choose
from jaxinfer.integrate.model import Inputs
from jaxinfer.integrate.program import Program
from jaxinfer.integrate.steppers.solvers import Diffrax
from jaxinfer.integrate.threads import (
    cores,
    default_device,
    in_threads,
    interruptible,
    launches,
    made_once,
)

_ACCELERATOR_WIDTH = 1 << 14
# Under JAX 0.10, that pass would remove the barriers of `abreast` before loops are fused.
_ON_CPU = {"xla_cpu_prefer_vector_width": 512, "xla_disable_hlo_passes": "cse_barrier_expander"}
_TILE_ENTRIES = 4096  # Of a CPU tile's lanes, so that a step's arrays stay in cache.
# For lanes of so few numbers, starting a step's loops takes as long as running them for 30 lanes.
_LIGHT, _WIDE_TILE = 100, 128
_TABLE_ENTRIES = 1 << 15  # That one launch may record.

Marks = Float[Array, "blocks"]
Running = Bool[Array, "lanes"]


def _group(program: Program, inputs: Inputs, lanes: LaneState, running: Running) -> LaneState:
    """A group of steps and its tally, for the lanes that are `running`."""

    def step(_: Array, lanes: LaneState) -> LaneState:
        return abreast(program.step, inputs, lanes)

    new = jax.lax.fori_loop(0, program.group, step, lanes)
    return choose(running, abreast(program.tally, inputs, new), lanes)


class _Launch(NamedTuple):
    lanes: LaneState
    table: Table
    done: Int[Array, ""]  # Blocks.
    fresh: Flag  # Whether the next one has yet to begin.
    quota: Scalar  # The groups that are left.


def _launch(
    program: Program,
    inputs: Inputs,
    lanes: LaneState,
    marks: Marks,
    count: Int[Array, ""],
    fresh: Flag,
    quota: Scalar,
) -> _Launch:
    """Up to `count` blocks, within a quota of groups. Paths that have all ended are left NaN."""

    def group(carry: tuple[LaneState, Running, Scalar]) -> tuple[LaneState, Running, Scalar]:
        lanes, running, quota = carry
        lanes = _group(program, inputs, lanes, running)
        return lanes, running & across(program.running, inputs, lanes), quota - 1

    def block(state: _Launch) -> _Launch:
        mark = jnp.full(state.lanes.t.shape, marks[state.done])
        lanes = choose(state.fresh, across(program.begin, inputs, state.lanes, mark), state.lanes)
        start = lanes, across(program.running, inputs, lanes), state.quota
        lanes, running, quota = jax.lax.while_loop(lambda c: c[1].any() & (c[2] > 0), group, start)
        table = state.table.at[state.done].set(across(program.record, inputs, lanes))
        ended = ~running.any()
        done = state.done + ended.astype(np.int32)
        if program.stepwise:
            done = jnp.where(jnp.isnan(lanes.h).all(), count, done)
        return _Launch(lanes, table, done, ended, quota)

    table = jnp.full((len(marks), program.record_size, *lanes.t.shape), jnp.nan, marks.dtype)
    start = varying_alike(_Launch(lanes, table, np.int32(0), fresh, quota))
    return jax.lax.while_loop(lambda state: (state.done < count) & (state.quota > 0), block, start)


@functools.partial(jax.jit, static_argnums=0)
def _whole(
    program: Program, inputs: Inputs, lanes: LaneState, marks: Marks
) -> tuple[LaneState, Table]:
    """All blocks within a trace."""
    inputs, lanes = varying_alike((inputs, lanes))
    return _launch(program, inputs, lanes, marks, len(marks), True, np.float32(np.inf))[:2]


@made_once
def _compiled(program: Program, on_cpu: bool) -> Callable[..., _Launch]:
    return jax.jit(
        functools.partial(_launch, program), compiler_options=_ON_CPU if on_cpu else None
    )


class Portable:
    """On a CPU, a thread per core runs tiles of lanes. An accelerator runs all lanes at once."""

    name = "portable"

    def require(self, program: Program) -> None:
        pass

    @staticmethod
    def _tile(program: Program) -> int:
        if program.alone:
            return 1
        dear = program.method.implicit or isinstance(program.method, Diffrax)
        if program.bulk and program.lane_size <= _LIGHT and not dear:
            return _WIDE_TILE
        lanes = _TILE_ENTRIES // program.lane_size // (32 if dear else 1)
        return 2 ** int(math.log2(min(max(lanes, 1), 64)))

    def width(self, program: Program) -> int:
        on_cpu = default_device().platform == "cpu"
        return cores() * self._tile(program) if on_cpu else _ACCELERATOR_WIDTH

    def run(self, run: Run[Kept]) -> tuple[Kept, Table]:
        tile, run = self._tile(run.program), run._replace(program=run.program.lean)
        if run.program.recalls:
            return recalling.run(run)
        program, lanes = run.program, run.arrays()
        if is_traced(run.inputs, run.given):
            whole = replay.run if program.reversible else _whole
            lanes, table = whole(program, run.inputs, lanes, run.marks.astype(program.model.dtype))
            return run.keep(lanes), table
        # Few tile sizes mean few compilations. A tile is filled up with copies of its last lane.
        if default_device().platform != "cpu":
            tile = max(256, 1 << (run.lanes - 1).bit_length())
        work = functools.partial(self._run_tile, run._replace(given=lanes), tile)
        parts = interruptible(in_threads)(work, range(0, run.lanes, tile))
        return jax.tree.map(lambda *tiles: np.concatenate(tiles, -1)[..., : run.lanes], *parts)

    def _run_tile(self, run: Run[Kept], tile: int, first: int) -> tuple[Kept, Table]:
        program, device, blocks = run.program, default_device(), len(run.marks)
        launch = _compiled(program, device.platform == "cpu")
        columns = np.minimum(np.arange(first, first + tile), run.lanes - 1)
        own, lanes = jax.tree.map(lambda a: a.take(columns, -1), (run.inputs.own, run.given))
        inputs, lanes = jax.device_put((Inputs(run.inputs.shared, own), lanes), device)
        rows = max(_TABLE_ENTRIES // (tile * program.record_size), 1)
        marks = np.pad(run.marks.astype(program.model.dtype), (0, rows))
        # The first launch is short, since nothing is known yet of what a step costs.
        records, done, fresh, quotas = [], 0, np.True_, launches(16)
        quota = next(quotas)
        while done < blocks:
            count = np.int32(min(rows, blocks - done))
            arguments = marks[done : done + rows], count, fresh, np.float32(min(quota, 2**24))
            lanes, *rest = launch(inputs, lanes, *arguments)
            table, more, fresh, left = map(np.asarray, rest)
            records.append(table[:more])
            done += int(more)
            run.report(min(tile, run.lanes - first) / run.lanes * int(more) / blocks)
            quota = int(left) or next(quotas)
        return jax.tree.map(np.asarray, run.keep(lanes)), np.concatenate(records)
