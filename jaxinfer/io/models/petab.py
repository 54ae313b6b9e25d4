"""A problem in PEtab's format 1, as the `Experiments` that `fit` takes."""

import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, ArrayLike, Float, Int

from jaxinfer.dynamics.precision import working_precision
from jaxinfer.fitting.experiments import (
    PATIENCE,
    Equilibration,
    Experiments,
    Measurements,
    PerRow,
    Prior,
    Unknown,
)
from jaxinfer.integrate.steppers.accuracy import path_tolerance
from jaxinfer.io.models import infix, mathml
from jaxinfer.io.models.mathml import TIME, Formula, Values, number
from jaxinfer.io.models.petab_conditions import Cell, Conditioned, conditioned, first_values
from jaxinfer.io.models.petab_tables import Tables, library, read_tables
from jaxinfer.io.models.sbml import opened, symbols_read

_SCALES = {"lin": 0.0, "log": 1.0, "log10": math.log(10)}  # The natural logarithm of each base.
_BEFORE, _DURING = "preequilibrationConditionId", "simulationConditionId"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Problem(Experiments):
    """A model, its experiments and their measurements, from `read_problem`.

    Attributes:
        system: The model under the first measurement's condition, with the nominal values.
        unknowns: By name, each one's `nominal` value, its bounds `low` and `high`, whether it is
            `logarithmic`, and its `prior`. All numbers are on the linear scale.
        fixed: The parameters that are not estimated, with their values.
        table: The measurements, as the files have them.
        files: Those that were read.
    """

    fixed: Mapping[str, float]
    table: pd.DataFrame
    files: list[Path]
    _parameters: Mapping[str, Unknown]
    _build: Callable[[Mapping[str, Unknown], Collection[str]], "Problem"]

    def estimating(
        self, names: Collection[str], values: Mapping[str, float] | None = None
    ) -> "Problem":
        """The same problem with only these parameters unknown, and with other nominal `values`."""
        names, parameters = [names] if isinstance(names, str) else names, dict(self._parameters)
        self._check_names([*names, *(values or {})])
        for name, value in (values or {}).items():
            parameters[name] = parameters[name]._replace(nominal=float(value))
        return self._build(parameters, names)

    def log_likelihood(self, values: Mapping[str, ArrayLike] | None = None) -> Any:
        """That of the measurements, without the priors. Parameters not in `values` are nominal.

        It is −∞ where the model cannot be followed. It works under `jit`, `vmap` and `grad`, and
        then computes in the caller's precision. It has first derivatives only.
        """
        if self.fixed.keys() & dict(values or {}):
            return self._freed.log_likelihood(values)
        return super().log_likelihood(values)

    def simulations(self, values: Mapping[str, float] | None = None) -> pd.DataFrame:
        """`table` with the model's `simulation` of each row, and its `residual` in deviations.

        Parameters that are not in `values` are nominal. Where the model fails, both are NaN.
        """
        given = {name: float(value) for name, value in (values or {}).items()}
        self._check_names(given)
        if self.fixed.keys() & given:
            return self._freed.simulations(given)
        vector = np.array([list((self.nominal | given).values())])
        with working_precision(None) as dtype:
            rows = self.evaluator(dtype).rows(vector, path_tolerance(dtype), PATIENCE)
        return self.table.assign(simulation=rows.mean[0], residual=rows.law.residual[0])

    @cached_property
    def _freed(self) -> "Problem":
        """With no parameter fixed. Each unknown costs a tangent, so fits do not use this."""
        return self.estimating(self._parameters)

    def _check_names(self, names: Collection[str]) -> None:
        if strays := [name for name in names if name not in self._parameters]:
            raise ValueError(f"{strays} are not among the parameters {list(self._parameters)}")


def read_problem(path: Any) -> Problem:
    """The problem that a YAML file in PEtab's format 1 lists. It needs the extra `petab`.

    `ji.fit(problem)` fits it. Nothing in its files is run as Python.

    Raises:
        ValueError: The files are not valid PEtab, or use a feature that the message names.
    """
    if not (path := Path(path).expanduser()).is_file():
        raise FileNotFoundError(f"there is no file {path}")
    try:
        return _problem(read_tables(path))
    except ValueError as error:
        raise ValueError(f"{path.name}: {error}") from None


