"""A sweep on disk: a Zarr group with one array for each column, and members along its first axis.

A chunk is finished if its values, its place and the header give the checksum that was written after
it. The header has a checksum and a spare copy, and the arrays' own metadata follow from it.
"""

import errno
import hashlib
import json
import os
import uuid
from collections.abc import Mapping
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from jaxinfer.lyapunov import Regime
from jaxinfer.status import OF_RUNS
from jaxinfer.sweeps import first_format
from jaxinfer.sweeps.dataset import INNER
from jaxinfer.sweeps.task import PENDING, Columns

try:
    import zarr
except ImportError as error:
    raise ImportError("stores need Zarr: pip install 'jaxinfer[store]'") from error

FORMAT = 2
_KEY = "jaxinfer_sweep"
_LEGEND = {"regimes": Regime.names, "statuses": tuple(OF_RUNS)}


class Store:
    """An existing store, or a new one with this `header`. Opening it changes nothing."""

    def __init__(self, path: str | PathLike[str], header: Mapping[str, Any] | None = None) -> None:
        self.path = Path(path).expanduser()
        self.header: dict[str, Any] = (
            _sealed({**header, **_LEGEND}) if header else _header(self.path)
        )
        self.size, self.chunk = self.header["size"], self.header["chunk"]
        self._unreviewed = self.path / "status" / "unreviewed"  # Zarr ignores files in an array.
        self._firsts = range(0, self.size, self.chunk)
        self.arrays = {
            name: self._array(name, (self.size, *shape), (self.chunk, *shape), dtype)
            for name, (shape, dtype) in self.header["columns"].items()
        }
        self._sums = self._array("checksum", (len(self._firsts),), (1,), "int64")

    def _array(
        self, name: str, shape: tuple[int, ...], chunks: tuple[int, ...], dtype: str
    ) -> zarr.Array:
        axes = ["member", INNER.get(name)][: len(shape)]
        metadata = zarr.create_array(
            {},
            shape=shape,
            chunks=chunks,
            dtype=dtype,
            fill_value=np.nan if np.dtype(dtype).kind == "f" else PENDING,
            compressors=zarr.codecs.ZstdCodec(),
            dimension_names=["chunk"] if name == "checksum" else axes,
            zarr_format=3,
        ).metadata
        place = zarr.storage.StorePath(zarr.storage.LocalStore(self.path), name)
        return zarr.Array(zarr.AsyncArray(metadata, place, {"write_empty_chunks": True}))

    def missing(self) -> list[int]:
        """The first member of each chunk that is not finished, or is damaged."""
        return [first for first in self._firsts if not self._sound(first)]

    def unreviewed(self) -> list[int]:
        """The first members of the chunks whose borders have yet to get their longer look."""
        text = self._unreviewed.read_bytes() if self._unreviewed.exists() else b""
        return [int(word) for word in text.split() if word.isdigit()]

    def note_unreviewed(self, firsts: list[int]) -> None:
        if firsts:
            self._unreviewed.write_text(" ".join(map(str, firsts)))
            flush(self._unreviewed)
        else:
            self._unreviewed.unlink(missing_ok=True)

    def read(self) -> Columns:
        columns = {n: np.full(a.shape, a.fill_value, a.dtype) for n, a in self.arrays.items()}
        for first in self._firsts:
            for name, values in self._sound(first).items():
                columns[name][first : first + self.chunk] = values
        return columns

    def _sound(self, first: int) -> Columns:
        """A chunk's columns, or an empty dict if it is unfinished or damaged."""
        members = slice(first, first + self.chunk)
        # What Zstandard and Zarr raise for a damaged file. A missing one reads as the fill value.
        with suppress(RuntimeError, ValueError, MemoryError, OverflowError, SystemError):
            if self.arrays["status"][first] == PENDING:
                return {}
            columns = {name: array[members] for name, array in self.arrays.items()}
            if self.header["format"] == 1:
                return columns if first_format.possible(columns) else {}
            if self._sums[first // self.chunk] == self._checksum(first, columns):
                return columns
        return {}

    def _checksum(self, first: int, columns: Columns) -> int:
        arrays = sorted(self.arrays.items())
        parts = [np.asarray(columns[n], a.dtype.newbyteorder("<")).tobytes() for n, a in arrays]
        return int(_digest([self.header["checksum"], first], *parts)[:15], 16)

    def write(self, first: int, columns: Columns) -> None:
        try:
            for name, array in self.arrays.items():
                self._put(array, first // self.chunk, columns[name])
            self._put(self._sums, first // self.chunk, self._checksum(first, columns))
        except OSError as error:
            raise OSError(
                f"could not write to {self.path}: {error}. The finished chunks are kept, and the "
                "same call goes on from them"
            ) from error

    def _put(self, array: zarr.Array, number: int, values: np.ndarray | int) -> None:
        file = Path(array.path, "c", str(number), *["0"] * (array.ndim - 1))
        (self.path / file).unlink(missing_ok=True)  # Zarr may read the file that it replaces.
        array.blocks[number] = values
        flush(*(self.path / part for part in (file, *file.parents)))

    def repair(self) -> None:
        """Write the metadata that are missing or damaged, and bring format 1 up to date.

        The group's header comes last, so that a store stays of format 1 until it has its checksums.
        """
        if self.header["format"] == 1:
            new = Store(self.path, self.header)
            for number, first in enumerate(self._firsts):
                columns = self._sound(first)
                keep = columns and first_format.complete(columns)
                self._put(self._sums, number, new._checksum(first, columns) if keep else PENDING)
            self.header = new.header
        attributes = {"attributes": {_KEY: self.header}}
        nodes = {name: array.metadata.to_dict() for name, array in self.arrays.items()}
        nodes["checksum"] = self._sums.metadata.to_dict() | attributes
        nodes["."] = {"zarr_format": 3, "node_type": "group"} | attributes
        for name, node in nodes.items():
            file, text = self.path / name / "zarr.json", json.dumps(node, indent=1).encode()
            if not file.exists() or file.read_bytes() != text:
                file.parent.mkdir(exist_ok=True)
                partial = file.with_suffix(f".{uuid.uuid4().hex}.partial")  # As Zarr names its own.
                partial.write_bytes(text)
                flush(partial)
                flush(partial.replace(file).parent, self.path)


def flush(*paths: Path) -> None:
    """Put these files and folders on the disk. Some systems cannot be asked that of a folder."""
    for path in paths:
        if path.is_file() or os.name == "posix":
            descriptor = os.open(path, os.O_RDWR if path.is_file() else os.O_RDONLY)
            try:
                os.fsync(descriptor)
            except OSError as error:
                if error.errno != errno.EINVAL:
                    raise
            finally:
                os.close(descriptor)


def _digest(plain: object, *parts: bytes) -> str:
    text = json.dumps(plain, sort_keys=True)
    return hashlib.sha256(b"".join([text.encode(), *parts])).hexdigest()


def _sealed(header: Mapping[str, Any]) -> dict[str, Any]:
    header = {**header, "format": FORMAT, "checksum": None}
    return header | {"checksum": _digest(header)}


def _header(path: Path) -> dict[str, Any]:
    if not path.exists():
        raise FileNotFoundError(f"there is no store at {path}")
    ours = (path / "status").is_dir() and (path / "exponents").is_dir()
    fault = "has damaged metadata (zarr.json)" if ours else "is not the store of a sweep"
    for file in (path / "zarr.json", path / "checksum" / "zarr.json"):
        with suppress(FileNotFoundError, NotADirectoryError, ValueError, LookupError, TypeError):
            header = json.loads(file.read_bytes())["attributes"][_KEY]
            if header["format"] == 1 and "checksum" not in header:
                return header | first_format.layout(path, header)
            if (sealed := _sealed(header))["checksum"] == header.get("checksum"):
                return sealed
            if header["format"] > FORMAT:
                fault = f"has format {header['format']}, which needs a newer jaxinfer"
                break
    raise ValueError(f"{path} {fault}, and was left as it is")
