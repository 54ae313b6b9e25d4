"""The choice between exact derivatives and an ensemble, which follows from the run itself."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from jaxinfer.dynamics import System
from jaxinfer.dynamics.arrays import Flag
from jaxinfer.dynamics.functions import Observable
from jaxinfer.dynamics.parameters import ParameterVector
from jaxinfer.integrate.masking import namespace
from jaxinfer.integrate.model import Model
from jaxinfer.lyapunov.derivatives import ensemble, exact
from jaxinfer.lyapunov.derivatives.problem import Quantities, Slopes, Verb
from jaxinfer.status import Status


def _unless(skip: Flag, found: Slopes, compute: Callable[[], Slopes]) -> Slopes:
    """`found` if `skip`, and otherwise what is computed: on the host, or as a branch of a trace."""
    if namespace(found.slope) is jnp:
        return jax.lax.cond(skip, lambda: found, compute)
    return found if skip else jax.tree.map(np.asarray, compute())


def _nothing(
    system: System, unknowns: ParameterVector, base: Quantities, status: Int[Array, ""]
) -> Slopes:
    xp, dtype = namespace(base.value), base.value.dtype
    blank = xp.full((len(base.value), unknowns.size), xp.nan, dtype)
    state = xp.zeros((system.size, unknowns.size), dtype)
    status = xp.asarray(status).astype(np.int8)
    return Slopes(blank, blank, state, radius=state[0], exact=xp.zeros((), bool), status=status)


def regular_slopes(
    system: System, observable: Observable | None, unknowns: ParameterVector, base: Quantities
) -> Slopes:
    """Derivatives that count only if they are `exact`. `system` has the dtype of `base`."""
    model, spectrum = Model.of(system), base.spectrum
    resting = spectrum.regime == "fixed point"
    closed = (spectrum.period > 0) | (resting & model.discrete)
    found = _nothing(system, unknowns, base, Status.code("failed"))

    def of_orbit(at_rest: bool) -> Slopes:
        return exact.exact_slopes(system, observable, unknowns, base, model.forced, at_rest)

    can_rest, can_close = exact.possible(model)
    if can_rest:
        found = _unless(~resting, found, partial(of_orbit, at_rest=True))
    if can_close:
        found = _unless(~closed, found, partial(of_orbit, at_rest=False))
    return found


def slopes(
    verb: Verb, system: System, unknowns: ParameterVector, base: Quantities, key: Any
) -> Slopes:
    """The derivatives of what one run has shown. `system` has the dtype of that `base`."""
    xp, small = namespace(base.value), unknowns.size <= ensemble.MOST_UNKNOWNS
    found = regular_slopes(system, verb.observable, unknowns, base)
    status = xp.where(base.ok, Status.code("too large"), Status.code("failed"))
    settled = found.exact & base.ok
    found = _unless(settled, found, lambda: _nothing(system, unknowns, base, status))
    if small:
        regressed = partial(ensemble.ensemble_slopes, verb, system, unknowns, base, key)
        found = _unless(settled | ~base.ok, found, regressed)
    slope, stderr = (xp.where(xp.isfinite(base.value)[:, None], a, xp.nan) for a in found[:2])
    return found._replace(slope=slope, stderr=stderr)
