"""Derivatives from pairs of runs at opposite changes of all parameters at once.

Autodiff through a chaotic orbit grows without bound, but the attractor's averages may well be
smooth. Where the runs suffice, `regression` looks for a radius at which a plane fits them. Where
they do not, or no plane fits, the slopes are those of the `trend`.
"""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Float, Int, PRNGKeyArray

from jaxinfer.dynamics import System
from jaxinfer.dynamics.arrays import Either, KeyLike, Parameters
from jaxinfer.dynamics.checks import as_key
from jaxinfer.dynamics.parameters import ParameterVector
from jaxinfer.integrate.masking import branch, namespace
from jaxinfer.integrate.model import Model
from jaxinfer.lyapunov.derivatives import exact, regression
from jaxinfer.lyapunov.derivatives.problem import EXTRA, Quantities, Slopes, Verb
from jaxinfer.lyapunov.derivatives.scales import parameter_scales
from jaxinfer.lyapunov.derivatives.trend import Offsets, Probe, measured_trend
from jaxinfer.status import Status

RUNS = 768  # By default.
_TREND_RADIUS = 0.03  # The share by which the changes of a trend together alter each equation.
_LONGER = 4
_COARSE = 0.05  # The precision of runs that are given no length.


def ensemble_slopes(
    verb: Verb, system: System, unknowns: ParameterVector, base: Quantities, key: KeyLike
) -> Slopes:
    """Slopes for any run that gave numbers, with a status that says how far to trust them."""
    xp, n, runs = namespace(base.value), unknowns.size, verb.runs or RUNS
    scales = xp.asarray(parameter_scales(system, unknowns, base.spectrum, verb.options["solver"]))
    judged, searches = _judged(verb, base), regression.can_search(n, runs)
    probe = _probe(verb, system, unknowns, scales, base, as_key(key), searches)
    with np.errstate(all="ignore"):  # Failed members carry NaNs along.
        if searches:
            best, trend = regression.search(probe, base, n, runs, judged, system.noise is not None)
            trusted, otherwise = best.score <= regression.TRUSTED, "rough"
            slope, stderr, radius = (
                xp.where(trusted, getattr(best, name), getattr(trend, name))
                for name in ("slope", "stderr", "radius")
            )
        else:
            radius = _TREND_RADIUS * min(len(system.names) / n, 1) ** 0.5
            trend = measured_trend(probe, base, n, radius, runs, as_key(key))
            slope, stderr, radius = trend.slope, trend.stderr, trend.radius
            # No plane was tested, so however small the errors are, the quantity may be rough.
            trusted, otherwise = xp.zeros((), bool), "smoothed"
    status = xp.select(
        [~trend.found, ~base.ok, trusted],
        [*map(Status.code, ["failed", "unsettled", "ok"])],
        Status.code(otherwise),
    )
    return exact.no_slopes(system, unknowns, base)._replace(
        slope=slope / scales[None],
        stderr=stderr / scales[None],
        radius=radius * scales,
        status=status.astype(np.int8),
    )


def _judged(verb: Verb, base: Quantities) -> Bool[Either, "rows"]:
    """Of a spectrum's further rows, only the period says something that the exponents do not."""
    judged = np.ones(len(base.value), bool)
    if verb.observable is None:
        judged[-len(EXTRA) :] = [name == "period" for name in EXTRA]
    return judged & namespace(base.value).isfinite(base.value)


def _probe(
    verb: Verb,
    system: System,
    unknowns: ParameterVector,
    scales: Float[Either, "unknowns"],
    base: Quantities,
    key: PRNGKeyArray,
    searches: bool,
) -> Probe:
    """The runs are long if a regression `searches` among them, or if they must find a period."""
    xp, probing, model = namespace(base.value), dict(verb.probing), Model.of(system)
    flat = unknowns.flatten(system, xp)
    if base.in_xla:  # Certificates take most of the time to compile, and only a period needs them.
        probing["certify"] = not (exact.possible(model)[1] or model.noisy)

    # With a pair for each unknown, only the runs' own noise is left, and longer runs pay.
    glancing = verb.glancing(_LONGER if (verb.runs or RUNS) >= 2 * unknowns.size else 1)

    def run(values: Parameters, key: PRNGKeyArray, options: Mapping[str, Any]) -> Quantities:
        return verb.read(verb(system, values, key, **options))

    def long(values: Parameters, key: PRNGKeyArray) -> Quantities:
        members = run(values, key, probing)
        if xp is np and probing["steps"] and np.mean(members.spectrum.status == "unsettled") > 0.5:
            # So few steps may not cover a turn of a stiff orbit. The runs now set their own length.
            probing.update(steps=None, precision=max(probing["precision"], _COARSE))
            return run(values, key, probing)
        return members

    def probe(offsets: Offsets, number: Int[Either, ""]) -> Quantities:
        values = unknowns.named(flat[None] + xp.concatenate([offsets, -offsets]) * scales[None])
        own_key = jax.random.fold_in(key, number)
        if searches:
            return long(values, own_key)
        if base.in_xla or verb.observable is not None:
            return run(values, own_key, glancing)
        closed = base.spectrum.period > 0
        return branch(closed, lambda: long(values, own_key), lambda: run(values, own_key, glancing))

    return probe
