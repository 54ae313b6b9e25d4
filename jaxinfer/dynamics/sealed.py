"""Functions that provably compute the same as before, so that they need no new trace."""

import dis
import functools
from collections.abc import Hashable
from types import CodeType, FunctionType, ModuleType

_PURE = {f.__name__: None for f in (abs, enumerate, float, int, len, list, range, sum, tuple, zip)}


def seal(function: object) -> Hashable | None:
    """Its code and all that it can read, if that is only numbers, JAX and more such functions."""
    try:
        return _contents(function, depth=6)
    except (KeyError, ValueError):  # The latter is raised by a cell that is still empty.
        return None


def _contents(value: object, depth: int) -> Hashable:
    if value is None or type(value) in (bool, int, float, complex, str):
        return repr(value)
    if type(value) is tuple:
        return tuple(_contents(part, depth) for part in value)
    if type(value) is ModuleType and value.__name__.partition(".")[0] in ("jax", "math"):
        return value
    if type(value) is not FunctionType or vars(value) or value.__kwdefaults__ or not depth:
        raise KeyError(type(value))
    known, cells = value.__globals__, [cell.cell_contents for cell in value.__closure__ or ()]
    read = [known[name] if name in known else _PURE[name] for name in _globals(value.__code__)]
    return value.__code__, _contents((value.__defaults__, *cells, *read), depth - 1)


@functools.lru_cache(maxsize=256)
def _globals(code: CodeType) -> tuple[str, ...]:
    """The global names that it reads, and an empty one if it has another way to the outside."""
    names: list[str] = []
    for line in dis.get_instructions(code):
        if isinstance(line.argval, CodeType):
            names += _globals(line.argval)
        elif "GLOBAL" in line.opname or line.opname == "LOAD_NAME":
            names.append(line.argval)
        elif line.opcode in dis.hasname:  # An attribute or an import. `jnp.load` reads a file.
            names += [""] * ("IMPORT" in line.opname or line.argval.startswith(("_", "load")))
    return tuple(dict.fromkeys(names))
