"""Physiological records, whose channels each have a rate: WFDB through wfdb, EDF through edfio."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any

import numpy as np

from jaxinfer.data.recording import Channel, Recording, Wanted, find
from jaxinfer.extras import require


def wfdb_header(path: Path) -> Path:
    """The header that would belong to this file or to this name of a record."""
    known = path.suffix.lower() in (".hea", ".dat", ".mat")
    return path.with_suffix(".hea") if known else Path(f"{path}.hea")


def wfdb_recording(path: Path, wanted: Wanted, start: float, until: float | None) -> Recording:
    wfdb = require("wfdb", "io", "reading WFDB records")
    record = str(wfdb_header(path.absolute()).with_suffix(""))
    with _named_faults("WFDB record"):
        header = wfdb.rdheader(record, rd_segments=True)
        names = [str(name or f"x{i}") for i, name in enumerate(header.sig_name, 1)]
    chosen, frames = _choose(names, wanted), float(header.fs)
    end = _end(start, until, (header.sig_len or np.inf) / frames)
    first, last = round(start * frames), round(end * frames) if np.isfinite(end) else None
    with _named_faults("WFDB record"):  # wfdb can stop early only if the header gives the length
        stop = max(last or 0, first + 1) if header.sig_len else None
        data = wfdb.read_record(record, layout="expanded", start=first, stop=stop, channels=chosen)
    channels = []
    for k, (x, n) in enumerate(
        zip(data.signals.values, data.signals.samples_per_frame, strict=True)
    ):
        x, unit = x[: last and n * (last - first)], data.metadata.channels[k].logical.units or ""
        channels.append(Channel(x, n * frames, names[chosen[k]], unit, None))
    return _recording(channels, first / frames, header.base_datetime)


def edf_recording(path: Path, wanted: Wanted, start: float, until: float | None) -> Recording:
    edfio = require("edfio", "io", "reading EDF files")
    reader = edfio.read_bdf if path.suffix.lower() == ".bdf" else edfio.read_edf
    with _named_faults("EDF file"), warnings.catch_warnings():
        # edfio reads on with a warning where records are missing. Bytes after the last do no harm.
        warnings.filterwarnings("error", category=UserWarning, module="edfio")
        warnings.filterwarnings("ignore", "Incomplete data record|.*indicates -1 data")
        edf = reader(path, header_encoding="latin-1")
        continuous = "+D" not in edf.reserved or edf.is_continuous
    if not continuous:
        raise ValueError("it is an interrupted recording (EDF+D): export each part on its own")
    signals = [edf.signals[i] for i in _choose(list(edf.labels), wanted)]
    end, channels = _end(start, until, edf.duration), []
    for one in signals:
        if not _is_calibrated(one):
            raise ValueError(f"channel {one.label} has no calibration: choose other channels")
        x, rate = one.get_data_slice(start, end), float(one.sampling_frequency)
        channels.append(Channel(x, rate, one.label, one.physical_dimension, None))
    return _recording(channels, start, _edf_date(edf))


def _edf_date(edf: Any) -> datetime | None:
    """None if it is damaged or anonymised, for which the format has an X or its earliest day."""
    with suppress(ValueError), warnings.catch_warnings(action="ignore"):
        if edf.startdate != date(1985, 1, 1):
            return datetime.combine(edf.startdate, edf.starttime)
    return None


def _is_calibrated(signal: Any) -> bool:
    try:
        return bool(0 < np.ptp(signal.digital_range) * np.ptp(signal.physical_range) < np.inf)
    except ValueError:  # The header's field holds no number.
        return False


def _choose(names: list[str], wanted: Wanted) -> list[int]:
    if not names:
        raise ValueError("it holds no signals")
    return [find(names, one) for one in wanted] if wanted else list(range(len(names)))


def _end(start: float, until: float | None, length: float) -> float:
    end = min(np.inf if until is None else until, length)
    if not 0 <= start < end:
        raise ValueError(f"there is nothing to read between {start:g} s and the end at {end:g} s")
    return end


def _recording(channels: list[Channel], start: float, zero: datetime | None) -> Recording:
    """With their times, of which channels of one rate share one array."""
    if empty := [c.name for c in channels if not len(c)]:
        raise ValueError(f"the part to read holds no sample of {empty[0]}: read a longer one")
    lengths = {c.rate: len(c) for c in channels if c.rate}
    times = {rate: (round(start * rate) + np.arange(n)) / rate for rate, n in lengths.items()}
    epoch = zero.replace(tzinfo=UTC).timestamp() if zero else None
    return Recording(
        tuple(replace(c, times=times[c.rate or 0], epoch=epoch) for c in channels), "s"
    )


@contextmanager
def _named_faults(kind: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, TypeError, ArithmeticError, NameError, UserWarning) as error:
        raise ValueError(f"it is not a valid {kind}, or it is cut short ({error})") from error
