"""Tangent vectors, as the rows of a matrix: how they move, and how they are kept orthonormal."""

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxinfer.dynamics.arrays import Scalar, StateMap, Vector
from jaxinfer.integrate.lane import Lane
from jaxinfer.integrate.observers.base import Observer, Step
from jaxinfer.integrate.state import State
from jaxinfer.integrate.steppers.accuracy import FEW

if TYPE_CHECKING:
    from jaxinfer.integrate.program import Program

# Above this many tangents, the library's QR is faster than an unrolled Gram-Schmidt.
UNROLLED_TANGENTS = 12
_MOST_SLACK = 10

Rows = Float[Array, "k variables"]
PerRow = Float[Array, "k"]


def push(function: StateMap, x: Vector, rows: Rows) -> Rows:
    """The Jacobian of `function` at `x`, applied to each row."""
    return jax.vmap(lambda row: jax.jvp(function, (x,), (row,))[1])(rows)


def orthonormalise(vectors: Rows, singular: bool = False) -> tuple[Rows, PerRow]:
    """Orthonormal rows with the same nested spans, and the inverse of each one's former length.

    If the rows may be `singular`, as after a map, one that vanishes gets a new direction and a
    very small length, and each is projected twice to stay orthogonal.
    """
    return _orthonormal(vectors, True) if singular else orthonormal_rows(vectors)


@jax.jit
def orthonormal_rows(vectors: Rows) -> tuple[Rows, PerRow]:
    """Kernels know this function by its name, and may have their own way to do it."""
    return _orthonormal(vectors, False)


def inverse_lengths(rows: Float[Array, "*k variables"], floor: float = 0) -> Float[Array, "*k"]:
    return jax.lax.rsqrt(jnp.sum(rows * rows, axis=-1) + floor)


def projected_off(rows: Rows, along: Vector, weights: PerRow | float = 1) -> Rows:
    """The step of Gram-Schmidt. Each row's weight is 1 / |along|², or 0 to leave it as it is."""
    return rows - jnp.outer(jnp.sum(rows * along[None], axis=1) * weights, along)


def _orthonormal(vectors: Rows, singular: bool) -> tuple[Rows, PerRow]:
    faint = float(jnp.finfo(vectors.dtype).tiny) ** 0.4
    if len(vectors) > UNROLLED_TANGENTS:
        q, r = jnp.linalg.qr(vectors.T)
        diagonal = jnp.diagonal(r)
        return jnp.where(diagonal[:, None] < 0, -q.T, q.T), 1 / (jnp.abs(diagonal) + faint)
    rows, inverses = list[Vector](), []
    for _ in range(len(vectors)):
        first, vectors = vectors[0], vectors[1:]
        first = _revived(first, rows, faint) if singular else first
        inverses.append(inverse_lengths(first, faint**2.4 if singular else 0))
        rows.append(first * inverses[-1])
        vectors = projected_off(vectors, rows[-1])
    return jnp.stack(rows), jnp.stack(inverses)


def _revived(row: Vector, earlier: list[Vector], faint: float) -> Vector:
    """With a small part in a new direction, which is all that remains if the row has vanished."""
    # What rounding leaves of such a row may lie along the earlier ones, and must not swamp that.
    share = float(jnp.finfo(row.dtype).eps) ** 0.6 * jnp.sum(jnp.abs(row)) if earlier else 0
    generic = generic_frame(len(earlier) + 1, len(row))[-1].astype(row.dtype)
    rows = (row + (faint + share) * generic)[None]
    return functools.reduce(projected_off, earlier, rows)[0]


@functools.lru_cache(maxsize=16)
def generic_frame(k: int, size: int) -> np.ndarray:
    """Orthonormal rows in no special position: axes could lie in an invariant subspace."""
    return np.linalg.qr(np.random.default_rng(0).normal(size=(k, size)).T)[0].T


