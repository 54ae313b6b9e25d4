"""Single steps against an exact solution."""

import functools

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxinfer.dynamics.precision import two_sum, working_precision
from jaxinfer.dynamics.solvers import solver_step
from jaxinfer.dynamics.stepping import explicit_step, step_factor


def orders(step):
    """How a step's error and its estimate shrink with h, for y' = −2 t y², y = 1 / (1 + t²)."""
    h = np.array([0.04, 0.02])
    with working_precision(None):
        t, y = jnp.asarray(0.5), jnp.array([0.8])
        new, estimate = jax.jit(jax.vmap(lambda h: step(lambda t, y: -2 * t * y**2, t, y, h)))(h)
    errors = np.abs([np.ravel(new) - 1 / (1 + (0.5 + h) ** 2), np.ravel(estimate)])
    return np.log2(errors[:, 0] / errors[:, 1])


def test_the_explicit_step_has_orders_five_and_four():
    assert orders(explicit_step) == pytest.approx([6, 5], abs=0.3)


@pytest.mark.parametrize(("solver", "order"), [(diffrax.Euler(), 1), (diffrax.KenCarp3(), 3)])
def test_diffrax_solvers_keep_their_order(solver, order):
    step = functools.partial(solver_step, solver, tolerance=1e-4)
    assert orders(step)[0] == pytest.approx(order + 1, abs=0.3)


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
