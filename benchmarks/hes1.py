"""The Hes1 problem of Silk et al. (2011), with their measurements as PINTS distributes them."""

import numpy as np
from scipy.optimize import brentq

import jaxinfer as ji

SYSTEM = ji.systems.hes1()
BOUNDS = {"P0": (0.5, 10), "nu": (0.005, 0.5), "k1": (0.001, 0.5), "h": (2, 15)}
LOG = "P0", "nu", "k1"
TIMES = np.arange(0.0, 241, 30)
MRNA = np.array([2, 1.20, 5.90, 4.58, 2.64, 5.38, 6.42, 5.60, 4.48])
DECAY = 0.03


def oscillates(P0, nu, k1, h):
    """The exact condition for the fixed point to be unstable."""
    supply = k1 * nu / (DECAY**2 * (k1 + DECAY) * P0)
    u = brentq(lambda protein: protein * (1 + protein**h) - supply, 0, supply) ** h
    r = 1 + k1 / DECAY
    return h * u / (1 + u) > 2 * (1 + r) ** 2 / r
