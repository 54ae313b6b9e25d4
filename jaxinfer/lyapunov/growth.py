"""The growth of a frame of tangents over a fixed time, in a form that autodiff can follow."""

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxinfer.dynamics import System
from jaxinfer.dynamics.arrays import Scalar, StateMap, Vector
from jaxinfer.dynamics.inputs import around, serve
from jaxinfer.dynamics.precision import varying_alike
from jaxinfer.integrate.driver import Batch, Call, Work
from jaxinfer.integrate.engines.base import Run
from jaxinfer.integrate.lane import Lane, LaneState
from jaxinfer.integrate.model import Model
from jaxinfer.integrate.observers.base import Observer, Record, Step
from jaxinfer.integrate.observers.frames import PerRow, Rows, inverse_lengths, projected_off, push
from jaxinfer.integrate.program import GROUP, Program
from jaxinfer.integrate.randomness import WORD, seeds, uniform
from jaxinfer.integrate.state import State, select
from jaxinfer.integrate.steppers import splitting
from jaxinfer.integrate.steppers.accuracy import path_tolerance
from jaxinfer.integrate.steppers.explicit import runge_kutta

_UNROLLED = 4  # Up to so many tangents, Gram-Schmidt is quicker than the library's QR.
_KEPT_GROUPS = 256  # A longer run keeps only some of its states, and computes the rest again.
_forgetful = functools.partial(jax.checkpoint, prevent_cse=False)

# A state above its tangents. XLA computes a stage once if it is one array, and else for each use.
_Stack = Float[Array, "1+k variables"]


class Grown(NamedTuple):
    """A state, its orthonormal tangents, and the logarithm of each one's growth."""

    x: Vector
    rows: Rows
    logs: PerRow


def _faint(rows: Rows) -> float:
    """The length that stands in for zero, where a map flattens a tangent completely."""
    return float(jnp.finfo(rows.dtype).tiny) ** 0.4


def _rescaled(rows: Rows) -> tuple[Rows, PerRow]:
    """Orthonormal rows with the same nested spans, and the logarithms of their former lengths.

    Any triangular change of the rows leaves the exponents as they are, if its diagonal is counted
    and `_finished` follows. So for many rows that change counts as a constant, which spares the
    derivative of a QR decomposition at each step.
    """
    if len(rows) <= _UNROLLED:
        done, inverses = [], []
        for _ in range(len(rows)):
            inverses.append(inverse_lengths(rows[0], _faint(rows) ** 2))
            done.append(rows[0] * inverses[-1])
            rows = projected_off(rows[1:], done[-1])
        return jnp.stack(done), -jnp.log(jnp.stack(inverses))
    lower = jnp.linalg.qr(jax.lax.stop_gradient(rows).T, mode="r").T
    # What is left of a row that lay in the span of the earlier ones is rounding error.
    least = float(jnp.finfo(rows.dtype).eps) * jnp.abs(lower).max(1) + _faint(rows)
    lengths, eye = jnp.maximum(abs(lower.diagonal()), least), np.eye(len(rows), dtype=rows.dtype)
    lower = jnp.where(eye > 0, lengths[None], lower * jnp.sign(lower.diagonal())[None])
    rows = solve_triangular(lower, eye, lower=True) @ rows
    # This changes no value. It keeps the derivatives of later rows from growing along earlier ones.
    return rows - jnp.tril(rows @ rows.T, -1) @ rows, jnp.log(lengths)


def _finished(grown: Grown) -> Grown:
    if len(grown.rows) <= _UNROLLED:
        return grown
    columns, upper = jnp.linalg.qr(grown.rows.T)
    lengths = upper.diagonal()
    rows = jnp.where(lengths[:, None] < 0, -columns.T, columns.T)
    return Grown(grown.x, rows, grown.logs + jnp.log(jnp.abs(lengths) + _faint(rows)))


def _with_tangents(function: StateMap, stack: _Stack) -> _Stack:
    """Its value at the state, above its Jacobian applied to each tangent."""
    value, linear = jax.linearize(function, stack[0])
    return jnp.concatenate([value[None], jax.vmap(linear)(stack[1:])])


def _moved(system: System, t: Scalar, h: Scalar, key: PRNGKeyArray | None, stack: _Stack) -> _Stack:
    """After one step of a map, or one of the length `h` of a flow."""
    model = Model.of(system)
    if not system.discrete:  # A step that ends on a sample of an input must not see past it.
        system = around(system, t + h / 2)

    def rule(t: Scalar, stack: _Stack) -> _Stack:
        return _with_tangents(functools.partial(system.rule, t), stack)

    def normals(shape: tuple[int, ...]) -> Array:
        """They are the same in either precision."""
        return jax.random.normal(key, shape, np.float32).astype(stack.dtype)

    if system.noise is None:
        return rule(t, stack) if system.discrete else runge_kutta(rule, t, stack, h)
    if system.discrete:
        draws = normals(system.noise.shape[1:])
        return rule(t, stack) + _with_tangents(lambda x: system.sigma(t, x) @ draws, stack)
    draws = normals(splitting.draws_shape(model))

    def leg(start: Scalar, stack: _Stack, length: Scalar) -> _Stack:
        return runge_kutta(rule, t + start, stack, length)

    def kick(number: int, since: Scalar, stack: _Stack) -> _Stack:
        noise, bent = functools.partial(system.sigma, t + since), model.multiplicative
        return _with_tangents(
            lambda x: splitting.kicked(noise, x, h / 2, draws[number], bent), stack
        )

    return splitting.split(leg, kick, stack, h)


