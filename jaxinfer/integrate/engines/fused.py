"""What the engines that run a fused kernel share: lanes packed into the kernel's arrays."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxinfer.integrate.codegen.functions import Source
from jaxinfer.integrate.engines.base import Run
from jaxinfer.integrate.observers.base import Entries


class Arrays(NamedTuple):
    """The arguments of `run` in kernel.h that are arrays, in their order."""

    state: Any
    shared: Any
    marks: Any
    table: Any
    progress: Any


def pack(run: Run, source: Source, part: slice, xp: Any) -> Arrays:
    """The arrays for these lanes, made by `xp`: NumPy or CuPy."""
    dtype, lanes = run.program.model.dtype, len(range(run.lanes)[part])
    state = xp.zeros((source.height, lanes), dtype)
    for rows, values in [(source.rows, run.given), (source.own_rows, run.inputs.own)]:
        for name, value in values.items():
            if len(span := rows[name]):
                state[span.start : span.stop] = xp.asarray(
                    value[..., part].reshape(len(span), -1), dtype
                )
    shared = np.concatenate([np.asarray(array, dtype).ravel() for array in run.inputs.shared])
    records = len(run.marks), source.record
    return Arrays(
        state,
        xp.asarray(shared),
        xp.asarray(np.ascontiguousarray(run.marks, dtype)),
        xp.empty((lanes, *records) if run.program.stepwise else (*records, lanes), dtype),
        xp.full(lanes, -1, np.int32),
    )


def unpack(
    run: Run, source: Source, arrays: Arrays, fetch: Callable[[Any], np.ndarray]
) -> tuple[Entries, Any]:
    """What `Engine.run` returns. Only that is fetched from where the arrays are."""
    shapes, rows, table = run.program.shapes, source.rows, fetch(arrays.table)
    kept = {
        n: fetch(arrays.state[rows[n].start : rows[n].stop]).reshape(
            *shapes[n], arrays.progress.size
        )
        for n in run.keep
    }
    return kept, np.moveaxis(table, 0, -1) if run.program.stepwise else table


def first_quota(run: Run, source: Source, operations: float) -> int:
    """So many groups of steps take about this many operations."""
    return int(operations / (run.program.group * (source.operations + 100)))
