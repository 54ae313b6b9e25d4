"""The fused engines that this machine can run, and a way to run one trial on any engine."""

import jax
import numpy as np
import pytest

import jaxinfer as ji
from jaxinfer.dynamics.precision import working_precision
from jaxinfer.lyapunov import engines


@pytest.fixture
def fused():
    """On a GPU the CUDA engine, and otherwise the same kernel text compiled for the host."""
    name = "cuda" if jax.default_backend() == "gpu" else "native"
    try:
        engines.ENGINES[name].require()
    except engines.Unsupported as reason:
        pytest.skip(str(reason))
    return name


class Captured(Exception):
    pass


@pytest.fixture
def capture(monkeypatch):
    """The program of a call, and its trial: a few steps of 16 lanes on a given engine."""

    def interrupt(name, program, trial):
        raise Captured(program, trial)

    def capture(system, **options):
        with monkeypatch.context() as patch, pytest.raises(Captured) as caught:
            patch.setattr(engines, "choose", interrupt)
            ji.lyapunov_spectrum(system, **options)
        return caught.value.args

    return capture


@pytest.fixture
def assert_same_steps(fused, capture):
    def check(system, **options):
        program, trial = capture(system, **options)
        with working_precision(program.model.dtype) as dtype:
            ours, plain = trial(engines.ENGINES[fused]), trial(engines.REFERENCE)
        assert np.isfinite(plain).all()
        # A step's size follows its error estimate, a small difference that magnifies rounding.
        error = np.abs(ours - plain).max(0) / np.abs(plain).max(0)
        assert error.max() < (1e-8 if dtype == np.float64 else 1e-2)
        assert np.median(error) < (1e-10 if dtype == np.float64 else 1e-3)

    return check