@functools.partial(jax.jit, static_argnames="count")
def by_even_steps(
    system: System, rows: Rows, t0: Array, h: Array, key: PRNGKeyArray | None, count: int
) -> Grown:
    """After so many steps of the length `h`. `t0` and `h` have the type of the system's time."""
    start = Grown(system.x0, rows, jnp.zeros(len(rows), rows.dtype))
    if system.recorded and not system.discrete:
        start = start._replace(x=start.x * jnp.where(serve(system, t0, t0 + count * h), 1, jnp.nan))
    system, start, t0, key = varying_alike((system, start, t0, key))

    # A flow's steps are short beside its rates, so several can share one orthonormalisation.
    group = 1 if system.discrete else min(GROUP, count)
    groups = -(-count // group)
    chunk = groups if groups <= _KEPT_GROUPS else math.isqrt(groups)
    numbers = jnp.arange((groups + -groups % chunk) * group, dtype=np.int32)

    def step(grown: Grown, number: Int[Array, ""]) -> tuple[Grown, None]:
        own_key = None if key is None else jax.random.fold_in(key, number)
        t = t0 + h * jnp.minimum(number, count - 1).astype(h.dtype)
        stack = _moved(system, t, h, own_key, jnp.concatenate([grown.x[None], grown.rows]))
        new = grown._replace(x=stack[0], rows=stack[1:])
        return select(number < count, new, grown) if len(numbers) > count else new, None

    def steps(grown: Grown, numbers: Int[Array, "group"]) -> tuple[Grown, None]:
        if system.discrete:
            grown = step(grown, numbers[0])[0]
        else:  # Its stages are quicker to compute again than to keep.
            grown = jax.lax.scan(_forgetful(step), grown, numbers)[0]
        rows, logs = _rescaled(grown.rows)
        return Grown(grown.x, rows, grown.logs + logs), None

    run, chunks = functools.partial(jax.lax.scan, steps), numbers.reshape(-1, chunk, group)
    if len(chunks) == 1:
        return _finished(run(start, chunks[0])[0])
    return _finished(jax.lax.scan(_forgetful(run), start, chunks)[0])


class _GrowthState(State):
    rows: Rows
    logs: PerRow


@dataclass(frozen=True)
class _Growth(Observer[_GrowthState]):
    k: int

    def shapes(self, program: Program) -> _GrowthState:
        return _GrowthState.shaped(k=self.k, variables=program.model.size)

    def riders(self, lane: Lane[_GrowthState]) -> Rows:
        return lane.own.rows

    def rates(self, lane: Lane, since: Scalar, x: Vector, riders: Rows) -> Rows:
        return push(functools.partial(lane.field, since), x, riders)

    def jumped(self, lane: Lane, jump: StateMap, x: Vector, riders: Rows) -> Rows:
        return push(jump, x, riders)

    def observe(self, lane: Lane[_GrowthState], step: Step) -> _GrowthState:
        rows, logs = _rescaled(step.riders.end)
        return _GrowthState(rows=rows, logs=lane.own.logs + logs)

    def record(self, lane: Lane) -> Record:
        return lane.own.logs


@functools.partial(jax.jit, static_argnames="most_steps")
def by_chosen_steps(
    system: System, rows: Rows, t0: Array, time: Array, key: PRNGKeyArray | None, most_steps: int
) -> tuple[Grown, Scalar]:
    """After this time, in the steps of `simulate`. Also their count, as `replay` gives it."""

    def run(call: Call) -> tuple[tuple[Grown, Array], None]:
        model = call.program.model
        given = LaneState(
            x=call.x0,
            t=t0,
            h=1e-3 * time,
            stream=uniform(call.extra, 2, 1, model.dtype) * WORD if model.noisy else None,
            tolerance=path_tolerance(model.dtype) if key is None else splitting.TOLERANCE,
            first=time,
            cap=np.inf,
            circle=call.circles.variables,
            observed=(_GrowthState(rows=rows[..., None]),),
        )
        lane = call.runner.run(Run(call.program, call.inputs, given, np.zeros(1), lambda a: a))[0]
        return (Grown(lane.x, lane.observed[0].rows, lane.observed[0].logs), lane.steps), None

    work = Work((_Growth(len(rows)),), run, lambda program: None, most_steps=most_steps)
    found = work(Batch(system, {}, seeds(key, np.arange(1))))[0]
    grown, steps = jax.tree.map(lambda a: a[..., 0], found)
    return _finished(grown), steps
