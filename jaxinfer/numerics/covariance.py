"""Covariance and information matrices, taken apart in units that suit each of their variables."""

import numpy as np


def principal_axes(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The units that give a diagonal of ones, and the eigenvalues and axes in those units."""
    scale = np.sqrt(np.diag(matrix))
    scale = np.where(scale > 0, scale, 1)
    values, axes = np.linalg.eigh(matrix / np.outer(scale, scale))
    return scale, values, axes


def factor(covariance: np.ndarray, least: float | None = None) -> np.ndarray:
    """R with R Rᵀ = `covariance`: a column for each axis with over `least` of the most variance."""
    _, values, axes = principal_axes(covariance)
    columns = np.sqrt(np.diag(covariance))[:, None] * axes * np.sqrt(values.clip(0))
    return columns if least is None else columns[:, values > least * values[-1]]


def spanned(gram: np.ndarray, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """Combinations of terms that are orthonormal on the data, and unit ones that vanish on them."""
    scale, values, axes = principal_axes(gram)
    kept = values > 30 * np.finfo(dtype).eps * max(values[-1], 1) ** 0.5
    return axes[:, kept] / np.sqrt(values[kept]) / scale[:, None], axes[:, ~kept]


def semidefinite(matrix: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """The nearest matrix with no negative variance, in units of each variable's `scale`."""
    units = np.outer(scale + 1e-150, scale + 1e-150)
    values, vectors = np.linalg.eigh(matrix / units)
    return (vectors * values.clip(0)) @ vectors.T * units


def noise_matrix(diffusion: np.ndarray) -> np.ndarray:
    """A matrix σ with σσᵀ = D, without any negative part of D."""
    scale = np.sqrt(np.diag(diffusion).clip(0))
    units = np.outer(scale, scale)
    values, vectors = np.linalg.eigh((diffusion / np.where(units > 0, units, np.inf)).clip(-1, 1))
    return scale[:, None] * (vectors * np.sqrt(values.clip(0))) @ vectors.T
