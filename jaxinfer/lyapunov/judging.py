"""What a round of averaging shows: the error bars, and whether its numbers can stand."""

from typing import Any, NamedTuple

import numpy as np

from jaxinfer.integrate.masking import namespace
from jaxinfer.lyapunov.codes import Status
from jaxinfer.lyapunov.job import Job, Members
from jaxinfer.lyapunov.pilot import STIFF_STEPS, STILL, TURNS, time_scale
from jaxinfer.lyapunov.summary import WATCHED, Summary
from jaxinfer.lyapunov.verdict import SIGNIFICANT

FOLDS = 11.0  # By how many factors of e chaos must part split lanes before they are independent.


class Hints(NamedTuple):
    """What the plan of the next round needs to know."""

    unsettled: Any
    doubtful: Any  # Chaos may be a long transient, and a second zero exponent a slow decay.
    together: Any  # Whether split lanes had yet to part.
    shortfall: Any  # The factor of time that is missing for the precision.


def judge(
    job: Job, lanes: int, members: Members, found: Summary, cut: Any, failed: Any
) -> tuple[Members, Hints]:
    """The members after a round that `found` this. Those that were `cut` ran out of steps."""
    xp, exponents = namespace(found.time), found.exponents
    size, length, growth = abs(exponents), found.time / lanes, exponents[0]
    scaled, unit, frequency = time_scale(job, length, found.turns, growth, found.reach < STILL)
    members = members._replace(
        scaled=scaled | members.scaled,
        unit=xp.where(scaled, unit, members.unit),
        frequency=xp.where(scaled, frequency, members.frequency),
    )
    statistical, numerical = _statistical(found, length), _numerical(job, members, found)
    offset = _offset(job, found, length, statistical + numerical)
    numerical = xp.maximum(numerical, offset[None])
    error = xp.hypot(statistical, numerical)
    clear = size > SIGNIFICANT * error
    chaotic = clear[0] & (growth > 0)
    # Lanes that had not yet parted count as fewer.
    together = xp.where(chaotic, xp.clip((FOLDS / growth - members.warm) / length, 0, 1), 0)
    statistical = statistical * xp.sqrt(1 + (lanes - 1) * together**2)[None]
    slowest = xp.minimum(xp.where(clear, size, xp.inf).min(0), members.frequency)
    # An exponent that may be zero is measured against the slowest rate: finely, if it may decide
    # the regime.
    extra_zero = (~clear).sum(0) > int(job.model.autonomous_flow)
    fine = xp.where(extra_zero, job.patience, 1) / 10
    zero = job.precision * xp.where(chaotic, 1, fine) * slowest
    enough = xp.where(clear, job.precision * size, zero[None])
    enough = xp.maximum(enough, numerical)

    motion = _motion(job, members, found, length)
    unsettled = _changing(job, lanes, found, numerical, slowest) | motion.growing | cut
    if job.k == job.model.size:  # Volumes shrink, but too slowly to show along which axis.
        unsettled |= found.contracting & ~clear.any(0)
    if lanes == 1:  # Chaos that has stopped by the last window may have been a transient.
        stopped = (found.latest[0] < 0.2 * growth) & (growth * length > 20)
        unsettled |= stopped & (not job.model.noisy)
    if job.model.forced and not (job.model.discrete or job.model.noisy):
        # Let a dying response reach its rest.
        unsettled |= (found.late_speed < found.early_speed / 2) & ~motion.resting
    # Noise may stretch and squeeze far faster than the exponents show. Its steps do show it.
    pace = found.steps / found.time / 50 if job.model.noisy else members.frequency
    inaccurate = _mismatch(job, found) > 0.02 * xp.maximum(size.sum(0), pace)
    last = members.round + 1 >= job.rounds
    # Two bursts in a row do not leave all earlier speeds behind for good, as a runaway does.
    outgrown = found.lasting_speed > 2 * members.fastest
    runaway = motion.growing & members.growing & ((last & outgrown) | cut)
    stiff = found.steps / lanes > STIFF_STEPS * xp.maximum(found.turns / TURNS, 1)
    stiff &= cut & ~motion.growing & ~motion.resting
    status = xp.full_like(members.status, Status.code("ok"))
    for name, holds in [
        ("unsettled", unsettled | ~members.scaled),
        ("inaccurate", inaccurate),
        ("stiff", stiff & (job.explicit and job.steps is None)),
        ("diverged", failed | runaway),
    ]:
        status = xp.where(holds, Status.code(name), status)

    neutral = (size + SIGNIFICANT * error < 0.01 * members.frequency[None]).sum(0)
    neutral = (neutral > int(job.model.autonomous_flow)) & (found.turns >= TURNS)
    shifted = (offset > 2 * job.precision * slowest) & ~unsettled
    # Among many exponents of dissipative chaos, some are small, and finer steps would only
    # shorten the run.
    dense = chaotic & found.contracting & (job.k > 2 * WATCHED)
    judged = motion._replace(
        status=status,
        delicate=(((neutral | shifted) & ~dense) | inaccurate) & members.may_refine,
        growth=xp.where(chaotic, growth, 0),
        # An unsettled member reports one stretch of one lane, never a mean over two behaviours.
        exponents=xp.where(unsettled[None], found.latest, exponents),
        stderr=xp.hypot(xp.where(unsettled[None], found.range, statistical), numerical),
        time=found.time,
        length=length,
    )
    shortfall = ((statistical / enough) ** 2).max(0)
    return judged, Hints(unsettled, chaotic | extra_zero, (together > 0.1) & (lanes > 1), shortfall)


