"""Randomly composed fields, which between them use every operation that a kernel supports."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import special

import jaxinfer as ji

# Each maps two vectors of three moderate numbers, and the parameters, to another.
PIECES = [
    lambda a, b, p: jnp.sin(a) * jnp.cos(b),
    lambda a, b, p: jnp.tan(jnp.tanh(a)) - jnp.arctan(b),
    lambda a, b, p: jnp.arcsin(jnp.tanh(a) / 2) + jnp.arccos(jnp.sin(b) / 2),
    lambda a, b, p: jnp.sinh(a / 4) / jnp.cosh(b),
    lambda a, b, p: jnp.arcsinh(a) + jnp.arccosh(2 + b**2) * jnp.arctanh(jnp.sin(a) / 2),
    lambda a, b, p: jnp.exp(-(a**2)) + jnp.exp2(-jnp.square(b)) + jnp.expm1(-jnp.abs(a + 9)),
    lambda a, b, p: jnp.log(1 + a**2) - jnp.log2(2 + b**4) + jnp.log1p(a**2),
    lambda a, b, p: special.erf(a) * special.erfc(b),
    lambda a, b, p: jnp.sqrt(1 + a**2) * jnp.cbrt(2 + b**2) * jax.lax.rsqrt(3 + a**2),
    lambda a, b, p: (1 + a**2) ** p["power"] + (2 + b**2) ** -3,
    lambda a, b, p: jnp.arctan2(a, 2 + b**2) + jnp.hypot(a, 1.0),
    lambda a, b, p: jax.nn.sigmoid(a) + jax.nn.softplus(b) - jax.nn.gelu(a),
    lambda a, b, p: jax.nn.softmax(a) * jax.nn.relu(b + 9) / 9,
    lambda a, b, p: jnp.where((a > 9) | ~(b < 9), a, b) + jnp.sign(a + 9) * a,
    lambda a, b, p: jnp.maximum(a, b - 9) + jnp.minimum(b, a + 9) * jnp.clip(a, -9, 9),
    lambda a, b, p: (a / 99 + 7.5) % 5 + jnp.floor(a / 99 + 1.5) * b - jnp.ceil(b / 99 + 0.5),
    lambda a, b, p: jnp.roll(a, 1) * b[::-1],
    lambda a, b, p: a[jnp.array([2, 0, 0])] + b[-1],
    lambda a, b, p: a.at[1].set(b[0]).at[jnp.array([0, 0])].add(b[1:]),
    lambda a, b, p: jnp.concatenate([a[:1], jnp.diff(b)]) + jnp.pad(a[1:], (1, 0)),
    lambda a, b, p: jnp.stack([a.sum(), jnp.sin(b).prod(), (a + np.array([0.0, 9, 0])).max() - 9]),
    lambda a, b, p: jnp.cumsum(a) / 3 - b.mean() + jnp.linalg.norm(2 + a**2) / 4,
    lambda a, b, p: p["matrix"] @ a + jnp.cross(a, b) / 3,
    lambda a, b, p: jnp.einsum("ij,j,i->i", p["matrix"].T, b, jnp.tanh(a)) + jnp.diag(p["matrix"]),
    lambda a, b, p: jnp.sin(a[:, None] - b[None, :]).sum(1) + jnp.tile(a, 2)[1:4],
    lambda a, b, p: jax.lax.cond(a[0] < 9, jnp.sin, jnp.cos, b) + jnp.flip(a),
    lambda a, b, p: jnp.select([a > 9, b > -9], [a, b]) * jnp.arange(3.0),
    lambda a, b, p: jnp.outer(a, b).reshape(-1)[::4] / 3 + jnp.trace(jnp.outer(a, a)) / 9,
]
PIECES_EACH = 4


@pytest.mark.parametrize("seed", range(len(PIECES) // PIECES_EACH))
def test_a_random_field_steps_alike(seed, assert_same_steps):
    chosen = np.random.default_rng(0).permutation(len(PIECES)).reshape(-1, PIECES_EACH)[seed]
    random = np.random.default_rng(seed)
    wiring = [random.integers(0, n + 1) for n in range(PIECES_EACH)]

    def field(t, x, p):
        values = [x]
        for piece, other in zip(chosen, wiring, strict=True):
            values.append(jnp.sin(PIECES[piece](values[-1], values[other], p)))
        return values[-1] - x / 2 + jnp.cos(t.astype(x.dtype))

    params = {"power": 0.7, "matrix": random.normal(size=(3, 3)) / 2}
    kind = ji.Map if seed % 6 else ji.Flow
    assert_same_steps(kind(field, random.normal(size=3), params), ["lanes", "alone"], k=1)
