"""The cells of a text table, found among titles and comments."""

import csv
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

from jaxinfer.io.readers.spelling import NAMED_MONTH

_COMMENT = re.compile(r"\s*(#(?!N/A|[A-Z/0]+[!?])|%|//|```)")  # but not a spreadsheet's #DIV/0!
MISSING = {"", "-", "--", "–", "—", ".", "?", "na", "n/a", "#n/a", "nan", "null", "none", "<na>"}
_VALUE = re.compile(r"[-+−]?([.,]?\d[-+\d.,:/ eEdDTZ'\xa0\u202f]*|inf)|.*\d:\d\d.*|" + NAMED_MONTH)
_HEAD = 5000  # lines, among which the header and the first values are sought


def text_lines(path: Path) -> list[str]:
    try:
        return path.read_text(encoding="utf-8-sig").split("\n")
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8 text: save it as CSV UTF-8") from None


def read_cells(lines: list[str], decimal: str | None, separator: str | None = None) -> pd.DataFrame:
    """The rows from the first values on, indexed by line number.

    Cells are text, with "" where missing, or floats if the table holds nothing else. Columns are
    named by the header, or else numbered from 1. `attrs["units"]` has those of a row of units.
    """
    body = [n for n, text in enumerate(lines, 1) if not _COMMENT.match(text)]
    written = [n for n in body if lines[n - 1].strip()]
    if not written:
        raise ValueError("it holds no data")
    middle = [lines[n - 1] for n in written[len(written) // 2 :][:200]]
    separator = separator or _separator(middle, [lines[n - 1] for n in written[:50]], decimal)
    head = {n: _split(lines[n - 1], separator, n) for n in body[:_HEAD]}
    width = Counter(len(row) for row in head.values() if any(row)).most_common(1) or [(1, 0)]
    if (first := _first_values(head, width[0][0])) is None:
        raise ValueError("no line holds a row of numbers")
    header, units = _header(lines, head, first, separator)
    count = max(width[0][0], len(header))
    used = [n for n in body if first <= n <= written[-1]]
    cells = None if decimal == "," else _floats(lines, used, separator, count)
    cells = _texts(lines, used, separator, count) if cells is None else cells
    header += [""] * (count - len(header))
    cells.columns = [name or str(i) for i, name in enumerate(header, 1)]
    if cells.columns.has_duplicates:
        raise ValueError(f"two columns are named {cells.columns[cells.columns.duplicated()][0]!r}")
    cells.attrs["units"] = {n: u.strip("[]()") for n, u in zip(cells, units, strict=False)}
    return cells.rename_axis(index="line")


def _floats(lines: list[str], used: list[int], separator: str, count: int) -> pd.DataFrame | None:
    """The quick way for long files, if every row has plain numbers and nothing else."""
    delimiter = separator.strip(" ") or None

    def completed(text: str) -> str:
        if delimiter and text.strip(delimiter) and 2 * delimiter in delimiter + text + delimiter:
            return delimiter.join(cell or "nan" for cell in text.split(delimiter))
        return text

    try:
        rows = (completed(lines[n - 1]) for n in used)
        values = np.loadtxt(rows, delimiter=delimiter, comments=None, ndmin=2)
    except ValueError:
        return None
    whole = values.shape == (len(used), count) and not np.isinf(values).any()
    return pd.DataFrame(values, used) if whole else None


def _texts(lines: list[str], used: list[int], separator: str, count: int) -> pd.DataFrame:
    """`attrs["empty"]` lists the lines with nothing in their cells."""
    rows = {n: _split(lines[n - 1], separator, n) for n in used}
    blank = [n for n, row in rows.items() if not row]
    # A blank line is no row of a wider table, nor of one that has it after every line.
    if count > 1 or 2 * len(blank) >= len(rows) - 1:
        rows = {n: row for n, row in rows.items() if row}
    for n, row in rows.items():
        if any(row[count:]) or (separator == " " and 0 < len(row) < count):
            raise ValueError(f"line {n} has {len(row)} cells, but the table has {count} columns")
    cells = pd.DataFrame([(row + [""] * count)[:count] for row in rows.values()], list(rows))
    cells = cells.mask(cells.apply(lambda column: column.str.lower().isin(MISSING)), "")
    cells.attrs["empty"] = np.array([n for n, row in rows.items() if not any(row)], int)
    return cells


def _separator(middle: list[str], top: list[str], decimal: str | None) -> str:
    sample = [re.sub(r'"[^"]*"', "0", text).strip(" ") for text in middle]
    for separator in "\t;|":
        if np.mean([separator in text for text in sample]) > 0.5:
            return separator
    if np.mean(["," in text for text in sample]) <= 0.5:
        return " "
    number = r"[-+−]?\d+(,\d+)?([eE][-+]?\d+)?"
    if all(re.fullmatch(rf"{number}(\s+{number})*", text) for text in sample):
        header = next((text for text in top[::-1] if not _VALUE.match(text.strip())), None)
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


def _is_named(row: list[str], width: int) -> bool:
    return _kinds(row) == ["text"] * width


def _is_lost(row: list[str]) -> bool:
    """Whether it is a sample with NaN throughout. Dashes would be units."""
    return not any(_kinds(row)) and any(cell[:1].isalpha() for cell in row)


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
        numbered = numbered and not _is_named(rows.get(n - 1, []), width)
        if "value" in kinds and "text" not in kinds and len(row) >= width and not numbered:
            while _is_lost(rows.get(n - 1, [])):
                n -= 1
            return n
    return None


def _header(
    lines: list[str], rows: dict[int, list[str]], first: int, separator: str
) -> tuple[list[str], list[str]]:
    """The nearest line above with a name for nearly every column, and any units between."""
    width = len("\0".join(rows[first]).rstrip("\0").split("\0"))
    found: list[str] = []
    units: list[str] = []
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
        found, units = row, found
    mixed, named = (
        {"value", "text"} <= set(_kinds(found)),
        _is_named(rows.get(first - 2, []), width),
    )
    if width == 1 and first - 1 in rows:
        mixed = named and bool(re.fullmatch(r"#.*[!?]|[^=:]*\d\W\d+", lines[first - 2].strip()))
    if mixed and (named or "." in "".join(found)):
        raise ValueError(f"line {first - 1} is neither a header nor a row of numbers: {found}")
    return ([], []) if "text" not in _kinds(found) else (found, units)


def _are_units(row: list[str]) -> bool:
    unit = r"[\[(].*[\])]|\W*|[munµk]?[smVAg]|sec|min|h|yr|Hz|a\.?u\.?|units?|.*/.*"
    return all(re.fullmatch(unit, cell) for cell in row)
