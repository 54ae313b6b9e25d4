"""The points of a sweep. Any range of them can be made alone, so none has to be stored."""

import functools
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxinfer.dynamics import System
from jaxinfer.dynamics.checks import finite_array, whole
from jaxinfer.integrate.randomness import scramble

MOST_POINTS = 1 << 30
Values = dict[str, np.ndarray]


class Samples(ABC):
    """Values of parameters or initial states. A label is a name, or one entry as in `"x0[2]"`."""

    kind: str
    shape: tuple[int, ...]
    given: Values  # The axes, the points or the bounds.

    @property
    def options(self) -> dict[str, Any]:
        return {}

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @abstractmethod
    def at(self, members: np.ndarray) -> Values:
        """The values of the members with these numbers, by label."""

    def points(self, start: int, stop: int) -> Values:
        return self.at(np.arange(start, min(stop, self.size)))

    def describe(self) -> dict[str, Any]:
        """Plain values from which `restore` makes the same samples."""
        values = [[name, array.tolist()] for name, array in self.given.items()]
        return {"kind": self.kind, "values": values, "options": self.options}


class Grid(Samples):
    """Every combination of the values on some axes."""

    kind = "grid"

    def __init__(self, axes: Mapping[str, ArrayLike]) -> None:
        self.given = _columns(axes)
        self.shape = tuple(map(len, self.given.values()))
        if self.size > MOST_POINTS:
            raise ValueError(f"the grid has {self.size:.3g} points, and the limit is {MOST_POINTS}")

    def at(self, members: np.ndarray) -> Values:
        places = np.unravel_index(members, self.shape)
        return {name: axis[at] for (name, axis), at in zip(self.given.items(), places, strict=True)}


class Points(Samples):
    """Members that are listed one by one: the values share their leading axis."""

    kind = "points"

    def __init__(self, values: Mapping[str, ArrayLike]) -> None:
        self.given = _columns(values)
        lengths = {name: len(column) for name, column in self.given.items()}
        if len(set(lengths.values())) > 1:
            raise ValueError(f"the columns of Points must be equally long, not {lengths}")
        self.shape = (max(lengths.values()),)

    def at(self, members: np.ndarray) -> Values:
        return {name: column[members] for name, column in self.given.items()}


class _InBox(Samples):
    def __init__(
        self, bounds: Mapping[str, ArrayLike], n: int, *, log: Iterable[str] = (), key: int = 0
    ) -> None:
        self.given = _columns(bounds)
        self.log = sorted({log} if isinstance(log, str) else set(log))
        self.shape, self.key = (whole("n", n, MOST_POINTS),), whole("key", key, 2**32 - 1, 0)
        if strangers := [name for name in self.log if name not in self.given]:
            raise ValueError(f"log names {strangers}, but the bounds are of {list(self.given)}")
        for name, ends in self.given.items():
            if len(ends) != 2:
                raise ValueError(f"the bounds of {name!r} must be (low, high), not {ends}")
            if (ends[0] > ends[1]).any():
                raise ValueError(f"the bounds of {name!r} are reversed: {ends[0]} > {ends[1]}")
            if name in self.log and (ends[0] <= 0).any():
                raise ValueError(f"a log scale for {name!r} needs positive bounds, not {ends}")
        self._widths = [ends[0].size for ends in self.given.values()]

    @abstractmethod
    def _unit(self, index: np.ndarray) -> np.ndarray:
        """These points in the unit cube (points × dimensions)."""

    def at(self, members: np.ndarray) -> Values:
        shares = np.split(self._unit(members), np.cumsum(self._widths)[:-1], axis=1)
        values = {}
        for (name, (low, high)), share in zip(self.given.items(), shares, strict=True):
            share = share.reshape(-1, *low.shape)
            logarithmic = name in self.log
            values[name] = (
                low * (high / low) ** share if logarithmic else low + (high - low) * share
            )
        return values

    @property
    def options(self) -> dict[str, Any]:
        return {"n": self.size, "log": self.log, "key": self.key}


class Sobol(_InBox):
    """`n` scrambled Sobol points within `bounds`, such as `{"rho": (0, 30)}`.

    They are even on a logarithmic scale for the names in `log`, and most even if `n` is a power
    of two. `key` is an integer.
    """

    kind = "sobol"

    def _unit(self, index: np.ndarray) -> np.ndarray:
        # Point i is point 0 with one direction XORed in for each bit of i's Gray code.
        first, *directions = _sobol_directions(sum(self._widths), self.size, self.key)
        gray, bits = index ^ (index >> 1), np.tile(first, (len(index), 1))
        for place, direction in enumerate(directions):
            bits ^= np.outer(gray >> place & 1, direction)
        return bits / MOST_POINTS


