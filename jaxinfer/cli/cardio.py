"""`jaxinfer cardio`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import jaxinfer as ji
from jaxinfer.cli.files import Reading, no_times
from jaxinfer.cli.output import EquationsOutput, fields

if TYPE_CHECKING:
    from numpy import ndarray

    from jaxinfer.data.recording import Recording

PRESSURES = ("ABP", "ART", "BP", "pressure")
LINK = (
    "strength",
    "stderr",
    "interval",
    "p_value",
    "adjusted_p_value",
    "direction",
    "direction_stderr",
)


def cardio(
    record: Annotated[Path, typer.Argument(help="A WFDB header (.hea), an EDF file or a table.")],
    channel: Annotated[
        str | None, typer.Option(help="The pressure channel. By default ABP, ART, BP or pressure.")
    ] = None,
    breathing: Annotated[
        str | None, typer.Option(help="A recorded breathing channel, such as RESP.")
    ] = None,
    *,
    reading: Reading,
    output: EquationsOutput,
) -> None:
    """Fit heart and breathing to a blood-pressure record (for research only).

    Times are in seconds unless the file says otherwise. Printed ones count from --start.

    \b
    jaxinfer cardio record.hea --channel ABP --until 280 --plot coupling.png
    """
    output.protect([record])
    wanted = [channel or PRESSURES, *([breathing] if breathing else [])]
    pressure, rate, recorded = _signals(record, ji.io.read(record, wanted, **asdict(reading)))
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


def _signals(record: Path, found: "Recording") -> "tuple[ndarray, float, ndarray | None]":
    """The pressure, its samples per second, and any breathing at the pressure's times."""
    import numpy as np

    from jaxinfer.data.recording import SECONDS

    pressure, *others = found
    if pressure.times is None:
        raise no_times(record)
    if pressure.rate is None:
        raise ValueError(f"the times of {record} are uneven: keep a row for every lost sample")
    rate = pressure.rate / SECONDS.get(found.time_unit, 1)
    if not others:
        return pressure.signal, rate, None
    (breathing,) = others
    if breathing.rate == pressure.rate:
        return pressure.signal, rate, breathing.signal
    return pressure.signal, rate, np.interp(pressure.times, breathing.times, breathing.signal)
