"""What every verb does around its work.

It applies `engine=` and `progress=` to all that the call sets going, shows that a long call is
alive, and explains a wrong keyword.
"""

import difflib
import functools
import inspect
import re
from collections.abc import Callable
from contextvars import ContextVar
from importlib import import_module
from typing import ParamSpec, TypeVar, cast

from jaxinfer.dynamics.progress import alive

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")

_engine: ContextVar[str | None] = ContextVar("engine", default=None)

# What other libraries call our arguments.
_ALSO_CALLED = {
    "time": "t T t1 t_span tspan t_max tmax t_end t_final duration",
    "dt": "t_eval step",
    "key": "seed rng random_state",
    "tolerance": "tol rtol atol",
    "params": "p args",
    "x0": "y0 u0",
    "solver": "method",
}


def chosen_engine() -> str | None:
    """The `engine=` of the verb that is running, or else of the nearest verb that called it."""
    return _engine.get()


def public_verb(function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """Make a verb of `function`.

    The function declares `engine` and `progress` as keyword arguments, but need not hand them on:
    while it runs, each run reads `chosen_engine()`, and each `Progress` knows whether to show.
    """

    @functools.wraps(function)
    def verb(*arguments: Arguments.args, **options: Arguments.kwargs) -> Returned:
        token = _engine.set(cast(str | None, options.get("engine")) or chosen_engine())
        try:
            with alive(function.__name__, cast(bool | None, options.get("progress"))):
                return function(*arguments, **options)
        except TypeError as error:
            found = re.match(r"(\S+)\(\) got an unexpected keyword argument '(\w+)'", str(error))
            if not found or found[2] not in options:
                raise
            # A function with **options hands them on to the one that complained.
            takers = [function, getattr(import_module("jaxinfer"), found[1], function)]
            system = arguments[0] if arguments else options.get("system")
            raise unknown_keyword(found[2], function.__name__, takers, system) from None
        finally:
            _engine.reset(token)

    return verb


def unknown_keyword(
    name: str, called: str, takers: list[Callable], system: object = None
) -> TypeError:
    """The error for a keyword that none of the functions `takers` has."""
    every = [p for taker in takers for p in inspect.signature(taker).parameters.values()]
    names = dict.fromkeys(p.name for p in every if p.kind != p.VAR_KEYWORD)
    known = [one for one in names if one != "self" and not one.startswith("_")]
    return TypeError(
        f"{called}() got an unexpected keyword argument {name!r}. {_hint(name, known, system)}"
        f"Its arguments are {', '.join(known)}."
    )


def _hint(name: str, known: list[str], system: object) -> str:
    if (parameters := getattr(system, "parameters", None)) is not None:
        if name in ("x0", "y0", "u0", *parameters):
            name = name if name in parameters else "x0"
            return f"That belongs to the system: pass system.replace({name}=...). "
        if name in ("params", "args", "noise"):
            return "That belongs to the system: give it to ji.Flow, or use system.replace. "
    meant = [ours for ours in known if name in _ALSO_CALLED.get(ours, "").split()]
    if meant := meant or difflib.get_close_matches(name.lower(), known, n=1):
        return f"Did you mean {meant[0]!r}? "
    return f"A parameter goes in params={{{name!r}: ...}}. " if "params" in known else ""
