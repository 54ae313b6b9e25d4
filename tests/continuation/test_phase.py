"""`phase_response` against exact responses, and against kicks that SciPy follows."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

import jaxinfer as ji


def test_a_sheared_circle_exactly():
    def field(t, x, p):
        z = x @ x
        turn = jnp.array([-x[1], x[0]])
        return (p["mu"] - z) * x + (p["omega"] - p["shear"] * z) * turn

    found = ji.phase_response(ji.Flow(field, [1, 0], {"mu": 4.0, "omega": 3.0, "shear": 0.5}))
    # The radius is 2, the angle turns at a rate of 1, and the phase is angle − shear ln r.
    cos, sin = np.cos(2 * np.pi * found.phase), np.sin(2 * np.pi * found.phase)
    exact = np.column_stack([-sin - 0.5 * cos, cos - 0.5 * sin]) / 2
    assert (abs(found.response - exact) <= found.error).all() and found.error.max() < 1e-4
    assert_allclose(found.states, 2 * np.column_stack([cos, sin]), atol=1e-6)
    assert_allclose([*found.period_slopes.values()], 2 * np.pi * np.array([0.5, -1, 4]), 1e-6)
    assert_allclose([*found.amplitude_slopes.values()], [[0.25] * 2, [0, 0], [0, 0]], atol=1e-6)


def test_direct_kicks_of_a_relaxation_oscillator():
    found = ji.phase_response(ji.systems.van_der_pol(mu=5), phases=8)

    def last_peak(start, phase):
        def field(t, x):
            return [x[1], 5 * (1 - x[0] ** 2) * x[1] - x[0]]

        span = phase * found.period, 2.25 * found.period
        options = {"events": lambda t, x: x[1], "rtol": 1e-11, "atol": 1e-11}
        return solve_ivp(field, span, start, "DOP853", **options).t_events[0][-1]

    for phase, state, response in zip(found.phase, found.states, found.response, strict=True):
        kicks = 1e-4 * np.eye(2)
        gains = [last_peak(state - kick, phase) - last_peak(state + kick, phase) for kick in kicks]
        assert_allclose(np.array(gains) / 2e-4, response, 1e-2)


def test_what_is_refused():
    with pytest.raises(ValueError, match="the orbit is 'chaotic'"):
        ji.phase_response(ji.systems.lorenz())
    with pytest.raises(ValueError, match="without forcing"):
        ji.phase_response(ji.systems.logistic(r=3.2))
