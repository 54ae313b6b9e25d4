"""One turn of a certified cycle step by step, as derivatives need it.

A `Turn` holds each variable in its own scale, so that no norm or pivot mixes their units.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxinfer.dynamics import Map, System
from jaxinfer.dynamics.arrays import Flag, Scalar, StateMap, Vector
from jaxinfer.dynamics.functions import Observable
from jaxinfer.dynamics.precision import varying_alike
from jaxinfer.integrate.engines import PORTABLE
from jaxinfer.integrate.engines.base import Run
from jaxinfer.integrate.lane import Lane, LaneState
from jaxinfer.integrate.model import Inputs, Model
from jaxinfer.integrate.observers.averages import magnitude
from jaxinfer.integrate.observers.base import Observer, Step
from jaxinfer.integrate.observers.frames import generic_frame, orthonormalise, push
from jaxinfer.integrate.program import Program
from jaxinfer.integrate.randomness import uneven
from jaxinfer.integrate.state import State
from jaxinfer.integrate.steppers.explicit import ROLLED
from jaxinfer.orbits import multipliers
from jaxinfer.orbits.cycles import tolerance

_MOST_STEPS, _MOST_ENTRIES = 1 << 15, 1 << 23  # Of a turn, and of its steps' Jacobians.
_PASSES = 4  # Round the cycle. They separate the directions that rounding hides from `eig`.
_PHASES = 16  # At which a forcing is checked to repeat.

Frame = Float[Array, "tangents variables"]
_Riders = tuple[Frame, Float[Array, "values"]]  # The tangents, and the observable's integral.


class TurnStep(NamedTuple):
    since: Scalar  # When it starts,
    h: Scalar
    y: Vector  # and where.
    jacobian: Float[Array, "variables variables"]

    @staticmethod
    def read(record: Float[Array, "record"], scale: Vector) -> "TurnStep":
        x, jacobian = record[2 : 2 + scale.size], record[2 + scale.size :].reshape(scale.size, -1)
        return TurnStep(record[0], record[1], x / scale, jacobian * scale[None] / scale[:, None])


class Turn(NamedTuple):
    """An orbit in `count` steps, from the time `start`.

    Its `records` have room for far more, so each is read only when it is needed.
    """

    start: Scalar
    period: Scalar
    count: Int[Array, ""]
    complete: Flag  # Whether that room sufficed.
    records: Float[Array, "steps record"]
    scale: Vector  # The largest terms that each variable is made of.
    sized: Bool[Array, "variables"]  # Which have any. The others stay at zero.
    monodromy: Float[Array, "variables variables"]  # The product of the steps' Jacobians.

    def step(self, i: Array | int) -> TurnStep:
        return TurnStep.read(self.records[i], self.scale)

    @property
    def y(self) -> Vector:
        """Where it starts."""
        return self.step(0).y

    def rule_of(self, system: System) -> Callable[[Scalar, Vector], Vector]:
        """In units of the scale."""
        clock = system.time_dtype(self.scale.dtype)
        return lambda t, y: system.rule(t.astype(clock), y * self.scale) / self.scale

    def velocity(self, system: System) -> Vector:
        """That of a flow at the start, per period."""
        return self.period * self.rule_of(system)(self.start, self.y)


class _StepsState(State):
    stepped: Scalar  # Whether this block has taken its step.
    step: Float[Array, "record"]


@dataclass(frozen=True)
class _Steps(Observer[_StepsState]):
    """Each block is one step, and records its start, length, first state and Jacobian.

    The steps also resolve the integral of the `observable`, if there is one.
    """

    observable: Observable | None

    def shapes(self, program: Program) -> _StepsState:
        return _StepsState.shaped(record=2 + program.model.size * (1 + program.model.size))

    def _values(self, lane: Lane, x: Array) -> Array:
        return x[:0] if self.observable is None else self.observable(lane.system, x)

    def begin(self, lane: Lane) -> _StepsState:
        return _StepsState(stepped=jnp.zeros_like(lane.h))

    def head_start(self, lane: Lane) -> Scalar:
        return lane.since

    def first_step(self, lane: Lane) -> Scalar:
        return jnp.where((lane.own.stepped > 0) & ~lane.program.unfinished(lane), jnp.nan, lane.h)

    def riders(self, lane: Lane) -> _Riders:
        x = lane.x
        return jnp.eye(x.size, dtype=x.dtype), jnp.zeros_like(self._values(lane, x))

    def rates(self, lane: Lane, since: Scalar, x: Vector, riders: _Riders) -> _Riders:
        return push(lambda x: lane.field(since, x), x, riders[0]), self._values(lane, x)

    def jumped(self, lane: Lane, jump: StateMap, x: Vector, riders: _Riders) -> _Riders:
        return push(jump, x, riders[0]), riders[1]

    def error2(self, lane: Lane, step: Step) -> Array:
        (_, integral), (by_state, by_integral) = step.riders.end, step.riders.error
        unit = lane.unit + jnp.abs(step.x.end - step.x.start)
        scale = magnitude(lambda x: self._values(lane, x), lane.x, unit)
        scale = (scale + jnp.abs(integral) / step.h) * lane.length
        by_state *= unit[:, None] / unit[None]
        return jnp.sum(by_state**2) + jnp.sum((by_integral / scale) ** 2)

    def observe(self, lane: Lane, step: Step) -> _StepsState:
        parts = lane.since[None], step.h[None], step.x.start, step.riders.end[0].T.ravel()
        return _StepsState(stepped=jnp.ones_like(step.h), step=jnp.concatenate(parts))

    def done(self, lane: Lane) -> Array:
        return lane.own.stepped > 0

    def record(self, lane: Lane) -> Array:
        return lane.own.step


def follow(
    system: System, observable: Observable | None, start: Scalar, x: Vector, period: Scalar
) -> Turn:
    """The orbit from `x` for exactly this long, with error control on all its tangents."""
    size, model, limits = x.size, Model.of(system), jnp.finfo(x.dtype)
    own = {name: system.params[name] for name in model.own}
    given = LaneState(x=x, t=start, span=period, h=period / 1024)
    own, given = jax.tree.map(lambda a: a[..., None], (own, given))  # There is one lane.
    run = Run(
        Program(model, (_Steps(observable),), ROLLED),
        Inputs(tuple(jax.tree.leaves(system)), own),
        given.replace(cap=64, tolerance=tolerance(x.dtype)),
        marks=np.ones(min(_MOST_STEPS, _MOST_ENTRIES // size**2)),
        keep=lambda lane: (),
    )
    records = PORTABLE.run(run)[1][..., 0]
    count = jnp.maximum(jnp.sum(records[:, 1] > 0, dtype=np.int32), 1)  # Unused ones are NaN.

    def in_plain_units(i: Array) -> TurnStep:
        return TurnStep.read(records[i], jnp.ones_like(x))

    def largest_terms(i: Array, largest: Vector) -> Vector:
        step = in_plain_units(i)
        return jnp.maximum(largest, jnp.abs(step.jacobian) @ jnp.abs(step.y))

    def multiplied(i: Array, product: Array) -> Array:
        return TurnStep.read(records[i], scale).jacobian @ product

    terms = jax.lax.fori_loop(0, count, largest_terms, jnp.zeros_like(x))
    # A variable that stays at zero gets the least scale of the others, so that it hides none.
    sized = terms > float(limits.tiny) ** 0.7
    least = jnp.where(sized.any(), terms.min(where=sized, initial=np.inf), 1)
    scale = jnp.where(sized, terms, least)
    identity = varying_alike(jnp.eye(size, dtype=x.dtype), records)
    monodromy = jax.lax.fori_loop(0, count, multiplied, identity)
    last = in_plain_units(count - 1)
    complete = last.since + last.h >= period * (1 - 16 * float(limits.eps))
    return Turn(start, period, count, complete, records, scale, sized, monodromy)


def margin(system: System, forced: bool, turn: Turn) -> Scalar:
    """How far the multipliers are from 1, but at most 1. One that is near magnifies every error."""
    matrix = turn.monodromy
    if not (forced or isinstance(system, Map)):
        matrix = multipliers.across_motion(matrix, turn.velocity(system))
    return jnp.minimum(jnp.abs(jnp.linalg.eigvals(matrix) - 1).min(), 1)


def phase_condition(system: System, forced: bool, turn: Turn, y: Vector, stretch: Scalar) -> Scalar:
    """The equation that goes with the unknown period, which is the turn's times `stretch`.

    A map's period is a whole number, and a forced flow's is that of its forcing. An autonomous
    flow's starting point `y` may only move across the orbit.
    """
    if isinstance(system, Map):
        return stretch - 1
    if not forced:
        return jnp.sum(jax.lax.stop_gradient(turn.velocity(system)) * (y - turn.y))

    def speed(phase: Scalar) -> Vector:
        return turn.period * turn.rule_of(system)(turn.start + phase * turn.period, turn.y)

    def mismatch(phase: Scalar) -> Scalar:
        change = jax.lax.stop_gradient(jax.jacfwd(speed)(phase))
        return jnp.sum(change * (speed(phase + stretch) - speed(phase)))

    return jnp.sum(jax.vmap(mismatch)(jnp.asarray(np.abs(uneven(_PHASES)), y.dtype)))


def closing_moves(
    system: System, forced: bool, turn: Turn, residuals: Float[Array, "variables+1 columns"]
) -> Float[Array, "variables+1 columns"]:
    """The changes of the starting point and of the stretch that close the turn again, after small
    changes of its end and of the `phase_condition`."""
    y, one = turn.y, jnp.ones_like(turn.period)
    by_stretch = jnp.zeros_like(y) if isinstance(system, Map) else turn.velocity(system)
    gap = jnp.column_stack([turn.monodromy - jnp.eye(y.size, dtype=y.dtype), by_stretch])
    phase = jnp.append(*jax.grad(phase_condition, (3, 4))(system, forced, turn, y, one))
    return -jnp.linalg.solve(jnp.concatenate([gap, phase[None]]), residuals)


class Subspaces(NamedTuple):
    """Orthonormal rows whose nested spans are a turn's invariant subspaces, by falling growth."""

    right: Float[Array, "steps tangents variables"]  # Before each step.
    last: Frame  # The same after the last step.
    left: Frame  # Those of the transposed Jacobians, at the start.


