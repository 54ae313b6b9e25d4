"""`jaxinfer design`."""

import sys
from contextlib import redirect_stdout
from typing import Annotated, Any

import typer

import jaxinfer as ji
from jaxinfer.cli.lyapunov import spectrum_fields
from jaxinfer.cli.output import Json, emit, fields
from jaxinfer.cli.systems import Float32, Key, Settings, SystemName, assignments, load, numbers


def design(
    system: SystemName,
    bounds: Annotated[
        list[str],
        typer.Option(
            "--bounds", metavar="NAME=LOW:HIGH", help="A parameter to search. Repeatable."
        ),
    ],
    exponents: Annotated[
        str | None,
        typer.Option(metavar="LIST", help="Target exponents, such as 0.9,0,-14. _ frees one."),
    ] = None,
    tolerance: Annotated[
        str | None, typer.Option(metavar="LIST", help="The distance allowed from the exponents.")
    ] = None,
    regime: Annotated[
        str | None,
        typer.Option(help="Target regime: fixed-point, periodic, quasiperiodic, (hyper)chaotic."),
    ] = None,
    settings: Settings = None,
    key: Key = 0,
    float32: Float32 = False,
    as_json: Json = False,
) -> None:
    """Find parameters that give a system the exponents or the regime you ask for."""
    if exponents is None and regime is None:
        raise ValueError("give a target: --exponents, --regime or both")
    if exponents is None and tolerance is not None:
        raise ValueError("--tolerance applies only to --exponents")
    ranges = {name: _range(name, text) for name, text in assignments("--bounds", bounds).items()}
    targets: list[ji.targets.Target] = []
    if exponents is not None:
        values = [None if part.strip() == "_" else numbers(part) for part in exponents.split(",")]
        targets.append(ji.targets.Exponents(values, numbers(tolerance) if tolerance else None))
    if regime is not None:
        targets.append(ji.targets.Regime(regime.replace("-", " ")))
    with redirect_stdout(sys.stderr):  # the user's model may print
        found = ji.design(
            load(system, settings), targets, ranges, key=key, dtype="float32" if float32 else None
        )
    emit(as_json, design_fields(found), found)


def design_fields(found: Any) -> dict[str, Any]:
    own = fields(found, "reached", "params", "misfit", "misfit_stderr", "covariance")
    return own | {"spectrum": spectrum_fields(found.spectrum), "history": vars(found.history)}


def _range(name: str, text: str) -> list[Any]:
    if text.count(":") != 1:
        raise ValueError(f"write the bounds of {name} as {name}=LOW:HIGH, not {name}={text}")
    return [numbers(end) for end in text.split(":")]
