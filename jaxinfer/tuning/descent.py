"""An optax optimiser on its way to a target.

A simulation is dear and an optimiser's step is cheap. So each round measures the misfits and their
slopes once, and the optimiser takes several steps on that plane. Its loss is half the squared
distance to where the plane is zero, which makes precise and loose conditions equally steep.
"""

import functools
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinfer.dynamics.precision import cast, working_precision
from jaxinfer.inference.neural.training import as_optimiser
from jaxinfer.tuning.judge import Distances, Judge
from jaxinfer.tuning.planes import Candidate, Plane
from jaxinfer.tuning.seeker import PRECISE, Best, Seeker, Step, next_length

# Lengths are in search coordinates, along the axis that changes most.
_FIRST_REACH, _LONGEST_REACH, _RADIUS = 0.1, 0.25, 0.02
_STEPS_PER_ROUND = 50
_PLANE_STEPS = 1 << 13  # Of each run that measures slopes, at most.
_PATIENCE, _ROUNDS = 12, 300  # Rounds without progress, and in all.


class AcceptedPoint(NamedTuple):
    """The last point that was no setback."""

    point: np.ndarray
    cost: float
    error: float
    plane: Plane


@dataclass(frozen=True, eq=False)
class Walker(Seeker):
    """A seeker that follows gradients. Its `mean` is the point to run next.

    Attributes:
        memory: The optimiser's state.
        reach: How far a plane is trusted.
    """

    memory: Any = None
    accepted: AcceptedPoint | None = None
    reach: float = _FIRST_REACH
    coasting: int = 0

    @property
    def stalled(self) -> bool:
        return self.idle >= _PATIENCE or len(self.path) >= _ROUNDS

    def refuted(self, point: np.ndarray, distances: Distances) -> "Walker":
        misfit = max(distances.misfit(2)[0], 1.1)
        best = self.best._replace(cost=max(misfit, self.best.cost), misfit=misfit)
        new = replace(self, mean=point, best=best, arrival=None, accepted=None)
        return replace(new, wanted=2 * self.wanted, idle=self.idle + 3)


class Descent:
    """Moves seekers by the optimiser `method`."""

    def __init__(self, judge: Judge, method: Any) -> None:
        self.judge, self.method = judge, as_optimiser(method)
        self._follow = jax.jit(functools.partial(_follow, self.method))

    def step(self, seeker: Seeker) -> Walker:
        """Run at the seeker's point, and choose the next."""
        judge = self.judge
        walker = seeker if isinstance(seeker, Walker) else Walker(**vars(seeker))
        point, steps = walker.mean, min(walker.wanted, judge.longest)
        candidate = Candidate(judge, judge.box.flat(point), steps)
        walker, last = _noted(walker, candidate, steps), walker.accepted
        unsettled = candidate.distances.unsettled[0]
        if unsettled and last is not None and walker.coasting < 2:
            # Runs do not settle at a bifurcation, and the way on lies beyond it.
            return replace(
                walker, mean=point + (point - last.point) / 2, coasting=walker.coasting + 1
            )
        if (
            last is not None
            and not candidate.cost < 1.1 * last.cost + 3 * (candidate.error + last.error) + 1
        ):
            reach = np.abs(point - last.point).max() / 3
        elif candidate.cost < np.inf:
            radius = _RADIUS if last is None else min(2 * last.plane.radius, _RADIUS)

            def place(offsets: np.ndarray) -> np.ndarray:
                return judge.box.flat(point + offsets)

            plane = candidate.plane(place, point.size, radius, min(steps, _PLANE_STEPS))
            last = AcceptedPoint(point, candidate.cost, candidate.error, plane)
            reach = min(1.5 * walker.reach, _LONGEST_REACH)
        else:
            return replace(walker, idle=_PATIENCE)
        mean, memory = self._move(last, reach, walker.memory)
        near = (
            last.point is point
            and candidate.cost < 1
            and candidate.error < 1.3 * PRECISE
            and not unsettled
        )
        # The step corrects a misfit that this run can tell from its own error.
        final = mean if candidate.cost > max(candidate.error, 0.3) else point
        arrival = (
            Best(final, candidate.cost, candidate.cost, candidate.error, steps) if near else None
        )
        aim = max(candidate.cost / 6, PRECISE)
        stuck = last.point is point and np.array_equal(mean, point)
        return replace(
            walker,
            mean=mean,
            memory=memory,
            accepted=last,
            reach=reach,
            coasting=0,
            arrival=arrival,
            wanted=2 * steps if unsettled else next_length(steps, candidate.error, aim),
            idle=walker.idle + 3 * stuck,
        )

    def _move(self, last: AcceptedPoint, reach: float, memory: Any) -> tuple[np.ndarray, Any]:
        goal, directions = last.plane.nearest(np.zeros_like(last.point))
        if not goal.any():
            return last.point, memory
        # optax mixes its integer counts with real numbers.
        with working_precision(None) as dtype, jax.numpy_dtype_promotion("standard"):
            arrays = last.point - 0.5, goal, directions.T @ directions, np.asarray(reach)
            arrays = cast(arrays, dtype)
            memory = self.method.init(jnp.asarray(arrays[0])) if memory is None else memory
            move, memory = self._follow(*arrays, memory)
            return last.point + np.asarray(move), memory


def _noted(walker: Walker, candidate: Candidate, steps: float) -> Walker:
    """After seeing `candidate`, which is at its mean."""
    distances, point = candidate.distances, walker.mean
    plain, misfit = distances.misfit()[0], distances.misfit(2)[0]
    points = np.broadcast_to(point, (2 * point.size + 1, point.size))
    path = (*walker.path, Step(points, distances.exponents[0], plain, steps))
    best, cost = walker.best, candidate.cost + 2 * candidate.error
    if not distances.unsettled[0] and (cost < best.cost or len(path) <= 2):
        best = Best(point, cost, misfit, np.nan_to_num(misfit - plain) / 2, steps)
    if cost < 0.97 * walker.record or (walker.accepted is None and len(path) <= 2):
        return replace(walker, path=path, best=best, record=cost, idle=0)
    return replace(walker, path=path, best=best, idle=walker.idle + 1)


def _follow(
    method: Any, start: Array, goal: Array, projector: Array, reach: Array, memory: Any
) -> tuple[Array, Any]:
    """The optimiser's best move towards `goal`, cut short at `reach` or before it overshoots."""

    def loss(point: Array) -> Array:
        return jnp.sum((projector @ (point - start - goal)) ** 2) / 2

    def step(carry: Any) -> Any:
        point, memory, best, count = carry
        value, slope = jax.value_and_grad(loss)(point)
        update, memory = method.update(slope, memory, point, value=value, grad=slope, value_fn=loss)
        move = point + update - start
        share = (move @ goal) / jnp.sum((projector @ move) ** 2)
        move *= jnp.clip(share, 0, jnp.minimum(1, reach / jnp.abs(move).max()))
        best = jnp.where(loss(start + move) < loss(start + best), move, best)
        return point + update, memory, best, count + 1

    def going(carry: Any) -> Array:
        _, _, best, count = carry
        short = jnp.abs(best).max() < 0.99 * reach
        return short & (loss(start + best) > 0.01 * loss(start)) & (count < _STEPS_PER_ROUND)

    _, memory, best, _ = jax.lax.while_loop(going, step, (start, memory, jnp.zeros_like(goal), 0))
    return best, memory
