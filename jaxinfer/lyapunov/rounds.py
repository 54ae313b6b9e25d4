"""Rounds of averaging. A round that leaves the regime or the precision open becomes a transient."""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxinfer.codes import Regime
from jaxinfer.integrate.masking import namespace, repeat, update
from jaxinfer.lyapunov import certificates
from jaxinfer.lyapunov.job import Job, Members
from jaxinfer.lyapunov.judging import FOLDS, Hints, judge
from jaxinfer.lyapunov.pilot import balanced
from jaxinfer.lyapunov.summary import Summary, summarise
from jaxinfer.numerics.lengths import next_length
from jaxinfer.orbits import cycles
from jaxinfer.status import Status

_FIRST_STEPS = 1 << 13  # They give most chaos to 5%. A coarser precision starts with fewer.
_LONG_STEPS = 1 << 17  # The least that must be seen of chaos, which may not last.
_BLOCKS = 16  # Of a member that runs in one lane.
_LANE_BLOCKS = 4  # Of each lane, if it is split among at least _FEWEST_LANES.
_FEWEST_LANES = 16
_RUNAWAY = 4  # Rounds.


def average(job: Job, members: Members) -> Members:
    """Estimate the exponents of the members that came through the pilot."""
    xp = namespace(members.unit)
    first = min(_FIRST_STEPS * min(max((0.05 / job.precision) ** 2, 0.25), 1), job.budget)
    first, given = first / members.rate, _given_horizon(job, members)
    # Before a long run that was asked for, a short one may find a certificate. It is no round.
    trial = (given > 4 * first) & (members.growth == 0) & (not job.model.noisy)
    pending = members.active & (members.status == Status.code("ok"))
    members = members._replace(
        horizon=xp.where(trial | (given == 0), first, given),
        round=-trial.astype(np.int32),
        pending=pending & ~members.delicate & ~members.exact,
    )
    members = repeat(members, lambda members: members.pending, functools.partial(_round, job))
    # What is certified holds for any horizon.
    return members._replace(time=xp.maximum(members.time, xp.where(members.exact, given, 0)))


def _given_horizon(job: Job, members: Members) -> Any:
    """Zero if the call gave none."""
    return (job.time or 0) + (job.steps or 0) / members.rate


def _round(job: Job, members: Members) -> Members:
    """Members too few to fill the machine split their averaging time among many lanes."""
    width = job.call.runner.width(job.call.program)
    room = width / job.company
    most = 1 if room < 2 or width < 4 else max(_FEWEST_LANES, 2 ** int(np.log2(room)))
    if namespace(members.unit) is jnp:
        # The number of lanes is fixed before the time scale is known, so it may lengthen the run.
        return _measure(job, min(most, 32) if job.time is None else 1, members)
    job.advance(0, int(np.count_nonzero(members.round > 0)))
    fit = np.minimum(members.horizon / (_LANE_BLOCKS * members.unit), most)
    # Only chaos or noise makes lanes independent, and a regular orbit settles best in one.
    split = (
        (fit >= _FEWEST_LANES) & (members.growing == 0) & ((members.growth > 0) | job.model.noisy)
    )
    counts = np.where(split, 2 ** np.floor(np.log2(fit)), 1)
    for count in np.unique(counts):
        members = update(members, counts == count, functools.partial(_measure, job, int(count)))
    return members


def _measure(job: Job, lanes: int, members: Members) -> Members:
    xp, unit, warm, before = namespace(members.unit), members.unit, members.warm, members.orbits
    blocks = _BLOCKS if lanes == 1 else _LANE_BLOCKS
    length = xp.maximum(members.horizon / lanes, _LANE_BLOCKS * unit)
    if lanes > 1:
        parting = xp.minimum((FOLDS + 2) / members.growth, 4 * length)
        warm = xp.maximum(warm, xp.where(members.growth > 0, parting, 0))
        if job.model.noisy:  # Each lane has noise of its own, and must forget the common start.
            warm = xp.maximum(warm, length / 4)
    cap = 1024 + 8 * members.rate * xp.maximum(length / blocks, warm + unit)
    if job.time is None:  # The unit may stem from before the steps became tiny.
        cap = xp.minimum(cap, 2 * max(job.steps or job.budget, 2**17))
    marks = np.arange(1 + blocks) > 0
    ends, table, failure = job.run(members, lanes, marks, first=warm, span=length / blocks, cap=cap)
    found = summarise(table, lanes, job.observer.measures_volume(job.model))
    if lanes > 1:
        # The next round starts from the lane that ended least chaotic: if one lane escapes from a
        # chaotic set, that set is no attractor, and every orbit on it will leave too.
        leaders, moved = xp.arange(len(unit)) * lanes + found.leader, ends._asdict()
        ends = ends._replace(**{n: moved[n][..., leaders] for n in job.carried})
    widened = (ends.high - ends.low > 1.2 * (before.high - before.low)) & (ends.circle == 0)
    widened = (widened & (ends.high - ends.low > 0.01 * abs(ends.x))).any(0)
    cut, length = found.longest >= cap, found.time / lanes
    members = members.after(ends, (found.exponents + found.range).max(0) * length)
    members = members._replace(warm=warm, rate=_rate(members, found, cut))
    members, hints = judge(job, lanes, members, found, widened, cut, failure)
    scale = balanced(job, members.active_orbits, members.rate)
    members = members._replace(orbits=members.orbits._replace(scale=scale))
    members = certificates.regular(job, members, hints.regular, found, length, hints.zeros)
    return _plan(job, members, found, hints, length, cut)


