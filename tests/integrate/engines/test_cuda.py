"""The CUDA engine's own code, on a GPU or through a stand-in for CuPy at an H100's width."""

import builtins

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxinfer as ji
from jaxinfer.integrate import engines, threads
from jaxinfer.integrate.engines import cuda
from tests.integrate.engines import cupy_stand_in
from tests.lyapunov.cases import assert_within_errors, hopf

LORENZ = [0.9056, 0, -14.5723]


def test_an_ensemble_wider_than_the_card(gpu):
    r = np.linspace(1.2, 1.9, 70_001)
    spectra = ji.lyapunov_spectrum(ji.systems.logistic(), over={"r": r}, time=256, engine=gpu)
    assert spectra.engine == "cuda" and isinstance(spectra.exponents, np.ndarray)
    assert spectra.exponents[:, 0] == pytest.approx(np.log(2 - r))
    assert np.all(spectra.regime == "fixed point")


def test_many_lorenz_members_in_several_parts(gpu, monkeypatch):
    monkeypatch.setattr(cuda, "_MOST_BYTES", 1 << 24)
    beta = np.linspace(2.6, 2.7, 17_500)
    options = {"over": {"beta": beta}, "time": 10, "rounds": 1, "engine": gpu}
    spectra = ji.lyapunov_spectrum(ji.systems.lorenz(x0=[-5, -7, 20]), **options)
    ok = spectra.status == "ok"
    assert np.all(ok | (spectra.status == "unsettled")) and ok[:100].any() and ok[-100:].any()
    assert spectra.exponents[ok].sum(1) == pytest.approx(-11 - beta[ok], rel=1e-3)


def test_one_member_is_split_among_many_threads(gpu, fused):
    cupy_stand_in.launched.clear()
    spectrum = ji.lyapunov_spectrum(ji.systems.lorenz(), time=2e4, engine=gpu)
    assert_within_errors(spectrum, LORENZ)
    assert fused == "cuda" or max(cupy_stand_in.launched) > 256


def test_inside_jit_and_vmap(gpu):
    def exponent(r):
        spectrum = ji.lyapunov_spectrum(ji.systems.logistic(r=r), time=256, engine=gpu)
        return spectrum.exponents[0]

    r = jnp.array([1.5, 2.5])
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(exponent)))(r)
    np.testing.assert_allclose([values, slopes], [[np.log(0.5)] * 2, [-2, 2]], rtol=1e-3)


def test_paths_and_events(gpu):
    rate = np.linspace(0.5, 2, 100)
    system = ji.Flow(lambda t, x, p: -p["rate"] * x, [1.0], {"rate": 1.0})
    run = ji.simulate(system, 2, 0.1, over={"rate": rate}, engine=gpu)
    np.testing.assert_allclose(run.x[..., 0], np.exp(-np.outer(rate, run.t)), rtol=1e-7)
    section = ji.poincare(hopf(4.0, 3.0), lambda x: x[1] - 1, points=5, time=50, engine=gpu)
    assert section.x == pytest.approx(np.tile([3**0.5, 1], (5, 1)), abs=1e-5)


@pytest.fixture
def by_default(gpu, monkeypatch):
    """The engine is chosen as beside a GPU, where fewer than 100 lanes are the CPU's."""
    monkeypatch.setattr(engines, "default_device", cuda.default_device)
    monkeypatch.setattr(cuda, "LANES_PER_CORE", 100)
    monkeypatch.setattr(cuda, "cores", lambda: 1)


def test_few_members_stay_on_the_processor(by_default, monkeypatch):
    def engine(members):
        over = {"r": np.linspace(1.2, 1.9, members)}
        return ji.lyapunov_spectrum(ji.systems.logistic(), over=over, time=256).engine

    assert (engine(99), engine(100)) == ("native", "cuda")
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert engine(99) == "cuda"


def test_what_a_gpu_would_compile_for_minutes_runs_on_the_processor(by_default):
    def field(t, x, p):
        return -p["rate"] * x * jnp.mean(jnp.cos(x * np.arange(1.0, 101, dtype=x.dtype)))

    system, rate = ji.Flow(field, [1e-6], {"rate": 1.0}), np.linspace(1, 2, 100)
    found = ji.lyapunov_spectrum(system, over={"rate": rate})
    assert found.engine == "native" and found.exponents[:, 0] == pytest.approx(-rate)
    with pytest.raises(ValueError, match="calls more than 400 functions"):
        ji.lyapunov_spectrum(system, engine="cuda")


def test_the_processor_finishes_the_slowest_lanes(by_default, monkeypatch):
    def relieve(run, arrays, going):
        relieved.append(going.tolist())
        usual(run, arrays, going)

    relieved, usual, omega = [], cuda._relieve, np.linspace(1, 2, 300)
    omega[[7, 200]] = 60, 90
    monkeypatch.setattr(cuda, "_relieve", relieve)
    turn = ji.Flow(lambda t, x, p: p["w"] * jnp.array([-x[1], x[0]]), [1.0, 0], {"w": 1.0})
    run = ji.simulate(turn, 10, 1, over={"w": omega})
    np.testing.assert_allclose(run.x[..., 0], np.cos(np.outer(omega, run.t)), atol=1e-5)
    assert {7, 200} <= set(relieved[0]) and len(relieved[0]) < 100


def test_the_pace_of_launches_changes_no_digit(by_default, monkeypatch):
    options = {"over": {"rho": np.linspace(20, 200, 150)}, "time": 30, "rounds": 1}
    first = ji.lyapunov_spectrum(ji.systems.lorenz(), **options)
    monkeypatch.setattr(cuda, "FIRST_LAUNCH", 1)
    monkeypatch.setattr(threads, "LAUNCH", 0)
    again = ji.lyapunov_spectrum(ji.systems.lorenz(), **options)
    assert first.engine == "cuda" and np.array_equal(first.exponents, again.exponents)
    ok = first.status == "ok"
    assert ok.mean() > 0.5 and first.exponents[ok].sum(1) == pytest.approx(-41 / 3, rel=1e-3)


def test_a_cupy_that_cannot_make_its_cache_leaves_the_portable_engine(gpu, monkeypatch):
    def without_home(name, *arguments, **options):
        if name == "cupy":
            raise PermissionError(13, "Permission denied", "/home/.cupy")
        return usual(name, *arguments, **options)

    usual = builtins.__import__
    monkeypatch.setattr(builtins, "__import__", without_home)
    monkeypatch.setattr(engines, "_objections", {})
    monkeypatch.setitem(engines.ENGINES, "native", engines.ENGINES[gpu])  # As the default.
    with pytest.warns(RuntimeWarning, match="CUPY_CACHE_DIR"):
        assert ji.lyapunov_spectrum(ji.systems.logistic()).engine == "portable"
    with pytest.raises(RuntimeError, match="Permission denied"):
        ji.lyapunov_spectrum(ji.systems.logistic(), engine=gpu)


def test_a_cupy_that_fails_to_import_shows_why(by_default, monkeypatch):
    def without_library(name, *arguments, **options):
        if name == "cupy":
            raise ImportError("libnvrtc.so.12: cannot open shared object file")
        return usual(name, *arguments, **options)

    usual, over = builtins.__import__, {"r": np.full(200, 2.5)}
    monkeypatch.setattr(builtins, "__import__", without_library)
    monkeypatch.setattr(engines, "_objections", {})
    with pytest.warns(RuntimeWarning, match="libnvrtc.so.12"):
        assert ji.lyapunov_spectrum(ji.systems.logistic(), over=over).engine == "native"
