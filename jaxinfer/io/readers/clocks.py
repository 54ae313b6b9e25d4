"""The column of a table that holds its times, those times as numbers, and the rows' order."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxinfer.data.conversion import names_time
from jaxinfer.data.recording import SECONDS, find, split_unit
from jaxinfer.io.readers.dates import TIME_OF_DAY, is_dated, seconds
from jaxinfer.io.readers.spelling import check_read, place

_BEFORE_PRESENT = r"(.*[\W_])?(bp|b2k|ago)([\W_].*)?"
_SPANS = r"(?i)(micro|milli|minute|hour|day|week|month)s?"
_DAY = (86400,)
_SERIALS = 25569, 73050  # the days by which spreadsheets count the years 1970 to 2099
_NANOSECONDS = 1e17, 4.2e18  # since 1970, for the years 1973 to 2100


class Clock(NamedTuple):
    """The time or the number of each row, and the periods after which it may start again."""

    t: pd.Series
    unit: str = ""
    periods: tuple[int, ...] = (2**16, 2**32)
    epoch: float | None = None  # As that of a `Channel`.


def clock_columns(
    cells: pd.DataFrame, values: pd.DataFrame, units: dict[str, str], asked: str | None
) -> list[str]:
    """The column of times, or a date and a time of day, or none."""
    if asked:
        return [values.columns[find(list(values), asked.lstrip("-"), "column")]]
    dated = [n for n in cells if is_dated(cells[n])]
    numeric = {n: values[n].dropna() for n in cells if n not in dated}
    named = [n for n in numeric if names_time(n) and split_unit(n)[0].split("_")[0] != "T"]
    if not dated + named:  # T may be a temperature, and an interval between beats is in seconds.
        spans = [n for n in numeric if _unit(n, units) in SECONDS or re.fullmatch(_SPANS, n)]
        named = [n for n in spans if ticks(numeric[n])]
        named = named or [n for n, x in numeric.items() if hints_at_time(n) and _is_line(x)]
    hours = [n for n in dated if is_dated(cells[n], TIME_OF_DAY)]
    if len(found := dated + named) > 1 and (named or len(dated) > 2 or len(hours) != 1):
        raise ValueError(f"the columns {found} all look like times: choose one with --time")
    return sorted(found, key=hours.__contains__)


def hints_at_time(name: str) -> bool:
    """Whether it names a time, perhaps among other words, as "POSITION_T" does."""
    return any(map(names_time, [name, *name.split("_")]))


def _unit(name: str, units: dict[str, str]) -> str:
    return units.get(name) or split_unit(name)[1]


def ticks(values: pd.Series) -> bool:
    """Whether it moves one way, or covers an even grid in any order and any number of times."""
    steps, counts = np.diff(np.unique(values)), values.value_counts()
    if len(steps) < 2 or abs(np.sign(np.diff(values)).mean()) > 0.9:
        return len(steps) >= 2
    return is_even(steps) and counts.iloc[0] <= counts[values.min()]


def is_even(steps: np.ndarray) -> bool:
    """Whether most of these steps are the same, and not zero."""
    usual = np.median(steps) if len(steps) else 0
    return bool(usual and np.isclose(steps, usual, rtol=0.01, atol=0).mean() > 0.8)


def _is_line(values: pd.Series) -> bool:
    return is_even(np.diff(unrounded(values.to_numpy())))


def check_is_no_clock(values: pd.Series) -> None:
    """In a table without times, a straight line may be the clock under another name."""
    if len(values) > 5 and _is_line(values):
        raise ValueError(
            f"column {values.name} moves in even steps from {place(values, values.index[0])} on: "
            f"give --time {values.name} if it is the time, and else name the --channels"
        )


def read_clock(cells: pd.DataFrame, t: pd.Series, asked: str, units: dict[str, str]) -> Clock:
    """From the `cells` of the clock's columns, and the numbers `t` in the first of them."""
    name, column, sign = str(t.name), cells.iloc[:, 0], -1 if asked.startswith("-") else 1
    if cells.shape[1] == 2:
        column = (column.astype(str) + " " + cells.iloc[:, 1].astype(str)).where(column.notna())
    elif name.lower().startswith("date") and t.between(1e7, 1e8).all():
        column = pd.to_datetime(t.map("{:.0f}".format), format="%Y%m%d", errors="coerce")
    if is_dated(column):
        t, epoch = seconds(column)
        check_read(cells[name], t := t.rename(name), "a time")
        periods = _DAY if is_dated(column, TIME_OF_DAY) else ()
        return Clock(sign * t, "s", periods, epoch and sign * epoch)
    check_read(column, t, "a time")
    days = "stamp" in name.lower() and t.dropna().between(*_SERIALS).all() and t.diff().median() < 1
    if not asked and (days or name.lower().startswith("date")):
        raise ValueError(f"the dates are plain numbers: give --time {name} to use them as they are")
    if re.fullmatch(_BEFORE_PRESENT, name.lower()):
        sign = -1
    elif not asked and name.lower().startswith("age"):
        raise ValueError(f"give --time=-{name} if {name} counts back, and else --time={name}")
    ending = re.split(r"[\W_]", name.lower())[-1]
    unit = _unit(name, units) or (ending if ending in SECONDS else "")
    if column.dtype.kind in "iu" and t.max() > 2**53:  # A float would lose the last digits.
        unit = unit or ("ns" if t.between(*_NANOSECONDS).all() else "")
        return Clock(
            sign * (column - column.min()).astype(float), unit, epoch=sign * float(t.min())
        )
    return Clock(sign * t, unit)


