"""What an engine is asked, and what it answers."""

import functools
from collections.abc import Callable
from typing import Generic, NamedTuple, Protocol, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from jaxinfer.dynamics.arrays import Either
from jaxinfer.dynamics.precision import is_traced
from jaxinfer.integrate.lane import LaneState
from jaxinfer.integrate.model import Inputs
from jaxinfer.integrate.program import Program

Kept = TypeVar("Kept")
Result = TypeVar("Result")
Table = Float[Either, "blocks record lanes"]


class KernelError(RuntimeError):
    """A kernel did not compile, did not run, or gave other numbers than NumPy."""


class CardFull(KernelError):
    """A GPU had no memory for even one lane, which says nothing against the kernel."""


class Run(NamedTuple, Generic[Kept]):
    """A program for many lanes, which lie along the last axis of `given` and of `inputs.own`.

    Attributes:
        given: The lanes' entries that do not start at zero. A plain number serves all lanes, and
            an entry that the program does without is ignored.
        marks: One number for each block, as `Program` describes.
        keep: Picks the entries whose final values are wanted, as in `lambda lane: lane.x`. It
            must not compute with them.
        report: Told now and then of the share of the run that was just finished.
        relieved: Whether a GPU may leave its last few lanes to the CPU.
    """

    program: Program
    inputs: Inputs
    given: LaneState
    marks: Float[np.ndarray, "blocks"]
    keep: Callable[[LaneState], Kept]
    report: Callable[[float], None] = lambda share: None
    relieved: bool = False

    @property
    def lanes(self) -> int:
        return self.given.x.shape[-1]

    def part(self, lanes: slice) -> "Run[Kept]":
        """The run of these lanes alone, which reports its share of the whole."""
        own, given = jax.tree.map(
            lambda a: a[..., lanes] if np.ndim(a) else a, (self.inputs.own, self.given)
        )
        share = given.x.shape[-1] / self.lanes
        return self._replace(
            inputs=Inputs(self.inputs.shared, own),
            given=given,
            report=lambda done: self.report(done * share),
        )

    def placed(self) -> "Run[Kept]":
        """With each lane in the pieces of its recorded inputs that hold its first time."""
        if self.program.blank.places is None:
            return self
        system = self.program.model.system(self.inputs)
        xp, t = jnp if is_traced(self.inputs, self.given) else np, self.given.t
        t = xp.broadcast_to(xp.asarray(0 if t is None else t, system.x0.dtype), (self.lanes,))
        places = xp.stack([one.place(system.params, t, xp) for one in system.recorded])
        return self._replace(given=self.given.replace(places=places.astype(t.dtype)))

    def arrays(self) -> LaneState:
        """`given` with exactly the program's entries, each as an array of its full shape."""
        xp = jnp if is_traced(self.inputs, self.given) else np

        def spread(value: Either | None, blank: jax.ShapeDtypeStruct) -> Either:
            value = xp.asarray(0 if value is None else value, blank.dtype)
            return xp.broadcast_to(value, (*blank.shape, self.lanes))

        def part(given: Either | None, blank: object) -> object:
            """A None may stand for a whole `State`, and a blank of None for no entry at all."""
            return jax.tree.map(functools.partial(spread, given), blank)

        return jax.tree.map(part, self.given, self.program.blank, is_leaf=lambda a: a is None)


def across(method: Callable[..., Result], inputs: Inputs, *lanes: PyTree[Array]) -> Result:
    """`method(inputs, *lane)` for each lane."""

    def one(own: dict[str, Array], *lane: PyTree[Array]) -> Result:
        return method(Inputs(inputs.shared, own), *lane)

    return jax.vmap(one, in_axes=-1, out_axes=-1)(inputs.own, *lanes)


class Engine(Protocol):
    name: str

    def require(self, program: Program) -> None:
        """Raise `Unsupported` if this machine or this program rules the engine out."""

    def width(self, program: Program) -> int:
        """How many lanes it takes to keep the machine busy."""

    def run(self, run: Run[Kept]) -> tuple[Kept, Table]:
        """The kept entries, and the records. Eagerly, they are NumPy arrays."""
