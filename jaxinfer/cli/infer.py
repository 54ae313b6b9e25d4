"""`jaxinfer infer`."""

from typing import Annotated

import typer

import jaxinfer as ji
from jaxinfer.cli.files import Files, ReadingRuns
from jaxinfer.cli.output import EquationsOutput, fields
from jaxinfer.cli.systems import (
    Float32,
    dtype_of,
)


def infer(
    files: Files,
    degree: Annotated[int, typer.Option(help="That of the polynomial drift.")] = 3,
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
    """Infer the stochastic differential equation behind a recording.

    \b
    jaxinfer infer recording.csv --degree 3 --select
    jaxinfer infer run1.npy run2.npy --dt 0.02 --order 2 --out model.npz
    """
    output.protect(files)
    basis = ji.bases.polynomial(degree)
    runs = reading.runs(files, need_times=not discrete)
    posterior = ji.infer(
        runs, basis, order=order, discrete=discrete, exposure=exposure, dtype=dtype_of(float32)
    )
    posterior = posterior.select() if select else posterior
    output.deliver(posterior, posterior_fields(posterior))


def posterior_fields(posterior: "ji.Posterior") -> dict[str, object]:
    drift = fields(posterior, "names", "terms", "coefficients", "stderr", "equations")
    noise = fields(posterior, "diffusion", "diffusion_stderr")
    noise |= fields(posterior, "measurement_noise", "measurement_noise_stderr")
    how = fields(posterior, "samples", "outliers", "method", "reason", "inclusion")
    return drift | noise | how | {"status": str(posterior.status)}
