"""The equilibrium of an autonomous flow near a state."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxinfer.dynamics import System
from jaxinfer.orbits.newton import newton


def linearised(system: System, x: Array) -> tuple[Array, Array]:
    """The equilibrium near `x` and the field's Jacobian there. Both can be differentiated."""
    t, constant = jnp.zeros((), x.dtype), jax.lax.stop_gradient

    def correct(system: System, x: Array) -> tuple[Array, Array, None]:
        jacobian = constant(jax.jacfwd(system.rule, 1)(t, x))
        change = jnp.linalg.solve(jacobian, system.rule(t, x))
        return x - change, jnp.abs(change).max() / jnp.abs(x).max(), None

    fixed = constant(system)
    x = newton(lambda x: correct(fixed, x), constant(x), float(jnp.finfo(x.dtype).eps))[0]
    x = correct(system, x)[0]  # One more step has the root's own derivative.
    return x, jax.jacfwd(system.rule, 1)(t, x)
