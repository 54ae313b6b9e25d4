import chex
import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.integrate import solve_ivp

import jaxinfer as ji


def rotation(t, x, p):
    return p["rate"] * jnp.array([x[1], -x[0]])


def decay(t, x, p):
    return -p["a"] * x


def square(t, x, p):
    return x**2


def rotor(rate=1.0, size=1.0):
    return ji.Flow(rotation, [size, 0], {"rate": rate})


@pytest.mark.parametrize(("rate", "size"), [(1, 1), (0.01, 1e-12), (100, 1e9)])
def test_defaults_resolve_many_periods_in_any_units(rate, size):
    run = ji.simulate(rotor(rate, size))
    assert 100 <= rate * run.t[-1] <= 300
    assert 0.03 < rate * run.t[1] <= 0.1001
    np.testing.assert_allclose(run.x[:, 0] / size, np.cos(rate * run.t), atol=1e-6)


def test_the_sampling_interval_is_not_the_step():
    run = ji.simulate(rotor(), time=1000, dt=50)
    assert run.x.dtype == np.float64 and run.names == ("x1", "x2")
    np.testing.assert_array_equal(run.t, np.arange(21) * 50)
    np.testing.assert_allclose(run.x[:, 0], np.cos(run.t), atol=1e-5)


def test_a_forcing_sets_the_time_scale_of_a_system_at_rest():
    run = ji.simulate(ji.Flow(lambda t, x, p: jnp.sin(500 * t)[None], [0.0]))
    assert 0.03 < 500 * run.t[1] <= 0.11
    np.testing.assert_allclose(500 * run.x[:, 0], 1 - np.cos(500 * run.t), atol=1e-6)


def test_a_stiff_flow_agrees_with_scipy():
    def robertson(t, y, p=None):
        slow, fast = 0.04 * y[0] - 1e4 * y[1] * y[2], 3e7 * y[1] ** 2
        return [-slow, slow - fast, fast]

    run = ji.simulate(ji.Flow(robertson, [1, 0, 0]), time=1e6, dt=1e4)
    known = solve_ivp(robertson, (0, 1e6), [1, 0, 0], "Radau", run.t, rtol=1e-9, atol=1e-16)
    np.testing.assert_allclose(run.x, known.y.T, rtol=1e-5)


def test_a_chosen_solver_is_used():
    run = ji.simulate(rotor(), time=3, dt=1, solver=diffrax.Bosh3())
    np.testing.assert_allclose(run.x[:, 0], np.cos(run.t), atol=1e-6)
    assert not np.array_equal(run.x, ji.simulate(rotor(), time=3, dt=1).x)


def test_float32_stays_accurate_over_many_samples():
    run = ji.simulate(rotor(), time=200, dt=0.01, dtype=np.float32)
    assert run.x.dtype == np.float32
    np.testing.assert_allclose(run.x[:, 0], np.cos(run.t), atol=1e-3)


@pytest.mark.parametrize("noise", [None, [[1e-3]]])
def test_a_blow_up_raises_with_the_part_before_it(noise):
    with pytest.raises(ji.DivergenceError, match="diverged after t = 0.9") as caught:
        ji.simulate(ji.Flow(square, [1.0], noise=noise), time=3, dt=0.3)
    run = caught.value.trajectory
    np.testing.assert_allclose(run.x[:, 0], 1 / (1 - run.t), rtol=0.03)


def test_inside_jit_a_member_that_diverges_spoils_no_other():
    system = ji.Flow(lambda t, x, p: -1 / jnp.sqrt(x), [1.0])
    run = jax.jit(jax.vmap(lambda x0: ji.simulate(system.replace(x0=x0), time=3, dt=0.3).x))
    bad, good = np.asarray(run(jnp.array([[3 ** (2 / 3)], [9.0]])))[..., 0]
    assert np.isfinite(bad[:7]).all() and np.isnan(bad[7:]).all()
    np.testing.assert_allclose(good, (27 - 0.45 * np.arange(11)) ** (2 / 3), rtol=1e-5)


def test_gradient_through_several_chunks():
    slope = jax.grad(lambda rate: ji.simulate(rotor(rate), time=2, dt=0.002).x[-1, 0])(1.5)
    assert slope == pytest.approx(-2 * np.sin(3), abs=1e-3)


@pytest.mark.parametrize(
    ("kind", "noise"), [(ji.Flow, None), (ji.Flow, [[1.0]]), (ji.Map, [[1.0]])]
)
def test_new_values_and_lengths_do_not_recompile(kind, noise, compilations):
    system = kind(decay, [1.0], {"a": 0.5}, noise=noise)
    ji.simulate(system)
    compilations.clear()
    ji.simulate(system.replace(a=0.02, x0=[3.0]), key=5)
    ji.simulate(system, time=7, dt=1)
    assert not compilations


