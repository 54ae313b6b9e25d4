"""The cells of a text table: found among titles and comments, and read as numbers or dates."""

import csv
import re
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

_COMMENT = re.compile(r"\s*(#(?!N/A|[A-Z/0]+[!?])|%|//|```)")  # but not a spreadsheet's #DIV/0!
MISSING = {"", "-", "--", "–", "—", ".", "?", "na", "n/a", "#n/a", "nan", "null", "none", "<na>"}
_NAMED_MONTH = r"\d+\W[A-Za-z]{3,9}\W\d+|[A-Za-z]{3,9} \d+, \d{4}"
_VALUE = re.compile(r"[-+−]?([.,]?\d[-+\d.,:/ eEdDTZ'\xa0\u202f]*|inf)|.*\d:\d\d.*|" + _NAMED_MONTH)
_GROUPED = r"[-+]?[1-9]\d{{0,2}}(?:[{}]\d{{3}})+"


def read_cells(path: Path, decimal: str | None) -> pd.DataFrame:
    """The rows from the first values on, as text indexed by line number, with "" where missing.

    Columns are named by the header, or else numbered from 1.
    """
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8 text: save it as CSV UTF-8") from None
    body = {n: text for n, text in enumerate(lines, 1) if not _COMMENT.match(text)}
    written = [text for text in body.values() if text.strip()]
    if not written:
        raise ValueError("it holds no data")
    separator = _separator(written, decimal)
    rows = {n: _split(text, separator, n) for n, text in body.items()}
    width = Counter(len(row) for row in rows.values() if any(row)).most_common(1) or [(1, 0)]
    if (first := _first_values(rows, width[0][0])) is None:
        raise ValueError("no line holds a row of numbers")
    header = _header(lines, rows, first, separator)
    count = max(width[0][0], len(header))
    blank = [n for n, row in rows.items() if n >= first and not row]
    rows = {n: row for n, row in rows.items() if n >= first and row}
    if count == 1 and blank and blank[0] < max(rows) and len(blank) < len(rows) - 1:
        raise ValueError(f"line {blank[0]} is empty: write NaN for a missing sample, or delete it")
    for n, row in rows.items():
        if any(row[count:]) or (separator == " " and len(row) < count):
            raise ValueError(f"line {n} has {len(row)} cells, but the table has {count} columns")
    cells = pd.DataFrame([(row + [""] * count)[:count] for row in rows.values()], list(rows))
    header += [""] * (count - len(header))
    cells.columns = [name or str(i) for i, name in enumerate(header, 1)]
    if cells.columns.has_duplicates:
        raise ValueError(f"two columns are named {cells.columns[cells.columns.duplicated()][0]!r}")
    return cells.mask(cells.apply(lambda column: column.str.lower().isin(MISSING)), "")


