"""diffrax's solvers, and stiff systems."""

import diffrax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxinfer as ji
from tests.lyapunov.cases import assert_within_errors, hopf


@pytest.mark.parametrize("solver", [diffrax.Tsit5(), diffrax.Euler()], ids=["Tsit5", "Euler"])
def test_any_kind_of_solver(solver):
    spectrum = ji.lyapunov_spectrum(hopf(0.5, 2.0), solver=solver)
    assert_within_errors(spectrum, [0, -1])
    assert spectrum.stderr.max() < 0.03
    assert spectrum.regime == "periodic"


def test_a_stiff_system_needs_no_option():
    def field(t, x, p):  # A cycle, and a third variable that follows it closely.
        growth = 1 - x[0] ** 2 - x[1] ** 2
        return jnp.array([growth * x[0] - x[1], growth * x[1] + x[0], p["k"] * (x[0] - x[2])])

    spectra = ji.lyapunov_spectrum(ji.Flow(field, [1, 0, 0], {"k": 1.0}), over={"k": [5, 1e6]})
    assert_within_errors(spectra, [[0, -2, -5], [0, -2, -1e6]])
    assert spectra.stderr[:, :2].max() < 0.02
    assert np.all(spectra.regime == "periodic")
    assert spectra.period == pytest.approx(2 * np.pi, rel=1e-3)


def test_a_relaxation_oscillator():
    spectrum = ji.lyapunov_spectrum(ji.systems.van_der_pol(mu=1000.0))
    assert spectrum.regime == "periodic" and spectrum.period == pytest.approx(1614.40, abs=0.02)
    # The mean divergence, with the mean of x² on the slow branch from x = 2 to 1.
    assert spectrum.exponents[1] == pytest.approx(1000 * (1 - 2.25 / (1.5 - np.log(2))), rel=0.01)
    assert abs(spectrum.exponents[0]) < 3 * spectrum.stderr[0]


def test_a_stiff_system_with_noise():
    def field(t, x, p):
        return jnp.array([-x[1], 1e7 * (x[0] - x[1])])

    spectrum = ji.lyapunov_spectrum(ji.Flow(field, [1, 1], noise=[[1], [0]]), k=1)
    assert_within_errors(spectrum, [-1])
