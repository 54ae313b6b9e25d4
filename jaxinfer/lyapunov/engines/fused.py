"""What the engines that run a fused kernel share: lanes packed into one matrix."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxinfer.lyapunov.engines.source import Source
from jaxinfer.lyapunov.model import Inputs
from jaxinfer.lyapunov.program import Lane, Program


class KernelError(RuntimeError):
    """A kernel did not compile, did not run, or gave other numbers than the portable engine."""


def pack(program: Program, source: Source, inputs: Inputs, given: Lane, xp: Any) -> tuple[Any, Any]:
    """The kernel's `state` and `shared` arrays, in the array library `xp`."""
    lanes, dtype = given["t"].shape[-1], program.model.dtype
    state = xp.zeros((source.height, lanes), dtype)
    for rows, values in [(source.rows, given), (source.own_rows, inputs.own)]:
        for name, value in values.items():
            if len(span := rows[name]):
                state[span.start : span.stop] = xp.asarray(value, dtype).reshape(len(span), -1)
    shared = np.concatenate([np.asarray(array, dtype).ravel() for array in inputs.shared])
    return state, xp.asarray(shared)


def unpack(program: Program, source: Source, state: Any, names: Sequence[str]) -> Lane:
    """The entries `names` of the lanes in `state`."""
    shapes, rows = program.shapes(), source.rows
    return {n: state[rows[n].start : rows[n].stop].reshape(*shapes[n], -1) for n in names}
