"""The first time that a number reaches zero from below, along a noisy flow or a map."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp

from jaxinfer.dynamics.arrays import Flag, Scalar, Vector
from jaxinfer.dynamics.functions import Observable
from jaxinfer.integrate import randomness
from jaxinfer.integrate.lane import Lane
from jaxinfer.integrate.observers.base import Observer, Record, Step
from jaxinfer.integrate.state import State

if TYPE_CHECKING:
    from jaxinfer.integrate.program import Program


class PassageState(State):
    found: Scalar
    # A uniform number, divided by the chance that the path has not crossed within any step so far.
    # The path counts as having crossed once this passes 1.
    luck: Scalar
    early: Scalar  # How long before the end of the last step the passage was.


def _tiny(h: Scalar) -> float:
    return float(jnp.finfo(h.dtype).tiny) ** 0.5


@dataclass(frozen=True)
class FirstPassage(Observer[PassageState]):
    """Records the time that has passed, a one if `surface` has reached zero, and the steps taken.

    A rough path may cross and return within a step. Given the step's ends, it does so with the
    probability that a Brownian bridge has (Gobet 2000). Steps shorten as the surface comes near.
    A block also ends, without a passage, once it has taken the lane's `cap` of steps.
    """

    surface: Observable
    typical = True

    def shapes(self, program: "Program") -> PassageState:
        return PassageState.shaped()

    def _height(self, lane: Lane, x: Vector) -> Scalar:
        return self.surface(lane.system, x)[0]

    def _at_end(self, lane: Lane, step: Step) -> tuple[Scalar, Vector, Scalar]:
        """The height after a step, its gradient, and the variance that it gains in unit time."""
        end, slope = jax.value_and_grad(lambda x: self._height(lane, x))(step.x.end)
        slope = jnp.where(jnp.isfinite(slope), slope, 0)
        sigma = lane.system.sigma(lane.time(step.h), (step.x.start + step.x.end) / 2)
        return end, slope, jnp.sum(jnp.sum(slope[:, None] * sigma, axis=0) ** 2) + _tiny(step.h)

    def begin(self, lane: Lane[PassageState]) -> PassageState:
        if lane.program.model.discrete:
            return lane.own
        normals = randomness.normals(lane.stream[::-1], 2)
        return PassageState(luck=jnp.exp(-jnp.sum(normals**2) / 2))

    def observe(self, lane: Lane[PassageState], step: Step) -> PassageState:
        if lane.program.model.discrete:
            return PassageState(found=(self._height(lane, step.x.end) >= 0).astype(step.h.dtype))
        start, tiny = self._height(lane, step.x.start), _tiny(step.h)
        end, _, variance = self._at_end(lane, step)
        missed = 1 - jnp.exp(-jnp.clip(2 * start * end / (variance * step.h + tiny), 0, 50))
        return PassageState(
            found=((end >= 0) | (missed < lane.own.luck)).astype(step.h.dtype),
            luck=lane.own.luck / jnp.maximum(missed, tiny),
            early=step.h * jnp.abs(end) / (jnp.abs(start) + jnp.abs(end) + tiny),
        )

    def longest_step(self, lane: Lane, step: Step) -> Scalar | None:
        """One in which neither the noise nor the drift covers over a third of the way."""
        if lane.program.model.discrete:
            return None
        end, slope, variance = self._at_end(lane, step)
        speed = jnp.abs(jnp.sum(slope * lane.field(step.h, step.x.end))) + _tiny(step.h)
        longest = jnp.minimum(end**2 / (9 * variance), -end / (3 * speed))
        # The time so far also limits a step, as a flat spot of the number hides a near surface.
        since = lane.since + step.h
        longest = jnp.minimum(longest, jnp.maximum(since / 8, lane.h))
        return jnp.maximum(longest, jnp.minimum(lane.pacing.widest / 32, since / 1024))

    def done(self, lane: Lane[PassageState]) -> Flag:
        return (lane.own.found > 0) | (lane.steps >= lane.cap)

    def record(self, lane: Lane[PassageState]) -> Record:
        own = lane.own
        return jnp.stack([lane.since - own.found * own.early, own.found, lane.steps])
