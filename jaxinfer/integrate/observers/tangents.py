"""The growth of tangent vectors, summed over each block, and how the orbit moves meanwhile."""

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxinfer.dynamics.arrays import Either, Scalar, StateMap, Vector
from jaxinfer.dynamics.precision import two_sum
from jaxinfer.integrate.lane import Lane
from jaxinfer.integrate.model import Model
from jaxinfer.integrate.observers.base import Record, Step, ramp
from jaxinfer.integrate.observers.frames import (
    UNROLLED_TANGENTS,
    Frame,
    FrameState,
    PerRow,
    Riders,
    orthonormalise,
    push,
    winding_step,
)
from jaxinfer.integrate.randomness import next_dither

if TYPE_CHECKING:
    from jaxinfer.integrate.program import Program

# Up to this many entries in the tangents, a flow's are orthonormalised after every step; above
# it, after every group.
_SMALL = 100
_MOST_SAMPLED = 64  # Variables, for which the divergence is sampled beside a partial spectrum.
_SHAKE = 0.15  # The most by which a group's first step is shortened at random.

PerBlock = Float[Either, "blocks *lanes"]
PerTangent = Float[Either, "blocks k *lanes"]


class Blocks(NamedTuple):
    """A table of `Tangents`' records by name."""

    time: PerBlock
    logs: PerTangent  # The logarithm of each tangent's growth.
    volume: PerBlock  # The integral of the divergence.
    ramp_time: PerBlock  # `time` and `logs` again, under a weight that rises from 0 to 1.
    ramp_logs: PerTangent
    error2: PerTangent  # The sum of each tangent's squared step errors.
    steps: PerBlock
    swing: PerBlock  # The total variation of the velocity. A turn of an angle counts as a swing.
    speed: PerBlock  # The largest speed.
    reach: PerBlock  # The farthest move from the block's start. These three are in units of scale.

    @staticmethod
    def of(table: Float[Either, "blocks record *lanes"]) -> "Blocks":
        k = (table.shape[1] - 7) // 3
        columns = [0, slice(1, k + 1), k + 1, k + 2, slice(k + 3, 2 * k + 3)]
        return Blocks(*(table[:, c] for c in [*columns, slice(2 * k + 3, -4), -4, -3, -2, -1]))


class TangentsState(FrameState):
    # Over the steps since the last tally.
    gain: PerRow  # The logarithms of the tangents' growth, or the inverse of that growth.
    volume: Scalar
    stale: Scalar  # Whether the tangents have moved since they were last orthonormal.
    previous: Vector  # The state at that tally,
    velocity: Vector  # and its mean velocity over the group before.

    # Over the block, as `Blocks` describes them.
    sums: Float[Array, "sums"]  # The fields from `time` to `ramp_logs`.
    lost: Float[Array, "sums"]  # In float32, what rounding has taken from those.
    error2: PerRow
    swing: Scalar
    speed: Scalar
    reach: Scalar
    origin: Vector  # Where it began.

    # The range of each variable, which a run is given and widens.
    low: Vector
    high: Vector


TangentsLane = Lane[TangentsState]


