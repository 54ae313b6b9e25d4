"""Transverse exponents against exact ones, and against a known window of synchrony."""

import numpy as np
import pytest

import jaxinfer as ji


def test_coupled_maps_with_complex_strengths():
    strengths = np.array([[0.2, 0.7], [1 + 0.3j, 0.5 - 0.5j]])
    found = ji.transverse_exponents(ji.systems.logistic(), lambda x: 4 * x * (1 - x), strengths)
    exact = np.log(2 * abs(1 - strengths))
    assert (abs(found.exponent - exact) < 4 * found.stderr).all() and found.stderr.max() < 0.002
    assert found.stable.tolist() == [[False, True], [True, False]] and found.status == "ok"


def test_rossler_synchronises_within_a_window():
    # The window that is known for these values runs from 0.19 to 4.6.
    found = ji.transverse_exponents(ji.systems.rossler(c=9), "x", [0.12, 0.25, 4.4, 4.85])
    assert (found.exponent < 0).tolist() == [False, True, True, False] and found.status == "ok"
    # Coupling through every variable only shifts the first exponent.
    strengths = np.linspace(0.1, 1, 24)
    shifted = ji.transverse_exponents(ji.systems.rossler(c=9), np.eye(3), strengths, time=8000)
    errors = (shifted.exponent + shifted.strengths - shifted.spectrum.exponents[0]) / shifted.stderr
    assert 0.5 < np.sqrt(np.mean(errors**2)) < 1.8


def test_what_is_refused():
    for coupling, message in [("w", "unknown variable"), (np.eye(2), "1 × 1")]:
        with pytest.raises(ValueError, match=message):
            ji.transverse_exponents(ji.systems.logistic(), coupling, [1])
