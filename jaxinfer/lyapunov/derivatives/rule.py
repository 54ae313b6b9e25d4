"""The rule by which JAX differentiates a spectrum or an average.

The verb's loops are never differentiated. A `custom_jvp` asks for the `Slopes` by those inputs that
have tangents, and multiplies them out.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_derivatives import SymbolicZero

from jaxinfer.dynamics import System
from jaxinfer.dynamics.parameters import ParameterVector
from jaxinfer.dynamics.precision import cast, is_traced, is_tracer, working_precision
from jaxinfer.integrate.masking import branch
from jaxinfer.integrate.shardings import gathered, sharded_like
from jaxinfer.lyapunov.derivatives.choice import slopes
from jaxinfer.lyapunov.derivatives.problem import Quantities, Slopes, Verb
from jaxinfer.lyapunov.derivatives.tangents import Path, is_real, tangents, zero
from jaxinfer.lyapunov.refusals import Refusal

# A call's system, the values that differ between its members, and its key.
_Inputs = tuple[System, dict[str, Array], Any]
_NOISE = "(noise)"  # The name of the noise's strength, once it has been made a parameter.


def member_slopes(
    verb: Verb, system: System, unknowns: ParameterVector, key: Any, result: Any = None
) -> tuple[Any, Slopes]:
    """A run of one system that is long enough to judge it, and its derivatives."""
    with working_precision(verb.options["dtype"], system, key) as dtype:
        system, observable = system.frozen(dtype).observing(verb.observable)
        verb = verb._replace(observable=observable)

        def thorough() -> Any:
            return verb(system, {}, key, **verb.thorough)

        given = thorough() if result is None else result
        result, base = given, verb.read(given)
        if _may_run_again(verb, base):
            shown = base.ok & ((base.spectrum.regime != "undecided") | (system.noise is not None))
            result = branch(shown, lambda: given, thorough)
        return result, slopes(verb, system, unknowns, verb.read(result), key)


def _may_run_again(verb: Verb, base: Quantities) -> bool:
    """A short run is not made again if that compiles it twice, or if the cost is bounded."""
    shortened = any(verb.options[name] != usual for name, usual in verb.thorough.items())
    return shortened and verb.runs is None and not base.in_xla


def _all_slopes(verb: Verb, names: list[str], inputs: _Inputs, result: Any) -> Slopes:
    """Those of each member, along a leading axis if there is an ensemble."""
    system, values, key = inputs
    unknowns = ParameterVector(system, names)

    def one(member: tuple[dict[str, Array], Any]) -> Slopes:
        own, found = member
        return member_slopes(verb, system.with_values(own), unknowns, key, found)[1]

    if not values:
        return one(({}, result))
    if is_traced(inputs):
        return jax.lax.map(one, (values, result))
    count = len(next(iter(values.values())))
    parts = [one(jax.tree.map(lambda a, i=i: a[i], (values, result))) for i in range(count)]
    return jax.tree.map(lambda *arrays: np.stack(arrays), *parts)


@jax.custom_jvp
def _last_derivative(array: Array) -> Array:
    return array


@_last_derivative.defjvp
def _(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    raise NotImplementedError(
        "spectra and averages have first derivatives only: difference those of nearby parameters"
    )


def guarded(tree: Any) -> Any:
    """`tree`, but it raises if it is differentiated, where autodiff would give a wrong number."""
    return jax.tree.map(lambda a: _last_derivative(a) if is_tracer(a) and is_real(a) else a, tree)


def opened(verb: Verb, system: System) -> tuple[Verb, System]:
    """The two, with the traced numbers that their functions close over as parameters."""
    with working_precision(_type(verb)) as dtype:
        frozen, observable = system.frozen(dtype).observing(verb.observable)
    if not any(is_tracer(frozen.params[name]) for name in frozen.params.keys() - system.parameters):
        return verb, system  # Under `grad` alone, it may then still run in float64.
    return verb._replace(observable=observable, options={**verb.options, "dtype": dtype}), frozen


def differentiable(verb: Verb, system: System, values: Mapping[str, Array], key: Any) -> Any:
    """`verb`'s result, for a call under `jit`, `vmap` or `grad`."""
    staged = is_traced()
    verb, system = opened(verb, system)
    traced, constants = eqx.partition((system, dict(values), key), is_tracer)
    if not jax.tree.leaves(traced):
        return verb(system, values, key)
    with working_precision(verb.options["dtype"], traced) as dtype:
        result = _with_rule(verb, gathered(traced), constants, staged, dtype)
    return sharded_like(result, values)


