"""Batches of simulations against exact solutions."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxinfer as ji
from jaxinfer.integrate.ensemble import Ensemble, Schedule


def sample(system, values, times, tolerance=1e-8, span=1):
    ensemble = Ensemble(system, np.dtype(float), tolerance)
    return ensemble.sample(values, np.diff(times, prepend=0), 0, Schedule(span=span))


def test_a_member_that_blows_up_spoils_no_other():
    system = ji.Flow(lambda t, x, p: p["a"] * x**2, [1.0], {"a": 1.0})
    a, times = np.linspace(-3, 0.9, 70), np.array([0, 0.3, 0.31, 2, 1e3])
    left = 1 - np.outer(a, times)
    exact = np.where(left > 0, 1 / left, np.nan)
    assert_allclose(sample(system, {"a": a}, times)[..., 0], exact, rtol=1e-5)


def test_stiff_members_turn_implicit_and_each_has_its_own_times():
    system = ji.Flow(lambda t, x, p: p["k"] * (jnp.sin(t) - x) + jnp.cos(t), [0.0], {"k": 1.0})
    times = np.outer([1, 0.7], [1.0, 2, 3])
    found = sample(system, {"k": np.array([1, 1e7])}, times[0], 1e-6, times[:, 0])
    assert_allclose(found[..., 0], np.sin(times), atol=1e-4)


def test_a_map_counts_its_steps_across_chunks():
    system = ji.Map(lambda n, x, p: x + p["a"] * n.astype(x.dtype), [0.0], {"a": 1.0})
    n = 3 * np.arange(1500)
    found = sample(system, {"a": np.array([1.0, 2]), "x0": np.array([[0.0], [5]])}, n)
    assert_allclose(found[..., 0], np.outer([1, 2], n * (n - 1) / 2) + [[0], [5]])


@pytest.mark.parametrize("times", [[0.5, 1, 1.5], [0, 0.2, 1.5]])
def test_noisy_members_follow_their_own_paths(times):
    system = ji.Flow(lambda t, x, p: -p["k"] * x, [1.0], {"k": 1.0}, noise=[[0.5]])
    x, t = sample(system, {"k": np.ones(1000)}, times)[..., 0], np.array(times)
    variance = 0.125 * (1 - np.exp(-2 * t))
    assert (np.abs(x.mean(axis=0) - np.exp(-t)) <= 4 * np.sqrt(variance / 1000)).all()
    assert_allclose(x.var(axis=0), variance, rtol=4 * (2 / 1000) ** 0.5)
