"""The jumps in a field, found in its trace, and the field with each of them held on one side.

A comparison, a sign or a rounding of a number that moves with the time or the state is a *switch*.
That number is its *level*, and its *mode* says where the level is: 0 below zero and 1 above, or
for a rounding the whole number below it. With its modes held, a field is smooth across its
jumps.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxinfer.dynamics.operations import bind, evaluate
from jaxinfer.dynamics.system import System

_SIDES = {"gt": 1, "ge": 1, "lt": 0, "le": 0}  # The mode in which each is true.
_ROUNDINGS = {"floor", "ceil", "round", "convert_element_type"}
_DIVISIONS = {"rem", "remainder", "floor_divide"}
# Of JAX's own compound functions, the others are continuous.
_JUMPING = {"heaviside", "round", "trunc", "fmod", "divmod", "_piecewise", "piecewise", "sign"}


@jax.tree_util.register_static
class Roundings(tuple[bool, ...]):
    """Which switches are roundings."""


class Switched(NamedTuple):
    rate: jax.Array
    levels: jax.Array
    modes: jax.Array
    rounding: Roundings


@jax.jit
def switched(system: System, t: Any, x: jax.Array, modes: Any = None, held: Any = None) -> Switched:
    """A frozen flow's field in these `modes`. Any that are not `held` are those that it is in."""
    moving = {id(t): t, id(x): x}  # The values are kept, so that their ids stay theirs.
    locked: dict[int, Any] = {}
    levels, found, rounding = [x[:0]], [x[:0]], list[bool]()

    def mode_of(level: jax.Array, rounds: bool) -> jax.Array:
        flat, place = jnp.ravel(level).astype(x.dtype), len(rounding)
        mode = jnp.floor(flat) if rounds else (flat > 0).astype(x.dtype)
        if modes is not None:
            span = slice(place, place + flat.size)
            mode = modes[span] if held is None else jnp.where(held[span], modes[span], mode)
        levels.append(flat), found.append(mode), rounding.extend([rounds] * flat.size)  # type: ignore[func-returns-value]
        return jax.lax.stop_gradient(mode).reshape(level.shape).astype(level.dtype)

    def apply(equation: Any, inputs: list[Any]) -> list[Any]:
        name = (
            equation.params["name"] if equation.primitive.name == "jit" else equation.primitive.name
        )
        moves = any(id(value) in moving for value in inputs)
        if equation.primitive.name == "jit" and name in _JUMPING:
            return evaluate(equation.params["jaxpr"], inputs, apply)
        if moves and (output := _held(name, equation, inputs, mode_of)) is not None:
            outputs, moves = [output], name in ("rem", "remainder")
            locked[id(output)] = output
        else:
            outputs = bind(equation, inputs)
            if name == "_where" and id(inputs[0]) in locked and outputs[0].dtype.kind == "f":
                # A step goes a little past a jump, and so maybe past the end of a branch's domain.
                (other,) = bind(equation, [~inputs[0], *inputs[1:]])
                outputs = [jnp.where(jnp.isnan(outputs[0]), other, outputs[0])]
            if (
                outputs
                and outputs[0].dtype == bool
                and any(id(value) in locked for value in inputs)
            ):
                locked[id(outputs[0])] = outputs[0]
        moving.update(
            {
                id(value): value
                for value in outputs
                if moves and jnp.issubdtype(value.dtype, jnp.inexact)
            }
        )
        return outputs

    (rate,) = evaluate(jax.make_jaxpr(system.rule)(t, x), [t, x], apply)
    return Switched(rate, jnp.concatenate(levels), jnp.concatenate(found), Roundings(rounding))


def _held(name: str, equation: Any, inputs: list[Any], mode_of: Any) -> Any:
    """The output of an operation that is a switch, or None."""
    dtype: Any = equation.outvars[0].aval.dtype if equation.outvars else None
    if not all(jnp.issubdtype(v.aval.dtype, jnp.floating) for v in equation.invars[:1]):
        return None
    if name in _SIDES:
        return mode_of(inputs[0] - inputs[1], False) == _SIDES[name]
    if name == "sign":
        return 2 * mode_of(inputs[0], False) - 1
    if name in _DIVISIONS:
        a, b = jnp.broadcast_arrays(*(jnp.asarray(value, dtype) for value in inputs))
        whole = mode_of(a / b, True)
        whole = jnp.where(whole < 0, whole + 1, whole) if name == "rem" else whole
        return whole if name == "floor_divide" else a - b * whole
    if name not in _ROUNDINGS or (name == "convert_element_type" and dtype.kind not in "iu"):
        return None
    whole = mode_of(inputs[0] + 0.5 * (name == "round"), True)
    if name == "convert_element_type":  # It rounds towards zero.
        return jnp.where(whole < 0, whole + 1, whole).astype(dtype)
    return whole + float(name == "ceil")
