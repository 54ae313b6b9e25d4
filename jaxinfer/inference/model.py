"""The form of an inferred model, and its drift as the field of a `Flow`."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jaxinfer.inference.bases import Basis


class Drift(eqx.Module):
    """basis(x) · p["coefficients"] + known(x). With order 2, that is the acceleration."""

    basis: Basis
    known: Basis | None
    order: int = eqx.field(static=True)

    def __call__(self, t: Any, x: Array, p: dict[str, Any]) -> Array:
        drift = jnp.sum(self.basis(x, t)[:, None] * p["coefficients"], axis=0)
        if self.known is not None:
            drift += self.known(x, t)
        return drift if self.order == 1 else jnp.concatenate([x[x.size // 2 :], drift])
