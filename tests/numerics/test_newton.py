"""Newton's method on equations whose roots are known."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxinfer.numerics import newton


def test_a_huge_unknown_does_not_excuse_a_small_one():
    def step_at(x):
        return np.array([0, (2 - x[1] ** 2) / (2 * x[1])]), None

    root, _, _ = newton.from_nearby(step_at, np.array([1e12, 1.0]), 1e-9, 8)
    assert root[1] == pytest.approx(2**0.5, rel=1e-14)


def test_steps_that_grow_find_nothing():
    def step_at(x):
        return -np.arctan(x) * (1 + x**2), None

    assert newton.from_nearby(step_at, np.array([1.0]), 1e-9, 20)[0] == pytest.approx(0)
    assert newton.from_nearby(step_at, np.array([1.5]), 1e-9, 20) is None


def test_far_starts_beside_a_domains_edge_a_triple_root_and_a_fast_equation():
    def equations(points, chosen):
        x, y = points.T
        jacobians = np.stack([1e20 / x, 3 * (y - 2) ** 2], 1)[:, :, None] * np.eye(2)
        return np.stack([1e20 * np.log(100 * x), (y - 2) ** 3], 1), jacobians

    with np.errstate(all="ignore"):
        roots, errors = newton.from_afar(equations, np.array([[0.7, -5], [30, 9], [-1, 0]]), 90)
    assert np.all(abs(roots[:2] - [0.01, 2]) <= errors[:2, None]) and errors[:2].max() < 1e-9
    assert np.isnan(roots[2]).all()


def test_a_step_keeps_a_conserved_total_and_names_the_drift():
    # Two pools exchange at the rates 1 and 3, and the first is fed. They fill up as 3 to 1.
    matrix, residual = np.array([[1.0, -3], [-1, 3]]), np.array([-4 + 0.4, 4])
    step, drift = newton.step_beside_neutral(matrix[..., None], residual[:, None], np.full(1, 1e-8))
    assert_allclose(drift[:, 0], [0.3, 0.1], 1e-6)
    assert_allclose(step[:, 0], [-0.975, 0.975], 1e-6)
