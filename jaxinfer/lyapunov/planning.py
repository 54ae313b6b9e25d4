"""Which members get another round of averaging, how long it is, and how fine its steps are."""

import numpy as np

from jaxinfer.integrate.masking import namespace
from jaxinfer.lyapunov.certificates import TRUE_STEPS
from jaxinfer.lyapunov.evidence import Evidence
from jaxinfer.lyapunov.job import Job
from jaxinfer.lyapunov.members import Members
from jaxinfer.lyapunov.result import SLACK
from jaxinfer.numerics.lengths import next_length
from jaxinfer.orbits import cycles
from jaxinfer.orbits.batch import Flags, Numbers
from jaxinfer.status import Status

BLOCKS = 16  # Of a member that runs in one lane.
_FIRST_STEPS, _FIRST_PRECISION = 1 << 13, 0.05  # So many steps give most chaos to this precision.
_CHAOTIC_STEPS = 1 << 17  # The least that must be seen of chaos, which may not last.
_GROWING_STEPS = 2.0**19  # The most that are spent on a round of an orbit that grows.
_LONGER = 4  # A round that settles nothing is followed by one so many times as long.
_RUNAWAY = 4  # An orbit that grows through so many last rounds has no bound.


def plan_first(job: Job, members: Members) -> Members:
    """The first round of the members that came through the pilot."""
    xp = namespace(members.unit)
    share = min(max((_FIRST_PRECISION / job.precision) ** 2, 0.25), 1)
    short = min(_FIRST_STEPS * share, job.budget) / members.rate
    given = given_horizon(job, members)
    # Before a long run that was asked for, a short one may find a certificate. It is numbered −1,
    # so that it does not count against the user's `rounds`.
    scouts = (given > _LONGER * short) & (members.growth == 0) & (not job.model.noisy)
    return members._replace(
        horizon=xp.where(scouts | (given == 0), short, given),
        round=-scouts.astype(np.int32),
        pending=members.active & members.has_status("ok") & ~members.delicate & ~members.exact,
    )


def given_horizon(job: Job, members: Members) -> Numbers:
    """The averaging time that the call asked for, or zero."""
    return (job.time or 0) + (job.steps or 0) / members.rate


def plan_next(job: Job, members: Members, seen: Evidence) -> Members:
    """After the round that showed `seen`, once the certificates have been tried."""
    xp, unsettled = namespace(members.unit), members.has_status("unsettled")
    undecided = members.has_regime("undecided") & (not job.model.noisy)
    tolerance = _tolerance(job, members, seen, undecided & ~unsettled)
    finer = (members.tolerance / tolerance) ** (1 / 5)  # The steps are of order 5.
    irregular = (members.growth > 0) | job.model.noisy
    banked = irregular & members.has_status("ok") & (finer == 1) & job.chooses_length
    members = members._replace(tolerance=tolerance, rate=members.rate * finer, banked=banked)

    if job.chooses_length:
        too_short, horizon = _chosen_horizon(job, members, seen, unsettled | undecided, finer)
    else:  # A scout is followed by the run that was asked for, and that by one second try.
        too_short = (members.round < 0) | (undecided & (members.round == 0))
        horizon = given_horizon(job, members)
    again = unsettled | (members.has_status("ok") & too_short)
    finished = members.round + 1
    pending = again & (finished < job.rounds) & ~members.delicate & ~members.exact

    # Within a few rounds of a given length, steady growth may be only a slow variable's swing.
    grew_to_the_end = ~pending & (members.growing >= _RUNAWAY)
    grew_to_the_end &= seen.speeds_up | job.chooses_length
    outran_the_steps = seen.cut_short & (members.growing > 1)
    runaway = unsettled & (grew_to_the_end | outran_the_steps)

    # An orbit that stays unsettled gets ever longer transients, unless it is running away.
    longest = xp.where(members.growing > 0, horizon / BLOCKS, 16 * horizon)
    transient = xp.minimum(3 * members.warm + seen.found.length, longest)
    return members._replace(
        status=xp.where(runaway, Status.code("diverged"), members.status),
        pending=pending & ~runaway,
        seed=members.seed + np.uint32(1),
        round=finished,
        horizon=horizon,
        warm=xp.where(unsettled & (finished > 1), transient, 0),
    )


def _tolerance(job: Job, members: Members, seen: Evidence, uncertified: Flags) -> Numbers:
    """That of the next round. The steps' errors act like a small change of the equations.

    An exponent of chaos can be very sensitive to that, and so can a regime that no certificate
    has borne out.
    """
    xp, variance = namespace(members.unit), job.precision**2
    if not job.is_small:  # The budget may end short of the precision, and finer steps sooner.
        reachable = (members.stderr[0] / members.growth) ** 2 * seen.found.steps / job.budget
        variance = xp.maximum(variance, reachable)
    # Chaos may shift by the square root of the tolerance, which gets a fifth of the error.
    for_chaos = xp.where((members.growth > 0) & job.chooses_length, variance / 5**2, 1)
    wanted = xp.where(uncertified, xp.minimum(TRUE_STEPS, members.tolerance / 10), for_chaos)
    wanted = xp.clip(wanted, cycles.tolerance(job.model.dtype), members.tolerance)
    return xp.where(members.may_refine, wanted, members.tolerance).astype(members.unit.dtype)


def _chosen_horizon(
    job: Job, members: Members, seen: Evidence, is_open: Flags, finer: Numbers
) -> tuple[Flags, Numbers]:
    """Whether a longer round is needed and can be afforded, and its averaging time.

    The regime `is_open` for some members, and the next round takes `finer` times as many steps.
    """
    xp, steps = namespace(finer), seen.found.steps
    budget = xp.where(members.growing > 0, min(job.budget, _GROWING_STEPS), job.budget)
    if job.is_small:  # A few small members can afford more for their precision.
        budget *= xp.where(is_open, 1, min(max(16 / job.company, 1), 8))
    shortfall = ((seen.statistical / seen.negligible) ** 2).max(0)
    needed = steps * xp.where(is_open, _LONGER, shortfall)
    needed = xp.maximum(needed, xp.where(members.growth > 0, _CHAOTIC_STEPS * job.patience**2, 0))
    # A round that adds to the earlier ones is as long as those at least, to have its own verdict.
    further = next_length(steps, needed, budget + steps, least=2) - steps
    anew = xp.minimum(next_length(steps, needed, budget) * finer, budget)
    planned = xp.where(members.banked, further, anew)
    worthwhile = xp.minimum(needed, budget) > SLACK * steps
    return worthwhile, xp.maximum(planned / members.rate, BLOCKS * members.unit)
