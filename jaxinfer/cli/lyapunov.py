"""`jaxinfer lyapunov`."""

from typing import Annotated, Any

import typer

import jaxinfer as ji
from jaxinfer.cli.output import Json, Out, Output, Plot, fields, quiet_stdout
from jaxinfer.cli.systems import Float32, Key, Settings, SystemName, load


def lyapunov(
    system: SystemName,
    settings: Settings = None,
    time: Annotated[
        float | None, typer.Option(help="How long to average. By default, until errors are small.")
    ] = None,
    k: Annotated[int | None, typer.Option("--k", "-k", help="Only the k largest.")] = None,
    key: Key = 0,
    float32: Float32 = False,
    as_json: Json = False,
    plot: Plot = None,
    out: Out = None,
) -> None:
    """Compute a system's Lyapunov exponents, dimension and regime.

    \b
    jaxinfer lyapunov lorenz --set rho=28
    jaxinfer lyapunov my_model.py:system --json
    """
    output = Output(as_json, plot, out)
    with quiet_stdout():
        spectrum = ji.lyapunov_spectrum(
            load(system, settings), time=time, k=k, key=key, dtype="float32" if float32 else None
        )
    output.deliver(spectrum, spectrum_fields(spectrum))


def spectrum_fields(spectrum: Any) -> dict[str, Any]:
    numbers = fields(spectrum, "exponents", "stderr", "dimension", "dimension_stderr", "period")
    return numbers | fields(spectrum, "regime", "status", "time", "state")
