"""Which variables are angles, and whether a forcing repeats, read off a system's equations.

The arguments of sines, remainders and their like suggest a period for each variable and for time.
It counts only if the rule does repeat after it.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, JaxprEqn
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxinfer.dynamics import System
from jaxinfer.dynamics.arrays import Either
from jaxinfer.dynamics.operations import CALLS, Atom, bind, callee, evaluate
from jaxinfer.dynamics.precision import is_traced
from jaxinfer.integrate.masking import namespace
from jaxinfer.integrate.model import Inputs, Model, Starts, period_of, rounds
from jaxinfer.integrate.randomness import GOLDEN
from jaxinfer.integrate.threads import host_device, interruptible

_MOST_CYCLES = 64  # Of the slowest of several frequencies, in their common period.
_DIVISORS = 1, 2, 3, 4  # sin² repeats twice as often as its argument suggests.
# Of a suggested period, the shares after which the rule is compared. It repeats after the first
# only if no shift at all changes it.
_SHARES = np.array([GOLDEN, *(1 / divisor for divisor in _DIVISORS)])
_PROBES = 3  # In each round, for each of two guesses at the variables' sizes.
_LATE = 64  # Periods, after which a forcing that was switched on has settled.
# The operations through which a whole number grows at the mean pace of what it was rounded from.
_LINEAR = {"add", "sub", "mul", "neg", "div", "max", "min", "concatenate", "stack"}
_LINEAR |= {"broadcast_in_dim", "reshape", "slice", "squeeze"}

Periods = Float[Either, "variables+1"]  # Of the variables, and then of time.
_Calls = list[tuple[Array, Array]]  # The argument and the result of each periodic operation.
Point = Float[Array, "variables+1"]  # A state with the time added.
Rule = Callable[[Point], Float[Array, "values"]]  # All of a system's functions in a row.


class Circles(NamedTuple):
    """The periods of each member, along the last axis.

    Attributes:
        variables: A whole turn of each variable that is an angle, and 0 for the others.
        forcing: That of time. It is 0 where the rule does not change with time, infinite where
            its frequencies have no common period, and NaN where nothing is known to repeat.
    """

    variables: Float[Either, "variables members"]
    forcing: Float[Either, "members"]


def wrapped(difference: Either, circle: Either) -> Either:
    """The shortest way round for an angle, and the `difference` itself where `circle` is 0."""
    xp = namespace(difference)
    return difference - circle * xp.floor(difference / xp.where(circle > 0, circle, 1) + 0.5)


def common_period(frequencies: Float[Either, "frequencies ..."], tolerance: float) -> Either:
    """Of those along the first axis: infinite if there is none, and 0 if all of them are zero."""
    xp = namespace(frequencies)
    slowest = xp.where(frequencies > 0, frequencies, xp.inf).min(0)
    cycles = np.arange(1, _MOST_CYCLES + 1, dtype=frequencies.dtype).reshape(
        -1, *[1] * slowest.ndim
    )
    turns = (frequencies / slowest[None])[:, None] * cycles[None]
    whole = (abs(turns - xp.round(turns)) <= tolerance * turns).all(0)
    return xp.where(whole, cycles, xp.inf).min(0) / slowest


def circles(model: Model, inputs: Inputs, x0: Starts) -> Circles:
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
        with jax.default_device(host_device()):  # A GPU would idle through such small loops.
            return _each(model, Inputs(inputs.shared, own), x)

    parts = map(interruptible(part), range(0, count, tile))
    return jax.tree.map(lambda *tiles: np.concatenate(tiles, -1)[..., :count], *parts)


def _declared(system: System, found: Periods) -> Periods:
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
def _each(model: Model, inputs: Inputs, x0: Array) -> Circles:
    def one(own: dict[str, Array], x: Array) -> Array:
        system = model.system(Inputs(inputs.shared, own))
        return _declared(system, _periods(model, system, x))

    found = jax.vmap(one, -1, -1)(inputs.own, x0)
    return Circles(found[:-1], found[-1])


def _periods(model: Model, system: System, x0: Array) -> Periods:
    """Those that the equations suggest, and after which they do repeat."""
    dtype = model.dtype

    def rule(point: Point) -> Array:
        t = (jnp.round(point[-1]) if model.discrete else point[-1]).astype(system.time_dtype(dtype))
        noise = [system.sigma(t, point[:-1]).ravel()] if model.noisy else []
        return jnp.concatenate([system.rule(t, point[:-1]), *noise, system.guards(t, point[:-1])])

    start = jnp.append(x0, jnp.zeros(1, dtype))
    trace = jax.make_jaxpr(rule)(start)
    periods, aperiodic = _suggested(model, trace, start)
    holds = _tested(model, rule, trace.out_avals[0].size, start, periods)
    # Where any shift leaves the rule as it is, as at a coupling of zero, the whole turn stands.
    idle, whole = holds[:, 0], holds[:, 1]
    share = jnp.where(holds[:, 1:], _SHARES[None, 1:].astype(dtype), jnp.inf).min(1)
    if model.discrete:  # Its time cannot be divided, and any period describes an idle forcing.
        idle = idle.at[-1].set(whole[-1])
    found = jnp.where(whole, periods * jnp.where(idle, 1, share), 0)
    unknown = jnp.where(aperiodic, jnp.inf, jnp.nan) if model.clocked else 0
    forcing = jnp.where(idle[-1] & (not model.discrete), 0, found[-1])
    return found.at[-1].set(jnp.where(found[-1] > 0, forcing, unknown))


def _blur(dtype: np.dtype) -> float:
    """The relative difference that counts as rounding."""
    return float(np.finfo(dtype).eps) ** 0.6


def _suggested(model: Model, trace: ClosedJaxpr, start: Point) -> tuple[Periods, Array]:
    """The periods of the phases along each axis, and whether time's have none in common."""
    dtype, blur = model.dtype, _blur(model.dtype)
    base, calls = _phases(trace, start)

    def along(axis: Point) -> Array:
        """A phase counts if it grows evenly along the axis. In a large unit, only far along."""
        far = jnp.where((axis[-1] > 0) & model.discrete, 1, 1 / np.finfo(dtype).eps).astype(dtype)
        steps = (1 + jnp.sum(jnp.abs(start) * axis)) * jnp.stack([jnp.ones_like(far), far])
        moved = jax.vmap(lambda step: _phases(trace, start + step * axis, calls)[0])
        once, twice = jnp.split(moved(jnp.append(steps, 2 * steps)) - base[None], 2)
        change, noise = jnp.abs(once), blur * jnp.abs(base)[None]
        counts = (change > noise) & (jnp.abs(twice - 2 * once) <= noise + blur * change)
        near, far = jnp.where(counts, change / steps[:, None], 0)
        return common_period(jnp.where(change[0] < 1e-3 * jnp.abs(base), far, near), blur)

    periods = jax.lax.map(along, jnp.eye(start.size, dtype=dtype))
    aperiodic, periods = jnp.isinf(periods[-1]), jnp.where(periods < jnp.inf, periods, 0)
    if model.discrete:  # A variable that is added to an angle may be one too, and time is whole.
        forcing = common_period(jnp.stack([1 / periods[-1], jnp.ones((), dtype)]), blur)
        aperiodic |= jnp.isinf(forcing) & (periods[-1] > 0)
        periods = jnp.where(periods > 0, periods, periods[:-1].max())
        repeats = (forcing < jnp.inf) & model.clocked  # An idle time would be probed at length.
        periods = periods.at[-1].set(jnp.where(repeats, jnp.round(forcing), 0))
    return periods, aperiodic


