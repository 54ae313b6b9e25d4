"""`jaxinfer design`."""

from typing import Annotated

import typer

import jaxinfer as ji
from jaxinfer.cli.lyapunov import spectrum_fields
from jaxinfer.cli.output import Output, fields, quiet_stdout
from jaxinfer.cli.systems import (
    Float32,
    Key,
    Logarithmic,
    Settings,
    SystemName,
    assignments,
    dtype_of,
    load,
    numbers,
)


def design(
    system: SystemName,
    bounds: Annotated[
        list[str],
        typer.Option(
            "--bounds",
            metavar="NAME=LOW:HIGH",
            help="A parameter to search. An end that is left out is open. Repeatable.",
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
    at_least: Annotated[
        str | None, typer.Option(metavar="LIST", help="Lower bounds on the leading exponents.")
    ] = None,
    dimension: Annotated[float | None, typer.Option(help="Target Kaplan-Yorke dimension.")] = None,
    period: Annotated[float | None, typer.Option(help="Target length of a cycle.")] = None,
    log: Logarithmic = None,
    solutions: Annotated[int, typer.Option(help="How many distinct ones to look for.")] = 1,
    settings: Settings = None,
    key: Key = 0,
    float32: Float32 = False,
    *,
    output: Output,
) -> None:
    """Find parameters that give a system the behaviour you ask for. Targets combine.

    \b
    jaxinfer design lorenz --bounds rho=25:200 --regime periodic
    jaxinfer design van-der-pol --bounds mu=0: --period 10 --plot design.png
    """
    if exponents is None and tolerance is not None:
        raise ValueError("--tolerance applies only to --exponents")
    ranges = {name: _range(name, text) for name, text in assignments("--bounds", bounds).items()}
    allowed = None if tolerance is None else numbers(tolerance)
    targets: list[ji.targets.Target] = []
    if exponents is not None:
        targets.append(ji.targets.Exponents(_leading(exponents), allowed))
    if at_least is not None:
        targets.append(ji.targets.AtLeast(_leading(at_least)))
    if regime is not None:
        targets.append(ji.targets.Regime(regime.replace("-", " ")))
    if dimension is not None:
        targets.append(ji.targets.Dimension(dimension))
    if period is not None:
        targets.append(ji.targets.Period(period))
    if not targets:
        raise ValueError("give a target: --exponents, --at-least, --regime, --dimension, --period")
    with quiet_stdout():
        found = ji.design(
            load(system, settings),
            targets,
            ranges,
            log=log or (),
            solutions=solutions,
            key=key,
            dtype=dtype_of(float32),
        )
    everything = [found, *found.others]
    output.deliver(found, design_fields(found), "\n\n".join(map(str, everything)))


def design_fields(found: "ji.Design") -> dict[str, object]:
    own = fields(found, "reached", "params", "x0", "misfit", "misfit_stderr", "interrupted")
    return own | {
        "spectrum": spectrum_fields(found.spectrum),
        "covariance": found.covariance,
        "history": vars(found.history),
        "others": [design_fields(other) for other in found.others],
    }


def _leading(text: str) -> list[float | None]:
    return [None if part.strip() == "_" else numbers(part) for part in text.split(",")]


def _range(name: str, text: str) -> list[float | None]:
    if text.count(":") != 1:
        raise ValueError(f"write the bounds of {name} as {name}=LOW:HIGH, not {name}={text}")
    return [numbers(end) if end.strip() else None for end in text.split(":")]
