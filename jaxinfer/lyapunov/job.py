"""What a call asks for, what is known of its members, and how they are handed to an engine."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxinfer.integrate.driver import Call
from jaxinfer.integrate.engines.base import Run
from jaxinfer.integrate.masking import namespace
from jaxinfer.integrate.model import Inputs, Model
from jaxinfer.integrate.observers.base import Entries, Observer
from jaxinfer.integrate.observers.tangents import Tangents
from jaxinfer.integrate.randomness import WORD, uniform
from jaxinfer.integrate.steppers.explicit import EXPLICIT

PRECISION = 0.005  # By default.
ORBIT = ("x", "tangents", "t", "h", "size")  # What a member carries from one run to the next.


class Members(NamedTuple):
    """What is known of each member, along the last axis. The first five are its `ORBIT`."""

    x: Any
    tangents: Any
    t: Any
    h: Any
    size: Any
    x0: Any
    own: dict[str, Any]  # Its parameters.
    seed: Any
    tolerance: Any
    may_refine: Any  # Whether that tolerance may still be lowered,
    delicate: Any  # and whether it has to be.
    active: Any
    pending: Any  # Whether the pilot, or the rounds, go on.
    status: Any
    round: Any
    effort: Any  # The steps of the pilot's next run.
    folds: Any  # The factors of e by which the first tangent grew in its last one.
    scaled: Any  # Whether the next two are known.
    unit: Any  # A few turns of the orbit, or a few decay times.
    frequency: Any
    rate: Any  # Steps in a unit of time.
    growth: Any  # The first exponent, if it is clearly positive.
    fastest: Any  # The largest speed so far.
    critical: Any  # Whether it creeps, as at a bifurcation.
    growing: Any
    resting: Any
    slowing: Any
    warm: Any  # The next round's transient,
    horizon: Any  # and its averaging time.
    time: Any  # The last round's averaging time,
    length: Any  # and each lane's share of that.
    exponents: Any
    stderr: Any


@dataclass(frozen=True)
class Job:
    """The settings that all members of a call share."""

    call: Call
    observer: Tangents
    time: float | None
    steps: float | None
    rounds: int
    precision: float  # The relative standard error that a run of no given length aims for.
    company: float  # How many members share the machine: endless in a part of a larger ensemble.
    # Told of members' rounds that were finished, and of those newly planned.
    advance: Callable[[float, float], None]

    @property
    def model(self) -> Model:
        return self.call.program.model

    @property
    def k(self) -> int:
        return self.observer.k

    @property
    def explicit(self) -> bool:
        """Whether the steps are those of the built-in explicit method."""
        return self.call.program.method == EXPLICIT

    @property
    def patience(self) -> float:
        """The share of the usual allowances of steps that a coarser precision leaves."""
        return min(PRECISION / self.precision, 1)

    @property
    def holds_zero(self) -> bool:
        """Whether the spectrum is sure to reach a flow's zero exponent. Volumes cannot grow."""
        return self.k >= self.model.size - 1

    @property
    def resolution(self) -> float:
        """The relative change below which a state counts as unchanged."""
        return 1e-9 if self.model.dtype == np.float64 else 1e-5

    def run(
        self,
        observer: Observer,
        members: Members,
        given: Entries,
        marks: np.ndarray,
        keep: Sequence[str] = (),
    ) -> tuple[Entries, Any]:
        """Run `given`, which has a whole number of lanes for each member."""
        xp, dtype = namespace(members.t), self.model.dtype
        lanes = given["t"].shape[-1] // len(members.t)
        own = {name: xp.repeat(value, lanes, axis=-1) for name, value in members.own.items()}
        given = given | {"cap": xp.where(xp.repeat(members.active, lanes), given["cap"], 0)}
        given = {name: value.astype(dtype, copy=False) for name, value in given.items()}
        worth = len(members.t) if len(marks) > 3 else 0  # Only rounds of averaging take long.
        program = dataclasses.replace(self.call.program, observers=(observer,))
        run = Run(program, Inputs(self.call.inputs.shared, own), given, marks, keep)
        return self.call.runner.run(run._replace(report=lambda part: self.advance(part * worth, 0)))

    def lanes(self, members: Members, count: int, kick: float, **more: Any) -> tuple[Entries, Any]:
        """`count` lanes for each member, and a random number in [0, 1) for each lane.

        Each lane's state is shrunk by a random share of up to `kick`. That keeps zeros and signs.
        """
        xp = namespace(members.t)
        given = {name: getattr(members, name) for name in (*ORBIT, "tolerance")} | more
        if count > 1:
            given = {name: xp.repeat(value, count, axis=-1) for name, value in given.items()}
        rows = 2 + (self.model.size if kick else 0) + 2 * self.model.noisy
        draws = uniform(members.seed, rows, count, self.model.dtype)
        if kick:
            given["x"] = given["x"] * (1 - kick * draws[2 : 2 + self.model.size])
        if self.model.noisy:
            given["stream"] = draws[-2:] * WORD
        if not self.model.forced:  # An early clock has more digits to spare.
            given["t"] = xp.zeros_like(given["t"])
        return given | {"dither": draws[0]}, draws[1]
