"""What an engine runs: a stepper and some observers, as a loop written for one lane."""

import functools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from itertools import compress
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxinfer.dynamics.precision import two_sum
from jaxinfer.integrate import randomness
from jaxinfer.integrate.model import Inputs, Model
from jaxinfer.integrate.observers.base import Entries, Lane, Observer, Shapes, Step
from jaxinfer.integrate.steppers import splitting
from jaxinfer.integrate.steppers.curve import Curve, Method, error_scale, step_factor
from jaxinfer.integrate.steppers.explicit import EXPLICIT, runge_kutta
from jaxinfer.integrate.steppers.solvers import Diffrax

GROUP = 8  # Steps between two tallies, unless an observer is stepwise.
STIFF = 1 << 14  # The `strain` at which a lane gives up.


class _Attempt(NamedTuple):
    curve: Curve  # Of the state and every observer's riders.
    accepted: Any
    following: jax.Array  # The next step's length.
    entries: Entries  # The stepper's own, to be kept if the step is.


def _stack(y: Any) -> tuple[list[jax.Array], Callable[[Any], Any]]:
    """The state above the riders that are rows like it, then the others; and the way back.

    XLA computes a stage once if it is one array, and otherwise again for each use.
    """
    (x, *riders), tree = jax.tree.flatten(y)
    alike = [rider.shape[1:] == x.shape for rider in riders]
    rows, others = (list(compress(riders, mask)) for mask in (alike, np.logical_not(alike)))

    def unstack(stacked: Any) -> Any:
        x, *parts = jnp.split(stacked[0], np.cumsum([1, *map(len, rows)])[:-1])
        sources = iter(stacked[1:]), iter(parts)
        return tree.unflatten([x[0], *(next(sources[is_rows]) for is_rows in alike)])

    return [jnp.concatenate([x[None], *rows]), *others], unstack


