"""All that is kept of one trajectory, and what steppers and observers are shown of it."""

import copy
from collections.abc import Iterator
from typing import TYPE_CHECKING, Generic, TypeVar

import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from jaxinfer.dynamics import System
from jaxinfer.dynamics.arrays import Scalar, Vector
from jaxinfer.integrate.angles import wrapped
from jaxinfer.integrate.state import State
from jaxinfer.integrate.steppers.accuracy import unit_of
from jaxinfer.integrate.steppers.curve import Curve

if TYPE_CHECKING:
    from jaxinfer.integrate.observers.base import Observer
    from jaxinfer.integrate.program import Program
    from jaxinfer.integrate.steppers.splitting import Pacing
    from jaxinfer.integrate.steppers.switching import Switches

Own = TypeVar("Own")  # The state of one observer.


class LastStep(State):
    """The curve of the step that was last taken, for observers that are `dense`."""

    start: Vector
    bends: Float[Array, "3 variables"]
    h: Scalar
    end: Vector  # Before any jump. It is None where nothing jumps, as `x` is then the same.


class LaneState(State):
    """The entries of a lane. Engines and their callers hold many lanes along one more, last axis.

    `Program.blank` has None for each entry that a program does without.
    """

    # Where the lane is. A run is given these, and moves them on.
    x: Vector
    t: Scalar
    h: Scalar  # The next step. It is NaN once the lane has failed.
    dither: Scalar  # A random number in [0, 1).
    stream: Float[Array, "2"]  # With noise, the counter that the random numbers come from.
    places: Float[Array, "inputs"]  # The piece of each recorded input that a flow is in.

    # The caller's settings, which a run only reads.
    tolerance: Scalar  # A step's relative error.
    first: Scalar  # The length of a block whose mark is 0.
    span: Scalar  # The length of any other block, divided by its mark.
    cap: Scalar  # A block may take `cap` steps, and `pace` more for each unit of time.
    pace: Scalar
    shortest: Scalar  # Explicit steps that stability keeps below this count as stiff.
    circle: Vector  # If there may be angles, a whole turn of each, and 0 for other variables.

    # The driver's count of the present block, in `program.py`.
    length: Scalar
    since: Scalar  # The time from its start to the last tally.
    elapsed: Scalar  # The time after that tally, which is not yet in `t` or `since`.
    steps: Scalar
    t_lost: Scalar  # What rounding has taken from the two clocks.
    since_lost: Scalar

    # What errors are measured against, in `steppers/accuracy.py`.
    size: Vector  # How large each variable has lately been.
    grain: Vector  # Under error control, how far rounding may move each variable in a step.
    weight: Vector  # In a `coarse` program, the weights of errors for a whole group of steps.
    strain: Scalar  # A count of stiff steps, which other steps wear off.

    # The parts that others own.
    switches: "Switches"  # Of a flow with jumps or events.
    pacing: "Pacing"  # Of a flow with noise.
    last: LastStep
    observed: tuple[PyTree, ...]  # The state of each observer, in the program's order.

    @property
    def chatter(self) -> Scalar | None:
        """That of the `switches`, if there are any."""
        return None if self.switches is None else self.switches.chatter

    def last_step(self) -> Curve:
        """The state over the step that was last taken, before any jump."""
        end = self.x if self.last.end is None else self.last.end
        return Curve(self.last.start, end, jnp.zeros_like(end), *self.last.bends)


class Lane(LaneState, Generic[Own]):
    """One lane at work: its entries, and the `program` and the `system` that it runs.

    An observer finds its state in `own`. If that is a dict, `lane[name]` is an entry of it.
    """

    def __init__(self, state: LaneState, program: "Program", system: System) -> None:
        vars(self).update(vars(state))
        self.program, self.system = program, system
        self.own: Own

    def __getitem__(self, name: str) -> Array:
        return self.own[name]  # type: ignore[index]

    @property
    def state(self) -> LaneState:
        """The entries alone, as a pytree."""
        return LaneState() | self

    def observers(self) -> Iterator[tuple["Observer", "Lane"]]:
        """Each observer, and this lane as it is shown to that one."""
        for observer, own in zip(self.program.observers, self.observed, strict=True):
            shown = copy.copy(self)
            shown.own = own
            yield observer, shown

    def time(self, since: Scalar | float) -> Array:
        """The system's time, so long after the present step began."""
        real = self.x.dtype
        kind = self.system.time_dtype(real)  # A map counts in integers, past float32's reach.
        offset = self.elapsed + since + (self.t_lost if kind != real else 0)
        return self.t.astype(kind) + offset.astype(kind)

    def field(self, since: Scalar | float, x: Vector) -> Vector:
        """The system's rule at that time."""
        return self.program.rule(self, self.time(since), x)

    def wrapped(self, move: Vector) -> Vector:
        """The same move, with each angle going the shortest way round."""
        return move if self.circle is None else wrapped(move, self.circle)

    def most_turns(self, move: Vector) -> Scalar:
        """The turns that the fastest angle makes in this move. There must be a `circle`."""
        return jnp.max(jnp.where(self.circle > 0, jnp.abs(move) / self.circle, 0))

    @property
    def unit(self) -> Vector:
        """How large each variable has lately been, or where its rounding meets the tolerance."""
        return unit_of(self.size if self.grain is None else self.size + self.grain / self.tolerance)
