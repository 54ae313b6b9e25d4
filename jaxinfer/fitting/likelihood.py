"""The log-likelihood of a finished fit's data, as a function that JAX can transform."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxinfer.filters import Gaussian
from jaxinfer.filters.conditioning import log_density
from jaxinfer.fitting.segments import BLOCK, Chunk, Plan
from jaxinfer.fitting.state_space import StateSpace, Steps
from jaxinfer.integrate.threads import interruptible
from jaxinfer.numerics.least_squares import traced_least_squares

_BROAD = 1e3  # The spread of a first state that is as good as free, in units of its size.


class FirstStates(NamedTuple):
    """The normal prior of first states that were unknowns of the fit."""

    mean: Float[Array, "variables lanes"]
    spread: Float[Array, "variables lanes"]


class Part(NamedTuple):
    """A chunk of the data. If it has a `prior`, its first states are fitted anew."""

    start: Gaussian
    steps: Steps
    prior: FirstStates | None


def stacked_parts(plan: Plan) -> list[Part]:
    """All chunks, with those of one length stacked along a first axis."""

    def part(chunk: Chunk) -> Part:
        if plan.origins is None:
            return Part(chunk.start, chunk.steps, None)
        mean = chunk.start.mean
        spread = np.broadcast_to(_BROAD * plan.sizes[:, None], mean.shape)
        if plan.first is not None:  # `x0_std` holds the first state of each run.
            known = np.isin(plan.data.openings[chunk.opens], plan.data.runs)
            mean = np.where(known, plan.first[0][:, None], mean)
            spread = np.where(known, plan.first[1][:, None], spread)
        return Part(chunk.start, chunk.steps, FirstStates(mean, spread))

    chunks = sorted(plan.chunks(), key=lambda chunk: len(chunk.samples))
    groups = itertools.groupby(chunks, lambda chunk: len(chunk.samples))
    return [jax.tree.map(lambda *a: np.stack(a), *map(part, group)) for _, group in groups]


@interruptible
@eqx.filter_jit
def log_likelihood(model: StateSpace, stacks: Sequence[Part]) -> Array:
    """That of `stacked_parts`. It is differentiable in both modes."""

    @jax.checkpoint
    def of_block(belief: Gaussian, steps: Steps) -> tuple[Gaussian, Array]:
        belief, (whitened, log_spread) = model.innovations(belief, steps)
        seen = steps.counted[:, None] & ~jnp.isnan(steps.y)
        return belief, log_density(whitened, log_spread, seen).sum()

    def of_part(part: Part) -> Array:
        belief, cost = _best_start(model, part)
        blocks = jax.tree.map(lambda a: a.reshape(-1, BLOCK, *a.shape[1:]), part.steps)
        return jax.lax.scan(of_block, belief, blocks)[1].sum() - cost

    return jnp.stack([jax.lax.map(of_part, stack).sum() for stack in stacks]).sum()


def _best_start(model: StateSpace, part: Part) -> tuple[Gaussian, Array | float]:
    """The first states that suit `model` best, and what their prior charges for them."""
    if part.prior is None:
        return part.start, 0.0
    mean, spread = part.prior

    def start(z: Array) -> Gaussian:
        return Gaussian(mean + spread * z, part.start.factor)

    def misses(z: Array, model: StateSpace) -> tuple[Array, Array]:
        _, (whitened, _) = model.innovations(start(z), part.steps)
        return whitened, z

    fitted = (part.start.mean - mean) / jnp.where(spread > 0, spread, 1)
    z = traced_least_squares(misses, fitted, model)
    return start(z), jnp.sum(z**2) / 2
