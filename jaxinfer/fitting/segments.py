"""Recordings, cut into segments that filters run through side by side.

A segment's filter starts from a broad belief some samples early. Once it has forgotten that start,
its likelihood is the one that a single filter would give.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from jaxinfer.data.conversion import numbers, several
from jaxinfer.data.timeseries import aligned, runs, since
from jaxinfer.dynamics import Trajectory
from jaxinfer.dynamics.checks import real_array
from jaxinfer.dynamics.precision import cast
from jaxinfer.filters import Gaussian
from jaxinfer.fitting.state_space import MOST_PARTS, Steps

BLOCK = 64  # steps in one compiled call, so that new lengths do not recompile
MAX_STEPS = 10**8
CPU_LANES, _MOST_LANES = 16, 4096
PAUSE = 1000  # usual intervals, past which a gap starts the filter afresh


class Substeps(NamedTuple):
    """Steps from `t` to `t + h` on the way to a `sample`. Only one that `arrives` has a `y`."""

    t: np.ndarray
    h: np.ndarray
    y: np.ndarray
    errors: np.ndarray
    sample: np.ndarray
    arrives: np.ndarray


class Recordings(NamedTuple):
    """The samples of all runs, end to end."""

    t: Float[np.ndarray, "samples"]
    y: Float[np.ndarray, "samples measured"]
    intervals: Float[np.ndarray, "samples"]  # since the last, or 0 where a filter starts afresh
    runs: Int[np.ndarray, "runs"]  # the first sample of each run
    names: tuple[str, ...] | None
    errors: np.ndarray | None = None  # the noise of each measurement, where they were given so
    leads: np.ndarray | None = None  # the empty samples that stand for a first state at `t0`
    epoch: float | None = None  # the date at the time of zero, if the data had dates

    @property
    def openings(self) -> np.ndarray:
        """The samples at which a filter starts afresh."""
        return np.flatnonzero(self.intervals == 0)

    @property
    def usual_interval(self) -> float:
        return float(np.median(self.intervals[self.intervals > 0]))

    @property
    def ages(self) -> np.ndarray:
        """The samples since the last opening."""
        place = np.arange(len(self.t))
        return place - np.maximum.accumulate(place * (self.intervals == 0))

    def unbroken(self) -> "Recordings":
        """With no opening but the first sample of each run."""
        intervals = np.diff(self.t, prepend=0)
        intervals[self.runs] = 0
        return self._replace(intervals=intervals)

    def begun_at(self, t0: float) -> "Recordings":
        """With an empty sample at this time before each run that begins later."""
        if t0 > (first := self.t[self.runs].min()):
            raise ValueError(f"t0 = {t0:g} must not be after the first measurement, at {first:g}")
        late, intervals = self.runs[self.t[self.runs] > t0], self.intervals.copy()
        intervals[late] = self.t[late] - t0
        return self._replace(
            t=np.insert(self.t, late, t0),
            y=np.insert(self.y, late, np.nan, axis=0),
            intervals=np.insert(intervals, late, 0),
            runs=self.runs + np.searchsorted(late, self.runs),
            errors=None if self.errors is None else np.insert(self.errors, late, 1, axis=0),
            leads=np.insert(np.zeros(len(self.t), bool), late, True),
        )

    def as_given(self) -> "Recordings":
        """The reverse of `begun_at`."""
        if self.leads is None:
            return self
        kept, intervals = ~self.leads, np.where(np.roll(self.leads, 1), 0, self.intervals)
        runs = self.runs - np.searchsorted(np.flatnonzero(self.leads), self.runs)
        errors = None if self.errors is None else self.errors[kept]
        t, y = self.t[kept], self.y[kept]
        return Recordings(t, y, intervals[kept], runs, self.names, errors, None, self.epoch)

    def run_of(self, samples: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.runs, samples, "right") - 1

    def steps(self, ends: np.ndarray, index: np.ndarray) -> Substeps:
        """The steps with the numbers in `index`. `ends` has the one that arrives at each sample."""
        sample = np.searchsorted(ends, index)
        count = ends[sample] - np.where(sample > 0, ends[sample - 1], -1)
        h, to_go = self.intervals[sample] / count, ends[sample] - index
        arrives = to_go == 0
        y = np.where(arrives[..., None], self.y[sample], np.nan)
        errors = np.ones_like(y) if self.errors is None else self.errors[sample]
        return Substeps(self.t[sample] - (to_go + 1) * h, h, y, errors, sample, arrives)

    def cut(self, knots: np.ndarray | None) -> tuple["Recordings", Int[np.ndarray, "samples"]]:
        """With an empty sample at each of these ordered times; and the rows of the real ones."""
        if knots is None or not len(knots):
            return self, np.arange(len(self.t))
        margin = 1e-6 * self.intervals  # A knot that is a sample's time but for rounding adds none.
        first = np.searchsorted(knots, self.t - self.intervals + margin, "right")
        counts = np.maximum(np.searchsorted(knots, self.t - margin) - first, 0)
        rows, sample = np.cumsum(counts + 1) - 1, np.repeat(np.arange(len(counts)), counts + 1)
        knot = np.arange(len(sample)) + (first + counts - rows)[sample]
        added = np.arange(len(sample)) < rows[sample]
        t = np.where(added, knots.take(knot, mode="clip"), self.t[sample])
        y = np.where(added[:, None], np.nan, self.y[sample])
        intervals = np.where(self.intervals[sample] > 0, np.diff(t, prepend=t[0]), 0)
        errors = None if self.errors is None else self.errors[sample]
        return Recordings(t, y, intervals, rows[self.runs], self.names, errors), rows

    def with_errors(self, given: Any) -> "Recordings":
        """With a standard deviation for each measurement, laid out as the data were."""
        listed = several(given) and (len(self.runs) > 1 or len(given) == 1)
        parts = [real_array("measurement_std", part) for part in (given if listed else [given])]
        own, size = np.split(self.y, self.runs[1:]), self.y.shape[1]
        shapes = [part.shape + (1,) * (part.ndim == 1 == size) for part in parts]
        if shapes != [y.shape for y in own]:
            raise ValueError(
                f"measurement_std must be one number or {size}, or have the data's own shape, not "
                f"{[part.shape for part in parts]}"
            )
        errors = np.where(np.isnan(self.y), 1, np.concatenate(parts).reshape(self.y.shape))
        if not np.all((errors >= 0) & np.isfinite(errors)):
            raise ValueError("measurement_std must be finite and not negative at each measurement")
        return self._replace(errors=errors)


def _merged(run: Any) -> Any:
    """A dict of (times, values) by variable as one table, with NaN where a variable has no time."""
    if not isinstance(run, Mapping):
        return run
    columns = []
    for name, given in run.items():
        pair = (given.index, given) if hasattr(given, "to_numpy") else given
        t, y = (real_array(name, part) for part in pair) if len(pair) == 2 else (np.zeros(()),) * 2
        if t.ndim != 1 or t.shape != y.shape or not np.all(np.diff(t) > 0):
            raise ValueError(f"{name!r} needs (times, values) of one length, with rising times")
        columns.append((t, y))
    times = np.unique(np.concatenate([t for t, _ in columns]))
    table = np.full((len(times), len(columns)), np.nan)
    for column, (t, y) in zip(table.T, columns, strict=True):
        column[np.searchsorted(times, t)] = y
    return Trajectory(times, table, tuple(run))


def read(
    data: Any,
    dt: Any,
    times: Any,
    discrete: bool,
    default_dt: Any = None,
    epoch: float | None = None,
) -> Recordings:
    """Dates count from the `epoch`, or else from the first run's first."""
    data = [*map(_merged, data)] if isinstance(data, list) else _merged(data)
    found = list(aligned(runs(data, dt, times, 1 if discrete else default_dt)))
    if not found or min(len(run.x) for run in found) < 2:
        raise ValueError("too few samples: each run needs at least 2")
    found = list(since(found[0].epoch if epoch is None else epoch, found))
    y = np.concatenate([numbers(run.x) for run in found])
    if np.isinf(y).any():
        raise ValueError("the data hold an infinite value: mark a missing one with NaN")
    if np.any(np.isfinite(y).sum(axis=0) < 2):
        raise ValueError("too few samples: each measured variable needs at least 2")
    clocks = [np.arange(len(run.x)) * (run.dt or 0) if run.t is None else run.t for run in found]
    if discrete and any(np.any(t % 1) for t in clocks):
        raise ValueError("a map's data must be measured at whole numbers of steps")
    intervals = np.concatenate([np.diff(t, prepend=t[0]) for t in clocks])
    intervals[intervals > PAUSE * np.median(intervals[intervals > 0])] = 0
    starts = np.cumsum([0] + [len(t) for t in clocks[:-1]])
    t, first = np.concatenate(clocks), found[0]
    return Recordings(t, y, intervals, starts, first.names, epoch=first.epoch)


