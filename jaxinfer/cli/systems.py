"""Systems and their values, as they are written on the command line."""

import difflib
import json
import runpy
import sys
import traceback
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import jaxinfer as ji

if TYPE_CHECKING:
    from jaxinfer.dynamics import System

SystemName = Annotated[
    str,
    typer.Argument(
        metavar="SYSTEM",
        help="A catalogue entry such as lorenz, an SBML file, or my_model.py:system.",
    ),
]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="Such as rho=20 or x0=1,1,1. Repeatable."),
]
Key = Annotated[int, typer.Option(help="The random seed.", min=0, max=2**32 - 2)]
Float32 = Annotated[bool, typer.Option("--float32", help="Compute in single precision.")]
Leading = Annotated[int | None, typer.Option("--k", "-k", help="Only the k largest.")]
Logarithmic = Annotated[
    list[str] | None, typer.Option(metavar="NAME", help="Use a log scale for it. Repeatable.")
]


def dtype_of(float32: bool) -> str | None:
    return "float32" if float32 else None


def load(name: str, settings: list[str] | None) -> "System":
    """The system that `name` stands for, with `--set` applied."""
    values = {key: numbers(text) for key, text in assignments("--set", settings).items()}
    sbml = name.lower().endswith((".xml", ".sbml"))
    if sbml or ":" in name or name.endswith(".py"):
        system = ji.io.read_model(name) if sbml else _from_file(name)
        return system.replace(**{key: _shaped(system, key, v) for key, v in values.items()})
    entry = name.lower().replace("-", "_")
    if entry not in ji.systems.__all__:
        close = difflib.get_close_matches(entry, ji.systems.__all__, n=1)
        raise ValueError(
            f"unknown system {name!r}: use FILE.xml, FILE.py:NAME or one of "
            f"{', '.join(ji.systems.__all__)}." + (f" Did you mean {close[0]}?" if close else "")
        )
    build = getattr(ji.systems, entry)
    return build(**{key: _shaped(build(), key, value) for key, value in values.items()})


def assignments(option: str, items: list[str] | None) -> dict[str, str]:
    """What a repeatable option of the form NAME=TEXT was given, by name."""
    found: dict[str, str] = {}
    for name, sign, text in (item.partition("=") for item in items or []):
        if not sign:
            raise ValueError(f"{option} needs a name and '=', such as rho=..., not {name!r}")
        if name.strip() in found:
            raise ValueError(f"{option} gives {name.strip()} twice")
        found[name.strip()] = text
    return found


def numbers(text: str) -> Any:
    """A number, numbers with commas between them, or a nested list in brackets."""
    try:
        if "[" in text:
            return json.loads(text)
        return [float(part) for part in text.split(",")] if "," in text else float(text)
    except ValueError:
        raise ValueError(f"{text!r} is not a number, or numbers separated by commas") from None


def fixed_numbers(option: str, name: str, text: str, form: str) -> list[float]:
    """The single numbers in `text`, which must have a `form` such as LOW:HIGH."""
    found = [numbers(part) for part in text.split(":")]
    if len(found) != len(form.split(":")) or not all(isinstance(one, float) for one in found):
        raise ValueError(f"write {option} {name}={form}, not {name}={text}")
    return found


def _shaped(system: "System", name: str, value: object) -> object:
    """A lone number also stands for an array of one."""
    old = {**system.parameters, "x0": system.x0}.get(name)
    return [value] if isinstance(value, float) and getattr(old, "shape", ()) == (1,) else value


def _from_file(name: str) -> "System":
    file, attribute = (name, "system") if name.endswith(".py") else name.rsplit(":", 1)
    if not Path(file).is_file():
        raise FileNotFoundError(f"there is no file {file}")
    sys.path.insert(0, str(Path(file).resolve().parent))  # as when Python runs it
    try:
        names = runpy.run_path(file, run_name=Path(file).stem)
        found = names.get(attribute)
        if callable(found) and not isinstance(found, ji.Flow | ji.Map):
            found = found()
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        place = [file, *(f"{file}, line {at.lineno}" for at in frames if at.filename == file)][-1]
        raise ValueError(f"{place}: {type(error).__name__}: {error}") from error
    if not isinstance(found, ji.Flow | ji.Map):
        known = [key for key, value in names.items() if isinstance(value, ji.Flow | ji.Map)]
        raise ValueError(f"{file} has no Flow or Map named {attribute!r}: it defines {known}")
    return found
