"""A recording as `reconstruct` needs it: evenly sampled, standardised, and with spikes mended."""

from typing import Any, NamedTuple

import numpy as np

from jaxinfer.data import spikes, timeseries
from jaxinfer.data.timeseries import ahead
from jaxinfer.embedding.choice import memory
from jaxinfer.inference import refusals

MOST_CHANNELS = 6
FEWEST, MOST_SAMPLES = 16, 2**21
_SPIKE = 0.3  # The least height of one, in standard deviations of its channel.
_MOST_SPIKES = 0.015  # As a share of the samples. Any more belong to the dynamics.
_RESOLVED = 3  # The least memory, in samples, of a signal that can be interpolated.
_UNEVEN = 0.15  # The scatter of the intervals that rounded times may have, as a share of one.


class Channels(NamedTuple):
    """The values are `centre` + `scale` × `series`, which has NaN between runs."""

    series: np.ndarray
    centre: np.ndarray
    scale: np.ndarray
    dt: float
    names: tuple[str, ...]
    mended: int

    @classmethod
    def of(cls, data: Any, dt: float | None, times: Any) -> "Channels":
        parts: list[timeseries.Stretch] = []
        names: tuple[str, ...] = ()
        for run in timeseries.aligned(timeseries.runs(data, dt, times, 1.0)):
            size = run.x.shape[1]
            if size > MOST_CHANNELS:
                raise ValueError(
                    f"the data have {size} channels and {len(run.x)} samples, and the limit is "
                    f"{MOST_CHANNELS} channels. Samples go down the rows"
                )
            if len(run.x) + sum(part.t.size for part in parts) > MOST_SAMPLES:
                raise ValueError(f"the limit is {MOST_SAMPLES:,} samples: give a part of the data")
            names = run.names or (("x",) if size == 1 else tuple(f"x{i + 1}" for i in range(size)))
            refusals.check_variables(run._replace(t=None), names)
            # Two missing samples, unlike one, are never filled in.
            parts += [*timeseries.stretches(run), *[timeseries.gap(size)] * 2]
        if (count := sum(np.isfinite(part.x[0]).sum() for part in parts)) < FEWEST:
            raise ValueError(f"the data have {count} samples, and a model needs at least {FEWEST}")
        t, x = timeseries.join(parts)
        steps = np.diff(t)[np.isfinite(np.diff(t))]
        if not steps.size or steps.std() > _UNEVEN * steps.mean():
            raise ValueError(
                "delay vectors need evenly spaced samples, with the same interval in every run. "
                "Resample the data, or use ji.infer, which takes uneven times"
            )
        if flat := [n for n, row in zip(names, x, strict=True) if np.nanmin(row) == np.nanmax(row)]:
            raise ValueError(f"{', '.join(flat)} never changes, so there is nothing to predict")
        no_pause = np.isfinite(t) | (np.abs(ahead(t, 1) - ahead(t, -1)) < 2.5 * steps.mean())
        mended = _mend(x, no_pause)
        return cls(*_standardised(x), float(steps.mean()), names, mended)


def _standardised(x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    centre, scale = np.nanmean(x, axis=1), np.nanstd(x, axis=1)
    return (x - centre[:, None]) / scale[:, None], centre, scale


def _mend(x: np.ndarray, no_pause: np.ndarray) -> int:
    """Fill in spikes and lone missing samples of a well resolved signal, and count them.

    Each would otherwise cost two windows of data. A NaN that stands for a pause stays.
    """
    clipped = np.clip(x, *np.nanquantile(x, [0.02, 0.98], axis=1)[..., None])
    if not np.nanstd(clipped, axis=1).all() or memory(_standardised(clipped)[0]) < _RESOLVED:
        return 0
    gaps, rest = np.isnan(x[0]), x.copy()
    tall = spikes.narrow(x, _SPIKE * np.nanstd(clipped, axis=1))
    found = [k for k in spikes.among_steps(x, np.ones(1), None) if tall[k]]
    rest[:, found if len(found) < _MOST_SPIKES * x.shape[1] else []] = np.nan
    # The cubic through two neighbours on each side.
    between = (4 * (ahead(rest, 1) + ahead(rest, -1)) - ahead(rest, 2) - ahead(rest, -2)) / 6
    lone = np.isnan(rest[0]) & np.isfinite(between[0]) & no_pause
    x[:] = np.where(lone, between, rest)
    return int(np.count_nonzero(lone | (np.isnan(rest[0]) & ~gaps)))
