"""What a round of averaging shows: the error bars, whether its numbers stand, and whether chaos."""

from typing import Any, NamedTuple

import numpy as np

from jaxinfer.codes import Regime
from jaxinfer.integrate.masking import namespace
from jaxinfer.lyapunov.job import TURNS, Job, Members
from jaxinfer.lyapunov.pilot import STIFF_STEPS, conservative, time_scale
from jaxinfer.lyapunov.result import SIGNIFICANT, aims, kaplan_yorke
from jaxinfer.lyapunov.summary import WATCHED, Summary
from jaxinfer.status import Status

FOLDS = 11.0  # By how many factors of e chaos must part split lanes before they are independent.
_SHEAR = 4  # The factors of e by which shear alone may stretch a tangent, on any regular orbit.


class Hints(NamedTuple):
    """What the certificates and the plan of the next round need to know."""

    regular: Any  # Whether the leading lane may have ended on a regular attractor.
    zeros: Any  # How many exponents may be zero: if the orbit may shear, and if it may not.
    together: Any  # Whether split lanes had yet to part.
    shortfall: Any  # The factor of time that is missing for the precision.


def judge(
    job: Job, lanes: int, members: Members, found: Summary, widened: Any, cut: Any, failure: Any
) -> tuple[Members, Hints]:
    """The members after a round that `found` this.

    Some `widened` their range, some were `cut` short for want of steps, and some met a `failure`.
    """
    xp, model, exponents = namespace(found.time), job.model, found.exponents
    size, length, growth = abs(exponents), found.time / lanes, exponents[0]
    scaled, unit = time_scale(job, members.orbits, length, found.turns)
    members = members._replace(unit=xp.where(scaled, unit, members.unit))
    statistical, numerical = xp.hypot(found.scatter, found.drift), _numerical(job, members, found)
    slight = size * length[None] < _SHEAR
    statistical = xp.where(
        slight & (slight[0] & (growth > 0))[None], xp.maximum(statistical, size / 2), statistical
    )
    offset = _offset(job, found, length, statistical + numerical)
    numerical = xp.maximum(numerical, offset[None])
    signs = _signs(job, exponents, xp.hypot(statistical, numerical))
    rests = job.rests(members.orbits, found.reach)
    # Chaos has to show in both halves of the run, and must not have stopped by its end.
    positive = xp.where(~rests & (found.weaker_half > growth / 3), (signs > 0).sum(0), 0)
    chaotic, stopped = positive > 0, found.lull & (not model.noisy)
    # Lanes that had not yet parted count as fewer.
    together = xp.where(chaotic, xp.clip((FOLDS / growth - members.warm) / length, 0, 1), 0)
    statistical = statistical * xp.sqrt(1 + (lanes - 1) * together**2)[None]
    stderr = xp.hypot(statistical, numerical)
    enough = aims(exponents.T, stderr.T, members.frequency).T * job.precision

    # A burst of chaos passes, but a runaway stays fast. As its steps shrink, so do its rounds,
    # until they are too short to show much growth.
    faster = (found.late_speed > 2 * found.early_speed) & (found.lasting_speed > found.early_speed)
    hurried = cut | ((found.time < 1.5 * members.time) & ~chaotic)
    hurried &= found.late_speed > 1.01 * found.early_speed
    grows = faster | (widened & ~chaotic) | (hurried & (members.growing > 0))
    grows &= ~rests & (not model.noisy)
    fades = (found.late_speed < found.early_speed / 4) & ~rests & (not model.noisy)
    changes = (xp.maximum(found.drift, found.apart) > 2 * xp.maximum(enough, numerical))[:WATCHED]
    unsettled = (
        (changes.any(0) & ~(chaotic & found.preserves)) | (chaotic & stopped) | grows | fades | cut
    )
    # Noise may stretch and squeeze far faster than the exponents show. Its steps do show it.
    pace = found.steps / found.time / 50 if model.noisy else members.frequency
    inaccurate = _mismatch(job, found) > 0.02 * xp.maximum(size.sum(0), pace)
    stiff = cut & ~grows & (found.steps / lanes > STIFF_STEPS * xp.maximum(found.turns / TURNS, 1))
    status = xp.full_like(members.status, Status.code("ok"))
    for name, holds in [
        ("unsettled", unsettled),
        ("inaccurate", inaccurate),
        ("stiff", stiff & (job.explicit and job.steps is None)),
    ]:
        status = xp.where(holds, Status.code(name), status)
    failed = failure != Status.code("ok")
    status = xp.where(failed, failure, status)

    regime = xp.where(positive > 1, Regime.code("hyperchaotic"), Regime.code("chaotic"))
    regime = xp.where(chaotic, regime, Regime.code("undecided"))
    dimension, dimension_stderr = _dimension(job, exponents, stderr, signs, chaotic)
    # Among many exponents of dissipative chaos, some are small, and finer steps would only
    # shorten the run.
    shifted = (offset > 2 * enough.min(0)) & ~unsettled & (job.k <= 2 * WATCHED)
    judged = members._replace(
        status=status,
        regime=regime.astype(members.regime.dtype),
        delicate=(shifted | inaccurate | conservative(job, found.volume / lanes, found.turns))
        & members.may_refine
        & ~(failed | grows),
        growth=xp.where(chaotic, growth, 0),
        growing=xp.where(grows, members.growing + 1, 0),
        # An unsettled member reports one stretch of one lane, never a mean over two behaviours.
        exponents=xp.where(unsettled[None], found.latest, exponents),
        stderr=xp.where(unsettled[None], xp.hypot(found.range, numerical), stderr),
        dimension=dimension,
        dimension_stderr=dimension_stderr,
        time=found.time,
    )
    regular = (
        (~chaotic | stopped | (members.orbits.x == 0).any(0)) & ~failed & ~(grows & faster) & ~cut
    )
    folds = xp.where(size + found.scatter < SIGNIFICANT * numerical, 0, size + found.scatter)
    folds *= length[None]
    zeros = xp.where(chaotic[None], -1, xp.stack([(folds < most).sum(0) for most in (_SHEAR, 1)]))
    shortfall = ((statistical / xp.maximum(enough, numerical)) ** 2).max(0)
    return judged, Hints(regular, zeros, (together > 0.1) & (lanes > 1), shortfall)


