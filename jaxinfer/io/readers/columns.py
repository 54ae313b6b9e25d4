"""What each column of a table is: the time, a run's label, a counter, a note or a variable."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from jaxinfer.data.recording import find
from jaxinfer.io.readers import spelling, tracks
from jaxinfer.io.readers.cells import IN_ROWS, WIDE, Cells
from jaxinfer.io.readers.choices import Choices
from jaxinfer.io.readers.clocks import check_one_run, clock_columns, is_even, times, unrounded
from jaxinfer.io.readers.codes import without_codes
from jaxinfer.io.readers.spelling import place
from jaxinfer.io.readers.table import Table

_COUNTER = r"(index|idx|row|frame|sample|step|n|no|nr|id|unnamed)([\W_].*)?|#"
_NEVER_MEASURED = r"frame([\W_].*)?|(.*[\W_])?id"  # so they count even in shuffled rows


def tables(found: Cells, choices: Choices) -> list[Table]:
    """The chosen columns as numbers, for each run. Without `choices.run` there is one."""
    cells, units, names = found.table, found.units, list(found.table)
    if not (filled := cells.apply(spelling.filled)).any(axis=None):
        raise ValueError("it holds no data")
    cells = cells.loc[: filled.any(axis=1)[::-1].idxmax()]
    chosen, time = [names[find(names, name)] for name in choices.channels or []], choices.time
    if not chosen and not choices.run and len(names) > max(WIDE, len(cells)):
        raise ValueError(
            f"it has {len(names)} columns but only {len(cells)} rows: {IN_ROWS}, and else choose "
            "the variables with --channels"
        )
    values = cells.apply(spelling.numbers, decimal=choices.decimal or spelling.decimal_mark(cells))
    runs, aside = pd.Series("", cells.index, "category"), _side_notes(filled, values)
    if choices.run not in (None, "columns"):
        aside.append(label := names[find(names, str(choices.run), "column")])
        runs = tracks.run_labels(cells[label], values[label]).dropna()
        cells, values = cells.loc[runs.index], values.loc[runs.index]
    others = [name for name in names if name not in chosen + aside]
    clock = [names[find(names, time.lstrip("-"), "column")]] if time else []
    clock = clock or clock_columns(cells, values, others, units)
    t, time_unit = times(cells[clock], values, time, units) if clock else (None, "")
    others = [name for name in others if name not in clock]
    counters = [name for name in others if _is_counter(values[name].dropna(), runs, names[0])]
    advice = ""
    if not choices.run and (t is None or not t.dropna().is_monotonic_increasing or _repeats(t)):
        advice = tracks.advice(cells, values, t, bool(time))
    if advice and t is None:
        raise ValueError(f"it seems to hold several runs: {advice}")
    counter = _counter(values[counters], runs)
    order = values[counter] if t is None and counter else t
    rows = _rows(values[chosen or [n for n in others if n not in counters]], order, runs, advice)
    if order is None:
        rows = _without_spacers(rows, found.empty, choices.empty_rows)
    numeric = [n for n in rows if values[n].count() > filled[n].sum() / 10]
    for name in chosen or numeric:
        spelling.check_read(cells[name], values[name], "a number")
    if not chosen:
        chosen = [
            name
            for name in numeric
            if _is_variable(rows[name].dropna(), runs, choices, bool(clock))
        ]
    if not chosen:
        raise ValueError(f"none of the columns {names} holds a variable")
    x = values.loc[rows.index, chosen].apply(without_codes, missing=choices.missing).to_numpy()
    labels = [f"x{i}" if name.isdigit() else name for i, name in enumerate(chosen, 1)]
    whole = Table(x, labels, [units.get(name, "") for name in chosen], None, None, time_unit)
    at = None if order is None else order[rows.index].to_numpy()
    return list(_split(whole, runs[rows.index], at, timed=t is not None))


def _repeats(t: pd.Series) -> bool:
    return not t.dropna().is_unique


def _side_notes(filled: pd.DataFrame, values: pd.DataFrame) -> list[str]:
    """Unnamed columns that end early, if there are words among them: settings beside the table."""
    early = [n for n in filled if n.isdigit() and not filled[n].iloc[len(values) // 2 :].any()]
    return early if any(filled[n].sum() > values[n].count() for n in early) else []


def _steps(values: pd.Series, runs: pd.Series) -> pd.Series:
    return values.groupby(runs[values.index], observed=True).diff().dropna()


def _is_counter(values: pd.Series, runs: pd.Series, first: str) -> bool:
    name = str(values.name).lower()
    if len(values) < 2 or (values % 1).any():
        return False
    if re.fullmatch(_NEVER_MEASURED, name):
        values = values.sort_values()
    if (steps := _steps(values, runs)).empty or (steps <= 0).any():
        return False
    if values.name == first and (name == "1" or values.iloc[0] in (0, 1)):
        overall = values.diff().iloc[1:]
        if overall.median() == 1 and (name == "1" or (len(values) > 20 and (overall == 1).all())):
            return True
    return bool(re.fullmatch(f"{_COUNTER}|{_NEVER_MEASURED}", name))


def _counter(counters: pd.DataFrame, runs: pd.Series) -> str | None:
    """The one that numbers the samples of each run, and not just the rows of the file."""
    if len(runs.cat.categories) == 1:
        return next(iter(counters), None)
    steps = {n: _steps(counters[n].dropna().sort_values(), runs).median() for n in counters}
    fit = [n for n in counters if _repeats(counters[n]) or steps[n] == 1]
    return min(fit, key=lambda n: (not _repeats(counters[n]), steps[n]), default=None)


def _rows(
    values: pd.DataFrame, order: pd.Series | None, runs: pd.Series, advice: str
) -> pd.DataFrame:
    """Sorted by run, and then by the time or the counter."""
    if order is None:
        return values.loc[runs.sort_values(kind="stable").index]
    order = order[order.notna() | values.notna().any(axis=1)]
    if order.hasnans:
        raise ValueError(f"{place(order, order.isna().idxmax())} has values but no {order.name}")
    keys = pd.DataFrame({"run": runs.cat.codes[order.index], "at": order})
    if (again := keys.duplicated()).any():
        first = keys.eq(keys.loc[second := again.idxmax()]).all(axis=1).idxmax()
        if not advice and order.diff()[second] == order.diff().median() - 3600:
            advice = "if the clocks went back an hour, write the times with their zone"
        raise ValueError(
            f"{place(order, second)} repeats the time of {place(order, first)}: "
            + (advice or "remove one, write the times with more digits, or give --run")
        )
    if len(runs.cat.categories) == 1:
        check_one_run(order, advice)
    return values.loc[keys.index[np.lexsort((keys["at"], keys["run"]))]]


def _without_spacers(table: pd.DataFrame, empty: Sequence[int], rule: str | None) -> pd.DataFrame:
    """Without times, nothing shows whether a sample was lost at an empty row."""
    if len(inner := table.index.intersection(empty)) and rule is None:
        raise ValueError(
            f"{place(table, inner[0])} is empty: give --empty-rows missing if such a row stands "
            "for a lost sample, and else --empty-rows skip"
        )
    return table.drop(inner) if rule == "skip" else table


def _is_variable(values: pd.Series, runs: pd.Series, choices: Choices, timed: bool) -> bool:
    """What is constant within each run describes the run. Other doubts are the user's to settle."""
    name, steps = values.name, _steps(values, runs)
    if not steps.any():
        if choices.run:
            return False
        raise ValueError(f"column {name} never changes: choose the variables with --channels")
    if choices.run and timed and not is_even(steps.to_numpy()):  # A short track may never turn.
        return True
    if len(steps) > 5 and abs(np.sign(steps[steps != 0]).mean()) > 0.96:
        is_label = not choices.run and bool((steps == 0).mean() > 0.6)
        option, role = ("run", "names the runs") if is_label else ("time", "is the time")
        offer = f"give --{option} {name} if it {role}, and else " * (is_label or not timed)
        raise ValueError(
            f"column {name} moves one way only, as a time or an index does: {offer}choose the "
            "variables with --channels"
        )
    return True


def _split(whole: Table, runs: pd.Series, at: np.ndarray | None, timed: bool) -> Iterator[Table]:
    codes = runs.cat.codes.to_numpy()
    edges = np.flatnonzero(np.diff(codes, prepend=-1, append=-1))
    for part in map(slice, edges[:-1], edges[1:]):
        one = whole._replace(x=whole.x[part], run=str(runs.cat.categories[codes[part.start]]))
        if at is not None:
            one = (
                one._replace(t=unrounded(at[part]))
                if timed
                else one._replace(rows=at[part].astype(int))
            )
        yield one
