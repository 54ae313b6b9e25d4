"""The choice between exact derivatives and an ensemble, which follows from the run itself."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxinfer.dynamics import System
from jaxinfer.dynamics.parameters import ParameterVector
from jaxinfer.integrate.masking import namespace
from jaxinfer.integrate.model import Model
from jaxinfer.lyapunov.derivatives import ensemble, exact
from jaxinfer.lyapunov.derivatives.problem import Quantities, Slopes, Verb
from jaxinfer.status import Status


def _unless(skip: Any, found: Slopes, compute: Callable[[], Slopes]) -> Slopes:
    if namespace(found.slope) is jnp:
        return jax.lax.cond(skip, lambda: found, compute)
    return found if skip else jax.tree.map(np.asarray, compute())


def _nothing(system: System, unknowns: ParameterVector, base: Quantities, status: Any) -> Slopes:
    xp, dtype = namespace(base.value), base.value.dtype
    blank = xp.full((len(base.value), unknowns.size), xp.nan, dtype)
    state = xp.zeros((system.size, unknowns.size), dtype)
    return Slopes(
        blank, blank, state, state[0], xp.zeros((), bool), xp.asarray(status).astype(np.int8)
    )


def regular_slopes(
    system: System, observable: Any, unknowns: ParameterVector, base: Quantities
) -> Slopes:
    """Exact derivatives, if `exact` says so. `system` is in the type of `base`."""
    model, spectrum = Model.of(system), base.spectrum
    resting = spectrum.regime == "fixed point"
    closed = (spectrum.period > 0) | (resting & model.discrete)
    found = _nothing(system, unknowns, base, Status.code("failed"))
    for at_rest, may, holds in zip(
        (True, False), exact.possible(model), (resting, closed), strict=True
    ):
        arguments = system, observable, unknowns, base, at_rest, model.forced
        if may:
            found = _unless(~holds, found, lambda: exact.exact_slopes(*arguments))  # noqa: B023
    return found


def slopes(
    verb: Verb, system: System, unknowns: ParameterVector, base: Quantities, key: Any
) -> Slopes:
    """The derivatives of one run's `base` reading. `system` is in the type of that."""
    xp, small = namespace(base.value), unknowns.size <= ensemble.MOST_UNKNOWNS
    found = regular_slopes(system, verb.observable, unknowns, base)
    status = xp.where(base.ok, Status.code("too large"), Status.code("failed"))
    settled = found.exact & base.ok
    found = _unless(settled, found, lambda: _nothing(system, unknowns, base, status))
    if small:
        arguments = verb, system, unknowns, base, key
        found = _unless(settled | ~base.ok, found, lambda: ensemble.ensemble_slopes(*arguments))
    slope, stderr = (xp.where(xp.isfinite(base.value)[:, None], a, xp.nan) for a in found[:2])
    return found._replace(slope=slope, stderr=stderr)
