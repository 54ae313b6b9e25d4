"""Derivatives on a cycle, from one backward pass over a closed turn.

The sum of the first j exponents is log |det(W M V)| per period, where M is the turn's Jacobian and
V and W span its leading right and left invariant subspaces. That is stationary in V and W, so they
are held fixed, and a single turn gives the exact derivative however slowly the cycle attracts.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxinfer.dynamics import Map, System
from jaxinfer.dynamics.arrays import Flag, Scalar, Vector
from jaxinfer.dynamics.functions import Observable
from jaxinfer.dynamics.parameters import ParameterVector
from jaxinfer.dynamics.precision import varying_alike
from jaxinfer.integrate.observers.frames import generic_frame, orthonormalise, push
from jaxinfer.integrate.steppers.explicit import ROLLED
from jaxinfer.lyapunov.derivatives.problem import OrbitSlopes
from jaxinfer.orbits.cycles import tolerance
from jaxinfer.orbits.turn import Subspaces, Turn, closing_moves, margin, phase_condition, subspaces

_SAME_MODULUS = 1e-4  # Between the logarithms of multipliers that may share a derivative.
_JUMP = 1e-3  # The least jump that counts, as a share of the size of what jumps.

_Stack = Float[Array, "1+tangents variables"]  # A state above its tangents.


class _Pass(NamedTuple):
    """The derivatives of each total over a turn, and below them of each variable at its end."""

    by_start: Float[Array, "totals+variables 1+tangents variables"]
    by_unknowns: Float[Array, "totals+variables unknowns"]
    by_stretch: Float[Array, "totals+variables"]  # The factor by which the period changes.
    totals: Float[Array, "totals"]


def cycle_slopes(
    system: System,
    observable: Observable | None,
    unknowns: ParameterVector,
    k: int,
    forced: bool,
    turn: Turn,
) -> OrbitSlopes:
    """As `equilibrium_slopes`, for the cycle that has this turn.

    What is totalled over it is the observable, or else the growth of the first j tangents.
    """
    y, flat, discrete = turn.y, unknowns.flatten(system, jnp), isinstance(system, Map)
    if observable is None:
        spaces = subspaces(turn, min(k + 2, y.size))
        frames, (closed, by_last_frame) = spaces.right, _closing(spaces)
    else:
        count = jax.eval_shape(lambda: observable(system, y)).size
        frames = jnp.zeros((len(turn.records), 0, y.size), y.dtype)
        by_last_frame = jnp.zeros((count, 0, y.size), y.dtype)

    def system_at(flat: Array) -> System:
        return system.with_values(unknowns.named(flat))

    def phase(flat: Array) -> Scalar:
        return phase_condition(system_at(flat), forced, turn, y, jnp.ones_like(turn.period))

    step = functools.partial(_step, system_at, observable, turn)
    found, rows = _backwards(step, turn, frames, by_last_frame, flat), len(by_last_frame)
    # The unknowns also move the cycle and change its period, and with those the totals' means.
    residuals = jnp.concatenate([found.by_unknowns[rows:], jax.grad(phase)(flat)[None]])
    moves = closing_moves(system, forced, turn, residuals)
    by_moves = jnp.column_stack([found.by_start[:rows, 0], found.by_stretch[:rows] - found.totals])
    value = found.totals / turn.period
    slope = (found.by_unknowns[:rows] + by_moves @ moves) / turn.period

    error = 30 * float(jnp.finfo(y.dtype).eps) if discrete else tolerance(y.dtype)
    room = margin(system, forced, turn)
    sound = turn.complete & (room > 10 * error**0.5)
    if not discrete:
        sound &= ~_jumps(system, observable, turn)
    if observable is None:
        shares, unshared = _shares(closed, y.dtype)[:k], jnp.diff(value, prepend=0 * value[:1])[:k]
        value, slope = shares @ value, shares @ slope
        # Only a complex pair, or exponents that are equal, may share a derivative.
        at_most_two = jnp.abs(shares).max(1) > 0.4
        sound &= jnp.all(at_most_two | (jnp.abs(unshared - value) * turn.period < _SAME_MODULUS))
    sized = jnp.append(turn.sized, True)  # The last move is that of the period.
    return OrbitSlopes(
        value=value,
        slope=slope,
        state=moves[:-1] * turn.scale[:, None],
        period=moves[-1] * turn.period,
        reach=jnp.max(jnp.where(sized[:, None], jnp.abs(moves), 0), axis=0),
        accuracy=jnp.where(sound, 30 * error / room, jnp.nan),
    )


def _step(
    system_at: Callable[[Array], System],
    observable: Observable | None,
    turn: Turn,
    i: Array,
    stack: _Stack,
    flat: Float[Array, "unknowns"],
    stretch: Scalar,
) -> tuple[_Stack, Float[Array, "totals"]]:
    """The turn's step `i` once more, and what it adds to the totals."""
    system = system_at(flat)
    t, h = turn.start + turn.step(i).since * stretch, turn.step(i).h * stretch

    def seen(y: Vector) -> Array:
        return y[:0] if observable is None else observable(system, y * turn.scale)

    def rates(since: Scalar, both: tuple[_Stack, Array]) -> tuple[_Stack, Array]:
        rule, y, tangents = (
            functools.partial(turn.rule_of(system), t + since),
            both[0][0],
            both[0][1:],
        )
        return jnp.concatenate([rule(y)[None], push(rule, y, tangents)]), seen(y)

    both, discrete = (stack, jnp.zeros_like(seen(stack[0]))), isinstance(system, Map)
    stack, integral = rates(0 * h, both) if discrete else ROLLED(rates, both, h).end
    if observable is not None:
        return stack, integral
    frame, inverse_lengths = orthonormalise(stack[1:], singular=discrete)
    return jnp.concatenate([stack[:1], frame]), jnp.cumsum(-jnp.log(inverse_lengths))


