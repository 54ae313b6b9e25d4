"""A cycle of a flow as a polynomial on each interval of a mesh (de Boor and Swartz 1973).

Each polynomial obeys the equations at its Radau points. The error at the mesh points, and that of a
period, a multiplier or a bifurcation, is then of order 11 in the intervals' lengths. A mode that
decays too fast for the mesh dies out too, where Gauss's points would give it a multiplier of 1. An
interval's inner unknowns are eliminated, which leaves a chain.
"""

import functools
from typing import Any

import numpy as np
from numpy.polynomial import legendre

from jaxinfer.continuation import chains
from jaxinfer.continuation.families import Family, Linear, Rest, Solved
from jaxinfer.continuation.field import Field

DEGREE = 6
MOST_VARIABLES, MOST_INTERVALS = 64, 1024
_TOLERANCE = 3e-5  # Of the highest Legendre coefficient. The error is about its square.
_GROWTH = 4.0  # The e-folds or radians of a small disturbance in one interval.
_FEWEST = 6

_RADAU = np.append(legendre.legroots([0] * (DEGREE - 1) + [-1, 1]).real[:-1], 1)
_WEIGHTS = 2 * np.linalg.inv(legendre.legvander(_RADAU, DEGREE - 1))[0]
NODES = np.append(0, (_RADAU + 1) / 2)  # An interval's start, and its Radau points.
_POWERS = np.linalg.inv(np.vander(2 * NODES - 1, increasing=True))  # From values to coefficients.
_HIGHEST = np.linalg.inv(legendre.legvander(2 * NODES - 1, DEGREE))[-1]
_SLOPES = 2 * (np.vander(_RADAU, DEGREE, True) * np.arange(1, DEGREE + 1)) @ _POWERS[1:]


def _basis(places: np.ndarray) -> np.ndarray:
    return np.vander(2 * places - 1, DEGREE + 1, increasing=True) @ _POWERS


_END, _OUTLINE = _basis(np.ones(1))[0], _basis(np.arange(24) / 24)


@functools.lru_cache(maxsize=16)
def _differences(size: int) -> tuple[np.ndarray, np.ndarray]:
    """How the slopes at the Radau points depend on the inner states, and on the first."""
    return np.kron(_SLOPES[:, 1:], np.eye(size)), np.kron(_SLOPES[:, :1], np.eye(size))


