"""Everything that evaluates a basis: compiled for chunks of one size, so no length recompiles.

A chunk is summed in the working precision, and chunks are added in float64 on the host.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

from jaxinfer.data.timeseries import Samples, Times, ahead
from jaxinfer.dynamics.precision import cast
from jaxinfer.inference.bases.basis import Basis, evaluate
from jaxinfer.inference.bases.equations import Drift
from jaxinfer.inference.bases.functions import frozen
from jaxinfer.inference.estimator.core import Moments
from jaxinfer.inference.estimator.shapes import Coefficients, Gram, Jacobians, States
from jaxinfer.inference.estimator.stencils import Stencil
from jaxinfer.numerics.series import HOP, joined_halves

HALO = 16  # samples past a chunk that its last row may read
LONG = 2**15  # samples, from which a shortcut repays its compilation
PILOT = 512  # states at which that shortcut is checked


class TermError(ArithmeticError):
    """The terms that its argument marks are not finite on the data."""


class Excess(NamedTuple):
    """Σ sign · shift shiftᵀ: the covariance by which recorded states scatter about true ones."""

    shifts: Float[Array, "state state"]
    signs: Float[Array, "state"]
    count: Int[Array, ""]  # of the shifts to use

    @classmethod
    def none(cls, size: int) -> "Excess":
        return cls(np.zeros((size, size)), np.zeros(size), np.int32(0))

    @classmethod
    def of(cls, covariance: Float[np.ndarray, "state state"]) -> "Excess":
        scale = np.sqrt(np.abs(np.diag(covariance))) + 1e-150
        values, vectors = np.linalg.eigh((covariance / np.outer(scale, scale)).clip(-1e3, 1e3))
        shifts = (scale[:, None] * vectors * np.sqrt(np.abs(values))).T
        return cls(shifts, np.sign(values), np.int32(len(scale) * covariance.any()))


def denoised(function: Callable[..., Array], x: Array, t: Array, excess: Excess) -> Array:
    """Values whose mean over the scatter is the value at the true state; exactly, for a cubic."""
    plain = function(x, t)

    def correct(i: Array, total: Array) -> Array:
        shift = excess.shifts[i][:, None]
        bend = (function(x + shift, t) + function(x - shift, t)) / 2 - plain
        return total - excess.signs[i] * jnp.where(jnp.isfinite(bend), bend, 0)

    return jax.lax.fori_loop(0, excess.count, correct, plain)


class Mixed(Basis):
    """Combinations of a basis's terms."""

    basis: Basis
    matrix: Float[Array, "terms terms"]

    def __call__(self, x: Array, t: ArrayLike = 0.0) -> Array:
        return self.basis(x, t) @ self.matrix

    def columns(self, x: Array, t: Array) -> Array:
        return self.matrix.T @ self.basis.columns(x, t)


@jax.jit
def _moments(
    basis: Basis,
    excess: Excess,
    t: Array,
    past: Array,
    nodes: Array,
    x: Array,
    weights: Array,
    change: Array,
) -> Moments:
    rows = t.size - HALO
    used, weights = ~jnp.isnan(past[:1, :rows]), weights[:, :rows]
    terms = denoised(basis.columns, x, nodes, excess)
    integrals = sum(w[None] * terms[:, j : j + rows] for j, w in enumerate(weights))
    z = basis.columns(past[:, :rows], t[:rows])
    parts = z, integrals, change[:, :rows], weights.sum(axis=0, keepdims=True)
    z, integrals, change, duration = (jnp.where(used, part, 0) for part in parts)
    return Moments.of(z, integrals, change, duration[0])


@jax.jit
def _scores(basis: Basis, t: Array, past: Array, series: Array, *others: Array) -> list[Array]:
    z = jnp.where(jnp.isnan(past[:1]), 0, basis.columns(past, t))
    rising = (jnp.arange(t.size, dtype=z.dtype)[None] % HOP + 0.5) / HOP
    parts = [series * (1 - rising), series * rising, *others]
    z, every = (a.reshape(len(a), -1, HOP) for a in (z, jnp.concatenate(parts)))
    sums = jnp.einsum("mbk,dbk->bmd", z, every)  # one product is several times faster than four
    falls, rises, *rest = jnp.split(sums, np.cumsum([len(part) for part in parts])[:-1], axis=2)
    return [jnp.stack([falls, rises], axis=1), *(part.sum(axis=0) for part in rest)]


