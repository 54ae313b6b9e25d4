"""The covariance of a sum of scores, whether or not the noise is white or the same everywhere."""

import numpy as np

FEWEST = 24  # windows that a covariance is taken from


def covariance(
    scores: np.ndarray,
    gram: np.ndarray,
    span: np.ndarray,
    residuals: np.ndarray,
    diffusion: np.ndarray,
) -> np.ndarray:
    """Of Σ z ⊗ r, from its parts under triangular windows (windows × terms × equations).

    The windows are widened until that changes nothing, which covers correlated residuals. The
    result is shrunk towards gram ⊗ D, what white noise would give, by as many windows as it has
    rows: so it has full rank, and short recordings get the textbook answer.
    """
    _, terms, equations = scores.shape
    white = np.tensordot(scores, span, (1, 0))
    while (count := np.count_nonzero(scores[:, 0, 0])) >= 2 * FEWEST:
        wider = _widened(white)
        shift = np.abs(np.log((_power(wider) + 1e-300) / (_power(white) + 1e-300)))
        if np.all(shift < 0.02 + 2.5 * np.sqrt(2 / count / max(span.shape[1], 1) ** 0.5)):
            break
        scores, white = _widened(scores), wider

    flat, kept = scores.reshape(len(scores), -1), count / max(count - 1.5, 0.5)
    measured = 1.5 * kept * flat.T @ flat  # the squares of overlapping triangles average 2/3
    level = 1.5 * kept * _power(white) / max(span.shape[1], 1)
    level = np.maximum(np.diag(diffusion), level if count >= FEWEST else 0)
    products = residuals @ residuals.T
    scale = np.sqrt(level / (np.diag(products) + 1e-300))
    share = max(count - 4, 0) / (count + terms * equations + FEWEST)
    return share * measured + (1 - share) * np.kron(gram, products * np.outer(scale, scale))


def _power(white: np.ndarray) -> np.ndarray:
    return np.einsum("bdm,bdm->d", white, white)


def _widened(sums: np.ndarray) -> np.ndarray:
    """Sums under triangles twice as wide."""
    sums = np.concatenate([sums, np.zeros((1 - len(sums) % 2, *sums.shape[1:]))])
    wider, halves = sums[::2].copy(), sums[1::2] / 2
    wider[:-1] += halves
    wider[1:] += halves
    return wider
