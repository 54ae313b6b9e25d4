"""What an engine runs: a stepper and some observers, as a loop written for one lane."""

import functools
import operator
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp

from jaxinfer.dynamics.precision import two_sum
from jaxinfer.integrate import randomness
from jaxinfer.integrate.model import Inputs, Model
from jaxinfer.integrate.observers.base import Entries, Lane, Observer, Shapes, Step
from jaxinfer.integrate.steppers import accuracy, splitting, switching
from jaxinfer.integrate.steppers.attempts import attempt
from jaxinfer.integrate.steppers.curve import Method
from jaxinfer.integrate.steppers.explicit import EXPLICIT
from jaxinfer.integrate.steppers.solvers import Diffrax

GROUP = 8  # Steps between two tallies, unless an observer is stepwise.
STIFF = 1 << 14  # The `strain` at which a lane gives up.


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
    - `grain`: under error control, how far rounding may move each variable in a step.
    - `circle`: where the system may have angles, a whole turn of each, and 0 for other variables.
    - `first`, `span`: a block's `length` is `first` where the mark is 0, and else mark × `span`.
    - `cap`, `pace`: a block may take `cap` steps, and `pace` more for each unit of time.
    - `shortest`: a stepwise lane gains `strain` while stability keeps explicit steps below this.
    - `dither`, `stream`: a random number in [0, 1), and with noise a random counter.

    It counts the time `since` the block began and its `steps`, and the time `elapsed` since the
    last tally. A `reversible` program takes nothing but its error from a rejected step, which may
    be infinite, so that its derivatives are finite. One that is `alone` is compiled for a single
    lane, which leaves no vector to fill. One that runs in `bulk` is worth a longer compilation.
    A kernel is made from one that is not `for_xla`.
    """

    model: Model
    observers: tuple[Observer, ...]
    method: Method = EXPLICIT
    reversible: bool = False
    alone: bool = False
    bulk: bool = False
    for_xla: bool = True

    def __post_init__(self) -> None:
        if len({observer.stepwise for observer in self.observers}) != 1:
            raise ValueError("a run needs observers that are all stepwise, or none of them")

    @property
    def lean(self) -> "Program":
        """The same, in the form that is soonest compiled."""
        return replace(self, bulk=False)

    @property
    def stepwise(self) -> bool:
        return self.observers[0].stepwise

    @property
    def group(self) -> int:
        return 1 if self.stepwise else GROUP

    @property
    def _smooth(self) -> bool:
        return not (self.model.discrete or self.model.noisy)

    @property
    def controlled(self) -> bool:
        """Whether its steps estimate their errors."""
        return self._smooth or not (self.model.discrete or self.method == EXPLICIT)

    @property
    def dense(self) -> bool:
        """Whether a lane keeps the curve of its last step."""
        return self._smooth and any(observer.dense for observer in self.observers)

    @property
    def lands(self) -> bool:
        """Whether a block's last step ends exactly at its length, as it must without a curve."""
        curved = self._smooth and not isinstance(self.method, Diffrax)
        return self.stepwise and not (curved and all(o.dense for o in self.observers))

    @property
    def strains(self) -> bool:
        """Whether a lane watches for stiffness."""
        watched = self.stepwise and all(observer.may_strain for observer in self.observers)
        return watched and self._smooth and self.method == EXPLICIT

    @property
    def coarse(self) -> bool:
        """Whether a group of steps shares one weight for the state's errors, which is faster."""
        return bool(self.model.blank.delays) or any(o.guides(self) for o in self.observers)

    @functools.cached_property
    def shapes(self) -> Shapes:
        """Every entry of a lane."""
        given = ["t", "h", "tolerance", "first", "span", "cap", "pace", "shortest", "dither"]
        counted = ["length", "since", "steps", "elapsed", "strain", "t_lost", "since_lost"]
        size = self.model.size
        vectors = ["x", "size"] + ["weight"] * self.coarse + ["circle"] * self.model.angular
        vectors += ["grain"] * self.controlled
        shapes: Shapes = dict.fromkeys(vectors, (size,))
        shapes |= dict.fromkeys(given + counted, ())
        if self.dense:
            shapes |= {"before": (size,), "bends": (3, size), "taken": ()}
        if self.model.hybrid:
            shapes |= switching.shapes(self.model) | ({"after": (size,)} if self.dense else {})
        if self.model.noisy:
            shapes["stream"] = (2,)
        if self.model.noisy and not self.model.discrete:
            shapes |= splitting.shapes(self.model)
        for observer in self.observers:
            if taken := shapes.keys() & (own := observer.shapes(self)):
                raise ValueError(f"{observer} adds the entries {sorted(taken)}, which a lane has")
            shapes |= own
        return shapes

    def rule(self, lane: Lane, t: jax.Array, x: jax.Array) -> jax.Array:
        return switching.field(lane, t, x) if self.model.hybrid else lane.system.rule(t, x)

    def _lane(self, inputs: Inputs, entries: Entries) -> Lane:
        return Lane(entries, self, self.model.system(inputs))

    def begin(self, inputs: Inputs, entries: Entries, mark: jax.Array) -> Entries:
        lane, zero = self._lane(inputs, entries), jnp.zeros_like(mark)
        length = jnp.where(mark == 0, lane["first"], mark * lane["span"])
        lane = self._weighed(lane, length)
        if self.model.hybrid:
            lane |= switching.start(lane, lane["known"] == 0)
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
        if self.model.hybrid:
            h = jnp.minimum(h, lane["until"])
        if self.model.noisy and not self.model.discrete:
            h = jnp.where(lane["widest"] > 0, h, 0)  # The first step only finds the rates.
        if self.controlled and self.stepwise:  # Here it shares the rate with the first stage.
            lane["grain"] = accuracy.grain(lane, h)
        curve, accepted, following, new = attempt(
            self._lane(*jax.lax.stop_gradient((inputs, {**lane}))) if self.reversible else lane, h
        )
        if self.reversible:
            curve, *_, moved = attempt(lane, jnp.where(accepted, h, 0))
            new |= {name: moved[name] for name in moved.keys() & {"x"}}
        x = curve.part(0)
        new = {"x": x.end} | new | {"elapsed": lane["elapsed"] + h, "h": following}
        if self.dense:
            new |= {"before": x.start, "bends": jnp.stack(x[3:]), "taken": h}
            new |= {"after": x.end} if self.model.hybrid else {}
        for place, observer in enumerate(self.observers, 1):
            seen = observer.observe(lane, Step(h, x, curve.part(place)))
            new |= seen | {"h": jnp.minimum(new["h"], seen["h"]) if "h" in seen else new["h"]}
        old = lane | {"h": following} | {name: new[name] for name in new.keys() & {"until"}}
        if self.controlled and self.stepwise:
            new["grain"], old["grain"] = lane["grain"], entries["grain"]
        if self.model.noisy:
            old["stream"] = randomness.advance(lane["stream"])
        if self.model.hybrid and not self.stepwise:
            # A block that runs on to get clear of a hit idles once it is. Otherwise a cycle whose
            # steps fill whole groups would end each of them at the same hit.
            over = ~(self.unfinished(lane) & self._affordable(lane)) & (lane["steps"] > 0)
            idle = over & switching.is_clear(lane)
            old |= {name: jnp.where(idle, lane[name], old[name]) for name in ("h", "until")}
            accepted &= ~idle
        return old | {name: jnp.where(accepted, value, old[name]) for name, value in new.items()}

    def tally(self, inputs: Inputs, entries: Entries) -> Entries:
        lane, limits = self._lane(inputs, entries), jnp.finfo(self.model.dtype)
        for clock in ("t", "since"):
            lost = f"{clock}_lost"
            lane[clock], lane[lost] = two_sum(lane[clock], lane[lost], lane["elapsed"])
        if self.controlled:
            x = lane["x"]
            lane["x"] = jnp.where((abs(x) < accuracy.faintest(x.dtype)) & (x != 0), 0, x)
        # Sums over a run need room above the state.
        alive = jnp.max(jnp.abs(lane["x"])) <= float(limits.max) ** (1 if self.stepwise else 0.4)
        alive &= (lane["h"] > float(limits.tiny) ** 0.8) & (lane["strain"] < STIFF)
        if self.model.hybrid:
            alive &= lane["chatter"] < switching.CHATTER
        lane["h"], lane["steps"] = jnp.where(alive, lane["h"], jnp.nan), lane["steps"] + self.group
        size = (0.9 if self.stepwise else 0.98) * lane["size"]
        new = lane | {"size": size, "elapsed": jnp.zeros_like(lane["t"])}
        tallies = [observer.tally(lane) for observer in self.observers]
        new = lane.changed(functools.reduce(operator.or_, tallies, new))
        # An observer may have wrapped an angle, and so moved the state to other modes.
        if self.model.hybrid and any("x" in tally for tally in tallies):
            new |= switching.start(new, jnp.any(new["x"] != lane["x"]))
        if self.controlled and not self.stepwise:
            new["grain"] = accuracy.grain(new, lane["elapsed"] / self.group)
        return {**self._weighed(new, new["length"])}

    def _weighed(self, entries: Lane, length: jax.Array) -> Lane:
        size = jnp.maximum(entries["size"], jnp.abs(entries["x"]))
        if self.model.angular:  # An angle is no larger for the turns that it has made.
            size = jnp.where(entries["circle"] > 0, jnp.minimum(size, entries["circle"]), size)
        if delays := self.model.blank.delays:  # A line's first points are small, but no finer.
            lines = size[-delays.size :].reshape(len(delays.lines), -1)
            lines = jnp.broadcast_to(lines.max(1, keepdims=True), lines.shape)
            size = jnp.append(size[: -delays.size], lines)
        lane = entries.changed({"size": size})
        if self.coarse:
            free = accuracy.arises(lane, lane["h"], length) if self.controlled else False
            lane["weight"] = jnp.where(free, 0, 1 / lane.unit)
        return lane

    def unfinished(self, lane: Entries) -> jax.Array:
        slack = 0 if self.model.discrete else 4 * float(jnp.finfo(self.model.dtype).eps)
        return lane["since"] < (1 - slack) * lane["length"]

    def _affordable(self, lane: Entries) -> jax.Array:
        return lane["steps"] < lane["cap"] + lane["pace"] * lane["since"]

    def _done(self, lane: Lane) -> jax.Array:
        return jnp.asarray(functools.reduce(operator.or_, [o.done(lane) for o in self.observers]))

    def running(self, inputs: Inputs, entries: Entries) -> jax.Array:
        lane = self._lane(inputs, entries)
        going, affordable = self.unfinished(lane), self._affordable(lane)
        if self.model.hybrid and not self.stepwise:  # The next run will know only the state.
            going, affordable = (
                going | ~switching.is_clear(lane),
                affordable | (~switching.is_clear(lane) & (lane["steps"] < 2 * lane["cap"])),
            )
        going &= ~self._done(lane) & affordable & (lane["h"] == lane["h"])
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
