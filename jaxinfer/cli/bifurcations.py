"""`jaxinfer bifurcations`."""

from typing import Annotated

import typer

import jaxinfer as ji
from jaxinfer.cli.output import Output, fields, quiet_stdout
from jaxinfer.cli.systems import Settings, SystemName, assignments, fixed_numbers, load


def bifurcations(
    system: SystemName,
    over: Annotated[
        list[str],
        typer.Option("--over", metavar="NAME=LOW:HIGH", help="A range. Give one or two."),
    ],
    turns: Annotated[
        int | None, typer.Option(metavar="N", help="Follow cycles that go round up to N times.")
    ] = None,
    settings: Settings = None,
    *,
    output: Output,
) -> None:
    """Follow equilibria and cycles, and find where they bifurcate.

    \b
    jaxinfer bifurcations lorenz --over rho=0:30 --plot diagram.png
    jaxinfer bifurcations hes1 --over h=6:20 --over k1=0.005:0.2 --plot plane.png
    """
    given = assignments("--over", over)
    ranges = {name: fixed_numbers("--over", name, text, "LOW:HIGH") for name, text in given.items()}
    with quiet_stdout():
        found = ji.bifurcations(load(system, settings), ranges, turns=turns)
    values = fields(found, "status", "notes", "names", "chaos")
    of_point = "kind", "params", "error", "state", "period", "criticality"
    values["points"] = [fields(point, *of_point) for point in found.points]
    values["branches"] = [vars(branch) for branch in found.branches]
    output.deliver(found, values)
