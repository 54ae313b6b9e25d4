"""Noise in a lane: random numbers that every engine can compute, and the rule under them."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxinfer.dynamics import System
from jaxinfer.dynamics.stepping import step_factor
from jaxinfer.lyapunov.members import scramble
from jaxinfer.lyapunov.tangent import Field

WORD = 2**24  # A lane's `stream` is a counter of two such digits, which float32 holds exactly.


def advance(stream: jax.Array) -> jax.Array:
    """The counter's next value."""
    low, high = stream
    carry = low + 1 >= WORD
    return jnp.stack([jnp.where(carry, 0, low + 1), jnp.where(carry, high + 1, high)])


def normals(stream: jax.Array, count: int) -> jax.Array:
    """Standard normal numbers that depend only on the counter (Box and Muller 1958)."""
    low, high = stream.astype(np.int32).astype(np.uint32)
    bits = scramble(scramble(scramble(np.uint32(0), low), high), np.arange(2 * count))
    uniform = ((bits >> np.uint32(9)).astype(np.int32).astype(stream.dtype) + 0.5) / 2**23
    return jnp.sqrt(-2 * jnp.log(uniform[:count])) * jnp.cos(2 * np.pi * uniform[count:])


def shaken_map(system: System, stream: jax.Array) -> Field:
    """A map under one draw of its noise."""

    def rule(n: jax.Array, x: jax.Array) -> jax.Array:
        n = n.astype(system.time_dtype(x.dtype))
        sigma = system.sigma(n, x)
        return system.rule(n, x) + sigma @ normals(stream, sigma.shape[1])

    return rule


def shaken_flow(system: System, stream: jax.Array, h: jax.Array, start: jax.Array) -> Field:
    """An Itô equation as an ordinary one, whose rate takes the time since `start`, up to `h`.

    The Brownian path becomes a parabola. Its bulge gives it the true mean square over the step,
    which makes averages accurate to second order in h, and nearly the true Lévy area. Such
    equations tend to Stratonovich's (Wong and Zakai 1965), so the drift is converted to that form.
    """

    def rule(since: jax.Array, x: jax.Array) -> jax.Array:
        t = start + since
        sigma, linear = jax.linearize(lambda x: system.sigma(t, x), x)
        rise, bulge = jnp.split(normals(stream, 2 * sigma.shape[1]) * jax.lax.rsqrt(h), 2)
        rate = system.rule(t, x) + sigma @ (rise + 5**0.5 * (1 - 2 * since / h) * bulge)
        if callable(system.noise):
            rate = rate - jnp.trace(jax.vmap(linear)(sigma.T), axis1=0, axis2=2) / 2
        return rate

    return rule


def control(error2: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Whether to accept a noisy step with this squared error, in tolerances, and how to scale h.

    Rejecting steps would select their noise, so only a gross error does, and steps aim at a tenth
    of the tolerance. One step's error is random, so it moves h only a little.
    """
    accepted = error2 <= 1e4
    gentle = jnp.minimum(jnp.sqrt(jnp.sqrt(step_factor(100 * error2))), 1.05)
    return accepted, jnp.where(accepted, gentle, 0.1)
