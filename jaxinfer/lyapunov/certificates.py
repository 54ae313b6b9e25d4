"""The certificates of regular motion, tried on the members that may have one."""

from typing import Any, NamedTuple

import numpy as np

from jaxinfer.integrate.masking import namespace, update
from jaxinfer.lyapunov.codes import Regime, Status
from jaxinfer.lyapunov.job import TURNS, Job, Members
from jaxinfer.lyapunov.summary import Summary
from jaxinfer.orbits import cycles, equilibria, tori
from jaxinfer.orbits.batch import Certificate, Orbits

LONGEST_CYCLE = 4096  # Of a map.
TRUE_STEPS = 1e-6  # At this tolerance, a round follows the orbit that a certificate will see.
_UNDERFLOW = 700  # Factors of e. A displacement that does not show after such growth is zero.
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


def at_rest(job: Job, members: Members, chosen: Any, growth: Any, error: Any, time: Any) -> Members:
    """The `chosen` members showed this first exponent, with this error, over this time."""

    def certify(members: Members, growth: Any, error: Any, time: Any) -> Members:
        xp, lasting = namespace(time), growth * time > _UNDERFLOW
        found = equilibria.equilibria(job.call, members.active_orbits, growth, error, lasting)
        slowest = xp.where(found.exponents != 0, abs(found.exponents), xp.inf).min(0)
        unit = xp.where(found.period > 0, TURNS * found.period, 5 / slowest)
        known = found.holds & (unit > 0) & (not job.model.discrete)
        return _adopt(job, members._replace(unit=xp.where(known, unit, members.unit)), found)

    if not equilibria.can_rest(job.call):
        return members
    return _attempt(members, chosen, certify, growth, error, time)


def regular(
    job: Job, members: Members, chosen: Any, found: Summary, length: Any, zeros: Any
) -> Members:
    """Each certificate in turn, after a round of this length that showed so many zero exponents."""
    xp, growth = namespace(length), found.latest[0]
    calm = (growth * length < -1) | quiet(members.orbits, found.reach) | job.model.angular
    error = abs(growth - found.exponents[0]) / 2 + 1 / length
    members = at_rest(job, members, chosen & calm, growth, xp.minimum(error, 8 / length), length)
    # Under forcing or noise, stuck on a switch, or in very many variables, only the run shows rest.
    rests = job.rests(members.orbits, found.reach) & (members.status == Status.code("ok"))
    if job.model.hybrid or not equilibria.can_rest(job.call):
        members = members._replace(
            regime=xp.where(rests, Regime.code("fixed point"), members.regime),
            dimension=xp.where(rests, 0, members.dimension),
            dimension_stderr=xp.where(rests, 0, members.dimension_stderr),
        )
    return _in_motion(job, members, chosen & ~rests, length, zeros)


def _in_motion(job: Job, members: Members, chosen: Any, length: Any, zeros: Any) -> Members:
    """A cycle, or else a torus."""

    def certify(members: Members, length: Any, zeros: Any) -> Members:
        xp, orbits, unit = namespace(length), members.active_orbits, members.unit
        finer = xp.where(members.tolerance > 2 * TRUE_STEPS, _FINER, 2).astype(unit.dtype)
        steps = members.rate * length
        cap = xp.clip(finer * steps, 2**14, xp.maximum(2 * steps, max(job.budget, 2**17)))
        span = (
            xp.full_like(unit, LONGEST_CYCLE)
            if job.model.discrete
            else xp.maximum(length / 4, 4 * unit)
        )
        near = xp.maximum(
            0.03 * 0.1 ** xp.maximum(members.round, 0).astype(unit.dtype),
            1e4 * cycles.tolerance(unit.dtype),
        )
        # A forcing that never repeats leaves no cycle, but the search still shows the extent.
        repeats = xp.isfinite(orbits.forcing)
        search = orbits._replace(forcing=xp.where(repeats, orbits.forcing, 2 * span))
        found, extent, miss = cycles.cycles(job.call, search, unit / TURNS, span, cap, near)
        members = _adopt(job, members, found._replace(holds=found.holds & repeats))
        if not tori.can_average(job.call):
            return members
        # A torus has two frequencies. Those of a forcing, and a map's steps, have no exponent.
        needed = xp.where(orbits.forcing > 0, 1, 1 if job.model.discrete else 2)
        needed = xp.where(xp.isinf(orbits.forcing), 0, needed)
        possible = (
            zeros >= xp.minimum(needed, job.k if job.k < job.model.size else 2)
        ) & ~xp.isnan(orbits.forcing)
        # On a torus, a return after N turns misses by about 1 / N. A far closer one is a cycle's.
        possible &= (miss > 2e-3 * job.turn(unit)) & ((finer < _FINER) | ~members.may_refine)
        return _attempt(members, possible, on_torus, extent, length, cap, zeros, needed)

    def on_torus(
        members: Members, extent: Any, length: Any, cap: Any, zeros: Any, needed: Any
    ) -> Members:
        xp = namespace(length)
        window = xp.minimum(length, cap / members.rate) / 2
        converged, invariants = tori.tori(job.call, members.active_orbits, extent, window, 16 * cap)
        counted = (zeros < job.k) | (job.k == job.model.size)
        holds = converged & ((zeros - invariants >= needed) | ~counted)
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

    if not cycles.can_close(job.call, job.k):
        return members
    return _attempt(members, chosen, certify, length, zeros)


def _adopt(job: Job, members: Members, found: Certificate) -> Members:
    """Members with a certificate end here, with its exponents unless the run's were sharper."""
    xp, holds, closed = namespace(found.t), found.holds, found.period > 0
    # Steps that were too coarse may have carried the orbit to another of a family of cycles, and
    # they move an equilibrium of a family by their own error.
    delicate = holds & found.neutral & closed & members.may_refine
    drift = xp.where(found.neutral & ~closed & (not job.model.discrete), members.tolerance, 0)
    stderr = found.stderr + drift[None] * abs(found.exponents)
    sharp = stderr <= xp.maximum(members.stderr, 1e-3 * abs(found.exponents))
    sharp = holds[None] & (sharp | ~closed[None] | (members.stderr == 0))
    free = closed & (members.orbits.forcing == 0) & (not job.model.discrete)
    regime = xp.where(closed, Regime.code("periodic"), Regime.code("fixed point"))
    new = {"regime": regime, "status": Status.code("ok"), "pending": False, "exact": True}
    new |= {"dimension": free.astype(stderr.dtype), "dimension_stderr": 0, "delicate": delicate}
    new["period"] = xp.where(closed, found.period, xp.nan)
    if not job.model.discrete:
        new["unit"] = xp.where(closed, xp.minimum(members.unit, TURNS * found.period), members.unit)
    orbits = members.orbits
    return members._replace(
        **{name: xp.where(holds, value, getattr(members, name)) for name, value in new.items()},
        orbits=orbits._replace(
            x=xp.where(holds[None], found.x, orbits.x), t=xp.where(holds, found.t, orbits.t)
        ),
        exponents=xp.where(sharp, found.exponents, members.exponents),
        stderr=xp.where(sharp, stderr, members.stderr),
    )
