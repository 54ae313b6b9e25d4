"""An orbit followed until it comes back to its starting point, with the tangents of that map."""

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxinfer.dynamics.arrays import Either, Flag, Scalar, StateMap, Vector
from jaxinfer.integrate.angles import wrapped
from jaxinfer.integrate.lane import Lane
from jaxinfer.integrate.observers.base import Record, Step
from jaxinfer.integrate.observers.frames import (
    Frame,
    FrameState,
    PerRow,
    Riders,
    Rows,
    orthonormalise,
    push,
    winding_step,
)

if TYPE_CHECKING:
    from jaxinfer.integrate.program import Program

FADED_ERROR = 1e-5
NO_EXTENT = 1e-20  # In units of the scale. The yardstick cannot tell whether such an orbit closes.
_FADED = 12  # Factors of e by which a tangent has shrunk beside the first one.


def faded(logs: Float[Either, "k *lanes"]) -> Bool[Either, "k *lanes"]:
    """Whether a tangent has shrunk too far to matter to Newton's step, and may err by more."""
    return logs - logs[:1] < -_FADED


def yardstick(
    extent: Float[Either, "variables *lanes"],
    scale: Float[Either, "variables *lanes"],
    least: float = 1e-3,
) -> Float[Either, "variables *lanes"]:
    """What distances from an orbit of this extent are measured against."""
    return extent + scale * (least * (extent / scale).max(0)[None] + NO_EXTENT)


def _led_by(first: Vector, rows: Rows) -> Rows:
    """Orthonormal rows, reflected so that they begin with the unit vector `first`."""
    mirror = rows[0] + jnp.where(rows[0] @ first < 0, -first, first)
    rest = rows[1:] - jnp.outer(rows[1:] @ mirror, mirror * (2 / (mirror @ mirror)))
    return jnp.concatenate([first[None], rest])


class ReturnsState(FrameState):
    near: Scalar  # Given: how near its start a passage must be, as a share of the `extent`.
    strobe: Scalar  # Given: the period of a forcing, or 0.
    blocks: Scalar  # That have begun.

    # The `initial` tangents have become the present ones times exp(`logs`) × `shear`.
    initial: Rows
    logs: PerRow
    shear: Float[Array, "k k"]  # Triangular, with ones on its diagonal. Implicit steps leave it.

    anchor: Vector  # Where the block began.
    extent: Vector  # How far each variable has been from there.
    speed: Scalar  # In the last step.
    top: Scalar  # The top speed,
    peak: Vector  # where that was,
    peak_time: Scalar  # and when.

    height: Scalar  # Above the plane of passages. For a forcing, the time past a strobe.
    miss: Scalar  # The least product of the distance and the time of a passage.
    period: Scalar  # It is 0 until the orbit has come back.


ReturnsLane = Lane[ReturnsState]


class _Approach(NamedTuple):
    """Where a step has ended, as seen from the start of the block."""

    extent: Vector
    distance: Scalar  # From that start, and the step's own length, as shares of the extent.
    stride: Scalar
    passes: Flag
    height: Scalar = 0
    rate: Scalar = 0  # Of the height.
    left: Scalar = 0  # The time until it passes.


