"""Work on some members of an ensemble, whose arrays have the members along their last axis.

A verb's course is written once for the host and for a trace. On the host it runs in NumPy, where
finished members are left out. In a trace it runs in JAX, and they are masked.
"""

from collections.abc import Callable
from types import ModuleType
from typing import Protocol, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from jaxinfer.dynamics.arrays import Either, Flag
from jaxinfer.dynamics.precision import varying_alike
from jaxinfer.integrate.state import Tree

Chosen = Bool[Either, "members"]


class Masked(Protocol):
    """A named tuple of arrays, whose `active` says which members count."""

    @property
    def active(self) -> Chosen: ...
    def _replace(self, *, active: Chosen) -> Self: ...


Members = TypeVar("Members", bound=Masked)


def namespace(array: object) -> ModuleType:
    """NumPy or `jax.numpy`, whichever `array` belongs to."""
    return jnp if isinstance(array, jax.Array) else np


def choose(chosen: Chosen, new: Tree, old: Tree) -> Tree:
    """The tree `new` for the `chosen` members, and `old` for the others."""
    xp = jnp if any(namespace(a) is jnp for a in jax.tree.leaves((chosen, new, old))) else np

    def one(new: Array, old: Array) -> Array:
        if new is old and xp is jnp:  # Most fields stay as they are, and need not be compiled.
            return old
        return xp.where(xp.broadcast_to(chosen, old.shape), new.astype(old.dtype), old)

    return jax.tree.map(one, new, old)


def update(members: Members, chosen: Chosen, change: Callable[[Members], Members]) -> Members:
    """Apply `change` to the `chosen` members. It sees which they are in `active`."""
    if namespace(chosen) is jnp:
        new = change(members._replace(active=chosen))._replace(active=members.active)
        return choose(chosen, new, members)
    columns = np.flatnonzero(chosen)
    if len(columns) in (0, len(chosen)):
        return change(members) if len(columns) else members

    def put(old: np.ndarray, given: np.ndarray, new: np.ndarray) -> np.ndarray:
        if new is given:
            return old
        merged = old.copy()
        merged[..., columns] = new
        return merged

    some = jax.tree.map(lambda a: a.take(columns, -1), members)
    return jax.tree.map(put, members, some, change(some))


def branch(flag: Flag, yes: Callable[[], Tree], no: Callable[[], Tree]) -> Tree:
    """An if, in Python or in the trace. Under `shard_map`, its result varies as the `flag` does."""
    if namespace(flag) is np:
        return yes() if flag else no()
    return jax.lax.cond(flag, lambda: varying_alike(yes(), flag), lambda: varying_alike(no(), flag))


def loop(
    going: Callable[[Tree], Flag], step: Callable[[Tree], Tree], state: Tree, like: object = ()
) -> Tree:
    """A while loop, in Python or in the trace.

    Under `shard_map`, all of its state varies as any part of it does, or any array of `like`.
    """
    if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(state)):
        state = varying_alike(state, like)
        return jax.lax.while_loop(going, lambda now: varying_alike(step(now), now), state)
    while going(state):
        state = step(state)
    return state


def repeat(
    members: Members, flag: Callable[[Members], Chosen], change: Callable[[Members], Members]
) -> Members:
    """Apply `change` to the members whose `flag` is set, until it has cleared all of them."""
    return loop(lambda m: flag(m).any(), lambda m: update(m, flag(m), change), members)