def _backwards(
    step: Callable[[Array, _Stack, Array, Scalar], tuple[_Stack, Array]],
    turn: Turn,
    frames: Float[Array, "steps tangents variables"],
    by_last_frame: Float[Array, "totals tangents variables"],
    flat: Float[Array, "unknowns"],
) -> _Pass:
    """Pull the totals and the end of the turn back through each of its steps."""
    rows, size, dtype = len(by_last_frame), len(turn.scale), turn.scale.dtype
    identity, one = varying_alike((jnp.eye(rows + size, dtype=dtype), jnp.ones((), dtype)), turn)
    by_last_state, by_gains = identity[:, None, rows:], identity[:, :rows]

    def back(number: Array, later: _Pass) -> _Pass:
        i = turn.count - 1 - number
        stack = jnp.concatenate([turn.step(i).y[None], frames[i]])
        (_, gains), pull = jax.vjp(functools.partial(step, i), stack, flat, one)
        by_stack, by_unknowns, by_stretch = jax.vmap(pull)((later.by_start, by_gains))
        return _Pass(
            by_start=by_stack,
            by_unknowns=later.by_unknowns + by_unknowns,
            by_stretch=later.by_stretch + by_stretch,
            totals=later.totals + gains,
        )

    by_last_frame = jnp.pad(by_last_frame, [(0, size), (0, 0), (0, 0)])
    at_end = _Pass(
        by_start=jnp.concatenate([by_last_state, by_last_frame], 1),
        by_unknowns=jnp.zeros((rows + size, flat.size), dtype),
        by_stretch=jnp.zeros(rows + size, dtype),
        totals=jnp.zeros(rows, dtype),
    )
    return jax.lax.fori_loop(0, turn.count, back, varying_alike(at_end, turn))


def _closing(
    spaces: Subspaces,
) -> tuple[Bool[Array, "tangents"], Float[Array, "tangents tangents variables"]]:
    """For each j, whether the first j rows return to their span, and the end's term in the sum.

    That term is the gradient of log |det(W Q)| by the last frame Q.
    """
    first, last, left = spaces.right[0], spaces.last, spaces.left

    def of_leading(mask: Array) -> tuple[Scalar, Array]:
        rows = last * mask[:, None]
        outside = rows - (rows @ first.T * mask[None]) @ first
        overlap = rows @ left.T * mask[None] + jnp.diag(1 - mask)
        return jnp.abs(outside).max(), jnp.linalg.solve(overlap.T, left * mask[:, None])

    outside, terms = jax.vmap(of_leading)(jnp.tri(len(first), dtype=first.dtype))
    closed = outside < 0.3 * tolerance(first.dtype) ** 0.5
    return closed, jnp.where(closed[:, None, None], terms, 0)


def _shares(closed: Bool[Array, "tangents"], dtype: np.dtype) -> Float[Array, "tangents tangents"]:
    """The matrix from cumulative sums to exponents. Those between two closed spans are equal."""
    places = jnp.arange(len(closed))
    upper = jax.lax.cummin(jnp.where(closed, places, len(closed)), reverse=True)
    lower = jnp.append(-1, jax.lax.cummax(jnp.where(closed, places, -1))[:-1])
    signs = (places[None] == upper[:, None]).astype(dtype)
    signs -= (places[None] == lower[:, None]).astype(dtype)
    width = jnp.where(upper < len(closed), (upper - lower).astype(dtype), jnp.nan)
    return signs / width[:, None]


def _jumps(system: System, observable: Observable | None, turn: Turn) -> Flag:
    """Whether what is averaged jumps along a flow. Autodiff misses the shift of such a point.

    It does if it changes far more in some step than its rates at the two ends explain.
    """
    rule, dtype = turn.rule_of(system), turn.scale.dtype
    generic = generic_frame(1, len(turn.scale))[0].astype(dtype)

    def averaged(t: Scalar, y: Vector) -> Array:
        if observable is not None:
            return observable(system, y * turn.scale)
        return jax.jvp(functools.partial(rule, t), (y,), (generic,))[1]

    def with_rate(i: Array) -> tuple[Array, Array]:
        since, _, y, _ = turn.step(i % turn.count)
        t = turn.start + since
        return jax.jvp(averaged, (t, y), (jnp.ones_like(t), rule(t, y)))

    def step(i: Array, largest: Array) -> Array:
        (value, rate), (new, new_rate) = with_rate(i), with_rate(i + 1)
        explained = 3 * turn.step(i).h * jnp.maximum(jnp.abs(rate), jnp.abs(new_rate))
        return jnp.maximum(largest, jnp.stack([jnp.abs(new - value) - explained, jnp.abs(value)]))

    nothing = jnp.zeros((2, *jax.eval_shape(averaged, turn.start, turn.y).shape), dtype)
    jump, size = jax.lax.fori_loop(0, turn.count, step, varying_alike(nothing, turn))
    return jnp.any(jump > _JUMP * size + 100 * tolerance(dtype) * size.max())
