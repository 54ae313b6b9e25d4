"""The state at the end of each block, and how far and how fast it moves within one."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp

from jaxinfer.dynamics.arrays import Scalar, Vector
from jaxinfer.dynamics.functions import Observable
from jaxinfer.integrate.lane import Lane
from jaxinfer.integrate.observers.base import Observer, Record, Step
from jaxinfer.integrate.observers.frames import generic_frame
from jaxinfer.integrate.state import State
from jaxinfer.integrate.steppers.accuracy import unit_of

if TYPE_CHECKING:
    from jaxinfer.integrate.program import Program

# The most samples in a step. The stages of such a step cannot all miss a pulse of one sample.
SAMPLES_PER_STEP = 3


@dataclass(frozen=True)
class Samples(Observer):
    """Records the state, or an `observable` of it, exactly at the end of each block."""

    observable: Observable | None = None
    dense = True

    def head_start(self, lane: Lane) -> Scalar | None:
        return None if lane.program.lands else lane.since - lane.length

    def longest_step(self, lane: Lane, step: Step) -> Scalar:
        return SAMPLES_PER_STEP * lane.length

    def record(self, lane: Lane) -> Record:
        x = lane.x
        if not lane.program.lands:
            h = jnp.where(lane.last.h > 0, lane.last.h, 1)
            x = lane.last_step().at(1 - (lane.since - lane.length) / h)
        return x if self.observable is None else self.observable(lane.system, x)


class HasteState(State):
    low: Vector  # The range of each variable within the block.
    high: Vector
    speed: Vector  # Its top speed.


@dataclass(frozen=True)
class Haste(Observer[HasteState]):
    """Records the rate of the orbit's fastest feature: a variable's top speed over its range."""

    def shapes(self, program: "Program") -> HasteState:
        return HasteState.shaped(variables=program.model.size)

    def begin(self, lane: Lane[HasteState]) -> HasteState:
        return HasteState(low=lane.x, high=lane.x, speed=jnp.zeros_like(lane.x))

    def observe(self, lane: Lane[HasteState], step: Step) -> HasteState:
        # A noisy path is rough at every scale, and a stiff field magnifies a state's error.
        x, own, noisy = step.x.end, lane.own, lane.program.model.noisy
        velocity = lane.field(step.h, x) if noisy else (x - step.x.start) / step.h
        return HasteState(
            low=jnp.minimum(own.low, x),
            high=jnp.maximum(own.high, x),
            speed=jnp.maximum(own.speed, jnp.abs(velocity)),
        )

    def record(self, lane: Lane[HasteState]) -> Record:
        own = lane.own
        size, extent = jnp.maximum(jnp.abs(own.low), jnp.abs(own.high)), own.high - own.low
        # A variable at rest still moves by the errors of the steps, and by rounding.
        share = 0 if lane.program.model.noisy else 30 * lane.tolerance
        jitter = (share + 30 * float(jnp.finfo(size.dtype).eps)) * size
        jitter += 0 if lane.grain is None else 1e3 * lane.grain
        return jnp.max(jnp.where(extent > jitter, own.speed / extent, 0))[None]


class ProbeState(State):
    direction: Vector


@dataclass(frozen=True)
class Probe(Observer[ProbeState]):
    """Records nothing, but holds one tangent to the tolerance, for the sake of derivatives.

    Near a fixed point the state alone would allow steps that are far too long for them.
    """

    dense = True

    def shapes(self, program: "Program") -> ProbeState:
        return ProbeState.shaped(variables=program.model.size)

    def riders(self, lane: Lane[ProbeState]) -> Vector:
        generic = generic_frame(1, lane.x.size)[0].astype(lane.x.dtype)
        return jax.lax.stop_gradient(lane.own.direction) + 0.1 * generic

    def rates(self, lane: Lane, since: Scalar, x: Vector, riders: Vector) -> Vector:
        rate = jax.jvp(lambda x: lane.field(since, x), (x,), (riders,))[1]
        return jax.lax.stop_gradient(jnp.where(jnp.isfinite(rate), rate, 0))

    def error2(self, lane: Lane, step: Step) -> Scalar:
        tangent = step.riders
        return jnp.mean((tangent.error / unit_of(abs(tangent.start) + abs(tangent.end))) ** 2)

    def observe(self, lane: Lane, step: Step) -> ProbeState:
        return ProbeState(direction=step.riders.end / (jnp.linalg.norm(step.riders.end) + 1e-30))

    def record(self, lane: Lane) -> Record:
        return lane.x[:0]
