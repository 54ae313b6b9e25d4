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


def namespace(array: Any) -> Any:
    """NumPy or `jax.numpy`, whichever `array` belongs to."""
    return jnp if isinstance(array, jax.Array) else np


def update(members: Members, chosen: Any, change: Callable[[Members], Members]) -> Members:
    """Apply `change` to the `chosen` members. It sees which they are in the entry `active`."""
    if namespace(chosen) is jnp:
        new = change(members | {"active": chosen})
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


def repeat(
    members: Members, pending: Callable[[Members], Any], change: Callable[[Members], Members]
) -> Members:
    """Apply `change` to the members that are `pending`, until none is."""

    def once(members: Members) -> Members:
        return update(members, pending(members), change)

    if namespace(members["active"]) is jnp:
        return jax.lax.while_loop(lambda members: pending(members).any(), once, members)
    while pending(members).any():
        members = once(members)
    return members


def scramble(seed: Any, *counters: Any) -> Any:
    """Random 32-bit integers that depend only on `seed` and the `counters`, which broadcast."""
    for counter in counters:
        seed = seed + np.uint32(0x9E3779B9) * (counter + 1).astype(np.uint32)
        for shift, factor in [(16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)]:
            seed = (seed ^ (seed >> np.uint32(shift))) * np.uint32(factor)
    return seed


def uniform(seed: Any, count: int, dtype: np.dtype) -> Any:
    """`count` rows of numbers in [0, 1), a column for each seed."""
    bits = scramble(seed[None], np.arange(count)[:, None])
    return (bits >> np.uint32(8)).astype(dtype) / 2**24
