"""The mean of a function of the state under a smooth window."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxinfer.dynamics.arrays import Either, Scalar, StateMap, Vector
from jaxinfer.dynamics.functions import Observable
from jaxinfer.dynamics.precision import two_sum
from jaxinfer.integrate.lane import Lane
from jaxinfer.integrate.observers.base import Observer, Record, Step
from jaxinfer.integrate.randomness import uneven
from jaxinfer.integrate.state import State
from jaxinfer.integrate.steppers.accuracy import pooled

if TYPE_CHECKING:
    from jaxinfer.integrate.program import Program

_FADE = 0.98  # Of an observable's magnitude, at each tally.

Values = Float[Array, "values"]
Integrals = Float[Array, "integrals"]  # Of each value under the window, and then of the window.


class Windows(NamedTuple):
    """A table of `Averages`' records by name."""

    mean: Float[Either, "blocks values *lanes"]
    low: Float[Either, "blocks values *lanes"]
    high: Float[Either, "blocks values *lanes"]
    finished: Bool[Either, "blocks *lanes"]

    @staticmethod
    def of(table: Float[Either, "blocks record *lanes"]) -> "Windows":
        m = table.shape[1] // 3
        return Windows(table[:, :m], table[:, m : 2 * m], table[:, 2 * m : -1], table[:, -1] > 0)


def magnitude(observe: Callable[[Vector], Array], x: Vector, unit: Vector) -> Array:
    """What an observable's error is measured against. Its value alone may be a rounding error."""
    generic = uneven(x.size).astype(x.dtype)
    value, change = jax.jvp(observe, (x,), (unit * generic,))
    change = jnp.where(jnp.isfinite(change), jnp.abs(change), 0)
    return jnp.abs(value) + change + float(jnp.finfo(x.dtype).tiny) ** 0.4


def lasting_magnitude(observe: Callable[[Vector], Array], lane: Lane, last: Array) -> Array:
    """The `magnitude` now, or the `last` one as it fades."""
    return jnp.maximum(magnitude(observe, lane.x, lane.unit), _FADE * last)


class AveragesState(State):
    turn: Scalar  # Given: the time of one turn of the orbit.
    terms: Integrals  # Over the steps since the last tally.
    low: Values  # The range of each within the block.
    high: Values
    magnitude: Values
    sums: Integrals  # Over the block.
    lost: Integrals  # What rounding has taken from those.


@dataclass(frozen=True)
class Averages(Observer[AveragesState]):
    """Records `Windows` of an observable."""

    observable: Observable
    stepwise, typical = False, True

    @property
    def count(self) -> int:
        return math.prod(self.observable.shape)

    def _values(self, lane: Lane, x: Vector) -> Values:
        return self.observable(lane.system, x)

    def _window(self, arch: Scalar) -> Scalar:
        """From a parabola that rises from 0 to 1 and falls back."""
        return arch**2

    def shapes(self, program: "Program") -> AveragesState:
        return AveragesState.shaped(values=self.count, integrals=self.count + 1)

    def begin(self, lane: Lane[AveragesState]) -> AveragesState:
        value, zeros = self._values(lane, lane.x), jnp.zeros_like(lane.own.sums)
        return self.tally(lane).replace(low=value, high=value, sums=zeros, lost=zeros)

    def _unit(self, own: AveragesState) -> Integrals:
        """The size of the integrals over one turn, in which the riders are of order one."""
        return jnp.append(own.magnitude, jnp.ones_like(own.turn)) * own.turn

    def riders(self, lane: Lane[AveragesState]) -> Integrals:
        return jnp.zeros_like(lane.own.terms)

    def rates(self, lane: Lane, since: Scalar | float, x: Vector, riders: Integrals) -> Integrals:
        phase = (lane.since + lane.elapsed + since) / lane.length
        window = jnp.where(phase < 1, self._window(4 * phase * (1 - phase)), 0)
        return jnp.append(window * self._values(lane, x), window) / self._unit(lane.own)

    def jumped(self, lane: Lane, jump: StateMap, x: Vector, riders: Integrals) -> Integrals:
        return self.rates(lane, 0, x, riders) if lane.program.model.discrete else riders

    def error2(self, lane: Lane[AveragesState], step: Step) -> Scalar:
        # An observable that has been zero so far gives no scale, so a jump sets its own.
        seen = jnp.maximum(1, jnp.abs(step.riders.end) * lane.own.turn / step.h)
        error2 = pooled(lane, (step.riders.error / seen) ** 2)
        return jnp.where(error2 >= 0, error2, 0)

    def observe(self, lane: Lane[AveragesState], step: Step) -> AveragesState:
        own, value = lane.own, self._values(lane, step.x.end)
        return own.replace(
            terms=own.terms + step.riders.end * self._unit(own),
            low=jnp.minimum(own.low, value),
            high=jnp.maximum(own.high, value),
        )

    def longest_step(self, lane: Lane[AveragesState], step: Step) -> Scalar:
        return lane.own.turn

    def tally(self, lane: Lane[AveragesState]) -> AveragesState:
        own, values = lane.own, functools.partial(self._values, lane)
        sums, lost = two_sum(own.sums, own.lost, own.terms)
        return own.replace(
            sums=sums,
            lost=lost,
            terms=jnp.zeros_like(sums),
            magnitude=lasting_magnitude(values, lane, own.magnitude),
        )

    def record(self, lane: Lane[AveragesState]) -> Record:
        own, finished = lane.own, ~lane.program.unfinished(lane)
        mean = own.sums[:-1] / own.sums[-1]
        return jnp.concatenate([mean, own.low, own.high, finished.astype(mean.dtype)[None]])

    def trial_start(self, size: np.ndarray) -> AveragesState:
        return AveragesState(turn=1)

    def witness(self, program: "Program", own: AveragesState) -> list[np.ndarray]:
        return [own.low, own.high]


class MomentsState(AveragesState):
    centre: Vector  # Given: the point that the moments are taken about,
    extent: Vector  # and the unit of each variable.


@dataclass(frozen=True)
class Moments(Averages):
    """Means and products of a state of this `size`. The `observable` is not used.

    The window is flat to every order at its ends, so on a torus these converge faster than any
    power of its length (Das and Yorke 2018).
    """

    size: int

    @property
    def count(self) -> int:
        return 3 * self.size

    def shapes(self, program: "Program") -> MomentsState:
        return MomentsState.shaped(values=self.count, integrals=self.count + 1, variables=self.size)

    def _window(self, arch: Scalar) -> Scalar:
        return jnp.exp(4 - 4 / jnp.maximum(arch, 0.05))

    def _values(self, lane: Lane[MomentsState], x: Vector) -> Values:
        offset = x - lane.own.centre
        odd = even = offset / lane.own.extent
        if lane.program.model.angular:
            angle = lane.circle > 0
            phase = offset * (2 * np.pi / jnp.where(angle, lane.circle, 1))
            odd, even = jnp.where(angle, jnp.sin(phase), odd), jnp.where(angle, jnp.cos(phase), odd)
        return jnp.concatenate([odd, even * (1 + even), odd * jnp.roll(odd, 1)])

    def trial_start(self, size: np.ndarray) -> MomentsState:
        return MomentsState(turn=1, extent=size)
