"""A few channels as delay vectors, and the model that predicts the next value from one.

A series is channels × samples, in standard deviations about its mean, with NaN at every break.
"""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from jaxinfer.data.timeseries import ahead
from jaxinfer.embedding.network import LAYERS, Inputs, Network
from jaxinfer.embedding.training import trained

Series = Float[np.ndarray, "channels samples"]
Values = Float[np.ndarray, "channels rows"]
Limits = Float[np.ndarray, "2 channels"]

_PARTS, _STRETCHES = 6, 3  # One in so many samples is held out, in so many stretches.


class Window(NamedTuple):
    """A delay vector holds `taps` successive means of each channel, each over `stride` samples."""

    stride: int
    taps: int

    def rows(self, series: Series) -> "Rows":
        means = block_means(series, self.stride)
        past = np.concatenate([ahead(means, -self.stride * j) for j in range(1, self.taps + 1)])
        whole = np.isfinite(past[:: len(series)].sum(axis=0) + means[0])
        whole[: self.stride * self.taps] = False
        return Rows(past[:, whole], means[:, whole], np.flatnonzero(whole))


def block_means(series: Series, length: int) -> Series:
    """The mean over `length` samples from each one on."""
    means = sum((ahead(series, j) for j in range(1, length)), series) / length
    means[:, series.shape[1] - length + 1 :] = np.nan
    return means


class Rows(NamedTuple):
    """Delay vectors with the newest values first, what followed them, and where that began."""

    past: Inputs
    following: Values
    at: Int[np.ndarray, "rows"]

    def some(self, chosen: np.ndarray, most: int, random: np.random.Generator) -> "Rows":
        """At `most` so many of the `chosen` rows, from all over them."""
        rows = np.flatnonzero(chosen)
        if rows.size > most:  # An even choice could fall in step with a cycle.
            rows = np.sort(random.choice(rows, most, replace=False))
        return Rows(*(part[..., rows] for part in self))


def held_out(series: Series) -> Bool[np.ndarray, "samples"]:
    """Marks the samples that no model learns from."""
    place = np.cumsum(np.isfinite(series[0]))
    return place * _STRETCHES * _PARTS // (place[-1] + 1) % _PARTS == _PARTS - 1


class Predictor(NamedTuple):
    """A network for each channel."""

    window: Window
    networks: tuple[Network, ...]

    @classmethod
    def learnt(
        cls, window: Window, rows: Rows, units: int, steps: int, random: np.random.Generator
    ) -> "Predictor":
        networks = tuple(Network.random(rows.past, units, random) for _ in rows.following)
        return cls(window, networks).improved(rows, steps)

    def improved(self, rows: Rows, steps: int) -> "Predictor":
        pairs = zip(self.networks, rows.following, strict=True)
        return self._replace(networks=tuple(trained(n, rows.past, y, steps) for n, y in pairs))

    @property
    def kinked(self) -> bool:
        return self.networks[0].kinked

    def __call__(self, past: Inputs) -> Values:
        return np.array([net(past) for net in self.networks])

    def slopes(self, past: Inputs) -> Float[np.ndarray, "channels inputs rows"]:
        return np.array([net.slopes(past) for net in self.networks])

    def run(
        self, past: Inputs, steps: int, limits: Limits
    ) -> Float[np.ndarray, "steps channels rows"]:
        """The next values without noise, kept within `limits`."""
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

    def __call__(self, n: jax.Array, x: jax.Array, p: dict[str, jax.Array]) -> jax.Array:
        centre, scale, limits = (
            np.array(a, x.dtype) for a in (self.centre, self.scale, self.limits)
        )
        past = ((x.reshape(-1, len(scale)) - centre[None]) / scale[None]).reshape(-1, 1)
        layers = zip(*(p[name] for name in LAYERS), strict=True)
        new = [
            Network(first, second, last, self.kinked)(past, jnp) for first, second, last in layers
        ]
        new = centre + scale * jnp.clip(jnp.concatenate(new), *limits)
        return jnp.concatenate([new, x[: -len(scale)]])