def test_a_map_sees_its_step_number_across_chunks():
    run = ji.simulate(ji.Map(lambda n, x, p: x + n.astype(x.dtype), [0.0]), time=30_000, dt=3)
    np.testing.assert_array_equal(run.x[:, 0], run.t * (run.t - 1) / 2)


def test_a_noisy_map_has_the_variance_of_its_autoregression():
    x = ji.simulate(ji.Map(lambda n, x, p: 0.6 * x, [0.0], noise=[[0.48, 0.64]]), time=2e5).x
    assert x.var() == pytest.approx(1, abs=0.02)


def test_a_map_that_escapes_raises():
    with pytest.raises(ji.DivergenceError):
        ji.simulate(ji.systems.logistic(r=4.5))


def test_a_key_gives_one_path_in_and_out_of_jit():
    system = ji.Flow(decay, [0.0], {"a": 1.0}, noise=[[1.0]])
    eager = ji.simulate(system, time=900, dt=0.1, key=3)
    traced = jax.jit(lambda key: ji.simulate(system, 900, 0.1, key=key))(jax.random.key(3))
    chex.assert_trees_all_close(eager.x, np.asarray(traced.x, float), atol=1e-4)
    assert np.abs(eager.x - ji.simulate(system, time=900, dt=0.1, key=4).x).max() > 1


@pytest.mark.parametrize(
    ("system", "options", "message"),
    [
        (rotor(), {"dt": 0}, "dt must be positive"),
        (rotor(), {"time": -1}, "time must be positive"),
        (rotor(), {"time": 1, "dt": 2}, "longer than time"),
        (rotor(), {"time": 1e9, "dt": 1e-3}, "1e\\+12 samples"),
        (rotor(), {"time": 1, "dt": 1, "solver": "rk4"}, "diffrax solver"),
        (ji.systems.henon(), {"dt": 0.5}, "whole number"),
        (ji.systems.henon(), {"solver": diffrax.Tsit5()}, "flow without noise"),
        (rotation, {}, "Flow or a Map"),
    ],
)
def test_bad_input_is_named(system, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ji.simulate(system, **options)


def test_inside_jit_the_shape_must_be_given():
    with pytest.raises(ValueError, match="both time= and dt="):
        jax.jit(lambda rate: ji.simulate(rotor(rate)))(1.0)


def test_over_gives_each_member_its_path_and_spares_the_others():
    system = ji.Flow(lambda t, x, p: p["a"] * x**2, [1.0], {"a": 1.0})
    a = np.array([-1, 0.2, 0.9])
    run = ji.simulate(system, 2, 0.25, over={"a": a, "x0": np.ones((3, 1))})
    left = 1 - np.outer(a, run.t)
    np.testing.assert_allclose(run.x[..., 0], np.where(left > 0, 1 / left, np.nan), rtol=1e-7)
    assert run.to_xarray().x1.dims == ("run", "time") and "3 runs" in repr(run)


def test_the_defaults_suit_every_member():
    run = ji.simulate(rotor(), over={"rate": [1, 10]})
    assert run.t[-1] >= 100 and 10 * run.t[1] <= 0.1001


def test_variables_of_very_different_sizes_are_each_accurate():
    def field(t, x, p):
        return jnp.array([-1e-3 * x[0], 5 * x[2], -5 * x[1]])

    run = ji.simulate(ji.Flow(field, [1e6, 1e-4, 0]), 20, 1)
    np.testing.assert_allclose(run.x[:, 1], 1e-4 * np.cos(5 * run.t), atol=1e-9)


def test_a_pulse_that_lasts_one_sample_is_not_passed_over():
    def field(t, x, p):
        return jnp.where(jnp.abs(t - p["when"]) < 0.5, jnp.ones(1), 0)

    over = {"when": np.linspace(40, 60, 41) + 0.01}
    run = ji.simulate(ji.Flow(field, [0.0], {"when": 0.0}), 100, 1, over=over)
    assert run.x[:, -1, 0] == pytest.approx(1, abs=1e-6)


def test_a_very_stiff_relaxation_oscillator():
    run = ji.simulate(ji.systems.van_der_pol(mu=1e6), 4e6, 100)
    jumps = run.t[np.flatnonzero(np.diff(np.sign(run.x[:, 0])))]
    assert jumps == pytest.approx((1.5 - np.log(2)) * 1e6 * np.arange(1, 5), abs=110)
