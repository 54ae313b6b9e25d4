"""A diffusion matrix that depends on the state: a second regression, of squared residuals."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import null_space

from jaxinfer.inference.estimator.kernels import Kernels
from jaxinfer.inference.estimator.regression import Attempt, Regression
from jaxinfer.inference.estimator.sums import solver
from jaxinfer.numerics.covariance import factor, spanned
from jaxinfer.numerics.gaussian import common_scale
from jaxinfer.numerics.series import score_covariance

LEAST = 0.01  # of the mean variance


class SquareSums(NamedTuple):
    """As in `Sums`, with one equation for each entry of D's upper triangle."""

    gram: np.ndarray
    cross: np.ndarray
    target: np.ndarray
    scatter: np.ndarray


def gather(
    kernels: Kernels, regression: Regression, fit: Attempt, before: SquareSums | None
) -> SquareSums:
    rows, size, squares = fit.rows, regression.equations, regression.squares(fit)
    i, j = np.triu_indices(size)
    valid = np.isfinite(squares[0])
    past, squares = np.where(valid, rows.past, np.nan), np.where(valid, squares, 0)
    # The mean is that of the constant estimate, which allows for the drift within an interval.
    span = np.where(valid, rows.rule.integral.weights.sum(axis=0), 0)
    mean = fit.noise.value[0, -size:, -size:][i, j]
    squares += np.outer(mean - squares.sum(axis=1) / max(span.sum(), 1e-300), span)

    t, integral = regression.t, rows.rule.integral
    sums = kernels.products(t, past, t, rows.states, integral, rows.excess, squares)
    gram, cross, target = sums if before is None else map(np.add, sums, before[:3])
    fitted = kernels.drifts(
        solver(gram, cross, kernels.dtype) @ target, t, rows.states, rows.excess
    )
    left = np.where(valid, squares - integral(fitted), 0)
    level = np.diag(np.sum(left**2, axis=1) / max(span.sum(), 1e-300))
    scores = kernels.scores(t, past, left)[0]
    spread = score_covariance(scores, sums[0], spanned(sums[0], kernels.dtype)[0], left, level)
    return SquareSums(gram, cross, target, spread + (0 if before is None else before.scatter))


def solve(sums: SquareSums, kernels: Kernels, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients (terms × size × size), and a root of their covariance (one more axis)."""
    inverse = np.linalg.solve(kernels.mixing, solver(sums.gram, sums.cross, kernels.dtype))
    root = factor(sums.scatter)
    root = np.tensordot(inverse, root.reshape(len(inverse), -1, len(root)), 1)
    return (inverse @ sums.target)[:, _entries(size)], root[:, _entries(size)]


def made_positive(
    coefficients: np.ndarray, root: np.ndarray, mean: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """What `solve` returned, with matrices that are positive definite, and about this `mean`.

    Each entry is first drawn towards its mean over the terms, as far as its errors explain the
    differences. Projected gradient descent then finds the nearest matrices that are allowed.
    """
    count, size = coefficients.shape[:2]
    upper, contrasts = np.triu_indices(size), null_space(np.ones((1, count))).T
    values, roots, precision = coefficients[:, *upper].T, [], np.zeros((count, count))
    for k, own in enumerate(np.moveaxis(root[:, *upper], 1, 0)):
        apart = contrasts @ own
        scale = common_scale(contrasts @ values[k], apart)
        gain = np.linalg.solve(apart @ apart.T + scale**2 * np.eye(count - 1), apart @ own.T).T
        values[k] -= gain @ contrasts @ values[k]
        roots.append(np.c_[own - gain @ apart, np.kron(np.eye(len(values))[k], scale * gain)])
        if upper[0][k] == upper[1][k]:
            weight = np.linalg.pinv(roots[-1] @ roots[-1].T, hermitian=True)
            precision += weight / (np.trace(weight) + 1e-300)
    wanted, root = values.T[:, _entries(size)], np.stack(roots, axis=1)[:, _entries(size)]
    precision /= np.abs(precision).sum(axis=1, keepdims=True) + 1e-300
    found = floored(wanted, mean)
    for _ in range(500 * (not np.allclose(found, wanted, rtol=1e-9, atol=0))):
        found = floored(found - np.tensordot(precision, found - wanted, 1), mean)
    return found, root


def floored(matrices: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """The nearest whose variance in any direction is `LEAST` of that of their `mean`, or more."""
    scale = np.sqrt(np.diag(mean)) + 1e-150
    values, axes = np.linalg.eigh(matrices / np.outer(scale, scale))
    return (axes * values.clip(LEAST)[..., None, :]) @ axes.mT * np.outer(scale, scale)


def constant(value: np.ndarray, stderr: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What `solve` returns, for a constant matrix whose entries are taken as independent."""
    size = len(value)
    return value[None], np.diag(stderr[np.triu_indices(size)])[None, _entries(size)]


def _entries(size: int) -> np.ndarray:
    """The place in the upper triangle of each entry of a symmetric matrix."""
    entries = np.zeros((size, size), int)
    entries[np.triu_indices(size)] = range(size * (size + 1) // 2)
    return np.maximum(entries, entries.T)
