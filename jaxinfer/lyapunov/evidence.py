"""The named tests that a round of averaging is put to. `judging` draws the verdict from them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from jaxinfer.integrate.masking import namespace
from jaxinfer.lyapunov import errors
from jaxinfer.lyapunov.job import Job
from jaxinfer.lyapunov.members import TURNS, Members
from jaxinfer.lyapunov.pilot import STIFF_STEPS
from jaxinfer.lyapunov.result import aims
from jaxinfer.lyapunov.summary import Summary
from jaxinfer.orbits.batch import Counts, Exponents, Flags, Numbers

PARTING = 11.0  # By how many factors of e chaos must part split lanes before they are independent.
WATCHED = 4  # Leading exponents tested for change. Testing all would raise false alarms.
_WEAKEST_HALF = 1 / 3  # The share of a chaotic exponent that each half of the run must show.
_FASTER, _SLOWER = 2, 4  # The factors by which the top speed may rise and fall between halves.
_HARDLY_LONGER, _GAINING = 1.5, 1.01  # A runaway's rounds and its speed grow by less, and by more.
_MOST_MISMATCH = 0.02  # Between the exponents' sum and the divergence, as a share of their size.
_NOISY_STEPS = 50  # About so many noisy steps cover one factor of e of the fastest stretching.


@dataclass(frozen=True)
class Evidence:
    """What a round has shown. Each test gives a mask of members.

    Attributes:
        members: At the end of the round. Their `time` and `growing` are those of the one before.
        lanes: Among how many lanes each member's averaging time was split.
        widened: Whether a variable went well beyond its earlier range.
        cut_short: Whether a block ran out of steps.
    """

    job: Job
    members: Members
    found: Summary
    lanes: int
    widened: Flags
    cut_short: Flags

    @property
    def _xp(self) -> Any:
        return namespace(self.found.time)

    # Is the orbit chaotic?

    @cached_property
    def signs(self) -> Exponents:
        return errors.signs(self.job, self.found.exponents, self.errors.total)

    @cached_property
    def rests(self) -> Flags:
        """The state has stopped moving. A positive exponent is then a saddle's, and not chaos."""
        return self.job.rests(self.members.orbits, self.found.reach)

    @property
    def stretches_throughout(self) -> Flags:
        """Both halves of the run show the growth, so it is not that of a transient."""
        return self.found.weaker_half > _WEAKEST_HALF * self.found.exponents[0]

    @cached_property
    def chaotic_directions(self) -> Counts:
        """How many exponents are clearly positive; 0 at rest, or unless it stretches throughout."""
        return self._xp.where(~self.rests & self.stretches_throughout, (self.signs > 0).sum(0), 0)

    @cached_property
    def chaotic(self) -> Flags:
        return self.chaotic_directions > 0

    # How well are the exponents known?

    @cached_property
    def errors(self) -> errors.Errors:
        """Those that hold if all lanes are independent."""
        return errors.error_bars(self.job, self.members, self.found)

    @cached_property
    def together(self) -> Numbers:
        """The share of the run for which chaos had yet to part the lanes."""
        xp, found = self._xp, self.found
        share = (PARTING / found.exponents[0] - self.members.warm) / found.length
        return xp.where(self.chaotic, xp.clip(share, 0, 1), 0)

    @cached_property
    def statistical(self) -> Exponents:
        """The error of the finite run. Lanes that had not yet parted count as fewer."""
        widening = self._xp.sqrt(1 + (self.lanes - 1) * self.together**2)
        return self.errors.statistical * widening[None]

    @cached_property
    def stderr(self) -> Exponents:
        return self._xp.hypot(self.statistical, self.errors.numerical)

    @cached_property
    def wanted(self) -> Exponents:
        """The errors that would meet the precision."""
        sizes = aims(self.found.exponents.T, self.stderr.T, self.members.frequency)
        return sizes.T * self.job.precision

    @cached_property
    def negligible(self) -> Exponents:
        """The errors below which a longer run gains nothing."""
        return self._xp.maximum(self.wanted, self.errors.numerical)

    # Has the orbit settled? Noise moves it all the time, so there only the exponents can tell.

    @property
    def exponents_change(self) -> Flags:
        """The halves of the run, or its lanes, disagree by enough to matter.

        Chaos that preserves volumes is let off: it sticks near tori for long, but has no transient.
        """
        change = self._xp.maximum(self.found.drift, self.found.apart)
        matters = (change > 2 * self.negligible)[:WATCHED].any(0)
        return matters & ~(self.chaotic & self.found.preserves)

    @property
    def chaos_has_stopped(self) -> Flags:
        """The growth ends in a deeper lull than any that it came out of: it was a transient."""
        return self.chaotic & self.found.lull & (not self.job.model.noisy)

    def _gains(self, factor: float) -> Flags:
        """The second half is so much faster, and stays faster to its end, as a burst would not."""
        found = self.found
        faster = found.late_speed > factor * found.early_speed
        return faster & (found.lasting_speed > found.early_speed)

    @cached_property
    def speeds_up(self) -> Flags:
        return self._gains(_FASTER)

    @property
    def spreads(self) -> Flags:
        """A regular orbit has left its earlier range. Chaos does that now and then."""
        return self.widened & ~self.chaotic

    @property
    def outruns_its_rounds(self) -> Flags:
        """An orbit that grew before still gains speed, in a round too short to show much of it.

        The steps of a runaway shrink, and with them the time that a round can cover.
        """
        found = self.found
        short = self.cut_short | ((found.time < _HARDLY_LONGER * self.members.time) & ~self.chaotic)
        return (self.members.growing > 0) & short & self._gains(_GAINING)

    @cached_property
    def grows(self) -> Flags:
        grows = self.speeds_up | self.spreads | self.outruns_its_rounds
        return grows & ~self.rests & (not self.job.model.noisy)

    @property
    def fades(self) -> Flags:
        """The second half is far slower, so the orbit is still on its way to rest."""
        slower = self.found.late_speed < self.found.early_speed / _SLOWER
        return slower & ~self.rests & (not self.job.model.noisy)

    # Were the steps good enough?

    @property
    def misses_the_divergence(self) -> Flags:
        """The exponents must add up to the mean divergence, which is measured apart from them."""
        found, noisy = self.found, self.job.model.noisy
        # Noise may stretch and squeeze far faster than the exponents show. Its steps do show it.
        fastest = found.steps / found.time / _NOISY_STEPS if noisy else self.members.frequency
        size = self._xp.maximum(abs(found.exponents).sum(0), fastest)
        return errors.mismatch(self.job, found) > _MOST_MISMATCH * size

    @property
    def zero_is_shifted(self) -> Flags:
        """The steps have moved a flow's zero exponent by more than the precision allows.

        A long spectrum is let off: some of its exponents are small, and would always ask for more.
        A run of a given length is asked for no more than that length can give.
        """
        reached = 0 if self.job.chooses_length else self.statistical[0]
        allowed = 2 * self._xp.maximum(self.wanted.min(0), reached)
        return (self.errors.offset > allowed) & (self.job.k <= 2 * WATCHED)

    @property
    def makes_no_headway(self) -> Flags:
        """Explicit steps ran out within a few turns, of an orbit that does not grow."""
        job, found = self.job, self.found
        allowed = STIFF_STEPS * self._xp.maximum(found.turns / TURNS, 1)
        crawls = self.cut_short & ~self.grows & (found.steps / self.lanes > allowed)
        return crawls & (job.explicit and job.steps is None)
