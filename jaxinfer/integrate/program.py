"""What an engine runs: a stepper and some observers, as a loop written for one lane."""

import functools
import operator
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxinfer.dynamics.arrays import Flag, Scalar, Vector
from jaxinfer.dynamics.inputs import within
from jaxinfer.dynamics.precision import two_sum
from jaxinfer.integrate.lane import Lane, LaneState, LastStep
from jaxinfer.integrate.model import Inputs, Model
from jaxinfer.integrate.observers.base import Observer, Record, Step
from jaxinfer.integrate.state import select
from jaxinfer.integrate.steppers import accuracy, pieces, splitting, switching
from jaxinfer.integrate.steppers.attempts import Attempt, attempt
from jaxinfer.integrate.steppers.curve import Method
from jaxinfer.integrate.steppers.explicit import EXPLICIT
from jaxinfer.integrate.steppers.solvers import Diffrax
from jaxinfer.integrate.steppers.switching import Hit

GROUP = 8  # Steps between two tallies, unless an observer is stepwise.
STIFF = 1 << 14  # The `strain` at which a lane gives up.
STIFF_STEPS = 64  # In a block. Where stability needs more explicit ones, they count as stiff.
_APPROACH = 16  # The last so many steps of a block are made equal, so that they end with it.
_STRETCH = 0.999  # A step may be divided by this to save a tiny last one.
_FADE_PER_STEP, _FADE_PER_GROUP = 0.9, 0.98  # Of a variable's `size`, at each tally.


