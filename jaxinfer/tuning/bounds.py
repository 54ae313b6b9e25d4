"""Search coordinates for parameters with two bounds, one or none."""

from collections.abc import Iterable, Mapping, Sequence
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist

from jaxinfer.dynamics import System
from jaxinfer.dynamics.checks import real_array
from jaxinfer.dynamics.parameters import ParameterVector, free_names

Range: TypeAlias = Sequence[ArrayLike | None]  # (low, high). None is an open end.
Bounds: TypeAlias = Mapping[str, Range | None]

MAX_UNKNOWNS = 500
_EDGE = 0.02  # the share of a range, at either end, in which the map to it curves
_GROWTH = 4.0  # factors of e that a unit of an open axis covers
_FARTHEST = 5.0  # units that an open axis reaches from the system's value


def unknown_parameters(system: System, names: Iterable[str], argument: str) -> ParameterVector:
    """Those that the user's `argument` names. Raises unless there are some, and not too many."""
    system.check_names(names)
    vector = ParameterVector(system, names)
    if not vector.size:
        known = [*system.parameters, "x0"]
        raise ValueError(f"{argument} must name a parameter: the system has {known}")
    if vector.size > MAX_UNKNOWNS:
        raise ValueError(f"{vector.size} numbers are unknown, and the limit is {MAX_UNKNOWNS}")
    return vector


