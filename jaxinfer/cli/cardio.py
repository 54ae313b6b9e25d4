"""`jaxinfer cardio`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import jaxinfer as ji
from jaxinfer.cli.files import reads_files
from jaxinfer.cli.output import ENDINGS, EquationsOut, Json, Output, Plot, fields

PRESSURES = ("ABP", "ART", "BP", "pressure")
LINK = ("strength", "stderr", "interval", "p_value", "direction", "direction_stderr")


@reads_files
def cardio(
    record: Annotated[Path, typer.Argument(help="A WFDB header (.hea), an EDF file or a table.")],
    channel: Annotated[
        str | None, typer.Option(help="The pressure channel. By default ABP, ART, BP or pressure.")
    ] = None,
    breathing: Annotated[
        str | None, typer.Option(help="A recorded breathing channel, such as RESP.")
    ] = None,
    as_json: Json = False,
    plot: Plot = None,
    out: EquationsOut = None,
    **reading: Any,
) -> None:
    """Fit heart and breathing to a blood-pressure record (for research only).

    Times are in seconds unless the file says otherwise. Printed ones count from --start.

    \b
    jaxinfer cardio record.hea --channel ABP --until 280 --plot coupling.png
    """
    output = Output(as_json, plot, out, [record], (*ENDINGS, ".tex"))
    wanted = [channel or PRESSURES, *([breathing] if breathing else [])]
    pressure, rate, recorded = _signals(record, ji.io.read(record, wanted, **reading))
    result = ji.physiology.cardiorespiratory(pressure, rate, breathing=recorded)
    rates = [f"{name}_rate{end}" for name in ("heart", "breathing") for end in ("", "_stderr")]
    values = fields(result, *rates, "coupling_over_time") | {
        "coupling": fields(result.coupling, *LINK),
        "reverse_coupling": fields(result.reverse_coupling, *LINK),
        "posterior": fields(
            result.posterior, "names", "terms", "coefficients", "stderr", "diffusion", "equations"
        ),
        "excluded": [stretch._asdict() for stretch in result.excluded],
    }
    output.deliver(result, values)


def _signals(record: Path, found: Any) -> tuple[Any, float, Any]:
    """The pressure, its samples per second, and any breathing at the pressure's times."""
    import numpy as np

    from jaxinfer.data.recording import SECONDS

    pressure, *others = found
    if pressure.times is None:
        raise ValueError(f"{record} has no time column: give the sampling interval with --dt")
    if pressure.rate is None:
        raise ValueError(f"the times of {record} are uneven: keep a row for every lost sample")
    breathing = [
        one.signal
        if one.rate == pressure.rate
        else np.interp(pressure.times, one.times, one.signal)
        for one in others
    ]
    return pressure.signal, pressure.rate / SECONDS.get(found.time_unit, 1), [*breathing, None][0]
