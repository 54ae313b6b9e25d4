"""A few channels as delay vectors, and the model that predicts the next value from one.

A series is channels × samples, in standard deviations about its mean, with NaN at every break.
"""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxinfer.data.timeseries import ahead
from jaxinfer.embedding.network import Kinked, Network, fitted

_PARTS = 6  # One in so many samples is held out.


class Window(NamedTuple):
    """A delay vector holds `taps` successive means of each channel, each over `stride` samples."""

    stride: int
    taps: int

    def rows(self, series: np.ndarray) -> "Rows":
        means = block_means(series, self.stride)
        past = np.concatenate([ahead(means, -self.stride * j) for j in range(1, self.taps + 1)])
        whole = np.isfinite(past[:: len(series)].sum(axis=0) + means[0])
        whole[: self.stride * self.taps] = False
        return Rows(past[:, whole], means[:, whole], np.flatnonzero(whole))


def block_means(series: np.ndarray, length: int) -> np.ndarray:
    """The mean over `length` samples from each one on."""
    means = sum((ahead(series, j) for j in range(1, length)), series) / length
    means[:, series.shape[1] - length + 1 :] = np.nan
    return means


class Rows(NamedTuple):
    """Delay vectors with the newest values first, what followed them, and where that began."""

    past: np.ndarray
    following: np.ndarray
    at: np.ndarray

    def some(self, chosen: np.ndarray, most: int, random: np.random.Generator) -> "Rows":
        """At `most` so many of the `chosen` rows, from all over them."""
        rows = np.flatnonzero(chosen)
        if rows.size > most:  # An even choice could fall in step with a cycle.
            rows = np.sort(random.choice(rows, most, replace=False))
        return Rows(*(part[..., rows] for part in self))


def held_out(series: np.ndarray) -> np.ndarray:
    """Marks three stretches of the samples, which no model learns from."""
    place = np.cumsum(np.isfinite(series[0]))
    return place * 3 * _PARTS // (place[-1] + 1) % _PARTS == _PARTS - 1


class Predictor(NamedTuple):
    """A network for each channel."""

    window: Window
    networks: tuple[Network, ...]

    @classmethod
    def learnt(
        cls, window: Window, rows: Rows, units: int, rounds: int, random: np.random.Generator
    ) -> "Predictor":
        networks = tuple(Network.random(rows.past, units, random) for _ in rows.following)
        return cls(window, networks).improved(rows, rounds)

    def improved(self, rows: Rows, rounds: int) -> "Predictor":
        pairs = zip(self.networks, rows.following, strict=True)
        return self._replace(networks=tuple(fitted(n, rows.past, y, rounds) for n, y in pairs))

    def __call__(self, past: np.ndarray) -> np.ndarray:
        return np.array([net(past) for net in self.networks])

    def slopes(self, past: np.ndarray) -> np.ndarray:
        """Channels × inputs × rows."""
        return np.array([net.slopes(past) for net in self.networks])

    def run(self, past: np.ndarray, steps: int, limits: np.ndarray) -> np.ndarray:
        """The next values without noise (steps × channels × rows), kept within `limits`."""
        values = []
        for _ in range(steps):
            values.append(self(past).clip(*limits[..., None]))
            past = np.concatenate([values[-1], past[: -len(self.networks)]])
        return np.array(values)


class DelayMap(eqx.Module):
    """The rule of a reconstructed `Map`, whose state is a delay vector in the channels' own units.

    Its parameters are the layers of `Network`, with a leading axis of channels. A prediction stays
    within `limits` (2 × channels), so the map is bounded wherever noise takes it.
    """

    centre: tuple[float, ...] = eqx.field(static=True)
    scale: tuple[float, ...] = eqx.field(static=True)
    limits: tuple[tuple[float, ...], ...] = eqx.field(static=True)
    kinked: bool = eqx.field(static=True, default=False)

    def __call__(self, n: Any, x: jax.Array, p: dict[str, Any]) -> jax.Array:
        centre, scale, limits = (
            np.array(a, x.dtype) for a in (self.centre, self.scale, self.limits)
        )
        past = ((x.reshape(-1, len(scale)) - centre[None]) / scale[None]).reshape(-1, 1)
        layers, kind = [p[name] for name in Network._fields], Kinked if self.kinked else Network
        new = [kind(*(a[i] for a in layers))(past, jnp) for i in range(len(scale))]
        new = centre + scale * jnp.clip(jnp.concatenate(new), *limits)
        return jnp.concatenate([new, x[: -len(scale)]])
