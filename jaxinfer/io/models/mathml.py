"""SBML's formulas as trees of plain values, and their evaluation by JAX. No text is ever run."""

import functools
import math
import operator
from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax.scipy.special import gamma

TIME = "(time)"
START = "(start) "  # Before a symbol, it stands for that symbol's initial value.
# A function that yields its recursive calls and is sent their results. See `finished`.
Calls = Generator[Any, Any, Any]


class Formula(NamedTuple):
    """An operation on further formulas. A "number" holds its value, and a "name" its symbol."""

    operation: str
    parts: tuple[Any, ...]

    def walk(self) -> Iterator["Formula"]:
        """This formula and its parts, at any depth."""
        waiting = [self]
        while waiting:
            yield (formula := waiting.pop())
            waiting += formula.parts if formula.operation not in ("number", "name") else ()

    def symbols(self) -> set[str]:
        return {part.parts[0] for part in self.walk() if part.operation == "name"}


def finished(call: Calls) -> Any:
    """The result of a recursion that may be deeper than Python's stack, as a long sum is."""
    stack, result = [call], None
    while stack:
        try:
            stack.append(stack[-1].send(result))
            result = None
        except StopIteration as end:
            stack.pop()
            result = end.value
    return result


def each(calls: Iterator[Calls]) -> Calls:
    results = []
    for call in calls:
        results.append((yield call))
    return results


def number(value: float) -> Formula:
    return Formula("number", (float(value),))


def rate_of(symbol: str) -> str:
    return f"(rate of {symbol})"


def as_real(value: Any) -> Any:
    return jnp.asarray(value).astype(float)


def _true(value: Any) -> Any:
    return value if jnp.result_type(value).kind == "b" else jnp.asarray(value) != 0


def _chain(compare: Any) -> Any:
    return lambda *a: functools.reduce(operator.and_, map(compare, a, a[1:]), True)


def _piecewise(*parts: Any) -> Any:
    result = as_real(parts[-1] if len(parts) % 2 else jnp.nan)
    for value, condition in reversed(list(zip(parts[::2], parts[1::2], strict=False))):
        result = jnp.where(_true(condition), as_real(value), result)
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
    "plus": lambda *a: functools.reduce(operator.add, a) if a else 0,
    "times": lambda *a: functools.reduce(operator.mul, a) if a else 1,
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
    return finished(_parse(sbml, node, names, functions))


def _parse(
    sbml: Any, node: Any, names: Mapping[str, Formula], functions: Mapping[str, Any]
) -> Calls:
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
    children = map(node.getChild, range(node.getNumChildren()))
    parts = yield each(_parse(sbml, child, names, functions) for child in children)
    if node.getType() == sbml.AST_FUNCTION:
        if (function := functions.get(node.getName())) is None:
            raise ValueError(f"the function {node.getName()!r} is not defined, or calls itself")
        arguments = [function.getArgument(i).getName() for i in range(function.getNumArguments())]
        others = {name: other for name, other in functions.items() if name != node.getName()}
        given = dict(zip(arguments, parts, strict=True))
        return (yield _parse(sbml, function.getBody(), given, others))
    if node.getType() == sbml.AST_FUNCTION_RATE_OF and parts[0].operation == "name":
        return Formula("name", (rate_of(parts[0].parts[0]),))
    operation = _SIGNS[node.getCharacter()] if node.isOperator() else node.getName()
    operation = "delay" if node.getType() == sbml.AST_FUNCTION_DELAY else operation
    if operation not in (*_ARITHMETIC, *_LOGIC, "piecewise"):
        raise ValueError(f"the function {operation} is not supported")
    if operation == "plus" and parts and parts[0].operation == "plus":  # libSBML nests a long sum.
        parts = [*parts[0].parts, *parts[1:]]
    return Formula(operation, tuple(parts))


def substituted(formula: Formula, names: Mapping[str, Formula]) -> Formula:
    """With other formulas in place of these `names`."""

    def inside(formula: Formula) -> Calls:
        if formula.operation in ("number", "name"):
            return names.get(formula.parts[0], formula)
        return Formula(formula.operation, tuple((yield each(map(inside, formula.parts)))))

    return finished(inside(formula))


def whole_power(formula: Formula) -> int | None:
    """The exponent of a power, if it is written as a whole number."""
    if formula.operation != "power" or (exponent := formula.parts[1]).operation != "number":
        return None
    return int(exponent.parts[0]) if exponent.parts[0].is_integer() else None


def applied(formula: Formula, values: Sequence[Any]) -> Any:
    """The result of a formula's operation on these values of its parts."""
    if (exponent := whole_power(formula)) is not None:
        return as_real(values[0]) ** exponent  # Faster, and smooth at zero.
    if (operation := formula.operation) == "times":  # Most reactions make one of each product.
        values = [value for value in values if not (isinstance(value, float) and value == 1)]
    if operation in _ARITHMETIC:
        return _ARITHMETIC[operation](*map(as_real, values))
    if operation == "piecewise":
        return _piecewise(*values)
    return _LOGIC[operation](*map(_true, values))


class Values:
    """Evaluates formulas whose symbols are `known`, or follow from those by their `formulas`."""

    def __init__(self, known: Mapping[str, Any], formulas: Mapping[str, Formula]) -> None:
        self._known, self._unused = dict(known), dict(formulas)

    def real(self, formula: Formula) -> Any:
        return as_real(finished(self._value(formula)))

    def true(self, formula: Formula) -> Any:
        return _true(finished(self._value(formula)))

    def vector(self, formulas: Sequence[Formula]) -> Any:
        return jnp.stack(list(map(self.real, formulas)))

    def _value(self, formula: Formula) -> Calls:
        """A number, or a truth value."""
        operation, parts = formula
        if operation == "number":
            return parts[0]
        if operation == "name":
            if (symbol := parts[0]) not in self._known:
                if symbol not in self._unused:
                    name = symbol.removeprefix(START)
                    raise ValueError(f"{name!r} has no value, or is defined by itself")
                self._known[symbol] = as_real((yield self._value(self._unused.pop(symbol))))
            return self._known[symbol]
        return applied(formula, (yield each(map(self._value, parts))))


def check_trigger(trigger: Formula, formulas: Mapping[str, Formula], drifting: set[str]) -> None:
    """Raise if it tests a number that drifts for equality, which would hold for no time.

    The symbols that are `drifting` change between events, and so may those with `formulas`.
    """
    known = dict.fromkeys(drifting, True)

    def drifts(formula: Formula) -> Calls:
        operation, parts = formula
        if operation in ("number", "name"):
            if (symbol := parts[0]) in formulas and symbol not in known:
                known[symbol] = False
                known[symbol] = yield drifts(formulas[symbol])
            return known.get(symbol, False)
        moves = yield each(map(drifts, parts))
        tested = moves[1::2] if operation == "piecewise" else moves
        if operation in ("eq", "neq", "piecewise", *_LOGIC) and any(tested):
            raise ValueError(
                "an event's trigger that tests a continuously changing number for equality is not "
                "supported: use >, >=, < or <="
            )
        return any(moves) and operation not in (*_ORDER, "floor", "ceiling", "quotient")

    finished(drifts(Formula("not", (trigger,))))
