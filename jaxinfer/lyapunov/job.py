"""What a call asks for, and how its members are handed to an engine."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxinfer.lyapunov.averaging import Averaging
from jaxinfer.lyapunov.engines import Engine
from jaxinfer.lyapunov.members import Members, namespace, uniform
from jaxinfer.lyapunov.model import Inputs, Model
from jaxinfer.lyapunov.noise import WORD
from jaxinfer.lyapunov.program import Lane, Program

PRECISION = 0.005  # By default.
ORBIT = ("y", "t", "h", "size")  # What a member carries from one run to the next.


@dataclass(frozen=True)
class Job:
    """The settings that all members of a call share."""

    program: Averaging
    engine: Engine
    shared: tuple[Any, ...]
    time: float | None
    steps: float | None
    rounds: int
    precision: float  # The relative standard error that a run of no given length aims for.
    members: int
    company: float  # How many members share the machine: endless in a part of a larger ensemble.
    # Told of members' rounds that were finished, and of those newly planned.
    advance: Callable[[float, float], None] = lambda done, more: None

    @property
    def model(self) -> Model:
        return self.program.model

    @property
    def patience(self) -> float:
        """The share of the usual allowances of steps that a coarser precision leaves."""
        return min(PRECISION / self.precision, 1)

    @property
    def holds_zero(self) -> bool:
        """Whether the spectrum is sure to reach a flow's zero exponent. Volumes cannot grow."""
        return self.program.k >= self.model.size - 1

    @property
    def resolution(self) -> float:
        """The relative change below which a state counts as unchanged."""
        return 1e-9 if self.model.dtype == np.float64 else 1e-5

    def run(
        self, program: Program, members: Members, given: Lane, blocks: int, keep: Sequence[str] = ()
    ) -> tuple[Lane, Any]:
        """Run `given`, which has a whole number of lanes for each member."""
        xp, dtype = namespace(members["t"]), self.model.dtype
        lanes = given["t"].shape[-1] // len(members["t"])
        own = {name: xp.repeat(value, lanes, axis=-1) for name, value in members["own"].items()}
        given = given | {"cap": xp.where(xp.repeat(members["active"], lanes), given["cap"], 0)}
        given = {name: value.astype(dtype, copy=False) for name, value in given.items()}
        worth = len(members["t"]) if blocks > 3 else 0  # Only rounds of averaging take long.
        inputs = Inputs(self.shared, own)
        return self.engine.run(
            program, inputs, given, blocks, keep, lambda share: self.advance(share * worth, 0)
        )

    def lanes(self, members: Members, count: int, kick: float, **settings: Any) -> tuple[Lane, Any]:
        """`count` lanes for each member, and a random number in [0, 1) for each lane.

        Each lane's state is shrunk by a random share of up to `kick`. That keeps zeros and signs.
        """
        xp = namespace(members["t"])
        given = {name: members[name] for name in (*ORBIT, "tolerance")} | settings
        if count > 1:
            given = {name: xp.repeat(value, count, axis=-1) for name, value in given.items()}
        rows = 2 + (self.model.size if kick else 0) + 2 * self.model.noisy
        draws = uniform(members["seed"], rows, count, self.model.dtype)
        if kick:
            y = given["y"]
            given["y"] = xp.concatenate(
                [y[:1] * (1 - kick * draws[None, 2 : 2 + self.model.size]), y[1:]]
            )
        if self.model.noisy:
            given["stream"] = draws[-2:] * WORD
        if not self.model.forced:  # An early clock has more digits to spare.
            given["t"] = xp.zeros_like(given["t"])
        return given | {"dither": draws[0]}, draws[1]


def next_seed(members: Members) -> Any:
    return members["seed"] + np.uint32(1)
