"""`jaxinfer lyapunov`."""

from typing import Annotated

import typer

import jaxinfer as ji
from jaxinfer.cli.output import Output, fields, quiet_stdout
from jaxinfer.cli.systems import Float32, Key, Leading, Settings, SystemName, dtype_of, load


def lyapunov(
    system: SystemName,
    settings: Settings = None,
    time: Annotated[
        float | None, typer.Option(help="How long to average. By default, until errors are small.")
    ] = None,
    k: Leading = None,
    key: Key = 0,
    float32: Float32 = False,
    *,
    output: Output,
) -> None:
    """Compute a system's Lyapunov exponents, dimension and regime.

    \b
    jaxinfer lyapunov lorenz --set rho=28
    jaxinfer lyapunov my_model.py:system --json
    """
    with quiet_stdout():
        spectrum = ji.lyapunov_spectrum(
            load(system, settings), time=time, k=k, key=key, dtype=dtype_of(float32)
        )
    output.deliver(spectrum, spectrum_fields(spectrum))


def spectrum_fields(spectrum: "ji.Spectrum") -> dict[str, object]:
    numbers = fields(spectrum, "exponents", "stderr", "dimension", "dimension_stderr", "period")
    return numbers | fields(spectrum, "regime", "status", "time", "state")
