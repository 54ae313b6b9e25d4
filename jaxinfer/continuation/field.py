"""A system's rule and its derivatives, in coordinates where everything is about 1 in size.

A state is `y`, each variable in its own unit. A parameter is `q`, which runs from 0 to 1 over its
range. The time of a forced flow counts periods of its forcing.
"""

import contextlib
import copy
import functools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Inexact

from jaxinfer.continuation.tables import numbers, tables, tile
from jaxinfer.continuation.units import first_units
from jaxinfer.dynamics import System
from jaxinfer.dynamics.inputs import refuse_inputs
from jaxinfer.dynamics.precision import is_traced, working_precision
from jaxinfer.dynamics.verbs import chosen_engine
from jaxinfer.integrate.angles import circles
from jaxinfer.integrate.driver import Batch, check_system
from jaxinfer.integrate.model import Model
from jaxinfer.integrate.resolution import RADIANS, resolved
from jaxinfer.integrate.threads import host_device
from jaxinfer.numerics.blas import blas_for
from jaxinfer.orbits import eigenvalues, multipliers, totals
from jaxinfer.orbits.linearisation import Table
from jaxinfer.sweeps.samples import assemble

Ranges = Mapping[str, tuple[float, float]]
States = Float[np.ndarray, "states variables"]

MOST_VARIABLES = 512
_WIDE = 50  # A range whose ends differ by a larger factor is taken on a logarithmic scale.
_FADED = 7  # The e-folds between two points of a past by which a wave is too short for them.
_COUNTED = 16  # The most variables that count in full in a length.
_REAL = np.dtype(np.float64)


@contextlib.contextmanager
def on_host(verb: str, system: System, ranges: Ranges | None = None) -> Iterator[System]:
    """Check the system, and give its deterministic part, frozen, within double precision.

    With delays its past is resolved over the `ranges`, and `x0` is the whole state.
    """
    check_system(system)
    refuse_inputs(system, verb)
    if is_traced(system):
        raise ValueError(f"{verb} runs a loop on the host: call it outside jit, vmap and grad")
    if system.delays:
        spans = [np.linspace(*ends, 7)[1:] for ends in (ranges or {}).values()]
        grid = dict(zip(ranges or (), map(np.ravel, np.meshgrid(*spans)), strict=True))
        system = resolved(system, assemble(system, grid))
    if (size := system.size) > MOST_VARIABLES:
        past = ", with the points of their past," if system.delays else ""
        raise ValueError(f"{verb} takes at most {MOST_VARIABLES} variables{past} and not {size}")
    with (
        working_precision(_REAL),
        jax.default_device(host_device()),
        np.errstate(all="ignore"),
        blas_for(size),
    ):
        frozen = system.without_noise().frozen(_REAL)
        # As in a sweep, `x0` follows the parameters unless an entry of its own is varied.
        follows = frozen.initial and not (system.delays or any(map(is_start, ranges or ())))
        yield frozen if follows else frozen.with_values({"x0": np.asarray(frozen.start())})


def is_start(label: str) -> bool:
    """Whether it names an entry of `x0`."""
    return label.startswith("x0[")


def scattered(count: int, size: int, seed: int = 0) -> Float[np.ndarray, "count size"]:
    """Points of the unit cube. The same arguments give the same points."""
    return np.random.default_rng([size, seed]).random((count, size))


class _Clock(NamedTuple):
    """The period of a forcing is (slopes @ parameters + base) ** power, where power is ±1."""

    slopes: Float[np.ndarray, "parameters"]
    base: float = 1.0
    power: int = 1