def _problem(tables: Tables) -> Problem:
    parameters = {name: _parameter(name, row) for name, row in tables.parameters.iterrows()}
    nominal = {name: one.nominal for name, one in parameters.items()}
    rows = tables.measurements

    # Each pair of a pre-equilibration and a condition is one run. So is each pre-equilibration.
    pairs = list(rows.reindex(columns=[_BEFORE, _DURING]).fillna("").itertuples(False, None))
    runs = list(dict.fromkeys([*pairs, *(("", before) for before, _ in pairs if before)]))
    run = np.array([runs.index(pair) for pair in pairs])
    under = np.array([runs.index(("", before)) if before else -1 for before, _ in runs])
    settings = tables.conditions.loc[[during for _, during in runs]]
    settings = settings.drop(columns="conditionName", errors="ignore")
    with opened(tables.model) as reader:
        model = conditioned(reader, settings, nominal, equilibrated=under.max() >= 0)

    observables = {
        name: _observable(name, tables, model, run) for name in rows["observableId"].unique()
    }
    _check_all_used(tables, model, list(observables.values()))
    family = [observables[name].family for name in rows["observableId"]]
    time, value, label = rows["time"], rows["measurement"], rows["observableId"].tolist()
    measurements = Measurements(run, time.to_numpy(), value.to_numpy(), family, label=label)

    def build(parameters: Mapping[str, Unknown], estimated: Collection[str]) -> Problem:
        nominal = {name: one.nominal for name, one in parameters.items()}
        fixed = {name: value for name, value in nominal.items() if name not in estimated}
        return Problem(
            model.flow.replace(**first_values(model.cells, model.flow.params, nominal)),
            {name: parameters[name] for name in estimated},
            partial(_conditions, model, fixed),
            measurements,
            partial(_observe, model, list(observables.values()), fixed),
            equilibration=Equilibration(under, model.reset) if under.max() >= 0 else None,
            stiff=True,
            fixed=fixed,
            table=rows,
            files=tables.files,
            _parameters=parameters,
            _build=build,
        )

    estimated = tables.parameters.index[tables.parameters["estimate"] == 1]
    if estimated.empty:
        raise ValueError("the table of parameters has none to estimate")
    return build(parameters, estimated.tolist())


def _parameter(name: str, row: pd.Series) -> Unknown:
    """From a row of the table of parameters."""
    nominal, base = row.get("nominalValue", math.nan), _SCALES[row["parameterScale"]]
    low, high = row["lowerBound"], row["upperBound"]
    if row["estimate"] == 0:
        if not math.isfinite(nominal):
            raise ValueError(f"{name!r} is not estimated, so it needs a nominalValue")
        if not (low <= nominal <= high and (low > 0 or not base)):  # They have not been checked.
            return Unknown(nominal)
    if (prior := _law(name, row, "objective")) and prior.family.endswith("uniform"):
        family, least, width, _ = prior
        most = least + width if family == "uniform" else least * math.exp(width)
        low, high, prior = max(low, least), min(high, most), None
    if math.isnan(nominal):
        nominal = math.sqrt(low * high) if base else (low + high) / 2
    return Unknown(nominal, low, high, bool(base), prior, _law(name, row, "initialization"))


def _law(name: str, row: pd.Series, use: str) -> Prior | None:
    """A parameter's prior for this use, if it has one."""
    if pd.isna(numbers := row.get(f"{use}PriorParameters")):
        return None
    kind = row.dropna().get(f"{use}PriorType", "parameterScaleUniform")
    scaled = kind.startswith("parameterScale")
    family = kind.removeprefix("parameterScale").removeprefix("log").lower()
    centre, size = map(float, numbers.split(";"))
    if not (size := size - centre * (family == "uniform")) > 0:
        raise ValueError(f"the {use} prior of {name!r} needs a width above 0, not {size:g}")
    # The two numbers are those of a logarithm to this base, unless it is 0.
    if base := _SCALES[row["parameterScale"]] if scaled else float(kind.startswith("log")):
        return Prior(f"log-{family}", math.exp(base * centre), base * size, of_logarithm=scaled)
    return Prior(family, centre, size)


class _Observable(NamedTuple):
    """One that was measured.

    Attributes:
        rows: Its places among the measurements.
        cells: What each parameter and placeholder in its formulas stands for in those rows.
    """

    rows: Int[np.ndarray, "rows"]
    time: Float[np.ndarray, "rows"]
    mean: Formula
    size: Formula
    family: str
    cells: dict[str, list[Cell]]


