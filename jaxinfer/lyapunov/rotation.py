"""The rotation numbers of members whose attractor has been found, from a run without tangents."""

import functools
from typing import NamedTuple

import numpy as np
from jaxtyping import Array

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
from jaxinfer.orbits.batch import Flags, Numbers, States

_BLOCKS = 16
_STEPS, _MOST_STEPS = 1 << 13, 1 << 20  # The most that are planned for a block, and allowed in it.
_TOLERANCE = 1e-6  # The loosest with which the turns of regular motion are counted.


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
    if not (job.rotates and job.model.angular) or (xp is np and not chosen.any()):
        return still, still
    program = batch.program_of(job.call, Turns())
    if not batch.can_run(job.call, program):
        return still, still
    count = _Count(members, still, still, members.active)
    locked = (members.period > 0) | members.has_regime("fixed point")
    count = update(count, chosen & locked, functools.partial(_over_a_period, job, program))
    count = update(count, chosen & ~locked, functools.partial(_on_average, job, program))
    return count.rotation, count.stderr


def _turns(
    job: Job, program: Program, count: _Count, span: Numbers, blocks: int, tolerance: Numbers
) -> tuple[Array, Array, Array]:
    """In each block: the turns, and the turns and the time under a weight that rises through it."""
    members, model = count.members, job.model
    draws = uniform(members.seed, 3, 1, model.dtype)
    given = LaneState(
        span=span,
        cap=_MOST_STEPS,
        tolerance=tolerance,
        dither=draws[0],
        stream=draws[1:] * WORD if model.noisy else None,
    )
    orbits = members.orbits._replace(active=count.active)
    table = batch.run(job.call, program, orbits, given, np.ones(blocks))[1]
    return table[:, : model.size], table[:, model.size : -1], table[:, -1:]


def _over_a_period(job: Job, program: Program, count: _Count) -> _Count:
    """A cycle makes whole turns, so only its period can err. A map's or a forcing's is exact."""
    members, xp, model = count.members, namespace(count.active), job.model
    period = xp.where(members.has_regime("fixed point"), 1, members.period)
    tolerance = xp.minimum(members.tolerance, _TOLERANCE)
    turns = _turns(job, program, count, period, 1, tolerance)[0][0]
    rotation = (xp.round(turns) + 0.0) / period[None]
    free = (members.orbits.forcing == 0) & (not model.discrete)
    share = xp.where(free, 1e3 * cycles.tolerance(model.dtype), 0).astype(model.dtype)
    return count._replace(rotation=rotation, stderr=share[None] * abs(rotation))


def _on_average(job: Job, program: Program, count: _Count) -> _Count:
    """Over the time that the exponents were averaged for. A torus deserves finer steps."""
    members, xp, model = count.members, namespace(count.active), job.model
    span = xp.minimum(members.time / _BLOCKS, _STEPS / members.rate)
    span = xp.ceil(span) if model.discrete else span
    irregular = (members.growth > 0) | model.noisy
    tolerance = xp.where(irregular, members.tolerance, xp.minimum(members.tolerance, _TOLERANCE))
    turns, ramp_turns, ramp_time = _turns(job, program, count, span, _BLOCKS, tolerance)

    # The windows are those of `summary`: they rise through one block and fall through the next.
    mean = window_mean(
        ramp_turns[:-1] + (turns - ramp_turns)[1:],
        ramp_time[:-1] + (span[None, None] - ramp_time)[1:],
        SMOOTHSTEP,
        count=_BLOCKS - 1,
    )
    of_steps = 0 if model.discrete else tolerance[None] * abs(mean.value)
    stderr = xp.hypot(mean.stderr * student_widening(mean.freedom), of_steps)
    return count._replace(rotation=mean.value, stderr=stderr)
