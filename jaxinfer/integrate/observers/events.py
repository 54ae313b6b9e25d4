"""Crossings of a surface and maxima of a variable, found on the curve within each step.

A block ends with an event, and records its time and the state. All blocks together last for the
lane's `span`, after which the records are NaN. A first hit is a run of one block.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp

from jaxinfer.dynamics.functions import Observable
from jaxinfer.integrate.observers.averages import lasting_magnitude
from jaxinfer.integrate.observers.base import Entries, Lane, Observer, Shapes, Step
from jaxinfer.integrate.steppers.curve import Curve

if TYPE_CHECKING:
    from jaxinfer.integrate.program import Program

_JITTER = 30  # Tolerances by which the errors of the steps may shake a value. That is no event.
_REFINEMENTS = 12


class _Events(Observer):
    dense = True

    def begin(self, lane: Lane) -> Entries:
        return {"since": lane["since"], "found": jnp.zeros_like(lane["t"])}

    def done(self, lane: Lane) -> jax.Array:
        return lane["found"] > 0

    def record(self, lane: Lane) -> jax.Array:
        return jnp.where(self.done(lane), self._event(lane), jnp.nan)

    def _event(self, lane: Lane) -> jax.Array:
        raise NotImplementedError


def _flags(dtype: Any, **flags: jax.Array) -> Entries:
    return {name: flag.astype(dtype) for name, flag in flags.items()}


@dataclass(frozen=True)
class Crossings(_Events):
    """Where the number `surface` rises through zero.

    That number rides along, so steps resolve it, and its curve shows a crossing that is undone
    within the same step.
    """

    surface: Observable

    def shapes(self, program: "Program") -> Shapes:
        return {"found": (), "below": (), "magnitude": (), "bracket": (2,)}

    def _height(self, lane: Lane, x: jax.Array) -> jax.Array:
        return self.surface(lane.system, x)[0]

    def begin(self, lane: Lane) -> Entries:
        return super().begin(lane) | self.tally(lane)

    def tally(self, lane: Lane) -> Entries:
        return {"magnitude": lasting_magnitude(lambda x: self._height(lane, x), lane)}

    def riders(self, lane: Lane) -> jax.Array:
        return self._height(lane, lane["x"]) / lane["magnitude"]

    def rates(self, lane: Lane, since: jax.Array, x: jax.Array, riders: Any) -> jax.Array:
        rate = jax.jvp(lambda x: self._height(lane, x), (x,), (lane.field(since, x),))[1]
        return jnp.where(jnp.isfinite(rate), rate, 0) / lane["magnitude"]

    def observe(self, lane: Lane, step: Step) -> Entries:
        height, depth = step.riders, -_JITTER * lane["tolerance"]
        top, bottom = height.summit(), Curve(*(-part for part in height)).summit()
        end = self._height(lane, step.x.end) / lane["magnitude"]
        below, dipped = (lane["below"] > 0) | (height.start < depth), height.at(bottom) < depth
        crested = below & (end < 0) & (self._height(lane, step.x.at(top)) >= 0)
        found = crested | ((below | dipped) & (end >= 0))
        bracket = jnp.stack([jnp.where(below, 0, bottom), jnp.where(crested, top, 1)])
        flags = _flags(end.dtype, found=found, below=(below | dipped) & ~found)
        return flags | {"bracket": bracket}

    def _event(self, lane: Lane) -> jax.Array:
        """The bracket is narrowed by the Illinois rule."""
        curve, (a, b) = lane.last_step(), lane["bracket"]
        height = jax.jit(lambda share: self._height(lane, curve.at(share)))
        at_a, at_b = height(a), height(b)
        for _ in range(_REFINEMENTS):
            guess = jnp.clip(b - jnp.where(at_b == at_a, 0, at_b * (b - a) / (at_b - at_a)), 0, 1)
            at_guess = height(guess)
            crossed = (at_guess < 0) != (at_b < 0)
            a, at_a = jnp.where(crossed, b, a), jnp.where(crossed, at_b, at_a / 2)
            b, at_b = guess, at_guess
        return jnp.append(lane["t"] - (1 - b) * lane["taken"], curve.at(b))


@dataclass(frozen=True)
class Maxima(_Events):
    """Where the variable at the place `index` peaks. A peak counts once the variable has fallen."""

    index: int

    def shapes(self, program: "Program") -> Shapes:
        return {"found": (), "rising": (), "extreme": (), "peak": (1 + program.model.size,)}

    def begin(self, lane: Lane) -> Entries:
        return super().begin(lane) | {"extreme": lane["x"][self.index]}

    def observe(self, lane: Lane, step: Step) -> Entries:
        variable, extreme, rising = step.x.part(self.index), lane["extreme"], lane["rising"] > 0
        jitter = _JITTER * lane["tolerance"] * lane.unit[self.index]
        share = variable.summit()
        top = variable.at(share)
        higher = top > jnp.where(rising, extreme, extreme + jitter)
        extreme, rising = jnp.where(higher, top, extreme), rising | higher
        found = rising & (variable.end < extreme - jitter)
        peak = jnp.append(lane["t"] + share * step.h, step.x.at(share))
        return _flags(top.dtype, found=found, rising=rising & ~found) | {
            "extreme": jnp.where(rising, extreme, jnp.minimum(extreme, variable.end)),
            "peak": jnp.where(higher, peak, lane["peak"]),
        }

    def _event(self, lane: Lane) -> jax.Array:
        return lane["peak"]


@dataclass(frozen=True)
class Firings(_Events):
    """When the system's own events fire. A record is the time, and a one for each that did.

    Its steps are those of `Samples` that lie `interval` apart, so the two follow the same orbit.
    """

    def shapes(self, program: "Program") -> Shapes:
        return {"interval": (), "earlier": (len(program.model.blank.events),)}

    def begin(self, lane: Lane) -> Entries:
        return {"since": lane["since"], "earlier": lane["fired"]}

    def observe(self, lane: Lane, step: Step) -> Entries:
        return {"h": 3 * lane["interval"]}

    def done(self, lane: Lane) -> jax.Array:
        return jnp.any(lane["fired"] > lane["earlier"])

    def _event(self, lane: Lane) -> jax.Array:
        return jnp.append(lane["t"], lane["fired"] - lane["earlier"])
