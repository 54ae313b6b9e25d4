"""Stores: resuming after kills and failures, and refusing what is not theirs."""

import json
import multiprocessing
import os
import shutil
import signal
import time
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
import xarray
import zarr

import jaxinfer as ji
from jaxinfer.sweeps import identity
from jaxinfer.sweeps.task import Task

AXES = {"a": np.linspace(0.2, 1.5, 64), "b": np.linspace(0, 0.4, 16)}


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def sweep(**options):
    return ji.sweep(ji.systems.henon(), AXES, **options)


@pytest.fixture(scope="module")
def expected():
    return sweep()


def test_a_store_gives_the_same_result_and_runs_nothing_twice(tmp_path, expected, monkeypatch):
    xarray.testing.assert_identical(sweep(store=tmp_path), expected)
    monkeypatch.delattr(Task, "run")
    xarray.testing.assert_identical(sweep(store=tmp_path), expected)
    xarray.testing.assert_identical(ji.sweeps.load(tmp_path), expected)


def test_a_store_of_the_first_format_opens():
    found = ji.sweeps.load(Path(__file__).parent / "format-1.zarr")
    assert found.regime.values.tolist() == ["fixed point", "periodic", "chaotic", "undecided"]
    assert found.status.values.tolist() == ["ok", "ok", "ok", "diverged"]
    assert found.exponents[:2, 0].values == pytest.approx(np.log([0.5, 0.4]))
    assert found.r.values.tolist() == [2.5, 3.2, 4, 5]
    assert found["peak"][0] == pytest.approx(0.6)


def replay(store, chunks, writing):
    """A sweep whose chunks are looked up, so that a kill mostly finds it writing."""

    def run(self, first, points):
        writing.set()
        return chunks[first]

    Task.run, Task.chunk_size = run, lambda *_: 4
    identity.identify = lambda *_: chunks["identity"]
    sweep(store=store)


def test_twenty_kills_lose_and_spoil_nothing(tmp_path, expected, monkeypatch):
    sweep(store=tmp_path / "whole")
    whole = zarr.open_group(tmp_path / "whole", mode="r")
    columns = {name: array[:] for name, array in whole.arrays()}
    chunks = {i: {n: a[i : i + 4] for n, a in columns.items()} for i in range(0, 1024, 4)}
    chunks["identity"] = whole.attrs["jaxinfer_sweep"]
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]), prepend=os.pathsep)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    store, finished = tmp_path / "killed", [0]
    for delay in np.random.default_rng(0).uniform(0, 0.08, 20):
        writing = context.Event()
        process = context.Process(target=replay, args=(store, chunks, writing))
        process.start()
        assert writing.wait(120)
        time.sleep(delay)
        os.kill(process.pid, signal.SIGKILL)
        process.join()
        assert process.exitcode == -signal.SIGKILL
        finished.append((zarr.open_array(store / "status", mode="r")[:] >= 0).sum())
    assert finished == sorted(finished)
    assert 0 < finished[-1] < 1024
    xarray.testing.assert_identical(sweep(store=store), expected)


def test_a_second_sweep_is_kept_out(tmp_path, expected, monkeypatch):
    def run(self, first, points):
        with pytest.raises(OSError, match="another sweep is writing"):
            sweep(store=tmp_path)
        return original(self, first, points)

    original = Task.run
    monkeypatch.setattr(Task, "run", run)
    xarray.testing.assert_identical(sweep(store=tmp_path), expected)


def test_a_failed_write_keeps_the_finished_chunks(tmp_path, expected, monkeypatch):
    def write(array, index, values):
        if len(written) == 2 and array.basename == "period":
            raise OSError(28, "No space left on device")
        written.extend([index] * (array.basename == "status"))
        original(array, index, values)

    written, original = [], zarr.Array.__setitem__
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space.*chunks are kept"):
        patch.setattr(zarr.Array, "__setitem__", write)
        sweep(store=tmp_path)
    assert (ji.sweeps.load(tmp_path).status == "pending").mean() == 0.5
    xarray.testing.assert_identical(sweep(store=tmp_path), expected)


def halving(n, x, p):
    return p["a"] * x / 2


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    store = tmp_path_factory.mktemp("small")
    ji.sweep(ji.Map(halving, [1.0], {"a": 1.0}), {"a": [0.5, 1]}, store=store)
    return store


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"field": lambda n, x, p: p["a"] * x / 2.0001}, "other equations"),
        ({"field": lambda n, x, p: jnp.where(x > 1e9, x, p["a"] * x / 2)}, "other equations"),
        ({"x0": [2.0]}, "other values"),
        ({"samples": {"a": [0.5, 1.1]}}, "other samples"),
        ({"time": 500}, "time=None, not 500"),
        ({"key": 1}, "key=0, not 1"),
        ({"statistics": {"last": lambda orbit: orbit.x[-1, 0]}}, "statistics"),
    ],
)
def test_another_sweep_is_refused(change, message, small):
    options = {"field": halving, "x0": [1.0], "samples": {"a": [0.5, 1]}} | change
    system, before = ji.Map(options.pop("field"), options.pop("x0"), {"a": 1.0}), contents(small)
    with pytest.raises(ValueError, match=message):
        ji.sweep(system, store=small, **options)
    assert contents(small) == before


def edited(store, folder, **entries):
    shutil.copytree(store, folder, dirs_exist_ok=True)
    header = json.loads((folder / "zarr.json").read_text())
    header["attributes"]["jaxinfer_sweep"] |= entries
    (folder / "zarr.json").write_text(json.dumps(header))
    return folder


def test_equations_are_compared_across_versions_of_jax(small, tmp_path):
    options = {"samples": {"a": [0.5, 1]}, "store": edited(small, tmp_path, jax="0.1", text="")}
    assert np.all(ji.sweep(ji.Map(halving, [1.0], {"a": 1.0}), **options).status == "ok")
    with pytest.raises(ValueError, match="other equations"):
        ji.sweep(ji.Map(lambda n, x, p: x / 2, [1.0], {"a": 1.0}), **options)


def test_a_newer_or_damaged_store_is_named(small, tmp_path):
    with pytest.raises(ValueError, match="has format 99"):
        ji.sweeps.load(edited(small, tmp_path, format=99))
    chunk = edited(small, tmp_path) / "exponents" / "c" / "0" / "0"
    chunk.write_bytes(chunk.read_bytes()[:9])
    with pytest.raises(ValueError, match="damaged in its array 'exponents'"):
        ji.sweeps.load(tmp_path)


@pytest.mark.parametrize("target", [".", "notes.txt", "other.zarr"])
def test_what_is_no_store_is_left_alone(target, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    zarr.create_group(tmp_path / "other.zarr")
    before = contents(tmp_path)
    with pytest.raises(ValueError, match="not the store of a sweep"):
        sweep(store=tmp_path / target)
    assert contents(tmp_path) == before