class _Probing(NamedTuple):
    rounds: Float[Array, ""]
    holds: Bool[Array, "shares"]  # After which shares the rule has repeated at every probe.
    largest: Float[Array, "2 values"]  # Of the rule, for each guess at the variables' sizes.


def _tested(
    model: Model, rule: Rule, values: int, start: Point, periods: Periods
) -> Bool[Array, "variables+1 shares"]:
    """Whether the rule, of so many `values`, repeats after the `_SHARES` of each period."""
    dtype, blur, axes = model.dtype, _blur(model.dtype), jnp.eye(start.size, dtype=model.dtype)
    generic = (np.arange(1, _PROBES * start.size + 1) * GOLDEN % 1).astype(dtype)
    # The probes lie near x0. A variable that starts at zero has no known size, and gets two.
    room, guesses = periods + 0.1 * jnp.abs(start), np.array([[0.1], [blur**2]], dtype)
    room = jnp.where(room[None] > 0, room[None], guesses)[:, None]
    # A map's values may differ by whole turns of its angles.
    lattice = jnp.zeros(values, dtype).at[: model.size].set(periods[:-1] * float(model.discrete))
    # A pulse that falls between the probes would pass for no forcing, or for a faster one.
    most = float(np.finfo(dtype).eps) ** -0.27 if len(model.roundings) else 64

    def probes(shift: Point, rounds: Array) -> Float[Array, "probes variables+1"]:
        """From round to round, they move along the axis of the shift."""
        places = generic.reshape(_PROBES, -1) + jnp.where(shift > 0, rounds * GOLDEN % 1, 0)[None]
        points = start[None] + ((places % 1)[None] * room).reshape(-1, start.size)
        points += (_LATE * axes[-1] * periods)[None]
        return points.at[:, -1].set(jnp.round(points[:, -1])) if model.discrete else points

    def probe(shift: Point, known: _Probing) -> _Probing:
        points = probes(shift, known.rounds)
        there = jax.vmap(rule)(points)
        largest = jnp.maximum(known.largest, jnp.abs(there).reshape(2, _PROBES, -1).max(1))
        allowed, finite = 30 * blur * (largest + lattice[None]), jnp.isfinite(largest)

        def repeats(shift: Point) -> Array:
            change = jax.vmap(lambda at, value: wrapped(rule(at + shift) - value, lattice))
            alike = jnp.abs(change(points, there)).reshape(2, _PROBES, -1) <= allowed[:, None]
            return jnp.all(alike | ~finite[:, None]) & finite.any(0).all()

        holds = jax.vmap(repeats)(jnp.outer(_SHARES.astype(dtype), shift))
        return _Probing(known.rounds + 1, known.holds & holds, largest)

    def test(shift: Point) -> Array:
        def doubtful(known: _Probing) -> Array:
            return (known.rounds < most) & (known.holds.sum() > 1) & (shift > 0).any()

        every, nothing = jnp.ones(len(_SHARES), bool), jnp.zeros((2, values), dtype)
        first = _Probing(jnp.zeros((), dtype), every, nothing)
        return jax.lax.while_loop(doubtful, functools.partial(probe, shift), first).holds

    return jax.lax.map(test, axes * periods[None])


