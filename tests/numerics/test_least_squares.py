import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import lsq_linear

from jaxinfer.numerics.least_squares import (
    Ascent,
    Box,
    Squares,
    trusted_steps,
)


def rosenbrock(x):
    return Squares.of(
        np.array([10 * (x[1] - x[0] ** 2), 1 - x[0]]), np.array([[-20 * x[0], 10], [-1, 0]])
    )


def climbed(evaluate, start):
    ascent = Ascent(evaluate, start, evaluate(start), damping=1e-3)
    for _ in range(100):
        ascent.attempt(np.ones(start.size))
    return ascent.vector


def test_rosenbrocks_valley_is_followed_to_its_end():
    start = np.array([-1.2, 1])
    assert_allclose(climbed(rosenbrock, start), [1, 1], atol=1e-8)


def test_trusted_steps_keep_to_their_box_and_their_ball():
    random = np.random.default_rng(0)
    a, b = random.normal(size=(40, 6, 3)), random.normal(size=(40, 6))
    model, box = (np.einsum("pri,pr->pi", a, b), a.mT @ a), np.full((2, 40, 3), 0.4)
    box = Box(-box[0], box[1])
    steps, gains, inside = trusted_steps(*model, box, np.full(40, 9.0))
    best = np.array([lsq_linear(*one, (-0.4, 0.4), "bvls").x for one in zip(a, b, strict=True)])
    # An unknown that has met a bound stays there for this step, though a few should leave again.
    assert np.isclose(steps, best).all(1).mean() > 0.8 and inside.all() and np.all(gains > 0)
    steps, _, inside = trusted_steps(*model, box, np.full(40, 0.01))
    assert_allclose(np.linalg.norm(steps, axis=1), 0.01, rtol=0.05)
    assert not inside.any()


def test_a_step_out_of_the_domain_is_taken_back():
    def logarithm(x):
        with np.errstate(invalid="ignore"):
            return Squares.of(np.log(x) + 5, 1 / x[None])

    assert climbed(logarithm, np.array([2.0])) == pytest.approx(np.exp(-5))
