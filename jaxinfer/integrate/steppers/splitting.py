"""Itô equations, by a splitting of weak order 2 whose step follows the system's own rates.

A step is the noise-free flow, interrupted by two kicks of noise at the Gauss-Legendre nodes. With
additive noise this has strong order 1.5, and weak order 4 if the drift is linear. The step size
depends on the path so far and never on the noise still to come, so choosing it does not bias the
law of the path.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxinfer.dynamics.arrays import Flag, Scalar, Vector
from jaxinfer.integrate.lane import Lane
from jaxinfer.integrate.model import Model
from jaxinfer.integrate.randomness import uneven
from jaxinfer.integrate.state import State
from jaxinfer.integrate.steppers.accuracy import unit_of
from jaxinfer.integrate.steppers.curve import Y

NODE = (3 - 3**0.5) / 6
TOLERANCE = 1e-4  # At this one, a step is 0.3 over the fastest rate. It goes as the fourth root.
UNSTABLE = 2.5  # In units of step × rate: where a step is thrown away.
_MEMORY = 0.99  # By which the largest rate so far fades in each step.

Stages = list[tuple[Vector, Vector]]  # States within a step, each with its drift.


class Pacing(State):
    """The state of the stepper for flows with noise, by which it chooses its steps."""

    probe: Vector  # The direction in which the drift changes fastest.
    rate: Scalar  # The fastest rate of the drift of late.
    forcing: Float[Array, "2 terms"]  # If time is read, the recent peaks of `time_derivatives`.
    widest: Scalar  # The longest step so far.


def shapes(model: Model) -> Pacing:
    pacing = Pacing.shaped(variables=model.size, terms=2 * model.size)
    return pacing if model.clocked else pacing.replace(forcing=None)


def split(
    leg: Callable[[Scalar, Y, Scalar], Y], kick: Callable[[int, Scalar, Y], Y], y: Y, h: Scalar
) -> Y:
    """`y` after one step, from `leg(start, y, length)` and `kick(number, time, y)`."""
    y = kick(0, NODE * h, leg(0 * h, y, NODE * h))
    y = kick(1, (1 - NODE) * h, leg(NODE * h, y, (1 - 2 * NODE) * h))
    return leg((1 - NODE) * h, y, NODE * h)


def draws_shape(model: Model) -> tuple[int, int, int]:
    """Kicks × rows × noise sources."""
    sources = model.blank.noise.shape[1]
    return 2, 1 + (model.multiplicative and sources > 1), sources


def kicked(
    noise: Callable[[Vector], Float[Array, "variables sources"]],
    x: Vector,
    h: Scalar,
    draws: Float[Array, "rows sources"],
    bent: bool,
) -> Vector:
    """`x` after the time `h` under dx = σ(x) dW alone, by Platen's derivative-free scheme.

    `draws` holds standard normals: one row for the increments, and for noise that is `bent` by
    the state another whose signs stand in for the Lévy areas.
    """
    sigma, root, z = noise(x), jnp.sqrt(h), draws[0]
    change = jnp.sum(sigma * z[None], axis=1)
    if bent:
        near = jax.vmap(lambda column: noise(x + root * column), in_axes=1)
        above, below = near(sigma), near(-sigma)  # direction × variable × source
        signs = jnp.where(draws[-1] < 0, -1.0, 1.0).astype(x.dtype)
        area = jnp.outer(signs, signs) * np.tri(z.size, k=-1, dtype=x.dtype)
        double = jnp.outer(z, z) - np.eye(z.size, dtype=x.dtype) + area - area.T
        slope = (above - below) * double[:, None]
        bend = (above + below - 2 * sigma[None]) * z[None, None]
        change += jnp.sum(slope + bend, axis=(0, 2)) / 4
    return x + root * change


def time_derivatives(function: Callable[[Scalar], Array], t: Scalar) -> Float[Array, "2 terms"]:
    """The moduli of the first and the second. Their peaks' ratio is the rate of a forcing."""
    one = jnp.ones_like(t)
    both = jnp.stack(jax.jvp(lambda t: jax.jvp(function, (t,), (one,))[1], (t,), (one,)))
    return _finite(jnp.abs(both))


def forcing_rate(peaks: Float[Array, "2 terms"]) -> Scalar:
    return jnp.max(jnp.where(peaks[0] > 0, peaks[1] / peaks[0], 0))


def _finite(values: Array) -> Array:
    """A cusp, such as that of √x, sets no step."""
    return jnp.where(jnp.isfinite(values), values, 0)


