"""The CUDA engine's own code, on a GPU or through a stand-in for CuPy at an H100's width."""

import builtins
import dataclasses
import gc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray

import jaxinfer as ji
from jaxinfer.integrate import driver, engines, threads
from jaxinfer.integrate.engines import cuda, memory
from jaxinfer.sweeps import task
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
    monkeypatch.setattr(memory, "MOST_BYTES", 1 << 19)  # Room for under a thousand members.
    beta = np.linspace(2.6, 2.7, 1750)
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


TURN = ji.Flow(lambda t, x, p: p["w"] * jnp.array([-x[1], x[0]]), [1.0, 0], {"w": 1.0})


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
        relieved.append(len(going))
        usual(run, arrays, going)

    relieved, usual, omega = [], cuda._relieve, np.linspace(1, 2, 300)
    omega[[7, 200]] = 60, 90
    monkeypatch.setattr(cuda, "_relieve", relieve)
    run = ji.simulate(TURN, 10, 1, over={"w": omega})
    np.testing.assert_allclose(run.x[..., 0], np.cos(np.outer(omega, run.t)), atol=1e-5)
    assert 2 <= relieved[0] < 100


@pytest.mark.parametrize("sharded", [False, True])
def test_inside_jit_paths_stay_on_the_card(sharded, by_default, monkeypatch):
    def paths(omega):
        return jax.vmap(lambda w: ji.simulate(TURN.replace(w=w), 10, 1).x[:, 0])(omega)

    if sharded:
        mesh = jax.make_mesh((1,), ("shard",), axis_types=(jax.sharding.AxisType.Auto,))
        paths = jax.shard_map(paths, mesh=mesh, in_specs=jax.P("shard"), out_specs=jax.P("shard"))
    omega = np.linspace(1, 2, 300, dtype=np.float32)
    omega[[7, 200]] = 40, 60  # The cores finish these.
    monkeypatch.setattr(driver.Work, "_on_host", None)
    monkeypatch.setattr(engines, "_borrowing", {})
    with jax.checking_leaks():
        found = jax.jit(paths)(omega)
    np.testing.assert_allclose(found, np.cos(np.outer(omega, np.arange(11))), atol=3e-3)


@pytest.mark.parametrize("fault", ["copies", "raises"])
def test_inside_jit_a_kernel_that_misses_the_buffers_is_noticed(fault, gpu, monkeypatch):
    def faulty(work, *arguments, **options):
        return usual(lambda *_: None if fault == "copies" else 1 / 0, *arguments, **options)

    usual, omega = cuda.buffer_callback, np.linspace(1, 2, 3, dtype=np.float32)
    monkeypatch.setattr(cuda, "buffer_callback", faulty)
    monkeypatch.setattr(engines, "_borrowing", {})
    with pytest.warns(RuntimeWarning, match="pass through the host"):
        found = jax.jit(lambda w: ji.simulate(TURN, 10, 1, over={"w": w}, engine=gpu).x)(omega)
    np.testing.assert_allclose(found[..., 0], np.cos(np.outer(omega, np.arange(11))), atol=3e-3)


def test_inside_jit_stiff_paths_get_a_second_try(gpu):
    system = ji.Flow(lambda t, x, p: p["rate"] * (jnp.cos(t) - x), [1.0], {"rate": 1.0})
    paths = jax.jit(lambda rate: ji.simulate(system, 3, 1, over={"rate": rate}, engine=gpu).x)
    t = np.arange(4)
    exact = (np.cos(t) + np.sin(t) + np.exp(-t)) / 2, np.cos(t)
    np.testing.assert_allclose(paths(jnp.array([1, 1e8]))[..., 0], exact, atol=1e-3)


def test_the_pace_of_launches_changes_no_digit(by_default, monkeypatch):
    options = {"over": {"rho": np.linspace(20, 200, 150)}, "time": 30, "rounds": 1}
    first = ji.lyapunov_spectrum(ji.systems.lorenz(), **options)
    monkeypatch.setattr(cuda, "FIRST_LAUNCH", 1)
    monkeypatch.setattr(threads, "LAUNCH", 0)
    again = ji.lyapunov_spectrum(ji.systems.lorenz(), **options)
    assert first.engine == "cuda" and np.array_equal(first.exponents, again.exponents)
    ok = first.status == "ok"
    assert ok.mean() > 0.5 and first.exponents[ok].sum(1) == pytest.approx(-41 / 3, rel=1e-3)


