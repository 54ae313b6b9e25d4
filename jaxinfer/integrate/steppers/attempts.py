"""One attempted step of a map, a flow or a noisy flow, with the observers' riders."""

import functools
import math
from collections.abc import Callable
from itertools import compress
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxinfer.dynamics import System
from jaxinfer.dynamics.arrays import Flag, Scalar, StateMap, Vector
from jaxinfer.integrate import randomness
from jaxinfer.integrate.lane import Lane, LaneState
from jaxinfer.integrate.observers.base import Step
from jaxinfer.integrate.steppers import splitting, switching
from jaxinfer.integrate.steppers.accuracy import state_error2
from jaxinfer.integrate.steppers.curve import Curve, Y, staged, step_factor
from jaxinfer.integrate.steppers.explicit import EXPLICIT, runge_kutta

_RELIEF = 0.25  # The strain that a step wears off if it is not stiff. A stiff one adds 1.
# With noise, in squared tolerances: the error at which a step is rejected, and the one it aims at.
_GROSS_ERROR2, _AIMED_ERROR2 = 1e4, 0.01


class Attempt(NamedTuple):
    curve: Curve  # Of the state and every observer's riders.
    accepted: Flag | bool
    taken: LaneState  # The entries that change if it is accepted, with `x` and the next `h`,
    rejected: LaneState  # and those that change if it is not.
    hit: switching.Hit | None = None


def attempt(lane: Lane, h: Scalar, hit: switching.Hit | None = None) -> Attempt:
    """One step of this length, whose `hit` is known if it was taken before.

    In this file, `y` holds the state and each observer's riders.
    """
    y = lane.x, *(observer.riders(shown) for observer, shown in lane.observers())
    if lane.program.model.discrete:
        return _iterate(lane, y, h)
    return _diffuse(lane, y, h) if lane.program.model.noisy else _integrate(lane, y, h, hit)


def _rates(lane: Lane, since: Scalar, y: Y) -> Y:
    x, parts = y[0], zip(lane.observers(), y[1:], strict=True)
    return lane.field(since, x), *(o.rates(shown, since, x, riders) for (o, shown), riders in parts)


def _jumped(lane: Lane, jump: StateMap, y: Y) -> Y:
    x, parts = y[0], zip(lane.observers(), y[1:], strict=True)
    return jump(x), *(o.jumped(shown, jump, x, riders) for (o, shown), riders in parts)


def _iterate(lane: Lane, y: Y, h: Scalar) -> Attempt:
    noisy = lane.program.model.noisy

    @jax.jit
    def rule(x: Vector, system: System | None = None) -> Vector:
        if not noisy:
            return (system or lane.system).rule(lane.time(0), x)
        n = (lane.t + lane.elapsed).astype(lane.system.time_dtype(x.dtype))
        sigma = lane.system.sigma(n, x)
        jumps = lane.system.jumps
        kicks = randomness.normals(lane.stream, sigma.shape[1] + bool(jumps))
        if jumps:
            kicks = kicks[1:] * randomness.jump_sizes(kicks[0], *jumps)
        return lane.field(0, x) + sigma @ kicks

    (x, *riders), dither = _jumped(lane, rule, y), None
    if any(observer.typical for observer in lane.program.observers):
        dither = randomness.next_dither(lane.dither)
        # The last bit is disturbed towards zero, so that a state inside [0, 1] stays there.
        x = x - x * (float(jnp.finfo(x.dtype).eps) * (0.5 + dither))
    always = LaneState(h=h, stream=randomness.advance(lane.stream) if noisy else None)
    taken = always.replace(x=x, dither=dither)
    return Attempt(Curve.straight(y, (x, *riders)), True, taken, always)


def _stack(lane: Lane, y: Y) -> tuple[Y, Callable[[Y], Y]]:
    """The state above the riders that are rows like it, then the others; and the way back.

    XLA computes a stage once if it is one array, and otherwise again for each use.
    """
    if not lane.program.for_xla:
        return y, lambda y: y
    (x, *riders), tree = jax.tree.flatten(y)
    alike = [rider.shape[1:] == x.shape for rider in riders]
    rows, others = (list(compress(riders, mask)) for mask in (alike, np.logical_not(alike)))

    def unstack(stacked: Y) -> Y:
        x, *parts = jnp.split(stacked[0], np.cumsum([1, *map(len, rows)])[:-1])
        sources = iter(stacked[1:]), iter(parts)
        return tree.unflatten([x[0], *(next(sources[is_rows]) for is_rows in alike)])

    return [jnp.concatenate([x[None], *rows]), *others], unstack


