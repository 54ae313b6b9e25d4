"""SBML's formulas as trees of plain values, and their evaluation by JAX. No text is ever run."""

import functools
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax.scipy.special import gamma

TIME = "(time)"
Lookup = Callable[[str], Any]


class Formula(NamedTuple):
    """An operation on further formulas. A "number" holds its value, and a "name" its symbol."""

    operation: str
    parts: tuple[Any, ...]

    def symbols(self) -> set[str]:
        if self.operation in ("number", "name"):
            return set(self.parts) if self.operation == "name" else set()
        return set().union(*(part.symbols() for part in self.parts))


def number(value: float) -> Formula:
    return Formula("number", (float(value),))


def rate_of(symbol: str) -> str:
    return f"(rate of {symbol})"


def _real(value: Any) -> Any:
    return jnp.asarray(value).astype(float)


def _true(value: Any) -> Any:
    return value if jnp.result_type(value).kind == "b" else jnp.asarray(value) != 0


def _chain(compare: Any) -> Any:
    return lambda *a: functools.reduce(operator.and_, map(compare, a, a[1:]), True)


def _piecewise(*parts: Any) -> Any:
    result = _real(parts[-1] if len(parts) % 2 else jnp.nan)
    for value, condition in reversed(list(zip(parts[::2], parts[1::2], strict=False))):
        result = jnp.where(_true(condition), _real(value), result)
    return result


_CIRCULAR = {
    "sin": "csc",
    "cos": "sec",
    "tan": "cot",
    "sinh": "csch",
    "cosh": "sech",
    "tanh": "coth",
}
_ORDER = {"gt": operator.gt, "geq": operator.ge, "lt": operator.lt, "leq": operator.le}
_ARITHMETIC: dict[str, Any] = {
    **{name: getattr(jnp, name) for name in ("abs", "exp", "floor", *_CIRCULAR)},
    **{f"arc{name}": getattr(jnp, f"arc{name}") for name in _CIRCULAR},
    **{inverse: lambda a, f=name: 1 / getattr(jnp, f)(a) for name, inverse in _CIRCULAR.items()},
    **{
        f"arc{i}": lambda a, f=name: getattr(jnp, f"arc{f}")(1 / a) for name, i in _CIRCULAR.items()
    },
    **{
        name: _chain(compare)
        for name, compare in (_ORDER | {"eq": operator.eq, "neq": operator.ne}).items()
    },
    "plus": lambda *a: sum(a),
    "times": lambda *a: math.prod(a),
    "minus": lambda a, b=None: -a if b is None else a - b,
    "divide": operator.truediv,
    "power": operator.pow,
    "root": lambda degree, a: a ** (1 / degree),
    "ln": jnp.log,
    "log": lambda base, a: jnp.log(a) / jnp.log(base),
    "ceiling": jnp.ceil,
    "factorial": lambda a: gamma(a + 1),
    "max": lambda *a: functools.reduce(jnp.maximum, a),
    "min": lambda *a: functools.reduce(jnp.minimum, a),
    "rem": jnp.fmod,
    "quotient": lambda a, b: jnp.trunc(a / b),
}
_LOGIC: dict[str, Any] = {
    "and": lambda *a: functools.reduce(jnp.logical_and, a, True),
    "or": lambda *a: functools.reduce(jnp.logical_or, a, False),
    "xor": lambda *a: functools.reduce(jnp.logical_xor, a, False),
    "not": jnp.logical_not,
    "implies": lambda a, b: jnp.logical_or(jnp.logical_not(a), b),
}
_SIGNS = {"+": "plus", "-": "minus", "*": "times", "/": "divide", "^": "power"}


def parse(
    sbml: Any, node: Any, names: Mapping[str, Formula], functions: Mapping[str, Any]
) -> Formula:
    """A node of libSBML's, with some `names` replaced and the model's `functions` written out."""
    if node is None:
        raise ValueError("a formula is missing")
    if node.getType() == sbml.AST_NAME_TIME:
        return Formula("name", (TIME,))
    if node.getType() == sbml.AST_NAME:
        return names.get(node.getName(), Formula("name", (node.getName(),)))
    if node.getType() in (sbml.AST_CONSTANT_PI, sbml.AST_CONSTANT_E):
        return number(math.pi if node.getType() == sbml.AST_CONSTANT_PI else math.e)
    if node.isNumber() or node.isConstant():
        return number(node.getValue())
    parts = [parse(sbml, node.getChild(i), names, functions) for i in range(node.getNumChildren())]
    if node.getType() == sbml.AST_FUNCTION:
        if (function := functions.get(node.getName())) is None:
            raise ValueError(f"the function {node.getName()!r} is not defined, or calls itself")
        arguments = [function.getArgument(i).getName() for i in range(function.getNumArguments())]
        others = {name: other for name, other in functions.items() if name != node.getName()}
        return parse(sbml, function.getBody(), dict(zip(arguments, parts, strict=True)), others)
    if node.getType() == sbml.AST_FUNCTION_RATE_OF and parts[0].operation == "name":
        return Formula("name", (rate_of(parts[0].parts[0]),))
    operation = _SIGNS[node.getCharacter()] if node.isOperator() else node.getName()
    operation = "delay" if node.getType() == sbml.AST_FUNCTION_DELAY else operation
    if operation not in (*_ARITHMETIC, *_LOGIC, "piecewise"):
        raise ValueError(f"the function {operation} is not supported")
    return Formula(operation, tuple(parts))


def value(formula: Formula, lookup: Lookup) -> Any:
    """A number, or a truth value."""
    operation, parts = formula
    if operation in ("number", "name"):
        return lookup(parts[0]) if operation == "name" else parts[0]
    if operation == "power" and parts[1].operation == "number" and parts[1].parts[0].is_integer():
        return real(parts[0], lookup) ** int(parts[1].parts[0])  # Faster, and smooth at zero.
    if operation in _ARITHMETIC:
        return _ARITHMETIC[operation](*(real(part, lookup) for part in parts))
    values = [value(part, lookup) for part in parts]
    return (
        _piecewise(*values) if operation == "piecewise" else _LOGIC[operation](*map(_true, values))
    )


def real(formula: Formula, lookup: Lookup) -> Any:
    return _real(value(formula, lookup))


def margin(condition: Formula, lookup: Lookup) -> Any:
    """A continuous number that is positive where a condition holds."""
    operation, parts = condition
    if not condition.symbols():
        return 2 * _real(_true(value(condition, lookup))) - 1
    if operation in _ORDER:
        sides = [real(part, lookup) * (1 if operation[0] == "g" else -1) for part in parts]
        return _ARITHMETIC["min"](*map(operator.sub, sides, sides[1:]))
    if operation == "xor" and len(parts) == 2:
        return -margin(parts[0], lookup) * margin(parts[1], lookup)
    if operation not in ("and", "or", "not"):
        raise ValueError(
            f"an event's trigger with {operation} is not supported: use >, <, and, or, not"
        )
    margins = [margin(part, lookup) for part in parts]
    return (
        -margins[0]
        if operation == "not"
        else _ARITHMETIC["min" if operation == "and" else "max"](*margins)
    )
