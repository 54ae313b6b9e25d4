"""One Runge-Kutta step with its error estimate, and the rule that sizes the next.

Both are written for one state. Every engine runs this same code, so they share the method.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

Rhs = Callable[[jax.Array, Any], Any]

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


def _combine(start: Any, h: jax.Array, weights: Sequence[float], slopes: Sequence[Any]) -> Any:
    """start + h Σ weight × slope, as a chain of multiply-adds."""

    def chain(total: Any, *terms: jax.Array) -> jax.Array:
        for weight, term in zip(weights, terms, strict=True):
            if weight:
                total = total + (weight * h) * term
        return total

    return jax.tree.map(chain, start, *slopes)


def explicit_step(rhs: Rhs, t: jax.Array, y: Any, h: jax.Array) -> tuple[Any, Any]:
    """Advance y' = rhs(t, y) by `h`. Returns the new `y` and an estimate of its error."""
    rhs = jax.jit(functools.partial(rhs))  # One trace for all stages, even if rhs has no hash.
    slopes: list[Any] = []
    for weights in _STAGES:
        slopes.append(rhs(t + sum(weights) * h, _combine(y, h, weights, slopes)))
    zero = jax.tree.map(jnp.zeros_like, y)
    return _combine(y, h, _FIFTH, slopes), _combine(zero, h, _ERROR, slopes)


def step_factor(error2: jax.Array) -> jax.Array:
    """By how much to scale a step whose squared error, in tolerances, was `error2`.

    It follows the power −1/10 roughly, at a fraction of its cost. A NaN gives the smallest factor.
    """
    root = 1 - 0.0165 * _rough_log2(jnp.where(error2 < 1e6, error2 + 1e-9, 1e6))
    return 0.85 * (root**2) ** 2


def _rough_log2(x: jax.Array) -> jax.Array:
    """log2 of a positive number, exact at powers of two and linear between them.

    That is its exponent and fraction read as one number, which a shift moves into a fraction.
    """
    word, info = np.dtype(f"u{x.dtype.itemsize}").type, jnp.finfo(x.dtype)
    carrier = np.array(2 ** (info.nexp + 1), x.dtype)
    bits = jax.lax.bitcast_convert_type(x, word) >> word(info.nexp + 1) | carrier.view(word)
    return jax.lax.bitcast_convert_type(bits, x.dtype) - (float(carrier) + info.maxexp - 1)
