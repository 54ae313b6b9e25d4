"""What a step of a flow gives: its ends, its error, and the path between the ends."""

from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from jaxinfer.dynamics.arrays import Scalar

Y: TypeAlias = PyTree[Array]  # What a step advances.
Rhs = Callable[[Scalar, Y], Y]  # The rate of y, from the time since the step began and y.


class Curve(NamedTuple):
    """A quartic in the share θ of a step. Each field is an array, or a tree of them like y.

    y(θ) = start + θ (end − start) + θ (1 − θ) ((1 − θ) early + θ late + θ (1 − θ) middle)
    """

    start: Y
    end: Y
    error: Y  # An estimate of that of `end`.
    early: Y
    late: Y
    middle: Y

    @staticmethod
    def straight(start: Y, end: Y, error: Y | None = None) -> "Curve":
        zero = jax.tree.map(jnp.zeros_like, start)
        return Curve(start, end, zero if error is None else error, zero, zero, zero)

    @property
    def bends(self) -> tuple[Y, Y, Y]:
        return self.early, self.late, self.middle

    def part(self, index: int | np.ndarray) -> "Curve":
        """The curve of `y[index]`."""
        return Curve(*(field[index] for field in self))

    def at(self, share: Scalar | float) -> Array:
        rest = 1 - share
        bend = rest * self.early + share * (self.late + rest * self.middle)
        return self.end - rest * (self.end - self.start - share * bend)

    def summit(self) -> Scalar:
        """The share at which a curve of one number is highest."""

        def better(best: Scalar, other: Scalar) -> Scalar:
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

    def __call__(self, rhs: Rhs, y: Y, h: Scalar, unit: Y, tolerance: Scalar, dense: bool) -> Curve:
        """`unit` is how large y is. Unless `dense` is set, the curve may be straight."""


def staged(rhs: Rhs) -> Rhs:
    """With one trace for all stages of a step. A kernel's loops know a stage by its name."""

    def stage(since: Scalar, y: Y) -> Y:
        return rhs(since, y)

    return jax.jit(stage)


def step_factor(error2: Scalar) -> Scalar:
    """By how much to scale a step whose squared error, in tolerances, was `error2`.

    It follows the power −1/10 roughly, at a fraction of its cost. A NaN gives the smallest factor.
    """
    root = 1 - 0.0165 * _rough_log2(jnp.where(error2 < 1e6, error2 + 1e-9, 1e6))
    return 0.85 * (root**2) ** 2


def _rough_log2(x: Scalar) -> Scalar:
    """log2 of a positive number, exact at powers of two and linear between them.

    That is its exponent and fraction read as one number, which a shift moves into a fraction.
    """
    word, info = np.dtype(f"u{x.dtype.itemsize}").type, jnp.finfo(x.dtype)
    carrier = np.array(2 ** (info.nexp + 1), x.dtype)
    bits = jax.lax.bitcast_convert_type(x, word) >> word(info.nexp + 1) | carrier.view(word)
    return jax.lax.bitcast_convert_type(bits, x.dtype) - (float(carrier) + info.maxexp - 1)
