"""`jaxinfer cardio`."""

from pathlib import Path
from typing import Annotated

import typer

import jaxinfer as ji
from jaxinfer.cli.output import Json, emit, fields

PRESSURES = ("ABP", "ART", "BP")
LINK = ("strength", "stderr", "interval", "p_value", "direction", "direction_stderr")


def cardio(
    record: Annotated[Path, typer.Argument(help="The header (.hea) of a WFDB record.")],
    channel: Annotated[
        str | None, typer.Option(help="The pressure channel. By default ABP, ART or BP.")
    ] = None,
    breathing: Annotated[
        str | None, typer.Option(help="A recorded breathing channel, such as RESP.")
    ] = None,
    start: Annotated[
        float, typer.Option(help="Where to begin, in seconds. Printed times count from here.")
    ] = 0.0,
    until: Annotated[float | None, typer.Option(help="Where to stop, in seconds.")] = None,
    as_json: Json = False,
) -> None:
    """Fit heart and breathing to a blood-pressure record (for research only)."""
    from jaxinfer.io.waveforms import read_wfdb

    pressure = read_wfdb(record, channel or PRESSURES, start, until)
    recorded = None if breathing is None else read_wfdb(record, breathing, start, until).signal
    result = ji.physiology.cardiorespiratory(pressure.signal, pressure.rate, breathing=recorded)
    rates = [f"{name}_rate{end}" for name in ("heart", "breathing") for end in ("", "_stderr")]
    values = fields(result, *rates, "coupling_over_time") | {
        "coupling": fields(result.coupling, *LINK),
        "reverse_coupling": fields(result.reverse_coupling, *LINK),
        "posterior": fields(
            result.posterior, "names", "terms", "coefficients", "stderr", "diffusion", "equations"
        ),
        "excluded": [stretch._asdict() for stretch in result.excluded],
    }
    emit(as_json, values, result)
