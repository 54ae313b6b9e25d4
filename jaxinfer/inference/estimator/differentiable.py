"""`infer`'s closed form as a pure JAX function, for use inside `jit`, `vmap` and `grad`.

Nothing here can depend on what the data show, so the quadrature is fixed and nothing is checked.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinfer.data import timeseries
from jaxinfer.inference.bases.basis import Basis
from jaxinfer.inference.bases.equations import Drift
from jaxinfer.inference.estimator import noise, stencils
from jaxinfer.inference.estimator.kernels import Excess, denoised
from jaxinfer.inference.estimator.stencils import Stencil


class Estimate(NamedTuple):
    """What `infer` returns inside `jit`, `vmap` and `grad`. The arrays are as in a `Posterior`.

    Attributes:
        misfit: Minus twice the log likelihood of a step, but for a constant, when the basis
            predicts it from the past. Minimise it to learn the numbers inside a basis.
    """

    coefficients: Array
    stderr: Array
    covariance: Array
    diffusion: Array
    measurement_noise: Array
    misfit: Array


def estimate(
    drift: Drift, data: Any, velocities: Any, dt: Any, times: Any, method: str, dtype: np.dtype
) -> Estimate:
    """Of one recording, or of several of one length along a first axis."""
    if data is None:
        raise TypeError("inside jit, vmap and grad, infer needs the positions too")
    if hasattr(data, "names") and hasattr(data, "x"):  # a trajectory
        data, times = data.x, data.t if dt is None and times is None else times
    if isinstance(times, jax.core.Tracer):
        raise TypeError("the times are traced: give the sampling interval as a plain dt=")
    parts = [jnp.asarray(a, dtype) for a in (data, velocities) if a is not None]
    x = jnp.concatenate([a.reshape(-1, 1) if a.ndim == 1 else a for a in parts], axis=-1)
    x = jnp.pad(x.reshape(-1, *x.shape[-2:]), [(0, 0), (0, 1), (0, 0)], constant_values=jnp.nan)
    run = next(timeseries.runs(np.zeros(x.shape[1] - 1), dt, times))
    t = np.arange(len(run.x)) * run.dt if run.t is None else run.t
    t, x = np.tile(np.append(t, np.nan), len(x)), x.reshape(-1, x.shape[-1]).T
    h, present = stencils.intervals(t, t[None]), jnp.isfinite(x).all(axis=0)
    x = jnp.where(present[None], x, x[:, jnp.argmax(present), None])  # NaN would reach derivatives
    positions, paper = drift.order == 2 and velocities is None, method not in ("clean", "lagged")
    size, lag = len(x) // (1 + (velocities is not None)), int(method == "lagged")
    accuracy = 2 if paper or positions or stencils.abrupt(drift) or h.size > 1 else 4
    rule, step = stencils.rule(h, accuracy, positions), float(np.nanmean(h))
    duration = rule.integral.weights.sum(axis=0)
    valid = jnp.isfinite(duration + t + rule.change.weights.sum(axis=0))
    for j in range(rule.first - (0 if paper else lag + positions), rule.last + 1):
        valid &= jnp.roll(present, -j)
    t, duration = np.nan_to_num(t), np.nan_to_num(duration).astype(dtype) * valid.astype(dtype)
    states = x if rule.slope is None else jnp.concatenate([x, _applied(rule.slope, x)])
    mean = _applied(rule.integral, states) / jnp.where(valid, duration, 1)[None]
    middle = t + (np.nan_to_num(h) / 2 if paper and not positions else step * rule.middle)
    if paper and positions:
        mean = mean.at[:size].set((jnp.roll(x, 1, 1) + x + jnp.roll(x, -1, 1)) / 3)
    past = mean if paper else _forecast(x, mean, valid, rule.first - lag) if lag or positions else x
    past = jnp.where(valid[None], past, past[:, jnp.argmax(valid), None])

    def columns(basis: Basis, x: Array, t: np.ndarray, excess: Excess | None = None) -> Array:
        at = jnp.asarray(t, dtype)
        return basis.columns(x, at) if excess is None else denoised(basis.columns, x, at, excess)

    def integrated(basis: Basis, excess: Excess | None) -> Array:
        if paper:
            return columns(basis, past, middle) * duration[None]
        sides = stencils.sides(rule.integral, t, h, stencils.abrupt(drift))
        return sum(_applied(part, columns(basis, states, at, excess)) for at, part in sides) * kept

    kept, root = valid.astype(dtype)[None], jnp.sqrt(jnp.where(valid, duration, 1))[None]
    terms = columns(drift.basis, past, middle) * kept
    z = jnp.linalg.qr((terms * root).T)[0].T / root * kept  # orthonormal instruments
    change, count = _applied(rule.change, x[-size:]) * kept, jnp.sum(kept) - len(z)
    unit = np.isfinite(h + 0 * t) & np.isfinite(rule.change.weights.sum(axis=0) + 0 * t)
    response = (
        noise.lagged_sums(unit, h, accuracy, positions)[: 1 + lag, : 1 + lag, 0, 0] / unit.sum()
    )
    separate = np.linalg.inv(response.T).astype(dtype)

    def fitted(excess: Excess | None, shift: Any = 0) -> tuple[Array, Array, Array]:
        """The coefficients, what turns moments into them, and D with Λ."""
        target = change if drift.known is None else change - integrated(drift.known, excess)
        integrals = integrated(drift.basis, excess)
        scale = jnp.linalg.norm(integrals, axis=1, keepdims=True)
        inverse = jnp.linalg.inv(z @ (integrals / scale).T) / scale
        c = inverse @ (z @ target.T - shift)
        r = target - c.T @ integrals
        if paper:
            return c, inverse, (r / root**2 @ r.T)[None] / count * (1.5 if positions else 1)
        pairs = [
            (jnp.roll(r, j, 1) @ r.T, jnp.sum(jnp.roll(kept, j) * kept)) for j in range(lag + 1)
        ]
        lagged = jnp.stack([(a + a.T) / 2 / (n - len(z)) for a, n in pairs])
        return c, inverse, jnp.tensordot(separate, lagged, 1)

    c, inverse, levels = fitted(None)
    if method == "midpoint":
        slopes = jax.vmap(jax.jacfwd(drift.basis), -1, -1)(past, jnp.asarray(middle, dtype))
        slopes = jnp.linalg.solve((terms * duration[None]) @ z.T, slopes[:, -size:] @ duration)
        c, inverse, levels = jax.lax.fori_loop(
            0, 16, lambda _, last: fitted(None, slopes @ last[2][0] / 2), (c, inverse, levels)
        )
    if lag and not positions:
        errors = jnp.pad(jnp.diag(levels[1]), (len(x) - size, 0))
        shifts = jax.lax.stop_gradient(jnp.sqrt(jnp.abs(errors)) + 1e-3 * jnp.std(x, axis=1))
        c, inverse, levels = fitted(Excess(jnp.diag(shifts), errors / shifts**2, len(x)))
    covariance = jnp.kron(inverse @ inverse.T, levels[0])
    if lag:  # each sample's error enters every row that reads it
        weights = np.nan_to_num(rule.change.weights).astype(dtype)
        spread = inverse @ sum(jnp.roll(w[None] * z, j, 1) for j, w in enumerate(weights))
        covariance += jnp.kron(spread @ spread.T, levels[1])
    stderr = jnp.sqrt(jnp.diag(covariance)).reshape(c.shape)

    # The paper's basis, at the midpoint, would have seen half of the step that it predicts.
    if drift.known is not None:
        change -= integrated(drift.known, None)
    if paper:
        before = jnp.roll(states, 2 * positions, 1)
        z = jnp.linalg.qr((columns(drift.basis, before, middle) * root * kept).T)[0].T / root * kept
    left = change / root - (change @ z.T) @ (z * root)
    misfit = jnp.linalg.slogdet(left @ left.T / count)[1]
    return Estimate(c, stderr, covariance, levels[0], lag * levels[-1], misfit)


def _applied(stencil: Stencil, values: Array) -> Array:
    weights = enumerate(np.nan_to_num(stencil.weights).astype(values.dtype), stencil.first)
    return jnp.stack([w[None] * jnp.roll(values, -j, axis=1) for j, w in weights]).sum(axis=0)


def _forecast(x: Array, states: Array, valid: Array, latest: int) -> Array:
    """The best linear prediction of `states` from the sample at `latest`, and the step before."""
    kept, last = valid.astype(x.dtype)[None], jnp.roll(x, -latest, axis=1)
    stack = jnp.concatenate([kept, last - last.mean(1, keepdims=True), last - jnp.roll(last, 1, 1)])
    axes = jnp.linalg.qr((stack * kept).T)[0]
    return (states * kept) @ axes @ axes.T
