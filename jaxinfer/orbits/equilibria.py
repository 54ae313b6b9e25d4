"""The equilibrium that an orbit is going to, by Newton's method, and its eigenvalues.

Angles that turn steadily together, as in a locked network, are an equilibrium in a turning frame.
All lengths and matrices are in units of the orbits' `scale`.
"""

import functools
from typing import NamedTuple

import numpy as np

from jaxinfer.integrate.angles import common_period, wrapped
from jaxinfer.integrate.driver import Call
from jaxinfer.integrate.masking import namespace, repeat, update
from jaxinfer.integrate.randomness import uneven
from jaxinfer.numerics import newton
from jaxinfer.orbits.batch import (
    Certificate,
    Flags,
    Matrices,
    Numbers,
    Orbits,
    States,
    VariableFlags,
)
from jaxinfer.orbits.eigenvalues import growth_rates, rounding_of
from jaxinfer.orbits.linearisation import can_linearise, linearised

_ROUNDINGS = 100  # A result may be off by so many times the rounding of its terms.
_SHRINKING = 0.25  # Near a root, each of Newton's steps is at most this share of the last.
_CLOSE = 0.1  # The farthest root that an orbit may be nearing, as a share of its extent.
_PHASES = np.array([0.146, 0.382, 0.618, 0.854])  # Where a steady turning is checked.


class _Search(NamedTuple):
    orbits: Orbits  # Their states are the guesses.
    zeros: VariableFlags  # Which variables were exactly zero before the search.
    growth: Numbers  # The leading exponent that the run showed, and its error.
    error: Numbers
    jacobian: Matrices
    drift: States  # The motion that no step removes.
    first_step: Numbers  # The lengths of Newton's steps.
    last_step: Numbers
    going: Flags
    found: Certificate
    active: Flags


def can_rest(call: Call) -> bool:
    """Whether this kind of system has equilibria that can be certified."""
    return not call.program.model.forced and can_linearise(call)


def equilibria(call: Call, orbits: Orbits, growth: Numbers, error: Numbers) -> Certificate:
    """Newton's method from each orbit's state. The root counts if the orbit is going there.

    That holds if the orbit has arrived, or if the root attracts, lies close, and has the leading
    exponent that was measured: `growth`, with this `error`. A root that repels counts only where
    the orbit began on it, or on an invariant plane within which it attracts.
    """
    xp, orbits = namespace(orbits.t), orbits.in_own_ranges(call.program.method.implicit)
    search = _Search(
        orbits=orbits,
        zeros=orbits.x == 0,
        growth=growth,
        error=error,
        jacobian=xp.zeros((len(orbits.x), *orbits.x.shape), orbits.x.dtype),
        drift=xp.zeros_like(orbits.x),
        first_step=xp.full_like(orbits.t, xp.inf),
        last_step=xp.full_like(orbits.t, xp.inf),
        going=orbits.active,
        found=Certificate.of_nothing(orbits),
        active=orbits.active,
    )
    search = repeat(search, lambda search: search.going, functools.partial(_improve, call))
    converged = orbits.active & _rule(orbits).accepts(search.last_step)
    return update(search, converged, functools.partial(_judge, call)).found


def _rounding(orbits: Orbits) -> Numbers:
    return _ROUNDINGS * orbits.eps * (orbits.extent + orbits.length(orbits.x))


def _arrival(orbits: Orbits) -> Numbers:
    """The distance from a root at which an orbit has arrived: about half of the digits."""
    return orbits.eps**0.45 * orbits.extent + _rounding(orbits)


def _rule(orbits: Orbits) -> newton.Rule:
    return newton.Rule(_rounding(orbits), _arrival(orbits), far=_SHRINKING, near=_SHRINKING)


def _improve(call: Call, search: _Search) -> _Search:
    """One step of Newton's method. The last is not taken, so the Jacobian is that at the root."""
    orbits, xp = search.orbits._replace(active=search.active), namespace(search.drift)
    velocity, jacobian = linearised(call, orbits, orbits.x)
    # A map's move has the Jacobian J − 1.
    one = np.eye(len(velocity), dtype=velocity.dtype)[..., None] * call.program.model.discrete
    neutral = rounding_of(xp.maximum(abs(jacobian), one)).max((0, 1))
    neutral += float(np.finfo(neutral.dtype).tiny) ** 0.8
    step, drift = newton.step_beside_neutral(one - jacobian, velocity, neutral)
    length = xp.where(xp.isfinite(jacobian).all((0, 1)), abs(step).max(0), xp.nan)
    going = _rule(orbits).goes_on(length, search.last_step) & (length < orbits.extent)
    return search._replace(
        orbits=search.orbits._replace(x=orbits.x + xp.where(going[None], step * orbits.scale, 0)),
        jacobian=jacobian,
        drift=drift,
        first_step=xp.where(xp.isinf(search.first_step), length, search.first_step),
        last_step=length,
        going=going,
    )


