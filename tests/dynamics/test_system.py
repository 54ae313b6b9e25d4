"""Flows and maps: evaluation, parameters, transformations and bad input."""

import gc
import weakref

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxinfer as ji


def decay(t, x, p):
    return -p["rate"] * x


def test_values_stay_unrounded_with_x64_off():
    system = ji.Flow(decay, [0.1], {"rate": 1 + 1e-12})
    assert system(0, [1.0])[0] == -(1 + 1e-12)
    assert jnp.zeros(1).dtype == np.float32


def test_the_divergence_of_a_driven_flow_over_many_states():
    system = ji.Flow(lambda t, x, p: t * x**2, [1.0, 2.0])
    states = np.random.default_rng(0).normal(size=(4, 5, 2))
    assert system.divergence(states, t=3.0) == pytest.approx(6 * states.sum(-1))


def test_the_divergence_of_a_map_is_its_log_determinant():
    assert ji.systems.henon().divergence([0.3, -2]) == pytest.approx(np.log(0.3))


def test_a_map_counts_in_integers():
    assert ji.Map(lambda n, x, p: x + jnp.arange(3.0)[n], [0.0])(2, [1.0]) == [3]


def test_replace_leaves_the_original():
    system = ji.systems.lorenz()
    other = system.replace(rho=20, x0=[0, 1, 2])
    assert (system.params["rho"], other.params["rho"], other.params["sigma"]) == (28, 20, 10)
    assert (system.x0.tolist(), other.x0.tolist()) == ([1, 1, 1], [0, 1, 2])


def test_a_system_is_a_pytree_with_derivatives():
    slope = jax.jit(jax.grad(lambda system: system.divergence(system.x0)))(ji.systems.lorenz())
    assert jax.tree.map(float, slope.params) == {"sigma": -1, "rho": 0, "beta": -1}


def test_a_networks_arrays_are_named_by_path():
    class Field(eqx.Module):
        net: eqx.nn.MLP

        def __call__(self, t, x, p):
            return self.net(x)

    system = ji.Flow(Field(eqx.nn.MLP(2, 2, 3, 1, key=jax.random.key(0))), [1, 2])
    changes = {"net.layers.1.weight": np.zeros((2, 3)), "net.layers.1.bias": [4, 5]}
    assert jax.jit(lambda s: s(0, s.x0))(system.replace(**changes)).tolist() == [4, 5]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ji.Flow(lambda t, x, p: x[:1], [1, 2]), r"returns shape \(1,\).*\(2,\)"),
        (lambda: ji.Flow(lambda t, x, p: 1j * x, [1]), "complex"),
        (lambda: ji.Flow("x", [1]), "must be a function"),
        (lambda: ji.Flow(decay, [1], {"rat": 1}), "reads the parameter 'rate'"),
        (lambda: ji.Flow(decay, [1], ["fast"]), "must hold real numbers"),
        (lambda: ji.Flow(decay, [1], {"rate": 1, "x0": 2}), "'x0' is reserved"),
        (lambda: ji.Flow(decay, [1], {"rate": np.nan}), "'rate' must be finite"),
        (lambda: ji.Flow(decay, [], {"rate": 1}), "at least one variable"),
        (lambda: ji.Flow(decay, [1, 2], {"rate": 1}, names="xx"), "2 different labels"),
        (lambda: ji.Flow(decay, [1, 2], {"rate": 1}, noise=[1, 1]), "matrix with 2 rows"),
        (lambda: ji.systems.lorenz(Rho=3), "unknown parameter 'Rho'.*Did you mean 'rho'"),
        (lambda: ji.systems.lorenz(x0=[1, 2]), r"has shape \(3,\), not \(2,\)"),
        (lambda: ji.systems.lorenz()(0, [1, 2]), "a state has 3 variables"),
    ],
)
def test_bad_input_is_named(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


def test_replace_lets_go_of_the_old_values():
    system = ji.Flow(lambda t, x, p: -p["w"] * x, [1.0], {"w": [1.0]}).replace(w=[2.0])
    old = weakref.ref(system.params["w"])
    system = system.replace(w=[3.0])
    gc.collect()
    assert old() is None and system(0, [1.0]) == -3
