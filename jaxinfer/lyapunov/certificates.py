"""After a round, the certificates of regular motion in turn: rest, a cycle, a torus."""

from functools import partial
from typing import NamedTuple

import numpy as np

from jaxinfer.codes import Regime
from jaxinfer.integrate.masking import namespace
from jaxinfer.lyapunov import resting
from jaxinfer.lyapunov.adoption import SHARP, adopt, attempt
from jaxinfer.lyapunov.errors import SHEAR
from jaxinfer.lyapunov.evidence import Evidence
from jaxinfer.lyapunov.job import Job
from jaxinfer.lyapunov.members import TURNS, Members
from jaxinfer.lyapunov.result import SIGNIFICANT, precise
from jaxinfer.orbits import creeping, cycles, tori
from jaxinfer.orbits.batch import Certificate, Counts, Flags, Numbers, Orbits
from jaxinfer.status import Status

LONGEST_CYCLE = 4096  # Of a map.
TRUE_STEPS = 1e-6  # At this tolerance, a round follows the orbit that a certificate will see.
_FINER = 16  # About so many steps of a certificate cover one of a round at the default tolerance.
_QUIET = 1e-3  # An orbit that moves by a smaller share of its size may be at rest.
_NEAR = 0.03  # How close a return has to be after the first round, as a share of the orbit's size.
_SETTLING = 16  # The lengths of a round for which a stiff orbit settles before it is closed.
_NEARLY_CLOSED = 1e-3  # On a torus, the best returns after N turns miss by about 1 / N, not less.


class _Search(NamedTuple):
    """The orbits, a time to settle, and the time and steps in which to look for their returns."""

    orbits: Orbits
    settle: Numbers
    span: Numbers
    cap: Numbers
    coarse: Numbers  # The tolerance of the run that they come from.


def regular(job: Job, members: Members, seen: Evidence, failure: Counts) -> Members:
    """Try each certificate on the members that this round leaves as candidates."""
    xp, length = namespace(failure), seen.found.length
    chosen = _may_be_regular(seen) & (failure == Status.code("ok"))

    members = _at_rest(job, members, seen, chosen)
    rests = job.rests(members.orbits, seen.found.reach) & members.has_status("ok")
    if not resting.can_certify(job):
        members = resting.stopped(members, rests)
    if not (job.certify and cycles.can_close(job.call, job.k)):
        return members

    chosen, forcing = chosen & ~rests, members.orbits.forcing
    members = attempt(members, chosen & xp.isfinite(forcing), partial(_on_cycle, job), length)

    zeros, needed = _zeros(seen, SHEAR), _zeros_of_a_torus(job, forcing)
    chosen &= zeros >= xp.minimum(needed, job.k if job.k < job.model.size else 2)
    chosen &= ~xp.isnan(forcing) & (_follows_truly(members) | ~members.may_refine)
    if (xp is np and not chosen.any()) or not tori.can_average(job.call):
        return members
    return attempt(members, chosen, partial(_on_torus, job), length, zeros, _zeros(seen, 1))


def early(job: Job, members: Members) -> Members:
    """Close the orbits that showed no growth in the pilot. A sharp result saves all averaging.

    A trace would compile the search twice, and in a large system a failed one costs too much.
    """
    if namespace(members.unit) is not np or not (job.certify and job.is_small):
        return members

    def on_cycle(members: Members) -> Members:
        found = _cycle(job, members, members.time)
        sharp = precise(found.exponents.T, found.stderr.T, SHARP)
        holds = found.holds & sharp & (found.neutral == 0)
        return adopt(job, members, found._replace(holds=holds, stranded=np.zeros_like(holds)))

    chosen = members.has_status("ok") & (members.growth == 0) & ~members.exact
    # Only a round can tell whether an orbit will leave an invariant plane.
    chosen &= np.isfinite(members.orbits.forcing) & (members.orbits.x != 0).all(0)
    if not (chosen.any() and cycles.can_close(job.call, job.k)):
        return members
    return attempt(members, chosen, on_cycle)


def _may_be_regular(seen: Evidence) -> Flags:
    """Growth may have ended, or lead only off an invariant plane. A runaway has no attractor."""
    on_a_plane = (seen.members.orbits.x == 0).any(0)
    runs_away = (seen.grows & seen.speeds_up) | seen.cut_short
    return (~seen.chaotic | seen.chaos_has_stopped | on_a_plane) & ~runs_away


def _follows_truly(members: Members) -> Flags:
    return members.tolerance <= 2 * TRUE_STEPS


