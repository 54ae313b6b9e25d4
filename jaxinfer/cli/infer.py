"""`jaxinfer infer`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

import jaxinfer as ji
from jaxinfer.cli.output import Json, emit, fields
from jaxinfer.cli.systems import Float32


def infer(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="Text tables, one for each run.")
    ],
    degree: Annotated[int, typer.Option(help="That of the polynomial drift.")] = 3,
    dt: Annotated[
        float | None, typer.Option(help="The sampling interval, if there is no time column.")
    ] = None,
    order: Annotated[int, typer.Option(help="2 if the data are positions with inertia.")] = 1,
    columns: Annotated[
        str | None, typer.Option(help="The variables, such as x,y or 2,3. By default, all.")
    ] = None,
    time: Annotated[
        str | None, typer.Option(help="The time column, if its name does not show it.")
    ] = None,
    decimal: Annotated[str | None, typer.Option(help="The decimal mark, if in doubt.")] = None,
    exposure: Annotated[
        float | None, typer.Option(help="The time over which each sample was averaged.")
    ] = None,
    select: Annotated[bool, typer.Option("--select", help="Keep only the real terms.")] = False,
    float32: Float32 = False,
    as_json: Json = False,
) -> None:
    """Infer the stochastic differential equation behind a recording."""
    from jaxinfer.io.tables import read_table

    chosen = columns.split(",") if columns else None
    tables = [read_table(file, chosen, time=time, decimal=decimal) for file in files]
    for file, table in zip(files, tables, strict=True):
        if dt is None and table.index.name != "time":
            raise ValueError(f"{file} has no time column: give the sampling interval with --dt")
        if missing := table.isna().any(axis=1).sum():
            print(f"{file}: rows with missing values, taken as gaps: {missing}", file=sys.stderr)
    posterior = ji.infer(
        tables,
        ji.bases.polynomial(degree),
        dt,
        order=order,
        exposure=exposure,
        dtype="float32" if float32 else None,
    )
    posterior = posterior.select() if select else posterior
    drift = fields(posterior, "names", "terms", "coefficients", "stderr", "equations")
    noise = fields(posterior, "diffusion", "diffusion_stderr")
    noise |= fields(posterior, "measurement_noise", "measurement_noise_stderr")
    emit(as_json, drift | noise | fields(posterior, "samples", "method", "reason"), posterior)
