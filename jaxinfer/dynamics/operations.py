"""The operations in a trace: a walk through them, and an evaluation whose derivative is finite."""

import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var, jaxprs_in_params
from jaxtyping import Array

from jaxinfer.dynamics.precision import shards_of, varying_alike

Trace: TypeAlias = Jaxpr | ClosedJaxpr
Atom: TypeAlias = Var | Literal  # An operand or a result of an operation.
Apply = Callable[[JaxprEqn, list[Array]], list[Array]]

# The operations that only wrap a function, such as one with a derivative of its own.
CALLS = {"jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "custom_vmap_call"}
CALLS |= {"checkpoint", "remat2"}
_EXPLOSIVE = {"exp", "exp2", "expm1", "sinh", "cosh"}


def opened(trace: Trace) -> tuple[Jaxpr, Sequence[Array]]:
    """Its operations, and the values of its constants if it holds any."""
    jaxpr: Jaxpr = getattr(trace, "jaxpr", trace)
    return jaxpr, getattr(trace, "consts", ())


def callee(equation: JaxprEqn) -> Trace:
    """The trace that one of the `CALLS` wraps."""
    return next(equation.params[k] for k in ("call_jaxpr", "call", "jaxpr") if k in equation.params)


def operations(jaxpr: Jaxpr) -> Iterator[JaxprEqn]:
    """At any depth."""
    for equation in jaxpr.eqns:
        yield equation
        for inner in jaxprs_in_params(equation.params):
            yield from operations(inner)


def is_jax(jaxpr: Jaxpr) -> bool:
    """Whether it is the trace of one of JAX's own functions."""
    return str(jaxpr.debug_info.func_filename).startswith(str(Path(jax.__file__).parent))


def bind(equation: JaxprEqn, inputs: list[Array]) -> list[Array]:
    """The outputs of one operation."""
    return (_bound if _typed_for(equation.invars, inputs) else _retyped)(equation, inputs)


def _bound(equation: JaxprEqn, inputs: list[Array]) -> list[Array]:
    with equation.ctx.manager:
        outputs = equation.primitive.bind(
            *inputs, **equation.primitive.get_bind_params(equation.params)
        )
    return outputs if equation.primitive.multiple_results else [outputs]


def _typed_for(variables: Sequence[Atom], inputs: Sequence[Array]) -> bool:
    """Whether these inputs are sharded as they were in the trace, as far as that is known."""
    if jax.sharding.get_abstract_mesh().explicit_axes:
        return False
    return all(shards_of(a) == shards_of(b) for a, b in zip(variables, inputs, strict=True))


def _retyped(equation: JaxprEqn, inputs: list[Array]) -> list[Array]:
    """The outputs for inputs that are sharded otherwise. All operands must be sharded alike."""
    name, inputs = equation.primitive.name, varying_alike(inputs)
    if name == "pvary":
        return inputs
    if name not in CALLS or name == "custom_vjp_call":
        return _bound(equation, inputs)

    def call(*inputs: Array) -> list[Array]:
        return varying_alike(evaluate(callee(equation), inputs, bind), inputs)

    def rule(*both: Sequence[Array]) -> tuple[list[Array], list[Array]]:
        blank = jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype), both)
        trace = jax.make_jaxpr(functools.partial(jax.jvp, lambda *a: _bound(equation, [*a])))(
            *blank
        )
        outputs = varying_alike(evaluate(trace, jax.tree.leaves(both), bind), both)
        return outputs[: len(outputs) // 2], outputs[len(outputs) // 2 :]

    if name != "custom_jvp_call":
        return call(*inputs)
    custom = jax.custom_jvp(call)
    custom.defjvp(rule)
    return custom(*inputs)


def evaluate(trace: Trace, arguments: Sequence[Array], apply: Apply) -> list[Array]:
    """The outputs of a trace, each of whose operations is left to `apply`.

    The user's own compiled helpers are entered. JAX's functions count as one operation.
    """
    jaxpr, constants = opened(trace)
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))

    def read(variables: Sequence[Atom]) -> list[Array]:
        return [v.val if isinstance(v, Literal) else known[v] for v in variables]

    for equation in jaxpr.eqns:
        if equation.primitive.name == "jit" and not is_jax(equation.params["jaxpr"].jaxpr):
            outputs = evaluate(equation.params["jaxpr"], read(equation.invars), apply)
        else:
            outputs = apply(equation, read(equation.invars))
        known.update(zip(equation.outvars, outputs, strict=True))
    return read(jaxpr.outvars)


def evaluate_tamely(
    jaxpr: Jaxpr, arguments: Sequence[Array], spell_zeros: bool = False
) -> list[Array]:
    """The outputs, with a derivative that survives an exponential's overflow.

    1 / (1 + exp(−400 x)) is zero where its exponential is infinite, but the chain rule would
    multiply the two. So exponentials and divisors near that limit count as constant.

    A kernel needs `spell_zeros`. It drops every product with a constant zero, which is what makes
    a sparse Jacobian cheap, and would thus lose the NaN of a `0 * y` that the user wrote.
    """
    every = list(operations(jaxpr))
    explosive = any(equation.primitive.name in _EXPLOSIVE for equation in every)
    apply = _tamely if explosive else bind
    if spell_zeros and any(_written_zero(equation) is not None for equation in every):
        return evaluate(jaxpr, arguments, functools.partial(_zeros_spelled, apply))
    if explosive or not _typed_for(jaxpr.invars, arguments):
        return evaluate(jaxpr, arguments, apply)
    return jax.core.eval_jaxpr(jaxpr, [], *arguments)


def _written_zero(equation: JaxprEqn) -> int | None:
    """The place of the real number 0 in `0 * y`, `y * 0` or `0 / y`, if that is the operation."""
    for place in {"mul": (0, 1), "div": (0,)}.get(equation.primitive.name, ()):
        atom = equation.invars[place]
        number = isinstance(atom, Literal) and not atom.aval.shape
        if number and atom.aval.dtype.kind == "f" and atom.val == 0:
            return place
    return None


def _zeros_spelled(apply: Apply, equation: JaxprEqn, inputs: list[Array]) -> list[Array]:
    """A written zero as a choice between 0 and NaN, whose derivative is still a constant zero."""
    if (place := _written_zero(equation)) is None:
        return apply(equation, inputs)
    result, other = equation.outvars[0].aval, inputs[1 - place]
    factor = jnp.reciprocal(other) if equation.primitive.name == "div" else other
    zero, nan = (jnp.full(result.shape, value, result.dtype) for value in (0, jnp.nan))
    return [jax.lax.select(jnp.isfinite(factor), zero, nan)]


def _tamely(equation: JaxprEqn, inputs: list[Array]) -> list[Array]:
    name = equation.primitive.name
    if name == "div" and not isinstance(equation.invars[1], Literal):
        inputs[1] = _held(inputs[1])
    elif name == "integer_pow" and equation.params["y"] < 0:
        inputs[0] = _held(inputs[0])
    outputs = bind(equation, inputs)
    return [_held(outputs[0])] if name in _EXPLOSIVE else outputs


def _held(value: Array) -> Array:
    real = jnp.issubdtype(jnp.result_type(value), jnp.floating)
    return _constant_if_huge(value) if real else value


@jax.custom_jvp
def _constant_if_huge(value: Array) -> Array:
    return value


@_constant_if_huge.defjvp
def _(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (value,), (change,) = primals, tangents
    huge = jnp.abs(value) > float(jnp.finfo(jnp.result_type(value)).max) ** 0.8
    return _constant_if_huge(value), jnp.where(huge, 0, change)
