"""The fused kernel against the portable engine, and its compilation for GPUs."""

import dataclasses
import re

import numpy as np
import pytest

import jaxinfer as ji
from jaxinfer.dynamics.precision import working_precision
from jaxinfer.integrate.codegen.source import kernel_source
from jaxinfer.integrate.engines import compiler, cuda

# Each system's arguments, the spectrum's, and values of a parameter. The last one diverges.
CATALOGUE = {
    "lorenz": ({}, {}, "beta", [8 / 3, 2.0, -np.inf]),
    "rossler": ({}, {}, "a", [0.2, 0.1, np.inf]),
    "hyperchaotic_rossler": ({}, {}, "a", [0.25, 0.24, np.inf]),
    "van_der_pol": ({}, {}, "mu", [1.0, 3.0, np.nan]),
    "duffing": ({}, {}, "beta", [1.0, 0.1, -1.0]),
    "lorenz96": ({"n": 5}, {}, "F", [12.0, 0.5, np.nan]),
    "henon": ({}, {}, "a", [1.4, 0.9, 3.0]),
    "logistic": ({}, {}, "r", [4.0, 3.5, 5.0]),
    "circuit": ({}, {}, "epsilon", [0.13, 0.3, -0.13]),
    "hes1": ({}, {}, "k_deg", [0.03, 0.01, -0.3]),
    "qi": ({}, {}, "c", [13.0, 12.0, np.inf]),
    "five_oscillators": ({}, {"k": 1}, None, None),
    "two_oscillators": ({}, {"k": 1}, None, None),
}


def case(name):
    arguments, options, parameter, values = CATALOGUE[name]
    system = getattr(ji.systems, name)(**arguments)
    if parameter is None:
        return system, options, {"x0": system.x0 * np.array([[1], [0.5], [np.nan]])}
    return system, options, {parameter: values}


def test_the_catalogue_is_covered():
    assert set(CATALOGUE) >= set(ji.systems.__all__)


@pytest.mark.parametrize("name", CATALOGUE)
def test_short_runs_agree_to_rounding(name, assert_same_steps):
    system, options, _ = case(name)
    assert_same_steps(system, **options)


@pytest.mark.parametrize("name", CATALOGUE)
def test_long_runs_agree_within_their_errors(name, fused):
    system, options, over = case(name)
    options = options | {"over": over, "steps": 3e4, "rounds": 3}
    ours = ji.lyapunov_spectrum(system, engine=fused, **options)
    plain = ji.lyapunov_spectrum(system, engine="portable", **options)
    assert (ours.engine, plain.engine) == (fused, "portable")
    assert ours.status.tolist() == plain.status.tolist() == ["ok", "ok", "diverged"]
    miss = np.abs(ours.exponents - plain.exponents) / np.hypot(ours.stderr, plain.stderr)
    assert miss[:2].max() < 4
    assert np.isnan(ours.exponents[2]).all()


@pytest.mark.parametrize("name", ["lorenz", "henon"])
def test_float32_agrees_too(name, assert_same_steps):
    assert_same_steps(case(name)[0], dtype=np.float32)


