"""Members that are neighbours, and a longer look at chaos that borders on regular motion."""

from collections.abc import Callable

import numpy as np

from jaxinfer.lyapunov import Regime
from jaxinfer.sweeps.samples import Grid, Samples
from jaxinfer.sweeps.task import Columns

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


def look_again(
    samples: Samples, columns: Columns, new: np.ndarray, run: Callable[[np.ndarray], None]
) -> None:
    """Have `run` redo each `new` chaotic member beside a regular one.

    Chaos is most often a long transient there. A member that proves regular moves the border on.
    """
    codes, seen = columns["regime"], np.zeros(samples.size, bool)

    def sides() -> tuple[np.ndarray, np.ndarray]:
        """The chaotic members that may still be redone, and the regular ones."""
        return is_chaotic(codes) & new & ~seen, np.isin(codes, _REGULAR)

    if not all(side.any() for side in sides()):
        return
    if isinstance(samples, Grid):
        pairs = grid_pairs(samples.shape)
    elif sum(a.size for a in samples.points(0, 1).values()) <= _MOST_AXES:
        places = [a.reshape(len(a), -1) for a in samples.points(0, samples.size).values()]
        pairs = scattered_pairs(np.hstack(places))
    else:
        return
    pairs = pairs[:, sides()[0][pairs].any(0)]
    while True:
        chaotic, regular = sides()
        members = np.unique(pairs[chaotic[pairs] & regular[pairs[::-1]]])
        if not members.size:
            return
        run(members)
        seen[members] = True
