"""A small network that predicts one number: two layers of units, beside a linear part.

Rows of data run along the last axis. Each window gives a network another number of inputs, and
compiling for each would take longer than training. So the first layer's product is left to NumPy,
and JAX differentiates what follows it, for a fixed number of rows at a time.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxinfer.dynamics.arrays import Either
from jaxinfer.dynamics.precision import own_arithmetic

Inputs = Float[np.ndarray, "inputs rows"]
Units = Float[np.ndarray, "units rows"]

LAYERS = "first", "second", "last"
_RAMP = 0.75  # The slope of the ramp that is closest to tanh.
CHUNK = 2500  # Rows in one compiled call. With a power of two, they would collide in the cache.


# An equinox module would check its fields at every trial step, which slows training by a third.
@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Network:
    """The last column of each layer is its bias.

    Attributes:
        last: The weights of the second layer's units, then of the inputs, and then a bias.
        kinked: Whether the units are ramps with two corners, and not tanh. The weights of a smooth
            network are a good start for a kinked one.
    """

    first: Float[np.ndarray, "units inputs+1"]
    second: Float[np.ndarray, "units units+1"]
    last: Float[np.ndarray, "units+inputs+1"]
    kinked: bool = field(default=False, metadata={"static": True})

    @classmethod
    def random(cls, x: Inputs, units: int, random: np.random.Generator) -> "Network":
        """Each unit of the first layer bends at one of the rows."""
        first = random.normal(size=(units, len(x))) / np.sqrt(len(x))
        bias = -np.sum(first * x[:, random.integers(x.shape[1], size=units)].T, axis=1)
        second = random.normal(size=(units, units + 1)) / np.sqrt(units)
        return cls(np.c_[first, bias], second, np.zeros(units + len(x) + 1))

    @classmethod
    def linear(cls, weights: Float[np.ndarray, "inputs+1"]) -> "Network":
        """With these weights of the inputs, and a bias. Each layer has one idle unit."""
        return cls(np.zeros((1, weights.size)), np.zeros((1, 2)), np.append(0, weights))

    @property
    def units(self) -> int:
        return len(self.second)

    def __call__(self, x: Either, xp: ModuleType = np) -> Either:
        """The prediction for each row. In a trace, `xp` is `jax.numpy`."""
        _, outer = self.layers(x, xp)
        return self.last[: self.units] @ outer + self.last[self.units : -1] @ x + self.last[-1]

    def layers(self, x: Either, xp: ModuleType = np) -> tuple[Either, Either]:
        """The values of the units in the first layer, and in the second."""
        return self._layers(_affine(self.first, x), None, xp)

    def slopes(self, x: Inputs) -> Inputs:
        """The derivatives of the prediction by each input."""
        slopes = np.repeat(self.last[self.units : -1, None], x.shape[1], axis=1)
        if self.last[: self.units].any():
            for rows, by_first, _ in self.sensitivities(x):
                slopes[:, rows] += self.first[:, :-1].T @ by_first
        return slopes

    def sensitivities(self, x: Inputs) -> Iterator[tuple[slice, Units, Units]]:
        """For some rows at a time, the prediction's derivatives by what enters each layer."""
        narrow = self.narrowed()
        upper = replace(narrow, first=None, last=narrow.last[: self.units])
        for start in range(0, x.shape[1], CHUNK):
            count = min(x.shape[1] - start, CHUNK)
            rows, drives = slice(start, start + count), np.zeros((self.units, CHUNK), np.float32)
            drives[:, :count] = _affine(narrow.first, x[:, rows])
            with own_arithmetic():
                by_first, by_second = np.asarray(_sensitivities(upper, drives))[..., :count]
            yield rows, by_first, by_second

    def narrowed(self) -> "Network":
        """In float32."""
        return replace(self, **{name: getattr(self, name).astype(np.float32) for name in LAYERS})

    def _layers(
        self, drives: Either, nudges: Either | None, xp: ModuleType
    ) -> tuple[Either, Either]:
        """From what enters the first layer's units. `nudges` are added to what enters the next."""
        inner = self._unit(drives, xp)
        drives = _affine(self.second, inner)
        return inner, self._unit(drives if nudges is None else drives + nudges, xp)

    def _unit(self, drives: Either, xp: ModuleType) -> Either:
        return xp.clip(_RAMP * drives, -1, 1) if self.kinked else xp.tanh(drives)


def _affine(layer: Either, x: Either) -> Either:
    return layer[:, :-1] @ x + layer[:, -1:]


@jax.jit
def _sensitivities(upper: Network, drives: Units) -> Float[jax.Array, "2 units rows"]:
    """`upper` is a network without the weights of its inputs."""

    def total(drives: Units, nudges: Units) -> jax.Array:
        # Rows do not affect each other, so the gradient of their sum holds that of each.
        return jnp.sum(upper.last[:, None] * upper._layers(drives, nudges, jnp)[1])

    return jnp.stack(jax.grad(total, argnums=(0, 1))(drives, jnp.zeros_like(drives)))