@dataclass(frozen=True)
class Program:
    """This loop over a `LaneState`, with a block for each of some `marks`:

        for mark in marks:
            lane = begin(inputs, lane, mark)
            while running(inputs, lane):
                for _ in range(group):
                    lane = step(inputs, lane)
                lane = tally(inputs, lane)
            table.append(record(inputs, lane))

    Attributes:
        most_steps: If it is to have derivatives, the most steps of a whole run. Otherwise 0.
        alone: Whether it is compiled for a single lane, which leaves no vector to fill.
        bulk: Whether it runs for so many lanes that a longer compilation pays.
        alike: Whether a GPU and the cores beside it should round alike, where they can.
        for_xla: Whether XLA compiles it. Otherwise a fused kernel is made from it.
    """

    model: Model
    observers: tuple[Observer, ...]
    method: Method = EXPLICIT
    most_steps: int = 0
    alone: bool = False
    bulk: bool = False
    alike: bool = False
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
    def reversible(self) -> bool:
        return self.most_steps > 0

    @property
    def recalls(self) -> bool:
        return any(observer.recalls for observer in self.observers)

    @property
    def _replayed(self) -> bool:
        """Whether `replay` gives its derivatives. A field that reads its past has its own loop."""
        return self.reversible and not self.recalls

    @property
    def group(self) -> int:
        return 1 if self.stepwise else GROUP

    @property
    def _smooth(self) -> bool:
        return not (self.model.discrete or self.model.noisy)

    @property
    def _diffuses(self) -> bool:
        return self.model.noisy and not self.model.discrete

    @property
    def controlled(self) -> bool:
        """Whether its steps estimate their errors."""
        return self._smooth or not (self.model.discrete or self.method == EXPLICIT)

    @property
    def dense(self) -> bool:
        """Whether a lane keeps the curve of its last step."""
        return self._smooth and not self._replayed and any(o.dense for o in self.observers)

    @property
    def lands(self) -> bool:
        """Whether a block's last step ends exactly at its length, as it must without a curve."""
        curved = self.dense and not isinstance(self.method, Diffrax)
        return self.stepwise and not (curved and all(o.dense for o in self.observers))

    @property
    def strains(self) -> bool:
        """Whether a lane watches for stiffness."""
        watched = self.stepwise and all(observer.may_strain for observer in self.observers)
        return watched and self._smooth and self.method == EXPLICIT and not self.reversible

    @property
    def coarse(self) -> bool:
        """Whether a group of steps shares one weight for the state's errors, which is faster."""
        return bool(self.model.blank.delays) or any(o.guides(self) for o in self.observers)

    @functools.cached_property
    def blank(self) -> LaneState:
        """A lane with shapes and types in place of its arrays, and None for what it has not."""
        model = self.model
        lane = LaneState.shaped(variables=model.size, inputs=len(model.blank.recorded))
        last = LastStep.shaped(variables=model.size)
        last = last.replace(end=(model.size,) if model.hybrid else None)
        used = {
            "stream": model.noisy,
            "places": model.driven and not model.discrete,
            "circle": model.angular,
            "grain": self.controlled,
            "weight": self.coarse,
        }
        shapes = lane.replace(
            **{name: None for name in used if not used[name]},
            switches=switching.shapes(model) if model.hybrid else None,
            pacing=splitting.shapes(model) if self._diffuses else None,
            last=last if self.dense else None,
            observed=tuple(observer.shapes(self) for observer in self.observers),
        )
        to_blank = functools.partial(jax.ShapeDtypeStruct, dtype=model.dtype)
        return jax.tree.map(to_blank, shapes, is_leaf=_is_shape)

    @property
    def lane_size(self) -> int:
        """The numbers in a lane."""
        return sum(entry.size for entry in jax.tree.leaves(self.blank))

    @functools.cached_property
    def record_size(self) -> int:
        return _record_size(self)

    def rule(self, lane: Lane, t: Array, x: Vector) -> Vector:
        if self.model.hybrid:
            return switching.field(lane.system, lane.switches, t, x)
        return lane.system.rule(t, x)

    def at_work(self, inputs: Inputs, state: LaneState) -> Lane:
        lane: Lane = Lane(state, self, self.model.system(inputs))
        if self.model.driven:
            lane.system = within(lane.system, pieces.places(lane))
        return lane

    def begin(self, inputs: Inputs, state: LaneState, mark: Scalar) -> LaneState:
        length = jnp.where(mark == 0, state.first, mark * state.span)
        lane = self._weighed(self.at_work(inputs, state), length)
        if self.model.hybrid:
            lane = switching.start(lane, lane.switches.known == 0)
        if self.stepwise:  # A lane that ran out of steps cannot go on from the right time.
            cut_short = self.unfinished(lane) & ~self._done(lane)
            lane = lane.replace(h=jnp.where(cut_short, jnp.nan, lane.h))
        zero = jnp.zeros_like(mark)
        h, since, observed = lane.h, zero, []
        for observer, shown in lane.observers():
            observed.append(shown.own | observer.begin(shown))
            h = observer.first_step(shown.replace(h=h))
            if (head_start := observer.head_start(shown)) is not None:
                since = head_start
        begun = LaneState(h=h, length=length, since=since, steps=zero, observed=tuple(observed))
        return lane.state | begun

    def step(self, inputs: Inputs, state: LaneState) -> LaneState:
        return self.attempted(inputs, state)[0]

    def attempted(self, inputs: Inputs, state: LaneState) -> tuple[LaneState, Scalar, Hit | None]:
        """The lane after a step, that step's length or 0 if it was rejected, and what it hit."""
        lane = self.at_work(inputs, state)
        h = self._step_length(lane)
        if self.controlled and self.stepwise:  # Here it shares the rate with the first stage.
            lane = lane.replace(grain=accuracy.grain(lane, h))
        careful = self.reversible and self.recalls
        tried = self._reversibly(inputs, lane, h) if careful else attempt(lane, h)
        accepted, taken, rejected = tried.accepted, self._taken(lane, h, tried), tried.rejected
        if self.model.hybrid and not self.stepwise:
            # A block that runs on to get clear of a hit idles once it is. Otherwise a cycle whose
            # steps fill whole groups would end each of them at the same hit.
            over = ~(self.unfinished(lane) & self._affordable(lane)) & (lane.steps > 0)
            idle = over & switching.is_clear(lane)
            accepted, rejected = accepted & ~idle, select(idle, state, state | rejected)
        if lane.places is not None:
            taken = self._in_next_pieces(inputs, lane, h, taken)
        new = select(accepted, taken, state | rejected)
        if self.model.driven:
            new = new.replace(h=jnp.where(pieces.has_inputs(lane), new.h, jnp.nan))
        return new, jnp.where(accepted, h, 0), tried.hit

    def _in_next_pieces(self, inputs: Inputs, lane: Lane, h: Scalar, taken: LaneState) -> LaneState:
        """The lane that has `taken` this step, past the samples on which that ended."""
        ended = pieces.ended(lane, h)
        taken = taken.replace(places=lane.places + ended.astype(h.dtype))
        held = np.array([one.kind == "steps" for one in self.model.blank.recorded])
        if not (self.model.hybrid and held.any()):
            return taken
        jolted = switching.jolted(self.at_work(inputs, taken), lane.system)
        return taken.replace(switches=select(jnp.any(ended & held), jolted, taken.switches))

    def retaken(self, inputs: Inputs, state: LaneState, h: Scalar, hit: Hit | None) -> LaneState:
        """The lane after a step that `attempted` has accepted."""
        lane = self.at_work(inputs, state)
        return self._taken(lane, h, attempt(lane, h, hit))

    def _step_length(self, lane: Lane) -> Scalar:
        """The lane's `h`, unless the end of the block, a switch or a sample comes first."""
        if self.model.discrete:
            return jnp.ones_like(lane.h)
        h = lane.h
        if self.stepwise:  # A kernel's idle slots have failed, and functions of NaN are slow.
            h = jnp.where(h > 0, h, 0)
        if self.lands:
            left = lane.length - lane.since
            h = jnp.where((left > 0) & (left < _APPROACH * h), _even_steps(left, h), h)
        if self.model.hybrid:
            h = jnp.minimum(h, lane.switches.until)
        if lane.places is not None:
            h = pieces.shortened(lane, h)
        if self._diffuses:
            h = jnp.where(lane.pacing.widest > 0, h, 0)  # The first step only finds the rates.
        return h

    def _reversibly(self, inputs: Inputs, lane: Lane, h: Scalar) -> Attempt:
        """A step is judged without derivatives, and taken again with them if it is accepted."""
        judged = attempt(self.at_work(*jax.lax.stop_gradient((inputs, lane.state))), h)
        again = attempt(lane, jnp.where(judged.accepted, h, 0))
        return judged._replace(curve=again.curve, taken=judged.taken.replace(x=again.taken.x))

    def _taken(self, lane: Lane, h: Scalar, tried: Attempt) -> LaneState:
        """The lane after a step that is accepted."""
        x, taken = tried.curve.part(0), tried.taken.replace(elapsed=lane.elapsed + h)
        if self.dense:
            bends, end = jnp.stack(x.bends), x.end if self.model.hybrid else None
            taken = taken.replace(last=LastStep(start=x.start, bends=bends, h=h, end=end))
        following, observed = taken.h, []
        for place, (observer, shown) in enumerate(lane.observers(), 1):
            step = Step(h, x, tried.curve.part(place))
            observed.append(shown.own | observer.observe(shown, step))
            if (longest := observer.longest_step(shown, step)) is not None:
                following = jnp.minimum(following, longest)
        return lane.state | taken.replace(h=following, observed=tuple(observed))

    def tally(self, inputs: Inputs, state: LaneState) -> LaneState:
        counted = self._counted(self.at_work(inputs, state))
        observed = tuple(shown.own | o.tally(shown) for o, shown in counted.observers())
        lane = counted.replace(observed=observed)
        for observer, shown in lane.observers():
            lane = observer.steer(shown | lane)
        fade = _FADE_PER_STEP if self.stepwise else _FADE_PER_GROUP
        lane = lane.replace(size=fade * lane.size, elapsed=jnp.zeros_like(lane.t))
        # An observer may have wrapped an angle, and so moved the state to other modes.
        if self.model.hybrid and lane.x is not counted.x:
            lane = switching.start(lane, jnp.any(lane.x != counted.x))
        if self.controlled and not self.stepwise:
            lane = lane.replace(grain=accuracy.grain(lane, counted.elapsed / self.group))
        return self._weighed(lane, lane.length).state

    def _counted(self, lane: Lane) -> Lane:
        """With the last group of steps on its clocks, and a NaN for `h` if it has failed."""
        t, t_lost = two_sum(lane.t, lane.t_lost, lane.elapsed)
        since, since_lost = two_sum(lane.since, lane.since_lost, lane.elapsed)
        x, limits = lane.x, jnp.finfo(self.model.dtype)
        if self.controlled:
            x = jnp.where((abs(x) < accuracy.faintest(x.dtype)) & (x != 0), 0, x)
        # Observers that sum over a run need room for squares of the state.
        alive = jnp.max(jnp.abs(x)) <= float(limits.max) ** (1 if self.stepwise else 0.4)
        alive &= (lane.h > float(limits.tiny) ** 0.8) & (lane.strain < STIFF)
        if self.model.hybrid:
            alive &= lane.switches.chatter < switching.CHATTER
        return lane.replace(
            x=x,
            h=jnp.where(alive, lane.h, jnp.nan),
            t=t,
            t_lost=t_lost,
            since=since,
            since_lost=since_lost,
            steps=lane.steps + self.group,
        )

    def _weighed(self, lane: Lane, length: Scalar) -> Lane:
        """With the `size` and the `weight` that suit its present state."""
        size = jnp.maximum(lane.size, jnp.abs(lane.x))
        if self.model.angular:  # An angle is no larger for the turns that it has made.
            size = jnp.where(lane.circle > 0, jnp.minimum(size, lane.circle), size)
        if delays := self.model.blank.delays:
            # The first points of a line are small, but need no more digits than its others.
            lines = size[-delays.size :].reshape(len(delays.lines), -1)
            lines = jnp.broadcast_to(lines.max(1, keepdims=True), lines.shape)
            size = jnp.append(size[: -delays.size], lines)
        lane = lane.replace(size=size)
        if not self.coarse:
            return lane
        free = accuracy.arises(lane, lane.h, length) if self.controlled else False
        return lane.replace(weight=jnp.where(free, 0, 1 / lane.unit))

    def unfinished(self, lane: LaneState) -> Flag:
        """Whether the block has yet to reach its length."""
        slack = 0 if self.model.discrete else 4 * float(jnp.finfo(self.model.dtype).eps)
        return lane.since < (1 - slack) * lane.length

    def _affordable(self, lane: LaneState) -> Flag:
        return lane.steps < lane.cap + lane.pace * lane.since

    def _done(self, lane: Lane) -> Flag:
        done = [observer.done(shown) for observer, shown in lane.observers()]
        return jnp.asarray(functools.reduce(operator.or_, done))

    def running(self, inputs: Inputs, state: LaneState) -> Flag:
        lane = self.at_work(inputs, state)
        going, affordable = self.unfinished(lane), self._affordable(lane)
        if self.model.hybrid and not self.stepwise:
            # A later run is given only the state, so this one must not end next to a hit.
            near_hit = ~switching.is_clear(lane)
            going |= near_hit
            affordable |= near_hit & (lane.steps < 2 * lane.cap)
        going &= ~self._done(lane) & affordable & _alive(lane)
        return going if self.stepwise else going | (lane.steps == 0)

    def record(self, inputs: Inputs, state: LaneState) -> Record:
        """The observers' records in a row. They are NaN if a stepwise block was not finished."""
        lane = self.at_work(inputs, state)
        record = jnp.concatenate([observer.record(shown) for observer, shown in lane.observers()])
        if not self.stepwise:
            return record
        whole = (self._done(lane) | ~self.unfinished(lane)) & _alive(lane)
        return jnp.where(whole, record, jnp.nan)


def _alive(lane: LaneState) -> Flag:
    return lane.h == lane.h


def _is_shape(part: object) -> bool:
    return isinstance(part, tuple) and all(isinstance(n, int | np.integer) for n in part)


def _even_steps(time: Scalar, h: Scalar) -> Scalar:
    """The longest step up to about `h` of which a whole number fill this time."""
    return time / jnp.ceil(time / h * _STRETCH)


@functools.lru_cache(maxsize=256)
def _record_size(program: Program) -> int:
    blank = program.model.blank_inputs(), program.blank
    return jax.eval_shape(lambda *blank: program.record(*blank), *blank).size
