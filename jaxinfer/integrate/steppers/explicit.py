"""Explicit Runge-Kutta steps, written for one state."""

from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array

from jaxinfer.dynamics.arrays import Scalar
from jaxinfer.dynamics.precision import varying_alike
from jaxinfer.integrate.steppers.curve import Curve, Rhs, Y, staged

# Cash and Karp (1990), orders 5 and 4. No stage is reused, so a step needs only the state.
_STAGES = (
    (),
    (1 / 5,),
    (3 / 40, 9 / 40),
    (3 / 10, -9 / 10, 6 / 5),
    (-11 / 54, 5 / 2, -70 / 27, 35 / 27),
    (1631 / 55296, 175 / 512, 575 / 13824, 44275 / 110592, 253 / 4096),
)
_FIFTH = (37 / 378, 0, 250 / 621, 125 / 594, 0, 512 / 1771)
_FOURTH = (2825 / 27648, 0, 18575 / 48384, 13525 / 55296, 277 / 14336, 1 / 4)
_ERROR = tuple(a - b for a, b in zip(_FIFTH, _FOURTH, strict=True))
# With the slope at the end as a seventh stage, these meet the conditions of order 4 at the middle.
_MIDDLE = (-65 / 63, 0, 500 / 207, -125 / 198, 0, -5760 / 1771, 5 / 2)


def _combine(start: Y, h: Scalar, weights: Sequence[float], slopes: Sequence[Y]) -> Y:
    """start + h Σ weight × slope, as a chain of multiply-adds."""

    def chain(total: Array, *terms: Array) -> Array:
        for weight, term in zip(weights, terms, strict=True):
            if weight:
                total = total + (weight * h) * term
        return total

    return jax.tree.map(chain, start, *slopes)


@dataclass(frozen=True)
class Explicit:
    """The default `Method`: of order 5, and of order 4 between the ends of a step."""

    implicit = False

    def __call__(
        self, rhs: Rhs, y: Y, h: Scalar, unit: Y = 1, tolerance: Scalar = 0, dense: bool = False
    ) -> Curve:
        rhs = staged(rhs)
        slopes: list[Y] = []
        for weights in _STAGES:
            slopes.append(rhs(sum(weights) * h, _combine(y, h, weights, slopes)))
        zero = jax.tree.map(jnp.zeros_like, y)
        end, error = _combine(y, h, _FIFTH, slopes), _combine(zero, h, _ERROR, slopes)
        if not dense:
            return Curve.straight(y, end, error)
        slopes.append(rhs(h, end))
        change = jax.tree.map(jnp.subtract, end, y)
        early = jax.tree.map(lambda change, slope: h * slope - change, change, slopes[0])
        late = _combine(change, h, [-1], slopes[-1:])
        return Curve(y, end, error, early, late, _combine(zero, h, _MIDDLE, slopes))


@dataclass(frozen=True)
class Rolled:
    """The same steps without their curve, in a loop over stages that XLA compiles far sooner."""

    implicit = False

    def __call__(self, rhs: Rhs, y: Y, h: Scalar, *_: object, **__: object) -> Curve:
        flat, unravel = ravel_pytree(y)
        rows = [np.pad(row, (0, 6 - len(row))) for row in (*_STAGES, _FIFTH, _ERROR)]
        weights = np.array(rows, flat.dtype)

        def stage(slopes: Array, rows: tuple[Array, Array]) -> tuple[Array, None]:
            row, place = rows
            rate = rhs(row.sum() * h, unravel(flat + h * (row @ slopes)))
            return slopes + jnp.outer(place, ravel_pytree(rate)[0]), None

        start = jnp.zeros((6, flat.size), flat.dtype)
        slopes = jax.lax.scan(
            stage, varying_alike(start, flat), (weights[:6], np.eye(6, dtype=flat.dtype))
        )[0]
        change, error = h * (weights[6:] @ slopes)
        return Curve.straight(y, unravel(flat + change), unravel(error))


EXPLICIT, ROLLED = Explicit(), Rolled()


def runge_kutta(rhs: Rhs, t: Scalar, y: Y, h: Scalar) -> Y:
    """y after one classical step of order 4 from the time `t`."""
    slopes = [rhs(t, y)]
    for share in (0.5, 0.5, 1):
        slopes.append(rhs(t + share * h, _combine(y, h, [share], slopes[-1:])))
    return jax.tree.map(lambda y, a, b, c, d: y + h / 6 * (a + 2 * (b + c) + d), y, *slopes)
