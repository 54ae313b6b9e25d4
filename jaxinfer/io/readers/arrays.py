"""NumPy's and MATLAB's files: named arrays, set side by side as a table."""

import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.io import matlab

from jaxinfer.data.conversion import names_time
from jaxinfer.data.recording import Recording, find
from jaxinfer.io.readers.columns import column_runs
from jaxinfer.io.readers.table import Cells, Choices
from jaxinfer.io.readers.tracks import row_runs

_RATES = ("fs", "srate", "sample_rate", "sampling_rate")
_SHORT = 50  # Beside longer arrays, one with no more rows is taken for settings.
_DAMAGE = ValueError, OSError, EOFError, IndexError, TypeError, zipfile.BadZipFile, zlib.error
_SPARSE, _OBJECT = "a sparse matrix: save full(...)", "a MATLAB object: save table2array(...)"
_CELL = "a cell or struct array: save its numbers as a matrix"


class _Unread(str):
    """Why a variable is not read."""


def array_runs(path: Path, choices: Choices) -> list[Recording]:
    found = dict(_flattened(_matlab(path) if path.suffix.lower() == ".mat" else _numpy(path)))
    left_out = [f"{name} ({a})" for name, a in found.items() if isinstance(a, _Unread)]
    found = {name: a for name, a in found.items() if not isinstance(a, _Unread)}
    choices = choices._replace(dt=choices.dt or _interval(found))
    fields = Counter(name.rpartition(".")[2] for name in found)  # A unique one needs no struct.
    arrays = {f if fields[f := n.rpartition(".")[2]] == 1 else n: a for n, a in found.items()}
    if choices.run == "rows":
        return _in_rows(arrays, choices, left_out)
    return _side_by_side({name: a for name, a in arrays.items() if a.ndim}, choices, left_out)


def _numpy(path: Path) -> dict[str, Any]:
    """The lone array of a .npy file has the name ""."""
    try:
        with path.open("rb") as file:
            found = np.load(file, allow_pickle=False)
            return dict(found) if isinstance(found, Mapping) else {"": found}
    except _DAMAGE as error:
        if "pickle" in str(error):
            error = ValueError("it may hold pickled objects, which are never loaded")
        raise ValueError(f"it is not a NumPy file of numbers, or is cut short ({error})") from None


def _matlab(path: Path) -> dict[str, Any]:
    import h5py

    try:
        if not h5py.is_hdf5(path):
            return matlab.loadmat(path, squeeze_me=True)
        with h5py.File(path) as file:
            return _from_hdf5(file)
    except (*_DAMAGE, matlab.MatReadError, NotImplementedError) as error:
        raise ValueError(f"it is not a MATLAB file, or is cut short ({error})") from None


def _from_hdf5(node: Any) -> Any:
    """A variable of format 7.3, in the form that SciPy gives those of earlier formats."""
    if "MATLAB_sparse" in node.attrs or "MATLAB_object_decode" in node.attrs:
        return _Unread(_SPARSE if "MATLAB_sparse" in node.attrs else _OBJECT)
    if isinstance(node, Mapping):
        return {name: _from_hdf5(node[name]) for name in node if not name.startswith("#")}
    if "MATLAB_empty" in node.attrs or node.attrs.get("MATLAB_class") == b"char":
        return ""
    return _Unread(_CELL) if node.dtype.kind == "O" else node[()].T


