"""The first runs of each member: they pass its transient, and find its scales or its rest.

They are measured in steps, which the error control sizes, so the unit of time does not matter.
"""

import functools
from typing import Any

import numpy as np

from jaxinfer.integrate.masking import namespace, repeat, update
from jaxinfer.integrate.observers.tangents import Blocks
from jaxinfer.integrate.randomness import uniform
from jaxinfer.lyapunov import certificates
from jaxinfer.lyapunov.job import MAP_UNIT, TURNS, Job, Members
from jaxinfer.orbits import creeping, equilibria, linearisation
from jaxinfer.orbits.batch import Orbits
from jaxinfer.status import Status

STIFF_STEPS = 1 << 17  # Explicit steps that may be spent on one unit.
_CHEAP_STIFF_STEPS = 1 << 21  # A small kernel takes so many before implicit ones would pay.
_FIRST_STEPS, _CREEPING_STEPS = 1 << 9, 1 << 15
_RESCALINGS = 8
_KICK = 1e-6  # Gives each key and each member an orbit of its own.


def time_scale(job: Job, orbits: Orbits, time: Any, turns: Any) -> tuple[Any, Any]:
    """Whether a run of this length shows the time scale, and the unit that it suggests."""
    xp = namespace(time)
    if job.model.discrete:
        return time > 0, xp.full_like(time, MAP_UNIT)
    turns = xp.fmax(turns, xp.where(orbits.forcing > 0, time / orbits.forcing, 0))
    return turns >= TURNS, time * xp.minimum(TURNS / turns, 1)


def conservative(job: Job, volume: Any, turns: Any) -> Any:
    """Whether volumes hardly shrink in a turn, so that nothing undoes the steps' errors."""
    return (abs(volume) < 0.2 * turns) & (turns >= TURNS) & job.observer.measures_volume(job.model)


def pilot(job: Job, members: Members) -> Members:
    """Run ever longer until the orbit shows its time scale, rests, fails or proves stiff."""
    xp, x0 = namespace(members.unit), members.orbits.x0
    shares = _KICK * uniform(members.seed, 2 + len(x0), 1, x0.dtype)[2:]
    x = job.kicked(members.orbits, shares)
    members = members._replace(
        orbits=members.orbits._replace(x=x),
        intact=x,
        effort=xp.full_like(members.unit, _FIRST_STEPS),
        pending=members.active,
    )
    members = repeat(members, lambda members: members.pending, functools.partial(_stage, job))
    if not job.model.has_ties:
        return members
    # Only now is it known which variables move.
    x = xp.where(members.exact[None], members.orbits.x, job.kicked(members.orbits, shares))
    return members._replace(orbits=members.orbits._replace(x=x))


def _stage(job: Job, members: Members) -> Members:
    xp, cap = namespace(members.unit), members.effort
    orbits, table, failure = job.run(members, 1, np.arange(2), first=np.inf, span=np.inf, cap=cap)
    blocks = Blocks.of(table)
    members = members.after(orbits, blocks.logs.max((0, 1)))
    last = Blocks(*(column[1] for column in blocks))
    time, turns, growth = last.time, last.swing / (4 * last.speed), last.logs[0] / last.time
    found, unit = time_scale(job, orbits, time, turns)
    rests, failed = job.rests(orbits, last.reach), failure != Status.code("ok")
    if job.model.hybrid or not equilibria.can_rest(job.call):  # The rounds have to show rest.
        unit = xp.where(rests & ~found, xp.minimum(5 / abs(growth), time), unit)
        found |= rests
    steady = last.speed < 2 * blocks.speed[0]
    scale = balanced(job, orbits._replace(active=members.active), last.steps / time)
    # A first run in other scales shows little, and is made again.
    rescaled = (scale != orbits.scale).any(0)
    found &= ~rescaled
    again = rescaled & (cap == _FIRST_STEPS) & (members.round < _RESCALINGS)

    most = min(
        STIFF_STEPS if job.explicit else STIFF_STEPS // 16, job.steps or np.inf, 2 * job.budget
    )
    cheap = job.call.runner.engine.name == "native" and (job.k + 1) * job.model.size <= 20
    limit = _CHEAP_STIFF_STEPS if cheap else STIFF_STEPS
    stiff = ~found & (cap >= STIFF_STEPS)
    ends = (4 * cap > most) & (~stiff | (cap >= limit)) & ~again
    status = xp.where(stiff & ends, Status.code("stiff"), Status.code("ok"))
    members = members._replace(
        round=members.round + again.astype(np.int32),
        seed=members.seed + np.uint32(1),
        status=xp.where(failed, failure, status),
        pending=~(found | ends | failed),
        delicate=conservative(job, last.volume, turns) & found & steady & members.may_refine,
        effort=xp.where(again, cap, 4 * cap),
        unit=unit,
        rate=last.steps / time,
        growth=xp.where(growth * time > 2, growth, 0),
        time=time,
    )
    calm = ~failed & (
        ~(turns > 1)
        | (growth * time < -2)
        | certificates.quiet(orbits, last.reach)
        | job.model.angular
    )
    members = certificates.at_rest(job, members, calm & ~again, growth, 1 / time)
    if creeping.can_look_ahead(job.call):
        creeps = ~(found | failed | members.exact) & (cap <= _CREEPING_STEPS)
        creeps &= members.active & (ends | (cap == _CREEPING_STEPS))
        members = update(members, creeps, functools.partial(_look_ahead, job))
    return members._replace(orbits=members.orbits._replace(scale=scale))


def balanced(job: Job, orbits: Orbits, rate: Any) -> Any:
    """The orbit's `scale`, or its ranges if in that scale they differ by over three decades."""
    xp, ranges = namespace(orbits.t), orbits.ranges(job.call.program.method.implicit)
    shares = ranges / orbits.scale
    widest, narrowest = shares.max(0), xp.where(shares > 0, shares, xp.inf).min(0)
    uneven = (widest > 1e3 * narrowest) | (abs(xp.log10(widest)) > 6)
    uneven &= (widest > 0) & (widest < xp.inf)
    scale = xp.where(ranges > 0, ranges, orbits.scale * narrowest[None])
    orbits = orbits._replace(scale=xp.where(uneven[None], scale, orbits.scale))
    unsized = (ranges == 0).any(0) & orbits.active
    if xp is np and unsized.any() and linearisation.can_linearise(job.call):
        return xp.where(
            unsized[None], linearisation.felt_scale(job.call, orbits, rate), orbits.scale
        )
    return orbits.scale


def _look_ahead(job: Job, members: Members) -> Members:
    """An orbit that is not found at rest there, or growing, goes on from where it was."""
    xp, orbits = namespace(members.unit), members.orbits
    endless, *states = creeping.look_ahead(job.call, members.active_orbits, members.time)
    unknown = xp.full_like(members.time, xp.inf)
    for x in states if xp is np else states[1:]:  # A trace compiles each try.
        far = orbits._replace(x=x, low=xp.fmin(orbits.low, x), high=xp.fmax(orbits.high, x))
        far = far._replace(x=xp.where(members.exact[None], members.orbits.x, x))
        members = certificates.at_rest(
            job, members._replace(orbits=far), ~endless, unknown, unknown
        )
    return members._replace(
        orbits=orbits._replace(x=xp.where(members.exact[None], members.orbits.x, orbits.x)),
        status=xp.where(endless, Status.code("diverged"), members.status),
        pending=members.pending & ~endless,
    )
