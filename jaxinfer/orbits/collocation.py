"""A cycle of a flow as a polynomial on each interval of a mesh (de Boor and Swartz 1973).

Each polynomial obeys the equations at its Radau points. The error at the mesh points, and that of a
period, a multiplier or a bifurcation, is then of order 11 in the intervals' lengths. A mode that
decays too fast for the mesh dies out too, where Gauss's points would give it a multiplier of 1. An
interval's inner unknowns are eliminated, which leaves a chain.

States are in their variables' own units, and times are shares of the period.
"""

import functools
import math

import numpy as np
from jaxtyping import Complex, Float
from numpy.polynomial import legendre

from jaxinfer.numerics import newton
from jaxinfer.orbits import chains, multipliers
from jaxinfer.orbits.linearisation import Table

Nodes = Float[np.ndarray, "nodes variables"]  # A state at each node of each interval.

DEGREE = 6
MOST_VARIABLES, MOST_INTERVALS = 64, 1024
_FEWEST_INTERVALS = 6
_TOLERANCE = 3e-5  # Of the highest Legendre coefficient. The error is about its square.
_GROWTH = 4.0  # The e-folds or radians of a small disturbance in one interval.
_FORGOTTEN = 6  # A mode that decays by so many e-folds in a period need not be resolved.
_SAME_TIME = 1e-10

_RADAU = np.append(legendre.legroots([0] * (DEGREE - 1) + [-1, 1]).real[:-1], 1)  # On [−1, 1].
_WEIGHTS = 2 * np.linalg.inv(legendre.legvander(_RADAU, DEGREE - 1))[0]
_NODES = np.append(0, (_RADAU + 1) / 2)  # An interval's start and its Radau points, on [0, 1].
# From a polynomial's values at the nodes: to its coefficients, to its highest Legendre coefficient,
# and to its slopes at the Radau points.
_POWERS = np.linalg.inv(np.vander(2 * _NODES - 1, increasing=True))
_HIGHEST = np.linalg.inv(legendre.legvander(2 * _NODES - 1, DEGREE))[-1]
_SLOPES = 2 * (np.vander(_RADAU, DEGREE, True) * np.arange(1, DEGREE + 1)) @ _POWERS[1:]


def _interpolation(places: np.ndarray) -> Float[np.ndarray, "places nodes"]:
    return np.vander(2 * places - 1, DEGREE + 1, increasing=True) @ _POWERS


_PHASE = np.vstack([np.zeros(DEGREE + 1), _WEIGHTS[:, None] * _SLOPES])  # Weighted velocities.
_OUTLINE = _interpolation(np.arange(24) / 24)


def _by_interval(nodes: np.ndarray) -> np.ndarray:
    return nodes.reshape(-1, DEGREE + 1, *nodes.shape[1:])