def _flattened(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """The arrays of numbers or dates, and what is unread. A struct's field is "struct.field"."""
    if sparse.issparse(value) or isinstance(value, matlab.MatlabOpaque):
        yield name, _Unread(_SPARSE if sparse.issparse(value) else _OBJECT)
    elif isinstance(value, _Unread):
        yield name, value
    elif fields := value if isinstance(value, dict) else np.asarray(value).dtype.names:
        for field in [field for field in fields if not field.startswith("__")]:
            yield from _flattened(value[field], f"{name}.{field}" if name else field)
    elif (array := np.asarray(value)).dtype.kind == "c":
        yield name, _Unread("complex: save its real and imaginary parts apart")
    elif array.dtype.kind in "fiubmM" and array.size:
        wide = {"b": float, "f": float, "i": np.int64, "u": np.uint64}.get(array.dtype.kind)
        array = array / np.timedelta64(1, "s") if array.dtype.kind == "m" else array
        yield name, array.squeeze().astype(wide or array.dtype)
    elif array.dtype.kind == "O" and array is value:
        yield from _flattened(array.item() if array.size == 1 else _Unread(_CELL), name)


def _side_by_side(arrays: dict[str, Any], choices: Choices, left_out: list[str]) -> list[Recording]:
    """The vectors and matrices of one length as a table. Matrix x gives the columns x1, x2, ..."""
    columns = {name: _columns(name, a) for name, a in arrays.items() if a.ndim < 3}
    groups = {name.casefold(): list(parts) for name, parts in columns.items()}
    wanted = [c for one in choices.channels or [] for c in groups.get(str(one).casefold(), [one])]
    every = {label: x for parts in columns.values() for label, x in parts.items()}
    if len(every) < sum(map(len, columns.values())):
        raise ValueError(f"the columns of {list(columns)} would share names: rename an array")
    folded = {str(name).strip().casefold() for one in wanted for name in np.ravel(one)}
    asked = {len(x) for label, x in every.items() if label.casefold() in folded}
    lengths = {name: max(arrays[name].shape) for name in columns}
    if len(asked or {n for n in lengths.values() if n > _SHORT}) > 1:
        raise ValueError(f"the arrays differ in length, {lengths}: choose with --channels")
    length = max(asked or lengths.values(), default=0)
    for name, a in arrays.items():
        why = f"of shape {a.shape}" + ": --run rows reads a run from each row" * (a.ndim == 3)
        left_out += [f"{name or 'the array'} ({why})"] if lengths.get(name) != length else []
    if not columns:
        raise ValueError(
            ". Left out: ".join(["it holds no vector or matrix of numbers", *left_out])
        )
    table = pd.DataFrame({label: x for label, x in every.items() if len(x) == length})
    table.index = pd.RangeIndex(1, length + 1, name="row")
    return column_runs(Cells(table, {}, left_out=left_out), choices._replace(channels=wanted))


def _in_rows(arrays: dict[str, Any], choices: Choices, left_out: list[str]) -> list[Recording]:
    """The runs along the first axis of the one matrix, or array of runs × samples × variables."""
    names = [name for name, a in arrays.items() if a.ndim in (2, 3)]
    names = [names[find(names, name)] for name in choices.channels or []] or names
    if len(names) != 1:
        fix = f"{names}: choose with --channels" if names else ", ".join(["no matrix", *left_out])
        raise ValueError(f"one array must hold the runs, but it has {fix}")
    vectors = [name for name, a in arrays.items() if a.ndim == 1]
    clocks = [vectors[find(vectors, choices.time)]] if choices.time else filter(names_time, vectors)
    t = next((arrays[name].astype(float) for name in clocks), None)
    return row_runs(list(arrays[names[0]]), choices, [], t)


def _columns(name: str, array: np.ndarray) -> dict[str, np.ndarray]:
    """Time runs along the longer axis."""
    name = "" if name == "arr_0" else name
    if array.ndim == 1:
        return {name or "1": array}
    rows = array if array.shape[0] < array.shape[1] else array.T
    return {f"{name}{i}": row for i, row in enumerate(rows, 1)}


def _interval(arrays: dict[str, np.ndarray]) -> float | None:
    """The interval that the file's single numbers agree on."""
    numbers = [(n.rpartition(".")[2].lower(), a) for n, a in arrays.items() if not a.ndim]
    stated = [
        float(a) if name == "dt" else 1 / float(a)
        for name, a in numbers
        if name in ("dt", *_RATES) and a.dtype.kind in "fiu" and 0 < a < np.inf
    ]
    return stated[0] if stated and np.allclose(stated, stated[0], atol=0) else None
