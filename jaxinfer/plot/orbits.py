"""Pictures of orbits."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from matplotlib.axes import Axes

from jaxinfer.dynamics import Map, System, Trajectory
from jaxinfer.integrate import DivergenceError, simulate
from jaxinfer.plot.canvas import (
    Drawn,
    Place,
    lay_out,
    literal,
    one_axes,
    shown_variables,
)

if TYPE_CHECKING:
    from jaxinfer.data.recording import Recording

_MOST_POINTS = 20_000
_MOST_ROWS, _MOST_RUNS = 8, 20


def attractor(
    source: System | Trajectory,
    variables: Sequence[str | int] | None = None,
    *,
    time: float | None = None,
    axes: Place = None,
) -> Axes:
    """Draw two variables against each other, or one against time, and return the axes.

    A system is simulated for `time`, and the first half of its run is drawn faintly as the
    transient. By default the variables are the first and the last.
    """
    axes = one_axes(axes, 4.5, 4)
    orbit, discrete = source, isinstance(source, Map)
    if isinstance(orbit, System):
        try:
            orbit = simulate(orbit, time or (10_000 if discrete else None))
        except DivergenceError as error:
            orbit = error.trajectory
    names = orbit.names
    chosen = shown_variables(names, variables)
    states = orbit.x[:_MOST_RUNS] if orbit.x.ndim > 2 else orbit.x
    columns = [(orbit.t, "time"), *((states[..., i].T, names[i]) for i in chosen)][-2:]
    (x, x_name), (y, y_name) = columns
    middle = len(x) // 2 if isinstance(source, System) else 0
    early, late = slice(min(middle + 1, _MOST_POINTS)), slice(middle, middle + _MOST_POINTS)
    style = {"linestyle": "", "marker": ".", "markersize": 1.5} if discrete else {"linewidth": 0.5}
    axes.plot(x[early], y[early], color="0.85", **style)
    for run, line in enumerate(axes.plot(x[late], y[late], **style)):
        line.set_color(f"C{run}")
        # This is all there is to see of a fixed point.
        axes.plot(*line.get_xydata()[-1], ".", color=f"C{run}")
    axes.set(xlabel=literal(x_name), ylabel=literal(y_name))
    return axes


def series(recording: Recording | Trajectory, *, axes: Place = None) -> Drawn:
    """The first eight channels of a recording, or variables of a trajectory, over time."""
    if isinstance(recording, Trajectory):
        curves = [
            (recording.t, x, name) for name, x in zip(recording.names, recording.x.T, strict=True)
        ]
        clock = "time"
    else:
        curves = [(c.to_pandas().index, c.signal, _with_unit(c.name, c.unit)) for c in recording]
        timed = recording.channels[0].times is not None
        clock = _with_unit("time", recording.time_unit) if timed else "sample"
    curves = curves[:_MOST_ROWS]

    def panel(i: int, axes: Axes) -> None:
        t, x, label = curves[i]
        axes.plot(t, x, linewidth=0.5)
        axes.set_title(literal(label), loc="left", size="medium")
        axes.set_xlabel(literal(clock) * (i == len(curves) - 1))

    return lay_out(
        [[partial(panel, i)] for i in range(len(curves))], axes, 9, 1 + 1.3 * len(curves)
    )


def _with_unit(name: str, unit: str) -> str:
    return f"{name} ({unit})" if unit else name