class FlowCycle(Family):
    """Its unknowns are the states at the `NODES`, and the period's logarithm unless it is forced.

    Attributes:
        mesh: From 0 to 1, in shares of the period.
        age: The steps for which this mesh has served.
    """

    meshed, blur = True, 1e-8

    def __init__(self, field: Field, mesh: np.ndarray, turns: int, windings: np.ndarray) -> None:
        self.field, self.mesh, self.turns, self.windings = field, mesh, turns, windings
        self.widths, self.age, self.free = mesh[1:] - mesh[:-1], 0, not field.forced
        self.times = (np.outer(mesh[:-1], 1 - NODES) + np.outer(mesh[1:], NODES)).ravel()
        self.shares = (self.widths[:, None] * np.append(0, _WEIGHTS / 2)).ravel()

    def pieces(self, u: np.ndarray) -> np.ndarray:
        return self.states(u).reshape(len(self.widths), DEGREE + 1, -1)

    def outline(self, u: np.ndarray) -> np.ndarray:
        return (_OUTLINE @ self.pieces(u)).reshape(-1, self.field.size)

    def at(self, u: np.ndarray, times: np.ndarray) -> np.ndarray:
        """The states at these shares of the period, from 0 to 1."""
        return self._sampled([u], times)[0]

    def _sampled(self, vectors: Any, times: np.ndarray) -> list[np.ndarray]:
        places = np.searchsorted(self.mesh[1:-1], times, "right")
        basis = _basis((times - self.mesh[places]) / self.widths[places])[:, None]
        return [(basis @ self.pieces(u)[places])[:, 0] for u in vectors]

    def length(self, u: np.ndarray) -> float:
        """The period in the field's own time."""
        return float(np.exp(u[-1 - self.field.count])) if self.free else self.turns

    def period(self, u: np.ndarray) -> float:
        return self.length(u) if self.free else self.turns * self.field.forcing(self.q(u))

    def links(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The chain, each interval's inner states in the same form, and the field at all nodes."""
        size, pieces, length = self.field.size, self.pieces(u), self.length(u)
        count, extra = len(pieces), len(u) - pieces.size
        table = self.field(self.states(u), self.q(u), self.times * length)
        table = table.reshape(count, DEGREE + 1, size, -1)
        inner = table[:, 1:] * (self.widths * length)[:, None, None, None]
        by_inner, by_first = _differences(size)
        matrix = np.repeat(by_inner[None], count, axis=0)
        blocks = np.einsum("ijajb->ijab", matrix.reshape(count, DEGREE, size, DEGREE, size))
        blocks -= inner[..., 1 : 1 + size]
        right = np.empty((count, DEGREE, size, size + extra + 1))
        right[..., :size], right[..., size] = -by_first.reshape(DEGREE, size, size), inner[..., 0]
        right[..., size + self.free : -1] = inner[..., 1 + size :]
        right[..., -1] = inner[..., 0] - _SLOPES @ pieces
        try:
            sizes = chains.row_sizes(matrix)
            stages = np.linalg.solve(matrix / sizes, right.reshape(*sizes.shape[:2], -1) / sizes)
        except np.linalg.LinAlgError:
            stages = np.full((count, DEGREE * size, size + extra + 1), np.nan)
        links = (_END[1:] @ stages.reshape(count, DEGREE, -1)).reshape(count, size, -1)
        links[:, :, :size] += _END[0] * np.eye(size)
        links[:, :, -1] += _END @ pieces
        links[:-1, :, -1] -= pieces[1:, 0]
        links[-1, :, -1] -= pieces[0, 0] + self.shift
        return links, stages, table[..., 0]

    def linearise(self, u: np.ndarray, push: Any = 0.0) -> Linear:
        size, pieces, (links, stages, speeds) = self.field.size, self.pieces(u), self.links(u)
        links[-1, :, -1] += push

        def solve(rows: np.ndarray) -> Solved:
            free = len(rows)
            if self.free:  # No step may move the states along the orbit, on the whole.
                rows = np.concatenate([np.zeros((1, len(u))), rows])
                self.pieces(rows[0])[:, 1:] = (_WEIGHTS[:, None] * _SLOPES) @ pieces
            on_states = rows[:, : pieces.size].reshape(len(rows), len(pieces), -1)
            spread = (on_states[:, :, size:].swapaxes(0, 1) @ stages).swapaxes(0, 1)
            spread[:, :, :size] += on_states[:, :, :size]
            spread[:, 0, size:-1] += rows[:, pieces.size :]
            z, sign, log = chains.solve_chain(links, spread, free)
            states = np.concatenate([z[:, :size], stages @ z], axis=1).reshape(pieces.size, -1)
            return np.concatenate([states, z[0, size:-1]]).T, sign, log

        def values() -> np.ndarray:
            carried = links[:, :, :size]
            if not self.free:
                return chains.multipliers(carried)
            # Taking out the motion along the orbit turns its multiplier of 1 into a 0.
            # A fast variable magnifies a state's error in its speed, and a link damps that again.
            along = carried @ speeds[:, 0, :, None]
            along /= np.linalg.norm(along, axis=1, keepdims=True)
            return chains.multipliers(carried - along @ (along.mT @ carried))

        return Linear(solve, values)

    def _errors(self, u: np.ndarray) -> np.ndarray:
        states = self.states(u)
        extent = states.max(0) - states.min(0)
        unit = np.maximum(extent, 1e-2 * extent.max() + 1e-8) * _TOLERANCE
        return (abs(_HIGHEST @ self.pieces(u)) / unit).max(1)

    def strain(self, u: np.ndarray) -> float:
        return float(self._errors(u).max())

    def fitted(self, u: np.ndarray) -> "FlowCycle":
        """With a mesh that resolves this orbit, and the growth of disturbances along it."""
        middles, length = slice(DEGREE // 2, None, DEGREE + 1), self.length(u)
        table = self.field(self.states(u)[middles], self.q(u), self.times[middles] * length)
        rates = np.linalg.eigvals(np.nan_to_num(table[:, :, 1 : 1 + self.field.size])) * length
        lasting = np.where(rates.real > -6, abs(rates), 0).max(1) * self.widths
        # Decay needs to be resolved only as far as it has growth to outweigh.
        fastest, growth = abs(rates).max(1) * self.widths, rates.real.max(1).clip(0) @ self.widths
        fastest *= min(1, _GROWTH * (4 + growth) / (fastest.sum() + 1e-300))
        needed = np.maximum(self._errors(u) ** (1 / DEGREE), np.maximum(lasting, fastest) / _GROWTH)
        density = np.maximum(needed / self.widths, _FEWEST)
        around = np.concatenate([density[-1:], density, density[:1]])
        beside = np.minimum(np.sqrt(around[2:] * around[:-2]), 1 / self.widths)
        total = np.append(0, np.cumsum(np.maximum(density, beside) * self.widths))
        count = int(min(np.ceil(1.1 * total[-1]), MOST_INTERVALS))
        mesh = np.interp(np.linspace(0, total[-1], count + 1), total, self.mesh)
        return FlowCycle(self.field, mesh, self.turns, self.windings)

    def moved(self, family: "FlowCycle", *vectors: np.ndarray) -> tuple[Any, ...]:
        """The other `family`, then the `vectors` on its mesh."""
        pairs = zip(self._sampled(vectors, family.times), vectors, strict=True)
        return family, *(np.concatenate([s.ravel(), u[self.states(u).size :]]) for s, u in pairs)

    def adapted(self, u: np.ndarray, *vectors: np.ndarray) -> tuple[Any, ...]:
        self.age += 1
        if self.age < 5 and self.strain(u) < 3:
            return self, u, *vectors
        return self.moved(self.fitted(u), u, *vectors)

    def with_mesh(self, mesh: np.ndarray) -> "FlowCycle":
        return FlowCycle(self.field, mesh, self.turns, self.windings)

    def refined(self, *vectors: np.ndarray) -> tuple[Any, ...]:
        mesh = np.sort(np.concatenate([self.mesh, self.mesh[:-1] + self.widths / 2]))
        return self.moved(self.with_mesh(mesh), *vectors)

    def doubled(self, u: np.ndarray, tangent: np.ndarray) -> tuple[Any, ...]:
        mesh = np.concatenate([self.mesh, 1 + self.mesh[1:]]) / 2
        family = FlowCycle(self.field, mesh, 2 * self.turns, 2 * self.windings)
        u = self.twice(u, self.shift)
        u[-1 - self.field.count] += np.log(2) * self.free
        return family, u, self.twice(tangent, 0)

    def hollows(self, u: np.ndarray, tangent: np.ndarray) -> dict[str, np.ndarray]:
        both, found = np.stack([self.states(u), self.states(tangent)]), {}
        if self.free and not self.windings.any():
            found["hopf"] = both - (self.shares @ both)[:, None]
        if self.divisible:
            gaps = np.stack(self._sampled([u, tangent], (self.times + 0.5) % 1)) - both
            gaps[0] += np.outer((self.times >= 0.5) - 0.5, self.shift)
            found["period doubling"] = gaps / 2
        return found

    def parent(self, kind: str, u: np.ndarray) -> tuple[Family, np.ndarray]:
        if kind == "hopf":
            return Rest(self.field), np.append(self.shares @ self.states(u), self.q(u))
        mesh = np.append(2 * self.mesh[self.mesh < 0.499], 1)
        family = FlowCycle(self.field, mesh, self.turns // 2, self.windings // 2)
        early, late = (self.at(u, (family.times + half) / 2) for half in (0, 1))
        u = np.append((early + late - family.shift) / 2, u[self.states(u).size :])
        u[-1 - self.field.count] -= np.log(2) * self.free
        return family, u

    def ending(self, u: np.ndarray, tangent: np.ndarray) -> str:
        """A homoclinic orbit is near when the parameter has settled, while the period still grows
        and the least speed falls: exponentially at a saddle, and as 1/period² at a fold.

        In a canard the parameter is as steady, but the least speed is too.
        """
        slowing = tangent[-1 - self.field.count] * self.free
        if not (drift := abs(self.q(tangent)).max()) < 1e-5 * slowing:
            return ""
        table, size = self.field(self.states(u), self.q(u)), self.field.size
        # A brief implicit step takes out what a fast variable makes of a state's error.
        brief = np.repeat(self.widths, DEGREE + 1)[:, None, None] * self.length(u) / 100
        table = np.linalg.solve(np.eye(size) - brief * table[:, :, 1 : 1 + size], table)
        slowest = np.where(self.shares > 0, (table[:, :, 0] ** 2).sum(1), np.inf).argmin()
        speed, slopes, move = (
            table[slowest, :, 0],
            table[slowest, :, 1:],
            self.states(tangent)[slowest],
        )
        move = move - speed * (speed @ move) / (speed @ speed)
        power = speed @ slopes @ np.append(move, self.q(tangent)) / (speed @ speed) / slowing
        states = self.states(u)
        near = 0.05 * np.maximum(extent := np.ptp(states, axis=0), 1e-6 * extent.max())
        way = chains.least_squares(slopes[:, :size], speed)  # To the equilibrium.
        saddle = power < -2 and drift < 1e-6 * slowing and (abs(way) < near).all()
        dwelling = self.shares @ (abs(states - states[slowest]) < near).all(1)
        return "homoclinic" if saddle or (abs(power + 2) < 0.1 and dwelling > 0.9) else ""
