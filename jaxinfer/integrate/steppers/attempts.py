"""One attempted step of a map, a flow or a noisy flow, with the observers' riders."""

import functools
import math
from collections.abc import Callable
from itertools import compress
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxinfer.integrate import randomness
from jaxinfer.integrate.observers.base import Entries, Lane, Step
from jaxinfer.integrate.steppers import splitting, switching
from jaxinfer.integrate.steppers.accuracy import state_error2
from jaxinfer.integrate.steppers.curve import Curve, staged, step_factor
from jaxinfer.integrate.steppers.explicit import EXPLICIT, runge_kutta


class Attempt(NamedTuple):
    curve: Curve  # Of the state and every observer's riders.
    accepted: Any
    following: jax.Array  # The next step's length.
    entries: Entries  # The stepper's own, to be kept if the step is.


def _stack(lane: Lane, y: Any) -> tuple[list[jax.Array], Callable[[Any], Any]]:
    """The state above the riders that are rows like it, then the others; and the way back.

    XLA computes a stage once if it is one array, and otherwise again for each use.
    """
    if not lane.program.for_xla:
        return y, lambda y: y
    (x, *riders), tree = jax.tree.flatten(y)
    alike = [rider.shape[1:] == x.shape for rider in riders]
    rows, others = (list(compress(riders, mask)) for mask in (alike, np.logical_not(alike)))

    def unstack(stacked: Any) -> Any:
        x, *parts = jnp.split(stacked[0], np.cumsum([1, *map(len, rows)])[:-1])
        sources = iter(stacked[1:]), iter(parts)
        return tree.unflatten([x[0], *(next(sources[is_rows]) for is_rows in alike)])

    return [jnp.concatenate([x[None], *rows]), *others], unstack


def attempt(lane: Lane, h: jax.Array) -> Attempt:
    """One step of this length. `y` holds the state, and then each observer's riders."""
    y = lane["x"], *(observer.riders(lane) for observer in lane.program.observers)
    stepper = _diffuse if lane.program.model.noisy else _integrate
    return (_iterate if lane.program.model.discrete else stepper)(lane, y, h)


def _rates(lane: Lane, since: jax.Array, y: Any) -> Any:
    riders = zip(lane.program.observers, y[1:], strict=True)
    return lane.field(since, y[0]), *(o.rates(lane, since, y[0], own) for o, own in riders)


def _jumped(lane: Lane, jump: Callable[[jax.Array], jax.Array], y: Any) -> Any:
    riders = zip(lane.program.observers, y[1:], strict=True)
    return jump(y[0]), *(o.jumped(lane, jump, y[0], own) for o, own in riders)


def _iterate(lane: Lane, y: Any, h: jax.Array) -> Attempt:
    @jax.jit
    def rule(x: jax.Array) -> jax.Array:
        if not lane.program.model.noisy:
            return lane.field(0, x)
        n = (lane["t"] + lane["elapsed"]).astype(lane.system.time_dtype(x.dtype))
        sigma = lane.system.sigma(n, x)
        return lane.field(0, x) + sigma @ randomness.normals(lane["stream"], sigma.shape[1])

    (x, *riders), new = _jumped(lane, rule, y), {}
    if any(observer.typical for observer in lane.program.observers):
        new["dither"] = randomness.next_dither(lane["dither"])
        # Shrinking keeps a state inside [0, 1].
        x = x - x * (float(jnp.finfo(x.dtype).eps) * (0.5 + new["dither"]))
    return Attempt(Curve.straight(y, (x, *riders)), True, h, new)


