"""The systems that Silk et al. (2011) design behaviours for."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxinfer.dynamics import Flow
from jaxinfer.systems.classic import Params


def _circuit(t: Array, x: Array, p: Params) -> Array:
    diode = p["c"] * (jnp.exp(x[2]) - 1)
    return jnp.array([x[1], p["a"] * x[1] - x[0] - x[2], (p["b"] + x[1] - diode) / p["epsilon"]])


def circuit(*, noise: Any = None, **values: Any) -> Flow:
    """The diode oscillator of Tamaševičius et al. (2005): a cycle at a = 0.1, chaos at a = 0.4.

    It is stiff. The other parameters are b = 30, c = 4e-9 and epsilon = 0.13.
    """
    params = {"a": 0.4, "b": 30.0, "c": 4e-9, "epsilon": 0.13}
    return Flow(_circuit, [0.1, 0.1, 0.1], params, noise=noise, names="xyz").replace(**values)


def _hes1(t: Array, x: Array, p: Params) -> Array:
    transcription = 1 / (1 + (x[2] / p["P0"]) ** p["h"])
    made = jnp.array([transcription, p["nu"] * x[0] - p["k1"] * x[1], p["k1"] * x[1]])
    return made - p["k_deg"] * x


def hes1(*, noise: Any = None, **values: Any) -> Flow:
    """Hes1 mRNA and its protein in cytoplasm and nucleus, with time in minutes.

    The oscillation is damped at P0 = 2.4, nu = 0.025, k1 = 0.11, h = 6.9, k_deg = 0.03. A lasting
    one needs h > 8.
    """
    params = {"P0": 2.4, "nu": 0.025, "k1": 0.11, "h": 6.9, "k_deg": 0.03}
    return Flow(_hes1, [2, 5, 3], params, noise=noise, names=("M", "P1", "P2")).replace(**values)


def _qi(t: Array, state: Array, p: Params) -> Array:
    x, y, z, w = state
    return jnp.array(
        [
            p["a"] * (y - x) + y * z,
            p["b"] * (x + y) - x * z,
            x * y - p["c"] * z - p["e"] * w,
            x * y - p["d"] * w + p["f"] * z,
        ]
    )


def qi(*, noise: Any = None, **values: Any) -> Flow:
    """Qi et al. (2008). Hyperchaotic at (a, b, c, d, e, f) = (50, 24, 13, 8, 33, 30)."""
    params = {"a": 50.0, "b": 24.0, "c": 13.0, "d": 8.0, "e": 33.0, "f": 30.0}
    return Flow(_qi, [1, 2, 3, 4], params, noise=noise, names="xyzw").replace(**values)
