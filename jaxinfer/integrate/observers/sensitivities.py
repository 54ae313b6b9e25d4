"""The state at the end of each block, with its derivatives along some changes of the system."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxinfer.dynamics import System
from jaxinfer.dynamics.arrays import Flag, Scalar, Vector
from jaxinfer.integrate.lane import Lane
from jaxinfer.integrate.observers.base import Observer, Record, Step
from jaxinfer.integrate.state import State
from jaxinfer.integrate.steppers.accuracy import faintest

if TYPE_CHECKING:
    from jaxinfer.integrate.program import Program

STRAINED = 128  # The `strain` at which a lane gives way to implicit steps.
ENDLESS = 1e12  # A block of so many horizons lasts until the state is steady.
_LOOSER = 30  # The tangents' tolerance, over that of the state.

Rows = Float[Array, "directions variables"]


class SensitivitiesState(State):
    tangents: Rows
    seeds: dict[str, Float[Array, "directions ..."]]  # The change of each parameter.
    peak: Vector  # The largest size of each variable so far.
    steady: Scalar
    taken: Scalar  # Steps, over all blocks.

    # The caller's settings.
    budget: Scalar  # Of steps.
    horizon: Scalar  # A time that is long for the caller.
    depth: Scalar  # A variable keeps its digits down to this share of its peak.
    instant: Scalar  # One within which a variable may arise from nothing.
    until: Scalar  # After this time nothing more is wanted.


SensitivitiesLane = Lane[SensitivitiesState]


@dataclass(frozen=True)
class Sensitivities(Observer[SensitivitiesState]):
    """Records the state above its tangents. Each follows a change of the start and the parameters.

    A direction should be about as long as what it changes, since the state's size is the floor for
    the tangents' errors.

    Attributes:
        names: The parameters that have `seeds`.
        last: How many variables it records, from the end. By default all.
    """

    directions: int
    names: tuple[str, ...]
    last: int = 0

    def shapes(self, program: "Program") -> SensitivitiesState:
        params = program.model.blank.params
        own = SensitivitiesState.shaped(directions=self.directions, variables=program.model.size)
        return own.replace(seeds={n: (self.directions, *params[n].shape) for n in self.names})

    def _pushed(
        self, lane: SensitivitiesLane, function: Callable[..., Vector], x: Vector, tangents: Rows
    ) -> Rows:
        """The derivative of `function(x, system)` in each direction."""

        def varied(x: Vector, values: dict[str, Array]) -> Vector:
            return function(x, lane.system.with_values(values))

        at = x, {name: lane.system.params[name] for name in self.names}
        return jax.vmap(lambda *change: jax.jvp(varied, at, change)[1])(tangents, lane.own.seeds)

    def riders(self, lane: SensitivitiesLane) -> Rows:
        return lane.own.tangents

    def rates(self, lane: SensitivitiesLane, since: Scalar, x: Vector, riders: Rows) -> Rows:
        def field(x: Vector, system: System) -> Vector:
            return Lane(lane.state, lane.program, system).field(since, x)

        return self._pushed(lane, field, x, riders)

    def jumped(
        self, lane: SensitivitiesLane, jump: Callable[..., Vector], x: Vector, riders: Rows
    ) -> Rows:
        return self._pushed(lane, jump, x, riders)

    def guides(self, program: "Program") -> bool:
        """So that errors are measured against the `size` that `steer` sets."""
        return program.controlled

    def _relative(self, lane: Lane, step: Step, change: Rows) -> Rows:
        return change / (
            _LOOSER * (abs(step.riders.start) + abs(step.riders.end) + lane.unit[None])
        )

    def error2(self, lane: Lane, step: Step) -> Scalar:
        return jnp.sum(self._relative(lane, step, step.riders.error) ** 2)

    def begin(self, lane: SensitivitiesLane) -> SensitivitiesState:
        return SensitivitiesState(steady=jnp.zeros_like(lane.t))

    def observe(self, lane: SensitivitiesLane, step: Step) -> SensitivitiesState:
        """It is steady if at this pace it would not move in all the time that it has had."""
        if not lane.program.method.implicit:  # Explicit steps never let a state come to rest.
            return SensitivitiesState(tangents=step.riders.end)
        move = jnp.max(abs(step.x.end - step.x.start) / lane.unit)
        move += jnp.max(abs(self._relative(lane, step, step.riders.end - step.riders.start)))
        steady = move * (lane.since + lane.own.horizon) < 10 * lane.tolerance * step.h
        return SensitivitiesState(tangents=step.riders.end, steady=steady.astype(move.dtype))

    def tally(self, lane: SensitivitiesLane) -> SensitivitiesState:
        peak = jnp.maximum(lane.own.peak, abs(lane.x))
        return SensitivitiesState(peak=peak, taken=lane.own.taken + 1)

    def steer(self, lane: SensitivitiesLane) -> SensitivitiesLane:
        """To follow each variable out of nothing and back into it would take most of the steps."""
        if not lane.program.controlled:
            return lane
        own, dtype = lane.own, lane.x.dtype
        size = jnp.minimum(lane.size, 32 * abs(lane.x)) + own.depth * own.peak + faintest(dtype)
        arises = (own.peak == 0) & (lane.h < own.instant)
        size = jnp.where(arises, float(jnp.finfo(dtype).max) ** 0.25, size)
        # A blow-up would spend the whole budget on steps that no clock could count.
        stalled = lane.h < float(np.finfo(float).eps) * lane.since
        spent = (own.taken > own.budget) | (lane.strain >= STRAINED) | stalled
        return lane.replace(size=size, h=jnp.where(spent, jnp.nan, lane.h))

    def _endless(self, lane: SensitivitiesLane) -> Flag:
        return lane.length > ENDLESS / 2 * lane.own.horizon

    def done(self, lane: SensitivitiesLane) -> Flag:
        return (self._endless(lane) & (lane.own.steady > 0)) | (lane.t > lane.own.until)

    def record(self, lane: SensitivitiesLane) -> Record:
        record = jnp.vstack([lane.x, lane.own.tangents])[:, -self.last :].ravel()
        return jnp.where(self._endless(lane) & (lane.own.steady == 0), jnp.nan, record)

    def trial_start(self, size: np.ndarray) -> SensitivitiesState:
        tangents = np.broadcast_to(size, (self.directions, *size.shape))
        return SensitivitiesState(tangents=tangents, budget=np.inf, horizon=1e30, until=np.inf)

    def witness(self, program: "Program", own: SensitivitiesState) -> list[np.ndarray]:
        return [own.tangents]