def test_only_unfinished_lanes_are_launched(gpu, monkeypatch):
    def build(*source):
        def launch(grid, block, arguments):
            lanes.append(int(arguments[7]))
            usual(*source)(grid, block, arguments)

        return launch

    lanes, usual, omega = [], cuda._build, np.linspace(1, 2, 1000)
    omega[::4], omega[[7, 201]] = 20, (200, 300)
    monkeypatch.setattr(cuda, "_build", build)
    run = ji.simulate(TURN, 10, 1, over={"w": omega}, engine=gpu)
    np.testing.assert_allclose(run.x[..., 0], np.cos(np.outer(omega, run.t)), atol=1e-4)
    assert 1000 in lanes and lanes[-1] == 2


CHAOS = {"r": np.linspace(3.5, 4, 300)}


def with_tangent(t, x, p):
    return ji.systems.lorenz().replace(rho=p["rho"]).rule(t, x) + 0.01 * jnp.tan(x / 1e3)


@pytest.mark.parametrize(
    ("system", "samples", "relieved"),
    [
        (ji.systems.logistic(), CHAOS, True),
        (ji.systems.lorenz(), {"rho": np.linspace(20, 200, 130)}, True),
        (ji.systems.duffing(), {"omega": np.linspace(1, 1.4, 130)}, True),
        # Each library has its own tangent, so the card has to finish these by itself.
        (
            ji.Flow(with_tangent, [1.0, 1, 1], {"rho": 28.0}),
            {"rho": np.linspace(28, 90, 130)},
            False,
        ),
    ],
    ids=["logistic", "lorenz", "duffing", "tan"],
)
def test_a_members_digits_do_not_depend_on_its_company(
    system, samples, relieved, by_default, monkeypatch
):
    def sweep(chunk):
        monkeypatch.setattr(task.Task, "chunk_size", lambda *_: chunk)
        return ji.sweep(system, samples, steps=2048, key=3)

    def finish(run, arrays):
        on_cores.append(run.program.observers)
        usual(run, arrays)

    on_cores, usual = [], engines.NATIVE.finish
    whole = sweep(512)  # Chunks of 64 are too small for the card.
    monkeypatch.setattr(engines.NATIVE, "finish", finish)
    xarray.testing.assert_identical(sweep(64), whole)
    assert bool(on_cores) == relieved and (whole.regime == "chaotic").any()


def test_a_card_that_rounds_otherwise_gets_no_help(by_default, monkeypatch):
    monkeypatch.setattr(cuda, "options", lambda exact: ("--std=c++17",))
    monkeypatch.setattr(cuda, "_build", cuda._build.__wrapped__)
    monkeypatch.setattr(engines, "_objections", {})
    monkeypatch.setattr(engines, "_agreement", {})
    options = {"over": {"rho": np.linspace(28, 90, 4)}, "steps": 256, "rounds": 1, "first": 0}
    assert ji.lyapunov_spectrum(ji.systems.lorenz(), **options).engine == "cuda"
    assert list(engines._agreement.values()) == [False]


def test_a_card_with_slow_float64_needs_more_members(by_default, monkeypatch):
    def engine(members, cores, **options):
        monkeypatch.setattr(cuda, "cores", lambda: cores)
        over = {"r": np.linspace(1.2, 1.9, members)}
        return ji.lyapunov_spectrum(ji.systems.logistic(), over=over, time=256, **options).engine

    card = {"MultiProcessorCount": 24, "SingleToDoublePrecisionPerfRatio": 64}
    monkeypatch.setattr(cuda, "_attributes", lambda index: card)
    assert (engine(400, 1), engine(2000, 1)) == ("native", "cuda")
    assert engine(8000, 4) == "native"
    assert engine(400, 4, dtype=np.float32) == "cuda"


