"""An optax optimiser in place of the filter's own update.

A simulation is dear and an optimiser's step is cheap. So the optimiser takes several steps on the
plane through each round's misfits. Its loss is half the squared distance to where that plane is
zero, which makes precise and loose conditions equally steep.
"""

import functools
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinfer.dynamics.precision import cast, working_precision
from jaxinfer.learning.training import as_optimiser
from jaxinfer.tuning.planes import Plane

if TYPE_CHECKING:
    from optax import GradientTransformation, OptState

_STEPS_PER_ROUND = 50


class Descent:
    """Moves a point by the optimiser `method`."""

    def __init__(self, method: "GradientTransformation") -> None:
        self.method = as_optimiser(method)
        self._follow = jax.jit(functools.partial(_follow, self.method))

    def __call__(
        self, point: np.ndarray, plane: Plane, reach: float, memory: "OptState"
    ) -> "tuple[np.ndarray, OptState]":
        """The next point, within `reach` along each axis, and the optimiser's new `memory`."""
        goal, directions = plane.nearest(np.zeros_like(point))
        if not goal.any():
            return point, memory
        # optax mixes its integer counts with real numbers.
        with working_precision(None) as dtype, jax.numpy_dtype_promotion("standard"):
            arrays = cast((point - 0.5, goal, directions.T @ directions, np.asarray(reach)), dtype)
            memory = self.method.init(jnp.asarray(arrays[0])) if memory is None else memory
            move, memory = self._follow(*arrays, memory)
            return point + np.asarray(move), memory


class _Carry(NamedTuple):
    point: Array
    memory: "OptState"
    best: Array  # The best move so far.
    steps: int


def _follow(
    method: "GradientTransformation",
    start: Array,
    goal: Array,
    projector: Array,
    reach: Array,
    memory: "OptState",
) -> "tuple[Array, OptState]":
    """The optimiser's best move towards `goal`, cut short at `reach` or before it overshoots."""

    def loss(point: Array) -> Array:
        return jnp.sum((projector @ (point - start - goal)) ** 2) / 2

    def step(carry: _Carry) -> _Carry:
        point, memory, best, steps = carry
        value, slope = jax.value_and_grad(loss)(point)
        update, memory = method.update(slope, memory, point, value=value, grad=slope, value_fn=loss)
        move = point + update - start
        # The share of this move at which the loss along it is least.
        share = (move @ goal) / jnp.sum((projector @ move) ** 2)
        move *= jnp.clip(share, 0, jnp.minimum(1, reach / jnp.abs(move).max()))
        best = jnp.where(loss(start + move) < loss(start + best), move, best)
        return _Carry(point + update, memory, best, steps + 1)

    def going(carry: _Carry) -> Array:
        _, _, best, steps = carry
        short = jnp.abs(best).max() < 0.99 * reach
        return short & (loss(start + best) > 0.01 * loss(start)) & (steps < _STEPS_PER_ROUND)

    last = jax.lax.while_loop(going, step, _Carry(start, memory, jnp.zeros_like(goal), 0))
    return last.best, last.memory
