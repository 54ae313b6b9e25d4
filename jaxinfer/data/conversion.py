"""The samples, times and names inside arrays, trajectories, and pandas and xarray objects."""

import re
from collections.abc import Iterator
from dataclasses import replace
from os import PathLike
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxinfer.result import Result

_UNIT = r"(in[\W_])?([mnuµ]?s|secs?|seconds|min|minutes|h|hours|d|days|k?yrs?|years|ka|utc|bp|b2k)"
_WORD = r"(elapsed.?)?(t|times?|time.?stamp|date|date.?time|age|years?|seconds|sec|elapsed)"
_TIME = rf"{_WORD}(\s*[\[(/].*|([\W_]+{_UNIT})*)"


def names_time(name: Any, values: np.ndarray | None = None) -> bool:
    """Whether this is a time's name, such as "t" or "Time (ms)". "T" may be a temperature."""
    if re.match(r"T(\W|_|$)", str(name)) and values is not None and values.dtype.kind in "fiu":
        steps = np.diff(values)
        if not (np.all(steps > 0) or np.all(steps < 0)):
            return False
    return bool(re.fullmatch(_TIME, str(name).strip().lower()))


def several(data: Any) -> bool:
    """A list of arrays is a list of runs; nested lists of numbers are one array."""
    if isinstance(data, list | tuple):
        return not data or hasattr(data[0], "to_pandas") or bool(getattr(data[0], "shape", ()))
    return isinstance(data, Iterator) or getattr(data, "ndim", 0) == 3


def _is_orbit(data: Any) -> bool:
    """Whether it is a result that holds times, states and their names, as a `Trajectory` does."""
    return isinstance(data, Result) and vars(data).keys() >= {"t", "x", "names"}


def items(data: Any) -> Iterator[Any]:
    if any(isinstance(leaf, jax.core.Tracer) for leaf in (data, getattr(data, "x", None))):
        raise TypeError("the data are traced: call this outside jit, vmap and grad")
    if _is_orbit(data) and data.x.ndim == 3:
        clocks = np.broadcast_to(data.t, data.x.shape[:2])
        return (replace(data, t=t, x=x) for t, x in zip(clocks, data.x, strict=True))
    return iter(data if several(data) else [data])


def numbers(x: Any) -> np.ndarray:
    return np.ma.filled(x.astype(np.float64, copy=False), np.nan)


def values(item: Any) -> tuple[Any, Any, tuple[str, ...] | None]:
    """The samples, and the times and names that they carry."""
    t = names = None
    if _is_orbit(item):
        item, t, names = item.x, item.t, item.names
    elif hasattr(item, "dims"):
        item = _frame(item)
    elif hasattr(item, "to_pandas"):  # what `ji.io.read` returns
        x, t, names = values(item.to_pandas())
        epoch = getattr(item, "epoch", None)
        return x, FileTimes(t, epoch) if isinstance(t, np.ndarray) else t, names
    elif isinstance(item, str | PathLike):
        raise TypeError(f"the data are a file's name: pass ji.io.read({str(item)!r})")
    if hasattr(item, "index") and hasattr(item, "to_numpy"):
        item, t, names = _table(item)
    x = item if isinstance(item, np.ndarray) else np.asarray(item)
    if x.dtype.kind not in "fiub":
        raise TypeError(f"the data must be an array of real numbers, not of {x.dtype}")
    if x.ndim not in (1, 2) or x.shape[1:] == (0,):
        raise ValueError(f"the data must have the shape samples × variables, not {x.shape}")
    return x[:, None] if x.ndim == 1 else x, t, names


def _frame(labelled: Any) -> Any:
    """An xarray object as a pandas one, with time down the rows."""
    time = [dim for dim in labelled.dims if names_time(dim)]
    labelled = labelled.transpose(*time, ...)
    return labelled.to_pandas()


def _table(table: Any) -> tuple[np.ndarray, Any, tuple[str, ...] | None]:
    table = table.to_frame() if table.ndim == 1 else table
    clocks = [c for c in table if names_time(c, table[c].to_numpy()) or table[c].dtype.kind in "mM"]
    if len(clocks) > 1:
        raise ValueError(
            f"the columns {clocks} all look like times: keep one, or rename the others"
        )
    table = table.set_index(clocks[0]) if clocks else table
    if text := [c for c in table if table[c].dtype.kind not in "fiub"]:
        raise TypeError(f"the columns {text} do not hold numbers")
    index = table.index
    t: Any = None
    if index.dtype.kind in "mM":
        t = index.values
    elif index.dtype.kind == "f" or names_time(index.name):
        t = np.asarray(index)
    elif index.dtype.kind in "iu" and index.is_monotonic_increasing and index.is_unique:
        t = RowNumbers(np.asarray(index))
    named = all(isinstance(c, str) for c in table.columns)
    return table.to_numpy(np.float64, na_value=np.nan), t, tuple(table.columns) if named else None


class FileTimes(NamedTuple):
    """Those that start at zero do not show when that was, unless the file's `epoch` does."""

    t: np.ndarray
    epoch: float | None


class RowNumbers(NamedTuple):
    """Row numbers: they show where rows were dropped, but not how long a step is."""

    rows: np.ndarray
