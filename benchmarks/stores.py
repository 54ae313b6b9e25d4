"""Random kills and damages of a sweep's store, each followed by a resume.

    python -m benchmarks.stores [trials]

A trial starts from no store, a half-finished one of format 1, or a damaged one. A process that
writes to it is killed at a random moment, and the store is damaged in up to three more places. Then
`load` must show each member as it should be or as pending, and the sweep must give the result of an
undisturbed one and leave nothing behind. The killed process looks its chunks up, so that the kill
finds it at work on the disk; the resume computes them.
"""

import multiprocessing
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path
from time import perf_counter

import numpy as np
import xarray
import zarr

import jaxinfer as ji
from jaxinfer.sweeps.store import Store
from jaxinfer.sweeps.writing import writing

AXES = {"a": np.linspace(0.2, 1.5, 60), "b": np.linspace(0, 0.4, 16)}  # The last chunk is short.
DAMAGES = ["delete", "cut", "empty", "flip", "swap"]


def sweep(**options):
    return ji.sweep(ji.systems.henon(), AXES, **options)


def damage(file, kind, random):
    data = bytearray(file.read_bytes())
    if kind == "delete" or not data:
        return file.unlink()
    if kind == "flip":
        data[random.integers(len(data))] ^= 1 << random.integers(8)
    elif kind == "swap":  # With a chunk of the same array.
        array = next(folder for folder in file.parents if folder.name == "c")
        others = [f for f in sorted(array.rglob("*")) if f.is_file() and f != file] or [file]
        other = others[random.integers(len(others))]
        data, _ = other.read_bytes(), other.write_bytes(data)
    else:
        data = data[: random.integers(len(data)) if kind == "cut" else 0]
    file.write_bytes(data)


def first_format(whole, path, members=None):
    """The first members of the store `whole`, as format 1 held them."""
    store = Store(whole)
    header = {n: v for n, v in store.header.items() if n not in ("size", "chunk", "checksum")}
    header |= {"format": 1, "columns": list(store.arrays)}
    group = zarr.create_group(path, attributes={"jaxinfer_sweep": header})
    for name, array in store.arrays.items():
        like = {n: getattr(array, n) for n in ("shape", "chunks", "dtype", "fill_value")}
        group.create_array(name, **like)[:members] = array[:members]
    return path


def pending(path, expected):
    """Which members `load` shows as pending. They must be blank, and the others right."""
    found = ji.sweeps.load(path)
    blank = found.status == "pending"
    xarray.testing.assert_identical(found.where(~blank), expected.where(~blank))
    numbers = found.drop_vars(["status", "regime", "precise"])
    assert numbers.where(blank).isnull().all().to_dataarray().all()
    assert not (blank & ((found.regime != "undecided") | found.precise)).any()
    return blank.values.ravel()


def replay(whole, path, started):
    store = Store(whole)
    columns = store.read()
    layout = {name: (a.shape[1:], a.dtype) for name, a in columns.items()}
    started.send(None)
    with writing(path, store.header, layout, store.size, store.chunk) as disk:
        for first in disk.missing():
            disk.write(first, {n: a[first : first + disk.chunk] for n, a in columns.items()})


def killed(whole, path, delay):
    """The seconds that a writer had, and whether the kill found it still running."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["jaxinfer.sweeps.writing", "xarray"])
    ours, theirs = context.Pipe()
    process = context.Process(target=replay, args=(whole, path, theirs))
    process.start()
    assert ours.poll(120)
    start = perf_counter()
    process.join(delay)
    process.kill()
    process.join()
    assert process.exitcode in (0, -9)
    return perf_counter() - start, process.exitcode == -9


def trials(folder, count):
    """What happened how often. Raises at the first trial that goes wrong."""
    random, tally, expected = np.random.default_rng(0), Counter(), sweep()
    sweep(store=(whole := folder / "whole"))
    starts = {"new": None, "format 1": first_format(whole, folder / "old", 512), "damaged": whole}
    longest, _ = killed(whole, folder / "timed", None)
    path = folder / "trial" / "store"

    def spoil():
        header = "zarr.json" if trial % 2 else "checksum/zarr.json"  # One of its two copies.
        spared = [path / header, path / "status" / "lock"]
        files = [f for f in sorted(path.rglob("*")) if f.is_file() and f not in spared]
        for i in random.choice(len(files), random.integers(1, 4), replace=False):
            kind = random.choice(DAMAGES[: 5 if files[i].name.isdigit() else 4])
            damage(files[i], kind, random)

    for trial in range(count):
        start, hit, limit = list(starts)[trial % 3], False, longest
        while not hit:  # A writer that ends before its kill does not count.
            shutil.rmtree(path.parent, ignore_errors=True)
            if starts[start]:
                shutil.copytree(starts[start], path)
            if start == "damaged":
                spoil()
            limit, hit = killed(whole, path, random.uniform(0, limit))
        tally["with leftovers"] += any([*path.parent.glob(".*"), *path.rglob("*.partial")])
        if not path.exists():
            tally["killed before the store existed"] += 1
        elif Store(path).header["format"] == 1:
            tally["killed while still of format 1"] += 1
        else:
            spoil()
            tally["damaged after the kill"] += 1
        if path.exists():
            pending(path, expected)
        xarray.testing.assert_identical(sweep(store=path), expected)
        assert [*path.parent.iterdir(), *path.rglob("*.partial")] == [path]
        np.testing.assert_equal(arrays(path), arrays(whole))
        tally["identical"] += 1
    return tally


def arrays(path):
    return {name: array[:] for name, array in zarr.open_group(path, mode="r").arrays()}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        print(dict(trials(Path(folder), int(sys.argv[1]) if sys.argv[1:] else 200)))
