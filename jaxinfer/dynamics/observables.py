"""The forms in which every verb takes an observable, and the function that each stands for."""

import inspect
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeGuard

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jaxinfer.dynamics.checks import variable_index
from jaxinfer.dynamics.precision import cast, working_precision

Variable = str | int  # A name, or a place in the state.
StateFunction = Callable[..., ArrayLike]  # A JAX function `(x)` or `(x, p)` of one flat state.
ObservableLike = Variable | Sequence[Variable] | StateFunction


class Select(eqx.Module):
    """Observes some of the variables as they are."""

    indices: tuple[int, ...] = eqx.field(static=True)

    def __call__(self, x: Float[Array, " variables"]) -> Float[Array, " selected"]:
        return jnp.stack([x[i] for i in self.indices])


def as_function(observable: ObservableLike, names: Sequence[str]) -> StateFunction:
    """What a user's observable means for a system with these variables.

    One variable gives a number, and a list of them a vector. Call the result through `evaluate`.
    """
    if callable(observable):
        return observable
    if is_variable(observable):
        return operator.itemgetter(variable_index(names, observable))
    listed = list(observable) if isinstance(observable, Iterable) else []
    if not listed or not all(map(is_variable, listed)):
        raise TypeError(
            f"an observable must be a function of one state, one of {list(names)} or a list of "
            f"them, not {observable!r}"
        )
    return Select(tuple(variable_index(names, one) for one in listed))


def as_measurement(
    observable: ObservableLike | None, names: Sequence[str], columns: Sequence[str] | None
) -> StateFunction:
    """Like `as_function`, for what was measured in data with these `columns`.

    By default that is the variables that the columns name, or else all of them.
    """
    if observable is None:
        observable = columns if columns and set(columns) <= set(names) else names
    return as_function([observable] if is_variable(observable) else observable, names)


def is_variable(observable: object) -> TypeGuard[Variable]:
    return isinstance(observable, str | int | np.integer)


def label(observable: ObservableLike, names: Sequence[str]) -> str:
    """What to call an observable in tables and pictures."""
    if callable(observable):
        return getattr(observable, "__name__", "<lambda>").replace("<lambda>", "f(x)")
    listed = np.ravel(np.array(observable, object))
    return ", ".join(names[variable_index(names, one)] for one in listed)


def reads_parameters(function: StateFunction) -> bool:
    """Whether it cannot be called with the state alone."""
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        return True
    except ValueError:  # It has no signature.
        pass
    return False


def evaluate(
    function: StateFunction, x: Float[ArrayLike, " variables"], params: Mapping[str, ArrayLike]
) -> Array:
    """Its value at one state. It is given the parameters only if it asks for them."""
    return jnp.asarray(function(x, dict(params)) if reads_parameters(function) else function(x))


def along(
    observable: ObservableLike,
    names: Sequence[str],
    states: Float[np.ndarray, "members samples variables"],
    shared: Mapping[str, ArrayLike],
    own: Mapping[str, np.ndarray],
) -> Float[np.ndarray, "members samples"]:
    """The values along orbits of an observable that must be one number.

    The parameters are the `shared` ones, and those of which each member has its `own`.
    """
    if is_variable(observable):
        return states[..., variable_index(names, observable)]
    function = as_function(observable, names)
    with working_precision(states.dtype) as dtype:

        def of_orbit(orbit: Array, own: dict[str, Array]) -> Array:
            params = cast(dict(shared), dtype) | own
            return jax.vmap(lambda x: evaluate(function, x, params))(orbit)

        values = jax.vmap(of_orbit)(states[..., : len(names)], cast(dict(own), dtype))
    if np.prod(shape := values.shape[2:]) != 1:
        raise ValueError(f"the observable must return one number, not shape {shape}")
    return np.asarray(values, dtype).reshape(states.shape[:2])