def pace(lane: Lane, h: Scalar, x: Vector, stages: Stages) -> tuple[Flag, Scalar, Pacing]:
    """Whether a step that led to `x` was stable, the next one's length, and the new `Pacing`.

    The rates are those of a forcing, of state-dependent noise and, if the step had explicit
    `stages`, of the drift.
    """
    model, system, old = lane.program.model, lane.system, lane.pacing
    t = lane.t + lane.elapsed + h
    unit, generic = _unit(lane, x), _generic(x)
    aim = 3 * jnp.sqrt(jnp.sqrt(lane.tolerance))  # Step × rate.
    now, probe = jnp.zeros_like(h), old.probe
    if stages:
        now, probe = _drift_rate(lambda x: system.rule(t, x), x, probe + 1e-3 * generic, unit)
    rate = jnp.maximum(now, _MEMORY * old.rate)
    new = old.replace(probe=probe, rate=rate)
    if model.clocked:

        def both(t: Scalar) -> Array:
            return jnp.concatenate([system.rule(t, x), system.sigma(t, x).sum(1)])

        new = new.replace(forcing=jnp.maximum(time_derivatives(both, t), _MEMORY * old.forcing))
        rate = jnp.maximum(rate, jnp.minimum(forcing_rate(new.forcing), 4 / h))
    longest = aim / rate
    if model.multiplicative:
        slopes = jax.jvp(lambda x: system.sigma(t, x), (x,), (generic * unit,))[1]
        stretch = jnp.max(_finite(jnp.sum((slopes / (generic * unit)[:, None]) ** 2, axis=1)))
        # Noise like √x stretches without bound near zero, which shorter steps would never reach.
        longest = jnp.minimum(longest, jnp.maximum(aim / (4 * stretch), old.widest / 256))
    following = jnp.minimum(jnp.minimum(2 * lane.h, longest), jnp.maximum(lane.h, 4 * h))
    new = new.replace(widest=jnp.maximum(old.widest, following))
    on_the_way = _rate_on_the_way(lane, h, stages) if stages else now
    stable = (jnp.maximum(now, on_the_way) * h < UNSTABLE) & jnp.isfinite(x).all()
    # A blow-up would creep up to where its field overflows, by ever shorter steps. It is over once
    # a short step fails at a rate too fast for the clock to count.
    over = ~stable & (old.rate * h < 1e-3) & (old.rate * lane.length * jnp.finfo(h.dtype).eps > 1)
    return stable | over, jnp.where(over, jnp.nan, following), new


def _rate_on_the_way(lane: Lane, h: Scalar, stages: Stages) -> Scalar:
    """The fastest rate at the stage whose drift was largest.

    A step that runs into a stiff wall is thrown back so far that its end shows nothing of that.
    """
    unit, steepest, most = _unit(lane, lane.x), lane.x, jnp.zeros_like(h)
    for x, drift in stages:
        steeper = (speed := jnp.max(jnp.abs(drift) * (1 / unit))) > most
        steepest, most = jnp.where(steeper, x, steepest), jnp.where(steeper, speed, most)
    rule = functools.partial(lane.system.rule, lane.t + lane.elapsed + h / 2)
    probe = lane.pacing.probe + 1e-3 * _generic(lane.x)
    return _drift_rate(rule, steepest, probe, _unit(lane, steepest))[0]


def _unit(lane: Lane, x: Vector) -> Vector:
    """Any norm finds the fastest rate.

    Without a floor, it would take the growth of a variable that starts from zero for a rate.
    """
    size = jnp.maximum(lane.size, jnp.abs(x))
    return unit_of(size + 1e-3 * jnp.max(size))


def _generic(x: Vector) -> np.ndarray:
    return (1 + 0.3 * uneven(x.size)).astype(x.dtype)


def _drift_rate(
    drift: Callable[[Vector], Vector], x: Vector, probe: Vector, unit: Vector
) -> tuple[Scalar, Vector]:
    """The fastest rate at `x` by a power iteration, and the probe with which that goes on.

    Each step takes two rounds, since a single one would swing with an oscillation.
    """
    value, linear = jax.linearize(drift, x)
    rate = jnp.ones((), x.dtype)
    for _ in range(2):
        probe = _finite(linear(probe * (unit / jnp.max(jnp.abs(probe)))) / unit)
        rate *= jnp.sqrt(jnp.max(jnp.abs(probe)))
    probe = _finite(probe / jnp.max(jnp.abs(probe)))
    return jnp.where(jnp.isfinite(value).all(), rate, jnp.inf), probe
