"""Derivatives that do not exist: NaN, or in an eager call an error, but only where they are used.

In reverse mode a derivative is used if its cotangent is not zero. Multiplying by NaN would spoil
the gradient either way, so a primitive with its own transpose does it. Forward mode computes all
tangents before anything is used, so there the error comes when the result's field is read.
"""

import weakref
from dataclasses import dataclass
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array, Bool, Float

Tangent = Float[Array, "*shape"]
Marked = Bool[Array, "*shape"]


@dataclass(eq=False)
class Refusal:
    """Why a field has no derivative, and whether forward mode has gone through it."""

    message: str
    forwards: bool = False


def spoiled(tangent: Tangent, marked: Marked, refusal: Refusal | None = None) -> Tangent:
    """NaN where it is `marked`. With a `refusal`, a cotangent there raises."""
    marked = jnp.broadcast_to(marked, tangent.shape)
    return _spoil.bind(tangent, marked, backwards=False, refusal=refusal)


def _with_nan(change: Tangent, marked: Marked, *, backwards: bool, refusal: object) -> Tangent:
    return jnp.where(marked & (change != 0) if backwards else marked, jnp.nan, change)


def _eagerly(change: Tangent, marked: Marked, *, backwards: bool, refusal: Refusal | None) -> Array:
    if refusal and backwards and (marked & (change != 0)).any():
        raise ValueError(refusal.message)
    if refusal and not backwards:
        refusal.forwards = True
    return _with_nan(change, marked, backwards=backwards, refusal=refusal)


def _transposed(
    cotangent: Tangent | ad.Zero, _: object, marked: Marked, *, backwards: bool, refusal: object
) -> tuple[Tangent | None, None]:
    if isinstance(cotangent, ad.Zero):
        return None, None
    return _spoil.bind(cotangent, marked, backwards=not backwards, refusal=refusal), None


def _batched(
    arrays: tuple[Array, Array], axes: tuple[int | None, int | None], **settings: object
) -> tuple[Tangent, int]:
    change, marked = (
        array[None] if axis is None else jnp.moveaxis(array, axis, 0)
        for array, axis in zip(arrays, axes, strict=True)
    )
    change *= jnp.ones_like(marked, change.dtype)  # This broadcasts their shardings too.
    return _spoil.bind(change, marked & jnp.ones_like(change, bool), **settings), 0


_spoil = Primitive("jaxinfer_spoil")
_spoil.def_impl(_eagerly)
_spoil.def_abstract_eval(lambda change, marked, **_: change)
mlir.register_lowering(_spoil, mlir.lower_fun(_with_nan, multiple_results=False))
ad.defjvp(_spoil, lambda dot, _, marked, **settings: _spoil.bind(dot, marked, **settings), None)
ad.primitive_transposes[_spoil] = _transposed
batching.primitive_batchers[_spoil] = _batched

# By the identity of a result: the fields that must not be read, and why.
_refused: dict[int, dict[str, str]] = {}


class Guarded:
    """A result whose fields can be refused. A copy of it, as by `stop_gradient`, has them all."""

    def _refuse(self, name: str, message: str) -> None:
        _refused.setdefault(id(self), {})[name] = message
        weakref.finalize(self, _refused.pop, id(self), None)

    def _unguarded(self) -> "Guarded":
        return jax.tree.map(lambda leaf: leaf, self)

    if not TYPE_CHECKING:  # It would make mypy accept any attribute.

        def __getattribute__(self, name: str) -> object:
            if _refused and name in _refused.get(id(self), ()):
                raise ValueError(_refused[id(self)][name])
            return super().__getattribute__(name)
