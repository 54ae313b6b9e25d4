"""Traced numbers that a system holds outside its parameters, turned into parameters."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import get_opaque_trace_state

from jaxinfer.dynamics.precision import cast
from jaxinfer.dynamics.system import System

Observable = Callable[[System, jax.Array], jax.Array]  # Gives a vector.

with jax.core.eval_context():
    _UNTRANSFORMED = get_opaque_trace_state()


def transformed() -> bool:
    """Whether `jit`, `vmap` or `grad` is at work, even if only through a closure."""
    return get_opaque_trace_state() != _UNTRANSFORMED


def is_tracer(leaf: Any) -> bool:
    return isinstance(leaf, jax.core.Tracer)


def _opened(
    function: Callable[..., jax.Array], arguments: tuple[Any, ...], prefix: str
) -> tuple[Callable[..., jax.Array], dict[str, jax.Array]]:
    """The traced numbers that `function` closes over, and a twin that reads them from a dict."""
    blank = jax.tree.map(lambda a: jax.ShapeDtypeStruct(np.shape(a), a.dtype), arguments)
    closed = jax.make_jaxpr(function)(*blank)
    jaxpr, constants = closed.jaxpr, {f"{prefix}{i}": a for i, a in enumerate(closed.consts)}
    held = {n: a for n, a in constants.items() if is_tracer(a) and eqx.is_inexact_array(a)}
    kept = [(name, None if name in held else a, a.dtype) for name, a in constants.items()]

    def twin(params: dict[str, Any], *arguments: Any) -> jax.Array:
        known = [jnp.asarray(params[name], dtype) if a is None else a for name, a, dtype in kept]
        return jax.core.eval_jaxpr(jaxpr, known, *jax.tree.leaves(arguments))[0]

    return twin, held


def exposed(
    system: System, observable: Observable | None, dtype: np.dtype
) -> tuple[System, Observable | None, bool]:
    """The two, with every traced number that their functions close over made a parameter.

    The last result says whether there was any. If so, the functions are fixed to `dtype`.
    """
    rounded = cast(system, dtype)
    t, x, values = np.zeros((), system.time_dtype(dtype)), rounded.x0, rounded.parameters
    names = list(values)

    def opened(method: Callable[..., jax.Array], prefix: str) -> tuple[Any, dict[str, jax.Array]]:
        twin, held = _opened(
            lambda t, x, values: method(rounded.with_values(values), t, x), (t, x, values), prefix
        )
        return lambda t, x, p: twin(p, t, x, {name: p[name] for name in names}), held

    rule, held = opened(type(system).rule, "(field)")
    noise = system.noise
    if callable(noise):
        noise, more = opened(type(system).sigma, "(noise)")
        held |= more
    if observable is not None:
        seen, more = opened(lambda system, _, x: observable(system, x), "(observable)")
        held |= more
    if not held:
        return system, observable, False
    params = values | cast(held, dtype)
    rebuilt = type(system)(rule, system.x0, params, noise=noise, names=system.names)
    return rebuilt, observable and (lambda system, x: seen(t, x, system.params)), True


def _noise_parameter(t: Any, x: jax.Array, p: dict[str, Any]) -> jax.Array:
    return p["(noise)"]


def with_noise_as_parameter(system: System) -> System:
    """The same system, whose constant noise matrix is the parameter `"(noise)"`."""
    params = system.params | {"(noise)": system.noise}
    return type(system)(system.field, system.x0, params, noise=_noise_parameter, names=system.names)
