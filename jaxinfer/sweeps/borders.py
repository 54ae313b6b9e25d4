"""Members that are neighbours, and the chaos that borders on regular motion."""

import functools

import numpy as np

from jaxinfer.lyapunov import Regime
from jaxinfer.sweeps.samples import Grid, Samples

_MOST_AXES = 4  # Among more, scattered points are all far apart.
_CHAOTIC = [Regime.code(name) for name in ("chaotic", "hyperchaotic")]
_REGULAR = [Regime.code(name) for name in ("fixed point", "periodic", "quasiperiodic")]


def is_chaotic(regimes: np.ndarray) -> np.ndarray:
    return np.isin(regimes, _CHAOTIC)


def scattered_pairs(places: np.ndarray) -> np.ndarray:
    """The numbers of neighbours among members × axes, as two rows, whatever each axis's scale."""
    from scipy.spatial import KDTree

    ranks, count = places.argsort(0).argsort(0), min(2 * places.shape[1] + 1, len(places))
    others = KDTree(ranks).query(ranks, list(range(1, count + 1)))[1]
    return np.unique(
        np.sort([np.arange(len(places)).repeat(count), others.ravel()], axis=0), axis=1
    )


class Border:
    """The `new` chaotic members beside regular ones, whose chaos is most often a long transient.

    The caller changes `regimes` in place, and a member that proves regular moves the border on.
    """

    def __init__(self, samples: Samples, regimes: np.ndarray, new: np.ndarray) -> None:
        self._samples, self._regimes, self._unseen = samples, regimes, is_chaotic(regimes) & new

    def next(self) -> np.ndarray:
        """The numbers of those that have not been handed out before."""
        regular = np.isin(self._regimes, _REGULAR)
        if not (regular.any() and self._unseen.any()):
            return np.zeros(0, int)
        members = np.flatnonzero(self._unseen & self._beside(regular))
        self._unseen[members] = False
        return members

    def _beside(self, chosen: np.ndarray) -> np.ndarray:
        """Which members have a `chosen` neighbour."""
        beside, shape = np.zeros_like(chosen), self._samples.shape
        if not isinstance(self._samples, Grid):
            beside[self._pairs[chosen[self._pairs[::-1]]]] = True
            return beside
        for axis in range(len(shape)):
            here, there = (np.moveaxis(a.reshape(shape), axis, 0) for a in (beside, chosen))
            here[1:] |= there[:-1]
            here[:-1] |= there[1:]
        return beside

    @functools.cached_property
    def _pairs(self) -> np.ndarray:
        samples = self._samples
        if sum(a.size for a in samples.points(0, 1).values()) > _MOST_AXES:
            return np.zeros((2, 0), int)
        places = [a.reshape(len(a), -1) for a in samples.points(0, samples.size).values()]
        return scattered_pairs(np.hstack(places))
