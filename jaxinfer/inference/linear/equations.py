"""The field and the noise of an inferred `Flow`."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinfer.inference.bases import Basis


class Drift(eqx.Module):
    """basis(x) · p["coefficients"] + known(x). With order 2, that is the acceleration."""

    basis: Basis
    known: Basis | None
    order: int = eqx.field(static=True)

    def __call__(self, t: Any, x: Array, p: dict[str, Any]) -> Array:
        drift = jnp.sum(self.basis(x, t)[:, None] * p["coefficients"], axis=0)
        return self._completed(x, drift if self.known is None else drift + self.known(x, t))

    def fields(self, coefficients: Array, t: Array, x: Array) -> Array:
        """The field at many states, which lie along the last axis."""
        drift = coefficients.T @ self.basis.columns(x, t)
        return self._completed(x, drift if self.known is None else drift + self.known.columns(x, t))

    def _completed(self, x: Array, drift: Array) -> Array:
        return drift if self.order == 1 else jnp.concatenate([x[len(x) // 2 :], drift])


class Sigma(eqx.Module):
    """σ for D(x) = basis(x) · p["diffusion"], kept positive definite where that sum is not.

    Variances stay above `floor`, and correlations short of ±1.
    """

    basis: Basis
    floor: Any

    def __call__(self, t: Any, x: Array, p: dict[str, Any]) -> Array:
        wanted = jnp.sum(self.basis(x, t)[:, None, None] * p["diffusion"], axis=0)
        left = jnp.maximum(jnp.diag(wanted), self.floor)
        rows, columns = np.arange(len(wanted)), []
        for j in rows:  # Cholesky's method, with no entry larger than its row's variance allows
            pivot, limit = jnp.sqrt(left[j]), 0.999 * jnp.sqrt(left)
            column = jnp.where(rows > j, jnp.clip(wanted[:, j] / pivot, -limit, limit), 0)
            wanted, left = wanted - jnp.outer(column, column), left - column**2
            columns.append(jnp.where(rows == j, pivot, column))
        return jnp.pad(jnp.stack(columns, axis=1), [(x.size - len(rows), 0), (0, 0)])
