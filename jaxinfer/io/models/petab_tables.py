"""The files of a problem in PEtab's format 1, loaded and checked with the `petab` library.

The library's checks that involve a model or a formula are left out. They pass a model's text to
SymPy, which runs it as Python.
"""

import codecs
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from jaxinfer.extras import require

# The columns that each table needs, and those of its columns that hold numbers.
_REQUIRED = {
    "parameter": ("parameterId", "parameterScale", "lowerBound", "upperBound", "estimate"),
    "condition": ("conditionId",),
    "observable": ("observableId", "observableFormula", "noiseFormula"),
    "measurement": ("observableId", "simulationConditionId", "measurement", "time"),
}
_NUMBERS = {
    "parameter": ("lowerBound", "upperBound", "nominalValue", "estimate"),
    "measurement": ("measurement", "time"),
}


class Tables(NamedTuple):
    """All but the measurements are indexed by their ids. Empty cells are NaN."""

    files: list[Path]
    model: Path
    parameters: pd.DataFrame
    conditions: pd.DataFrame
    observables: pd.DataFrame
    measurements: pd.DataFrame


def library() -> Any:
    return require("petab.v1", "petab", "reading PEtab")


def read_tables(path: Path) -> Tables:
    """Those that a YAML file lists."""
    lint, files = library().lint, _listed(path)

    def table(kind: str) -> pd.DataFrame:
        return pd.concat([_table(file, kind) for file in files[kind]], ignore_index=True)

    tables = Tables(
        [path, *(file for some in files.values() for file in some)],
        files["sbml"][0],
        table("parameter").set_index("parameterId"),
        table("condition").set_index("conditionId"),
        table("observable").set_index("observableId"),
        table("measurement"),
    )
    try:
        lint.check_parameter_df(tables.parameters)
        lint.check_condition_df(tables.conditions)
        lint.assert_unique_observable_ids(tables.observables)
        lint.assert_noise_distributions_valid(tables.observables)
        lint.assert_measured_observables_defined(tables.measurements, tables.observables)
        lint.assert_measurement_conditions_present_in_condition_table(
            tables.measurements, tables.conditions
        )
    except AssertionError as error:
        raise ValueError(str(error)) from None
    return tables


def _listed(path: Path) -> dict[str, list[Path]]:
    """The files of each kind."""
    import yaml

    try:
        listing = library().load_yaml(path)
    except (yaml.YAMLError, UnicodeError) as error:
        raise ValueError(f"it is not valid YAML: {error}") from None
    if not isinstance(listing, dict) or "format_version" not in listing:
        raise ValueError("it has no format_version: give the YAML file that lists a PEtab problem")
    if (version := str(listing["format_version"])).split(".")[0] != "1":
        raise ValueError(f"PEtab's format {version} is not supported, only format 1")
    if extensions := listing.get("extensions"):
        raise ValueError(f"PEtab's extensions are not supported, and it uses {list(extensions)}")
    problems = listing.get("problems")
    if not isinstance(problems, list) or not problems or not isinstance(problems[0], dict):
        raise ValueError("it lists no problems")
    entries = {"parameter": (listing, "parameter_file")}
    entries |= {kind: (problems[0], f"{kind}_files") for kind in ("sbml", *list(_REQUIRED)[1:])}
    files = {kind: _paths(path.parent, part, key) for kind, (part, key) in entries.items()}
    if len(problems) > 1 or len(files["sbml"]) > 1:
        raise ValueError("a problem with several models is not supported")
    return files


def _paths(folder: Path, listing: dict[str, Any], key: str) -> list[Path]:
    if not (names := listing.get(key)):
        raise ValueError(f"it lists no {key}")
    names = [str(name) for name in (names if isinstance(names, list) else [names])]
    for name in names:
        if "://" in name:
            raise ValueError(f"a URL is not supported: download {name}, and list the file")
        if not (folder / name).is_file():
            raise FileNotFoundError(f"there is no file {folder / name}, which {key} lists")
    return [folder / name for name in names]


def _table(path: Path, kind: str) -> pd.DataFrame:
    """One file's cells, as text but for the columns of numbers."""
    try:
        table = _cells(path)
        if missing := [name for name in _REQUIRED[kind] if name not in table]:
            raise ValueError(
                f"its first line must name the column {missing[0]}, with tabs between the columns"
            )
        if table.empty:
            raise ValueError("it has no rows")
        # A parameter that is not estimated needs no bounds.
        _check_filled(table, [name for name in _REQUIRED[kind] if not name.endswith("Bound")])
        for name in table.columns.intersection(_NUMBERS.get(kind, ())):
            table[name] = [_number(cell, name, line) for line, cell in table[name].items()]
    except ValueError as error:
        raise ValueError(f"{path.name}: {error}") from None
    return table


def _cells(path: Path) -> pd.DataFrame:
    """Indexed by their lines, without the empty rows and columns that spreadsheets leave."""
    # Ids and numbers are ASCII, so another encoding can spoil only the names, which are not used.
    wide = path.read_bytes().startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    decoding = {"encoding": "utf-16" if wide else "utf-8-sig", "encoding_errors": "replace"}
    cells = pd.read_csv(
        path, sep="\t", header=None, dtype=object, skip_blank_lines=False, **decoding
    )
    cells = cells.map(lambda cell: cell.strip() or float("nan"), na_action="ignore").astype(object)
    cells = cells.set_axis(cells.index + 1).dropna(how="all").dropna(how="all", axis="columns")
    names = pd.Index(cells.iloc[0].tolist() if len(cells) else [])
    if len(twice := names.dropna()[names.dropna().duplicated()]):
        raise ValueError(f"it has two columns {twice[0]}")
    return cells.iloc[1:].set_axis(names, axis="columns").loc[:, names.notna()]


def _check_filled(table: pd.DataFrame, columns: Sequence[str]) -> None:
    for name in columns:
        if (empty := table[name].isna()).any():
            raise ValueError(f"line {empty.idxmax()} has no {name}")


def _number(cell: Any, column: str, line: int) -> float:
    try:
        if not (math.isinf(value := float(cell)) and column == "measurement"):
            return value
    except ValueError:
        pass
    raise ValueError(f"line {line}: the {column} {cell!r} is not a number")
