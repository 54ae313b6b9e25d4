import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxinfer.numerics.least_squares import Ascent, Box, Squares, traced_least_squares


def rosenbrock(x):
    return Squares.of(
        np.array([10 * (x[1] - x[0] ** 2), 1 - x[0]]), np.array([[-20 * x[0], 10], [-1, 0]])
    )


def climbed(evaluate, start, box=None):
    ascent = Ascent(evaluate, start, evaluate(start), damping=1e-3)
    for _ in range(100):
        ascent.attempt(np.ones(start.size), box)
    return ascent.vector


def test_rosenbrocks_valley_is_followed_to_its_end_or_to_a_bound():
    start = np.array([-1.2, 1])
    assert_allclose(climbed(rosenbrock, start), [1, 1], atol=1e-8)
    box = Box(np.full(2, -np.inf), np.array([0.5, np.inf]))
    assert_allclose(climbed(rosenbrock, start, box), [0.5, 0.25], atol=1e-8)


def test_a_step_out_of_the_domain_is_taken_back():
    def logarithm(x):
        with np.errstate(invalid="ignore"):
            return Squares.of(np.log(x) + 5, 1 / x[None])

    assert climbed(logarithm, np.array([2.0])) == pytest.approx(np.exp(-5))


def test_a_traced_solution_has_the_derivative_of_the_exact_one():
    def root(a):
        return traced_least_squares(lambda x, a: x**2 - a, jnp.ones(1), a)[0]

    assert_allclose(jax.value_and_grad(root)(4.0), [2, 0.25], rtol=1e-3)
