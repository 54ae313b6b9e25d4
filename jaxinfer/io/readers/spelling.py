"""Numbers and dates, as people and spreadsheets spell them."""

import re
import warnings
import zoneinfo
from datetime import datetime

import numpy as np
import pandas as pd

_NAMED_MONTH = r"\d+\W[A-Za-z]{3,9}\W\d+|[A-Za-z]{3,9} \d+, \d{4}"
_GROUPED = r"[-+]?[1-9]\d{{0,2}}(?:[{}]\d{{3}})+"
_NO_TEXT = pd.Series([""])
_NEGATIVE = r"^(?:\(([\d.,' ]+)\)|([\d.,' ]+)-)$"  # as accountants write it: (1.5) or 1.5-
_VALUE = re.compile(
    r"[-+−]?([.,]?\d[-+−\d.,:/ eEdDTZ'\xa0\u202f]*|inf)|\([\d.,' ]+\)|.*\d:\d\d.*|" + _NAMED_MONTH
)
_ZONE = r"(\d:\d\d[\d:.,]*(?: ?[AP]M)?) ([A-Z][a-z]+/[\w/-]+|[A-Z]{3,5})(?![-+\w])"
MISSING = {"", "-", "--", "–", "—", ".", "?", "na", "n/a", "#n/a", "nan", "null", "none", "<na>"}
EXACT = 2**53  # the whole numbers that a float holds


def kinds(row: list[str]) -> list[str]:
    """For each cell: "" if it is missing, "value" for a number or a date, and else "text"."""
    return ["" if c.lower() in MISSING else "value" if _VALUE.fullmatch(c) else "text" for c in row]


def place(table: pd.DataFrame | pd.Series, label: int | str) -> str:
    return f"{table.index.name} {label}"


def check_read(cells: pd.Series, values: pd.Series, kind: str) -> None:
    if (bad := cells[filled(cells).to_numpy() & ~np.isfinite(values.to_numpy())]).size:
        column = f" in column {cells.name}" if cells.name else ""
        line, unnamed = bad.index[0], str(cells.name).isdigit() and len(bad) < 5
        advice = f". If that is the header, give --header {line}"
        advice *= unnamed and bad.index.name == "line" and bool(line < cells.index[0] + 50)
        raise ValueError(f"{place(bad, line)}: '{bad.iloc[0]}'{column} is not {kind}{advice}")


def is_numeric(column: pd.Series) -> bool:
    """Whether the cells are numbers already, and not text."""
    return column.dtype.kind == "f"


def filled(column: pd.Series) -> pd.Series:
    return column.notna() if is_numeric(column) else column != ""


def decimal_mark(cells: pd.DataFrame) -> str:
    """The comma, if the table's numbers show it to be their decimal mark."""
    text = pd.concat([cells[name] for name in cells if not is_numeric(cells[name])] or [_NO_TEXT])
    text = _signed(text[text.str.contains(",", regex=False)])
    text = text[text.str.fullmatch(r"[-+−]?[\d.' \xa0\u202f]*,[\d,.]+([eE][-+]?\d+)?")]
    if text.empty or text.str.contains(r",.*[.,]").any():
        return "."
    if text.str.fullmatch(_GROUPED.format(",")).all():
        raise ValueError(
            f"line {text.index[0]}: the comma in {text.iloc[0]!r} may mark decimals or "
            "thousands: give --decimal , or --decimal ."
        )
    return ","


def numbers(column: pd.Series, decimal: str) -> pd.Series:
    """Floats, with NaN for missing cells and for any that are not numbers."""
    if is_numeric(column):
        return column
    text, group = _signed(column), {".": ",", ",": "."}[decimal]
    marks = f"[{group}' \xa0\u202f]"
    if text.str.contains(marks).any():
        grouped = text.str.match(_GROUPED.format(marks[1:-1]) + rf"(?:[{decimal}]\d*)?$")
        text = text.mask(grouped, text.str.replace(marks, "", regex=True))
        text = text.mask(text.str.contains(marks), "")
    text = text.str.replace(decimal, ".").str.replace("D", "e")
    return text.where(pd.to_numeric(text, errors="coerce").notna(), "nan").astype(float)