class Field:
    """The rule of a frozen system over the `ranges` of some of its numbers, given by label.

    A total that the system conserves is made to relax to its value at `x0`, so that equilibria and
    cycles are isolated. A parameter may move `x0`, and the totals with it.

    Attributes:
        size, count: The number of entries in a state, and that of the parameters that vary.
        variables: How many of the state's entries are variables. The rest hold their past.
        owners, weights: The variable that each entry belongs to, and its share in a length.
        scale, centre, start: The unit of each variable, and in that unit a typical state and `x0`.
        circle: A whole turn of each angle in that unit, and 0 for other variables.
        forced: Whether the rule changes with time.
        beat: The steps in which the forcing of a map repeats. For other systems it is 1.
        conserved: A row of coefficients for each conserved total.
        relaxation: The rate at which those totals are made to relax. A map's do so in one step.
    """

    def __init__(self, system: System, ranges: Ranges) -> None:
        self.system, self.model, self.size = system, Model.of(system), system.x0.size
        self.variables, self.owners = len(system.names), np.arange(self.size)
        # A lattice takes no more steps along a branch for being finer.
        self.weights = np.full(self.size, min(1, _COUNTED / self.variables), float)
        if delays := system.delays:
            self.weights[self.variables :] /= np.prod(delays.shape[1:])
            self.owners[self.variables :] = np.repeat(delays.variables, np.prod(delays.shape[1:]))
        self.discrete, self._vector = self.model.discrete, numbers(system)
        self._values = self._vector.flatten(system) if self._vector.size else np.zeros(0)
        self._others = {n: a for n, a in system.params.items() if n not in self._vector.shapes}
        self._set_ranges(ranges)
        # The units, and then the totals, are read off the rule itself.
        self.conserved, self.relaxation = np.zeros((0, self.size)), 1.0
        self.rescale(np.ones(self.size), system.x0)
        x0, turns = system.x0[: self.variables], self._turns[: self.variables]
        self.rescale(first_units(self._without_past, x0, turns / np.pi, self.discrete), system.x0)
        self._find_totals()
        self.rescale(self.scale, system.x0)
        for label in filter(is_start, ranges):
            if not self.conserved[:, place := int(label[3:-1])].any():
                raise ValueError(
                    f"{label!r} changes no equilibrium or cycle, since {system.names[place]!r} is "
                    "in no conserved total. To see where different starts lead, use basins or sweep"
                )

    def __call__(self, y: States, q: np.ndarray, t: np.ndarray | float = 0) -> Table:
        """The rule at these states, with the relaxation of its totals."""
        table = Table(self._tables(self._rows(y, q, t), *self._constants))
        if self._onto_totals is not None:
            pull, start = self.relaxation * self._onto_totals, self._start_at(q)
            table.value[:] -= (y - start.value) @ pull
            table.by_state[:] -= pull
            table.by_parameters[:] += pull @ start.by_parameters
        return table

    def values(self, y: States, q: np.ndarray, t: np.ndarray | float = 0) -> States:
        """The rule as the system has it. Without its slopes, any number of states fit in memory."""
        rows, length = self._rows(y, q, t), tile(self.size)
        parts = np.split(rows, range(length, len(rows), length))
        return np.vstack([self._tables(part, *self._constants)[..., 0].copy() for part in parts])

    def _rows(self, y: States, q: np.ndarray, t: np.ndarray | float) -> np.ndarray:
        rows = np.empty((len(y), self.size + self.count + 1))
        rows[:, : self.size], rows[:, self.size : -1], rows[:, -1] = y, q, t
        return rows

    def mean(self, y: States, q: np.ndarray) -> Table:
        """The same, averaged over a forcing."""
        if not self.forced:
            return self(y, q)
        return Table(np.mean([self(y, q, t).array for t in np.arange(4) / 4 * self.beat], axis=0))

    # Parameters

    def _set_ranges(self, ranges: Ranges) -> None:
        self.ranges, self.count, labels = dict(ranges), len(ranges), self._vector.labels
        self._places = np.array([labels.index(label) for label in ranges], int)
        low, high = np.reshape(list(ranges.values()), (-1, 2)).T
        self._log = (low > 0) & (high > _WIDE * low)
        self._low, high = (np.where(self._log, np.log(end), end) for end in (low, high))
        self._span = high - self._low
        self._tables = tables(self.model, self.count, False, chosen_engine())
        self._find_periods()

    def varying(self, ranges: Ranges, values: Mapping[str, float]) -> "Field":
        """The same in the same units, over other ranges and with some numbers changed."""
        field = copy.copy(self)
        field._values = self._values.copy()
        field._values[[self._vector.labels.index(label) for label in values]] = [*values.values()]
        field.system = self.system.with_values(self._vector.named(field._values))
        field._set_ranges(ranges)
        field.rescale(self.scale, self.centre * self.scale)
        return field

    def value(self, label: str) -> float:
        """The system's own value of a number."""
        return float(self._values[self._vector.labels.index(label)])

    def parameters(self, q: np.ndarray) -> np.ndarray:
        """The values that `q` stands for, along its last axis."""
        p = self._low + self._span * q
        return np.where(self._log, np.exp(self._log * p), p)

    def over(self, q: Float[np.ndarray, "members parameters"]) -> dict[str, np.ndarray]:
        """The parameters of members at these `q`, as `over=` takes them."""
        flat = np.tile(self._values, (len(q), 1))
        flat[:, self._places] = self.parameters(q)
        varied = {label.split("[")[0] for label in self.ranges} | self.ranges.keys()
        return {name: a for name, a in self._vector.named(flat).items() if name in varied}

    def system_at(self, q: Float[np.ndarray, "parameters"]) -> System:
        return self.system.with_values({name: a[0] for name, a in self.over(q[None]).items()})

    # Angles and forcing

    def _find_periods(self) -> None:
        """An angle counts only if its turn is the same all over the ranges."""
        q = 0.1 + 0.8 * scattered(self.count + 4, self.count)
        turns, periods = circles(*Batch(self.system, self.over(q), np.zeros(len(q))).inputs())
        self._turns = np.where(np.ptp(turns, axis=1) <= 1e-9 * turns[:, 0], turns[:, 0], 0)
        self.forced, self.beat = self.model.clocked and bool((periods != 0).any()), 1
        self._clock = _Clock(np.zeros(self.count))
        if self.forced and not (np.isfinite(periods) & (periods > 0)).all():
            raise ValueError(
                "the system changes with time and does not repeat, so it has no equilibria or "
                "cycles to follow. If its forcing has a period, give it as angles={'t': period}"
            )
        if self.forced and self.discrete:
            self.beat = int(np.lcm.reduce(np.round(periods).astype(int)))
        elif self.forced:
            self._clock = self._fitted_clock(q, periods)

    def _fitted_clock(self, q: np.ndarray, periods: np.ndarray) -> _Clock:
        terms = np.column_stack([self.parameters(q), np.ones(len(q))])
        for power in (1, -1):
            line = np.linalg.lstsq(terms, periods**power)[0]
            if np.allclose(terms @ line, periods**power, 1e-9, 0):
                return _Clock(line[:-1], line[-1], power)
        raise ValueError(
            f"neither the forcing's period nor its frequency is linear in {list(self.ranges)}: "
            "make one of those two a parameter, and vary that"
        )

    def forcing(self, q: np.ndarray) -> float:
        """The length of this field's unit of time."""
        slopes, base, power = self._clock
        return float((slopes @ self.parameters(q) + base) ** power)

    # Units

    def rescale(self, scale: np.ndarray, centre: np.ndarray) -> None:
        """Change the units in place. Both arguments are in the system's own."""
        scale, centre = scale[self.owners], self.steady(centre)
        self.scale, self.centre, self.circle = scale, centre / scale, self._turns / scale
        self.angular, self.start = bool(self.circle.any()), self.system.x0 / scale
        self._still = Table(np.zeros((1, self.size, 1 + self.size + self.count)))
        self._still.value[:] = self.start
        rows = self.conserved * scale
        self._onto_totals = np.linalg.pinv(rows) @ rows if len(rows) else None
        of_ranges = self._places, self._low, self._span, self._log, *self._clock
        self._constants = np.hstack([self._values, scale, *of_ranges]), self._others

    def offsets(self, y: np.ndarray) -> np.ndarray:
        """From the typical state. An angle has two, which lie on a circle."""
        if not self.angular:
            return y - self.centre
        angle = self.circle > 0
        turned = 2 * np.pi * y[..., angle] / self.circle[angle]
        return np.concatenate([(y - self.centre)[..., ~angle], np.cos(turned), np.sin(turned)], -1)

    def features(self, y: np.ndarray) -> np.ndarray:
        """Coordinates in which states are compared, and far ones lie close."""
        return np.arcsinh(self.offsets(y))

    @functools.cached_property
    def keeps_zero(self) -> Bool[np.ndarray, "variables"]:
        """Whether each variable stays at zero once it is there, as a population does."""
        spots = scattered(4 * self.size, self.size + self.count + 1)
        places = np.arange(len(spots)), np.arange(len(spots)) % self.size
        y = self.centre + spots[:, : self.size] / 2
        y[places] = 0
        rates = self.values(y, spots[:, self.size : -1], spots[:, -1] * self.beat)[places]
        return (rates.reshape(4, -1) == 0).all(0) & ~self.conserved.any(0)

    # Conserved totals

    def _find_totals(self) -> None:
        spots = scattered(2 * self.size + 16, self.size + self.count + 1)
        y = self.centre + spots[:, : self.size] / 2
        q, t = spots[:, self.size : -1], spots[:, -1] * self.beat
        moves = self.values(y, q, t) - self.discrete * y
        moves = moves[finite := np.flatnonzero(np.isfinite(moves).all(1))]
        if len(moves) < self.size + 4:
            return
        sums, constant = totals.conserved(moves.T[None])
        self.conserved = sums[constant] / self.scale
        if constant.any() and not self.discrete:
            jacobian = self(*(a[finite[:1]] for a in (y, q, t))).by_state[0]
            values, sizes = eigenvalues.with_sizes(jacobian)
            rates = np.sort(abs(values[abs(values) > 1e-9 * sizes]))
            # It is like one of the system's slower rates, but not the same as any.
            self.relaxation = 0.618 * rates[(len(rates) - 1) // 2] if len(rates) else 1.0

    def _start_at(self, q: np.ndarray) -> Table:
        if not (self.system.initial or any(map(is_start, self.ranges))):
            return self._still
        q = np.atleast_2d(q)
        rows = self._rows(np.zeros((len(q), self.size)), q, 0)
        return Table(tables(self.model, self.count, True, chosen_engine())(rows, *self._constants))

    def starts(self, q: Float[np.ndarray, "states parameters"]) -> States:
        """`x0` at each of these parameters."""
        return self._start_at(q).value + np.zeros((len(q), 1))

    def with_totals(self, y: States, q: Float[np.ndarray, "states parameters"]) -> States:
        """The nearest states whose conserved totals are those of `x0`."""
        return y if self._onto_totals is None else y - (y - self.starts(q)) @ self._onto_totals

    @property
    def values_of_totals(self) -> list[float]:
        """The eigenvalues that the relaxation of the totals gives the rule's Jacobian."""
        return [self.discrete - self.relaxation] * len(self.conserved)

    def modes(
        self, y: States, q: np.ndarray
    ) -> tuple[Inexact[np.ndarray, "states modes"], Float[np.ndarray, "states modes"]]:
        """The Jacobian's `eigenvalues.with_sizes` at each state, without those of the totals."""
        shape = len(y), self.size - len(self.conserved)
        values, sizes = np.zeros(shape, complex), np.zeros(shape)
        for i, state in enumerate(y):
            found, terms = eigenvalues.with_sizes(self(state[None], q).by_state[0])
            kept = multipliers.apart_from(found, self.values_of_totals)
            values[i], sizes[i] = found[kept], terms[kept]
        return values, sizes

    # Delays

    def steady(self, y: np.ndarray) -> np.ndarray:
        """The same variables, with a past that is constant."""
        return np.where(np.arange(self.size) < self.variables, y, 0)

    def _without_past(self, y: States, spots: np.ndarray) -> Table:
        """The rule for the variables alone, as `first_units` wants it."""
        y, count = np.pad(y, [(0, 0), (0, self.size - self.variables)]), self.variables
        return Table(self(y, spots[:, None], spots * self.beat).array[:, :count, : 1 + count])

    def roughness(self, states: States) -> float:
        """How coarsely these states hold their past. The error that follows is about its square."""
        if not (delays := self.system.delays):
            return 0.0
        last, whole = delays.roughness(states)
        return float((last.max(0) / (whole.max(0) + 1e-6)).max())

    def meaningful(self, values: np.ndarray, q: np.ndarray) -> np.ndarray:
        """The eigenvalues in their order, less those of waves too short for the points of a past.

        Rows that have fewer than others are filled up with NaN.
        """
        if not (delays := self.system.delays):
            return values
        phases = values * max(delays.durations(self.system_at(q).params)) / delays.shape[1]
        kept = (abs(phases.imag) < RADIANS) & (phases.real > -_FADED)
        order = np.argsort(~kept, axis=-1, kind="stable")[..., : kept.sum(-1).max(initial=0)]
        return np.take_along_axis(np.where(kept, values, np.nan), order, -1)
