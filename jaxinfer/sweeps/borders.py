"""Members that are neighbours, and the chaos that borders on regular motion."""

import numpy as np

from jaxinfer.lyapunov import Regime
from jaxinfer.sweeps.samples import Grid, Samples

_MOST_AXES = 4  # Among more, scattered points are all far apart.
_CHAOTIC = [Regime.code(name) for name in ("chaotic", "hyperchaotic")]
_REGULAR = [Regime.code(name) for name in ("fixed point", "periodic", "quasiperiodic")]


def is_chaotic(regimes: np.ndarray) -> np.ndarray:
    return np.isin(regimes, _CHAOTIC)


def grid_pairs(shape: tuple[int, ...]) -> np.ndarray:
    """The numbers of neighbouring members, as two rows."""
    index = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
    turned = [np.moveaxis(index, axis, 0) for axis in range(index.ndim)]
    return np.hstack([[a[:-1].ravel(), a[1:].ravel()] for a in turned])


def scattered_pairs(places: np.ndarray) -> np.ndarray:
    """As `grid_pairs`, for members × axes, whatever each axis's unit and scale."""
    from scipy.spatial import KDTree

    ranks, count = places.argsort(0).argsort(0), min(2 * places.shape[1] + 1, len(places))
    others = KDTree(ranks).query(ranks, list(range(1, count + 1)))[1]
    return np.unique(
        np.sort([np.arange(len(places)).repeat(count), others.ravel()], axis=0), axis=1
    )


def _pairs(samples: Samples) -> np.ndarray:
    if isinstance(samples, Grid):
        return grid_pairs(samples.shape)
    if sum(a.size for a in samples.points(0, 1).values()) > _MOST_AXES:
        return np.zeros((2, 0), int)
    places = [a.reshape(len(a), -1) for a in samples.points(0, samples.size).values()]
    return scattered_pairs(np.hstack(places))


class Border:
    """The `new` chaotic members beside regular ones, whose chaos is most often a long transient.

    The caller changes `regimes` in place, and a member that proves regular moves the border on.
    """

    def __init__(self, samples: Samples, regimes: np.ndarray, new: np.ndarray) -> None:
        self._regimes, self._unseen = regimes, is_chaotic(regimes) & new
        exists = self._unseen.any() and np.isin(regimes, _REGULAR).any()
        pairs = _pairs(samples) if exists else np.zeros((2, 0), int)
        self._pairs = pairs[:, self._unseen[pairs].any(0)]

    def next(self) -> np.ndarray:
        """The numbers of those that have not been handed out before."""
        pairs, regular = self._pairs, np.isin(self._regimes, _REGULAR)
        members = np.unique(pairs[self._unseen[pairs] & regular[pairs[::-1]]])
        self._unseen[members] = False
        return members