@functools.lru_cache(maxsize=8)
def _sobol_directions(dimensions: int, count: int, key: int) -> list[np.ndarray]:
    """Point 0 of SciPy's sequence, and the direction of each bit, as integers."""
    from scipy.stats import qmc

    engine, points = qmc.Sobol(dimensions, bits=30, rng=key), []
    for place in range((count - 1).bit_length() + 1):
        if skipped := 2**place - 1 - engine.num_generated:
            engine.fast_forward(skipped)
        points.append((engine.random(1)[0] * MOST_POINTS).astype(np.int64))
    return [points[0], *(points[0] ^ point for point in points[1:])]


class LatinHypercube(_InBox):
    """`n` random points, one in each `n`th of every axis. The arguments are those of `Sobol`."""

    kind = "latin hypercube"

    def _unit(self, index: np.ndarray) -> np.ndarray:
        seeds = scramble(np.array([self.key], np.uint32), np.arange(1, 1 + sum(self._widths)))
        cells = np.stack([_shuffled(index, self.size, seed[None]) for seed in seeds], axis=1)
        return (cells + scramble(seeds[None], index[:, None]) / 2**32) / self.size


def _shuffled(index: np.ndarray, count: int, seed: np.ndarray) -> np.ndarray:
    """Entries of a random permutation: a Feistel network, repeated until it lands below `count`."""
    half = max(-(-(count - 1).bit_length() // 2), 3)
    mask, keys = (1 << half) - 1, scramble(seed, np.arange(1, 7))
    index, outside = index.copy(), np.ones(len(index), bool)
    while outside.any():
        left, right = index[outside] >> half, index[outside] & mask
        for key in keys:
            left, right = right, left ^ (scramble(key[None], right) & mask)
        index[outside] = left << half | right
        outside = index >= count
    return index


SamplesLike = Samples | Mapping[str, ArrayLike]  # A dict holds the axes of a grid.


def as_samples(samples: SamplesLike) -> Samples:
    if isinstance(samples, Samples):
        return samples
    if isinstance(samples, Mapping):
        return Grid(samples)
    raise TypeError(f"samples must be a dict of axes, Sobol or LatinHypercube, not {samples!r}")


def restore(description: Mapping[str, Any]) -> Samples:
    kinds: Any = {c.kind: c for c in (Grid, Points, Sobol, LatinHypercube)}
    return kinds[description["kind"]](dict(description["values"]), **description["options"])


def _columns(given: Mapping[str, ArrayLike]) -> Values:
    if not isinstance(given, Mapping) or not given:
        raise ValueError(f"samples need a dict that names at least one parameter, not {given!r}")
    columns = {name: finite_array(f"the samples of {name!r}", v) for name, v in given.items()}
    for name, column in columns.items():
        if not column.ndim or not len(column):
            raise ValueError(f"the samples of {name!r} must be a list of values, not {column}")
    return columns


def assemble(system: System, points: Values) -> Values:
    """Whole parameters, as `over` takes them, from labelled `points`."""
    known, values = {**system.parameters, "x0": system.x0}, {}
    taken = {name: np.zeros(np.shape(value), bool) for name, value in known.items()}
    for label, column in points.items():
        entry = None if label in known else re.fullmatch(r"(.+)\[(\d+(?:, *\d+)*)\]", str(label))
        name = entry[1] if entry else label
        system.check_names([name])
        index, shape = tuple(map(int, entry[2].split(","))) if entry else (), taken[name].shape
        if len(index) > len(shape) or any(i >= n for i, n in zip(index, shape, strict=False)):
            raise ValueError(f"there is no entry {label!r}: {name!r} has shape {shape}")
        if column.shape[1:] != shape[len(index) :]:
            raise ValueError(
                f"each value of {label!r} must have shape {shape[len(index) :]}, not "
                f"{column.shape[1:]}. One entry of an array is named like 'x0[0]'"
            )
        if taken[name][index].any():
            raise ValueError(f"{label!r} is sampled twice")
        taken[name][index] = True
        if name not in values:
            values[name] = np.repeat(np.asarray(known[name], float)[None], len(column), axis=0)
        np.moveaxis(values[name], 0, -1)[index] = np.moveaxis(column, 0, -1)
    return values
