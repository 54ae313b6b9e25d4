"""The first runs of each member: they pass its transient, and find its scales or its rest.

They are measured in steps, which the error control sizes, so the unit of time does not matter.
"""

import functools

import numpy as np

from jaxinfer.integrate.masking import namespace, repeat, update
from jaxinfer.integrate.observers.tangents import Blocks
from jaxinfer.integrate.randomness import uniform
from jaxinfer.lyapunov import resting
from jaxinfer.lyapunov.job import Job
from jaxinfer.lyapunov.members import MAP_UNIT, TURNS, Members
from jaxinfer.orbits import creeping, linearisation
from jaxinfer.orbits.batch import Flags, Numbers, Orbits, States
from jaxinfer.status import Status

STIFF_STEPS = 1 << 17  # Explicit steps that may be spent on one unit.
_CHEAP_STIFF_STEPS = 1 << 21  # A small kernel takes so many before implicit ones would pay.
_CHEAP_ENTRIES = 20  # The most numbers in the state and tangents of such a kernel.
_IMPLICIT_STEPS = 1 << 9  # Implicit steps cover a unit in about so many.
_FIRST_STEPS, _LONGER = 1 << 9, 4  # Of the first run, and the factor from each run to the next.
_CREEPING_STEPS = 1 << 15  # An orbit that has not swung by then is followed with implicit steps.
_RESCALINGS = 8  # How often the first run may be repeated in new scales.
_KICK = 1e-6  # Gives each key and each member an orbit of its own.
_CLEAR = 2  # The factors of e by which a tangent must grow or shrink to hint at chaos or at rest.
_CONSERVED = 0.2  # The most factors of e that volumes change by in a turn of a conservative flow.
_UNEVEN, _DECADES = 1e3, 6  # How far ranges may differ from each other, and from their scales.


def pilot(job: Job, members: Members) -> Members:
    """Run ever longer until the orbit shows its time scale, rests, fails or proves stiff."""
    xp, x0 = namespace(members.unit), members.orbits.x0
    shares = _KICK * uniform(members.seed, 2 + len(x0), 1, x0.dtype)[2:]
    x = job.kicked(members.orbits, shares)
    members = members.at(x)._replace(
        intact=x, effort=xp.full_like(members.unit, _FIRST_STEPS), pending=members.active
    )
    members = repeat(members, lambda members: members.pending, functools.partial(_stage, job))
    if not job.model.has_ties:
        return members
    # Where ties matter, only variables that move are kicked, and only now is it known which do.
    kicked = job.kicked(members.orbits, shares)
    return members.at(xp.where(members.exact[None], members.orbits.x, kicked))


def time_scale(job: Job, orbits: Orbits, time: Numbers, turns: Numbers) -> tuple[Flags, Numbers]:
    """Whether a run of this length shows the time scale, and the unit that it suggests."""
    xp = namespace(time)
    if job.model.discrete:
        return time > 0, xp.full_like(time, MAP_UNIT)
    turns = xp.fmax(turns, xp.where(orbits.forcing > 0, time / orbits.forcing, 0))
    return turns >= TURNS, time * xp.minimum(TURNS / turns, 1)


def conservative(job: Job, volume: Numbers, turns: Numbers) -> Flags:
    """Whether volumes hardly shrink in a turn, so that nothing undoes the steps' errors."""
    measured = (turns >= TURNS) & job.observer.measures_volume(job.model)
    return measured & (abs(volume) < _CONSERVED * turns)


def balanced(job: Job, orbits: Orbits, rate: Numbers) -> States:
    """The orbit's `scale`, or its ranges if in that scale they are very uneven."""
    xp, ranges = namespace(orbits.t), orbits.ranges(job.call.program.method.implicit)
    shares = ranges / orbits.scale
    widest, narrowest = shares.max(0), xp.where(shares > 0, shares, xp.inf).min(0)
    uneven = (widest > _UNEVEN * narrowest) | (abs(xp.log10(widest)) > _DECADES)
    uneven &= (widest > 0) & (widest < xp.inf)
    scale = xp.where(ranges > 0, ranges, orbits.scale * narrowest[None])
    orbits = orbits._replace(scale=xp.where(uneven[None], scale, orbits.scale))
    # A variable that has always been zero has no range, but its couplings give it a scale.
    unsized = (ranges == 0).any(0) & orbits.active
    if xp is np and unsized.any() and linearisation.can_linearise(job.call):
        return xp.where(
            unsized[None], linearisation.felt_scale(job.call, orbits, rate), orbits.scale
        )
    return orbits.scale


