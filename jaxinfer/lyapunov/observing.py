"""A lane that follows an orbit and averages a function of its state under a smooth window."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxinfer.dynamics.closures import Observable
from jaxinfer.dynamics.precision import two_sum
from jaxinfer.dynamics.solvers import solver_step
from jaxinfer.dynamics.stepping import explicit_step, step_factor
from jaxinfer.lyapunov import noise
from jaxinfer.lyapunov.model import Inputs, Model
from jaxinfer.lyapunov.program import GROUP, Lane, error_scale


class Windows(NamedTuple):
    """A table of records by name. Each array is blocks × ... × lanes."""

    mean: Any
    low: Any
    high: Any
    finished: Any

    @staticmethod
    def of(table: Any) -> "Windows":
        m = table.shape[1] // 3
        return Windows(table[:, :m], table[:, m : 2 * m], table[:, 2 * m : -1], table[:, -1] > 0)


def magnitude(observe: Any, x: jax.Array, unit: jax.Array) -> jax.Array:
    """What an observable's error is measured against. Its value alone may be a rounding error."""
    generic = np.cos(1 + np.arange(x.size) ** 2).astype(x.dtype)
    value, change = jax.jvp(observe, (x,), (unit * generic,))
    change = jnp.where(jnp.isfinite(change), jnp.abs(change), 0)
    return jnp.abs(value) + change + float(jnp.finfo(x.dtype).tiny) ** 0.4