def _rate(members: Members, found: Summary, cut: Any) -> Any:
    """The steps of a runaway shrink without end, so its allowance of them may only double."""
    xp, rate = namespace(found.time), found.steps / found.time
    return xp.where(cut & (members.growing > 0), xp.minimum(rate, 2 * members.rate), rate)


def _plan(
    job: Job, members: Members, found: Summary, hints: Hints, length: Any, cut: Any
) -> Members:
    """Whether each member needs another round, and how long that is."""
    xp, steps, status = namespace(found.time), found.steps, members.status
    unsettled, chaotic = status == Status.code("unsettled"), members.growth > 0
    undecided = (members.regime == Regime.code("undecided")) & (not job.model.noisy)
    again, free = unsettled | hints.together, job.time is None and job.steps is None
    # The steps' errors act like a small change of the equations. An exponent of chaos can be very
    # sensitive to that, and so can a regime that no certificate has borne out.
    small = job.explicit and (job.k + 1) * job.model.size <= 100
    # A large system's budget may stop it short of the precision, and finer steps only sooner.
    within_reach = (members.stderr[0] / members.growth) ** 2 * steps / job.budget * float(not small)
    precise = xp.where(chaotic & free, 0.04 * xp.maximum(job.precision**2, within_reach), 1)
    truer = xp.minimum(certificates.TRUE_STEPS, members.tolerance / 10)
    tolerance = xp.where(undecided & ~unsettled, truer, precise)
    tolerance = xp.clip(tolerance, cycles.tolerance(job.model.dtype), members.tolerance)
    tolerance = xp.where(members.may_refine, tolerance, members.tolerance).astype(steps.dtype)
    finer = (members.tolerance / tolerance) ** 0.2
    members = members._replace(tolerance=tolerance, rate=members.rate * finer)
    if free:
        budget = xp.where(members.growing > 0, min(job.budget, 2.0**19), job.budget)
        if small:  # A few small members can afford more for their precision.
            budget *= xp.where(unsettled | undecided, 1, min(max(16 / job.company, 1), 8))
        needed = xp.where(unsettled | undecided, 4 * steps, steps * hints.shortfall)
        needed = xp.maximum(needed, xp.where(chaotic, _LONG_STEPS * job.patience**2, 0))
        again |= xp.minimum(needed, budget) > 1.3 * steps
        planned = next_length(steps, needed, budget)
        horizon = xp.maximum(
            xp.minimum(planned * finer, budget) / members.rate, _BLOCKS * members.unit
        )
    else:
        again |= (members.round < 0) | (undecided & (members.round == 0))
        horizon = _given_horizon(job, members)
    again &= (status == Status.code("ok")) | unsettled
    finished = members.round + 1
    pending = again & (finished < job.rounds) & ~members.delicate & ~members.exact
    # Growth that goes on through all the last rounds, or outruns the steps twice, has no bound.
    runaway = (~pending & (members.growing >= _RUNAWAY)) | (cut & (members.growing > 1))
    runaway &= unsettled
    most = xp.where(members.growing > 0, horizon / _BLOCKS, 16 * horizon)
    return members._replace(
        status=xp.where(runaway, Status.code("diverged"), status),
        pending=pending & ~runaway,
        seed=members.seed + np.uint32(1),
        round=finished,
        horizon=horizon,
        warm=xp.where(unsettled & (finished > 1), xp.minimum(3 * members.warm + length, most), 0),
    )
