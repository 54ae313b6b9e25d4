"""With a given basis, what `infer` allows for or selects does not spoil a forecast."""

import os
from unittest.mock import Mock

import numpy as np
import pytest
from scipy.signal import lfilter

import jaxinfer as ji
from benchmarks.real_series import real_series
from tests.inference.recordings import departing, relaxation

LINEAR, CUBIC = ji.bases.polynomial(1), ji.bases.polynomial(3)
real = pytest.mark.skipif("JAXINFER_DATA" not in os.environ, reason="needs JAXINFER_DATA")


def test_draws_after_selection_keep_their_correlations():
    """Far from zero, the constant and the slope err together, and their line hardly does."""
    x = 1000 + lfilter([1], [1, -0.5], np.random.default_rng(0).normal(size=400))
    p = ji.infer(x, CUBIC, discrete=True).select()
    images = [system(0, [1000.0]) for system in p.draws(200)]
    assert np.std(images) == pytest.approx(400**-0.5, rel=0.3)
    assert np.all(p.stderr.ravel() >= np.diag(p.covariance) ** 0.5)


def test_hum_goes_on_in_a_forecast():
    hum = 3 * np.sin(0.7123 * np.arange(6021))
    x = relaxation(6001, 0.05) + hum[:6001]
    p = ji.infer(x, LINEAR, 0.05)
    expected = (x[-1] - hum[6000]) * np.exp(-0.05 * np.arange(21)) + hum[6000:]
    assert "hum" in p.reason
    assert ji.forecast(p, 1, 0.05).mean[:, 0] == pytest.approx(expected, abs=0.2)


def test_jumps_widen_a_forecast_and_spikes_do_not():
    """Jumps of variance 4 at a rate of 0.2 add 0.8 to D = 0.25, and x has the variance D / 2."""
    jumping, rng = departing("jumps", 0), np.random.default_rng(0)
    spiked = relaxation(20_000, 0.05) / 2 + 2 * rng.normal(size=20_000) * (
        rng.random(20_000) < 0.01
    )
    for x, variance in [(jumping, 1.05 / 2), (spiked, 0.25 / 2)]:
        p = ji.infer(x, LINEAR, 0.05)
        assert p.outliers > 100 and p.diffusion == pytest.approx(0.25, rel=0.15)
        assert ji.forecast(p, 5).std[-1] == pytest.approx(variance**0.5, rel=0.12)
    ahead = ji.forecast(p, 1, after=np.append(spiked, 9))
    assert ahead.t[0] == pytest.approx(1000) and abs(ahead.mean[0]) < 2


def test_measurement_noise_replaces_a_maps_own_only_if_it_runs_without():
    rng, exact = np.random.default_rng(0), ji.simulate(ji.systems.henon(), 600).x[:, 0]
    options = {"discrete": True, "order": 2}
    methods = [
        ji.infer(exact + 0.03 * rng.normal(size=601), ji.bases.polynomial(2), **options).method
        for _ in range(10)
    ]
    assert methods.count("lagged") >= 7
    for _ in range(20):
        p = ji.infer(lfilter([1], [1, -1.4, 0.7], rng.normal(size=200)), LINEAR, **options)
        assert p.diffusion > 0.5


def test_a_coarse_short_record_is_fitted_by_its_likelihood():
    for seed in range(4):
        x = relaxation(100, 0.5, seed) + 0.2 * np.random.default_rng(seed).normal(size=100)
        p = ji.infer(x, LINEAR, 0.5)
        assert p.method == "likelihood" and isinstance(p.system, ji.Flow)
        assert abs(p.coefficients[1] + 1) < 2.5 * p.stderr[1] < 3
        assert abs(p.diffusion - 1) < 2.5 * p.diffusion_stderr
    assert p.status == "ok" and p.select().method == "likelihood" and "filter" in repr(p)
    with pytest.raises(ValueError, match="too coarse.*discrete=True"):
        ji.infer(np.random.default_rng(0).normal(size=100), LINEAR, 0.5)


def test_a_coarse_record_never_gets_the_fit_of_an_exact_one(monkeypatch):
    """A track of one sample says nothing, and a search that fails leaves the refusal standing."""
    x = relaxation(100, 0.5, 2) + 0.2 * np.random.default_rng(2).normal(size=100)
    alone, both = (ji.infer(runs, LINEAR, 0.5) for runs in ([x], [x, x[:1]]))
    assert both.method == "likelihood"
    np.testing.assert_allclose(both.coefficients, alone.coefficients, atol=0.01)
    monkeypatch.setattr("jaxinfer.fitting.fit", Mock(side_effect=ValueError("the search failed")))
    with pytest.raises(ValueError, match="too coarse"):
        ji.infer(x, LINEAR, 0.5)


@real
def test_real_series():
    runs = {name: series.runs for name, series in real_series().items()}
    sunspots = ji.infer(runs["sunspots"][0][:216], LINEAR, discrete=True, order=2)
    assert sunspots.diffusion == pytest.approx(215, rel=0.02)
    nile = ji.infer(runs["nile"], CUBIC, discrete=True).select()
    assert ji.forecast(nile, 5).interval(0.9)[:, -1, 0] == pytest.approx([650, 1250], rel=0.1)
    co2 = runs["co2"][0]
    ahead = ji.forecast(ji.infer(co2[:-52], LINEAR), co2.index[52])
    assert np.nanmax(np.abs(ahead.mean - co2[-53:].to_numpy())) < 2  # The cycle spans 7.
    with pytest.raises(ValueError, match="discrete=True"):
        ji.infer(runs["geyser"], LINEAR)
