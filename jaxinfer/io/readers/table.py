"""One run of a table, as numbers, and the recording that it makes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxinfer.data.recording import Channel, Recording, split_unit


class Table(NamedTuple):
    """Samples × variables, with their times `t`, or else their numbers `rows`, or neither."""

    x: np.ndarray
    labels: Sequence[str]
    units: Sequence[str]
    t: np.ndarray | None
    rows: np.ndarray | None = None
    time_unit: str = ""
    run: str = ""

    def recording(self, dt: float | None) -> Recording:
        t, rows = self.t, np.arange(len(self.x)) if self.rows is None else self.rows
        if t is None and dt is not None:
            if len(rows) > 1 and np.diff(rows).min() > 1 and not self.run:
                raise ValueError(
                    f"the rows are numbered {rows[:3].tolist()}..., so dt could be the step of a "
                    "row or of that number: name the column with --time, or remove it"
                )
            t = (rows - rows[0]) * dt
        labels = [split_unit(label) for label in self.labels]
        if len({name for name, _ in labels}) < len(labels):
            labels = [(label, "") for label in self.labels]
        rate = _rate(t)
        channels = [
            Channel(x, rate, name, unit or below, t, rows if t is None else None)
            for x, (name, unit), below in zip(self.x.T, labels, self.units, strict=True)
        ]
        return Recording(tuple(channels), self.time_unit, self.run)


def _rate(t: np.ndarray | None) -> float | None:
    if t is None or len(t) < 2:
        return None
    step = (t[-1] - t[0]) / (len(t) - 1)
    even = np.abs(t - np.linspace(t[0], t[-1], len(t))).max() < 0.05 * step
    return float(f"{1 / step:.12g}") if even else None
