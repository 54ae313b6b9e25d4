"""The operations in a trace: a walk through them, and an evaluation whose derivative is finite."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Jaxpr, JaxprEqn, Literal, jaxprs_in_params

Apply = Callable[[JaxprEqn, list[Any]], list[Any]]

_EXPLOSIVE = {"exp", "exp2", "expm1", "sinh", "cosh"}


def operations(jaxpr: Jaxpr) -> Iterator[JaxprEqn]:
    """At any depth."""
    for equation in jaxpr.eqns:
        yield equation
        for inner in jaxprs_in_params(equation.params):
            yield from operations(inner)


def is_jax(jaxpr: Jaxpr) -> bool:
    """Whether it is the trace of one of JAX's own functions."""
    return str(jaxpr.debug_info.func_filename).startswith(str(Path(jax.__file__).parent))


def bind(equation: JaxprEqn, inputs: list[Any]) -> list[Any]:
    """The outputs of one operation."""
    with equation.ctx.manager:
        outputs = equation.primitive.bind(
            *inputs, **equation.primitive.get_bind_params(equation.params)
        )
    return outputs if equation.primitive.multiple_results else [outputs]


def evaluate(closed: Any, arguments: Sequence[Any], apply: Apply) -> list[Any]:
    """The outputs of a trace, each of whose operations is left to `apply`.

    The user's own compiled helpers are entered. JAX's functions count as one operation.
    """
    jaxpr = getattr(closed, "jaxpr", closed)
    variables, values = (
        [*jaxpr.constvars, *jaxpr.invars],
        [*getattr(closed, "consts", ()), *arguments],
    )
    known = dict(zip(variables, values, strict=True))

    def read(variables: Sequence[Any]) -> list[Any]:
        return [v.val if isinstance(v, Literal) else known[v] for v in variables]

    for equation in jaxpr.eqns:
        if equation.primitive.name == "jit" and not is_jax(equation.params["jaxpr"].jaxpr):
            outputs = evaluate(equation.params["jaxpr"], read(equation.invars), apply)
        else:
            outputs = apply(equation, read(equation.invars))
        known.update(zip(equation.outvars, outputs, strict=True))
    return read(jaxpr.outvars)


def evaluate_tamely(jaxpr: Jaxpr, arguments: Sequence[Any]) -> list[Any]:
    """The outputs, with a derivative that survives an exponential's overflow.

    1 / (1 + exp(−400 x)) is zero where its exponential is infinite, but the chain rule would
    multiply the two. So exponentials and divisors near that limit count as constant.
    """
    if not any(equation.primitive.name in _EXPLOSIVE for equation in operations(jaxpr)):
        return jax.core.eval_jaxpr(jaxpr, [], *arguments)
    return evaluate(jaxpr, arguments, _tamely)


def _tamely(equation: JaxprEqn, inputs: list[Any]) -> list[Any]:
    name = equation.primitive.name
    if name == "div" and not isinstance(equation.invars[1], Literal):
        inputs[1] = _held(inputs[1])
    elif name == "integer_pow" and equation.params["y"] < 0:
        inputs[0] = _held(inputs[0])
    outputs = bind(equation, inputs)
    return [_held(outputs[0])] if name in _EXPLOSIVE else outputs


def _held(value: Any) -> Any:
    return (
        _constant_if_huge(value) if jnp.issubdtype(jnp.result_type(value), jnp.floating) else value
    )


@jax.custom_jvp
def _constant_if_huge(value: Any) -> Any:
    return value


@_constant_if_huge.defjvp
def _(primals: Any, tangents: Any) -> Any:
    (value,), (change,) = primals, tangents
    huge = jnp.abs(value) > float(jnp.finfo(jnp.result_type(value)).max) ** 0.8
    return _constant_if_huge(value), jnp.where(huge, 0, change)
