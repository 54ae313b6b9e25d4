"""Which variables are angles, and whether a forcing repeats, read off a system's equations.

The arguments of sines, remainders and their like suggest a period for each variable and for time.
It counts only if the rule does repeat after it.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxinfer.dynamics import System
from jaxinfer.dynamics.operations import bind, evaluate
from jaxinfer.dynamics.precision import is_traced
from jaxinfer.integrate.masking import namespace
from jaxinfer.integrate.model import PERIODIC, Inputs, Model
from jaxinfer.integrate.threads import interruptible

_MOST_CYCLES = 64  # Of the slowest of several frequencies, in their common period.
_DIVISORS = 1, 2, 3, 4  # sin² repeats twice as often as its argument suggests.
_GOLDEN = 0.6180339887498949


class Circles(NamedTuple):
    """The periods of each member, along the last axis.

    Attributes:
        variables: A whole turn of each variable that is an angle, and 0 for the others.
        forcing: That of time. It is 0 where the rule does not change with time, infinite where
            its frequencies have no common period, and NaN where nothing is known to repeat.
    """

    variables: Any
    forcing: Any


def wrapped(difference: Any, circle: Any) -> Any:
    """The shortest way round for an angle, and the `difference` itself where `circle` is 0."""
    xp = namespace(difference)
    return difference - circle * xp.floor(difference / xp.where(circle > 0, circle, 1) + 0.5)


def common_period(frequencies: Any, tolerance: float) -> Any:
    """Of those along the first axis: infinite if there is none, and 0 if all of them are zero."""
    xp = namespace(frequencies)
    slowest = xp.where(frequencies > 0, frequencies, xp.inf).min(0)
    cycles = np.arange(1, _MOST_CYCLES + 1, dtype=frequencies.dtype).reshape(
        -1, *[1] * slowest.ndim
    )
    turns = (frequencies / slowest[None])[:, None] * cycles[None]
    whole = (abs(turns - xp.round(turns)) <= tolerance * turns).all(0)
    return xp.where(whole, cycles, xp.inf).min(0) / slowest


def circles(model: Model, inputs: Inputs, x0: Any) -> Circles:
    """Those of the members that have these parameters and initial states."""
    xp, count = jnp if is_traced(inputs, x0) else np, x0.shape[-1]
    if model.periodic and xp is jnp:
        return _each(model, *jax.lax.stop_gradient((inputs, x0)))
    if not model.periodic:
        known = _declared(model.blank, np.zeros(model.size + 1, model.dtype))
        known[-1] = known[-1] or (np.nan if model.clocked else 0)
        known = xp.repeat(known[:, None], count, axis=1)
        return Circles(known[:-1], known[-1])
    tile = min(max(4096 // model.size**2, 1), 256)  # One size, so that it is compiled once.

    def part(first: int) -> Circles:
        columns = np.minimum(np.arange(first, first + tile), count - 1)
        own, x = jax.tree.map(lambda a: a[..., columns], (inputs.own, x0))
        return _each(model, Inputs(inputs.shared, own), x)

    parts = map(interruptible(part), range(0, count, tile))
    return jax.tree.map(lambda *tiles: np.concatenate(tiles, -1)[..., :count], *parts)


def _declared(system: System, found: Any) -> Any:
    """`found` for the variables and for time, unless the system's `angles` say otherwise."""
    if system.angles is None:
        return found
    named = dict(system.angles)
    time = 0 if "t" in system.names else named.get("t", 0)
    given = np.zeros(len(found), found.dtype)
    given[: len(system.names)], given[-1] = [named.get(name, 0) for name in system.names], time
    return namespace(found).where(
        (given > 0) | (np.arange(len(given)) < len(given) - 1), given, found
    )


@functools.partial(jax.jit, static_argnums=0)
def _each(model: Model, inputs: Inputs, x0: jax.Array) -> Circles:
    def one(own: dict[str, jax.Array], x: jax.Array) -> jax.Array:
        system = model.system(Inputs(inputs.shared, own))
        return _declared(system, _periods(model, system, x))

    found = jax.vmap(one, -1, -1)(inputs.own, x0)
    return Circles(found[:-1], found[-1])


