"""How regimes divide a swept region: their shares, their boundaries, and a finer look at those."""

import json
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from jaxinfer.dynamics import System
from jaxinfer.dynamics.checks import finite_array, positive
from jaxinfer.dynamics.verbs import public_verb
from jaxinfer.numerics.intervals import share_intervals
from jaxinfer.sweeps.borders import scattered_pairs
from jaxinfer.sweeps.dataset import RESERVED, outcomes, sampled
from jaxinfer.sweeps.samples import Points
from jaxinfer.sweeps.verb import sweep

if TYPE_CHECKING:
    from xarray import DataArray, Dataset

Members: TypeAlias = np.ndarray | tuple[slice, ...]
_PERIOD_JUMP = 0.3  # In the logarithm of the period. A doubling is 0.69.


def shares(dataset: "Dataset") -> "Dataset":
    """The `share` of members with each regime or failure, and its 95% interval `low` to `high`.

    The interval is that of independent random points, so it is cautious for evener ones.
    """
    import pandas
    import xarray

    codes, names = pandas.factorize(outcomes(dataset).values.ravel(), sort=True)
    table = share_intervals(np.bincount(codes), codes.size)
    return xarray.Dataset({n: ("regime", a) for n, a in table.items()}, {"regime": list(names)})


def near(dataset: "Dataset", exponents: ArrayLike, within: float) -> "DataArray":
    """Which members' leading exponents lie `within` this Euclidean distance of the given ones."""
    wanted = np.atleast_1d(finite_array("exponents", exponents))
    if wanted.ndim > 1 or len(wanted) > dataset.sizes["exponent"]:
        raise ValueError(f"the sweep has {dataset.sizes['exponent']} exponents, not {wanted.shape}")
    leading = dataset["exponents"].isel(exponent=slice(len(wanted))).transpose(..., "exponent")
    distance = ((leading - wanted) ** 2).sum("exponent", skipna=False) ** 0.5
    return (distance <= positive("within", within)) & (dataset["status"] == "ok")


def _periods(dataset: "Dataset") -> "DataArray":
    return dataset["guess_period" if "guess" in dataset else "period"]


def _differ(outcome: np.ndarray, period: np.ndarray, a: Members, b: Members) -> np.ndarray:
    """Whether members `a` and `b` behave differently. A jump of the period counts too."""
    return (outcome[a] != outcome[b]) | (np.abs(np.log(period[a] / period[b])) > _PERIOD_JUMP)


def boundaries(dataset: "Dataset") -> "Dataset":
    """Points midway between neighbours whose regimes differ, or whose periods jump.

    `regime` and `period` have the two neighbours along the dimension `side`.
    """
    import xarray

    regime, names = dataset["regime"], sampled(dataset)
    outcome, period = outcomes(dataset).values.ravel(), _periods(dataset).values.ravel()
    places = np.stack([dataset[n].broadcast_like(regime).values.ravel() for n in names], axis=1)
    pairs = scattered_pairs(places) if "member" in regime.dims else _grid_pairs(regime.shape)
    pairs = pairs[:, _differ(outcome, period, *pairs)].T
    sides = {"regime": outcome[pairs], "period": period[pairs]}
    return xarray.Dataset(
        {name: (("point", "side"), values) for name, values in sides.items()},
        {name: ("point", c) for name, c in zip(names, places[pairs].mean(1).T, strict=True)},
    )


def _grid_pairs(shape: tuple[int, ...]) -> np.ndarray:
    """The numbers of neighbouring members, as two rows."""
    index = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
    turned = [np.moveaxis(index, axis, 0) for axis in range(index.ndim)]
    return np.hstack([[a[:-1].ravel(), a[1:].ravel()] for a in turned])


@public_verb
def refine(system: System, dataset: "Dataset", **options: Any) -> "Dataset":
    """The same grid at half the spacing, computed anew only beside boundaries.

    Elsewhere a new point has the status "not computed", no regime and no numbers. `guess` and
    `guess_period` cover the whole grid: there they hold those of the cell's corners. The sweep's
    settings carry over. `options` are further arguments of `sweep`: a `solver` and `statistics`
    have to be given again.
    """
    axes = [str(name) for name in dataset["regime"].dims]
    if "member" in axes or not all(name in dataset.coords for name in axes):
        raise ValueError("only a grid whose axes hold numbers can be refined")
    settings = json.loads(dataset.attrs["settings"])
    for name in ("solver", "statistics"):
        if settings.pop(name) and name not in options:
            raise ValueError(f"the sweep was made with {name}=: pass that to refine as well")
    if "computed" not in dataset:
        dataset = dataset.assign(computed=dataset["status"] != "pending")
    dataset = dataset.assign(guess=outcomes(dataset), guess_period=_periods(dataset))
    fine = _halved(dataset, axes)
    old = np.zeros(fine["regime"].shape, bool)
    old[(slice(None, None, 2),) * len(axes)] = True
    new = ~(old & fine["computed"].values)
    wanted = new & _beside_boundaries(fine)
    blank = {"regime": "undecided", "status": "not computed", "precise": False, "computed": False}
    for name, variable in fine.data_vars.items():
        if name in blank or (variable.dtype.kind == "f" and name != "guess_period"):
            variable.values[new] = blank.get(name, np.nan)
    if wanted.any():
        places = zip(axes, np.nonzero(wanted), strict=True)
        # A parameter with a reserved name has a coordinate that ends in "_".
        points = {n[:-1] if n[:-1] in RESERVED else n: fine[n].values[at] for n, at in places}
        found = sweep(system, Points(points), **settings | options)
        found = found.assign(guess=outcomes(found), guess_period=found["period"], computed=True)
        for name in fine.data_vars.keys() & found.data_vars.keys():
            fine[name].values[wanted] = found[name].values
    return fine


def _halved(dataset: "Dataset", axes: list[str]) -> "Dataset":
    """The grid at half the spacing. Each new point is a copy of its cell's lower corner."""
    halves = {name: np.arange(2 * dataset.sizes[name] - 1) for name in axes}
    fine = dataset.isel({name: half // 2 for name, half in halves.items()}).copy(deep=True)
    for name, half in halves.items():
        fine[name] = np.interp(half / 2, np.arange(dataset.sizes[name]), dataset[name])
    return fine


def _beside_boundaries(grid: "Dataset") -> np.ndarray:
    """Which points are at most one step from a point that differs from its upper neighbour."""
    from scipy import ndimage

    outcome, period = grid["guess"].values, grid["guess_period"].values
    edge = np.zeros(outcome.shape, bool)
    for axis in range(edge.ndim):
        lower, upper = ((slice(None),) * axis + (part,) for part in (slice(-1), slice(1, None)))
        edge[lower] |= _differ(outcome, period, lower, upper)
    return ndimage.maximum_filter(edge, size=3)
