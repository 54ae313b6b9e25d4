"""The types of arrays that recur. Their axes have names, in the notation of jaxtyping."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Array, Bool, Float

Scalar = Float[Array, ""]
Flag = Bool[Array, ""]
Vector = Float[Array, "variables"]  # One state, or a number for each of its variables.
StateMap = Callable[[Vector], Vector]
Shape = tuple[int, ...]

# In code that serves both the host and a trace: NumPy's arrays in the one, JAX's in the other.
Either = np.ndarray | Array
