"""Itô equations, by a splitting of weak order 2 whose step follows the system's own rates.

A step is the noise-free flow, interrupted by two kicks of noise at the Gauss-Legendre nodes. With
additive noise this has strong order 1.5, and weak order 4 if the drift is linear. The step size
depends on the path so far and never on the noise still to come, so choosing it does not bias the
law of the path.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinfer.integrate.model import Model
from jaxinfer.integrate.observers.base import Entries, Lane, Shapes
from jaxinfer.integrate.randomness import uneven
from jaxinfer.integrate.steppers.accuracy import unit_of

NODE = (3 - 3**0.5) / 6
TOLERANCE = 1e-4  # At this one, a step is 0.3 over the fastest rate. It goes as the fourth root.
UNSTABLE = 2.5  # In units of step × rate: where a step is thrown away.
_MEMORY = 0.99  # By which the largest rate so far fades in each step.


def split(leg: Callable[..., Any], kick: Callable[..., Any], y: Any, h: Any) -> Any:
    """`y` after one step, from `leg(start, y, length)` and `kick(number, time, y)`."""
    y = kick(0, NODE * h, leg(0 * h, y, NODE * h))
    y = kick(1, (1 - NODE) * h, leg(NODE * h, y, (1 - 2 * NODE) * h))
    return leg((1 - NODE) * h, y, NODE * h)


def draws_shape(model: Model) -> tuple[int, int, int]:
    """Kicks × rows × noise sources."""
    sources = model.blank.noise.shape[1]
    return 2, 1 + (model.multiplicative and sources > 1), sources


def kicked(noise: Callable[[Array], Array], x: Array, h: Array, draws: Array, bent: bool) -> Array:
    """`x` after the time `h` under dx = σ(x) dW alone, by Platen's derivative-free scheme.

    `draws` holds standard normals: one row for the increments, and for noise that is `bent` by
    the state another whose signs stand in for the Lévy areas.
    """
    sigma, root, z = noise(x), jnp.sqrt(h), draws[0]
    change = jnp.sum(sigma * z[None], axis=1)
    if bent:
        near = jax.vmap(lambda column: noise(x + root * column), in_axes=1)
        above, below = near(sigma), near(-sigma)  # direction × variable × source
        signs = jnp.where(draws[-1] < 0, -1, 1).astype(x.dtype)
        area = jnp.outer(signs, signs) * np.tri(z.size, k=-1, dtype=x.dtype)
        double = jnp.outer(z, z) - np.eye(z.size, dtype=x.dtype) + area - area.T
        slope = (above - below) * double[:, None]
        bend = (above + below - 2 * sigma[None]) * z[None, None]
        change += jnp.sum(slope + bend, axis=(0, 2)) / 4
    return x + root * change


def time_derivatives(function: Callable[[Array], Array], t: Array) -> Array:
    """The moduli of the first and the second. Their peaks' ratio is the rate of a forcing."""
    one = jnp.ones_like(t)
    both = jnp.stack(jax.jvp(lambda t: jax.jvp(function, (t,), (one,))[1], (t,), (one,)))
    return _finite(jnp.abs(both))


def forcing_rate(peaks: Array) -> Array:
    return jnp.max(jnp.where(peaks[0] > 0, peaks[1] / peaks[0], 0))


def _finite(values: Array) -> Array:
    """A cusp, such as that of √x, sets no step."""
    return jnp.where(jnp.isfinite(values), values, 0)


def shapes(model: Model) -> Shapes:
    """The entries by which a lane chooses its steps."""
    forcing = {"forcing": (2, 2 * model.size)} if model.clocked else {}
    return {"probe": (model.size,), "rate": (), "widest": (), **forcing}


def pace(lane: Lane, h: Array, x: Array, drift: bool) -> tuple[Array, Array, Entries]:
    """Whether a step that led to `x` was stable, the next one's length, and the new entries.

    The rates are those of a forcing, of state-dependent noise and, if asked for, of the `drift`.
    """
    model, t = lane.program.model, lane["t"] + lane["elapsed"] + h
    # Any norm finds the fastest rate. Without a floor, it would take the growth of a variable that
    # starts from zero for a rate.
    size = jnp.maximum(lane["size"], jnp.abs(x))
    unit = unit_of(size + 1e-3 * jnp.max(size))
    generic = (1 + 0.3 * uneven(x.size)).astype(x.dtype)
    aim, now, new = 3 * jnp.sqrt(jnp.sqrt(lane["tolerance"])), jnp.zeros_like(h), {}
    if drift:
        # Two rounds of a power iteration that goes on from step to step see through an oscillation.
        value, linear = jax.linearize(lambda x: lane.system.rule(t, x), x)
        probe, now = lane["probe"] + 1e-3 * generic, jnp.ones_like(h)
        for _ in range(2):
            probe = _finite(linear(probe * (unit / jnp.max(jnp.abs(probe)))) / unit)
            now *= jnp.sqrt(jnp.max(jnp.abs(probe)))
        new["probe"] = _finite(probe / jnp.max(jnp.abs(probe)))
        now = jnp.where(jnp.isfinite(value).all(), now, jnp.inf)
    rate = new["rate"] = jnp.maximum(now, _MEMORY * lane["rate"])
    if model.clocked:

        def both(t: Array) -> Array:
            return jnp.concatenate([lane.system.rule(t, x), lane.system.sigma(t, x).sum(1)])

        new["forcing"] = jnp.maximum(time_derivatives(both, t), _MEMORY * lane["forcing"])
        rate = jnp.maximum(rate, jnp.minimum(forcing_rate(new["forcing"]), 4 / h))
    longest = aim / rate
    if model.multiplicative:
        slopes = jax.jvp(lambda x: lane.system.sigma(t, x), (x,), (generic * unit,))[1]
        stretch = jnp.max(_finite(jnp.sum((slopes / (generic * unit)[:, None]) ** 2, axis=1)))
        # Noise like √x stretches without bound near zero, which shorter steps would never reach.
        longest = jnp.minimum(longest, jnp.maximum(aim / (4 * stretch), lane["widest"] / 256))
    following = jnp.minimum(jnp.minimum(2 * lane["h"], longest), jnp.maximum(lane["h"], 4 * h))
    new["widest"] = jnp.maximum(lane["widest"], following)
    return (now * h < UNSTABLE) & jnp.isfinite(x).all(), following, new
