"""Data of any length, cut into the same pieces however they arrive, and reduced to sums."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import jax
import numpy as np
from jax.interpreters import partial_eval

from jaxinfer.data import timeseries
from jaxinfer.data.timeseries import Recorded, Run, Samples, Stretch
from jaxinfer.inference.estimator import midpoint, stencils
from jaxinfer.inference.pieces import LEAST_LAGS, Summary, added

PIECE = 2**16 - 1  # samples, which with a break fill whole chunks. The last has up to twice as many
PILOT = 1024  # states that stand for the data
RECENT = 1000  # samples whose steps show whether a block continues them
METHODS = (*LEAST_LAGS, *midpoint.METHODS)


@dataclass(frozen=True)
class Stream:
    """The summary of the pieces that are done with, and the samples after them."""

    settled: Summary
    method: str
    recorded: Recorded
    pending: Stretch
    dt: float | None = None
    baseline: bool = True  # whether one may be taken out

    def extended(self, runs: Iterator[Run], blocks: bool) -> "Stream":
        """With these runs too. `blocks` may each be the continuation of what came before."""
        settled, dt, columns = self.settled, self.dt, len(self.pending.x)
        parts, size = [self.pending], self.pending.t.size
        for run in runs:
            start, dt = 0.0, run.dt
            recent = (
                timeseries.join([p.cut(-RECENT, None) for p in parts[-200:]]) if blocks else None
            )
            if recent and _continues(recent, run, smooth=self.recorded == "positions"):
                start = recent.t[-1] + (dt or 0)
            elif size:
                if recent and not run.anchored and _restarts(recent, run) and self._reads_clock:
                    raise ValueError(
                        "the model reads the clock, and a block neither continues the last one nor "
                        "shows where it lies on that clock: give its times=, or pass it in a list "
                        "if it starts at zero"
                    )
                parts.append(timeseries.gap(columns))
            for stretch in timeseries.stretches(run, start):
                parts.append(stretch)
                size += stretch.t.size
                while size > 2 * PIECE:  # Pieces share one sample, so that no step is lost.
                    pending = timeseries.join(parts)
                    settled = self._reduce(settled, pending.cut(0, PIECE), final=False)[0]
                    parts, size = [pending.cut(PIECE - 1, None)], pending.t.size - PIECE + 1
        return replace(self, settled=settled, pending=timeseries.join(parts), dt=dt)

    @cached_property
    def _reads_clock(self) -> bool:
        kernels, columns = self.settled.kernels, len(self.pending.x)
        size = kernels.drift.memory.blocks * (columns // 2 if self.recorded == "both" else columns)
        drifts = [one.drift for one in (kernels, self.settled.diffusion_kernels) if one]
        bases = [basis for one in drifts for basis in (one.basis, one.known) if basis is not None]
        at = np.zeros((), kernels.dtype), np.zeros(size, kernels.dtype)
        trace = jax.make_jaxpr(lambda t, x: [basis(x, t) for basis in bases])(*at)
        return partial_eval.dce_jaxpr(trace.jaxpr, [True] * len(bases))[1][0]

    def total(self) -> Summary:
        """The summary of all the data, with the pending samples as the last piece."""
        total = self.finished()[0]
        if self.method in LEAST_LAGS or total.sums is None:
            return total
        compensated, dtype = self.method == "midpoint", total.kernels.dtype
        return total._replace(sums=midpoint.solve(total.sums, self.recorded, compensated, dtype))

    def finished(self) -> tuple[Summary, Stretch]:
        """The summary with the pending samples, and those as they were fitted."""
        return self._reduce(self.settled, self.pending)

    def closed(self, data: Stretch) -> Stretch:
        """`data` ending in a break, and with positions if only velocities were recorded."""
        data = timeseries.join([data, timeseries.gap(len(data.x))])
        if self.recorded == "velocities":
            return Stretch(data.t, np.concatenate([_positions(data), data.x]))
        return data

    def states(self, data: Stretch, every: bool = False) -> Stretch:
        """`PILOT` whole states, spread evenly over closed data; or `every` one."""
        t, x = data
        if self.recorded == "positions":
            x = stencils.rule(stencils.intervals(t, x), 2, True).states(x)
        elif self.recorded == "iterates":
            x = self.settled.kernels.drift.memory.states(data)
        whole = np.flatnonzero(np.isfinite(x[0] + x[-1]))
        if whole.size and not every:
            whole = whole[np.linspace(0, whole.size - 1, PILOT, dtype=int)]
        return Stretch(t[whole], x[:, whole])

    def _reduce(self, old: Summary, data: Stretch, final: bool = True) -> tuple[Summary, Stretch]:
        """The summary with one more piece, and that piece as it was fitted."""
        data = self.closed(data)
        if not np.isfinite(data.x[0, 1:] + data.x[0, :-1]).any():
            return old, data
        if old.kernels.mixing is None:  # The first piece shows whether the terms need mixing.
            if not (pilot := self.states(data)).t.size:
                return old, data
            second = old.diffusion_kernels
            old = old._replace(
                kernels=old.kernels.conditioned(*pilot),
                diffusion_kernels=second and second.conditioned(*pilot),
            )
        return added(old, data, self.recorded, self.method, self.baseline, final)


def _continues(before: Stretch, run: Run, smooth: bool) -> bool:
    """Whether the step from the last sample to the run's first is like the steps before it."""
    if before.t.size < 10 or not run.x.shape[0]:
        return False
    t, x = before.cut(-RECENT, None)
    first = next(timeseries.stretches(run._replace(x=run.x[:1], t=None, dt=1.0))).x
    h = np.diff(t, append=t[-1] + run.dt if run.t is None else run.t[0])
    if not 0 < h[-1] <= 1.01 * np.fmax.reduce(h[:-1]):
        return False
    steps = np.diff(x, append=first)
    steps = np.abs(np.diff(steps / h) if smooth else steps)
    return bool(np.all(steps[:, -1] <= 1.5 * np.fmax.reduce(steps[:, :-1], axis=1)))


def _restarts(before: Stretch, run: Run) -> bool:
    return bool(np.any(run.times[:1] <= np.fmax.reduce(before.t)))


def _positions(data: Stretch) -> Samples:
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