def _at_rest(job: Job, members: Members, seen: Evidence, chosen: Flags) -> Members:
    """Seek a root where the orbit contracts, is nearly still, or has angles."""
    found = seen.found
    growth, length = found.latest[0], found.length
    orbits = members.orbits
    quiet = found.reach <= _QUIET * (orbits.extent + orbits.length(orbits.x))
    calm = (growth * length < -1) | quiet
    error = abs(growth - found.exponents[0]) / 2 + 1 / length
    return resting.at_rest(job, members, chosen & (calm | job.model.angular), growth, error)


def _search(job: Job, members: Members, length: Numbers) -> _Search:
    xp, orbits, steps = namespace(length), members.active_orbits, members.rate * length
    finer = xp.where(_follows_truly(members), 2, _FINER).astype(length.dtype)
    cap = xp.clip(finer * steps, 2**14, xp.maximum(2 * steps, max(job.budget, 2**17)))
    span = xp.maximum(length / 4, 4 * members.unit)
    span = xp.full_like(span, LONGEST_CYCLE) if job.model.discrete else span
    # Under a forcing that never repeats, no return counts.
    forcing = xp.where(xp.isfinite(orbits.forcing), orbits.forcing, 2 * span)
    orbits = orbits._replace(forcing=forcing)
    return _Search(orbits, members.unit / TURNS, span, cap, members.tolerance)


def _on_cycle(job: Job, members: Members, length: Numbers) -> Members:
    fine = cycles.tolerance(length.dtype)
    if not job.explicit and job.k + 2 < job.model.size and creeping.can_look_ahead(job.call):
        # Newton's step covers a few directions only, and the others have to settle by themselves.
        time = _SETTLING * length
        cap = 4 * members.rate * time
        members = members.at(
            creeping.settled(job.call, members.active_orbits, time, cap, 10 * fine)
        )
    return adopt(job, members, _cycle(job, members, length))


def _cycle(job: Job, members: Members, length: Numbers) -> Certificate:
    """Each round asks for a ten times closer return, which tells a cycle from its double."""
    xp, fine = namespace(length), cycles.tolerance(length.dtype)
    near = _NEAR * 0.1 ** xp.maximum(members.round, 0).astype(length.dtype)
    return cycles.cycles(job.call, *_search(job, members, length), xp.maximum(near, 1e4 * fine))


def _zeros(seen: Evidence, folds: float) -> Counts:
    """How many exponents may be zero: they give under `folds` factors of e, or are step error."""
    xp, found = namespace(seen.stderr), seen.found
    size = abs(found.exponents) + found.scatter
    size = xp.where(size < SIGNIFICANT * seen.errors.numerical, 0, size)
    return xp.where(seen.chaotic, -1, (size * found.length[None] < folds).sum(0))


def _zeros_of_a_torus(job: Job, forcing: Numbers) -> Counts:
    """A torus has two frequencies. Those of a forcing, and a map's steps, have no exponent."""
    xp = namespace(forcing)
    return xp.where(xp.isinf(forcing), 0, xp.where((forcing > 0) | job.model.discrete, 1, 2))


def _on_torus(
    job: Job, members: Members, length: Numbers, zeros: Counts, bounded: Counts
) -> Members:
    """Of the members' tangents, `zeros` grew no faster than by shear, and `bounded` not at all."""
    xp, search = namespace(length), _search(job, members, length)
    search = search._replace(coarse=xp.minimum(search.coarse, TRUE_STEPS))
    extent, miss = cycles.passages(job.call, *search)
    window = xp.minimum(length, search.cap / members.rate) / 2
    orbits, cap = members.active_orbits, _FINER * search.cap
    converged, invariants = tori.tori(job.call, orbits, extent, window, cap)

    # Each invariant that tells the torus from its neighbours has a zero exponent of its own.
    enough_zeros = zeros - invariants >= _zeros_of_a_torus(job, members.orbits.forcing)
    # Only a family of tori shears. Along a single one a tangent stays bounded, which it does not
    # at the end of a cascade of doublings.
    shear_explained = (invariants > 0) | (bounded == zeros)
    # A cycle near a bifurcation has averages that converge just as well, but far closer returns.
    never_closes = miss > _NEARLY_CLOSED * job.turn(members.unit)
    counted = (zeros < job.k) | (job.k == job.model.size)  # A partial spectrum may miss some.
    holds = converged & never_closes & ((enough_zeros & shear_explained) | ~counted)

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
