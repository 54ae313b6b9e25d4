"""Forecasts and comparisons against the exact laws of linear processes."""

import numpy as np
import pytest
from scipy import stats
from scipy.signal import lfilter

import jaxinfer as ji
from tests.prediction.models import ROTOR, WELL, cubic_well, recorded_well

LINEAR, DT = ji.bases.polynomial(1), 0.1
DECAY = ji.Flow(lambda t, x, p: p["u"] - p["k"] * x, [0.0], {"k": 1.0, "u": 0.0}, noise=[[1.0]])


def relaxing(count, random):
    """Exact samples of `DECAY`."""
    kicks = np.sqrt((1 - np.exp(-2 * DT)) / 2) * random.normal(size=count)
    return lfilter([1], [1, -np.exp(-DT)], kicks)


def test_a_systems_bands_are_its_exact_law():
    found = ji.forecast(ROTOR.replace(x0=[3.0, 0]), 2, 0.5, paths=20_000)
    mean = 3 * np.exp(-found.t) * np.cos(2 * found.t)
    half = stats.norm.ppf(0.95) * np.sqrt((1 - np.exp(-2 * found.t)) / 2)
    assert found.mean[:, 0] == pytest.approx(mean, abs=0.02)
    assert found.interval(0.9)[..., 0] == pytest.approx(
        np.array([mean - half, mean + half]), abs=0.04
    )


def test_bands_cover_the_future_of_short_noisy_recordings():
    """Each recording is continued exactly, so the share that a band holds is known."""
    shares = []
    for seed in range(40):
        random = np.random.default_rng(seed)
        x = relaxing(1500, random)
        found = ji.forecast(
            ji.infer(x + 0.2 * random.normal(size=1500), LINEAR, DT), 2, 1, paths=512
        )
        lead = found.t[1:] - found.t[0]
        law = stats.norm(x[-1] * np.exp(-lead), np.sqrt((1 - np.exp(-2 * lead)) / 2))
        shares.append(np.diff(law.cdf(found.interval()[:, 1:, 0]), axis=0))
    assert found.t[0] == pytest.approx(149.9)
    assert 0.93 < np.mean(shares) < 0.97


def test_a_velocity_is_found_from_positions():
    run = ji.simulate(ji.systems.van_der_pol(noise=[[0], [0.3]]), 100, 0.02)
    found = ji.forecast(ji.infer(run.x[:, 0], ji.bases.polynomial(3), 0.02, order=2), 1, paths=256)
    assert abs(found.mean[0, 1] - run.x[-1, 1]) < 3 * found.std[0, 1]
    # Given all its exact positions, the velocity of a Brownian motion has the variance σ² h / √12.
    # The 256 paths give a standard deviation to 4.4%, and the 5,000 samples give σ to about 1%.
    assert found.std[0, 1] == pytest.approx(0.3 * (0.02 / 12**0.5) ** 0.5, rel=3 * 0.046)


def test_a_fit_goes_on_from_its_last_state_with_a_new_parameter():
    random = np.random.default_rng(0)
    y = relaxing(600, random) + 0.3 * random.normal(size=600)
    fit = ji.fit(DECAY, y, DT, free=["k", "noise"])
    earlier = ji.forecast(fit, 8, after=y[100:400])
    assert earlier.t[0] == pytest.approx(399 * DT)
    assert abs(earlier.mean[0] - fit.states[399]) < 3 * earlier.std[0]
    found = ji.forecast(fit, 8, inputs={"u": 5.0})
    assert found.mean[0] == pytest.approx(fit.states[-1], abs=0.03)
    assert found.std[0] == pytest.approx(fit.states_stderr[-1], rel=0.1)
    assert np.median(found.paths[:, -1]) == pytest.approx(5 / fit.params["k"], rel=0.05)


def test_a_new_input():
    t, random = np.arange(4000) * DT, np.random.default_rng(0)
    x = np.sin(t) - np.cos(t) + 0.1 * relaxing(4000, random)  # x' = 2 sin t − x
    model = ji.infer(x, LINEAR + ji.bases.signal(t, np.sin(t)), DT)
    ramp = ji.forecast(model, 6, inputs={"u": ([t[-1], t[-1] + 6], [0, 6])}, paths=128)
    assert ramp.mean[-1, 0] == pytest.approx(2 * 5, abs=0.15) and ramp.status == "ok"
    assert ji.forecast(model, 6, paths=128).status == "input held"
    for inputs, message in [({"u": ([0, 6], [0, 6])}, "recording's clock"), ({"v": 1}, "no input")]:
        with pytest.raises(ValueError, match=message):
            ji.forecast(model, 6, inputs=inputs)


def test_a_baseline_is_put_back():
    run = recorded_well()
    y = run.x[:, 0] + np.linspace(-0.5, 0.5, len(run.t))
    model = ji.infer(y, ji.bases.polynomial(3), 0.02)
    assert "baseline" in model.reason
    assert ji.forecast(model, 0.1, paths=64).mean[0, 0] == pytest.approx(y[-1], abs=0.02)


def test_the_held_out_likelihood_is_the_exact_one():
    random = np.random.default_rng(0)
    model = ji.infer(relaxing(3000, random), LINEAR, DT, method="clean")
    (offset, slope), x = model.coefficients[:, 0], relaxing(500, random)
    mean = -offset / slope + (x[:-1] + offset / slope) * np.exp(slope * DT)
    std = np.sqrt(model.diffusion.item() * np.expm1(2 * slope * DT) / (2 * slope))
    exact = stats.norm(mean, std).logpdf(x[1:]).sum()
    assert ji.compare([model], x, DT).log_likelihood == pytest.approx([exact], abs=1e-3)


def test_models_on_different_bases_are_ranked():
    run = recorded_well()
    models = {"linear": ji.infer(run, LINEAR), "cubic": cubic_well()}
    found = ji.compare(models, ji.simulate(WELL, 300, 0.02, key=2))
    assert found.best == "cubic" and found.difference[0] < -4 * found.stderr[0]
    with pytest.raises(ValueError, match="2 variables, but linear was fitted to 1"):
        ji.compare(models, np.ones((50, 2)), 0.02)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ji.forecast(WELL, -1), "positive"),
        (lambda: ji.forecast(WELL, 1, 2), "holds 0 intervals"),
        (lambda: ji.forecast(WELL, 1e3, 1e-4), "over the limit"),
        (lambda: ji.forecast(ji.systems.henon(), 5, 0.5), "no multiple"),
        (lambda: ji.forecast(ji.systems.logistic(r=4.5), 50), "diverged by t"),
        (lambda: ji.forecast(ji.systems.logistic(), 5).interval(95), "between 0 and 1"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
