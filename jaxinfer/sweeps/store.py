"""A sweep on disk: a Zarr group with one array for each column, and members along its first axis.

Zarr replaces each chunk's file in one step. A chunk's `status` is written last, so it marks the
chunk as finished.
"""

import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from jaxinfer.lyapunov import Regime, Status
from jaxinfer.sweeps.identity import difference
from jaxinfer.sweeps.task import PENDING, Columns

try:
    import filelock
    import zarr
except ImportError as error:
    raise ImportError("stores need Zarr: pip install 'jaxinfer[store]'") from error

FORMAT = 1
_KEY = "jaxinfer_sweep"
_AXES = {"exponents": "exponent", "stderr": "exponent", "state": "variable", "statistics": "name"}


class Store:
    """An existing store. Opening it changes nothing."""

    def __init__(self, path: Any, mode: Any = "r") -> None:
        self.path = Path(path).expanduser()
        if not self.path.exists():
            raise FileNotFoundError(f"there is no store at {path}")
        try:
            self._group = zarr.open_group(self.path, mode=mode, zarr_format=3)
            self.header: Any = self._group.attrs[_KEY]
        except (ValueError, KeyError, FileNotFoundError, FileExistsError, NotADirectoryError):
            raise ValueError(f"{path} is not the store of a sweep, and was left as it is") from None
        if self.header["format"] > FORMAT:
            raise ValueError(
                f"{path} has format {self.header['format']}, and this jaxinfer reads up to "
                f"{FORMAT}: upgrade it"
            )
        try:
            self._arrays: dict[str, Any] = {n: self._group[n] for n in self.header["columns"]}
        except KeyError as error:
            raise ValueError(f"{path} is damaged: its array {error} is missing") from None
        (self.size,), (self.chunk,) = self._arrays["status"].shape, self._arrays["status"].chunks

    def missing(self) -> list[int]:
        """The first member of each chunk that is not finished."""
        firsts = range(0, self.size, self.chunk)
        return [first for first in firsts if self._read("status", first) == PENDING]

    def read(self) -> Columns:
        return {name: self._read(name, slice(None)) for name in self._arrays}

    def _read(self, name: str, index: Any) -> np.ndarray:
        try:
            return self._arrays[name][index]
        except (RuntimeError, ValueError) as error:
            raise ValueError(f"{self.path} is damaged in its array {name!r}: {error}") from error

    def write(self, first: int, columns: Columns) -> None:
        try:
            for name, array in self._arrays.items():
                array[first : first + self.chunk] = columns[name]
        except OSError as error:
            raise OSError(
                f"could not write to {self.path}: {error}. The finished chunks are kept, and the "
                "same call goes on from them"
            ) from error


@contextmanager
def writing(
    path: Any, identity: Mapping[str, Any], layout: Mapping[str, Any], size: int, chunk: int
) -> Iterator[Store]:
    """The store of this sweep, made if need be, and locked against other writers."""
    path = Path(path).expanduser().resolve()
    if not path.exists() or (path.is_dir() and not any(path.iterdir())):
        _create(path, identity, layout, size, chunk)
    store = Store(path, "r+")
    if reason := difference(store.header, identity):
        raise ValueError(
            f"{path} holds a sweep with {reason}. It was left as it is: use a new path"
        )
    try:
        # The system releases it if the process dies. Zarr ignores files within an array's folder.
        with filelock.FileLock(path / "status" / "lock", timeout=0):
            yield store
    except filelock.Timeout:
        raise OSError(f"another sweep is writing to {path}") from None


def _create(
    path: Path, identity: Mapping[str, Any], layout: Mapping[str, Any], size: int, chunk: int
) -> None:
    """Build it beside `path` and move it there, so that nobody sees half a store."""
    header = {"format": FORMAT, "columns": list(layout), **identity}
    header |= {"regimes": Regime.names, "statuses": Status.names}
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        group = zarr.create_group(draft, zarr_format=3, attributes={_KEY: header})
        for name, (shape, dtype) in layout.items():
            group.create_array(
                name,
                shape=(size, *shape),
                chunks=(chunk, *shape),
                dtype=dtype,
                fill_value=np.nan if dtype.kind == "f" else PENDING,
                dimension_names=["member", *([_AXES[name]] if shape else [])],
            )
        with suppress(OSError):
            path.rmdir()  # Only an empty folder gives way.
        os.rename(draft, path)
    except OSError as error:
        if not (path / "zarr.json").exists():  # Otherwise another sweep was quicker.
            raise OSError(f"could not create the store {path}: {error}") from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)
