"""Single steps against an exact solution."""

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxinfer.dynamics.precision import two_sum, working_precision
from jaxinfer.integrate.steppers.curve import Curve, step_factor
from jaxinfer.integrate.steppers.explicit import EXPLICIT
from jaxinfer.integrate.steppers.rosenbrock import Rosenbrock
from jaxinfer.integrate.steppers.solvers import Diffrax


def orders(method):
    """How a step's error, its estimate and its curve's error shrink with h.

    The equation is y' = −2 t y² from t = 0.5, whose solution is 1 / (1 + t²).
    """
    h = np.array([0.04, 0.02])

    def step(h):
        y, one = jnp.array([0.8]), jnp.ones(())
        curve = method(lambda s, y: -2 * (0.5 + s) * y**2, y, h, one, 1e-4 * one, True)
        return jnp.concatenate([curve.end, curve.error, curve.at(0.3)])

    with working_precision(None):
        end, estimate, inside = np.asarray(jax.jit(jax.vmap(step))(h)).T
    exact = 1 / (1 + (0.5 + np.outer([1, 0.3], h)) ** 2)
    errors = np.abs([end - exact[0], estimate, inside - exact[1]])
    return np.log2(errors[:, 0] / errors[:, 1])


@pytest.mark.parametrize(("method", "expected"), [(EXPLICIT, [6, 5, 5]), (Rosenbrock(), [5, 4, 4])])
def test_the_built_in_methods_have_their_orders(method, expected):
    assert orders(method) == pytest.approx(expected, abs=0.3)


@pytest.mark.parametrize(("solver", "order"), [(diffrax.Euler(), 1), (diffrax.KenCarp3(), 3)])
def test_diffrax_solvers_keep_their_order(solver, order):
    assert orders(Diffrax(solver))[0] == pytest.approx(order + 1, abs=0.3)


def test_a_diffrax_solver_keeps_the_order_of_its_interpolation():
    assert orders(Diffrax(diffrax.Tsit5()))[2] > 4.5  # A cubic would give 4.


@pytest.mark.parametrize("size", [5, 40])
def test_a_long_implicit_step_damps_every_stiff_mode(size):
    random = np.random.default_rng(size)
    basis, rates = (
        random.normal(size=(size, size)),
        np.append(-1, -np.geomspace(1e7, 1e9, size - 1)),
    )
    matrix = basis * rates @ np.linalg.inv(basis)
    with working_precision(None):
        y, h = jnp.asarray(basis.sum(1)), jnp.asarray(0.1)
        end = jax.jit(lambda y: Rosenbrock()(lambda s, y: matrix @ y, y, h, 1, 0, False).end)(y)
    assert np.asarray(end) == pytest.approx(basis[:, 0] * np.exp(-0.1), abs=1e-3)


def test_the_summit_of_random_curves():
    random, shares = np.random.default_rng(0), np.linspace(0, 1, 100_001)
    # Each bend is a fifth of the one before, which is rougher than any accepted step.
    slope, bend, tilt, middle = random.normal(size=(4, 300)) * [[1], [1], [0.2], [0.04]]
    curves = Curve(0 * slope, slope, 0 * slope, bend + tilt, bend - tilt, middle)
    with working_precision(None):
        found = np.asarray(jax.vmap(Curve.summit)(curves))
    assert curves.at(found) == pytest.approx(curves.at(shares[:, None]).max(0), abs=1e-9)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_step_factor_follows_its_power_law(dtype):
    error2 = np.geomspace(1e-3, 1e3, 200, dtype=dtype)
    with working_precision(dtype):
        assert np.asarray(step_factor(error2)) == pytest.approx(0.85 * error2**-0.1, rel=0.1)
        assert step_factor(dtype(np.nan)) == step_factor(dtype(np.inf)) < 0.2


def test_a_compensated_sum_keeps_small_terms():
    def add(_, sums):
        return two_sum(*sums, jnp.float32(1e-8))

    total, _ = jax.lax.fori_loop(0, 10**6, add, (jnp.float32(1), jnp.float32(0)))
    assert total == pytest.approx(1.01, rel=1e-6)
