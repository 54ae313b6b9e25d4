"""One step of a state with its tangent vectors, for one lane.

`y` holds the state in row 0 and one tangent vector in each further row.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxinfer.dynamics.solvers import solver_step
from jaxinfer.dynamics.stepping import explicit_step

Field = Callable[[jax.Array, jax.Array], jax.Array]

# Above this many tangents, the library's QR is faster than an unrolled Gram-Schmidt.
UNROLLED_TANGENTS = 12


class Step(NamedTuple):
    y: jax.Array
    error: jax.Array  # Of `y`.
    volume: jax.Array  # The divergence, integrated over the step; zero for a partial spectrum.


def orthonormalise(vectors: jax.Array, singular: bool = False) -> tuple[jax.Array, jax.Array]:
    """Orthonormal rows with the same nested spans, and the inverse of each one's former length.

    If the rows may be `singular`, as after a map, one that vanishes gets a new direction and a
    very small length, and each is projected twice to stay orthogonal.
    """
    faint = float(jnp.finfo(vectors.dtype).tiny) ** 0.4
    if len(vectors) > UNROLLED_TANGENTS:
        q, r = jnp.linalg.qr(vectors.T)
        return q.T, 1 / (jnp.abs(jnp.diagonal(r)) + faint)
    rows: list[jax.Array] = []
    inverses = []
    for i in range(len(vectors)):
        first, vectors = vectors[0], vectors[1:]
        if singular:
            first = first + (faint * generic_frame(i + 1, len(first))[i]).astype(first.dtype)
            for row in rows:
                first = first - jnp.sum(first * row) * row
        inverses.append(jax.lax.rsqrt(jnp.sum(first * first) + (faint**2.4 if singular else 0)))
        rows.append(first * inverses[-1])
        vectors = vectors - jnp.outer(jnp.sum(vectors * rows[-1][None], axis=1), rows[-1])
    return jnp.stack(rows), jnp.stack(inverses)


@functools.lru_cache(maxsize=16)
def generic_frame(k: int, size: int) -> np.ndarray:
    """Orthonormal rows in no special position: axes could lie in an invariant subspace."""
    return np.linalg.qr(np.random.default_rng(0).normal(size=(k, size)).T)[0].T


def push(field: Field, t: jax.Array, y: jax.Array) -> jax.Array:
    """The field at the state, above its Jacobian applied to each tangent."""
    value, linear = jax.linearize(lambda x: field(t, x), y[0])
    return jnp.concatenate([value[None], jax.vmap(linear)(y[1:])])


def flow_step(
    field: Field, t: jax.Array, y: jax.Array, h: jax.Array, step: Any = explicit_step
) -> Step:
    """Integrate the variational equations, and the divergence beside them."""
    full = len(y) > y.shape[1]
    zero = jnp.zeros_like(h)

    def rhs(t: jax.Array, both: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        divergence = jnp.trace(jax.jacfwd(field, 1)(t, both[0][0])) if full else zero
        return push(field, t, both[0]), divergence

    (new, volume), (error, _) = step(rhs, t, (y, zero), h)
    return Step(new, error, volume)


def frame_step(
    field: Field, t: jax.Array, y: jax.Array, h: jax.Array, step: Any
) -> tuple[Step, jax.Array]:
    """Integrate an orthonormal frame and its rates of growth (continuous QR).

    A tangent that shrinks at the stiff rate would force steps as short as that rate. The frame
    turns only as fast as the orbit, so an implicit solver can take long ones. Returns the step,
    whose errors include those of the growth, and the logarithm of each tangent's growth.
    """
    full = len(y) > y.shape[1]

    def rhs(t: jax.Array, both: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        x, frame = both[0][:1], orthonormalise(both[0][1:])[0]
        moved = push(field, t, jnp.concatenate([x, frame]))
        overlap = moved[1:] @ frame.T
        turning = moved[1:] - (jnp.tril(overlap) + jnp.tril(overlap.T, -1)) @ frame
        divergence = jnp.trace(jax.jacfwd(field, 1)(t, x[0])) if full else jnp.zeros_like(h)
        return jnp.concatenate([moved[:1], turning]), jnp.append(jnp.diag(overlap), divergence)

    (new, logs), (error, log_error) = step(rhs, t, (y, jnp.zeros(len(y), y.dtype)), h)
    relative = log_error[:-1] / (1 + jnp.abs(logs[:-1]))
    error = jnp.concatenate([error[:1], error[1:] + relative[:, None] * new[1:]])
    return Step(new, error, logs[-1]), logs[:-1]


def in_units(solver: Any, unit: jax.Array, tolerance: jax.Array) -> Any:
    """A stepper that hands `solver` the first of two arrays divided by `unit`."""

    def step(rhs: Any, t: jax.Array, both: Any, h: jax.Array) -> tuple[Any, Any]:
        def scaled(pair: Any, factor: jax.Array) -> tuple[Any, Any]:
            return pair[0] * factor, pair[1]

        def scaled_rhs(t: jax.Array, pair: Any) -> Any:
            return scaled(rhs(t, scaled(pair, unit)), 1 / unit)

        new, error = solver_step(solver, scaled_rhs, t, scaled(both, 1 / unit), h, tolerance)
        return scaled(new, unit), scaled(error, unit)

    return step


def map_step(field: Field, n: jax.Array, y: jax.Array) -> tuple[Step, jax.Array]:
    """Iterate once. Returns the step, orthonormalised, and the logarithm of each growth."""
    new = push(field, n, y)
    frame, inverses = orthonormalise(new[1:], singular=True)
    volume = jnp.zeros_like(n)
    if len(y) > y.shape[1]:
        jacobian = jax.jacfwd(field, 1)(n, y[0])
        volume = -jnp.sum(jnp.log(orthonormalise(jacobian, singular=True)[1]))
    return Step(jnp.concatenate([new[:1], frame]), jnp.zeros_like(y), volume), -jnp.log(inverses)