def test_a_sweep_has_one_pool_and_gives_it_back(gpu, monkeypatch):
    class Pool(memory.Pool):
        def release(self):
            held = self._blocks.total_bytes()
            super().release()
            released.append((held > 0, self._blocks.total_bytes()))

    released = []
    gc.collect()  # The errors of earlier tests may hold arrays.
    monkeypatch.setattr(memory, "Pool", Pool)
    ji.sweep(ji.systems.logistic(), CHAOS, time=256, engine=gpu)
    assert released == [(True, 0)] * min(jax.local_device_count(), 2)


def test_a_full_card_takes_smaller_shares_and_is_tried_again(by_default, monkeypatch):
    def pack(run, source, xp):
        if xp is not np and run.lanes > room:
            raise MemoryError("Out of memory allocating 1,024 bytes")
        return usual(run, source, xp)

    def spectra(engine=None):
        options = {"over": CHAOS, "time": 256, "first": 0, "engine": engine}
        return ji.lyapunov_spectrum(ji.systems.logistic(), **options)

    usual, roomy, room = cuda.fused.pack, spectra("cuda"), 40
    monkeypatch.setattr(cuda.fused, "pack", pack)
    tight, room = spectra("cuda"), 0
    assert tight.engine == "cuda" and np.array_equal(tight.exponents, roomy.exponents)
    with pytest.raises(RuntimeError, match="Out of memory"):
        spectra("cuda")
    # By default, shares that have become small go to the cores.
    assert spectra().exponents[0] == pytest.approx(roomy.exponents[0])
    room = 300
    assert np.array_equal(spectra("cuda").exponents, roomy.exponents)


def test_a_share_fits_the_free_memory(gpu, fused, monkeypatch):
    if fused == "cuda":
        pytest.skip("only the stand-in's memory can be set")
    monkeypatch.setattr(cupy_stand_in.Device, "mem_info", (1 << 20, 8 << 30))
    monkeypatch.setattr(cuda, "CardFull", None)  # No share may need a second try.
    r = np.linspace(1.2, 1.9, 5000)
    spectra = ji.lyapunov_spectrum(ji.systems.logistic(), over={"r": r}, time=256, engine=gpu)
    assert spectra.exponents[:, 0] == pytest.approx(np.log(2 - r))


@pytest.mark.parametrize("tried", [False, True])
def test_a_failed_kernel_leaves_the_native_engine_at_once(tried, by_default, monkeypatch):
    def spectra():
        return ji.lyapunov_spectrum(ji.systems.logistic(), over={"r": np.full(200, 2.5)})

    def spoiled(*arguments):
        return dataclasses.replace(usual(*arguments), text="?")

    usual = cuda.kernel_source
    monkeypatch.setattr(engines, "_objections", {})
    assert not tried or spectra().engine == "cuda"
    monkeypatch.setattr(cuda, "kernel_source", spoiled)
    with pytest.warns(RuntimeWarning, match="cuda kernel failed"):
        found = spectra()
    assert found.engine == spectra().engine == "native"
    assert found.exponents[:, 0] == pytest.approx(np.log(0.5))


@pytest.mark.parametrize(
    ("error", "hint", "cause"),
    [
        (
            PermissionError(13, "Permission denied", "/home/.cupy"),
            "CUPY_CACHE_DIR",
            "Permission denied",
        ),
        (
            ImportError("libnvrtc.so.12: cannot open shared object file"),
            "libnvrtc.so.12",
            "libnvrtc",
        ),
    ],
    ids=["no cache", "no library"],
)
def test_a_cupy_that_fails_to_import_shows_why(error, hint, cause, by_default, monkeypatch):
    def failing(name, *arguments, **options):
        if name == "cupy":
            raise error
        return usual(name, *arguments, **options)

    usual, over = builtins.__import__, {"r": np.full(200, 2.5)}
    monkeypatch.setattr(builtins, "__import__", failing)
    monkeypatch.setattr(engines, "_objections", {})
    with pytest.warns(RuntimeWarning, match=hint):
        assert ji.lyapunov_spectrum(ji.systems.logistic(), over=over).engine == "native"
    with pytest.raises(RuntimeError, match=cause):
        ji.lyapunov_spectrum(ji.systems.logistic(), engine="cuda")
