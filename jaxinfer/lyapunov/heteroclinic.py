"""Members that sink towards invariant planes, where underflow could fake an attractor."""

from functools import partial

import jax
import numpy as np

from jaxinfer.codes import Regime
from jaxinfer.integrate.masking import namespace, update
from jaxinfer.lyapunov.adoption import attempt
from jaxinfer.lyapunov.job import Job
from jaxinfer.lyapunov.members import Members
from jaxinfer.lyapunov.resting import at_rest
from jaxinfer.orbits import planes
from jaxinfer.orbits.batch import Flags, States
from jaxinfer.status import Status


def near_planes(job: Job, members: Members) -> Members:
    """Follow in logarithms the members that sank towards invariant planes, if that may matter.

    It does where the regime is open, and where a variable that was lost might have grown back.
    """
    orbits = members.orbits
    # A trace cannot know that no member has sunk, and would compile this for every flow.
    if namespace(members.unit) is not np or not planes.can_follow(job.call):
        return members
    nearest, farthest = np.sort(abs(np.stack([orbits.low, orbits.high])), 0)
    sunk = (orbits.one_sided & (nearest < np.exp(-planes.SUNK) * farthest)).any(0)
    running = np.isin(members.status, [Status.code(n) for n in ("ok", "unsettled", "stiff")])
    chosen = members.may_revive | (sunk & members.has_regime("undecided"))

    def follow(members: Members) -> Members:
        peak = planes.peaks(job.call, members.orbits)
        several = np.count_nonzero(peak, axis=0) > 1  # A cycle of saddles needs two planes.
        reopened = members._replace(exact=members.exact & ~several)
        return attempt(reopened, several, partial(_in_logarithms, job), peak, members.exact)

    return update(members, chosen & running & members.active & ~members.delicate, follow)


def _in_logarithms(job: Job, members: Members, peak: States, exact: Flags) -> Members:
    """The orbit either comes to rest, cycles among saddles, or sees a lost variable return."""
    fate = planes.fates(job.call, members.at(members.intact).orbits, peak, 1 / members.rate)
    unknown = np.full_like(members.unit, np.inf)
    ended = at_rest(job, members.at(fate.x), np.isfinite(fate.x).all(0), unknown, unknown)
    rests = ended.exact & ended.has_status("ok")
    cycling = fate.heteroclinic & ~rests
    status = np.where(fate.revived, Status.code("unsettled"), members.status)
    # Averages over ever longer stays at different saddles have no limit.
    blank = {
        name: np.where(cycling, np.nan, getattr(members, name))
        for name in ("exponents", "stderr", "dimension", "dimension_stderr")
    }
    members = members.at(np.where(cycling, members.intact, members.orbits.x))._replace(
        status=np.where(cycling, Status.code("ok"), status),
        regime=np.where(cycling, Regime.code("heteroclinic"), members.regime),
        period=np.where(cycling | fate.revived, np.nan, members.period),
        exact=exact,
        **blank,
    )
    return jax.tree.map(partial(np.where, rests), ended, members)
