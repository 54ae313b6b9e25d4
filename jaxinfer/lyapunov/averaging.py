"""The tangent integrator: a lane that sums its tangents' growth over consecutive blocks."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxinfer.dynamics.precision import two_sum
from jaxinfer.dynamics.solvers import is_implicit
from jaxinfer.dynamics.stepping import step_factor
from jaxinfer.lyapunov import noise, tangent
from jaxinfer.lyapunov.model import Inputs, Model
from jaxinfer.lyapunov.program import GROUP, Lane, error_scale

# Up to this many entries in the tangents, a flow's are orthonormalised after every step; above
# it, after every group.
_SMALL = 100
_LONGEST_STEP = 1e12


class Blocks(NamedTuple):
    """A table of records by name. Each array is blocks × ... × lanes."""

    time: Any
    logs: Any  # The logarithm of each tangent's growth.
    volume: Any  # The integral of the divergence.
    ramp_time: Any  # `time` and `logs` again, under a weight that rises from 0 to 1.
    ramp_logs: Any
    error2: Any  # The sum of each tangent's squared step errors.
    steps: Any
    swing: Any  # The total variation of the velocity.
    speed: Any  # The largest speed.
    reach: Any  # The farthest move from the block's start, relative to the state's size.

    @staticmethod
    def of(table: Any) -> "Blocks":
        k = (table.shape[1] - 7) // 3
        columns = [0, slice(1, k + 1), k + 1, k + 2, slice(k + 3, 2 * k + 3)]
        return Blocks(*(table[:, c] for c in [*columns, slice(2 * k + 3, -4), -4, -3, -2, -1]))


def _next_dither(lane: Lane) -> jax.Array:
    """The next of a sequence of numbers that spread evenly over [0, 1)."""
    dither = lane["dither"] + 0.6180339887498949
    return dither - jnp.floor(dither)


@dataclass(frozen=True)
class Averaging:
    """The `Program` behind every spectrum.

    It is given the state and tangents `y`, the time `t`, the step `h`, the variables' `size`, a
    random `dither`, the `tolerance`, the length of block 0 (`first`) and of the others (`span`),
    `cap`, the most steps in a block, and with noise a random `stream`. A lane that fails ends with
    a NaN for `h`.
    """

    model: Model
    k: int
    solver: Any = None

    def shapes(self) -> dict[str, tuple[int, ...]]:
        k, d = self.k, self.model.size
        given = ["t", "h", "dither", "tolerance", "first", "span", "cap"]
        scalars = ["start", "length", "ahead", "elapsed", "volume", "steps", "swing", "speed"]
        states = ["size", "weight", "origin", "previous", "velocity"]
        sums = ["sums", "lost"] if self._compensated else ["sums"]
        return {
            "y": (k + 1, d),
            **dict.fromkeys([*given, *scalars, "reach", "stale"], ()),
            **dict.fromkeys(states, (d,)),
            **dict.fromkeys(["gain", "error2"], (k,)),
            **dict.fromkeys(sums, (2 * k + 3,)),
            **({"stream": (2,)} if self.model.noisy else {}),
        }

    @property
    def measures_volume(self) -> bool:
        """Whether the divergence is recorded. Beside a partial spectrum it is only sampled."""
        return self.k == self.model.size or (self.model.size <= 64 and not self.model.noisy)

    @property
    def _compensated(self) -> bool:
        return self.model.dtype == np.float32

    @property
    def _logarithmic(self) -> bool:
        """Whether `gain` is a sum of logarithms, not a product of inverse lengths."""
        return self.model.discrete or (self.solver is not None and is_implicit(self.solver))

    @property
    def _deferred(self) -> bool:
        return not self._logarithmic and self.k * self.model.size > _SMALL

    def begin(self, inputs: Inputs, lane: Lane, block: jax.Array) -> Lane:
        # A block ends with a whole group. What it ran over its length comes off the next one.
        ahead = jnp.where(block == 0, 0, lane["ahead"] + lane["sums"][0] - lane["length"])
        length = jnp.where(block == 0, lane["first"], lane["span"])
        sums = ["sums", "lost", "error2", "steps", "swing", "speed", "reach"]
        return self._next_group(
            lane
            | {name: jnp.zeros_like(lane[name]) for name in sums if name in lane}
            | {"start": lane["t"], "origin": lane["y"][0], "length": length}
            | {"ahead": jnp.where(ahead > 0, ahead, 0)}
        )

    def _next_group(self, lane: Lane) -> Lane:
        x, zero = lane["y"][0], jnp.zeros_like(lane["t"])
        size = jnp.maximum(jnp.abs(x), 0.98 * lane["size"])
        longest = jnp.minimum(lane["span"] / GROUP, _LONGEST_STEP)
        return lane | {
            "h": jnp.where(lane["h"] > longest, longest, lane["h"]),
            "size": size,
            "weight": 1 / error_scale(size),
            "previous": x,
            "gain": jnp.full_like(lane["gain"], 0 if self._logarithmic else 1),
            **dict.fromkeys(["elapsed", "volume", "stale"], zero),
        }

    def step(self, inputs: Inputs, lane: Lane) -> Lane:
        field, t = self.model.field(inputs), lane["t"] + lane["elapsed"]
        if self.model.noisy:
            system, stream = self.model.system(inputs), lane["stream"]
            lane = lane | {"stream": noise.advance(stream)}
            if self.model.discrete:
                field = noise.shaken_map(system, stream)
            else:
                field, t = noise.shaken_flow(system, stream, lane["h"], t), jnp.zeros_like(t)
        return (self._iterate if self.model.discrete else self._integrate)(field, t, lane)

    def _iterate(self, field: tangent.Field, n: jax.Array, lane: Lane) -> Lane:
        step, logs = tangent.map_step(field, n, lane["y"])
        # With finitely many states, an orbit falls into a spurious cycle or onto an unstable
        # point. Disturbing the last bit keeps it typical. Shrinking keeps it inside [0, 1].
        dither = _next_dither(lane)
        x = step.y[:1] - step.y[:1] * (float(jnp.finfo(n.dtype).eps) * (0.5 + dither))
        return lane | {
            "y": jnp.concatenate([x, step.y[1:]]),
            "dither": dither,
            "gain": lane["gain"] + logs,
            "volume": lane["volume"] + step.volume,
            "elapsed": lane["elapsed"] + 1,
        }

    def _integrate(self, field: tangent.Field, t: jax.Array, lane: Lane) -> Lane:
        y, h, tolerance = lane["y"], lane["h"], lane["tolerance"]
        if self.solver is None:
            step = tangent.flow_step(field, t, y, h)
        else:
            unit = jnp.concatenate([1 / lane["weight"][None], jnp.ones_like(y[1:])])
            stepper = tangent.in_units(self.solver, unit, tolerance)
            if self._logarithmic:
                step, logs = tangent.frame_step(field, t, y, h, stepper)
            else:
                step = tangent.flow_step(field, t, y, h, stepper)
        errors = jnp.sum(step.error[1:] ** 2, axis=1)
        worst = jnp.sum((step.error[0] * lane["weight"]) ** 2) + jnp.sum(errors)
        worst = worst * (1 / tolerance**2)
        accepted, factor = (
            noise.control(worst) if self.model.noisy else (worst <= 1, step_factor(worst))
        )
        new = {
            "y": step.y,
            "error2": lane["error2"] + errors,
            "volume": lane["volume"] + step.volume,
            "elapsed": lane["elapsed"] + h,
        }
        if self._deferred:
            # Only fresh tangents show the error in every direction, so only they may lengthen h.
            factor = jnp.where(lane["stale"] > 0, jnp.minimum(factor, 1), factor)
            new["stale"] = jnp.ones_like(h)
        else:
            frame, inverses = tangent.orthonormalise(step.y[1:])
            new["y"] = jnp.concatenate([step.y[:1], frame])
            new["gain"] = lane["gain"] + logs if self._logarithmic else lane["gain"] * inverses
        kept = {name: jnp.where(accepted, value, lane[name]) for name, value in new.items()}
        return lane | kept | {"h": h * factor}

    def tally(self, inputs: Inputs, lane: Lane) -> Lane:
        y, elapsed, gain = lane["y"], lane["elapsed"], lane["gain"]
        if self._deferred:
            frame, gain = tangent.orthonormalise(y[1:])
            y = jnp.concatenate([y[:1], frame])
        if self.k < self.model.size and self.measures_volume and not self.model.discrete:
            divergence = self.model.system(inputs).volume_rate(lane["t"] + elapsed, y[0])
            lane = lane | {"volume": divergence * elapsed}
        growth = jnp.concatenate([elapsed[None], gain if self._logarithmic else -jnp.log(gain)])
        phase = (lane["ahead"] + lane["sums"][0] + elapsed / 2) / lane["length"]
        phase = jnp.where(phase < 1, phase, 1)
        terms = jnp.concatenate([growth, lane["volume"][None], phase**2 * (3 - 2 * phase) * growth])
        if self._compensated:
            sums, lost = two_sum(lane["sums"], lane["lost"], terms)
            lane = lane | {"sums": sums, "lost": lost}
        else:
            lane = lane | {"sums": lane["sums"] + terms}
        t, limits = lane["start"] + lane["sums"][0], jnp.finfo(y.dtype)
        alive = jnp.sum(jnp.abs(y)) < float(limits.max) ** 0.4
        if not self.model.discrete:
            alive &= lane["h"] > 1e-15 * jnp.abs(t) + float(limits.tiny) ** 0.8
        # Groups that locked on to the period of a cycle would see it stand still.
        dither = _next_dither(lane)
        h = jnp.where(alive, lane["h"] * (1 - 0.15 * dither), jnp.nan)
        new = {"y": y, "t": t, "h": h, "dither": dither, "steps": lane["steps"] + GROUP}
        return self._next_group(lane | self._motion(lane) | new)

    def _motion(self, lane: Lane) -> Lane:
        """How far and how unevenly the state moves, which sets the orbit's time scale."""
        x = lane["y"][0]
        rate = jnp.where(lane["elapsed"] > 0, 1 / lane["elapsed"], 0)
        velocity = (x - lane["previous"]) * rate
        # In a direction that no tangent follows, steps at their stability limit shake the state.
        shaken = self.k < len(x) and not self.model.discrete
        share = 4 * lane["tolerance"] if shaken else 100 * float(jnp.finfo(x.dtype).eps)
        jitter = share * rate * lane["size"]
        change = jnp.max(jnp.abs(velocity - lane["velocity"]) - jitter)
        reach = jnp.max(jnp.abs(x - lane["origin"]) * lane["weight"])
        return {
            "velocity": velocity,
            "swing": lane["swing"] + jnp.where((change > 0) & (lane["steps"] > 0), change, 0),
            "speed": jnp.maximum(lane["speed"], jnp.max(jnp.abs(velocity))),
            "reach": jnp.maximum(lane["reach"], reach),
        }

    def running(self, inputs: Inputs, lane: Lane) -> jax.Array:
        unfinished = lane["ahead"] + lane["sums"][0] < lane["length"]
        return unfinished & (lane["steps"] < lane["cap"]) & (lane["h"] == lane["h"])

    def record(self, inputs: Inputs, lane: Lane) -> jax.Array:
        motion = jnp.stack([lane[name] for name in ["steps", "swing", "speed", "reach"]])
        return jnp.concatenate([lane["sums"], lane["error2"], motion])
