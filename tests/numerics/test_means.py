import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import signal, stats

from jaxinfer.numerics import lengths, means

SERIES, SAMPLES, MEMORY = 4000, 1600, 0.6
# The long-run variance of an AR(1) process with shocks of variance 1 is 1 / (1 - a)².
TRUE_STDERR = 1 / (1 - MEMORY) / SAMPLES**0.5
COVERAGE_ERROR = (0.95 * 0.05 / SERIES) ** 0.5
RAMPS = {
    means.BLOCK: np.ones_like,
    means.TRIANGLE: lambda u: u,
    means.SMOOTHSTEP: lambda u: 3 * u**2 - 2 * u**3,
}


@pytest.fixture(scope="module")
def series():
    shocks = np.random.default_rng(0).normal(size=(SAMPLES, SERIES))
    return signal.lfilter([1], [1, -MEMORY], shocks, axis=0)


@pytest.mark.parametrize("shape", RAMPS)
def test_the_interval_of_a_windowed_mean_covers(series, shape):
    rising = RAMPS[shape]((np.arange(100) + 0.5) / 100)
    blocks = series.reshape(-1, 100, SERIES)
    sums = rising @ blocks[:-1] + (1 - rising) @ blocks[1:]
    mean = means.window_mean(sums, np.full((len(sums), 1), 100.0), shape)
    covered = np.abs(mean.value) < stats.t.ppf(0.975, mean.freedom) * mean.stderr
    assert covered.mean() == pytest.approx(0.95, abs=4 * COVERAGE_ERROR)


def test_equal_blocks_give_the_textbook_error_also_when_traced():
    parts = np.random.default_rng(0).normal(size=(3, 9)).astype(np.float32)
    mean = jax.jit(lambda a: means.window_mean(2 * a, 0 * a + 2, axis=1))(parts)
    assert_allclose(mean.stderr, stats.sem(parts, axis=1), rtol=1e-5)
    assert_allclose(mean.freedom, 8, rtol=1e-5)
    assert_allclose(jax.jit(means.mean_stderr)(parts), stats.sem(parts, axis=1), rtol=1e-5)


def test_the_interval_from_cosines_covers(series):
    stderr = np.linalg.norm(means.cosine_errors(series, 8), axis=0)
    covered = np.abs(series.mean(axis=0)) < 1.96 * stderr
    assert covered.mean() == pytest.approx(0.95, abs=4 * COVERAGE_ERROR)


def test_pooling_tells_the_spread_of_draws_from_that_of_runs(series):
    runs = series.mean(axis=0).reshape(1000, 4)
    found = means.pooled(runs + np.random.default_rng(1).normal(size=(1000, 1)))
    assert found.stderr == pytest.approx(1, rel=4 / 2000**0.5)
    assert found.run_stderr == pytest.approx(TRUE_STDERR / SERIES**0.5, rel=4 / 6000**0.5)


def test_the_next_run_reaches_the_aim_within_its_limits():
    needed = lengths.needed_length(10.0, np.array([1.1, 3, 100]), 1.0)
    assert_allclose(lengths.next_length(10.0, needed, np.inf), [40, 108, 640])
    assert_allclose(lengths.next_length(10.0, needed, 100.0), [40, 100, 100])
