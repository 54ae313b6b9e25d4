"""The choice between exact derivatives and an ensemble, which follows from the run itself."""

from functools import partial

import jax
import numpy as np

from jaxinfer.dynamics import System
from jaxinfer.dynamics.arrays import Flag, KeyLike
from jaxinfer.dynamics.checks import as_key
from jaxinfer.dynamics.functions import Observable
from jaxinfer.dynamics.parameters import ParameterVector
from jaxinfer.dynamics.precision import working_precision
from jaxinfer.integrate.callbacks import call_host, spare_cpu
from jaxinfer.integrate.masking import branch, namespace
from jaxinfer.integrate.model import Model
from jaxinfer.lyapunov.derivatives import exact
from jaxinfer.lyapunov.derivatives.ensemble import ensemble_slopes
from jaxinfer.lyapunov.derivatives.problem import Quantities, Slopes, Verb


def regular_slopes(
    system: System, observable: Observable | None, unknowns: ParameterVector, base: Quantities
) -> Slopes:
    """Derivatives that count only if they are `exact`. `system` has the dtype of `base`."""
    model, spectrum = Model.of(system), base.spectrum
    resting = spectrum.regime == "fixed point"
    closed = (spectrum.period > 0) | (resting & model.discrete)
    found = exact.no_slopes(system, unknowns, base)

    def of_orbit(at_rest: bool, otherwise: Slopes, shown: Flag) -> Slopes:
        work = partial(
            exact.exact_slopes, system, observable, unknowns, base, model.forced, at_rest
        )
        return jax.tree.map(namespace(base.value).asarray, branch(shown, work, lambda: otherwise))

    can_rest, can_close = exact.possible(model)
    if can_rest:
        found = of_orbit(True, found, resting)
    if can_close:
        found = of_orbit(False, found, closed)
    return found


def slopes(
    verb: Verb, system: System, unknowns: ParameterVector, base: Quantities, key: KeyLike
) -> Slopes:
    """The derivatives of what one run has shown. `system` has the dtype of that `base`."""
    xp = namespace(base.value)
    # Equations that were traced with explicit shardings cannot run off their mesh.
    movable = not jax.sharding.get_abstract_mesh().explicit_axes
    if xp is not np and base.spectrum.engine == "native" and movable:
        return _called_back(verb, system, unknowns, base, key)
    regular = regular_slopes(system, verb.observable, unknowns, base)
    known, nothing = xp.isfinite(base.value), partial(exact.no_slopes, system, unknowns, base)
    measured = partial(ensemble_slopes, verb, system, unknowns, base, key)
    found = branch(
        regular.exact & base.ok, lambda: regular, lambda: branch(known.any(), measured, nothing)
    )
    slope, stderr = (xp.where(known[:, None], a, xp.nan) for a in found[:2])
    return found._replace(slope=slope, stderr=stderr)


def _called_back(
    verb: Verb, system: System, unknowns: ParameterVector, base: Quantities, key: KeyLike
) -> Slopes:
    """The trace calls the host anyway. There only the method that the run needs gets compiled."""
    dtype, typed = base.value.dtype, as_key(key)
    verb, kind = verb._replace(options={**verb.options, "dtype": dtype}), jax.random.key_impl(typed)

    def work(given: tuple[System, Quantities, np.ndarray]) -> Slopes:
        system, base, words = given
        with working_precision(dtype), jax.default_device(spare_cpu()):
            return slopes(verb, system, unknowns, base, jax.random.wrap_key_data(words, impl=kind))

    blank = jax.eval_shape(partial(exact.no_slopes, system, unknowns, base))
    return call_host(work, (system, base, jax.random.key_data(typed)), blank)
