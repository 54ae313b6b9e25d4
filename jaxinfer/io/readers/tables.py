"""Tables of samples: which column is the time, and which are the variables."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxinfer.data.conversion import names_time
from jaxinfer.data.recording import Wanted, find, split_unit
from jaxinfer.io.readers import spelling

_COUNTER = r"(index|idx|row|frame|sample|step|n|no|nr|id|unnamed)([\W_].*)?|#"
_BEFORE_PRESENT = r"(.*[\W_])?(bp|b2k|ago)([\W_].*)?"
_SERIALS = 25569, 73050  # the days by which spreadsheets count the years 1970 to 2099
_MISSING_CODES = [-99, -99.9, -99.99, -999, -999.9, -999.99, -9999, -99999, 9999, 99999]


class Choices(NamedTuple):
    """What the user has said about a table. See `read`."""

    channels: Wanted = None
    time: str | None = None
    decimal: str | None = None
    empty_rows: str | None = None

    def check(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"the decimal mark is '.' or ',', not {self.decimal!r}")
        if self.empty_rows not in (None, "missing", "skip"):
            raise ValueError(f"empty rows are 'missing' or 'skip', not {self.empty_rows!r}")


def variables(cells: pd.DataFrame, choices: Choices) -> pd.DataFrame:
    """The chosen columns as numbers. `attrs` has the "units" of a row of them, and "time_unit"."""
    units, empty = cells.attrs.pop("units", {}), cells.attrs.pop("empty", [])
    if not (filled := cells.apply(spelling.filled)).any(axis=None):
        raise ValueError("it holds no data")
    cells, names = cells.loc[: filled.any(axis=1)[::-1].idxmax()], list(cells)
    chosen, time = [names[find(names, name)] for name in choices.channels or []], choices.time
    values = cells.apply(spelling.numbers, decimal=choices.decimal or spelling.decimal_mark(cells))
    others = [name for name in cells if name not in chosen]
    clocks = [names[find(names, time.lstrip("-"))]] if time else _clocks(cells, values, others)
    counters = [n for n in others if n not in clocks and _is_counter(n, values[n].dropna())]
    if not chosen:
        numeric = [n for n in cells if values[n].count() > filled[n].sum() / 10]
        chosen = [name for name in numeric if name not in clocks + counters]
        for name in chosen:
            _check_variable(name, values[name].dropna())
    if not chosen:
        raise ValueError(f"none of the columns {names} holds a variable")
    for name in chosen:
        _check_read(cells[name], values[name], "a number")
        _check_codes(values[name])
    table, time_unit = values[chosen], ""
    if clocks:
        t = _times(cells[clocks], values, time)
        table = table[t.notna() | table.notna().any(axis=1)]
        table = _ordered(table, t[table.index].rename("time"))
        time_unit = _time_unit(clocks[0], units) if values[clocks[0]].count() else "s"
    elif counters:
        table = _counted(table, values[counters[0]])
    else:
        table = _without_spacers(table, empty, choices.empty_rows).reset_index(drop=True)
    table.columns = [f"x{i}" if name.isdigit() else name for i, name in enumerate(chosen, 1)]
    table.attrs = {"units": [units.get(name, "") for name in chosen], "time_unit": time_unit}
    return table


def _time_unit(name: str, units: dict[str, str]) -> str:
    suffix = re.search(r"(?:^|[\W_])([mnuµ]?s|sec|secs|seconds|min|minutes|h|hours)$", name.lower())
    return units.get(name) or split_unit(name)[1] or (suffix[1] if suffix else "")


def _counted(table: pd.DataFrame, counter: pd.Series) -> pd.DataFrame:
    if (lost := counter.isna() & table.notna().any(axis=1)).any():
        raise ValueError(f"{_place(table, lost.idxmax())} has values but no {counter.name}")
    return table[counter.notna()].set_index(counter.dropna().to_numpy(np.int64))


def _without_spacers(table: pd.DataFrame, empty: Sequence[int], rule: str | None) -> pd.DataFrame:
    """Without times, nothing shows whether a sample was lost at an empty row."""
    if len(inner := table.index.intersection(empty)) and rule is None:
        raise ValueError(
            f"{_place(table, inner[0])} is empty: give --empty-rows missing if such a row stands "
            "for a lost sample, and else --empty-rows skip"
        )
    return table.drop(inner) if rule == "skip" else table


def _place(table: pd.DataFrame | pd.Series, label: int) -> str:
    return f"{table.index.name} {label}"


def _clocks(cells: pd.DataFrame, values: pd.DataFrame, names: list[str]) -> list[str]:
    """The column of times, or a date and a time of day."""
    dated = [n for n in names if not values[n].count() and spelling.seconds(cells[n]) is not None]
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
        raise ValueError(f"column {name} never changes: choose the variables with --channels")
    if len(steps) > 5 and max((steps >= 0).mean(), (steps <= 0).mean()) > 0.98:
        raise ValueError(
            f"column {name} moves one way only, as a time or an index does: give --time {name} if "
            "it is the time, and else choose the variables with --channels"
        )


def _check_read(cells: pd.Series, values: pd.Series, kind: str) -> None:
    if (bad := cells[spelling.filled(cells) & ~np.isfinite(values)]).size:
        raise ValueError(
            f"{_place(bad, bad.index[0])}: '{bad.iloc[0]}' in column {cells.name} is not {kind}"
        )


def _check_codes(values: pd.Series) -> None:
    codes = values.isin(_MISSING_CODES)
    rest = values[~codes]
    if (odd := values[codes & ((values - rest.mean()).abs() > 10 * rest.std())]).size:
        raise ValueError(
            f"{_place(odd, odd.index[0])}: {odd.iloc[0]:g} in column {values.name} looks like a "
            "code for a missing value: leave such cells empty, or write NaN"
        )


def _times(cells: pd.DataFrame, values: pd.DataFrame, asked: str | None) -> pd.Series:
    name, text = cells.columns[0], cells.iloc[:, 0]
    if cells.shape[1] == 2:
        text = (text + " " + cells.iloc[:, 1]).str.strip().rename(name)
    t = values[name] if values[name].count() else spelling.seconds(text)
    t = values[name] if t is None else t
    _check_read(text, t, "a time")
    days = "stamp" in name.lower() and t.dropna().between(*_SERIALS).all() and t.diff().median() < 1
    if not asked and values[name].count() and (days or name.lower().startswith("date")):
        raise ValueError(f"the dates are plain numbers: give --time {name} to use them as they are")
    backwards = bool(re.fullmatch(_BEFORE_PRESENT, name.lower())) or (asked or "").startswith("-")
    if not backwards and not asked and name.lower().startswith("age"):
        raise ValueError(
            f"give --time={name} if {name} grows with time, or --time=-{name} if it counts back"
        )
    return -t if backwards else t


def _ordered(table: pd.DataFrame, t: pd.Series) -> pd.DataFrame:
    if t.hasnans:
        raise ValueError(f"{_place(t, t.isna().idxmax())} has values but no time")
    if (again := t.duplicated()).any():
        first = t.eq(t[again.idxmax()]).idxmax()
        raise ValueError(
            f"{_place(t, again.idxmax())} repeats the time of {_place(t, first)}: remove one, "
            "write the times with more digits, or put each run in a file of its own"
        )
    _check_one_run(t)
    table = table.set_index(t).sort_index()
    return table.set_index(pd.Index(_unrounded(table.index.to_numpy()), name="time"))


def _check_one_run(t: pd.Series) -> None:
    """Sorting must not weave together runs that follow each other and cover the same times."""
    steps = np.sign(np.diff(t.to_numpy(), prepend=t.iloc[0]))
    turns = steps == (-1 if steps.sum() >= 0 else 1)
    changes = np.count_nonzero(np.diff(np.cumsum(turns)[np.argsort(t.to_numpy())]))
    if turns.sum() < len(t) / 10 and changes > 5 * turns.sum():
        raise ValueError(
            f"the time starts again at {_place(t, t.index[turns.argmax()])}: put each run in a "
            "file of its own, or sort the rows"
        )


def _unrounded(t: np.ndarray) -> np.ndarray:
    """An even clock, if `t` is one in float32 or with few digits: 0.003, 0.007, 0.010."""
    if len(t) < 20 or (spread := np.ptp(steps := np.diff(t))) < 1e-6 * steps.min():
        return t
    digit, even = 10 ** np.round(np.log10(spread)), np.linspace(t[0], t[-1], len(t))
    single = 2 * np.finfo(np.float32).eps * np.abs(t).max()
    if np.abs(t - even).max() < single < steps.min() / 2:
        return even
    rounded = abs(spread / digit - 1) < 1e-3 and steps.min() > 1.5 * digit
    return even if rounded and np.abs(t - even).max() <= digit else t
