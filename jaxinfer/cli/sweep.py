"""`jaxinfer sweep`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import jaxinfer as ji
from jaxinfer.cli.output import Output, quiet_stdout
from jaxinfer.cli.systems import (
    Float32,
    Key,
    Leading,
    Logarithmic,
    Settings,
    SystemName,
    assignments,
    dtype_of,
    fixed_numbers,
    load,
)

if TYPE_CHECKING:
    from jaxinfer.sweeps.samples import SamplesLike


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
    log: Logarithmic = None,
    store: Annotated[
        Path | None, typer.Option(help="Keep the results in this folder, and resume from it.")
    ] = None,
    time: Annotated[
        float | None, typer.Option(help="How long to average. By default, until settled.")
    ] = None,
    k: Leading = None,
    settings: Settings = None,
    key: Key = 0,
    float32: Float32 = False,
    *,
    output: Output,
) -> None:
    """Map where a system rests, oscillates or is chaotic.

    \b
    jaxinfer sweep lorenz --over rho=1:200:64 --over sigma=1:30:64 --plot map.png
    jaxinfer sweep henon --over a=0.1:1.4 --over b=0:0.3 --sobol 4096 --out map.csv
    """
    samples = _samples(assignments("--over", over), sobol, log or [], key)
    if output.plot is not None and sobol is None and len(over) > 2:
        raise ValueError("--plot draws a grid of one or two axes")
    with quiet_stdout():
        model, dtype = load(system, settings), dtype_of(float32)
        found = ji.sweep(model, samples, time=time, k=k, store=store, dtype=dtype, key=key)
    table = ji.sweeps.shares(found).to_dataframe()
    lines = [
        f"{regime:<14}{share:7.1%}  ({low:.1%} to {high:.1%})"
        for regime, share, low, high in table.itertuples()
    ]
    values = {name: array.values for name, array in found.variables.items()}
    output.deliver(found, values | {"dims": found["regime"].dims}, "\n".join(lines))


def _samples(axes: dict[str, str], sobol: int | None, log: list[str], key: int) -> "SamplesLike":
    import numpy as np

    form = "LOW:HIGH:COUNT" if sobol is None else "LOW:HIGH"
    parts = {name: fixed_numbers("--over", name, text, form) for name, text in axes.items()}
    bounds = {name: values[:2] for name, values in parts.items()}
    # A grid makes one too, which checks its bounds and `log`.
    box = ji.Sobol(bounds, 1 if sobol is None else sobol, log=log, key=key)
    if sobol is not None:
        return box
    grid = {}
    for name, (low, high, count) in parts.items():
        if not (count.is_integer() and 1 <= count <= 1e8):
            raise ValueError(f"the COUNT of {name} must be a whole number from 1 to 1e8")
        grid[name] = (np.geomspace if name in log else np.linspace)(low, high, int(count))
    return grid
