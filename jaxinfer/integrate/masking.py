"""Work on some members of an ensemble, whose arrays have the members along their last axis.

A verb's course is written once for the host and for a trace. On the host it runs in NumPy, where
finished members are left out. In a trace it runs in JAX, and they are masked.
"""

from collections.abc import Callable
from typing import Any, Protocol, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np


class Masked(Protocol):
    """A named tuple of arrays, whose `active` says which members count."""

    @property
    def active(self) -> Any: ...
    def _replace(self, *, active: Any) -> Self: ...


State = TypeVar("State", bound=Masked)


def namespace(array: Any) -> Any:
    """NumPy or `jax.numpy`, whichever `array` belongs to."""
    return jnp if isinstance(array, jax.Array) else np


def choose(chosen: jax.Array, new: Any, old: Any) -> Any:
    """The traced tree `new` for the `chosen` members, and `old` for the others."""

    def one(new: jax.Array, old: jax.Array) -> jax.Array:
        return jnp.where(jnp.broadcast_to(chosen, old.shape), new.astype(old.dtype), old)

    return jax.tree.map(one, new, old)


def update(members: State, chosen: Any, change: Callable[[State], State]) -> State:
    """Apply `change` to the `chosen` members. It sees which they are in `active`."""
    if namespace(chosen) is jnp:
        new = change(members._replace(active=chosen))._replace(active=members.active)
        return choose(chosen, new, members)
    columns = np.flatnonzero(chosen)
    if len(columns) in (0, len(chosen)):
        return change(members) if len(columns) else members

    def put(old: np.ndarray, new: np.ndarray) -> np.ndarray:
        merged = old.copy()
        merged[..., columns] = new
        return merged

    return jax.tree.map(put, members, change(jax.tree.map(lambda a: a[..., columns], members)))


def loop(going: Callable[[Any], Any], step: Callable[[Any], Any], state: Any) -> Any:
    """A while loop, in Python or in the trace."""
    if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(state)):
        return jax.lax.while_loop(going, step, state)
    while going(state):
        state = step(state)
    return state


def repeat(members: State, flag: Callable[[State], Any], change: Callable[[State], State]) -> State:
    """Apply `change` to the members whose `flag` is set, until it has cleared all of them."""
    return loop(lambda m: flag(m).any(), lambda m: update(m, flag(m), change), members)
