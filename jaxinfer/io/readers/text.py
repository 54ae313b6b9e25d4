"""The cells of a table in text, found among titles and comments."""

import csv
import io
import re
from itertools import repeat
from pathlib import Path
from statistics import mode

import charset_normalizer
import numpy as np
import pandas as pd

from jaxinfer.io.readers.header import HEAD, Line, find_header
from jaxinfer.io.readers.spelling import decimal_mark
from jaxinfer.io.readers.table import Cells, Choices
from jaxinfer.io.readers.tracks import IN_ROWS, WIDE

_COMMENT = re.compile(r"\s*(#(?!N/A|[A-Z/0]+[!?])|%|//|```)")  # but not a spreadsheet's #DIV/0!
_NO_ROW = re.compile(_COMMENT.pattern + r'|[\s,;|"]*$')
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_32", "cp1252"]
_GAPS = ["", "NaN", "nan", "NA", "N/A", "null", "-nan"]  # Others are found later, more slowly.
_GARBLED = r"[^\0-\x7f–—]{3}|[ƒˆ˜¢¤¦¨¬¯¸]"  # how other scripts look in Windows-1252
_OLD_PANDAS = tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1)  # It rounds unless told.


def read_cells(path: Path, choices: Choices) -> Cells:
    lines = _lines(path, choices.encoding)
    filled, separator = _filled(lines, choices.decimal)
    width = mode(len(_split(lines[n], separator)) for n in _sample(filled[len(filled) // 2 :]))
    spaced, last = separator + " " in lines[filled[-1]], filled[: HEAD + (choices.header or 0)][-1]
    head = [_line(n, lines[n], separator, width, spaced) for n in range(1, last + 1)]
    first, names, units = find_header(head, choices.header)
    body = filled[filled >= first]
    sample = {n: _split(lines[n], separator) for n in _sample(body)}
    decimal = choices.decimal or decimal_mark(sample)
    table = _parsed(pd.Series(lines[body], body, object), separator, names, decimal, choices)
    skipped = np.setdiff1d(np.arange(first, body[-1]), body, assume_unique=True)
    empty = [n for n in skipped if not _COMMENT.match(lines[n])]
    # A blank line is no row of a wider table, nor of one that has it after every line.
    if len(names) > 1 or len(empty) >= len(body) - 1:
        empty = [n for n in empty if lines[n].strip(" ")]
    return Cells(table.rename_axis(index="line"), units, decimal, empty)


def read_rows(path: Path, choices: Choices) -> dict[int, list[str]]:
    """The cells of each line, by its number, for a file whose rows may differ in length."""
    lines = _lines(path, choices.encoding)
    filled, separator = _filled(lines, choices.decimal)
    return {n: _split(lines[n], separator) for n in filled}


def _lines(path: Path, encoding: str | None) -> np.ndarray:
    """Indexed by their numbers."""
    tried = [encoding] if encoding else _ENCODINGS
    found = charset_normalizer.from_path(path, cp_isolation=tried, threshold=10).best()
    guessed = found is not None and not encoding and found.encoding == "cp1252"
    if found is None or (guessed and re.search(_GARBLED, str(found))):
        raise ValueError(
            f"it is not text in {encoding or 'UTF-8, UTF-16 or Windows-1252'}: give its own "
            "encoding with --encoding, such as cp1251"
        )
    text = str(found).lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    lines = ["", *text.split("\n")]
    for n in _left_open(lines, text):
        # A quoted cell goes on over line breaks. Comments keep the later lines' numbers.
        rest = [k for k, line in enumerate(lines[n + 1 : n + 9], n + 1) if line.count('"') % 2]
        if rest and _is_open(lines[n]) and not _COMMENT.match(lines[n]):
            lines[n : rest[0] + 1] = [" ".join(lines[n : rest[0] + 1])] + ["#"] * (rest[0] - n)
    return np.array(lines, object)


def _left_open(lines: list[str], text: str) -> list[int]:
    """Those of the lines of this text that end within a quotation."""
    return [n for n, line in enumerate(lines if '"' in text else []) if _is_open(line)]


def _is_open(line: str) -> bool:
    return line.count('"') % 2 == 1 and bool(re.search(r'(^|[\s,;|])"[^"]*$', line))


def _filled(lines: np.ndarray, decimal: str | None) -> tuple[np.ndarray, str]:
    """The numbers of the lines that have cells, and the separator between those cells."""
    is_row = np.isin(lines.astype("U1"), [*"0123456789-"])  # Most lines need no closer look.
    is_row[~is_row] = [not _NO_ROW.match(line) for line in lines[~is_row]]
    if not len(filled := np.flatnonzero(is_row)):
        raise ValueError("it holds no data")
    middle = lines[filled[len(filled) // 2 :][:200]]
    sample = [re.sub(r'"[^"]*"', "0", text).strip(" ") for text in middle]
    separator = next((s for s in "\t;|," if np.mean([s in text for text in sample]) > 0.5), " ")
    number = r"[-+−]?\d+(,\d+)?([eE][-+]?\d+)?"
    if separator == "," and all(re.fullmatch(rf"{number}(\s+{number})*", text) for text in sample):
        top = lines[filled[:50][::-1]]  # The comma may be a decimal mark, which the names show.
        names = next((text for text in top if not re.match(r"\s*[-+−]?[.,]?\d", text)), "")
        if not (decimal or names or " " in sample[0]):
            place = f"line {filled[len(filled) // 2]}: {sample[0]!r}"
            raise ValueError(f"{place} may be one number or two: give --decimal , or --decimal .")
        if " " in sample[0] or (decimal == "," if decimal else "," not in names):
            return filled, " "
    return filled, separator


def _sample(numbers: np.ndarray) -> np.ndarray:
    return numbers[:: len(numbers) // 1000 + 1]


def _split(text: str, separator: str) -> list[str]:
    if '"' not in text:
        return text.split() if separator == " " else [c.strip() for c in text.split(separator)]
    cells = next(csv.reader([text.strip(" ")], delimiter=separator, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def _line(n: int, text: str, separator: str, width: int, spaced: bool) -> Line:
    comment = bool(_COMMENT.match(text))
    text = text.lstrip().lstrip("#%/").lstrip(" ") if comment else text
    cells = _split(text, separator)
    if separator != " ":
        return Line(n, cells, comment, prose=separator + " " in text and not spaced)
    if width == 1 and cells and not comment:  # All of a lone column's header is one name,
        cells = [" ".join(cells)]
    elif len(cells) != width:  # and so is "time (s)".
        cells = re.split(r"\s+(?![\[(])", text.strip())
    return Line(n, cells if len(cells) == width else cells[: min(width - 1, 1)], comment)


def _parsed(
    lines: pd.Series, separator: str, names: list[str], decimal: str, choices: Choices
) -> pd.DataFrame:
    """Columns of plain numbers become numbers. All others, and the runs' labels, stay text."""
    rows, count, label = lines.tolist(), len(names), choices.label(names)
    if stray := _left_open(rows, text := "\n".join(rows)):
        raise ValueError(f"line {lines.index[stray[0]]} opens a quotation and does not close it")
    if separator == " ":
        widths = np.fromiter(map(len, map(str.split, rows)), int)
    else:
        widths = np.fromiter(map(str.count, rows, repeat(separator)), int) + 1
    columns = range(max(count, widths.max()))
    table = pd.read_csv(
        io.BytesIO(text.encode()),
        sep=r"\s+" if separator == " " else separator,
        names=columns,
        dtype={names.index(label): object} if label else None,
        na_values={i: _GAPS for i in columns if names[i : i + 1] != [label]},
        keep_default_na=False,
        decimal=decimal,
        skipinitialspace=True,
        low_memory=False,
        **({"float_precision": "round_trip"} if _OLD_PANDAS else {}),
    )
    uneven = table.iloc[:, count:].notna().any(axis=1) | ((widths < count) & (separator == " "))
    if uneven.any():
        n, cells = lines.index[uneven.idxmax()], len(_split(rows[uneven.idxmax()], separator))
        advice = f": {IN_ROWS}" if cells > WIDE else ""
        raise ValueError(f"line {n} has {cells} cells, but the table has {count} columns{advice}")
    return table.iloc[:, :count].set_axis(names, axis=1).set_axis(lines.index)
