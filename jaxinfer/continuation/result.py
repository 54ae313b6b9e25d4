"""What `bifurcations` returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxinfer.continuation.roots import listed
from jaxinfer.notation import with_error
from jaxinfer.result import Labelled, Result
from jaxinfer.status import Status

if TYPE_CHECKING:
    import xarray

KINDS = ("fold", "branch", "hopf", "period doubling", "fold of cycles", "torus")
MEETINGS = ("cusp", "bogdanov-takens", "bautin", "zero-hopf", "double hopf")  # Of codimension two.
_SHOWN = 22


@dataclass(frozen=True, eq=False)
class Point:
    """A bifurcation.

    Attributes:
        kind: "fold", "branch", "hopf", "period doubling", "fold of cycles" or "torus". In two
            parameters also "cusp", "bogdanov-takens", "bautin", "zero-hopf" or "double hopf".
        params: The values of the parameters that were varied.
        error: A bound on the error of each.
        state: The equilibrium, or a state on the cycle. A forced cycle is there at t = 0.
        period: That of the cycle, or of the cycle that is born at a Hopf point. Otherwise NaN.
        eigenvalues: Those of a flow's equilibrium, or else the multipliers, the least stable first.
        criticality: For a Hopf point, "supercritical", "subcritical" or "degenerate".
        slopes: The derivative of the varied parameter's value here, by each of those in `free`.
        low, high: The least and the greatest value of each variable on the orbit.
    """

    kind: str
    params: dict[str, float]
    error: dict[str, float]
    state: np.ndarray
    period: float
    eigenvalues: np.ndarray
    criticality: str
    slopes: dict[str, np.ndarray]
    low: np.ndarray
    high: np.ndarray

    def __repr__(self) -> str:
        return self._line([f"x{i + 1}" for i in range(len(self.state))])

    def _line(self, names: Sequence[str]) -> str:
        def shown(value: float, error: float) -> str:
            return with_error(value, error) if error > 1e-7 * abs(value) else f"{value:.8g}"

        place = ", ".join(f"{n} = {shown(v, self.error[n])}" for n, v in self.params.items())
        parts = [self.criticality] if self.criticality else []
        if self.period > 0:
            parts.append(f"period {self.period:.6g}")
        if (self.low == self.high).all():
            rounding = 1e-8 * abs(self.state).max(initial=1e-3)
            parts.append(listed(names, np.where(abs(self.state) > rounding, self.state, 0)))
        return f"{self.kind:<16} {place:<24} {'; '.join(parts)}"


@dataclass(frozen=True, eq=False, repr=False)
class Branch:
    """Orbits that change smoothly into each other. Each array has a leading axis of them.

    Attributes:
        kind: "equilibrium" or "cycle". In two parameters, the kind of point that it is made of,
            or "homoclinic". The `state` is then the saddle.
        params, state, period, low, high: As for a `Point`.
        stable: Whether no disturbance grows. In two parameters, none but the critical one.
        ends: Why it ends at its first and at its last entry: the kind of a point, "range",
            "bounds", "closed", "homoclinic", "snic", "unbounded", or in two parameters "resonance".
            "stalled" and "budget" say that it goes on, but was not followed.
    """

    kind: str
    params: dict[str, np.ndarray]
    state: np.ndarray
    period: np.ndarray
    low: np.ndarray
    high: np.ndarray
    stable: np.ndarray
    ends: tuple[str, str]

    def __len__(self) -> int:
        return len(self.stable)

    def __repr__(self) -> str:
        first, last = (
            listed([*self.params], [a[i] for a in self.params.values()]) for i in (0, -1)
        )
        return f"{self.kind} from {first} ({self.ends[0]}) to {last} ({self.ends[1]})"


@dataclass(frozen=True, eq=False, repr=False)
class Bifurcations(Result):
    """A bifurcation diagram.

    Attributes:
        points: By rising parameter. In two parameters, those of codimension two, and those from
            which curves were started.
        branches: Of equilibria and cycles. In two parameters, the curves of points.
        ranges: (low, high) of each parameter.
        names: The labels of the variables.
        sweep: In one parameter, the coarse sweep's `regime` and `state` at each value. In two, the
            result of `ji.sweep`. None if there was none.
        status: "ok", or "incomplete" if something that was seen could not be followed.
        notes: What that was, and what was assumed.
    """

    points: tuple[Point, ...]
    branches: tuple[Branch, ...]
    ranges: dict[str, tuple[float, float]]
    names: tuple[str, ...]
    sweep: "xarray.Dataset | None"
    status: Status
    notes: tuple[str, ...]

    def of(self, kind: str) -> tuple[Point, ...]:
        """The points of one kind."""
        if kind not in KINDS + MEETINGS:
            raise ValueError(f"unknown kind {kind!r}: use one of {KINDS + MEETINGS}")
        return tuple(point for point in self.points if point.kind == kind)

    @property
    def chaos(self) -> dict[str, np.ndarray]:
        """The values of the parameters at which the sweep found chaos."""
        if self.sweep is None:
            return {name: np.zeros(0) for name in self.ranges}
        regime = self.sweep["regime"]
        places = np.nonzero(np.isin(regime.values, ["chaotic", "hyperchaotic"]))
        axes = zip(self.ranges, regime.dims, places, strict=True)
        return {name: regime[dimension].values[at] for name, dimension, at in axes}

    def _labelled(self) -> Labelled:
        points, branches, size = self.points, self.branches, len(self.names)

        def joined(arrays: list[np.ndarray], *shape: int) -> np.ndarray:
            return np.concatenate(arrays) if arrays else np.zeros((0, *shape))

        variables: dict[str, Any] = {"kind": ("point", np.array([p.kind for p in points], object))}
        for name in self.ranges:
            variables[name] = "point", np.array([p.params[name] for p in points])
            variables[f"{name} error"] = "point", np.array([p.error[name] for p in points])
            variables[f"branch {name}"] = "entry", joined([b.params[name] for b in branches])
        variables["criticality"] = "point", np.array([p.criticality for p in points], object)
        variables["period"] = "point", np.array([p.period for p in points])
        variables["state"] = ("point", "variable"), joined([p.state[None] for p in points], size)
        variables["branch"] = "entry", np.repeat(range(len(branches)), [len(b) for b in branches])
        for name in ("period", "stable"):
            variables[f"branch {name}"] = "entry", joined([getattr(b, name) for b in branches])
        for name in ("state", "low", "high"):
            arrays = [getattr(b, name) for b in branches]
            variables[f"branch {name}"] = ("entry", "variable"), joined(arrays, size)
        return variables, {"variable": list(self.names)}

    def __repr__(self) -> str:
        span = " and ".join(f"{n} from {a:g} to {b:g}" for n, (a, b) in self.ranges.items())
        if len(self.ranges) == 2:
            lines = [point._line(self.names) for point in self.points if point.kind in MEETINGS]
            head = f"Curves: {len(self.branches)}, points of codimension two: {len(lines)}"
            lines += map(repr, self.branches)
        else:
            head = f"Branches: {len(self.branches)}, points: {len(self.points)}"
            lines = [point._line(self.names) for point in self.points]
            for branch in self.branches:
                ((name, values),) = branch.params.items()
                for value, end in zip(values[[0, -1]], branch.ends, strict=True):
                    if end in ("homoclinic", "snic"):
                        lines.append(f"{end:<16} {name} ≈ {value:.5g}")
        if len(lines) > _SHOWN:
            lines[_SHOWN:] = [f"and {len(lines) - _SHOWN} more"]
        if len(self.ranges) == 1 and len(chaos := next(iter(self.chaos.values()))):
            lines.append(
                f"{'chaos':<16} at {len(chaos)} values from {min(chaos):.4g} to {max(chaos):.4g}"
            )
        return "\n".join([f"{head}, for {span}", *lines, *self.notes[:5]])
