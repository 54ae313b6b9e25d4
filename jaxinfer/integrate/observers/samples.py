"""The state at the end of each block, and how far and how fast it moves within one."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp

from jaxinfer.dynamics.functions import Observable
from jaxinfer.integrate.observers.base import Entries, Lane, Observer, Shapes, Step
from jaxinfer.integrate.observers.frames import generic_frame
from jaxinfer.integrate.steppers.accuracy import unit_of

if TYPE_CHECKING:
    from jaxinfer.integrate.program import Program


@dataclass(frozen=True)
class Samples(Observer):
    """Records the state, or an `observable` of it, exactly at the end of each block."""

    observable: Observable | None = None
    dense = True

    def begin(self, lane: Lane) -> Entries:
        return {} if lane.program.lands else {"since": lane["since"] - lane["length"]}

    def observe(self, lane: Lane, step: Step) -> Entries:
        # The stages of such a step cannot pass over a pulse that lasts for one sample.
        return {"h": 3 * lane["length"]}

    def record(self, lane: Lane) -> jax.Array:
        x = lane["x"]
        if not lane.program.lands:
            taken = jnp.where(lane["taken"] > 0, lane["taken"], 1)
            x = lane.last_step().at(1 - (lane["since"] - lane["length"]) / taken)
        return x if self.observable is None else self.observable(lane.system, x)


@dataclass(frozen=True)
class Haste(Observer):
    """Records the rate of the orbit's fastest feature: a variable's top speed over its range."""

    def shapes(self, program: "Program") -> Shapes:
        return dict.fromkeys(["low", "high", "speed"], (program.model.size,))

    def begin(self, lane: Lane) -> Entries:
        return {"low": lane["x"], "high": lane["x"], "speed": jnp.zeros_like(lane["x"])}

    def observe(self, lane: Lane, step: Step) -> Entries:
        # A noisy path is rough at every scale, and a stiff field magnifies a state's error.
        x, noisy = step.x.end, lane.program.model.noisy
        velocity = lane.field(step.h, x) if noisy else (x - step.x.start) / step.h
        return {
            "low": jnp.minimum(lane["low"], x),
            "high": jnp.maximum(lane["high"], x),
            "speed": jnp.maximum(lane["speed"], jnp.abs(velocity)),
        }

    def record(self, lane: Lane) -> jax.Array:
        # A variable at rest still moves by the errors of the steps.
        size = jnp.maximum(jnp.abs(lane["low"]), jnp.abs(lane["high"]))
        extent, rounding = lane["high"] - lane["low"], float(jnp.finfo(size.dtype).eps)
        share = 0 if lane.program.model.noisy else 30 * lane["tolerance"]
        moves = extent > (share + 30 * rounding) * size + 1e3 * lane.get("grain", 0)
        return jnp.max(jnp.where(moves, lane["speed"] / extent, 0))[None]


@dataclass(frozen=True)
class Probe(Observer):
    """Records nothing, but holds one tangent to the tolerance, for the sake of derivatives.

    Near a fixed point the state alone would allow steps that are far too long for them.
    """

    dense = True

    def shapes(self, program: "Program") -> Shapes:
        return {"direction": (program.model.size,)}

    def riders(self, lane: Lane) -> jax.Array:
        generic = generic_frame(1, lane["x"].size)[0].astype(lane["x"].dtype)
        return jax.lax.stop_gradient(lane["direction"]) + 0.1 * generic

    def rates(self, lane: Lane, since: jax.Array, x: jax.Array, riders: jax.Array) -> jax.Array:
        rate = jax.jvp(lambda x: lane.field(since, x), (x,), (riders,))[1]
        return jax.lax.stop_gradient(jnp.where(jnp.isfinite(rate), rate, 0))

    def error2(self, lane: Lane, step: Step) -> jax.Array:
        tangent = step.riders
        return jnp.mean((tangent.error / unit_of(abs(tangent.start) + abs(tangent.end))) ** 2)

    def observe(self, lane: Lane, step: Step) -> Entries:
        return {"direction": step.riders.end / (jnp.linalg.norm(step.riders.end) + 1e-30)}

    def record(self, lane: Lane) -> jax.Array:
        return lane["x"][:0]
