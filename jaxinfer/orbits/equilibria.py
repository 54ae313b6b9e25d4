"""The equilibrium that an orbit is going to, by Newton's method, and its eigenvalues.

Angles that turn steadily together, as in a locked network, are an equilibrium in a turning frame.
"""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxinfer.dynamics import System
from jaxinfer.integrate.angles import common_period, wrapped
from jaxinfer.integrate.driver import Call
from jaxinfer.integrate.masking import namespace, repeat, update
from jaxinfer.integrate.observers.base import Lane, Observer
from jaxinfer.integrate.program import Program
from jaxinfer.integrate.randomness import uneven
from jaxinfer.integrate.steppers.curve import Curve
from jaxinfer.orbits.batch import Certificate, Orbits, can_run, program_of, run
from jaxinfer.orbits.eigenvalues import growth_rates
from jaxinfer.orbits.newton import first_axis, newton_step

MOST_VARIABLES = 1024
_PHASES = np.array([0.146, 0.382, 0.618, 0.854])  # Where a steady turning is checked.


@dataclass(frozen=True)
class _Slopes(Observer):
    """Records the rule, and the rows of its Jacobian."""

    def record(self, lane: Lane) -> jax.Array:
        jacobian = jax.jacfwd(functools.partial(lane.field, 0))(lane["x"])
        return jnp.concatenate([lane.field(0, lane["x"]), jacobian.ravel()])


@dataclass(frozen=True)
class Still:
    """A `Method` for a run that takes no step, which leaves nothing to compile."""

    implicit = False

    def __call__(self, rhs: Any, y: Any, *_: Any) -> Curve:
        return Curve.straight(y, y)


class _Search(NamedTuple):
    """Lengths and matrices are in units of the orbits' `scale`."""

    orbits: Orbits  # Their states are the guesses.
    zeros: Any  # Which variables were exactly zero before the search.
    jacobian: Any
    drift: Any  # The motion that no step removes.
    distance: Any  # The length of the first step, and that of the last.
    step: Any
    going: Any
    found: Certificate
    seen: tuple[Any, Any]
    active: Any


def _program(call: Call) -> Program:
    return program_of(call, _Slopes(), method=Still())


def can_linearise(call: Call) -> bool:
    return call.program.model.size <= MOST_VARIABLES and can_run(call, _program(call))


def can_rest(call: Call) -> bool:
    """Whether this kind of system has equilibria that can be certified."""
    return not call.program.model.forced and can_linearise(call)


def equilibria(call: Call, orbits: Orbits, growth: Any, error: Any) -> Certificate:
    """Newton's method from each orbit's state. The root counts if the orbit is going there.

    That holds if the orbit has arrived, or if the root attracts, lies close, and has the leading
    exponent that was measured: `growth`, with this `error`. A root that repels counts only where
    the orbit began on it, or on an invariant plane within which it attracts.
    """
    xp, size = namespace(orbits.t), len(orbits.x)
    orbits = orbits.in_own_ranges(call.program.method.implicit)
    endless, nothing = (
        xp.full_like(orbits.t, xp.inf),
        Certificate.of_nothing(orbits, len(orbits.tangents)),
    )
    jacobian = xp.zeros((size, *orbits.x.shape), orbits.x.dtype)
    search = _Search(
        *(orbits, orbits.x == 0, jacobian, 0 * orbits.x, endless, endless, orbits.active, nothing),
        *((growth, error), orbits.active),
    )
    search = repeat(search, lambda search: search.going, functools.partial(_improve, call))
    converged = orbits.active & (search.step <= _arrival(orbits))
    return update(search, converged, functools.partial(_judge, call)).found


def _eps(orbits: Orbits) -> float:
    return float(np.finfo(orbits.x.dtype).eps)


def _rounding(orbits: Orbits) -> Any:
    return 100 * _eps(orbits) * (orbits.extent + orbits.length(orbits.x))


def _arrival(orbits: Orbits) -> Any:
    """The distance from a root at which an orbit has arrived."""
    return _eps(orbits) ** 0.45 * orbits.extent + _rounding(orbits)


