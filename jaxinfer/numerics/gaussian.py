"""Gaussian updates on the host: of fixed unknowns, and of ones that take a random walk."""

from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float
from scipy.linalg import solve_triangular

from jaxinfer.numerics.covariance import principal_axes


class LinearGaussian(NamedTuple):
    """`matrix` @ c = `vector` + standard normal noise. Entries that are not `free` are `fixed`."""

    matrix: Float[np.ndarray, "equations unknowns"]
    vector: Float[np.ndarray, "equations"]
    free: Bool[np.ndarray, "unknowns"]
    fixed: Float[np.ndarray, "unknowns"]

    def restricted(self, allowed: np.ndarray) -> Self:
        """With the free unknowns that are not `allowed` fixed at zero."""
        return self._replace(free=self.free & np.ravel(allowed))

    def given(self, matrix: np.ndarray, vector: np.ndarray, covariance: np.ndarray) -> Self:
        """With the equations `matrix` @ c = `vector` too, whose noise has this covariance."""
        scale, values, axes = principal_axes(covariance)
        whiten = (axes / np.sqrt(values.clip(1e-12))).T / scale
        return self._replace(
            matrix=np.vstack([self.matrix, whiten @ matrix]),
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

    def at_zero(self, chosen: np.ndarray) -> tuple[float, float]:
        """Of these unknowns: the squared Mahalanobis distance of 0, and ½ log det covariance."""
        mean, root = self.solve()
        r = np.linalg.qr(root[chosen].T, mode="r")
        z = solve_triangular(r, mean[chosen], trans="T")
        return float(z @ z), float(np.log(np.abs(np.diag(r))).sum())


def common_scale(values: np.ndarray, root: np.ndarray) -> float:
    """The standard deviation of normal unknowns about zero, from estimates with errors `root` @ z.

    It is the median under a flat prior, which unlike the likeliest value is never zero.
    """
    axes, errors, _ = np.linalg.svd(root, full_matrices=False)
    values, errors = axes.T @ values, errors.clip(1e-12 * errors[0] + 1e-150)
    scales = np.geomspace(errors.min() / 30, 10 * max(errors.max(), np.abs(values).max()), 400)
    variances = errors**2 + scales[:, None] ** 2
    logs = np.log(scales) - np.sum(values**2 / variances + np.log(variances), axis=1) / 2
    weights = np.cumsum(np.exp(logs - logs.max()))
    return float(scales[np.searchsorted(weights, weights[-1] / 2)])


class Walk(NamedTuple):
    """The smoothed law at each time, and the factor by which MacKay's rule would change a step."""

    means: Float[np.ndarray, "times unknowns"]
    covariances: Float[np.ndarray, "times unknowns unknowns"]
    step_factors: Float[np.ndarray, "unknowns"]


def smooth_random_walk(
    precisions: Float[np.ndarray, "times unknowns unknowns"],
    shifts: Float[np.ndarray, "times unknowns"],
    root: Float[np.ndarray, "unknowns unknowns"],
    steps: Float[np.ndarray, "unknowns"],
) -> Walk:
    """The posterior of unknowns that take a random walk, whose steps have these variances.

    The data of each time give a precision, which may be singular, and a precision × mean in
    `shifts`. The steps are independent in the coordinates `root` @ state.
    """
    count, size = shifts.shape
    inverse, one = np.linalg.inv(root), np.eye(size)
    widening = (inverse * steps) @ inverse.T
    means, covariances = np.empty_like(shifts), np.empty_like(precisions)
    # Forwards, each time learns from the earlier ones. The first belief is as good as flat.
    mean, covariance = np.zeros(size), 1e6 * count * one
    for k in range(count):
        covariance = np.linalg.solve(one + covariance @ precisions[k], covariance)
        means[k] = mean = mean + covariance @ (shifts[k] - precisions[k] @ mean)
        covariances[k] = (covariance + covariance.T) / 2
        covariance = covariances[k] + widening
    # Backwards, it learns from the later ones. The steps that this finds are compared with those
    # that the given variances would lead it to find.
    seen, expected = np.zeros((2, size))
    for k in reversed(range(count - 1)):
        predicted = covariances[k] + widening
        weight = np.linalg.inv(predicted)
        pull = weight @ (means[k + 1] - means[k])
        learnt = weight @ (predicted - covariances[k + 1]) @ weight
        means[k] += covariances[k] @ pull
        covariances[k] -= covariances[k] @ learnt @ covariances[k]
        seen += (pull @ inverse) ** 2
        expected += np.sum(inverse * (learnt @ inverse), axis=0)
    return Walk(means, covariances, seen / expected.clip(1e-300))
