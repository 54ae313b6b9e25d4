"""What a step of a flow gives: its ends, its error, and the path between the ends."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

Rhs = Callable[[jax.Array, Any], Any]  # The rate of y, from the time since the step began and y.


class Curve(NamedTuple):
    """A quartic in the share θ of a step. Each field is an array, or a tree of them like y.

    y(θ) = start + θ (end − start) + θ (1 − θ) ((1 − θ) early + θ late + θ (1 − θ) middle)
    """

    start: Any
    end: Any
    error: Any  # An estimate of that of `end`.
    early: Any
    late: Any
    middle: Any

    @staticmethod
    def straight(start: Any, end: Any, error: Any = None) -> "Curve":
        zero = jax.tree.map(jnp.zeros_like, start)
        return Curve(start, end, zero if error is None else error, zero, zero, zero)

    def part(self, index: Any) -> "Curve":
        """The curve of `y[index]`."""
        return Curve(*(field[index] for field in self))

    def at(self, share: Any) -> jax.Array:
        rest = 1 - share
        bend = rest * self.early + share * (self.late + rest * self.middle)
        return self.end - rest * (self.end - self.start - share * bend)

    def summit(self) -> jax.Array:
        """The share at which a curve of one number is highest."""

        def better(best: jax.Array, other: jax.Array) -> jax.Array:
            return jnp.where(self.at(other) > self.at(best), other, best)

        first, third = self.end - self.start + self.early, self.early - self.late - 2 * self.middle
        second = self.late - 2 * self.early + self.middle
        share = jnp.zeros_like(first)
        for node in np.arange(1, 5, dtype=first.dtype) / 4:
            share = better(share, jnp.asarray(node))
        newton = share
        for _ in range(4):
            slope = first + newton * (2 * second + newton * (3 * third + 4 * newton * self.middle))
            bend = 2 * second + newton * (6 * third + 12 * newton * self.middle)
            newton = jnp.clip(newton - jnp.where(bend < 0, slope / bend, 0), 0, 1)
        return better(share, newton)


class Method(Protocol):
    """A hashable way to take one step of an ordinary differential equation."""

    @property
    def implicit(self) -> bool: ...

    def __call__(
        self, rhs: Rhs, y: Any, h: jax.Array, unit: Any, tolerance: jax.Array, dense: bool
    ) -> Curve:
        """`unit` is how large y is. Unless `dense` is set, the curve may be straight."""


def staged(rhs: Rhs) -> Rhs:
    """With one trace for all stages of a step. A kernel's loops know a stage by its name."""

    def stage(since: jax.Array, y: Any) -> Any:
        return rhs(since, y)

    return jax.jit(stage)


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
