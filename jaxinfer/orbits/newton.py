"""Newton's iteration, as one traced loop."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

_ITERATIONS = 8


def newton(
    correct: Callable[[Any], tuple[Any, jax.Array, Any]], start: Any, tolerance: float
) -> tuple[Any, jax.Array, Any]:
    """Iterate until a correction is within `tolerance`, or is NaN.

    `correct(guess)` gives the next guess, the relative size of that change, and what it learnt on
    the way. Returned are the last guess that it was given, with the other two.
    """
    correct = jax.jit(correct)  # One trace serves for its shapes and for the loop.
    blank = jax.tree.map(lambda a: jnp.zeros(a.shape, a.dtype), jax.eval_shape(correct, start))

    def going(carry: Any) -> jax.Array:
        count, _, (_, size, _) = carry
        return (count == 0) | ((size > tolerance) & (count < _ITERATIONS))

    def improve(carry: Any) -> Any:
        count, _, (guess, _, _) = carry
        return count + 1, guess, correct(guess)

    _, guess, (_, size, learnt) = jax.lax.while_loop(
        going, improve, (0, start, (start, *blank[1:]))
    )
    return guess, size, learnt
