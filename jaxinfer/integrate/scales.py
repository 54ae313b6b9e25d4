"""The time scales of a flow, from which a simulation takes its default length and sampling."""

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Float

from jaxinfer.dynamics import System
from jaxinfer.dynamics.arrays import Either
from jaxinfer.integrate.steppers.splitting import forcing_rate, time_derivatives


@eqx.filter_jit
def _linearise(
    system: System, t: Float[Either, "states"], x: Float[Either, "states variables"]
) -> tuple[Array, Array, Array]:
    jacobians = jax.vmap(jax.jacfwd(system.rule, argnums=1))(t, x)
    changes = jax.vmap(lambda t, x: time_derivatives(lambda t: system.rule(t, x), t))(t, x)
    return jacobians, jax.vmap(system.rule)(t, x), forcing_rate(changes.max(0))


def rates(system: System, t: np.ndarray, x: np.ndarray) -> tuple[float, float]:
    """The slowest and the fastest rate that are typical of these states.

    They are moduli of the Jacobian's eigenvalues, or the frequency of a forcing. A field with
    neither is judged by how fast it moves the state, and a field at rest has the rate 1.
    """
    jacobians, speeds, forcing = map(np.asarray, _linearise(system.frozen(x.dtype), t, x))
    moduli = np.abs(np.linalg.eigvals(np.nan_to_num(jacobians, posinf=0, neginf=0)))
    # With delays, the faster rates are those of the stored past.
    own = len(system.names) + 3 * bool(system.delays)
    moduli = np.append(np.median(np.sort(moduli, axis=1)[:, :own], axis=0), forcing)
    moduli = moduli[moduli > 100 * np.finfo(x.dtype).eps * moduli.max()]
    if moduli.size:
        return float(moduli.min()), float(moduli.max())
    speed = float(np.nan_to_num(abs(speeds[0][x[0] != 0] / x[0][x[0] != 0])).max(initial=0)) or 1.0
    return speed, speed


def rounded(value: float) -> float:
    """The largest of 1, 2 or 5 times a power of ten that does not exceed `value`."""
    digit, exponent = f"{value:.3e}".split("e")
    return float(f"{max(d for d in (1, 2, 5) if d <= float(digit))}e{exponent}")
