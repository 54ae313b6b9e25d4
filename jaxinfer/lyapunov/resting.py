"""Whether members have come to rest: by Newton's method where it serves, or else by their run."""

from jaxinfer.codes import Regime
from jaxinfer.integrate.masking import namespace
from jaxinfer.lyapunov.adoption import adopt, attempt
from jaxinfer.lyapunov.job import Job
from jaxinfer.lyapunov.members import TURNS, Members
from jaxinfer.lyapunov.result import SIGNIFICANT
from jaxinfer.orbits import equilibria
from jaxinfer.orbits.batch import Flags, Numbers

DECAYS = 5  # The decay times in the `unit` of a member at rest.


def can_certify(job: Job) -> bool:
    """Newton's method misses rest under forcing or noise, on a switch, or in many variables."""
    return job.certify and equilibria.can_rest(job.call) and not job.model.hybrid


def at_rest(job: Job, members: Members, chosen: Flags, growth: Numbers, error: Numbers) -> Members:
    """Seek an equilibrium for the `chosen` members, which showed this first exponent and error."""

    def certify(members: Members, growth: Numbers, error: Numbers) -> Members:
        xp = namespace(growth)
        found = equilibria.equilibria(job.call, members.active_orbits, growth, error)
        slowest = xp.where(found.exponents != 0, abs(found.exponents), xp.inf).min(0)
        unit = xp.where(found.period > 0, TURNS * found.period, DECAYS / slowest)
        known = found.holds & (unit > 0) & (not job.model.discrete)
        return adopt(job, members._replace(unit=xp.where(known, unit, members.unit)), found)

    if not (job.certify and equilibria.can_rest(job.call)):
        return members
    return attempt(members, chosen, certify, growth, error)


def stopped(members: Members, rests: Flags) -> Members:
    """Call it a fixed point where the run `rests`, and only variables pinned at zero repel."""
    xp = namespace(rests)
    repelling = (members.exponents > SIGNIFICANT * members.stderr).sum(0)
    stays = rests & (repelling <= members.orbits.pinned.sum(0))
    return members._replace(
        regime=xp.where(stays, Regime.code("fixed point"), members.regime),
        dimension=xp.where(stays, 0, members.dimension),
        dimension_stderr=xp.where(stays, 0, members.dimension_stderr),
    )
