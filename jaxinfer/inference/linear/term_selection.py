"""Which coefficients are real: the subset with the least χ², at a price for each one kept."""

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import ndtri

from jaxinfer.stats.gaussian import LinearGaussian


def choose(gaussian: LinearGaussian, rate: float) -> np.ndarray:
    """The coefficients to keep free, so that any false one is among them with chance `rate`."""
    free = gaussian.free.copy()
    if not free.any():
        return free
    matrix, vector = gaussian.matrix[:, free], gaussian.vector - gaussian.matrix @ gaussian.fixed
    matrix = matrix / np.linalg.norm(matrix, axis=0)
    count = matrix.shape[1]
    price = ndtri(rate / 2 / count) ** 2
    searches = [_descend(matrix, vector, np.full(count, full), price) for full in (True, False)]
    free[gaussian.free] = min(searches, key=lambda search: search[0])[1]
    return free


def _descend(
    matrix: np.ndarray, vector: np.ndarray, kept: np.ndarray, price: float
) -> tuple[float, np.ndarray]:
    """Drop, add or swap terms while that pays. Returns the cost and the subset."""
    seen = set()
    while True:
        inside, outside = np.flatnonzero(kept), np.flatnonzero(~kept)
        q, r = np.linalg.qr(matrix[:, inside])
        rest, others = (a - q @ (q.T @ a) for a in (vector, matrix[:, outside]))
        cost = rest @ rest + price * inside.size
        if kept.tobytes() in seen:  # no move pays, or rounding has closed a loop
            return cost, kept
        seen.add(kept.tobytes())
        # Row i is the direction that only the i-th term inside provides.
        own = solve_triangular(r, q.T)
        own /= np.linalg.norm(own, axis=1, keepdims=True)
        z, overlap = own @ vector, own @ matrix[:, outside]
        pull, size = rest @ others, np.sum(others**2, axis=0) + 1e-28
        swap = (pull + z[:, None] * overlap) ** 2 / (size + overlap**2) - z[:, None] ** 2
        if weak := np.count_nonzero(z**2 < price):
            kept[inside[np.argsort(z**2)[: 1 + weak // 50]]] = False
        elif swap.max(initial=0) > 1e-3:
            i, j = np.unravel_index(np.argmax(swap), swap.shape)
            kept[inside[i]], kept[outside[j]] = False, True
        elif np.max(pull**2 / size, initial=0) > price:
            kept[outside[np.argmax(pull**2 / size)]] = True


def log_bayes_factor(
    posterior: LinearGaussian, prior: LinearGaussian, dropped: np.ndarray, rows: int
) -> float:
    """For the `dropped` coefficients being zero: their posterior density there over their prior's.

    Without a proper prior, this takes one as wide as a single row's information (Schwarz's rule).
    """
    distance, volume = posterior.at_zero(dropped)
    if not prior.matrix.any(axis=0)[prior.free].all():
        return float(np.count_nonzero(dropped) * np.log(rows) - distance) / 2
    prior_distance, prior_volume = prior.at_zero(dropped)
    return (prior_distance - distance) / 2 + prior_volume - volume