@dataclass(frozen=True)
class Observing:
    """A `Program` whose blocks each record a mean of the `count` values of `observable`.

    It is given `x`, `t`, the step `h`, the `tolerance`, a random `dither`, the time of a `turn`,
    the length of block 0 (`first`) and of the others (`span`), `cap`, the most steps in a turn, and
    with noise a random `stream`. A lane that fails ends with a NaN for `h`.
    """

    model: Model
    observable: Observable
    count: int
    solver: Any = None

    def shapes(self) -> dict[str, tuple[int, ...]]:
        given = ["t", "h", "tolerance", "dither", "turn", "first", "span", "cap"]
        return {
            **dict.fromkeys([*given, "length", "elapsed", "group", "steps"], ()),
            **dict.fromkeys(["x", "size"], (self.model.size,)),
            **dict.fromkeys(["low", "high", "magnitude"], (self.count,)),
            **dict.fromkeys(["terms", "sums", "lost"], (self.count + 1,)),
            **({"stream": (2,)} if self.model.noisy else {}),
        }

    def begin(self, inputs: Inputs, lane: Lane, block: jax.Array) -> Lane:
        zeros = {name: jnp.zeros_like(lane[name]) for name in ["sums", "lost", "elapsed", "steps"]}
        value = self.observable(self.model.system(inputs), lane["x"])
        length = jnp.where(block == 0, lane["first"], lane["span"])
        new = {"t": lane["t"] + lane["elapsed"], "length": length, "low": value, "high": value}
        return self._next_group(inputs, lane | zeros | new)

    def _next_group(self, inputs: Inputs, lane: Lane) -> Lane:
        system, x = self.model.system(inputs), lane["x"]
        size = jnp.maximum(jnp.abs(x), 0.98 * lane["size"])
        now = magnitude(lambda x: self.observable(system, x), x, error_scale(size))
        return lane | {
            "size": size,
            "magnitude": jnp.maximum(now, 0.98 * lane["magnitude"]),
            "terms": jnp.zeros_like(lane["terms"]),
            "group": jnp.zeros_like(lane["group"]),
        }

    def step(self, inputs: Inputs, lane: Lane) -> Lane:
        system, field = self.model.system(inputs), self.model.field(inputs)
        since = lane["elapsed"] + lane["group"]
        t = lane["t"] + since
        if self.model.noisy:
            stream = lane["stream"]
            lane = lane | {"stream": noise.advance(stream)}
            if self.model.discrete:
                field = noise.shaken_map(system, stream)
            else:
                field, t = noise.shaken_flow(system, stream, lane["h"], t), jnp.zeros_like(t)

        def rhs(s: jax.Array, both: tuple[jax.Array, Any]) -> tuple[jax.Array, jax.Array]:
            phase, value = (since + s) / lane["length"], self.observable(system, both[0])
            window = jnp.where(phase < 1, (4 * phase * (1 - phase)) ** 2, 0)
            return field(t + s, both[0]), jnp.concatenate([window * value, window[None]])

        new = (self._iterate if self.model.discrete else self._integrate)(rhs, lane)
        value = self.observable(system, new["x"])
        extremes = {
            "low": jnp.minimum(lane["low"], value),
            "high": jnp.maximum(lane["high"], value),
        }
        return lane | new | extremes

    def _iterate(self, rhs: Any, lane: Lane) -> Lane:
        x, terms = rhs(jnp.zeros_like(lane["t"]), (lane["x"], None))
        # As in a spectrum, disturbing the last bit keeps the orbit out of spurious cycles.
        dither = lane["dither"] + 0.6180339887498949
        dither = dither - jnp.floor(dither)
        x = x - x * (float(jnp.finfo(x.dtype).eps) * (0.5 + dither))
        return {
            "x": x,
            "dither": dither,
            "terms": lane["terms"] + terms,
            "group": lane["group"] + 1,
        }

    def _integrate(self, rhs: Any, lane: Lane) -> Lane:
        h, tolerance, unit = lane["h"], lane["tolerance"], error_scale(lane["size"])
        weight = jnp.append(lane["magnitude"], jnp.ones_like(h)) * lane["turn"]
        start, nothing = jnp.zeros_like(h), jnp.zeros_like(weight)
        if self.solver is None:
            (x, terms), errors = explicit_step(rhs, start, (lane["x"], nothing), h)
            errors = errors[0] / unit, errors[1] / weight
        else:

            def scaled(s: jax.Array, both: Any) -> tuple[jax.Array, jax.Array]:
                rate, terms = rhs(s, (both[0] * unit, None))
                return rate / unit, terms / weight

            both = lane["x"] / unit, nothing
            (x, terms), errors = solver_step(self.solver, scaled, start, both, h, tolerance)
            x, terms = x * unit, terms * weight
        worst = jnp.sum(errors[0] ** 2) / tolerance**2
        if self.model.noisy:
            accepted, factor = noise.control(worst)
        else:
            # An observable that has been zero so far gives no scale, so a jump sets its own.
            seen = jnp.maximum(1, jnp.abs(terms / weight) * lane["turn"] / h)
            own = jnp.sum((errors[1] / seen) ** 2) / tolerance**2
            worst = worst + jnp.where(own >= 0, own, 0)
            accepted, factor = worst <= 1, step_factor(worst)
        new = {"x": x, "terms": lane["terms"] + terms, "group": lane["group"] + h}
        kept = {name: jnp.where(accepted, value, lane[name]) for name, value in new.items()}
        return kept | {"h": jnp.minimum(h * factor, lane["turn"])}

    def tally(self, inputs: Inputs, lane: Lane) -> Lane:
        sums, lost = two_sum(lane["sums"], lane["lost"], lane["terms"])
        alive = jnp.sum(jnp.abs(lane["x"])) < float(jnp.finfo(sums.dtype).max) ** 0.4
        alive &= lane["h"] > 1e-20 * lane["turn"]
        new = {
            "sums": sums,
            "lost": lost,
            "h": jnp.where(alive, lane["h"], jnp.nan),
            "elapsed": lane["elapsed"] + lane["group"],
            "steps": lane["steps"] + GROUP,
        }
        return self._next_group(inputs, lane | new)

    def running(self, inputs: Inputs, lane: Lane) -> jax.Array:
        affordable = lane["steps"] < lane["cap"] * (4 + lane["elapsed"] / lane["turn"])
        return (lane["elapsed"] < lane["length"]) & affordable & (lane["h"] == lane["h"])

    def record(self, inputs: Inputs, lane: Lane) -> jax.Array:
        finished = (lane["elapsed"] >= lane["length"]).astype(lane["t"].dtype)
        mean = lane["sums"][:-1] / lane["sums"][-1]
        return jnp.concatenate([mean, lane["low"], lane["high"], finished[None]])
