"""The growth of tangent vectors, summed over each block, and how the orbit moves meanwhile."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxinfer.dynamics.precision import two_sum
from jaxinfer.integrate.angles import wrapped
from jaxinfer.integrate.model import Model
from jaxinfer.integrate.observers.base import Entries, Lane, Shapes, Step
from jaxinfer.integrate.observers.frames import Frame, Riders, orthonormalise, winding_step
from jaxinfer.integrate.randomness import next_dither

if TYPE_CHECKING:
    from jaxinfer.integrate.program import Program

# Up to this many entries in the tangents, a flow's are orthonormalised after every step; above
# it, after every group.
_SMALL = 100


class Blocks(NamedTuple):
    """A table of `Tangents`' records by name. Each array is blocks × ... × lanes."""

    time: Any
    logs: Any  # The logarithm of each tangent's growth.
    volume: Any  # The integral of the divergence.
    ramp_time: Any  # `time` and `logs` again, under a weight that rises from 0 to 1.
    ramp_logs: Any
    error2: Any  # The sum of each tangent's squared step errors.
    steps: Any
    swing: Any  # The total variation of the velocity. A turn of an angle counts as a swing.
    speed: Any  # The largest speed.
    reach: Any  # The farthest move from the block's start. These three are in units of `scale`.

    @staticmethod
    def of(table: Any) -> "Blocks":
        k = (table.shape[1] - 7) // 3
        columns = [0, slice(1, k + 1), k + 1, k + 2, slice(k + 3, 2 * k + 3)]
        return Blocks(*(table[:, c] for c in [*columns, slice(2 * k + 3, -4), -4, -3, -2, -1]))


