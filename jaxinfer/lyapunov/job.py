"""What a call asks for, and how its members are handed to an engine."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

import numpy as np

from jaxinfer.integrate.driver import Call
from jaxinfer.integrate.lane import LaneState
from jaxinfer.integrate.masking import namespace
from jaxinfer.integrate.model import Model
from jaxinfer.integrate.observers.tangents import Tangents, TangentsState
from jaxinfer.integrate.randomness import WORD, uniform
from jaxinfer.integrate.steppers.explicit import EXPLICIT
from jaxinfer.integrate.steppers.switching import chattered
from jaxinfer.lyapunov.members import MAP_UNIT, TURNS, Members
from jaxinfer.lyapunov.result import PRECISION
from jaxinfer.lyapunov.summary import Table
from jaxinfer.orbits import batch
from jaxinfer.orbits.batch import Counts, Flags, Numbers, Orbits, States
from jaxinfer.status import Status

_KICK = 1e-5  # The most by which the lanes of a member start apart, as a share of each variable.
_OPERATIONS = 48  # In the field, for each variable, before it costs more than a step's own sums.
_SMALL = 100  # The most numbers in the state and tangents of a system whose steps are cheap.


@dataclass(frozen=True)
class Job:
    """The settings that all members of a call share.

    Attributes:
        time, steps, rounds, precision: Those of `lyapunov_spectrum`.
        company: How many members share the machine. It is infinite in a part of a larger ensemble.
        advance: Is told how many members' rounds were finished, and how many newly planned.
        finer: By how much to lower the first tolerance, where that is not given or fixed.
        certify: Whether regular motion is certified. If not, its regime may stay undecided.
        rotates: Whether rotation numbers are measured.
    """

    call: Call
    time: float | None
    steps: float | None
    rounds: int
    precision: float
    company: float
    advance: Callable[[float, float], None]
    finer: float = 1
    certify: bool = True
    rotates: bool = True

    @property
    def model(self) -> Model:
        return self.call.program.model

    @property
    def observer(self) -> Tangents:
        return cast(Tangents, self.call.program.observers[0])

    @property
    def k(self) -> int:
        return self.observer.k

    @property
    def carried(self) -> tuple[str, ...]:
        """The entries of a lane that go from one run to the next."""
        return ("x", "t", "h", "tangents", "low", "high") + (
            "grain",
        ) * self.call.program.controlled

    @property
    def explicit(self) -> bool:
        """Whether the steps are those of the built-in explicit method."""
        return self.call.program.method == EXPLICIT

    @property
    def is_small(self) -> bool:
        return self.explicit and (self.k + 1) * self.model.size <= _SMALL

    @property
    def chooses_length(self) -> bool:
        """Whether the call left the length of the run open."""
        return self.time is None and self.steps is None

    @property
    def patience(self) -> float:
        """The share of the usual allowances of steps that a coarser precision leaves."""
        return min(PRECISION / self.precision, 1)

    @property
    def holds_zero(self) -> bool:
        """Whether the spectrum is sure to reach a flow's zero exponent: the last is negative."""
        return self.k >= self.model.size - 1

    @property
    def budget(self) -> float:
        """The most steps in a round of no given length: about a second's work.

        A large system gets several seconds, since its regime needs as many steps as a small one's.
        Implicit steps are some thirty times as dear.
        """
        work = (self.k + 1) * max(self.model.size, self.model.cost / _OPERATIONS)
        for_precision = min(5e7 / work, 4e6) * self.patience**1.5
        for_regime = min(1.2e5 * max(self.patience, 0.5), 2e8 / work)
        steps = max(for_precision, for_regime, 2048)
        return steps if self.explicit else max(steps / 32, min(steps, 3e4))

    def turn(self, unit: Numbers) -> Numbers:
        """The time of one turn of an orbit, or of one step of a map."""
        return unit / (MAP_UNIT if self.model.discrete else TURNS)

    def rests(self, orbits: Orbits, reach: Numbers) -> Flags:
        """Whether a move this far is only rounding, beside the way that the orbit has come."""
        return reach <= (1e-9 if self.model.dtype == np.float64 else 1e-5) * orbits.extent

    def kicked(self, orbits: Orbits, shares: States) -> States:
        """The states shrunk by these `shares`, with as many lanes for each member as those have.

        Where ties matter, whole numbers and variables that have never moved stay as they are.
        """
        xp, x = namespace(orbits.x), orbits.x
        free = (orbits.high > orbits.low) & (x != xp.round(x)) | (not self.model.has_ties)
        x, free = (xp.repeat(a, shares.shape[-1] // x.shape[-1], -1) for a in (x, free))
        return xp.where(free, x * (1 - shares), x)

    def run(
        self,
        members: Members,
        lanes: int,
        marks: np.ndarray,
        first: Numbers,
        span: Numbers,
        cap: Numbers,
    ) -> tuple[Orbits, Table, Counts]:
        """Where each of a member's lanes ends, the table of their blocks, and how any failed.

        Several lanes start up to a `unit` apart in time. Each one's state is shrunk by a small
        random share, which keeps zeros and signs.
        """
        orbits, xp, size = members.active_orbits, namespace(members.unit), self.model.size
        rows = 2 + size * (lanes > 1) + 2 * self.model.noisy
        draws, x = uniform(members.seed, rows, lanes, self.model.dtype), orbits.x
        if lanes > 1:
            first = xp.repeat(first, lanes, -1) + draws[1] * xp.repeat(members.unit, lanes, -1)
            x = self.kicked(orbits, _KICK * draws[2 : 2 + size])
        own = TangentsState(
            tangents=orbits.tangents, scale=orbits.scale, low=orbits.low, high=orbits.high
        )
        given = LaneState(
            x=x,
            # Without a forcing the clock starts again, since a late one has fewer digits.
            t=xp.where(orbits.forcing == 0, 0, orbits.t),
            dither=draws[0],
            stream=draws[-2:] * WORD if self.model.noisy else None,
            tolerance=members.tolerance,
            first=first,
            span=span,
            cap=cap,
            grain=orbits.grain,
            observed=(own,),
        )
        worth = len(orbits.t) if len(marks) > 3 else 0  # Only rounds of averaging take long.
        (ends, chatter), table = batch.run(
            *(self.call, self.call.program, orbits, given, marks, self._kept),
            report=lambda part: self.advance(part * worth, 0),
        )
        status = xp.where(chattered(chatter), Status.code("chattering"), Status.code("diverged"))
        status = xp.where(xp.isnan(ends["h"]), status, Status.code("ok"))
        return members.orbits._replace(**ends), table, status.reshape(-1, lanes).max(-1)

    def _kept(self, lane: LaneState) -> tuple[dict[str, States], Numbers]:
        """The `carried` fields of `Orbits`, and the lane's chatter."""
        entries = vars(lane) | vars(lane.observed[0])
        return {name: entries[name] for name in self.carried}, lane.chatter
