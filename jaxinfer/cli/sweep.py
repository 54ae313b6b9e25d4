"""`jaxinfer sweep`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import jaxinfer as ji
from jaxinfer.cli.output import Json, Out, Output, Plot, quiet_stdout
from jaxinfer.cli.systems import Float32, Key, Settings, SystemName, assignments, load, numbers


def sweep(
    system: SystemName,
    over: Annotated[
        list[str],
        typer.Option(
            "--over",
            metavar="NAME=LOW:HIGH:COUNT",
            help="An axis of the grid. With --sobol, leave out COUNT. Repeatable.",
        ),
    ],
    sobol: Annotated[int | None, typer.Option(metavar="N", help="Take N Sobol points.")] = None,
    log: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Use a log scale. Repeatable.")
    ] = None,
    store: Annotated[
        Path | None, typer.Option(help="Keep the results in this folder, and resume from it.")
    ] = None,
    time: Annotated[
        float | None, typer.Option(help="How long to average. By default, until settled.")
    ] = None,
    k: Annotated[int | None, typer.Option("--k", "-k", help="Only the k largest.")] = None,
    settings: Settings = None,
    key: Key = 0,
    float32: Float32 = False,
    as_json: Json = False,
    plot: Plot = None,
    out: Out = None,
) -> None:
    """Map where a system rests, oscillates or is chaotic.

    \b
    jaxinfer sweep lorenz --over rho=1:200:64 --over sigma=1:30:64 --plot map.png
    jaxinfer sweep henon --over a=0.1:1.4 --over b=0:0.3 --sobol 4096 --out map.csv
    """
    samples = _samples(assignments("--over", over), sobol, log or [], key)
    if plot is not None and sobol is None and len(over) > 2:
        raise ValueError("--plot draws a grid of one or two axes")
    output = Output(as_json, plot, out)
    with quiet_stdout():
        options: dict[str, Any] = {"time": time, "k": k, "store": store, "key": key}
        found = ji.sweep(
            load(system, settings), samples, dtype="float32" if float32 else None, **options
        )
    table = ji.sweeps.shares(found).to_dataframe()
    lines = [f"{r:<14}{s:7.1%}  ({a:.1%} to {b:.1%})" for r, s, a, b in table.itertuples()]
    values = {name: array.values for name, array in found.variables.items()}
    output.deliver(found, values | {"dims": found["regime"].dims}, "\n".join(lines))


def _samples(axes: dict[str, str], sobol: int | None, log: list[str], key: int) -> Any:
    import numpy as np

    form = "LOW:HIGH:COUNT" if sobol is None else "LOW:HIGH"
    parts = {name: [numbers(part) for part in text.split(":")] for name, text in axes.items()}
    for name, values in parts.items():
        if len(values) != form.count(":") + 1 or not all(isinstance(v, float) for v in values):
            raise ValueError(f"write --over {name}={form}, not {name}={axes[name]}")
        if sobol is None and not (values[2].is_integer() and 1 <= values[2] <= 1e8):
            raise ValueError(f"the COUNT of {name} must be a whole number from 1 to 1e8")
    box = ji.Sobol(
        {name: v[:2] for name, v in parts.items()}, 1 if sobol is None else sobol, log=log, key=key
    )
    if sobol is not None:
        return box
    space: Any = {name: np.geomspace if name in log else np.linspace for name in parts}
    return {name: space[name](low, high, int(n)) for name, (low, high, n) in parts.items()}
