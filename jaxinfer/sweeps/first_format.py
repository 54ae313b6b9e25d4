"""Reading stores of format 1, which had no checksums."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxinfer.lyapunov import Regime
from jaxinfer.status import OF_RUNS, Status
from jaxinfer.sweeps.samples import restore
from jaxinfer.sweeps.task import Columns

_CODES = {"regime": Regime.names, "status": tuple(OF_RUNS)}


def layout(path: Path, header: Mapping[str, Any]) -> dict[str, Any]:
    """What format 1 left to the arrays' metadata, which must agree."""
    settings, names = header["settings"], header["columns"]
    arrays = [json.loads((path / name / "zarr.json").read_bytes()) for name in names]
    ((size, chunk),) = {
        (a["shape"][0], a["chunk_grid"]["configuration"]["chunk_shape"][0]) for a in arrays
    }
    kept = {"kind", "values", "jax", "text", "probes"} <= set(header)
    if not kept or size != restore(header["samples"]).size or chunk < 1:
        raise ValueError
    shapes = dict.fromkeys(["exponents", "stderr"], [settings["k"]])
    shapes |= {"state": [len(header["names"])], "statistics": [len(settings["statistics"])]}
    real = np.dtype(settings["dtype"]).name
    columns = {n: [shapes.get(n, []), "int8" if n in _CODES else real] for n in names}
    return {"size": size, "chunk": chunk, "columns": columns}


def possible(columns: Columns) -> bool:
    """Whether a sweep can have given this chunk of format 1, which has no file for all NaN."""
    known = all(np.isin(columns[n], range(len(names))).all() for n, names in _CODES.items())
    blank = any(np.isnan(columns[n]).all() for n in ("exponents", "stderr", "state", "time"))
    return known and not (blank and np.any(columns["status"] == Status.code("ok")))


def complete(columns: Columns) -> bool:
    """Whether such a chunk also has the columns that its members usually have, but need not."""
    ok, exponents = columns["status"] == Status.code("ok"), columns["exponents"]
    spans = ok & ((exponents.sum(1) < 0) | (exponents.shape == columns["state"].shape))
    due = {"dimension": spans, "dimension_stderr": spans, "statistics": ok}
    due["period"] = ok & (columns["regime"] == Regime.code("periodic"))
    return not any(due[n].any() and np.isnan(columns[n]).all() for n in due if n in columns)
