"""`infer(..., discrete=True)` against maps whose coefficients are known."""

import numpy as np
import pytest
from scipy.signal import lfilter

import jaxinfer as ji

LINEAR, QUADRATIC, CUBIC = map(ji.bases.polynomial, (1, 2, 3))


def logistic(count, random, kick=0.0):
    x = [random.uniform(0.3, 0.7)]
    for _ in range(count):
        x.append(3.7 * x[-1] * (1 - x[-1]) + kick * random.normal())
    return np.array(x)


def z(model, truth):
    return (model.coefficients.ravel() - truth) / model.stderr.ravel()


def test_exact_data_give_the_exact_map():
    model = ji.infer(ji.simulate(ji.systems.henon(), 500), QUADRATIC, discrete=True).select()
    exact = [[1, 0], [0, 0.3], [1, 0], [-1.4, 0], [0, 0], [0, 0]]
    assert model.coefficients == pytest.approx(np.array(exact), abs=1e-10)
    assert model.status == "ok" and model.equations[1].startswith("y[+1] = (0.3")
    assert isinstance(model.system, ji.Map)
    assert ji.lyapunov_spectrum(model.system.without_noise()).exponents[0] == pytest.approx(
        0.419, abs=0.005
    )


def test_intervals_cover_with_both_kinds_of_noise():
    """Least squares is about 10 standard errors off here."""
    scores = []
    for seed in range(100):
        random = np.random.default_rng(seed)
        y = logistic(2000, random, 0.008) + 0.02 * random.normal(size=2001)
        model = ji.infer(y, QUADRATIC, discrete=True)
        noises = (
            (model.diffusion - 0.008**2) / model.diffusion_stderr,
            (model.measurement_noise - 0.02**2) / model.measurement_noise_stderr,
        )
        status = model.status if seed < 20 else model._of_residuals  # Simulations take longer.
        scores.append([*z(model, [0, 3.7, -3.7]), *np.ravel(noises), 9 * (status != "ok")])
    assert np.all(np.mean(np.abs(scores) < 1.96, axis=0) >= 0.88)
    assert np.all(np.std(scores, axis=0)[:3] > 0.7)
    assert abs(z(ji.infer(y, QUADRATIC, discrete=True, method="clean"), [0, 3.7, -3.7])[2]) > 5


def test_henon_from_one_noisy_channel():
    x = ji.simulate(ji.systems.henon(), 4000).x[:, 0]
    y = x + 0.03 * np.random.default_rng(0).normal(size=x.size)
    model = ji.infer(y, CUBIC, discrete=True, order=2, names=["x"]).select()
    kept = model.coefficients[:, 0] != 0
    assert np.array(model.terms)[kept].tolist() == ["1", "x[-1]", "x^2"]
    assert np.all(np.abs(model.coefficients[kept, 0] - [1, 0.3, -1.4]) < 3 * model.stderr[kept, 0])
    assert model.diagnostics().passed
    ahead = ji.forecast(model, 1, paths=256)
    assert abs(ahead.mean[0, 1] - x[-1]) < 3 * ahead.std[0, 1] < 0.15


def test_an_input_on_the_recordings_clock_with_gaps_and_spikes():
    random, years = np.random.default_rng(0), 1000.25 + 0.5 * np.arange(3000)
    u = random.normal(size=3000)
    x = lfilter([0, 1], [1, -0.6], 2 * u + 0.1 * random.normal(size=3000))
    x[[500, 900]] += 30
    x[1500:1510] = np.nan
    model = ji.infer(x, LINEAR + ji.bases.signal(years, u), times=years, discrete=True)
    assert model.outliers == 2 and np.all(np.abs(z(model, [0, 0.6, 2])) < 3)
    ahead = ji.forecast(model, 10, inputs={"u": 1.0}, paths=256)
    assert ahead.t == pytest.approx(years[-1] + 0.5 * np.arange(21))
    assert ahead.mean[-1, 0] == pytest.approx(2 / (1 - 0.6), abs=0.05)


def test_noise_that_grows_with_the_state():
    random, x = np.random.default_rng(0), [0.0]
    for _ in range(8000):
        x.append(0.5 * x[-1] + np.sqrt(1 + 0.1 * x[-1] ** 2) * random.normal())
    model = ji.infer(x, LINEAR, discrete=True, diffusion=QUADRATIC, method="clean")
    errors = model.diffusion_coefficients.ravel() - [1, 0, 0.1]
    assert np.all(np.abs(errors) < 3 * model.diffusion_coefficients_stderr.ravel())
    assert model.diagnostics().passed


def test_a_map_without_memory_is_not_blamed_on_measurement_noise():
    for seed in range(30):
        model = ji.infer(np.random.default_rng(seed).normal(size=300), LINEAR, discrete=True)
        assert model.method == "clean" and np.all(np.abs(z(model, 0)) < 4)


def test_update_adds_data():
    x = logistic(2000, np.random.default_rng(0), 0.008)
    whole = ji.infer(x, QUADRATIC, discrete=True)
    parts = ji.infer(x[:700], QUADRATIC, discrete=True).update(x[700:])
    assert parts.coefficients == pytest.approx(whole.coefficients)


def test_the_checks_name_what_is_wrong():
    random = np.random.default_rng(0)
    white = random.normal(size=4000)
    changing = np.r_[lfilter([1], [1, -0.8], white[:2000]), lfilter([1], [1, -0.3], white[2000:])]
    for x, cause in [
        (logistic(4000, random, 0.008), "missing term"),
        (lfilter([1], [1, -1.2, 0.6], white), "correlated residuals"),
        (changing, "not stationary"),
    ]:
        assert ji.infer(x, LINEAR, discrete=True).status == cause


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "midpoint"}, "a map takes no"),
        ({"exposure": 0.5}, "a map takes no"),
        ({"times": np.arange(101.0) ** 1.5}, "evenly spaced"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        ji.infer(logistic(100, np.random.default_rng(0)), LINEAR, discrete=True, **options)
