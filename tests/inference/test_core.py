"""The estimator's core, on a regression whose answer and errors are known."""

import jax
import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_allclose

from jaxinfer.inference.estimator.core import Moments

TRUTH = np.array([[1.0, 0.0], [-2.0, 0.5]])
ROWS = 20_000


def regression():
    """Instruments, terms that hold the residuals' own noise, and what those terms explain."""
    z, noise = np.random.default_rng(0).normal(size=(2, 2, ROWS))
    terms = z + noise
    return z, terms, TRUTH.T @ terms + noise


def solved(z, terms, change):
    moments = Moments.of(z, terms, change, 1 + 0 * z[0])
    return moments, moments.solve(np.eye(2) / ROWS**0.5)


def test_instruments_remove_the_bias_of_least_squares():
    z, terms, change = regression()
    assert_allclose(solved(terms, terms, change)[1].coefficients, TRUTH + np.eye(2) / 2, atol=0.02)
    moments, solution = solved(z, terms, change)
    scatter = np.kron(moments.gram, np.diag([1.0, 4.0]))
    assert_allclose(solution.coefficients, TRUTH, atol=4 / ROWS**0.5)
    assert_allclose(ROWS * solution.covariance(scatter), np.diag([1, 4, 1, 4]), atol=0.2)
    assert_allclose(solution.variances(scatter).ravel(), np.diag(solution.covariance(scatter)))


def test_a_trace_has_the_same_answer_and_its_exact_derivative():
    z, terms, change = regression()

    def coefficients(scale):
        return solved(jnp.asarray(z), scale * terms, jnp.asarray(change))[1].coefficients

    with jax.enable_x64():
        value, slope = jax.jit(lambda: jax.jvp(coefficients, (1.0,), (1.0,)))()
    exact = np.linalg.solve(z @ terms.T, z @ change.T)
    assert_allclose(value, exact, atol=1e-10)
    assert_allclose(slope, -exact, atol=1e-10)


def test_a_term_that_does_not_follow_its_instrument_is_left_out():
    moments = Moments(np.eye(2), np.diag([0.9, 0.1]), np.ones((2, 1)))
    assert_allclose(moments.solve(np.eye(2)).coefficients[:, 0], [1 / 0.9, 10])
    assert_allclose(moments.solve(np.eye(2), least_slope=0.15).coefficients[:, 0], [1 / 0.9, 0])
