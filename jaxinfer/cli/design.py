"""`jaxinfer design`."""

from collections.abc import Callable
from typing import Annotated, Any

import typer

import jaxinfer as ji
from jaxinfer.cli.lyapunov import spectrum_fields
from jaxinfer.cli.output import Json, Out, Output, Plot, fields, quiet_stdout
from jaxinfer.cli.systems import Float32, Key, Settings, SystemName, assignments, load, numbers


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
    log: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Search it on a log scale. Repeatable."),
    ] = None,
    solutions: Annotated[int, typer.Option(help="How many distinct ones to look for.")] = 1,
    settings: Settings = None,
    key: Key = 0,
    float32: Float32 = False,
    as_json: Json = False,
    plot: Plot = None,
    out: Out = None,
) -> None:
    """Find parameters that give a system the behaviour you ask for. Targets combine.

    \b
    jaxinfer design lorenz --bounds rho=25:200 --regime periodic
    jaxinfer design van-der-pol --bounds mu=0: --period 10 --plot design.png
    """
    output = Output(as_json, plot, out)
    if exponents is None and tolerance is not None:
        raise ValueError("--tolerance applies only to --exponents")
    ranges = {name: _range(name, text) for name, text in assignments("--bounds", bounds).items()}
    allowed = None if tolerance is None else numbers(tolerance)
    kinds: list[tuple[Any, Callable[[Any], Any]]] = [
        (exponents, lambda text: ji.targets.Exponents(_leading(text), allowed)),
        (at_least, lambda text: ji.targets.AtLeast(_leading(text))),
        (regime, lambda name: ji.targets.Regime(name.replace("-", " "))),
        (dimension, ji.targets.Dimension),
        (period, ji.targets.Period),
    ]
    if not (targets := [make(given) for given, make in kinds if given is not None]):
        raise ValueError("give a target: --exponents, --at-least, --regime, --dimension, --period")
    with quiet_stdout():
        found = ji.design(
            load(system, settings),
            targets,
            ranges,
            log=log or (),
            solutions=solutions,
            key=key,
            dtype="float32" if float32 else None,
        )
    everything = [found, *found.others]
    output.deliver(found, design_fields(found), "\n\n".join(map(str, everything)))


def design_fields(found: Any) -> dict[str, Any]:
    own = fields(found, "reached", "params", "x0", "misfit", "misfit_stderr", "interrupted")
    return own | {
        "spectrum": spectrum_fields(found.spectrum),
        "covariance": found.covariance,
        "history": vars(found.history),
        "others": [design_fields(other) for other in found.others],
    }


def _leading(text: str) -> list[Any]:
    return [None if part.strip() == "_" else numbers(part) for part in text.split(",")]


def _range(name: str, text: str) -> list[Any]:
    if text.count(":") != 1:
        raise ValueError(f"write the bounds of {name} as {name}=LOW:HIGH, not {name}={text}")
    return [numbers(end) if end.strip() else None for end in text.split(":")]
