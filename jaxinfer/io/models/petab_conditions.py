"""An SBML model whose parameters are all that the tables of a PEtab problem set in it."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool

from jaxinfer.dynamics import Flow
from jaxinfer.io.models.mathml import START, Formula, number, rate_of
from jaxinfer.io.models.sbml import Equations, Reader, symbols_read

Cell = float | str  # A number, or the id of a row in the table of parameters.


class Conditioned(NamedTuple):
    """A model under some conditions.

    Attributes:
        flow: It is under the first, with the nominal values.
        cells: By name, what each condition gives a parameter. Some are read by observables alone.
        acting: The parameters that the flow's paths depend on.
        reset: The variables whose first value each condition sets.
    """

    flow: Flow
    equations: Equations
    cells: dict[str, list[Cell]]
    acting: set[str]
    reset: Bool[np.ndarray, "conditions variables"]


def conditioned(
    reader: Reader, table: pd.DataFrame, nominal: Mapping[str, float], equilibrated: bool
) -> Conditioned:
    """`table` has a row of text for each condition, and `nominal` has the table of parameters."""
    if twice := [name for name in table if name in nominal]:
        raise ValueError(f"{twice[0]!r} is in the tables of both the conditions and the parameters")
    columns = {
        name: [_cell(reader, text, table, nominal) for text in column]
        for name, column in table.dropna(how="all", axis="columns").items()
    }
    if equilibrated:
        _carry_species(reader, columns)
    cells: dict[str, list[Cell]] = {}
    for name, column in (columns | {name: [name] * len(table) for name in nominal}).items():
        cells |= _parameters_for(reader, name, column)
    first = first_values(cells, reader.declared, nominal)
    flow = reader.flow(first, kept=first)
    equations: Equations = flow.field.function  # type: ignore[attr-defined]

    dynamics = [_name(symbol) for name in flow.names for symbol in (rate_of(name), START + name)]
    dynamics += [f for event in reader.resets for f in (event.trigger, *event.new.values())]
    given = table.notna().reindex(columns=flow.names, fill_value=False)
    for name in columns:
        if equilibrated and f"{name} (amount)" in flow.names:
            raise ValueError(
                f"pre-equilibration is not supported with a condition that sets {name!r}, "
                "whose compartment changes in size"
            )
    acting = symbols_read(dynamics, equations.formulas)
    return Conditioned(flow, equations, cells, acting, given.to_numpy(bool))


def first_values(
    cells: Mapping[str, list[Cell]], names: Collection[str], nominal: Mapping[str, float]
) -> dict[str, float]:
    """What the first condition gives those of `names` that have `cells`."""
    first = {name: column[0] for name, column in cells.items() if name in names}
    return {name: nominal[cell] if isinstance(cell, str) else cell for name, cell in first.items()}


def _name(symbol: str) -> Formula:
    return Formula("name", (symbol,))


def _cell(
    reader: Reader, text: str | float, table: pd.DataFrame, nominal: Mapping[str, float]
) -> Cell | None:
    """None if it is empty. It may also name a number in the model."""
    if text in nominal:
        return text
    if text in (reader.declared & reader.starts.keys()) - {
        *reader.changing,
        *reader.assigned,
        *table,
    }:
        return reader.starts[str(text)].parts[0]
    try:
        return None if np.isnan(value := float(text)) else value
    except ValueError:
        raise ValueError(
            f"the table of conditions has {text!r}, which is neither a number nor a parameter"
        ) from None


def _carry_species(reader: Reader, columns: Mapping[str, object]) -> None:
    """Make variables of the idle species that may differ by condition, so that they keep the
    values which they had during pre-equilibration."""
    for species in reader.model.getListOfSpecies():
        name = species.getId()
        if (name in columns or name in reader.assigned) and name not in reader.formulas:
            reader.rates.setdefault(name, number(0))


def _parameters_for(
    reader: Reader, name: str, column: Sequence[Cell | None]
) -> dict[str, list[Cell]]:
    """Let parameters set the symbol `name`, and return the cells of each.

    An empty cell leaves the model's own value. If that is a formula, a second parameter says so.
    """
    has_amount = f"{name} (amount)" in reader.rates
    if name in reader.formulas and not has_amount:
        raise ValueError(f"a table sets {name!r}, which the model computes by a rule or a reaction")
    own = reader.assigned.get(name, reader.starts.get(name))
    if None in column and own is None:
        raise ValueError(f"a condition leaves {name!r} empty, and the model has no such value")
    if own is not None and own.operation == "number":
        column = [own.parts[0] if cell is None else cell for cell in column]
    filled = [1.0 if cell is None else cell for cell in column]
    if not (None in column or has_amount or name in reader.rates or name in reader.changing):
        if reader.model.getElementBySId(name) is not None:
            reader.declared.add(name)
        return {name: filled}
    value, given = f"{name} (initial)", f"{name} (given)"
    cells = {value: filled}
    reader.assigned[name] = _name(value)
    if None in column:
        cells[given] = [float(cell is not None) for cell in column]
        reader.assigned[name] = Formula("piecewise", (_name(value), _name(given), own))
    reader.declared |= cells.keys()
    return cells