@jax.jit
def _sums(basis: Basis, t: Array, past: Array, series: Array) -> Array:
    return jnp.where(jnp.isnan(past[:1]), 0, basis.columns(past, t)) @ series.T


@jax.jit
def _pulls(drift: Drift, coefficients: Array, t: Array, past: Array, series: Array) -> Array:
    pulls = jax.vjp(lambda x: drift.fields(coefficients, t, x)[-len(series) :], past)[1](series)[0]
    return jnp.where(jnp.isfinite(pulls), pulls, 0)


@jax.jit
def _drifts(drift: Drift, coefficients: Array, excess: Excess, t: Array, x: Array) -> Array:
    return denoised(lambda x, t: drift.fields(coefficients, t, x), x, t, excess)


@jax.jit
def _terms(basis: Basis, excess: Excess, t: Array, x: Array) -> Array:
    return denoised(basis.columns, x, t, excess)


@jax.jit
def _jacobians(drift: Drift, coefficients: Array, t: Array, x: Array) -> Array:
    return jax.vmap(jax.jacfwd(drift, 1), (0, 1, None))(t, x, {"coefficients": coefficients})


@jax.jit
def _gradients(basis: Basis, t: Array, x: Array, weights: Array) -> Array:
    slopes = jax.vmap(jax.jacfwd(basis), -1, -1)(x, t)
    return jnp.where((weights[None, None] > 0) & jnp.isfinite(slopes), slopes, 0) @ weights


