"""Recordings in text tables: which column is the time, and which are the variables."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

try:
    import pandas as pd
except ImportError as error:
    raise ImportError("reading tables needs pandas: pip install 'jaxinfer[io]'") from error

from jaxinfer.inference.containers import names_time
from jaxinfer.io import cells as reading

_COUNTER = r"(index|idx|row|frame|sample|step|n|no|nr|id|unnamed)([\W_].*)?|#"
_BEFORE_PRESENT = r"(.*[\W_])?(bp|b2k|ago)([\W_].*)?"


def read_table(
    path: str | Path,
    columns: Sequence[str] | None = None,
    *,
    time: str | None = None,
    decimal: str | None = None,
) -> pd.DataFrame:
    """The variables of a CSV, TSV or whitespace table, with the oldest sample first.

    The index holds the times (seconds, for dates), or row numbers if the file has none. Missing
    values are NaN. Anything that can be read in two ways raises a `ValueError`.

    Args:
        path: The file, in UTF-8.
        columns: The variables, by name in any letter case or by number from 1. By default, every
            column of numbers but the time and a row counter.
        time: The column of times, likewise, if its name does not show it; "-age" counts backwards.
        decimal: "." or ",", where the numbers leave it open.
    """
    if decimal not in (None, ".", ","):
        raise ValueError(f"the decimal mark is '.' or ',', not {decimal!r}")
    try:
        cells = reading.read_cells(Path(path), decimal)
        return _table(cells, columns, time, decimal or reading.decimal_mark(cells))
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _table(
    cells: pd.DataFrame, columns: Sequence[str] | None, time: str | None, decimal: str
) -> pd.DataFrame:
    filled = (cells != "").any(axis=1)
    cells = cells.loc[: filled[filled].index[-1]]
    chosen = [_find(cells, name) for name in columns or []]
    values = cells.apply(reading.numbers, decimal=decimal)
    others = [name for name in cells if name not in chosen]
    clocks = [_find(cells, time.removeprefix("-"))] if time else _clocks(cells, values, others)
    counters = [n for n in others if n not in clocks and _is_counter(n, values[n].dropna())]
    if not chosen:
        numeric = [n for n in cells if values[n].count() > (cells[n] != "").sum() / 10]
        chosen = [name for name in numeric if name not in clocks + counters]
        for name in chosen:
            _check_variable(name, values[name].dropna())
    if not chosen:
        raise ValueError(f"none of the columns {list(cells)} holds a variable")
    for name in chosen:
        _check_read(cells[name], values[name], "a number")
    table = values[chosen]
    if clocks:
        t = _times(cells[clocks], values, time)
        table = table[t.notna() | table.notna().any(axis=1)]
        table = _ordered(table, t[table.index].rename("time"))
    elif counters:
        table = table[values[counters[0]].notna()]
        table.index = pd.Index(values[counters[0]].dropna().to_numpy(np.int64))
    else:
        table = table.reset_index(drop=True)
    return table.rename(
        columns=lambda name: f"x{chosen.index(name) + 1}" if name.isdigit() else name
    )


def _find(cells: pd.DataFrame, name: str) -> str:
    for plain in (str, str.lower, lambda text: re.split(r"\s*[\[(]", text.lower())[0]):
        if len(found := [c for c in cells if plain(c) == plain(name.strip())]) == 1:
            return found[0]
    if name.isdigit() and 1 <= int(name) <= cells.shape[1]:
        return cells.columns[int(name) - 1]
    raise ValueError(f"there is no single column {name!r} among {list(cells)}")


def _clocks(cells: pd.DataFrame, values: pd.DataFrame, names: list[str]) -> list[str]:
    """The column of times, or a date and a time of day."""
    dated = [n for n in names if not values[n].count() and reading.seconds(cells[n]) is not None]
    named = [n for n in names if n not in dated and names_time(n, values[n].dropna().to_numpy())]
    if len(dated) + len(named) > 1 and (named or len(dated) > 2):
        raise ValueError(f"the columns {dated + named} all look like times: choose one with --time")
    return dated + named


def _is_counter(name: str, values: pd.Series) -> bool:
    steps = values.diff().iloc[1:]
    if steps.empty or (values % 1).any() or (steps <= 0).any():
        return False
    return bool(re.fullmatch(_COUNTER, name.lower()) or (name == "1" and steps.median() == 1))


def _check_variable(name: str, values: pd.Series) -> None:
    steps = values.diff().iloc[1:]
    if not steps.any():
        raise ValueError(f"column {name} never changes: choose the variables with --columns")
    if len(steps) > 5 and max((steps >= 0).mean(), (steps <= 0).mean()) > 0.98:
        raise ValueError(
            f"column {name} moves one way only, as a time or an index does: give --time {name} if "
            "it is the time, and else choose the variables with --columns"
        )


def _check_read(text: pd.Series, values: pd.Series, kind: str) -> None:
    if (bad := text[(text != "") & ~np.isfinite(values)]).size:
        raise ValueError(
            f"line {bad.index[0]}: {bad.iloc[0]!r} in column {text.name} is not {kind}"
        )
    codes = values.isin([-99, -99.9, -99.99, -999, -999.9, -999.99, -9999, -99999, 9999, 99999])
    rest = values[~codes]
    if (
        kind == "a number"
        and (odd := text[codes & ((values - rest.mean()).abs() > 10 * rest.std())]).size
    ):
        raise ValueError(
            f"line {odd.index[0]}: {odd.iloc[0]} in column {text.name} looks like a code for a "
            "missing value: leave such cells empty"
        )


def _times(cells: pd.DataFrame, values: pd.DataFrame, asked: str | None) -> pd.Series:
    name, text = cells.columns[0], cells.iloc[:, 0]
    if cells.shape[1] == 2:
        text = (text + " " + cells.iloc[:, 1]).str.strip().rename(name)
    t = values[name] if values[name].count() else reading.seconds(text)
    t = values[name] if t is None else t
    _check_read(text, t, "a time")
    if not asked and values[name].count() and name.lower().startswith("date"):
        raise ValueError(f"the dates are plain numbers: give --time {name} to use them as they are")
    backwards = bool(re.fullmatch(_BEFORE_PRESENT, name.lower())) or (asked or "").startswith("-")
    if not backwards and not asked and name.lower().startswith("age"):
        raise ValueError(
            f"give --time={name} if {name} grows with time, or --time=-{name} if it counts back"
        )
    return -t if backwards else t


def _ordered(table: pd.DataFrame, t: pd.Series) -> pd.DataFrame:
    if t.hasnans:
        raise ValueError(f"line {t.isna().idxmax()} has values but no time")
    if (again := t.duplicated()).any():
        raise ValueError(
            f"line {again.idxmax()} repeats the time of line {t.eq(t[again.idxmax()]).idxmax()}: "
            "remove one, write the times with more digits, or put each run in a file of its own"
        )
    return table.set_index(t).sort_index()
