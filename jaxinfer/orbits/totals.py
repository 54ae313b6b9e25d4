"""Conserved totals: weighted sums of the variables that never change."""

import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from jaxinfer.integrate.driver import Call
from jaxinfer.integrate.masking import namespace
from jaxinfer.integrate.randomness import uneven
from jaxinfer.numerics.newton import members_first
from jaxinfer.orbits.batch import Counts, Orbits
from jaxinfer.orbits.linearisation import linearised

_ROUNDINGS = 450  # A sum counts as constant if it changes by no more, beside the largest change.
_PROBES = 3  # States at which an orbit's rule is linearised.


def conserved(
    changes: Float[Array, "members variables samples"],
) -> tuple[Float[Array, "members sums variables"], Bool[Array, "members sums"]]:
    """The weights of independent sums of the variables, and which of those sums never change.

    `changes` holds ways in which the rule moves the state, at least as many as there are variables.
    """
    xp, eps = namespace(changes), float(np.finfo(changes.dtype).eps)
    unit = abs(changes).max(-1, keepdims=True)
    unit = xp.where(unit > 0, unit, 1)
    sums, strengths, _ = xp.linalg.svd(changes / unit, full_matrices=False)
    # A weight that is only rounding must not count for a variable whose unit is tiny.
    sums = xp.where(abs(sums) > 1e3 * _ROUNDINGS * eps, sums, 0)
    return (sums / unit).mT, strengths <= _ROUNDINGS * eps * strengths[:, :1]


def count(call: Call, orbits: Orbits) -> Counts:
    """How many totals each member has. Any step keeps them exactly, however coarse it is."""
    xp, (size, members) = namespace(orbits.t), orbits.x.shape
    shares = (0.5 + 0.4 * uneven(_PROBES * size)).reshape(size, 1, _PROBES).astype(orbits.x.dtype)
    probes = orbits.low[..., None] + (orbits.high - orbits.low)[..., None] * shares
    velocity, jacobian = linearised(call, orbits, probes.reshape(size, -1))
    # A total is orthogonal to the velocity, and so to each column of its Jacobian.
    changes = xp.concatenate([jacobian, velocity[:, None]], 1).reshape(size, -1, members, _PROBES)
    changes = xp.swapaxes(changes, 2, 3).reshape(size, -1, members)
    return conserved(members_first(changes))[1].sum(-1)
