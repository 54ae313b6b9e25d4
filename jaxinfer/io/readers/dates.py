"""Dates and times of day, as seconds."""

import re
import warnings
import zoneinfo
from datetime import datetime

import pandas as pd

DATE = re.compile(r".*\d:\d\d|\d+([-/.])\d\d?\1\d|\d+\W[A-Za-z]{3,9}\W\d|[A-Za-z]{3,9} \d+, \d{4}")
TIME_OF_DAY = re.compile(r"(\d+ days?,? )?\d+:\d\d(:\d\d)?([.,]\d+)?( ?[AaPp][Mm])?$")
_ZONE = r"(\d:\d\d[\d:.,]*(?: ?[AP]M)?) ([A-Z][a-z]+/[\w/-]+|[A-Z]{3,5})(?![-+\w])"


def is_dated(column: pd.Series, form: re.Pattern[str] = DATE) -> bool:
    """Whether it holds dates, times of day or durations, or just those of one `form`."""
    first = column.dropna().iloc[:20].astype(str) if column.dtype.kind in "OmM" else []
    return 2 * sum(bool(form.match(cell)) for cell in first) > len(first)


def seconds(column: pd.Series) -> tuple[pd.Series, float | None]:
    """Counted from the earliest, with NaN for what is no date or time; and the epoch of dates."""
    moments, undated = column.dropna(), is_dated(column, TIME_OF_DAY)
    if column.dtype.kind not in "mM":
        moments = (_times_of_day if undated else _dates)(moments.astype(str))
    first = moments.min()
    epoch = first.timestamp() if isinstance(first, pd.Timestamp) and not undated else None
    return (moments - first).dt.total_seconds().reindex(column.index), epoch


def _times_of_day(text: pd.Series) -> pd.Series:
    if text.iloc[0].upper().endswith("M"):
        return pd.to_datetime(text, format="mixed", errors="coerce")
    if (short := text[text.str.fullmatch(r"\d+:\d\d")]).size:
        place = f"line {short.index[0]}: {short.iloc[0]!r}"
        raise ValueError(f"{place} may be in hours or minutes: write times as 01:30:00")
    text = text.str.replace(",", ".").str.replace(r"^(\d+:[\d.]+)$", r"0:\1", regex=True)
    return pd.to_timedelta(text, errors="coerce")


def _dates(text: pd.Series) -> pd.Series:
    zones, first = None, text.iloc[0]
    if re.search(_ZONE, first):
        zones, text = text.str.extract(_ZONE)[1], text.str.replace(_ZONE, r"\1", regex=True)
    if (timed := text.str.contains(":", regex=False)).any() and not timed.all():
        clock = re.findall(r"[ T]\d+:[\d:.]*", text[timed].iloc[0] + " 0:")[0]
        text = text.where(timed, text + re.sub(r"\d", "0", clock))  # Spreadsheets omit midnight.
    forms: list[dict] = [{"dayfirst": False}, {"dayfirst": True}]
    if first[:4].isdigit():
        forms = [{"format": "ISO8601"} if first[4] == "-" and "M" not in first else {}]
    with warnings.catch_warnings(action="ignore"):  # pandas remarks on the order it was given
        readings = [pd.to_datetime(text, utc=True, errors="coerce", **form) for form in forms]
    best, other = max(readings, key=_fit), max(readings[::-1], key=_fit)
    if not (best - best.min()).equals(other - other.min()):
        place = f"line {text.index[0]}: {first!r}"
        raise ValueError(f"{place} may begin with the day or the month: write dates as 2024-01-31")
    return best if zones is None or not best.count() else _universal(best, zones)


def _fit(dates: pd.Series) -> tuple[int, bool, bool]:
    """How many are dates, whether they are in order, and whether they are as even as months."""
    steps = dates.dropna().diff().dt.total_seconds().dropna()
    ordered = bool((steps >= 0).all() or (steps <= 0).all())
    return dates.count(), ordered, ordered and steps.abs().max() <= 1.11 * steps.abs().min()


def _universal(dates: pd.Series, zones: pd.Series) -> pd.Series:
    """Local dates, moved to one clock. A lone name that no place uses is ignored."""
    names, known = set(zones.dropna()), zoneinfo.available_timezones()
    if len(names) == 1 and "/" in min(names) and names <= known:
        return dates.dt.tz_localize(None).dt.tz_localize(min(names), "infer", "NaT")
    for name in sorted(known):  # A place that uses all these names says how far apart they are.
        year, zone = dates.min().year, zoneinfo.ZoneInfo(name)
        seasons = [datetime(year, month, 1, tzinfo=zone) for month in (1, 7)]
        if names <= (offsets := {day.tzname(): day.utcoffset() for day in seasons}).keys():
            return dates - pd.to_timedelta(zones.ffill().map(offsets))
    if len(names) == 1 and "/" not in min(names):
        return dates
    raise ValueError(f"no one place has the zones {sorted(names)}: write offsets, such as +01:00")
