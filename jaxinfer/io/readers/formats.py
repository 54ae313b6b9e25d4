"""`read`: a recording from a file in any of the supported formats."""

import csv
import re
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from jaxinfer.data.recording import SECONDS, Name, Recording
from jaxinfer.dynamics import Trajectory
from jaxinfer.dynamics.checks import positive, whole
from jaxinfer.io.readers import sheets, text, waveforms
from jaxinfer.io.readers.arrays import array_runs
from jaxinfer.io.readers.columns import column_runs
from jaxinfer.io.readers.table import Choices, recording
from jaxinfer.io.readers.tracks import line_runs
from jaxinfer.io.results.archive import is_archive
from jaxinfer.io.results.saving import load

_SHEETS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_OTHERS = (".gz", ".zip", ".h5", ".hdf5", ".nc", ".parquet", ".pkl", ".pickle", ".json", ".wav")


def read(
    path: str | PathLike[str],
    channels: str | Sequence[Name] | None = None,
    *,
    time: str | None = None,
    run: str | None = None,
    dt: float | None = None,
    start: float = 0.0,
    until: float | None = None,
    sheet: str | int | None = None,
    header: int | None = None,
    decimal: str | None = None,
    empty_rows: str | None = None,
    missing: float | str | Sequence[float] | None = None,
    encoding: str | None = None,
) -> Any:
    """Read a text table, a spreadsheet, or a NumPy, MATLAB, WFDB or EDF file, by its ending.

    Args:
        path: The file. Any ending that is not known means a table in text.
        channels: Names in any letter case, or numbers from 1. A tuple within the list stands for
            the first of its names that exists. By default, all columns of numbers but times, row
            counters and constants. The result's `left_out` names the others.
        time: The column of times, if its name does not show it. "-age" counts backwards.
        run: The column that tells runs apart, such as "TRACK_ID". "rows" or "columns" says that
            each row or each column is a run.
        dt: The sampling interval, if the file has no times.
        start, until: The part to read, in seconds from the first sample; in the file's unit of
            time if that is unknown or longer than an hour.
        sheet: That of a workbook with several tables.
        header: The line with the names of the columns, counted from 1, or 0 to number the columns.
        decimal: "." or ",", where the numbers leave it open.
        empty_rows: "missing" or "skip", for a table that has such rows and no times.
        missing: The numbers that stand for a missing value, or "none" if every one was measured.
        encoding: That of a text in neither UTF-8, UTF-16 nor Windows-1252, such as "cp1251".

    Returns:
        A `Recording`, or with `run` a list of them.

    Raises:
        ValueError: The file can be read in two ways, or in none. The message names the place.
    """
    path = Path(path).expanduser()
    wanted = [channels] if isinstance(channels, str | int) else channels
    time, run = (None if name is None else str(name) for name in (time, run))
    dt = None if dt is None else positive("dt", dt)
    if header is not None:
        whole("header", header, 10**9, least=0)
    if decimal not in (None, ".", ","):
        raise ValueError(f"the decimal mark is '.' or ',', not {decimal!r}")
    if empty_rows not in (None, "missing", "skip"):
        raise ValueError(f"empty rows are 'missing' or 'skip', not {empty_rows!r}")
    codes = _codes(missing)
    choices = Choices(wanted, time, run, dt, sheet, header, decimal, empty_rows, codes, encoding)
    if not path.is_file() and not waveforms.wfdb_header(path).is_file():
        raise FileNotFoundError(f"there is no file {path}")
    try:
        found = _runs(path, choices, start, until)
        _check(found, dt)
    except (ValueError, csv.Error) as error:
        in_rows = path.suffix.lower() in _SHEETS
        message = re.sub(r"\bline(?= \d)", "row", str(error)) if in_rows else error
        raise _for_both_audiences(f"{path}: {message}") from None
    if run == "columns":
        return [replace(found[0], channels=(replace(c, name="x"),), run=c.name) for c in found[0]]
    return found if run else found[0]


def _codes(missing: float | str | Sequence[float] | None) -> list[float] | None:
    if isinstance(missing, str):
        missing = [] if missing.lower() == "none" else missing.split(",")  # type: ignore[assignment]
    try:
        return None if missing is None else np.ravel(missing).astype(float).tolist()
    except ValueError:
        raise ValueError(f'missing takes numbers or "none", not {missing}') from None


def _for_both_audiences(message: str) -> ValueError:
    """Messages name the options of the command line. A note, which it omits, gives Python's."""
    error, options = ValueError(message), re.findall(r" --([a-z][-a-z]+)", message)
    if keywords := [f"{name.replace('-', '_')}=" for name in dict.fromkeys(options)]:
        error.add_note(f"In Python, pass {' or '.join(keywords)} to ji.io.read.")
    return error


def _runs(path: Path, choices: Choices, start: float, until: float | None) -> list[Recording]:
    ending, is_wfdb = path.suffix.lower(), waveforms.wfdb_header(path).is_file()
    if is_wfdb or ending in (".edf", ".bdf"):
        if choices.run not in (None, "columns") or choices.missing:
            raise ValueError("a WFDB or EDF record takes neither --run nor --missing")
        reader = waveforms.wfdb_recording if is_wfdb else waveforms.edf_recording
        return [reader(path, choices.channels, start, until)]
    source = sheets if ending in _SHEETS else text
    if source is text and is_archive(path):
        found = [_saved(path, choices)]
    elif ending in _OTHERS:
        advice = "unpack it" if ending in (".gz", ".zip") else "save it as CSV or .npz"
        raise ValueError(f"{ending} files are not read: {advice}")
    elif ending in (".npy", ".npz", ".mat"):
        found = array_runs(path, choices)
    elif choices.run == "rows":
        found = line_runs(source.read_rows(path, choices), choices)
    else:
        found = column_runs(source.read_cells(path, choices), choices)
    return found if start == 0 and until is None else [_part(one, start, until) for one in found]


def _saved(path: Path, choices: Choices) -> Recording:
    found = load(path)
    if isinstance(found, Trajectory) and found.x.ndim == 2:
        found = recording(found.x, dict.fromkeys(found.names, ""), found.t)
    if not isinstance(found, Recording):
        raise ValueError(f"it holds a {type(found).__name__}, not a recording: use ji.load")
    return found[choices.channels] if choices.channels else found


def _part(found: Recording, start: float, until: float | None) -> Recording:
    unit, parts = SECONDS.get(found.time_unit, 1), []
    for channel in found:
        if (t := channel.times) is None:
            raise ValueError("it has no times to cut it by: give the sampling interval with --dt")
        ends = np.array([start, np.inf if until is None else until]) / unit
        first, last = np.searchsorted(t - t[0], ends * (1 - 1e-12))
        if start < 0 or first >= last:
            raise ValueError(
                f"there is nothing to read between {start:g} and {ends[1] * unit:g}: it lasts "
                f"{np.ptp(t) * unit:g}"
            )
        parts.append(replace(channel, signal=channel.signal[first:last], times=t[first:last]))
    return replace(found, channels=tuple(parts))


def _check(runs: list[Recording], dt: float | None) -> None:
    if len(set(names := runs[0].names)) < len(names):
        raise ValueError(f"the channels {list(names)} repeat a name: choose with --channels")
    steps = [np.diff(t) for run in runs if (t := run.channels[0].times) is not None and len(t) > 1]
    if dt and steps and abs((usual := np.median(np.concatenate(steps))) / dt - 1) > 0.01:
        raise ValueError(f"dt = {dt:g}, but the file's own times are {usual:g} apart")
