"""Derivatives of paths: against exact values and differences, within their bound, and in shards."""

import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

import jaxinfer as ji


def test_reverse_mode_through_noise():
    def end(rate, sigma):
        system = ji.Flow(lambda t, x, p: p["a"] * x, [1.0], {"a": rate}, noise=sigma)
        return ji.simulate(system, time=1, dt=0.25).x[-1, 0]

    # The path is exp(a t) plus σ times a function of the noise.
    value, slope = jax.value_and_grad(end, 1)(-1.0, np.array([[0.5]], np.float32))
    assert abs(slope[0, 0]) > 0.01
    np.testing.assert_allclose(0.5 * slope[0, 0], value - np.exp(-1), atol=1e-5)


def test_second_derivatives_of_a_path():
    def path(mu):
        return ji.simulate(ji.systems.van_der_pol(mu=mu), 3, 0.5).x

    with jax.enable_x64(True):
        check_grads(jax.jit(path), (1.3,), 2, ["rev"], atol=1e-4, rtol=1e-4, eps=1e-3)


def test_the_curvature_of_a_bounce():
    def height(g):
        bounce = ji.Event(lambda t, x, p: -x[0], lambda t, x, p: x * jnp.array([1, -0.8]))
        ball = ji.Flow(lambda t, x, p: jnp.array([x[1], -p["g"]]), [1, 0], {"g": g}, events=bounce)
        return ji.simulate(ball, 2, 2).x[-1, 0]

    def exact(g):
        after = 2 - jnp.sqrt(2 / g)
        return 0.8 * jnp.sqrt(2 * g) * after - g * after**2 / 2

    with jax.enable_x64(True):
        found, wanted = (jax.jit(jax.jacfwd(jax.value_and_grad(f)))(1.1) for f in (height, exact))
    np.testing.assert_allclose(found, wanted, rtol=1e-6)


def turning(w, **options):
    turn = ji.Flow(lambda t, x, p: p["w"] * jnp.array([-x[1], x[0]]), [1.0, 0], {"w": w})
    return ji.simulate(turn, 10, 1, **options).x[..., 0]


def test_a_run_past_its_bound_is_never_cut_short_in_silence():
    def total(w):
        return turning(w, max_steps=200).sum()

    t = np.arange(11)
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(total)))(jnp.array([1.0, 100.0]))
    assert slopes[0] == pytest.approx(-np.sum(t * np.sin(t)), rel=1e-4)
    assert np.isnan(values[1]) and np.isnan(slopes[1])
    with pytest.raises(ValueError, match="more than 200 steps: raise max_steps"):
        jax.grad(total)(100.0)


def test_the_default_bound_grows_where_it_can():
    with jax.enable_x64(True):
        slope = jax.grad(lambda w: turning(w)[-1])(100.0)  # It takes about 20,000 steps.
    assert slope == pytest.approx(-10 * np.sin(1000), rel=1e-4)


def test_a_member_that_fails_leaves_the_others_their_derivatives():
    def ends(rate):
        system = ji.Flow(lambda t, x, p: p["rate"] * x**2, [1.0], {"rate": 1.0})
        return ji.simulate(system, 2, 1, over={"rate": rate}).x[:, -1, 0].sum()

    slopes = jax.grad(ends)(jnp.array([-1.0, 1.0]))
    assert slopes[0] == pytest.approx(2 / 9, rel=1e-4) and np.isnan(slopes[1])


def test_a_gradient_keeps_far_less_than_every_state():
    def end(x0):
        return ji.simulate(ji.systems.lorenz96(100).replace(x0=x0), 1, 1, max_steps=2**16).x.sum()

    memory = jax.jit(jax.grad(end)).lower(jnp.ones(100)).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 2**16 * 100 * 4 / 10


SHARDS = """
import jax, jax.numpy as jnp, numpy as np, jaxinfer as ji
from jax.sharding import AxisType, NamedSharding

jax.config.update("jax_num_cpu_devices", 2)
decay = ji.Flow(lambda t, x, p: -jax.nn.relu(p["rate"]) * x, [1.0], {"rate": 1.0})
rates, spec = np.array([0.5, 1, 2, 30], np.float32), jax.P("batch")

def both(rate, scale):
    system = decay.replace(rate=scale * rate)
    closure = ji.Flow(lambda t, x, p: -scale * rate * x, [1.0])
    growth = ji.finite_time_exponents(closure, 1, dt=0.002).exponents[0]
    return ji.simulate(system, 1, 0.5, engine="portable").x[-1, 0] + growth

def slopes(rates):
    return jax.grad(lambda *a: jax.vmap(both, (0, None))(*a).sum(), (0, 1))(rates, 1.0)

def check(found):
    exact = -np.exp(-rates) - 1
    np.testing.assert_allclose(found[0], exact, rtol=1e-4)
    np.testing.assert_allclose(found[1], exact @ rates, rtol=1e-4)

mesh = jax.make_mesh((2,), ("batch",), axis_types=(AxisType.Auto,))
sharded = jax.jit(jax.shard_map(slopes, mesh=mesh, in_specs=spec, out_specs=(spec, jax.P())))
assert "callback" not in sharded.lower(rates).as_text()
check(sharded(rates))
with jax.set_mesh(mesh := jax.make_mesh((2,), ("batch",), axis_types=(AxisType.Explicit,))):
    check(jax.jit(slopes)(jax.device_put(rates, NamedSharding(mesh, spec))))
"""


def test_gradients_under_shard_map_and_explicit_sharding():
    environment = os.environ | {"JAX_PLATFORMS": "cpu"}
    done = subprocess.run([sys.executable, "-c", SHARDS], env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
