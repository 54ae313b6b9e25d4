"""Numbers and missing values, as people, spreadsheets and instruments spell them."""

import re
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from jaxinfer.io.readers.dates import DATE, is_dated

_MISSING = {"", "-", "--", "–", "—", ".", "?", "na", "n/a", "#n/a", "nan", "null", "none", "<na>"}
_VALUE = re.compile(r"[-+−]?([.,]?\d[-+−\d.,:/\seEdDTZ']*|inf)|\([\d.,'\s]+\)")
_NEGATIVE = re.compile(r"^(?:\((.+)\)|(.+)-)$")  # as accountants write it: (1.5) or 1.5-
_NUMBER = r"[-+]?(?=[{0}]?\d)(\d*|[1-9]\d?\d?([{1}'\s]\d\d\d)+)([{0}]\d*)?([eD][-+]?\d+)?"
_NUMBERS = {marks[0]: re.compile(_NUMBER.format(*marks), re.I) for marks in (".,", ",.")}
_NINES = [99.99, 999, 999.9, 999.99, 9999, 99999, 999999, 9.9e37, 9.91e37]
_CODES = [*_NINES, *np.negative(_NINES), -99, -99.9, -999.25, -32768, 32767, 65535]


def kinds(row: list[str]) -> list[str]:
    """For each cell: "" if it is missing, "value" for a number or a date, and else "text"."""
    return [
        "" if c.lower() in _MISSING else "value" if _VALUE.fullmatch(c) or DATE.match(c) else "text"
        for c in row
    ]


def number(cell: Any, decimal: str) -> float:
    """NaN if the cell is no number with this decimal mark."""
    if not isinstance(cell, str):
        return float(cell) if isinstance(cell, Real) and not isinstance(cell, bool) else np.nan
    text = _NEGATIVE.sub(r"-\1\2", cell).replace("−", "-").lower()
    if not _NUMBERS[decimal].fullmatch(text):
        return np.nan
    return float(re.sub(rf"[^-+\ded{decimal}]", "", text).replace(",", ".").replace("d", "e"))


def tidied(column: pd.Series) -> pd.Series:
    """With NaN for the missing cells, and no spaces around the others."""

    def tidy(cell: Any) -> Any:
        cell = cell.strip() if isinstance(cell, str) else cell
        return np.nan if str(cell).lower() in _MISSING else cell

    return _each(column, tidy).infer_objects() if column.dtype.kind == "O" else column


def numbers(column: pd.Series, decimal: str) -> pd.Series:
    """Floats, with NaN for missing cells and for any that are not numbers."""
    if column.dtype.kind in "fiu":
        return column.astype(float)
    if is_dated(column):
        return pd.Series(np.nan, column.index)
    return _each(column, lambda cell: number(cell, decimal)).astype(float)


def _each(column: pd.Series, change: Callable[[Any], Any]) -> pd.Series:
    """A label that fills a million rows is changed once."""
    codes, cells = pd.factorize(column.to_numpy(object))
    changed = np.array([*map(change, cells), np.nan], object)
    return pd.Series(changed[codes], column.index, object, column.name)


def decimal_mark(rows: Mapping[int, list[Any]]) -> str:
    """The mark with which more of the cells on these lines are numbers."""
    cells = [(n, c.strip()) for n, row in rows.items() for c in row if isinstance(c, str)]
    commas = [(n, c) for n, c in cells if "," in c and not np.isnan(number(c, ","))]
    if not commas:
        return "."
    point, comma = (np.isfinite([number(c, mark) for _, c in cells]).sum() for mark in ".,")
    if point == comma:
        raise ValueError(
            f"line {commas[0][0]}: the comma in {commas[0][1]!r} may mark decimals or thousands: "
            "give --decimal , or --decimal ."
        )
    return "." if point > comma else ","


def place(table: pd.DataFrame | pd.Series, label: int | str) -> str:
    return f"{table.index.name} {label}"


def check_read(cells: pd.Series, values: pd.Series, kind: str) -> None:
    if (bad := cells[cells.notna().to_numpy() & ~np.isfinite(values.to_numpy())]).size:
        line = bad.index[0]
        message = f"{place(bad, line)}: '{bad.iloc[0]}' in column {cells.name} is not {kind}"
        if str(cells.name).isdigit() and line in cells.index[:50]:
            message += f". If that is the header, give --header {line}"
        raise ValueError(message)


def without_codes(values: pd.Series, missing: Sequence[float] | None) -> pd.Series:
    """NaN in place of the `missing` values. If none are given, raise at a usual code for one."""
    if missing is not None:  # The file may hold them in single precision.
        return values.mask(np.isclose(values.to_numpy()[:, None], missing, 1e-7, 0).any(axis=1))
    usual = np.isin(values, _CODES)
    low, high = values[~usual].min(), values[~usual].max()
    if len(codes := values[usual & ((values < 2 * low - high) | (values > 2 * high - low))]):
        listed = ",".join(f"{code:g}" for code in codes.unique())
        raise ValueError(
            f"{place(values, codes.index[0])}: {codes.iloc[0]:g} in column {values.name} may be a "
            f"code for a missing value: give --missing={listed} to read it as a gap, or "
            "--missing none if it was measured"
        )
    return values