def in_order(clock: Clock, runs: pd.Series, advice: Callable[[], str]) -> pd.Series:
    """The times, sorted within each run. `advice` names a column of runs, if one fits."""
    t = clock.t.dropna()

    def by_run(column: pd.Series) -> Any:
        return column.groupby(runs, observed=True)

    if not ((steps := by_run(t).diff()) <= 0).any():
        return t
    way = -1 if np.sign(steps).sum() < 0 else 1
    steps = way * steps
    shuffled = (steps < 0).sum() > max(1, steps.count() / 4)
    for period in clock.periods:  # With its period added, a wrap is an ordinary step.
        wraps = (steps < -period / 2) & (steps + period).between(0, 2 * steps.max())
        if not shuffled or is_even((steps + period * wraps).dropna().to_numpy()):
            t, steps = t + way * period * by_run(wraps).cumsum(), steps + period * wraps
    if (again := pd.concat([runs[t.index], t], axis=1).duplicated()).any():
        line, fix = again.idxmax(), "remove one, write the times with more digits, or give --run"
        if steps[line] == steps.median() - 3600:
            fix = "if the clocks went back an hour, write the times with their zone"
        first = (t.eq(t[line]) & runs.eq(runs[line])).idxmax()
        raise ValueError(
            f"{place(t, line)} repeats the time of {place(t, first)}: {advice() or fix}"
        )
    # Sorting must neither hide a wrap of another period, nor weave two runs together.
    span, t = by_run(t).transform("max") - by_run(t).transform("min"), t.sort_values()
    wrapped = clock.periods and (span + steps <= steps.median()).any()
    woven = by_run(by_run(steps < 0).cumsum()[t.index]).diff().abs().sum() > 5 * (steps < 0).sum()
    if not shuffled and (wrapped or woven):
        fix = "sort the rows, undo the clock's wrap, or give each run a file of its own"
        raise ValueError(f"the time starts again at {place(t, steps.idxmin())}: {advice() or fix}")
    return t - t.min() if clock.periods == _DAY else t


def unrounded(t: np.ndarray) -> np.ndarray:
    """An even clock, if `t` is one in float32 or with few digits: 0.003, 0.007, 0.010."""
    if len(t) < 20 or (spread := np.ptp(steps := np.diff(t))) < 1e-6 * steps.min():
        return t
    digit, even = 10 ** np.round(np.log10(spread)), np.linspace(t[0], t[-1], len(t))
    single = 2 * np.finfo(np.float32).eps * np.abs(t).max()
    if np.abs(t - even).max() < single < steps.min() / 2:
        return even
    rounded = abs(spread / digit - 1) < 1e-3 and steps.min() > 1.5 * digit
    return even if rounded and np.abs(t - even).max() <= digit else t