class Kernels:
    """The sums of one model. Arrays have samples last; a row is left out where `past` is NaN."""

    def __init__(self, drift: Drift, dtype: np.dtype, mixing: Gram | None = None) -> None:
        """These kernels' coefficients are `mixing` @ those of the user's terms."""
        self.drift, self.dtype = cast(drift, dtype), dtype
        self.mixing: Gram = mixing  # None until they are `conditioned`
        self.rows = 2**13 if jax.default_backend() == "cpu" else 2**16

    def frozen(self, variables: int) -> "Kernels":
        """With the user's functions as they compute now."""
        return Kernels(frozen(self.drift, variables, self.dtype), self.dtype, self.mixing)

    def conditioned(self, t: Times, x: States) -> "Kernels":
        """In orthonormal combinations, if the terms are nearly collinear at these states.

        Powers of a variable far from zero are, and their sums of products would lose the answer.
        """
        terms = np.asarray(evaluate(self.drift.basis, *cast((t, x), self.dtype)), np.float64)
        scale, eps = np.linalg.norm(terms, axis=1), np.finfo(self.dtype).eps
        if np.all((scale > 0) & (scale < np.inf)) and len(terms) < t.size:
            triangle = np.linalg.qr(terms.T / scale, mode="r")
            if 1e3 * eps < np.linalg.svd(triangle, compute_uv=False)[-1] < eps ** (1 / 3):
                basis = Mixed(self.drift.basis, np.linalg.inv(triangle) / scale[:, None])
                return Kernels(replace(self.drift, basis=basis), self.dtype, triangle * scale)
        return Kernels(self.drift, self.dtype, np.eye(len(terms)))

    def chunks(
        self, *arrays: np.ndarray, halo: int = 0, rows: int = 0
    ) -> Iterator[list[np.ndarray]]:
        """Slices of one length. The first two arrays are padded with NaN, and the rest with 0.

        An array with a single sample stands for all of them.
        """
        rows, size = rows or self.rows, arrays[0].shape[-1]

        def part(i: int, start: int) -> np.ndarray:
            if arrays[i].shape[-1] == 1 < size:
                return np.asarray(arrays[i], self.dtype)
            own = np.asarray(arrays[i][..., start : start + rows + halo], self.dtype)
            if short := rows + halo - own.shape[-1]:
                rest = np.full((*own.shape[:-1], short), np.nan if i < 2 else 0, self.dtype)
                return np.concatenate([own, rest], axis=-1)
            return own

        for start in range(0, size, rows):
            yield [part(i, start) for i in range(len(arrays))]

    def moments(
        self,
        t: Times,
        past: States,
        times: Times,
        x: States,
        integral: Stencil,
        excess: Excess,
        change: Samples,
    ) -> Moments:
        """With the basis at (`t`, `past`) as instruments, and integrated over (`times`, `x`)."""
        combinations, excess = self._denoising(times, x, excess)
        nodes = ahead(times, integral.first), ahead(x, integral.first)
        chunks = self.chunks(t, past, *nodes, integral.weights, change, halo=HALO)
        fixed = self.drift.basis, cast(excess, self.dtype)
        parts = zip(*[_moments(*fixed, *chunk) for chunk in chunks], strict=True)
        total = Moments(*(np.sum(part, axis=0, dtype=np.float64) for part in parts))
        if not np.isfinite(total.gram + total.cross).all():
            raise TermError(~np.isfinite(np.diag(total.gram + total.cross)))
        return total._replace(cross=total.cross @ combinations)

    def _denoising(self, t: Times, x: States, excess: Excess) -> tuple[Gram, Excess]:
        """Combinations of the terms, and an excess, that together do what `excess` does.

        Denoised powers and waves are combinations of the plain ones, which cost far less.
        """
        plain, none = np.eye(len(self.mixing)), Excess.none(len(x))
        if not excess.count or t.size < LONG or self.drift.known is not None:
            return plain, excess
        whole = np.flatnonzero(np.isfinite(x[0] + x[-1]))
        if whole.size < PILOT or 4 * len(plain) > PILOT:
            return plain, excess
        some = whole[np.linspace(0, whole.size - 1, PILOT, dtype=int)]
        before, after = (
            np.asarray(_terms(self.drift.basis, *cast((one, t[some], x[:, some]), self.dtype))).T
            for one in (none, excess)
        )
        scale = np.linalg.norm(before, axis=0)
        if np.all(np.isfinite(after).all(axis=0) & (scale > 0)):
            step, left = np.linalg.lstsq(before / scale, after - before)[:2]
            if left.size and np.all(left**0.5 < 1e3 * np.finfo(self.dtype).eps * scale):
                return plain + step / scale[:, None], none
        return plain, excess

    def scores(self, t: Times, past: States, *series: Samples) -> list[np.ndarray]:
        """Σ z seriesᵀ for each. The first is split among triangular windows that add up to one."""
        sums = [_scores(self.drift.basis, *chunk) for chunk in self.chunks(t, past, *series)]
        windowed, *others = zip(*sums, strict=True)
        windows = joined_halves(np.concatenate(windowed, dtype=np.float64)[: -(-t.size // HOP)])
        return [windows, *(np.sum(other, axis=0, dtype=np.float64) for other in others)]

    def sums(self, t: Times, past: States, series: Samples) -> Float[np.ndarray, "terms _"]:
        """Σ z seriesᵀ. The series go a few at a time, so that their number compiles nothing."""
        count, total = 4 * len(past), []
        for first in range(0, len(series), count):
            some = np.pad(
                series[first:][:count], [(0, max(first + count - len(series), 0)), (0, 0)]
            )
            parts = [_sums(self.drift.basis, *chunk) for chunk in self.chunks(t, past, some)]
            total.append(np.sum(parts, axis=0, dtype=np.float64))
        return np.hstack(total)[:, : len(series)]

    def drifts(self, c: Coefficients, t: Times, x: States, excess: Excess) -> States:
        """The field at every state."""
        combinations, excess = self._denoising(t, x, excess)
        return self._mapped(_drifts, (combinations @ c, excess), t, x)

    def pulls(self, c: Coefficients, t: Times, x: States, series: Samples) -> States:
        """Jᵀ series at every state, for the last rows J of the field's Jacobian."""
        return self._mapped(_pulls, (c,), t, x, series)

    def _mapped(
        self, kernel: Callable[..., Array], fixed: tuple[object, ...], *arrays: np.ndarray
    ) -> States:
        fixed = cast(fixed, self.dtype)
        values = [kernel(self.drift, *fixed, *chunk) for chunk in self.chunks(*arrays)]
        values[-1] = np.asarray(values[-1])[:, : (arrays[0].size - 1) % self.rows + 1]
        return np.concatenate(values, axis=1, dtype=np.float64)

    def jacobians(self, c: Coefficients, t: Times, x: States) -> Jacobians:
        """The field's Jacobian at a few states, with 0 for a cusp's infinite slope."""
        values = np.asarray(_jacobians(self.drift, *cast((c, t, x), self.dtype)), np.float64)
        return np.where(np.isfinite(values), values, 0)

    def gradients(self, t: Times, x: States, weights: Times) -> Float[np.ndarray, "terms state"]:
        """Σ weight · ∂basis/∂x."""
        chunks = self.chunks(t, x, weights, rows=256 if t.size <= 256 else self.rows)
        sums = [_gradients(self.drift.basis, *chunk) for chunk in chunks]
        return np.sum(sums, axis=0, dtype=np.float64)