def subspaces(turn: Turn, count: int) -> Subspaces:
    """The first so many: eigenvectors of the monodromy, sharpened by carrying them round."""
    dtype = turn.scale.dtype
    # Mixed a little, since rounding may have left a vector in a subspace that is not the leading.
    mixing = (float(jnp.finfo(dtype).eps) * generic_frame(count, len(turn.scale))).astype(dtype)

    def leading(matrix: Array) -> Frame:
        values, vectors = jnp.linalg.eig(matrix)
        vectors = vectors[:, jnp.argsort(-jnp.abs(values))]
        # Of a complex pair, this gives the sum and the difference of the two parts.
        return jnp.linalg.qr(vectors.real + vectors.imag)[0].T[:count] + mixing

    def carried(number: Array, found: Subspaces) -> Subspaces:
        i = number % turn.count
        forwards, backwards = turn.step(i).jacobian.T, turn.step(turn.count - 1 - i).jacobian
        return Subspaces(
            right=found.right.at[i].set(found.last),
            last=orthonormalise(found.last @ forwards, singular=True)[0],
            left=orthonormalise(found.left @ backwards, singular=True)[0],
        )

    room = jnp.zeros((len(turn.records), *mixing.shape), dtype)
    first = Subspaces(room, leading(turn.monodromy), leading(turn.monodromy.T))
    return jax.lax.fori_loop(0, _PASSES * turn.count, carried, varying_alike(first))
