"""Itô equations, by a splitting of weak order 2 whose step follows the system's own rates.

A step is the noise-free flow (Runge-Kutta, order 4), interrupted by two kicks of noise at the
Gauss-Legendre nodes. With additive noise this has strong order 1.5, and weak order 4 if the drift
is linear. The step size depends on the path so far and never on the noise still to come, so
choosing it does not bias the law of the path.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import equinox.internal as eqxi
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinfer.dynamics.system import System

BLOCK = 512  # steps that share one draw of noise and one choice of step size
NODE = (3 - 3**0.5) / 6
# In units of step × rate: the aim, where a block stops early, and where a step is thrown away.
AIM, STOP, UNSTABLE = 0.3, 0.6, 2.5
MAX_SUBSTEPS = 100_000  # per sample, on average
_MOST_BLOCKS = 16**3  # in a chunk that is differentiated


def runge_kutta(system: System, t: Array, x: Array, h: Array) -> Array:
    """The change of x in one classical step of order 4."""
    k1 = system.rule(t, x)
    k2 = system.rule(t + h / 2, x + h / 2 * k1)
    k3 = system.rule(t + h / 2, x + h / 2 * k2)
    k4 = system.rule(t + h, x + h * k3)
    return h / 6 * (k1 + 2 * (k2 + k3) + k4)


def _kick(system: System, t: Array, x: Array, h: Array, draws: Array) -> Array:
    """The change of x under dx = σ(x) dW alone, by Platen's derivative-free scheme.

    `draws` holds standard normals: one row for the increments, and for state-dependent noise
    another whose signs stand in for the Lévy areas.
    """
    sigma, root, z = system.sigma(t, x), jnp.sqrt(h), draws[0]
    change = jnp.sum(sigma * z[None], axis=1)
    if callable(system.noise):
        near = jax.vmap(lambda column: system.sigma(t, x + root * column), in_axes=1)
        above, below = near(sigma), near(-sigma)  # direction × variable × source
        signs = jnp.where(draws[1] < 0, -1, 1).astype(x.dtype)
        area = jnp.tril(jnp.outer(signs, signs), -1)
        double = jnp.outer(z, z) - jnp.eye(z.size, dtype=x.dtype) + area - area.T
        slope = (above - below) * double[:, None]
        bend = (above + below - 2 * sigma[None]) * z[None, None]
        change += jnp.sum(slope + bend, axis=(0, 2)) / 4
    return root * change


def step(system: System, t: Array, x: Array, h: Array, draws: Array) -> Array:
    """The state after one step. `draws` are standard normals of shape `draws_shape(system)`."""
    early, late = t + NODE * h, t + (1 - NODE) * h
    change = runge_kutta(system, t, x, NODE * h)
    change += _kick(system, early, x + change, h / 2, draws[0])
    change += runge_kutta(system, early, x + change, (1 - 2 * NODE) * h)
    change += _kick(system, late, x + change, h / 2, draws[1])
    return x + (change + runge_kutta(system, late, x + change, NODE * h))


def draws_shape(system: System) -> tuple[int, int, int]:
    """Kicks × rows × noise sources."""
    sigma = jax.eval_shape(system.sigma, jnp.zeros((), system.x0.dtype), system.x0)
    return 2, 1 + callable(system.noise), sigma.shape[1]


def _spectral_radius(function: Callable[[Array], Array], x: Array) -> Array:
    """Of the Jacobian, by power iteration. Pairs of iterations see through an oscillation."""
    _, linear = jax.linearize(function, x)

    def iterate(v: Array, _: None) -> tuple[Array, Array]:
        v = linear(v)
        size = jnp.max(jnp.abs(v))
        return v / jnp.where(size > 0, size, 1), jnp.log(size)

    start = jnp.asarray(np.cos(1 + np.arange(x.size) ** 2), x.dtype)
    rate = jnp.exp(jnp.mean(jax.lax.scan(iterate, start, length=6)[1][2:]))
    return jnp.where(jnp.isfinite(rate), rate, 0)  # a cusp, such as that of √x, sets no step


def forcing_rate(function: Callable[[Array, Array], Array], t: Array, x: Array) -> Array:
    """The fastest angular frequency in the explicit time dependence, over these points."""

    def derivatives(t: Array, x: Array) -> tuple[Array, Array]:
        one = jnp.ones_like(t)
        return jax.jvp(lambda t: jax.jvp(lambda t: function(t, x), (t,), (one,))[1], (t,), (one,))

    first, second = (
        jnp.max(jnp.where(jnp.isfinite(values), jnp.abs(values), 0), axis=0)
        for values in jax.vmap(derivatives)(t, x)
    )
    return jnp.max(jnp.where(first > 0, second / jnp.where(first > 0, first, 1), 0))


def _drift_rates(system: System, t: Array, x: Array) -> Array:
    """The drift's rate at each point: infinite where the state or the drift is not finite."""
    rates = jax.vmap(lambda t, x: _spectral_radius(lambda x: system.rule(t, x), x))(t, x)
    return jnp.where(jnp.isfinite(x + jax.vmap(system.rule)(t, x)).all(axis=1), rates, jnp.inf)


