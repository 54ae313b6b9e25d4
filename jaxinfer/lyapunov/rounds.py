"""Rounds of averaging. A round that is unsettled, or not precise enough, becomes a transient."""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxinfer.integrate.masking import namespace, repeat, update
from jaxinfer.lyapunov.codes import Status
from jaxinfer.lyapunov.job import ORBIT, Job, Members
from jaxinfer.lyapunov.judging import FOLDS, Hints, judge
from jaxinfer.lyapunov.summary import Summary, summarise

_FIRST_STEPS = 1 << 13  # They give most chaos to 5%. A coarser precision starts with fewer.
_LONG_STEPS = 1 << 17  # The least that must be seen of a behaviour that may not last.
_BLOCKS = 16  # Of a member that runs in one lane.
_LANE_BLOCKS = 4  # Of each lane, if it is split among at least _FEWEST_LANES.
_FEWEST_LANES = 16
_KICK = 1e-5


def average(job: Job, members: Members) -> Members:
    """Estimate the exponents of the members that came through the pilot."""
    xp = namespace(members.t)
    first = _FIRST_STEPS * min(max((0.05 / job.precision) ** 2, 0.25), 1)
    horizon = (job.steps or first) / members.rate
    if job.time is not None:
        horizon = xp.full_like(horizon, job.time)
    pending = members.active & (members.status == Status.code("ok")) & ~members.delicate
    members = members._replace(horizon=horizon, pending=pending)
    return repeat(members, lambda members: members.pending, functools.partial(_round, job))


def _round(job: Job, members: Members) -> Members:
    """Members too few to fill the machine split their averaging time among many lanes."""
    room = job.call.runner.engine.width(job.call.program) / job.company
    most = 1 if room < 2 else max(_FEWEST_LANES, 2 ** int(np.log2(room)))
    if namespace(members.t) is jnp:
        # The number of lanes is fixed before the time scale is known, so it may lengthen the run.
        return _measure(job, min(most, 32) if job.time is None else 1, members)
    job.advance(0, int(np.count_nonzero(members.round)))
    fit = np.minimum(members.horizon / (_LANE_BLOCKS * members.unit), most)
    split = (fit >= _FEWEST_LANES) & ~members.growing  # Growth shows best in one long orbit.
    counts = np.where(split, 2 ** np.floor(np.log2(fit)), 1)
    for count in np.unique(counts):
        members = update(members, counts == count, functools.partial(_measure, job, int(count)))
    return members


def _measure(job: Job, lanes: int, members: Members) -> Members:
    xp, unit, warm = namespace(members.t), members.unit, members.warm
    blocks = _BLOCKS if lanes == 1 else _LANE_BLOCKS
    length = xp.maximum(members.horizon / lanes, _LANE_BLOCKS * unit)
    if lanes > 1:
        parting = xp.minimum((FOLDS + 2) / members.growth, 4 * length)
        warm = xp.maximum(warm, xp.where(members.growth > 0, parting, 0))
        if job.model.noisy:  # Each lane has noise of its own, and must forget the common start.
            warm = xp.maximum(warm, length / 4)
    cap = 1024 + 8 * members.rate * xp.maximum(length / blocks, warm + unit)
    if job.time is None:  # The unit may stem from before the steps became tiny.
        cap = xp.minimum(cap, 8 * max(job.steps or 2**20 * job.patience, 2**15))
    kick = _KICK if lanes > 1 else 0
    given, draw = job.lanes(members, lanes, kick, first=warm, span=length / blocks, cap=cap)
    if lanes > 1:  # Staggered starts spread the lanes over the phases of a cycle.
        given["first"] = given["first"] + draw * xp.repeat(unit, lanes)
    ends, table = job.run(job.observer, members, given, np.arange(1 + blocks) > 0, ORBIT)
    found, failed = summarise(table, lanes), xp.isnan(ends["h"]).reshape(-1, lanes).any(-1)
    cut = found.longest >= cap
    if lanes > 1:
        # The next round starts from the lane that ended least chaotic: if one lane escapes from a
        # chaotic set, that set is no attractor, and every orbit on it will leave too.
        leaders = xp.arange(len(unit)) * lanes + found.leader
        ends = {name: value[..., leaders] for name, value in ends.items()}
    members, hints = judge(job, lanes, members._replace(**ends, warm=warm), found, cut, failed)
    return _plan(job, lanes, members, found, hints, cut)


def _plan(
    job: Job, lanes: int, members: Members, found: Summary, hints: Hints, cut: Any
) -> Members:
    """Whether each member needs another round, and how long that is."""
    xp, steps, unsettled = namespace(found.time), found.steps, hints.unsettled
    rate, again = steps / found.time, unsettled | hints.together
    if job.time is None and job.steps is None:
        budget = _budget(job, unsettled, members.growing)
        least = xp.where(hints.doubtful, _LONG_STEPS * job.patience**2, 0)
        needed = xp.maximum(xp.where(unsettled, 0, steps * hints.shortfall), least)
        again |= (xp.minimum(needed, budget) > 1.3 * steps) | ~members.scaled
        planned = xp.minimum(xp.clip(1.2 * needed, 4 * steps, 64 * steps), budget)
        horizon = xp.maximum(planned / rate, _BLOCKS * members.unit)
    else:
        horizon = members.horizon if job.steps is None else job.steps / rate
    status, finished = members.status, members.round + 1
    again &= members.scaled | ~members.critical
    again &= (status == Status.code("ok")) | (status == Status.code("unsettled"))
    most = xp.where(members.growing, horizon / _BLOCKS, 16 * horizon)
    longer = xp.minimum(3 * members.warm + found.time / lanes, most)
    # The steps of a runaway shrink without end, so its allowance of them may only double.
    rate = xp.where(cut & members.growing, xp.minimum(rate, 2 * members.rate), rate)
    return members._replace(
        pending=again & (finished < job.rounds) & ~members.delicate,
        seed=members.seed + np.uint32(1),
        round=finished,
        rate=rate,
        horizon=horizon,
        warm=xp.where(unsettled & (finished > 1), longer, 0),
    )


def _budget(job: Job, unsettled: Any, growing: Any) -> Any:
    """The most steps in a round of no given length."""
    xp, entries = namespace(unsettled), (job.k + 1) * job.model.size
    steps = max(min(5e7 / entries, 4e6) * job.patience**1.5, 1.2e5 * max(job.patience, 0.5))
    if not job.explicit:
        steps = max(steps / 32, 3e4)
    elif entries <= 100:  # A few small members can afford more for their precision.
        steps = xp.where(unsettled, steps, steps * min(max(16 / job.company, 1), 8))
    return xp.where(growing, xp.minimum(steps, 2.0**19), steps)
