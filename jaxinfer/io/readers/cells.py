"""The cells of a text table, found among titles and comments."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import charset_normalizer
import numpy as np
import pandas as pd

from jaxinfer.io.readers.choices import Choices
from jaxinfer.io.readers.header import Line, first_values, names_and_units, units_among, usual_kinds
from jaxinfer.io.readers.spelling import EXACT, MISSING

_COMMENT = re.compile(r"\s*(#(?!N/A|[A-Z/0]+[!?])|%|//|```)")  # but not a spreadsheet's #DIV/0!
_HEAD = 5000  # lines, among which the header and the first values are sought
# A table has too few letters to tell one code page from another.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_32", "cp1252"]
WIDE = 20  # columns, past which a table that is wider than long may have a run in each row
IN_ROWS = "if each row is a run, give --run rows"


class Cells(NamedTuple):
    """A table from its first values on.

    Attributes:
        table: Indexed by line number. Cells are text, with "" where missing, or floats if the table
            holds nothing else. Columns are named by the header, or else numbered from 1.
        units: By column, from a row of them.
        empty: The lines with nothing in their cells.
    """

    table: pd.DataFrame
    units: dict[str, str]
    empty: list[int]


def text_lines(path: Path, encoding: str | None) -> list[str]:
    tried = [encoding] if encoding else _ENCODINGS
    if (
        text := charset_normalizer.from_path(path, cp_isolation=tried, threshold=10).best()
    ) is None:
        raise ValueError(
            f"it is not text in {encoding or 'UTF-8, UTF-16 or Windows-1252'}: give its own "
            "encoding with --encoding, such as cp1251"
        )
    whole = str(text).lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    lines = whole.split("\n")
    for n in [n for n, line in enumerate(lines) if line.count('"') % 2] if '"' in whole else []:
        # A quoted cell goes on over line breaks. Comments keep the later lines' numbers.
        rest = [k for k, line in enumerate(lines[n + 1 : n + 9], n + 1) if line.count('"') % 2]
        if rest and re.search(r'(^|[,;\t|])"[^"]*$', lines[n]) and not _COMMENT.match(lines[n]):
            lines[n : rest[0] + 1] = [" ".join(lines[n : rest[0] + 1])] + ["#"] * (rest[0] - n)
    return lines


def split_lines(
    lines: list[str], decimal: str | None, separator: str | None
) -> Iterator[tuple[int, list[str]]]:
    """The number and the cells of each line that is no comment."""
    body, written = _body(lines)
    separator = separator or _separator(lines, written, decimal)
    return ((n, _split(lines[n - 1], separator, n)) for n in body)


def _body(lines: list[str]) -> tuple[list[int], list[int]]:
    """The lines that are no comments, and those of them that are not blank."""
    body = [n for n, text in enumerate(lines, 1) if not _COMMENT.match(text)]
    if not (written := [n for n in body if lines[n - 1].strip()]):
        raise ValueError("it holds no data")
    return body, written


def read_cells(lines: list[str], choices: Choices, separator: str | None = None) -> Cells:
    body, written = _body(lines)
    separator = separator or _separator(lines, written, choices.decimal)
    later = [n for n in body if n > (choices.header or 0)][:_HEAD]
    head = {n: _split(lines[n - 1], separator, n) for n in later}
    widths = Counter(len(row) for row in head.values() if any(row)).most_common(1) or [(1, 0)]
    usual = usual_kinds(head, width := widths[0][0])
    if (first := first_values(head, usual)) is None:
        after = f" after line {choices.header}" if choices.header else ""
        raise ValueError(f"no line{after} holds a row of numbers")
    used = [i for i, kind in enumerate(usual) if kind]
    top = choices.header or max(first - _HEAD, 1)
    above = [_line(lines, n, separator, width, first) for n in range(first - 1, top - 1, -1)]
    if choices.header is None:
        names, units = names_and_units(
            above, used, _rises([row for n, row in head.items() if n >= first], used[0])
        )
    elif choices.header == 0:
        names, units = [], []
    else:
        names = _line(lines, choices.header, separator, width, first, named=True).cells
        units = units_among(above[-2::-1], used)
        if len(names) <= used[-1]:
            raise ValueError(
                f"line {choices.header} has {len(names)} cells, so it cannot name "
                f"{used[-1] + 1} columns"
            )
    count, numbers = max(width, len(names)), [n for n in body if first <= n <= written[-1]]
    table = None if choices.decimal == "," else _floats(lines, numbers, separator, count)
    table, empty = _texts(lines, numbers, separator, count) if table is None else (table, [])
    table.columns = [name or str(i) for i, name in enumerate((names + [""] * count)[:count], 1)]
    if table.columns.has_duplicates:
        raise ValueError(
            f"two columns are named {table.columns[table.columns.duplicated()][0]!r}: rename one, "
            "or give --header 0 to number the columns"
        )
    return Cells(table.rename_axis(index="line"), dict(zip(table, units, strict=False)), empty)


def _rises(rows: list[list[str]], column: int) -> bool:
    cells = [row[column].replace(",", ".") for row in rows[:50] if len(row) > column]
    return pd.to_numeric(pd.Series(cells), errors="coerce").dropna().is_monotonic_increasing


def _line(
    lines: list[str], n: int, separator: str, width: int, first: int, named: bool = False
) -> Line:
    comment = bool(_COMMENT.match(text := lines[n - 1]))
    text = text.lstrip().lstrip("#%/").lstrip(" ") if comment else text
    cells = _split(text, separator, n)
    if separator != " ":
        spaced = separator + " "
        return Line(n, cells, comment, spaced in text and spaced not in lines[first - 1])
    if width == 1 and cells and (named or not comment):  # all of a lone column's header is one name
        cells = [" ".join(cells)]
    elif len(cells) != width:  # and so is "time (s)"
        cells = re.split(r"\s+(?![\[(])", text.strip())
    prose = bool(re.match(r"[A-Z]\S* (.* )?([a-z]{2,}|\d+)\b", text))
    return Line(n, cells if len(cells) == width else cells[: min(width - 1, 1)], comment, prose)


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
    whole = len(values) == len(used) and values.shape[1] <= count
    if not whole or (np.abs(values) > EXACT).any() or (values.shape[1] < count and not delimiter):
        return None
    return pd.DataFrame(values, used).reindex(columns=range(count))


def _texts(
    lines: list[str], used: list[int], separator: str, count: int
) -> tuple[pd.DataFrame, list[int]]:
    """The cells as text, and the lines with nothing in their cells."""
    rows = {n: _split(lines[n - 1], separator, n) for n in used}
    blank = [n for n, row in rows.items() if not row]
    # A blank line is no row of a wider table, nor of one that has it after every line.
    if count > 1 or 2 * len(blank) >= len(rows) - 1:
        rows = {n: row for n, row in rows.items() if row}
    for n, row in rows.items():
        if any(row[count:]) or (separator == " " and 0 < len(row) < count):
            raise ValueError(
                f"line {n} has {len(row)} cells, but the table has {count} columns"
                + f": {IN_ROWS}" * (len(row) > WIDE)
            )
    cells = pd.DataFrame([(row + [""] * count)[:count] for row in rows.values()], list(rows))
    cells = cells.mask(cells.apply(lambda column: column.str.lower().isin(MISSING)), "")
    return cells, [n for n, row in rows.items() if not any(row)]


def _separator(lines: list[str], written: list[int], decimal: str | None) -> str:
    middle = [lines[n - 1] for n in written[len(written) // 2 :][:200]]
    sample = [re.sub(r'"[^"]*"', "0", text).strip(" ") for text in middle]
    for separator in "\t;|":
        if np.mean([separator in text for text in sample]) > 0.5:
            return separator
    if np.mean(["," in text for text in sample]) <= 0.5:
        return " "
    number = r"[-+−]?\d+(,\d+)?([eE][-+]?\d+)?"
    if all(re.fullmatch(rf"{number}(\s+{number})*", text) for text in sample):
        top = (lines[n - 1] for n in written[:50][::-1])
        header = next((text for text in top if not re.match(r"\s*[-+−]?[.,]?\d", text)), None)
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
