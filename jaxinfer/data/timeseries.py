"""Recordings as stretches of samples in which NaN marks every break."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxinfer.data import conversion
from jaxinfer.dynamics.checks import positive

SLICE = 2**16  # samples read at a time
PAUSE = 20  # usual intervals without a sample, after which a new track begins

Times = Float[np.ndarray, "samples"]
Samples = Float[np.ndarray, "variables samples"]
# What the variables of a recording are. A map has iterates, and a flow of order 2 the last three.
Recorded = Literal["states", "iterates", "positions", "velocities", "both"]


class Run(NamedTuple):
    """One recording. `x` (samples × variables) may still lie on disk.

    It is `anchored` if its times were given as numbers, and not just counted from its start. Dates
    become seconds since the `epoch`, which is in seconds since 1970.
    """

    x: Any
    t: Times | None
    dt: float | None
    names: tuple[str, ...] | None
    anchored: bool = False
    epoch: float | None = None

    @property
    def times(self) -> Times:
        return np.arange(self.x.shape[0]) * (self.dt or 0.0) if self.t is None else self.t


class Stretch(NamedTuple):
    """Samples in memory: times, and values (variables × samples) that are all NaN at a break."""

    t: Times
    x: Samples

    def cut(self, start: int | None, stop: int | None) -> "Stretch":
        return Stretch(self.t[start:stop], self.x[:, start:stop])


def join(stretches: list[Stretch]) -> Stretch:
    return Stretch(*(np.concatenate(parts, axis=-1) for parts in zip(*stretches, strict=True)))


def gap(variables: int) -> Stretch:
    return Stretch(np.full(1, np.nan), np.full((variables, 1), np.nan))


def ahead(values: Float[np.ndarray, "... samples"], steps: int) -> Float[np.ndarray, "... samples"]:
    """What lies `steps` samples after each one. It wraps around, and takes JAX's arrays too."""
    if not steps or values.shape[-1] <= 1:
        return values
    return values.__array_namespace__().roll(values, -steps, axis=-1)


def usual_interval(t: Times) -> float:
    """The median of the latest steps forward, or infinity if there is none."""
    steps = np.diff(t[-2048:])
    return float(np.median(steps[steps > 0])) if np.any(steps > 0) else np.inf


def jitter(t: Times, step: float) -> float:
    """How far the intervals typically are from this step, as those of calendar months are."""
    steps = np.diff(t)
    misses = steps[np.abs(steps - step) < step / 2] - step
    return float(np.sqrt(misses @ misses / max(misses.size, 1)))


def track_starts(t: Times) -> Int[np.ndarray, "tracks"]:
    """The first sample of each track. One ends where the clock restarts or pauses."""
    timed = np.flatnonzero(np.isfinite(t))
    steps = np.diff(t[timed], prepend=np.inf)
    return timed[(steps <= 0) | (steps > PAUSE * usual_interval(t[timed[:1024]]))]


def equation_count(variables: int, recorded: Recorded) -> int:
    """Of samples that hold positions wherever they hold velocities."""
    return variables // 2 if recorded in ("both", "velocities") else variables


def read(
    data: Any,
    velocities: Any,
    order: int,
    dt: float | None,
    times: Any,
    default_dt: float | None = None,
) -> tuple[Recorded, Iterator[Run]]:
    """What was recorded, and its runs."""
    if data is None and velocities is None:
        raise ValueError("there are no data")
    found = runs(velocities if data is None else data, dt, times, default_dt)
    if velocities is None:
        return "states" if order == 1 else "positions", found
    return ("velocities", found) if data is None else ("both", _with_velocities(found, velocities))


def aligned(
    found: Iterator[Run], names: tuple[str, ...] | None = None, size: int = 0
) -> Iterator[Run]:
    """Raise at a run that has other variables than the first, or than these `names` and `size`."""
    for run in found:
        names, size = names or run.names, size or run.x.shape[1]
        if run.names and run.names != names:
            raise ValueError(f"a run has the variables {run.names}, but the first had {names}")
        if run.x.shape[1] != size:
            raise ValueError(f"a run has {run.x.shape[1]} variables, but the first {size}")
        yield run


def since(epoch: float | None, found: Iterable[Run]) -> Iterator[Run]:
    """With all dates counted from this `epoch`, if there is one."""
    for run in found:
        if epoch is not None and run.epoch is not None:
            run = run._replace(t=run.times + (run.epoch - epoch), anchored=True, epoch=epoch)
        yield run


def runs(
    data: Any, dt: float | None = None, times: Any = None, default_dt: float | None = None
) -> Iterator[Run]:
    """The recordings in `data`: one, a list of them, or an iterator."""
    if dt is not None and times is not None:
        raise ValueError("give dt= or times=, not both")
    dt = None if dt is None else positive("dt", dt)
    shared = times is None or not conversion.several(times)
    clocks = itertools.repeat(times) if shared else iter(times)
    first = None
    for number, item in enumerate(conversion.items(data), 1):
        # The labelled runs of one file may be columns, each with a note in place of a unit.
        if hasattr(item, "check_units") and not item.run:
            item.check_units(first := first or item, f"run {number}")
        clock = next(clocks, None)
        if clock is None and not shared:
            raise ValueError("times= lists fewer runs than the data have")
        yield _run(item, dt, clock, default_dt)


