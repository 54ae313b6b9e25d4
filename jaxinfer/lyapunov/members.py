"""What is known of each member of an ensemble on its way from `x0` to a verdict."""

from typing import NamedTuple

import numpy as np

from jaxinfer.codes import Regime
from jaxinfer.integrate.masking import namespace
from jaxinfer.orbits.batch import Counts, Exponents, Flags, Numbers, Orbits, States
from jaxinfer.status import Status

TURNS = 4  # The turns of an orbit in its `unit` of time.
MAP_UNIT = 64  # The steps of a map in its `unit` of time.
# A variable that underflowed could return after growing by hundreds of factors of e. That growth
# may be spread over several runs, so far less in one run is enough for a doubt.
_RETURN = 50


class Members(NamedTuple):
    """The state of the search. Each array has the members along its last axis.

    Attributes:
        orbits: Where each member is.
        seed: The random word for its next run.
        tolerance: The relative error allowed in a step.
        may_refine: Whether that tolerance may still be lowered.
        delicate: Whether the member must start again from `x0`, with much finer steps.
        active: Whether the present operation applies to it.
        pending: Whether it needs a further run of the pilot, or a further round.
        round: How many rounds it has had.
        effort: The steps of the pilot's next run.
        unit: The time of a few turns of the orbit, or a few decay times.
        rate: The steps that it takes per unit of the system's time.
        growth: The first exponent if that is clearly positive, and otherwise 0.
        growing: For how many rounds in a row the orbit has grown.
        warm: The transient of the next round.
        horizon: The averaging time of the next round.
        time: The averaging time behind its exponents.
        banked: Whether the next round adds to that average, whose statistical error is `scatter`.
        exact: Whether Newton's method has found its attractor.
        intact: Its latest state in which no variable had underflowed.
        may_revive: Whether tangents have since grown enough for such a variable to return.
        status, regime: The codes that its `Spectrum` will have.
        exponents, stderr, period, dimension, dimension_stderr: As in a `Spectrum`.
    """

    orbits: Orbits
    seed: Counts
    tolerance: Numbers
    may_refine: Flags
    delicate: Flags
    active: Flags
    pending: Flags
    round: Counts
    effort: Numbers
    unit: Numbers
    rate: Numbers
    growth: Numbers
    growing: Counts
    warm: Numbers
    horizon: Numbers
    time: Numbers
    banked: Flags
    scatter: Exponents
    exact: Flags
    intact: States
    may_revive: Flags
    status: Counts
    regime: Counts
    exponents: Exponents
    stderr: Exponents
    period: Numbers
    dimension: Numbers
    dimension_stderr: Numbers

    @staticmethod
    def starting(orbits: Orbits, seed: Counts, tolerance: Numbers, may_refine: Flags) -> "Members":
        """Members on these orbits, of which nothing has been measured yet."""
        xp, zero = namespace(orbits.t), namespace(orbits.t).zeros_like(orbits.t)
        no, none = xp.zeros(len(zero), bool), xp.zeros(len(zero), np.int32)
        exponents = xp.zeros((len(orbits.tangents), len(zero)), zero.dtype)
        return Members._make(zero for _ in Members._fields)._replace(
            orbits=orbits,
            seed=seed,
            tolerance=tolerance,
            may_refine=may_refine,
            active=orbits.active,
            intact=orbits.x,
            period=zero + xp.nan,
            **dict.fromkeys(["delicate", "pending", "banked", "exact", "may_revive"], no),
            **dict.fromkeys(["round", "growing", "status", "regime"], none),
            **dict.fromkeys(["exponents", "stderr", "scatter"], exponents),
        )

    def has_status(self, name: str) -> Flags:
        return self.status == Status.code(name)

    def has_regime(self, name: str) -> Flags:
        return self.regime == Regime.code(name)

    @property
    def frequency(self) -> Numbers:
        """That of the orbit's turns, in radians per unit of time."""
        return 2 * np.pi * TURNS / self.unit

    @property
    def active_orbits(self) -> Orbits:
        return self.orbits._replace(active=self.active)

    def at(self, x: States) -> "Members":
        """Moved to these states."""
        return self._replace(orbits=self.orbits._replace(x=x))

    def after(self, orbits: Orbits, growth: Numbers) -> "Members":
        """At the end of a run, in which some tangent grew by so many factors of e."""
        xp, lost = namespace(growth), orbits.lost.any(0)
        return self._replace(
            orbits=orbits,
            intact=xp.where(lost[None], self.intact, orbits.x),
            may_revive=self.may_revive | (lost & (growth > _RETURN)),
        )
