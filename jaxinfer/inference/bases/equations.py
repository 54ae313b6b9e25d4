"""The field and the noise of an inferred system."""

import itertools
from collections.abc import Callable

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jaxinfer.inference.bases.basis import Basis, State, States, Times
from jaxinfer.inference.bases.memory import Memory

DEPTH = 0.2  # How far a state gets into a wall, in standard deviations of the recording.
OBLIQUE = 6  # The most variables for which a wall also has faces across their pairs.

Params = dict[str, Array]
Table = tuple[tuple[float, ...], ...]  # A matrix, in a form that a static field can hold.


class Drift(eqx.Module):
    """basis(x) · p["coefficients"] + known(x). With order 2, that is the acceleration.

    For a map it is the next sample, and the rest of the state moves on as its `memory` says.
    """

    basis: Basis
    known: Basis | None
    order: int = eqx.field(static=True)
    levels: tuple[int, ...] = eqx.field(static=True, default=())
    swing: int = eqx.field(static=True, default=0)

    @property
    def memory(self) -> Memory:
        """A flow of order 2 has the same layout as a map: its velocities move up, as samples do."""
        return Memory(self.order, self.levels, self.swing)

    def __call__(self, t: ArrayLike, x: State, p: Params) -> Array:
        drift = jnp.sum(self.basis(x, t)[:, None] * p["coefficients"], axis=0)
        return self._completed(x, drift if self.known is None else drift + self.known(x, t))

    def fields(self, coefficients: Float[Array, "terms equations"], t: Times, x: States) -> States:
        """The field at many states, which lie along the last axis."""
        drift = coefficients.T @ self.basis.columns(x, t)
        return self._completed(x, drift if self.known is None else drift + self.known.columns(x, t))

    def _completed(self, x: Array, drift: Array) -> Array:
        return drift if self.memory.blocks == 1 else self.memory.following(jnp.asarray(x), drift)


class Sigma(eqx.Module):
    """σ for D(x) = basis(x) · p["diffusion"], kept positive definite where that sum is not.

    Variances stay above `floor`, and correlations short of ±1.
    """

    basis: Basis
    floor: Float[Array, "equations"]

    def __call__(self, t: ArrayLike, x: State, p: Params) -> Array:
        wanted = jnp.sum(self.basis(x, t)[:, None, None] * p["diffusion"], axis=0)
        left = jnp.maximum(jnp.diag(wanted), self.floor)
        rows, columns = np.arange(len(wanted)), []
        for j in rows:  # Cholesky's method, with no entry larger than its row's variance allows
            pivot, limit = jnp.sqrt(left[j]), 0.999 * jnp.sqrt(left)
            column = jnp.where(rows > j, jnp.clip(wanted[:, j] / pivot, -limit, limit), 0)
            wanted, left = wanted - jnp.outer(column, column), left - column**2
            columns.append(jnp.where(rows == j, pivot, column))
        return jnp.pad(jnp.stack(columns, axis=1), [(x.size - len(rows), 0), (0, 0)])


class Confined(eqx.Module):
    """A drift, with a wall around the recorded states. It adds nothing inside.

    Beyond each face, where `normals` @ x exceeds `limits`, it pushes back as the distance squared.
    That outgrows any bounded or linear term, whatever its coefficient.
    """

    drift: Drift
    normals: Table = eqx.field(static=True)
    limits: Table = eqx.field(static=True)
    pushes: Table = eqx.field(static=True)

    @staticmethod
    def around(
        drift: Drift,
        states: Float[np.ndarray, "state samples"],
        speeds: Float[np.ndarray, "equations"],
        noise: Float[np.ndarray, "equations"],
    ) -> "Confined":
        """`speeds` and `noise` are each equation's largest drift on the `states`, and its D."""
        scale, size, axes = states.std(axis=1), len(speeds), np.eye(len(states))
        normals = [*axes]
        if drift.order == 1 and size <= OBLIQUE:
            pairs = itertools.combinations(axes, 2)
            normals += [(a + sign * b) / 2**0.5 for a, b in pairs for sign in (1, -1)]
        faces = np.concatenate([normals, np.negative(normals)])
        own = scale[-size:]
        # At a depth of DEPTH, the wall stops both the fastest drift and the noise.
        strength = np.max([speeds / own, noise / own**2 / (2 * DEPTH)]) / DEPTH**2
        # With order 2, a position's wall acts on its velocity too.
        pushes = np.zeros_like(faces)
        pushes[:, -size:] = strength * own * faces.reshape(len(faces), -1, size).sum(axis=1)
        parts = faces / scale, (faces / scale @ states).max(axis=1)[:, None], pushes
        return Confined(drift, *(tuple(map(tuple, part.tolist())) for part in parts))

    def __call__(self, t: ArrayLike, x: State, p: Params) -> Array:
        normals, limits, pushes = (
            np.array(a, x.dtype) for a in (self.normals, self.limits, self.pushes)
        )
        beyond = jnp.maximum(jnp.sum(normals * x[None], axis=1, keepdims=True) - limits, 0)
        return self.drift(t, x, p) - jnp.sum(beyond**2 * pushes, axis=0)


class Counted(eqx.Module):
    """A drift or a noise as that of a map, whose step n is at the time `origin` + n × `step`.

    Its last values stay within `limits`, if there are any: the lowest ones, and the highest.
    """

    function: Callable[..., Array]
    origin: float = eqx.field(static=True)
    step: float = eqx.field(static=True)
    limits: Table | None = eqx.field(static=True, default=None)

    def __call__(self, n: ArrayLike, x: State, p: Params) -> Array:
        value = self.function(self.origin + self.step * jnp.asarray(n).astype(x.dtype), x, p)
        if self.limits is None:
            return value
        free, last = jnp.split(value, [len(value) - len(self.limits[0])])
        return jnp.concatenate([free, jnp.clip(last, *np.array(self.limits, x.dtype))])
