"""The family of a flow's cycles, by collocation on a mesh that follows them along a branch."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxinfer.continuation.families import Carried, Family, Linear, Rest, Vector, as_modes
from jaxinfer.continuation.field import Field, States
from jaxinfer.numerics import newton
from jaxinfer.orbits.collocation import Equations, Mesh
from jaxinfer.orbits.linearisation import Table

RESOLVED = 3  # The largest `mesh_error` with which a mesh may stay.
_OLDEST = 5  # The steps after which a mesh is fitted anew, since it may have become too fine.
# A branch ends once `q` moves this little for each e-fold of the period: at a fold, and at a saddle
# that it is `TOUCHING`, where the mesh's error would soon hide all else.
_AT_FOLD, _AT_SADDLE = 1e-5, 1e-3
TOUCHING = 1e-5
# A population is held by its logarithm once it dips below the first share of its peak, and until it
# stays above the second.
_DEEP, _SHALLOW = 1e-3, 1e-2
_NEAR = 0.05  # As a share of each variable's range.


class Passage(NamedTuple):
    """Where a cycle is slowest.

    Attributes:
        rule: The rule at that `node`, less what a fast variable makes of the state's error.
        saddle: Where one of Newton's steps puts an equilibrium.
        miss: The length of that step, as a share of each variable's `extent` on the cycle.
    """

    node: int
    rule: Table
    saddle: Vector
    miss: float
    extent: Vector


class FlowCycle(Family):
    """Its unknowns are the states at the mesh's nodes, and the period's logarithm if `free`.

    Attributes:
        free: Whether the period is unknown, as it is unless the flow is forced.
        logs: The variables that `u` holds by their logarithms. Polynomials could not follow them
            through many decades, and how deep they dip decides when they come back.
        age: The steps for which this mesh has served.
    """

    meshed, noise = True, 1e-8

    def __init__(
        self,
        field: Field,
        mesh: Mesh,
        turns: int = 1,
        windings: np.ndarray | None = None,
        logs: np.ndarray | None = None,
    ) -> None:
        self.field, self.mesh, self.turns, self.shares = field, mesh, turns, mesh.shares
        self.windings = np.zeros(field.size) if windings is None else windings
        self.logs = np.zeros(field.size, bool) if logs is None else logs
        self.age, self.free, self._plain = 0, not field.forced, not self.logs.any()
        self.log_period = -1 - field.count  # Its place in `u`.

    def _natural(self, states: States) -> States:
        return states if self._plain else np.where(self.logs, np.exp(states.clip(-230)), states)

    def orbit(self, u: Vector) -> States:
        return self._natural(self.states(u))

    def motion(self, u: Vector, vector: Vector) -> States:
        """What a vector changes the `orbit` by."""
        return self.states(vector) * np.where(self.logs, self.orbit(u), 1)

    def outline(self, u: Vector) -> States:
        return self._natural(self.mesh.outline(self.states(u)))

    def _rule(self, u: Vector, nodes: slice = slice(None)) -> Table:
        """That for the states as `u` holds them."""
        y = self.orbit(u)[nodes]
        table = self.field(y, self.q(u), self.mesh.times[nodes] * self.duration(u))
        if not self._plain:
            stretch, places = np.where(self.logs, y, 1), np.flatnonzero(self.logs)
            table.array[:] /= stretch[:, :, None]
            table.by_state[:] *= stretch[:, None]
            table.by_state[:, places, places] -= table.value[:, places]
        return table

    def at(self, u: Vector, times: np.ndarray) -> States:
        """The states at these shares of the period, from 0 to 1."""
        return self.mesh.at(times, self.states(u))[0]

    def duration(self, u: Vector) -> float:
        """The period in the field's own time."""
        return float(np.exp(u[self.log_period])) if self.free else self.turns

    def period(self, u: Vector) -> float:
        return self.duration(u) if self.free else self.turns * self.field.forcing(self.q(u))

    def trivial_values(self, u: Vector) -> list[float]:
        of_totals = np.exp(np.multiply(self.field.values_of_totals, self.duration(u)))
        return [*of_totals, 0.0] if self.free else [*of_totals]

    def equations(self, u: Vector, push: np.ndarray | float = 0.0) -> Equations:
        table, shift = self._rule(u), self.shift - push
        return Equations(self.mesh, self.states(u), table, self.duration(u), self.free, shift)

    def linearise(self, u: Vector, push: np.ndarray | float = 0.0) -> Linear:
        equations = self.equations(u, push)
        return Linear(equations.solve, lambda: as_modes(equations.multipliers()))

    def _errors(self, u: Vector) -> np.ndarray:
        return self.mesh.errors(self.states(u), np.where(self.logs, 3, np.inf))

    def mesh_error(self, u: Vector) -> float:
        return newton.largest(self._errors(u))

    def fitted_mesh(self, u: Vector) -> Mesh:
        jacobians = self._rule(u, self.mesh.middles).by_state * self.duration(u)
        return self.mesh.fitted(self._errors(u), jacobians)

    def suited(self, u: Vector, *vectors: Vector) -> tuple["FlowCycle", Sequence[Vector]]:
        """This family with the `logs` that suit `u`, then `u` and the `vectors` in it."""
        y = self.orbit(u)
        logs = (y.min(0) > 0) & (y.min(0) < np.where(self.logs, _SHALLOW, _DEEP) * y.max(0))
        if (logs == self.logs).all() or ((logs := logs & self.field.keeps_zero) == self.logs).all():
            return self, (u, *vectors)
        states = [np.where(logs, np.where(self.logs, self.states(u), np.log(y)), y)]
        states += [self.motion(u, vector) / np.where(logs, y, 1) for vector in vectors]
        moved = list(map(np.append, states, [vector[y.size :] for vector in (u, *vectors)]))
        return FlowCycle(self.field, self.mesh, self.turns, self.windings, logs), moved

    def on(self, mesh: Mesh, *vectors: Vector) -> tuple["FlowCycle", list[Vector]]:
        """This family on another mesh, then the `vectors` there."""
        curves = self.mesh.at(mesh.times, *map(self.states, vectors))
        others = [vector[self.states(vector).size :] for vector in vectors]
        moved = list(map(np.append, curves, others))
        return FlowCycle(self.field, mesh, self.turns, self.windings, self.logs), moved

    def adapted(self, u: Vector, *vectors: Vector) -> tuple["FlowCycle", Sequence[Vector]]:
        self.age += 1
        if self.age < _OLDEST and self.mesh_error(u) < RESOLVED:
            return self, (u, *vectors)
        family, (u, *others) = self.suited(u, *vectors)
        return family.on(family.fitted_mesh(u), u, *others)

    def refined(self, *vectors: Vector) -> Carried:
        return self.on(self.mesh.refined(), *vectors)

    def doubled(self, u: Vector, tangent: Vector) -> tuple[Family, Vector, Vector]:
        mesh = Mesh(np.concatenate([self.mesh.points, 1 + self.mesh.points[1:]]) / 2)
        u = self.twice(u, self.shift)
        u[self.log_period] += np.log(2) * self.free
        family = FlowCycle(self.field, mesh, 2 * self.turns, 2 * self.windings, self.logs)
        return family, u, self.twice(tangent, 0)

    def vanishing(self, u: Vector, tangent: Vector) -> dict[str, np.ndarray]:
        both, found = np.array([self.states(u), self.states(tangent)]), {}
        if self.free and not np.count_nonzero(self.windings):
            found["hopf"] = both - (self.shares @ both)[:, None]
        if self.divisible:
            times = self.mesh.times
            gaps = np.array(self.mesh.at((times + 0.5) % 1, *both)) - both
            gaps[0] += np.outer((times >= 0.5) - 0.5, self.shift)
            found["period doubling"] = gaps / 2
        return found

    def parent(self, kind: str, u: Vector) -> tuple[Family, Vector]:
        if kind == "hopf":
            return Rest(self.field), np.append(self.shares @ self.orbit(u), self.q(u))
        mesh = Mesh(np.append(2 * self.mesh.points[self.mesh.points < 0.499], 1))
        family = FlowCycle(self.field, mesh, self.turns // 2, self.windings // 2, self.logs)
        early, late = (self.at(u, (mesh.times + half) / 2) for half in (0, 1))
        u = np.append((early + late - family.shift) / 2, u[self.states(u).size :])
        u[self.log_period] -= np.log(2) * self.free
        return family, u

    def ending(self, u: Vector, tangent: Vector) -> str:
        """The period has no limit if it grows while the parameter has settled, and the orbit either
        touches a saddle, or its least speed falls as 1/period², as it does at a fold.

        In a canard the parameter is as steady, but the least speed is too.
        """
        lengthening, drift = tangent[self.log_period] * self.free, newton.largest(self.q(tangent))
        if not drift < _AT_SADDLE * lengthening:
            return ""
        states, (node, rule, _, miss, extent) = self.orbit(u), self.passage(u)
        speed, move = rule.value, self.motion(u, tangent)[node]
        across = move - speed * (speed @ move) / (speed @ speed)
        speeding = speed @ rule.slopes @ np.append(across, self.q(tangent)) / (speed @ speed)
        power = speeding / lengthening  # The least speed goes as this power of the period.

        dwelling = self.shares @ (abs(states - states[node]) < _NEAR * extent).all(1)
        if abs(power + 2) < 0.1 and drift < _AT_FOLD * lengthening and dwelling > 0.9:
            return "snic"
        return "homoclinic" if miss < TOUCHING else ""

    def passage(self, u: Vector) -> Passage:
        """A saddle at which a population is zero counts only if the cycle passes no other."""
        table = self.field(y := self.orbit(u), self.q(u))
        brief = self.mesh.node_widths[:, None, None] * self.duration(u) / 100  # An implicit step.
        damped = np.linalg.solve(np.eye(self.field.size) - brief * table.by_state, table.array)
        speeds, extent = np.linalg.norm(damped[:, :, 0], axis=1), np.ptp(y, axis=0)
        extent = extent.clip(extent.max() / 100)

        def slowest(speeds: np.ndarray, unit: np.ndarray) -> Passage:
            rule = Table(damped[node := np.where(self.shares > 0, speeds, np.inf).argmin()])
            step = newton.least_squares(rule.by_state, rule.value)
            return Passage(node, rule, y[node] - step, abs(step / unit[node]).max(), extent)

        whole = np.broadcast_to(extent, y.shape)
        if not self._plain:
            found = slowest(
                np.linalg.norm(self._rule(u).value, axis=1), np.where(self.logs, y, whole)
            )
            if found.miss < _NEAR:
                return found
            # Such saddles come as a loop of several. The one that it misses most stands for all.
            own = speeds[self.shares > 0]
            dips = own[(own <= np.roll(own, 1)) & (own <= np.roll(own, -1))]
            speeds = abs(speeds - dips[dips < 1e-2 * own.max()].max(initial=0))
        return slowest(speeds, whole)

    def dwelling(self, u: Vector, nodes: np.ndarray, more: float) -> tuple["FlowCycle", Vector]:
        """The same states, with `more` time in the intervals that are mostly at these nodes."""
        times = self.mesh.widths * self.duration(u)
        counts = nodes.reshape(len(times), -1).sum(1)
        chosen = 2 * counts >= counts.max()
        times[chosen] *= np.clip(1 + more / times[chosen].sum(), 0.7, 2)
        u, mesh = u.copy(), Mesh(np.append(0, np.cumsum(times)) / times.sum())
        u[self.log_period] = np.log(times.sum())
        family = FlowCycle(self.field, mesh, self.turns, self.windings, self.logs)
        family.age = self.age
        return family, u
