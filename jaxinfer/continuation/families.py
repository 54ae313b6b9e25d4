"""The equations of one kind of orbit: what every kind provides, equilibria, and cycles of maps.

An orbit is a vector `u`: its states, then any other unknowns, and last the parameters `q`.
"""

import copy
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
Modes = tuple[np.ndarray, np.ndarray]
Carried = tuple["Family", Sequence[Vector]]  # A family, and some vectors in its terms.


class Linear(NamedTuple):
    """The equations near one `u`.

    Attributes:
        solve: Takes a further row for each parameter. It gives Newton's step along which those
            rows are zero, followed by a tangent for each row, along which that row is 1.
        modes: Gives the eigenvalues or the multipliers, and what each one's growth is small beside.
    """

    solve: Callable[[Rows], Solved]
    modes: Callable[[], Modes]


def as_modes(multipliers: np.ndarray) -> Modes:
    return multipliers, np.ones(len(multipliers))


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
        field, states = self.field, self.states(u)
        far = abs(states - field.centre).T.copy().max(1, initial=1)
        own = field.weights / (np.where(field.circle, 1, far) if field.angular else far) ** 2
        return np.concatenate(
            [(self.shares[:, None] * own).ravel(), [1.0] * (len(u) - states.size)]
        )

    def signature(self, u: Vector) -> np.ndarray:
        """What tells orbits apart, wherever on them they start. It begins with `q`."""
        offsets = self.field.offsets(self.orbit(u))
        mean = self.shares.dot(offsets)
        spread = np.sqrt(self.shares.dot((offsets - mean) ** 2))
        # Far orbits are brought close only now, since a mesh would not resolve their `features`.
        closer = np.arcsinh(size := np.hypot(mean, spread) + 1e-300) / size
        log = np.log(self.period(u) or 1)
        return np.concatenate([self.q(u), [log], mean * closer, spread * closer])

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
        return not (self.turns % (2 * self.field.beat) or np.count_nonzero(self.windings % 2))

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
        table = self.field(self.states(u), self.q(u))

        def solve(rows: Rows) -> Solved:
            matrix = np.concatenate([table.slopes[0], rows])
            solution, determinant = newton.solve(matrix, push - table.value[0], len(rows))
            return solution.T, determinant

        return Linear(solve, lambda: eigenvalues.with_sizes(table.by_state[0]))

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

        return Linear(solve, lambda: as_modes(multipliers.of_chain(table.by_state)))

    def doubled(self, u: Vector, tangent: Vector) -> tuple[Family, Vector, Vector]:
        return MapCycle(self.field, 2 * self.turns), self.twice(u, 0), self.twice(tangent, 0)

    def vanishing(self, u: Vector, tangent: Vector) -> dict[str, np.ndarray]:
        if not self.divisible:
            return {}
        both = np.array([self.states(u), self.states(tangent)])
        gaps = both[:, self.turns // 2 :] - both[:, : self.turns // 2]
        if self.field.angular:
            gaps[0] = wrapped(gaps[0], self.field.circle)
        gaps = np.concatenate([gaps, gaps], axis=1)
        return {"period doubling": gaps / 2}

    def parent(self, kind: str, u: Vector) -> tuple[Family, Vector]:
        half = self.turns // 2
        middle = (self.states(u) + self.vanishing(u, u)[kind][0])[:half]
        return MapCycle(self.field, half), np.append(middle, self.q(u))


def resting(field: Field) -> Family:
    """The equilibria of a flow, or the fixed points of a map."""
    return MapCycle(field, 1) if field.discrete else Rest(field)
