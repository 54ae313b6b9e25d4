"""The cells of a spreadsheet: Excel's formats and OpenDocument, through pandas and calamine."""

import datetime
import warnings
from pathlib import Path
from typing import Any

import pandas as pd

from jaxinfer.data.recording import find
from jaxinfer.extras import require

_FEW_ROWS = 10  # A sheet with no more is taken for notes, if there is a longer one.


def sheet_lines(path: Path, sheet: str | int | None) -> list[str]:
    """The rows of the named sheet, or of the only one with a table, as text with tabs."""
    calamine = require("python_calamine", "io", "reading spreadsheets")
    try:
        # Some releases of pandas call calamine in a way that it means to drop.
        quiet = warnings.catch_warnings(action="ignore", category=DeprecationWarning)
        with quiet, pd.ExcelFile(path, engine="calamine") as book:
            names = book.sheet_names
            names = names if sheet is None else [names[find(names, sheet, "sheet")]]
            grids = pd.read_excel(book, names, header=None, dtype=object, keep_default_na=False)
    except calamine.CalamineError as error:
        raise ValueError(f"it is not a spreadsheet, or it is damaged ({error})") from None
    long = [name for name in names if _numeric_rows(grids[name]) > _FEW_ROWS]
    if len(long) > 1:
        raise ValueError(f"the sheets {long} all hold tables: choose one with --sheet")
    grid = grids[long[0] if long else max(names, key=lambda name: len(grids[name]))]
    grid = grid.loc[:, (grid != "").any()]
    return ["\t".join(map(_text, row)) for row in grid.to_numpy()]


def _numeric_rows(grid: pd.DataFrame) -> int:
    return sum(any(str(cell)[-1:].isdigit() for cell in row) for row in grid.to_numpy()[:1000])


def _text(cell: Any) -> str:
    if isinstance(cell, datetime.timedelta):
        return repr(cell.total_seconds())
    if not isinstance(cell, str):
        return str(cell)
    text = " ".join(cell.split())
    return '"' + text.replace('"', '""') + '"' if '"' in text else text or '""'
