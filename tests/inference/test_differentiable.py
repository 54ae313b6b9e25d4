"""With `method=` given, `infer` is a pure JAX function."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import jaxinfer as ji
from tests.inference.recordings import relaxation, spring

CUBIC, LINEAR = ji.bases.polynomial(3), ji.bases.polynomial(1)
X = relaxation(4000, 0.05)
NOISY = X + 0.1 * np.random.default_rng(1).normal(size=X.size)
GAPS = np.where(np.arange(X.size) % 97 == 0, np.nan, X)


@pytest.mark.parametrize(
    ("method", "x", "options", "apart"),
    [
        ("clean", GAPS, {"known": lambda x: -x / 2}, 0.001),
        ("lagged", NOISY, {}, 0.3),
        ("midpoint", X, {}, 0.001),
        ("uncompensated", X, {}, 0.001),
        ("midpoint", spring(4000, 0.05)[:, 0], {"order": 2, "basis": LINEAR}, 0.01),
        ("lagged", spring(4000, 0.05)[:, 0], {"order": 2, "basis": LINEAR}, 0.3),
    ],
)
def test_under_jit_it_is_the_eager_estimate(method, x, options, apart):
    def fit(x):
        return ji.infer(x, **{"basis": CUBIC} | options, dt=0.05, method=method)

    eager, traced = fit(x), jax.jit(fit)(x.astype(np.float32))
    assert np.all(np.abs(traced.coefficients - eager.coefficients) < apart * eager.stderr)
    assert_allclose(traced.stderr, eager.stderr, rtol=0.2)
    assert np.all(np.abs(traced.diffusion - eager.diffusion) < 0.5 * eager.diffusion_stderr)


def test_vmap_over_recordings_and_the_slope_in_the_data():
    def rate(x):
        return ji.infer(x, LINEAR, 0.05, method="lagged").coefficients[1, 0]

    with jax.enable_x64():
        both = jnp.array([GAPS, GAPS + 1e-5 * np.cos(np.arange(X.size))])
        rates, slopes = jax.jit(jax.vmap(jax.value_and_grad(rate)))(both)
        change = np.nansum(slopes.mean(axis=0) * (both[1] - both[0]))
        assert np.isfinite(slopes).all() and change == pytest.approx(
            float(rates[1] - rates[0]), rel=1e-4
        )


def test_the_slope_in_a_basiss_own_arrays():
    def misfit(basis):
        return ji.infer(X, basis, 0.05, method="clean").misfit

    with jax.enable_x64():
        slope = jax.jit(jax.grad(misfit))(ji.bases.radial([-1.0, 1.0], 1.0)).width
        at = jax.jit(lambda width: misfit(ji.bases.radial([-1.0, 1.0], width)))
        assert slope == pytest.approx(float(at(1.0001) - at(0.9999)) / 2e-4, rel=1e-3)


def test_learning_a_michaelis_menten_constant():
    enzyme = ji.Flow(lambda t, x, p: 0.5 - 2 * x / (0.8 + x), [1.0], noise=[[0.02]])
    runs = ji.simulate(enzyme, 6, 0.01, over={"x0": np.linspace(2, 6, 20)[:, None]}).x

    def fit(log_k):
        def terms(x):
            return jnp.array([1, x[0] / (jnp.exp(log_k) + x[0])])

        return ji.infer(runs, terms, 0.01, method="clean")

    log_k, optimiser = jnp.log(3.0), optax.rmsprop(0.02)
    state, slope = optimiser.init(log_k), jax.jit(jax.grad(lambda k: fit(k).misfit))
    for _ in range(150):
        step, state = optimiser.update(slope(log_k), state)
        log_k += step
    assert np.exp(log_k) == pytest.approx(0.8, rel=0.05)
    assert_allclose(jax.jit(fit)(log_k).coefficients[:, 0], [0.5, -2], rtol=0.1)


def test_what_needs_the_host_is_refused():
    with pytest.raises(TypeError, match="no list of bases, prior or diffusion"):
        jax.jit(lambda x: ji.infer(x, LINEAR, 0.05, method="clean", diffusion=LINEAR))(X)
