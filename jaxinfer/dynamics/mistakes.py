"""The mistakes of someone who is new to JAX, explained in their terms and at their own line."""

import inspect
import linecache
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from types import CodeType

import jax

_LIBRARIES = {"jax", "jaxlib", "jaxinfer", "equinox", "numpy", "scipy", *sys.stdlib_module_names}
_SYMBOLS = "jaxinfer calls your function with symbols in place of numbers"
_JNP = "(import jax.numpy as jnp)"
_BUILD = f"Build the result in one go, as in `return jnp.array([dx, dy])` {_JNP}."
_PARAMETERS = 'p is the dict that you gave as params, so read a parameter as `p["name"]`.'


@contextmanager
def explained() -> Iterator[None]:
    """Around the tracing of a user's function. Errors of other kinds pass as they are."""
    try:
        yield
    except (TypeError, ValueError, AttributeError) as error:
        trace = error.__traceback__
        stack = zip(traceback.walk_tb(trace), traceback.extract_tb(trace), strict=True)
        own = [(f, at) for (f, _), at in stack if not is_library(f.f_globals.get("__name__"))]
        if not own:
            raise
        frame, at = own[-1]
        advice = _advice(error, _expression(at), at.line or "") or _unpacked(frame.f_locals)
        if not advice:
            raise
        message = f"{advice}\n{_place(at.filename, at.lineno or 0)}"
        raise TypeError(message).with_traceback(trace) from None


def is_library(module: str | None) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES


def _place(file: str, line: int) -> str:
    source = linecache.getline(file, line).strip()
    return f'  File "{file}", line {line}' + f"\n    {source}" * bool(source)


def _expression(frame: traceback.FrameSummary) -> str:
    """The part of its line that failed."""
    line = linecache.getline(frame.filename, frame.lineno or 0).encode()
    end = frame.end_colno if frame.end_lineno == frame.lineno else None
    return line[frame.colno : end].decode(errors="ignore")


def _advice(error: Exception, expression: str, line: str) -> str | None:
    call = re.match(r"([\w.]+)\(", expression)
    module, _, name = (called := call[1] if call else "").rpartition(".")
    needs_number = isinstance(
        error.__cause__ or error, jax.errors.JAXTypeError | jax.errors.JAXIndexError
    )
    if isinstance(error, jax.errors.TracerBoolConversionError):
        if called in ("max", "min"):
            return (
                f"{_SYMBOLS}, which `{name}` cannot compare. Write `jnp.{name}imum(a, b)` {_JNP}."
            )
        return (
            f"{_SYMBOLS}, so `if`, `while`, `and` and `or` cannot test them. Write "
            f"`jnp.where(condition, a, b)`, and join conditions with & or | {_JNP}."
        )
    filling = re.match(r"\w+\[.*\]\s*[-+*/]?=[^=]", line) and not call
    if "immutable" in str(error) or (needs_number and (filling or name.endswith("_like"))):
        return f"{_SYMBOLS}, so it cannot fill an array entry by entry. {_BUILD}"
    if needs_number:
        if called in ("float", "int"):
            return f"{_SYMBOLS}, which `{name}` cannot convert. Leave it out, or use `jnp.floor`."
        if "random" in module:
            return _RANDOM
        if name and hasattr(jax.numpy, name):
            return f"{_SYMBOLS}, which `{called}` cannot take. Write `jnp.{name}` {_JNP}."
        culprit = f"`{called}`" if called else "NumPy, SciPy or math"
        return (
            f"{_SYMBOLS}, which {culprit} cannot take. Compute with jax.numpy or jax.scipy, as in "
            "`jnp.sin`, `jnp.interp` and `jnp.array([dx, dy])`."
        )
    if re.search(r"^xor does not accept|for \^", str(error)):
        return "In Python a power is written `x**2`, and not `x^2`."
    if re.search(r"'dict' object has no attribute|operand.*'dict'", str(error)):
        return _PARAMETERS
    return None


def _unpacked(variables: Mapping[str, object]) -> str | None:
    """`a, b = p` gives the names of the parameters, and not their values."""
    words = {value for value in variables.values() if isinstance(value, str)}
    dicts = [value for value in variables.values() if isinstance(value, dict) and value]
    return _PARAMETERS if any(one.keys() <= words for one in dicts) else None


_RANDOM = (
    "a function of the system draws random numbers. It is traced and not run at each step, so one "
    "draw would be kept for ever. Leave them out, and give the size of the noise as noise=, a "
    "matrix of variables × noise sources. Draw a random constant outside the function."
)


def drawing(functions: list[Callable]) -> ValueError:
    """The error for functions of which one draws random numbers, with the likeliest line."""
    codes = [code for function in functions if (code := _code(function))]
    for code in codes:
        for line in sorted({line for *_, line in code.co_lines() if line}):
            if re.search(r"rand|rng|normal\(", linecache.getline(code.co_filename, line)):
                return ValueError(f"{_RANDOM}\n{_place(code.co_filename, line)}")
    return ValueError(_RANDOM + "".join(map(where, functions[:1])))


def _code(function: Callable) -> CodeType | None:
    function = inspect.unwrap(function)
    return getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)


def where(function: Callable) -> str:
    """The line on which a function is defined, to follow a message."""
    code = _code(function)
    return "\n" + _place(code.co_filename, code.co_firstlineno) if code else ""


def check_arguments(function: Callable, what: str, wanted: tuple[str, ...]) -> None:
    """Raise unless `function` takes the arguments `wanted`, in that order as far as names tell."""
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return
    names = list(signature.parameters)
    try:
        signature.bind(*wanted)
        fits = True
    except TypeError:
        fits = False
    timed = [name.lower() in ("t", "time") for name in names[:3]]
    swapped = any(timed[1:]) and names[0].lower() in ("x", "y", "z", "u", "v", "s", "state")
    if fits and not swapped:
        return
    advice = "The time comes first, unlike in SciPy's odeint. " * swapped
    if len(names) == len(wanted) - 1 == 3:
        advice += "With delays, past[i] is the state at t − delays[i]."
    elif len(names) == 4 and names[3] == "past":
        advice += "To receive the past, give delays=."
    elif len(names) != len(wanted):
        advice += 'The dict params arrives as p, even if it is empty: read it as `p["name"]`.'
    raise TypeError(
        f"{what} takes ({', '.join(names)}), but must take ({', '.join(wanted)}). {advice}".strip()
        + where(function)
    )
