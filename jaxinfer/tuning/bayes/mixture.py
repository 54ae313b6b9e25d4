"""Mixtures of normal distributions, which serve as proposals and as priors."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.spatial.distance import cdist

_MOST_KERNELS = 500  # so that a density costs a fixed time, however large the population
_ROWS = 2048  # points whose density is computed at once


class Mixture(NamedTuple):
    """Normal components. The `factors` are the lower Cholesky factors of their covariances."""

    weights: Float[np.ndarray, " components"]
    means: Float[np.ndarray, "components n"]
    factors: Float[np.ndarray, "components n n"]

    def sample(self, count: int, random: np.random.Generator) -> np.ndarray:
        chosen = random.choice(len(self.weights), count, p=self.weights)
        draws = random.normal(size=(count, self.means.shape[1]))
        return self.means[chosen] + np.einsum("ijk,ik->ij", self.factors[chosen], draws)

    def log_density(self, points: np.ndarray) -> np.ndarray:
        """Up to a constant."""
        centre, inverses = self.weights @ self.means, np.linalg.inv(self.factors)
        offsets = np.einsum("cij,cj->ci", inverses, self.means - centre)
        heights = np.log(self.weights * np.abs(np.diagonal(inverses, axis1=1, axis2=2)).T.prod(0))
        stacked, parts = inverses.reshape(-1, len(centre)).T, []
        for part in np.array_split(points - centre, 1 + len(points) * len(centre) // _ROWS):
            whitened = (part @ stacked).reshape(len(part), *offsets.shape) - offsets
            logs = heights - np.einsum("pci,pci->pc", whitened, whitened) / 2
            top = logs.max(axis=1, initial=-np.inf)
            parts.append(top + np.log(np.exp(logs - top[:, None]).sum(axis=1)))
        return np.concatenate(parts)


def normal(points: np.ndarray, weights: np.ndarray, scale: float = 1) -> Mixture:
    """One normal distribution with a population's mean, and `scale` times its spread."""
    covariance = np.atleast_2d(np.cov(points.T, aweights=weights + 0.01 / len(points)))
    factor = np.linalg.cholesky(covariance + 1e-12 * np.diag(np.diag(covariance)))
    return Mixture(np.ones(1), (weights @ points)[None], scale * factor[None])


def halfway(first: Mixture, second: Mixture) -> Mixture:
    """The geometric mean of two normal distributions."""
    a, b = (np.linalg.inv(one.factors[0]) for one in (first, second))
    upper = np.linalg.qr(np.vstack([a, b]) / 2**0.5, mode="r")
    covariance = np.linalg.inv(upper) @ np.linalg.inv(upper).T
    mean = first.means[0] + covariance @ b.T @ b @ (second.means[0] - first.means[0]) / 2
    return Mixture(np.ones(1), mean[None], np.linalg.cholesky(covariance)[None])


def mixed(*parts: tuple[float, Mixture]) -> Mixture:
    """Mixtures with their shares, as one."""
    scaled = (part._replace(weights=share * part.weights) for share, part in parts)
    return Mixture(*map(np.concatenate, zip(*scaled, strict=True)))


def kernels(points: np.ndarray, weights: np.ndarray, random: np.random.Generator) -> Mixture:
    """Kernels on a weighted population, each shaped like its neighbours (Filippi et al. 2013)."""
    (count, n), (_, (mean,), (whole,)) = points.shape, normal(points, weights)
    whitened = np.linalg.solve(whole, (points - mean).T).T
    # Systematic resampling chooses the points that get a kernel.
    spots = (np.arange(_MOST_KERNELS) + random.random()) / _MOST_KERNELS
    chosen = np.minimum(np.searchsorted(np.cumsum(weights), spots), count - 1)
    chosen, repeats = np.unique(chosen, return_counts=True)
    pool = whitened[: 4 * _MOST_KERNELS]
    neighbours = min(max(len(pool) // 8, 8 * n), len(pool))
    distances = cdist(whitened[chosen], pool, "sqeuclidean")
    near = pool[np.argpartition(distances, neighbours - 1, axis=1)[:, :neighbours]]
    near -= whitened[chosen][:, None]
    local = np.linalg.cholesky(near.mT @ near / neighbours + 1e-4 * np.eye(n))
    return Mixture(repeats / _MOST_KERNELS, points[chosen], whole @ local)
