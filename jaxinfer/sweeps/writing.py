"""Taking a store for one sweep: making it, locking it, and clearing what killed sweeps left."""

import os
import re
import shutil
import sys
import tempfile
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from os import PathLike
from pathlib import Path
from typing import Any

from jaxinfer.sweeps.identity import difference
from jaxinfer.sweeps.store import Store, flush
from jaxinfer.sweeps.task import Layout

try:
    import filelock
except ImportError as error:
    raise ImportError("stores need filelock: pip install 'jaxinfer[store]'") from error

_PARTIAL = r"(\d+|zarr)\.[0-9a-f]{32}\.partial"


@contextmanager
def writing(
    path: str | PathLike[str], identity: Mapping[str, Any], layout: Layout, size: int, chunk: int
) -> Iterator[Store]:
    """The store of this sweep, made or repaired if need be, and locked against other writers."""
    path = Path(path).expanduser().resolve()
    if not path.exists() or (path.is_dir() and not any(path.iterdir())):
        columns = {name: [shape, dtype.name] for name, (shape, dtype) in layout.items()}
        _create(path, {**identity, "columns": columns, "size": size, "chunk": chunk})
    if reason := difference(Store(path).header, identity):
        raise ValueError(
            f"{path} holds a sweep with {reason}. It was left as it is: use a new path"
        )
    try:
        with _lock(path):
            store = Store(path)  # Another sweep may have changed it before the lock was ours.
            _clear(store)
            store.repair()
            yield store
    except filelock.Timeout:
        raise OSError(f"another sweep is writing to {path}") from None


def _lock(path: Path) -> filelock.BaseFileLock:
    """A lock that the system releases if the process dies. Zarr ignores files within an array."""
    (path / "status").mkdir(parents=True, exist_ok=True)
    if sys.platform != "win32":
        import fcntl

        # Without flock, filelock may fall back on a marker file, which outlives a kill.
        with tempfile.TemporaryFile(dir=path / "status") as probe:
            try:
                fcntl.flock(probe, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:
                raise OSError(
                    f"the file system of {path.parent} has no flock ({error.strerror}), which a "
                    "store needs to keep other sweeps out: use a local disk, or mount it with locks"
                ) from None
    return filelock.FileLock(path / "status" / "lock", timeout=0)


def _create(path: Path, header: Mapping[str, Any]) -> None:
    """Build it beside `path` and move it there, so that nobody sees half a store."""
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        with _lock(draft):
            Store(draft, header).repair()
        with suppress(OSError):
            path.rmdir()  # Only an empty folder gives way.
        os.rename(draft, path)
        flush(path.parent)
    except OSError as error:
        if not (path / "zarr.json").exists():  # Otherwise another sweep was quicker.
            raise OSError(f"could not create the store {path}: {error}") from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _clear(store: Store) -> None:
    """Remove partial files, and those drafts of this store that nobody is building."""
    path, drafted = store.path, rf"zarr\.json|lock|{_PARTIAL}"
    within = [file for name in (*store.arrays, "checksum") for file in (path / name).rglob("*")]
    for file in (*path.iterdir(), *within):
        if re.fullmatch(_PARTIAL, file.name):
            file.unlink()
    for draft in path.parent.glob(".*"):
        if re.fullmatch(rf"\.{re.escape(path.name)}\.[0-9a-f]{{32}}", draft.name):
            with suppress(OSError):  # As when it is locked, or another user's.
                ours = all(f.is_dir() or re.fullmatch(drafted, f.name) for f in draft.rglob("*"))
                if ours and draft.is_dir() and not draft.is_symlink():
                    with _lock(draft):
                        pass
                    shutil.rmtree(draft)