def _one_by_one(work: Callable[[_Inputs], Any]) -> Callable[[_Inputs], Any]:
    """Under `vmap` it takes one member at a time, so that each takes only the path it needs."""
    mapped = jax.custom_batching.custom_vmap(work)

    @mapped.def_vmap
    def _(size: int, batched: list[_Inputs], inputs: _Inputs) -> tuple[Any, Any]:
        own, shared = eqx.partition(gathered(inputs), batched[0])
        found = jax.lax.map(lambda one: mapped(eqx.combine(one, shared)), own)
        return sharded_like(found, eqx.filter(inputs, batched[0])), jax.tree.map(
            lambda _: True, found
        )

    return mapped


def _with_rule(
    verb: Verb, traced: _Inputs, constants: _Inputs, staged: bool, dtype: np.dtype
) -> Any:
    """The result for inputs whose leaves are split between two trees.

    The call is `staged` if it is being compiled, and not only differentiated.
    """
    refusals: dict[Path, Refusal] = {}

    @jax.custom_jvp
    def run(traced: _Inputs) -> Any:
        inputs = eqx.combine(traced, constants)
        if staged or is_traced(inputs):
            return verb(*inputs)
        return jax.tree.map(jnp.asarray, cast(verb(*inputs), dtype))

    def measure(names: list[str], traced: _Inputs) -> tuple[Any, Slopes]:
        system, values, key = eqx.combine(traced, constants)
        system = system.with_noise_as_parameter() if _NOISE in names else system
        result = verb(system, values, key)
        return result, _all_slopes(verb, names, (system, values, key), result)

    @functools.partial(run.defjvp, symbolic_zeros=True)
    def _(primals: tuple[_Inputs], dots: tuple[_Inputs]) -> tuple[Any, Any]:
        (traced,), (system_change, member_changes, _) = primals, dots[0]
        shared = {name: a for name, a in _named(system_change).items() if name not in constants[1]}
        own = {name: a for name, a in member_changes.items() if _moves(a)}
        changes = shared | own
        if not changes:
            result = run(traced)
            return result, jax.tree.map(zero, result)
        work = functools.partial(measure, list(changes))
        eager = not (staged or any(map(is_tracer, jax.tree.leaves(traced))))
        if not eager:
            result, found = _one_by_one(work)(guarded(traced))
        else:  # Under `grad` alone the numbers are known, so the fast engines can serve.
            with jax.core.eval_context():
                result, found = work(jax.tree.map(lambda a: _wide(a) if is_real(a) else a, traced))
            result, found = jax.tree.map(jnp.asarray, cast((result, found), dtype))
        members = found.exact.shape
        parts = [jnp.broadcast_to(a.ravel(), (*members, a.size)) for a in shared.values()]
        parts += [a.reshape(*members, -1) for a in own.values()]
        change = jnp.concatenate([a.astype(dtype) for a in parts], axis=-1)
        return result, tangents(result, found, change, refusals if eager else None)

    result = run(traced)
    for (*parents, name), refusal in refusals.items():
        if refusal.forwards:
            functools.reduce(getattr, parents, result)._refuse(name, refusal.message)
    return result


def _type(verb: Verb) -> np.dtype:
    """The type that a traced call computes in."""
    asked = verb.options["dtype"]
    return jax.dtypes.canonicalize_dtype(float if asked is None else asked)


def _wide(leaf: Array) -> np.ndarray:
    return np.asarray(leaf, np.float64)


def _moves(tangent: Array | SymbolicZero | None) -> bool:
    return tangent is not None and not isinstance(tangent, SymbolicZero) and is_real(tangent)


def _named(changes: System) -> dict[str, Array]:
    """The tangents that are not zero, by the names of their parameters."""
    moving = jax.tree.map(lambda a: a if _moves(a) else None, changes)
    noise = None if callable(moving.noise) else moving.noise
    named = {**moving.parameters, "x0": moving.x0, _NOISE: noise}
    return {name: a for name, a in named.items() if a is not None}
