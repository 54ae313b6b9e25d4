"""Random numbers on the host."""

from typing import Any

import jax
import numpy as np

from jaxinfer.dynamics.checks import as_key


def generator(key: Any) -> np.random.Generator:
    """The host's random numbers for a JAX key or an integer."""
    return np.random.default_rng(np.asarray(jax.random.key_data(as_key(key))))
