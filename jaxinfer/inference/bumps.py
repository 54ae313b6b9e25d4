"""Gaussian bumps that are spread evenly over the places where a recording has been."""

from typing import Any

import numpy as np
from scipy.spatial import KDTree

from jaxinfer.data import conversion
from jaxinfer.dynamics.checks import whole

_CLOUD = 4096  # States that stand for the recording.


def placed(data: Any, count: int | None) -> tuple[np.ndarray, np.ndarray]:
    """The centres (count × variables), and the distance between neighbours in each variable."""
    runs = [conversion.numbers(conversion.values(item)[0]) for item in conversion.items(data)]
    if len({run.shape[1] for run in runs}) != 1:
        raise ValueError("the data must be one run, or runs with the same variables")
    x = np.concatenate([run[:: len(run) // 2**16 + 1] for run in runs])
    x, size = x[np.isfinite(x).all(axis=1)], x.shape[1]
    usual = int(np.clip(len(x) // 100, 2, min(12 * size - 5, 40)))
    count = usual if count is None else whole("count", count, 1000, least=2)
    if len(np.unique(x, axis=0)) < 4 * count or not (scale := x.std(axis=0)).all():
        raise ValueError(
            f"{count} bumps need {4 * count} different states, in which all variables vary"
        )
    cloud = np.random.default_rng(0).permutation(x)[:_CLOUD] / scale
    # The loneliest states could not fix a bump of their own.
    lonely = KDTree(cloud).query(cloud, [len(cloud) // 200 + 2])[0][:, 0]
    cloud = _farthest(cloud[lonely <= np.quantile(lonely, 0.995)], 16 * count)
    centres = _farthest(cloud, count)
    for _ in range(50):  # Lloyd's rule evens them out, and draws them half a cell from the edge.
        cells = KDTree(centres).query(cloud)[1] == np.arange(count)[:, None]
        filled = cells.any(axis=1)
        centres[filled] = cells[filled] @ cloud / cells[filled].sum(axis=1, keepdims=True)
    middle = centres.mean(axis=0)
    centres = middle + (centres - middle) * (1 + 0.75 / count ** (1 / size))
    spacing = np.mean(KDTree(centres).query(centres, [2])[0])
    return centres[np.lexsort(centres.T[::-1])] * scale, spacing * scale


def _farthest(points: np.ndarray, count: int) -> np.ndarray:
    """Each one is as far as can be from those before it."""
    chosen, distance = [], np.full(len(points), np.inf)
    for _ in range(min(count, len(points))):
        chosen.append(points[distance.argmax()])
        distance = np.minimum(distance, np.sum((points - chosen[-1]) ** 2, axis=1))
    return np.array(chosen)
