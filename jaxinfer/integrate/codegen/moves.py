"""JAX's operations that only move entries, in NumPy, where they need no compilation."""

from collections.abc import Callable, Sequence

import numpy as np
from jax.extend.core import JaxprEqn
from jax.lax import GatherScatterMode

from jaxinfer.dynamics.arrays import Shape


def _spread(
    a: np.ndarray, shape: Shape, broadcast_dimensions: Sequence[int], **_: object
) -> np.ndarray:
    sizes = dict(zip(broadcast_dimensions, a.shape, strict=True))
    a = a.reshape([sizes.get(axis, 1) for axis in range(len(shape))])
    return a if a.shape == shape else np.broadcast_to(a, shape)


def _padded(
    a: np.ndarray, fill: np.ndarray, padding_config: Sequence[tuple[int, int, int]]
) -> np.ndarray:
    for axis, (low, high, gap) in enumerate(padding_config):
        count = a.shape[axis]
        places = np.arange(low + high + count + gap * max(count - 1, 0)) - low
        inside = (places >= 0) & (places % (gap + 1) == 0) & (places // (gap + 1) < count)
        a = np.concatenate([a, np.full((*a.shape[:axis], 1, *a.shape[axis + 1 :]), fill)], axis)
        a = a.take(np.where(inside, places // (gap + 1), count), axis)
    return a


MOVES: dict[str, Callable[..., np.ndarray | list[np.ndarray]]] = {
    "concatenate": lambda *a, dimension, **_: np.concatenate(a, dimension),
    "reshape": lambda a, new_sizes, dimensions, **_: (
        a if dimensions is None else a.transpose(dimensions)
    ).reshape(new_sizes),
    "rev": lambda a, dimensions: np.flip(a, dimensions),
    "slice": lambda a, start_indices, limit_indices, strides: a[
        tuple(map(slice, start_indices, limit_indices, strides or [1] * a.ndim))
    ],
    "split": lambda a, sizes, axis: np.split(a, np.cumsum(sizes)[:-1], axis),
    "squeeze": lambda a, dimensions: a.squeeze(tuple(dimensions)),
    "stack": lambda *a, axis: np.stack(a, axis),
    "tile": lambda a, reps: np.tile(a, reps),
    "transpose": lambda a, permutation: a.transpose(permutation),
    "unstack": lambda a, axis: list(np.moveaxis(a, axis, 0)),
    "broadcast_in_dim": _spread,
    "pad": _padded,
    **dict.fromkeys(["copy", "stop_gradient", "device_put", "reshard", "name"], lambda a, **_: a),
}
# Moves that take indices, and which of their operands those are.
INDEXED = {
    **dict.fromkeys(["gather", "scatter", "scatter-add", "scatter_add"], slice(1, 2)),
    "dynamic_slice": slice(1, None),
    "dynamic_update_slice": slice(2, None),
}


def places(equation: JaxprEqn, indices: Sequence[np.ndarray]) -> np.ndarray | None:
    """The place in the first operand, counted in row order, of each entry that is read or written.

    It is −1 for one that is out of bounds. None stands for indices that are themselves batched.
    """
    name, params, shape = equation.primitive.name, equation.params, equation.invars[0].aval.shape
    if name.startswith("dynamic"):
        sizes = params.get("slice_sizes") or equation.invars[-len(shape) - 1].aval.shape
        axes = tuple(range(len(shape)))
        return _windows(shape, np.array(indices, int), sizes, (axes, (), axes), False)
    numbers, drops = params["dimension_numbers"], params["mode"] == GatherScatterMode.FILL_OR_DROP
    if numbers.operand_batching_dims:
        return None
    if name == "gather":
        return _windows(shape, indices[0], params["slice_sizes"], numbers[:3], drops)
    window = (equation.invars[2].aval.shape[axis] for axis in numbers[0])
    sizes = [1 if axis in numbers[1] else next(window) for axis in range(len(shape))]
    return _windows(shape, indices[0], sizes, numbers[:3], params["mode"] != GatherScatterMode.CLIP)


def _windows(
    shape: Shape,
    indices: np.ndarray,
    sizes: Sequence[int],
    axes: Sequence[Sequence[int]],
    drops: bool,
) -> np.ndarray:
    """XLA's gather. `axes` are the result's that run along a window, the operand's that a window
    lacks, and the operand's that are indexed."""
    along, lacking, indexed = axes
    starts = np.zeros((*indices.shape[:-1], len(shape)), int)
    starts[..., list(indexed)] = indices
    inside = np.clip(starts, 0, np.subtract(shape, sizes))
    strides = np.array([np.prod(shape[axis + 1 :]) for axis in range(len(shape))], int)
    window = np.tensordot(strides, np.indices(sizes), 1).squeeze(tuple(lacking))
    found = np.asarray(np.add.outer(inside @ strides, window))
    if drops:
        found[(inside != starts).any(-1)] = -1
    return np.moveaxis(found, range(indices.ndim - 1, found.ndim), along)
