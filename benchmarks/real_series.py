"""The real series that `series/index.json` lists, in the folder that `JAXINFER_DATA` names."""

import json
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd


class Series(NamedTuple):
    """Each run is a table that is indexed by time. `inputs` names those of its columns."""

    runs: list[pd.DataFrame]
    dt: float
    horizon: int
    inputs: tuple[str, ...] = ()


def real_series():
    folder = Path(os.environ["JAXINFER_DATA"]) / "series"
    entries = json.loads((folder / "index.json").read_text(encoding="utf-8"))
    return {entry["name"]: _loaded(folder, entry) for entry in entries}


def _loaded(folder, entry):
    how, path = entry["load"], folder / entry["file"]
    if how["format"] == "npy":
        table = pd.DataFrame(np.load(path), columns=how["columns"])
    else:
        table = pd.read_csv(path, **how["read_csv"])
    for column, value in how.get("where", {}).items():
        table = table[table[column] == value]
    table = table.query(how["query"]) if "query" in how else table
    table = table[::-1] if how.get("reverse") else table
    inputs, runs = tuple(how.get("inputs", ())), []
    for _, rows in table.groupby(how["track"]) if "track" in how else [(0, table)]:
        t = rows[how["time"]] if how.get("uneven") else np.arange(len(rows)) * how["dt"]
        times = pd.Index(np.asarray(t, float), name="time")
        runs.append(rows[[*how["columns"], *inputs]].astype(float).set_axis(times))
    return Series(runs, how["dt"], entry["horizon"], inputs)
