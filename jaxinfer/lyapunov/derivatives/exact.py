"""Exact derivatives at a fixed point or on a cycle, and whether they may be used."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from jaxinfer.dynamics import System
from jaxinfer.dynamics.functions import Observable
from jaxinfer.dynamics.parameters import ParameterVector
from jaxinfer.dynamics.precision import varying_alike
from jaxinfer.integrate.masking import namespace
from jaxinfer.integrate.model import Model
from jaxinfer.integrate.threads import interruptible
from jaxinfer.lyapunov.derivatives.cycles import cycle_slopes
from jaxinfer.lyapunov.derivatives.equilibria import equilibrium_slopes
from jaxinfer.lyapunov.derivatives.problem import EXTRA, Quantities, Slopes
from jaxinfer.orbits.turn import follow
from jaxinfer.status import Status

MOST_AT_REST, MOST_ON_CYCLE = 256, 64  # Variables.
_LEAST_ACCURACY = 0.01
# The orbit's values must be those of the long run, within so many errors and this share of a size.
_ERRORS, _SHARE = 6, 0.02


def possible(model: Model) -> tuple[bool, bool]:
    """Whether such a system has exact derivatives at an equilibrium, and on a cycle.

    A map's fixed point counts as a cycle.
    """
    closes = not (model.noisy or model.hybrid or (model.discrete and model.forced))
    at_rest = model.autonomous_flow and model.size <= MOST_AT_REST
    return at_rest, closes and model.size <= MOST_ON_CYCLE


def no_slopes(system: System, unknowns: ParameterVector, base: Quantities) -> Slopes:
    """Those of a run that failed. A state that never has any gets one row for all its variables."""
    xp, dtype = namespace(base.value), base.value.dtype
    variables = system.size if any(possible(Model.of(system))) else 1
    blank, state = (
        xp.full((rows, unknowns.size), xp.nan, dtype) for rows in (len(base.value), variables)
    )
    status = xp.asarray(Status.code("failed"), np.int8)
    return Slopes(blank, blank, state, xp.zeros_like(state[0]), xp.zeros((), bool), status)


@interruptible
@eqx.filter_jit
def exact_slopes(
    system: System,
    observable: Observable | None,
    unknowns: ParameterVector,
    base: Quantities,
    forced: bool,
    at_rest: bool,
) -> Slopes:
    """They are `exact` only if the orbit closes, and gives the values that the long run gave."""
    # Under `shard_map`, a gradient by an input that does not vary would be summed over the shards.
    system, spectrum = varying_alike(system, base), base.spectrum
    k, resting = spectrum.exponents.size, spectrum.regime == "fixed point"
    if at_rest:
        found = equilibrium_slopes(system, observable, unknowns, k, spectrum.state)
    else:
        period = jnp.where(resting, 1, spectrum.period)
        turn = follow(system, observable, spectrum.clock, spectrum.state, period)
        found = cycle_slopes(system, observable, unknowns, k, forced, turn)
    value, slope, rows = found.value, found.slope, len(found.value)
    size = jnp.maximum(base.size[:rows], jnp.abs(value))
    agrees = jnp.abs(value - base.value[:rows]) <= _ERRORS * base.stderr[:rows] + _SHARE * size
    usable = agrees.all() & (found.accuracy < _LEAST_ACCURACY) & jnp.isfinite(slope).all()
    if observable is None:  # Each exponent has the errors of the largest.
        size = jnp.full_like(size, size.max())
    # A slope's error is a share of the most that its unknown changes anything.
    reach = jnp.maximum(found.reach, jnp.max(jnp.abs(slope) / size[:, None], axis=0))
    if observable is None:
        extra = {"sum": slope.sum(0), "dimension": 0 * slope[0], "period": found.period}
        slope = jnp.concatenate([slope, jnp.stack([extra[name] for name in EXTRA])])
        size = jnp.concatenate([size, base.size[rows:].at[EXTRA.index("dimension")].set(0)])
    return Slopes(
        slope=slope,
        stderr=found.accuracy * size[:, None] * reach[None],
        state=jnp.where(resting, found.state, jnp.nan),
        radius=jnp.zeros_like(reach),
        exact=usable,
        status=jnp.asarray(Status.code("ok"), jnp.int8),
    )
