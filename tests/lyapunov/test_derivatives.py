"""Derivatives of spectra, against exact values and long finite differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxinfer as ji
from benchmarks.gradients_networks import network, plain_exponent, random_weights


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


def plain_logistic_exponents(r):
    x, total = np.full_like(r, 0.3), 0
    for _ in range(5000):
        x = r * x * (1 - x)
        total += np.log(abs(r * (1 - 2 * x)))
    return total / 5000


def test_rough_chaos_has_the_slope_of_its_trend():
    found = ji.jacobian(ji.systems.logistic(r=3.8))
    changes = found.radius["r"] * np.linspace(0.4, 1, 500)
    above, below = (plain_logistic_exponents(3.8 + a) for a in (changes, -changes))
    assert found.status == "rough" and found.radius["r"] > 0.02
    trend = np.mean((above - below) / (2 * changes))
    assert abs(found["r"][0] - trend) < 3 * found.stderr["r"][0] < trend
    assert jax.grad(logistic_exponent)(3.75) == pytest.approx(
        ji.jacobian(ji.systems.logistic(r=3.75))["r"][0], rel=1e-5
    )


def test_nan_is_left_for_a_run_that_failed():
    assert jax.grad(logistic_exponent)(4.0) > 0  # Every run above 4 diverges.
    assert ji.jacobian(ji.systems.logistic(r=5.0)).status == "failed"
    assert np.isnan(jax.grad(logistic_exponent)(5.0))


def test_a_member_that_is_left_out_of_the_loss_spoils_nothing():
    def first(shift):
        over = {"r": jnp.array([3.2, 5.0]) + shift}
        return ji.lyapunov_spectrum(ji.systems.logistic(), over=over).exponents[0, 0]

    assert jax.grad(first)(0.0) == pytest.approx(-13.75, rel=1e-5)


def chaotic(r):
    return ji.lyapunov_spectrum(ji.systems.logistic(r=r), gradient_runs=16)


@pytest.mark.parametrize("mode", [jax.jacfwd, jax.jacrev])
def test_a_derivative_without_meaning_is_an_error_or_nan(mode):
    names = "state", "period", "rotation", "stderr", "time"
    for name in names:
        with pytest.raises(ValueError, match=f"{name} has no derivative"):
            mode(lambda r, name=name: getattr(chaotic(r), name))(3.9)
    with pytest.raises(ValueError, match=r"spectrum\.exponents has no derivative"):
        mode(lambda r: ji.average(ji.systems.logistic(r=r)).spectrum.exponents)(3.2)

    def fields(r):
        found = chaotic(r)
        return found.exponents, [getattr(found, name) for name in names]

    meaningful, others = jax.jit(mode(fields))(3.9)
    assert np.isfinite(meaningful).all() and all(np.isnan(one).all() for one in others)

    def weighted(r):
        found = chaotic(r)
        assert "exponents" in repr(found)
        return found.exponents[0] / jax.lax.stop_gradient(found).stderr[0], found

    slope, found = mode(weighted, has_aux=True)(3.9)
    assert np.isfinite(slope) and 0 < found.state[0] < 1


def test_a_trend_is_the_gradient_on_average_with_fewer_runs_than_parameters():
    weights = np.random.default_rng(0).uniform(0, 2, 200) / 200

    def tent(n, x, p):
        peak = jnp.sum(weights * p["a"])
        return jnp.where(x < peak, x / peak, (1 - x) / (1 - peak))

    system = ji.Map(tent, [0.123], {"a": np.full(200, 0.3 / weights.sum())})
    found = [ji.jacobian(system, gradient_runs=128, key=key) for key in range(16)]
    slopes, known = np.array([one["a"][0] for one in found]), np.log(0.7 / 0.3) * weights
    stderr = np.array([one.stderr["a"][0] for one in found])
    assert all(one.status == "smoothed" for one in found)
    assert slopes.mean(0) @ known / (known @ known) == pytest.approx(1, abs=0.2)
    assert np.mean(abs(slopes - known) < 1.96 * stderr) == pytest.approx(0.95, abs=0.03)


def test_a_networks_gradient_is_small_to_compile_and_takes_new_keys(compilations):
    def exponent(w, key):
        return ji.lyapunov_spectrum(network(w), k=1, time=4000, key=key).exponents[0]

    w, gradient = random_weights(0, 32).astype(np.float32), jax.jit(jax.grad(exponent))
    keys = list(jax.random.split(jax.random.key(0)))
    assert "stablehlo.while" not in gradient.lower(w, keys[0]).as_text()
    first = np.asarray(gradient(w, keys[0]))
    compilations.clear()
    second = np.asarray(gradient(w, keys[1]))
    assert not compilations and not np.array_equal(first, second)
    step = 0.03 * np.sign(first + second)
    assert plain_exponent(w + step) > plain_exponent(w - step) + 0.02


def test_the_exponent_of_a_neural_lorenz_model_rises_along_its_gradient():
    lorenz, rng = ji.systems.lorenz(), np.random.default_rng(0)
    x = ji.simulate(lorenz, time=100, dt=0.02).x[250:]
    centre = np.array([0, 0, 25.0])
    inner, bias = rng.normal(0, 0.04, (12, 3)), rng.normal(0, 0.7, 12)
    hidden = np.tanh((x - centre) @ inner.T + bias)
    outer = np.linalg.lstsq(np.c_[hidden, np.ones(len(x))], lorenz(0, x))[0].T
    weights = {"inner": inner, "bias": bias, "outer": outer[:, :12], "offset": outer[:, 12]}

    def field(t, x, p):
        return p["outer"] @ jnp.tanh(p["inner"] @ (x - centre) + p["bias"]) + p["offset"]

    def spectrum(weights):
        return ji.lyapunov_spectrum(ji.Flow(field, x[-1], weights), k=1)

    before = spectrum(weights)
    slopes = jax.grad(lambda weights: spectrum(weights).exponents[0])(weights)
    # The step that should gain 0.05.
    rate = 0.05 / sum(float(np.sum(a**2)) for a in slopes.values())
    lower, higher = (
        spectrum(
            {name: a + way * rate * np.asarray(slopes[name]) for name, a in weights.items()}
        ).exponents[0]
        for way in (-1, 1)
    )
    assert before.regime == "chaotic"
    assert higher - lower > 4 * np.sqrt(2) * before.stderr[0]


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
        ({"gradient_runs": 1}, "gradient_runs must be a whole number"),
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


def test_local_exponents_say_why_they_take_no_batch_and_no_trace():
    def history(r, **options):
        return ji.local_exponents(ji.systems.logistic(r=r), **options).history

    with pytest.raises(ValueError, match="takes no over="):
        history(3.9, over={"r": [3.8, 3.9]})
    with pytest.raises(ValueError, match="cannot run inside jit"):
        jax.jit(history)(3.9)
