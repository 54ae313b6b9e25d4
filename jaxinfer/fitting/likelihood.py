"""The log-likelihood of a finished fit's data, as a function that JAX can transform."""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinfer.dynamics.arrays import Parameters
from jaxinfer.dynamics.parameters import ParameterVector
from jaxinfer.dynamics.precision import is_traced, working_precision
from jaxinfer.filters import Gaussian
from jaxinfer.filters.conditioning import log_density
from jaxinfer.fitting import orbits
from jaxinfer.fitting.evaluation import tolerances, with_gradient
from jaxinfer.fitting.parameters import Limits
from jaxinfer.fitting.problem import first_limits
from jaxinfer.fitting.scoring import Score
from jaxinfer.fitting.segments import BLOCK, Plan
from jaxinfer.fitting.state_space import StateSpace, Steps
from jaxinfer.integrate.state import select
from jaxinfer.integrate.threads import interruptible

_REFITS = 10  # Steps in which the first states are fitted anew.

Part = tuple[Gaussian, Steps]  # A chunk of the data.


def stacked_parts(plan: Plan) -> list[Part]:
    """All chunks, with those of one length stacked along a first axis."""
    chunks = sorted(plan.chunks(), key=lambda chunk: len(chunk.samples))
    groups = itertools.groupby((chunk[:2] for chunk in chunks), lambda part: len(part[1].h))
    return [jax.tree.map(lambda *a: np.stack(a), *group) for _, group in groups]


@interruptible
@eqx.filter_jit
def of_filter(model: StateSpace, stacks: Sequence[Part]) -> Array:
    """That of `stacked_parts`. It is differentiable in both modes."""

    def of_step(belief: Gaussian, step: Steps) -> tuple[Gaussian, Array]:
        belief, trace = model.step(belief, step)
        seen = step.counted[None] & ~jnp.isnan(step.y)
        return belief, log_density(trace.whitened, trace.log_spread, seen).sum()

    def of_part(part: Part) -> Array:
        blocks = jax.tree.map(lambda a: a.reshape(-1, BLOCK, *a.shape[1:]), part[1])
        of_block = jax.checkpoint(functools.partial(jax.lax.scan, of_step))
        return jax.lax.scan(of_block, part[0], blocks)[1].sum()

    return jnp.stack([jax.lax.map(of_part, stack).sum() for stack in stacks]).sum()


def of_orbits(
    model: StateSpace, plan: Plan, near: Parameters, dtype: np.dtype
) -> Callable[[Array], Array]:
    """A function of one vector with the values that `near` names. Call both in this precision.

    It fits the first states anew, less what their prior charges. At their optimum they have no
    slope, so its gradient is the one with them held.
    """
    assert plan.origins is not None
    layout, first = ParameterVector(near, near), first_limits(plan, model.system.x0)
    start = np.append(plan.origins, layout.flatten(near) if near else [])
    others = np.broadcast_arrays(start[plan.origins.size :], -np.inf, np.inf, 0, 0, False)
    limits = Limits._make(map(np.append, first, others))._replace(start=start)
    with jax.core.eval_context():
        arguments = model.frozen(dtype), replace(plan, dtype=dtype), limits, layout.named
        evaluator = orbits.as_experiments(model.system, *arguments).evaluator(dtype)
    origins, mean, precision = (
        a.astype(dtype) for a in (plan.origins.ravel(), first.mean, first.precision)
    )
    count, damping = len(origins), float(np.finfo(dtype).eps) ** 0.7

    def posterior(x0: Array, values: Array) -> Score:
        vectors = (jnp if is_traced(x0, values) else np).concatenate([x0, values])[None]
        score = evaluator.scores(vectors, tolerances(dtype)[1], orbits.PATIENCE).chosen(0)
        return score._replace(value=score.value - precision @ (x0 - mean) ** 2 / 2)

    def refitted(values: Array) -> tuple[Array, Array]:
        def attempt(_: int, state: tuple[Array, Score, Array]) -> tuple[Array, Score, Array]:
            x0, old, share = state
            matrix = old.information[:count, :count] + np.diag(precision)
            units = jnp.where(jnp.diag(matrix) > 0, jnp.diag(matrix) ** -0.5, 0)
            matrix = matrix * jnp.outer(units, units) + damping * np.eye(count, dtype=dtype)
            pull = old.gradient[:count] + precision * (mean - x0)
            moved = x0 + share * units * jnp.linalg.solve(matrix, units * pull)
            new = posterior(moved, values)
            better = moved, new, jnp.minimum(2 * share, 1)
            return select(new.value > old.value, better, (x0, old, share / 4))

        with working_precision(dtype, values):
            state = origins, posterior(origins, values), np.ones((), dtype)
            if is_traced(values):
                state = jax.lax.fori_loop(0, _REFITS, attempt, state)
            else:
                state = functools.reduce(lambda state, i: attempt(i, state), range(_REFITS), state)
        return state[1].value, state[1].gradient[count:]

    return with_gradient(refitted)
