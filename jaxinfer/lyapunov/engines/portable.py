"""A `Program` in plain JAX: on any device, with any solver, and inside the caller's `jit`."""

import functools
import math
import threading
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxinfer.dynamics.precision import is_traced, working_precision
from jaxinfer.lyapunov.engines.threads import cores, in_threads
from jaxinfer.lyapunov.model import Inputs
from jaxinfer.lyapunov.program import GROUP, Lane, Program, Report

_ACCELERATOR_WIDTH = 1 << 14
_WIDE_VECTORS = {"xla_cpu_prefer_vector_width": 512}
_TILE_ENTRIES = 4096  # Of a CPU tile's lanes, so that a step's arrays stay in cache.


def default_device() -> Any:
    """The device on which JAX puts new arrays."""
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    return jax.local_devices(backend=chosen)[0] if isinstance(chosen, str | None) else chosen


def _across(method: Callable[..., Any], inputs: Inputs, lane: Lane, *common: Any) -> Any:
    def one(own: dict[str, jax.Array], lane: Lane) -> Any:
        return method(Inputs(inputs.shared, own), lane, *common)

    return jax.vmap(one, in_axes=-1, out_axes=-1)(inputs.own, lane)


def _block(program: Program, inputs: Inputs, lane: Lane, block: jax.Array) -> tuple[Lane, Any]:
    def group(carry: tuple[Lane, jax.Array]) -> tuple[Lane, jax.Array]:
        old, running = carry
        new = jax.lax.fori_loop(0, GROUP, lambda _, l: _across(program.step, inputs, l), old)  # noqa: E741
        new = _across(program.tally, inputs, new)
        new = jax.tree.map(
            lambda a, b: jnp.where(jnp.broadcast_to(running, a.shape), a, b), new, old
        )
        return new, running & _across(program.running, inputs, new)

    lane = _across(program.begin, inputs, lane, block)
    start = lane, jnp.ones(lane["t"].shape, bool)
    lane, _ = jax.lax.while_loop(lambda carry: carry[1].any(), group, start)
    return lane, _across(program.record, inputs, lane)


def _blocks(program: Program, blocks: int, inputs: Inputs, lane: Lane) -> tuple[Lane, jax.Array]:
    """All blocks as one traced loop. Under `vmap`, the batch joins the lanes."""

    def plain(inputs: Inputs, lane: Lane) -> tuple[Lane, jax.Array]:
        indices = np.arange(blocks, dtype=np.int32)
        return jax.lax.scan(functools.partial(_block, program, inputs), lane, indices)

    wrapped = jax.custom_batching.custom_vmap(plain)

    @wrapped.def_vmap
    def merged(size: int, batched: Any, inputs: Inputs, lane: Lane) -> tuple[Any, Any]:
        def join(is_batched: bool, a: jax.Array) -> jax.Array:
            a = a if is_batched else jnp.broadcast_to(a, (size, *a.shape))
            return jnp.moveaxis(a, 0, -2).reshape(*a.shape[1:-1], -1)

        if any(batched[0].shared):
            axes = jax.tree.map(lambda is_batched: 0 if is_batched else None, tuple(batched))
            result = jax.vmap(plain, axes)(inputs, lane)
        else:
            own, lane = jax.tree.map(join, (batched[0].own, batched[1]), (inputs.own, lane))
            result = _blocks(program, blocks, Inputs(inputs.shared, own), lane)
            result = jax.tree.map(
                lambda a: jnp.moveaxis(a.reshape(*a.shape[:-1], size, -1), -2, 0), result
            )
        return result, jax.tree.map(lambda _: True, result)

    return wrapped(inputs, lane)


@functools.lru_cache(maxsize=128)
def _compiled(program: Program, on_cpu: bool, brief: bool) -> Callable[..., tuple[Lane, Any]]:
    tuning = {"xla_backend_optimization_level": 0} if brief else _WIDE_VECTORS
    return jax.jit(functools.partial(_block, program), compiler_options=tuning if on_cpu else None)


class Portable:
    """On a CPU, a thread per core runs tiles of lanes. An accelerator runs all lanes at once."""

    name = "portable"

    def __init__(self, brief: bool = False) -> None:
        self._brief = brief  # For a few steps, compiling quickly matters more than running so.

    def require(self) -> None:
        pass

    @staticmethod
    def _tile(program: Program) -> int:
        entries = sum(map(math.prod, program.shapes().values()))
        lanes = _TILE_ENTRIES // entries // (1 if program.solver is None else 32)
        return 2 ** int(math.log2(min(max(lanes, 1), 64)))

    def width(self, program: Program) -> int:
        on_cpu = default_device().platform == "cpu"
        return cores() * self._tile(program) if on_cpu else _ACCELERATOR_WIDTH

    def run(
        self,
        program: Program,
        inputs: Inputs,
        given: Lane,
        blocks: int,
        keep: Sequence[str],
        report: Report,
    ) -> tuple[Lane, Any]:
        lanes, dtype = given["t"].shape[-1], program.model.dtype
        xp = jnp if is_traced(inputs, given) else np
        lane = {
            name: xp.broadcast_to(xp.asarray(given.get(name, 0), dtype), (*shape, lanes))
            for name, shape in program.shapes().items()
        }
        if xp is jnp:
            lane, table = _blocks(program, blocks, inputs, lane)
            return {name: lane[name] for name in keep}, table
        device = default_device()
        on_cpu = device.platform == "cpu"
        # Few tile sizes mean few compilations. A tile is filled up with copies of its last lane.
        tile = self._tile(program) if on_cpu else max(256, 1 << (lanes - 1).bit_length())
        advance = _compiled(program, on_cpu, on_cpu and self._brief)

        def work(first: int, stop: threading.Event) -> tuple[Lane, Any]:
            columns = np.minimum(np.arange(first, first + tile), lanes - 1)
            with working_precision(dtype):
                own, part = jax.tree.map(lambda a: a.take(columns, -1), (inputs.own, lane))
                arrays, part = jax.device_put((Inputs(inputs.shared, own), part), device)
                records: list[jax.Array] = []
                while len(records) < blocks and not stop.is_set():
                    part, record = advance(arrays, part, np.int32(len(records)))
                    records.append(record.block_until_ready())
                    report(min(tile, lanes - first) / lanes / blocks)
            return {name: np.asarray(part[name]) for name in keep}, np.array(records)

        parts = in_threads(work, range(0, lanes, tile))
        return jax.tree.map(lambda *tiles: np.concatenate(tiles, -1)[..., :lanes], *parts)