class Box(ParameterVector):
    """The parameters being searched. Any coordinates stand for values within the bounds.

    On a closed axis, 0 and 1 are the bounds. Between them the map is straight, so it adds no
    curvature to a problem. It turns smoothly at each bound and mirrors what lies beyond. On an open
    axis, 1/2 is the system's own value, and distances from it grow exponentially.
    """

    def __init__(self, system: System, bounds: Bounds | None, log: Iterable[str] = ()) -> None:
        bounds = dict.fromkeys(free_names(system, None)) if bounds is None else bounds
        if not isinstance(bounds, Mapping):
            raise TypeError(f"bounds must be a dict like {{'rho': (0, 30)}}, not {bounds!r}")
        self.shapes = unknown_parameters(system, bounds, "bounds").shapes
        log = [log] if isinstance(log, str) else list(log)
        if strangers := [name for name in log if name not in bounds]:
            raise ValueError(f"log names {strangers}, but only {list(bounds)} are searched")
        ends = [pair(f"the bounds of {n!r}", bounds[n], shape) for n, shape in self.shapes.items()]
        self.low, self.high = np.concatenate(ends, axis=1)
        self._log = np.repeat([name in log for name in bounds], [end.shape[1] for end in ends])
        own = self.flatten(system)
        self.closed = np.isfinite(self.low) & np.isfinite(self.high)
        least = np.where(np.isfinite(self.low), self.low, np.minimum(own, self.high))
        if (wrong := self._log & (least <= 0)).any():
            raise ValueError(
                f"a log scale for {self.labels[wrong.argmax()]!r} needs a positive lower bound, "
                "or none and a positive value in the system"
            )
        self._low, self._high, own = (self._scaled(a) for a in (self.low, self.high, own))
        # An open axis grows from its bound, or else to both sides of the system's value.
        self._side = np.isfinite(self._low) * 1.0 - np.isfinite(self._high)
        self._anchor = np.select([self._side > 0, self._side < 0], [self._low, self._high], own)
        gap = self._side * (own - self._anchor)
        size = np.where(self._log | (self._anchor == 0), 1, np.abs(self._anchor))
        self._unit = np.where(gap > 0, gap, size / 2)

    def flatten(self, source: System | Mapping[str, Any], xp: ModuleType = np) -> np.ndarray:
        """In float64, whatever the type of a module's arrays."""
        return super().flatten(source, xp).astype(float)

    def _scaled(self, flat: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.where(self._log, np.log(np.maximum(flat, 0)), flat)

    def folded(self, coordinates: np.ndarray) -> np.ndarray:
        """The coordinates that give the same values without being mirrored."""
        return np.where(self.closed, 1 - np.abs(coordinates % 2 - 1), coordinates)

    def room(self, points: np.ndarray, misses: np.ndarray) -> np.ndarray:
        """How far each point is from the nearest miss. A bound counts as a miss twice as far."""
        edge = np.min(np.minimum(points, 1 - points), axis=1, where=self.closed, initial=np.inf)
        return np.minimum(cdist(points, misses).min(axis=1, initial=np.inf), 0.05 + 2 * edge)

    def flat(self, coordinates: np.ndarray) -> np.ndarray:
        """The parameter vectors at these coordinates (... × unknowns)."""
        folded = self.folded(coordinates)
        # The distance from the nearer bound grows as a parabola at first, and then as a line.
        inward = np.minimum(folded, 1 - folded) * (1 + 2 * _EDGE)
        share = np.where(inward < 2 * _EDGE, inward**2 / (4 * _EDGE), inward - _EDGE)
        return self.at(np.where(self.closed, np.where(folded < 0.5, share, 1 - share), folded))

    def coordinates(self, flat: np.ndarray) -> np.ndarray:
        """The inverse of `flat`."""
        shares = self.shares(flat)
        share = np.clip(np.minimum(shares, 1 - shares), 0, None)
        inward = np.where(share < _EDGE, np.sqrt(4 * _EDGE * share), share + _EDGE)
        inward /= 1 + 2 * _EDGE
        return np.where(self.closed, np.where(shares < 0.5, inward, 1 - inward), shares)

    def at(self, shares: np.ndarray) -> np.ndarray:
        """Like `flat`, but straight up to the bounds."""
        far = _GROWTH * np.clip(shares - 0.5, -_FARTHEST, _FARTHEST)
        shape = np.where(self._side == 0, np.sinh(far), self._side * np.exp(far))
        with np.errstate(invalid="ignore", over="ignore"):
            between = self._low * (1 - shares) + self._high * shares
            scaled = np.where(self.closed, between, self._anchor + self._unit * shape)
            flat = np.where(self._log, np.exp(np.clip(scaled, -80, 80)), scaled)
        return np.clip(flat, self.low, self.high)

    def shares(self, flat: np.ndarray) -> np.ndarray:
        """The inverse of `at`. A value outside the bounds counts as near the closest one."""
        scaled = self._scaled(np.clip(flat, self.low, self.high))
        with np.errstate(invalid="ignore", divide="ignore"):
            shape = (scaled - self._anchor) / self._unit
            far = np.where(self._side == 0, np.arcsinh(shape), np.log(self._side * shape))
            between = np.nan_to_num((scaled - self._low) / (self._high - self._low), nan=0.5)
        return np.where(self.closed, between, 0.5 + np.where(np.isinf(far), 0, far) / _GROWTH)


def pair(what: str, given: Range | None, shape: tuple[int, ...]) -> np.ndarray:
    """The lower and the upper ends, flat. None, for an end or for both, becomes infinity."""
    try:
        low, high = (None, None) if given is None else given
    except (TypeError, ValueError):
        raise ValueError(f"{what} must be (low, high), not {given!r}") from None
    low = real_array(what, -np.inf if low is None else low)
    high = real_array(what, np.inf if high is None else high)
    try:
        ends = np.stack([np.broadcast_to(end, shape).ravel() for end in (low, high)])
    except ValueError:
        raise ValueError(
            f"{what} have shapes {low.shape} and {high.shape}, but its shape is {shape}"
        ) from None
    if np.isnan(ends).any():
        raise ValueError(f"{what} hold NaN: write None for an open end")
    if (ends[0] > ends[1]).any():
        raise ValueError(f"{what} are reversed: {low} is above {high}")
    if (ends[0] == ends[1]).all():
        raise ValueError(f"{what} are equal: fix it with system.replace instead")
    return ends
