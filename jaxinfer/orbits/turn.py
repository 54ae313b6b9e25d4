"""One turn of a certified cycle step by step, and the equations that close it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxinfer.dynamics import Map, System
from jaxinfer.dynamics.arrays import Scalar
from jaxinfer.dynamics.functions import Observable
from jaxinfer.integrate.engines import PORTABLE
from jaxinfer.integrate.engines.base import Run
from jaxinfer.integrate.lane import Lane, LaneState
from jaxinfer.integrate.model import Inputs, Model
from jaxinfer.integrate.observers.averages import magnitude
from jaxinfer.integrate.observers.base import Observer, Step
from jaxinfer.integrate.observers.frames import push
from jaxinfer.integrate.program import Program
from jaxinfer.integrate.state import State
from jaxinfer.integrate.steppers.explicit import ROLLED
from jaxinfer.orbits.cycles import tolerance

_MOST_STEPS, _MOST_ENTRIES = 1 << 15, 1 << 23  # Of a turn, and of its steps' Jacobians.


class Turn(NamedTuple):
    """An orbit in `count` steps. Its arrays have room for more."""

    count: Array
    since: Array  # When each step starts.
    h: Array
    x: Array  # Where each step starts.
    jacobians: Array
    end: Array
    unit: Array  # The largest terms that each variable is made of.
    complete: Array


def field_of(system: System) -> Callable[[Array, Array], Array]:
    return lambda t, x: system.rule(t.astype(system.time_dtype(x.dtype)), x)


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

    def riders(self, lane: Lane) -> tuple[Array, Array]:
        x = lane.x
        return jnp.eye(x.size, dtype=x.dtype), jnp.zeros_like(self._values(lane, x))

    def rates(self, lane: Lane, since: Array, x: Array, riders: Any) -> tuple[Array, Array]:
        return push(lambda x: lane.field(since, x), x, riders[0]), self._values(lane, x)

    def jumped(self, lane: Lane, jump: Any, x: Array, riders: Any) -> tuple[Array, Array]:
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
    system: System, observable: Observable | None, start: Array, x: Array, period: Array
) -> Turn:
    """The orbit from `x` for exactly this long, with error control on all its tangents."""
    size, model = x.size, Model.of(system)
    given = LaneState(x=x, t=start, span=period, h=period / 1024)
    own, given = jax.tree.map(
        lambda a: a[..., None], ({n: system.params[n] for n in model.own}, given)
    )
    inputs, marks = (
        Inputs(tuple(jax.tree.leaves(system)), own),
        np.ones(min(_MOST_STEPS, _MOST_ENTRIES // size**2)),
    )
    given = given.replace(cap=64, tolerance=tolerance(x.dtype))
    run = Run(Program(model, (_Steps(observable),), ROLLED), inputs, given, marks, lambda a: a.x)
    end, table = jax.tree.map(lambda a: a[..., 0], PORTABLE.run(run))
    since, h, states, jacobians = jnp.split(table, [1, 2, 2 + size], axis=1)
    count = jnp.sum(h > 0, dtype=np.int32)
    complete = jnp.nanmax(since + h) >= period * (1 - 16 * float(jnp.finfo(x.dtype).eps))
    jacobians = jacobians.reshape(-1, size, size)
    unit = jnp.nanmax(jnp.sum(jnp.abs(jacobians * states[:, None]), axis=2), axis=0)
    return Turn(count, since[:, 0], h[:, 0], states, jacobians, end, unit, complete)


def monodromy(turn: Turn) -> Array:
    identity = jnp.eye(turn.end.size, dtype=turn.end.dtype)
    return jax.lax.fori_loop(0, turn.count, lambda i, m: turn.jacobians[i] @ m, identity)


def phase_condition(system: System, forced: bool, x: Array, period: Array, anchor: Any) -> Array:
    """The equation that goes with the unknown period. `anchor` is the present (t, x, period).

    A map's period is a whole number, and a forced flow's is that of its forcing. An autonomous
    flow's starting point may only move across the orbit.
    """
    (start, point, length), field = anchor, field_of(system)
    if isinstance(system, Map):
        return period - length
    if not forced:
        return jnp.sum(jax.lax.stop_gradient(field(start, point)) * (x - point))

    def mismatch(t: Array) -> Array:
        rate = jax.lax.stop_gradient(jax.jacfwd(field)(t, point))
        return jnp.sum(rate * (field(t + period, point) - field(t, point)))

    phases = jnp.asarray(np.arange(16) * 0.6180339887498949 % 1, x.dtype)
    return jnp.sum(jax.vmap(mismatch)(start + length * phases))


def newton_matrix(system: System, forced: bool, turn: Turn, anchor: Any) -> Array:
    """The derivative of the gap and of the phase condition, by the starting point and period."""
    start, x, period = anchor
    speed = field_of(system)(start + period, turn.end) * float(not isinstance(system, Map))
    gap = monodromy(turn) - jnp.eye(x.size, dtype=x.dtype)
    phase = jax.grad(phase_condition, (2, 3))(system, forced, x, period, anchor)
    return jnp.concatenate([jnp.column_stack([gap, speed]), jnp.append(*phase)[None]])
