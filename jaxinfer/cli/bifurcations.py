"""`jaxinfer bifurcations`."""

from typing import Annotated

import typer

import jaxinfer as ji
from jaxinfer.cli.output import Json, Out, Output, Plot, fields, quiet_stdout
from jaxinfer.cli.systems import Settings, SystemName, assignments, load, numbers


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
    as_json: Json = False,
    plot: Plot = None,
    out: Out = None,
) -> None:
    """Follow equilibria and cycles, and find where they bifurcate.

    \b
    jaxinfer bifurcations lorenz --over rho=0:30 --plot diagram.png
    jaxinfer bifurcations hes1 --over h=6:20 --over k1=0.005:0.2 --plot plane.png
    """
    ranges = {}
    for name, text in assignments("--over", over).items():
        ranges[name] = [numbers(part) for part in text.split(":")]
        if [type(end) for end in ranges[name]] != [float, float]:
            raise ValueError(f"write --over {name}=LOW:HIGH, not {name}={text}")
    output = Output(as_json, plot, out)
    with quiet_stdout():
        found = ji.bifurcations(load(system, settings), ranges, turns=turns)
    values = fields(found, "status", "notes", "names", "chaos")
    of_point = "kind", "params", "error", "state", "period", "criticality"
    values["points"] = [fields(point, *of_point) for point in found.points]
    values["branches"] = [vars(branch) for branch in found.branches]
    output.deliver(found, values)