def _periods(model: Model, system: System, x0: jax.Array) -> jax.Array:
    """Those of the variables, and then that of time. A `point` is a state with the time added."""
    size, dtype = model.size, model.dtype
    blur, axes = float(np.finfo(dtype).eps) ** 0.6, jnp.eye(size + 1, dtype=dtype)

    def rule(point: jax.Array) -> jax.Array:
        t = (jnp.round(point[-1]) if model.discrete else point[-1]).astype(system.time_dtype(dtype))
        noise = [system.sigma(t, point[:-1]).ravel()] if model.noisy else []
        return jnp.concatenate([system.rule(t, point[:-1]), *noise, system.guards(t, point[:-1])])

    # One step along an axis shows the frequencies, since a phase that counts is linear in it.
    start, phases = jnp.append(x0, jnp.zeros(1, dtype)), _phases(rule)
    base = phases(start)

    def suggested(axis: jax.Array) -> jax.Array:
        step = 1 + jnp.sum(jnp.abs(start) * axis)
        change = jnp.abs(phases(start + step * axis) - base)
        return common_period(jnp.where(change > blur * jnp.abs(base), change / step, 0), blur)

    periods = jax.lax.map(suggested, axes)
    several, periods = jnp.isinf(periods[-1]), jnp.where(periods < jnp.inf, periods, 0)
    if model.discrete:  # A variable that is added to an angle may be one too, and time is whole.
        forcing = common_period(jnp.stack([1 / periods[-1], jnp.ones((), dtype)]), blur)
        several |= jnp.isinf(forcing) & (periods[-1] > 0)
        periods = jnp.where(periods > 0, periods, periods[:-1].max())
        periods = periods.at[-1].set(jnp.where(forcing < jnp.inf, jnp.round(forcing), 0))

    # The rule is probed near x0, and so late that a forcing which was switched on has settled.
    generic = (np.arange(1, 3 * size + 4) * _GOLDEN % 1).reshape(3, -1).astype(dtype)
    probes = start[None] + generic * (periods + 0.1 * jnp.abs(start) + 0.1)[None]
    probes += (64 * axes[-1] * periods)[None]
    probes = probes.at[:, -1].set(jnp.round(probes[:, -1])) if model.discrete else probes
    values = jax.vmap(rule)(probes)
    lattice = jnp.zeros(values.shape[1], dtype).at[:size].set(periods[:-1] * float(model.discrete))
    allowed = 30 * blur * (jnp.abs(values).max(0) + lattice)

    def repeats(shift: jax.Array) -> jax.Array:
        change = jax.vmap(lambda probe, value: wrapped(rule(probe + shift) - value, lattice))
        return jnp.all(jnp.abs(change(probes, values)) <= allowed[None])

    shares = np.array([_GOLDEN, *(1 / d for d in _DIVISORS)], dtype)
    holds = jax.lax.map(
        lambda shift: jax.vmap(repeats)(jnp.outer(shares, shift)), axes * periods[None]
    )
    # Where any shift leaves the rule as it is, as at a coupling of zero, the whole turn stands.
    idle, share = holds[:, 0], jnp.where(holds[:, 1:], shares[None, 1:], jnp.inf).min(1)
    if model.discrete:  # Its time cannot be divided, and any period describes an idle forcing.
        idle = idle.at[-1].set(holds[-1, 1])
    found = jnp.where(holds[:, 1], periods * jnp.where(idle, 1, share), 0)
    unknown = jnp.where(several, jnp.inf, jnp.nan) if model.clocked else 0
    forcing = jnp.where(idle[-1] & (not model.discrete), 0, found[-1])
    return found.at[-1].set(jnp.where(found[-1] > 0, forcing, unknown))


def _phases(rule: Callable[[jax.Array], jax.Array]) -> Callable[[jax.Array], jax.Array]:
    """The arguments of all periodic operations in `rule`, each in whole turns."""

    def phases(point: jax.Array) -> jax.Array:
        found = [jnp.zeros(1, point.dtype)]

        def apply(equation: Any, inputs: list[Any]) -> list[Any]:
            name = equation.primitive.name
            if name == "jit":
                return evaluate(equation.params["jaxpr"], inputs, apply)
            if name == "cond":  # Every branch counts.
                for branch in equation.params["branches"]:
                    evaluate(branch, inputs[1:], apply)
            if name in PERIODIC and (name != "exp" or jnp.iscomplexobj(inputs[0])):
                argument = jnp.imag(inputs[0]) if name == "exp" else jnp.real(inputs[0])
                turn = jnp.asarray(PERIODIC[name] or inputs[1], point.dtype)
                found.append(jnp.ravel(jnp.asarray(argument, point.dtype) / turn))
            return bind(equation, inputs)

        evaluate(jax.make_jaxpr(rule)(point), [point], apply)
        return jnp.concatenate(found)

    return phases
