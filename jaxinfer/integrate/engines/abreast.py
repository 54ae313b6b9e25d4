"""A function of one lane, applied to many with their axis last in every array that it makes.

`vmap` brings that axis to the front wherever arrays are joined or broadcast. XLA's innermost loops
then run over a few variables, which fill no vector.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.extend.core import JaxprEqn
from jaxtyping import Array

from jaxinfer.dynamics.operations import bind, callee, evaluate
from jaxinfer.integrate.engines.base import across
from jaxinfer.integrate.lane import LaneState
from jaxinfer.integrate.model import Inputs

_FEWEST = 16  # Lanes. Fewer make shorter loops than the variables of a system do.
_SMALL = 16  # Entries of a matrix whose sums are written out.
_JOINS = {"concatenate", "stack"}
_ELEMENTWISE = {"add", "add_any", "sub", "mul", "div", "max", "min", "select_n", "and", "or"}
_ELEMENTWISE |= {"lt", "le", "gt", "ge", "eq", "ne"}


def abreast(
    method: Callable[[Inputs, LaneState], LaneState], inputs: Inputs, lanes: LaneState
) -> LaneState:
    """What `across` gives, by other operations."""
    # The operations below do not say how their results are sharded, as explicit axes require.
    if (count := len(lanes.t)) < _FEWEST or jax.sharding.get_abstract_mesh().explicit_axes:
        return across(method, inputs, lanes)
    own, lane = jax.tree.map(lambda a: a[..., 0], (inputs.own, lanes))
    trace = jax.make_jaxpr(method)(Inputs(inputs.shared, own), lane)
    outputs = evaluate(trace, jax.tree.leaves((inputs, lanes)), functools.partial(_apply, count))
    spread = map(functools.partial(_spread, count), outputs, trace.out_avals)
    return jax.tree.structure(lanes).unflatten(spread)


def _spread(count: int, array: Array, one: jax.core.ShapedArray) -> Array:
    """An array that all lanes share lacks their axis, and gets it here."""
    if jnp.ndim(array) > one.ndim:
        return array
    return jnp.broadcast_to(jnp.asarray(array, one.dtype)[..., None], (*one.shape, count))


def _apply(count: int, equation: JaxprEqn, operands: list[Array]) -> list[Array]:
    name, params = equation.primitive.name, equation.params
    pairs = [(a, v.aval) for a, v in zip(operands, equation.invars, strict=True)]
    axes = tuple(-1 if jnp.ndim(a) > one.ndim else None for a, one in pairs)
    if not any(axes):
        return bind(equation, operands)
    if name == "jit":
        return evaluate(callee(equation), operands, functools.partial(_apply, count))
    if name in _JOINS:
        return bind(equation, [_spread(count, *pair) for pair in pairs])
    if name in _ELEMENTWISE:
        return bind(equation, jnp.broadcast_arrays(*(_spread(count, *pair) for pair in pairs)))
    first, one = pairs[0]
    if name == "broadcast_in_dim":
        kept = *params["broadcast_dimensions"], len(params["shape"])
        return [jax.lax.broadcast_in_dim(first, (*params["shape"], count), kept)]
    if name == "reshape" and params["dimensions"] is None:
        return [first.reshape(*params["new_sizes"], count)]
    if name == "split":  # Otherwise each loop that reads a part of a step computes that anew.
        return bind(equation, jax.lax.optimization_barrier(operands))
    if name == "reduce_sum" and one.ndim > 1 and 0 < one.size <= _SMALL:
        for axis in sorted(params["axes"], reverse=True):  # XLA would sum one lane at a time.
            first = functools.reduce(jnp.add, jnp.unstack(first, axis=axis))
        return [first]
    return jax.vmap(lambda *operands: bind(equation, list(operands)), axes, -1)(*operands)
