"""Files that hold many runs: told apart by a column, or one in each row."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from jaxinfer.data.conversion import names_time
from jaxinfer.io.readers import spelling
from jaxinfer.io.readers.choices import Choices
from jaxinfer.io.readers.clocks import is_even
from jaxinfer.io.readers.codes import without_codes
from jaxinfer.io.readers.table import Table

_NAMES_RUN = r"(track|particle|traj|trajectory|run|trial)[\W_]?(id|no|nr|number|index)?"
_SOUGHT = 30  # columns, among which one of runs and its clock are sought


def run_labels(cells: pd.Series, values: pd.Series) -> pd.Series:
    """The run of each row, as ordered categories. It is NaN for a row that belongs to none."""
    numeric = values.count() == spelling.filled(cells).sum()
    labels = values if numeric else cells.where(spelling.filled(cells))
    if labels.dropna().is_unique:  # Each name is written once, at the top of its run.
        labels = labels.ffill()
    if labels.dropna().is_unique:
        raise ValueError(f"no two rows share a value of {cells.name}, so it names no runs")
    order = np.sort(labels.dropna().unique()) if numeric else labels.dropna().unique()
    named = [f"{label:.15g}" for label in order] if numeric else order
    return labels.astype(pd.CategoricalDtype(order)).cat.rename_categories(named)


def advice(cells: pd.DataFrame, values: pd.DataFrame, clock: pd.Series | None, given: bool) -> str:
    """The options that would read it as runs, if the table seems to hold several.

    It does if one column has labels, and another ticks evenly within each label but repeats.
    """
    labelled = []
    for name in list(cells)[:_SOUGHT]:
        labels = values[name].dropna() if values[name].count() else cells[name][cells[name] != ""]
        whole = not values[name].count() or not (labels % 1).any()
        if whole and 2 <= labels.nunique() <= len(labels) / 3:
            labelled.append(labels)
    labelled.sort(key=lambda labels: not _names_run(labels.name))
    ticking = [values[n] for n in list(cells)[:_SOUGHT]] if clock is None else [clock]
    for labels in labelled:
        for t in ticking:
            if t.name != labels.name and _ticks_within(t, labels, even=clock is None):
                return f"give --run {labels.name}" + f" and --time {t.name}" * _needs_naming(
                    t, given
                )
    return next((f"give --run {one.name}" for one in labelled if _names_run(one.name)), "")


def _needs_naming(t: pd.Series, given: bool) -> bool:
    return not (given or names_time(t.name) or str(t.name).lower() == "frame")


def _names_run(name: str) -> bool:
    return bool(re.fullmatch(_NAMES_RUN, name.lower()))


def _ticks_within(t: pd.Series, labels: pd.Series, even: bool) -> bool:
    if pd.DataFrame({"run": labels.iloc[:2000], "t": t.iloc[:2000]}).dropna().duplicated().any():
        return False
    pairs = pd.DataFrame({"run": labels, "t": t}).dropna()
    if pairs.duplicated().any() or not even:
        return not pairs.duplicated().any()
    steps = pairs.sort_values("t").groupby("run")["t"].diff().dropna().to_numpy()
    return pairs["t"].duplicated().mean() > 0.2 and len(steps) > 10 and is_even(steps)


def text_rows(rows: Iterable[tuple[int, list[str]]], choices: Choices) -> list[Table]:
    """A run from each line of numbers. A name may stand before it, and a row of times above."""
    found: dict[int, list[str]] = {}
    for n, row in rows:
        begun = found and any(row)
        if n >= (choices.header or 0) and (begun or spelling.kinds(row).count("value") > 1):
            found[n] = ["" if cell.lower() in spelling.MISSING else cell for cell in row]
    if not found:
        raise ValueError("no line holds a row of numbers")
    lengths = np.array([len(row) for row in found.values()])
    lines, starts = np.repeat(list(found), lengths), np.cumsum(lengths) - lengths
    cells = pd.Series(
        [cell for row in found.values() for cell in row], pd.Index(lines, name="line")
    )
    decimal = choices.decimal or spelling.decimal_mark(cells.to_frame())
    values = spelling.numbers(cells.reset_index(drop=True), decimal).to_numpy()
    firsts, others = values[starts], np.delete(values, starts)
    counted = len(starts) > 2 and (np.diff(firsts[1:]) > 0).all() and not (firsts[1:] % 1).any()
    worded = (np.isnan(firsts) & (cells.iloc[starts] != "").to_numpy()).any()
    named = bool(worded or (counted and np.nansum(others % 1)))
    samples = np.isin(np.arange(len(cells)), starts, invert=True) | (not named)
    x = pd.Series(values, cells.index, name="x")[samples]
    spelling.check_read(cells[samples], x, "a number")
    labels = cells.iloc[starts].tolist() if named else [""] * len(starts)
    return array_rows(np.split(x.to_numpy(), np.cumsum(lengths - named)[:-1]), choices, labels)


def array_rows(
    rows: list[np.ndarray],
    choices: Choices,
    labels: list[str] | None = None,
    t: np.ndarray | None = None,
) -> list[Table]:
    """A run from each vector or matrix. A first row that rises evenly holds the times."""
    rows, labels = [row.reshape(len(row), -1) for row in rows], labels or [""] * len(rows)
    steps = np.diff(top := _trimmed(rows[0])[:, 0])
    if t is None and len(rows) > 1 and len(steps) > 1 and (steps > 0).all() and is_even(steps):
        t, rows, labels = top, rows[1:], labels[1:]
    rows = [_trimmed(row) for row in rows]
    lengths, size = [len(row) for row in rows], rows[0].shape[1]
    if t is not None and max(lengths) > len(t):
        raise ValueError(f"a run has {max(lengths)} samples, but there are {len(t)} times")
    names = ["x"] if size == 1 else [f"x{i + 1}" for i in range(size)]
    places = pd.Index([f"{i + 1}, sample {k + 1}" for i, n in enumerate(lengths) for k in range(n)])
    table = pd.DataFrame(np.concatenate(rows), places.rename("run"), names)
    x = table.apply(without_codes, missing=choices.missing).to_numpy()
    return [
        Table(part, names, [""] * size, None if t is None else t[: len(part)], run=label or str(i))
        for i, (part, label) in enumerate(
            zip(np.split(x, np.cumsum(lengths)[:-1]), labels, strict=True), 1
        )
        if len(part)
    ]


def _trimmed(row: np.ndarray) -> np.ndarray:
    """Without the empty cells that pad a short run."""
    return row[: np.flatnonzero(~np.isnan(row).all(axis=1)).max(initial=-1) + 1]
