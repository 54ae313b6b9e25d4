"""The equations of one kind of orbit: what every kind provides, equilibria, and cycles of maps.

An orbit is a vector `u`: its states, then any other unknowns, and last the parameters `q`.
"""

import copy
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from jaxinfer.continuation import chains
from jaxinfer.continuation.field import Field
from jaxinfer.integrate.angles import wrapped

Solved = tuple[np.ndarray, float, float]


class Linear(NamedTuple):
    """The equations near one `u`.

    Attributes:
        solve: Takes a further row for each parameter. It gives Newton's step along which those
            rows are zero, followed by a tangent for each row, along which that row is 1. The sign
            and the logarithm of the determinant follow.
        values: Gives the eigenvalues or the multipliers.
        sizes: Gives what each one's growth is small beside, which for a multiplier is 1.
    """

    solve: Callable[[np.ndarray], Solved]
    values: Callable[[], np.ndarray]
    sizes: Callable[[], Any] = lambda: 1.0


class Family:
    """Attributes:
    turns: How many times the orbit goes round, in steps of a map or periods of a forcing.
    windings: The whole turns that each angle gains meanwhile.
    blur: The `growth` that cannot be told from zero, as a share of its size.
    """

    field: Field
    windings: np.ndarray
    shares: np.ndarray = np.ones(1)  # Of the period, that each state stands for.
    turns, meshed, cyclic, blur = 1, False, True, 1e-10

    def linearise(self, u: np.ndarray, push: Any = 0.0) -> Linear:
        """`push` is added to the equations for the first state."""
        raise NotImplementedError

    def states(self, u: np.ndarray) -> np.ndarray:
        return u[: len(self.shares) * self.field.size].reshape(-1, self.field.size)

    def outline(self, u: np.ndarray) -> np.ndarray:
        """Enough states to show the orbit's extremes."""
        return self.states(u)

    def q(self, u: np.ndarray) -> np.ndarray:
        return u[len(u) - self.field.count :]

    def period(self, u: np.ndarray) -> float:
        return float(self.turns)

    def weights(self, u: np.ndarray) -> np.ndarray:
        """Of the squares in a length. Far from the typical state, changes count relatively."""
        far = abs(self.states(u) - self.field.centre).max(0) * (self.field.circle == 0)
        weights = np.ones(len(u))
        self.states(weights)[:] = self.shares[:, None] * (
            self.field.weights / np.maximum(far, 1) ** 2
        )
        return weights

    def signature(self, u: np.ndarray) -> np.ndarray:
        """What tells orbits apart, wherever on them they start."""
        features = self.field.features(self.states(u))
        mean = self.shares @ features
        spread = np.sqrt(self.shares @ (features - mean) ** 2)
        return np.concatenate([self.q(u), [np.log(self.period(u) or 1)], mean, spread])

    def growth(self, values: np.ndarray) -> np.ndarray:
        """For each eigenvalue or multiplier, a number that is positive if it is unstable."""
        return 1 - 2 / (abs(values) + 1)

    def strain(self, u: np.ndarray) -> float:
        """The error of the discretisation, as a multiple of what is aimed for."""
        return 0.0

    def adapted(self, u: np.ndarray, *vectors: np.ndarray) -> tuple[Any, ...]:
        """The family for the next step from `u`, then `u` and the `vectors` in it."""
        return self, u, *vectors

    def refined(self, *vectors: np.ndarray) -> tuple[Any, ...]:
        """The family with a far smaller error, then the `vectors` in it."""
        return self, *vectors

    def doubled(self, u: np.ndarray, tangent: np.ndarray) -> tuple[Any, ...]:
        """The family of orbits that are twice as long, then `u` and its tangent in it."""
        raise NotImplementedError

    def hollows(self, u: np.ndarray, tangent: np.ndarray) -> dict[str, np.ndarray]:
        """What vanishes where the orbit shrinks into a simpler one, and its tangent.

        They are listed by the kind of point at which that happens.
        """
        return {}

    def parent(self, kind: str, u: np.ndarray) -> tuple["Family", np.ndarray]:
        """That simpler orbit."""
        raise NotImplementedError

    def ending(self, u: np.ndarray, tangent: np.ndarray) -> str:
        """Why there is no going on from here, if that is so."""
        return ""

    @property
    def shift(self) -> np.ndarray:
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

    def twice(self, u: np.ndarray, shift: Any) -> np.ndarray:
        states = self.states(u)
        return np.concatenate([states.ravel(), (states + shift).ravel(), u[states.size :]])


