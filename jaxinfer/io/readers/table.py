"""What every reader of tables is told, what it finds, and the recording that this makes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxinfer.data.recording import Channel, Recording, Wanted, find, split_unit


class Choices(NamedTuple):
    """The arguments of `read` that bear on a table."""

    channels: Wanted
    time: str | None
    run: str | None
    dt: float | None
    sheet: str | int | None
    header: int | None
    decimal: str | None
    empty_rows: str | None
    missing: Sequence[float] | None
    encoding: str | None

    def label(self, names: list[str]) -> str | None:
        """The one of these columns that tells runs apart."""
        return (
            None if self.run in (None, "columns") else names[find(names, f"{self.run}", "column")]
        )


class Cells(NamedTuple):
    """A table from its first values on, indexed by line. Columns without names count from 1."""

    table: pd.DataFrame
    units: dict[str, str]
    decimal: str = "."  # the mark in the numbers that are still text
    empty: Sequence[int] = ()  # the lines with nothing in their cells, which the table lacks
    left_out: Sequence[str] = ()  # what else the file holds


def recording(
    x: np.ndarray, units: dict[str, str], t: np.ndarray | None, rows: np.ndarray | None = None
) -> Recording:
    """A channel from each column, named as in `units`, at the times `t` or else the `rows`."""
    labels = [split_unit(f"x{i}" if name.isdigit() else name) for i, name in enumerate(units, 1)]
    if len({name for name, _ in labels}) < len(labels):
        labels = [(name, "") for name in units]
    rate = None
    if t is None:
        rows = np.arange(len(x)) if rows is None else rows
    elif len(t) > 1:
        even, step = np.linspace(t[0], t[-1], len(t), retstep=True)
        rate = float(f"{1 / step:.12g}") if np.abs(t - even).max() < 0.05 * step else None
    channels = [
        Channel(signal, rate, name, unit or below, t, rows)
        for signal, (name, unit), below in zip(x.T, labels, units.values(), strict=True)
    ]
    return Recording(tuple(channels), "")
