"""The fused engines that this machine can run, and a way to run one trial on any engine."""

import shutil
import sys
from importlib.util import find_spec

import jax
import numpy as np
import pytest

import jaxinfer as ji
from jaxinfer.dynamics.precision import working_precision
from jaxinfer.integrate import engines
from jaxinfer.integrate.codegen import source
from jaxinfer.integrate.engines import cuda, native, portable, trials
from tests.integrate.engines import cupy_stand_in


@pytest.fixture
def fused(monkeypatch):
    """On a GPU the CUDA engine, and otherwise the same kernel text compiled for the host."""
    if jax.default_backend() != "gpu" and not (shutil.which("c++") or find_spec("ziglang")):
        pytest.skip("no C++ compiler was found")
    monkeypatch.setattr(cuda, "LANES_PER_CORE", 0)
    return "cuda" if jax.default_backend() == "gpu" else "native"


@pytest.fixture
def gpu(fused, monkeypatch):
    """The CUDA engine: on a GPU if there is one, and otherwise through the stand-in for CuPy."""
    if fused != "cuda":
        monkeypatch.setitem(sys.modules, "cupy", cupy_stand_in)
        monkeypatch.setattr(cuda, "default_device", lambda: cupy_stand_in.GPU)
        monkeypatch.setattr(cuda, "buffer_callback", cupy_stand_in.buffer_callback)
        monkeypatch.setattr(cuda, "PLATFORM", "cpu")
    return "cuda"


class Captured(Exception):
    pass


@pytest.fixture
def capture(monkeypatch):
    """The trial of a call: a few steps of four lanes."""

    def interrupt(name, *members):
        raise Captured(trials.trial(*members))

    def capture(system, verb=ji.lyapunov_spectrum, **options):
        with monkeypatch.context() as patch, pytest.raises(Captured) as caught:
            patch.setattr(engines, "choose", interrupt)
            verb(system, **options)
        return caught.value.args[0]

    return capture


@pytest.fixture
def assert_same_steps(fused, capture, monkeypatch):
    """The portable engine's steps are repeated by NumPy, by the kernel, and by these `loops`."""

    def briefly(trial):
        with monkeypatch.context() as patch:  # XLA's optimisation takes longer than all the rest.
            patch.setattr(portable, "_ON_CPU", {"xla_backend_optimization_level": 0})
            patch.setattr(portable, "_compiled", portable._compiled.__wrapped__)
            return trials.outcome(engines.PORTABLE, trial)

    def looped(trial, form):
        with monkeypatch.context() as patch:
            patch.setattr(source, "_UNROLLED", (0, 0))
            patch.setattr(source, "_SIDE_BY_SIDE", (0 if form == "alone" else 10**6,) * 2)
            made = source._translate(trial.program, False)
            patch.setattr(native, "kernel_source", lambda program: made)
            return trials.outcome(engines.ENGINES["native"], trial)

    def check(system, loops=(), **options):
        trial = capture(system, **options)
        with working_precision(trial.program.model.dtype) as dtype:
            plain = briefly(trial)
            # A GPU has no loops, so some of the systems that test those are too large for it.
            serves = not loops or engines.Runner(engines.ENGINES[fused], True).serves(trial.program)
            kernel = engines.ENGINES[fused if serves else "native"]
            others = [trials.outcome(e, trial) for e in (kernel, trials.REFERENCE)]
            others += [looped(trial, form) for form in loops]
        assert np.isfinite(plain).all()
        for ours in others:
            # A step's size follows its error estimate, a small difference that magnifies rounding.
            error = np.abs(ours - plain).max(0) / np.abs(plain).max(0)
            assert error.max() < (1e-8 if dtype == np.float64 else 1e-2)
            assert np.median(error) < (1e-10 if dtype == np.float64 else 1e-3)

    return check
