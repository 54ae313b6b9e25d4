"""The verdict of a round of averaging: whether its numbers stand, and whether they show chaos.

The tests that it names are in `evidence`. A regime other than chaos needs one of `certificates`.
"""

from jaxinfer.codes import Regime
from jaxinfer.integrate.masking import namespace
from jaxinfer.lyapunov.evidence import Evidence
from jaxinfer.lyapunov.members import Members
from jaxinfer.lyapunov.pilot import conservative
from jaxinfer.lyapunov.result import SIGNIFICANT, kaplan_yorke
from jaxinfer.orbits.batch import Counts, Numbers
from jaxinfer.status import Status


def judge(seen: Evidence, failure: Counts) -> Members:
    """The members after this round. `failure` has the status with which each one's run ended."""
    members, found, xp = seen.members, seen.found, namespace(failure)

    unsettled = (
        seen.exponents_change | seen.chaos_has_stopped | seen.grows | seen.fades | seen.cut_short
    )
    failed, inaccurate = failure != Status.code("ok"), seen.misses_the_divergence
    status = xp.select(  # The first that holds is taken.
        [failed, seen.makes_no_headway, inaccurate, unsettled],
        [failure, *map(Status.code, ["stiff", "inaccurate", "unsettled"])],
        Status.code("ok"),
    )
    regime = xp.select(
        [seen.chaotic_directions > 1, seen.chaotic],
        [Regime.code("hyperchaotic"), Regime.code("chaotic")],
        Regime.code("undecided"),
    )
    needs_finer_steps = (
        inaccurate
        | (seen.zero_is_shifted & ~unsettled)
        | conservative(seen.job, found.volume / seen.lanes, found.turns)
    )

    # An unsettled member reports one stretch of one lane, never a mean over two behaviours.
    stretch_stderr = xp.hypot(found.range, seen.errors.numerical)
    dimension, dimension_stderr = _dimension(seen)
    return members._replace(
        status=status.astype(members.status.dtype),
        regime=regime.astype(members.regime.dtype),
        delicate=needs_finer_steps & members.may_refine & ~(failed | seen.grows),
        growth=xp.where(seen.chaotic, found.exponents[0], 0),
        growing=xp.where(seen.grows, members.growing + 1, 0),
        exponents=xp.where(unsettled[None], found.latest, found.exponents),
        stderr=xp.where(unsettled[None], stretch_stderr, seen.stderr),
        scatter=seen.statistical,
        dimension=dimension,
        dimension_stderr=dimension_stderr,
        time=found.time,
    )


def _dimension(seen: Evidence) -> tuple[Numbers, Numbers]:
    """Kaplan and Yorke's, less one for each first integral of chaos that preserves volumes."""
    xp, model, zero = namespace(seen.stderr), seen.job.model, seen.signs == 0
    exponents = xp.where(zero, 0, seen.found.exponents)
    dimension, error = kaplan_yorke(-xp.sort(-exponents, axis=0), seen.stderr, model.size)
    fills = seen.chaotic & (model.size - dimension <= SIGNIFICANT * error) & (not model.noisy)
    whole = (model.size - zero.sum(0) // 2).astype(dimension.dtype)
    return xp.where(fills, whole, dimension), xp.where(fills, 0, error)