class Mesh:
    """The intervals into which a period is divided.

    Attributes:
        points: Their ends, from 0 to 1.
        times: Those of all their nodes. A mesh point is a node of both intervals that it joins.
        shares: The nodes' weights in a mean over the period.
    """

    firsts = slice(0, None, DEGREE + 1)  # The nodes at which intervals start,
    middles = slice(DEGREE // 2, None, DEGREE + 1)  # and one near the middle of each.

    def __init__(self, points: np.ndarray) -> None:
        self.points, self.widths = points, points[1:] - points[:-1]
        self.times = (np.outer(points[:-1], 1 - _NODES) + np.outer(points[1:], _NODES)).ravel()
        self.shares = (self.widths[:, None] * np.append(0, _WEIGHTS / 2)).ravel()

    @staticmethod
    def even(intervals: int) -> "Mesh":
        return Mesh(np.linspace(0, 1, intervals + 1))

    @property
    def node_widths(self) -> Float[np.ndarray, "nodes"]:
        """That of the interval which each node belongs to."""
        return np.repeat(self.widths, DEGREE + 1)

    def refined(self) -> "Mesh":
        """With each interval halved."""
        return Mesh(np.sort(np.concatenate([self.points, self.points[:-1] + self.widths / 2])))

    def through(self, times: np.ndarray, start: float = 0.0) -> "Mesh":
        """With these rising `times` among its points, which include 0 and count from `start`."""
        points, times = (self.points - start) % 1, np.append(times, 1)
        apart = abs(times[np.searchsorted(times, points - _SAME_TIME)] - points) > _SAME_TIME
        return Mesh(np.union1d(points[apart], times))

    def at(self, times: np.ndarray, *curves: Nodes) -> list[Float[np.ndarray, "times variables"]]:
        """The values of each curve at these times."""
        intervals = np.searchsorted(self.points[1:-1], times, "right")
        weights = _interpolation((times - self.points[intervals]) / self.widths[intervals])
        return [(weights[:, None] @ _by_interval(curve)[intervals])[:, 0] for curve in curves]

    def outline(self, states: Nodes) -> Float[np.ndarray, "many variables"]:
        """Enough states to show the orbit's extremes."""
        return (_OUTLINE @ _by_interval(states)).reshape(-1, states.shape[1])

    def peaks(self, states: Nodes) -> Float[np.ndarray, "variables"]:
        """The time at which each variable is greatest, from ever finer grids."""
        nodes, variables = states.argmax(0), np.arange(states.shape[1])
        best, reach = self.times[nodes], self.node_widths[nodes] / 2
        for _ in range(6):
            times = (best + np.outer(np.linspace(-1, 1, 17), reach)) % 1
            values = self.at(times.ravel(), states)[0].reshape(*times.shape, -1)
            best, reach = times[values[:, variables, variables].argmax(0), variables], reach / 8
        return best

    def errors(self, states: Nodes, most: np.ndarray) -> Float[np.ndarray, "intervals"]:
        """As multiples of the tolerance. A variable that hardly swings is let off, and no
        swing counts for more than `most`."""
        curves = states.T.copy()  # NumPy reduces far faster along rows.
        extent = np.minimum(curves.max(1) - curves.min(1), most)
        unit = np.maximum(extent, 1e-2 * newton.largest(extent) + 1e-8) * _TOLERANCE
        highest = curves.reshape(-1, DEGREE + 1).dot(_HIGHEST).reshape(len(curves), -1)
        return (abs(highest) / unit[:, None]).max(0)

    def fitted(
        self, errors: np.ndarray, jacobians: Float[np.ndarray, "intervals variables variables"]
    ) -> "Mesh":
        """One that resolves an orbit with these `errors`, and the growth of disturbances along it.

        The `jacobians` are those at the `middles`, times the period.
        """
        rates = np.linalg.eigvals(np.where(np.isfinite(jacobians), jacobians, 0))
        lasting = np.where(rates.real > -_FORGOTTEN, abs(rates), 0).max(1) * self.widths
        # Decay needs to be resolved only as far as it has growth to outweigh.
        fastest, growth = abs(rates).max(1) * self.widths, rates.real.max(1).clip(0) @ self.widths
        fastest *= min(1, _GROWTH * (4 + growth) / (fastest.sum() + 1e-300))
        for_disturbances = np.maximum(lasting, fastest) / _GROWTH
        pieces = np.maximum(errors ** (1 / DEGREE), for_disturbances)
        density = np.maximum(pieces / self.widths, _FEWEST_INTERVALS)
        # An error may vanish by chance, so no interval is merged between two dense neighbours.
        around = np.concatenate([density[-1:], density, density[:1]])
        beside = np.minimum(np.sqrt(around[2:] * around[:-2]), 1 / self.widths)
        total = np.append(0, np.cumsum(np.maximum(density, beside) * self.widths))
        count = int(min(np.ceil(1.1 * total[-1]), MOST_INTERVALS))
        return Mesh(np.interp(np.linspace(0, total[-1], count + 1), total, self.points))


@functools.lru_cache(maxsize=16)
def _differences(size: int, more: int) -> Float[np.ndarray, "points variables columns"]:
    """How the slopes at the Radau points depend on an interval's inner states, and on its first
    with the other sign. So many `more` columns are blank."""
    slopes = np.kron(np.hstack([_SLOPES[:, 1:], -_SLOPES[:, :1]]), np.eye(size))
    return np.pad(slopes, [(0, 0), (0, more)]).reshape(DEGREE, size, -1)


class Equations:
    """Those of collocation, linearised at some `states` at which the rule has this `table`.

    The unknowns are the changes of the states, of the period's logarithm if that is `free`, and of
    the parameters. The last state is to be the first one plus `shift`.

    Attributes:
        links: The chain from the first state of each interval to that of the next.
    """

    def __init__(
        self, mesh: Mesh, states: Nodes, table: Table, period: float, free: bool, shift: np.ndarray
    ) -> None:
        self._pieces, self._free, self._size = _by_interval(states), free, states.shape[1]
        self._speeds, self._table = table.value[mesh.firsts], table
        self._mesh, self._period = mesh, period
        durations = (mesh.widths * period)[:, None, None, None]
        self._inner = self._eliminated(Table(_by_interval(table.array)[:, 1:] * durations))
        # An interval's last Radau point is its end, which has to meet the start of the next.
        self.links = self._inner[:, -self._size :].copy()
        following = np.concatenate([self._pieces[1:, 0], states[:1] + shift])
        self.links[:, :, -1] += self._pieces[:, -1] - following

    def _eliminated(self, rule: Table) -> Float[np.ndarray, "intervals inner order"]:
        """The changes of each interval's inner states, in the form of a link."""
        value, slopes, by_parameters = rule.value, rule.by_state, rule.by_parameters
        count, size, shared = len(value), self._size, by_parameters.shape[-1]
        both = _differences(size, self._free + shared + 1)[None].repeat(count, 0)
        square = both[..., : DEGREE * size].reshape(count, DEGREE, size, DEGREE, size)
        np.einsum("ijajb->ijab", square)[:] -= slopes
        if self._free:
            both[..., -2 - shared] = value
        both[..., -1 - shared : -1], both[..., -1] = by_parameters, value - _SLOPES @ self._pieces
        # The equation of a fast variable must not drown the others.
        sizes = abs(slopes).reshape(-1, size).dot(np.ones(size)) + 10
        both = both.reshape(count, DEGREE * size, -1)
        both *= 1 / sizes.reshape(count, -1, 1)
        try:
            return np.linalg.solve(both[..., : DEGREE * size], both[..., DEGREE * size :])
        except np.linalg.LinAlgError:
            return both[..., DEGREE * size :] * np.nan

    def solve(
        self, rows: Float[np.ndarray, "parameters unknowns"]
    ) -> tuple[Float[np.ndarray, "1+parameters unknowns"], newton.Determinant]:
        """Newton's step on which the `rows` are zero, then a tangent on which each is 1."""
        pieces, size, tangents = self._pieces, self._size, len(rows)
        if self._free:  # No step may move the states along the orbit, on the whole.
            rows = np.concatenate([np.zeros((1, rows.shape[1])), rows])
            rows[0, : pieces.size] = (_PHASE @ pieces).ravel()
        on_states = rows[:, : pieces.size].reshape(len(rows), len(pieces), -1)
        conditions = (on_states[:, :, size:].swapaxes(0, 1) @ self._inner).swapaxes(0, 1)
        conditions[:, :, :size] += on_states[:, :, :size]
        conditions[:, 0, size:-1] += rows[:, pieces.size :]
        z, determinant = chains.solve(self.links, conditions, tangents)
        states = np.concatenate([z[:, :size], self._inner @ z], axis=1).reshape(pieces.size, -1)
        return np.concatenate([states, z[0, size:-1]]).T, determinant

    def multipliers(self) -> Complex[np.ndarray, "variables"]:
        """If the period is free, that of the motion along the orbit is replaced by a 0."""
        if self._free and self._size == 2:  # Liouville's formula holds even in a canard.
            slopes = self._table.by_state
            log = self._period * self._mesh.shares.dot(slopes[:, 0, 0] + slopes[:, 1, 1])
            return np.array([math.exp(min(log, 300)), 0j])
        links = self.links[:, :, : self._size]
        if self._free:
            links = multipliers.across_motion(links, self._speeds)
        return multipliers.of_chain(links)

    def phase_response(self) -> Float[np.ndarray, "intervals variables"] | None:
        """The time that a kick at the start of each interval gains, or None if that is not defined.

        It is the left eigenvector of the multiplier 1, carried backwards, which is stable.
        """
        products = [np.eye(self._size)]
        for link in self.links[::-1, :, : self._size]:
            products.append(products[-1] @ link)
        ahead = np.array(products[:0:-1])  # From each mesh point to the end of the period.
        values, vectors = np.linalg.eig(ahead[0].T)
        if abs(values - 1).min() > 1e-3:
            return None
        response = vectors[:, abs(values - 1).argmin()].real @ ahead
        return response / np.median((response * self._speeds).sum(1))
