"""Tangent vectors, as the rows of a matrix: how they move, and how they are kept orthonormal."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxinfer.integrate.observers.base import Entries, Lane, Observer, Shapes, Step

if TYPE_CHECKING:
    from jaxinfer.integrate.program import Program

# Above this many tangents, the library's QR is faster than an unrolled Gram-Schmidt.
UNROLLED_TANGENTS = 12


def push(function: Callable[[jax.Array], jax.Array], x: jax.Array, rows: jax.Array) -> jax.Array:
    """The Jacobian of `function` at `x`, applied to each row."""
    return jax.vmap(lambda row: jax.jvp(function, (x,), (row,))[1])(rows)


def orthonormalise(vectors: jax.Array, singular: bool = False) -> tuple[jax.Array, jax.Array]:
    """Orthonormal rows with the same nested spans, and the inverse of each one's former length.

    If the rows may be `singular`, as after a map, one that vanishes gets a new direction and a
    very small length, and each is projected twice to stay orthogonal.
    """
    return _orthonormal(vectors, True) if singular else orthonormal_rows(vectors)


@jax.jit
def orthonormal_rows(vectors: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Kernels know this function by its name, and may have their own way to do it."""
    return _orthonormal(vectors, False)


def _orthonormal(vectors: jax.Array, singular: bool) -> tuple[jax.Array, jax.Array]:
    faint = float(jnp.finfo(vectors.dtype).tiny) ** 0.4
    if len(vectors) > UNROLLED_TANGENTS:
        q, r = jnp.linalg.qr(vectors.T)
        diagonal = jnp.diagonal(r)
        return jnp.where(diagonal[:, None] < 0, -q.T, q.T), 1 / (jnp.abs(diagonal) + faint)
    rows: list[jax.Array] = []
    inverses = []
    for i in range(len(vectors)):
        first, vectors = vectors[0], vectors[1:]
        if singular:
            # What rounding leaves of a row that has vanished may lie along the earlier ones.
            share = float(jnp.finfo(first.dtype).eps) ** 0.6 * jnp.sum(jnp.abs(first)) if i else 0
            first = first + (faint + share) * generic_frame(i + 1, len(first))[i].astype(
                first.dtype
            )
            for row in rows:
                first = first - jnp.sum(first * row) * row
        inverses.append(jax.lax.rsqrt(jnp.sum(first * first) + (faint**2.4 if singular else 0)))
        rows.append(first * inverses[-1])
        vectors = vectors - jnp.outer(jnp.sum(vectors * rows[-1][None], axis=1), rows[-1])
    return jnp.stack(rows), jnp.stack(inverses)


@functools.lru_cache(maxsize=16)
def generic_frame(k: int, size: int) -> np.ndarray:
    """Orthonormal rows in no special position: axes could lie in an invariant subspace."""
    return np.linalg.qr(np.random.default_rng(0).normal(size=(k, size)).T)[0].T


def winding_step(lane: Lane, step: Step, turns: float) -> jax.Array:
    """The step in which the fastest angle would make so many turns."""
    made = jnp.where(lane.circle > 0, jnp.abs(step.x.end - step.x.start) / lane.circle, 0)
    return turns * step.h / jnp.max(made)


class Riders(NamedTuple):
    tangents: Any
    logs: Any  # Of the growth that has been taken out of them within the step.
    volume: Any  # The logarithm of the growth of volumes; zero unless it is measured.


@dataclass(frozen=True)
class Frame(Observer):
    """What observers of `k` tangents share.

    A lane holds them as rows that are orthonormal when each variable is measured in its `scale`,
    so that neither their errors nor their rounding depend on the variables' units.
    """

    k: int

    def shapes(self, program: "Program") -> Shapes:
        size = program.model.size
        return {"tangents": (self.k, size), "scale": (size,), "per_scale": (size,)}

    def guides(self, program: "Program") -> bool:
        return self.k == program.model.size and not (self.stepwise or program.method.implicit)

    def begin(self, lane: Lane) -> Entries:
        # Lanes that are given no tangents start with some in no special position.
        frame = generic_frame(*lane["tangents"].shape).astype(lane["x"].dtype)
        tangents = jnp.where(jnp.any(lane["tangents"] != 0), lane["tangents"], frame)
        return {"tangents": tangents, "per_scale": 1 / lane["scale"]}

    def _plain(self, lane: Lane) -> bool:
        """Whether the riders are in the variables' own units, which spares scaling each stage."""
        return not (lane.program.method.implicit or lane.program.model.discrete)

    def _scaled(self, lane: Lane, rows: jax.Array) -> jax.Array:
        return rows * lane["per_scale"][None] if self._plain(lane) else rows

    def _push(self, lane: Lane, function: Any, x: jax.Array, rows: jax.Array) -> jax.Array:
        return push(function, x, rows * lane["scale"][None]) * lane["per_scale"][None]

    def riders(self, lane: Lane) -> Riders:
        rows = lane["tangents"] * lane["scale"][None] if self._plain(lane) else lane["tangents"]
        return Riders(rows, jnp.zeros(self.k, rows.dtype), jnp.zeros_like(lane["t"]))

    def rates(self, lane: Lane, since: jax.Array, x: jax.Array, riders: Riders) -> Riders:
        field, volume = functools.partial(lane.field, since), jnp.zeros_like(since)
        if not lane.program.method.implicit:
            return Riders(push(field, x, riders.tangents), jnp.zeros_like(riders.logs), volume)
        # A tangent that shrinks at the stiff rate would force steps as short as that rate. An
        # orthonormal frame turns only as fast as the orbit (continuous QR).
        frame = orthonormalise(riders.tangents)[0]
        moved = self._push(lane, field, x, frame)
        overlap, lower = moved @ frame.T, np.tri(self.k, k=-1, dtype=x.dtype)
        inside = overlap * (1 - lower.T) + overlap.T * lower
        return Riders(moved - inside @ frame, jnp.diagonal(overlap), volume)

    def _stretched(self, lane: Lane, jump: Any, x: jax.Array, riders: Riders) -> Riders:
        """The riders after a jump, with its growth taken out of the tangents."""
        moved = self._push(lane, jump, x, self._scaled(lane, riders.tangents))
        frame, inverses = orthonormalise(moved, singular=True)
        frame = frame * lane["scale"][None] if self._plain(lane) else frame
        return riders._replace(tangents=frame, logs=riders.logs - jnp.log(inverses))

    def _errors(self, lane: Lane, step: Step) -> jax.Array:
        """The squared error of each tangent, with that of the growth that was taken out of it."""
        end, error = step.riders.end, step.riders.error
        errors = jnp.sum(self._scaled(lane, error.tangents) ** 2, axis=1)
        if lane.program.method.implicit:
            errors += (error.logs / (1 + jnp.abs(end.logs))) ** 2
        return errors

    def error2(self, lane: Lane, step: Step) -> jax.Array:
        """Many tangents may each err as much as a few."""
        return jnp.sum(self._errors(lane, step)) * min(8 / self.k, 1)
