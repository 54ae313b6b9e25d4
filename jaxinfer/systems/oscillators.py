"""The coupled van der Pol oscillators of the inference paper."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinfer.dynamics import Flow
from jaxinfer.systems.classic import Params

_PARAMS = {
    "epsilon": [0.25, 0.3, 0.15, 0.2, 0.35],
    "omega": [2.0, 3.1, 4.3, 2.4, 5.6],
    "eta": [
        [0.0, 0.12, -0.2, 0.15, 0.08],
        [0.21, 0.0, 0.1, -0.14, 0.18],
        [-0.16, 0.09, 0.0, 0.22, -0.11],
        [-0.075, 0.24, -0.23, 0.0, -0.2],
        [0.13, -0.19, 0.17, 0.1, 0.0],
    ],
    "gamma_previous": [0.07, -0.05, 0.08, 0.064, -0.06],
    "gamma_next": [-0.09, 0.06, 0.05, 0.095, 0.08],
}
_SIGMA = [
    [0.0621, 1.9171, 0.4307, 0.0356, 0.3113],
    [0.5773, 1.3597, 0.3648, 1.7559, 0.3259],
    [1.9421, 0.1099, 0.1535, 0.7051, 0.6268],
    [1.9010, 1.1997, 0.0148, 1.4443, 0.0588],
    [0.4561, 0.7863, 1.5776, 1.9369, 0.7153],
]
_NOISE = np.vstack([np.zeros((5, 5)), _SIGMA])


def _five_oscillators(t: Array, state: Array, p: Params) -> Array:
    x, y = state[:5], state[5:]
    own = p["epsilon"] * (1 - x**2) * y - p["omega"] * x
    ring = x * (p["gamma_previous"] * jnp.roll(x, 1) + p["gamma_next"] * jnp.roll(x, -1))
    return jnp.concatenate([y, own + ring + jnp.sum(p["eta"] * x[None], axis=1)])


def five_oscillators(*, noise: Any = _NOISE, **values: Any) -> Flow:
    """Five noisy van der Pol oscillators on a ring. The state is x1 to x5, then y1 to y5.

    x_k' = y_k and y_k' = epsilon_k (1 − x_k²) y_k − omega_k x_k + Σ_j eta_kj x_j
    + x_k (gamma_previous_k x_{k−1} + gamma_next_k x_{k+1}), plus noise that mixes five sources.
    """
    names = [f"{letter}{k}" for letter in "xy" for k in range(1, 6)]
    x0 = [1.0, -0.5, 0.5, -1.0, 0.2, 0, 0, 0, 0, 0]
    return Flow(_five_oscillators, x0, _PARAMS, noise=noise, names=names).replace(**values)


_SURROGATE = {
    "epsilon1": 0.1,
    "omega1_squared": 1.58,
    "heart": [0.05, -45.0, -0.19, 0.25, 0.0, 2.55, 0.2, 0.11, -0.25],
}
_SURROGATE_NOISE = np.sqrt(0.2) * np.eye(4)[:, 2:]


def _two_oscillators(t: Array, state: Array, p: Params) -> Array:
    x1, x2, y1, y2 = state
    terms = [x1, x2, y1, y2, x1**2, x2**2, x1 * x2, y1 * y2, x2**2 * y2]
    heart = sum(c * term for c, term in zip(p["heart"], terms, strict=True))
    return jnp.stack([y1, y2, p["epsilon1"] * (1 - x1**2) * y1 - p["omega1_squared"] * x1, heart])


def two_oscillators(*, noise: Any = _SURROGATE_NOISE, **values: Any) -> Flow:
    """The inference paper's surrogate of blood pressure, x1 + x2: breathing drives a heart.

    x_k' = y_k and y1' = epsilon1 (1 − x1²) y1 − omega1_squared x1. `heart` holds the coefficients
    in y2' of x1, x2, y1, y2, x1², x2², x1 x2, y1 y2 and x2² y2. Each y has a noise of D = 0.2.
    """
    names = ["x1", "x2", "y1", "y2"]
    return Flow(_two_oscillators, [2, 2, 0, 0], _SURROGATE, noise=noise, names=names).replace(
        **values
    )