class Rest(Family):
    """An equilibrium of a flow."""

    turns, cyclic, blur = 0, False, 1e-13

    def __init__(self, field: Field) -> None:
        self.field, self.windings = field, np.zeros(field.size)

    def linearise(self, u: np.ndarray, push: Any = 0.0) -> Linear:
        size, table = self.field.size, self.field(self.states(u), self.q(u))[0]

        def solve(rows: np.ndarray) -> Solved:
            right = np.eye(len(u), 1 + len(rows), 1 - size)
            right[:size, 0] = push - table[:, 0]
            solution, sign, log = chains.solve_dense(np.concatenate([table[:, 1:], rows]), right)
            return solution.T, sign, log

        modes = functools.cache(lambda: chains.modes(table[:, 1 : 1 + size]))
        return Linear(solve, lambda: modes()[0], lambda: modes()[1])

    def growth(self, values: np.ndarray) -> np.ndarray:
        return values.real


class MapCycle(Family):
    """A cycle of a map, or with one turn its fixed point."""

    def __init__(self, field: Field, turns: int, windings: np.ndarray) -> None:
        self.field, self.turns, self.windings = field, turns, windings
        self.shares, self.cyclic = np.full(turns, 1 / turns), turns > 1

    def linearise(self, u: np.ndarray, push: Any = 0.0) -> Linear:
        size, states = self.field.size, self.states(u)
        table = self.field(states, self.q(u), np.arange(self.turns))
        links = np.concatenate([table[:, :, 1:], table[:, :, :1]], axis=2)
        links[:-1, :, -1] -= states[1:]
        links[-1, :, -1] += push - states[0]
        if self.field.angular:
            links[:, :, -1] = wrapped(links[:, :, -1], self.field.circle)

        def solve(rows: np.ndarray) -> Solved:
            spread = np.zeros((len(rows), *links.shape[::2]))
            spread[:, :, :size] = rows[:, : states.size].reshape(len(rows), -1, size)
            spread[:, 0, size:-1] = rows[:, states.size :]
            z, sign, log = chains.solve_chain(links, spread, len(rows))
            return (
                np.concatenate([z[:, :size].reshape(states.size, -1), z[0, size:-1]]).T,
                sign,
                log,
            )

        return Linear(solve, lambda: chains.multipliers(links[:, :, :size]))

    def doubled(self, u: np.ndarray, tangent: np.ndarray) -> tuple[Any, ...]:
        family = MapCycle(self.field, 2 * self.turns, self.windings)
        return family, self.twice(u, 0), self.twice(tangent, 0)

    def hollows(self, u: np.ndarray, tangent: np.ndarray) -> dict[str, np.ndarray]:
        if not self.divisible:
            return {}
        early, late = np.split(np.stack([self.states(u), self.states(tangent)]), 2, axis=1)
        gaps = np.concatenate([late - early] * 2, axis=1)
        gaps[0] = wrapped(gaps[0], self.field.circle)
        return {"period doubling": gaps / 2}

    def parent(self, kind: str, u: np.ndarray) -> tuple[Family, np.ndarray]:
        half = self.turns // 2
        middle = (self.states(u) + self.hollows(u, u)[kind][0])[:half]
        return MapCycle(self.field, half, self.windings), np.append(middle, self.q(u))


def resting(field: Field) -> Family:
    """The equilibria of a flow, or the fixed points of a map."""
    return MapCycle(field, 1, np.zeros(field.size)) if field.discrete else Rest(field)
