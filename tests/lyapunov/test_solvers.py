"""diffrax's solvers, and stiff systems."""

import diffrax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxinfer as ji
from tests.lyapunov.cases import assert_within_errors, hopf


@pytest.mark.parametrize(
    "solver", [diffrax.Tsit5(), diffrax.Euler(), diffrax.KenCarp4()], ids=["Tsit5", "Euler", "IMEX"]
)
def test_any_kind_of_solver(solver):
    spectrum = ji.lyapunov_spectrum(hopf(0.5, 2.0), solver=solver)
    assert_within_errors(spectrum, [0, -1])
    assert spectrum.stderr.max() < 0.03
    assert spectrum.regime == "periodic"


def test_a_stiff_system_needs_no_option():
    def field(t, x, p):
        growth = p["mu"] * (1 - jnp.sum(x**2))
        return growth * x + jnp.array([-x[1], x[0]])

    spectra = ji.lyapunov_spectrum(ji.Flow(field, [1, 0], {"mu": 1.0}), over={"mu": [1, 1e5]})
    assert_within_errors(spectra, [[0, -2], [0, -2e5]])
    assert np.all(spectra.regime == "periodic")
    assert spectra.period == pytest.approx(2 * np.pi, rel=1e-3)
