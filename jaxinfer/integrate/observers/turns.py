"""How many turns each angle makes."""

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn

from jaxinfer.dynamics.arrays import Scalar, StateMap, Vector
from jaxinfer.dynamics.operations import bind, evaluate
from jaxinfer.integrate.lane import Lane
from jaxinfer.integrate.observers.base import Observer, Record, Step, ramp
from jaxinfer.integrate.state import State

if TYPE_CHECKING:
    from jaxinfer.integrate.program import Program

# Wrapping the momentum of a standard map would change the speed of its angle. So an angle is only
# wrapped once it is so many turns from zero, which a bounded momentum never is.
_FAR = 8
# Up to so many angles are each tested alone. Beyond, those whose places differ by a multiple of it
# are tested together, to bound the cost. It is prime, so that no usual layout pairs them.
_GROUPS = 61


class TurnsState(State):
    last: Vector  # Where the last step ended, before any angle was wrapped.
    moved: Vector  # In this block.
    ramp_moved: Vector  # `moved`, and the time, under a weight that rises from 0 to 1.
    ramp_time: Scalar


@dataclass(frozen=True)
class Turns(Observer[TurnsState]):
    """Records the turns of each variable, those under the rising weight, and that weight's sum.

    They are NaN for a variable that is no angle, or whose turns cannot be counted.
    """

    typical, may_strain = True, False

    def shapes(self, program: "Program") -> TurnsState:
        return TurnsState.shaped(variables=program.model.size)

    def begin(self, lane: Lane[TurnsState]) -> TurnsState:
        zero = jnp.zeros_like(lane.x)
        return TurnsState(last=lane.x, moved=zero, ramp_moved=zero, ramp_time=zero[0])

    def observe(self, lane: Lane[TurnsState], step: Step) -> TurnsState:
        own, start, end = lane.own, step.x.start, step.x.end
        if lane.program.model.discrete:  # The turns that the map has taken off are put back.
            rule = functools.partial(lane.field, 0)
            taken = _unwrapped(rule, start) - rule(start)
            end += taken - lane.wrapped(taken)
        # Between two steps, an event may have moved an angle.
        move = lane.wrapped(start - own.last) + end - start
        weight = ramp((lane.since + step.h / 2) / lane.length)
        return TurnsState(
            last=end,
            moved=own.moved + move,
            ramp_moved=own.ramp_moved + weight * move,
            ramp_time=own.ramp_time + weight * step.h,
        )

    def steer(self, lane: Lane[TurnsState]) -> Lane[TurnsState]:
        x = lane.own.last if lane.program.model.discrete else lane.x
        return lane.replace(x=jnp.where(abs(x) > _FAR * lane.circle, lane.wrapped(x), x))

    def record(self, lane: Lane[TurnsState]) -> Record:
        own, counted = lane.own, lane.circle > 0
        if lane.program.model.discrete:
            counted &= _keeps_turns(lane)
        per_turn = jnp.where(counted, 1 / lane.circle, jnp.nan)
        moved = own.moved + lane.wrapped(lane.x - own.last)
        return jnp.concatenate([moved * per_turn, own.ramp_moved * per_turn, own.ramp_time[None]])


def _unwrapped(rule: StateMap, x: Vector) -> Vector:
    """A map's next state, if its remainders and roundings took nothing off."""

    def apply(equation: JaxprEqn, inputs: list[jax.Array]) -> list[jax.Array]:
        name = equation.params["name"] if equation.primitive.name == "jit" else ""
        name, result = name or equation.primitive.name, equation.outvars[0].aval
        if name in ("rem", "remainder", "fmod") and result.dtype == x.dtype:
            return [jnp.broadcast_to(inputs[0], result.shape).astype(x.dtype)]
        if name in ("floor", "round", "rint") and result.dtype == x.dtype:
            return [jnp.zeros(result.shape, x.dtype)]
        return bind(equation, inputs)

    return evaluate(jax.make_jaxpr(rule)(x), [x], apply)[0]


def _keeps_turns(lane: Lane) -> jax.Array:
    """Whether whole turns that are added to each angle come out of the map again.

    They do not if the map doubles the angle, or wraps it in a way that `_unwrapped` cannot undo.
    """
    rule, size = functools.partial(lane.field, 0), len(lane.x)
    groups = np.arange(min(size, _GROUPS))[:, None] == np.arange(size) % _GROUPS
    shifts = jnp.where(groups, 3 * lane.circle[None], 0)
    after = jax.vmap(lambda shift: _unwrapped(rule, lane.x + shift))
    kept = abs(after(shifts) - after(-shifts) - 2 * shifts) < 1e-3 * lane.circle[None]
    # A remainder that does more than wrap the angle must not be taken out.
    only_wraps = abs(lane.wrapped(_unwrapped(rule, lane.x) - rule(lane.x))) < 1e-3 * lane.circle
    return (kept | ~groups).all(0) & only_wraps
