"""Rounds of averaging.

A round that leaves the regime open becomes a transient. One that lacks only precision is added to.
"""

import functools

import jax.numpy as jnp
import numpy as np

from jaxinfer.integrate.masking import choose, namespace, repeat, update
from jaxinfer.lyapunov import certificates, planning
from jaxinfer.lyapunov.evidence import PARTING, WATCHED, Evidence
from jaxinfer.lyapunov.job import Job
from jaxinfer.lyapunov.judging import judge
from jaxinfer.lyapunov.members import Members
from jaxinfer.lyapunov.pilot import balanced, time_scale
from jaxinfer.lyapunov.result import SIGNIFICANT
from jaxinfer.lyapunov.summary import Summary, summarise
from jaxinfer.orbits.batch import Counts, Flags, Numbers, Orbits

_LANE_BLOCKS = 4  # Of each lane, if a member is split among at least _FEWEST_LANES.
_FEWEST_LANES = 16
_TRACED_LANES = (
    32  # The most in a trace, where their number is fixed before the time scale is known.
)
_SPARE_STEPS = 8  # A block may take so many times the steps that the last run suggests.
_MOVES = 0.01  # A range below this share of a variable's size may be only the drift of the steps.
_WIDER = 1.2  # A range that grows by less is only being filled in.


def average(job: Job, members: Members) -> Members:
    """Estimate the exponents of the members that came through the pilot."""
    xp, given = namespace(members.unit), planning.given_horizon(job, members)
    members = certificates.early(job, members._replace(round=xp.zeros_like(members.round)))
    members = planning.plan_first(job, members)
    if xp is np:  # Those that need no round have done their work.
        job.advance(int(np.count_nonzero(~members.pending & ~members.delicate)), 0)
    members = repeat(members, lambda members: members.pending, functools.partial(_split, job))
    # What is certified holds for any horizon.
    return members._replace(time=xp.maximum(members.time, xp.where(members.exact, given, 0)))


def _split(job: Job, members: Members) -> Members:
    """A round in which members too few to fill the machine share their time among many lanes."""
    width = job.call.runner.width(job.call.program)
    room = width / job.company
    most = 1 if room < 2 or width < 4 else max(_FEWEST_LANES, 2 ** int(np.log2(room)))
    if namespace(members.unit) is jnp:  # Too many lanes would lengthen a run of a given time.
        return _round(job, min(most, _TRACED_LANES) if job.time is None else 1, members)
    job.advance(0, int(np.count_nonzero(members.round > 0)))
    fit = np.minimum(members.horizon / (_LANE_BLOCKS * members.unit), most)
    # Only chaos or noise makes lanes independent, and a regular orbit settles best in one.
    independent = ((members.growth > 0) | job.model.noisy) & (members.growing == 0)
    counts = np.where(independent & (fit >= _FEWEST_LANES), 2 ** np.floor(np.log2(fit)), 1)
    for count in np.unique(counts):
        members = update(members, counts == count, functools.partial(_round, job, int(count)))
    return members


def _round(job: Job, lanes: int, members: Members) -> Members:
    """Measure, judge, try the certificates, and plan the next round."""
    seen, failure = _measure(job, lanes, members)
    members = judge(seen, failure)
    scale = balanced(job, members.active_orbits, members.rate)
    members = members._replace(orbits=members.orbits._replace(scale=scale))
    members = certificates.regular(job, members, seen, failure)
    return planning.plan_next(job, members, seen)


def _measure(job: Job, lanes: int, members: Members) -> tuple[Evidence, Counts]:
    """What the planned round shows, and the status with which each member's run ended."""
    xp, blocks = namespace(members.unit), planning.BLOCKS if lanes == 1 else _LANE_BLOCKS
    length = xp.maximum(members.horizon / lanes, _LANE_BLOCKS * members.unit)
    warm = members.warm if lanes == 1 else _time_to_part(job, members, length)
    cap = 1024 + _SPARE_STEPS * members.rate * xp.maximum(length / blocks, warm + members.unit)
    if job.time is None:  # The unit may stem from before the steps became tiny.
        cap = xp.minimum(cap, 2 * max(job.steps or job.budget, 2**17))
    marks = np.arange(1 + blocks) > 0
    ends, table, failure = job.run(members, lanes, marks, first=warm, span=length / blocks, cap=cap)
    found = summarise(table, lanes, job.observer.measures_volume(job.model))
    if lanes > 1:
        # The next round starts from the lane that ended least chaotic: if one lane escapes from a
        # chaotic set, that set is no attractor, and every orbit on it will leave too.
        leaders, moved = xp.arange(len(length)) * lanes + found.leader, ends._asdict()
        ends = ends._replace(**{n: moved[n][..., leaders] for n in job.carried})

    widened, cut_short = _widened(members.orbits, ends), found.longest >= cap
    # The steps of a runaway shrink without end, so its allowance of them may only double.
    rate = found.steps / found.time
    rate = xp.where(cut_short & (members.growing > 0), xp.minimum(rate, 2 * members.rate), rate)
    scaled, unit = time_scale(job, ends, found.length, found.turns)
    members = members.after(ends, (found.exponents + found.range).max(0) * found.length)
    found = _pooled(members, found)
    members = members._replace(warm=warm, rate=rate, unit=xp.where(scaled, unit, members.unit))
    return Evidence(job, members, found, lanes, widened, cut_short), failure


def _pooled(members: Members, found: Summary) -> Summary:
    """With the earlier rounds that were `banked`, unless this one contradicts them."""
    xp = namespace(found.time)
    gap, error = members.exponents - found.exponents, xp.hypot(members.scatter, found.scatter)
    counts = members.banked & (abs(gap) <= SIGNIFICANT * error)[:WATCHED].all(0)
    time = found.time + members.time
    share = (members.time / time)[None]
    pooled = {
        "exponents": found.exponents + share * gap,
        "scatter": xp.hypot(share * members.scatter, (1 - share) * found.scatter),
        "steps": found.steps + members.rate * members.time,
        "time": time,
    }
    return found._replace(**choose(counts, pooled, {n: getattr(found, n) for n in pooled}))


def _time_to_part(job: Job, members: Members, length: Numbers) -> Numbers:
    """The transient after which lanes of this length have forgotten their common start."""
    xp = namespace(length)
    by_chaos = xp.minimum((PARTING + 2) / members.growth, 4 * length)
    warm = xp.maximum(members.warm, xp.where(members.growth > 0, by_chaos, 0))
    return xp.maximum(warm, length / 4) if job.model.noisy else warm


def _widened(before: Orbits, after: Orbits) -> Flags:
    """Whether a variable that is no angle, and does move, went well beyond its earlier range."""
    width = after.high - after.low
    moves = (after.circle == 0) & (width > _MOVES * abs(after.x))
    return (moves & (width > _WIDER * (before.high - before.low))).any(0)
