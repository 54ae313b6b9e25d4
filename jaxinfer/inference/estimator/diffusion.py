"""A diffusion matrix that depends on the state: a second regression, of squared residuals."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.linalg import null_space

from jaxinfer.inference.estimator.core import Moments
from jaxinfer.inference.estimator.kernels import Kernels
from jaxinfer.inference.estimator.regression import Attempt, Regression
from jaxinfer.inference.estimator.shapes import Coefficients, Covariance, Gram, Scatter
from jaxinfer.numerics.covariance import factor
from jaxinfer.numerics.gaussian import common_scale
from jaxinfer.numerics.series import score_covariance

LEAST = 0.01  # of the mean variance
DESCENT = 500  # steps towards the nearest positive matrices

Matrices = Float[np.ndarray, "terms equations equations"]


class SquareSums(NamedTuple):
    """As in `Sums`, with one equation for each entry of D's upper triangle."""

    gram: Gram
    cross: Gram
    target: Coefficients
    scatter: Scatter

    @property
    def moments(self) -> Moments:
        return Moments(self.gram, self.cross, self.target)


class Diffusion(NamedTuple):
    """D's coefficients. Their errors are `root` @ independent standard normals."""

    coefficients: Matrices
    root: Float[np.ndarray, "terms equations equations _"]


def gather(
    kernels: Kernels, regression: Regression, fit: Attempt, before: SquareSums | None
) -> SquareSums:
    rows, squares, last = fit.rows, regression.squares(fit), regression.last
    valid = np.isfinite(squares[0])
    past, squares = np.where(valid, rows.past, np.nan), np.where(valid, squares, 0)
    duration = np.where(valid, rows.duration, 0)
    time = max(duration.sum(), 1e-300)
    # The mean is that of the constant estimate, which allows for the drift within an interval.
    # As far as that is plausible it is a factor, since a shift would swamp a place of little noise.
    i, j = np.triu_indices(regression.equations)
    mean = fit.noise.diffusion[last, last][i, j]
    ratios = (mean * time / (squares.sum(axis=1) + 1e-300))[i == j].clip(0.5, 2)
    squares *= np.sqrt(ratios[i] * ratios[j])[:, None]
    squares += np.outer(mean - squares.sum(axis=1) / time, duration)

    t, integral = regression.t, rows.rule.integral
    own = kernels.moments(t, past, t, rows.states, integral, rows.excess, squares)
    total = own.plus(before.moments if before else None)
    c = total.solve(total.span(kernels.dtype)).coefficients
    left = np.where(valid, squares - integral(kernels.drifts(c, t, rows.states, rows.excess)), 0)
    scores, level = kernels.scores(t, past, left)[0], np.diag(np.sum(left**2, axis=1) / time)
    scatter = score_covariance(scores, own.gram, own.span(kernels.dtype), left, level)
    return SquareSums(*total, scatter=scatter + (before.scatter if before else 0))


def solve(sums: SquareSums, kernels: Kernels, size: int) -> Diffusion:
    solution = sums.moments.solve(sums.moments.span(kernels.dtype))
    inverse = np.linalg.solve(kernels.mixing, solution.inverse)  # to the user's terms
    root = factor(sums.scatter)
    root = np.tensordot(inverse, root.reshape(len(inverse), -1, len(root)), 1)
    return Diffusion((inverse @ sums.target)[:, _entries(size)], root[:, _entries(size)])


def constant(value: Covariance, stderr: Covariance) -> Diffusion:
    """A constant matrix, whose entries are taken as independent."""
    size = len(value)
    return Diffusion(value[None], np.diag(stderr[np.triu_indices(size)])[None, _entries(size)])


def made_positive(found: Diffusion, mean: Covariance) -> Diffusion:
    """With matrices that are positive definite, and about this `mean`.

    Projected gradient descent finds the nearest that are allowed, as the errors measure nearness.
    """
    wanted, root = _pooled(found)
    precision = np.zeros((len(wanted), len(wanted)))
    for i in range(len(mean)):
        weight = np.linalg.pinv(root[:, i, i] @ root[:, i, i].T, hermitian=True)
        precision += weight / (np.trace(weight) + 1e-300)
    precision /= np.abs(precision).sum(axis=1, keepdims=True) + 1e-300  # so that no step overshoots
    nearest = floored(wanted, mean)
    if not np.allclose(nearest, wanted, rtol=1e-9, atol=0):
        for _ in range(DESCENT):
            nearest = floored(nearest - np.tensordot(precision, nearest - wanted, 1), mean)
    return Diffusion(nearest, root)


def _pooled(found: Diffusion) -> Diffusion:
    """Each entry drawn towards its mean over the terms, as far as errors explain the scatter."""
    count, size = found.coefficients.shape[:2]
    upper, contrasts = np.triu_indices(size), null_space(np.ones((1, count))).T
    values, roots = found.coefficients[:, *upper].T, []
    for k, own in enumerate(np.moveaxis(found.root[:, *upper], 1, 0)):
        apart = contrasts @ own
        scale = common_scale(contrasts @ values[k], apart)
        gain = np.linalg.solve(apart @ apart.T + scale**2 * np.eye(count - 1), apart @ own.T).T
        values[k] -= gain @ contrasts @ values[k]
        roots.append(np.c_[own - gain @ apart, np.kron(np.eye(len(values))[k], scale * gain)])
    return Diffusion(values.T[:, _entries(size)], np.stack(roots, axis=1)[:, _entries(size)])


def floored(matrices: Float[np.ndarray, "... equations equations"], mean: Covariance) -> np.ndarray:
    """The nearest whose variance in any direction is `LEAST` of that of their `mean`, or more."""
    scale = np.sqrt(np.diag(mean)) + 1e-150
    values, axes = np.linalg.eigh(matrices / np.outer(scale, scale))
    return (axes * values.clip(LEAST)[..., None, :]) @ axes.mT * np.outer(scale, scale)


def _entries(size: int) -> Int[np.ndarray, "size size"]:
    """The place in the upper triangle of each entry of a symmetric matrix."""
    entries = np.zeros((size, size), int)
    entries[np.triu_indices(size)] = range(size * (size + 1) // 2)
    return np.maximum(entries, entries.T)
