"""The equations of one kind of orbit: what every kind provides, equilibria, and cycles of maps.

An orbit is a vector `u`: its states, then any other unknowns, and last the parameters `q`.
"""

import copy
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float

from jaxinfer.continuation.field import Field, States
from jaxinfer.integrate.angles import wrapped
from jaxinfer.numerics import newton
from jaxinfer.orbits import chains, eigenvalues, multipliers

Vector = Float[np.ndarray, "unknowns"]
Rows = Float[np.ndarray, "parameters unknowns"]
Solved = tuple[Float[np.ndarray, "1+parameters unknowns"], newton.Determinant]
Carried = tuple["Family", Sequence[Vector]]  # A family, and some vectors in its terms.


class Linear(NamedTuple):
    """The equations near one `u`.

    Attributes:
        solve: Takes a further row for each parameter. It gives Newton's step along which those
            rows are zero, followed by a tangent for each row, along which that row is 1.
        values: Gives the eigenvalues or the multipliers.
        sizes: Gives what each one's growth is small beside, which for a multiplier is 1.
    """

    solve: Callable[[Rows], Solved]
    values: Callable[[], np.ndarray]
    sizes: Callable[[], np.ndarray] = lambda: np.ones(1)


class Family:
    """A kind of orbit.

    Attributes:
        turns: How many times it goes round, in steps of a map or periods of a forcing. An
            equilibrium of a flow has none.
        windings: The whole turns that each angle gains meanwhile.
        shares: Of the period, that each of its states stands for.
        cyclic: Whether it moves.
        meshed: Whether its states depend on a mesh.
        noise: The `growth` that cannot be told from zero, as a share of its size.
        smallest: How near it is followed to a simpler orbit into which it shrinks.
    """

    field: Field
    windings: np.ndarray
    shares: np.ndarray = np.ones(1)
    turns = 1
    cyclic = True
    meshed = False
    noise = 1e-10
    smallest = 5e-3

    def linearise(self, u: Vector, push: np.ndarray | float = 0.0) -> Linear:
        """`push` is added to the equations for the first state."""
        raise NotImplementedError

    def states(self, u: Vector) -> States:
        return u[: len(self.shares) * self.field.size].reshape(-1, self.field.size)

    def orbit(self, u: Vector) -> States:
        """The same as the field takes them, where `u` holds them in other coordinates."""
        return self.states(u)

    def outline(self, u: Vector) -> States:
        """Enough states to show the orbit's extremes."""
        return self.orbit(u)

    def q(self, u: Vector) -> Float[np.ndarray, "parameters"]:
        return u[len(u) - self.field.count :]

    def period(self, u: Vector) -> float:
        return float(self.turns)

    def weights(self, u: Vector) -> Vector:
        """Of the squares in a length. Far from the typical state, changes count relatively."""
        far = abs(self.states(u) - self.field.centre).max(0) * (self.field.circle == 0)
        weights = np.ones(len(u))
        self.states(weights)[:] = self.shares[:, None] * (
            self.field.weights / np.maximum(far, 1) ** 2
        )
        return weights

    def signature(self, u: Vector) -> np.ndarray:
        """What tells orbits apart, wherever on them they start. It begins with `q`."""
        features = self.field.features(self.orbit(u))
        mean = self.shares @ features
        spread = np.sqrt(self.shares @ (features - mean) ** 2)
        return np.concatenate([self.q(u), [np.log(self.period(u) or 1)], mean, spread])

    def growth(self, values: np.ndarray) -> np.ndarray:
        """For each eigenvalue or multiplier, a number that is positive if it is unstable."""
        return 1 - 2 / (abs(values) + 1)

    def trivial_values(self, u: Vector) -> list[float]:
        """The eigenvalues or multipliers that say nothing about the orbit."""
        return self.field.values_of_totals

    def mesh_error(self, u: Vector) -> float:
        """The error of the discretisation, as a multiple of what is aimed for."""
        return 0.0

    def adapted(self, u: Vector, *vectors: Vector) -> Carried:
        """The family for the next step from `u`, then `u` and the `vectors` in it."""
        return self, (u, *vectors)

    def refined(self, *vectors: Vector) -> Carried:
        """The family with a far smaller error, then the `vectors` in it."""
        return self, vectors

    def doubled(self, u: Vector, tangent: Vector) -> tuple["Family", Vector, Vector]:
        """The family of orbits that are twice as long, then `u` and its tangent in it."""
        raise NotImplementedError

    def vanishing(self, u: Vector, tangent: Vector) -> dict[str, Float[np.ndarray, "2 states _"]]:
        """The part of the states that vanishes where the orbit shrinks into a simpler one, and
        that part's tangent. They are listed by the kind of point at which that happens."""
        return {}

    def parent(self, kind: str, u: Vector) -> tuple["Family", Vector]:
        """That simpler orbit."""
        raise NotImplementedError

    def ending(self, u: Vector, tangent: Vector) -> str:
        """Why there is no going on from here, if that is so."""
        return ""

    @property
    def shift(self) -> np.ndarray:
        """What the angles gain in a period."""
        return self.windings * self.field.circle

    @property
    def divisible(self) -> bool:
        """Whether half of the orbit could close."""
        return not (self.turns % (2 * self.field.beat) or (self.windings % 2).any())

    def within(self, field: Field) -> Self:
        """The same family of another field."""
        family = copy.copy(self)
        family.field = field
        return family

    def twice(self, u: Vector, shift: np.ndarray | float) -> Vector:
        """With its states repeated, and `shift` added to them the second time."""
        states = self.states(u)
        return np.concatenate([states.ravel(), (states + shift).ravel(), u[states.size :]])


