"""Textbook flows and maps."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinfer.dynamics import Flow, Map

Params = dict[str, Array]


def _lorenz(t: Array, x: Array, p: Params) -> Array:
    return jnp.array(
        [
            p["sigma"] * (x[1] - x[0]),
            x[0] * (p["rho"] - x[2]) - x[1],
            x[0] * x[1] - p["beta"] * x[2],
        ]
    )


def lorenz(*, noise: Any = None, **values: Any) -> Flow:
    """Lorenz (1963) convection. Chaotic at sigma = 10, rho = 28, beta = 8/3."""
    params = {"sigma": 10.0, "rho": 28.0, "beta": 8 / 3}
    return Flow(_lorenz, [1, 1, 1], params, noise=noise, names="xyz").replace(**values)


def _rossler(t: Array, x: Array, p: Params) -> Array:
    return jnp.array([-x[1] - x[2], x[0] + p["a"] * x[1], p["b"] + x[2] * (x[0] - p["c"])])


def rossler(*, noise: Any = None, **values: Any) -> Flow:
    """Rössler (1976). Chaotic at a = b = 0.2, c = 5.7."""
    params = {"a": 0.2, "b": 0.2, "c": 5.7}
    return Flow(_rossler, [-9, 0, 0], params, noise=noise, names="xyz").replace(**values)


def _hyper_rossler(t: Array, x: Array, p: Params) -> Array:
    return jnp.array(
        [
            -x[1] - x[2],
            x[0] + p["a"] * x[1] + x[3],
            p["b"] + x[0] * x[2],
            p["d"] * x[3] - p["c"] * x[2],
        ]
    )


def hyperchaotic_rossler(*, noise: Any = None, **values: Any) -> Flow:
    """Rössler (1979). Two positive exponents at a = 0.25, b = 3, c = 0.5, d = 0.05."""
    params = {"a": 0.25, "b": 3.0, "c": 0.5, "d": 0.05}
    system = Flow(_hyper_rossler, [-10, -6, 0, 10], params, noise=noise, names="xyzw")
    return system.replace(**values)


def _van_der_pol(t: Array, x: Array, p: Params) -> Array:
    return jnp.array([x[1], p["mu"] * (1 - x[0] ** 2) * x[1] - x[0]])


def van_der_pol(*, noise: Any = None, **values: Any) -> Flow:
    """x'' = mu (1 − x²) x' − x, with mu = 1. A limit cycle for mu > 0, stiff for large mu."""
    return Flow(_van_der_pol, [2, 0], {"mu": 1.0}, noise=noise, names="xy").replace(**values)


def _duffing(t: Array, x: Array, p: Params) -> Array:
    force = p["gamma"] * jnp.cos(p["omega"] * t)
    return jnp.array([x[1], force - p["delta"] * x[1] - p["alpha"] * x[0] - p["beta"] * x[0] ** 3])


def duffing(*, noise: Any = None, **values: Any) -> Flow:
    """x'' + delta x' + alpha x + beta x³ = gamma cos(omega t).

    Chaotic at delta = 0.3, alpha = −1, beta = 1, gamma = 0.5, omega = 1.2.
    """
    params = {"delta": 0.3, "alpha": -1.0, "beta": 1.0, "gamma": 0.5, "omega": 1.2}
    return Flow(_duffing, [1, 0], params, noise=noise, names="xy").replace(**values)


def _lorenz96(t: Array, x: Array, p: Params) -> Array:
    return (jnp.roll(x, -1) - jnp.roll(x, 2)) * jnp.roll(x, 1) - x + p["F"]


def lorenz96(n: int = 40, *, noise: Any = None, **values: Any) -> Flow:
    """Lorenz (1996): a ring of `n` variables, chaotic under the forcing F = 8."""
    if n != int(n) or n < 4:
        raise ValueError(f"Lorenz-96 needs a whole number n of at least 4 variables, not {n}")
    x0 = 8 + np.sin(np.arange(n) ** 2 + 1.0)
    return Flow(_lorenz96, x0, {"F": 8.0}, noise=noise).replace(**values)


def _henon(n: Array, x: Array, p: Params) -> Array:
    return jnp.array([1 - p["a"] * x[0] ** 2 + x[1], p["b"] * x[0]])


def henon(*, noise: Any = None, **values: Any) -> Map:
    """Hénon (1976). Chaotic at a = 1.4, b = 0.3."""
    return Map(_henon, [0.1, 0.1], {"a": 1.4, "b": 0.3}, noise=noise, names="xy").replace(**values)


def _logistic(n: Array, x: Array, p: Params) -> Array:
    return p["r"] * x * (1 - x)


def logistic(*, noise: Any = None, **values: Any) -> Map:
    """x → r x (1 − x). At r = 4 its exponent is ln 2."""
    return Map(_logistic, [0.3], {"r": 4.0}, noise=noise, names="x").replace(**values)
