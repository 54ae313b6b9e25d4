"""Numbers and dates, as people and spreadsheets spell them."""

import re
import warnings

import pandas as pd

NAMED_MONTH = r"\d+\W[A-Za-z]{3,9}\W\d+|[A-Za-z]{3,9} \d+, \d{4}"
_GROUPED = r"[-+]?[1-9]\d{{0,2}}(?:[{}]\d{{3}})+"
_NO_TEXT = pd.Series([""])


def is_numeric(column: pd.Series) -> bool:
    """Whether the cells are numbers already, and not text."""
    return column.dtype.kind == "f"


def filled(column: pd.Series) -> pd.Series:
    return column.notna() if is_numeric(column) else column != ""


def decimal_mark(cells: pd.DataFrame) -> str:
    """The comma, if the table's numbers show it to be their decimal mark."""
    text = pd.concat([cells[name] for name in cells if not is_numeric(cells[name])] or [_NO_TEXT])
    text = text[text.str.contains(",", regex=False)]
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
    text, group = column.str.replace("−", "-"), {".": ",", ",": "."}[decimal]
    marks = f"[{group}' \xa0\u202f]"
    if text.str.contains(marks).any():
        grouped = text.str.match(_GROUPED.format(marks[1:-1]) + rf"(?:[{decimal}]\d*)?$")
        text = text.mask(grouped, text.str.replace(marks, "", regex=True))
        text = text.mask(text.str.contains(marks), "")
    text = text.str.replace(decimal, ".").str.replace("D", "e")
    return text.where(pd.to_numeric(text, errors="coerce").notna(), "nan").astype(float)


def seconds(column: pd.Series) -> pd.Series | None:
    """Dates or times of day as seconds from the earliest, with NaN for a cell that is neither."""
    if is_numeric(column):
        return None
    written = column[column != ""]
    if not written.iloc[:20].str.contains(r"\d[-/.]\d+[-/.]\d|\d:\d\d|" + NAMED_MONTH).any():
        return None
    if written.iloc[:20].str.fullmatch(r"(\d+ days? )?\d+:\d\d(:\d\d)?([.,]\d+)?").all():
        if (short := written[written.str.fullmatch(r"\d+:\d\d")]).size:
            raise ValueError(f"line {short.index[0]}: {short.iloc[0]!r} may be in hours or minutes")
        text = column.str.replace(",", ".").str.replace(r"^(\d+:[\d.]+)$", r"0:\1", regex=True)
        spans = pd.to_timedelta(text, errors="coerce")
        return (spans - spans.min()).dt.total_seconds()
    readings = []
    iso = bool(re.match(r"\d{4}-\d\d-", written.iloc[0]))
    for options in [{"format": "ISO8601"}] if iso else [{"dayfirst": False}, {"dayfirst": True}]:
        with warnings.catch_warnings(action="ignore"):  # pandas remarks on the order it was given
            dates = pd.to_datetime(column, utc=True, errors="coerce", **options)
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
