"""Files that hold many runs: told apart by a column, or one in each row."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from jaxinfer.data.recording import Recording
from jaxinfer.io.readers import spelling
from jaxinfer.io.readers.clocks import is_even
from jaxinfer.io.readers.table import Choices, recording

WIDE = 20  # columns, past which a table that is wider than long may have a run in each row
IN_ROWS = "if each row is a run, give --run rows"
_NAMES_RUN = r"(?i)^((track|particle|traj|trajectory|run|trial)[\W_]?(id|no|nr|number|index)?|id)$"


def run_labels(table: pd.DataFrame, name: str | None) -> pd.Series:
    """The run of each row as it is written, in ordered categories, or NaN for an empty cell."""
    if name is None:
        return pd.Series(pd.Categorical.from_codes(np.zeros(len(table), int), [""]), table.index)
    labels = table[name].map(_label, na_action="ignore").where(lambda label: label != "")
    if labels.dropna().is_unique:  # Each name is written once, at the top of its run.
        labels = labels.ffill()
    if labels.dropna().is_unique:
        raise ValueError(f"no two rows share a value of {name}, so it names no runs")
    order = labels.dropna().unique()
    if np.isfinite(numbers := [spelling.number(label, ".") for label in order]).all():
        order = order[np.argsort(numbers, kind="stable")]
    return labels.astype(pd.CategoricalDtype(order))


def _label(cell: Any) -> str:
    return f"{cell:.15g}" if isinstance(cell, float) else str(cell).strip()


def _labelling(cells: pd.DataFrame) -> list[str]:
    """The columns whose words or whole numbers each stand on several rows."""
    whole = [n for n in cells if cells[n].dtype.kind != "f" or not (cells[n] % 1).any()]
    return [n for n in whole if 2 <= cells[n].nunique() <= cells[n].count() / 3]


def check_one_run(cells: pd.DataFrame, doubtful: bool) -> None:
    """Raise if the table's shape or a column's name shows that it may hold several runs."""
    if doubtful and cells.shape[1] > max(WIDE, len(cells)):
        raise ValueError(f"it is wider than long: {IN_ROWS}, and else name the --channels")
    if doubtful and (named := _labelling(cells.filter(regex=_NAMES_RUN))):
        raise ValueError(f"it seems to hold several runs: give --run {named[0]}")


def advice(cells: pd.DataFrame, t: pd.Series) -> str:
    """The option that names a column within whose labels no time repeats, if there is one."""
    for name in sorted(_labelling(cells), key=lambda name: not re.match(_NAMES_RUN, name)):
        if not pd.concat([cells[name], t], axis=1).dropna().duplicated().any():
            return f"give --run {name}"
    return ""


def line_runs(rows: dict[int, list[Any]], choices: Choices) -> list[Recording]:
    """A run from each line of numbers. A name may stand before it, and a row of times above."""
    top = (n for n, row in rows.items() if spelling.kinds([*map(str, row)]).count("value") > 1)
    first = next((n for n in top if n >= (choices.header or 0)), np.inf)
    if not (found := {n: row for n, row in rows.items() if n >= first and set(row) != {""}}):
        raise ValueError("no line holds a row of numbers")
    decimal = choices.decimal or spelling.decimal_mark(found)
    cells = spelling.tidied(pd.Series(found, name="x").explode().rename_axis("line"))
    values, starts = spelling.numbers(cells, decimal), ~cells.index.duplicated()
    firsts = values[starts].to_numpy()
    counted = len(found) > 2 and (np.diff(firsts[1:]) > 0).all() and not (firsts[1:] % 1).any()
    worded = cells[starts].count() > values[starts].count()
    named = worded or (counted and (values[~starts] % 1).any())
    cells, values = (cells[~starts], values[~starts]) if named else (cells, values)
    spelling.check_read(cells, values, "a number")
    runs = {n: run.to_numpy() for n, run in values.groupby("line")}
    return row_runs([*runs.values()], choices, [_label(found[n][0]) for n in runs if named])


def row_runs(
    rows: list[np.ndarray], choices: Choices, labels: list[str], t: np.ndarray | None = None
) -> list[Recording]:
    """A run from each vector or matrix. A first row that rises evenly holds the times."""
    tables = [pd.DataFrame(row, dtype=float).rename(index=lambda i: i + 1) for row in rows]
    tables = [table.loc[: table.last_valid_index() or 0] for table in tables]  # without padding
    steps = np.diff(top := tables[0][0].to_numpy())
    if t is None and len(rows) > 1 and len(steps) > 1 and (steps > 0).all() and is_even(steps):
        t, tables, labels = top, tables[1:], labels[1:]
    longest, runs = max(map(len, tables)), []
    t = np.arange(longest) * choices.dt if t is None and choices.dt else t
    if t is not None and longest > len(t):
        raise ValueError(f"a run has {longest} samples, but there are {len(t)} times")
    for i, x in enumerate(tables):
        x = x.set_axis(["x"] if x.shape[1] == 1 else [f"x{k + 1}" for k in x], axis=1)
        x = x.rename_axis(f"run {i + 1}, sample").apply(
            spelling.without_codes, missing=choices.missing
        )
        one = recording(x, {}, None if t is None else t[: len(x)])
        runs.append(replace(one, run=labels[i] if labels else str(i + 1)))
    return [run for run in runs if len(run.channels[0])]
