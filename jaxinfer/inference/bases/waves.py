"""Sines and cosines of whole multiples of the variables."""

import itertools
from collections.abc import Sequence

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Int

from jaxinfer.dynamics.checks import whole
from jaxinfer.inference.bases.basis import Basis, State, Terms, chosen_variables, variable_numbers
from jaxinfer.notation import combination


def fourier(order: int, *, constant: bool = True, of: Sequence[int] | None = None) -> Basis:
    """sin(k·x) and cos(k·x) for whole k with every |k_i| ≤ `order`."""
    return Fourier(whole("order", order, 10**6), constant, variable_numbers(of))


class Fourier(Basis):
    order: int = eqx.field(static=True)
    constant: bool = eqx.field(static=True)
    of: tuple[int, ...] | None = eqx.field(static=True)

    def waves(self, variables: int) -> Int[np.ndarray, "waves variables"]:
        """One of each pair ±k, simplest first."""
        chosen = list(chosen_variables(self.of, variables))
        every = itertools.product(range(self.order, -self.order - 1, -1), repeat=len(chosen))
        half = sorted((k for k in every if k > (0,) * len(k)), key=lambda k: sum(map(abs, k)))
        return np.array(half) @ np.eye(variables, dtype=int)[chosen]

    def __call__(self, x: State, t: ArrayLike = 0.0) -> Terms:
        x = jnp.asarray(x)
        phase = jnp.sum(self.waves(x.size).astype(x.dtype) * x[None], axis=1)
        waves = jnp.stack([jnp.sin(phase), jnp.cos(phase)], axis=1).ravel()
        return jnp.concatenate([jnp.ones(int(self.constant), x.dtype), waves])

    def labels(self, names: Sequence[str]) -> list[str]:
        phases = [combination(k, names) for k in self.waves(len(names))]
        waves = [f"{f}({phase})" for phase in phases for f in ("sin", "cos")]
        return ["1"] * self.constant + waves

    def size(self, variables: int) -> int:
        count = len(chosen_variables(self.of, variables))
        return (2 * self.order + 1) ** count - (not self.constant)
