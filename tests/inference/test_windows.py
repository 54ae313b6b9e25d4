import jax.numpy as jnp
import numpy as np
import pytest

import jaxinfer as ji
from tests.inference.recordings import relaxation

LINEAR = ji.bases.polynomial(1)


def test_a_coupling_that_switches_on_is_located():
    def phases(t, x, p):
        return jnp.array([1.0, 2.3 + jnp.where(t > 1000, 0.4, 0) * jnp.sin(x[0] - x[1])])

    run = ji.simulate(ji.Flow(phases, [0.0, 0.0], noise=0.3 * np.eye(2)), time=2000, dt=0.05)
    found = ji.infer_windows(run, ji.bases.fourier(1), window=100)
    coupling = found.coefficients[:, found.terms.index("sin(x1 - x2)")]
    np.testing.assert_array_equal(coupling[:, 1] > 0.2, found.t > 1000)
    assert np.abs(coupling[:, 0]).max() < 0.08
    np.testing.assert_allclose(found.diffusion[:, 0, 0], 0.09, rtol=0.15)


def test_bands_cover_a_drifting_mean_across_a_gap():
    t, covered = 0.05 * np.arange(20_000), []
    for seed in range(6):
        x = relaxation(t.size, 0.05, seed) + np.sin(t / 150)
        x[5000:6100] = np.nan
        found = ji.infer_windows(x, LINEAR, dt=0.05, window=50)
        truth = np.column_stack([np.sin(found.t / 150), -np.ones(20)])
        covered.append(np.abs(found.coefficients[..., 0] - truth) < 1.96 * found.stderr[..., 0])
        assert np.isnan(found.diffusion[5, 0, 0]) and np.median(found.stderr) < 0.2
    assert np.mean(covered) > 0.85


def test_no_wander_is_one_fit():
    x = relaxation(20_000, 0.05)
    whole, found = (
        ji.infer(x, LINEAR, dt=0.05),
        ji.infer_windows(x, LINEAR, 0.05, window=100, wander=0),
    )
    assert np.all(np.abs(found.coefficients - whole.coefficients) < 0.5 * whole.stderr)
    np.testing.assert_allclose(found.stderr[0], whole.stderr, rtol=0.15)


@pytest.mark.parametrize("window", [0.1, 1000, -1])
def test_bad_windows(window):
    with pytest.raises(ValueError, match="window"):
        ji.infer_windows(relaxation(2000, 0.05), LINEAR, dt=0.05, window=window)
