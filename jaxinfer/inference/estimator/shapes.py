"""The shapes that recur in a fit. Each sample starts a row, so rows are counted as samples are."""

import numpy as np
from jaxtyping import Bool, Float

Intervals = Float[np.ndarray, "#samples"]  # a single one, if they are all alike
Valid = Bool[np.ndarray, "samples"]
States = Float[np.ndarray, "state samples"]  # whole: with order 2, positions and velocities
PerEquation = Float[np.ndarray, "equations"]
Coefficients = Float[np.ndarray, "terms equations"]
Gram = Float[np.ndarray, "terms terms"]
Scatter = Float[np.ndarray, "terms*equations terms*equations"]
Scores = Float[np.ndarray, "windows terms equations"]  # Σ z rᵀ under triangular windows
Jacobians = Float[np.ndarray, "some state state"]  # of the drift, at a few of the states
Covariance = Float[np.ndarray, "variables variables"]
