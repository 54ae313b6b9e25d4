"""The Floquet multipliers of a cycle, each to its own precision however large the others are.

The Jacobian of a whole turn would lose all but the largest to rounding, so it is never formed where
they differ widely. Orthonormal tangents are carried round instead, and their growth is kept apart
from their directions. Shooting does that as it integrates, and hands over a `ReturnMap`.
Collocation has a `Chain` of Jacobians, round which the tangents are carried here.
"""

from typing import NamedTuple

import numpy as np
import scipy  # Its parts are slow to import, and load on first use.
from jax import Array
from jaxtyping import Complex, Float

from jaxinfer.integrate.masking import namespace
from jaxinfer.numerics.newton import members_first
from jaxinfer.orbits.batch import Exponents, Flags, Matrices
from jaxinfer.orbits.chains import merged
from jaxinfer.orbits.eigenvalues import eigenvalues

Chain = Float[np.ndarray, "links variables variables"]

_APART = 10.0  # Multipliers whose logarithms differ by more are found as if they differed by this.
_SAME_SPAN = 1e-4  # The squared part of some tangents that may lie outside the span they began in.
_LARGEST_PRODUCT = 1e5  # Of links that are multiplied out.
_SWEEPS = 4  # Round a chain.
_SEPARATE = 1e-11  # Blocks of multipliers that are coupled by less are found one by one.
_LARGEST_LOG = 300


def product(a: Matrices, b: Matrices) -> Matrices:
    xp = namespace(a)
    return xp.moveaxis(xp.moveaxis(a, -1, 0) @ xp.moveaxis(b, -1, 0), 0, -1)


class ReturnMap(NamedTuple):
    """A turn's Jacobian in the basis of its first tangents: overlap @ diag(exp(logs)) @ shear.

    Attributes:
        overlap: The products of the first tangents, by row, with the last ones.
        logs: Of the growth of each tangent.
        shear: Triangular, with ones on its diagonal.
    """

    overlap: Matrices
    logs: Exponents
    shear: Matrices

    @property
    def identity(self) -> Float[np.ndarray, "rows columns 1"]:
        return np.eye(len(self.logs), dtype=self.logs.dtype)[..., None]

    @property
    def growth(self) -> Matrices:
        """From coordinates along the first tangents to those along the last. It is never huge."""
        xp, most = namespace(self.logs), 0.3 * np.finfo(self.logs.dtype).maxexp
        return xp.exp(xp.minimum(self.logs, most))[:, None] * self.shear

    def across_motion(self, free: Flags) -> "ReturnMap":
        """Where the phase is `free`, the first tangent is the velocity. It is cut off from the
        others and gets a multiplier of exactly 1."""
        xp = namespace(self.logs)
        along = (self.identity[0] > 0) & free[None]
        crossed = along[:, None] | along[None]
        overlap, shear = (xp.where(crossed, self.identity, a) for a in (self.overlap, self.shear))
        return ReturnMap(overlap, xp.where(along, 0, self.logs), shear)


def of_return_map(turn: ReturnMap) -> tuple[Exponents, Exponents]:
    """The logarithms of the multipliers' moduli, largest first, and their angles.

    Where the leading tangents come back to their own span, the multipliers below them do not depend
    on how far below they are. Such a gap is narrowed while the eigenvalues are found.
    """
    xp, logs = namespace(turn.logs), turn.logs
    inside = (xp.cumsum(xp.cumsum(turn.overlap**2, 0), 1) * turn.identity).sum(1)
    same_span = inside[:-1] > np.arange(1, len(logs), dtype=logs.dtype)[:, None] - _SAME_SPAN
    gaps = logs[:-1] - logs[1:]
    gaps = xp.where(same_span | (gaps > 3 * _APART), xp.minimum(gaps, _APART), gaps)
    narrowed = turn._replace(logs=xp.concatenate([0 * logs[:1], -xp.cumsum(gaps, 0)]))
    values = xp.linalg.eigvals(members_first(product(turn.overlap, narrowed.growth))).T
    values = xp.take_along_axis(values, xp.argsort(-abs(values), axis=0), 0)
    return xp.log(abs(values)) + logs - narrowed.logs, xp.angle(values)


def of_chain(links: Chain) -> Complex[np.ndarray, "variables"]:
    """The eigenvalues of the links' product."""
    size = links.shape[-1]
    factors = merged(links, size, _LARGEST_PRODUCT)[:, -1] if len(links) > 1 else links
    if len(factors) == 1:
        return eigenvalues(factors[0])
    last = np.linalg.qr(np.cos(np.outer(*[np.arange(1.0, size + 1)] * 2)))[0]
    for _ in range(_SWEEPS):
        first, triangles = last, []
        for factor in factors:
            packed, scales, *_ = scipy.linalg.lapack.dgeqrf(factor @ last)
            triangles.append(packed)
            last = scipy.linalg.lapack.dorgqr(packed, scales)[0]
    # The overlap is now triangular, but for blocks of multipliers with like moduli.
    overlap, triangular, found = first.T @ last, np.triu(triangles), []
    cuts = [0, *(i for i in range(1, size) if abs(overlap[i:, :i]).max() < _SEPARATE), size]
    for block in map(slice, cuts, cuts[1:]):
        growth, log = np.eye(block.stop - block.start), 0.0
        for triangle in triangular[:, block, block]:
            growth = triangle @ growth
            largest = abs(growth).max() or 1.0
            growth, log = growth / largest, log + np.log(largest)
        found.append(eigenvalues(overlap[block, block] @ growth) * np.exp(min(log, _LARGEST_LOG)))
    return np.concatenate(found)


def across_motion(
    links: Float[Array, "*links variables variables"], speeds: Float[Array, "*links variables"]
) -> Float[Array, "*links variables variables"]:
    """The links with the motion along the orbit taken out, which turns its multiplier into a 0.

    `speeds` are the velocities where the links start. A fast variable magnifies a state's error in
    its velocity, so they are first carried over the link, which damps that again.
    """
    along = links @ speeds[..., None]
    along = along / namespace(along).linalg.norm(along, axis=-2, keepdims=True)
    return links - along @ (along.mT @ links)


def apart_from(values: Complex[np.ndarray, "all"], known: list[float]) -> np.ndarray:
    """The places of the multipliers or eigenvalues that remain without the nearest to each of the
    `known` ones, such as those of conserved totals or of the motion along a cycle."""
    places = np.arange(len(values))
    for value in known:
        places = np.delete(places, abs(values[places] - value).argmin())
    return places
