"""What each column of a table is: the time, a run's label, a counter, a note or a variable."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from jaxinfer.data.recording import Recording, find
from jaxinfer.io.readers import clocks, spelling, tracks
from jaxinfer.io.readers.spelling import place
from jaxinfer.io.readers.table import Cells, Choices, recording

_COUNTER = r"(?i:(index|idx|row|rownames|record|sample|step|no|nr|unnamed)([\W_].*)?)|n|#"
_FRAME = r"(?i)frame[\W_]?(no\.?|nr|num|number|idx|index|id|#)?"
_ROW_NUMBERS = "row numbers"


def column_runs(found: Cells, choices: Choices) -> list[Recording]:
    """The chosen columns as a recording for each run. Without `choices.run` there is one."""
    names, label = list(found.table), choices.label(list(found.table))
    chosen = list(dict.fromkeys(names[find(names, name)] for name in choices.channels or []))
    if not (chosen or choices.run) and len(names) > max(tracks.WIDE, len(found.table)):
        raise ValueError(f"it is wider than long: {tracks.IN_ROWS}, and else name the --channels")
    cells, runs = found.table.apply(spelling.tidied), tracks.run_labels(found.table, label)
    left_out = [f"rows without {label} ({runs.isna().sum()})"] if runs.hasnans else []
    cells = cells[runs.notna()].loc[: cells.last_valid_index()]
    runs, values = runs[cells.index], cells.apply(spelling.numbers, decimal=found.decimal)
    others = [name for name in names if name not in (label, *chosen)]
    timing = clocks.clock_columns(cells[others], values, found.units, choices.time)
    why = {n: _why_not(cells[n], values[n], runs, n == names[0]) for n in others if n not in timing}
    clock = _counter(values[[name for name in why if why[name] == _ROW_NUMBERS]], runs)
    if timing:
        clock = clocks.read_clock(cells[timing], values[timing[0]], choices.time or "", found.units)
    if not choices.run and not (clock and chosen):
        tracks.check_one_run(cells[list(why)])
    if not chosen:
        named = [n for n in why if why[n] and (cells[n].count() or not n.isdigit())]
        left_out += [*found.left_out, *(f"{'column ' * n.isdigit()}{n} ({why[n]})" for n in named)]
        chosen = [name for name in why if not why[name]]
    if not chosen:
        raise ValueError(f"no column holds a variable. Left out: {', '.join(left_out or timing)}")
    for name in chosen:
        spelling.check_read(cells[name], values[name], "a number")
        if not timing and not choices.channels:
            clocks.check_is_no_clock(values[name].dropna())
    x = values[chosen].apply(spelling.without_codes, missing=choices.missing)
    if clock and (lost := clock.t.isna() & x.notna().any(axis=1)).any():
        raise ValueError(f"{place(x, lost.idxmax())} has values but no {clock.t.name}")
    if clock:
        at = clocks.in_order(clock, runs, lambda: tracks.advice(cells[list(why)], clock.t))
    else:
        at = _row_numbers(runs, found.empty, choices.empty_rows)
    units, unit = {n: found.units.get(n, "") for n in chosen}, clock.unit if clock else ""
    samples, parts = x.reindex(at.index).to_numpy(), []
    for run, rows in at.groupby(runs.reindex(at.index).ffill(), observed=True).indices.items():
        t = at.to_numpy()[rows]
        times = (clocks.unrounded(t), None) if timing else _counted(t, choices)
        one = recording(samples[rows], units, *times)
        channels = tuple(replace(c, epoch=clock.epoch if clock else None) for c in one)
        parts.append(Recording(channels, unit, run, tuple(left_out)))
    return parts


def _why_not(cells: pd.Series, values: pd.Series, runs: pd.Series, first: bool) -> str:
    """Why a column is left out unless it is asked for, or "" if it is a variable."""
    if not cells.count():
        return "empty"
    if values.count() < cells.count():  # A stray word among numbers is refused later, by its line.
        return "text" if values.count() <= len(values) / 10 else ""
    name, within = str(values.name), values.groupby(runs, observed=True)
    if len(values) > 1 and within.min().equals(within.max()):
        return "constant"
    if (values % 1).any():
        return ""
    steps, overall = within.diff().dropna(), values.diff().dropna()
    counts = (steps > 0).all() and (steps.median() == 1 or clocks.is_even(steps.to_numpy()))
    numbers_rows = (
        re.fullmatch(_FRAME, name)
        or (re.fullmatch(_COUNTER, name) and counts)
        or (re.fullmatch(r"(?i)(.*[\W_])?id", name) and values.is_unique)
        or (name == "1" and (steps > 0).all() and overall.median() == 1)
        or (first and values.iloc[0] in (0, 1) and len(values) > 20 and (overall == 1).all())
    )
    return _ROW_NUMBERS if numbers_rows else ""


def _counter(counters: pd.DataFrame, runs: pd.Series) -> clocks.Clock | None:
    """The one that numbers the samples of each run, and not just the rows of the file."""
    for name in sorted(counters, key=lambda name: not re.fullmatch(_FRAME, name)):
        steps = counters[name].groupby(runs, observed=True).diff()
        if re.fullmatch(_FRAME, name) or runs.nunique() == 1 or steps.median() == 1:
            return clocks.Clock(counters[name])
    return None


def _row_numbers(runs: pd.Series, empty: Sequence[int], rule: str | None) -> pd.Series:
    """Without times, nothing shows whether a sample was lost at an empty row within a run."""
    within = runs.reindex(empty, method="ffill") == runs.reindex(empty, method="bfill")
    if (inner := list(within.index[within])) and rule is None:
        raise ValueError(
            f"{place(runs, inner[0])} is empty: give --empty-rows missing if such a row stands "
            "for a lost sample, and else --empty-rows skip"
        )
    runs = runs.reindex(runs.index.union(inner)).ffill() if inner and rule == "missing" else runs
    return runs.groupby(runs, observed=True).cumcount()


def _counted(rows: np.ndarray, choices: Choices) -> tuple[np.ndarray | None, np.ndarray | None]:
    """The times of numbered rows if their interval is given, and else their numbers."""
    if choices.dt and not choices.run and len(rows) > 1 and np.diff(rows).min() > 1:
        raise ValueError(
            f"the rows are numbered {rows[:3].astype(int).tolist()}..., so dt could be the step of "
            "a row or of that number: name the column with --time, or remove it"
        )
    return ((rows - rows[0]) * choices.dt, None) if choices.dt else (None, rows.astype(int))
