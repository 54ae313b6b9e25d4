"""A posterior is "ok" only if its simulations and forecasts work."""

import numpy as np
import pytest
from scipy.signal import lfilter

import jaxinfer as ji

LINE = ji.bases.polynomial(1)


def relaxing(seed, count, rate=0.8):
    return lfilter([1], [1, -rate], np.random.default_rng(seed).normal(size=count))


@pytest.mark.parametrize("count", [15, 40, 300])
def test_true_models_of_any_length_pass(count):
    found = [ji.infer(relaxing(s, count), LINE, discrete=True, method="clean") for s in range(20)]
    assert sum(model.status == "ok" for model in found) >= 18


def test_a_model_that_runs_away():
    x = relaxing(0, 200, 0.3)
    prior = ji.Prior([0, 0.1, 0, 0.09], 0)  # Where the data are, that is almost the true line.
    model = ji.infer(x, ji.bases.polynomial(3), discrete=True, method="clean", prior=prior)
    assert model._of_residuals == "ok" and model.status == "diverged"
    assert "confining" in model.status.explanation and "FAILS" in repr(model)


def test_counts_that_turn_negative():
    x = relaxing(0, 80, 0.9) ** 2
    model = ji.infer(x, LINE, discrete=True, method="clean")
    assert model.status == "unlike the recording" and "sign" in model.status.explanation


def test_bands_that_miss_the_later_data():
    x = relaxing(0, 70, 0.3) * np.where(np.arange(70) < 49, 1, 5)
    assert ji.infer(x, LINE, discrete=True, method="clean").status == "overconfident"


def test_a_long_memory_and_its_clock():
    n, noise = np.arange(2000), np.random.default_rng(0).normal(size=2000)
    x = lfilter([0, 1], [1, -0.3, 0, 0, 0, -0.5], np.sin(2 * np.pi * n / 7) + 0.1 * noise)
    basis = ji.bases.polynomial(1, of=[0, 4]) + ji.bases.season(7)
    model = ji.infer(x[:1990], basis, discrete=True, order=5, names=["x"])
    assert model.terms[1:3] == ["x[-4]", "x"] and model.status == "ok"
    assert np.all(np.abs(model.coefficients[:, 0] - [0, 0.5, 0.3, 1, 0]) < 3.5 * model.stderr[:, 0])
    ahead = ji.forecast(model, 10)
    assert np.all(np.abs(ahead.mean[1:, -1] - x[1990:]) < 4 * ahead.std[1:, -1])
    assert ahead.std[1:, -1].max() < 0.2


def test_forecasts_go_on_from_noisy_data_and_cover_them():
    x = relaxing(0, 12_000, np.exp(-0.05)) * np.sqrt((1 - np.exp(-0.1)) / 2)
    y = x + 0.3 * np.random.default_rng(1).normal(size=x.size)
    model, z = ji.infer(y[:9000], LINE, dt=0.05), []
    for k in range(9100, 12_000, 100):
        ahead = ji.forecast(model, 0.05, after=y[:k], paths=512, key=k)
        assert ahead.t[0] == pytest.approx(0.05 * (k - 1))
        z.append(
            [
                (x[k] - ahead.mean[1, 0]) / ahead.std[1, 0],
                (y[k] - ahead.mean[1, 0]) / ahead.measured[:, 1].std(),
            ]
        )
    assert np.all(np.abs(np.std(z, axis=0) - 1) < 0.35)
    assert ahead.measured[:, 1].var() - ahead.paths[:, 1].var() == pytest.approx(0.09, abs=0.03)


def test_jumps_of_a_map_keep_its_variance():
    system = ji.Map(lambda n, x, p: 0 * x, [0.0], noise=[[2.0]]).with_jumps(0.05, 5)
    x = ji.simulate(system, 200_000).x[1:, 0]
    usual = 4 / (0.95 + 0.05 * 25)
    assert x.var() == pytest.approx(4, rel=0.04)
    assert np.mean(x**4) == pytest.approx(3 * usual**2 * (0.95 + 0.05 * 625), rel=0.12)


def test_a_recording_without_noise_whose_errors_come_in_bursts():
    run = ji.simulate(ji.systems.rossler(), 300, 0.05)
    model = ji.infer(run, ji.bases.polynomial(2)).select()
    kept = model.coefficients[:, 2][model.coefficients[:, 2] != 0]
    np.testing.assert_allclose(kept, [0.2, -5.7, 1], rtol=1e-3)
    assert model.status == "ok" and model.measurement_noise.max() < 1e-8
