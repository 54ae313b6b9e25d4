"""Faults of a recording that show without a model: wrapped angles, outliers, clipping and hum.

Samples run along the last axis, and NaN marks a missing one.
"""

import numpy as np

BLOCK = 128  # samples over which the size of the noise is taken as constant
OUTLYING = 5.5  # standard deviations
TURNS = np.array([2 * np.pi, np.pi, 360, 180, 400, 24, 100, *2.0 ** np.arange(25)])


def period(values: np.ndarray) -> float:
    """The whole turn of a wrapped angle, in whatever unit it has, or 0 for any other variable.

    A wrapped angle jumps across its whole range, by a turn less an ordinary step.
    """
    width, steps = np.fmax.reduce(values) - np.fmin.reduce(values), np.abs(np.diff(values))
    if not (jumps := steps[steps > width / 2]).size or (own := steps[steps <= width / 2]).size < 20:
        return 0.0
    usual = np.sqrt(np.mean(own**2))
    slack = 8 * usual / jumps.size  # by which the range may fall short of a turn
    named = TURNS[(width <= TURNS * (1 + 1e-6)) & (width + slack >= TURNS)]
    turn = named[0] if named.size else width + usual / jumps.size
    crossings = turn - jumps
    ordinary = np.median(crossings) < 2.5 * usual < turn / 3 and crossings.max() < 8 * usual
    return float(turn) if ordinary and (named.size or jumps.size > 4) else 0.0


def unwrapped(x: np.ndarray, periods: np.ndarray) -> np.ndarray:
    """Variables whose period is 0 stay as they are."""
    x = x.copy() if periods.any() else x
    for values, turn in zip(x, periods, strict=True):
        if turn:
            present = np.isfinite(values)
            values[present] = np.unwrap(values[present], period=turn)
    return x


def outliers(x: np.ndarray, h: np.ndarray, rails: np.ndarray | None) -> list[int]:
    """The samples that lie far from both neighbours, and one beside each jump.

    `h` holds the intervals, or one for all. Far is measured against the steps nearby, so that
    noise of changing size and fast but resolved motion are left alone.
    """
    found: list[int] = []
    if rails is not None:
        x = np.where((x == rails[0, :, None]) | (x == rails[1, :, None]), np.nan, x)
    for _ in range(4):  # one outlier can hide its neighbour
        steps = np.diff(x)
        if h.size == 1:
            new = _far(np.diff(steps), []) or _far(steps, [])
        else:  # by the standards of white noise, of Brownian motion and of a smooth curve
            rate, span = 1 / h[:-2] + 1 / h[1:-1], h[:-2] + h[1:-1]
            new = _far(np.diff(steps / h[:-1]) / rate**0.5, [rate**0.5, span / rate**0.5])
            new = new or _far(steps, [h[:-1] ** 0.5, h[:-1]])
        if not new:
            break
        x = x if found else x.copy()
        x[:, new], found = np.nan, found + new
    return sorted(set(found))


def jumps(x: np.ndarray, outliers: list[int]) -> np.ndarray:
    """For each variable, the number of `outliers` after which it does not come back."""
    if not outliers:
        return np.zeros(len(x))
    x = x.copy()
    x[:, outliers] = np.nan
    at, usual = np.array(outliers), np.nanmean((x[:, 2:] - x[:, :-2]) ** 2, axis=1, keepdims=True)
    return np.sum((x.take(at + 1, 1, mode="clip") - x[:, at - 1]) ** 2 > 10 * usual, axis=1)


def _far(changes: np.ndarray, units: list[np.ndarray]) -> list[int]:
    """The samples after those changes that stand out as they are, and in each of these units."""
    found = [(_peaks(series), series) for series in changes]
    for unit in units:
        found = [(np.intersect1d(at, _peaks(series / unit)), series) for at, series in found]
    return [k + 1 for at, _ in found for k in at]


