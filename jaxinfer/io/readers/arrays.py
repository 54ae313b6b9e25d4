"""NumPy's and MATLAB's files: named arrays, set side by side as a table."""

import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxinfer.io.readers.tables import Choices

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
    from scipy.io import matlab

    try:
        with path.open("rb") as file:
            return dict(_flattened(matlab.loadmat(file, simplify_cells=True)))
    except NotImplementedError:
        raise ValueError("it has MATLAB's format 7.3: write it with save(name, '-v7')") from None
    except (*_DAMAGE, matlab.MatReadError) as error:
        raise ValueError(f"it is not a MATLAB file, or is cut short ({error})") from None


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


def array_cells(arrays: dict[str, np.ndarray], choices: Choices) -> tuple[pd.DataFrame, Choices]:
    """As `read_cells`, with the choices in terms of its columns. Matrix x gives x1, x2, ...

    `attrs["dt"]` is the sampling interval, if the file names one or a rate.
    """
    short = [name.rpartition(".")[2] for name in arrays]
    arrays = dict(zip(short, arrays.values(), strict=True)) if _distinct(short) else arrays
    columns = {name: _columns(name, a) for name, a in arrays.items() if a.ndim in (1, 2)}
    if not columns:
        shapes = {name or "the array": array.shape for name, array in arrays.items()}
        raise ValueError(f"it holds no vector or matrix of numbers{f': {shapes}' * bool(shapes)}")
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
    cells.attrs["dt"] = _interval(arrays)
    return cells, choices._replace(channels=wanted)


def _distinct(names: list[str]) -> bool:
    return len(set(names)) == len(names)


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
    return x / np.timedelta64(1, "s") if x.dtype.kind == "m" else x.astype(float)


def _interval(arrays: dict[str, np.ndarray]) -> float | None:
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
