"""The cells of a spreadsheet: Excel's formats and OpenDocument, through pandas and calamine."""

import warnings
from pathlib import Path
from typing import Any

import pandas as pd

from jaxinfer.data.recording import find
from jaxinfer.extras import require
from jaxinfer.io.readers.header import HEAD, Line, find_header
from jaxinfer.io.readers.spelling import decimal_mark
from jaxinfer.io.readers.table import Cells, Choices

_FEW_ROWS = 10  # A sheet with no more is taken for notes, if there is a longer one.


def read_cells(path: Path, choices: Choices) -> Cells:
    rows = read_rows(path, choices)
    top = list(rows.items())[: HEAD + (choices.header or 0)]
    head = [Line(n, [" ".join(str(cell).split()) for cell in row]) for n, row in top]
    first, names, units = find_header(head, choices.header)
    body = {n: row for n, row in rows.items() if n >= first and set(row) != {""}}
    table = pd.DataFrame(list(body.values()), pd.Index(list(body), name="line"), names, object)
    empty = [n for n in range(first, max(body)) if n not in body]
    return Cells(table, units, choices.decimal or decimal_mark(body), empty)


def read_rows(path: Path, choices: Choices) -> dict[int, list[Any]]:
    """The rows of the named sheet, or of the only one with a table, by their numbers."""
    calamine = require("python_calamine", "io", "reading spreadsheets")
    try:
        # Some releases of pandas call calamine in a way that it means to drop.
        quiet = warnings.catch_warnings(action="ignore", category=DeprecationWarning)
        with quiet, pd.ExcelFile(path, engine="calamine") as book:
            names = book.sheet_names
            names = names if choices.sheet is None else [names[find(names, choices.sheet, "sheet")]]
            grids = pd.read_excel(book, names, header=None, dtype=object, keep_default_na=False)
    except calamine.CalamineError as error:
        raise ValueError(f"it is not a spreadsheet, or it is damaged ({error})") from None
    long = [name for name in names if _numeric_rows(grids[name]) > _FEW_ROWS]
    if len(long) > 1:
        raise ValueError(f"the sheets {long} all hold tables: choose one with --sheet")
    grid = grids[max(names, key=lambda name: _numeric_rows(grids[name]))]
    if grid.empty:
        raise ValueError("it holds no data")
    return dict(enumerate(grid.loc[:, (grid != "").any()].to_numpy().tolist(), 1))


def _numeric_rows(grid: pd.DataFrame) -> int:
    return sum(any(str(cell)[-1:].isdigit() for cell in row) for row in grid.to_numpy()[:1000])
