"""Stores: resuming after kills, damage and failures, and refusing what is not theirs."""

import errno
import fcntl
import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import filelock
import jax.numpy as jnp
import numpy as np
import pytest
import xarray
import zarr

import jaxinfer as ji
from benchmarks.stores import DAMAGES, damage, first_format, pending, sweep, trials
from jaxinfer.sweeps.store import Store
from jaxinfer.sweeps.task import Task

HERE = Path(__file__).parent
CHUNKS = np.arange(960) // 256  # Of each member of `sweep`.
HEX = "0123456789abcdef" * 2


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def expected():
    return sweep()


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    sweep(store=(path := tmp_path_factory.mktemp("whole")))
    return path


@pytest.fixture
def store(whole, tmp_path):
    return shutil.copytree(whole, tmp_path / "store")


@pytest.fixture
def old(whole, tmp_path):
    return first_format(whole, tmp_path / "old")


@pytest.fixture
def computed(monkeypatch, expected, whole):
    """The numbers of the chunks that run. Only their members may get a longer look."""
    numbers, run = [], Task.run

    def counted(task, first, points):
        if np.ndim(first):
            assert np.isin((first + np.arange(len(first))) // 256, numbers).all()
        else:
            numbers.append(first // 256)
        return run(task, first, points)

    monkeypatch.setattr(Task, "run", counted)
    return numbers


def test_a_store_gives_the_same_result_and_runs_nothing_twice(tmp_path, expected, monkeypatch):
    xarray.testing.assert_identical(sweep(store=tmp_path), expected)
    monkeypatch.delattr(Task, "run")
    xarray.testing.assert_identical(sweep(store=tmp_path), expected)
    xarray.testing.assert_identical(ji.sweeps.load(tmp_path), expected)


@pytest.mark.parametrize("name", ["format-1.zarr", "format-2.zarr"])
def test_a_store_of_each_format_opens(name):
    before, found = contents(HERE / name), ji.sweeps.load(HERE / name)
    assert contents(HERE / name) == before
    assert found.regime.values.tolist() == ["fixed point", "periodic", "chaotic", "undecided"]
    assert found.status.values.tolist() == ["ok", "ok", "ok", "diverged"]
    assert found.exponents[:2, 0].values == pytest.approx(np.log([0.5, 0.4]))
    assert found.r.values.tolist() == [2.5, 3.2, 4, 5]
    assert found["peak"][0] == pytest.approx(0.6)


@pytest.mark.parametrize("name", ["format-1.zarr", "format-2.zarr"])
def test_a_store_of_each_format_resumes(name, tmp_path):
    path = shutil.copytree(HERE / name, tmp_path / name)
    options = {"statistics": {"peak": lambda orbit: orbit.x.max()}, "store": path}
    found = ji.sweep(ji.systems.logistic(), {"r": [2.5, 3.2, 4, 5]}, **options)
    xarray.testing.assert_identical(found, ji.sweeps.load(HERE / name))
    assert Store(path).header["format"] == 2


@pytest.mark.parametrize("kind", DAMAGES)
@pytest.mark.parametrize("file", ["exponents/c/1/0", "period/c/1", "status/c/3", "checksum/c/3"])
def test_a_damaged_chunk_is_pending_and_computed_again(kind, file, store, expected, computed):
    before, chunk = contents(store), store / file
    if kind == "flip":  # In a value, as a few bits of a Zstandard frame mean nothing.
        array = zarr.open_array(store / file.split("/")[0])
        values = array[:]
        values[array.chunks[0] * int(file.split("/")[2]) :][:1].view("u1").flat[0] ^= 1
        array[:] = values
    else:
        damage(chunk, kind, np.random.default_rng(0))
    changed = [f for f in before if not f.exists() or f.read_bytes() != before[f]]
    numbers = sorted({int(f.relative_to(store).parts[2]) for f in changed})
    assert len(numbers) == 1 + (kind == "swap")
    assert np.array_equal(pending(store, expected), np.isin(CHUNKS, numbers))
    xarray.testing.assert_identical(sweep(store=store), expected)
    assert sorted(computed) == numbers
    assert contents(store) == before


def test_no_flipped_bit_of_a_chunk_changes_a_number(tmp_path):
    path = shutil.copytree(HERE / "format-2.zarr", tmp_path / "store")
    store, file = Store(path), path / "exponents/c/0/0"
    right, data = store.read()["exponents"], int.from_bytes(file.read_bytes(), "little")
    for bit in range(8 * (size := file.stat().st_size)):
        file.write_bytes((data ^ 1 << bit).to_bytes(size, "little"))
        found = store.read()
        assert np.all(found["status"] == -1) or found["exponents"].tobytes() == right.tobytes()


def test_whole_chunks_from_another_place_or_sweep_are_computed_again(store, expected, tmp_path):
    sweep(store=tmp_path / "other", key=1)
    for name in [*Store(store).arrays, "checksum"]:
        for source, number in [
            (store / name / "c/0", "1"),
            (tmp_path / "other" / name / "c/2", "2"),
        ]:
            inner = "0" * source.is_dir()
            shutil.copy(source / inner, store / name / "c" / number / inner)
    assert np.array_equal(pending(store, expected), np.isin(CHUNKS, [1, 2]))
    xarray.testing.assert_identical(sweep(store=store), expected)


@pytest.mark.parametrize("name", ["exponents", "status", "checksum"])
def test_a_lost_array_is_computed_again(name, store, expected):
    shutil.rmtree(store / name)
    assert pending(store, expected).all()
    xarray.testing.assert_identical(sweep(store=store), expected)


@pytest.mark.parametrize(
    ("node", "right", "wrong"),
    [
        (".", "0.2,", "0.3,"),
        (".", '"format": 2', '"format": 3'),
        (".", '"format": 2', '"format": 1'),
        (".", "{", ""),
        ("checksum", "0.2,", "0.3,"),
        ("exponents", "little", "big"),
        ("status", "256", "257"),
    ],
)
def test_damaged_metadata_heal(node, right, wrong, store, expected, computed):
    before, file = contents(store), store / node / "zarr.json"
    file.write_text(file.read_text().replace(right, wrong, 1))
    assert contents(store) != before
    xarray.testing.assert_identical(ji.sweeps.load(store), expected)
    xarray.testing.assert_identical(sweep(store=store), expected)
    assert contents(store) == before
    assert not computed


def test_metadata_past_healing_are_named(store, old):
    for file in [store / "zarr.json", store / "checksum/zarr.json", old / "state/zarr.json"]:
        file.write_text(file.read_text().replace("256", "257"))
    for path in (store, old):
        before = contents(path)
        for call in (ji.sweeps.load, sweep):
            with pytest.raises(ValueError, match="has damaged metadata"):
                call(store=path)
        assert contents(path) == before


@pytest.mark.parametrize("kind", ["delete", "cut", "empty"])
@pytest.mark.parametrize("file", ["exponents/c/1/0", "regime/c/1", "period/c/1", "dimension/c/1"])
def test_the_first_format_heals(kind, file, old, expected, computed):
    damage(old / file, kind, np.random.default_rng(0))
    if kind != "delete" or file.startswith(("exponents", "regime")):  # The others can be all NaN.
        assert np.array_equal(pending(old, expected), CHUNKS == 1)
    xarray.testing.assert_identical(sweep(store=old), expected)
    assert computed == [1]


def test_a_chunk_that_the_first_format_left_out_is_no_damage(tmp_path, monkeypatch):
    call = ji.systems.logistic(), {"r": np.repeat([4.0, 5.0], 256)}  # No period; no exponent.
    expected = ji.sweep(*call, store=tmp_path / "new")
    path = first_format(tmp_path / "new", tmp_path / "old")
    assert not any((path / file).exists() for file in ["period/c/0", "exponents/c/1/0"])
    monkeypatch.delattr(Task, "run")
    xarray.testing.assert_identical(ji.sweeps.load(path), expected)
    xarray.testing.assert_identical(ji.sweep(*call, store=path), expected)


def test_a_migration_can_stop_at_any_flush(whole, tmp_path, expected, computed, monkeypatch):
    def fsync(descriptor):
        copies.append(shutil.copytree(path, tmp_path / str(len(copies))))

    copies, path = [], first_format(whole, tmp_path / "old")
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        sweep(store=path)
    assert {Store(copy).header["format"] for copy in copies} == {1, 2}
    for copy in {str(sorted(contents(c).values())): c for c in copies}.values():
        xarray.testing.assert_identical(ji.sweeps.load(copy), expected)
        xarray.testing.assert_identical(sweep(store=copy), expected)
    assert not computed


def test_a_chunk_is_flushed_before_it_counts(store, monkeypatch):
    def fsync(descriptor):
        flushed[(store / "checksum/c/1").exists()].add(os.fstat(descriptor).st_ino)

    flushed = {False: set(), True: set()}
    (store / "checksum/c/1").unlink()
    monkeypatch.setattr(os, "fsync", fsync)
    sweep(store=store)
    for file in [*store.glob("*/c/1"), *store.glob("*/c/1/0")]:
        last = file.parents[1].name == "checksum"
        assert {file.stat().st_ino, file.parent.stat().st_ino} <= flushed[last]


def test_kills_and_damages_lose_and_spoil_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(HERE.parents[1]), prepend=os.pathsep)
    assert trials(tmp_path, 12)["identical"] == 12


def test_only_our_own_leftovers_are_cleared(store, tmp_path):
    ours = [f"store/zarr.{HEX}.partial", f"store/state/c/0/0.{HEX}.partial"]
    ours += [f".store.{HEX}/zarr.json", f".store.{HEX}/state/zarr.{HEX}.partial"]
    others = ["store/notes.partial", f"store/nested/0.{HEX}.partial", ".store.backup/zarr.json"]
    others += [f".other.{HEX}/zarr.json", f".store.{'a' * 32}/notes.txt", f".store.{'b' * 32}"]
    others += [live := f".store.{'c' * 32}/status/lock"]
    for name in ours + others:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    with filelock.FileLock(tmp_path / live):
        sweep(store=store)
        assert [name for name in ours + others if (tmp_path / name).exists()] == others
    assert not (tmp_path / f".store.{HEX}").exists()


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_flock_is_named(code, store, expected, tmp_path, monkeypatch):
    def flock(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", flock)
    before = contents(tmp_path)
    for path in (store, tmp_path / "new"):
        with pytest.raises(OSError, match="has no flock.*use a local disk"):
            sweep(store=path)
    assert contents(tmp_path) == before
    assert list(tmp_path.iterdir()) == [store]
    xarray.testing.assert_identical(ji.sweeps.load(store), expected)


def test_a_second_sweep_is_kept_out(tmp_path, expected, monkeypatch):
    def run(self, first, points):
        with pytest.raises(OSError, match="another sweep is writing"):
            sweep(store=tmp_path)
        return original(self, first, points)

    original = Task.run
    monkeypatch.setattr(Task, "run", run)
    xarray.testing.assert_identical(sweep(store=tmp_path), expected)


def test_a_failed_write_keeps_the_finished_chunks(tmp_path, expected, monkeypatch):
    def put(self, array, number, values):
        if len(written) == 2 and array.basename == "period":
            raise OSError(28, "No space left on device")
        written.extend([number] * (array.basename == "status"))
        original(self, array, number, values)

    written, original = [], Store._put
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space.*chunks are kept"):
        patch.setattr(Store, "_put", put)
        sweep(store=tmp_path)
    assert np.array_equal(pending(tmp_path, expected), ~np.isin(CHUNKS, written))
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


def test_equations_are_compared_across_versions_of_jax(small, tmp_path):
    Store(tmp_path, Store(small).header | {"jax": "0.1", "text": ""}).repair()
    options = {"samples": {"a": [0.5, 1]}, "store": tmp_path}
    assert np.all(ji.sweep(ji.Map(halving, [1.0], {"a": 1.0}), **options).status == "ok")
    with pytest.raises(ValueError, match="other equations"):
        ji.sweep(ji.Map(lambda n, x, p: x / 2, [1.0], {"a": 1.0}), **options)


def test_a_newer_store_is_named(store):
    group = json.loads((store / "zarr.json").read_text())
    group["attributes"]["jaxinfer_sweep"] |= {"format": 99, "checksum": "of another kind"}
    (store / "zarr.json").write_text(json.dumps(group))
    with pytest.raises(ValueError, match="has format 99"):
        sweep(store=store)


@pytest.mark.parametrize("target", [".", "notes.txt", "other.zarr"])
def test_what_is_no_store_is_left_alone(target, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    zarr.create_group(tmp_path / "other.zarr")
    before = contents(tmp_path)
    with pytest.raises(ValueError, match="not the store of a sweep"):
        sweep(store=tmp_path / target)
    assert contents(tmp_path) == before


def test_the_version_is_stated_once_and_needs_no_import():
    code = "import sys, jaxinfer; print(jaxinfer.__version__, 'jax' in sys.modules)"
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=HERE.parents[1], text=True)
    assert printed.split() == [ji.__version__, "False"]
    project = tomllib.loads((HERE.parents[1] / "pyproject.toml").read_text())
    assert project["tool"]["setuptools"]["dynamic"]["version"] == {"attr": "jaxinfer.__version__"}