@dataclass(frozen=True)
class Program:
    """This loop over a lane, with a block for each of some `marks`:

        for mark in marks:
            lane = begin(inputs, lane, mark)
            while running(inputs, lane):
                for _ in range(group):
                    lane = step(inputs, lane)
                lane = tally(inputs, lane)
            table.append(record(inputs, lane))

    Engines hold many lanes along a last axis. A lane is given these entries, or has them at zero:

    - `x`, `t`, `h`: the state, the time and the next step. A lane that has ended has a NaN for `h`.
    - `tolerance`, `size`: a step's relative error, and how large the variables have lately been.
    - `first`, `span`: a block's `length` is `first` where the mark is 0, and else mark × `span`.
    - `cap`, `pace`: a block may take `cap` steps, and `pace` more for each unit of time.
    - `shortest`: a stepwise lane gains `strain` while stability keeps explicit steps below this.
    - `dither`, `stream`: a random number in [0, 1), and with noise a random counter.

    It counts the time `since` the block began and its `steps`, and the time `elapsed` since the
    last tally. A `reversible` program takes nothing but its error from a rejected step, which may
    be infinite, so that its derivatives are finite. One that is `alone` is compiled for a single
    lane, which leaves no vector to fill.
    """

    model: Model
    observers: tuple[Observer, ...]
    method: Method = EXPLICIT
    reversible: bool = False
    alone: bool = False

    @property
    def stepwise(self) -> bool:
        return all(observer.stepwise for observer in self.observers)

    @property
    def group(self) -> int:
        return 1 if self.stepwise else GROUP

    @property
    def _smooth(self) -> bool:
        return not (self.model.discrete or self.model.noisy)

    @property
    def _dense(self) -> bool:
        return self._smooth and any(observer.dense for observer in self.observers)

    @property
    def lands(self) -> bool:
        """Whether a block's last step ends exactly at its length, as it must without a curve."""
        curved = self._smooth and not isinstance(self.method, Diffrax)
        return self.stepwise and not (curved and all(o.dense for o in self.observers))

    @property
    def _strains(self) -> bool:
        return self.stepwise and self._smooth and self.method == EXPLICIT

    @functools.cached_property
    def shapes(self) -> Shapes:
        """Every entry of a lane."""
        given = ["t", "h", "tolerance", "first", "span", "cap", "pace", "shortest", "dither"]
        counted = ["length", "since", "steps", "elapsed", "strain", "t_lost", "since_lost"]
        size = self.model.size
        shapes: Shapes = dict.fromkeys(["x", "size", "weight"], (size,))
        shapes |= dict.fromkeys(given + counted, ())
        if self._dense:
            shapes |= {"before": (size,), "bends": (3, size), "taken": ()}
        if self.model.noisy:
            shapes |= {"stream": (2,)} | (
                {} if self.model.discrete else splitting.shapes(self.model)
            )
        for observer in self.observers:
            if taken := shapes.keys() & (own := observer.shapes(self)):
                raise ValueError(f"{observer} adds the entries {sorted(taken)}, which a lane has")
            shapes |= own
        return shapes

    def _lane(self, inputs: Inputs, entries: Entries) -> Lane:
        return Lane(entries, self, self.model.system(inputs))

    def begin(self, inputs: Inputs, entries: Entries, mark: jax.Array) -> Entries:
        lane, zero = self._lane(inputs, self._weighed(entries)), jnp.zeros_like(mark)
        length = jnp.where(mark == 0, lane["first"], mark * lane["span"])
        new = lane | {"length": length, "since": zero, "steps": zero}
        if self.stepwise:  # A lane that ran out of steps cannot go on from the right time.
            new["h"] = jnp.where(self.unfinished(lane) & ~self._done(lane), jnp.nan, lane["h"])
            lane["h"] = new["h"]
        return functools.reduce(operator.or_, [o.begin(lane) for o in self.observers], new)

    def step(self, inputs: Inputs, entries: Entries) -> Entries:
        lane, h = self._lane(inputs, entries), entries["h"]
        if self.model.discrete:
            h = jnp.ones_like(h)
        elif self.stepwise:  # A kernel's idle slots have ended, and functions of NaN are slow.
            h = jnp.where(h > 0, h, 0)
        if self.lands and not self.model.discrete:
            left = lane["length"] - lane["since"]
            h = jnp.where((left > 0) & (left < 16 * h), left / jnp.ceil(left / h * 0.999), h)
        if self.model.noisy and not self.model.discrete:
            h = jnp.where(lane["widest"] > 0, h, 0)  # The first step only finds the rates.
        curve, accepted, following, new = self._attempt(
            self._lane(*jax.lax.stop_gradient((inputs, entries))) if self.reversible else lane, h
        )
        if self.reversible:
            curve = self._attempt(lane, jnp.where(accepted, h, 0)).curve
        x = curve.part(0)
        new |= {"x": x.end, "elapsed": lane["elapsed"] + h, "h": following}
        if self._dense:
            new |= {"before": x.start, "bends": jnp.stack(x[3:]), "taken": h}
        for place, observer in enumerate(self.observers, 1):
            seen = observer.observe(lane, Step(h, x, curve.part(place)))
            new |= seen | {"h": jnp.minimum(new["h"], seen["h"]) if "h" in seen else new["h"]}
        always = {"h": following}
        if self.model.noisy:
            always["stream"] = randomness.advance(lane["stream"])
        old = lane | always
        return old | {name: jnp.where(accepted, value, old[name]) for name, value in new.items()}

    def _attempt(self, lane: Lane, h: jax.Array) -> _Attempt:
        """The stepper. `y` holds the state, and then each observer's riders."""
        y = lane["x"], *(observer.riders(lane) for observer in self.observers)
        stepper = self._diffuse if self.model.noisy else self._integrate
        return (self._iterate if self.model.discrete else stepper)(lane, y, h)

    def _rates(self, lane: Lane, since: jax.Array, y: Any) -> Any:
        riders = zip(self.observers, y[1:], strict=True)
        return lane.field(since, y[0]), *(o.rates(lane, since, y[0], own) for o, own in riders)

    def _jumped(self, lane: Lane, jump: Callable[[jax.Array], jax.Array], y: Any) -> Any:
        riders = zip(self.observers, y[1:], strict=True)
        return jump(y[0]), *(o.jumped(lane, jump, y[0], own) for o, own in riders)

    def _iterate(self, lane: Lane, y: Any, h: jax.Array) -> _Attempt:
        @jax.jit
        def rule(x: jax.Array) -> jax.Array:
            if not self.model.noisy:
                return lane.field(0, x)
            n = (lane["t"] + lane["elapsed"]).astype(lane.system.time_dtype(x.dtype))
            sigma = lane.system.sigma(n, x)
            return lane.field(0, x) + sigma @ randomness.normals(lane["stream"], sigma.shape[1])

        (x, *riders), new = self._jumped(lane, rule, y), {}
        if any(observer.typical for observer in self.observers):
            new["dither"] = randomness.next_dither(lane["dither"])
            # Shrinking keeps a state inside [0, 1].
            x = x - x * (float(jnp.finfo(x.dtype).eps) * (0.5 + new["dither"]))
        return _Attempt(Curve.straight(y, (x, *riders)), True, h, new)

    def _flow(self, lane: Lane, start: Any, y: Any, h: jax.Array) -> tuple[Curve, jax.Array]:
        """A step of the flow by `method`, and its squared error in tolerances."""

        def rates(since: jax.Array, y: Any) -> Any:
            return _stack(self._rates(lane, start + since, unstack(y)))[0]

        speed = h * jnp.abs(lane.field(start, y[0])) * 1e-6  # For a variable that starts at zero.
        unit = jax.lax.stop_gradient(error_scale(jnp.maximum(lane["size"], speed)))
        unit = unit, *jax.tree.map(jnp.ones_like, y[1:])
        (stacked, unstack), unit = _stack(y), _stack(unit)[0]
        curve = self.method(
            rates, stacked, h, unit, lane["tolerance"], self._dense or self._strains
        )
        curve = Curve(*map(unstack, curve))
        x = curve.part(0)
        error2 = jnp.sum((x.error * lane["weight"]) ** 2)
        for place, observer in enumerate(self.observers, 1):
            error2 += observer.error2(lane, Step(h, x, curve.part(place)))
        if self._dense:  # Past its last stage, a step may still have left the field's domain.
            error2 = jnp.where(jnp.isfinite(jnp.sum(x.late)), error2, jnp.nan)
        return curve, error2 * (1 / lane["tolerance"] ** 2)

    def _integrate(self, lane: Lane, y: Any, h: jax.Array) -> _Attempt:
        curve, error2 = self._flow(lane, 0, y, h)
        following, new = h * step_factor(error2), {}
        if self.lands:  # A step that was cut short says little about the next.
            following = jnp.where(following > h, jnp.maximum(following, lane["h"]), following)
        if self._strains:
            # Where step × rate is 1, the error is a hundredth of the curve's last term.
            x, weight = curve.part(0), lane["weight"]
            fast = jnp.sum((100 * x.error * weight) ** 2) > jnp.sum((x.middle * weight) ** 2)
            gain = jnp.where(fast & (h < lane["shortest"]), 1, -0.25).astype(h.dtype)
            new["strain"] = jnp.maximum(lane["strain"] + gain, 0)
        return _Attempt(curve, error2 <= 1, following, new)

    def _diffuse(self, lane: Lane, y: Any, h: jax.Array) -> _Attempt:
        shape, errors = splitting.draws_shape(self.model), []
        draws = randomness.normals(lane["stream"], math.prod(shape)).reshape(shape)
        rates, bent = jax.jit(functools.partial(self._rates, lane)), self.model.multiplicative

        def leg(start: jax.Array, y: Any, length: jax.Array) -> Any:
            if self.method == EXPLICIT:
                return runge_kutta(rates, start, y, length)
            curve, error2 = self._flow(lane, start, y, length)
            errors.append(error2)
            return curve.end

        def kick(number: int, since: jax.Array, y: Any) -> Any:
            noise = functools.partial(lane.system.sigma, lane["t"] + lane["elapsed"] + since)
            jump = functools.partial(
                splitting.kicked, noise, h=h / 2, draws=draws[number], bent=bent
            )
            return self._jumped(lane, jump, y) if bent else (jump(y[0]), *y[1:])

        end = splitting.split(leg, kick, y, h)
        stable, following, new = splitting.pace(lane, h, end[0], not self.method.implicit)
        if errors:
            # Rejecting steps would select their noise, so only a gross error does, and steps aim
            # at a tenth of the tolerance. One step's error is random, so it moves h only a little.
            stable &= sum(errors) <= 1e4
            gentle = jnp.sqrt(jnp.sqrt(step_factor(100 * sum(errors))))
            following = jnp.minimum(following, lane["h"] * gentle)
        following = jnp.where(stable, following, h / 8)
        return _Attempt(Curve.straight(y, end), stable, following, new)

    def tally(self, inputs: Inputs, entries: Entries) -> Entries:
        lane, limits = self._lane(inputs, entries), jnp.finfo(self.model.dtype)
        for clock in ("t", "since"):
            lost = f"{clock}_lost"
            lane[clock], lane[lost] = two_sum(lane[clock], lane[lost], lane["elapsed"])
        # Sums over a run need room above the state.
        alive = jnp.max(jnp.abs(lane["x"])) <= float(limits.max) ** (1 if self.stepwise else 0.4)
        alive &= (lane["h"] > float(limits.tiny) ** 0.8) & (lane["strain"] < STIFF)
        lane["h"], lane["steps"] = jnp.where(alive, lane["h"], jnp.nan), lane["steps"] + self.group
        size = (0.9 if self.stepwise else 0.98) * lane["size"]
        new = lane | {"size": size, "elapsed": jnp.zeros_like(lane["t"])}
        tallies = [observer.tally(lane) for observer in self.observers]
        return self._weighed(functools.reduce(operator.or_, tallies, new))

    def _weighed(self, entries: Entries) -> Entries:
        """With the `weight` of each variable's error.

        A path is followed down to where the largest variable's rounding drowns a small one.
        """
        size = jnp.maximum(entries["size"], jnp.abs(entries["x"]))
        rounding = 0.01 * float(jnp.finfo(size.dtype).eps) / entries["tolerance"]
        scale = error_scale(size, rounding) if self.stepwise else error_scale(size)
        return entries | {"size": size, "weight": 1 / scale}

    def unfinished(self, lane: Entries) -> jax.Array:
        slack = 0 if self.model.discrete else 4 * float(jnp.finfo(self.model.dtype).eps)
        return lane["since"] < (1 - slack) * lane["length"]

    def _done(self, lane: Lane) -> jax.Array:
        return jnp.asarray(functools.reduce(operator.or_, [o.done(lane) for o in self.observers]))

    def running(self, inputs: Inputs, entries: Entries) -> jax.Array:
        lane = self._lane(inputs, entries)
        affordable = lane["steps"] < lane["cap"] + lane["pace"] * lane["since"]
        going = self.unfinished(lane) & ~self._done(lane) & affordable & (lane["h"] == lane["h"])
        return going if self.stepwise else going | (lane["steps"] == 0)

    def record(self, inputs: Inputs, entries: Entries) -> jax.Array:
        """The observers' records in a row. They are NaN if a stepwise block was not finished."""
        lane = self._lane(inputs, entries)
        record = jnp.concatenate([observer.record(lane) for observer in self.observers])
        if not self.stepwise:
            return record
        whole = (self._done(lane) | ~self.unfinished(lane)) & (lane["h"] == lane["h"])
        return jnp.where(whole, record, jnp.nan)

    @functools.cached_property
    def record_size(self) -> int:
        return _record_size(self)

    def blank_lane(self) -> Entries:
        return {
            n: jax.ShapeDtypeStruct(shape, self.model.dtype) for n, shape in self.shapes.items()
        }


@functools.lru_cache(maxsize=256)
def _record_size(program: Program) -> int:
    blank = program.model.blank_inputs(), program.blank_lane()
    return jax.eval_shape(lambda *blank: program.record(*blank), *blank).size
