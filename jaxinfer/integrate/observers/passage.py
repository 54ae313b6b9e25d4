"""The first time that a number reaches zero from below, along a noisy flow or a map."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp

from jaxinfer.dynamics.functions import Observable
from jaxinfer.integrate import randomness
from jaxinfer.integrate.observers.base import Entries, Lane, Observer, Shapes, Step

if TYPE_CHECKING:
    from jaxinfer.integrate.program import Program


@dataclass(frozen=True)
class FirstPassage(Observer):
    """Records the time that has passed, a one if `surface` has reached zero, and the steps taken.

    A rough path may cross and return within a step. Given the step's ends, it does so with the
    probability that a Brownian bridge has (Gobet 2000). Steps shorten as the surface comes near.
    A block also ends, without a passage, once it has taken the lane's `cap` of steps.
    """

    surface: Observable
    typical = True

    def shapes(self, program: "Program") -> Shapes:
        return dict.fromkeys(["found", "early", "luck"], ())

    def _height(self, lane: Lane, x: jax.Array) -> jax.Array:
        return self.surface(lane.system, x)[0]

    def begin(self, lane: Lane) -> Entries:
        """The path crosses once its chance of not having done so falls to a uniform number."""
        if lane.program.model.discrete:
            return {}
        return {"luck": jnp.exp(-jnp.sum(randomness.normals(lane["stream"][::-1], 2) ** 2) / 2)}

    def observe(self, lane: Lane, step: Step) -> Entries:
        start, dtype = self._height(lane, step.x.start), step.h.dtype
        if lane.program.model.discrete:
            return {"found": (self._height(lane, step.x.end) >= 0).astype(dtype)}
        t, x, tiny = lane.time(step.h), step.x.end, float(jnp.finfo(dtype).tiny) ** 0.5
        end, slope = jax.value_and_grad(lambda x: self._height(lane, x))(x)
        slope = jnp.where(jnp.isfinite(slope), slope, 0)
        sigma = lane.system.sigma(t, (step.x.start + x) / 2)
        variance = jnp.sum(jnp.sum(slope[:, None] * sigma, axis=0) ** 2) + tiny
        speed = jnp.abs(jnp.sum(slope * lane.field(step.h, x))) + tiny
        missed = 1 - jnp.exp(-jnp.clip(2 * start * end / (variance * step.h + tiny), 0, 50))
        found = (end >= 0) | (missed < lane["luck"])
        # The time so far also limits a step, as a flat spot of the number hides a near surface.
        since = lane["since"] + step.h
        longest = jnp.minimum(end**2 / (9 * variance), -end / (3 * speed))
        longest = jnp.minimum(longest, jnp.maximum(since / 8, lane["h"]))
        return {
            "found": found.astype(dtype),
            "luck": lane["luck"] / jnp.maximum(missed, tiny),
            "early": step.h * jnp.abs(end) / (jnp.abs(start) + jnp.abs(end) + tiny),
            "h": jnp.maximum(longest, jnp.minimum(lane["widest"] / 32, since / 1024)),
        }

    def done(self, lane: Lane) -> jax.Array:
        return (lane["found"] > 0) | (lane["steps"] >= lane["cap"])

    def record(self, lane: Lane) -> jax.Array:
        time = lane["since"] - lane["found"] * lane["early"]
        return jnp.stack([time, lane["found"], lane["steps"]])
