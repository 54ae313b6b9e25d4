"""`jaxinfer infer`."""

from typing import Annotated

import typer

import jaxinfer as ji
from jaxinfer.cli.files import Files, ReadingRuns
from jaxinfer.cli.output import EquationsOutput, fields
from jaxinfer.cli.systems import Float32, dtype_of


def infer(
    files: Files,
    degree: Annotated[
        int | None, typer.Option(help="Fit a polynomial drift of this degree, and no other model.")
    ] = None,
    inputs: Annotated[
        str | None, typer.Option(metavar="LIST", help="The columns that drive the system.")
    ] = None,
    order: Annotated[int, typer.Option(help="2 if the data are positions with inertia.")] = 1,
    discrete: Annotated[bool, typer.Option("--discrete", help="Infer a map.")] = False,
    select: Annotated[bool, typer.Option("--select", help="Keep only the real terms.")] = False,
    exposure: Annotated[
        float | None, typer.Option(help="The time over which each sample was averaged.")
    ] = None,
    float32: Float32 = False,
    *,
    reading: ReadingRuns,
    output: EquationsOutput,
) -> None:
    """Infer the equations behind a recording: by default, those that forecast it best.

    --select, --order, --exposure and --float32 ask for a polynomial, of degree 3 by default.

    \b
    jaxinfer infer recording.csv
    jaxinfer infer recording.csv --degree 3 --select
    jaxinfer infer run1.npy run2.npy --dt 0.02 --order 2 --out model.npz
    """
    output.protect(files)
    if degree is None and not (select or order != 1 or exposure is not None or float32):
        runs = reading.runs(files, need_times=False)
        drivers = inputs and [runs[0][name].name for name in inputs.split(",")]
        posterior = ji.infer(runs, inputs=drivers or None, discrete=discrete)
    elif inputs:
        raise ValueError("--inputs serves only where no option asks for a polynomial")
    else:
        runs = reading.runs(files, need_times=not discrete)
        basis, dtype = ji.bases.polynomial(3 if degree is None else degree), dtype_of(float32)
        posterior = ji.infer(
            runs, basis, order=order, discrete=discrete, exposure=exposure, dtype=dtype
        )
        posterior = posterior.select() if select else posterior
    output.deliver(posterior, posterior_fields(posterior))


def posterior_fields(posterior: "ji.Posterior") -> dict[str, object]:
    drift = fields(posterior, "names", "terms", "coefficients", "stderr", "equations")
    noise = fields(posterior, "diffusion", "diffusion_stderr")
    noise |= fields(posterior, "measurement_noise", "measurement_noise_stderr")
    how = fields(posterior, "samples", "outliers", "method", "reason", "inclusion")
    return drift | noise | how | {"status": str(posterior.status)}
