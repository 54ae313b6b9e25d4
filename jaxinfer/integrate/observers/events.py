"""Crossings of a surface and maxima of an observable, found on the curve within each step.

A block ends with an event, and records its time and the state. All blocks together last for the
lane's `span`, after which the records are NaN. A first hit is a run of one block.
"""

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxinfer.dynamics.arrays import Flag, Scalar, Vector
from jaxinfer.dynamics.functions import Observable
from jaxinfer.integrate.lane import Lane, Own
from jaxinfer.integrate.observers.averages import lasting_magnitude
from jaxinfer.integrate.observers.base import Observer, Record, Step
from jaxinfer.integrate.observers.samples import SAMPLES_PER_STEP
from jaxinfer.integrate.state import State
from jaxinfer.integrate.steppers.curve import Curve

if TYPE_CHECKING:
    from jaxinfer.integrate.program import Program

_JITTER = 30  # Tolerances by which the errors of the steps may shake a value. That is no event.
_REFINEMENTS = 12


class _Events(Observer[Own]):
    """A subclass says when it is `done`, and what the `_event` then was."""

    dense = True

    def head_start(self, lane: Lane) -> Scalar:
        return lane.since

    def record(self, lane: Lane[Own]) -> Record:
        return jnp.where(self.done(lane), self._event(lane), jnp.nan)

    def _event(self, lane: Lane[Own]) -> Record:
        raise NotImplementedError


class HeightState(State):
    found: Scalar
    magnitude: Scalar  # Of the height.


OfHeight = TypeVar("OfHeight", bound=HeightState)


@dataclass(frozen=True)
class _HeightEvents(_Events[OfHeight]):
    """Events of the height, an `observable` of one number.

    The height rides along in units of its magnitude. So steps resolve it, and its curve shows what
    it does within a step.
    """

    observable: Observable

    def _height(self, lane: Lane, x: Vector) -> Scalar:
        return self.observable(lane.system, x)[0]

    def begin(self, lane: Lane[OfHeight]) -> OfHeight:
        return self.tally(lane).replace(found=jnp.zeros_like(lane.t))

    def tally(self, lane: Lane[OfHeight]) -> OfHeight:
        height = functools.partial(self._height, lane)
        return type(lane.own)(magnitude=lasting_magnitude(height, lane, lane.own.magnitude))

    def riders(self, lane: Lane[OfHeight]) -> Scalar:
        return self._height(lane, lane.x) * (1 / lane.own.magnitude)

    def rates(self, lane: Lane[OfHeight], since: Scalar, x: Vector, riders: Scalar) -> Scalar:
        rate = jax.jvp(lambda x: self._height(lane, x), (x,), (lane.field(since, x),))[1]
        return jnp.where(jnp.isfinite(rate), rate, 0) * (1 / lane.own.magnitude)

    def done(self, lane: Lane[OfHeight]) -> Flag:
        return lane.own.found > 0


class CrossingsState(HeightState):
    below: Scalar  # Whether the height has been clearly below zero since the last crossing.


class Crossings(_HeightEvents[CrossingsState]):
    """Where the height rises through zero. A step in which it might cross twice is rejected."""

    def shapes(self, program: "Program") -> CrossingsState:
        return CrossingsState.shaped()

    def error2(self, lane: Lane[CrossingsState], step: Step) -> Scalar:
        """A curve that bends by less than its ends lie from zero cannot hide a crossing."""
        height = step.riders
        bend = jnp.maximum(abs(height.early), abs(height.late)) + abs(height.middle) / 4
        room = abs(height.start) + abs(height.end) + _JITTER * lane.tolerance
        return super().error2(lane, step) + jnp.where(bend > room, (4 * lane.tolerance) ** 2, 0)

    def observe(self, lane: Lane[CrossingsState], step: Step) -> CrossingsState:
        below = (lane.own.below > 0) | (step.riders.start < -_JITTER * lane.tolerance)
        found, dtype = below & (self._height(lane, step.x.end) >= 0), step.h.dtype
        return CrossingsState(found=found.astype(dtype), below=(below & ~found).astype(dtype))

    def _event(self, lane: Lane[CrossingsState]) -> Record:
        """The step is narrowed by the Illinois rule."""
        curve, a, b = lane.last_step(), jnp.zeros_like(lane.t), jnp.ones_like(lane.t)
        height = jax.jit(lambda share: self._height(lane, curve.at(share)))
        at_a, at_b = height(a), height(b)
        for _ in range(_REFINEMENTS):
            guess = jnp.clip(b - jnp.where(at_b == at_a, 0, at_b * (b - a) / (at_b - at_a)), 0, 1)
            at_guess = height(guess)
            crossed = (at_guess < 0) != (at_b < 0)
            a, at_a = jnp.where(crossed, b, a), jnp.where(crossed, at_b, at_a / 2)
            b, at_b = guess, at_guess
        return jnp.append(lane.t - (1 - b) * lane.last.h, curve.at(b))


class MaximaState(HeightState):
    rising: Scalar
    extreme: Scalar  # The greatest height while it rises, and otherwise the least.
    peak_time: Scalar  # When and where it was highest.
    peak: Vector


class Maxima(_HeightEvents[MaximaState]):
    """Where the height peaks. A peak counts once the height has fallen."""

    def shapes(self, program: "Program") -> MaximaState:
        return MaximaState.shaped(variables=program.model.size)

    def begin(self, lane: Lane[MaximaState]) -> MaximaState:
        return super().begin(lane).replace(extreme=self._height(lane, lane.x))

    def observe(self, lane: Lane[MaximaState], step: Step) -> MaximaState:
        own = lane.own
        height = Curve(*(part * own.magnitude for part in step.riders))
        jitter = _JITTER * lane.tolerance * own.magnitude
        share = height.summit()
        top = height.at(share)
        higher = top > jnp.where(own.rising > 0, own.extreme, own.extreme + jitter)
        extreme, rising = jnp.where(higher, top, own.extreme), (own.rising > 0) | higher
        found = rising & (height.end < extreme - jitter)
        return MaximaState(
            found=found.astype(top.dtype),
            rising=(rising & ~found).astype(top.dtype),
            extreme=jnp.where(rising, extreme, jnp.minimum(extreme, height.end)),
            peak_time=jnp.where(higher, lane.t + share * step.h, own.peak_time),
            peak=jnp.where(higher, step.x.at(share), own.peak),
        )

    def _event(self, lane: Lane[MaximaState]) -> Record:
        return jnp.append(lane.own.peak_time, lane.own.peak)


class FiringsState(State):
    interval: Scalar  # Given.
    earlier: Float[Array, "events"]  # How often each had fired before this block.


@dataclass(frozen=True)
class Firings(_Events[FiringsState]):
    """When the system's own events fire. A record is the time, and a one for each that did.

    Its steps are those of `Samples` that lie `interval` apart, so the two follow the same orbit.
    """

    def shapes(self, program: "Program") -> FiringsState:
        return FiringsState.shaped(events=len(program.model.blank.events))

    def begin(self, lane: Lane[FiringsState]) -> FiringsState:
        return FiringsState(earlier=lane.switches.fired)

    def longest_step(self, lane: Lane[FiringsState], step: Step) -> Scalar:
        return SAMPLES_PER_STEP * lane.own.interval

    def done(self, lane: Lane[FiringsState]) -> Flag:
        return jnp.any(lane.switches.fired > lane.own.earlier)

    def _event(self, lane: Lane[FiringsState]) -> Record:
        return jnp.append(lane.t, lane.switches.fired - lane.own.earlier)
