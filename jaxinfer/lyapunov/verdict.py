"""The regime, period and dimension of each member, from its exponents and its orbit."""

import functools
from typing import Any, NamedTuple

import numpy as np

from jaxinfer.integrate.masking import namespace, update
from jaxinfer.integrate.observers import returns
from jaxinfer.integrate.program import GROUP
from jaxinfer.lyapunov.codes import Regime, Status
from jaxinfer.lyapunov.job import Job, Members
from jaxinfer.lyapunov.pilot import TURNS
from jaxinfer.lyapunov.result import Spectrum

SIGNIFICANT = 4.0  # Standard errors by which an exponent must differ from zero.
LONGEST_CYCLE = 4096  # Of a map.
_SETTLING_STEPS = 1 << 18
_DECAYS = 30.0  # Decay times for which an orbit settles before its period is sought.


class _Search(NamedTuple):
    """For a period: after the time `first`, for the time `span`."""

    members: Members
    first: Any
    span: Any
    period: Any
    active: Any


def conclude(job: Job, members: Members) -> Spectrum:
    """The results, with a leading axis of members."""
    xp, model = namespace(members.t), job.model
    order = xp.argsort(-members.exponents, axis=0)
    exponents, stderr = (
        xp.take_along_axis(a, order, 0) for a in (members.exponents, members.stderr)
    )
    ok = members.status == Status.code("ok")
    known = ok | (members.status == Status.code("unsettled"))
    autonomous = model.autonomous_flow

    signs = xp.where(abs(exponents) > SIGNIFICANT * stderr, xp.sign(exponents), 0)
    fixed = members.resting | (autonomous & (signs[0] < 0) & members.slowing)
    if autonomous:
        # A moving orbit has one zero exponent, along itself. If the spectrum reaches it, it is the
        # one least distinct from zero.
        nearest = xp.argmin(abs(exponents) / stderr, axis=0)
        reaches = ~fixed & ((signs[-1] <= 0) | job.holds_zero)
        along = (xp.arange(job.k)[:, None] == nearest[None]) & reaches[None]
        signs = xp.where(along, 0, signs)
    positive, zeros = (signs > 0).sum(0), (signs == 0).sum(0)
    if model.noisy and not model.discrete:  # Noise shifts the exponent along the orbit off zero.
        shifted = xp.take_along_axis(signs, xp.argmin(abs(exponents), axis=0)[None], 0)[0] > 0
        positive = xp.where(shifted & (positive > 1), positive - 1, positive)
    regular = ok & ~fixed & (positive == 0) & (not model.noisy)  # Noise leaves no cycle closed.
    blur = xp.where(signs == 0, stderr, 0).max(0) / members.frequency
    shrinking = xp.where(signs == 0, exponents, 0).sum(0) * members.length < -0.5
    sharp = (blur < 0.001) & ~shrinking  # Otherwise weak chaos or slow decay passes for a torus.

    decay = xp.where(signs < 0, -exponents, xp.inf).min(0)
    # The averaging has already brought a flow as close to its cycle as its coarser steps allow.
    spent = 0 if model.discrete else xp.minimum(decay * members.length, 2 / 3 * _DECAYS)
    settle = xp.maximum((_DECAYS - spent) / decay, members.unit)
    settle = xp.where(decay < xp.inf, settle, 4 * members.unit)
    longest = xp.maximum(_SETTLING_STEPS * job.patience / members.rate, 4 * members.unit)
    search = 16 * members.unit
    if model.discrete:  # Without contraction, a long search would find a chance return.
        search = xp.where(zeros == 0, LONGEST_CYCLE, 64)
    search = _Search(
        members,
        xp.minimum(settle, longest),
        search.astype(settle.dtype),
        xp.zeros_like(settle),
        members.active,
    )
    period = update(search, regular, functools.partial(_find_period, job)).period
    closed = period > 0
    if model.discrete:
        fixed = fixed | (period == 1)
        # An orbit that still alternates about a cycle would show twice its period.
        periodic = closed & (settle <= longest + members.time)
        torus = ~closed & sharp & ((zeros > 0) | model.forced)
    elif model.forced:
        periodic, torus = closed, ~closed & sharp
    else:
        # On a slow spiral into a point, the first exponent is a third of the second or more.
        alone = (zeros == 1) & (signs[-1] < 0) & (abs(exponents[0]) < 0.15 * decay)
        periodic = closed | ((blur < 0.01) & alone)
        torus = ~closed & sharp & (zeros > 1)

    regime = xp.full_like(members.status, Regime.code("undecided"))
    for name, holds in [
        ("quasiperiodic", regular & torus),
        ("periodic", regular & periodic),
        ("chaotic", positive == 1),
        ("hyperchaotic", positive > 1),
        ("fixed point", fixed),
    ]:
        regime = xp.where(ok & holds, Regime.code(name), regime)
    cycle = regime == Regime.code("periodic")
    dimension, error = kaplan_yorke(xp.where(signs == 0, 0, exponents), stderr, model.size)
    exact = ok & (fixed | cycle)
    dimension = xp.where(exact, (cycle & autonomous).astype(dimension.dtype), dimension)
    return Spectrum(
        exponents=xp.where(known[None], exponents, xp.nan).T,
        stderr=xp.where(known[None], stderr, xp.nan).T,
        dimension=xp.where(ok, dimension, xp.nan),
        dimension_stderr=xp.where(exact, 0, xp.where(ok, error, xp.nan)),
        period=xp.where(cycle & closed, period, xp.nan),
        time=xp.where(known, members.time, xp.nan),
        state=xp.where(known[None], members.x, xp.nan).T,
        clock=members.t * float(model.forced),
        time_scale=xp.where(known, members.unit / (64 if model.discrete else TURNS), xp.nan),
        regime=Regime(regime.astype(np.int8)),
        status=Status(members.status.astype(np.int8)),
        engine="",
    )


def _find_period(job: Job, search: _Search) -> _Search:
    members, xp = search.members._replace(active=search.active), namespace(search.span)
    given = {name: getattr(members, name) for name in ("x", "t", "h", "size")} | {
        "first": search.first,
        "span": search.span,
        "cap": 4096 + 64 * members.rate * (search.first + search.span),
        "tolerance": xp.full_like(members.t, returns.accuracy(job.model)[0]),
        # A variable may dive below any tolerance and come back. Only the tangents' steps follow it.
        "longest": xp.minimum(search.span / GROUP, 1 / members.rate),
    }
    return search._replace(
        period=job.run(returns.Returns(), members, given, returns.MARKS)[1][2, 0]
    )


def kaplan_yorke(exponents: Any, stderr: Any, size: int) -> tuple[Any, Any]:
    """The Kaplan-Yorke dimension and its error, from leading exponents along the first axis.

    It is NaN if a partial spectrum ends before its sum turns negative.
    """
    xp, k = namespace(exponents), len(exponents)
    inside = xp.cumsum(exponents, axis=0) >= 0
    count = inside.sum(0)
    following = xp.minimum(count, k - 1)[None]
    last, last_error = (xp.take_along_axis(a, following, 0)[0] for a in (exponents, stderr))
    fraction = xp.where(inside, exponents, 0).sum(0) / abs(last)
    variance = xp.where(inside & (exponents != 0), stderr**2, 0).sum(0)
    error = xp.sqrt(variance + (fraction * last_error) ** 2) / abs(last)
    whole = xp.full_like(fraction, 1 if k == size else xp.nan)
    dimension = xp.where(count < k, count.astype(fraction.dtype) + fraction, size * whole)
    return dimension, xp.where(count < k, error, 0 * whole)
