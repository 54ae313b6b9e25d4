"""Systems that several test files share, so that they share compiled code too."""

import functools

import jax.numpy as jnp
import numpy as np

import jaxinfer as ji


@functools.cache
def _faster(field):
    return lambda t, x, p: p["speed"] * field(p["speed"] * t, x, p)


def with_speed(system, speed):
    """The same flow with its clock running `speed` times as fast."""
    return ji.Flow(_faster(system.field.function), system.x0, system.params | {"speed": speed})


def _linear(t, x, p):
    return p["a"] @ x


def linear(matrix, x0=None, kind=ji.Flow):
    return kind(_linear, np.ones(len(matrix)) if x0 is None else x0, {"a": matrix})


def _hopf(t, x, p):
    growth = p["mu"] - jnp.sum(x**2)
    return growth * x + p["omega"] * jnp.array([-x[1], x[0]])


def hopf(mu, omega):
    """For mu > 0, a cycle of period 2π / omega with the exponents 0 and −2 mu."""
    return ji.Flow(_hopf, [0.3, 0.1], {"mu": mu, "omega": omega})


def assert_within_errors(spectrum, exact, errors=3.0):
    assert np.all(spectrum.status == "ok")
    miss = np.abs(spectrum.exponents - np.asarray(exact))
    assert np.all(miss <= errors * spectrum.stderr), f"{spectrum}\nexpected {exact}"


def _hindmarsh_rose(t, x, p):
    x, y, z = x
    slow = p["r"] * (4 * (x + 1.6) - z)
    return jnp.array([y - x**3 + 3 * x**2 - z + p["I"], 1 - 5 * x**2 - y, slow])


def hindmarsh_rose():
    """It bursts with 9 spikes and the period 430.78."""
    return ji.Flow(_hindmarsh_rose, [-1, -5, 2], {"I": 2.0, "r": 0.001})
