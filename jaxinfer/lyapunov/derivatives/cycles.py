"""Derivatives on a cycle, from one backward pass over a closed turn.

The sum of the first j exponents is log |det(W M V)| per period, where M is the turn's Jacobian and
V and W span its leading right and left invariant subspaces. That is stationary in V and W, so they
are held fixed, and a single turn gives the exact derivative however slowly the cycle attracts.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinfer.dynamics import Map, System
from jaxinfer.dynamics.functions import Observable
from jaxinfer.dynamics.parameters import ParameterVector
from jaxinfer.integrate.observers.frames import generic_frame, orthonormalise, push
from jaxinfer.integrate.steppers.explicit import ROLLED
from jaxinfer.lyapunov.derivatives.problem import OrbitSlopes
from jaxinfer.orbits.cycles import tolerance
from jaxinfer.orbits.turn import Turn, field_of, follow, monodromy, newton_matrix, phase_condition

_PASSES = 4  # Round the cycle. They separate the directions that rounding hides from `eig`.


def _leading(matrix: Array, count: int) -> Array:
    """Orthonormal rows whose nested spans are the invariant subspaces, by falling growth."""
    values, vectors = jnp.linalg.eig(matrix)
    vectors = vectors[:, jnp.argsort(-jnp.abs(values))]
    # Of a complex pair, this gives the sum and the difference of the two parts.
    return jnp.linalg.qr(vectors.real + vectors.imag)[0].T[:count]


def _frames(turn: Turn, count: int) -> tuple[Array, Array, Array]:
    """The right subspaces before each step and after the last, and the left ones at the start."""

    def moved(rows: Array) -> Array:
        return orthonormalise(rows, singular=True)[0]

    def both_ways(j: Array, carry: Any) -> Any:
        (frames, right, left), i = carry, j % turn.count
        backward = turn.jacobians[turn.count - 1 - i]
        return frames.at[i].set(right), moved(right @ turn.jacobians[i].T), moved(left @ backward)

    matrix = monodromy(turn)
    # Mixed a little, since rounding may have left a vector in a subspace that is not the leading.
    blur = float(jnp.finfo(matrix.dtype).eps) * generic_frame(count, len(matrix))
    right, left = (_leading(m, count) + blur.astype(m.dtype) for m in (matrix, matrix.T))
    frames = jnp.zeros((len(turn.h), *right.shape), right.dtype)
    return jax.lax.fori_loop(0, _PASSES * turn.count, both_ways, (frames, right, left))


def _closing(first: Array, last: Array, left: Array) -> tuple[Array, Array]:
    """For each j, whether the first j rows return to their span, and the end's term in the sum.

    That term is the gradient of log |det(W Q)| by the last frame Q.
    """
    count, dtype = len(first), first.dtype
    inside = jnp.asarray(np.tril(np.ones((count, count))), dtype)

    def one(mask: Array) -> tuple[Array, Array]:
        rows = last * mask[:, None]
        leak = rows - (rows @ first.T * mask[None]) @ first
        overlap = rows @ left.T * mask[None] + jnp.diag(1 - mask)
        return jnp.abs(leak).max(), jnp.linalg.solve(overlap.T, left * mask[:, None])

    leak, term = jax.vmap(one)(inside)
    closed = leak < 0.3 * tolerance(dtype) ** 0.5
    return closed, jnp.where(closed[:, None, None], term, 0)


def _shares(closed: Array, dtype: np.dtype) -> Array:
    """The matrix from cumulative sums to exponents. Those between two closed spans are equal."""
    places = jnp.arange(len(closed))
    upper = jax.lax.cummin(jnp.where(closed, places, len(closed)), reverse=True)
    lower = jnp.append(-1, jax.lax.cummax(jnp.where(closed, places, -1))[:-1])
    signs = (places[None] == upper[:, None]).astype(dtype)
    signs -= (places[None] == lower[:, None]).astype(dtype)
    width = jnp.where(upper < len(closed), (upper - lower).astype(dtype), jnp.nan)
    return signs / width[:, None]


def _jumps(system: System, observable: Observable | None, turn: Turn, start: Array) -> Array:
    """Whether what is averaged jumps along a flow. Autodiff misses the shift of such a point."""
    field, dtype = field_of(system), start.dtype
    generic = turn.unit * generic_frame(1, turn.end.size)[0].astype(dtype)

    def averaged(t: Array, x: Array) -> Array:
        if observable is not None:
            return observable(system, x)
        return jax.jvp(functools.partial(field, t), (x,), (generic,))[1]

    def at(i: Array) -> tuple[Array, Array]:
        t, x = start + turn.since[i % turn.count], turn.x[i % turn.count]
        return jax.jvp(averaged, (t, x), (jnp.ones_like(t), field(t, x)))

    def step(i: Array, carry: Any) -> Any:
        (value, rate), (new, new_rate) = at(i), at(i + 1)
        explained = 3 * turn.h[i] * jnp.maximum(jnp.abs(rate), jnp.abs(new_rate))
        return jnp.maximum(carry, jnp.stack([jnp.abs(new - value) - explained, jnp.abs(value)]))

    nothing = jnp.zeros((2, *jax.eval_shape(averaged, start, turn.end).shape), dtype)
    jump, size = jax.lax.fori_loop(0, turn.count, step, nothing)
    return jnp.any(jump > 1e-3 * size + tolerance(dtype) * 100 * size.max())


def _nothing(system: System, x: Array) -> Array:
    return x[:0]


def cycle_slopes(
    system: System,
    observable: Observable | None,
    unknowns: ParameterVector,
    k: int,
    forced: bool,
    anchor: tuple[Array, Array, Array],
) -> OrbitSlopes:
    """As `equilibrium_slopes`, for the cycle that has this time, state and period."""
    turn = follow(system, observable, *anchor)
    sound = turn.complete
    (start, x, period), flat = anchor, unknowns.flatten(system, jnp)
    size, dtype, discrete = x.size, x.dtype, isinstance(system, Map)
    turn = turn._replace(count=jnp.maximum(turn.count, 1))
    if observable is None:
        frames, last, left = _frames(turn, min(k + 2, size))
        closed, terms = _closing(frames[0], last, left)
    else:
        frames = jnp.zeros((len(turn.h), 0, size), dtype)
        terms = jnp.zeros((jax.eval_shape(lambda: observable(system, x)).size, 0, size), dtype)

    def advance(y: Array, flat: Array, length: Array, i: Array) -> tuple[Array, Array]:
        changed, stretch = system.with_values(unknowns.named(flat)), length / period
        t, h = start + turn.since[i] * stretch, turn.h[i] * stretch
        field, seen = field_of(changed), functools.partial(observable or _nothing, changed)

        def rates(since: Array, both: Any) -> tuple[Array, Array]:
            rule, y = functools.partial(field, t + since), both[0]
            return jnp.concatenate([rule(y[0])[None], push(rule, y[0], y[1:])]), seen(y[0])

        both = y, jnp.zeros_like(seen(y[0]))
        y, integral = rates(0 * h, both) if discrete else ROLLED(rates, both, h).end
        if observable is not None:
            return y, integral
        frame, inverses = orthonormalise(y[1:], singular=discrete)
        return jnp.concatenate([y[:1], frame]), jnp.cumsum(-jnp.log(inverses))

    # The pass carries a row for each total over the turn, and one for each variable at its end.
    rows, identity = len(terms), jnp.eye(len(terms) + size, dtype=dtype)
    ends = jnp.concatenate(
        [identity[:, None, rows:], jnp.pad(terms, [(0, size), (0, 0), (0, 0)])], 1
    )

    def back(j: Array, carry: Any) -> Any:
        i = turn.count - 1 - j
        y = jnp.concatenate([turn.x[i][None], frames[i]])
        (_, gain), pull = jax.vjp(functools.partial(advance, i=i), y, flat, period)
        by_y, *others = jax.vmap(pull)((carry[0], identity[:, :rows]))
        return by_y, *(a + b for a, b in zip(carry[1:], (*others, gain), strict=True))

    sums = (jnp.zeros(shape, dtype) for shape in [(len(ends), flat.size), len(ends), rows])
    by_y, by_flat, by_period, totals = jax.lax.fori_loop(0, turn.count, back, (ends, *sums))

    def phase(flat: Array) -> Array:
        changed = system.with_values(unknowns.named(flat))
        return phase_condition(changed, forced, x, period, anchor)

    matrix = newton_matrix(system, forced, turn, anchor)
    moves = -jnp.linalg.solve(
        matrix, jnp.concatenate([by_flat[rows:], jax.grad(phase)(flat)[None]])
    )
    by_anchor = jnp.column_stack([by_y[:rows, 0], by_period[:rows] - totals / period])
    value, slope = totals / period, (by_flat[:rows] + by_anchor @ moves) / period
    if observable is None:
        shares = _shares(closed, dtype)[:k]
        own = jnp.diff(value, prepend=jnp.zeros(1, dtype))
        value, slope = shares @ value, shares @ slope
        # Only a complex pair may share a derivative, and its span closes after two rows.
        paired = jnp.all(
            (jnp.abs(shares).max(1) > 0.4) | (jnp.abs(own[:k] - value) * period < 1e-4)
        )
        sound &= paired

    # A multiplier near 1, but for that along an autonomous flow, magnifies every error.
    gaps = jnp.sort(jnp.abs(jnp.linalg.eigvals(matrix[:-1, :-1])))
    gap = jnp.minimum(gaps[0 if discrete or forced else min(1, size - 1)], 1)
    error = 30 * float(jnp.finfo(dtype).eps) if discrete else tolerance(dtype)
    accuracy = 30 * error / gap
    sound &= discrete or ~_jumps(system, observable, turn, start)
    sound &= gap > 10 * error**0.5
    sizes = jnp.append(jnp.where(turn.unit > 0, turn.unit, jnp.inf), period)
    return OrbitSlopes(
        value=value,
        slope=slope,
        state=moves[:-1],
        period=moves[-1],
        reach=jnp.max(jnp.abs(moves) / sizes[:, None], axis=0),
        accuracy=jnp.where(sound, accuracy, jnp.nan),
    )
