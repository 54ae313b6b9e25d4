"""The path-integral action of a recording: a loss for a drift of any form."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve
from jaxtyping import Array, Float

from jaxinfer.data import timeseries
from jaxinfer.dynamics import Flow, System
from jaxinfer.dynamics.arrays import Either
from jaxinfer.dynamics.checks import real_array
from jaxinfer.dynamics.precision import cast, is_traced, is_tracer, varying_alike, working_precision
from jaxinfer.dynamics.verbs import public_verb

CHUNK = 4096  # Steps that are evaluated at once.


class Transitions(eqx.Module):
    """The steps between a recording's samples. Indexing picks some, for a minibatch.

    Attributes:
        t, x: The time and the state at each step's midpoint.
        velocity: The change over the step, divided by its length.
        h: That length.
        spread: Each variable's standard deviation, in the whole recording.
        slack: The diffusion that a direction without noise is given, in units of `spread`.
    """

    t: Float[Either, "steps"]
    x: Float[Either, "steps variables"]
    velocity: Float[Either, "steps variables"]
    h: Float[Either, "steps"]
    spread: Float[Either, "variables"]
    slack: Float[Either, ""]

    def __len__(self) -> int:
        return len(self.h)

    def check_inputs(self, flow: Flow) -> None:
        if flow.recorded and len(self) and not is_tracer(self.t):
            flow.check_inputs(np.asarray(self.t).max(), np.asarray(self.t).min())

    def __getitem__(self, index: Any) -> "Transitions":
        xp = jnp if is_traced(self, index) else np
        index = index if isinstance(index, slice) else xp.atleast_1d(index)
        steps = (xp.asarray(a)[index] for a in (self.t, self.x, self.velocity, self.h))
        return Transitions(*steps, spread=self.spread, slack=self.slack)  # type: ignore[misc]


@public_verb
def transitions(data: Any, dt: float | None = None, *, times: Any = None) -> Transitions:
    """The steps of `data`, given as for `infer`. None crosses a gap, or joins two runs."""
    parts: list[list[np.ndarray]] = []
    runs = list(timeseries.aligned(timeseries.runs(data, dt, times)))
    for run in timeseries.since(runs[0].epoch if runs else None, runs):
        if run.x.shape[0] < 2:
            continue
        t, x = timeseries.join(list(timeseries.stretches(run)))
        h, middle, change = np.diff(t), (x[:, 1:] + x[:, :-1]).T / 2, np.diff(x).T
        whole = np.isfinite(change).all(axis=1)
        parts.append([a[whole] for a in (t[:-1] + h / 2, middle, change / h[:, None], h)])
    if not sum(len(part[0]) for part in parts):
        raise ValueError("the data hold no two samples in a row")
    t, x, velocity, h = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
    spread = np.where(np.ptp(x, axis=0) > 0, x.std(axis=0), 1)
    return Transitions(t, x, velocity, h, spread, np.asarray(_slack(velocity / spread, h)))


def _slack(velocity: Float[np.ndarray, "steps variables"], h: Float[np.ndarray, "steps"]) -> float:
    """A diffusion that covers the midpoint rule's error, the only residual of a noiseless step.

    The random part of that error is about h²/12 of the noise, in the drift's unit of time. A tenth
    of the noise covers it, and still lets the data tell which way the noise points. The smooth part
    does not average out, so it counts over the whole length of the recording.
    """
    # The drift all but cancels between neighbouring velocities, and their noises add.
    noise = h[1:] @ np.diff(velocity, axis=0) ** 2 / (2 * len(h))

    def squared_error(stride: int) -> Float[np.ndarray, "variables"]:
        """The integral of (h² x''' / 12)², from differences over so many steps."""
        errors = np.diff(velocity.cumsum(axis=0)[::stride], 3, axis=0) / (12 * stride**3)
        return stride * h.mean() * np.sum(errors**2, axis=0)

    # What the noise adds to that integral falls as the fifth power of the stride.
    smooth = np.maximum(squared_error(4) - squared_error(1) / 4**5, 0)
    return (noise / 10 + smooth).max() or 1 / h.sum()


@public_verb
def action(
    drift: Any, steps: Transitions, diffusion: Any = None, *, order: int = 1
) -> float | Array:
    """The negative log-likelihood of these steps, for dx = f dt + σ dW with constant D = σσᵀ.

    Each step adds h/2 (v − f)ᵀ D⁻¹ (v − f) + h/2 div f + log det(2π h D) / 2, with f and its
    divergence at the midpoint (Onsager and Machlup's action). A direction without noise gets a
    variance that depends on the recording alone, so it says nothing of how strong the noise is.
    It works under `jit`, `vmap`, `grad` and `shard_map`.

    Args:
        drift: A `Flow`, or a field f(t, x, p) that needs no `p`, such as a neural network.
        steps: From `transitions`, or a minibatch of those.
        diffusion: D. By default that of the flow's noise.
        order: 2 adds h²/8 tr J², which removes the bias that grows with the sampling interval.
    """
    if not isinstance(steps, Transitions):
        raise TypeError("action takes steps, not a recording: pass ji.transitions(data, dt)")
    if order not in (1, 2):
        raise ValueError(f"order must be 1 or 2, not {order!r}")
    size = steps.x.shape[1]
    flow = as_flow(drift, size)
    steps.check_inputs(flow)
    if diffusion is None and flow.noise is None:
        raise ValueError("the action needs the noise: give diffusion=, or a Flow with noise=")
    if diffusion is not None:
        diffusion = checked_diffusion(diffusion, size)
    with working_precision(None, flow, steps, diffusion) as dtype:
        flow, (steps, diffusion) = flow.frozen(dtype), cast((steps, diffusion), dtype)
        diffusion = flow.noise @ flow.noise.T if diffusion is None else diffusion
        if not is_traced(diffusion) and not np.any(diffusion):
            raise ValueError("the action needs some noise, but the diffusion matrix is zero")
        value = _action(flow, steps, diffusion, order)
        return value if is_traced(value) else float(value)


def as_flow(drift: Any, size: int) -> Flow:
    """`drift` as a flow of so many variables, whose noise is constant."""
    if isinstance(drift, System) and not isinstance(drift, Flow):
        raise TypeError("the action is that of a Flow, not of a Map")
    flow = drift if isinstance(drift, Flow) else Flow(drift, np.zeros(size))
    if flow.events or flow.delays:
        raise ValueError("the likelihood of a path has no place for events or delays: use ji.abc")
    if flow.x0.size != size:
        raise ValueError(f"the flow has {flow.x0.size} variables, but the data have {size}")
    if callable(flow.noise):
        raise ValueError("the action needs a constant noise matrix: use ji.infer or ji.fit")
    return flow


def checked_diffusion(diffusion: Any, size: int) -> Either:
    """Return `diffusion` as an array, or raise unless it can be a covariance of this size."""
    diffusion = real_array("diffusion", diffusion)
    if diffusion.shape != (size, size):
        raise ValueError(f"diffusion must have shape {(size, size)}, not {diffusion.shape}")
    if isinstance(diffusion, np.ndarray):
        slack = 1e-6 * np.abs(diffusion).max()
        symmetric = np.abs(diffusion - diffusion.T).max() <= slack
        if not (symmetric and np.linalg.eigvalsh(diffusion)[0] >= -slack):
            raise ValueError("diffusion must be D = σσᵀ: symmetric, with no negative eigenvalue")
    return diffusion


def _inverse(positive: Array) -> Array:
    """By Cholesky's factor, since the pivots of `jnp.linalg.inv` fail on an explicit mesh."""
    eye = jnp.eye(len(positive), dtype=positive.dtype) + 0 * positive  # Sharded like the matrix.
    return cho_solve((jnp.linalg.cholesky(positive), True), eye)


def _without_noise(diffusion: Array) -> Array:
    """The orthogonal projector on the null space of D, with its derivatives at a constant rank."""
    variances, axes = jnp.linalg.eigh(jax.lax.stop_gradient(diffusion))
    none = variances < 100 * float(jnp.finfo(diffusion.dtype).eps) * variances[-1]
    fixed = jnp.where(none[None], axes, 0) @ axes.T
    # Eigenvectors have no derivative where eigenvalues coincide. These columns have one, and they
    # span the null space of any D of this rank nearby.
    columns = _inverse(diffusion / variances[-1] + fixed) @ fixed
    others = jnp.eye(len(fixed), dtype=fixed.dtype) - fixed
    return columns @ _inverse(columns.T @ columns + others) @ columns.T


def _each_step(function: Callable[..., Array], steps: Transitions) -> Array:
    """`function(t, x, velocity, h)` of every step, in memory that does not grow with them."""
    arrays = steps.t, steps.x, steps.velocity, steps.h
    # JAX cannot loop along an axis that is explicitly sharded.
    if len(steps) <= CHUNK or any(any(jax.typeof(a).sharding.spec) for a in arrays):
        return jax.vmap(function)(*arrays)
    return jax.lax.map(jax.checkpoint(lambda step: function(*step)), arrays, batch_size=CHUNK)


def weighted(
    flow: Flow, steps: Transitions, diffusion: Array, weight: Array, order: int, stiff: bool = False
) -> Array:
    """The terms that depend on the drift. Any `weight` may stand for D⁻¹.

    The divergence counts only in the directions with noise. At order 2, a loop of influence through
    one with noise and one without would bias the equations of both. If the `weight` holds the
    latter `stiff`, the loop counts in full, which leaves the former unbiased.
    """
    noisy = diffusion @ weight

    def one(t: Array, x: Array, velocity: Array, h: Array) -> Array:
        value, linear = jax.linearize(lambda x: flow.rule(t, x), x)
        jacobian = jax.vmap(linear, out_axes=1)(varying_alike(jnp.eye(x.size, dtype=x.dtype), x))
        if order == 2:
            back = 2 * jacobian - noisy @ jacobian if stiff else jacobian
            jacobian = jacobian + h / 4 * jacobian @ back
        residual = velocity - value
        return h / 2 * (residual @ weight @ residual + jnp.sum(jacobian * noisy.T))

    return _each_step(one, steps).sum()


@eqx.filter_jit
def _action(flow: Flow, steps: Transitions, diffusion: Array, order: int) -> Array:
    # A direction without noise has next to no residual. If its variance grew with D, the
    # determinant would count it as evidence of less noise.
    scales = jnp.outer(steps.spread, steps.spread)
    whole = diffusion + steps.slack * scales * _without_noise(diffusion / scales)
    log_det = 2 * jnp.log(jnp.linalg.cholesky(whole).diagonal()).sum()
    volume = len(steps) * log_det + len(whole) * jnp.log(2 * np.pi * steps.h).sum()
    return weighted(flow, steps, diffusion, _inverse(whole), order, stiff=True) + volume / 2