def _signed(text: pd.Series) -> pd.Series:
    text = text.str.replace("−", "-")
    ends = text.str.endswith((")", "-"))
    return text.str.replace(_NEGATIVE, r"-\1\2", regex=True) if ends.any() else text


def from_least(column: pd.Series, values: pd.Series) -> pd.Series:
    """Whole numbers too long for a float, counted exactly from the least. Others keep `values`."""
    if not (written := column[column != ""]).str.fullmatch(r"\d+").all():
        return values
    least = min(whole := [int(text) for text in written])
    return pd.Series([n - least for n in whole], written.index, float, column.name).reindex_like(
        column
    )


def seconds(column: pd.Series) -> pd.Series | None:
    """Dates or times of day as seconds from the earliest, with NaN for a cell that is neither."""
    if is_numeric(column):
        return None
    written = column[column != ""]
    if not written.iloc[:20].str.contains(r"\d[-/.]\d+[-/.]\d|\d:\d\d|" + _NAMED_MONTH).any():
        return None
    if written.iloc[:20].str.fullmatch(r"(\d+ days? )?\d+:\d\d(:\d\d)?([.,]\d+)?").all():
        if (short := written[written.str.fullmatch(r"\d+:\d\d")]).size:
            raise ValueError(f"line {short.index[0]}: {short.iloc[0]!r} may be in hours or minutes")
        text = column.str.replace(",", ".").str.replace(r"^(\d+:[\d.]+)$", r"0:\1", regex=True)
        spans = pd.to_timedelta(text, errors="coerce")
        return (spans - spans.min()).dt.total_seconds()
    readings, zones = [], None
    if re.search(_ZONE, written.iloc[0]):
        zones, column = column.str.extract(_ZONE)[1], column.str.replace(_ZONE, r"\1", regex=True)
    if not (timed := column.str.contains(":", regex=False))[written.index].all() and timed.any():
        midnight = re.sub(
            r"\d", "0", re.findall(r"[ T]\d+:[\d:.]*", column[timed].iloc[0] + " 0:")[0]
        )
        column = column.mask(~timed & (column != ""), column + midnight)  # Spreadsheets omit it.
    iso = bool(re.match(r"\d{4}-\d\d-", written.iloc[0]))
    for options in [{"format": "ISO8601"}] if iso else [{"dayfirst": False}, {"dayfirst": True}]:
        with warnings.catch_warnings(action="ignore"):  # pandas remarks on the order it was given
            dates = pd.to_datetime(column, utc=True, errors="coerce", **options)
        dates = dates if zones is None or not dates.count() else _universal(dates, zones)
        readings.append((dates - dates.min()).dt.total_seconds())
    readings.sort(key=lambda reading: (reading.isna().sum(), (reading.diff() < 0).sum()))
    best, other = readings[0], readings[-1]
    steps = [reading.dropna().diff().dropna() for reading in (best, other)]
    if best.count() == other.count() and not best.equals(other) and (steps[1] > 0).all():
        even = [
            reading for reading, s in zip((best, other), steps, strict=True) if s.nunique() == 1
        ]
        if not even:
            raise ValueError(
                f"line {written.index[0]}: {written.iloc[0]!r} may begin with the day or the "
                "month: write dates as 2024-01-31"
            )
        return even[0]
    return best


def _universal(dates: pd.Series, zones: pd.Series) -> pd.Series:
    """Local dates, moved to one clock. Only differences matter, so a lone "CET" is ignored."""
    names, known = set(zones.dropna()), zoneinfo.available_timezones()
    if len(names) == 1:
        if "/" not in (name := names.pop()):
            return dates
        if name not in known:
            raise ValueError(f"{name} is not a known time zone: write offsets, such as +01:00")
        return dates.dt.tz_localize(None).dt.tz_localize(name, "infer", "NaT")
    for name in sorted(known):  # A place that uses all these names says how far apart they are.
        year, zone = dates.min().year, zoneinfo.ZoneInfo(name)
        seasons = [datetime(year, month, 1, tzinfo=zone) for month in (1, 7)]
        if names <= (offsets := {day.tzname(): day.utcoffset() for day in seasons}).keys():
            return dates - pd.to_timedelta(zones.map(offsets))
    raise ValueError(f"no one place has the zones {sorted(names)}: write offsets, such as +01:00")