def _flow(lane: Lane, start: Any, y: Any, h: jax.Array) -> tuple[Curve, jax.Array]:
    """A step of the flow by `method`, and its squared error in tolerances."""

    def rates(since: jax.Array, y: Any) -> Any:
        return _stack(lane, _rates(lane, start + since, unstack(y)))[0]

    speed = h * jnp.abs(lane.field(start, y[0])) * 1e-6  # For a variable that starts at zero.
    unit = jax.lax.stop_gradient(jnp.maximum(lane.unit, speed))
    unit = unit, *jax.tree.map(jnp.ones_like, y[1:])
    (stacked, unstack), unit = _stack(lane, y), _stack(lane, unit)[0]
    curve = lane.program.method(
        rates, stacked, h, unit, lane["tolerance"], lane.program.dense or lane.program.strains
    )
    curve = Curve(*map(unstack, curve))
    x = curve.part(0)
    error2 = state_error2(lane, x, h)
    for place, observer in enumerate(lane.program.observers, 1):
        error2 += observer.error2(lane, Step(h, x, curve.part(place)))
    if lane.program.dense:  # Past its last stage, a step may still have left the field's domain.
        error2 = jnp.where(jnp.isfinite(jnp.sum(x.late)), error2, jnp.nan)
    return curve, error2 * (1 / lane["tolerance"] ** 2)


def _integrate(lane: Lane, y: Any, h: jax.Array) -> Attempt:
    curve, error2 = _flow(lane, 0, y, h)
    following, new = h * step_factor(error2), {}
    if (
        lane.program.lands or lane.program.model.hybrid
    ):  # A step that was cut short says little about the next.
        following = jnp.where(following > h, jnp.maximum(following, lane["h"]), following)
    if lane.program.strains:
        # Where step × rate is 1, the error is a hundredth of the curve's last term.
        x, weight = curve.part(0), 1 / lane.unit
        fast = jnp.sum((100 * x.error * weight) ** 2) > jnp.sum((x.middle * weight) ** 2)
        gain = jnp.where(fast & (h < lane["shortest"]), 1, -0.25).astype(h.dtype)
        new["strain"] = jnp.maximum(lane["strain"] + gain, 0)
    if not lane.program.model.hybrid:
        return Attempt(curve, error2 <= 1, following, new)
    accepted, until, jump, switched = switching.judge(lane, h, curve.end[0])
    x, *riders = _jumped(lane, jump, curve.end)
    accepted &= error2 <= 1
    following = jnp.where(
        accepted, jnp.minimum(following, switched.pop("h")), jnp.minimum(following, lane["h"])
    )
    new |= switched | {"x": x, "until": jnp.where(error2 <= 1, until, lane["until"])}
    return Attempt(curve._replace(end=(curve.end[0], *riders)), accepted, following, new)


def _diffuse(lane: Lane, y: Any, h: jax.Array) -> Attempt:
    shape, errors = splitting.draws_shape(lane.program.model), []
    draws = randomness.normals(lane["stream"], math.prod(shape)).reshape(shape)
    rates, bent = staged(functools.partial(_rates, lane)), lane.program.model.multiplicative

    def leg(start: jax.Array, y: Any, length: jax.Array) -> Any:
        if lane.program.method == EXPLICIT:
            return runge_kutta(rates, start, y, length)
        curve, error2 = _flow(lane, start, y, length)
        errors.append(error2)
        return curve.end

    def kick(number: int, since: jax.Array, y: Any) -> Any:
        noise = functools.partial(lane.system.sigma, lane["t"] + lane["elapsed"] + since)
        jump = functools.partial(splitting.kicked, noise, h=h / 2, draws=draws[number], bent=bent)
        return _jumped(lane, jump, y) if bent else (jump(y[0]), *y[1:])

    end = splitting.split(leg, kick, y, h)
    stable, following, new = splitting.pace(lane, h, end[0], not lane.program.method.implicit)
    if errors:
        # Rejecting steps would select their noise, so only a gross error does, and steps aim
        # at a tenth of the tolerance. One step's error is random, so it moves h only a little.
        stable &= sum(errors) <= 1e4
        gentle = jnp.sqrt(jnp.sqrt(step_factor(100 * sum(errors))))
        following = jnp.minimum(following, lane["h"] * gentle)
    following = jnp.where(stable, following, h / 8)
    return Attempt(Curve.straight(y, end), stable, following, new)