def _flow(lane: Lane, start: Scalar | float, y: Y, h: Scalar) -> tuple[Curve, Scalar]:
    """A step of the flow by the program's method, and its squared error in tolerances."""
    program = lane.program

    def rates(since: Scalar, y: Y) -> Y:
        return _stack(lane, _rates(lane, start + since, unstack(y)))[0]

    speed = h * jnp.abs(lane.field(start, y[0])) * 1e-6  # For a variable that starts at zero.
    unit = jax.lax.stop_gradient(jnp.maximum(lane.unit, speed))
    unit = unit, *jax.tree.map(jnp.ones_like, y[1:])
    (stacked, unstack), unit = _stack(lane, y), _stack(lane, unit)[0]
    curved = program.dense or program.strains
    curve = Curve(*map(unstack, program.method(rates, stacked, h, unit, lane.tolerance, curved)))
    x = curve.part(0)
    error2 = state_error2(lane, x, h)
    for place, (observer, shown) in enumerate(lane.observers(), 1):
        error2 += observer.error2(shown, Step(h, x, curve.part(place)))
    if program.dense:  # Past its last stage, a step may still have left the field's domain.
        error2 = jnp.where(jnp.isfinite(jnp.sum(x.late)), error2, jnp.nan)
    return curve, error2 * (1 / lane.tolerance**2)


def _strain(lane: Lane, x: Curve, h: Scalar) -> Scalar:
    """The lane's strain after this step, which is stiff if stability has kept it short."""
    # Where step × rate is 1, the error is a hundredth of the curve's last term.
    weight = 1 / lane.unit
    fast = jnp.sum((100 * x.error * weight) ** 2) > jnp.sum((x.middle * weight) ** 2)
    gain = jnp.where(fast & (h < lane.shortest), 1, -_RELIEF).astype(h.dtype)
    return jnp.maximum(lane.strain + gain, 0)


def _integrate(lane: Lane, y: Y, h: Scalar, hit: switching.Hit | None) -> Attempt:
    program = lane.program
    curve, error2 = _flow(lane, 0, y, h)
    following = h * step_factor(error2)
    if program.lands or program.model.hybrid or program.model.driven:
        # A step that was cut short says little about the next.
        following = jnp.where(following > h, jnp.maximum(following, lane.h), following)
    strain = _strain(lane, curve.part(0), h) if program.strains else None
    accurate = error2 <= 1
    if not program.model.hybrid:
        always = LaneState(h=following)
        return Attempt(curve, accurate, always.replace(x=curve.end[0], strain=strain), always)

    verdict = switching.judge(lane, h, curve.end[0])
    jump = verdict.jump if hit is None else functools.partial(switching.retraced, lane, h, hit)
    x, *riders = _jumped(lane, jump, curve.end)
    accepted = verdict.accepted & accurate
    following = jnp.minimum(following, jnp.where(accepted, verdict.longest, lane.h))
    until = jnp.where(accurate, verdict.switches.until, lane.switches.until)
    taken = LaneState(
        x=x, h=following, strain=strain, switches=verdict.switches.replace(until=until)
    )
    rejected = LaneState(h=following, switches=lane.switches.replace(until=until))
    return Attempt(
        curve._replace(end=(curve.end[0], *riders)), accepted, taken, rejected, verdict.hit
    )


def _diffuse(lane: Lane, y: Y, h: Scalar) -> Attempt:
    shape, errors = splitting.draws_shape(lane.program.model), []
    draws = randomness.normals(lane.stream, math.prod(shape)).reshape(shape)
    evaluated, bent = staged(functools.partial(_rates, lane)), lane.program.model.multiplicative
    stages = splitting.Stages()

    def rates(since: Scalar, y: Y) -> Y:
        stages.append((y[0], (slopes := evaluated(since, y))[0]))
        return slopes

    def leg(start: Scalar, y: Y, length: Scalar) -> Y:
        if lane.program.method == EXPLICIT:
            return runge_kutta(rates, start, y, length)
        curve, error2 = _flow(lane, start, y, length)
        errors.append(error2)
        return curve.end

    def kick(number: int, since: Scalar, y: Y) -> Y:
        noise = functools.partial(lane.system.sigma, lane.t + lane.elapsed + since)
        jump = functools.partial(splitting.kicked, noise, h=h / 2, draws=draws[number], bent=bent)
        return _jumped(lane, jump, y) if bent else (jump(y[0]), *y[1:])

    end = splitting.split(leg, kick, y, h)
    # The other half of the stages lie close to these.
    stable, following, pacing = splitting.pace(lane, h, end[0], stages[1::2])
    if errors:
        # Rejecting steps would select their noise, so only a gross error does, and steps aim
        # well below the tolerance. One step's error is random, so it moves h only a little.
        stable &= sum(errors) <= _GROSS_ERROR2
        gentle = jnp.sqrt(jnp.sqrt(step_factor(sum(errors) * (1 / _AIMED_ERROR2))))
        following = jnp.minimum(following, lane.h * gentle)
    following = jnp.where(stable, following, h / 8)
    always = LaneState(h=following, stream=randomness.advance(lane.stream))
    return Attempt(Curve.straight(y, end), stable, always.replace(x=end[0], pacing=pacing), always)
