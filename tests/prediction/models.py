"""Systems whose statistics are known exactly, and models of their recordings."""

from functools import cache

import jax.numpy as jnp
import numpy as np
from scipy.integrate import quad

import jaxinfer as ji

WELL = ji.Flow(lambda t, x, p: x - x**3, [-1.0], noise=[[0.7]], names=["x"])
ESCAPE = 14.639  # The mean time from −1 to 1, by quadrature.
# It produces entropy at the rate 2 ω² / k.
ROTOR = ji.Flow(
    lambda t, x, p: -p["k"] * x + p["omega"] * jnp.array([-x[1], x[0]]),
    [0.0, 0.0],
    {"k": 1.0, "omega": 2.0},
    noise=np.eye(2),
)


def well_density(edges):
    """Its mean over each bin."""

    def mass(low, high):
        return quad(lambda x: np.exp((x**2 - x**4 / 2) / 0.49), low, high)[0]

    return np.vectorize(mass)(edges[:-1], edges[1:]) / np.diff(edges) / mass(-4, 4)


def right_well(x):
    return x[0] - 1


@cache
def recorded_well():
    return ji.simulate(WELL, 1000, 0.02, key=1)


@cache
def cubic_well():
    return ji.infer(recorded_well(), ji.bases.polynomial(3))