def _peaks(series: np.ndarray) -> np.ndarray:
    """Where a series is larger than its neighbours, and far above its size around them."""
    size = np.empty(-(-series.size // BLOCK) * BLOCK)
    np.abs(series, out=size[: series.size])
    size[series.size :] = np.nan
    blocks = size.reshape(-1, BLOCK)
    mean = blocks @ np.full(BLOCK, 1 / BLOCK)
    if (broken := np.isnan(mean)).any():
        some = blocks[broken]
        mean[broken] = np.nansum(some, axis=1) / np.isfinite(some).sum(axis=1).clip(1)
    tall = np.flatnonzero(np.fmax.reduce(blocks, axis=1) > OUTLYING * mean)
    block, place = np.nonzero(blocks[tall] > OUTLYING * mean[tall, None])
    at = tall[block] * BLOCK + place
    beside = np.nan_to_num(series.take([at - 1, at + 1], mode="clip")) / series[at]
    # The top of a smooth bump is like its neighbours.
    if not (at := at[(np.abs(beside).max(axis=0) <= 1) & (beside.sum(axis=0) < 0.7)]).size:
        return at
    around = np.pad(size, BLOCK, constant_values=np.nan)[at[:, None] + np.arange(2 * BLOCK + 1)]
    around[:, BLOCK - 1 : BLOCK + 2] = np.nan
    noise = np.fmax(1.48 * _median(around), _median(around[:, BLOCK - 6 : BLOCK + 7]))
    if not (at := at[size[at] > OUTLYING * noise]).size:
        return at
    # A quantised series may be 0 more often than not, so one quantum is never far.
    return at[size[at] > OUTLYING * size[size > 1e-9 * size[at].min()].min()]


def _median(rows: np.ndarray) -> np.ndarray:
    return np.sort(rows)[np.arange(len(rows)), np.isfinite(rows).sum(axis=1) // 2]


def rails(x: np.ndarray) -> np.ndarray:
    """The values at which each variable is clipped (2 × variables), or else −∞ and ∞."""
    found = np.outer([-np.inf, np.inf], np.ones(len(x)))
    for side, extreme in enumerate([np.fmin, np.fmax]):
        for i, values in enumerate(x):
            edge = extreme.reduce(values)
            if (count := np.count_nonzero(values == edge)) > 5:
                following = extreme.reduce(values[values != edge], initial=np.nan)
                if 0 < 3 * np.count_nonzero(values == following) < count:
                    found[side, i] = edge
    return found


def line(series: np.ndarray, lowest: float) -> float:
    """The frequency of the strongest sharp line above `lowest`, in radians a sample, or 0."""
    bands = min(series.shape[1], 2**16) // (2 * BLOCK)
    if bands < 2:
        return 0.0
    power = np.abs(np.fft.rfft(series, 2 * BLOCK * bands)[:, 1:]) ** 2
    floor = np.median(power.reshape(len(series), bands, BLOCK), axis=2)
    floor = np.maximum(floor, np.c_[floor[:, :1], floor[:, :-1]]).repeat(BLOCK, axis=1)
    frequencies = np.linspace(0, np.pi, BLOCK * bands + 1)[1:]
    height = np.max(power / (floor + 1e-300), axis=0) * (frequencies > lowest)
    return float(frequencies[height.argmax()]) if height.max() > 40 else 0.0


def hum(x: np.ndarray, frequency: float) -> np.ndarray:
    """The part of `x` at this frequency. Its amplitude and phase may wander slowly."""
    from scipy.signal import fftconvolve  # slow to import, and seldom needed

    wave, steps = np.exp(1j * frequency * np.arange(x.shape[1])), np.diff(x, append=np.nan)
    window = np.hanning(min(x.shape[1] // 4, 2**13) | 1)[None]
    total, count = (
        fftconvolve(a, window, "same") for a in (np.nan_to_num(steps) / wave, np.isfinite(steps))
    )
    sides = 1 if np.pi - frequency < np.pi / window.size else 2
    return sides * (total / count.clip(1) / (wave[1] - 1) * wave).real
