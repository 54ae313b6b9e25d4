"""Pictures of equilibria, bifurcation diagrams and phase responses."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from jaxinfer.dynamics.checks import variable_index
from jaxinfer.plot.canvas import (
    Drawn,
    Place,
    cell_edges,
    lay_out,
    legend,
    literal,
    one_axes,
    shown_variables,
)
from jaxinfer.plot.sweeps import COLOURS, regimes

if TYPE_CHECKING:
    from jaxinfer.continuation import Bifurcations, Equilibria, PhaseResponse

_POINTS = {
    "fold": ("s", "#000000"),
    "branch": ("X", "#009E73"),
    "hopf": ("o", "#D55E00"),
    "period doubling": ("v", "#CC79A7"),
    "fold of cycles": ("D", "#8C564B"),
    "torus": ("P", "#7B3294"),
}
_MEETINGS = {
    "cusp": "^",
    "bogdanov-takens": "s",
    "bautin": "o",
    "zero-hopf": "D",
    "double hopf": "p",
}
_BRANCHES = {"equilibrium": "#000000", "cycle": "#0072B2", "homoclinic": "#0072B2"}
_MOST_ROWS = 8


def bifurcations(found: Bifurcations, variable: str | int = 0, *, axes: Place = None) -> Axes:
    """Draw a variable along one parameter, or the curves of points over a regime map of two.

    A cycle shows as its least and its greatest value. What is unstable is dashed.
    """
    axes, index = one_axes(axes, 7.5, 4.5), variable_index(found.names, variable)
    names, plane = list(found.ranges), len(found.ranges) == 2
    entries: dict[str, Artist] = {}
    if plane and found.sweep is not None:
        regimes(found.sweep, axes=axes).collections[-1].set_alpha(0.45)
        for patch in (handles := axes.get_legend().legend_handles):
            patch.set_alpha(0.45)
        entries |= {patch.get_label(): patch for patch in handles}
    for branch in found.branches:
        colour = _BRANCHES.get(branch.kind) or _POINTS[branch.kind][1]
        x, *ys = branch.params.values()
        if not plane:
            ys = [branch.high[:, index]] + [branch.low[:, index]] * (branch.kind == "cycle")
        for y in ys:
            _curve(axes, x, y, branch.stable, colour)
        entries.setdefault(branch.kind, Line2D([], [], color=colour))
    if not all(branch.stable.all() for branch in found.branches):
        entries["unstable"] = Line2D([], [], color="0.4", linestyle="--", linewidth=1)
    for kind, marker in _MEETINGS.items():
        if places := [[*point.params.values()] for point in found.of(kind)]:
            (entries[kind],) = axes.plot(
                *np.transpose(places), marker, color="k", mfc="w", zorder=3
            )
    if not plane:
        entries |= _marks(axes, found, index)
        if any("unbounded" in branch.ends for branch in found.branches):
            _limit_height(axes, found, index)
    labels = names if plane else [*names, found.names[index]]
    axes.set(xlabel=literal(labels[0]), ylabel=literal(labels[1]))
    for axis, (low, high) in zip("xy", found.ranges.values(), strict=False):
        axes.set(**{f"{axis}scale": "log" if 0 < 50 * low < high else "linear"})
        axes.set(**{f"{axis}lim": (low, high)})
    if entries:
        legend(axes, entries.values(), entries)
    return axes


def _curve(axes: Axes, x: np.ndarray, y: np.ndarray, stable: np.ndarray, colour: str) -> None:
    solid = stable[1:] & stable[:-1]
    cuts = [0, *np.flatnonzero(np.diff(solid)) + 1, len(solid)]
    for first, last in zip(cuts, cuts[1:], strict=False) if len(solid) else ():
        style = {"linewidth": 1.6} if solid[first] else {"linewidth": 1, "linestyle": "--"}
        axes.plot(x[first : last + 1], y[first : last + 1], color=colour, **style)


def _marks(axes: Axes, found: Bifurcations, index: int) -> dict[str, Artist]:
    """Draw the points and the chaos, and return their entries for the legend."""
    entries, ((name, chaos),) = {}, found.chaos.items()
    for kind, (marker, colour) in _POINTS.items():
        if points := found.of(kind):
            x = np.repeat([point.params[name] for point in points], 2)
            y = np.ravel([(point.low[index], point.high[index]) for point in points])
            (entries[kind],) = axes.plot(x, y, marker, color=colour, markersize=5, zorder=3)
    if len(chaos) and found.sweep is not None:
        values = next(found.sweep[d].values for d in found.sweep["regime"].dims)
        edges = cell_edges(values)
        edges[[0, -1]] = found.ranges[name]
        for i in np.searchsorted(values, chaos):
            style = {"color": COLOURS["chaotic"], "alpha": 0.25, "linewidth": 0}
            entries["chaos"] = axes.axvspan(edges[i], edges[i + 1], **style)
    return entries


def _limit_height(axes: Axes, found: Bifurcations, index: int) -> None:
    """Keep a branch that runs to infinity from stretching the picture.

    Of such a branch, only the middle half of its stable part has to be in view.
    """
    seen = [end[index] for point in found.points for end in (point.low, point.high)]
    for branch in found.branches:
        bounded = "unbounded" not in branch.ends
        shown = branch.stable | bounded
        values = np.append(branch.low[shown, index], branch.high[shown, index])
        if len(values):
            seen.extend(np.quantile(values, [0, 1] if bounded else [0.25, 0.75]))
    if seen and (room := np.ptp(seen) / 4) > 0:
        axes.set_ylim(min(seen) - room, max(seen) + room)


def equilibria(
    found: Equilibria, variables: Sequence[str | int] | None = None, *, axes: Place = None
) -> Axes:
    """Draw each in the plane of two variables, by default the first and the last.

    The stable ones are filled.
    """
    axes, names = one_axes(axes, 5.5, 4), found.names
    chosen = shown_variables(names, variables)
    x, y = np.column_stack([found.states[:, chosen], np.zeros(len(found))]).T[:2]
    for label, these, face in [("stable", found.stable, "k"), ("not stable", ~found.stable, "w")]:
        axes.plot(x[these], y[these], "o", color="k", markerfacecolor=face, label=label)
    axes.set(
        xlabel=literal(names[chosen[0]]), ylabel=literal(names[chosen[-1]]) * (len(chosen) - 1)
    )
    legend(axes)
    return axes


def phase_response(found: PhaseResponse, *, axes: Place = None) -> Drawn:
    """The response to kicks of each of the first eight variables, over the phase."""
    rows = min(len(found.names), _MOST_ROWS)

    def panel(i: int, axes: Axes) -> None:
        axes.plot(np.append(found.phase, 1), found.response[[*range(len(found.phase)), 0], i])
        axes.axhline(0, color="0.8", linewidth=0.8, zorder=0)
        axes.set_title(
            f"Time gained per unit of {literal(found.names[i])}", loc="left", size="medium"
        )
        axes.set(xlabel="phase" * (i == rows - 1), xlim=(0, 1))

    return lay_out([[partial(panel, i)] for i in range(rows)], axes, 6, 1 + 1.5 * rows)
