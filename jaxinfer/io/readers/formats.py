"""`read`: a recording from a file in any of the supported formats."""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from jaxinfer.data.recording import SECONDS, Channel, Name, Recording, split_unit
from jaxinfer.dynamics import Trajectory
from jaxinfer.dynamics.checks import positive
from jaxinfer.io.readers import arrays, waveforms
from jaxinfer.io.readers.cells import read_cells, text_lines
from jaxinfer.io.readers.sheets import sheet_cells
from jaxinfer.io.readers.tables import Choices, variables
from jaxinfer.io.results.archive import is_archive
from jaxinfer.io.results.saving import load

_SHEETS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_OTHERS = (".gz", ".zip", ".h5", ".hdf5", ".nc", ".parquet", ".pkl", ".pickle", ".json", ".wav")


def read(
    path: str | PathLike[str],
    channels: str | Sequence[Name] | None = None,
    *,
    time: str | None = None,
    dt: float | None = None,
    start: float = 0.0,
    until: float | None = None,
    sheet: str | int | None = None,
    decimal: str | None = None,
    empty_rows: str | None = None,
) -> Recording:
    """Read a text table, a spreadsheet, or a NumPy, MATLAB, WFDB or EDF file, by its ending.

    Args:
        path: The file. Any ending that is not known means a table in UTF-8 text.
        channels: Names in any letter case, or numbers from 1. A tuple within the list stands for
            the first of its names that exists. By default, all but times, row counters and text.
        time: The column of times, if its name does not show it. "-age" counts backwards.
        dt: The sampling interval, if the file has no times.
        start, until: The part to read, in seconds from the first sample; in the file's unit of
            time if that is unknown or longer than an hour.
        sheet: That of a workbook with several tables.
        decimal: "." or ",", where the numbers leave it open.
        empty_rows: "missing" or "skip", for a table that has such rows and no times.

    Raises:
        ValueError: The file can be read in two ways, or in none. The message names the place.
    """
    path = Path(path).expanduser()
    wanted = [channels] if isinstance(channels, str | int) else channels
    choices = Choices(wanted, None if time is None else str(time), decimal, empty_rows)
    choices.check()
    dt = None if dt is None else positive("dt", dt)
    if not path.is_file() and not waveforms.wfdb_header(path).is_file():
        raise FileNotFoundError(f"there is no file {path}")
    try:
        if waveforms.wfdb_header(path).is_file():
            found = waveforms.wfdb_recording(path, wanted, start, until)
        elif path.suffix.lower() in (".edf", ".bdf"):
            found = waveforms.edf_recording(path, wanted, start, until)
        else:
            found = _part(_tabled(path, choices, sheet, dt), start, until)
        return _checked(found, dt)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _tabled(path: Path, choices: Choices, sheet: str | int | None, dt: float | None) -> Recording:
    ending = path.suffix.lower()
    if ending in _SHEETS:
        cells = sheet_cells(path, sheet, choices.decimal)
    elif is_archive(path):
        return _saved(path, choices)
    elif ending in (".npy", ".npz", ".mat"):
        found = arrays.matlab_arrays(path) if ending == ".mat" else arrays.numpy_arrays(path)
        cells, choices = arrays.array_cells(found, choices)
    elif ending in _OTHERS:
        raise ValueError(f"{ending} files are not read: unpack it, or save it as CSV or .npz")
    else:
        cells = read_cells(text_lines(path), choices.decimal)
    stated = cells.attrs.pop("dt", None)
    return _recording(variables(cells, choices), dt or stated)


def _saved(path: Path, choices: Choices) -> Recording:
    found = load(path)
    if isinstance(found, Trajectory) and found.x.ndim == 2:
        found = _recording(found.to_pandas(), None)
    if not isinstance(found, Recording):
        raise ValueError(f"it holds a {type(found).__name__}, not a recording: use ji.load")
    return found[choices.channels] if choices.channels else found


def _recording(table: pd.DataFrame, dt: float | None) -> Recording:
    index = table.index.to_numpy()
    if table.index.name == "time":
        times, rows = index.astype(float), None
    elif dt is None:
        times, rows = None, index
    elif len(index) > 1 and np.diff(index).min() > 1:
        raise ValueError(
            f"the rows are numbered {index[:3].tolist()}..., so dt could be the step of a row or "
            "of that number: name the column with --time, or remove it"
        )
    else:
        times, rows = (index - index[0]) * dt, None
    labels = [split_unit(label) for label in table]
    if len({name for name, _ in labels}) < len(labels):
        labels = [(label, "") for label in table]
    below, rate = table.attrs.get("units", [""] * len(labels)), _rate(times)
    channels = [
        Channel(x, rate, name, unit or other, times, rows)
        for x, (name, unit), other in zip(table.to_numpy().T, labels, below, strict=True)
    ]
    return Recording(tuple(channels), table.attrs.get("time_unit", ""))


def _rate(t: np.ndarray | None) -> float | None:
    if t is None or len(t) < 2:
        return None
    step = (t[-1] - t[0]) / (len(t) - 1)
    even = np.abs(t - np.linspace(t[0], t[-1], len(t))).max() < 0.05 * step
    return float(f"{1 / step:.12g}") if even else None


def _part(found: Recording, start: float, until: float | None) -> Recording:
    if start == 0 and until is None:
        return found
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
    return Recording(tuple(parts), found.time_unit)


def _checked(found: Recording, dt: float | None) -> Recording:
    if len(set(found.names)) < len(found.names):
        raise ValueError(f"the channels {list(found.names)} repeat a name: choose with --channels")
    if dt and found.channels[0].times is not None and len(found.channels[0]) > 1:
        usual = np.median(np.diff(found.channels[0].times))
        if abs(usual / dt - 1) > 0.01:
            raise ValueError(f"dt = {dt:g}, but the file's own times are {usual:g} apart")
    return found
