"""The rotation numbers of members whose attractor has been found, from a run without tangents."""

import functools
from typing import NamedTuple

import numpy as np

from jaxinfer.integrate.lane import LaneState
from jaxinfer.integrate.masking import namespace, update
from jaxinfer.integrate.observers.turns import Turns
from jaxinfer.integrate.program import Program
from jaxinfer.integrate.randomness import WORD, uniform
from jaxinfer.lyapunov.job import Job
from jaxinfer.lyapunov.members import Members
from jaxinfer.numerics.intervals import student_widening
from jaxinfer.numerics.means import SMOOTHSTEP, window_mean
from jaxinfer.orbits import batch, cycles
from jaxinfer.orbits.batch import Flags, States

_BLOCKS = 16
_STEPS, _MOST_STEPS = 1 << 13, 1 << 20  # The most that are planned for a block, and allowed in it.
_TOLERANCE = 1e-6  # The loosest with which turns are counted, unless there is noise.


class _Count(NamedTuple):
    members: Members
    rotation: States
    stderr: States
    active: Flags


def rotations(job: Job, members: Members) -> tuple[States, States]:
    """The mean turns of each angle per unit of time, and their errors. Other variables get NaN."""
    xp, angles = namespace(members.unit), members.orbits.circle > 0
    # A map's fixed point may be a whole number of turns from its image, so it is counted too.
    ok, rests = (
        members.has_status("ok"),
        members.has_regime("fixed point") & (not job.model.discrete),
    )
    still = xp.where(angles & (ok & rests)[None], 0 * members.orbits.x, xp.nan)
    chosen = angles.any(0) & ok & ~rests & ~members.has_regime("heteroclinic")
    if not job.model.angular or (xp is np and not chosen.any()):
        return still, still
    program = batch.program_of(job.call, Turns())
    if not batch.can_run(job.call, program):
        return still, still
    count = _Count(members, still, still, members.active)
    count = update(count, chosen, functools.partial(_count, job, program))
    return count.rotation, count.stderr


def _count(job: Job, program: Program, count: _Count) -> _Count:
    """Each block is a period of a cycle, or else a part of the time that was averaged over."""
    members, xp, model = count.members, namespace(count.active), job.model
    period = xp.where(members.has_regime("fixed point"), 1, members.period)
    locked = period > 0
    span = xp.minimum(members.time / _BLOCKS, _STEPS / members.rate)
    span = xp.where(locked, period, xp.ceil(span) if model.discrete else span)
    draws = uniform(members.seed, 3, 1, model.dtype)
    tolerance = members.tolerance if model.noisy else xp.minimum(members.tolerance, _TOLERANCE)
    given = LaneState(
        span=span,
        cap=_MOST_STEPS,
        tolerance=tolerance,
        dither=draws[0],
        stream=draws[1:] * WORD if model.noisy else None,
    )
    orbits = members.orbits._replace(active=count.active)
    table = batch.run(job.call, program, orbits, given, np.ones(_BLOCKS))[1]
    turns, ramp_turns, ramp_time = table[:, : model.size], table[:, model.size : -1], table[:, -1:]

    # The windows are those of `summary`: they rise through one block and fall through the next.
    mean = window_mean(
        ramp_turns[:-1] + (turns - ramp_turns)[1:],
        ramp_time[:-1] + (span[None, None] - ramp_time)[1:],
        SMOOTHSTEP,
        count=_BLOCKS - 1,
    )
    of_steps = 0 if model.discrete else tolerance[None] * abs(mean.value)
    stderr = xp.hypot(mean.stderr * student_widening(mean.freedom), of_steps)

    # A cycle makes whole turns, so only its period can err. A map's or a forcing's is exact.
    exact = (xp.round(turns[0]) + 0.0) / span[None]
    free = (orbits.forcing == 0) & (not model.discrete)
    of_period = xp.where(free[None], 1e3 * cycles.tolerance(model.dtype) * abs(exact), 0 * exact)
    return count._replace(
        rotation=xp.where(locked[None], exact, mean.value),
        stderr=xp.where(locked[None], of_period, stderr),
    )
