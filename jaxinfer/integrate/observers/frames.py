"""Tangent vectors, as the rows of a matrix: how they move, and how they are kept orthonormal."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

# Above this many tangents, the library's QR is faster than an unrolled Gram-Schmidt.
UNROLLED_TANGENTS = 12


def push(function: Callable[[jax.Array], jax.Array], x: jax.Array, rows: jax.Array) -> jax.Array:
    """The Jacobian of `function` at `x`, applied to each row."""
    return jax.vmap(lambda row: jax.jvp(function, (x,), (row,))[1])(rows)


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
