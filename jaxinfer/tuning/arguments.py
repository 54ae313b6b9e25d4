"""Arguments that `design` and `abc` share."""

from typing import Any

import jax
import numpy as np

from jaxinfer.dynamics.checks import as_key


def count(name: str, value: Any, least: int = 1, most: int = 10**5) -> int:
    """Return `value`, or raise unless it is a whole number in this range."""
    if not isinstance(value, int | np.integer) or not least <= value <= most:
        raise ValueError(f"{name} must be a whole number from {least} to {most}, not {value!r}")
    return int(value)


def generator(key: Any) -> np.random.Generator:
    """The host's random numbers for a JAX key or an integer."""
    return np.random.default_rng(np.asarray(jax.random.key_data(as_key(key))))
