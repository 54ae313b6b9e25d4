"""Summaries of noisy paths, learnt from simulations (Fearnhead and Prangle 2012).

Two paths of a noisy system differ by chance, and are closest where it has the least noise. So data
sets are compared by what a regression makes of them: an estimate of each unknown.
"""

import numpy as np

from jaxinfer.tuning.measurements import Measurements

_STRETCHES = 8  # whose means describe the course in time
_PARTNERS = 8  # variables that may enter another one's drift


def learn(found: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The matrix from simulations' `features` to their `points`, in units of its errors."""
    scale = found.std(axis=0)
    scale = np.where(scale > 1e-9, scale, np.inf)
    x, y = (found - found.mean(axis=0)) / scale, points - points.mean(axis=0)
    weights = np.linalg.solve(x.T @ x + 1e-6 * len(x) * np.eye(x.shape[1]), x.T @ y)
    misses = y - x @ weights
    root = np.linalg.cholesky(misses.T @ misses / len(y) + 1e-12 * np.diag(y.var(axis=0)))
    return np.linalg.solve(root, (weights / scale[:, None]).T).T


def features(seen: np.ndarray, data: Measurements) -> np.ndarray:
    """Of each data set (members × samples × variables): its course, spread, steps and drift."""
    z = np.clip((seen - np.nanmean(data.values, axis=0)) / data.spread, -1e6, 1e6)
    z, found = np.where(np.isnan(data.values), 0, z), []
    for i, known in enumerate(np.isfinite(data.values).T):
        x = z[:, known, i]
        found += [part.mean(axis=1) for part in np.array_split(x, min(_STRETCHES, x.shape[1]), 1)]
        found += [*np.quantile(x, [0.1, 0.3, 0.5, 0.7, 0.9], axis=1), *_size(x.T - x.mean(1))]
        order = np.flatnonzero(known)[np.argsort(data.runs[known], kind="stable")]
        for lag in 2 ** np.arange((order.size // 2).bit_length()):
            early, late = order[:-lag], order[lag:]
            paired = (data.runs[early] == data.runs[late]) & (data.times[early] < data.times[late])
            if paired.any():
                early, late = early[paired], late[paired]
                spans = data.times[late] - data.times[early]
                roots, steps = np.sqrt(spans / spans.mean()), z[:, late, i] - z[:, early, i]
                found += _size((steps / roots).T)
                if lag <= 2 and early.size >= 8:
                    found += _drift(z[:, early], i, steps / roots, roots)
    return np.arcsinh(np.column_stack(found) / 3)  # A wild path must not rule the regression.


def _size(series: np.ndarray) -> list[np.ndarray]:
    """The root mean square and its logarithm, since a prior may be even in either."""
    size = np.sqrt(np.mean(series**2, axis=0) + 1e-12)
    return [size, np.log(size)]


def _drift(z: np.ndarray, i: int, steps: np.ndarray, roots: np.ndarray) -> list[np.ndarray]:
    """The coefficients of a linear and of a cubic drift of variable `i`, and what each leaves."""
    own, found = z[..., i : i + 1], []
    others = z[..., (i + np.arange(min(z.shape[2], _PARTNERS))) % z.shape[2]]
    terms = np.concatenate([own**0, others, own**2, own**3], axis=2) * roots[:, None]
    for some in (terms[..., :-2], terms):
        gram = some.mT @ some
        gram += (1e-9 * gram + 1e-3) * np.eye(some.shape[2])
        weights = np.linalg.solve(gram, some.mT @ steps[..., None])
        found += [*weights[..., 0].T, *_size((steps - (some @ weights)[..., 0]).T)]
    return found