def _signs(job: Job, exponents: Any, stderr: Any) -> Any:
    """Those of the exponents that are clear of zero, and are not a flow's own zero exponent."""
    xp, places = namespace(exponents), np.arange(job.k)[:, None]
    signs = xp.where(abs(exponents) > SIGNIFICANT * stderr, xp.sign(exponents), 0)
    if job.model.autonomous_flow:  # It is the one least distinct from zero, if it is reached.
        along = places == xp.argmin(abs(exponents) / stderr, axis=0)[None]
        return xp.where(along & ((signs[-1] <= 0) | job.holds_zero)[None], 0, signs)
    if job.model.noisy and not job.model.discrete:  # Noise shifts it, to either side.
        along = places == xp.argmin(abs(exponents), axis=0)[None]
        return xp.where(along & (signs > 0) & ((signs > 0).sum(0) > 1)[None], 0, signs)
    return signs


def _dimension(job: Job, exponents: Any, stderr: Any, signs: Any, chaotic: Any) -> tuple[Any, Any]:
    """Kaplan and Yorke's, less one for each first integral of chaos that preserves volumes."""
    xp, exponents = namespace(exponents), namespace(exponents).where(signs == 0, 0, exponents)
    dimension, error = kaplan_yorke(-xp.sort(-exponents, axis=0), stderr, job.model.size)
    fills = chaotic & (job.model.size - dimension <= SIGNIFICANT * error) & (not job.model.noisy)
    whole = (job.model.size - (signs == 0).sum(0) // 2).astype(dimension.dtype)
    return xp.where(fills, whole, dimension), xp.where(fills, 0, error)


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
    # A map or a jump can flatten volumes beyond what rounding lets its tangents measure.
    depth = exponents.min(0) - xp.maximum(exponents.max(0), 0)
    flat = (depth < 0.7 * float(np.log(np.finfo(job.model.dtype).eps))) & (
        job.model.discrete or job.model.hybrid
    )
    return xp.where(flat, 0, found.mismatch)


def _offset(job: Job, found: Summary, length: Any, error: Any) -> Any:
    """How far a chaotic flow's zero exponent is from zero, if its error does not explain it.

    Where no true orbit shadows the computed one, even small step errors shift the exponents.
    """
    xp, exponents = namespace(length), found.exponents
    reached = ((exponents.min(0) < 0) | job.holds_zero) & job.model.autonomous_flow
    chaotic = (exponents[0] * length > 4) & reached
    return xp.where(chaotic & (abs(exponents) > 3 * error).all(0), abs(exponents).min(0), 0)
