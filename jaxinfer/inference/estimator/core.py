"""The instrumental estimator. It computes with NumPy or with JAX, whichever its arrays belong to.

Over a row, which is a few sampling intervals of total length h, a model says that

    change = coefficientsᵀ ∫ terms dt + residual.

Least squares would be biased, because the integrals hold the same noise as the residual. But the
residual has mean zero given the past, so it is uncorrelated with the *instruments* z: the terms
at a state that was known before the row. Setting Σ z residualᵀ to zero gives linear equations.
"""

import operator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxinfer.dynamics.arrays import Either
from jaxinfer.numerics.covariance import spanned

_Coefficients = Float[Either, "terms equations"]
_Square = Float[Either, "terms terms"]
_Scatter = Float[Either, "terms*equations terms*equations"]
_Span = Float[Either, "terms combinations"]
_Slopes = Float[Either, "terms variables"]
_Diffusion = Float[Either, "variables equations"]

ROUNDING = 1e-15  # of the largest slope of terms on their instruments


class Moments(NamedTuple):
    """The equations `cross` @ coefficients = `target`. Those of separate rows add up."""

    gram: _Square  # Σ h z zᵀ
    cross: _Square  # Σ z (∫ terms dt)ᵀ
    target: _Coefficients  # Σ z changeᵀ

    @staticmethod
    def of(
        instruments: Float[Either, "terms rows"],
        integrals: Float[Either, "terms rows"],
        change: Float[Either, "equations rows"],
        duration: Float[Either, "#rows"],
    ) -> "Moments":
        """A row is left out if its instruments are 0."""
        xp, terms = instruments.__array_namespace__(), len(instruments)
        # One product is faster than three.
        sums = instruments @ xp.concatenate([instruments * duration[None], integrals, change]).T
        return Moments(sums[:, :terms], sums[:, terms : 2 * terms], sums[:, 2 * terms :])

    def plus(self, other: "Moments | None") -> "Moments":
        return self if other is None else Moments(*map(operator.add, self, other))

    def span(self, dtype: np.dtype) -> _Span:
        """The orthonormal combinations of terms that sums in this precision tell apart.

        Their number depends on the data, so a trace must find its own.
        """
        return spanned(self.gram, dtype)[0]

    def solve(self, span: _Span, least_slope: float = 0.0) -> "Solution":
        """Among these orthonormal combinations of the terms.

        Without noise, each follows its instrument with a slope of 1. Those with less than
        `least_slope` are left out.
        """
        linalg = self.cross.__array_namespace__().linalg
        slopes, cutoff = span.T @ self.cross @ span, ROUNDING
        if least_slope and slopes.size:
            cutoff = least_slope / (linalg.svdvals(slopes)[0] + 1e-300)
        inverse = span @ linalg.pinv(slopes, rtol=cutoff) @ span.T
        return Solution(inverse @ self.target, inverse)


class Solution(NamedTuple):
    """`inverse` turns any sum with the instruments into what that adds to the coefficients."""

    coefficients: _Coefficients
    inverse: _Square

    def covariance(self, scatter: _Scatter) -> _Scatter:
        """That of the flattened coefficients, given that of the flattened Σ z residualᵀ."""
        return transformed(self.inverse, scatter)

    def covariances(self, scatter: _Scatter) -> Float[Either, "equations terms terms"]:
        """The blocks of `covariance` that belong to one equation each, at far less cost."""
        blocks = scatter.reshape(self.coefficients.shape * 2).diagonal(axis1=1, axis2=3)
        return self.inverse[None] @ blocks.transpose(2, 0, 1).copy() @ self.inverse.T[None]

    def variances(self, scatter: _Scatter) -> _Coefficients:
        return self.covariances(scatter).diagonal(axis1=1, axis2=2).T

    def compensated(self, slopes: _Slopes, diffusion: _Diffusion) -> _Coefficients:
        """The coefficients, if the instruments were taken at midpoints: see `compensation`."""
        return self.coefficients - self.inverse @ compensation(slopes, diffusion)


def compensation(slopes: _Slopes, diffusion: _Diffusion) -> _Coefficients:
    """The mean of Σ z residualᵀ for instruments at the middle of their own step.

    Those have moved by half of the step's noise, so the mean is not zero. `slopes` is Σ h ∂z/∂x.
    """
    return slopes @ diffusion / 2


def transformed(matrix: Float[Either, "new terms"], scatter: _Scatter) -> Float[Either, "_ _"]:
    """The covariance of the flattened `matrix` @ S, given that of the flattened S."""
    half = (matrix @ scatter.reshape(matrix.shape[1], -1)).reshape(-1, len(scatter))
    return (matrix @ half.T.reshape(matrix.shape[1], -1)).reshape(len(half), len(half))
