"""Long-time averages and their derivatives, against exact values."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxinfer as ji


def square(x):
    return x[0] ** 2


def test_a_map_in_every_regime():
    found = ji.average(ji.systems.logistic(), "x", over={"r": [2.5, 3.2, 4, 5]})
    assert found.status.tolist() == ["ok", "ok", "ok", "diverged"]
    exact = [1 - 1 / 2.5, 4.2 / 6.4, 0.5]
    assert np.all(np.abs(found.value[:3] - exact) < 3 * found.stderr[:3])
    assert np.all(found.stderr[:3] < [1e-12, 1e-7, 2e-3]) and np.isnan(found.value[3])


def test_intervals_cover_in_chaos():
    found = ji.average(ji.systems.logistic(), "x", time=1e4, over={"r": np.full(400, 4.0)})
    assert 0.91 < np.mean(np.abs(found.value - 0.5) < 1.96 * found.stderr) < 0.985


def test_a_forced_cycle_responds_to_the_frequency_of_its_forcing():
    def field(t, x, p):
        return p["force"] * jnp.cos(p["omega"] * t) - p["decay"] * x

    def measured(p):
        return ji.average(ji.Flow(field, [1.0], p), square).value

    def exact(p):
        return p["force"] ** 2 / (2 * (p["decay"] ** 2 + p["omega"] ** 2))

    params = {"force": 2.0, "omega": 1.3, "decay": 0.5}
    found, known = (jax.tree.leaves(jax.value_and_grad(f)(params)) for f in (measured, exact))
    np.testing.assert_allclose(found, known, rtol=1e-5)


def test_a_relaxation_cycle():
    # In the limit the orbit creeps from x = 2 to 1, and spends the time μ (x − 1/x) dx at each x.
    found = ji.average(ji.systems.van_der_pol(mu=100.0), square)
    assert found.value == pytest.approx(2.25 / (1.5 - np.log(2)), rel=0.005)


def test_the_noise_has_a_derivative():
    def variance(a, sigma):
        system = ji.Map(lambda n, x, p: p["a"] * x, [1.0], {"a": a}, noise=sigma * jnp.eye(1))
        return ji.average(system, square).value

    found = jax.tree.leaves(jax.value_and_grad(variance, (0, 1))(0.5, 1.0))
    np.testing.assert_allclose(found, [4 / 3, 16 / 9, 8 / 3], rtol=0.06)
