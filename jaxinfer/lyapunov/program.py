"""What an engine runs: a loop written for one lane, which knows nothing of the others."""

from collections.abc import Callable
from typing import Any, Protocol

import jax
import jax.numpy as jnp

from jaxinfer.lyapunov.model import Inputs, Model

Lane = dict[str, Any]
# An engine calls this now and then with the share of its run that it has just finished. An
# exception from it ends the run.
Report = Callable[[float], None]

GROUP = 8  # Steps between two tallies.


class Program(Protocol):
    """A hashable description of this loop over a lane, a dict of floating-point arrays:

        for block in range(blocks):
            lane = begin(inputs, lane, block)
            while True:
                for _ in range(GROUP):
                    lane = step(inputs, lane)
                lane = tally(inputs, lane)
                if not running(inputs, lane):
                    break
            table[block] = record(inputs, lane)

    Engines hold many lanes along a last axis. Entries that they are not given start at zero.
    """

    @property
    def model(self) -> Model: ...
    @property
    def solver(self) -> Any: ...
    def __hash__(self) -> int: ...
    def shapes(self) -> dict[str, tuple[int, ...]]: ...
    def begin(self, inputs: Inputs, lane: Lane, block: jax.Array) -> Lane: ...
    def step(self, inputs: Inputs, lane: Lane) -> Lane: ...
    def tally(self, inputs: Inputs, lane: Lane) -> Lane: ...
    def running(self, inputs: Inputs, lane: Lane) -> jax.Array: ...
    def record(self, inputs: Inputs, lane: Lane) -> jax.Array: ...


def error_scale(size: jax.Array) -> jax.Array:
    """What each variable's error is measured against, given how large the variables get.

    A variable far smaller than the others may be rounding noise, which no step size can resolve.
    """
    return size + 1e-3 * jnp.max(size) + float(jnp.finfo(size.dtype).tiny) ** 0.4
