"""Priors, and the Gaussian over coefficients that they form with the data's equations."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from jaxinfer.dynamics.checks import finite_array, real_array
from jaxinfer.inference.sums import Sums, spanned, transformed


@dataclass(frozen=True)
class Prior:
    """Independent Gaussian beliefs about the coefficients.

    `mean` and `std` are numbers, or arrays of terms × equations. A `std` of infinity says nothing
    about a coefficient, and one of 0 fixes it at its mean.
    """

    mean: Any = 0.0
    std: Any = np.inf


class Gaussian(NamedTuple):
    """`matrix` @ c = `vector` + standard normal noise, for the flattened coefficients c.

    Those that are not `free` equal `fixed`.
    """

    matrix: np.ndarray
    vector: np.ndarray
    free: np.ndarray
    fixed: np.ndarray

    @classmethod
    def of_prior(cls, prior: Prior, shape: tuple[int, int]) -> "Gaussian":
        mean, std = finite_array("prior mean", prior.mean), real_array("prior std", prior.std)
        if not np.all(std >= 0):
            raise ValueError(f"a prior's std must be 0 or more, not {prior.std}")
        try:
            mean, std = (
                np.broadcast_to(a[:, None] if a.ndim == 1 else a, shape).ravel()
                for a in (mean, std)
            )
        except ValueError:
            raise ValueError(
                f"a prior's mean and std are numbers or arrays of terms × equations, {shape}, "
                f"not of the shapes {mean.shape} and {std.shape}"
            ) from None
        rows = np.flatnonzero((std > 0) & (std < np.inf))
        matrix = np.zeros((len(rows), std.size))
        matrix[np.arange(len(rows)), rows] = 1 / std[rows]
        return cls(matrix, matrix @ mean, std > 0, np.where(std > 0, 0, mean))

    def restricted(self, allowed: Any) -> "Gaussian":
        """With the free coefficients that are not `allowed` fixed at zero."""
        return self._replace(free=self.free & np.ravel(allowed))

    def given(self, sums: Sums, dtype: np.dtype, mixing: np.ndarray) -> "Gaussian":
        """With the data's equations too. The quadrature's error counts as noise in them."""
        span = spanned(sums.gram, dtype)[0].T
        bias = (span @ sums.truncation).ravel()
        covariance = transformed(span, sums.scatter) + np.outer(bias, bias)
        vector = (span @ sums.target).ravel()
        # An equation that holds exactly still has the error of rounding.
        size = np.abs(span @ sums.target).max(axis=0, initial=1e-100)
        rounding = np.tile(10 * np.finfo(dtype).eps * size, len(span)) ** 2
        scale = np.sqrt(np.diag(covariance) + rounding)
        values, vectors = np.linalg.eigh((covariance + np.diag(rounding)) / np.outer(scale, scale))
        whiten = (vectors / np.sqrt(values.clip(1e-12))).T / scale
        matrix = whiten @ np.kron(span @ sums.cross @ mixing, np.eye(sums.target.shape[1]))
        return self._replace(
            matrix=np.vstack([self.matrix, matrix]),
            vector=np.concatenate([self.vector, whiten @ vector]),
        )

    def solve(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean, and a square root R of the covariance R Rᵀ."""
        count = np.count_nonzero(self.free)
        both = np.column_stack([self.matrix[:, self.free], self.vector - self.matrix @ self.fixed])
        triangle = np.linalg.qr(both, mode="r")[:count]
        mean, root = self.fixed.copy(), np.zeros((self.free.size, count))
        root[self.free] = solve_triangular(triangle[:, :count], np.eye(count))
        return mean + root @ triangle[:, count], root
