"""A sweep's columns as a labelled `xarray.Dataset`."""

import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxinfer.lyapunov import Regime, Status
from jaxinfer.lyapunov.result import precise
from jaxinfer.sweeps.samples import Grid, Samples, Values
from jaxinfer.sweeps.task import ROTATIONS, Columns

if TYPE_CHECKING:
    from xarray import DataArray, Dataset

Coordinates = dict[str, tuple[str, np.ndarray]]  # Each one's dimension and values.

RESERVED = (
    *("exponents", "stderr", "dimension", "dimension_stderr", "period", "regime", "status"),
    *("time", "state", "member", "exponent", "variable", "computed", "basin", "attractor", "point"),
    *("precise", "guess", "guess_period", "saddle"),
)
# The second dimension of the columns that have one.
INNER = {"exponents": "exponent", "stderr": "exponent", "statistics": "name"}
INNER |= dict.fromkeys(["state", *ROTATIONS], "variable")


def coordinate(label: str) -> str:
    """The name under which a sampled parameter appears."""
    return f"{label}_" if label in RESERVED else label


def coordinates(samples: Samples) -> tuple[tuple[str, ...], Coordinates]:
    """The dimensions of the members, and one coordinate for each sampled number."""
    if isinstance(samples, Grid):
        axes = {name: coordinate(name) for name in samples.given}
        return tuple(axes.values()), _scalars(samples.given, axes)
    parts = [samples.points(i, min(i + 2**16, samples.size)) for i in range(0, samples.size, 2**16)]
    values = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    return ("member",), _scalars(values, dict.fromkeys(values, "member"))


def _scalars(values: Values, dimensions: Mapping[str, str]) -> Coordinates:
    """An array's entries become coordinates of their own, such as "x0[2]"."""
    return {
        f"{name}{list(at)}" if at else coordinate(name): (dimensions[name], column[:, *at])
        for name, column in values.items()
        for at in np.ndindex(column.shape[1:])
    }


def labelled(
    columns: Columns, samples: Samples, names: Sequence[str], settings: Mapping[str, Any]
) -> "Dataset":
    import xarray

    # In parts, since its temporary arrays would otherwise be as large as all the results.
    parts = (np.array_split(columns[name], 16) for name in ("exponents", "stderr"))
    met = [precise(a, b, settings["precision"]) for a, b in zip(*parts, strict=True)]
    columns = {"precise": np.concatenate(met)} | columns
    if settings["statistics"]:
        columns |= dict(zip(settings["statistics"], columns.pop("statistics").T, strict=True))
    legends = {"regime": [*Regime.names, "undecided"], "status": [*Status.names, "pending"]}
    for name, legend in legends.items():
        # An array of objects holds each name once. PENDING is -1, so it picks the last name.
        columns[name] = np.array(legend, object)[columns[name]]
    dimensions, coords = coordinates(samples)
    variables = {}
    for name, column in columns.items():
        inner = (INNER[name],) if column.ndim > 1 else ()
        variables[name] = dimensions + inner, column.reshape(samples.shape + column.shape[1:])
    sampling = {"kind": samples.kind, **samples.options}
    if samples.options:
        sampling["bounds"] = dict(samples.describe()["values"])
    attrs = {"settings": json.dumps(settings), "samples": json.dumps(sampling)}
    return xarray.Dataset(variables, coords | {"variable": list(names)}, attrs)


def outcomes(dataset: "Dataset") -> "DataArray":
    """Each member's regime, or its status if that is not "ok", or the guess of `refine`."""
    if "guess" in dataset:
        return dataset["guess"]
    return dataset["regime"].where(dataset["status"] == "ok", dataset["status"])


def sampled(dataset: "Dataset") -> list[str]:
    """The coordinates that vary among the members."""
    members = set(dataset["regime"].dims)
    return [str(name) for name, c in dataset.coords.items() if c.dims and members >= set(c.dims)]
