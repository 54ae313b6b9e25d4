"""A noisy path is differentiated backwards too."""

import jax
import numpy as np

import jaxinfer as ji


def test_reverse_mode_through_noise():
    def end(rate, sigma):
        system = ji.Flow(lambda t, x, p: p["a"] * x, [1.0], {"a": rate}, noise=sigma)
        return ji.simulate(system, time=1, dt=0.25).x[-1, 0]

    # The path is exp(a t) plus σ times a function of the noise.
    value, slope = jax.value_and_grad(end, 1)(-1.0, np.array([[0.5]], np.float32))
    assert abs(slope[0, 0]) > 0.01
    np.testing.assert_allclose(0.5 * slope[0, 0], value - np.exp(-1), atol=1e-5)
