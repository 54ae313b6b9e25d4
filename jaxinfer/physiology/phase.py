"""`phases`: the phases of oscillating signals, with a record of how they were filtered."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, Int

from jaxinfer.dynamics.checks import positive, real_array
from jaxinfer.physiology import quality, rhythms
from jaxinfer.physiology.rhythms import Signal, Wave
from jaxinfer.result import Labelled, Result


@dataclass(frozen=True, eq=False, repr=False)
class Phases(Result):
    """Phases at even times.

    Attributes:
        values: In radians (samples × oscillators), with NaN where they are not known.
        dt: The sampling interval.
        bandwidths: For each, the frequency of the fastest change of phase that it follows.
        names: The oscillators' labels.
    """

    values: Float[np.ndarray, "samples oscillators"]
    dt: float
    bandwidths: Float[np.ndarray, "oscillators"]
    names: tuple[str, ...]

    def _labelled(self) -> Labelled:
        columns = {name: ("time", x) for name, x in zip(self.names, self.values.T, strict=True)}
        return columns, {"time": np.arange(len(self.values)) * self.dt}

    def __repr__(self) -> str:
        return f"Phases of {', '.join(self.names)}: {len(self.values):,} samples, {self.dt:g} apart"

    @property
    def memories(self) -> Int[np.ndarray, "oscillators"]:
        """For each phase, the steps beyond which its filter no longer correlates the noise."""
        return np.maximum(np.round(2 / (self.bandwidths * self.dt)), 1).astype(int)

    @property
    def least_steps(self) -> int:
        return max(2 * self.memories.max(), 100)

    @property
    def usable(self) -> Bool[np.ndarray, "steps"]:
        """Which steps have every phase at both ends."""
        return np.isfinite(np.diff(self.values, axis=0)).all(axis=1)

    def steps(
        self,
    ) -> tuple[Float[np.ndarray, "steps oscillators"], Float[np.ndarray, "steps oscillators"]]:
        """The phases at the middle of each usable step, and their velocities over it."""
        usable = self.usable
        if usable.sum() < self.least_steps:
            raise ValueError(
                f"too few samples: the phases are known over a time of {usable.sum() * self.dt:.3g}"
                f", and a coupling needs {self.least_steps * self.dt:.3g}"
            )
        change = (np.diff(self.values, axis=0)[usable] + np.pi) % (2 * np.pi) - np.pi
        return self.values[:-1][usable] + change / 2, change / self.dt

    def blur(
        self, residuals: Float[np.ndarray, "steps oscillators"]
    ) -> Float[np.ndarray, "oscillators"]:
        """About the variance of each phase's error, given the noise in its velocity.

        A random walk has as much variance beyond a band as in the band's upper half, where the
        filters pass 0.7 of it.
        """
        variances = np.zeros(len(self.names))
        for i in np.flatnonzero(np.isfinite(self.bandwidths)):
            noise = residuals[:, i] - residuals[:, i].mean()
            walk = rhythms.detrend(np.cumsum(noise) * self.dt, 1 / self.dt, self.bandwidths[i] / 2)
            variances[i] = walk.var() / 0.7
        return variances


def labels(names: Sequence[str] | None, size: int) -> tuple[str, ...]:
    """The names of `size` oscillators."""
    names = tuple(f"x{i + 1}" for i in range(size)) if names is None else tuple(names)
    if len(names) != size or len(set(names)) != size:
        raise ValueError(f"names must be {size} different labels, not {list(names)}")
    return names


def known_phase(wave: Wave, missing: quality.Mask, margin: float) -> Signal:
    """The angle of `wave`, but NaN within `margin` samples of the ends and of what is missing."""
    unsure = quality.widen(np.pad(missing, 1, constant_values=True), margin)[1:-1]
    return np.where(unsure, np.nan, np.unwrap(np.angle(wave)))


def phases(
    signals: ArrayLike,
    rate: float,
    bands: ArrayLike | None = None,
    *,
    names: Sequence[str] | None = None,
) -> Phases:
    """The phase of each signal's main rhythm, from its analytic signal in a band around it.

    Args:
        signals: Samples × oscillators, with NaN in gaps, or one signal that holds all of `bands`.
        rate: Samples per unit of time.
        bands: A (low, high) pair of frequencies for each oscillator. By default from half to one
            and a half times the frequency of each signal's strongest rhythm, following its changes.
        names: The oscillators' labels.
    """
    x, rate = real_array("signals", signals), positive("rate", rate)
    if x.ndim not in (1, 2) or np.isfinite(x).sum(axis=0).min(initial=len(x)) < 100:
        raise ValueError(f"signals must be at least 100 samples × oscillators, not {x.shape}")
    x = np.where(np.isfinite(x), x, np.nan).reshape(len(x), -1).T
    centres = None
    if bands is None:
        names, limits = labels(names, len(x)), (20 * rate / x.shape[1], rate / 3)
        found = [rhythms.find_rhythm(s, rate, *limits) for s in x]
        if None in found:
            raise ValueError(
                f"{names[found.index(None)]} has no rhythm with at least 20 cycles and 3 samples "
                "a cycle: give its band in bands="
            )
        centres = [
            rhythms.follow(s, rate, f, *limits) for s, f in zip(x, np.array(found), strict=True)
        ]
        bands = np.outer(np.quantile(centres, rhythms.SLOW, axis=1), [0.5, 1.5])
    bands = real_array("bands", bands)
    if bands.ndim != 2 or bands.shape[1] != 2 or len(x) not in (1, len(bands)):
        raise ValueError(
            f"bands must be one (low, high) pair for each signal, not {bands.tolist()}"
        )
    low, high = bands.T
    if not np.all((low > 0) & (low < high) & (high <= rate / 2)):
        raise ValueError(f"bands need 0 < low < high ≤ {rate / 2:g}, not {bands.tolist()}")
    if len(x) == 1 and np.any(np.sort(low)[1:] < np.sort(high)[:-1]):
        raise ValueError("bands of one signal must not overlap: they would share their noise")
    x, widths = np.broadcast_to(x, (len(bands), x.shape[1])), (high - low) / 2
    values = [
        known_phase(rhythms.analytic(s, rate, centre, width), np.isnan(s), rate / width)
        for s, centre, width in zip(x, centres or bands.mean(axis=1), widths, strict=True)
    ]
    return Phases(np.stack(values, axis=1), 1 / rate, widths, labels(names, len(bands)))
