"""The type of array that code takes if it runs both on the host and in a trace."""

from typing import TypeAlias

import jax
import numpy as np

Numbers: TypeAlias = np.ndarray | jax.Array
