"""A seeded slice of the trust suite, whose references come from a second integrator."""

import functools

import numpy as np
import pytest

import jaxinfer as ji
from benchmarks import trust
from benchmarks.trust_systems import CASES, CHAOS, CYCLE, REST

SLICE = [CASES[i] for i in np.random.default_rng(0).choice(len(CASES), 10, replace=False)]
CHAOTIC = {case.name: case for case in SLICE if case.regime == CHAOS}
MEMBERS = 64


@pytest.mark.parametrize("case", SLICE, ids=lambda case: case.name)
def test_regime_and_exponents(case):
    spectrum, reference = ji.lyapunov_spectrum(case.system()), trust.stored()[case.name]
    assert spectrum.regime == case.regime and spectrum.status == "ok"
    assert trust.covered(spectrum, reference, errors=4).all()
    if case.regime in (REST, CYCLE):  # An error bar must not cover by being wide.
        assert spectrum.stderr.max() < 1e-3 * np.abs(reference["exponents"]).max()


@functools.cache
def scatter_in_errors(name):
    """How far each of many runs lies from their mean, in its own standard error.

    A chaotic reference is less precise than a default run, and would hide a wrong error bar. These
    runs need no reference. The zero exponent is left out, since its error is a cautious bound.
    """
    case = CHAOTIC[name]
    starts = {"x0": np.tile(case.x0, (MEMBERS, 1))}  # The key disturbs each one differently.
    spectra = ji.lyapunov_spectrum(case.system(), over=starts, precision=0.03)
    return ((spectra.exponents - spectra.exponents.mean(0)) / spectra.stderr)[:, [0, -1]]


@pytest.mark.parametrize("name", CHAOTIC)
def test_runs_of_one_system_scatter_as_their_errors_say(name):
    # With true errors the rms is 1 ± 0.09.
    rms = np.sqrt(np.mean(scatter_in_errors(name) ** 2, axis=0))
    assert np.all((rms > 0.65) & (rms < 1.4))


def test_errors_are_right_within_a_fifth_over_all_systems():
    # With true errors the rms is 1 ± 0.04, and the intervals cover 95% ± 1.2%.
    scatter = np.array([scatter_in_errors(name) for name in CHAOTIC])
    assert len(scatter) >= 5
    assert 0.85 < np.sqrt(np.mean(scatter**2)) < 1.2
    assert np.mean(np.abs(scatter) < 1.96) > 0.89
