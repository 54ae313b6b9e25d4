"""On a machine without a compiler of its own: the wheel's compiler, and our vector functions."""

import ctypes

import numpy as np
import pytest

import jaxinfer as ji
from jaxinfer.dynamics.precision import working_precision
from jaxinfer.integrate.codegen.source import kernel_source
from jaxinfer.integrate.engines import compiler, native

pytest.importorskip("ziglang")
RANDOM = np.random.default_rng(0)
EDGES = np.array([0.0, -0.0, 1, -1, 2, -3, 0.5, 709.7, -708, 800, -800, np.inf, -np.inf, np.nan])


@pytest.fixture(autouse=True)
def bare(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CXX", raising=False)
    monkeypatch.setattr(compiler, "build", compiler.build.__wrapped__)
    assert compiler.commands()[0][0].endswith("zig")


@pytest.mark.parametrize("system", [ji.systems.duffing(), ji.systems.lorenz96(16)])
def test_its_kernels_step_alike(system, assert_same_steps):
    assert_same_steps(system)


@pytest.mark.parametrize("system", [ji.systems.duffing(), ji.systems.lorenz96(16)])
def test_kernels_compile_for_arm(system, capture, tmp_path):
    with working_precision(None):
        text = native.kernel_source(capture(system).program).text
    flags = [word for word in compiler.commands()[0] if not word.startswith("-m")]
    compiler._compile((*flags, "-target", "aarch64-linux-gnu"), text, tmp_path / "kernel.so")
    assert (tmp_path / "kernel.so").read_bytes()[18] == 183  # The number of AArch64 in ELF.


@pytest.mark.parametrize("flags", [(), ("-mno-fma", "-mno-avx512f")], ids=["fused", "unfused"])
def test_the_functions_agree_with_numpy(flags, capture, tmp_path):
    with working_precision(None):
        text = kernel_source(capture(ji.systems.henon()).program).text
    text += """extern "C" void all(const double* x, const double* y, double* out, int n) {
      for (int i = 0; i < n; ++i, out += 6) {
        out[0] = exp(x[i]), out[1] = log(x[i]), out[2] = tanh(x[i]);
        out[3] = sin(x[i]), out[4] = cos(x[i]), out[5] = pow(x[i], y[i]);
      }
    }"""
    compiler._compile((*compiler.commands()[0], *flags), text, tmp_path / "kernel.so")
    x = RANDOM.normal(size=20_000) * 10 ** RANDOM.uniform(-9, 6, 20_000)
    y = np.where(x < 0, RANDOM.integers(-4, 5, len(x)), RANDOM.normal(size=len(x)) * 3)
    x, y = np.append(x, np.repeat(EDGES, 7)), np.append(y, np.tile(EDGES[:7], len(EDGES)))
    found = np.empty((len(x), 6))
    pointers = (ctypes.c_void_p(a.ctypes.data) for a in (x, y, found))
    ctypes.CDLL(str(tmp_path / "kernel.so")).all(*pointers, len(x))
    with np.errstate(all="ignore"):
        exact = np.exp(x), np.log(x), np.tanh(x), np.sin(x), np.cos(x), np.power(x, y)
    tolerances = [
        (1e-15, 1e-307),
        (1e-15, 0),
        (1e-15, 0),
        (1e-15, 1e-15),
        (1e-15, 1e-15),
        (1e-13, 0),
    ]
    usual = np.isfinite(x) | (y == np.round(y))  # C makes a special case of the root of −∞.
    for ours, theirs, (share, floor) in zip(found.T, exact, tolerances, strict=True):
        np.testing.assert_allclose(ours[usual], theirs[usual], share, floor)
