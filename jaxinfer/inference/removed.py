"""What a fit took from the end of a recording, so that a forecast can put it back."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Complex, Float

from jaxinfer.data import faults
from jaxinfer.data.timeseries import Stretch, Times
from jaxinfer.inference.pieces import Findings

CYCLES = 3  # of the slowest hum, which show its last amplitude and phase
FEWEST = 64  # samples for the same


class Removed(NamedTuple):
    """Whole turns and a baseline stay as they were at the `end`, and hum goes on."""

    end: float
    level: Float[np.ndarray, "variables"]
    frequencies: Float[np.ndarray, "lines"]  # radians for each unit of time
    amplitudes: Complex[np.ndarray, "lines variables"]

    @classmethod
    def of(cls, data: Stretch, cleaned: Stretch, seen: Findings) -> "Removed":
        """`seen` is what the cleaning found."""
        count = int(max(CYCLES * 2 * np.pi / min(seen.hum, default=np.inf), FEWEST))
        rows = np.flatnonzero(np.isfinite(cleaned.x[0]))[-count:]
        part = faults.unwrapped(data.x, seen.periods + np.zeros(len(data.x))) - cleaned.x
        since = rows - rows[-1]
        phases, step = np.outer(since, seen.hum), np.nanmedian(np.diff(data.t[rows[0] :]))
        terms = np.column_stack([np.cos(phases), np.sin(phases), since**0, since])
        cosines, sines = np.split(np.linalg.lstsq(terms, part[:, rows].T)[0][:-2], 2)
        level = (data.x - cleaned.x)[:, rows[-1]] - cosines.sum(axis=0)
        return cls(data.t[rows[-1]], level, np.divide(seen.hum, step), cosines - 1j * sines)

    def at(self, t: Times) -> Float[np.ndarray, "times variables"]:
        waves = np.exp(1j * np.outer(t - self.end, self.frequencies))
        return self.level + (waves @ self.amplitudes).real