def _stage(job: Job, members: Members) -> Members:
    """Two blocks of `effort` steps each, of which the second is measured."""
    xp, cap = namespace(members.unit), members.effort
    orbits, table, failure = job.run(members, 1, np.arange(2), first=np.inf, span=np.inf, cap=cap)
    blocks, failed = Blocks.of(table), failure != Status.code("ok")
    last = Blocks(*(column[1] for column in blocks))
    time, rate, folds = last.time, last.steps / last.time, last.logs[0]
    turns = last.swing / (4 * last.speed)  # In a turn the velocity varies by four top speeds.

    found, unit = time_scale(job, orbits, time, turns)
    if not resting.can_certify(job):  # Then an orbit at rest goes on to the rounds, to show it.
        rests = job.rests(orbits, last.reach)
        unit = xp.where(rests & ~found, xp.minimum(resting.DECAYS / abs(folds / time), time), unit)
        found |= rests
    # A run in the wrong scales shows little. The first is made again at the same length.
    scale = balanced(job, orbits._replace(active=members.active), rate)
    rescaled = (scale != orbits.scale).any(0)
    found &= ~rescaled
    again = rescaled & (cap == _FIRST_STEPS) & (members.round < _RESCALINGS)

    slow = ~found & (cap >= STIFF_STEPS)
    stiff = slow & (cap >= _stiff_steps(job))
    gives_up = (_LONGER * cap > _most_steps(job)) & (stiff | ~slow) & ~again
    status = xp.where(stiff & gives_up, Status.code("stiff"), Status.code("ok"))
    members = members.after(orbits, blocks.logs.max((0, 1)))._replace(
        round=members.round + again.astype(np.int32),
        seed=members.seed + np.uint32(1),
        status=xp.where(failed, failure, status),
        pending=~(found | gives_up | failed),
        delicate=conservative(job, last.volume, turns) & found & members.may_refine,
        effort=xp.where(again, cap, _LONGER * cap),
        unit=unit,
        rate=rate,
        growth=xp.where(folds > _CLEAR, folds / time, 0),
        time=time,
    )

    calm = ~(turns > 1) | (folds < -_CLEAR) | job.model.angular
    members = resting.at_rest(job, members, calm & ~failed & ~again, folds / time, 1 / time)
    if (job.certify or xp is np) and creeping.can_look_ahead(job.call):
        due = (cap == _CREEPING_STEPS) | (gives_up & (cap < _CREEPING_STEPS))
        creeps = due & members.active & ~(found | failed | members.exact)
        members = update(members, creeps, functools.partial(_look_ahead, job))
    return members._replace(orbits=members.orbits._replace(scale=scale))


def _most_steps(job: Job) -> float:
    """Of a block of the pilot, unless the orbit may be stiff."""
    usual = STIFF_STEPS if job.explicit else STIFF_STEPS // 16
    return min(usual, job.steps or np.inf, 2 * job.budget)


def _stiff_steps(job: Job) -> int:
    """The explicit steps for one unit of time at which implicit ones become cheaper.

    Their kernels have to be compiled first, which matters only to a few members.
    """
    small = (job.k + 1) * job.model.size <= _CHEAP_ENTRIES and not job.call.program.bulk
    return _CHEAP_STIFF_STEPS if small and job.call.runner.engine.name == "native" else STIFF_STEPS


def _look_ahead(job: Job, members: Members) -> Members:
    """Let implicit steps show whether the orbit comes to rest, grows without end, or is stiff.

    If it does none of these, it goes on from where it was.
    """
    xp, orbits = namespace(members.unit), members.orbits
    ahead = creeping.look_ahead(job.call, members.active_orbits, members.time)
    unknown = xp.full_like(members.time, xp.inf)
    for x in [ahead.pause, ahead.end] if xp is np else [ahead.end]:  # A trace compiles each try.
        far = orbits._replace(low=xp.fmin(orbits.low, x), high=xp.fmax(orbits.high, x))
        far = far._replace(x=xp.where(members.exact[None], members.orbits.x, x))
        members = members._replace(orbits=far)
        members = resting.at_rest(job, members, ~ahead.endless, unknown, unknown)
    explicit_steps = members.rate * ahead.stride * _IMPLICIT_STEPS
    stiff = members.pending & (explicit_steps > _stiff_steps(job)) & job.call.may_switch
    status = xp.where(stiff, Status.code("stiff"), members.status)
    return members._replace(
        orbits=orbits._replace(x=xp.where(members.exact[None], members.orbits.x, orbits.x)),
        status=xp.where(ahead.endless, Status.code("diverged"), status),
        pending=members.pending & ~ahead.endless & ~stiff,
    )
