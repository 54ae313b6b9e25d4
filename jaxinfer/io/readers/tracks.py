"""Files that hold many runs: told apart by a column, or one in each row."""

import re
from dataclasses import replace
from itertools import zip_longest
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


def check_one_run(cells: pd.DataFrame) -> None:
    if named := _labelling(cells.filter(regex=_NAMES_RUN)):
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
    rows = [row.reshape(len(row), -1).astype(float) for row in rows]
    rows = [x[: np.flatnonzero(~np.isnan(x).all(axis=1)).max(initial=-1) + 1] for x in rows]
    steps = np.diff(top := rows[0][:, 0])
    if t is None and len(rows) > 1 and len(steps) > 1 and (steps > 0).all() and is_even(steps):
        t, rows, labels = top, rows[1:], labels[1:]
    lengths, size = [len(x) for x in rows], rows[0].shape[1]
    t = np.arange(max(lengths)) * choices.dt if t is None and choices.dt else t
    if t is not None and max(lengths) > len(t):
        raise ValueError(f"a run has {max(lengths)} samples, but there are {len(t)} times")
    units = {"x": ""} if size == 1 else {f"x{i + 1}": "" for i in range(size)}
    numbers = pd.Index(np.repeat(np.arange(len(rows)) + 1, lengths), name="run")
    table = pd.DataFrame(np.concatenate(rows), numbers, list(units))
    samples = table.apply(spelling.without_codes, missing=choices.missing).to_numpy()
    return [
        replace(recording(x, units, t if t is None else t[: len(x)]), run=label or str(i))
        for i, (x, label) in enumerate(
            zip_longest(np.split(samples, np.cumsum(lengths)), labels), 1
        )
        if len(x)
    ]
