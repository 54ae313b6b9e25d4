"""A user's function as what it computes now: a trace that compares by content, and its arrays.

A Python function may read globals, attributes and arrays that change between two calls, so nothing
is ever cached under the function itself. Each verb traces it anew, unless its seal shows that
nothing has changed, and compiled code is found by that trace.
"""

import functools
import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeVar, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal, Var, jaxprs_in_params
from jaxtyping import Array, ArrayLike, PyTree

from jaxinfer.dynamics.arrays import Either
from jaxinfer.dynamics.conversions import forget_conversions
from jaxinfer.dynamics.lookups import lookups, unless_outside
from jaxinfer.dynamics.mistakes import explained
from jaxinfer.dynamics.operations import Atom, evaluate_tamely, is_jax, opened, operations
from jaxinfer.dynamics.reals import has_complex, in_pairs

Made = TypeVar("Made")

_CUSTOM = ("custom_jvp_call", "custom_vjp_call")
# While this is set, users' functions are evaluated in a form that suits a fused kernel.
for_kernel = jax.make_user_context(False)
_occasion, _occasions = jax.make_user_context(), itertools.count()


def afresh() -> AbstractContextManager[object]:
    """Within this, JAX takes nothing from its caches, which are keyed on function objects."""
    return _occasion(next(_occasions))


class Code:
    """A trace without its floating-point arrays. Two are equal if they compute the same.

    Attributes:
        result: The shapes and types of what it returns.
    """

    def __init__(
        self, closed: ClosedJaxpr, result: PyTree[jax.ShapeDtypeStruct], rules: ClosedJaxpr | None
    ) -> None:
        self._jaxpr = _constants_as_inputs(closed)
        self.result, self._tree = result, jax.tree.structure(result)
        # Indices and masks are part of the equations: a kernel has to know them.
        self._fixed = [None if _is_variable(a) else np.array(a) for a in closed.consts]
        # Each operation of a trace is evaluated on the mesh of devices that it was traced on.
        mesh = jax.sharding.get_abstract_mesh()
        self._key = _content((self._jaxpr, self._fixed, self._tree, rules)), mesh
        self._hash = hash(self._key)
        # Only a map's functions take an integer first. A flow's steps may pass a table's end.
        counted = any(jnp.issubdtype(aval.dtype, jnp.integer) for aval in closed.in_avals[:1])
        self._lookups = lookups(self._jaxpr, len(closed.consts)) if counted else []

    def numbers(self) -> Hashable:
        """Those that are written into it, in a form that compares by value."""
        return _content([self._fixed, list(_literals(self._jaxpr))])

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Code) and self._hash == other._hash and self._key == other._key

    def __call__(self, constants: Sequence[Either], *arguments: Any) -> Any:
        jaxpr, given = self._jaxpr, iter(constants)
        values = [next(given) if a is None else a for a in self._fixed] + jax.tree.leaves(arguments)
        typed = [_as(v, a) for v, a in zip(jaxpr.invars, values, strict=True)]
        if for_kernel.value and has_complex(jaxpr):
            closed = jax.make_jaxpr(lambda: in_pairs(jaxpr, typed))()
            outputs = evaluate_tamely(_constants_as_inputs(closed), closed.consts)
        else:
            outputs = evaluate_tamely(jaxpr, typed, spell_zeros=for_kernel.value)
        if self._lookups:
            outputs = unless_outside(jaxpr, self._lookups, typed, outputs)
        return self._tree.unflatten(outputs)


class Traced(eqx.Module):
    """A function at the time of its trace. The arrays that it closes over are its leaves."""

    code: Code = eqx.field(static=True)
    constants: tuple[Either, ...]

    def __call__(self, *arguments: Any) -> Any:
        return self.code(self.constants, *arguments)


def first_equal(made: Made) -> Made:
    """The earliest trace, model or program like this one, for the sake of what it has cached.

    Evaluated eagerly, a fresh trace would compile each of JAX's own functions in it again.
    """
    return cast(Made, _remembered(made))


_remembered = functools.lru_cache(maxsize=768, typed=True)(lambda made: made)


@functools.lru_cache(maxsize=256)
def _earlier(*key: Hashable) -> list[Traced]:
    return []


def traced(
    function: Callable[..., Any], *examples: PyTree[Either], seal: Hashable = None
) -> Traced:
    """What `function` computes now, for arguments with the shapes and types of `examples`.

    Functions with the same `seal` share a trace, as long as JAX's settings are the same.
    """
    blank = jax.tree.map(lambda a: jax.ShapeDtypeStruct(np.shape(a), a.dtype), examples)
    if seal is not None:
        settings = repr(jax.config.values), jax.sharding.get_abstract_mesh()
        if not (known := _earlier(seal, *settings, *jax.tree.leaves(blank))):
            known.append(traced(function, *examples))
        return known[0]

    def trace() -> tuple[ClosedJaxpr, PyTree[jax.ShapeDtypeStruct], ClosedJaxpr | None]:
        # `jit`, `cond` and their like remember the first trace of a user's helper, and one that
        # was inlined leaves no sign of that.
        with explained(), afresh():
            closed, result = jax.make_jaxpr(lambda *a: function(*a), return_shape=True)(*blank)
            return closed, result, _derivative(closed) if _custom_rules(closed.jaxpr) else None

    closed, result, rules = trace()
    if forget_conversions(closed):
        closed, result, rules = trace()
        forget_conversions(closed)
    constants = tuple(_kept(a) for a in closed.consts if _is_variable(a))
    return Traced(first_equal(Code(closed, result, rules)), constants)


