"""Checks on arguments that several verbs share."""

from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import ArrayLike, PRNGKeyArray

from jaxinfer.dynamics.arrays import Either, KeyLike


def positive(name: str, value: ArrayLike) -> float:
    """Return `value` as a float, or raise unless it is one positive, finite number."""
    if isinstance(value, jax.core.Tracer):
        raise TypeError(f"{name} must be a plain number, not a traced value: mark it static in jit")
    try:
        number = float(value)
    except (TypeError, ValueError):
        raise TypeError(f"{name} must be a number, not {value!r}") from None
    if not 0 < number < np.inf:
        raise ValueError(f"{name} must be positive and finite, not {value}")
    return number


def probability(name: str, value: ArrayLike) -> float:
    """Return `value` as a float, or raise unless it lies strictly between 0 and 1."""
    if not isinstance(value, float | int | np.floating) or not 0 < value < 1:
        raise ValueError(f"{name} must lie between 0 and 1, not {value!r}")
    return float(value)


def whole(name: str, value: ArrayLike, most: int, least: int = 1) -> int:
    """Return `value`, or raise unless it is an integer in this range."""
    if not isinstance(value, int | np.integer) or not least <= value <= most:
        raise ValueError(f"{name} must be a whole number from {least} to {most}, not {value!r}")
    return int(value)


def real_array(name: str, value: ArrayLike) -> Either:
    """Return `value` unrounded: as a float64 NumPy array, or a JAX array if it is traced."""
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value)):
        return jax.numpy.asarray(value) * 1.0
    try:
        array = np.asarray(value)
    except ValueError:
        raise ValueError(f"{name} must be a rectangular array of numbers") from None
    if array.dtype.kind not in "fiub":
        raise TypeError(f"{name} must hold real numbers, not {value!r}")
    return array.astype(np.float64)


def finite_array(name: str, value: ArrayLike) -> Either:
    """Like `real_array`, and raise on NaN or infinity."""
    array = real_array(name, value)
    if isinstance(array, np.ndarray) and not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite, not {array}")
    return array


def as_key(key: KeyLike) -> PRNGKeyArray:
    """A typed random key from the user's: typed, raw, an integer seed, or None for a fixed one."""
    if key is None or isinstance(key, int | np.integer):
        return jax.random.key(0 if key is None else int(key))
    if not isinstance(key, jax.Array | np.ndarray):
        raise TypeError(f"key must be a JAX random key or an integer, not {key!r}")
    typed = jax.numpy.asarray(key)
    if not jax.dtypes.issubdtype(key.dtype, jax.dtypes.prng_key):
        typed = jax.random.wrap_key_data(typed) if key.ndim else jax.random.key(key)
    if typed.ndim:
        raise ValueError(f"key must be one random key, not an array of shape {typed.shape}")
    return typed


def variable_index(names: Sequence[str], variable: str | int) -> int:
    """The place in the state of a variable that is given by its name or its place."""
    if variable in names:
        return names.index(variable)
    if isinstance(variable, int | np.integer) and 0 <= variable < len(names):
        return int(variable)
    raise ValueError(f"unknown variable {variable!r}: the system has {list(names)}")