class Chunk(NamedTuple):
    """Segments in lanes. `samples` gives the sample that each step ends in, or −1.

    `opens` gives the number of the opening at which each lane starts, or more than there are.
    `rows` gives the sample or knot that each step leads towards.
    """

    start: Gaussian
    steps: Steps
    samples: np.ndarray
    opens: np.ndarray
    rows: np.ndarray

    def pinned(self, origins: np.ndarray) -> "Chunk":
        """With the states at the first openings known to be these."""
        mean, factor = map(np.copy, self.start)
        lanes = self.opens < len(origins)
        mean[:, lanes], factor[..., lanes] = origins[self.opens[lanes]].T, 0
        return self._replace(start=Gaussian(mean, factor))

    def used(self) -> "Chunk":
        """Without the lanes that only fill it up."""
        count = np.count_nonzero(self.samples.max(axis=0) >= 0)
        return jax.tree.map(lambda array: array[..., :count], self)

    def blocks(self) -> Iterator[Steps]:
        for first in range(0, len(self.samples), BLOCK):
            yield Steps(*(array[first : first + BLOCK] for array in self.steps))


@dataclass(frozen=True)
class Plan:
    """How the filters run through the data.

    Attributes:
        centres, sizes: The broad belief about the state at each sample: its mean and its spread.
        first: The mean and spread of each run's first state, if they are known.
        longest: The longest integration step, before each is split into `split`.
        warm_up: The samples that a segment starts early. A segment is 2 to 4 times as long.
        origins: The state at each opening, if exact orbits start from there, and no filter runs.
        clock: The type of the field's first argument, if it is not `dtype`.
        knots: The times of the inputs' samples, on which steps end.
        fewest: The steps that the way to each sample or knot has proved to need, unsplit.
    """

    data: Recordings
    centres: np.ndarray
    sizes: np.ndarray
    first: tuple[np.ndarray, np.ndarray] | None
    dtype: np.dtype
    longest: float
    split: int = 1
    warm_up: int = 128
    origins: np.ndarray | None = None
    clock: np.dtype | None = None
    knots: np.ndarray | None = None
    fewest: np.ndarray | int = 1

    @cached_property
    def _cut(self) -> tuple[Recordings, np.ndarray]:
        return self.data.cut(self.knots)

    @cached_property
    def plain(self) -> float:
        """The steps in all that there would be without error control."""
        return float(replace(self, fewest=1).substeps.sum())

    @cached_property
    def substeps(self) -> np.ndarray:
        """Those on the way to each sample or knot."""
        intervals = self._cut[0].intervals
        counts = np.maximum(np.ceil(intervals / self.longest), self.fewest) * self.split
        counts[intervals == 0] = 1
        if not counts.sum() <= MAX_STEPS:
            raise ValueError(
                f"the system needs steps of {self.longest / self.split:.2g}, which makes "
                f"{counts.sum():.2g} over these data, and the limit is {MAX_STEPS:.0e}: it is too "
                "stiff, or the times are in another unit than its rates"
            )
        return counts.astype(int)

    def refined(self, parts: np.ndarray) -> "Plan":
        """With the steps towards each sample or knot in so many parts, or itself if they are."""
        counts = self.substeps // self.split
        if not (short := (parts > 1) & (counts < MOST_PARTS)).any():
            return self
        # Other parameters move a burst a little, so its neighbours take its steps too.
        wanted = np.pad(np.minimum(short * parts * counts, MOST_PARTS), 1)
        wanted = np.max([wanted[:-2], wanted[1:-1], wanted[2:]], axis=0)
        return replace(self, fewest=np.maximum(self.fewest, wanted))

    @cached_property
    def segments(self) -> np.ndarray:
        """The samples at which each one's filter starts, starts and stops counting, and stops."""
        edges = np.append(self.data.openings, len(self.data.t))
        # Shorter segments would waste more steps on warming up, and longer ones leave lanes idle.
        rows, length = [], np.clip(-(-edges[-1] // CPU_LANES), 2 * self.warm_up, 4 * self.warm_up)
        for begin, end in zip(edges[:-1], edges[1:], strict=True):
            cuts = (
                np.arange(begin, end, length)
                if end - begin > 12 * self.warm_up
                else np.array([begin])
            )
            stops = np.append(cuts[1:], end)
            row = np.stack([cuts - self.warm_up, cuts, stops, stops + self.warm_up], axis=1)
            rows.append(np.clip(row, begin, end))
        return np.concatenate(rows)

    def chunks(self, overrun: bool = False) -> Iterator[Chunk]:
        """Each is spread over all the data. With `overrun`, filters go on into the next segment."""
        count, width = len(self.segments), CPU_LANES
        if jax.default_backend() != "cpu":
            width = min(1 << (count - 1).bit_length(), _MOST_LANES)
        width = width if count > 3 else 1
        ends, total = np.cumsum(self.substeps) - 1, -(-count // width)
        for i in range(total):
            yield self._chunk(self.segments[i::total], width, ends, overrun)

    def _chunk(self, segments: np.ndarray, width: int, ends: np.ndarray, overrun: bool) -> Chunk:
        used = np.arange(width) < len(segments)
        early, first, stop, late = segments[np.arange(width) % len(segments)].T
        data, rows = self._cut
        begin, last = ends[rows[early]], ends[rows[(late if overrun else stop) - 1]]
        length = -(-(np.max(last - begin) + 1) // BLOCK) * BLOCK
        index = begin + np.arange(length)[:, None]
        active = (index <= last) & used
        t, h, y, errors, row, arrives = data.steps(ends, np.minimum(index, last))
        sample = np.searchsorted(rows, row)
        # A lane's first step only takes a measurement, and those after its last do nothing.
        moves, measured = active & (index > begin), active & arrives & (rows[sample] == row)
        steps = Steps(
            t=np.where(moves, t, self.data.t[sample]).astype(self.clock or self.dtype),
            h=h * moves,
            y=np.where(measured[..., None], y, np.nan).swapaxes(1, 2),
            errors=errors.swapaxes(1, 2),
            counted=measured & (sample >= first) & (sample < stop),
            run=self.data.run_of(sample).astype(np.int32),
        )
        mean, spread = self.centres[early], np.tile(self.sizes, (width, 1))
        if self.first is not None:
            opening = np.isin(early, self.data.runs)
            mean[opening], spread[opening] = self.first
        start = cast((mean.T, np.eye(len(self.sizes))[..., None] * spread.T), self.dtype)
        openings = self.data.openings
        opens = np.where(np.isin(early, openings), np.searchsorted(openings, early), len(openings))
        samples = np.where(measured, sample, -1)
        return Chunk(Gaussian(*start), cast(steps, self.dtype), samples, opens, row)


def by_run(data: Recordings, values: np.ndarray) -> np.ndarray | Sequence[np.ndarray]:
    """An array over the samples that were given: as it is for one run, and else as a list."""
    values, data = values if data.leads is None else values[~data.leads], data.as_given()
    return values if len(data.runs) == 1 else np.split(values, data.runs[1:])
