"""What an estimator keeps of the data: sums that add up over pieces, whatever their number."""

import operator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxinfer.inference.estimator.core import Moments
from jaxinfer.inference.estimator.shapes import Coefficients, Gram, Scatter


class Sums(NamedTuple):
    """The `Moments`, what gives their errors, and the noise. z is an instrument, r a residual."""

    rows: int
    gram: Gram
    cross: Gram
    target: Coefficients
    scatter: Scatter  # the covariance of the flattened Σ z rᵀ
    truncation: Coefficients  # what the model's approximations may add to Σ z rᵀ
    noise: Float[np.ndarray, "2 variables variables"]  # rows × (D, Λ)
    noise_variance: Float[np.ndarray, "2 variables variables"]  # rows² × their variances
    coarseness: float  # rows × sampling interval × the drift's fastest rate
    strength: float  # rows × the least squared correlation of instruments with states

    @property
    def moments(self) -> Moments:
        return Moments(self.gram, self.cross, self.target)

    def plus(self, other: "Sums | None") -> "Sums":
        return self if other is None else Sums(*map(operator.add, self, other))
