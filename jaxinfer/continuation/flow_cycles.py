"""The family of a flow's cycles, by collocation on a mesh that follows them along a branch."""

import numpy as np

from jaxinfer.continuation.families import Carried, Family, Linear, Rest, Vector
from jaxinfer.continuation.field import Field, States
from jaxinfer.numerics import newton
from jaxinfer.orbits.collocation import Equations, Mesh
from jaxinfer.orbits.linearisation import Table

RESOLVED = 3  # The largest `mesh_error` with which a mesh may stay.
_OLDEST = 5  # The steps after which a mesh is fitted anew, since it may have become too fine.
# A branch may end on a homoclinic orbit once `q` moves this little for each e-fold of the period.
_SETTLED, _SETTLED_AT_SADDLE = 1e-5, 1e-6
_NEAR = 0.05  # As a share of each variable's range.


class FlowCycle(Family):
    """Its unknowns are the states at the mesh's nodes, and the period's logarithm if `free`.

    Attributes:
        free: Whether the period is unknown, as it is unless the flow is forced.
        age: The steps for which this mesh has served.
    """

    meshed, noise = True, 1e-8

    def __init__(
        self, field: Field, mesh: Mesh, turns: int = 1, windings: np.ndarray | None = None
    ) -> None:
        self.field, self.mesh, self.turns, self.shares = field, mesh, turns, mesh.shares
        self.windings = np.zeros(field.size) if windings is None else windings
        self.age, self.free = 0, not field.forced
        self._log_period = -1 - field.count  # Its place in `u`.

    def outline(self, u: Vector) -> States:
        return self.mesh.outline(self.states(u))

    def at(self, u: Vector, times: np.ndarray) -> States:
        """The states at these shares of the period, from 0 to 1."""
        return self.mesh.at(times, self.states(u))[0]

    def duration(self, u: Vector) -> float:
        """The period in the field's own time."""
        return float(np.exp(u[self._log_period])) if self.free else self.turns

    def period(self, u: Vector) -> float:
        return self.duration(u) if self.free else self.turns * self.field.forcing(self.q(u))

    def trivial_values(self, u: Vector) -> list[float]:
        of_totals = np.exp(np.multiply(self.field.values_of_totals, self.duration(u)))
        return [*of_totals, 0.0] if self.free else [*of_totals]

    def equations(self, u: Vector, push: np.ndarray | float = 0.0) -> Equations:
        states, duration = self.states(u), self.duration(u)
        table = self.field(states, self.q(u), self.mesh.times * duration)
        return Equations(self.mesh, states, table, duration, self.free, self.shift - push)

    def linearise(self, u: Vector, push: np.ndarray | float = 0.0) -> Linear:
        equations = self.equations(u, push)
        return Linear(equations.solve, equations.multipliers)

    def mesh_error(self, u: Vector) -> float:
        return float(self.mesh.errors(self.states(u)).max())

    def fitted_mesh(self, u: Vector) -> Mesh:
        states, duration, middles = self.states(u), self.duration(u), self.mesh.middles
        table = self.field(states[middles], self.q(u), self.mesh.times[middles] * duration)
        return self.mesh.fitted(states, table.by_state * duration)

    def on(self, mesh: Mesh, *vectors: Vector) -> tuple["FlowCycle", list[Vector]]:
        """This family on another mesh, then the `vectors` there."""
        curves = self.mesh.at(mesh.times, *map(self.states, vectors))
        others = [vector[self.states(vector).size :] for vector in vectors]
        moved = list(map(np.append, curves, others))
        return FlowCycle(self.field, mesh, self.turns, self.windings), moved

    def adapted(self, u: Vector, *vectors: Vector) -> Carried:
        self.age += 1
        if self.age < _OLDEST and self.mesh_error(u) < RESOLVED:
            return self, (u, *vectors)
        return self.on(self.fitted_mesh(u), u, *vectors)

    def refined(self, *vectors: Vector) -> Carried:
        return self.on(self.mesh.refined(), *vectors)

    def doubled(self, u: Vector, tangent: Vector) -> tuple[Family, Vector, Vector]:
        mesh = Mesh(np.concatenate([self.mesh.points, 1 + self.mesh.points[1:]]) / 2)
        u = self.twice(u, self.shift)
        u[self._log_period] += np.log(2) * self.free
        family = FlowCycle(self.field, mesh, 2 * self.turns, 2 * self.windings)
        return family, u, self.twice(tangent, 0)

    def vanishing(self, u: Vector, tangent: Vector) -> dict[str, np.ndarray]:
        both, found = np.stack([self.states(u), self.states(tangent)]), {}
        if self.free and not self.windings.any():
            found["hopf"] = both - (self.shares @ both)[:, None]
        if self.divisible:
            times = self.mesh.times
            gaps = np.stack(self.mesh.at((times + 0.5) % 1, *both)) - both
            gaps[0] += np.outer((times >= 0.5) - 0.5, self.shift)
            found["period doubling"] = gaps / 2
        return found

    def parent(self, kind: str, u: Vector) -> tuple[Family, Vector]:
        if kind == "hopf":
            return Rest(self.field), np.append(self.shares @ self.states(u), self.q(u))
        mesh = Mesh(np.append(2 * self.mesh.points[self.mesh.points < 0.499], 1))
        family = FlowCycle(self.field, mesh, self.turns // 2, self.windings // 2)
        early, late = (self.at(u, (mesh.times + half) / 2) for half in (0, 1))
        u = np.append((early + late - family.shift) / 2, u[self.states(u).size :])
        u[self._log_period] -= np.log(2) * self.free
        return family, u

    def ending(self, u: Vector, tangent: Vector) -> str:
        """The period has no limit if the parameter has settled, while the period still grows
        and the least speed falls: exponentially at a saddle, and as 1/period² at a fold.

        In a canard the parameter is as steady, but the least speed is too.
        """
        lengthening, drift = tangent[self._log_period] * self.free, abs(self.q(tangent)).max()
        if not drift < _SETTLED * lengthening:
            return ""
        states = self.states(u)
        node, rule = self._slowest(u)
        speed, move = rule.value, self.states(tangent)[node]
        across = move - speed * (speed @ move) / (speed @ speed)
        speeding = speed @ rule.slopes @ np.append(across, self.q(tangent)) / (speed @ speed)
        power = speeding / lengthening  # The least speed goes as this power of the period.

        extent = np.ptp(states, axis=0)
        near = _NEAR * np.maximum(extent, 1e-6 * extent.max())
        passes_equilibrium = (abs(newton.least_squares(rule.by_state, speed)) < near).all()
        at_saddle = power < -2 and drift < _SETTLED_AT_SADDLE * lengthening and passes_equilibrium
        dwelling = self.shares @ (abs(states - states[node]) < near).all(1)
        at_fold = abs(power + 2) < 0.1 and dwelling > 0.9
        return "snic" if at_fold else "homoclinic" if at_saddle else ""

    def _slowest(self, u: Vector) -> tuple[int, Table]:
        """The node at which the orbit is slowest, and the rule there."""
        table = self.field(self.states(u), self.q(u))
        # A brief implicit step takes out what a fast variable makes of a state's error.
        brief = self.mesh.node_widths[:, None, None] * self.duration(u) / 100
        table = Table(
            np.linalg.solve(np.eye(self.field.size) - brief * table.by_state, table.array)
        )
        node = np.where(self.shares > 0, (table.value**2).sum(1), np.inf).argmin()
        return node, Table(table.array[node])
