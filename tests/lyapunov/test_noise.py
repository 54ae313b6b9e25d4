"""Spectra of noisy systems against exact values."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxinfer as ji
from jaxinfer.integrate import randomness
from tests.lyapunov.cases import assert_within_errors

COPIES = 100


def assert_covers(spectra, exact):
    assert np.mean(spectra.status == "ok") > 0.95
    z = (spectra.exponents[:, 0] - exact) / spectra.stderr[:, 0]
    assert np.mean(np.abs(z) < 2) >= 0.88
    assert 0.6 < z.std() < 1.25
    assert abs(z.mean()) < 0.4


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_geometric_brownian_motion(dtype):
    def sigma(t, x, p):
        return p["s"] * x[:, None]

    system = ji.Flow(lambda t, x, p: p["a"] * x, [1.0], {"a": 0.3, "s": 1.0}, noise=sigma)
    assert_within_errors(ji.lyapunov_spectrum(system, dtype=dtype), [0.3 - 1 / 2])
    a, s = np.linspace(-2, 2, COPIES), np.linspace(0.5, 2, COPIES)
    over = {"a": a, "s": s}
    spectra = ji.lyapunov_spectrum(system.replace(x0=[0]), steps=5e4, over=over, dtype=dtype)
    assert_covers(spectra, a - s**2 / 2)


def test_additive_noise_in_a_double_well():
    x = np.linspace(-4, 4, 4001)
    exact = np.average(1 - 3 * x**2, weights=np.exp(x**2 - x**4 / 2))
    system = ji.Flow(lambda t, x, p: x - x**3, [1.0], noise=[[1.0]])
    assert_covers(ji.lyapunov_spectrum(system, steps=1e5, over={"x0": np.ones((COPIES, 1))}), exact)


def test_noises_that_do_not_commute():
    def sigma(t, x, p):
        return jnp.stack([jnp.sin(x), jnp.cos(x)], axis=1)

    assert_within_errors(
        ji.lyapunov_spectrum(ji.Flow(lambda t, x, p: 0 * x, [1.0], noise=sigma), steps=1e6), [-0.5]
    )


def test_a_noisy_map():
    system = ji.Map(lambda n, x, p: 0 * x, [1.0], noise=lambda n, x, p: x[:, None])
    spectra = ji.lyapunov_spectrum(system, time=2e4, over={"x0": np.ones((COPIES, 1))})
    assert_covers(spectra, -(np.euler_gamma + np.log(2)) / 2)  # The mean of ln|normal|.


def test_noisy_lorenz_is_chaotic_and_its_drift_is_lorenz():
    system = ji.systems.lorenz(noise=np.eye(3))
    spectrum = ji.lyapunov_spectrum(system, time=5000)
    assert spectrum.regime == "chaotic"
    assert spectrum.exponents.sum() == pytest.approx(-41 / 3, rel=1e-3)
    assert_within_errors(ji.lyapunov_spectrum(system.without_noise()), [0.9056, 0, -14.5723])


def test_the_stream_gives_independent_normal_numbers():
    def draw(stream, _):
        return randomness.advance(stream), randomness.normals(stream, 3)

    end, numbers = jax.lax.scan(draw, jnp.array([randomness.WORD - 20_000.0, 5.0]), length=50_000)
    assert end.tolist() == [30_000, 6]
    assert stats.kstest(np.ravel(numbers), "norm").pvalue > 1e-3
    lagged = np.hstack([numbers[1:], numbers[:-1]])
    for values in lagged, lagged**2:
        assert np.abs(np.corrcoef(values.T) - np.eye(6)).max() < 4 / 50_000**0.5
