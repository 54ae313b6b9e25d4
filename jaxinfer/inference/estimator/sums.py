"""What an estimator keeps of the data: sums that add up over pieces, whatever their number."""

import operator
from typing import NamedTuple

import numpy as np

from jaxinfer.numerics.covariance import spanned


class Sums(NamedTuple):
    """The equations `cross` · coefficients = `target`, and what gives their errors.

    Below, z is the vector of instruments, h the length of a row and r its residual.
    """

    rows: int
    gram: np.ndarray  # Σ h z zᵀ
    cross: np.ndarray  # Σ z (∫ basis dt)ᵀ
    target: np.ndarray  # Σ z changeᵀ
    scatter: np.ndarray  # the covariance of Σ z ⊗ r
    truncation: np.ndarray  # what the quadrature's error adds to Σ z rᵀ
    noise: np.ndarray  # rows × (D, Λ)
    noise_variance: np.ndarray  # rows² × their variances
    coarseness: float  # rows × sampling interval × the drift's fastest rate
    strength: float  # rows × the least squared correlation of instruments with states

    def plus(self, other: "Sums | None") -> "Sums":
        return self if other is None else Sums(*map(operator.add, self, other))


def solver(gram: np.ndarray, cross: np.ndarray, dtype: np.dtype, least: float = 0) -> np.ndarray:
    """The inverse of `cross`, among the combinations of terms that the data tell apart.

    Those that follow their instruments with a slope below `least` are left out too.
    """
    span = spanned(gram, dtype)[0]
    left, slopes, right = np.linalg.svd(span.T @ cross @ span)
    kept = slopes > max(least, 1e-15 * slopes.max(initial=0))
    return span @ (right[kept].T / slopes[kept]) @ left[:, kept].T @ span.T


def transformed(matrix: np.ndarray, scatter: np.ndarray) -> np.ndarray:
    """The covariance of `matrix` @ S, given that of the flattened S."""
    half = (matrix @ scatter.reshape(matrix.shape[1], -1)).reshape(-1, len(scatter))
    return (matrix @ half.T.reshape(matrix.shape[1], -1)).reshape(len(half), len(half))