def _first_substeps(system: System, t: Array, x: Array, dt: Array) -> Array:
    """Steps per sample that suit the rate at `x`, and the rates wherever the noise may take it."""
    counts = jnp.asarray(np.repeat(2.0 ** np.arange(20), 2), x.dtype)
    reach = jnp.sqrt(dt / counts) * jnp.asarray(np.tile([2, -2], 20), x.dtype)
    moves = jnp.outer(jnp.pad(reach, (1, 0)), jnp.linalg.norm(system.sigma(t, x), axis=1))
    needed = _drift_rates(system, jnp.full(len(moves), t), x[None] + moves) * dt
    too_few = jnp.isfinite(needed[1:]) & (needed[1:] > STOP * counts)
    return jnp.maximum(jnp.ceil(needed[0] / AIM), jnp.max(jnp.where(too_few, 2 * counts, 1)))


def _other_rate(system: System, t: Array, x: Array, h: Array, z: Array) -> Array:
    """The rate of a forcing or of state-dependent noise, whichever is larger."""
    t = t + h * (jnp.arange(t.size, dtype=t.dtype) * 0.618 % 1)  # off any multiple of a period
    rate = forcing_rate(system.rule, t, x)
    if not callable(system.noise):
        return rate
    stretch = jax.vmap(lambda t, x, z: _spectral_radius(lambda x: system.sigma(t, x) @ z, x))
    # The median, as noise like √x stretches without bound near zero.
    noise = 8 * jnp.median(stretch(t, x, z) ** 2)
    return jnp.maximum(jnp.maximum(rate, noise), forcing_rate(system.sigma, t, x))


class _Run(NamedTuple):
    x: Array
    done: Array  # samples finished
    left: Array  # share of the current sampling interval still to go
    substeps: Array  # steps per sample that the next block takes
    blocks: Array
    samples: Array


@eqx.filter_jit
def advance(
    system: System, start: Array, x: Array, dt: Array, count: Array, key: Array, size: int
) -> Array:
    """`count` samples after the state `x` at time `start`, in `size` rows; NaN after a failure."""
    return _differentiable((system, start, x, dt, count, key), size)


@eqx.filter_custom_jvp
def _differentiable(chunk: Any, size: int) -> Array:
    return _advance(chunk, size, reversible=False)


@_differentiable.def_jvp
def _(primals: Any, tangents: Any) -> tuple[Array, Array]:
    def reversible(chunk: Any) -> Array:
        return _advance(chunk, primals[1], reversible=True)

    return eqx.filter_jvp(reversible, primals[:1], tangents[:1])


