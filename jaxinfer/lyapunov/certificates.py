"""The certificates of regular motion, tried on the members that may have one."""

from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxinfer.codes import Regime
from jaxinfer.integrate.masking import namespace, update
from jaxinfer.lyapunov.job import TURNS, Job, Members
from jaxinfer.lyapunov.result import SIGNIFICANT
from jaxinfer.lyapunov.summary import Summary
from jaxinfer.orbits import creeping, cycles, equilibria, planes, tori, totals
from jaxinfer.orbits.batch import Certificate, Orbits
from jaxinfer.status import Status

LONGEST_CYCLE = 4096  # Of a map.
TRUE_STEPS = 1e-6  # At this tolerance, a round follows the orbit that a certificate will see.
_FINER = 16  # About so many steps of a certificate cover one of a round.


class _Trial(NamedTuple):
    members: Members
    facts: tuple[Any, ...]
    active: Any


def _attempt(members: Members, chosen: Any, certify: Any, *facts: Any) -> Members:
    def trial(trial: _Trial) -> _Trial:
        members = certify(trial.members._replace(active=trial.active), *trial.facts)
        return trial._replace(members=members._replace(active=trial.members.active))

    chosen = chosen & members.active & ~members.exact & ~members.delicate
    return update(_Trial(members, facts, members.active), chosen, trial).members


def quiet(orbits: Orbits, reach: Any) -> Any:
    """Whether a move this far is small beside the orbit's size."""
    return reach <= 1e-3 * (orbits.extent + orbits.length(orbits.x))


def at_rest(job: Job, members: Members, chosen: Any, growth: Any, error: Any) -> Members:
    """The `chosen` members showed this first exponent, with this error."""

    def certify(members: Members, growth: Any, error: Any) -> Members:
        xp = namespace(growth)
        found = equilibria.equilibria(job.call, members.active_orbits, growth, error)
        slowest = xp.where(found.exponents != 0, abs(found.exponents), xp.inf).min(0)
        unit = xp.where(found.period > 0, TURNS * found.period, 5 / slowest)
        known = found.holds & (unit > 0) & (not job.model.discrete)
        return _adopt(job, members._replace(unit=xp.where(known, unit, members.unit)), found)

    if not equilibria.can_rest(job.call):
        return members
    return _attempt(members, chosen, certify, growth, error)


def regular(
    job: Job, members: Members, chosen: Any, found: Summary, length: Any, zeros: Any
) -> Members:
    """Each certificate in turn, after a round of this length that showed so many zero exponents."""
    xp, growth = namespace(length), found.latest[0]
    slows = (found.late_speed < 0.8 * found.early_speed) | found.lull
    calm = (slows & (growth * length < -1)) | quiet(members.orbits, found.reach) | job.model.angular
    error = abs(growth - found.exponents[0]) / 2 + 1 / length
    members = at_rest(job, members, chosen & calm, growth, xp.minimum(error, 8 / length))
    # Under forcing or noise, stuck on a switch, or in very many variables, only the run shows rest.
    rests = job.rests(members.orbits, found.reach) & (members.status == Status.code("ok"))
    if job.model.hybrid or not equilibria.can_rest(job.call):
        repels = (members.exponents > SIGNIFICANT * members.stderr).sum(0)
        stays = rests & (repels <= members.orbits.pinned.sum(0))
        members = members._replace(
            regime=xp.where(stays, Regime.code("fixed point"), members.regime),
            dimension=xp.where(stays, 0, members.dimension),
            dimension_stderr=xp.where(stays, 0, members.dimension_stderr),
        )
    if not cycles.can_close(job.call, job.k):
        return members
    chosen, forcing = chosen & ~rests, members.orbits.forcing
    members = _attempt(members, chosen & xp.isfinite(forcing), partial(_on_cycle, job), length)
    # A torus has two frequencies. Those of a forcing, and a map's steps, have no exponent.
    needed = xp.where(xp.isinf(forcing), 0, xp.where((forcing > 0) | job.model.discrete, 1, 2))
    chosen &= zeros[0] >= xp.minimum(needed, job.k if job.k < job.model.size else 2)
    chosen &= ~xp.isnan(forcing) & ((members.tolerance <= 2 * TRUE_STEPS) | ~members.may_refine)
    if (namespace(chosen) is np and not chosen.any()) or not tori.can_average(job.call):
        return members
    return _attempt(members, chosen, partial(_on_torus, job), length, zeros, needed)


