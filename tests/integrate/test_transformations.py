"""The fused kernels inside `jit` and `vmap`, and derivatives of paths."""

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxinfer as ji


def decay(t, x, p):
    return -p["rate"] * x


DECAY = ji.Flow(decay, [1.0], {"rate": 1.0})


def test_spectra_inside_jit_and_vmap_are_those_of_the_eager_call():
    a = np.array([0.2, 1.0, 1.4, 3.0])
    eager = ji.lyapunov_spectrum(ji.systems.henon(), over={"a": a}, time=5000)
    with jax.enable_x64(True):
        traced = jax.jit(
            lambda a: ji.lyapunov_spectrum(ji.systems.henon(), over={"a": a}, time=5000)
        )(a)
        each = jax.jit(jax.vmap(lambda a: ji.lyapunov_spectrum(ji.systems.henon(a=a), time=5000)))(
            a
        )
    np.testing.assert_array_equal(traced.exponents, eager.exponents)
    assert traced.engine == each.engine == eager.engine
    assert each.regime.tolist() == eager.regime.tolist() and each.exponents.dtype == np.float64
    assert np.all(np.abs(np.asarray(each.exponents) - eager.exponents)[:3] < 5 * eager.stderr[:3])


def test_the_portable_engine_stays_within_the_trace():
    def exponent(r):
        return ji.lyapunov_spectrum(ji.systems.logistic(r=r), engine="portable", time=500).exponents

    traced = jax.jit(jax.vmap(exponent)).trace(r := jnp.array([1.5, 3.2]))
    assert "callback" not in str(traced.jaxpr)
    np.testing.assert_allclose(traced.lower().compile()(r)[:, 0], np.log([0.5, 0.4]), atol=1e-3)


@pytest.mark.parametrize("engine", [None, "portable"])
def test_nested_maps_over_parameters_starts_and_closures(engine):
    def end(scale, x0):
        system = ji.Flow(lambda t, x, p: scale * decay(t, x, p), x0, {"rate": 1.0})
        return ji.simulate(system, 1, 1, over={"rate": [1.0, 2]}, engine=engine).x[:, -1, 0]

    scales, starts = np.array([0.5, 1, 2], np.float32), np.array([[1], [3]], np.float32)
    both = jax.vmap(jax.vmap(end, (None, 0)), (0, None))
    exact = starts[None] * np.exp(-np.multiply.outer(scales, [1, 2]))[:, None]
    for found in both(scales, starts), jax.jit(both)(scales, starts):
        np.testing.assert_allclose(found, exact, rtol=2e-5)


def test_a_map_over_the_noise():
    def end(sigma):
        system = ji.Flow(decay, [0.0], {"rate": 1.0}, noise=sigma * jnp.eye(1))
        return ji.simulate(system, 1, 1).x[-1, 0]

    ends = np.asarray(jax.jit(jax.vmap(end))(jnp.array([1.0, 3.0])))
    assert ends[0] != 0 and ends[1] == pytest.approx(3 * ends[0], rel=1e-4)


def test_a_stiff_member_turns_implicit_inside_jit():
    def path(k):
        field = lambda t, x, p: p["k"] * (jnp.sin(t) - x) + jnp.cos(t)  # noqa: E731
        return ji.simulate(ji.Flow(field, [0.0], {"k": k}), 10, 0.1).x[:, 0]

    with jax.enable_x64(True):
        paths = np.asarray(jax.jit(jax.vmap(path))(np.array([1, 1e10])))
    assert paths == pytest.approx(np.tile(np.sin(np.arange(101) / 10), (2, 1)), abs=1e-7)


@pytest.mark.parametrize("solver", [None, diffrax.Tsit5()], ids=["built in", "Tsit5"])
def test_a_path_has_derivatives_in_both_modes(solver):
    def path(rate):
        return ji.simulate(DECAY.replace(rate=rate), 2, 0.5, solver=solver).x[:, 0]

    t = np.arange(5) / 2
    for mode in (jax.jacrev, jax.jacfwd):
        np.testing.assert_allclose(mode(path)(1.5), -t * np.exp(-1.5 * t), atol=1e-5)


def test_a_rejected_step_leaves_the_derivative_finite():
    def end(x0):  # The first steps overshoot into negative numbers.
        system = ji.Flow(lambda t, x, p: 2e3 * (1 - jnp.sqrt(x)), x0[None])
        return ji.simulate(system, 4, 4).x[-1, 0] + x0

    assert jax.jit(jax.grad(end))(4.0) == pytest.approx(1, abs=1e-3)


def test_a_path_that_rests_still_has_the_right_derivative():
    def end(x0):
        return ji.simulate(ji.Flow(decay, x0[None], {"rate": 5.0}), 1, 1).x[-1, 0]

    assert jax.grad(end)(0.0) == pytest.approx(np.exp(-5), rel=1e-3)


def test_a_maps_path_has_a_derivative():
    slope = jax.grad(lambda r: ji.simulate(ji.systems.logistic(r=r), 200, 100).x[-1, 0])(2.5)
    assert slope == pytest.approx(1 / 2.5**2, rel=1e-4)
