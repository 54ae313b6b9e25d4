"""What the engines that run a fused kernel share: lanes packed into the kernel's arrays."""

from collections.abc import Callable
from types import ModuleType
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from jaxinfer.dynamics.arrays import Either
from jaxinfer.integrate.codegen.functions import Place, Source
from jaxinfer.integrate.engines.base import Kept, Run, Table


class Arrays(NamedTuple):
    """The arguments of `run` in kernel.h that are arrays, in their order. On a GPU, CuPy's."""

    state: Float[np.ndarray, "height lanes"]
    shared: Float[np.ndarray, "numbers"]
    marks: Float[np.ndarray, "blocks"]
    table: Float[np.ndarray, "_ _ _"]  # In the order that `PLACE` in kernel.h describes.
    progress: Int[np.ndarray, "lanes"]  # The blocks that have ended, or −1 before the first.


def pack(run: Run, source: Source, xp: ModuleType) -> Arrays:
    """The arrays of a run, made by `xp`: NumPy, CuPy, or in a trace `jax.numpy`."""
    dtype, lanes, host = run.program.model.dtype, run.lanes, jnp if xp is jnp else np
    state = host.zeros((source.height, lanes), dtype)

    def write(value: Either | float | None, place: Place | None) -> None:
        nonlocal state
        if value is None or place is None or not place.span:
            return
        rows = host.asarray(value, dtype).reshape(
            (len(place.span), lanes) if np.ndim(value) else ()
        )
        if host is np:
            state[place.rows] = rows
        else:
            state = state.at[place.rows].set(rows)

    given, places = (run.given, run.inputs.own), (source.lane, source.own)
    jax.tree.map(write, given, places, is_leaf=lambda a: a is None)
    shared = host.concatenate([host.asarray(array, dtype).ravel() for array in run.inputs.shared])
    records = len(run.marks), source.record
    return Arrays(
        xp.asarray(state),
        xp.asarray(shared),
        xp.asarray(np.ascontiguousarray(run.marks, dtype)),
        xp.empty((lanes, *records) if run.program.stepwise else (*records, lanes), dtype),
        xp.full(lanes, -1, np.int32),
    )


def unpack(
    run: Run[Kept], source: Source, arrays: Arrays, fetch: Callable[[np.ndarray], np.ndarray]
) -> tuple[Kept, Table]:
    """What `Engine.run` returns. Only that is fetched from where the arrays are."""

    def entry(place: Place) -> np.ndarray:
        return fetch(arrays.state[place.rows]).reshape(*place.shape, arrays.progress.size)

    kept, table = jax.tree.map(entry, run.keep(source.lane)), fetch(arrays.table)
    return kept, np.moveaxis(table, 0, -1) if run.program.stepwise else table


def first_quota(run: Run, source: Source, operations: float) -> int:
    """So many groups of steps take about this many operations."""
    return int(operations / (run.program.group * (source.operations + 100)))