def _search(job: Job, members: Members, length: Any) -> tuple[Orbits, Any, Any, Any]:
    """The orbits, a time to settle, and the time and steps in which to look for their returns."""
    xp, orbits, steps = namespace(length), members.active_orbits, members.rate * length
    finer = xp.where(members.tolerance > 2 * TRUE_STEPS, _FINER, 2).astype(length.dtype)
    cap = xp.clip(finer * steps, 2**14, xp.maximum(2 * steps, max(job.budget, 2**17)))
    span = xp.maximum(length / 4, 4 * members.unit)
    span = xp.full_like(span, LONGEST_CYCLE) if job.model.discrete else span
    # Under a forcing that never repeats, no return counts.
    forcing = xp.where(xp.isfinite(orbits.forcing), orbits.forcing, 2 * span)
    return orbits._replace(forcing=forcing), members.unit / TURNS, span, cap


def _on_cycle(job: Job, members: Members, length: Any) -> Members:
    """Each round asks for a closer return, which tells a cycle from the one that it doubles."""
    xp = namespace(length)
    near = 0.03 * 0.1 ** xp.maximum(members.round, 0).astype(length.dtype)
    near = xp.maximum(near, 1e4 * (fine := cycles.tolerance(length.dtype)))
    if not job.explicit and job.k + 2 < job.model.size and creeping.can_look_ahead(job.call):
        # Newton's step covers a few directions only, and the others have to settle by themselves.
        time, cap = 16 * length, 64 * members.rate * length
        later = creeping.settled(job.call, members.active_orbits, time, cap, 10 * fine)
        members = members._replace(orbits=members.orbits._replace(x=later))
    return _adopt(job, members, cycles.cycles(job.call, *_search(job, members, length), near))


def _on_torus(job: Job, members: Members, length: Any, zeros: Any, needed: Any) -> Members:
    xp, search, (zeros, bounded) = namespace(length), _search(job, members, length), zeros
    (extent, miss), cap = cycles.passages(job.call, *search), search[-1]
    window = xp.minimum(length, cap / members.rate) / 2
    converged, invariants = tori.tori(job.call, members.active_orbits, extent, window, 16 * cap)
    counted = (zeros < job.k) | (job.k == job.model.size)
    holds = converged & ((zeros - invariants >= needed) | ~counted)
    # Only a family of tori shears. Along a single one a tangent stays bounded, which it does not
    # at the end of a cascade of doublings.
    holds &= (invariants > 0) | (bounded == zeros) | ~counted
    # On a torus, the best returns after N turns miss by about 1 / N. A far closer one is that of a
    # cycle near a bifurcation, whose averages converge just as well.
    holds &= miss > 1e-3 * job.turn(members.unit)
    dimension = xp.where(counted, (zeros - invariants).astype(length.dtype), xp.nan)
    zero = (np.arange(job.k)[:, None] < zeros[None]) & holds[None]
    return members._replace(
        regime=xp.where(holds, Regime.code("quasiperiodic"), members.regime),
        status=xp.where(holds, Status.code("ok"), members.status),
        exponents=xp.where(zero, 0, members.exponents),
        dimension=xp.where(holds, dimension, members.dimension),
        dimension_stderr=xp.where(holds, 0 * dimension, members.dimension_stderr),
        delicate=holds & (invariants > 0) & members.may_refine,
    )


def near_planes(job: Job, members: Members) -> Members:
    """Follow in logarithms the members that sank towards invariant planes, if that may matter.

    It does where the regime is open, and where a variable that was lost might have grown back.
    """
    xp, orbits = namespace(members.unit), members.orbits
    if xp is not np or not planes.can_follow(job.call):  # A trace would compile it for any flow.
        return members
    nearest, farthest = np.sort(abs(np.stack([orbits.low, orbits.high])), 0)
    sunk = (orbits.one_sided & (nearest < np.exp(-planes.SUNK) * farthest)).any(0)
    running = np.isin(members.status, [Status.code(n) for n in ("ok", "unsettled", "stiff")])
    chosen = members.bereft | (sunk & (members.regime == Regime.code("undecided")))

    def follow(members: Members) -> Members:
        peak = planes.peaks(job.call, members.orbits)
        several = np.count_nonzero(peak, axis=0) > 1
        reopened = members._replace(exact=members.exact & ~several)
        return _attempt(reopened, several, partial(_in_logarithms, job), peak, members.exact)

    return update(members, chosen & running & members.active & ~members.delicate, follow)


