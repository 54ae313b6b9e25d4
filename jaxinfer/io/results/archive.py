"""The file of a result: a zip archive of named .npy arrays, and their description in JSON."""

import json
import os
import shutil
import uuid
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

FORMAT = 1
_DESCRIPTION = "jaxinfer.json"
_DAMAGE = zipfile.BadZipFile, ValueError, LookupError, EOFError, TypeError, NotImplementedError


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A new file that takes the place of `path` once it is whole, and else is removed."""
    target = path.expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"there is no folder {path.parent} to write {path.name} in")
    if target.exists() and not target.is_file():
        raise OSError(f"{path} is not a file, and was left as it is")
    draft = target.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        os.replace(draft, target)
    except OSError as error:
        raise OSError(f"could not write {path}: {error.strerror or error}") from error
    finally:
        draft.unlink(missing_ok=True)


def write(path: Path, description: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
    text = json.dumps({"format": FORMAT, **description}, allow_nan=False)
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(_DESCRIPTION, text)
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                npy.write_array(member, array, allow_pickle=False)


def is_archive(path: Path) -> bool:
    """Whether the file begins as `write` begins it: with a zip entry for the description."""
    with path.open("rb") as file:
        start = file.read(30 + len(_DESCRIPTION))
    return start.startswith(b"PK") and start.endswith(_DESCRIPTION.encode())


def read(path: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The description and the arrays. The zip's checksums show any damage."""
    if not is_archive(path):
        raise ValueError(
            f"{path} is not a saved result, or is cut short. ji.io.read reads recordings"
        )
    try:
        with zipfile.ZipFile(path) as archive:
            description = json.loads(archive.read(_DESCRIPTION))
            if description["format"] <= FORMAT:
                names = [name for name in archive.namelist() if name != _DESCRIPTION]
                return description, {n.removesuffix(".npy"): _array(archive, n) for n in names}
    except _DAMAGE as error:
        raise ValueError(f"{path} is cut short or damaged ({error})") from None
    raise ValueError(
        f"{path} has format {description['format']}, and this jaxinfer reads up to {FORMAT}: "
        "upgrade it"
    )


def _array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(name) as member:
        return npy.read_array(member, allow_pickle=False)
