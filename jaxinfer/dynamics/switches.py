"""The jumps in a field, found in its trace, and the field with each of them held on one side.

A comparison, a sign or a rounding of a number that moves with the time or the state is a *switch*.
That number is its *level*, and its *mode* says where the level is: 0 below zero and 1 above, or
for a rounding the whole number below it. With its modes held, a field is smooth across its
jumps.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxprs_in_params

from jaxinfer.dynamics.operations import bind, evaluate, operations
from jaxinfer.dynamics.system import System

_SIDES = {"gt": 1, "ge": 1, "lt": 0, "le": 0}  # The mode in which each is true.
_ROUNDINGS = {"floor", "ceil", "round", "convert_element_type"}
_MOST_TURNS = 256  # Of a loop whose switches are looked for.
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
        if moves and name in _BODIES and _holds_switch(equation):
            outputs = _BODIES[name](
                equation, inputs, functools.partial(evaluate, apply=apply), moving
            )
        elif moves and (output := _held(name, equation, inputs, mode_of)) is not None:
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


def _holds_switch(equation: Any) -> bool:
    """Whether there may be one in the bodies of a branching or a loop."""
    if not 0 < equation.params.get("length", 1) <= _MOST_TURNS:
        return False
    names = {*_SIDES, *_ROUNDINGS - {"convert_element_type"}, *_DIVISIONS, "sign"}
    inner = (e for body in jaxprs_in_params(equation.params) for e in operations(body))
    return any(e.primitive.name in names and e.invars[0].aval.dtype.kind == "f" for e in inner)


def _branches(equation: Any, inputs: list[Any], enter: Any, _: Any) -> list[Any]:
    """A `cond` whose branches all run, so that each one's switches are found."""
    cases = zip(*(enter(branch, inputs[1:]) for branch in equation.params["branches"]), strict=True)
    return [jax.lax.select_n(inputs[0], *map(jnp.asarray, case)) for case in cases]


def _turns(equation: Any, inputs: list[Any], enter: Any, moving: dict[int, Any]) -> list[Any]:
    """A `scan` turn by turn, since each has switches of its own."""
    body, length = equation.params["jaxpr"], equation.params["length"]
    # Of the last inputs, the body gets one row at a time. Its first outputs are carried.
    whole = sum(a.aval.ndim == b.ndim for a, b in zip(equation.invars, body.in_avals, strict=True))
    kept = sum(a.aval.ndim == b.ndim for a, b in zip(equation.outvars, body.out_avals, strict=True))
    carried, rows = inputs[whole - kept : whole], {}
    for turn in range(length)[:: -1 if equation.params["reverse"] else 1]:
        given = [array[turn] for array in inputs[whole:]]
        moving |= {id(a): a for a, b in zip(given, inputs[whole:], strict=True) if id(b) in moving}
        outputs = enter(body, [*inputs[: whole - kept], *carried, *given])
        carried, rows[turn] = outputs[:kept], outputs[kept:]
    return [*carried, *map(jnp.stack, zip(*map(rows.__getitem__, range(length)), strict=True))]


_BODIES = {"cond": _branches, "scan": _turns}


@jax.jit
def jumps_in_state(system: System) -> jax.Array:
    """Whether a frozen flow's field is discontinuous in the state, at a switch not far from `x0`.

    Newton's method takes some points onto each switch, where the fields on its sides are compared.
    """
    t, x0 = jnp.ones((), system.x0.dtype), system.start()
    rounding, blur = np.array(switched(system, t, x0).rounding), jnp.finfo(x0.dtype).eps ** 0.25

    def probe(place: jax.Array, x: jax.Array) -> jax.Array:
        _, levels, _, _ = switched(system, t, x)
        edge = jnp.where(jnp.asarray(rounding)[place], jnp.round(levels[place]), 0)
        gap = jax.value_and_grad(lambda x: switched(system, t, x).levels[place] - edge)

        def closer(_: Any, x: jax.Array) -> jax.Array:
            height, slope = gap(x)
            return x - height * slope / jnp.sum(slope**2)

        near = jax.lax.fori_loop(0, 12, closer, x)
        # Switches with the same level change together, so the state itself crosses.
        step = blur**3 * (jnp.abs(near) + jnp.abs(x)).max() * jnp.sign(gap(near)[1])
        ahead, behind, far = (system.rule(t, a) for a in (near + step, near - step, x))
        return jnp.any(jnp.abs(ahead - behind) > blur * (jnp.abs(ahead) + jnp.abs(far - ahead)))

    places = np.linspace(0, len(rounding) - 1, min(len(rounding), 16)).astype(np.int32)
    shifts = np.random.default_rng(0).normal(size=(4, x0.size)).astype(x0.dtype)
    starts = x0[None] + shifts * jnp.where(x0 == 0, 1, x0)[None]
    return jax.vmap(jax.vmap(probe, (0, None)), (None, 0))(places, starts).any()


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
