"""What the engines that run a fused kernel share: lanes packed into one matrix."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxinfer.lyapunov.engines.source import Source
from jaxinfer.lyapunov.model import Inputs
from jaxinfer.lyapunov.program import Lane, Program


class KernelError(RuntimeError):
    """A kernel did not compile, did not run, or gave other numbers than the portable engine."""


def pack(
    source: Source, inputs: Inputs, given: Lane, state: Any, copy: Callable[[Any, Any], None]
) -> np.ndarray:
    """Fill the kernel's zeroed `state` by `copy(rows, values)`, and return its `shared` array."""
    for rows, values in [(source.rows, given), (source.own_rows, inputs.own)]:
        for name, value in values.items():
            if len(span := rows[name]):
                part = np.ascontiguousarray(value, state.dtype).reshape(len(span), -1)
                copy(state[span.start : span.stop], part)
    return np.concatenate([np.asarray(array, state.dtype).ravel() for array in inputs.shared])


def unpack(program: Program, source: Source, state: Any, names: Sequence[str]) -> Lane:
    """The entries `names` of the lanes in `state`."""
    shapes, rows = program.shapes(), source.rows
    return {n: state[rows[n].start : rows[n].stop].reshape(*shapes[n], -1) for n in names}