@dataclass(frozen=True)
class Tangents(Frame):
    """Records `Blocks`. A lane also widens the range of each variable, from `low` to `high`."""

    stepwise, typical = False, True

    def shapes(self, program: "Program") -> Shapes:
        k, size = self.k, program.model.size
        sums = ["sums", "lost"] if program.model.dtype == np.float32 else ["sums"]
        return super().shapes(program) | {
            **dict.fromkeys(["volume", "swing", "speed", "reach", "stale"], ()),
            **dict.fromkeys(["origin", "previous", "velocity", "low", "high"], (size,)),
            **dict.fromkeys(["gain", "error2"], (k,)),
            **dict.fromkeys(sums, (2 * k + 3,)),
        }

    def measures_volume(self, model: Model) -> bool:
        """Whether the divergence is recorded. Beside a partial spectrum it is only sampled."""
        return self.k == model.size or (
            model.size <= 64
            and not (model.noisy or model.discrete or model.hybrid or model.blank.delays)
        )

    def _logarithmic(self, program: "Program") -> bool:
        """Whether `gain` is a sum of logarithms, not a product of inverse lengths."""
        model = program.model
        return model.discrete or model.multiplicative or model.hybrid or program.method.implicit

    def _deferred(self, program: "Program") -> bool:
        return not self._logarithmic(program) and self.k * program.model.size > _SMALL

    def begin(self, lane: Lane) -> Entries:
        sums = ["sums", "lost", "error2", "swing", "speed", "reach"]
        new = {name: jnp.zeros_like(lane[name]) for name in sums if name in lane}
        # What a block ran over its length comes off the next one.
        new |= {"since": jnp.maximum(lane["since"] - lane["length"], 0), "origin": lane["x"]}
        return super().begin(lane) | new | self._next_group(lane, lane["h"])

    def _next_group(self, lane: Lane, h: jax.Array) -> Entries:
        endless = float(jnp.finfo(h.dtype).max) ** 0.3
        longest = jnp.minimum(lane["span"] / lane.program.group, endless)
        return {
            "h": jnp.where(h > longest, longest, h),
            "previous": lane["x"],
            "gain": jnp.full_like(lane["gain"], 0 if self._logarithmic(lane.program) else 1),
            **dict.fromkeys(["volume", "stale"], jnp.zeros_like(h)),
        }

    def rates(self, lane: Lane, since: jax.Array, x: jax.Array, riders: Riders) -> Riders:
        rates = super().rates(lane, since, x, riders)
        if self.k < x.size:
            return rates
        return rates._replace(volume=jnp.trace(jax.jacfwd(lambda x: lane.field(since, x))(x)))

    def jumped(self, lane: Lane, jump: Any, x: jax.Array, riders: Riders) -> Riders:
        riders = self._stretched(lane, jump, x, riders)
        if self.k < x.size:
            return riders
        axes = self._push(lane, jump, x, jnp.eye(x.size, dtype=x.dtype))
        shrinking = jnp.sum(jnp.log(orthonormalise(axes, singular=True)[1]))
        return riders._replace(volume=riders.volume - shrinking)

    def observe(self, lane: Lane, step: Step) -> Entries:
        program, (tangents, logs, volume) = lane.program, step.riders.end
        tangents = self._scaled(lane, tangents)
        new = {
            "error2": lane["error2"] + self._errors(lane, step),
            "volume": lane["volume"] + volume,
        }
        if program.model.discrete or program.model.hybrid:
            # A cycle whose steps divide a group would seem to rest.
            new["reach"] = self._reach(lane, step.x.end, step.x.start)
        if program.model.discrete:
            return new | {"tangents": tangents, "gain": lane["gain"] + logs}
        if program.model.angular and not program.model.noisy:  # A steady turning errs in no step.
            new["h"] = winding_step(lane, step, 1)
        if self._deferred(program):
            # Only fresh tangents show the error in every direction, so only they may lengthen h.
            h = jnp.where((lane["stale"] > 0) & (not program.model.noisy), step.h, jnp.inf)
            h = jnp.minimum(h, new.get("h", jnp.inf))
            return new | {"tangents": tangents, "stale": jnp.ones_like(h), "h": h}
        frame, inverses = orthonormalise(tangents)
        logs = logs if program.method.implicit else logs - jnp.log(inverses)
        gain = lane["gain"] + logs if self._logarithmic(program) else lane["gain"] * inverses
        return new | {"tangents": frame, "gain": gain}

    def tally(self, lane: Lane) -> Entries:
        program, model, x = lane.program, lane.program.model, lane["x"]
        tangents, gain, volume, elapsed = (
            lane[n] for n in ("tangents", "gain", "volume", "elapsed")
        )
        if self._deferred(program):
            tangents, gain = orthonormalise(tangents)
        if self.k < model.size and self.measures_volume(model):
            volume = lane.system.volume_rate(lane["t"], x) * elapsed
        growth = jnp.append(elapsed, gain if self._logarithmic(program) else -jnp.log(gain))
        phase = (lane["since"] - elapsed / 2) / lane["length"]
        phase = jnp.where(phase < 1, phase, 1)
        terms = jnp.concatenate([growth, volume[None], phase**2 * (3 - 2 * phase) * growth])
        new = {"sums": lane["sums"] + terms, "tangents": tangents}
        if "lost" in lane:
            new["sums"], new["lost"] = two_sum(lane["sums"], lane["lost"], terms)
        alive = jnp.isfinite(jnp.sum(tangents))
        if not (model.discrete or program.method.implicit):
            alive &= lane["h"] > 1e-15 * jnp.abs(lane["t"])
        # Groups that locked on to the period of a cycle would see it stand still.
        new["dither"] = next_dither(lane["dither"])
        h = jnp.where(alive, lane["h"] * (1 - 0.15 * new["dither"]), jnp.nan)
        new |= self._motion(lane) | self._next_group(lane, h)
        if model.angular:  # Whole turns would cost an angle its digits.
            turns = jnp.where(lane.circle > 0, jnp.floor(jnp.abs(x) / lane.circle), 0)
            x = new["x"] = new["previous"] = x - jnp.sign(x) * turns * lane.circle
        return new | {"low": jnp.minimum(lane["low"], x), "high": jnp.maximum(lane["high"], x)}

    def _jitter(self, lane: Lane) -> jax.Array:
        """Where no tangent follows, steps at their stability limit shake the state."""
        shaken = self.k < len(lane["x"]) and not lane.program.model.discrete
        share = 4 * lane["tolerance"] if shaken else 100 * float(jnp.finfo(lane["x"].dtype).eps)
        return share * lane["size"]

    def _reach(self, lane: Lane, x: jax.Array, origin: jax.Array) -> jax.Array:
        move = wrapped(x - origin, lane.circle) if lane.program.model.angular else x - origin
        reach = jnp.max((jnp.abs(move) - self._jitter(lane)) * lane["per_scale"])
        return jnp.maximum(lane["reach"], reach)

    def _motion(self, lane: Lane) -> Entries:
        """How far and how unevenly the state moves, which sets the orbit's time scale."""
        move, per_scale = lane["x"] - lane["previous"], lane["per_scale"]
        rate = jnp.where(lane["elapsed"] > 0, 1 / lane["elapsed"], 0)
        velocity = move * rate
        speed = jnp.max(jnp.abs(velocity) * per_scale)
        swing = jnp.abs(velocity - lane["velocity"]) - rate * self._jitter(lane)
        swing = jnp.max(swing * per_scale)
        if lane.program.model.angular:
            turns = jnp.max(jnp.where(lane.circle > 0, jnp.abs(move) / lane.circle, 0))
            swing = jnp.maximum(swing, 4 * speed * turns)
        later = lane["steps"] > lane.program.group
        return {
            "velocity": velocity,
            "swing": lane["swing"] + jnp.where((swing > 0) & later, swing, 0),
            "speed": jnp.maximum(lane["speed"], speed),
            "reach": self._reach(lane, lane["x"], lane["origin"]),
        }

    def record(self, lane: Lane) -> jax.Array:
        motion = jnp.stack([lane[name] for name in ["steps", "swing", "speed", "reach"]])
        return jnp.concatenate([lane["sums"], lane["error2"], motion])

    def witness(self, program: "Program", ends: Entries) -> list[np.ndarray]:
        tangents, sums = ends["tangents"], ends["sums"][1 : self.k + 2]
        if not (program.model.discrete or program.model.hybrid):
            return [tangents, sums]
        # What a singular step leaves of a tangent is rounding error.
        lost = np.logical_or.accumulate(sums < np.log(np.finfo(sums.dtype).eps) / 2)
        return [np.where(lost[:-1, None], 0, tangents), np.where(lost, 0, sums)]
