"""Pictures of equilibria, bifurcation diagrams and phase responses."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.lines import Line2D

from jaxinfer.dynamics.checks import variable_index
from jaxinfer.plot.canvas import lay_out, legend, literal, one_axes
from jaxinfer.plot.sweeps import COLOURS, regimes

_POINTS = {
    "fold": ("s", "#000000"),
    "branch": ("X", "#009E73"),
    "hopf": ("o", "#D55E00"),
    "period doubling": ("v", "#CC79A7"),
    "fold of cycles": ("D", "#8C564B"),
    "torus": ("P", "#7B3294"),
}
_BRANCHES = {"equilibrium": "#000000", "cycle": "#0072B2"}
_MOST_ROWS = 8


def bifurcations(found: Any, variable: str | int = 0, *, axes: Any = None) -> Any:
    """Draw a variable along one parameter, or the curves of points over a regime map of two.

    A cycle shows as its least and its greatest value. What is unstable is dashed.
    """
    axes, index = one_axes(axes, 7.5, 4.5), variable_index(found.names, variable)
    names, plane = list(found.ranges), len(found.ranges) == 2
    entries: dict[str, Any] = {}
    if plane and found.sweep is not None:
        regimes(found.sweep, axes=axes).collections[-1].set_alpha(0.45)
        for patch in (handles := axes.get_legend().legend_handles):
            patch.set_alpha(0.45)
        entries |= {patch.get_label(): patch for patch in handles}
    for branch in found.branches:
        colour = _POINTS[branch.kind][1] if plane else _BRANCHES[branch.kind]
        x, *ys = branch.params.values()
        ys = ys or [branch.high[:, index], branch.low[:, index]][: 1 + (branch.kind == "cycle")]
        for y in ys:
            _curve(axes, x, y, branch.stable, colour)
        entries.setdefault(branch.kind, Line2D([], [], color=colour))
    if not all(branch.stable.all() for branch in found.branches):
        entries["unstable"] = Line2D([], [], color="0.4", linestyle="--", linewidth=1)
    if not plane:
        entries |= _marks(axes, found, index)
    labels = names if plane else [*names, found.names[index]]
    axes.set(xlabel=literal(labels[0]), ylabel=literal(labels[1]))
    for axis, (low, high) in zip("xy", found.ranges.values(), strict=False):
        axes.set(**{f"{axis}scale": "log" if 0 < 50 * low < high else "linear"})
        axes.set(**{f"{axis}lim": (low, high)})
    if entries:
        legend(axes, entries.values(), entries)
    return axes


def _curve(axes: Any, x: np.ndarray, y: np.ndarray, stable: np.ndarray, colour: str) -> None:
    solid = stable[1:] & stable[:-1]
    cuts = [0, *np.flatnonzero(np.diff(solid)) + 1, len(solid)]
    for first, last in zip(cuts, cuts[1:], strict=False) if len(solid) else ():
        style = {"linewidth": 1.6} if solid[first] else {"linewidth": 1, "linestyle": "--"}
        axes.plot(x[first : last + 1], y[first : last + 1], color=colour, **style)


def _marks(axes: Any, found: Any, index: int) -> dict[str, Any]:
    """The points and the chaos, with limits that a branch to infinity does not stretch."""
    entries, ((name, chaos),) = {}, found.chaos.items()
    for kind, (marker, colour) in _POINTS.items():
        if points := found.of(kind):
            x = np.repeat([point.params[name] for point in points], 2)
            y = np.ravel([(point.low[index], point.high[index]) for point in points])
            (entries[kind],) = axes.plot(x, y, marker, color=colour, markersize=5, zorder=3)
    if len(chaos):
        values = next(found.sweep[d].values for d in found.sweep["regime"].dims)
        edges = np.concatenate([values[:1], (values[1:] + values[:-1]) / 2, values[-1:]])
        edges[[0, -1]] = found.ranges[name]
        for i in np.searchsorted(values, chaos):
            style = {"color": COLOURS["chaotic"], "alpha": 0.25, "linewidth": 0}
            entries["chaos"] = axes.axvspan(edges[i], edges[i + 1], **style)
    if any("unbounded" in branch.ends for branch in found.branches):
        seen = [a[index] for point in found.points for a in (point.low, point.high)]
        for branch in found.branches:
            shown = branch.stable | ("unbounded" not in branch.ends)
            values = np.append(branch.low[shown, index], branch.high[shown, index])
            seen += (
                [*np.quantile(values, [0.25, 0.75] if "unbounded" in branch.ends else [0, 1])]
                if len(values)
                else []
            )
        if seen and (room := np.ptp(seen) / 4) > 0:
            axes.set_ylim(min(seen) - room, max(seen) + room)
    return entries


def equilibria(
    found: Any, variables: Sequence[str | int] | None = None, *, axes: Any = None
) -> Any:
    """Draw each in the plane of two variables, by default the first and the last.

    The stable ones are filled.
    """
    axes, names = one_axes(axes, 5.5, 4), found.names
    chosen = [variable_index(names, one) for one in variables or sorted({0, len(names) - 1})]
    if len(chosen) > 2:
        raise ValueError(f"a plot shows one or two variables, not {len(chosen)}")
    x, y = np.column_stack([found.states[:, chosen], np.zeros(len(found))]).T[:2]
    for label, these, face in [("stable", found.stable, "k"), ("not stable", ~found.stable, "w")]:
        axes.plot(x[these], y[these], "o", color="k", markerfacecolor=face, label=label)
    axes.set(
        xlabel=literal(names[chosen[0]]), ylabel=literal(names[chosen[-1]]) * (len(chosen) - 1)
    )
    legend(axes)
    return axes


def phase_response(found: Any, *, axes: Any = None) -> Any:
    """The response to kicks of each of the first eight variables, over the phase."""
    rows = min(len(found.names), _MOST_ROWS)

    def panel(i: int, axes: Any) -> None:
        axes.plot(np.append(found.phase, 1), found.response[[*range(len(found.phase)), 0], i])
        axes.axhline(0, color="0.8", linewidth=0.8, zorder=0)
        axes.set_title(
            f"Time gained per unit of {literal(found.names[i])}", loc="left", size="medium"
        )
        axes.set(xlabel="phase" * (i == rows - 1), xlim=(0, 1))

    return lay_out([[partial(panel, i)] for i in range(rows)], axes, 6, 1 + 1.5 * rows)
