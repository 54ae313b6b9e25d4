"""PhysioNet's WFDB records, read by the wfdb package."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np


class Channel(NamedTuple):
    """One signal of a record: its samples (NaN where invalid), and how many there are a second."""

    signal: np.ndarray
    rate: float
    name: str
    unit: str


def read_wfdb(
    path: str | PathLike[str],
    channel: str | Sequence[str],
    start: float = 0.0,
    until: float | None = None,
) -> Channel:
    """Read one channel of a record on disk, from `start` to `until` seconds or to its end.

    Args:
        path: The header, the signal file beside it, or their name without an extension.
        channel: A name in any letter case, or several, of which the first that exists is read.
    """
    try:
        import wfdb
    except ImportError as error:
        raise ImportError("reading WFDB records needs wfdb: install jaxinfer[io]") from error

    path = Path(path).absolute()
    record = path.with_suffix("") if path.suffix.lower() in (".hea", ".dat", ".mat") else path
    if not Path(f"{record}.hea").is_file():
        raise FileNotFoundError(f"there is no WFDB header {record}.hea")
    with _named_faults(path):
        header = wfdb.rdheader(str(record), rd_segments=True)
        names = [str(name) for name in header.sig_name]
    index, rate = _find(names, [channel] if isinstance(channel, str) else channel), float(header.fs)
    end = min(np.inf if until is None else until, (header.sig_len or np.inf) / rate)
    if not 0 <= start < end:
        raise ValueError(f"there is nothing to read between {start:g} s and the end at {end:g} s")
    first, last = round(start * rate), round(end * rate) if np.isfinite(end) else None
    with _named_faults(path):  # wfdb can stop early only if the header gives the length
        data = wfdb.rdrecord(str(record), first, last if header.sig_len else None, [index])
    return Channel(data.p_signal[: last and last - first, 0], rate, names[index], data.units[0])


def _find(names: list[str], wanted: Sequence[str]) -> int:
    for name in wanted:
        exact = [i for i, known in enumerate(names) if known == name]
        found = exact or [i for i, n in enumerate(names) if n.casefold() == name.strip().casefold()]
        if len(found) > 1:
            raise ValueError(f"more than one channel is called {name}: the record has {names}")
        if found:
            return found[0]
    raise ValueError(f"the record has no channel {' or '.join(wanted)}: choose from {names}")


@contextmanager
def _named_faults(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, TypeError) as error:
        raise ValueError(
            f"{path.name} is not a valid WFDB record, or its signal file is cut short ({error})"
        ) from error
