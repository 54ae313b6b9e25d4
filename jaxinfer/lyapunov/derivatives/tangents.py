"""From `Slopes` and a change of the unknowns to the change of every field of a result."""

from collections.abc import Iterator
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array, Float

from jaxinfer.lyapunov.derivatives.problem import EXTRA, Slopes
from jaxinfer.lyapunov.refusals import Guarded, Refusal, spoiled
from jaxinfer.lyapunov.result import Spectrum
from jaxinfer.status import Status

Found = TypeVar("Found", bound=Guarded)
Path = tuple[str, ...]  # The names that lead from a result to one of its arrays.
Rows = Float[Array, "*members rows unknowns"]

_ONLY = {
    "state": "only a fixed point's state has one, where ji.jacobian calls the slopes exact. "
    "ji.average gives the mean state of any attractor",
    "period": "only a cycle has a period",
    "rotation": "only the angles of a cycle or a fixed point have one",
    "dimension": "the dimension is unknown. Ask for more exponents with k",
}


def is_real(leaf: Array) -> bool:
    return jnp.issubdtype(jax.typeof(leaf).dtype, jnp.floating)


def zero(leaf: Array) -> SymbolicZero:
    return SymbolicZero(jax.typeof(leaf).to_tangent_aval())


def tangents(
    result: Found,
    found: Slopes,
    change: Float[Array, "*members unknowns"],
    refusals: dict[Path, Refusal] | None,
) -> Found:
    """A field without slopes gets NaN.

    An eager call passes `refusals`, and gets errors instead where the run itself did not fail.
    Those for whole fields are noted there.
    """
    slopes, members = dict(_by_field(result, found)), found.status.shape
    ran = (found.status != Status.code("failed"))[..., None]

    def of_field(keys: tuple[jax.tree_util.GetAttrKey, ...], value: Array) -> Array | SymbolicZero:
        if not is_real(value):
            return zero(value)
        path, flat = tuple(key.name for key in keys), value.reshape(*members, -1)
        rows = slopes.get(path, jnp.full_like(found.slope[..., :1, :1], jnp.nan))
        unknown = ~jnp.isfinite(rows).all(-1) | jnp.isnan(flat)
        known = jnp.where(jnp.isfinite(rows), rows, 0).astype(change.dtype)
        tangent = jnp.sum(known * change[..., None, :], axis=-1) * jnp.ones_like(flat)
        tangent = spoiled(tangent, unknown)
        if refusals is not None and path not in [("exponents",), ("value",)]:
            refusal, whole = Refusal(_message(path)), bool((unknown & ran).all())
            # Among entries that do have a derivative, one that is NaN itself just gets NaN.
            tangent = spoiled(tangent, unknown & ran & (whole | ~jnp.isnan(flat)), refusal)
            refusals.update({path: refusal} if whole else {})
        return tangent.reshape(value.shape)

    return jax.tree_util.tree_map_with_path(of_field, result)


def _by_field(result: Guarded, found: Slopes) -> Iterator[tuple[Path, Rows]]:
    if not isinstance(result, Spectrum):
        yield ("value",), found.slope
        return
    k = result.exponents.shape[-1]
    exponents, *extra = jnp.split(found.slope, k + np.arange(len(EXTRA)), axis=-2)
    rows = dict(zip(EXTRA, extra, strict=True))
    # A cycle keeps its whole turns.
    resting, period = (a[..., None, None] for a in (result.regime == "fixed point", result.period))
    slowing = jnp.where(resting, 0, rows["period"] / period)
    yield ("exponents",), exponents
    yield ("dimension",), rows["dimension"]
    yield ("period",), rows["period"]
    yield ("rotation",), -result.rotation[..., None] * slowing
    yield ("state",), found.state


def _message(path: Path) -> str:
    name = ".".join(path)
    reason = _ONLY.get(name, "it describes the run, and not the attractor")
    if path[0] == "spectrum":
        reason = "that run only finds the attractor. Differentiate ji.lyapunov_spectrum"
    return (
        f"the result's {name} has no derivative: {reason}. To use it as a constant, write "
        f"jax.lax.stop_gradient(result).{name}"
    )
