"""`jaxinfer reconstruct`."""

import sys

import jaxinfer as ji
from jaxinfer.cli.files import Files, ReadingRuns
from jaxinfer.cli.output import Output, fields
from jaxinfer.cli.systems import Key


def reconstruct(
    files: Files,
    key: Key = 0,
    *,
    reading: ReadingRuns,
    output: Output,
) -> None:
    """Tell whether a recording is chaotic, and find its largest Lyapunov exponent.

    It takes up to six channels.

    \b
    jaxinfer reconstruct recording.csv --channels voltage --plot verdict.png
    jaxinfer reconstruct series.npy --dt 0.02 --json
    """
    output.protect(files)
    runs = reading.runs(files, need_times=False)
    if runs[0].t is None:
        print("There are no times and no --dt, so the exponent is per sample.", file=sys.stderr)
    found = ji.reconstruct(runs, key=key)
    values = fields(found, "exponent", "stderr", "regime", "reason", "p_value", "correction")
    values |= fields(found, "errors", "step", "window", "names", "measurement_noise", "mended")
    output.deliver(found, values)