@dataclass(frozen=True)
class Returns(Frame[ReturnsState]):
    """The second block ends where the orbit passes near its start. The first only lets it settle.

    It passes at each step of a map, after each period of a forcing, or else where it crosses the
    plane that is normal to its first velocity. That velocity is then the first tangent.
    """

    may_strain = False

    def shapes(self, program: "Program") -> ReturnsState:
        return ReturnsState.shaped(k=self.k, variables=program.model.size)

    def begin(self, lane: ReturnsLane) -> ReturnsState:
        own, x, zero = super().begin(lane), lane.x, jnp.zeros_like(lane.t)
        tangents = own.tangents
        if not lane.program.model.discrete:
            along = lane.field(0, x) * own.per_scale
            along = jnp.where(own.strobe > 0, tangents[0], along / jnp.abs(along).max())
            tangents = _led_by(along * jax.lax.rsqrt(along @ along), tangents)
        return own.replace(
            blocks=own.blocks + 1,
            tangents=tangents,
            initial=tangents,
            logs=jnp.zeros_like(own.logs),
            shear=jnp.eye(self.k, dtype=x.dtype),
            anchor=x,
            extent=jnp.zeros_like(x),
            top=zero,
            height=zero,
            miss=jnp.full_like(zero, jnp.inf),
        )

    def jumped(self, lane: ReturnsLane, jump: StateMap, x: Vector, riders: Riders) -> Riders:
        if lane.program.method.implicit:
            return self._stretched(lane, jump, x, riders)
        moved = push if self._plain(lane) else functools.partial(self._push, lane)
        return riders._replace(tangents=moved(jump, x, riders.tangents))

    def error2(self, lane: ReturnsLane, step: Step) -> Scalar:
        slack = jnp.where(faded(lane.own.logs), FADED_ERROR / lane.tolerance, 1)
        return jnp.sum(self._errors(lane, step) / slack**2)

    def _grown(self, lane: ReturnsLane, riders: Riders) -> ReturnsState:
        own, model, dtype = lane.own, lane.program.model, riders.logs.dtype
        moved = self._scaled(lane, riders.tangents)
        frame, inverses = orthonormalise(moved, singular=model.discrete or model.hybrid)
        if lane.program.method.implicit:
            return own.replace(tangents=frame, logs=own.logs + riders.logs)
        logs, above = own.logs, np.tri(self.k, k=-1, dtype=dtype).T
        ratio = jnp.exp(jnp.minimum(logs[None] - logs[:, None], 0.3 * np.finfo(dtype).maxexp))
        mixing = frame @ moved.T * inverses[:, None] * ratio * above
        shear = own.shear * above + np.eye(self.k, dtype=dtype)
        return own.replace(
            tangents=frame, logs=logs - jnp.log(inverses), shear=shear + mixing @ shear
        )

    def _approach(self, lane: ReturnsLane, step: Step) -> _Approach:
        own, now, forced = lane.own, lane.since + step.h, lane.own.strobe > 0
        move, offset = step.x.end - step.x.start, lane.wrapped(step.x.end - own.anchor)
        extent = jnp.maximum(own.extent, jnp.abs(offset))
        # A variable that hardly swings may still be drifting, which Newton's method can mend.
        unit = 1 / yardstick(extent, own.scale, 0.03)
        distance, stride = (jnp.max(jnp.abs(a) * unit) for a in (offset, move))
        if lane.program.model.discrete:
            passes = jnp.abs(wrapped(now, jnp.maximum(own.strobe, 1))) < 0.5
            return _Approach(extent, distance, stride, passes)
        normal, eps = own.initial[0] * own.per_scale, float(jnp.finfo(now.dtype).eps)
        height = jnp.where(forced, wrapped(now, own.strobe), normal @ offset)
        rate = jnp.where(forced, 1, normal @ move / step.h)
        left = -height / rate
        blur = jnp.where(forced, 16 * eps * now, 10 * lane.tolerance * step.h / stride)
        passes = (own.height < 0) & (rate > 0) & (left < blur)
        return _Approach(extent, distance, stride, passes, height, rate, left)

    def observe(self, lane: ReturnsLane, step: Step) -> ReturnsState:
        own, end, now = lane.own, self._approach(lane, step), lane.since + step.h
        speed = jnp.max(jnp.abs(step.x.end - step.x.start) * own.per_scale) / step.h
        back = end.passes & (end.distance < own.near) & (own.blocks > 1)
        return self._grown(lane, step.riders.end).replace(
            extent=end.extent,
            speed=speed,
            top=jnp.maximum(speed, own.top),
            peak=jnp.where(speed > own.top, step.x.end, own.peak),
            peak_time=jnp.where(speed > own.top, lane.t + step.h, own.peak_time),
            height=jnp.where(end.passes, jnp.zeros_like(now), end.height),
            miss=jnp.where(end.passes, jnp.minimum(own.miss, end.distance * now), own.miss),
            period=jnp.where(back, now + end.left, 0),
        )

    def longest_step(self, lane: ReturnsLane, step: Step) -> Scalar | None:
        """Steps land on a strobe, and close in on the plane where the orbit may come near."""
        model, own = lane.program.model, lane.own
        if model.discrete:
            return None
        end = self._approach(lane, step)
        below = (end.height < 0) & ~end.passes
        nears = below & (end.rate > 0) & (end.distance < own.near + 8 * end.stride)
        h = jnp.where(nears, 0.75 * end.left, jnp.inf)
        if model.hybrid:  # Between hits, steps without error could be of any length.
            h = jnp.minimum(h, step.h * jnp.minimum(4, 0.1 / end.stride))
        if model.angular:
            h = jnp.minimum(h, winding_step(lane, step, 0.125))
        landing = jnp.where(below, jnp.minimum(end.left, own.strobe / 4), own.strobe / 4)
        return jnp.where(own.strobe > 0, landing, h)

    def done(self, lane: ReturnsLane) -> Flag:
        return lane.own.period > 0

    def record(self, lane: ReturnsLane) -> Record:
        return lane.own.period[None]

    def trial_start(self, size: np.ndarray) -> ReturnsState:
        return ReturnsState(scale=size)
