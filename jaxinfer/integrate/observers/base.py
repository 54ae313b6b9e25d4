"""What an observer is, and what it is shown."""

from typing import TYPE_CHECKING, ClassVar, Generic, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from jaxinfer.dynamics.arrays import Flag, Scalar, StateMap, Vector
from jaxinfer.integrate.lane import Lane, Own
from jaxinfer.integrate.steppers.curve import Curve

if TYPE_CHECKING:
    from jaxinfer.integrate.program import Program

Record = Float[Array, "record"]


def ramp(phase: Scalar) -> Scalar:
    """The weight that rises from 0 to 1 through a block. Its windows are `SMOOTHSTEP` ones."""
    return phase**2 * (3 - 2 * phase)


class Step(NamedTuple):
    """A step of length `h`, with the curves of the state and of one observer's riders."""

    h: Scalar
    x: Curve
    riders: Curve


class Observer(Generic[Own]):
    """Keeps something of a run, and records it at the end of each block. It must be hashable.

    Methods are written in JAX for one lane. The observer's state is a `State`, or a dict of arrays.
    Its methods find that in `lane.own`, and `begin`, `observe` and `tally` return its next value,
    from which they may leave out the entries that stay as they are. No other observer sees it.

    *Riders* are arrays of order one that the stepper advances with the state, such as integrals.

    Attributes:
        stepwise: Whether a block may end after any step. Otherwise steps come in groups of eight,
            which is faster, and a block ends with the group that passes its length.
        dense: Whether it reads the curves between the ends of a step. Otherwise a stepwise block's
            last step is cut to end with it.
        typical: Whether a map's orbit should be typical rather than exact. With finitely many
            states, an orbit falls into a spurious cycle unless its last bit is disturbed.
        recalls: Whether the field reads the earlier steps that it keeps.
        may_strain: Whether a stepwise lane should watch for stiffness.
    """

    stepwise: ClassVar[bool] = True
    dense: ClassVar[bool] = False
    typical: ClassVar[bool] = False
    recalls: ClassVar[bool] = False
    may_strain: ClassVar[bool] = True

    # What it keeps.

    def shapes(self, program: "Program") -> Own:
        """Its state, with a shape in place of each array. What a run is not given starts at 0."""
        return {}  # type: ignore[return-value]

    def start(self, x0: Float[Array | np.ndarray, "variables lanes"]) -> Own | None:
        """The entries that an `Ensemble` must not start at zero, with the lanes on a last axis."""
        return None

    def begin(self, lane: Lane[Own]) -> Own:
        """At the start of a block. `lane` still has the last block's `since` and `length`."""
        return lane.own

    def observe(self, lane: Lane[Own], step: Step) -> Own:
        """After an accepted step from `lane`."""
        return lane.own

    def tally(self, lane: Lane[Own]) -> Own:
        """After each step, or each group of them, which took the time `lane.elapsed`."""
        return lane.own

    def record(self, lane: Lane[Own]) -> Record:
        """A vector for the block that has ended."""
        raise NotImplementedError

    # What rides along with the state.

    def riders(self, lane: Lane[Own]) -> PyTree[Array]:
        """The riders' values at the start of a step."""
        return ()

    def rates(self, lane: Lane[Own], since: Scalar, x: Vector, riders: PyTree[Array]) -> PyTree:
        """The riders' rates along a flow, so long after the step began."""
        return ()

    def jumped(self, lane: Lane[Own], jump: StateMap, x: Vector, riders: PyTree[Array]) -> PyTree:
        """The riders after `x` becomes `jump(x)`: a map's step, a kick of noise, or a hit.

        Without noise, `jump(x, system)` is the same jump under other values of the parameters.
        """
        return riders

    def error2(self, lane: Lane[Own], step: Step) -> Scalar:
        """The riders' squared error, which is held to the tolerance together with the state's."""
        return sum(jnp.sum(error**2) for error in jax.tree.leaves(step.riders.error))

    def guides(self, program: "Program") -> bool:
        """Whether its riders already keep the steps short enough for every variable's own rate."""
        return False

    # How it steers the run. Only these methods change the driver's entries.

    def head_start(self, lane: Lane[Own]) -> Scalar | None:
        """The time that a new block has behind it already, if any. `lane` is as for `begin`."""
        return None

    def first_step(self, lane: Lane[Own]) -> Scalar:
        """The step with which a new block begins. `lane` is as for `begin`."""
        return lane.h

    def longest_step(self, lane: Lane[Own], step: Step) -> Scalar | None:
        """A limit on the step that follows this one. `lane` is as for `observe`."""
        return None

    def steer(self, lane: Lane[Own]) -> Lane[Own]:
        """The lane as it goes on after `tally`, whose result it has in `own`."""
        return lane

    def done(self, lane: Lane[Own]) -> Flag | bool:
        """Whether the block ends before its length is reached."""
        return False

    # Its part in the trial of a new kernel, with the lanes along a last axis.

    def trial_start(self, size: Float[np.ndarray, "variables lanes"]) -> Own | None:
        """The entries that must not start at zero, for variables of this size."""
        return None

    def witness(self, program: "Program", own: Own) -> list[np.ndarray]:
        """What a kernel must reproduce of finished lanes, beside the state."""
        return []
