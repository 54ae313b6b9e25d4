"""A diffusion matrix that depends on the state: a second regression, of squared residuals."""

from typing import NamedTuple

import numpy as np

from jaxinfer.inference.linear.kernels import Kernels
from jaxinfer.inference.linear.regression import Attempt, Regression
from jaxinfer.inference.linear.stencils import ahead
from jaxinfer.inference.linear.sums import solver
from jaxinfer.stats.covariance import factor, spanned
from jaxinfer.stats.series import score_covariance


class SquareSums(NamedTuple):
    """As in `Sums`, with one equation for each entry of D's upper triangle."""

    gram: np.ndarray
    cross: np.ndarray
    target: np.ndarray
    scatter: np.ndarray


def gather(
    kernels: Kernels, regression: Regression, fit: Attempt, before: SquareSums | None
) -> SquareSums:
    """∫D dt is the mean of a residual's square plus its products with those sharing its noise."""
    rows, size = fit.rows, regression.equations
    i, j = np.triu_indices(size)
    r = np.where(rows.valid, fit.residuals.own[-size:], np.nan)
    shared = range(1, max(len(rows.rule.change.weights) - 1, 1 - rows.rule.first) + fit.scheme.lag)
    later = sum((ahead(r, lag) for lag in shared), 0 * r)
    squares = r[i] * (r + later)[j] + later[i] * r[j]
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


def constant(value: np.ndarray, stderr: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What `solve` returns, for a constant matrix whose entries are taken as independent."""
    size = len(value)
    return value[None], np.diag(stderr[np.triu_indices(size)])[None, _entries(size)]


def _entries(size: int) -> np.ndarray:
    """The place in the upper triangle of each entry of a symmetric matrix."""
    entries = np.zeros((size, size), int)
    entries[np.triu_indices(size)] = range(size * (size + 1) // 2)
    return np.maximum(entries, entries.T)