def _advance(chunk: Any, size: int, reversible: bool) -> Array:
    """A `reversible` run can be differentiated backwards too, and is slower."""
    system, start, x, dt, count, key = chunk
    shape, frozen = draws_shape(system), jax.tree.map(_constant, system)
    eps = jnp.finfo(x.dtype).eps

    def block(run: _Run) -> _Run:
        draws = jax.random.normal(jax.random.fold_in(key, run.blocks), (BLOCK, *shape), np.float32)
        draws = draws.astype(x.dtype)

        # The rest of this interval is split evenly, and so is each later one.
        first = jnp.maximum(jnp.ceil(run.left * run.substeps - 1e-3), 1)
        later = jnp.arange(1, BLOCK + 1, dtype=x.dtype) - first
        whole, part = jnp.divmod(later, run.substeps)
        done = run.done + jnp.where(later < 0, 0, whole + 1).astype(run.done.dtype)
        left = jnp.where(later < 0, -later / first * run.left, 1 - part / run.substeps)
        h = dt * jnp.where(later <= 0, run.left / first, 1 / run.substeps)
        t = start + dt * (done.astype(x.dtype) + (1 - left))

        def follow(system: System, x: Array, lengths: Array) -> Array:
            def one(x: Array, inputs: tuple[Array, Array, Array]) -> tuple[Array, Array]:
                x = step(system, inputs[0], x, inputs[1], inputs[2])
                return x, x

            return jax.lax.scan(one, x, (t - h, lengths, draws))[1]

        seen = path = follow(frozen, jax.lax.stop_gradient(run.x), h)
        rates = _drift_rates(frozen, t, seen)
        unstable = rates * h > UNSTABLE
        stops = jnp.append(rates[:-1] * h[:-1] > STOP, True)
        last = jnp.argmax(stops)
        kept = jnp.where(unstable[last], last, last + 1)

        few = jnp.arange(32) * kept // 32
        other = _other_rate(frozen, t[few], seen[few], h[-1], draws[:32, 0, 0])
        other = jnp.where((kept > 0) & jnp.isfinite(other), other, 0)
        kept = jnp.where((run.blocks == 0) & (other * h[-1] > STOP), 0, kept)
        inside = jnp.arange(BLOCK) < kept
        wanted = jnp.ceil(jnp.maximum(jnp.max(jnp.where(inside, rates, 0)), other) * dt / AIM)
        least = jnp.where(unstable[last], 4 * run.substeps, jnp.ceil(run.substeps / 4))

        if reversible:  # A step that is thrown away may be infinite, which times zero is NaN.
            lengths = jnp.where(inside & (done - (left == 1).astype(done.dtype) < count), h, 0)
            path = follow(system, run.x, jax.lax.stop_gradient(lengths))
        rows = jnp.where(inside & (later >= 0) & (part == 0), done - 1, size)
        end, done, left = jax.tree.map(
            lambda new, old: jnp.where(kept > 0, new[kept - 1], old), (path, done, left), run[:3]
        )
        samples = run.samples.at[rows].set(path, mode="drop")
        return _Run(end, done, left, jnp.maximum(wanted, least), run.blocks + 1, samples)

    def going(run: _Run) -> Array:
        affordable = run.blocks // (MAX_SUBSTEPS // BLOCK) < run.done + 100
        return (run.done < count) & (run.substeps * eps < 1) & affordable

    zero, one = jnp.zeros((), np.int32), jnp.ones((), x.dtype)
    substeps = _first_substeps(frozen, start, jax.lax.stop_gradient(x), dt)
    samples = jnp.full((size, x.size), jnp.nan, x.dtype)
    run = _Run(x, zero, one, substeps, zero, samples)
    if not reversible:
        return jax.lax.while_loop(going, block, run).samples
    return eqxi.while_loop(going, block, run, max_steps=_MOST_BLOCKS, kind="bounded").samples


def _constant(leaf: object) -> object:
    return jax.lax.stop_gradient(leaf) if eqx.is_array(leaf) else leaf