@dataclass(frozen=True)
class Tangents(Frame[TangentsState]):
    """Records `Blocks`."""

    stepwise, typical = False, True

    def shapes(self, program: "Program") -> TangentsState:
        own = TangentsState.shaped(k=self.k, variables=program.model.size, sums=2 * self.k + 3)
        return own if program.model.dtype == np.float32 else own.replace(lost=None)

    def by_tangent(self, own: TangentsState) -> list[Array]:
        return [own.tangents, own.gain, own.error2]

    def measures_volume(self, model: Model) -> bool:
        """Whether the divergence is recorded. Beside a partial spectrum it is only sampled."""
        smooth = not (model.noisy or model.discrete or model.hybrid or model.blank.delays)
        return self.k == model.size or (smooth and model.size <= _MOST_SAMPLED)

    def _logarithmic(self, program: "Program") -> bool:
        """Whether `gain` is a sum of logarithms, not a product of inverse lengths."""
        model = program.model
        return model.discrete or model.multiplicative or model.hybrid or program.method.implicit

    def _deferred(self, program: "Program") -> bool:
        """Whether the tangents are orthonormalised only at a tally."""
        return not self._logarithmic(program) and self.k * program.model.size > _SMALL

    def begin(self, lane: TangentsLane) -> TangentsState:
        own = super().begin(lane) | self._new_group(lane, lane.x)
        zeros = jax.tree.map(jnp.zeros_like, (own.sums, own.lost, own.error2, own.swing))
        sums, lost, error2, zero = zeros
        return own.replace(
            sums=sums, lost=lost, error2=error2, swing=zero, speed=zero, reach=zero, origin=lane.x
        )

    def _new_group(self, lane: TangentsLane, x: Vector) -> TangentsState:
        gain = jnp.full_like(lane.own.gain, 0 if self._logarithmic(lane.program) else 1)
        zero = jnp.zeros_like(lane.t)
        return TangentsState(gain=gain, volume=zero, stale=zero, previous=x)

    def head_start(self, lane: Lane) -> Scalar:
        """What a block ran over its length comes off the next one."""
        return jnp.maximum(lane.since - lane.length, 0)

    def first_step(self, lane: Lane) -> Scalar:
        """A group must fit into a block."""
        endless = float(jnp.finfo(lane.h.dtype).max) ** 0.3
        longest = jnp.minimum(lane.span / lane.program.group, endless)
        return jnp.where(lane.h > longest, longest, lane.h)

    def rates(self, lane: TangentsLane, since: Scalar, x: Vector, riders: Riders) -> Riders:
        rates = super().rates(lane, since, x, riders)
        if self.k < x.size:
            return rates
        field = functools.partial(lane.field, since)
        if lane.program.for_xla and x.size <= UNROLLED_TANGENTS:  # It then computes no other entry.
            columns = push(field, x, jnp.eye(x.size, dtype=x.dtype))
            return rates._replace(volume=sum(columns[i, i] for i in range(x.size)))
        return rates._replace(volume=jnp.trace(jax.jacfwd(field)(x)))

    def jumped(self, lane: TangentsLane, jump: StateMap, x: Vector, riders: Riders) -> Riders:
        riders = self._stretched(lane, jump, x, riders)
        if self.k < x.size:
            return riders
        axes = self._push(lane, jump, x, jnp.eye(x.size, dtype=x.dtype))
        shrinking = jnp.sum(jnp.log(orthonormalise(axes, singular=True)[1]))
        return riders._replace(volume=riders.volume - shrinking)

    def observe(self, lane: TangentsLane, step: Step) -> TangentsState:
        program, own, (tangents, logs, volume) = lane.program, lane.own, step.riders.end
        tangents = self._scaled(lane, tangents)
        new = own.replace(error2=own.error2 + self._errors(lane, step), volume=own.volume + volume)
        if program.model.discrete or program.model.hybrid:
            # Seen only at tallies, a cycle whose steps divide a group would seem to rest.
            new = new.replace(reach=self._reach(lane, step.x.end - step.x.start))
        if program.model.discrete:
            return new.replace(tangents=tangents, gain=own.gain + logs)
        if self._deferred(program):
            return new.replace(tangents=tangents, stale=jnp.ones_like(own.stale))
        frame, inverses = orthonormalise(tangents)
        logs = logs if program.method.implicit else logs - jnp.log(inverses)
        gain = own.gain + logs if self._logarithmic(program) else own.gain * inverses
        return new.replace(tangents=frame, gain=gain)

    def longest_step(self, lane: TangentsLane, step: Step) -> Scalar | None:
        model = lane.program.model
        if model.discrete or model.noisy:
            return None
        # An angle that turns steadily has no error, so nothing else would limit its steps.
        longest = winding_step(lane, step, 1) if model.angular else None
        if not self._deferred(lane.program):
            return longest
        # Only fresh tangents show the error in every direction, so only they may lengthen h.
        held = jnp.where(lane.own.stale > 0, step.h, jnp.inf)
        return held if longest is None else jnp.minimum(held, longest)

    def tally(self, lane: TangentsLane) -> TangentsState:
        own, x = lane.own, lane.x
        if self._deferred(lane.program):
            tangents, gain = orthonormalise(own.tangents)
            own = own.replace(tangents=tangents, gain=gain)
        own = own | self._summed(lane, own.gain) | self._motion(lane)
        if lane.program.model.angular:  # Whole turns would cost an angle its digits.
            turns = jnp.where(lane.circle > 0, jnp.floor(jnp.abs(x) / lane.circle), 0)
            x = x - jnp.sign(x) * turns * lane.circle
        own = own.replace(low=jnp.minimum(own.low, x), high=jnp.maximum(own.high, x))
        return own | self._new_group(lane, x)

    def steer(self, lane: TangentsLane) -> TangentsLane:
        """The next group starts from `previous`, whose angles are within one turn."""
        program = lane.program
        alive = jnp.isfinite(jnp.sum(lane.own.tangents))
        if not (program.model.discrete or program.method.implicit):
            alive &= lane.h > 1e-15 * jnp.abs(lane.t)
        # Groups that locked on to the period of a cycle would see it stand still.
        dither = next_dither(lane.dither)
        lane = lane.replace(h=jnp.where(alive, lane.h * (1 - _SHAKE * dither), jnp.nan))
        return lane.replace(x=lane.own.previous, h=self.first_step(lane), dither=dither)

    def _summed(self, lane: TangentsLane, gain: PerRow) -> TangentsState:
        """The block's sums, with the last group's growth added."""
        program, own, elapsed, volume = lane.program, lane.own, lane.elapsed, lane.own.volume
        if self.k < program.model.size and self.measures_volume(program.model):
            volume = lane.system.volume_rate(lane.t, lane.x) * elapsed
        growth = jnp.append(elapsed, gain if self._logarithmic(program) else -jnp.log(gain))
        phase = (lane.since - elapsed / 2) / lane.length
        phase = jnp.where(phase < 1, phase, 1)
        terms = jnp.concatenate([growth, volume[None], ramp(phase) * growth])
        if own.lost is None:
            return TangentsState(sums=own.sums + terms)
        sums, lost = two_sum(own.sums, own.lost, terms)
        return TangentsState(sums=sums, lost=lost)

    def _jitter(self, lane: Lane) -> Vector:
        """The moves that count as none. Where no tangent follows, steps may shake the state."""
        shaken = self.k < len(lane.x) and not lane.program.model.discrete
        share = 4 * lane.tolerance if shaken else 100 * float(jnp.finfo(lane.x.dtype).eps)
        return share * lane.size

    def _reach(self, lane: TangentsLane, move: Vector) -> Scalar:
        reach = jnp.max((jnp.abs(lane.wrapped(move)) - self._jitter(lane)) * lane.own.per_scale)
        return jnp.maximum(lane.own.reach, reach)

    def _motion(self, lane: TangentsLane) -> TangentsState:
        """How far and how unevenly the state moves, which sets the orbit's time scale."""
        own, move = lane.own, lane.x - lane.own.previous
        rate = jnp.where(lane.elapsed > 0, 1 / lane.elapsed, 0)
        velocity = move * rate
        speed = jnp.max(jnp.abs(velocity) * own.per_scale)
        swing = jnp.abs(velocity - own.velocity) - rate * self._jitter(lane)
        swing = jnp.max(swing * own.per_scale)
        if lane.program.model.angular:
            swing = jnp.maximum(swing, 4 * speed * lane.most_turns(move))
        later = lane.steps > lane.program.group
        return TangentsState(
            velocity=velocity,
            swing=own.swing + jnp.where((swing > 0) & later, swing, 0),
            speed=jnp.maximum(own.speed, speed),
            reach=self._reach(lane, lane.x - own.origin),
        )

    def record(self, lane: TangentsLane) -> Record:
        own = lane.own
        motion = jnp.stack([lane.steps, own.swing, own.speed, own.reach])
        return jnp.concatenate([own.sums, own.error2, motion])

    def trial_start(self, size: np.ndarray) -> TangentsState:
        return TangentsState(scale=size)

    def witness(self, program: "Program", own: TangentsState) -> list[np.ndarray]:
        tangents, sums = own.tangents, own.sums[1 : self.k + 2]
        if not (program.model.discrete or program.model.hybrid):
            return [tangents, sums]
        # What a singular step leaves of a tangent is rounding error.
        lost = np.logical_or.accumulate(sums < np.log(np.finfo(sums.dtype).eps) / 2)
        return [np.where(lost[:-1, None], 0, tangents), np.where(lost, 0, sums)]
