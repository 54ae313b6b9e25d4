"""`jaxinfer infer`."""

from typing import Annotated, Any

import typer

import jaxinfer as ji
from jaxinfer.cli.files import Files, Run, read_runs, reads_files
from jaxinfer.cli.output import ENDINGS, EquationsOut, Json, Output, Plot, fields
from jaxinfer.cli.systems import Float32


@reads_files
def infer(
    files: Files,
    degree: Annotated[int, typer.Option(help="That of the polynomial drift.")] = 3,
    order: Annotated[int, typer.Option(help="2 if the data are positions with inertia.")] = 1,
    discrete: Annotated[bool, typer.Option("--discrete", help="Infer a map.")] = False,
    select: Annotated[bool, typer.Option("--select", help="Keep only the real terms.")] = False,
    exposure: Annotated[
        float | None, typer.Option(help="The time over which each sample was averaged.")
    ] = None,
    channels: Annotated[
        str | None,
        typer.Option(metavar="LIST", help="The variables, such as x,y or 2,3. By default, all."),
    ] = None,
    run: Run = None,
    float32: Float32 = False,
    as_json: Json = False,
    plot: Plot = None,
    out: EquationsOut = None,
    **reading: Any,
) -> None:
    """Infer the stochastic differential equation behind a recording.

    \b
    jaxinfer infer recording.csv --degree 3 --select
    jaxinfer infer run1.npy run2.npy --dt 0.02 --order 2 --out model.npz
    """
    output = Output(as_json, plot, out, files, (*ENDINGS, ".tex"))
    basis, chosen = ji.bases.polynomial(degree), channels.split(",") if channels else None
    runs = read_runs(files, chosen, run, not discrete, reading)
    dtype = "float32" if float32 else None
    posterior = ji.infer(
        runs, basis, order=order, discrete=discrete, exposure=exposure, dtype=dtype
    )
    posterior = posterior.select() if select else posterior
    output.deliver(posterior, posterior_fields(posterior))


def posterior_fields(posterior: Any) -> dict[str, Any]:
    drift = fields(posterior, "names", "terms", "coefficients", "stderr", "equations")
    noise = fields(posterior, "diffusion", "diffusion_stderr")
    noise |= fields(posterior, "measurement_noise", "measurement_noise_stderr")
    how = fields(posterior, "samples", "outliers", "method", "reason", "inclusion")
    return drift | noise | how | {"status": str(posterior.status)}