def _in_logarithms(job: Job, members: Members, peak: Any, exact: Any) -> Members:
    start = members.orbits._replace(x=members.intact)
    fate, unknown = planes.fates(job.call, start, peak, 1 / members.rate), np.inf + members.unit
    ended = members._replace(orbits=members.orbits._replace(x=fate.x))
    ended = at_rest(job, ended, np.isfinite(fate.x).all(0), unknown, unknown)
    rests = ended.exact & (ended.status == Status.code("ok"))
    cycling = fate.heteroclinic & ~rests
    status = np.where(fate.revived, Status.code("unsettled"), members.status)
    # Averages over ever longer stays at different saddles have no limit.
    blank = {
        name: np.where(cycling, np.nan, getattr(members, name))
        for name in ("exponents", "stderr", "dimension", "dimension_stderr")
    }
    members = members._replace(
        orbits=members.orbits._replace(x=np.where(cycling, members.intact, members.orbits.x)),
        status=np.where(cycling, Status.code("ok"), status),
        regime=np.where(cycling, Regime.code("heteroclinic"), members.regime),
        period=np.where(cycling | fate.revived, np.nan, members.period),
        exact=exact,
        **blank,
    )
    return jax.tree.map(partial(np.where, rests), ended, members)


def _adopt(job: Job, members: Members, found: Certificate) -> Members:
    """Members with a certificate end here, with its exponents unless the run's were sharper."""
    xp, holds, closed = namespace(found.t), found.holds | found.stranded, found.period > 0
    # Steps that were too coarse may have carried the orbit to another of a family of cycles, and
    # they move an equilibrium of a family by their own error.
    delicate = found.holds & (found.neutral > 0) & closed & members.may_refine
    if xp is np and delicate.any() and equilibria.can_rest(job.call) and not job.model.hybrid:
        delicate &= found.neutral > totals.count(job.call, members.orbits)
    drift = xp.where((found.neutral > 0) & ~closed & (not job.model.discrete), members.tolerance, 0)
    stderr = found.stderr + drift[None] * abs(found.exponents)
    sharp = stderr <= xp.maximum(members.stderr, 1e-3 * abs(found.exponents))
    sharp = holds[None] & (sharp | ~closed[None] | (members.stderr == 0))
    free = closed & (members.orbits.forcing == 0) & (not job.model.discrete)
    regime = xp.where(closed, Regime.code("periodic"), Regime.code("fixed point"))
    status = xp.where(found.stranded, Status.code("unsettled"), Status.code("ok"))
    new = {"regime": regime, "status": status.astype(members.status.dtype), "exact": True}
    new |= {"pending": False, "bereft": members.bereft | found.stranded}
    new |= {"dimension": free.astype(stderr.dtype), "dimension_stderr": 0, "delicate": delicate}
    new["period"] = xp.where(closed & found.holds, found.period, xp.nan)
    if not job.model.discrete:
        new["unit"] = xp.where(closed, xp.minimum(members.unit, TURNS * found.period), members.unit)
    orbits = members.orbits
    # A short run's tangents may still grow on a cycle that the orbit has settled on by itself.
    settled = (holds & ~orbits.pinned.any(0))[None]
    measured = xp.where(settled, xp.minimum(members.exponents, 0), members.exponents)
    return members._replace(
        **{name: xp.where(holds, value, getattr(members, name)) for name, value in new.items()},
        orbits=orbits._replace(
            x=xp.where(holds[None], found.x, orbits.x), t=xp.where(holds, found.t, orbits.t)
        ),
        exponents=xp.where(sharp, found.exponents, measured),
        stderr=xp.where(sharp, stderr, members.stderr),
    )
