"""A call from within a trace to the host, with float64 intact."""

import functools
from collections.abc import Callable

import jax
import numpy as np
from jaxlib import xla_client
from jaxtyping import PyTree

from jaxinfer.dynamics.arrays import Either
from jaxinfer.dynamics.precision import varying_alike, varying_axes
from jaxinfer.integrate.masking import namespace
from jaxinfer.integrate.state import Tree


def call_host(
    function: Callable[[Tree], PyTree[np.ndarray]],
    argument: Tree,
    blank: PyTree[jax.ShapeDtypeStruct],
) -> PyTree[jax.Array]:
    """`function(argument)` on NumPy's arrays. Its result has the shapes and types of `blank`.

    It must not ask XLA to run anything substantial, as that may wait for the caller to end,
    except on the `spare_cpu`.
    """
    shapes = jax.eval_shape(lambda tree: tree, argument)

    def on_host(words: Tree) -> PyTree[np.ndarray]:
        result = function(jax.tree.map(_from_words, shapes, jax.tree.map(np.asarray, words)))
        return jax.tree.map(lambda a, b: _to_words(np.asarray(a, b.dtype)), result, blank)

    wanted = jax.eval_shape(lambda tree: jax.tree.map(_to_words, tree), blank)
    words = jax.pure_callback(on_host, wanted, jax.tree.map(_to_words, argument))
    return varying_alike(jax.tree.map(_from_words, blank, words), argument)


@functools.cache
def spare_cpu() -> jax.Device:
    """The CPU, through a client whose threads no computation that waits for a callback holds."""
    return xla_client.make_cpu_client(asynchronous=False).local_devices()[0]


def shard_number(tree: PyTree[Either]) -> Either:
    """Which of the shards that differ in `tree` this is, under `shard_map`. Elsewhere it is 0."""
    axes = sorted(varying_axes(tree), key=jax.sharding.get_abstract_mesh().axis_names.index)
    return jax.lax.axis_index(tuple(axes)) if axes else np.int32(0)


def _to_words(array: Either) -> Either:
    """Wide numbers cross as pairs of words, since the calling thread may not have x64 on."""
    if array.dtype.itemsize < 8:
        return array
    if namespace(array) is np:
        return np.ascontiguousarray(array).view(np.uint32).reshape(*array.shape, 2)
    return jax.lax.bitcast_convert_type(array, np.uint32)


def _from_words(blank: jax.ShapeDtypeStruct, words: Either) -> Either:
    if blank.dtype.itemsize < 8:
        return words
    if namespace(words) is np:
        return np.ascontiguousarray(words).view(blank.dtype).reshape(blank.shape)
    return jax.lax.bitcast_convert_type(words, blank.dtype)
