"""The first runs of each member: they pass its transient and find its time scale.

They are measured in steps, which the error control sizes, so the unit of time does not matter.
"""

from typing import Any

import numpy as np

from jaxinfer.integrate.masking import namespace, repeat
from jaxinfer.integrate.observers.tangents import Blocks
from jaxinfer.lyapunov.codes import Status
from jaxinfer.lyapunov.job import ORBIT, Job, Members

TURNS = 4  # In a member's `unit` of time.
STIFF_STEPS = 1 << 17  # Explicit steps that may be spent on one unit.
_NATIVE_STIFF_STEPS = 1 << 21  # The native engine takes so many before implicit ones would pay.
STILL = 1e-2  # A state that moves by less than this share of its size may be at rest.
_FIRST_STEPS = 512
_KICK = 1e-6  # Gives each key and each member an orbit of its own.


def time_scale(job: Job, time: Any, turns: Any, growth: Any, still: Any) -> tuple[Any, Any, Any]:
    """From a run of this length: whether it shows the time scale, the unit, and the frequency.

    The unit is a few turns of the orbit, or a few decay times if it has come to rest.
    """
    xp = namespace(time)
    if job.model.discrete:
        return time > 0, xp.full_like(time, 64), xp.ones_like(time)
    resting = (growth * time < -5) & still & (not job.model.forced)
    turning = (turns >= TURNS) & ~resting
    unit = xp.where(resting, -5 / growth, xp.where(turning, TURNS * time / turns, time))
    return resting | turning, unit, xp.where(turning, 6.28 * turns / time, 1 / unit)


def pilot(job: Job, members: Members) -> Members:
    """Run ever longer until the orbit shows its time scale, fails, or proves stiff."""
    xp = namespace(members.t)
    most = min(STIFF_STEPS if job.explicit else STIFF_STEPS // 16, job.steps or STIFF_STEPS)
    limit = _NATIVE_STIFF_STEPS if job.call.runner.engine.name == "native" else STIFF_STEPS

    def stage(members: Members) -> Members:
        cap, endless = members.effort, xp.full_like(members.t, xp.inf)
        given, _ = job.lanes(members, 1, 0, first=endless, span=endless, cap=cap)
        orbit, table = job.run(job.observer, members, given, np.arange(2), ORBIT)
        blocks = Blocks.of(table)
        time, speed, reach = blocks.time[1], blocks.speed[1], blocks.reach[1]
        turns, growth = blocks.swing[1] / (4 * speed), blocks.logs[1, 0] / time
        # An orbit that falls into the origin never moves little beside its own size.
        vanishing = abs(orbit["x"]).max(0) < 1e-3 * abs(given["x"]).max(0)
        found, unit, frequency = time_scale(job, time, turns, growth, vanishing | (reach < STILL))
        # No time scale will show on a line of equilibria, or in a drift at constant speed.
        straight = abs(orbit["x"] - given["x"]).max(0) > 0.9 * speed * blocks.time.sum(0)
        drifting = straight & (abs(speed - blocks.speed[0]) < 1e-7 * speed)
        steady = (reach < job.resolution) | drifting
        last = 4 * cap > most
        found = found | (last & steady)
        failed = xp.isnan(orbit["h"])
        # Nothing pulls a conservative orbit back, so the steps' errors would add up.
        conservative = xp.abs(blocks.volume[1]) < 0.03 * frequency * time
        conservative &= (turns >= TURNS) & job.observer.measures_volume(job.model) & ~failed
        # At a bifurcation, decay is a power of time: each longer run shows the same shrinking.
        folds = growth * time
        critical = ~found & (folds < -0.1) & (abs(folds / members.folds - 1) < 0.1)
        critical &= (turns < 1) & (cap >= STIFF_STEPS * max(job.patience, 1 / 16))
        stiff = ~found & ~critical & (cap >= STIFF_STEPS)
        last &= ~stiff | (cap >= limit)
        status = xp.where(stiff & last, Status.code("stiff"), Status.code("ok"))
        return members._replace(
            **orbit,
            seed=members.seed + np.uint32(1),
            status=xp.where(failed, Status.code("diverged"), status),
            pending=~(found | last | failed | critical),
            delicate=conservative & members.may_refine,
            effort=4 * cap,
            scaled=found,
            folds=folds,
            critical=critical,
            unit=unit,
            frequency=frequency,
            rate=blocks.steps[1] / time,
            growth=xp.where(growth * time > 2, growth, 0),
            fastest=xp.maximum(members.fastest, blocks.speed.max(0)),
        )

    given, _ = job.lanes(members, 1, _KICK)
    effort = xp.full_like(members.t, _FIRST_STEPS)
    members = members._replace(x=given["x"], effort=effort, pending=members.active)
    return repeat(members, lambda members: members.pending, stage)
