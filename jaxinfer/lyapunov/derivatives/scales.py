"""How large a change of each parameter is, judged by what it does to the field on the attractor."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxinfer.dynamics import Map, System
from jaxinfer.dynamics.arrays import Either
from jaxinfer.dynamics.parameters import ParameterVector
from jaxinfer.dynamics.precision import varying_alike
from jaxinfer.integrate.ensemble import Ensemble, Schedule
from jaxinfer.integrate.randomness import GOLDEN
from jaxinfer.lyapunov.result import Spectrum

_STATES = 16
_AT_REST = 1e-4  # The spread of states, as a share of their size, that is no motion.
_MANY, _OUTLYING = 16, 4.0  # In an array of so many, no scale is more than this times the usual.
_NEGLIGIBLE = 1e-6  # An equation that is this share of the largest one, or less, is left out.


def parameter_scales(
    system: System, unknowns: ParameterVector, spectrum: Spectrum, solver: Any
) -> Float[Array, "unknowns"]:
    """For each unknown, the change that would alter the field or the noise by its own size.

    That holds for a parameter of zero too, and in any units.
    """
    return _scales(system, unknowns, _states(system, spectrum, solver), spectrum.time_scale)


def _states(system: System, spectrum: Spectrum, solver: Any) -> Float[Either, "states variables"]:
    """Some states from all over the attractor, at intervals that are unlikely to be a period."""
    dtype = spectrum.state.dtype
    span = 17 if isinstance(system, Map) else 1.618 * spectrum.time_scale
    schedule = Schedule(spectrum.clock, span=span, interval=span / 64)
    ensemble = Ensemble(system, dtype, 1e-6 if dtype == np.float64 else 1e-5, solver)
    return ensemble.sample({"x0": spectrum.state[None]}, np.ones(_STATES), None, schedule)[0]


@eqx.filter_jit
def _scales(system: System, unknowns: ParameterVector, states: Array, turn: Array) -> Array:
    system = varying_alike(system, states)  # Each shard needs its own gradient, and not their sum.
    flat, dtype = unknowns.flatten(system, jnp), states.dtype
    phases = np.arange(len(states)) * GOLDEN % 1
    times = (turn * phases.astype(dtype)).astype(system.time_dtype(dtype))

    def drift(flat: Array, t: Array, x: Array) -> Array:
        return system.with_values(unknowns.named(flat)).rule(t, x)

    def noise(flat: Array, t: Array, x: Array) -> Array:
        return system.with_values(unknowns.named(flat)).sigma(t, x).ravel()

    def signs(size: int) -> np.ndarray:
        return np.random.default_rng(0).choice([-1, 1], (len(states), size)).astype(dtype)

    def effect(function: Callable[..., Array], typical: Array) -> Array:
        """The mean square of its relative slopes, by one random projection at each state."""
        weights = jnp.where(typical > _NEGLIGIBLE * typical.max(), 1 / typical, 0)
        projected = jax.grad(lambda flat, t, x, w: jnp.sum(w * weights * function(flat, t, x)))
        slopes = jax.vmap(projected, (None, 0, 0, 0))(flat, times, states, signs(typical.size))
        return jnp.mean(slopes**2, axis=0)

    def rms(values: Array) -> Array:
        return jnp.sqrt(jnp.mean(values**2, axis=0))

    def drifts(states: Array) -> Array:
        return jax.vmap(drift, (None, 0, 0))(flat, times, states)

    values, terms = jax.jvp(drifts, (states,), (signs(states.shape[1]) * states.std(0)[None],))
    # The terms of a stiff equation all but cancel, so their sum is no measure of them.
    speeds = jnp.fmax(rms(values), 0.3 * rms(terms))
    effects = effect(drift, values.std(0) if isinstance(system, Map) else speeds)
    if system.noise is not None:
        sigmas = rms(jax.vmap(noise, (None, 0, 0))(flat, times, states))
        effects += effect(noise, jnp.full_like(sigmas, sigmas.max()))
    # A weight of a saturated unit does nothing at first, and then far too much. So in a large
    # array no entry is changed by much more than is usual there, or else than its own value.
    floors = {
        name: jnp.full_like(part, part.mean() / _OUTLYING**2 if part.size >= _MANY else 0)
        for name, part in unknowns.named(effects).items()
    }
    effects = jnp.maximum(effects, jnp.fmin(unknowns.flatten(floors, jnp), 1 / flat**2))
    scales, own = jax.lax.rsqrt(effects), jnp.where(flat != 0, jnp.abs(flat), 1)
    # At rest the field vanishes, and gives no scale.
    moving = jnp.any(states.std(0) > _AT_REST * jnp.abs(states).max())
    return jnp.where(moving & (scales > 0) & (scales < jnp.inf), scales, own)
