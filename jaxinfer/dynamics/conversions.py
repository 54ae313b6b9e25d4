"""JAX's cache of the NumPy arrays that it has converted, and how a trace is kept clear of it.

JAX converts an array once, and serves that copy for as long as any trace holds it. It does so even
after x64 was switched or, if the copy is narrow, after the array has changed. A verb would then
compute with the rounded or outdated numbers that the user's own `jit` once saw, and that `jit`
with the wide ones of a verb.

JAX 0.10 to 0.12 have no public way to drop one such copy. `jax.clear_caches` drops all, but with
them everything that was compiled in the process, and a handler of our own for NumPy's arrays would
replace JAX's for good. So this file, and no other, relies on how jaxlib keeps that cache: a weak
reference to each copy has a callback that removes its entry. `tests/dynamics/test_identity.py`
fails if a release of JAX needs this and no longer works so.
"""

import weakref

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

from jaxinfer.dynamics.operations import Trace, opened


def forget_conversions(trace: Trace) -> bool:
    """Drop the trace's arrays from that cache, and return whether any of them may be wrong."""
    jaxpr, constants = opened(trace)
    literals = [v.val for e in jaxpr.eqns for v in e.invars if isinstance(v, Literal)]
    cached = [a for a in (*constants, *literals) if isinstance(a, np.ndarray) and _forget(a)]
    # With x64, a wide copy is only a view of the user's array, and so is always right.
    wide = jnp.result_type(float) == np.float64
    doubtful = [array.real.itemsize == 4 or not wide for array in cached]
    inner = jax.tree.leaves([list(equation.params.values()) for equation in jaxpr.eqns])
    doubtful += [forget_conversions(a) for a in inner if isinstance(a, Jaxpr | ClosedJaxpr)]
    return any(doubtful)


def _forget(array: np.ndarray) -> bool:
    """Returns whether it was in the cache."""
    references = [r for r in weakref.getweakrefs(array) if _is_jaxlibs(r.__callback__)]
    for reference in references:
        reference.__callback__(reference)
    return bool(references)


def _is_jaxlibs(callback: object) -> bool:
    return type(callback).__module__ == "nanobind"
