"""Pictures of sweeps. Each function returns its axes."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch

from jaxinfer.plot.canvas import (
    Place,
    cell_edges,
    legend,
    literal,
    one_axes,
)
from jaxinfer.sweeps.dataset import outcomes, sampled

if TYPE_CHECKING:
    from xarray import DataArray, Dataset

# Okabe and Ito's colours, which stay distinct with the common kinds of colour blindness.
COLOURS = {
    "fixed point": "#0072B2",
    "periodic": "#56B4E9",
    "quasiperiodic": "#009E73",
    "chaotic": "#E69F00",
    "hyperchaotic": "#D55E00",
    "heteroclinic": "#332288",
    "undecided": "#BBBBBB",
    "unsettled": "#777777",
    "diverged": "#000000",
    "inaccurate": "#CC79A7",
    "stiff": "#F0E442",
    "chattering": "#8C564B",
    "pending": "#FFFFFF",
}


def regimes(
    dataset: Dataset, x: str | None = None, y: str | None = None, *, axes: Place = None
) -> Axes:
    """Colour each member by its regime, over two sampled parameters: by default the first two.

    With only one parameter, the largest exponent is drawn against it. What `refine` only
    guessed is paler.
    """
    found, names = outcomes(dataset), sampled(dataset)
    codes, colours = found.copy(data=np.zeros(found.shape, np.int8)), dict(COLOURS)
    for code, name in enumerate(COLOURS):
        codes.values[found.values == name] = code
    if "computed" in dataset:
        codes.values[~dataset["computed"].values] += len(COLOURS)
        colours |= {f"{name}, guessed": f"{colour}99" for name, colour in COLOURS.items()}
    if len(names) == 1:
        y = "largest exponent"
        codes, names = codes.assign_coords({y: dataset["exponents"].isel(exponent=0)}), [*names, y]
    return _paint(codes, names, x, y, colours, axes)


def basins(
    dataset: Dataset, x: str | None = None, y: str | None = None, *, axes: Place = None
) -> Axes:
    """Colour each initial state of `ji.basins` by its attractor.

    Along a parameter, the attractors' shares are stacked as bands, which are hatched where they
    are chaotic. `dataset.sel(rho=...)` gives the initial states at one value.
    """
    colours = {"none": "#000000"}
    for i, regimes in enumerate(dataset["regime"].values.T):
        kinds = dict.fromkeys(name for name in np.ravel(regimes) if name != "absent")
        colours[f"{i}: {', '.join(kinds)}"] = f"C{i}"
    if dataset["share"].ndim > 1:
        return _bands(dataset, colours, one_axes(axes, 7.5, 4.5))
    codes = dataset["basin"] + 1
    if len(names := [str(name) for name, values in codes.coords.items() if values.ndim]) == 1:
        codes, names = codes.assign_coords(basin=dataset["basin"]), [*names, "basin"]
    return _paint(codes, names, x, y, colours, axes)


def _bands(dataset: Dataset, colours: Mapping[str, str], axes: Axes) -> Axes:
    name = str(dataset["share"].dims[0])
    dataset = dataset.sortby(name)
    shares, chaotic = dataset["share"].values, dataset["regime"].isin(["chaotic", "hyperchaotic"])
    edges, tops = cell_edges(dataset[name].values), shares.cumsum(1)
    none, *bands = (Patch(facecolor=colour, label=label) for label, colour in colours.items())
    axes.stairs(np.ones(len(shares)), edges, fill=True, color=none.get_facecolor(), linewidth=0)
    for band, top, share, hatched in zip(bands, tops.T, shares.T, chaotic.values.T, strict=True):
        style = {"baseline": top - share, "fill": True, "linewidth": 0}
        axes.stairs(top, edges, color=band.get_facecolor(), **style)
        style |= {"facecolor": "none", "edgecolor": "white", "hatch": "//"}
        axes.stairs(top - share * ~hatched, edges, **style)
    handles = [none] * bool((dataset["basin"] < 0).any()) + bands[:10]
    handles += [Patch(facecolor="0.5", edgecolor="white", hatch="//", label="chaotic")] * bool(
        chaotic.any()
    )
    legend(axes, handles=handles)
    axes.set(
        xlabel=literal(name), ylabel="share of the starts", xscale=_scale(dataset[name].values)
    )
    axes.set(xlim=edges[[0, -1]], ylim=(0, 1))
    return axes


def _paint(
    codes: DataArray,
    names: list[str],
    x: str | None,
    y: str | None,
    colours: Mapping[str, str],
    axes: Place,
) -> Axes:
    """Draw `codes`, which are places in `colours`, as cells of a grid or as scattered dots."""
    for name in (x, y):
        if name is not None and name not in names:
            raise ValueError(f"{name!r} was not sampled: choose from {names}")
    x = x or next(name for name in names if name != y)
    y = y or next(name for name in names if name != x)
    axes = one_axes(axes, 6.5, 4.5)
    style = {"cmap": ListedColormap(list(colours.values())), "rasterized": True}
    style |= {"vmin": -0.5, "vmax": len(colours) - 0.5}
    if set(codes.dims) == {x, y}:
        codes = codes.sortby([x, y]).transpose(y, x)
        axes.pcolormesh(cell_edges(codes[x].values), cell_edges(codes[y].values), codes, **style)
    elif codes.ndim > 1:
        raise ValueError(f"the grid has the axes {codes.dims}: keep two, with .sel or .isel")
    else:
        size = np.clip(4e4 / codes.size, 0.3, 15)
        axes.scatter(codes[x], codes[y], size, codes, linewidths=0, **style)
    seen = [list(colours.items())[code] for code in np.unique(codes)[:12]]
    patches = [Patch(facecolor=colour, edgecolor="0.5", label=name) for name, colour in seen]
    legend(axes, handles=patches)
    axes.set(xlabel=literal(x), ylabel=literal(y))
    axes.set(xscale=_scale(codes[x].values), yscale=_scale(codes[y].values))
    return axes


def _scale(values: np.ndarray) -> str:
    """Logarithmic if the values were spread evenly on such a scale."""
    low, middle, high = np.quantile(values, [0, 0.5, 1])
    wide = 0 < 20 * low < high
    return "log" if wide and middle < ((low * high) ** 0.5 + (low + high) / 2) / 2 else "linear"


def orbit_diagram(diagram: DataArray, *, axes: Place = None) -> Axes:
    """Draw the result of `ji.orbit_diagram` against its one parameter."""
    names = [name for name, values in diagram.coords.items() if values.ndim]
    if len(names) != 1:
        raise ValueError(f"an orbit diagram is drawn over one parameter, not {names}")
    axes = one_axes(axes, 6.5, 4.5)
    x = diagram[names[0]].broadcast_like(diagram).values.ravel()
    style = {"markersize": np.clip(4e4 / x.size, 0.6, 4), "markeredgewidth": 0, "rasterized": True}
    axes.plot(x, diagram.values.ravel(), "k.", **style)
    axes.set(xlabel=literal(names[0]), ylabel=literal(diagram.name))
    return axes


def hysteresis(dataset: Dataset, of: str | None = None, *, axes: Place = None) -> Axes:
    """Draw a sweep that carried its state, up and down its one parameter.

    `of` names a statistic or another field, or a variable of the last state. By default it is the
    first statistic, or else the first variable.
    """
    if "direction" not in dataset.dims or len(names := sampled(dataset.isel(direction=0))) != 1:
        raise ValueError("hysteresis draws a sweep with carry= over one parameter: use .sel")
    variables = dataset["variable"].values.tolist()
    of = of or [*json.loads(dataset.attrs["settings"])["statistics"], *variables][0]
    if of not in dataset and of not in variables:
        raise ValueError(f"the sweep has no {of!r}: choose a statistic, or one of {variables}")
    values = (dataset[of] if of in dataset else dataset["state"].sel(variable=of)).sortby(names[0])
    axes = one_axes(axes, 6.5, 4.5)
    for direction, marker in [("up", ">"), ("down", "<")]:
        curve = values.sel(direction=direction)
        axes.plot(curve[names[0]], curve, marker=marker, markersize=4, label=direction)
    axes.set(xlabel=literal(names[0]), ylabel=literal(of))
    legend(axes)
    return axes
