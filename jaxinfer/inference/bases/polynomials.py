"""Monomials."""

import functools
import itertools
import math
import operator
from collections.abc import Sequence

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxinfer.dynamics.checks import whole
from jaxinfer.inference.bases.basis import (
    Basis,
    Columns,
    State,
    States,
    Terms,
    Times,
    chosen_variables,
    product_label,
    variable_numbers,
)
from jaxinfer.integrate.masking import namespace

UNROLLED = 64  # monomials; past this, a gather compiles much faster than one product for each


def polynomial(degree: int, *, constant: bool = True, of: Sequence[int] | None = None) -> Basis:
    """All monomials up to `degree`, lowest first, in every variable or in those numbered `of`."""
    degree = whole("degree", degree, 10**6, int(not constant))
    return Polynomial(degree, constant, variable_numbers(of))


class Polynomial(Basis):
    degree: int = eqx.field(static=True)
    constant: bool = eqx.field(static=True)
    of: tuple[int, ...] | None = eqx.field(static=True)

    def _factors(self, variables: int) -> list[tuple[int, ...]]:
        """The variables that each monomial multiplies."""
        chosen = chosen_variables(self.of, variables)
        degrees = range(0 if self.constant else 1, self.degree + 1)
        return [f for n in degrees for f in itertools.combinations_with_replacement(chosen, n)]

    def __call__(self, x: State, t: ArrayLike = 0.0) -> Terms:
        return self._gathered(jnp.asarray(x))

    def _gathered(self, x: States) -> Columns:
        # Monomials of lower degree are filled up with factors of 1, which follows the variables.
        xp, width = namespace(x), max(self.degree, 1)
        padded = xp.concatenate([x, xp.ones_like(x[:1])])
        table = np.array([f + (len(x),) * (width - len(f)) for f in self._factors(len(x))])
        return functools.reduce(operator.mul, [padded[column] for column in table.T])

    def columns(self, x: States, t: Times) -> Columns:
        if namespace(x) is np or self.size(len(x)) > UNROLLED:
            return self._gathered(x)
        rows, one = list(x), jnp.ones_like(t)
        return jnp.stack(
            [math.prod((rows[i] for i in f), start=one) for f in self._factors(len(x))]
        )

    def labels(self, names: Sequence[str]) -> list[str]:
        return [product_label(names[i] for i in f) for f in self._factors(len(names))]

    def size(self, variables: int) -> int:
        count = len(chosen_variables(self.of, variables))
        return math.comb(count + self.degree, count) - (not self.constant)
