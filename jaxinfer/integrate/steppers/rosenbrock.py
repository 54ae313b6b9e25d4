"""A linearly implicit step for stiff flows. It needs no iteration, so a kernel can run it."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array

from jaxinfer.dynamics.arrays import Scalar
from jaxinfer.integrate.steppers.curve import Curve, Rhs, Y, staged

# RODAS (Hairer and Wanner 1996, section VI.4): L-stable, of orders 4 and 3. For each stage: its
# time, its weight of ∂f/∂t, and the weights of earlier stages in its state and beside its rate.
_GAMMA = 0.25
_FIFTH_STATE = (1.221224509226641, 6.019134481288629, 12.53708332932087, -0.687886036105895)
_STAGES = (
    (0, 0.25, (), ()),
    (0.386, -0.1043, (1.544,), (-5.6688,)),
    (
        *(0.21, 0.1035),
        (0.9466785280815826, 0.2557011698983284),
        (-2.430093356833875, -0.2063599157091915),
    ),
    (
        *(0.63, -0.0362),
        (3.314825187068521, 2.896124015972201, 0.9986419139977817),
        (-0.1073529058151375, -9.594562251023355, -20.47028614809616),
    ),
    (
        *(1, 0, _FIFTH_STATE),
        (7.496443313967647, -10.24680431464352, -33.99990352819905, 11.7089089320616),
    ),
    (
        *(1, 0, (*_FIFTH_STATE, 1)),
        (8.083246795921522, -7.981132988064893, -31.52159432874371, 16.31930543123136)
        + (-6.058818238834054,),
    ),
)
_EARLY = 10.126235083446, -7.4879958776102, -34.800918615557, -7.9927717075688, 1.0251377232957
_UNROLLED = 32
_TILT = -0.67628033928013, 6.08771465168, 16.430843208925, 24.767225114184, -6.5943891257169


@jax.jit
def inverted(matrix: jax.Array) -> jax.Array:
    """A kernel for a lane that is alone has a routine of this name.

    A small matrix is eliminated without pivoting, so that an unrolled kernel skips known zeros.
    """
    if len(matrix) > _UNROLLED:
        return jnp.linalg.inv(matrix)
    for i, unit in enumerate(np.eye(len(matrix), dtype=matrix.dtype)):
        row = jnp.where(unit > 0, 1, matrix[i]) * (1 / matrix[i, i])
        rest = matrix * (1 - unit)[None] - jnp.outer(matrix[:, i], row)
        matrix = jnp.where(unit[:, None] > 0, row[None], rest)
    return matrix


def _inverse(rate: Rhs, start: Array, h: Scalar) -> Array:
    jacobian = jax.jacfwd(rate, 1)(jnp.zeros_like(h), start)
    return inverted(np.eye(start.size, dtype=h.dtype) - _GAMMA * h * jacobian)


def _solver(rate: Rhs, start: Array, h: Scalar) -> Callable[[Array], Array]:
    """What solves a stage's linear equations."""
    inverse = _inverse(rate, start, h)
    return lambda vector: jnp.sum(inverse * (_GAMMA * vector)[None], axis=1)


def _by_blocks(rhs: Rhs, y: Y, h: Scalar) -> Callable[[Array], Array]:
    """The same for a state above its tangents, which feel its stage through their own rates."""
    (start, unravel), size = ravel_pytree(y), jax.tree.leaves(y)[0].shape[-1]

    def rates(since: Scalar, x: Array) -> list[Array]:
        return jax.tree.leaves(rhs(since, unravel(jnp.concatenate([x, start[size:]]))))

    inverse = _inverse(lambda since, x: rates(since, x)[0].ravel()[:size], start[:size], h)

    @staged
    def solved(now: Scalar, vector: Array) -> Array:
        own = jnp.sum(inverse * (_GAMMA * vector[:size])[None], axis=1)
        felt = jax.jvp(lambda x: ravel_pytree(rates(now, x))[0][size:], (start[:size],), (own,))[1]
        rows = (_GAMMA * (vector[size:] + h * felt)).reshape(-1, size)
        return jnp.concatenate([own, (rows @ inverse.T).ravel()])

    return functools.partial(solved, jnp.zeros_like(h))


@dataclass(frozen=True)
class Rosenbrock:
    """The `Method` that takes over where explicit steps make no headway.

    Attributes:
        tangents: Whether all riders are tangents of the state. The Jacobian is then triangular in
            blocks, with the state's own all along its diagonal, and only that one is inverted.
    """

    tangents: bool = False
    implicit = True

    def __call__(
        self, rhs: Rhs, y: Y, h: jax.Array, unit: Y, tolerance: Scalar, dense: bool
    ) -> Curve:
        (start, unravel), now = ravel_pytree(y), jnp.zeros_like(h)
        rate = staged(lambda s, y: ravel_pytree(rhs(s, unravel(y)))[0])
        by_time = jax.jacfwd(rate)(now, start)
        solved = _by_blocks(rhs, y, h) if self.tangents else _solver(rate, start, h)
        stages: list[jax.Array] = []

        def mixed(weights: tuple[float, ...]) -> Array:
            return sum(weight * stage for weight, stage in zip(weights, stages, strict=False))

        for share, drift, state, beside in _STAGES:
            point = start + mixed(state)
            stages.append(
                solved(h * (rate(share * h, point) + drift * h * by_time) + mixed(beside))
            )
        early, tilt = mixed(_EARLY), mixed(_TILT)
        curve = Curve(start, point + stages[-1], stages[-1], early, early + tilt, 0 * early)
        if dense:
            # A stiff variable ends a step of any length in the right place. Whether the curve is
            # right on the way shows only in how well it obeys the equation there.
            point, slope = jax.jvp(curve.at, (now + 0.4,), (now + 1,))
            defect = solved(h * rate(0.4 * h, point) - slope)
            curve = curve._replace(error=jnp.abs(curve.error) + jnp.abs(defect))
        return Curve(*map(unravel, curve))
