"""A seeded slice of the trust suite, whose references come from a second integrator."""

import numpy as np
import pytest

import jaxinfer as ji
from benchmarks import trust
from benchmarks.trust_systems import FIRST, LAST

CASES = FIRST + LAST
SLICE = [CASES[i] for i in np.random.default_rng(0).choice(len(CASES), 10, replace=False)]


@pytest.mark.parametrize("case", SLICE, ids=lambda case: case.name)
def test_regime_and_exponents(case):
    spectrum, reference = ji.lyapunov_spectrum(case.system()), trust.stored()[case.name]
    assert spectrum.regime == case.regime
    assert trust.covered(spectrum, reference, errors=4).all()
