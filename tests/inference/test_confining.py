"""Bases whose models can be simulated."""

import jax.numpy as jnp
import numpy as np
import pytest

import jaxinfer as ji
from tests.prediction.models import recorded_well


def test_the_flexible_drift_is_the_wells():
    run = recorded_well()
    found = ji.potential(ji.infer(run, ji.bases.confining(run)), (-1.4, 1.4))
    assert np.all(np.abs(found.value - (found.x**2 - 1) ** 2 / 4) < 3 * found.stderr + 0.005)
    assert found.stderr.max() < 0.1 and len(found.wells) == 2


@pytest.mark.parametrize("kind", [{}, {"order": 2}, {"discrete": True}], ids=str)
def test_no_coefficients_let_the_state_run_away(kind):
    x = ji.simulate(ji.systems.van_der_pol(noise=[[0.1 * (not kind)], [0.5]]), 100, 0.05).x
    x = x[:, :1] if "order" in kind else x
    system = ji.infer(x, ji.bases.confining(x, 4), 0.05, **kind).system
    wild = 3 * np.random.default_rng(0).normal(size=(16, *system.params["coefficients"].shape))
    paths = ji.simulate(system, 100, 1, over={"coefficients": wild}).x
    assert np.abs(paths).max() < 20


def test_a_diffusion_that_vanishes_at_the_edges_stays_positive():
    def sigma(t, x, p):
        return jnp.sqrt(jnp.maximum(1 - x**2, 1e-4))[None]

    run = ji.simulate(ji.Flow(lambda t, x, p: -2 * x, [0.0], noise=sigma), 500, 0.01)
    model = ji.infer(run, ji.bases.polynomial(1), diffusion=ji.bases.positive(run), method="clean")
    assert model.to_arviz(500).posterior["diffusion"].min() > 0
    x = np.linspace(-0.8, 0.8, 9)
    found = [model.system.sigma(0, jnp.array([one])).item() ** 2 for one in [*x, 1e3]]
    assert found[:-1] == pytest.approx(1 - x**2, abs=0.08) and 0 < found[-1] < 0.3


@pytest.mark.parametrize(
    ("data", "message"), [(np.ones(500), "different states"), (np.arange(5.0), "different states")]
)
def test_bad_input(data, message):
    with pytest.raises(ValueError, match=message):
        ji.bases.confining(data)