def _observable(name: str, tables: Tables, model: Conditioned, run: np.ndarray) -> _Observable:
    entry = tables.observables.loc[name].dropna()
    rows = tables.measurements[tables.measurements["observableId"] == name]
    mean = infix.parse(entry["observableFormula"])
    defined = {TIME, *model.flow.names, *model.flow.params, *model.equations.formulas}
    size = infix.parse(entry["noiseFormula"])
    size = size if name in defined else mathml.substituted(size, {name: mean})
    family = entry.get("noiseDistribution", "normal")
    if base := _SCALES[entry.get("observableTransformation", "lin")]:
        family, size = f"log-{family}", Formula("times", (number(base), size))

    read = symbols_read([mean, size], model.equations.formulas)
    cells = {
        symbol: [column[one] for one in run[rows.index]]
        for symbol, column in model.cells.items()
        if symbol in read
    }
    for kind in ("observable", "noise"):
        cells |= _placeholders(kind, name, read, rows, tables.parameters.index)
    if unknown := sorted(read - defined - cells.keys()):
        raise ValueError(
            f"the observable {name!r} reads {unknown[0]!r}, which is neither in the model nor "
            "given a value by the tables"
        )
    return _Observable(rows.index.to_numpy(), rows["time"].to_numpy(), mean, size, family, cells)


def _placeholders(
    kind: str, observable: str, read: set[str], rows: pd.DataFrame, parameters: pd.Index
) -> dict[str, list[Cell]]:
    """The cells of symbols such as noiseParameter1_x, from the rows that measure x."""
    pattern = re.compile(rf"{kind}Parameter([1-9]\d*)_{re.escape(observable)}")
    count = max((int(found[1]) for found in map(pattern.fullmatch, read) if found), default=0)
    texts = rows.get(column := f"{kind}Parameters", [None] * len(rows))
    lists = list(map(library().split_parameter_replacement_list, texts))
    for cells, time in zip(lists, rows["time"], strict=True):
        place = f"the measurement of {observable!r} at time {time:g}"
        if len(cells) != count:
            raise ValueError(f"{place} has {len(cells)} {column}, but its formulas take {count}")
        if strays := [cell for cell in cells if isinstance(cell, str) and cell not in parameters]:
            raise ValueError(f"{place} names {strays[0]!r}, which the table of parameters lacks")
    return {
        f"{kind}Parameter{i + 1}_{observable}": [cells[i] for cells in lists] for i in range(count)
    }


def _check_all_used(tables: Tables, model: Conditioned, observables: list[_Observable]) -> None:
    """A misspelt id would otherwise leave the model's own value in place."""
    texts = [*tables.observables["observableFormula"], *tables.observables["noiseFormula"]]
    known: set[Cell] = {symbol for text in texts for symbol in infix.parse(text).symbols()}
    known |= {*model.flow.params, *model.flow.names, *model.equations.formulas}
    for name in tables.conditions.columns.drop("conditionName", errors="ignore"):
        if name not in known:
            raise ValueError(f"the conditions set {name!r}, which no model or observable has")
    known |= set(tables.conditions.to_numpy().ravel())
    known |= {cell for one in observables for column in one.cells.values() for cell in column}
    for name in tables.parameters.index:
        if name not in known:
            raise ValueError(f"the parameter {name!r} is not in the model or in any other table")


def _column(
    cells: Sequence[Cell], fixed: Mapping[str, float], values: Mapping[str, Array]
) -> Float[ArrayLike, "cells"]:
    """The numbers in these cells. Without an unknown they are constants, and have no tangent."""
    names = [name for name in values if name in cells]
    numbers = np.array([fixed.get(cell, 0.0) if isinstance(cell, str) else cell for cell in cells])
    if not names:
        return numbers
    places = np.array([names.index(cell) if cell in names else -1 for cell in cells])
    return jnp.where(places < 0, numbers, jnp.stack([values[name] for name in names])[places])


def _conditions(
    model: Conditioned, fixed: Mapping[str, float], values: Mapping[str, Array]
) -> dict[str, Array]:
    """The flow's parameters in each run."""
    found = {}
    for name, cells in model.cells.items():
        if name in model.flow.params:
            column = _column(cells, fixed, values)
            found[name] = column if name in model.acting else jax.lax.stop_gradient(column)
    # If the tables set nothing in the model, this still says how many runs there are.
    return found or {"x0": np.tile(model.flow.x0, (len(model.reset), 1))}


def _observe(
    model: Conditioned,
    observables: list[_Observable],
    fixed: Mapping[str, float],
    states: Float[Array, "rows variables"],
    values: Mapping[str, Array],
) -> tuple[PerRow, PerRow]:
    """The mean of each measurement, and the size of its noise."""
    parts = []
    for one in observables:
        given = {name: _column(cells, fixed, values) for name, cells in one.cells.items()}
        at: Values = model.equations.values(one.time, states[one.rows].T, model.flow.params | given)
        parts.append([jnp.broadcast_to(at.real(f), one.rows.shape) for f in (one.mean, one.size)])
    order = np.argsort(np.concatenate([one.rows for one in observables]))
    mean, size = (jnp.concatenate(column)[order] for column in zip(*parts, strict=True))
    return mean, size
