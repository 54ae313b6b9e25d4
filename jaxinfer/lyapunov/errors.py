"""The error bars of a round's exponents, and which exponents they set apart from zero."""

from typing import NamedTuple

import numpy as np

from jaxinfer.integrate.masking import namespace
from jaxinfer.lyapunov.job import Job
from jaxinfer.lyapunov.members import Members
from jaxinfer.lyapunov.result import SIGNIFICANT
from jaxinfer.lyapunov.summary import Summary
from jaxinfer.orbits.batch import Exponents, Numbers

SHEAR = 4  # The factors of e by which shear alone may stretch a tangent, on any regular orbit.
_OVERESTIMATE = 4  # A step is of higher order than its error estimate, and errs so much less.
_UNEXPLAINED = 3  # A zero exponent that is so many errors away from zero has been shifted.


class Errors(NamedTuple):
    """Standard errors.

    Attributes:
        statistical: That of the finite run, which a longer run would shrink.
        numerical: That of the steps, which only finer steps would shrink.
        offset: How far the steps have shifted a chaotic flow's zero exponent, or 0.
    """

    statistical: Exponents
    numerical: Exponents
    offset: Numbers

    @property
    def total(self) -> Exponents:
        return namespace(self.offset).hypot(self.statistical, self.numerical)


def error_bars(job: Job, members: Members, found: Summary) -> Errors:
    xp = namespace(found.time)
    statistical, numerical = _statistical(found), _numerical(job, members, found)
    offset = _offset(job, found, statistical + numerical)
    return Errors(statistical, xp.maximum(numerical, offset[None]), offset)


def signs(job: Job, exponents: Exponents, stderr: Exponents) -> Exponents:
    """Those of the exponents that are clear of zero, and are not a flow's own zero exponent."""
    xp, places = namespace(exponents), np.arange(job.k)[:, None]
    clear = xp.where(abs(exponents) > SIGNIFICANT * stderr, xp.sign(exponents), 0)
    if job.model.autonomous_flow:
        # The zero exponent is the one least distinct from zero, if the spectrum reaches it.
        along = places == xp.argmin(abs(exponents) / stderr, axis=0)[None]
        reached = (clear[-1] <= 0) | job.holds_zero
        return xp.where(along & reached[None], 0, clear)
    if job.model.noisy and not job.model.discrete:
        # Noise shifts it to either side, so beside a positive exponent it is no second one.
        along = places == xp.argmin(abs(exponents), axis=0)[None]
        return xp.where(along & (clear > 0) & ((clear > 0).sum(0) > 1)[None], 0, clear)
    return clear


def mismatch(job: Job, found: Summary) -> Numbers:
    """How far the sum of a full spectrum is from the mean divergence, where that can be known."""
    xp, exponents = namespace(found.time), found.exponents
    if job.k < job.model.size:
        return xp.zeros_like(found.time)
    if not (job.model.discrete or job.model.hybrid):
        return found.mismatch
    # A map or a jump can flatten volumes beyond what rounding lets its tangents measure.
    flattening = exponents.min(0) - xp.maximum(exponents.max(0), 0)
    measurable = 0.7 * float(np.log(np.finfo(job.model.dtype).eps))
    return xp.where(flattening < measurable, 0, found.mismatch)


def _statistical(found: Summary) -> Exponents:
    """The scatter and drift of the windows. Growth that may be only shear is half error."""
    xp, size = namespace(found.time), abs(found.exponents)
    error = xp.hypot(found.scatter, found.drift)
    slight = size * found.length[None] < SHEAR
    sheared = slight[0] & (found.exponents[0] > 0)
    return xp.where(slight & sheared[None], xp.maximum(error, size / 2), error)


def _numerical(job: Job, members: Members, found: Summary) -> Exponents:
    """The errors of the steps, which add up to no less than the sum's miss of the divergence."""
    xp, size = namespace(found.time), abs(found.exponents)
    eps, tolerance = float(np.finfo(job.model.dtype).eps), members.tolerance[None]
    if job.model.discrete:
        # Disturbing the last bit can move an exponent by the square root of that bit.
        error = xp.full_like(size, eps**0.5)
    else:
        rounding = eps * found.steps / found.time
        error = (found.truncation + tolerance * size) / _OVERESTIMATE + rounding[None]
        if job.model.noisy:  # Smoothing the noise errs by the square of the step.
            error += 0.1 * tolerance**0.4 * size
    return error * xp.maximum(mismatch(job, found) / error.sum(0), 1)[None]


def _offset(job: Job, found: Summary, error: Exponents) -> Numbers:
    """How far a chaotic flow's zero exponent is from zero, if its error does not explain it.

    Where no true orbit shadows the computed one, even small step errors shift the exponents.
    """
    xp, exponents = namespace(found.time), found.exponents
    reached = ((exponents.min(0) < 0) | job.holds_zero) & job.model.autonomous_flow
    chaotic = exponents[0] * found.length > SHEAR
    none_is_zero = (abs(exponents) > _UNEXPLAINED * error).all(0)
    return xp.where(reached & chaotic & none_is_zero, abs(exponents).min(0), 0)
