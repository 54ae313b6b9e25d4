"""Finite-time exponents: against exact values, a plain recipe, and their own differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

import jaxinfer as ji


def network(size, gain=1.5):
    random = np.random.default_rng(size)
    weights = gain * random.normal(size=(size, size)) / size**0.5
    return ji.Map(lambda n, x, p: jnp.tanh(p["w"] @ x), random.normal(size=size), {"w": weights})


def recipe(weights, x, frame, steps):
    def step(carry, _):
        x = jnp.tanh(weights @ carry[0])
        frame, upper = jnp.linalg.qr((1 - x**2)[:, None] * (weights @ carry[1]))
        signs = jnp.sign(upper.diagonal())
        return (x, frame * signs[None]), jnp.log(abs(upper.diagonal()))

    (x, frame), logs = jax.lax.scan(step, (x, frame), length=steps)
    return logs.mean(0), x, frame


@pytest.mark.parametrize(("size", "k", "steps"), [(32, 3, 40), (32, 32, 40), (16, 6, 300)])
def test_a_network_and_its_gradient_agree_with_the_recipe(size, k, steps):
    system, random = network(size, 1.5 if steps < 100 else 0.9), np.random.default_rng(0)
    frame = np.linalg.qr(random.normal(size=(size, k)))[0]
    mixing = [random.normal(size=shape) for shape in [(k,), (size,), (size, k)]]

    def ours(weights):
        found = ji.finite_time_exponents(system.replace(w=weights), steps, frame=frame)
        return found.exponents, found.state, found.frame

    def measured(function):
        def mixed(weights):
            return sum(jnp.sum(a * b) for a, b in zip(function(weights), mixing, strict=True))

        return jax.jit(jax.value_and_grad(mixed))(system.params["w"])

    with jax.enable_x64(True):
        found, wanted = measured(ours), measured(lambda w: recipe(w, system.x0, frame, steps))
    for a, b in zip(found, wanted, strict=True):
        np.testing.assert_allclose(a, b, rtol=0, atol=1e-7 * np.abs(b).max())


@pytest.mark.parametrize("dt", [0.002, None])
def test_a_flows_exponents_add_up_and_go_on(dt):
    lorenz = ji.systems.lorenz()
    whole, first = (ji.finite_time_exponents(lorenz, time, dt=dt) for time in (4, 2))
    rest = ji.finite_time_exponents(lorenz.replace(x0=first.state), 2, dt=dt, frame=first.frame)
    assert isinstance(whole.exponents, np.ndarray) and whole.exponents.dtype == np.float64
    assert whole.exponents.sum() == pytest.approx(-41 / 3, abs=1e-5)
    assert (first.exponents + rest.exponents) / 2 == pytest.approx(whole.exponents, abs=1e-6)
    assert whole.state == pytest.approx(ji.simulate(lorenz, 4, 4).x[-1], abs=1e-4)


def test_a_forcing_goes_on_from_the_clock():
    system = ji.Flow(lambda t, x, p: jnp.cos(t) * x, [1.0])
    first = ji.finite_time_exponents(system, 1, dt=0.01)
    rest = ji.finite_time_exponents(system, 2, dt=0.01, t0=first.clock)
    assert rest.exponents[0] == pytest.approx((np.sin(3) - np.sin(1)) / 2) and rest.clock == 3


@pytest.mark.parametrize("dt", [0.05, None])
def test_noise_lowers_the_exponent_of_geometric_brownian_motion(dt):
    system = ji.Flow(lambda t, x, p: 0.3 * x, [1.0], noise=lambda t, x, p: 0.8 * x[:, None])
    keys = jax.random.split(jax.random.key(0), 2000)
    found = jax.vmap(lambda key: ji.finite_time_exponents(system, 10, dt=dt, key=key))(keys)
    spread = 0.8 / 10**0.5
    assert found.exponents.mean() == pytest.approx(0.3 - 0.32, abs=4 * spread / 2000**0.5)
    assert found.exponents.std() == pytest.approx(spread, rel=0.07)


@pytest.mark.parametrize("dt", [0.01, None])
def test_recorded_inputs_have_derivatives_and_an_end(dt):
    def exponent(u, time=2):
        system = ji.Flow(lambda t, x, p: p["u"] * x, [1.0], inputs={"u": (np.arange(4), u)})
        return ji.finite_time_exponents(system, time, dt=dt, t0=1).exponents[0]

    assert jax.grad(exponent)(jnp.ones(4)) == pytest.approx(np.array([0, 1, 2, 1]) / 4, abs=1e-4)
    with pytest.raises(ValueError, match="'u'"):
        exponent(np.ones(4), 2.5)


def neuron(a):
    fire = ji.Event(lambda t, x, p: x[0] - 1, lambda t, x, p: jnp.array([0, x[1] ** 2 + 0.3]))

    def field(t, x, p):
        return jnp.array([p["a"] - x[0] ** 2 - x[1], -x[1]])

    return ji.Flow(field, [0.2, 0.1], {"a": 2 * a}, events=fire)


# Each makes a system of one number near 1, and has its options.
GRID = {
    "map": (lambda a: ji.systems.henon(a=1.2 * a), {"time": 6}),
    "noisy map": (lambda a: ji.systems.henon(a=a, noise=0.01 * a * np.eye(2)), {"time": 6}),
    "network": (lambda a: (s := network(8)).replace(w=a * s.params["w"]), {"time": 8, "k": 6}),
    "flow": (lambda a: ji.systems.lorenz(rho=28 * a), {"time": 0.3, "dt": 0.01}),
    "long": (lambda a: ji.systems.van_der_pol(mu=a), {"time": 3, "dt": 0.01, "k": 1}),
    "noisy flow": (lambda a: ji.systems.duffing(delta=0.2 * a, noise=[[0], [0.3]]), {"dt": 0.1}),
    "chosen steps": (lambda a: ji.systems.van_der_pol(mu=a), {}),
    "events": (neuron, {"k": 1, "time": 1}),
}


@pytest.mark.parametrize("name", GRID)
def test_derivatives_to_second_order_and_in_float32(name):
    build, options = GRID[name]

    def total(a):
        found = ji.finite_time_exponents(build(a), **{"time": 2} | options)
        return found.exponents[0] + found.exponents[-1] / 2 + found.state[0] + found.frame[0, -1]

    with jax.enable_x64(True):
        # One compilation gives the value, the slope in both modes, and the curvature.
        each = jax.jit(lambda a: jax.jvp(jax.value_and_grad(total), (a,), (1.0,)))
        below, at, above = (np.array(each(a)) for a in (1 - 1e-4, 1.0, 1 + 1e-4))
    assert at[1] == pytest.approx((above[0] - below[0]) / 2e-4, rel=1e-4)
    assert at[1, 0] == pytest.approx(at[0, 1], rel=1e-9)
    assert float(jax.jit(jax.grad(total))(1.0)) == pytest.approx(at[0, 1], rel=2e-3)


def test_jaxs_own_check_of_derivatives():
    def exponents(a):
        return ji.finite_time_exponents(ji.systems.henon(a=a), 6).exponents

    with jax.enable_x64(True):
        check_grads(jax.jit(exponents), (1.2,), 2, atol=1e-4, rtol=1e-4)


def test_a_flattened_tangent_leaves_the_others_their_exponents():
    for size in (2, 6):
        rates = np.append(0.5, np.zeros(size - 1))
        found = ji.finite_time_exponents(
            ji.Map(lambda n, x, p: p["r"] * x, rates, {"r": rates}), 400
        )
        assert found.exponents[0] == pytest.approx(np.log(0.5), abs=0.01)
        assert np.all(found.exponents[1:] < -30)


@pytest.mark.parametrize(
    ("system", "options", "message"),
    [
        (ji.systems.henon(), {"time": 2.5}, "whole steps"),
        (ji.systems.henon(), {"k": 3}, "k must be"),
        (ji.systems.henon(), {"frame": np.ones((2, 2))}, "orthonormal"),
        (ji.systems.henon(), {"frame": np.eye(2), "k": 1}, r"shape \(2, 1\)"),
        (ji.systems.henon(a=5), {"time": 50}, "diverged"),
        (ji.systems.lorenz(), {"dt": 1}, "dt is too long"),
    ],
)
def test_bad_arguments_are_named(system, options, message):
    with pytest.raises(ValueError, match=message):
        ji.finite_time_exponents(system, **{"time": 20} | options)
