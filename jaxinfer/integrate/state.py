"""Named arrays whose shapes are read from their annotations. Every part of a lane is one."""

import copy
import inspect
from typing import ClassVar, Self, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import AbstractArray, PyTree

from jaxinfer.dynamics.arrays import Flag

Tree = TypeVar("Tree")


class State:
    """A pytree of the entries that a subclass declares, as in `low: Float[Array, "variables"]`.

    All entries are real numbers of the working type, so a flag is 0 or 1. An entry that is left out
    is None. That is how a program does without one, and how a caller lets one start at zero.
    """

    _declared: ClassVar[dict[str, type]] = {}

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls._declared = cls._declared | inspect.get_annotations(cls)
        jax.tree_util.register_dataclass(cls, list(cls._declared), [])

    def __init__(self, **entries: PyTree) -> None:
        vars(self).update(dict.fromkeys(self._declared), **self._checked(entries))

    def _checked(self, entries: dict[str, PyTree]) -> dict[str, PyTree]:
        if unknown := entries.keys() - self._declared.keys():
            raise TypeError(f"{type(self).__name__} has no entries {sorted(unknown)}")
        return entries

    @classmethod
    def shaped(cls, **lengths: int) -> Self:
        """The shape of each array, given the length of every axis that the annotations name."""
        shapes = {
            name: tuple(int(lengths.get(axis, axis)) for axis in kind.dim_str.split())  # type: ignore[attr-defined]
            for name, kind in cls._declared.items()
            if isinstance(kind, type) and issubclass(kind, AbstractArray)
        }
        return cls(**shapes)

    def replace(self, **entries: PyTree) -> Self:
        changed = copy.copy(self)
        vars(changed).update(self._checked(entries))
        return changed

    def __or__(self, changes: "State") -> Self:
        """With those entries of `changes` that were not left out."""
        entries = {name: getattr(changes, name) for name in changes._declared}
        return self.replace(**{name: new for name, new in entries.items() if new is not None})


def select(chosen: Flag, new: Tree, old: Tree) -> Tree:
    """For one lane, `new` if it is `chosen` and else `old`. Arrays that they share cost nothing."""
    return jax.tree.map(lambda a, b: b if a is b else jnp.where(chosen, a, b), new, old)
