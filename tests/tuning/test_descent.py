"""Design by gradients, and the nearest model with a behaviour."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.integrate import solve_ivp

import jaxinfer as ji


@pytest.mark.parametrize("method", [optax.adam(0.01), optax.sgd(0.3)])
def test_an_optimiser_reaches_the_lorenz_target(method):
    start = ji.systems.lorenz(sigma=14, rho=29, beta=2)
    bounds = dict.fromkeys(start.params, (0, 30))
    found = ji.design(start, ji.targets.Exponents([0.906, 0, -14.57]), bounds, method=method)
    # The search may have started again elsewhere, but the optimiser came from far off the target.
    assert found.reached and found.history.misfit[0] > 10
    assert found.params["sigma"] + found.params["beta"] + 1 == pytest.approx(13.664, abs=0.015)


class Network(eqx.Module):
    layers: eqx.nn.MLP

    def __call__(self, t, x, p):
        return self.layers(x) - x


def test_adam_makes_a_network_oscillate():
    system = ji.Flow(Network(eqx.nn.MLP(2, 2, 4, 1, jnp.tanh, key=jax.random.key(0))), [1, 0])
    found = ji.design(system, ji.targets.Period(5), method=optax.adam(0.01), attempts=1)
    assert found.reached and found.history.exponents[0, 0] < -0.3
    w, b, v, c = (found.params[f"layers.layers.{i}.{n}"] for i in "01" for n in ("weight", "bias"))

    def field(t, x):
        return v @ np.tanh(w @ x + b) + c - x

    def peak(t, x):
        return field(t, x)[0]

    peak.direction = -1
    peaks = solve_ivp(field, (0, 200), [1, 0], events=peak, rtol=1e-9).t_events[0]
    assert peaks[-1] - peaks[-2] == pytest.approx(5, rel=0.01)


def test_the_method_must_be_an_optimiser():
    with pytest.raises(TypeError, match="optax optimiser"):
        ji.design(ji.systems.logistic(), ji.targets.Period(2), method="adam")


def product_map(n, x, p):
    return (p["a"] + 2 * p["b"]) * x * (1 - x)


@pytest.mark.parametrize(
    ("scale", "change"),
    [(None, [4.5 / 13, 1 / 13]), ({"a": 1, "b": 1}, [0.1, 0.2]), ({"b": 0}, [0.5, 0])],
)
def test_the_smallest_change_is_normal_to_the_border(scale, change):
    system = ji.Map(product_map, [0.3], {"a": 1.5, "b": 0.5})  # It oscillates from a + 2b = 3.
    found = ji.nearest(system, ji.targets.Regime("periodic"), scale=scale)
    assert found.reached
    np.testing.assert_allclose(list(found.change.values()), change, rtol=0.02)
    units = [(system.params | (scale or {}))[name] or 1 for name in "ab"]
    assert found.distance == pytest.approx(np.linalg.norm(np.divide(change, units)), rel=0.02)


def test_a_model_on_target_stays_and_an_impossible_target_is_not_reached():
    system = ji.Map(product_map, [0.3], {"a": 1.5, "b": 0.5})
    assert ji.nearest(system, ji.targets.Regime("fixed point")).distance == 0
    assert not ji.nearest(system, ji.targets.Exponents([2.0])).reached
