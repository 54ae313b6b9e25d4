"""Arrays with one entry per member along their last axis, on the host or in a trace.

The driver is written once for both. Eager calls run it in NumPy, where nothing is compiled and
finished members are left out. Inside the caller's `jit` it runs in JAX, and they are masked.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

Members = dict[str, Any]

# The constants of MurmurHash3's finaliser, and an increment that visits every 32-bit integer.
_MIXING = [(np.uint32(16), np.uint32(0x85EBCA6B)), (np.uint32(13), np.uint32(0xC2B2AE35))]
_GOLDEN = np.uint32(0x9E3779B9)


def namespace(array: Any) -> Any:
    """NumPy or `jax.numpy`, whichever `array` belongs to."""
    return jnp if isinstance(array, jax.Array) else np


def update(members: Members, chosen: Any, change: Callable[[Members], Members]) -> Members:
    """Apply `change` to the `chosen` members. It sees which they are in the entry `active`."""
    if namespace(chosen) is jnp:
        new = change(members | {"active": chosen}) | {"active": members["active"]}
        return jax.tree.map(lambda a, b: _choose(chosen, a, b), new, members)
    columns = np.flatnonzero(chosen)
    if len(columns) in (0, len(chosen)):
        return change(members) if len(columns) else members

    def put(old: np.ndarray, new: np.ndarray) -> np.ndarray:
        merged = old.copy()
        merged[..., columns] = new
        return merged

    return jax.tree.map(put, members, change(jax.tree.map(lambda a: a[..., columns], members)))


def _choose(chosen: jax.Array, new: jax.Array, old: jax.Array) -> jax.Array:
    return jnp.where(jnp.broadcast_to(chosen, old.shape), new.astype(old.dtype), old)


def repeat(members: Members, flag: str, change: Callable[[Members], Members]) -> Members:
    """Apply `change` to the members whose entry `flag` is set, until it has cleared all of them."""

    def once(members: Members) -> Members:
        return update(members, members[flag], change)

    if namespace(members[flag]) is jnp:
        return jax.lax.while_loop(lambda members: members[flag].any(), once, members)
    while members[flag].any():
        members = once(members)
    return members


def scramble(seed: Any, counter: Any) -> Any:
    """Random 32-bit integers that depend only on `seed` and `counter`, which broadcast."""
    bits = seed + _GOLDEN * counter.astype(np.uint32)
    for shift, factor in _MIXING:
        bits = (bits ^ (bits >> shift)) * factor
    return bits ^ (bits >> _MIXING[0][0])


def uniform(seeds: Any, rows: int, lanes: int, dtype: np.dtype) -> Any:
    """Numbers in [0, 1): `rows` of them for each of the `lanes` that belong to each seed."""
    counters = np.arange(1, 1 + rows * lanes).reshape(rows, 1, lanes)
    bits = scramble(seeds[None, :, None], counters).reshape(rows, -1)
    return (bits >> np.uint32(8)).astype(dtype) / 2**24
