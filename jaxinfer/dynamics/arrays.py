"""The types of arrays that recur. Their axes have names, in the notation of jaxtyping."""

from collections.abc import Callable, Mapping
from typing import TypeAlias

import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray, Real

Scalar = Float[Array, ""]
Flag = Bool[Array, ""]
Vector = Float[Array, "variables"]  # One state, or a number for each of its variables.
StateMap = Callable[[Vector], Vector]
Shape = tuple[int, ...]
Time = Real[ArrayLike, ""]  # A flow's is real, and a map's an integer.
KeyLike: TypeAlias = (
    PRNGKeyArray | int | None
)  # A random key, or its seed. None stands for a fixed one.

# In code that serves both the host and a trace: NumPy's arrays in the one, JAX's in the other.
Either: TypeAlias = np.ndarray | Array
Parameters = Mapping[str, Either]
