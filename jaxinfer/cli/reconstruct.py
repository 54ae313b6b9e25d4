"""`jaxinfer reconstruct`."""

import sys
from typing import Annotated, Any

import typer

import jaxinfer as ji
from jaxinfer.cli.files import Files, Run, read_runs, reads_files
from jaxinfer.cli.output import Json, Out, Output, Plot, fields
from jaxinfer.cli.systems import Key


@reads_files
def reconstruct(
    files: Files,
    channels: Annotated[
        str | None,
        typer.Option(metavar="LIST", help="Up to six, such as x,y or 2,3. By default, all."),
    ] = None,
    run: Run = None,
    key: Key = 0,
    as_json: Json = False,
    plot: Plot = None,
    out: Out = None,
    **reading: Any,
) -> None:
    """Tell whether a recording is chaotic, and find its largest Lyapunov exponent.

    \b
    jaxinfer reconstruct recording.csv --channels voltage --plot verdict.png
    jaxinfer reconstruct series.npy --dt 0.02 --json
    """
    output = Output(as_json, plot, out, files)
    runs = read_runs(files, channels.split(",") if channels else None, run, False, reading)
    if runs[0].t is None:
        print("There are no times and no --dt, so the exponent is per sample.", file=sys.stderr)
    found = ji.reconstruct(runs, key=key)
    values = fields(found, "exponent", "stderr", "regime", "reason", "p_value", "correction")
    values |= fields(found, "errors", "step", "window", "names", "measurement_noise", "mended")
    output.deliver(found, values)