def _separator(lines: list[str], decimal: str | None) -> str:
    sample = [re.sub(r'"[^"]*"', "0", text).strip(" ") for text in lines[len(lines) // 2 :][:200]]
    for separator in "\t;|":
        if np.mean([separator in text for text in sample]) > 0.5:
            return separator
    if np.mean(["," in text for text in sample]) <= 0.5:
        return " "
    number = r"[-+−]?\d+(,\d+)?([eE][-+]?\d+)?"
    if all(re.fullmatch(rf"{number}(\s+{number})*", text) for text in sample):
        header = next((text for text in lines[:50][::-1] if not _VALUE.match(text.strip())), None)
        if decimal is None and header is None and " " not in sample[0]:
            raise ValueError(
                f"{sample[0]!r} may be one number or two: give --decimal , or --decimal ."
            )
        if decimal == "," or " " in sample[0] or (decimal is None and "," not in (header or "")):
            return " "
    return ","


def _split(text: str, separator: str, line: int) -> list[str]:
    if not text.strip(" "):
        return []
    if '"' not in text:
        return text.split() if separator == " " else [c.strip() for c in text.split(separator)]
    try:
        cells = next(csv.reader([text.strip(" ")], delimiter=separator, skipinitialspace=True))
    except csv.Error as error:
        raise ValueError(f"line {line}: {error}") from None
    return [cell.strip() for cell in cells]


def _kinds(row: list[str]) -> list[str]:
    return ["" if c.lower() in MISSING else "value" if _VALUE.fullmatch(c) else "text" for c in row]


def _first_values(rows: dict[int, list[str]], width: int) -> int | None:
    """The first line that has values, and text only in the columns that go on having it."""
    filled = [row for row in rows.values() if any(row)]
    usual = [_kinds(row) for row in filled[len(filled) // 2 :][:20]]
    labels = {
        i for i in range(width) if sum(k[i : i + 1] == ["text"] for k in usual) > len(usual) / 2
    }
    counting = [str(i) for i in range(width)]
    for n, row in rows.items():
        kinds = [kind for i, kind in enumerate(_kinds(row)) if i not in labels]
        numbered = row in (counting, ["", *counting[:-1]]) and "." in "".join(filled[-1])
        if "value" in kinds and "text" not in kinds and len(row) >= width and not numbered:
            return n
    return None


def _header(lines: list[str], rows: dict[int, list[str]], first: int, separator: str) -> list[str]:
    """The nearest line above with a name for nearly every column; units may lie between."""
    width = len("\0".join(rows[first]).rstrip("\0").split("\0"))
    found: list[str] = []
    for n in range(first - 1, 0, -1):
        text = lines[n - 1].lstrip().lstrip("#%/") if n not in rows else lines[n - 1]
        row = _split(text, separator, n)
        if not any(row) and not found:
            continue
        if separator == " ":  # "time (s)" is one name, and so is all of a lone column's header
            row = (
                [" ".join(row)]
                if width == 1 and n in rows
                else re.split(r"\s+(?![\[(])", text.strip())
            )
        fits = len(row) == width if separator == " " else len(row) >= width
        if not fits or sum(map(bool, row)) < max(width - 1, min(width, 2)) - (not row[0]):
            if not found and n in rows and "value" in _kinds(row)[:1]:
                raise ValueError(f"line {n} has {len(row)} cells, but the next has {width}")
            break
        if found and not _are_units(found):
            break
        found = row
    if "value" in _kinds(found) and "text" in _kinds(found) and "." in "".join(found):
        raise ValueError(f"line {first - 1} is neither a header nor a row of numbers: {found}")
    return [] if "text" not in _kinds(found) else found


def _are_units(row: list[str]) -> bool:
    unit = r"[\[(].*[\])]|\W*|[munµk]?[smVAg]|sec|min|h|yr|Hz|a\.?u\.?|units?|.*/.*"
    return all(re.fullmatch(unit, cell) for cell in row)


def decimal_mark(cells: pd.DataFrame) -> str:
    """The comma, if the table's numbers show it to be their decimal mark."""
    text = cells.stack()
    text = text[text.str.fullmatch(r"[-+−]?[\d.' \xa0\u202f]*,[\d,.]+([eE][-+]?\d+)?")]
    if text.empty or text.str.contains(r",.*[.,]").any():
        return "."
    if text.str.fullmatch(_GROUPED.format(",")).all():
        raise ValueError(
            f"line {text.index[0][0]}: the comma in {text.iloc[0]!r} may mark decimals or "
            "thousands: give --decimal , or --decimal ."
        )
    return ","


def numbers(column: pd.Series, decimal: str) -> pd.Series:
    """Floats, with NaN for missing cells and for any that are not numbers."""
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
    written = column[column != ""]
    if not written.iloc[:20].str.contains(r"\d[-/.]\d+[-/.]\d|\d:\d\d|" + _NAMED_MONTH).any():
        return None
    if written.iloc[:20].str.fullmatch(r"\d+:\d\d(:\d\d)?([.,]\d+)?").all():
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
