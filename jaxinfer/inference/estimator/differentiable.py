"""`infer`'s closed form as a pure JAX function, for use inside `jit`, `vmap` and `grad`.

Nothing here can depend on what the data show, so the scheme is fixed and nothing is checked. NaN
would reach derivatives, so missing samples get a stand-in, and their rows a weight of 0.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float

from jaxinfer.data import timeseries
from jaxinfer.data.timeseries import Times, ahead
from jaxinfer.inference.bases.basis import Basis, Columns, States
from jaxinfer.inference.bases.equations import Drift
from jaxinfer.inference.bases.inputs import has_abrupt_input
from jaxinfer.inference.estimator import midpoint, noise, stencils
from jaxinfer.inference.estimator.core import Moments, Solution
from jaxinfer.inference.estimator.kernels import Excess, denoised
from jaxinfer.inference.estimator.stencils import Stencil

ROUNDS = 16  # between the midpoint estimator's coefficients and its D

Series = Float[Array, "equations samples"]
Levels = Float[Array, "kinds equations equations"]  # D, and with a lag Λ
Coefficients = Float[Array, "terms equations"]


class Estimate(NamedTuple):
    """What `infer` returns inside `jit`, `vmap` and `grad`. The arrays are as in a `Posterior`.

    Attributes:
        misfit: Minus twice the log likelihood of a step, but for a constant, when the basis
            predicts it from the past. Minimise it to learn the numbers inside a basis.
    """

    coefficients: Coefficients
    stderr: Coefficients
    covariance: Float[Array, "terms*equations terms*equations"]
    diffusion: Float[Array, "equations equations"]
    measurement_noise: Float[Array, "equations equations"]
    misfit: Float[Array, ""]


def estimate(
    drift: Drift,
    data: Any,
    velocities: ArrayLike | None,
    dt: float | None,
    times: ArrayLike | None,
    method: str,
    dtype: np.dtype,
) -> Estimate:
    """Of one recording, or of several of one length along a first axis."""
    t, x = _joined(data, velocities, dt, times, dtype)
    rows = _Rows(drift, t, x, method, with_velocities=velocities is not None)

    integrals, change = rows.equation()
    solution = rows.solve(rows.instruments, integrals, change)
    c = solution.coefficients
    levels = rows.levels(change - c.T @ integrals)
    if method == "midpoint":
        slopes = rows.slopes()

        def compensate(_: int, last: tuple[Coefficients, Levels]) -> tuple[Coefficients, Levels]:
            c = solution.compensated(slopes, last[1][0])
            return c, rows.levels(change - c.T @ integrals)

        c, levels = jax.lax.fori_loop(0, ROUNDS, compensate, (c, levels))
    elif method == "lagged" and not rows.positions:  # Again, corrected for the noise just found.
        corrected, target = rows.equation(rows.excess(levels[1]))
        solution = rows.solve(rows.instruments, corrected, target)
        c = solution.coefficients
        levels = rows.levels(target - c.T @ corrected)
    elif method == "clean" and rows.accuracy > 2:
        levels = rows.trapezoid_diffusion(c, levels[0])[None]

    covariance = rows.covariance(solution, levels)
    stderr = jnp.sqrt(jnp.diag(covariance)).reshape(c.shape)
    return Estimate(c, stderr, covariance, levels[0], rows.lag * levels[-1], rows.misfit(change))


def _joined(
    data: Any,
    velocities: ArrayLike | None,
    dt: float | None,
    times: ArrayLike | None,
    dtype: np.dtype,
) -> tuple[Times, States]:
    """All runs in a row, each ending in NaN. The times are not traced."""
    if data is None:
        raise TypeError("inside jit, vmap and grad, infer needs the positions too")
    if hasattr(data, "names") and hasattr(data, "x"):  # a trajectory
        data, times = data.x, data.t if dt is None and times is None else times
    if isinstance(times, jax.core.Tracer):
        raise TypeError("the times are traced: give the sampling interval as a plain dt=")
    parts = [jnp.asarray(a, dtype) for a in (data, velocities) if a is not None]
    x = jnp.concatenate([a.reshape(-1, 1) if a.ndim == 1 else a for a in parts], axis=-1)
    runs = x.reshape(-1, *x.shape[-2:])
    t = next(timeseries.runs(np.zeros(runs.shape[1]), dt, times)).times
    runs = jnp.pad(runs, [(0, 0), (0, 1), (0, 0)], constant_values=jnp.nan)
    return np.tile(np.append(t, np.nan), len(runs)), runs.reshape(-1, runs.shape[-1]).T


class _Orthonormal(NamedTuple):
    """Instruments z, in combinations with Σ h z zᵀ = 1, which lets float32 keep its digits."""

    z: Columns
    triangle: Float[Array, "terms terms"]  # The terms are its transpose @ z.


class _Rows:
    """The rows that a method makes of the samples, and what can be computed from them."""

    def __init__(
        self, drift: Drift, t: Times, x: States, method: str, with_velocities: bool
    ) -> None:
        self.drift, self.dtype = drift, x.dtype
        self.positions = drift.order == 2 and not with_velocities
        self.last = slice(len(x) // 2 if with_velocities else 0, None)  # those with an equation
        self.at_midpoints, self.lag = method in midpoint.METHODS, int(method == "lagged")
        self.h, self.abrupt = stencils.intervals(t, t[None]), has_abrupt_input(drift)
        plain = self.at_midpoints or self.positions or self.abrupt or self.h.size > 1
        self.accuracy = 2 if plain else 4
        self.rule = rule = stencils.rule(self.h, self.accuracy, self.positions)

        # A row is valid if its times are, and every sample that it or its forecast reads.
        self.timed = np.isfinite(t + rule.duration + rule.change.weights.sum(axis=0))
        present, valid = jnp.isfinite(x).all(axis=0), jnp.asarray(self.timed)
        earliest = rule.first - (0 if self.at_midpoints else self.lag + self.positions)
        for j in range(earliest, rule.last + 1):
            valid &= ahead(present, j)
        self.kept = valid.astype(self.dtype)[None]
        # It is 1 in the other rows, so that one can divide by it.
        self.duration = jnp.where(valid, np.nan_to_num(rule.duration).astype(self.dtype), 1)[None]
        self.t, self.x = np.nan_to_num(t), _filled(x, present)
        self.states = rule.states(self.x)

        step = np.nan_to_num(self.h) if self.at_midpoints else float(np.nanmean(self.h))
        self.middle = self.t + step * rule.middle
        self.past = _filled(self._past(), valid)
        self.instruments = self._orthonormal(self.past)

    def _past(self) -> States:
        """Where the instruments are taken."""
        if self.at_midpoints:
            return midpoint.middle_states(self.x, self.rule)
        if not (self.lag or self.positions):
            return self.x
        # The best linear forecast of each row's mean state, from a sample and the step before it.
        known = ahead(self.x, self.rule.first - self.lag)
        stack = [self.kept, known - known.mean(axis=1, keepdims=True), known - ahead(known, -1)]
        axes = jnp.linalg.qr((jnp.concatenate(stack) * self.kept).T)[0]
        return (self.rule.integral(self.states) / self.duration * self.kept) @ axes @ axes.T

    def _orthonormal(self, states: States) -> _Orthonormal:
        terms = self._columns(self.drift.basis, states, self.middle) * self.kept
        # The estimate is the same in any combinations, so their choice needs no derivative.
        weighted = jax.lax.stop_gradient(terms * jnp.sqrt(self.duration))
        triangle = jnp.linalg.qr(weighted.T, mode="r")
        return _Orthonormal(solve_triangular(triangle, terms, trans="T"), triangle)

    def _columns(self, basis: Basis, x: States, t: Times, excess: Excess | None = None) -> Columns:
        at = jnp.asarray(t, self.dtype)
        return basis.columns(x, at) if excess is None else denoised(basis.columns, x, at, excess)

    def _integrated(self, basis: Basis, integral: Stencil, excess: Excess | None) -> Columns:
        if self.at_midpoints:
            return self._columns(basis, self.past, self.middle) * self.duration * self.kept
        sides = stencils.sides(integral, self.t, self.h, self.abrupt)
        total = sum(part(self._columns(basis, self.states, t, excess)) for t, part in sides)
        return total * self.kept

    def equation(self, excess: Excess | None = None) -> tuple[Columns, Series]:
        """The integrals of the terms, and the change that they must explain."""
        change = self.rule.change(self.x[self.last]) * self.kept
        if self.drift.known is not None:
            change -= self._integrated(self.drift.known, self.rule.integral, excess)
        return self._integrated(self.drift.basis, self.rule.integral, excess), change

    def solve(self, instruments: _Orthonormal, integrals: Columns, change: Series) -> Solution:
        """It is solved in the instruments' combinations, and returned in the user's terms."""
        z, triangle = instruments
        mixed = solve_triangular(triangle, integrals, trans="T")
        every = jnp.eye(len(z), dtype=self.dtype)
        found = Moments.of(z, mixed, change, self.duration[0]).solve(every)
        unmix = solve_triangular(triangle, every)
        # The inverse still takes sums with z, and not with the user's terms.
        return Solution(unmix @ found.coefficients, unmix @ found.inverse)

    def slopes(self) -> Coefficients:
        """Σ h ∂z/∂x, in the variables that have noise."""
        t = jnp.asarray(self.middle, self.dtype)
        slopes = jax.vmap(jax.jacfwd(self.drift.basis), -1, -1)(self.past, t)
        total = slopes[:, -len(self.x[self.last]) :] @ (self.duration * self.kept)[0]
        return solve_triangular(self.instruments.triangle, total, trans="T")

    def excess(self, measurement: Float[Array, "equations equations"]) -> Excess:
        """Unlike `Excess.of`, this has a derivative where the noise is zero."""
        variances = jnp.pad(jnp.diag(measurement), (len(self.x) - len(measurement), 0))
        shifts = jax.lax.stop_gradient(jnp.sqrt(jnp.abs(variances)) + 1e-3 * self.x.std(axis=1))
        return Excess(jnp.diag(shifts), variances / shifts**2, len(self.x))

    def _freedom(self, lag: int = 0) -> Float[Array, ""]:
        """The number of pairs of rows that lie so far apart, less that of the terms."""
        return jnp.sum(ahead(self.kept, lag) * self.kept) - len(self.instruments.z)

    def levels(self, r: Series) -> Levels:
        """From the products of residuals with themselves, and with a lag with their neighbours."""
        if self.at_midpoints:
            kept = noise.KEPT_BY_POSITIONS if self.positions else 1
            return (r / self.duration @ r.T)[None] / self._freedom() / kept
        lags = range(self.lag + 1)
        products = jnp.stack([ahead(r, lag) @ r.T / self._freedom(lag) for lag in lags])
        sums = noise.lagged_sums(self.timed, self.h, self.accuracy, self.positions)
        pairs = [np.count_nonzero(self.timed & ahead(self.timed, lag)) for lag in lags]
        expected = sums[: len(lags), : len(lags), 0, 0] / pairs  # of a unit D, and of a unit Λ
        separate = np.linalg.inv(expected.T).astype(self.dtype)
        return jnp.tensordot(separate, (products + products.mT) / 2, 1)

    def trapezoid_diffusion(self, c: Coefficients, otherwise: Array) -> Array:
        """D from the residuals of single intervals, if those measure it better."""
        trapezoid = stencils.rule(self.h, 2, from_positions=False)
        assert trapezoid.error is not None
        drifts = self.drift.fields(c, jnp.asarray(self.t, self.dtype), self.x)[self.last]
        r = (trapezoid.change(self.x[self.last]) - trapezoid.integral(drifts)) * self.kept
        bias = noise.MISSED * jnp.sum((trapezoid.error(drifts) * self.kept) ** 2, axis=1)
        better = noise.trapezoid_is_better(bias, jnp.sum(r**2, axis=1), jnp.sum(self.kept))
        return jnp.where(better, r / self.duration @ r.T / self._freedom(), otherwise)

    def covariance(self, solution: Solution, levels: Levels) -> Array:
        z = self.instruments.z
        scatter = jnp.kron(z * self.duration @ z.T, levels[0])
        if self.lag:  # Each sample's error enters every row that reads it.
            weights = np.nan_to_num(self.rule.change.weights).astype(self.dtype)
            reach = jnp.stack([ahead(w[None] * z, -j) for j, w in enumerate(weights)]).sum(axis=0)
            scatter += jnp.kron(reach @ reach.T, levels[1])
        return solution.covariance(scatter)

    def misfit(self, change: Series) -> Float[Array, ""]:
        """The log determinant of what least squares on the past leaves of the change."""
        z = self.instruments.z
        if self.at_midpoints:  # Those have seen half of the step that they would predict.
            z = self._orthonormal(ahead(self.states, -2 if self.positions else 0)).z
        moments = Moments.of(z, z * self.duration, change, self.duration[0])
        c = moments.solve(jnp.eye(len(z), dtype=self.dtype)).coefficients
        left = change - c.T @ z * self.duration
        return jnp.linalg.slogdet(left / self.duration @ left.T / self._freedom())[1]


def _filled(x: States, present: Bool[Array, "samples"]) -> States:
    """With the first sample that is `present` in place of those that are not."""
    return jnp.where(present[None], x, x[:, jnp.argmax(present), None])
