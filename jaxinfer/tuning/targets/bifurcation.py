"""The place of a bifurcation as a target."""

from collections.abc import Mapping, Sequence

import numpy as np

from jaxinfer.continuation import bifurcations
from jaxinfer.continuation.result import KINDS
from jaxinfer.dynamics import Map, System
from jaxinfer.dynamics.checks import finite_array, positive
from jaxinfer.tuning.runs import Runs
from jaxinfer.tuning.targets.misfit import Misfit, Target


class Bifurcation(Target):
    """A bifurcation at a given value of one parameter. Each candidate's diagram is computed.

    Args:
        kind: As `ji.bifurcations` names it, such as "hopf".
        along: That parameter, and the range in which to look, as `{"rho": (0, 50)}`.
        at: The value. By default the candidate's own, so that the system itself is at the point.
        tolerance: The distance allowed from it. By default a thousandth of the range.
    """

    def __init__(
        self,
        kind: str,
        along: Mapping[str, Sequence[float]],
        at: float | None = None,
        tolerance: float | None = None,
    ) -> None:
        if kind not in KINDS:
            raise ValueError(f"{kind!r} is not a bifurcation to aim for: use one of {KINDS}")
        if not isinstance(along, Mapping) or [np.shape(pair) for pair in along.values()] != [(2,)]:
            raise ValueError(f"along must be one range, such as {{'rho': (0, 50)}}, not {along!r}")
        self.kind, self.along = kind, {n: tuple(map(float, pair)) for n, pair in along.items()}
        self.at = None if at is None else float(finite_array("at", at))
        usual = np.ptp(*self.along.values()) / 1000
        self.tolerance = positive("tolerance", usual if tolerance is None else tolerance)

    def leading(self, system: System) -> int:
        system.check_names(self.along)
        return 0

    def misfits(self, runs: Runs) -> list[Misfit]:
        (name,), system = self.along, runs.ensemble.system
        # The points of equilibria need no cycles, and so no sweep.
        plain = self.kind in ("fold", "hopf") or (self.kind == "torus" and isinstance(system, Map))
        sweep, turns = (0, 0) if plain else (12, 2)
        found = np.full((3, len(next(iter(runs.values.values()))), 1), np.nan)
        for member in range(found.shape[1]):
            own = system.with_values({n: a[member] for n, a in runs.values.items()})
            aim = own.parameters[name] if self.at is None else self.at
            diagram = bifurcations(own, self.along, sweep=sweep, turns=turns, progress=False)
            if points := diagram.of(self.kind):
                point = points[np.argmin([abs(one.params[name] - aim) for one in points])]
                found[:, member, 0] = (
                    point.params[name] - aim,
                    point.error[name],
                    point.params[name],
                )
        return [Misfit(*found / self.tolerance)]
