"""Newton's method: when it stops, the linear systems of its steps, and its loops on the host.

The unknowns must be given in their own units, in which a change of 1 is large. The length of a step
is that of its largest entry, and each equation is divided by its own largest coefficient, so that
no variable hides another. The rule and `step_beside_neutral` also work inside a JAX trace.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np
import scipy  # Its parts are slow to import, and load on first use.
from jax import Array
from jaxtyping import Bool, Float, Inexact, Int

Found = TypeVar("Found")
Lengths = Float[Array, "*members"]

_FAR_START_TOLERANCE = 1e-12
_MULTIPLE_ROOT = 3e-8  # Rounding leaves a double root only half of its digits.
_ESCAPED = 1e6  # An unknown this large is on its way to infinity.
_STALLED = 1e-7  # Near a singular point, rounding keeps steps from shrinking below about this.


class Rule(NamedTuple):
    """When to stop, as judged by the lengths of the steps.

    Attributes:
        tolerance: A step this short is the last.
        acceptable: If the steps stop shrinking, the root still counts once they are this short.
        far, near: A step must be shorter than this multiple of the one before it. The first holds
            while steps are longer than `acceptable`, and the second afterwards.
    """

    tolerance: Lengths | float
    acceptable: Lengths | float
    far: float
    near: float

    def goes_on(self, length: Lengths, previous: Lengths | float) -> Bool[Array, "*members"]:
        shrinks = length < self.near * previous
        shrinks |= (length > self.acceptable) & (length < self.far * previous)
        return (length > self.tolerance) & shrinks

    def accepts(self, length: Lengths) -> Bool[Array, "*members"]:
        """Whether an iteration that ended with a step of this length has found a root."""
        return (length <= self.tolerance) | (length <= self.acceptable)


def largest(array: np.ndarray) -> float:
    """The largest modulus, or NaN. For a small array this takes a third of the time of `max`."""
    sizes = abs(array)
    return sizes.item(sizes.argmax())


@functools.lru_cache(maxsize=64)
def identity(size: int) -> Float[np.ndarray, "size size"]:
    """It is shared, since making one takes as long as solving a small system."""
    return np.broadcast_to(np.eye(size), (size, size))


def from_nearby(
    step_at: Callable[[np.ndarray], tuple[np.ndarray, Found]],
    guess: Float[np.ndarray, "unknowns"],
    tolerance: float,
    most: int,
) -> tuple[Float[np.ndarray, "unknowns"], Found, int] | None:
    """The root near `guess`, what else `step_at` returned last, and the number of steps.

    It gives up as soon as a step grows, since it might then arrive at some other root. Only the
    second step may grow, to twice the first.
    """
    x, previous, units = guess, np.inf, np.maximum(0.1 * abs(guess), 1)
    for count in range(1, most + 1):
        step, found = step_at(x)
        length = largest(step / units)
        rule = Rule(tolerance, _STALLED, far=2 if count == 2 else 1, near=0.5)
        x = x + step
        if not rule.goes_on(length, previous):
            break
        previous = length
    return (x, found, count) if rule.accepts(length) else None


def from_afar(
    equations: Callable[[np.ndarray, Int[np.ndarray, "chosen"]], tuple[np.ndarray, np.ndarray]],
    starts: Float[np.ndarray, "starts unknowns"],
    most: int,
) -> tuple[Float[np.ndarray, "starts unknowns"], Float[np.ndarray, "starts"]]:
    """The root that each start leads to within so many steps, or NaN, and a bound on its error.

    `equations` gives the residuals and the Jacobians at some points, and is told which starts those
    came from. No step changes an unknown by more than its unit or its own size.
    """
    rule = Rule(_FAR_START_TOLERANCE, _MULTIPLE_ROOT, far=np.inf, near=np.inf)
    roots, shortest = np.full(starts.shape, np.nan), np.full(len(starts), np.inf)
    x, last_move, chosen = starts, np.zeros_like(starts), np.arange(len(starts))
    for _ in range(most):
        residuals, jacobians = equations(x, chosen)
        defined = np.isfinite(residuals).all(1) & np.isfinite(jacobians).all((1, 2))
        step = -_solve_each(np.where(defined[:, None, None], jacobians, 1), residuals)
        length = (abs(step) / np.maximum(abs(x), 1)).max(1)
        # Half of a move that left the equations' domain is taken back.
        move = np.where(defined[:, None], step / np.maximum(length, 1)[:, None], last_move / 2)
        x, last_move = x + np.where(defined[:, None], move, -move), move

        better = defined & rule.accepts(length) & (length < shortest[chosen])
        roots[chosen[better]], shortest[chosen[better]] = x[better], length[better]
        going = np.where(defined, rule.goes_on(length, np.inf), move.any(1))
        going &= abs(x).max(1) < _ESCAPED
        if not going.any():
            break
        x, last_move, chosen = x[going], last_move[going], chosen[going]
    # At a root of multiplicity m, the error that is left after a step is m − 1 times that step.
    return roots, 3 * shortest * np.maximum(abs(roots).max(1), 1)


def row_sizes(matrix: Inexact[np.ndarray, "*stack rows columns"]) -> np.ndarray:
    """A column to divide by, so that the equation of a fast variable does not drown the others."""
    sizes = abs(matrix).max(-1, keepdims=True)
    return np.where(sizes > 0, sizes, 1)


class Determinant(NamedTuple):
    sign: float
    log: float  # Of its modulus.


def solve(
    matrix: Float[np.ndarray, "unknowns unknowns"], wanted: Float[np.ndarray, "first"], free: int
) -> tuple[Float[np.ndarray, "unknowns 1+free"], Determinant]:
    """The step that changes the first equations as `wanted`, and no others. Then, for each of the
    last `free` equations, one that raises it alone by 1. All are NaN if the matrix is singular."""
    right, sizes = np.zeros((len(matrix), 1 + free)), abs(matrix).max(1, initial=1e-300)[:, None]
    right[: len(wanted), 0], right[-free:, 1:] = wanted, identity(free)
    factors, pivots, solution, singular = scipy.linalg.lapack.dgesv(matrix / sizes, right / sizes)
    if singular:
        return solution * np.nan, Determinant(1, -np.inf)
    sign, log = 1, 0.0
    for row, pivot in enumerate(pivots.tolist()):
        entry = factors.item(row, row)
        sign = -sign if (entry < 0) != (pivot != row) else sign
        log += math.log(abs(entry)) + math.log(sizes.item(row))
    return solution, Determinant(sign, log)


def least_squares(matrix: np.ndarray, right: Inexact[np.ndarray, "rows"]) -> np.ndarray:
    """The shortest of the best solutions, for a matrix that may be singular."""
    sizes = row_sizes(matrix)
    return np.linalg.lstsq(matrix / sizes, right / sizes[:, 0])[0]


def _solve_each(matrices: np.ndarray, right: np.ndarray) -> np.ndarray:
    sizes, size = row_sizes(matrices), right.shape[1]
    matrices, right = matrices / sizes, right[:, :, None] / sizes
    # One singular matrix would stop the whole batch, so each diagonal moves by its rounding.
    rounding = 1e-15 * abs(matrices).max(2, keepdims=True) + 1e-150
    matrices += rounding * np.diag(np.cos(np.arange(size)))
    try:
        return np.linalg.solve(matrices, right)[:, :, 0]
    except np.linalg.LinAlgError:
        return (np.linalg.pinv(matrices) @ right)[:, :, 0]


def members_first(
    matrices: Float[Array, "rows columns members"],
) -> Float[Array, "members rows columns"]:
    """As `linalg` wants them. Entries that would make it fail for the whole batch become zero."""
    xp, huge = matrices.__array_namespace__(), float(np.finfo(matrices.dtype).max) ** 0.45
    return xp.moveaxis(xp.where(abs(matrices) < huge, matrices, 0), -1, 0)


def step_beside_neutral(
    matrix: Float[Array, "unknowns unknowns members"],
    residual: Float[Array, "unknowns members"],
    neutral: Float[Array, "members"],
) -> tuple[Float[Array, "unknowns members"], Float[Array, "unknowns members"]]:
    """The step with `matrix` @ step = `residual`, and the part of the residual that none removes.

    That part lies along the eigenvalues that are below `neutral`, as those of a symmetry or of a
    conserved total are. The step has no part along them, so it goes where the orbit would.
    """
    xp, eye = residual.__array_namespace__(), np.eye(len(residual), dtype=residual.dtype)[None]
    # The inverse of this is about 1 on the neutral eigenvectors, and tiny on all others.
    shifted = members_first(matrix / neutral[None, None]) + eye
    singular = xp.linalg.slogdet(shifted)[0] == 0
    onto_neutral = xp.linalg.inv(xp.where(singular[:, None, None], eye, shifted))

    def neutral_part(vector: Array) -> Array:
        return (onto_neutral * vector.T[:, None]).sum(-1).T

    removable = residual
    for _ in range(3):
        removable = removable - neutral_part(removable)
    step = neutral_part(removable) / neutral[None]
    return step - neutral_part(step), residual - removable
