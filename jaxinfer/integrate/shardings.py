"""Arrays with explicit shardings, into and out of a verb whose loops need all members at hand."""

import jax
from jaxtyping import Array, PyTree

from jaxinfer.dynamics.precision import is_tracer
from jaxinfer.integrate.state import Tree


def _is_split(leaf: Array) -> bool:
    return is_tracer(leaf) and any(jax.typeof(leaf).sharding.spec)


def _resharded(leaf: Array, like: Array, *spec: object) -> Array:
    mesh = jax.typeof(like).sharding.mesh
    return jax.sharding.reshard(leaf, jax.NamedSharding(mesh, jax.P(*spec)))


def gathered(tree: Tree) -> Tree:
    """With every array whole on every device."""
    return jax.tree.map(lambda a: _resharded(a, a) if _is_split(a) else a, tree)


def sharded_like(tree: Tree, members: PyTree[Array]) -> Tree:
    """With the leading axis of each array split as that of `members` is."""
    for like in filter(_is_split, jax.tree.leaves(members)):
        if (axis := jax.typeof(like).sharding.spec[0]) is not None:
            return jax.tree.map(lambda a: _resharded(a, like, axis), tree)  # noqa: B023
    return tree
