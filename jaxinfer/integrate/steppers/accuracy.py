"""What the error of a step is measured against: each variable's own size, and its own rounding.

No variable borrows a scale from another, so the steps are the same in any units. One that is only
the rounding error of larger terms could never be resolved, and its rate shows how large they are.
"""

import functools
import itertools
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn
from jaxtyping import Array

from jaxinfer.dynamics.arrays import StateMap
from jaxinfer.dynamics.operations import CALLS, bind, callee, evaluate
from jaxinfer.integrate.randomness import uneven
from jaxinfer.integrate.steppers.curve import Curve

if TYPE_CHECKING:
    from jaxinfer.integrate.lane import Lane

FEW = 8  # Up to so many errors share the tolerance. Beyond, each may be as large as one of them.
_JUMPS = {"sign", "floor", "ceil", "round", "rem"}
_ULPS = 2, -3, 1, -2, 3
_INSTANT = 1e-10  # The share of a block within which a variable may arise from nothing.


def grain(lane: "Lane", h: jax.Array) -> jax.Array:
    """How far rounding may move each variable in a step: what a nudge to the last digits does.

    Half of the last value is kept, since a nudge can also happen to change nothing.
    """
    x, eps = lane.x, float(jnp.finfo(h.dtype).eps)
    nudge = 4 * eps * jnp.abs(x)
    if not lane.program.method.implicit:  # Steps past the limit of stability would magnify it.
        nudge += jnp.minimum(0.6 * lane.grain, lane.size)
    generic = uneven(x.size)
    generic = (0.7 * np.sign(generic) + 0.3 * generic).astype(x.dtype)
    rate, nudged = _twice(functools.partial(lane.field, 0), x, x + generic * nudge)
    felt = h * (jnp.abs(nudged - rate) + eps * jnp.abs(rate)) / 4
    known = lane.grain / 2
    return jax.lax.stop_gradient(jnp.where((felt > known) & (felt < jnp.inf), felt, known))


def _twice(field: StateMap, x: jax.Array, nudged: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The field at `x`, and at a state nearby with a term of every sum nudged too.

    Those terms show what is lost in a rate such as 1 − exp(x). Nothing jumps between the two.
    """
    trace, held, counter = jax.make_jaxpr(field)(x), list[list[Array]](), itertools.count()

    def apply(again: bool, equation: JaxprEqn, inputs: list[Array]) -> list[Array]:
        name, kinds = equation.primitive.name, [v.aval.dtype for v in equation.outvars]
        if name in CALLS:
            return evaluate(callee(equation), inputs, functools.partial(apply, again))
        if name in _JUMPS or not all(jnp.issubdtype(kind, jnp.inexact) for kind in kinds):
            if again:
                return held.pop(0)
            held.append(bind(equation, inputs))
            return held[-1]
        if again and name in ("add", "sub"):
            share = _ULPS[next(counter) % len(_ULPS)] * float(jnp.finfo(kinds[0]).eps)
            inputs = [inputs[0] * np.array(1 + share, kinds[0]), inputs[1]]
        return bind(equation, inputs)

    rate = evaluate(trace, [x], functools.partial(apply, False))[0]
    return rate, evaluate(trace, [nudged], functools.partial(apply, True))[0]


def path_tolerance(dtype: np.dtype) -> float:
    """The relative error that a step of a simulation may make."""
    return 1e-9 if dtype == np.float64 else 1e-6


def faintest(dtype: np.dtype) -> float:
    """Below this a variable is zero. Left to underflow, it could stick there or change its sign."""
    return float(jnp.finfo(dtype).tiny) ** 0.9


def unit_of(size: jax.Array) -> jax.Array:
    """A size that one can divide by."""
    return size + float(jnp.finfo(size.dtype).tiny) ** 0.4


def arises(lane: "Lane", h: jax.Array, length: jax.Array) -> jax.Array:
    """Which variables are let off: what grows from nothing errs by one share in any step."""
    return (lane.size + lane.grain == 0) & (h < _INSTANT * length)


def pooled(lane: "Lane", squares: jax.Array) -> jax.Array:
    """The sum of some squared errors. A run for statistics lets many err as a few may.

    A chain of like units then takes the same steps at any length. None may hide among quiet ones.
    """
    if squares.size <= FEW or lane.program.stepwise or lane.program.model.blank.delays:
        return jnp.sum(squares)
    return jnp.maximum(jnp.sum(squares) * (FEW / squares.size), jnp.max(squares))


def state_error2(lane: "Lane", x: Curve, h: jax.Array) -> jax.Array:
    """The squared error of the state over a step, which is held to the tolerance.

    A variable's error is measured against its recent size, but stays small beside its present
    value, so that it can sink by any number of decades and return. It need not be below a few
    times its grain.
    """
    if lane.weight is not None:
        return pooled(lane, (x.error * lane.weight) ** 2)
    start, end, tolerance = abs(x.start), abs(x.end), lane.tolerance
    change, slack = abs(x.end - x.start), jnp.clip(3e-4 / tolerance, 1, 32)
    error = jnp.where(arises(lane, h, lane.length) & (end < jnp.inf), 0, abs(x.error))
    own = jnp.minimum(jnp.maximum(lane.size, change), slack * jnp.maximum(start, end))
    floor = 8 * lane.grain / tolerance
    if lane.program.method.implicit:
        # Such steps damp most rounding, so only an error that looks like it is let off.
        floor = jnp.where(error > jnp.minimum(300 * slack * tolerance, 0.02) * change, floor, 0)
    return pooled(lane, (error / (own + floor + faintest(own.dtype))) ** 2)