def nvrtc_log(text, architecture, ptx=False):
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc")
    _, program = nvrtc.nvrtcCreateProgram(text.encode(), b"kernel.cu", 0, [], [])
    options = [
        *cuda.options(exact="#define EXACT 1" in text),
        "-ftz=true",
        f"--gpu-architecture={architecture}",
        "--ptxas-options=-v",
    ]
    (result,) = nvrtc.nvrtcCompileProgram(program, len(options), [o.encode() for o in options])
    log = b" " * nvrtc.nvrtcGetProgramLogSize(program)[1]
    nvrtc.nvrtcGetProgramLog(program, log)
    assert result == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()
    code = b" " * nvrtc.nvrtcGetPTXSize(program)[1]
    nvrtc.nvrtcGetPTX(program, code)
    nvrtc.nvrtcDestroyProgram(program)
    return (code if ptx else log).decode()


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
@pytest.mark.parametrize(
    ("name", "dtype"), [*((name, "float64") for name in CATALOGUE), ("lorenz", "float32")]
)
def test_nvrtc_compiles_the_kernel(name, dtype, architecture, capture):
    system, options, _ = case(name)
    program = capture(system, dtype=dtype, **options).program
    with working_precision(dtype):
        log = nvrtc_log(kernel_source(program, True).text, architecture)
    spills = re.findall(r"(\d+) bytes spill (?:stores|loads)", log)
    assert spills, log
    if name in ("lorenz", "qi"):  # Forcing these to zero made the Lorenz kernel slower on an H200.
        assert max(map(int, spills)) < 1024, log


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("name", ["lorenz", "duffing", "henon"])
def test_nvrtc_rounds_an_exact_kernel_as_ieee_754_says(name, dtype, capture):
    program = dataclasses.replace(capture(case(name)[0], dtype=dtype).program, alike=True)
    with working_precision(dtype):
        source = kernel_source(program, True)
    code = nvrtc_log(source.text, "sm_90", ptx=True)
    # The assembler may fuse an operation that names no rounding, and "approx" has none at all.
    arithmetic = set(re.findall(r"\b(?:add|sub|mul|fma|div|rcp|r?sqrt|ex2|lg2)\.\S*f\d\d", code))
    assert source.exact and any("fma" in name for name in arithmetic)
    assert all(".rn." in name for name in arithmetic), arithmetic


@pytest.mark.parametrize("name", ["lorenz", "duffing", "henon", "two_oscillators"])
def test_paths_agree_and_compile_for_a_gpu(name, assert_same_steps, capture):
    options = {"verb": ji.simulate, "time": 1, "dt": 1}
    assert_same_steps(case(name)[0], **options)
    with working_precision(None):
        nvrtc_log(kernel_source(capture(case(name)[0], **options).program, True).text, "sm_90")


@pytest.mark.parametrize(("verb", "size"), [(ji.simulate, 2), (ji.lyapunov_spectrum, 7)])
def test_a_kernel_does_not_grow_with_a_recorded_input(verb, size, capture):
    def text(samples):
        inputs = {"u": (np.arange(samples), np.ones(samples))}
        flow = ji.Flow(lambda t, x, p: p["u"] * x[::-1] - x, np.ones(size), inputs=inputs)
        options = {"time": 1, "over": {"u": np.ones((2, samples))}}
        program = capture(flow, verb, **options, **{"dt": 1} if verb is ji.simulate else {}).program
        with working_precision(None):
            return kernel_source(program, True).text

    short, long = text(10), text(100_000)
    assert re.sub(r"\d+", "", short) == re.sub(r"\d+", "", long)
    assert ("#define TEAM 7" in long) == (size == 7)
    nvrtc_log(long, "sm_90")


@pytest.mark.parametrize("verb", [ji.lyapunov_spectrum, ji.simulate], ids=["spectra", "paths"])
@pytest.mark.parametrize("noise", [None, [[0], [1]]], ids=["plain", "noisy"])
def test_gcc_vectorises_the_step_and_the_tally(verb, noise, fused, capture, tmp_path):
    macros = compiler._target(compiler.commands()[0])
    if "__clang__" in macros or "__AVX2__" not in macros:
        pytest.skip("needs GCC's report, on a processor with vectors of 64-bit integers")
    options = {"time": 1, "over": {"mu": [1, 2]}} | ({"dt": 1} if verb is ji.simulate else {})
    program = capture(ji.systems.van_der_pol(noise=noise), verb, **options).program
    with working_precision(None):
        text = kernel_source(program).text
    report = [f"-fopt-info-vec-optimized={tmp_path / 'report'}"]
    compiler._compile((*compiler.commands()[0], *report), text, tmp_path / "kernel.so")
    lines = map(int, re.findall(r":(\d+):\d+: optimized: loop", (tmp_path / "report").read_text()))
    starts = [n for n, line in enumerate(text.splitlines(), 1) if line.startswith("INLINE void")]
    functions = {text.splitlines()[max(n for n in starts if n <= line) - 1] for line in lines}
    assert {"step", "tally"} <= {re.search(r"(\w+)\(", function)[1] for function in functions}
