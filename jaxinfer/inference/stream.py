"""Data of any length, cut into the same pieces however they arrive, and reduced to sums."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxinfer.inference import midpoint, records, stencils
from jaxinfer.inference.choice import choose
from jaxinfer.inference.kernels import Kernels
from jaxinfer.inference.piece import Piece, Scheme
from jaxinfer.inference.records import Run, Stretch
from jaxinfer.inference.sums import Sums

PIECE = 2**16  # samples; the last piece has up to twice as many
LAGS = {"auto": None, "clean": 0, "lagged": 1}
METHODS = (*LAGS, "midpoint", "uncompensated")


@dataclass(frozen=True)
class Stream:
    """The sums of the pieces that are done with, and the samples after them."""

    kernels: Kernels
    method: str
    recorded: str  # "states", or with order 2 "positions", "velocities" or "both"
    pending: Stretch
    dt: float | None = None
    scheme: Scheme | None = None
    settled: Any = None

    def extended(self, runs: Iterator[Run], blocks: bool) -> "Stream":
        """With these runs too. `blocks` may each be the continuation of what came before."""
        stream = self
        for run in runs:
            if run.x.shape[1] != len(self.pending.x):
                raise ValueError(
                    f"a run has {run.x.shape[1]} variables, but the first had {len(self.pending.x)}"
                )
            parts = [stream.pending]
            joined = blocks and _continues(stream.pending, run, self.recorded == "positions")
            start = stream.pending.t[-1] + run.dt if joined and run.dt else 0.0
            parts += [] if joined else [records.gap(run.x.shape[1])]
            for stretch in records.stretches(run, start):
                pending = records.join([*parts, stretch])
                while pending.t.size > 2 * PIECE + 1:
                    scheme, settled = stream._reduce(pending.cut(0, PIECE))
                    stream = replace(stream, scheme=scheme, settled=settled)
                    pending = pending.cut(PIECE - 1, None)
                stream, parts = replace(stream, pending=pending, dt=run.dt), [pending]
        return stream

    def total(self) -> tuple[Scheme | None, Sums | None]:
        scheme, total = self._reduce(self.pending)
        if self.method in LAGS or total is None:
            return scheme, total
        compensated = self.method == "midpoint"
        return None, midpoint.solve(total, self.recorded, compensated, self.kernels.dtype)

    def states(self, data: Stretch) -> Stretch:
        """`data` closed by a break, and with positions if only velocities were recorded."""
        data = records.join([data, records.gap(len(data.x))])
        if self.recorded == "velocities":
            return Stretch(data.t, np.concatenate([_positions(data), data.x]))
        return data

    def typical_state(self) -> np.ndarray:
        """The first whole state among the samples that are still in memory."""
        t, x = self.states(self.pending)
        if self.recorded == "positions":
            x = stencils.rule(stencils.intervals(t, x), 2, True).states(x)
        return np.nan_to_num(x[:, np.argmax(np.isfinite(x).all(axis=0))])

    def _reduce(self, data: Stretch) -> tuple[Scheme | None, Any]:
        if not np.isfinite(data.x[0, 1:] + data.x[0, :-1]).any():
            return self.scheme, self.settled
        data = self.states(data)
        if self.method not in LAGS:
            return None, midpoint.gather(self.kernels, data, self.recorded).plus(self.settled)
        piece = Piece(self.kernels, data, self.recorded, self.settled)
        fit = choose(piece, self.scheme, LAGS[self.method])
        return (fit.scheme, fit.total) if fit else (self.scheme, self.settled)


def _continues(before: Stretch, run: Run, smooth: bool) -> bool:
    """Whether the step from the last sample to the run's first is like the steps before it."""
    if before.t.size < 10 or not run.x.shape[0]:
        return False
    t, x = before.cut(-1000, None)
    first = next(records.stretches(run._replace(x=run.x[:1], t=None, dt=1.0))).x
    h = np.diff(t, append=t[-1] + run.dt if run.t is None else run.t[0])
    if not 0 < h[-1] <= 1.01 * np.fmax.reduce(h[:-1]):
        return False
    steps = np.diff(x, append=first)
    steps = np.abs(np.diff(steps / h) if smooth else steps)
    return bool(np.all(steps[:, -1] <= 1.5 * np.fmax.reduce(steps[:, :-1], axis=1)))


def _positions(data: Stretch) -> np.ndarray:
    """Integrals of the velocities, measured from their running mean.

    The error of integrating a rough velocity takes a random walk. The mean is taken over the time
    that balances this error against the slow part of the true motion, which it also removes.
    """
    from scipy.ndimage import uniform_filter1d  # slow to import, and seldom needed

    positions = np.full_like(data.x, np.nan)
    edges = np.flatnonzero(np.diff(np.isfinite(data.x[0]), prepend=False))
    for start, stop in itertools.pairwise(edges):
        t, v = data.cut(start, stop)
        if stop - start < 3 or np.isnan(v[0, 0]):
            continue
        x = np.cumsum(np.diff(t, prepend=t[0]) * (v + np.roll(v, 1, axis=1)) / 2, axis=1)
        for row, own in zip(positions, x, strict=True):
            row[start:stop] = own - own.mean()
            if (speed := np.mean(np.diff(own) ** 2)) > 0:
                window = int(12 * np.var(own - uniform_filter1d(own, 2000)) / speed) + 1
                if 2 * window < own.size:
                    row[start:stop] = own - uniform_filter1d(own, 2 * window + 1)
    return positions
