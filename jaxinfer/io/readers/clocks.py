"""The column of a table that holds its times, and those times as numbers."""

import re

import numpy as np
import pandas as pd

from jaxinfer.data.conversion import names_time
from jaxinfer.data.recording import SECONDS, split_unit
from jaxinfer.io.readers import spelling

_BEFORE_PRESENT = r"(.*[\W_])?(bp|b2k|ago)([\W_].*)?"
_SERIALS = 25569, 73050  # the days by which spreadsheets count the years 1970 to 2099
_NANOSECONDS = 1e17, 4.2e18  # since 1970, for the years 1973 to 2100


def clock_columns(
    cells: pd.DataFrame, values: pd.DataFrame, names: list[str], units: dict[str, str]
) -> list[str]:
    """The column of times, or a date and a time of day."""
    dated = [n for n in names if not values[n].count() and spelling.seconds(cells[n]) is not None]
    named = [n for n in names if n not in dated and names_time(n, values[n].dropna().to_numpy())]
    if not dated + named:  # An interval between beats has a unit of time too, but does not tick.
        named = [n for n in names if _unit(n, units) in SECONDS and _ticks(values[n].dropna())]
    if len(dated) + len(named) > 1 and (named or len(dated) > 2):
        raise ValueError(f"the columns {dated + named} all look like times: choose one with --time")
    return dated + named


def _unit(name: str, units: dict[str, str]) -> str:
    return units.get(name) or split_unit(name)[1]


def _ticks(values: pd.Series) -> bool:
    """Whether it rises throughout, or covers an even grid in any order and any number of times."""
    steps, counts = np.diff(np.unique(values)), values.value_counts()
    if len(steps) < 2 or (values.diff().iloc[1:] > 0).all():
        return len(steps) >= 2
    return is_even(steps) and counts.iloc[0] <= counts[values.min()]


def is_even(steps: np.ndarray) -> bool:
    """Whether most of these steps are the same."""
    return bool(len(steps) and np.isclose(steps, np.median(steps), rtol=0.01, atol=0).mean() > 0.8)


def times(
    cells: pd.DataFrame, values: pd.DataFrame, asked: str | None, units: dict[str, str]
) -> tuple[pd.Series, str]:
    """The time of each row and its unit, from the `cells` of the clock's columns."""
    name, text = cells.columns[0], cells.iloc[:, 0]
    if cells.shape[1] == 2:
        text = (text + " " + cells.iloc[:, 1]).str.strip().rename(name)
    plain = bool(values[name].count())
    t = values[name] if plain else spelling.seconds(text)
    t = values[name] if t is None else t
    spelling.check_read(text, t, "a time")
    days = "stamp" in name.lower() and t.dropna().between(*_SERIALS).all() and t.diff().median() < 1
    if not asked and plain and (days or name.lower().startswith("date")):
        raise ValueError(f"the dates are plain numbers: give --time {name} to use them as they are")
    backwards = bool(re.fullmatch(_BEFORE_PRESENT, name.lower())) or (asked or "").startswith("-")
    if not backwards and not asked and name.lower().startswith("age"):
        raise ValueError(
            f"give --time={name} if {name} grows with time, or --time=-{name} if it counts back"
        )
    ending = re.split(r"[\W_]", name.lower())[-1]
    unit = (_unit(name, units) or (ending if ending in SECONDS else "")) if plain else "s"
    if t.abs().max() > spelling.EXACT and not spelling.is_numeric(text):
        unit = unit or ("ns" if t.dropna().between(*_NANOSECONDS).all() else "")
        t = spelling.from_least(text, t)
    return -t if backwards else t, unit


def check_one_run(t: pd.Series, advice: str) -> None:
    """Sorting must not weave together runs that follow each other and cover the same times."""
    steps = np.sign(np.diff(t.to_numpy(), prepend=t.iloc[0]))
    turns = steps == (-1 if steps.sum() >= 0 else 1)
    changes = np.count_nonzero(np.diff(np.cumsum(turns)[np.argsort(t.to_numpy())]))
    if turns.sum() < len(t) / 10 and changes > 5 * turns.sum():
        place = spelling.place(t, t.index[turns.argmax()])
        raise ValueError(
            f"the time starts again at {place}: "
            + (advice or "put each run in a file of its own, or sort the rows")
        )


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
