"""One turn of a cycle, closed by Newton's method on its starting point and its period."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinfer.dynamics import Map, System
from jaxinfer.dynamics.closures import Observable
from jaxinfer.dynamics.stepping import explicit_step, step_factor
from jaxinfer.lyapunov import tangent
from jaxinfer.lyapunov.observing import magnitude
from jaxinfer.lyapunov.program import error_scale

_MOST_STEPS, _MOST_ENTRIES = 1 << 15, 1 << 23  # Of a turn, and of its steps' Jacobians.
_ITERATIONS = 8


class Turn(NamedTuple):
    """An orbit in `count` steps. Its arrays have room for more."""

    count: Array
    since: Array  # When each step starts.
    h: Array
    x: Array  # Where each step starts.
    jacobians: Array
    end: Array
    unit: Array  # What each variable's error is measured against.
    complete: Array


def tolerance(dtype: np.dtype) -> float:
    return 1e-9 if dtype == np.float64 else 1e-6


def field_of(system: System) -> tangent.Field:
    return lambda t, x: system.rule(t.astype(system.time_dtype(x.dtype)), x)


def integral_step(
    system: System, observable: Observable, t: Array, x: Array, h: Array
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    """The next state and the observable's integral over the step, and the errors of both."""

    def rhs(t: Array, both: tuple[Array, Any]) -> tuple[Array, Array]:
        return field_of(system)(t, both[0]), observable(system, both[0])

    start = x, jnp.zeros_like(observable(system, x))
    if isinstance(system, Map):
        return rhs(t, start), jax.tree.map(jnp.zeros_like, start)
    return explicit_step(rhs, t, start, h)


def follow(
    system: System, observable: Observable | None, start: Array, x: Array, period: Array
) -> Turn:
    """The orbit from `x` for exactly this long, with error control on all its tangents."""
    field, size, dtype = field_of(system), x.size, x.dtype
    room, identity = min(_MOST_STEPS, _MOST_ENTRIES // size**2), jnp.eye(size, dtype=dtype)

    def attempt(t: Array, x: Array, h: Array, unit: Array) -> tuple[Array, Array]:
        y = jnp.concatenate([x[None], identity])
        if isinstance(system, Map):
            return tangent.push(field, t, y), jnp.zeros_like(h)
        step = tangent.flow_step(field, t, y, h)
        error2 = jnp.sum((step.error[0] / unit) ** 2) + jnp.sum(step.error[1:] ** 2)
        if observable is not None:
            (_, integral), (_, error) = integral_step(system, observable, t, x, h)
            scale = magnitude(lambda x: observable(system, x), x, unit) + jnp.abs(integral) / h
            error2 += jnp.sum((error / (scale * period)) ** 2)
        return step.y, error2 / tolerance(dtype) ** 2

    def advance(carry: Any) -> Any:
        turn, since, h, tries = carry
        last, i = h >= period - since, turn.count
        h = jnp.where(last, period - since, h)
        y, error2 = attempt(start + since, turn.end, h, turn.unit)
        accepted = error2 <= 1
        end = jnp.where(accepted, y[0], turn.end)
        turn = Turn(
            i + accepted.astype(i.dtype),
            turn.since.at[i].set(since),
            turn.h.at[i].set(h),
            turn.x.at[i].set(turn.end),
            turn.jacobians.at[i].set(y[1:].T),
            end,
            jnp.maximum(turn.unit, error_scale(jnp.abs(end))),
            accepted & last,
        )
        following = h if isinstance(system, Map) else h * step_factor(error2)
        return turn, jnp.where(accepted, since + h, since), following, tries + 1

    def going(carry: Any) -> Array:
        turn, _, h, tries = carry
        return ~turn.complete & (turn.count < room) & (tries < 2 * room) & (h > 0)

    zero = jnp.zeros((), np.int32)
    times, states, jacobians = (jnp.zeros((room, *[size] * rank), dtype) for rank in range(3))
    blank = Turn(
        zero, times, times, states, jacobians, x, error_scale(jnp.abs(x)), jnp.zeros((), bool)
    )
    h = jnp.ones_like(period) if isinstance(system, Map) else period / 1024
    return jax.lax.while_loop(going, advance, (blank, jnp.zeros_like(h), h, zero))[0]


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


def close(
    system: System, observable: Observable | None, forced: bool, near: tuple[Array, Array, Array]
) -> tuple[Turn, Any, Array]:
    """The closed turn near this (t, x, period), its own three, and the last relative correction."""

    def improve(carry: Any) -> Any:
        _, _, anchor, _, count = carry
        start, x, period = anchor
        turn = follow(system, observable, *anchor)
        residual = jnp.append(turn.end - x, phase_condition(system, forced, x, period, anchor))
        change = jnp.linalg.solve(newton_matrix(system, forced, turn, anchor), residual)
        size = jnp.max(jnp.abs(change) / jnp.append(turn.unit, period))
        length = period if isinstance(system, Map) else period - change[-1]
        better = start, x - change[:-1], length
        return turn, anchor, better, jnp.where(turn.complete, size, jnp.nan), count + 1

    def going(carry: Any) -> Array:
        size, count = carry[3:]
        return (count == 0) | ((size > 10 * tolerance(size.dtype)) & (count < _ITERATIONS))

    start, x, period = near
    near = start % period, x, period
    shapes = jax.eval_shape(lambda: follow(system, observable, *near))
    blank = jax.tree.map(lambda a: jnp.zeros(a.shape, a.dtype), shapes)
    first = blank, near, near, jnp.zeros_like(period), jnp.zeros((), np.int32)
    turn, anchor, _, size, _ = jax.lax.while_loop(going, improve, first)
    return turn, anchor, size
