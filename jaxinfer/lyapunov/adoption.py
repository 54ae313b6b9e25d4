"""How a certificate is tried on some members, and becomes their result if it holds."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Array

from jaxinfer.codes import Regime
from jaxinfer.integrate.masking import namespace, update
from jaxinfer.lyapunov.job import Job
from jaxinfer.lyapunov.members import TURNS, Members
from jaxinfer.orbits import equilibria, totals
from jaxinfer.orbits.batch import Certificate, Exponents, Flags
from jaxinfer.status import Status

SHARP = 1e-3  # A certified exponent with a smaller relative error beats any average.


class _Trial(NamedTuple):
    members: Members
    facts: tuple[Array, ...]
    active: Flags


def attempt(
    members: Members, chosen: Flags, certify: Callable[..., Members], *facts: Array
) -> Members:
    """Call `certify(members, *facts)` for the `chosen` members whose regime is still open."""

    def trial(trial: _Trial) -> _Trial:
        members = certify(trial.members._replace(active=trial.active), *trial.facts)
        return trial._replace(members=members._replace(active=trial.members.active))

    chosen = chosen & members.active & ~members.exact & ~members.delicate
    return update(_Trial(members, facts, members.active), chosen, trial).members


def adopt(job: Job, members: Members, found: Certificate) -> Members:
    """End the search of the members that lie on an equilibrium or a cycle."""
    xp, orbits = namespace(found.t), members.orbits
    ends, cycle, flow = found.holds | found.stranded, found.period > 0, not job.model.discrete
    status = xp.where(found.stranded, Status.code("unsettled"), Status.code("ok"))
    new = {
        "exact": True,
        "pending": False,
        "delicate": _may_have_drifted(job, members, found),
        "may_revive": members.may_revive | found.stranded,
        "status": status.astype(members.status.dtype),
        "regime": xp.where(cycle, Regime.code("periodic"), Regime.code("fixed point")),
        "period": xp.where(cycle & found.holds, found.period, xp.nan),
        "unit": xp.where(
            cycle & flow, xp.minimum(members.unit, TURNS * found.period), members.unit
        ),
        # The time of a map or of a forcing is not one of the variables.
        "dimension": (cycle & flow & (orbits.forcing == 0)).astype(found.t.dtype),
        "dimension_stderr": 0,
    }
    exponents, stderr = _sharper(job, members, found, ends)
    x, t = xp.where(ends[None], found.x, orbits.x), xp.where(ends, found.t, orbits.t)
    return members._replace(
        **{name: xp.where(ends, value, getattr(members, name)) for name, value in new.items()},
        orbits=orbits._replace(x=x, t=t),
        exponents=exponents,
        stderr=stderr,
    )


def _may_have_drifted(job: Job, members: Members, found: Certificate) -> Flags:
    """Whether coarse steps may have carried the orbit to another of a family of cycles.

    They keep linear totals exactly, so a family that only those span is safe.
    """
    drifted = found.holds & (found.period > 0) & (found.neutral > 0) & members.may_refine
    on_host = namespace(drifted) is np
    if on_host and drifted.any() and equilibria.can_rest(job.call) and not job.model.hybrid:
        drifted &= found.neutral > totals.count(job.call, members.orbits)
    return drifted


def _sharper(
    job: Job, members: Members, found: Certificate, ends: Flags
) -> tuple[Exponents, Exponents]:
    """The certificate's exponents and errors, but on a cycle the run's where those were sharper."""
    xp, rest = namespace(found.t), ~(found.period > 0)
    # The errors of the steps move the orbit along a family of equilibria.
    in_family = rest & (found.neutral > 0) & (not job.model.discrete)
    stderr = found.stderr + xp.where(in_family, members.tolerance, 0)[None] * abs(found.exponents)
    sharp = stderr <= xp.maximum(members.stderr, SHARP * abs(found.exponents))
    unmeasured = members.stderr == 0
    taken = ends[None] & (sharp | rest[None] | unmeasured)
    # A short run's tangents may still grow on a cycle that the orbit has settled on by itself.
    attracts = ends & ~members.orbits.pinned.any(0)
    measured = xp.where(attracts[None], xp.minimum(members.exponents, 0), members.exponents)
    return xp.where(taken, found.exponents, measured), xp.where(taken, stderr, members.stderr)