def _statistical(found: Summary, length: Any) -> Any:
    """The errors that a longer run would shrink."""
    xp, size = namespace(length), abs(found.exponents)
    error = xp.hypot(found.scatter, found.drift)
    # Shear alone stretches a tangent by a few factors of e, however regular the orbit.
    slight = size * length[None] < 4
    sheared = slight & (slight[0] & (found.exponents[0] > 0))[None]
    return xp.where(sheared, xp.maximum(error, size / 2), error)


def _numerical(job: Job, members: Members, found: Summary) -> Any:
    """The errors of the steps, which add up to no less than the sum's miss of the divergence."""
    xp, size = namespace(found.time), abs(found.exponents)
    eps = float(np.finfo(job.model.dtype).eps)
    if job.model.discrete:
        # Disturbing the last bit can move an exponent by the square root of that bit.
        error = xp.full_like(size, eps**0.5)
    else:
        # A step is of higher order than its error estimate, so a quarter of that is enough.
        rounding = eps * found.steps / found.time
        error = (found.truncation + members.tolerance[None] * size) / 4 + rounding[None]
        if job.model.noisy:  # Smoothing the noise errs by the square of the step.
            error += 0.1 * members.tolerance[None] ** 0.4 * size
    return error * xp.maximum(_mismatch(job, found) / error.sum(0), 1)[None]


def _mismatch(job: Job, found: Summary) -> Any:
    """How far the sum of a full spectrum is from the mean divergence."""
    xp, exponents = namespace(found.time), found.exponents
    if job.k < job.model.size:
        return xp.zeros_like(found.time)
    # A map can flatten volumes beyond what rounding lets its tangents measure.
    depth = exponents.min(0) - xp.maximum(exponents.max(0), 0)
    flat = (depth < 0.7 * float(np.log(np.finfo(job.model.dtype).eps))) & job.model.discrete
    return xp.where(flat, 0, found.mismatch)


def _offset(job: Job, found: Summary, length: Any, error: Any) -> Any:
    """How far a chaotic flow's zero exponent is from zero, if its error does not explain it.

    Where no true orbit shadows the computed one, even small step errors shift the exponents.
    """
    xp, exponents = namespace(length), found.exponents
    reached = ((exponents.min(0) < 0) | job.holds_zero) & job.model.autonomous_flow
    chaotic = (exponents[0] * length > 4) & reached
    return xp.where(chaotic & (abs(exponents) > 3 * error).all(0), abs(exponents).min(0), 0)


def _motion(job: Job, members: Members, found: Summary, length: Any) -> Members:
    """The members, with how their speed has developed in a round of this length."""
    xp, early, late = namespace(length), found.early_speed, found.late_speed
    folds = found.exponents[0] * length
    fastest = xp.maximum(members.fastest, xp.maximum(early, late))
    # Growth as a power of time is slight within one round, but shows from one to the next.
    growing = (late > 2 * early) | ((late > 1.2 * early) & (late > 2 * members.fastest))
    growing &= found.lasting_speed > early  # A burst of chaos passes.
    # As a runaway's steps shrink, a round of so many steps gets too short to show its growth.
    growing |= members.growing & (late > members.fastest) & (length < members.length / 2)
    resting = (found.reach < job.resolution) | (found.last_speed < job.resolution * fastest)
    return members._replace(
        fastest=fastest,
        # A map's cycle looks like rest if its length divides a group of steps.
        resting=resting & (not job.model.discrete),
        growing=growing & ~resting & (not job.model.noisy),
        slowing=(folds < -0.5) & ((late < early * xp.exp(folds / 8)) | (found.reach < STILL)),
    )


def _changing(job: Job, lanes: int, found: Summary, numerical: Any, slowest: Any) -> Any:
    """Whether the exponents drift, differ between lanes, or jump in some window."""
    xp = namespace(slowest)
    size = xp.maximum(abs(found.exponents), slowest[None])
    enough = xp.maximum(job.precision * size, numerical)
    drifting = (xp.maximum(found.drift, found.apart) > 2 * enough)[:WATCHED]
    jump, noise = found.largest_deviation, found.median_deviation
    share = jump / xp.maximum(abs(found.median), slowest[None])
    # The many short windows of split lanes have long tails, so only a large jump counts there.
    large = (jump > 10 * noise) & (share > (0.25 if lanes == 1 else 0.75))
    return (drifting | large | ((jump > 40 * noise) & (share > 0.1))).any(0)
