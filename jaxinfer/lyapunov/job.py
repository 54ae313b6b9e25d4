"""What a call asks for, what is known of its members, and how they are handed to an engine."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np

from jaxinfer.integrate.driver import Call
from jaxinfer.integrate.lane import LaneState
from jaxinfer.integrate.masking import namespace
from jaxinfer.integrate.model import Model
from jaxinfer.integrate.observers.tangents import Tangents, TangentsState
from jaxinfer.integrate.randomness import WORD, uniform
from jaxinfer.integrate.steppers.explicit import EXPLICIT
from jaxinfer.integrate.steppers.switching import chattered
from jaxinfer.lyapunov.result import PRECISION
from jaxinfer.orbits import batch
from jaxinfer.orbits.batch import Orbits
from jaxinfer.status import Status

TURNS = 4  # In a member's `unit` of time.
MAP_UNIT = 64  # Steps.
_KICK = 1e-5
_RETURN = 50  # Factors of e. Far more are needed, but growth may be spread over several runs.


class Members(NamedTuple):
    """What is known of each member, along the last axis."""

    orbits: Orbits
    seed: Any
    tolerance: Any
    may_refine: Any  # Whether that tolerance may still be lowered,
    delicate: Any  # and whether it has to be.
    active: Any
    pending: Any  # Whether the pilot, or the rounds, go on.
    round: Any
    effort: Any  # The steps of the pilot's next run.
    unit: Any  # A few turns of the orbit, or a few decay times.
    rate: Any  # Steps in a unit of time.
    growth: Any  # The first exponent, if it is clearly positive.
    growing: Any  # For how many rounds in a row the orbit has grown.
    warm: Any  # The next round's transient,
    horizon: Any  # and its averaging time.
    time: Any  # The last round's averaging time.
    exact: Any  # Whether Newton's method has found its attractor.
    intact: Any  # Its latest state before any variable was lost.
    bereft: Any  # Whether tangents have since grown enough for a lost variable to have returned.
    status: Any  # The rest are fields of its `Spectrum`.
    regime: Any
    exponents: Any
    stderr: Any
    period: Any
    dimension: Any
    dimension_stderr: Any

    @property
    def frequency(self) -> Any:
        return 2 * np.pi * TURNS / self.unit

    def after(self, orbits: Orbits, growth: Any) -> "Members":
        """At the end of a run, in which some tangent grew by so many factors of e."""
        xp, lost = namespace(growth), orbits.lost.any(0)
        return self._replace(
            orbits=orbits,
            intact=xp.where(lost[None], self.intact, orbits.x),
            bereft=self.bereft | (lost & (growth > _RETURN)),
        )

    @property
    def active_orbits(self) -> Orbits:
        return self.orbits._replace(active=self.active)


@dataclass(frozen=True)
class Job:
    """The settings that all members of a call share."""

    call: Call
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
    def patience(self) -> float:
        """The share of the usual allowances of steps that a coarser precision leaves."""
        return min(PRECISION / self.precision, 1)

    @property
    def holds_zero(self) -> bool:
        """Whether the spectrum is sure to reach a flow's zero exponent. Volumes cannot grow."""
        return self.k >= self.model.size - 1

    @property
    def budget(self) -> float:
        """The most steps in a round of no given length. Dearer steps are fewer."""
        work = (self.k + 1) * max(self.model.size, self.model.cost / 48)
        steps = min(5e7 / work, 4e6) * self.patience**1.5
        steps = max(steps, min(1.2e5 * max(self.patience, 0.5), 2e8 / work), 2048)
        return steps if self.explicit else max(steps / 32, min(steps, 3e4))

    def turn(self, unit: Any) -> Any:
        """The time of one turn of an orbit, or of one step of a map."""
        return unit / (MAP_UNIT if self.model.discrete else TURNS)

    def rests(self, orbits: Orbits, reach: Any) -> Any:
        """Whether a move this far is as nothing beside the way that the orbit has come."""
        return reach <= (1e-9 if self.model.dtype == np.float64 else 1e-5) * orbits.extent

    def kicked(self, orbits: Orbits, shares: Any) -> Any:
        """The states shrunk by these `shares`, with as many lanes for each member as those have.

        Where ties matter, whole numbers and variables that have never moved stay as they are.
        """
        xp, x = namespace(orbits.x), orbits.x
        free = (orbits.high > orbits.low) & (x != xp.round(x)) | (not self.model.has_ties)
        x, free = (xp.repeat(a, shares.shape[-1] // x.shape[-1], -1) for a in (x, free))
        return xp.where(free, x * (1 - shares), x)

    def run(
        self, members: Members, lanes: int, marks: np.ndarray, first: Any, span: Any, cap: Any
    ) -> tuple[Orbits, Any, Any]:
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

    def _kept(self, lane: LaneState) -> tuple[dict[str, Any], Any]:
        """The `carried` fields of `Orbits`, and the lane's chatter."""
        entries = vars(lane) | vars(lane.observed[0])
        return {name: entries[name] for name in self.carried}, lane.chatter
