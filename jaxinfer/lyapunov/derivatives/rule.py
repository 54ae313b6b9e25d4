"""The rule by which JAX differentiates a spectrum or an average.

The verb's loops are never differentiated. A `custom_jvp` asks for the `Slopes` by those inputs that
have tangents, and multiplies them out.
"""

import dataclasses
import functools
from collections.abc import Mapping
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
from jaxinfer.lyapunov.derivatives.choice import slopes
from jaxinfer.lyapunov.derivatives.problem import EXTRA, Slopes, Verb
from jaxinfer.status import Status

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
        if result is None or any(verb.options[n] != v for n, v in verb.thorough.items()):
            result = verb(system, {}, key, **verb.thorough)
        return result, slopes(verb, system, unknowns, verb.read(result), key)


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
    return jax.tree.map(lambda a: _last_derivative(a) if is_tracer(a) and _real(a) else a, tree)


def _tangents(result: Any, found: Slopes, change: Array, spectral: bool) -> Any:
    """The change of each field of `result`, for this change of the unknowns."""

    def along(rows: Array) -> Array:
        trusted = (found.status == Status.code("ok"))[..., None, None]
        rows = jnp.where(trusted, rows, jnp.nan).astype(change.dtype)
        return jnp.sum(rows * change[..., None, :], axis=-1)

    zeros = jax.tree.map(_zero, result)
    if not spectral:
        return dataclasses.replace(zeros, value=along(found.slope).reshape(result.value.shape))
    # Each field is a product of its own, so that the NaN of one that is not used spoils no other.
    exponents, extra = found.slope[..., : -len(EXTRA), :], found.slope[..., -len(EXTRA) :, :]
    rows = {name: along(extra[..., i : i + 1, :])[..., 0] for i, name in enumerate(EXTRA)}
    del rows["sum"]
    # A cycle keeps its whole turns. Any other motion has no period, and so gets NaN.
    slowing = jnp.where(result.regime == "fixed point", 0, rows["period"] / result.period)
    rows["rotation"] = -jnp.nan_to_num(result.rotation) * slowing[..., None]
    return dataclasses.replace(zeros, exponents=along(exponents), state=along(found.state), **rows)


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
        return _with_rule(verb, traced, constants, staged, dtype)


def _with_rule(
    verb: Verb, traced: _Inputs, constants: _Inputs, staged: bool, dtype: np.dtype
) -> Any:
    """The result for inputs whose leaves are split between two trees.

    The call is `staged` if it is being compiled, and not only differentiated.
    """
    values = constants[1]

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
    def _(primals: tuple[_Inputs], tangents: tuple[_Inputs]) -> tuple[Any, Any]:
        (traced,), (system_change, member_changes, _) = primals, tangents[0]
        shared = {name: a for name, a in _named(system_change).items() if name not in values}
        own = {name: a for name, a in member_changes.items() if _moves(a)}
        changes = shared | own
        if not changes:
            result = run(traced)
            return result, jax.tree.map(_zero, result)
        work = functools.partial(measure, list(changes))
        if staged or any(map(is_tracer, jax.tree.leaves(traced))):
            # One member at a time, so that each takes only the path that its regime needs.
            result, found = jax.custom_batching.sequential_vmap(work)(guarded(traced))
        else:  # Under `grad` alone the numbers are known, so the fast engines can serve.
            with jax.core.eval_context():
                result, found = work(jax.tree.map(lambda a: _wide(a) if _real(a) else a, traced))
            result, found = jax.tree.map(jnp.asarray, cast((result, found), dtype))
        members = found.exact.shape
        parts = [jnp.broadcast_to(a.ravel(), (*members, a.size)) for a in shared.values()]
        parts += [a.reshape(*members, -1) for a in own.values()]
        change = jnp.concatenate([a.astype(dtype) for a in parts], axis=-1)
        return result, _tangents(result, found, change, verb.observable is None)

    return run(traced)


def _type(verb: Verb) -> np.dtype:
    """The type that a traced call computes in."""
    asked = verb.options["dtype"]
    return jax.dtypes.canonicalize_dtype(float if asked is None else asked)


def _real(leaf: Array) -> bool:
    return jnp.issubdtype(jax.typeof(leaf).dtype, jnp.floating)


def _wide(leaf: Array) -> np.ndarray:
    return np.asarray(leaf, np.float64)


def _moves(tangent: Array | SymbolicZero | None) -> bool:
    return tangent is not None and not isinstance(tangent, SymbolicZero) and _real(tangent)


def _zero(leaf: Array) -> SymbolicZero:
    return SymbolicZero(jax.typeof(leaf).to_tangent_aval())


def _named(tangents: System) -> dict[str, Array]:
    """The tangents that are not zero, by the names of their parameters."""
    moving = jax.tree.map(lambda a: a if _moves(a) else None, tangents)
    noise = None if callable(moving.noise) else moving.noise
    named = {**moving.parameters, "x0": moving.x0, _NOISE: noise}
    return {name: a for name, a in named.items() if a is not None}
