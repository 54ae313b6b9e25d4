"""PEtab's formulas, which are text, as the trees of `mathml`. No text is ever run."""

import re
from collections.abc import Callable

from jaxinfer.io.models.mathml import TIME, Formula, number

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_NAME = r"[A-Za-z_]\w*"
_TOKEN = re.compile(rf"{_NUMBER}|{_NAME}|\*\*|&&|\|\||[<>=!]=|\S", re.ASCII)
# From the weakest to the strongest. Signs and powers bind more strongly still.
_OPERATORS = [
    {"&&": "and", "||": "or"},
    {"<": "lt", "<=": "leq", ">": "gt", ">=": "geq", "==": "eq", "!=": "neq"},
    {"+": "plus", "-": "minus"},
    {"*": "times", "/": "divide"},
]
_WORDS = {"time": Formula("name", (TIME,)), "true": number(1), "false": number(0)}
_CIRCULAR = [
    f"{inverse}{name}{hyperbolic}"
    for inverse in ("", "arc")
    for name in ("sin", "cos", "tan", "sec", "csc", "cot")
    for hyperbolic in ("", "h")
]


def _of(operation: str) -> Callable[..., Formula]:
    return lambda *parts: Formula(operation, parts)


# By their names and how many arguments they take.
_FUNCTIONS: dict[tuple[str, int], Callable[..., Formula]] = {
    **{(name, 1): _of(name) for name in ("abs", "exp", "ln", *_CIRCULAR)},
    ("min", 2): _of("min"),
    ("max", 2): _of("max"),
    ("pow", 2): _of("power"),
    ("log", 1): _of("ln"),
    ("log", 2): lambda a, base: Formula("log", (base, a)),
    ("log2", 1): lambda a: Formula("log", (number(2), a)),
    ("log10", 1): lambda a: Formula("log", (number(10), a)),
    ("sqrt", 1): lambda a: Formula("root", (number(2), a)),
    ("sign", 1): lambda a: _of("minus")(_of("gt")(a, number(0)), _of("lt")(a, number(0))),
}


def parse(text: str) -> Formula:
    """The formula in a cell of the table of observables."""
    parser = _Parser(text)
    try:
        formula = parser.operation()
        parser.expect("")
    except ValueError as error:
        raise ValueError(f"in the formula {text!r}, {error}") from None
    except RecursionError:
        raise ValueError(f"the formula {text[:40]!r}... is nested too deeply") from None
    return formula


class _Parser:
    """Each method takes one part of the grammar from the tokens. The last token is empty."""

    def __init__(self, text: str) -> None:
        self.waiting = ["", *reversed(_TOKEN.findall(text))]

    def take(self, *tokens: str) -> str | None:
        return self.waiting.pop() if self.waiting[-1] in tokens else None

    def expect(self, token: str) -> None:
        if self.take(token) is None:
            raise self.unexpected()

    def unexpected(self) -> ValueError:
        token = self.waiting[-1]
        return ValueError(f"{token!r} is out of place" if token else "the end is missing")

    def operation(self, level: int = 0) -> Formula:
        if level == len(_OPERATORS):
            return self.factor()
        formula = self.operation(level + 1)
        while sign := self.take(*_OPERATORS[level]):
            formula = Formula(_OPERATORS[level][sign], (formula, self.operation(level + 1)))
        return formula

    def factor(self) -> Formula:
        if sign := self.take("+", "-", "!"):
            return Formula({"+": "plus", "-": "minus", "!": "not"}[sign], (self.factor(),))
        base = self.atom()
        return Formula("power", (base, self.factor())) if self.take("^", "**") else base

    def atom(self) -> Formula:
        if self.take("("):
            formula = self.operation()
            self.expect(")")
            return formula
        if re.fullmatch(_NUMBER, self.waiting[-1], re.ASCII):
            return number(float(self.waiting.pop()))
        if not re.fullmatch(_NAME, self.waiting[-1], re.ASCII):
            raise self.unexpected()
        name = self.waiting.pop()
        return self.call(name) if self.take("(") else _WORDS.get(name, Formula("name", (name,)))

    def call(self, name: str) -> Formula:
        parts = [self.operation()]
        while self.take(","):
            parts.append(self.operation())
        self.expect(")")
        if name == "piecewise" and len(parts) % 2:
            return Formula(name, tuple(parts))
        if (name, len(parts)) not in _FUNCTIONS:
            arguments = f"{len(parts)} argument" + "s" * (len(parts) > 1)
            raise ValueError(f"a function {name} with {arguments} is not supported")
        return _FUNCTIONS[name, len(parts)](*parts)
