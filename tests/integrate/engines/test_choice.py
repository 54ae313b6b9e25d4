"""Which engine runs, and what happens when a kernel cannot or goes wrong."""

import dataclasses
import sys
import threading
import time

import jax.numpy as jnp
import numpy as np
import pytest

import jaxinfer as ji
from jaxinfer.dynamics.precision import working_precision
from jaxinfer.dynamics.progress import Progress
from jaxinfer.integrate import engines, threads
from jaxinfer.integrate.codegen.moves import MOVES
from jaxinfer.integrate.codegen.source import kernel_source
from jaxinfer.integrate.engines import cuda, native, trials
from tests.lyapunov.cases import assert_within_errors

MODULES = {"cuda": cuda, "native": native}


@pytest.fixture
def untried(monkeypatch):
    """Kernels have yet to pass their trial, and what goes wrong is forgotten afterwards."""
    monkeypatch.setattr(engines, "_objections", {})


def fallback(fused):
    return {"cuda": "native", "native": "portable"}[fused]


def tent():
    """A map with the exponent ln 1.9."""
    return ji.Map(lambda n, x, p: 1.9 * jnp.minimum(x, 1 - x), [0.3])


def spoil(monkeypatch, fused, old, new):
    def spoiled(*arguments):
        source = kernel_source(*arguments)
        assert old in source.text
        return dataclasses.replace(source, text=source.text.replace(old, new))

    monkeypatch.setattr(MODULES[fused], "kernel_source", spoiled)


def test_the_fused_engine_is_the_default(fused):
    assert ji.lyapunov_spectrum(ji.systems.henon()).engine == fused


@pytest.mark.parametrize(
    ("step", "reason"),
    [
        (lambda n, x, p: jnp.sort(x) / 2, "uses sort"),
        (lambda n, x, p: x[n % 1, None] / 2, "value that varies"),
    ],
)
def test_an_unsupported_operation_runs_on_the_portable_engine(step, reason, fused):
    spectrum = ji.lyapunov_spectrum(ji.Map(step, [1.0]))
    assert spectrum.engine == "portable"
    assert_within_errors(spectrum, [-np.log(2)])
    with pytest.raises(ValueError, match=reason):
        ji.lyapunov_spectrum(ji.Map(step, [1.0]), engine=fused)


def test_a_system_too_large_for_a_kernel_is_refused(fused):
    with pytest.raises(ValueError, match="a lane holds"):
        ji.lyapunov_spectrum(ji.systems.lorenz96(800), engine=fused)


def test_a_singular_map_raises_no_false_alarm(fused):
    system = ji.Map(lambda n, x, p: jnp.array([0.3, 0.7]) * jnp.sin(3 * x[0] + x[1]), [0.1, 0.2])
    assert ji.lyapunov_spectrum(system).engine == fused


