"""The mean of a function of the state under a smooth window."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxinfer.dynamics.functions import Observable
from jaxinfer.dynamics.precision import two_sum
from jaxinfer.integrate.observers.base import Entries, Lane, Observer, Shapes, Step
from jaxinfer.integrate.randomness import uneven

if TYPE_CHECKING:
    from jaxinfer.integrate.program import Program


class Windows(NamedTuple):
    """A table of `Averages`' records by name. Each array is blocks × ... × lanes."""

    mean: Any
    low: Any
    high: Any
    finished: Any

    @staticmethod
    def of(table: Any) -> "Windows":
        m = table.shape[1] // 3
        return Windows(table[:, :m], table[:, m : 2 * m], table[:, 2 * m : -1], table[:, -1] > 0)


def magnitude(observe: Callable[[jax.Array], Any], x: jax.Array, unit: jax.Array) -> jax.Array:
    """What an observable's error is measured against. Its value alone may be a rounding error."""
    generic = uneven(x.size).astype(x.dtype)
    value, change = jax.jvp(observe, (x,), (unit * generic,))
    change = jnp.where(jnp.isfinite(change), jnp.abs(change), 0)
    return jnp.abs(value) + change + float(jnp.finfo(x.dtype).tiny) ** 0.4


def lasting_magnitude(observe: Callable[[jax.Array], Any], lane: Lane) -> jax.Array:
    """The `magnitude` now, or the lane's entry of that name as it fades."""
    now = magnitude(observe, lane["x"], lane.unit)
    return jnp.maximum(now, 0.98 * lane["magnitude"])


@dataclass(frozen=True)
class Averages(Observer):
    """Records `Windows` of an observable. A lane is given the time of a `turn` of its orbit."""

    observable: Observable
    stepwise, typical = False, True

    @property
    def count(self) -> int:
        return math.prod(self.observable.shape)

    def _values(self, lane: Lane, x: jax.Array) -> jax.Array:
        return self.observable(lane.system, x)

    def _window(self, arch: jax.Array) -> jax.Array:
        """From a parabola that rises from 0 to 1 and falls back."""
        return arch**2

    def shapes(self, program: "Program") -> Shapes:
        return {
            "turn": (),
            **dict.fromkeys(["low", "high", "magnitude"], (self.count,)),
            **dict.fromkeys(["terms", "sums", "lost"], (self.count + 1,)),
        }

    def begin(self, lane: Lane) -> Entries:
        value, zeros = self._values(lane, lane["x"]), jnp.zeros_like(lane["sums"])
        return self.tally(lane) | {"low": value, "high": value, "sums": zeros, "lost": zeros}

    def _unit(self, lane: Lane) -> jax.Array:
        return jnp.append(lane["magnitude"], jnp.ones_like(lane["t"])) * lane["turn"]

    def riders(self, lane: Lane) -> jax.Array:
        return jnp.zeros_like(lane["terms"])

    def rates(self, lane: Lane, since: Any, x: jax.Array, riders: Any) -> jax.Array:
        phase = (lane["since"] + lane["elapsed"] + since) / lane["length"]
        window = jnp.where(phase < 1, self._window(4 * phase * (1 - phase)), 0)
        return jnp.append(window * self._values(lane, x), window) / self._unit(lane)

    def jumped(self, lane: Lane, jump: Any, x: jax.Array, riders: Any) -> jax.Array:
        return self.rates(lane, 0, x, riders) if lane.program.model.discrete else riders

    def error2(self, lane: Lane, step: Step) -> jax.Array:
        # An observable that has been zero so far gives no scale, so a jump sets its own.
        seen = jnp.maximum(1, jnp.abs(step.riders.end) * lane["turn"] / step.h)
        error2 = jnp.sum((step.riders.error / seen) ** 2)
        return jnp.where(error2 >= 0, error2, 0)

    def observe(self, lane: Lane, step: Step) -> Entries:
        value = self._values(lane, step.x.end)
        return {
            "terms": lane["terms"] + step.riders.end * self._unit(lane),
            "low": jnp.minimum(lane["low"], value),
            "high": jnp.maximum(lane["high"], value),
            "h": lane["turn"],
        }

    def tally(self, lane: Lane) -> Entries:
        sums, lost = two_sum(lane["sums"], lane["lost"], lane["terms"])
        return {
            "sums": sums,
            "lost": lost,
            "terms": jnp.zeros_like(sums),
            "magnitude": lasting_magnitude(functools.partial(self._values, lane), lane),
        }

    def record(self, lane: Lane) -> jax.Array:
        finished = ~lane.program.unfinished(lane)
        mean = lane["sums"][:-1] / lane["sums"][-1]
        return jnp.concatenate([mean, lane["low"], lane["high"], finished.astype(mean.dtype)[None]])

    def witness(self, program: "Program", ends: Entries) -> list[np.ndarray]:
        return [ends["low"], ends["high"]]


@dataclass(frozen=True)
class Moments(Averages):
    """Means and products of a state of this `size`, about a lane's `centre` and in its `extent`.

    The window is flat to every order at its ends, so on a torus these converge faster than any
    power of its length (Das and Yorke 2018). The `observable` is not used.
    """

    size: int

    @property
    def count(self) -> int:
        return 3 * self.size

    def shapes(self, program: "Program") -> Shapes:
        return super().shapes(program) | dict.fromkeys(["centre", "extent"], (self.size,))

    def _window(self, arch: jax.Array) -> jax.Array:
        return jnp.exp(4 - 4 / jnp.maximum(arch, 0.05))

    def _values(self, lane: Lane, x: jax.Array) -> jax.Array:
        odd = even = (x - lane["centre"]) / lane["extent"]
        if lane.program.model.angular:
            angle = lane.circle > 0
            phase = (x - lane["centre"]) * (2 * np.pi / jnp.where(angle, lane.circle, 1))
            odd, even = jnp.where(angle, jnp.sin(phase), odd), jnp.where(angle, jnp.cos(phase), odd)
        return jnp.concatenate([odd, even * (1 + even), odd * jnp.roll(odd, 1)])
