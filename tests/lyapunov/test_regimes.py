"""Regimes, periods and dimensions that are known exactly."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxinfer as ji
from jaxinfer.lyapunov import Regime
from jaxinfer.lyapunov.result import kaplan_yorke
from tests.lyapunov.cases import assert_within_errors, hopf, linear


def test_the_hopf_normal_form_over_random_rates():
    random = np.random.default_rng(0)
    omega = 10 ** random.uniform(-3, 3, 100)
    mu = omega * 10 ** random.uniform(-2, 1, 100) * random.choice([-1, 1], 100)
    spectra = ji.lyapunov_spectrum(hopf(1.0, 1.0), over={"mu": mu, "omega": omega})
    cycle = mu > 0
    assert_within_errors(spectra, np.where(cycle, [0 * mu, -2 * mu], mu).T, errors=4)
    assert np.all(spectra.regime == np.where(cycle, "periodic", "fixed point"))
    assert spectra.period[cycle] == pytest.approx(2 * np.pi / omega[cycle], rel=1e-4)


@pytest.mark.parametrize("options", [{"steps": 2048}, {"precision": 0.05}, {}])
def test_a_slow_spiral_is_never_a_cycle(options):
    over = {"mu": -np.geomspace(1e-5, 1e-2, 60)}
    spectra = ji.lyapunov_spectrum(hopf(1.0, 1.0), over=over, **options)
    assert set(spectra.regime.tolist()) <= {"fixed point", "undecided"}


@pytest.mark.parametrize("kind", [ji.Flow, ji.Map])
def test_random_stable_linear_systems(kind):
    matrices = np.random.default_rng(1).normal(size=(50, 3, 3))
    if kind is ji.Flow:
        matrices -= (np.linalg.eigvals(matrices).real.max(1) + 0.3)[:, None, None] * np.eye(3)
        exact = np.linalg.eigvals(matrices).real
    else:
        matrices /= 1.2 * np.abs(np.linalg.eigvals(matrices)).max(1)[:, None, None]
        exact = np.log(np.abs(np.linalg.eigvals(matrices)))
    spectra = ji.lyapunov_spectrum(linear(matrices[0], kind=kind), over={"a": matrices})
    assert_within_errors(spectra, np.sort(exact)[:, ::-1], errors=4)
    assert np.all(spectra.regime == "fixed point")


def test_cycles_of_the_logistic_map():
    r = np.array([2.5, 3.2, 3.5, 3.56, 3.83, 3.9])
    spectra = ji.lyapunov_spectrum(ji.systems.logistic(), over={"r": r})
    assert spectra.regime.tolist() == ["fixed point", *["periodic"] * 4, "chaotic"]
    np.testing.assert_array_equal(spectra.period, [np.nan, 2, 4, 8, 3, np.nan])
    assert_within_errors(spectra[:2], np.log([[0.5], [0.16**0.5]]))


def test_the_logistic_map_is_never_quasiperiodic():
    r = np.concatenate([3 + np.linspace(-1e-3, 1e-3, 40), np.linspace(3.44, 3.6, 400)])
    spectra = ji.lyapunov_spectrum(ji.systems.logistic(), over={"r": r})
    assert not np.any(spectra.regime == "quasiperiodic")
    assert np.mean(spectra.regime == "undecided") < 0.05


def test_a_flow_of_three_variables_is_never_hyperchaotic():
    # Here the steps' errors lift the zero exponent to 0.01.
    system, over = ji.systems.lorenz(sigma=3.1884), {"rho": [167.364] * 256}
    spectra = ji.lyapunov_spectrum(system, over=over, k=2, steps=32768, rounds=1)
    assert np.mean(spectra.regime == "chaotic") > 0.8
    assert not np.any(spectra.regime == "hyperchaotic")
    assert np.all(spectra.exponents[:, 1] < 4 * spectra.stderr[:, 1])


def test_two_oscillators_lock_or_fill_a_torus():
    def field(t, x, p):
        pairs = x.reshape(2, 2)
        turning = jnp.array([[1], [p["omega"]]]) * (pairs[:, ::-1] * jnp.array([[-1.0, 1.0]]))
        return ((1 - jnp.sum(pairs**2, 1, keepdims=True)) * pairs + turning).ravel()

    system = ji.Flow(field, [1, 0, 0, 1], {"omega": 1.0})
    spectra = ji.lyapunov_spectrum(system, over={"omega": [2**0.5, 1.5]})
    assert_within_errors(spectra, [0, 0, -2, -2], errors=4)
    assert spectra.regime.tolist() == ["quasiperiodic", "periodic"]
    assert spectra.dimension.tolist() == [2, 1]
    assert spectra.period[1] == pytest.approx(4 * np.pi, rel=1e-4)


def test_a_conservative_orbit_keeps_its_energy():
    pendulum = ji.Flow(lambda t, x, p: jnp.array([x[1], -jnp.sin(x[0])]), [2.0, 0.0])
    spectrum = ji.lyapunov_spectrum(pendulum)
    assert_within_errors(spectrum, [0, 0], errors=4)
    assert spectrum.regime == "periodic"
    assert spectrum.period == pytest.approx(8.3497529, rel=1e-3)  # 4 K(sin² 1)


@pytest.mark.parametrize(
    ("exponents", "size", "dimension"),
    [([1, 0, -4], 3, 2.25), ([-1, -2], 2, 0), ([2, -1], 2, 2), ([1, -2], 5, 1.5), ([1], 3, np.nan)],
)
def test_kaplan_yorke(exponents, size, dimension):
    column = np.array(exponents, float)[:, None]
    np.testing.assert_allclose(kaplan_yorke(column, 0 * column, size)[0], [dimension])


def test_codes_compare_with_names():
    regimes = Regime(np.array([Regime.code("chaotic"), Regime.code("periodic")]))
    assert (regimes == "chaotic").tolist() == [True, False]
    assert jax.jit(lambda r: r != "chaotic")(regimes).tolist() == [False, True]
    with pytest.raises(ValueError, match="unknown regime 'chaos'"):
        _ = regimes == "chaos"