def test_missing_tools_leave_the_portable_engine(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert ji.lyapunov_spectrum(ji.systems.henon()).engine == "portable"
    for name, lack in [("native", "compiler"), ("cuda", "NVIDIA GPU|CuPy")]:
        with pytest.raises(ValueError, match=lack):
            ji.lyapunov_spectrum(ji.systems.henon(), engine=name)


@pytest.mark.parametrize(
    ("old", "new", "report"),
    [("(1.9)", "(1.9001)", "other numbers"), ("struct Hot", "struct ?", "error")],
)
def test_a_bad_kernel_is_reported_and_never_answers(old, new, report, fused, untried, monkeypatch):
    spoil(monkeypatch, fused, old, new)
    system = tent()
    with pytest.raises(RuntimeError, match=f"(?s)the {fused} engine cannot run.*{report}"):
        ji.lyapunov_spectrum(system, engine=fused)
    with pytest.warns(RuntimeWarning, match=f"(?s)kernel failed.*{report}"):
        spectrum = ji.lyapunov_spectrum(system)
    assert spectrum.engine == ji.lyapunov_spectrum(system).engine == fallback(fused)
    assert spectrum.exponents == pytest.approx([np.log(1.9)])


def test_a_bad_kernel_of_a_flow_is_caught_in_float32(fused, untried, monkeypatch):
    def field(t, x, p):
        return jnp.array([10 * (x[1] - x[0]), x[0] * (28.25 - x[2]) - x[1], x[0] * x[1] - 3 * x[2]])

    spoil(monkeypatch, fused, "28.25", "31.0")
    with pytest.warns(RuntimeWarning, match="other numbers"):
        spectrum = ji.lyapunov_spectrum(ji.Flow(field, [1.0, 1, 1]), dtype=np.float32, time=20)
    assert spectrum.engine == fallback(fused)


def test_a_launch_that_fails_later_is_survived(fused, untried, monkeypatch):
    def fail(*_):
        raise engines.KernelError("launch failure")

    system = tent()
    assert ji.lyapunov_spectrum(system).engine == fused
    monkeypatch.setattr(engines.ENGINES[fused], "run", fail)
    with pytest.raises(RuntimeError, match="launch failure"):
        ji.lyapunov_spectrum(system, engine=fused)
    with pytest.warns(RuntimeWarning, match="launch failure"):
        spectrum = ji.lyapunov_spectrum(system)
    assert spectrum.engine == fallback(fused) and spectrum.exponents == pytest.approx([np.log(1.9)])


def test_short_launches_change_nothing_and_report_progress(fused, monkeypatch):
    options = {"over": {"a": np.linspace(1, 1.4, 70)}, "time": 2e4, "rounds": 1}
    whole = ji.lyapunov_spectrum(ji.systems.henon(), **options)
    reports = []
    monkeypatch.setattr(MODULES[fused], "FIRST_LAUNCH", 1)
    monkeypatch.setattr(threads, "LAUNCH", 0)
    monkeypatch.setattr(Progress, "advance", lambda self, done, more: reports.append(done))
    split = ji.lyapunov_spectrum(ji.systems.henon(), **options)
    assert np.array_equal(split.exponents, whole.exponents)
    assert sum(reports) == pytest.approx(70)
    assert np.count_nonzero(reports) > 1


def test_an_interrupt_ends_an_endless_run(fused, monkeypatch):
    def advance(self, done, more):
        calls.append(done)
        if len(calls) > 5:
            raise KeyboardInterrupt

    calls = []
    monkeypatch.setattr(Progress, "advance", advance)
    with pytest.raises(KeyboardInterrupt):
        ji.lyapunov_spectrum(ji.systems.henon(), time=1e15)


def test_an_error_in_one_thread_stops_the_others():
    both, stopped = threading.Barrier(2), threading.Event()

    def work(job):
        both.wait()
        if job:
            raise ZeroDivisionError
        try:
            for _ in threads.launches(1):
                time.sleep(0.001)
        finally:
            stopped.set()

    with pytest.raises(ZeroDivisionError):
        threads.in_threads(work, [0, 1], 2)
    assert stopped.wait(60)


def test_users_names_stay_out_of_the_source(capture):
    def my_own_field(t, x, p):
        return p["*/ my_rate"] * x

    system = ji.Flow(my_own_field, [1.0], {"*/ my_rate": -1.0}, names=["my_variable"])
    with working_precision(None):
        assert "my_" not in kernel_source(capture(system).program).text


def test_a_large_ensemble_agrees_with_exact_values(fused):
    r = np.linspace(1.2, 1.9, 70_001)
    spectra = ji.lyapunov_spectrum(ji.systems.logistic(), over={"r": r}, time=256, engine=fused)
    assert spectra.engine == fused
    assert spectra.exponents[:, 0] == pytest.approx(np.log(2 - r))
    assert np.all(spectra.regime == "fixed point")


def bystander(units, start):
    """Rössler's flow in these units, beside a variable that relaxes to Avogadro's number."""

    def field(t, x, p):
        (u, v, w), rest = x[:3] / p["units"], 6e23 - x[3]
        rates = jnp.array([-v - w, u + 0.2 * v, 0.2 + w * (u - 5.7)])
        return jnp.append(p["units"] * rates, rest)

    return ji.Flow(field, [*units, start], {"units": np.array(units)})


def test_a_trial_judges_each_variable_in_its_own_scale(fused, capture, monkeypatch):
    starts = [((1.0, 1, 1), 0), ((1e-9, 1e9, 1), 0), ((1e-9, 1e9, 1), 6e23)]
    runs = [capture(bystander(*start), ji.simulate, time=1, dt=1) for start in starts]
    with working_precision(None):
        for trial in [*runs, capture(bystander(*starts[0]))]:
            trials.compare(engines.ENGINES[fused], trial)
        spoil(monkeypatch, fused, "(5.7)", "(5.8)")
        with pytest.raises(engines.KernelError, match="other numbers"):
            trials.compare(engines.ENGINES[fused], runs[-1])


def test_a_start_that_rounding_decides_is_no_evidence_against_a_kernel(fused, capture, monkeypatch):
    def pendulum(t, x, p):
        return jnp.array([p["unit"] * x[1], 0.4375 - x[1] - jnp.sin(x[0] / p["unit"])])

    # A trial puts the angle near 0.5, which in the small unit is some 1e12 turns.
    usual, small = (capture(ji.Flow(pendulum, [0.0, 0], {"unit": unit})) for unit in (1.0, 1e-13))
    with working_precision(None):
        trials.compare(engines.ENGINES[fused], small)
        spoil(monkeypatch, fused, "(0.4375)", "(0.4385)")
        with pytest.raises(engines.KernelError, match="other numbers"):
            trials.compare(engines.ENGINES[fused], usual)


def test_a_fault_in_the_translation_leaves_the_portable_engine(monkeypatch):
    monkeypatch.setitem(MOVES, "concatenate", lambda *_, **__: 1 / 0)
    with pytest.warns(RuntimeWarning, match="no fused kernel.*ZeroDivisionError"):
        run = ji.simulate(ji.Map(lambda n, x, p: jnp.append(x[1:], 0.8125), [1.0, 2]), 1)
    assert run.x[1].tolist() == [2, 0.8125]
