"""A map that reads past the end of a table, where JAX would repeat the last entry for ever."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr, JaxprEqn
from jaxtyping import Array

from jaxinfer.dynamics.operations import bind, evaluate

_MODES = jax.lax.GatherScatterMode
_VARIES = object()


def lookups(jaxpr: Jaxpr, constants: int) -> list[JaxprEqn]:
    """Its reads by an index that depends on an input other than the first `constants`.

    A gather whose `mode` says what lies outside is left out.
    """
    found = []

    def follow(equation: JaxprEqn, inputs: list[object]) -> list[object]:
        varies, name = [value is _VARIES for value in inputs], equation.primitive.name
        unchecked = name == "gather" and equation.params["mode"] == _MODES.PROMISE_IN_BOUNDS
        if (unchecked or name == "dynamic_slice") and any(varies[1:]):
            found.append(equation)
        return [_VARIES if any(varies) else None] * len(equation.outvars)

    evaluate(jaxpr, [None] * constants + [_VARIES] * (len(jaxpr.invars) - constants), follow)
    return [read for read in found if isinstance(read.outvars[0].aval.dtype, np.dtype)]  # No keys.


def unless_outside(
    jaxpr: Jaxpr, reads: Sequence[JaxprEqn], arguments: Sequence[Array], outputs: Sequence[Array]
) -> list[Array]:
    """The trace's `outputs`, with NaN in those that depend on an entry that does not exist.

    Such entries are given a very low and a very high value in turn. So a read is harmless if the
    function discards it, as `where(n < len(table), table[n], 0)` does.
    """
    outside: list[Array] = []

    def probed(high: bool) -> list[Array]:
        def apply(equation: JaxprEqn, inputs: list[Array]) -> list[Array]:
            if not any(equation is read for read in reads):
                return bind(equation, inputs)
            value, missed = _read(equation, inputs, high)
            outside.append(missed)
            return [value]

        return evaluate(jaxpr, jax.lax.stop_gradient(list(arguments)), apply)

    checked = []
    for value, *probes in zip(outputs, probed(False), probed(True), strict=True):
        share = float(jnp.finfo(value.dtype).eps) ** 0.5
        alike = jnp.isclose(probes[0], value, share, 0) & jnp.isclose(probes[1], value, share, 0)
        checked.append(jnp.where(alike | ~jnp.stack(outside).any(), value, jnp.nan))
    return checked


def _read(equation: JaxprEqn, inputs: list[Array], high: bool) -> tuple[Array, Array]:
    """What a read gives if all outside the table is `high` or low, and whether it went there."""
    (table, *indices), params = inputs, equation.params
    dtype, room = table.dtype, np.subtract(table.shape, params["slice_sizes"])
    if jnp.issubdtype(dtype, jnp.integer):
        fill = jnp.iinfo(dtype).max if high else jnp.iinfo(dtype).min
    else:
        fill = high if dtype.kind == "b" else 1e30 if high else -1e30
    if equation.primitive.name == "dynamic_slice":
        missed = jnp.stack([(i < 0) | (i > int(n)) for i, n in zip(indices, room, strict=True)])
        value = jnp.where(missed.any(), np.array(fill, dtype), bind(equation, inputs)[0])
        return value, missed.any()
    last = room[list(params["dimension_numbers"].start_index_map)].astype(indices[0].dtype)
    missed = (indices[0] < 0) | (indices[0] > jnp.broadcast_to(last, indices[0].shape))
    filling = equation.replace(params=params | {"mode": _MODES.FILL_OR_DROP, "fill_value": fill})
    return bind(filling, inputs)[0], missed.any()
