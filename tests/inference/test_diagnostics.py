import os
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy.signal import lfilter

import jaxinfer as ji
from tests.inference.recordings import relaxation, spring

LINEAR = ji.bases.polynomial(1)
RNG = np.random.default_rng(5)
X = relaxation(20_000, 0.05)


def failures(x, basis=LINEAR, **options):
    checks = ji.infer(x, basis, dt=0.05, **options).diagnostics().checks
    return {name for name, check in checks.items() if not check.passed}


def test_true_models_pass():
    assert not failures(X + 0.2 * RNG.normal(size=X.size))
    assert not failures(np.where(RNG.random(X.size) < 0.2, np.nan, X))
    assert not failures(spring(20_000, 0.05)[:, 0], order=2)
    found = ji.infer(X, LINEAR, dt=0.05).diagnostics()
    assert found.passed and len(found.checks) == 6
    lags, recorded, simulated = (a[:40] for a in found.autocorrelation)
    np.testing.assert_allclose(np.hstack([recorded, simulated]).T, [np.exp(-lags)] * 2, atol=0.1)
    np.testing.assert_allclose(found.quantiles.simulated[83], 0.7, atol=0.1)
    frequencies, recorded, _ = found.spectrum
    assert recorded.sum() * frequencies[1] == pytest.approx(X.var(), rel=0.15)
    drawn = found.plot(Figure()).axes[0]
    assert drawn.get_xlabel() == "x1"
    np.testing.assert_array_equal(drawn.lines[0].get_xdata(), found.quantiles.recorded[:, 0])


def test_a_missing_variable():
    x = spring(20_000, 0.05)[:, 0]
    assert {"correlation", "spectrum"} <= failures(x)
    assert ji.infer(x, LINEAR, dt=0.05).status == "correlated residuals"


def test_heavy_tails():
    assert "normality" in failures(lfilter([0.2], [1, -0.95], RNG.standard_t(5, size=20_000)))


def test_noise_that_changes():
    assert "variance" in failures(X * np.linspace(1, 2, X.size))


def test_a_wrong_shape():
    well = ji.Flow(lambda t, x, p: 4 * (x - x**3), [1.0], noise=[[1.2]])
    assert "distribution" in failures(ji.simulate(well, time=3000, dt=0.05).x)


def test_a_model_that_blows_up():
    prior = ji.Prior([-1, 0.5], [np.inf, 0])
    assert "bounded" in failures(X, lambda x: jnp.array([x[0], x[0] ** 3]), prior=prior)


@pytest.mark.skipif("JAXINFER_DATA" not in os.environ, reason="needs JAXINFER_DATA")
def test_fish():
    x = np.loadtxt(Path(os.environ["JAXINFER_DATA"], "fish/ectropus.csv"), delimiter=",")
    cubic = ji.infer(x, ji.bases.polynomial(3), dt=0.12, method="clean").diagnostics()
    assert not cubic.checks["bounded"].passed and np.isnan(cubic.quantiles.simulated).all()
    assert ji.infer(x, LINEAR, dt=0.12, order=2).diagnostics().checks["bounded"].passed
