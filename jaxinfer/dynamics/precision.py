"""The floating-point type of a call, chosen without touching any global setting."""

import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import get_opaque_trace_state
from jax.typing import DTypeLike
from jaxtyping import Array, PyTree

with jax.core.eval_context():
    _UNTRANSFORMED = get_opaque_trace_state()


def transformed() -> bool:
    """Whether `jit`, `vmap` or `grad` is at work, even if only through a closure."""
    return get_opaque_trace_state() != _UNTRANSFORMED


def is_tracer(leaf: object) -> bool:
    return isinstance(leaf, jax.core.Tracer)


def shards_of(value: object) -> frozenset[str]:
    """The axes of a `shard_map` along which an array, or a variable of a trace, differs."""
    kind = getattr(getattr(value, "aval", None), "manual_axis_type", None)
    return frozenset() if kind is None else kind.varying


def varying_axes(*trees: PyTree) -> frozenset[str]:
    """Those of any of these arrays."""
    return frozenset().union(*map(shards_of, jax.tree.leaves(trees)))


def varying_alike(tree: PyTree, *others: PyTree) -> PyTree:
    """`tree`, with each array marked as differing between shards wherever any here does.

    Under `shard_map`, what a loop carries must be so marked from the start. On a mesh with explicit
    axes it must lie on that mesh, which NumPy's arrays do not.
    """
    axes, explicit = varying_axes(tree, others), jax.sharding.get_abstract_mesh().explicit_axes

    def marked(leaf: Array) -> Array:
        if explicit and jax.typeof(leaf).sharding.mesh.empty:
            leaf = jax.sharding.reshard(leaf, jax.P())
        return jax.lax.pcast(leaf, tuple(axes - shards_of(leaf)), to="varying") if axes else leaf

    return jax.tree.map(marked, tree) if axes or explicit else tree


@jax.jit
def _nothing() -> jax.Array:
    return jnp.zeros((), bool)


def is_traced(*trees: PyTree) -> bool:
    """Whether the call runs inside the caller's `jit`, `vmap` or `grad`."""
    if any(map(is_tracer, jax.tree.leaves(trees))):
        return True
    # Under `jit`, even an operation on constants is staged.
    return transformed() and is_tracer(_nothing())


_first_process = functools.cache(os.getpid)


@contextmanager
def own_arithmetic() -> Iterator[None]:
    """Matrix products never drop to TF32, and NaN and infinity are numbers like any other.

    They mark a lane that has ended or a step that failed, so JAX's debugging must not stop at them.
    """
    if _first_process() != os.getpid():
        raise RuntimeError(
            "this process is a fork of one that had used jaxinfer, and JAX would hang in it. "
            'Start processes by multiprocessing.get_context("spawn"), or use over= or ji.sweep'
        )
    with jax.default_matmul_precision("highest"), jax.debug_nans(False), jax.debug_infs(False):
        yield


@contextmanager
def working_precision(dtype: DTypeLike | None, *inputs: PyTree) -> Iterator[np.dtype]:
    """Enter the precision of a verb called on `inputs`, and yield its floating-point type.

    Eager calls use float64 (float32 on a TPU) and traced calls the caller's type, unless `dtype`
    says otherwise. The context is per thread.
    """
    traced = is_traced(inputs)
    if dtype is None:
        wide = jnp.result_type(float) == np.float64 if traced else jax.default_backend() != "tpu"
        dtype = np.float64 if wide else np.float32
    chosen = np.dtype(dtype)
    if chosen not in (np.float32, np.float64):
        raise ValueError(f"dtype must be float32 or float64, not {chosen}")
    x64 = jnp.result_type(float) == np.float64 if traced else chosen == np.float64
    if chosen == np.float64 and not x64:
        raise ValueError(
            "dtype=float64 inside jit, vmap or grad needs x64: "
            'call jax.config.update("jax_enable_x64", True) first'
        )
    # An eager call works on NumPy's arrays, which belong to no mesh.
    meshed = not (transformed() or jax.sharding.get_abstract_mesh().empty)
    with (
        jax.enable_x64(bool(x64)),
        own_arithmetic(),
        jax.set_mesh(None) if meshed else nullcontext(),
    ):
        yield chosen


def cast(tree: PyTree, dtype: np.dtype) -> PyTree:
    """Convert the floating-point arrays of `tree` to `dtype`, leaving other leaves alone."""

    def convert(leaf: object) -> object:
        if isinstance(leaf, jax.Array | np.ndarray) and jnp.issubdtype(leaf.dtype, jnp.floating):
            return leaf.astype(dtype)
        return leaf

    return jax.tree.map(convert, tree)


def two_sum(total: Array, lost: Array, term: Array) -> tuple[Array, Array]:
    """One step of Kahan's compensated sum: the new total, and what rounding took from it."""
    term = term + lost
    new = total + term
    return new, term - (new - total)
