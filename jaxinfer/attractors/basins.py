"""Coexisting attractors, and which initial states lead to each."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from jaxinfer.attractors.fates import Fates
from jaxinfer.attractors.labelling import MOST_ATTRACTORS, Values
from jaxinfer.attractors.matching import identities
from jaxinfer.dynamics import System
from jaxinfer.dynamics.inputs import refuse_inputs
from jaxinfer.dynamics.verbs import public_verb
from jaxinfer.numerics.intervals import share_intervals
from jaxinfer.sweeps.dataset import coordinate, coordinates
from jaxinfer.sweeps.samples import Grid, Samples, SamplesLike, as_samples, assemble

if TYPE_CHECKING:
    from xarray import Dataset

MOST_ENTRIES = 1 << 23  # Members × variables.
_INNER = {"exponents": ("exponent",), "stderr": ("exponent",), "state": ("variable",), "period": ()}


@public_verb
def basins(
    system: System,
    samples: SamplesLike,
    *,
    over: Mapping[str, ArrayLike] | None = None,
    engine: str | None = None,
    progress: bool | None = None,
    **options: Any,
) -> "Dataset":
    """Which attractor each sampled initial state leads to.

    Two orbits share an attractor if they have the same regime and one runs through the other's
    points. `samples` are as in `sweep`, of `"x0"` or its entries. `over` holds the values of one
    parameter, such as `{"rho": values}`. The other arguments go to `lyapunov_spectrum`.

    Returns:
        For each member, `basin`: the number of its attractor, or −1 if it diverged, stayed
        undecided or ended on a `saddle`. For each `attractor`, largest basin first: `regime`,
        `exponents` with their `stderr`, `period`, a `state` on it, and its `share` of the members
        with a 95% interval from `low` to `high`.

        With `over`, each of these has that parameter as its first dimension. An attractor keeps
        its number from one value to the next, and its regime is "absent" where no start led to
        it. `continuum` marks the values with over 200 distinct orbits, which get no attractors.
    """
    import xarray

    refuse_inputs(system, "basins")
    if system.delays:
        raise ValueError("basins cannot serve a flow with delays, which starts from a whole past")
    if system.noise is not None:
        raise ValueError("noise joins the basins: use system.without_noise()")
    samples, axis = as_samples(samples), {} if over is None else _axis(system, over)
    ((label, along),) = axis.items() or [("value", np.zeros(1))]
    fates = Fates(system, _members(system, samples, axis, len(along)), len(along), options)
    continuum = np.array([len(row) > MOST_ATTRACTORS for row in fates.attractors])
    if continuum.all():
        raise ValueError(
            f"there are over {MOST_ATTRACTORS} distinct orbits: the system may conserve a "
            "quantity, or have a line of equilibria"
        )
    for row in np.flatnonzero(continuum):
        fates.attractors[row], fates.labels[fates.members[row]] = [], -1
    basin, table = _tabulated(fates, identities(fates, np.argsort(along)))

    name = coordinate(label) + "_" * (label in {"share", "low", "high", "continuum"})
    dimensions, coords = coordinates(samples)
    shape = len(along), *samples.shape
    variables = {
        "basin": ((name, *dimensions), basin.reshape(shape)),
        "saddle": ((name, *dimensions), fates.saddle.reshape(shape)),
        **{n: ((name, "attractor", *_INNER.get(n, ())), column) for n, column in table.items()},
    }
    found = xarray.Dataset(variables, {name: along, **coords, "variable": list(system.names)})
    return found.assign(continuum=(name, continuum)) if axis else found.squeeze(name, drop=True)


def _axis(system: System, over: Mapping[str, ArrayLike]) -> Values:
    if not isinstance(over, Mapping) or len(over) != 1:
        raise ValueError("over must hold the values of one parameter, as in {'rho': values}")
    ((label, values),) = (axis := Grid(over).given).items()
    if values.ndim > 1:
        raise ValueError(f"over varies one number: name an entry, as in '{label}[0]'")
    if "x0" in assemble(system, axis):
        raise ValueError("over varies a parameter: initial states belong in the samples")
    return axis


def _members(system: System, samples: Samples, axis: Values, rows: int) -> Values:
    """Every start at the first value, then every start at the second, and so on."""
    if set(assemble(system, samples.points(0, 1))) != {"x0"}:
        raise ValueError("basins samples only x0: set parameters with system.replace, or over=")
    if (entries := rows * samples.size * system.x0.size) > MOST_ENTRIES:
        raise ValueError(f"the initial states hold {entries} numbers; the limit is {MOST_ENTRIES}")
    starts = samples.at(np.tile(np.arange(samples.size), rows))
    return assemble(system, starts | {n: a.repeat(samples.size) for n, a in axis.items()})


def _tabulated(fates: Fates, numbers: list[np.ndarray]) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Each member's attractor, and the fields of the attractors as rows × attractors."""
    # The label −1 picks the entry that is appended, and so stays.
    labels = fates.labels[fates.members]
    basin = np.array([np.append(own, -1)[row] for own, row in zip(numbers, labels, strict=True)])
    rank = np.append(np.argsort(np.argsort(-np.bincount(basin[basin >= 0]), kind="stable")), -1)
    basin = rank[basin]
    counts = np.array([np.bincount(row + 1, minlength=len(rank))[1:] for row in basin])
    table = share_intervals(counts, basin.shape[1])

    rows = np.repeat(np.arange(len(numbers)), list(map(len, numbers)))
    firsts = np.array([one.member for row in fates.attractors for one in row], int)
    examples, places = fates.precise(fates.members[rows, firsts]), (rows, basin[rows, firsts])
    table["regime"] = np.full(counts.shape, "absent", object)
    table["regime"][places] = np.asarray(examples.regime, object)
    for name in _INNER:
        column = getattr(examples, name)
        table[name] = np.full(counts.shape + column.shape[1:], np.nan, column.dtype)
        table[name][places] = column
    return basin, table
