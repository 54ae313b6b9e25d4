"""NumPy's and MATLAB's files: named arrays, set side by side as a table."""

import warnings
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxinfer.data.conversion import names_time
from jaxinfer.data.recording import find
from jaxinfer.io.readers.cells import Cells
from jaxinfer.io.readers.choices import Choices
from jaxinfer.io.readers.spelling import EXACT
from jaxinfer.io.readers.table import Table
from jaxinfer.io.readers.tracks import array_rows

_INTERVALS, _RATES = ("dt",), ("fs", "srate", "sample_rate", "sampling_rate")
_SHORT = 50  # Beside longer arrays, one with no more rows is taken for settings.
_DAMAGE = ValueError, OSError, EOFError, IndexError, TypeError, zipfile.BadZipFile, zlib.error


def numpy_arrays(path: Path) -> dict[str, np.ndarray]:
    """The lone array of a .npy file has the name ""."""
    try:
        with path.open("rb") as file:
            found = np.load(file, allow_pickle=False)
            return dict(_flattened(dict(found) if isinstance(found, Mapping) else {"": found}))
    except _DAMAGE as error:
        if "pickle" in str(error):
            error = ValueError("it may hold pickled objects, which are never loaded")
        raise ValueError(f"it is not a NumPy file of numbers, or is cut short ({error})") from None


def matlab_arrays(path: Path) -> dict[str, np.ndarray]:
    from pymatreader import read_mat
    from scipy.io.matlab import MatReadError

    try:
        with warnings.catch_warnings(record=True, action="always") as remarks:
            found = read_mat(path, ignore_fields=["#subsystem#"])
    except (*_DAMAGE, MatReadError) as error:
        raise ValueError(f"it is not a MATLAB file, or is cut short ({error})") from None
    arrays = dict(_flattened(found))
    objects = any("objects" in str(remark.message) for remark in remarks or [])
    if objects and all(array.size <= _SHORT for array in arrays.values()):
        raise ValueError("it holds a MATLAB table or other object: save table2array(...) instead")
    # Format 7.3, which has no such header, keeps its variables in no order.
    return arrays if "__header__" in found else dict(sorted(arrays.items()))


def _flattened(found: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, np.ndarray]]:
    """The arrays of numbers or dates. A field of a struct or a record is "struct.field"."""
    for name, value in found.items():
        inner = f"{prefix}{name}." if name else prefix
        if isinstance(value, Mapping):
            yield from _flattened(value, inner)
        elif name.startswith("__") or isinstance(value, list):
            continue
        elif (array := np.asarray(value)).dtype.names:
            yield from _flattened({field: array[field] for field in array.dtype.names}, inner)
        elif array.dtype.kind in "fiubcmM" and array.size:
            yield prefix + name, array.squeeze()


def array_cells(arrays: dict[str, np.ndarray], choices: Choices) -> tuple[Cells, Choices]:
    """As `read_cells`, with the choices in terms of its columns. Matrix x gives x1, x2, ..."""
    columns = {name: _columns(name, a) for name, a in arrays.items() if a.ndim in (1, 2)}
    if not columns:
        shapes = {name or "the array": array.shape for name, array in arrays.items()}
        advice = ". If its first axis counts runs, give --run rows"
        advice *= any(array.ndim == 3 for array in arrays.values())
        raise ValueError(
            f"it holds no vector or matrix of numbers{f': {shapes}' * bool(shapes)}{advice}"
        )
    groups = {name.casefold(): list(parts) for name, parts in columns.items()}
    wanted = [c for one in choices.channels or [] for c in groups.get(str(one).casefold(), [one])]
    every = {label: x for parts in columns.values() for label, x in parts.items()}
    if len(every) < sum(map(len, columns.values())):
        raise ValueError(f"the columns of {list(columns)} would share names: rename an array")
    asked = [len(x) for label, x in every.items() if label.casefold() in _folded(wanted)]
    length = max(asked or map(len, every.values()))
    others = {len(x) for x in every.values() if len(x) > _SHORT}
    if len(set(asked) or others) > 1:
        lengths = {name: len(next(iter(parts.values()))) for name, parts in columns.items()}
        raise ValueError(f"the arrays differ in length, {lengths}: choose with --channels")
    for name, array in arrays.items():
        if array.ndim > 2 and length in array.shape and not asked:
            raise ValueError(f"{name} has the shape {array.shape}, not samples × variables")
    cells = pd.DataFrame({n: _cells(n, x) for n, x in every.items() if len(x) == length})
    cells.index = pd.RangeIndex(1, length + 1, name="row")
    return Cells(cells, {}, []), choices._replace(channels=wanted)


def array_runs(arrays: dict[str, np.ndarray], choices: Choices) -> list[Table]:
    """The runs along the first axis of the one matrix, or array of runs × samples × variables."""
    names = [name for name, array in arrays.items() if array.ndim in (2, 3)]
    names = [names[find(names, name)] for name in choices.channels or []] or names
    if len(names) != 1:
        raise ValueError(
            f"one array must hold the runs, but it has {names or 'no matrix'}"
            + ": choose with --channels" * bool(names)
        )
    vectors = [name for name, array in arrays.items() if array.ndim == 1]
    clocks = [vectors[find(vectors, choices.time)]] if choices.time else filter(names_time, vectors)
    t = next((arrays[name].astype(float) for name in clocks), None)
    return array_rows(list(_cells(names[0], arrays[names[0]]).astype(float)), choices, t=t)


def shortened(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Without the names of their structs, if that leaves them distinct."""
    short = {name.rpartition(".")[2]: array for name, array in arrays.items()}
    return short if len(short) == len(arrays) else arrays


def _folded(wanted: list[Any]) -> set[str]:
    groups = [one if isinstance(one, tuple) else [one] for one in wanted]
    return {str(name).strip().casefold() for group in groups for name in group}


def _columns(name: str, array: np.ndarray) -> dict[str, np.ndarray]:
    """Time runs along the longer axis."""
    name = "" if name == "arr_0" else name
    if array.ndim == 1:
        return {name or "1": array}
    rows = array if array.shape[0] < array.shape[1] else array.T
    return {f"{name}{i}": row for i, row in enumerate(rows, 1)}


def _cells(name: str, x: np.ndarray) -> np.ndarray:
    if x.dtype.kind == "c":
        raise ValueError(f"column {name} is complex: save its real and imaginary parts apart")
    if x.dtype.kind == "M":
        return np.datetime_as_string(x)
    if x.dtype.kind in "iu" and x.max() > EXACT:
        return x.astype(str)
    return x / np.timedelta64(1, "s") if x.dtype.kind == "m" else x.astype(float)


def interval(arrays: dict[str, np.ndarray]) -> float | None:
    """The interval that the file's single numbers agree on."""
    numbers = {
        n.lower(): float(a) for n, a in arrays.items() if not a.ndim and a.dtype.kind in "fiu"
    }
    stated = [
        value if name in _INTERVALS else 1 / value
        for name, value in numbers.items()
        if name in _INTERVALS + _RATES and 0 < value < np.inf
    ]
    return stated[0] if stated and np.allclose(stated, stated[0], atol=0) else None