def _with_velocities(positions: Iterator[Run], velocities: Any) -> Iterator[Run]:
    """Runs whose variables are the positions and then the velocities."""
    for run, item in itertools.zip_longest(positions, conversion.items(velocities)):
        if run is None or item is None:
            raise ValueError("the positions and the velocities have different numbers of runs")
        v = conversion.values(item)[0]
        if v.shape != run.x.shape:
            raise ValueError(f"velocities have shape {v.shape}, but positions {run.x.shape}")
        yield run._replace(x=_SideBySide(run.x, v))


class _SideBySide:
    """Two arrays read as one, a slice at a time."""

    def __init__(self, left: Any, right: Any) -> None:
        self.parts, self.shape = (left, right), (len(left), 2 * left.shape[1])

    def __getitem__(self, rows: slice) -> np.ndarray:
        return np.hstack([conversion.numbers(part[rows]) for part in self.parts])


def stretches(run: Run, start: float = 0.0) -> Iterator[Stretch]:
    """The run, a slice at a time. Without times of its own, it begins at `start`."""
    longest = np.inf if run.t is None else _longest_step(run.t)
    for first in range(0, run.x.shape[0], SLICE):
        x = np.array(conversion.numbers(run.x[first : first + SLICE]).T, order="C")
        if not np.isfinite(x).all():
            if np.isinf(x).any():
                sample = first + np.argmax(np.isinf(x).any(axis=0))
                raise ValueError(f"sample {sample} is infinite: mark a missing value with NaN")
            x[:, np.isnan(x).any(axis=0)] = np.nan
        if run.t is None:
            yield Stretch(start + np.arange(first, first + x.shape[1]) * run.dt, x)
            continue
        t = run.t[first : first + SLICE]
        breaks = np.flatnonzero(np.diff(t, prepend=run.t[max(first - 1, 0)]) > longest)
        yield Stretch(np.insert(t, breaks, np.nan), np.insert(x, breaks, np.nan, axis=1))


def _longest_step(t: Times) -> float:
    """Past this an interval is a gap: a dropped sample of an even clock, or a pause."""
    steps = np.diff(t[: 4 * SLICE])
    if not steps.size:
        return np.inf
    usual = np.median(steps)
    return usual * (1.5 if np.mean(np.abs(steps / usual - 1) < 1e-3) > 0.5 else 6)


def _run(item: Any, dt: float | None, times: Any, default_dt: float | None) -> Run:
    x, own, names = conversion.values(item)
    if times is None and not isinstance(own, conversion.RowNumbers | None):
        if isinstance(own, conversion.FileTimes):
            t, epoch, anchored = _clock(own.t, len(x))[0], own.epoch, bool(own.t[0])
        else:
            t, epoch = _clock(own, len(x))
            anchored = epoch is None
        if dt is not None and len(t) > 1 and abs((usual := np.median(np.diff(t))) / dt - 1) > 0.01:
            raise ValueError(f"dt = {dt:g}, but the data's own times are {usual:g} apart")
        return Run(x, t, None, names, anchored, epoch)
    if times is not None:
        t, epoch = _clock(times, len(x))
        return Run(x, t, None, names, epoch is None, epoch)
    if (dt := dt or default_dt) is None:
        raise ValueError("the data carry no times: give the sampling interval dt=, or times=")
    if own is not None and np.any(np.diff(own.rows) > 1):
        if np.diff(own.rows).min() > 1:
            raise ValueError(
                f"the index counts {own.rows[:3].tolist()}..., so dt could be the step of a row or "
                "of the index: reset the index, or give times="
            )
        return Run(x, own.rows * dt, dt, names)
    return Run(x, None, dt, names)


def _clock(times: Any, count: int) -> tuple[Times, float | None]:
    """The times as numbers, and the epoch of dates."""
    t, epoch = np.asarray(times), None
    if t.dtype.kind in "mM":
        first, second = t.ravel()[:1], np.timedelta64(1, "s")
        t, epoch = (t - first) / second, float(np.sum((first - np.zeros_like(first)) / second))
    if t.shape != (count,) or t.dtype.kind not in "fiu":
        raise ValueError(f"{count} samples need {count} times, not {t.dtype}{list(t.shape)}")
    rounding, t = np.spacing(np.abs(t).max(initial=0)), t.astype(np.float64, copy=False)
    if not np.isfinite(t).all():
        raise ValueError(f"the time of sample {np.argmin(np.isfinite(t))} is missing")
    if np.any(back := t[1:] <= t[:-1]):
        i = np.argmax(back)
        raise ValueError(
            f"times must increase, but sample {i + 1} at {t[i + 1]:g} follows {t[i]:g}. Sort the "
            "samples, negate an age, or pass separate runs as a list"
        )
    if count > 1 and rounding > 1e-6 * (t[-1] - t[0]) / count:  # an even clock stored in float32
        even = np.linspace(t[0], t[-1], count)
        t = even if np.abs(even - t).max() <= 2 * rounding else t
    return t, epoch