def _literals(jaxpr: Jaxpr) -> Iterator[ArrayLike]:
    for equation in jaxpr.eqns:
        yield from (v.val for v in equation.invars if isinstance(v, Literal))
        for inner in jaxprs_in_params(equation.params):
            yield from _literals(inner)


def _constants_as_inputs(closed: ClosedJaxpr) -> Jaxpr:
    """In newer JAX a jaxpr holds its constants' values, unless they are made plain inputs."""
    inputs = [*closed.jaxpr.constvars, *closed.jaxpr.invars]
    return closed.jaxpr.replace(constvars=[], invars=inputs)


def _as(variable: Atom, value: ArrayLike) -> Either:
    dtype = variable.aval.dtype
    if isinstance(value, np.ndarray) and dtype.kind == "c":
        return value.astype(dtype)
    return value if jnp.issubdtype(dtype, jax.dtypes.prng_key) else jnp.asarray(value, dtype)


def _is_variable(constant: Either) -> bool:
    """Complex arrays count as part of the equations, since parameters are real."""
    exact = any(
        jnp.issubdtype(constant.dtype, kind) for kind in (jnp.integer, bool, jnp.complexfloating)
    )
    return isinstance(constant, jax.core.Tracer) or not exact


def _kept(constant: Either) -> Either:
    """A copy, since the user may go on to change a NumPy array in place."""
    key = jnp.issubdtype(constant.dtype, jax.dtypes.prng_key)
    return constant if key or isinstance(constant, jax.core.Tracer) else np.array(constant)


def _custom_rules(jaxpr: Jaxpr) -> set[str]:
    """The kinds of operation, at any depth, whose derivative the user has defined."""
    custom = (e for e in operations(jaxpr) if e.primitive.name in _CUSTOM)
    return {e.primitive.name for e in custom if not all(map(is_jax, jaxprs_in_params(e.params)))}


def _derivative(closed: ClosedJaxpr) -> ClosedJaxpr:
    """The trace of a derivative, which shows the user's own rules for it."""

    def function(*values: Array) -> list[Array]:
        count = len(closed.consts)
        return jax.core.eval_jaxpr(closed.jaxpr, values[:count], *values[count:])

    def derivative(*values: Array) -> PyTree[Array]:
        if "custom_vjp_call" in _custom_rules(closed.jaxpr):
            outputs, pull = eqx.filter_vjp(function, *values)
            return pull(eqx.filter(outputs, eqx.is_inexact_array))
        return eqx.filter_jvp(function, values, eqx.filter(values, eqx.is_inexact_array))

    avals = [variable.aval for variable in (*closed.jaxpr.constvars, *closed.jaxpr.invars)]
    return jax.make_jaxpr(derivative)(*(jax.ShapeDtypeStruct(a.shape, a.dtype) for a in avals))


def _content(value: object) -> Hashable:
    """Something hashable that is equal only for equal values. Names of functions are left out."""
    if isinstance(value, Jaxpr | ClosedJaxpr):
        jaxpr, constants = opened(value)
        return _equations(jaxpr), _content(constants)
    if isinstance(value, tuple | list):
        return tuple(map(_content, value))
    if isinstance(value, dict):
        return _content(list(value.items()))
    if isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
        return _content(jax.random.key_data(value))
    if isinstance(value, float) or hasattr(value, "__array__"):
        array = np.asarray(value)
        return array.dtype, array.shape, array.tobytes()
    return object() if type(value).__hash__ is None else value


def _equations(jaxpr: Jaxpr) -> Hashable:
    numbers: dict[Var, int] = {}

    def read(variable: Atom) -> Hashable:
        if isinstance(variable, Literal):
            return _content(np.asarray(variable.val, variable.aval.dtype))
        if variable not in numbers:
            numbers[variable] = len(numbers)
            return getattr(variable.aval, "shape", None), getattr(variable.aval, "dtype", None)
        return numbers[variable]

    lines: list[Hashable] = [tuple(map(read, [*jaxpr.constvars, *jaxpr.invars]))]
    for equation in jaxpr.eqns:
        # A custom rule is a new closure in every trace. `_derivative` stands for it.
        custom = equation.primitive.name in _CUSTOM
        names = ["call_jaxpr"] if custom else sorted(equation.params.keys() - {"name"})
        params = tuple((name, _content(equation.params[name])) for name in names)
        variables = tuple(map(read, [*equation.invars, *equation.outvars]))
        lines.append((equation.primitive, params, variables))
    return *lines, tuple(map(read, jaxpr.outvars))
