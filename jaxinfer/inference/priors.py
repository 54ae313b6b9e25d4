"""Priors, and the Gaussian over coefficients that they form with the data's equations."""

from dataclasses import dataclass

import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Bool, Float
from scipy.special import chdtrc

from jaxinfer.dynamics.checks import finite_array, real_array
from jaxinfer.inference.allowances.misfit import LEVEL
from jaxinfer.inference.estimator.core import transformed
from jaxinfer.inference.estimator.kernels import Kernels
from jaxinfer.inference.estimator.sums import Sums
from jaxinfer.numerics.gaussian import LinearGaussian, common_scale


@dataclass(frozen=True)
class Prior:
    """Independent Gaussian beliefs about the coefficients.

    `mean` and `std` are numbers, or arrays of terms × equations. A `std` of infinity says nothing
    about a coefficient, and one of 0 fixes it at its mean.
    """

    mean: ArrayLike = 0.0
    std: ArrayLike = np.inf


def belief(prior: Prior, shape: tuple[int, int]) -> LinearGaussian:
    """Over the flattened coefficients, of this shape."""
    mean, std = finite_array("prior mean", prior.mean), real_array("prior std", prior.std)
    if not np.all(std >= 0):
        raise ValueError(f"a prior's std must be 0 or more, not {prior.std}")
    try:
        mean, std = (
            np.broadcast_to(a[:, None] if a.ndim == 1 else a, shape).ravel() for a in (mean, std)
        )
    except ValueError:
        raise ValueError(
            f"a prior's mean and std are numbers or arrays of terms × equations, {shape}, "
            f"not of the shapes {mean.shape} and {std.shape}"
        ) from None
    rows = np.flatnonzero((std > 0) & (std < np.inf))
    matrix = np.zeros((len(rows), std.size))
    matrix[np.arange(len(rows)), rows] = 1 / std[rows]
    return LinearGaussian(matrix, matrix @ mean, std > 0, np.where(std > 0, 0, mean))


def updated(prior: LinearGaussian, sums: Sums, kernels: Kernels) -> LinearGaussian:
    """With the data's equations too. The quadrature's error counts as noise in them."""
    span = sums.moments.span(kernels.dtype).T
    bias, target = (span @ sums.truncation).ravel(), span @ sums.target
    # An equation that holds exactly still has the error of rounding.
    size = np.abs(target).max(axis=0, initial=1e-100)
    least = np.tile(10 * np.finfo(kernels.dtype).eps * size, len(span)) ** 2
    # The quadrature's error is known in size, but only roughly in direction.
    least += np.tile(np.mean(bias.reshape(target.shape) ** 2, axis=0), len(span))
    covariance = transformed(span, sums.scatter) + np.outer(bias, bias) + np.diag(least)
    matrix = np.kron(span @ sums.cross @ kernels.mixing, np.eye(target.shape[1]))
    return prior.given(matrix, target.ravel(), covariance)


def shrunk(gaussian: LinearGaussian, bumps: Bool[np.ndarray, "terms"]) -> LinearGaussian:
    """With a prior on the terms that `bumps` marks, as wide as each equation's data call for."""
    mean, root = gaussian.solve()
    places = np.arange(mean.size).reshape(len(bumps), -1)[bumps]
    for own in (column[gaussian.free[column]] for column in places.T):
        if own.size > 1:
            variance = common_scale(mean[own], root[own]) ** 2 * np.eye(own.size)
            gaussian = gaussian.given(np.eye(mean.size)[own], np.zeros(own.size), variance)
    return gaussian


def conflict(
    gaussian: LinearGaussian, mean: Float[np.ndarray, "coefficients"], sums: Sums, kernels: Kernels
) -> float:
    """The share of the drift that a prior or a dropped term keeps out, if that is significant."""
    left = gaussian.vector - gaussian.matrix @ mean
    freedom = left.size - np.count_nonzero(gaussian.free)
    if freedom < 1 or chdtrc(freedom, left @ left) > LEVEL:
        return 0.0
    span = sums.moments.span(kernels.dtype).T
    missed = sums.target - sums.cross @ kernels.mixing @ mean.reshape(sums.target.shape)
    missed, whole = (np.linalg.norm(span @ a, axis=0) for a in (missed, sums.target))
    return float(np.max(missed / (whole + 1e-300)))
