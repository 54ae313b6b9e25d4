"""From the blocks of a run to exponents, their errors, and signs that the orbit is unsettled.

A block's sums include a bounded term from each of its ends, which would blur the exponents of a
regular orbit and inflate every error bar. So the average runs over windows that rise smoothly
through one block and fall through the next. Together they weigh all but the run's ends equally.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float

from jaxinfer.integrate.masking import namespace
from jaxinfer.integrate.observers.tangents import Blocks
from jaxinfer.numerics.intervals import student_widening
from jaxinfer.numerics.means import SMOOTHSTEP, mean_stderr, window_mean
from jaxinfer.orbits.batch import Counts, Exponents, Flags, Numbers

Table = Float[Array, "blocks record columns"]
Rates = Float[Array, "windows exponents members lanes"]

_CACHED = 8192  # Columns that are summed up at a time, so that their arrays stay in the cache.
_CLEAR_DRIFT = 5  # Standard errors.
_BOUNDED = 2  # The factors of e that the two ends of a lane may add to any of its sums.
_DEEPER = 1.5  # How much deeper than any earlier lull the last must be to end the chaos.


class Summary(NamedTuple):
    """What a round shows of each member.

    Attributes:
        exponents, scatter: The exponents, and their statistical errors.
        drift: Their change from the first half to the second, or 0 if that is not clear.
        apart: Their spread among lanes that are not on one attractor, or 0.
        latest: Those of the leader's last window.
        range: That of all windows.
        truncation: The estimated errors of the steps.
        leader: The lane that ended least chaotic.
        lull: Whether its growth ended in a deeper lull than any lane came out of.
        weaker_half: The first exponent in the half of the run where it was smaller.
        mismatch: The gap between the exponents' sum and the mean divergence.
        volume: The logarithm of the growth of volumes, summed over the lanes.
        preserves: Whether that is no more than the lanes' ends explain.
        time, steps: Those of all lanes together.
        length, turns: The time and the turns of one lane.
        longest: The most steps in a block.
        early_speed, late_speed: The top speed in the first half, and in the second.
        lasting_speed: A speed that the last two blocks both reached.
        reach: The farthest move within the last block.
    """

    exponents: Exponents
    scatter: Exponents
    drift: Exponents
    apart: Exponents
    latest: Exponents
    range: Exponents
    truncation: Exponents
    leader: Counts
    lull: Flags
    weaker_half: Numbers
    mismatch: Numbers
    volume: Numbers
    preserves: Flags
    time: Numbers
    steps: Numbers
    length: Numbers
    turns: Numbers
    longest: Numbers
    early_speed: Numbers
    late_speed: Numbers
    lasting_speed: Numbers
    reach: Numbers


def summarise(table: Table, lanes: int, volumes: bool) -> Summary:
    """From a table of records, whose first block was a warm-up.

    Each member has `lanes` neighbouring columns. `volumes` says whether those were measured.
    """
    if namespace(table) is np and table.shape[-1] == 1:
        # NumPy would add a lone column up in another order, and chaos magnifies the difference.
        return Summary(*(a[..., :1] for a in _summarise(np.repeat(table, 2, -1), 1, volumes)))
    count = table.shape[-1] // lanes
    if namespace(table) is np and (parts := min(table.shape[-1] // _CACHED, count)) > 1:
        edges = np.linspace(0, count, parts + 1).astype(int) * lanes
        found = (_summarise(part, lanes, volumes) for part in np.split(table, edges[1:-1], -1))
        return Summary(*(np.concatenate(field, -1) for field in zip(*found, strict=True)))
    return _summarise(table, lanes, volumes)


def _summarise(table: Table, lanes: int, volumes: bool) -> Summary:
    xp = namespace(table)
    blocks = Blocks.of(table[1:].reshape(len(table) - 1, table.shape[1], -1, lanes))
    count = len(blocks.time)
    # windows × exponents × members × lanes
    logs = blocks.ramp_logs[:-1] + (blocks.logs - blocks.ramp_logs)[1:]
    times = (blocks.ramp_time[:-1] + (blocks.time - blocks.ramp_time)[1:])[:, None]
    if lanes == 1:
        mean = window_mean(logs[..., 0], times[..., 0], SMOOTHSTEP, count=count - 1)
    else:
        mean = window_mean(logs.sum(0), times.sum(0), axis=-1, count=lanes)
    exponents, rates, half = mean.value, logs / times, (count - 1) // 2
    drift, apart = _changes(rates)
    halves = rates[:half, 0].sum(0).sum(-1), rates[-half:, 0].sum(0).sum(-1)
    leader, lull = _lull(blocks.logs[:, 0] - exponents[None, 0, :, None] / 2 * blocks.time)
    # Where volumes keep their size nothing attracts, so every lull ends and is part of the chaos.
    volume = blocks.volume.sum((0, 2))
    preserves = (abs(volume) < _BOUNDED * lanes) & volumes
    time, steps = blocks.time.sum((0, 2)), blocks.steps.sum((0, 2))
    speeds = blocks.speed.max(-1)
    turns = blocks.swing.sum(0) / (4 * blocks.speed.max(0))
    return Summary(
        exponents=exponents,
        scatter=mean.stderr * student_widening(mean.freedom),
        drift=drift,
        apart=apart,
        leader=xp.where(preserves, 0, leader),
        lull=lull & ~preserves,
        preserves=preserves,
        weaker_half=xp.minimum(*halves) / (half * lanes),
        latest=xp.take_along_axis(rates[-1], leader[None, :, None], axis=-1)[..., 0],
        range=rates.max((0, 3)) - rates.min((0, 3)),
        truncation=xp.sqrt(steps[None] * blocks.error2.sum((0, 3))) / time[None],
        mismatch=xp.abs(blocks.logs.sum((0, 1, 3)) - blocks.volume.sum((0, 2))) / time,
        volume=volume,
        time=time,
        steps=steps,
        length=time / lanes,
        longest=blocks.steps.max((0, 2)),
        turns=xp.where(turns > 0, turns, 0).sum(-1) / lanes,
        early_speed=speeds[: count // 2].max(0),
        late_speed=speeds[count // 2 :].max(0),
        lasting_speed=blocks.speed[-2:].min(0).max(-1),
        reach=blocks.reach[-1].max(-1),
    )


def _changes(rates: Rates) -> tuple[Exponents, Exponents]:
    """The `drift` and `apart` of a `Summary`, from the growth rates in each window."""
    xp, windows, lanes = namespace(rates), len(rates), rates.shape[-1]
    half = windows // 2
    drifts = (rates[-half:] - rates[:half]).sum(0) / half
    drift = abs(drifts.sum(-1)) / lanes
    # Neighbouring windows show the noise without the drift.
    noise2 = ((rates[1:] - rates[:-1]) ** 2).sum((0, 3)) / ((windows - 1) * lanes)
    if lanes == 1:
        error, apart = xp.sqrt(noise2 * 2 / (3 * SMOOTHSTEP - 1) / half), xp.zeros_like(drift)
    else:
        error = mean_stderr(drifts)
        # Lanes that differ far more than their own windows do are not on one attractor.
        spread = mean_stderr(rates.sum(0)) * (lanes - 1) ** 0.5 / windows
        apart = xp.where(spread**2 > 4 * noise2, spread, 0)
    return xp.where(drift > _CLEAR_DRIFT * error, drift, 0), apart


def _lull(gains: Float[Array, "blocks members lanes"]) -> tuple[Counts, Flags]:
    """The lane that ends in the deepest lull, and whether that is deeper than chaos explains.

    `gains` has each block's growth beyond half of the mean. A lull is as deep as the gain that was
    lost since a high point, and a lane came out of as much of it as it then regained.
    """
    xp = namespace(gains)
    depth = rise = passed = xp.zeros_like(gains[0])
    depths = [depth := xp.maximum(depth - gain, 0) for gain in gains]
    for before, gain in zip(depths[-2::-1], gains[:0:-1], strict=True):
        rise = xp.maximum(rise + gain, 0)
        passed = xp.maximum(passed, xp.minimum(before, rise))
    leader = xp.argmax(xp.where(depth > 0, depth, -gains[-1]), axis=-1)
    return leader, depth.max(-1) > _BOUNDED + _DEEPER * passed.max(-1)
