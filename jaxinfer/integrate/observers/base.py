"""What an observer is, and what it is shown."""

from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxinfer.dynamics import System
from jaxinfer.integrate.steppers.accuracy import unit_of
from jaxinfer.integrate.steppers.curve import Curve

if TYPE_CHECKING:
    from jaxinfer.integrate.program import Program

Entries = dict[str, Any]  # Arrays of the working type, under the names that `shapes` declares.
Shapes = dict[str, tuple[int, ...]]


class Lane(dict[str, Any]):
    """The entries of one trajectory, with the `program` and the `system` that it runs.

    `Program` lists the entries that every lane has.
    """

    def __init__(self, entries: Entries, program: "Program", system: System) -> None:
        super().__init__(entries)
        self.program, self.system = program, system

    def changed(self, entries: Entries) -> "Lane":
        return Lane(self | entries, self.program, self.system)

    def time(self, since: Any) -> jax.Array:
        """The system's time, so long after the present step began."""
        real = self["x"].dtype
        kind = self.system.time_dtype(real)  # A map counts in integers, past float32's reach.
        offset = self["elapsed"] + since + (self["t_lost"] if kind != real else 0)
        return self["t"].astype(kind) + offset.astype(kind)

    def field(self, since: Any, x: jax.Array) -> jax.Array:
        """The system's rule at that time."""
        return self.program.rule(self, self.time(since), x)

    @property
    def circle(self) -> jax.Array:
        """A whole turn of each angle, and 0 for the other variables."""
        return self["circle"] if "circle" in self else jnp.zeros_like(self["x"])

    @property
    def unit(self) -> jax.Array:
        """How large each variable has lately been, or where its rounding meets the tolerance."""
        return unit_of(self["size"] + self.get("grain", 0) / self["tolerance"])

    def last_step(self) -> Curve:
        """The state over the step that was last taken, before any jump. For a `dense` observer."""
        return Curve(self["before"], self.get("after", self["x"]), 0 * self["x"], *self["bends"])


class Step(NamedTuple):
    """A step of length `h`, with the curves of the state and of one observer's riders."""

    h: jax.Array
    x: Curve
    riders: Curve


class Observer:
    """Keeps something of a run, and records it at the end of each block. It must be hashable.

    Methods are written in JAX for one lane. Those that return entries name only the changed ones.
    *Riders* are arrays of order one that the stepper advances with the state, such as integrals.

    Attributes:
        stepwise: Whether a block may end after any step. Otherwise steps come in groups of eight,
            which is faster, and a block ends with the group that passes its length.
        dense: Whether it reads the curves between the ends of a step. Otherwise a stepwise block's
            last step is cut to end with it.
        typical: Whether a map's orbit should be typical rather than exact. With finitely many
            states, an orbit falls into a spurious cycle unless its last bit is disturbed.
        may_strain: Whether a stepwise lane should watch for stiffness.
    """

    stepwise: ClassVar[bool] = True
    dense: ClassVar[bool] = False
    typical: ClassVar[bool] = False
    may_strain: ClassVar[bool] = True

    def shapes(self, program: "Program") -> Shapes:
        """The entries that it adds to a lane. Those that a run is not given start at zero."""
        return {}

    def guides(self, program: "Program") -> bool:
        """Whether its riders already keep the steps short enough for every variable's own rate."""
        return False

    def begin(self, lane: Lane) -> Entries:
        """At the start of a block. `lane` still has the last block's `since` and `length`."""
        return {}

    def riders(self, lane: Lane) -> Any:
        """A tree of the riders' values at the start of a step."""
        return ()

    def rates(self, lane: Lane, since: jax.Array, x: jax.Array, riders: Any) -> Any:
        """The riders' rates along a flow, so long after the step began."""
        return ()

    def jumped(self, lane: Lane, jump: Any, x: jax.Array, riders: Any) -> Any:
        """The riders after `x` becomes `jump(x)`: a map's step, a kick of noise, or a hit."""
        return riders

    def error2(self, lane: Lane, step: Step) -> Any:
        """The riders' squared error, which is held to the tolerance together with the state's."""
        return sum(jnp.sum(error**2) for error in jax.tree.leaves(step.riders.error))

    def observe(self, lane: Lane, step: Step) -> Entries:
        """After an accepted step from `lane`. An entry `h` is the longest next step."""
        return {}

    def tally(self, lane: Lane) -> Entries:
        """After each step, or each group of them, which took the time `elapsed`."""
        return {}

    def done(self, lane: Lane) -> Any:
        """Whether the block ends before its length is reached."""
        return False

    def record(self, lane: Lane) -> jax.Array:
        """A vector for the block that has ended."""
        raise NotImplementedError

    def witness(self, program: "Program", ends: Entries) -> list[np.ndarray]:
        """Entries of finished lanes that a kernel must reproduce in its trial, beside the state."""
        return []