def _judge(call: Call, search: _Search) -> _Search:
    """Whether each orbit reaches the root that was found, and rests there."""
    orbits, jacobian, model = search.orbits, search.jacobian, call.program.model
    xp, k = namespace(jacobian), len(orbits.tangents)
    # A move that leaves the orbit at its root, to the side of zero where each variable has been.
    inward = xp.where(orbits.high > -orbits.low, orbits.scale, -orbits.scale)
    inward *= _arrival(orbits)[None]
    nudge = inward * abs(uneven(len(jacobian))).astype(jacobian.dtype)[:, None]
    doubt = abs(linearised(call, orbits, orbits.x + nudge)[1] - jacobian)
    rates, errors = growth_rates(jacobian, doubt, model.discrete, search.active)
    overshot = orbits.one_sided & (orbits.x / inward < 0) & (orbits.x / inward > -1)
    root = xp.where(orbits.pinned | overshot, 0, orbits.x)

    def attracts_without(zeros: VariableFlags) -> Flags:
        """Whether the root attracts within the plane on which these variables are zero."""
        chosen = search.active & zeros.any(0) & (rates[0] > 0)
        within = xp.where(zeros[None] | zeros[:, None], 0, jacobian)
        leading = growth_rates(within, doubt, model.discrete, chosen)[0][0]
        return xp.where(chosen, leading, rates[0]) <= 0

    began = _began_on(root, search, model.discrete)
    arrived = search.first_step <= _arrival(orbits)
    as_measured = abs(search.growth - rates[0]) + 2 * search.error < -rates[0] / 2
    nearing = as_measured & (search.first_step < _CLOSE * orbits.extent)
    reached = began | nearing | (arrived & attracts_without(orbits.pinned))
    moving = _moving(search, model.discrete)
    found = search.found._replace(
        holds=reached & ~moving.any(0),
        stranded=arrived & ~reached & ~moving.any(0) & attracts_without(search.zeros),
        x=root,
        exponents=rates[:k],
        stderr=errors[:k],
        neutral=xp.where(began, 0, (rates == 0).sum(0, np.int32)),
    )
    search = search._replace(found=found, drift=xp.where(moving, search.drift, 0))
    if model.discrete or not model.angular:
        return search
    only_angles_move = moving.any(0) & (~moving | (orbits.circle > 0)).all(0)
    turning = search.active & reached & only_angles_move
    return update(search, turning, functools.partial(_judge_turning, call))


def _began_on(root: States, search: _Search, discrete: bool) -> Flags:
    """Whether `x0` is the root, up to rounding."""
    orbits = search.orbits
    allowed = _rounding(orbits)[None]
    if discrete:  # The `grain` of a flow's orbit covers the rounding of its terms. A map has none.
        terms = abs(search.jacobian * (root / orbits.scale)[None]).sum(1)
        allowed = allowed + _ROUNDINGS * orbits.eps * terms
    return (abs(wrapped(orbits.x0 - orbits.x, orbits.circle)) / orbits.scale <= allowed).all(0)


def _moving(search: _Search, discrete: bool) -> VariableFlags:
    """Which variables drift by more than rounding explains.

    A slow variable is not at rest merely because the rounding of a fast one is larger.
    """
    orbits, xp, drift = search.orbits, namespace(search.drift), abs(search.drift)
    terms = abs(search.jacobian).sum(1) + float(discrete)
    allowed = xp.minimum((terms.max(0) * _rounding(orbits))[None], terms * _arrival(orbits)[None])
    return drift > allowed + _ROUNDINGS * orbits.eps * drift.max(0)[None]


def _judge_turning(call: Call, search: _Search) -> _Search:
    """The angles must return together, and the rule must be the same all along their way."""
    orbits, xp = search.orbits._replace(active=search.active), namespace(search.drift)
    velocity, tolerance = search.drift * orbits.scale, orbits.eps**0.5
    frequencies = xp.where(orbits.circle > 0, abs(velocity) / orbits.circle, 0)
    period = common_period(frequencies, tolerance)
    way = (velocity * period[None])[..., None] * _PHASES.astype(period.dtype)[None, None]
    later = linearised(call, orbits, (orbits.x[..., None] + way).reshape(len(way), -1))
    steady, size = period < xp.inf, abs(search.jacobian).max((0, 1)) + abs(search.drift).max(0)
    for now, then in zip((search.drift, search.jacobian), later, strict=True):
        change = abs(then.reshape(*now.shape, -1) - now[..., None]).max(-1)
        steady &= change.reshape(-1, len(period)).max(0) <= 10 * tolerance * size
    # One zero exponent is that of the turning itself, which leads to no other orbit.
    neutral = (search.found.exponents == 0).sum(0, np.int32) - 1
    found = search.found._replace(holds=steady, period=period, neutral=neutral)
    return search._replace(found=found)