def _linearised(call: Call, orbits: Orbits, x: Any) -> tuple[Any, Any]:
    """The velocity, or a map's move, and the Jacobian at each of a member's states `x`."""
    xp, size = namespace(x), len(x)
    table = run(call, _program(call), orbits, {"x": x, "cap": 1, "h": 1}, np.zeros(1))[1][0]
    scale, velocity = xp.repeat(orbits.scale, x.shape[-1] // len(orbits.t), -1), table[:size]
    if call.program.model.discrete:
        velocity = wrapped(velocity - x, orbits.circle)
    return velocity / scale, table[size:].reshape(size, size, -1) * scale[None] / scale[:, None]


def felt_scale(call: Call, orbits: Orbits, rate: Any) -> Any:
    """The orbits' `scale`, lowered for `pinned` variables until none drives another above `rate`.

    Such a variable has no size of its own, but tangents point along it.
    """
    xp, ones = namespace(rate), namespace(rate).ones_like(orbits.scale)
    others = 1 - np.eye(len(ones), dtype=ones.dtype)[..., None]
    drives, share = abs(_linearised(call, orbits, orbits.x)[1]) * others, ones
    for _ in range(min(len(ones), 8)):
        most = xp.where(drives > 0, rate[None, None] * share[:, None] / drives, 1).min(0)
        share = xp.where(orbits.pinned & (most > 0) & (most < 1e-3 * share), most, share)
    return orbits.scale * share


def linear_totals(call: Call, orbits: Orbits) -> Any:
    """How many weighted sums of the variables never change. Any step keeps them exactly."""
    xp, (size, count) = namespace(orbits.t), orbits.x.shape
    shares = (0.5 + 0.4 * uneven(3 * size)).reshape(size, 1, 3)
    x = orbits.low[..., None] + (orbits.high - orbits.low)[..., None] * shares.astype(
        orbits.x.dtype
    )
    velocity, jacobian = _linearised(call, orbits, x.reshape(size, -1))
    rows = xp.concatenate([jacobian, velocity[:, None]], 1).reshape(size, size + 1, count, 3)
    rows = first_axis(xp.moveaxis(rows, 2, -1).reshape(size, -1, count))
    rows = rows / (abs(rows).max(-1)[..., None] + float(np.finfo(rows.dtype).tiny))
    return (xp.linalg.svd(rows, compute_uv=False) < 100 * size * _eps(orbits)).sum(-1)


def jacobians(call: Call, orbits: Orbits) -> Any:
    """Those of the rule at the orbits' states, in the variables' own units, the members first."""
    unscaled = orbits._replace(scale=namespace(orbits.x).ones_like(orbits.x))
    return first_axis(_linearised(call, unscaled, orbits.x)[1])


def _improve(call: Call, search: _Search) -> _Search:
    orbits, xp = search.orbits._replace(active=search.active), namespace(search.step)
    velocity, jacobian = _linearised(call, orbits, orbits.x)
    matrix = np.eye(len(velocity), dtype=velocity.dtype)[..., None] * float(
        call.program.model.discrete
    )
    neutral = _eps(orbits) ** 0.65 * xp.maximum(abs(jacobian), matrix).max((0, 1))
    neutral += float(np.finfo(neutral.dtype).tiny) ** 0.8
    change, drift = newton_step(matrix - jacobian, velocity, neutral)
    step = xp.where(xp.isfinite(jacobian).all((0, 1)), abs(change).max(0), xp.nan)
    # Near a root, each step is a small part of the last.
    going = (step > _rounding(orbits)) & (step < xp.minimum(search.step / 4, orbits.extent))
    return search._replace(
        orbits=search.orbits._replace(x=orbits.x + xp.where(going[None], change * orbits.scale, 0)),
        jacobian=jacobian,
        drift=drift,
        distance=xp.where(xp.isinf(search.distance), step, search.distance),
        step=step,
        going=going,
    )


def _judge(call: Call, search: _Search) -> _Search:
    orbits, xp, discrete = search.orbits, namespace(search.step), call.program.model.discrete
    (growth, error), k, jacobian = search.seen, len(orbits.tangents), search.jacobian
    # How much the Jacobian differs between states that count as the same root.
    generic = uneven(len(jacobian)).astype(jacobian.dtype)[:, None]
    inward = (
        xp.where(orbits.high > -orbits.low, orbits.scale, -orbits.scale) * _arrival(orbits)[None]
    )
    doubt = abs(_linearised(call, orbits, orbits.x + abs(generic) * inward)[1] - jacobian)
    rates, blur = growth_rates(jacobian, doubt, discrete, search.active)
    beyond = orbits.one_sided & (orbits.x / inward < 0) & (orbits.x / inward > -1)  # By rounding.
    x = xp.where(orbits.pinned | beyond, 0, orbits.x)

    def attracts_without(zeros: Any) -> Any:
        chosen = search.active & zeros.any(0) & (rates[0] > 0)
        rest = xp.where(zeros[None] | zeros[:, None], 0, jacobian)
        return xp.where(chosen, growth_rates(rest, doubt, discrete, chosen)[0][0], rates[0]) <= 0

    arrived = search.distance <= _arrival(orbits)
    nearing = (abs(growth - rates[0]) + 2 * error < -rates[0] / 2) & (
        search.distance < orbits.extent / 10
    )
    # A map has no grain, so the rounding of its terms is added here.
    grain = 100 * _eps(orbits) * float(discrete) * (abs(jacobian * (x / orbits.scale)[None])).sum(1)
    offset = abs(wrapped(orbits.x0 - orbits.x, orbits.circle)) / orbits.scale
    began = (offset <= _rounding(orbits)[None] + grain).all(0)
    reached = began | nearing | (arrived & attracts_without(orbits.pinned))
    # A slow variable is not at rest merely because the rounding of a fast one is larger.
    terms = abs(jacobian).sum(1) + float(discrete)
    allowed = xp.minimum((terms.max(0) * _rounding(orbits))[None], terms * _arrival(orbits)[None])
    moving = abs(search.drift) > allowed + 100 * _eps(orbits) * abs(search.drift).max(0)[None]
    found = search.found._replace(
        holds=reached & ~moving.any(0),
        stranded=arrived & ~reached & ~moving.any(0) & attracts_without(search.zeros),
        x=x,
        exponents=rates[:k],
        stderr=blur[:k],
    )
    search = search._replace(
        found=found._replace(neutral=xp.where(began, 0, (rates == 0).sum(0, np.int32)))
    )
    if call.program.model.discrete or not call.program.model.angular:
        return search
    turning = reached & moving.any(0) & (~moving | (orbits.circle > 0)).all(0) & search.active
    search = search._replace(drift=xp.where(moving, search.drift, 0))
    return update(search, turning, functools.partial(_judge_turning, call))


def _judge_turning(call: Call, search: _Search) -> _Search:
    """The angles must return together, and the rule must be the same all along their way."""
    orbits, xp = search.orbits._replace(active=search.active), namespace(search.step)
    velocity, blur = search.drift * orbits.scale, _eps(orbits) ** 0.5
    period = common_period(xp.where(orbits.circle > 0, abs(velocity) / orbits.circle, 0), blur)
    way = (velocity * period[None])[..., None] * _PHASES.astype(period.dtype)[None, None]
    later = _linearised(call, orbits, (orbits.x[..., None] + way).reshape(len(way), -1))
    steady, norm = period < xp.inf, abs(search.jacobian).max((0, 1)) + abs(search.drift).max(0)
    for now, then in zip((search.drift, search.jacobian), later, strict=True):
        change = abs(then.reshape(*now.shape, -1) - now[..., None]).max(-1)
        steady &= change.reshape(-1, len(period)).max(0) <= 10 * blur * norm
    # A symmetry is no family to drift along: all its members are this one orbit.
    neutral = (search.found.exponents == 0).sum(0, np.int32) - 1
    return search._replace(
        found=search.found._replace(holds=steady, period=period, neutral=neutral)
    )


def linearised(system: System, root: jax.Array) -> tuple[jax.Array, jax.Array]:
    """A certified equilibrium of a flow and the Jacobian there, as functions of the parameters."""
    t, root = jnp.zeros((), root.dtype), jax.lax.stop_gradient(root)
    jacobian = jax.lax.stop_gradient(jax.jacfwd(system.rule, 1)(t, root))
    x = root - jnp.linalg.solve(jacobian, system.rule(t, root))  # It has the root's own derivative.
    return x, jax.jacfwd(system.rule, 1)(t, x)
