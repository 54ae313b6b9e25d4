"""Unbounded search coordinates for bounded parameters."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxinfer.dynamics import System
from jaxinfer.dynamics.checks import finite_array

MAX_UNKNOWNS = 500
_EDGE = 0.02  # the share of a range, at either end, in which the map to it curves


class Box:
    """The parameters being searched, flattened in the order of `bounds`.

    Coordinates 0 and 1 stand for the bounds. Between them the map is straight, so it adds no
    curvature to a problem. It turns smoothly at each bound and mirrors what lies beyond.
    """

    def __init__(self, system: System, bounds: Mapping[str, Any]) -> None:
        if not isinstance(bounds, Mapping):
            raise TypeError(f"bounds must be a dict like {{'rho': (0, 30)}}, not {bounds!r}")
        system.check_names(bounds)
        known = {**system.parameters, "x0": system.x0}
        self.shapes = {name: np.shape(known[name]) for name in bounds}
        self.size = sum(np.size(known[name]) for name in bounds)
        if not self.size:
            raise ValueError(f"bounds must name a parameter: the system has {list(known)}")
        if self.size > MAX_UNKNOWNS:
            raise ValueError(f"bounds cover {self.size} numbers, and the limit is {MAX_UNKNOWNS}")
        ends = [_ends(name, bounds[name], shape) for name, shape in self.shapes.items()]
        self.low, self.high = np.concatenate(ends, axis=1)

    def flat(self, coordinates: np.ndarray) -> np.ndarray:
        """The parameter vectors at these coordinates (... × unknowns)."""
        folded = 1 - np.abs(coordinates % 2 - 1)
        inward = np.minimum(folded, 1 - folded) * (1 + 2 * _EDGE)
        share = np.where(inward < 2 * _EDGE, inward**2 / (4 * _EDGE), inward - _EDGE)
        offset = share * (self.high - self.low)
        return np.where(folded < 0.5, self.low + offset, self.high - offset)

    def values(self, coordinates: np.ndarray) -> dict[str, np.ndarray]:
        """The same by name, each in its own shape."""
        cuts = np.cumsum([np.prod(shape, dtype=int) for shape in self.shapes.values()])
        parts = np.split(self.flat(coordinates), cuts[:-1], axis=-1)
        return {
            name: part.reshape(coordinates.shape[:-1] + shape)
            for (name, shape), part in zip(self.shapes.items(), parts, strict=True)
        }


def _ends(name: str, pair: Any, shape: tuple[int, ...]) -> np.ndarray:
    try:
        low, high = pair
    except (TypeError, ValueError):
        raise ValueError(f"the bounds of {name!r} must be (low, high), not {pair!r}") from None
    low, high = (finite_array(f"a bound of {name!r}", end) for end in (low, high))
    try:
        ends = np.stack([np.broadcast_to(end, shape).ravel() for end in (low, high)])
    except ValueError:
        raise ValueError(
            f"{name!r} has shape {shape}, but its bounds have shapes {low.shape} and {high.shape}"
        ) from None
    if (ends[0] > ends[1]).any():
        raise ValueError(f"the bounds of {name!r} are reversed: {low} is above {high}")
    if (ends[0] == ends[1]).all():
        raise ValueError(f"the bounds of {name!r} are equal: fix it with system.replace instead")
    return ends
