"""Derivatives of spectra, against exact values and long finite differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxinfer as ji
from jaxinfer.lyapunov.derivatives import ensemble


def logistic_exponent(r, **options):
    return ji.lyapunov_spectrum(ji.systems.logistic(r=r), **options).exponents[0]


def test_a_maps_cycle_at_any_length_and_in_both_modes():
    # On the 2-cycle, the exponent is ln|4 + 2r − r²| / 2.
    assert jax.grad(logistic_exponent)(3.2) == pytest.approx(-13.75, rel=1e-5)
    assert jax.jacfwd(logistic_exponent)(3.2, time=10) == pytest.approx(-13.75, rel=1e-5)
    found = ji.jacobian(ji.systems.logistic(r=3.2))
    assert found.exact and abs(found["r"][0] + 13.75) < 2 * found.stderr["r"][0] < 1e-9


def test_a_fixed_point_moves_and_ignores_x0():
    slopes = jax.grad(lambda system: ji.lyapunov_spectrum(system).state[0])(
        ji.systems.logistic(r=2.5)
    )
    assert slopes.params["r"] == pytest.approx(1 / 2.5**2, rel=1e-5)
    assert slopes.x0 == 0


def test_each_member_has_its_own_derivative():
    def exponents(r):
        return ji.lyapunov_spectrum(ji.systems.logistic(), over={"r": r}).exponents[:, 0]

    slopes = jax.jacfwd(exponents)(jnp.array([2.5, 3.2, 5.0]))
    np.testing.assert_allclose(slopes[:2], [[2, 0, 0], [0, -13.75, 0]], rtol=1e-5)
    assert np.isnan(slopes[2]).all()


@pytest.mark.parametrize(("r", "status"), [(3.8, "rough"), (4.0, "rough"), (5.0, "failed")])
def test_no_number_where_no_derivative_exists(r, status):
    assert ji.jacobian(ji.systems.logistic(r=r)).status == status
    assert np.isnan(jax.grad(logistic_exponent)(r))


def test_too_many_parameters_for_an_ensemble(monkeypatch):
    monkeypatch.setattr(ensemble, "MOST_UNKNOWNS", 0)
    assert ji.jacobian(ji.systems.logistic(r=3.8)).status == "too large"
    assert ji.jacobian(ji.systems.logistic(r=3.2)).status == "ok"


def test_under_jit_and_vmap_each_regime_gets_its_method():
    def exponent(a):  # A skew tent, where autodiff gives 0, or for a > 1 a contraction.
        def step(n, x, p):  # It closes over `a`.
            return jnp.where(x < a, x / a, (1 - x) / (1 - a))

        return ji.lyapunov_spectrum(ji.Map(step, [0.123])).exponents[0]

    slopes = jax.jit(jax.vmap(jax.grad(exponent)))(jnp.array([0.3, 2.0]))
    assert slopes[0] == pytest.approx(np.log(0.7 / 0.3), rel=0.1)
    assert slopes[1] == pytest.approx(-1 / 2.0, rel=1e-4)


def test_second_derivatives_are_refused():
    with pytest.raises(NotImplementedError, match="first derivatives only"):
        jax.hessian(logistic_exponent)(3.2)
    with pytest.raises(NotImplementedError, match="first derivatives only"):
        jax.jacfwd(lambda r: ji.jacobian(ji.systems.logistic(r=r))["r"])(3.2)


def oscillator(t, x, p):
    smooth, kinked = p["mu"] * (1 - x[0] ** 2) * x[1], p["gain"] * jnp.clip(x[1], -1, 1) - x[1]
    return jnp.array([x[1], smooth - x[0] + p["kinked"] * kinked])


def test_van_der_pol():
    def measure(mu):
        system = ji.Flow(oscillator, [2, 0], {"mu": mu, "gain": 0, "kinked": 0})
        spectrum = ji.lyapunov_spectrum(system, time=1)
        return spectrum.exponents

    # These are differences of SciPy's DOP853 at a tolerance of 1e-13.
    np.testing.assert_allclose(jax.jacrev(measure)(1.0), [0, -1.17077544], atol=2e-7)
    system = ji.Flow(oscillator, [2, 0], {"mu": 1, "gain": 0, "kinked": 0})
    assert ji.jacobian(system, "period", "mu")["mu"] == pytest.approx(0.7315966, abs=2e-7)


def test_a_cycles_slopes_hold_in_any_units():
    def rossler(t, y, p):
        x, y, z = y / p["unit"]
        return p["unit"] * p["speed"] * jnp.array([-y - z, x + 0.2 * y, 0.2 + z * (x - p["c"])])

    for unit, speed in [([1e-4, 1e4, 1], 1), ([1e-12, 1e12, 1], 1e-9), ([1e15, 1e-3, 1e-15], 1e9)]:
        params = {"unit": np.array(unit), "speed": float(speed), "c": 2.5}
        found = ji.jacobian(ji.Flow(rossler, params["unit"] * [1, 1, 0], params), wrt="c")
        assert found.exact
        # These are differences of SciPy's DOP853 at a tolerance of 1e-13.
        np.testing.assert_allclose(found["c"] / speed, [0, 0.163796, -1.138998], atol=2e-6)


def test_a_relaxation_cycle_too_stiff_to_close():
    system = ji.Flow(oscillator, [2, 0], {"mu": 100, "gain": 0, "kinked": 0})
    found = ji.jacobian(system, "period", "mu")
    # Dorodnitsyn's period is (3 − 2 ln 2) μ + 7.014 / ∛μ + ...
    expected = 3 - 2 * np.log(2) - 7.014 / 3 * 100 ** (-4 / 3)
    assert found.status == "ok" and not found.exact
    assert abs(found["mu"] - expected) < 3 * found.stderr["mu"] < 0.03


def test_a_kink_on_a_cycle_is_not_missed():
    # The second exponent is the mean of a step function, whose jumps move.
    system = ji.Flow(oscillator, [2, 0], {"mu": 0, "gain": 2, "kinked": 1})
    ends = ji.lyapunov_spectrum(system, over={"mu": [-0.002, 0.002]}, tolerance=1e-8, time=1e4)
    found = ji.jacobian(system, wrt="mu")
    assert found.status == "ok" and not found.exact
    assert found["mu"][1] == pytest.approx(np.diff(ends.exponents[:, 1])[0] / 0.004, rel=0.03)


def test_lorenz_in_chaos():
    def exponents(params):
        return ji.lyapunov_spectrum(ji.systems.lorenz(**params), time=20).exponents

    slopes = jax.jacrev(exponents)({"sigma": 10.0, "rho": 28.0, "beta": 8 / 3})
    sums = [slopes[name].sum() for name in ("sigma", "rho", "beta")]
    np.testing.assert_allclose(sums, [-1, 0, -1], atol=2e-3)
    assert slopes["rho"][0] == pytest.approx(0.024, rel=0.1)
    found = ji.jacobian(ji.systems.lorenz(), wrt="rho", key=1)
    assert found.to_pandas().shape == (3, 3)
    assert found.status == "ok" and not found.exact
    assert abs(found["rho"][0] - 0.0242) < 3 * found.stderr["rho"][0] < 0.003


def test_lorenz_at_rest_has_a_complex_pair():
    def rates(rho):
        return np.sort(np.roots([1, 41 / 3, 8 / 3 * (10 + rho), 160 / 3 * (rho - 1)]).real)[::-1]

    found = ji.jacobian(ji.systems.lorenz(rho=10), wrt="rho")
    assert found.exact
    np.testing.assert_allclose(found["rho"], (rates(10.0001) - rates(9.9999)) / 2e-4, rtol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"wrt": "Rho"}, "Did you mean 'rho'"),
        ({"wrt": []}, "must name a parameter"),
        ({"of": "exponent"}, "of must be a function"),
        ({"of": "z", "k": 1}, "an average has none"),
        ({"of": 2.5}, "must be a function of one state"),
        ({"of": lambda x: x.astype(complex)}, "real numbers"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ji.jacobian(ji.systems.lorenz(), **options)