def _phases(trace: ClosedJaxpr, point: Array, fixed: _Calls | None = None) -> tuple[Array, _Calls]:
    """The arguments of all periodic operations in whole turns, and the calls of those.

    Given the calls at another point, their results stay `fixed`. Then a phase changes at its mean
    pace: a wave inside it stands still, and a rounding inside it grows evenly.
    """
    found, calls = [jnp.zeros(1, point.dtype)], _Calls()

    def apply(equation: JaxprEqn, inputs: list[Array]) -> list[Array]:
        name, params = equation.primitive.name, equation.params
        if name in CALLS:
            return evaluate(callee(equation), inputs, apply)
        if name == "convert_element_type" and _is_unrounded(equation.invars[0], inputs[0]):
            kind = params["new_dtype"]
            return inputs if kind.kind in "iu" else [inputs[0].astype(kind)]
        given, inputs = inputs, _matched(equation, inputs, point.dtype)
        for branch in params["branches"] if name == "cond" else ():  # Every branch counts.
            evaluate(branch, inputs[1:], apply)
        if name == "scan" and params["length"]:  # So do a loop's first turns.
            body = params["jaxpr"]
            for turn in range(min(params["length"], 4)):
                rows = zip(inputs, body.in_avals, strict=True)
                evaluate(body, [a[turn] if jnp.ndim(a) > b.ndim else a for a, b in rows], apply)
        outputs = bind(equation, inputs)
        if not (period := period_of(equation)):
            return outputs
        argument = jnp.imag(given[0]) if name == "exp" else jnp.real(given[0])
        turn = jnp.asarray(given[1] if name == "rem" else period, point.dtype)
        found.append(jnp.ravel(jnp.asarray(argument, point.dtype) / turn))
        calls.append((argument, outputs[0]) if fixed is None else fixed[len(calls)])
        first, output = calls[-1]
        # A rounding's result stays real, even where it should be an integer.
        return [output.astype(argument.dtype) + (argument - first) if rounds(equation) else output]

    evaluate(trace, [point], apply)
    return jnp.concatenate(found), calls


def _is_unrounded(variable: Atom, value: ArrayLike) -> bool:
    """Whether a real number stands in for this integer of a trace."""
    kinds = variable.aval.dtype, jnp.result_type(value)
    return jnp.issubdtype(kinds[0], jnp.integer) and jnp.issubdtype(kinds[1], jnp.floating)


def _matched(equation: JaxprEqn, inputs: list[Array], real: np.dtype) -> list[Array]:
    """Inputs whose integers are all real if the operation allows that, and otherwise all whole."""
    if not any(map(_is_unrounded, equation.invars, inputs)):
        return inputs
    kinds = [variable.aval.dtype for variable in equation.invars]
    name = equation.primitive.name
    linear = name in _LINEAR or (name == "select_n" and kinds[0].kind == "b")
    return [
        jnp.asarray(a).astype(real if linear else kind) if jnp.issubdtype(kind, jnp.integer) else a
        for a, kind in zip(inputs, kinds, strict=True)
    ]
