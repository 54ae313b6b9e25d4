"""Derivatives at an equilibrium of an autonomous flow, by the implicit function theorem."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxinfer.dynamics import System
from jaxinfer.dynamics.arrays import Vector
from jaxinfer.dynamics.functions import Observable
from jaxinfer.dynamics.parameters import ParameterVector
from jaxinfer.lyapunov.derivatives.problem import OrbitSlopes


def _linearised(system: System, root: Vector) -> tuple[Vector, Float[Array, "variables variables"]]:
    """A certified equilibrium and the Jacobian there, as functions of the parameters."""
    t, root = jnp.zeros((), root.dtype), jax.lax.stop_gradient(root)
    jacobian = jax.lax.stop_gradient(jax.jacfwd(system.rule, 1)(t, root))
    x = root - jnp.linalg.solve(jacobian, system.rule(t, root))  # It has the root's own derivative.
    return x, jax.jacfwd(system.rule, 1)(t, x)


def equilibrium_slopes(
    system: System, observable: Observable | None, unknowns: ParameterVector, k: int, near: Vector
) -> OrbitSlopes:
    """Those of `k` exponents or of the observable, at the equilibrium near this state."""
    eps = float(jnp.finfo(near.dtype).eps)
    x, jacobian = _linearised(system, near)
    eigenvalues, right = jnp.linalg.eig(jacobian)
    order = jnp.argsort(-eigenvalues.real)
    rates, right = eigenvalues.real[order], right[:, order]
    moduli, left = jnp.abs(eigenvalues[order]), jnp.linalg.inv(right)
    # Exponents that coincide have a derivative only together, so they share it.
    tied = jnp.abs(rates[:k, None] - rates[None]) <= 100 * eps * moduli[:k, None]
    shares = tied.astype(x.dtype) / tied.sum(1, keepdims=True).astype(x.dtype)

    def measure(flat: Array) -> Array:
        """The quantities, then the state. Eigenvalues are stationary in their eigenvectors."""
        changed = system.with_values(unknowns.named(flat))
        x, jacobian = _linearised(changed, near)
        if observable is not None:
            return jnp.concatenate([observable(changed, x), x])
        diagonal = jnp.sum((left @ jacobian.astype(left.dtype)) * right.T, axis=1).real
        return jnp.concatenate([shares @ diagonal, x])

    both = jax.jacrev(measure)(unknowns.flatten(system, jnp))
    slope, state = both[: -x.size], both[-x.size :]
    accuracy = 10 * eps * moduli.max() / moduli.min()
    if observable is None:
        # Where two eigenvectors merge, as at critical damping, the slopes are infinite.
        merging = jnp.sum(jnp.abs(left) * jnp.abs(right.T), axis=1)
        accuracy = jnp.maximum(accuracy, 10 * eps * jnp.max(shares @ merging) ** 2)
    # A variable that rests at zero is as large as the terms that balance there.
    unit = jnp.abs(jnp.linalg.inv(jacobian)) @ jnp.abs(jacobian) @ jnp.abs(near)
    unit = jnp.maximum(unit, jnp.abs(system.start()))
    is_near = jnp.all(jnp.abs(x - near) <= 1.1 * unit)
    return OrbitSlopes(
        value=rates[:k] if observable is None else observable(system, x),
        slope=slope,
        state=state,
        period=jnp.zeros_like(slope[0]),
        reach=jnp.max(jnp.abs(state) / jnp.where(unit > 0, unit, jnp.inf)[:, None], axis=0),
        accuracy=jnp.where(is_near, accuracy, jnp.nan),
    )
