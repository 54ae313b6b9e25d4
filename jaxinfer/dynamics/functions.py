"""The functions that a system holds, as the user gave them or as their traces."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, PyTree

from jaxinfer.dynamics.arrays import Either, Parameters, Shape, Time, Vector
from jaxinfer.dynamics.identity import Code
from jaxinfer.dynamics.layout import dotted

if TYPE_CHECKING:
    from jaxinfer.dynamics.system import System

# A user's function (t, x, p). Its state, its parameters and its result may be any pytrees.
Field = Callable[..., Any]


def module_arrays(field: Field) -> dict[str, Either]:
    """The floating-point arrays inside `field`, by dotted path."""
    leaves = jax.tree.leaves_with_path(field)
    return {dotted(path): leaf for path, leaf in leaves if eqx.is_inexact_array(leaf)}


class Static(eqx.Module):
    """Holds a plain function out of a pytree's leaves, so that a system passes through `jit`."""

    function: Field = eqx.field(static=True)

    def __call__(self, *args: Any) -> Any:
        return self.function(*args)


class Frozen(eqx.Module):
    """The trace of a field or a noise. It finds all its numbers in `p`, by these names."""

    code: Code = eqx.field(static=True)
    constants: tuple[str, ...] = eqx.field(static=True)
    parameters: tuple[str, ...] = eqx.field(static=True)
    dtype: np.dtype = eqx.field(static=True)

    @property
    def shape(self) -> Shape:
        return self.code.result.shape

    def __call__(self, t: Time, x: Vector, p: Parameters) -> Array:
        return self.code([p[n] for n in self.constants], t, x, [p[n] for n in self.parameters])


class NoiseParameter(eqx.Module):
    shape: tuple[int, ...] = eqx.field(static=True)

    def __call__(self, t: Time, x: Vector, p: Parameters) -> Array:
        return p["(noise)"]


class Observable(eqx.Module):
    """The trace of a function of one state, from `System.observing`. It gives a vector."""

    code: Code = eqx.field(static=True)
    constants: tuple[str, ...] = eqx.field(static=True)
    parameters: tuple[str, ...] = eqx.field(static=True)

    @property
    def shape(self) -> Shape:
        """That of what the function itself returned."""
        return self.code.result.shape

    def __call__(self, system: "System", x: Vector) -> Array:
        params = {name: system.params[name] for name in self.parameters}
        return self.code([system.params[name] for name in self.constants], x, params).ravel()


def numbered(label: str, constants: Sequence[Either]) -> dict[str, Either]:
    return {f"({label}){i}": constant for i, constant in enumerate(constants)}


def without_function_leaves(field: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf: Static(leaf) if callable(leaf) else leaf, field)


class Event(eqx.Module):
    """A reset: as `when(t, x, p)` rises through 0, the state becomes `then(t, x, p)`.

    Of simultaneous events, each sees the state that those before it have left. One that lists the
    places that it `assigns` sees the state before any of them instead, and changes only those.
    """

    when: Field
    then: Field
    assigns: tuple[int, ...] | None = eqx.field(static=True, default=None)