def winding_step(lane: Lane, step: Step, turns: float) -> Scalar:
    """The step in which the fastest angle would make so many turns."""
    return turns * step.h / lane.most_turns(step.x.end - step.x.start)


class Riders(NamedTuple):
    tangents: Rows
    logs: PerRow  # Of the growth that has been taken out of them within the step.
    volume: Scalar  # The logarithm of the growth of volumes; zero unless it is measured.


class FrameState(State):
    """The `tangents` are orthonormal when each variable is measured in its `scale`.

    So neither their errors nor their rounding depend on the variables' units.
    """

    tangents: Rows  # A run that is not given any starts with some in no special position.
    scale: Vector  # Given.
    per_scale: Vector  # Its inverse, which saves divisions.


Own = TypeVar("Own", bound=FrameState)


@dataclass(frozen=True)
class Frame(Observer[Own]):
    """What observers of `k` tangents share."""

    k: int

    def by_tangent(self, own: Own) -> list[Array]:
        """The entries with a row for each tangent, which a GPU's team shares out among threads."""
        return [own.tangents]

    def guides(self, program: "Program") -> bool:
        return self.k == program.model.size and not (self.stepwise or program.method.implicit)

    def begin(self, lane: Lane[Own]) -> Own:
        own = lane.own
        frame = generic_frame(*own.tangents.shape).astype(lane.x.dtype)
        tangents = jnp.where(jnp.any(own.tangents != 0), own.tangents, frame)
        return own.replace(tangents=tangents, per_scale=1 / own.scale)

    def _plain(self, lane: Lane) -> bool:
        """Whether the riders are in the variables' own units, which spares scaling each stage."""
        return not (lane.program.method.implicit or lane.program.model.discrete)

    def _scaled(self, lane: Lane[Own], riding: Rows) -> Rows:
        """Tangents in units of the scale, from the form in which they ride."""
        return riding * lane.own.per_scale[None] if self._plain(lane) else riding

    def _riding(self, lane: Lane[Own], scaled: Rows) -> Rows:
        """The inverse of that."""
        return scaled * lane.own.scale[None] if self._plain(lane) else scaled

    def _push(self, lane: Lane[Own], function: StateMap, x: Vector, scaled: Rows) -> Rows:
        return push(function, x, scaled * lane.own.scale[None]) * lane.own.per_scale[None]

    def riders(self, lane: Lane[Own]) -> Riders:
        rows = self._riding(lane, lane.own.tangents)
        return Riders(rows, jnp.zeros(self.k, rows.dtype), jnp.zeros_like(lane.t))

    def rates(self, lane: Lane[Own], since: Scalar, x: Vector, riders: Riders) -> Riders:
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

    def _stretched(self, lane: Lane[Own], jump: StateMap, x: Vector, riders: Riders) -> Riders:
        """The riders after a jump, with its growth taken out of the tangents."""
        moved = self._push(lane, jump, x, self._scaled(lane, riders.tangents))
        frame, inverses = orthonormalise(moved, singular=True)
        frame = self._riding(lane, frame)
        return riders._replace(tangents=frame, logs=riders.logs - jnp.log(inverses))

    def _errors(self, lane: Lane[Own], step: Step) -> PerRow:
        """The squared error of each tangent, with that of the growth that was taken out of it."""
        end, error = step.riders.end, step.riders.error
        errors = jnp.sum(self._scaled(lane, error.tangents) ** 2, axis=1)
        if lane.program.method.implicit:
            errors += (error.logs / (1 + jnp.abs(end.logs))) ** 2
        return errors

    def error2(self, lane: Lane[Own], step: Step) -> Scalar:
        """A tangent's errors do not move the orbit, so where they are dear they get some slack."""
        many = max(self.k / FEW, 1)
        return jnp.sum(self._errors(lane, step)) * (1 / (many * min(many, _MOST_SLACK) ** 2))


def frame_of(program: "Program") -> Frame | None:
    """Its first observer, if that follows tangents."""
    return first if isinstance(first := program.observers[0], Frame) else None