class Rest(Family):
    """An equilibrium of a flow."""

    turns, cyclic, noise = 0, False, 1e-13

    def __init__(self, field: Field) -> None:
        self.field, self.windings = field, np.zeros(field.size)

    def linearise(self, u: Vector, push: np.ndarray | float = 0.0) -> Linear:
        size, table = self.field.size, self.field(self.states(u), self.q(u))

        def solve(rows: Rows) -> Solved:
            right = np.eye(len(u), 1 + len(rows), 1 - size)
            right[:size, 0] = push - table.value[0]
            solution, determinant = newton.solve(np.concatenate([table.slopes[0], rows]), right)
            return solution.T, determinant

        modes = functools.cache(lambda: eigenvalues.with_sizes(table.by_state[0]))
        return Linear(solve, lambda: modes()[0], lambda: modes()[1])

    def growth(self, values: np.ndarray) -> np.ndarray:
        return values.real


class MapCycle(Family):
    """A cycle of a map, or with one turn its fixed point. Each step is a link of a chain."""

    def __init__(self, field: Field, turns: int) -> None:
        self.field, self.turns, self.windings = field, turns, np.zeros(field.size)
        self.shares, self.cyclic = np.full(turns, 1 / turns), turns > 1

    def linearise(self, u: Vector, push: np.ndarray | float = 0.0) -> Linear:
        size, states = self.field.size, self.states(u)
        table = self.field(states, self.q(u), np.arange(self.turns))
        gaps = table.value - np.concatenate([states[1:], states[:1] - push])
        if self.field.angular:
            gaps = wrapped(gaps, self.field.circle)
        links = np.concatenate([table.slopes, gaps[:, :, None]], axis=2)

        def solve(rows: Rows) -> Solved:
            conditions = np.zeros((len(rows), self.turns, links.shape[-1]))
            conditions[:, :, :size] = rows[:, : states.size].reshape(len(rows), -1, size)
            conditions[:, 0, size:-1] = rows[:, states.size :]
            z, determinant = chains.solve(links, conditions, len(rows))
            changes = z[:, :size].reshape(states.size, -1)
            return np.concatenate([changes, z[0, size:-1]]).T, determinant

        return Linear(solve, lambda: multipliers.of_chain(table.by_state))

    def doubled(self, u: Vector, tangent: Vector) -> tuple[Family, Vector, Vector]:
        return MapCycle(self.field, 2 * self.turns), self.twice(u, 0), self.twice(tangent, 0)

    def vanishing(self, u: Vector, tangent: Vector) -> dict[str, np.ndarray]:
        if not self.divisible:
            return {}
        early, late = np.split(np.stack([self.states(u), self.states(tangent)]), 2, axis=1)
        gaps = np.concatenate([late - early] * 2, axis=1)
        gaps[0] = wrapped(gaps[0], self.field.circle)
        return {"period doubling": gaps / 2}

    def parent(self, kind: str, u: Vector) -> tuple[Family, Vector]:
        half = self.turns // 2
        middle = (self.states(u) + self.vanishing(u, u)[kind][0])[:half]
        return MapCycle(self.field, half), np.append(middle, self.q(u))


def resting(field: Field) -> Family:
    """The equilibria of a flow, or the fixed points of a map."""
    return MapCycle(field, 1) if field.discrete else Rest(field)
