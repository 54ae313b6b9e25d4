"""What all figures share."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, FigureBase
from numpy.typing import ArrayLike

from jaxinfer.dynamics.checks import variable_index

Panel = Callable[[Axes], object]  # It draws on one axes.
Place: TypeAlias = Axes | np.ndarray | FigureBase | None  # Where the user wants a picture.
Drawn: TypeAlias = Axes | np.ndarray | FigureBase  # What a picture of several panels returns.


class Panels(np.ndarray):
    """An array of axes. Like a single one, it knows its figure."""

    @property
    def figure(self) -> Figure:
        return self.flat[0].figure


def new_figure(width: float, height: float) -> Figure:
    """A figure that `pyplot.show` and notebooks know of. Its size is in inches."""
    from matplotlib import pyplot

    return pyplot.figure(figsize=(width, height), layout="constrained")


def windowless_figure(width: float, height: float) -> Figure:
    """A figure that is only to be saved, and so needs no display."""
    return Figure(figsize=(width, height), layout="constrained")


def one_axes(axes: Place, width: float, height: float) -> Axes:
    """The given axes, or new ones: in the given figure, or in a new one of this size."""
    axes = new_figure(width, height) if axes is None else axes
    return axes.subplots() if isinstance(axes, FigureBase) else _flat(axes)[0]


def lay_out(rows: Sequence[Sequence[Panel]], axes: Place, width: float, height: float) -> Drawn:
    """Draw rows of panels, and return the axes, or the figure if that is what was given."""
    place = new_figure(width, height) if axes is None else axes
    if isinstance(place, FigureBase):
        columns = np.lcm.reduce([len(row) for row in rows])
        grid = place.add_gridspec(len(rows), columns)
        every = [
            place.add_subplot(grid[i, j : j + columns // len(row)])
            for i, row in enumerate(rows)
            for j in range(0, columns, columns // len(row))
        ]
    else:
        every = _flat(place)
    for panel, one in zip([panel for row in rows for panel in row], every, strict=False):
        panel(one)
    if axes is not None:
        return axes
    return every[0] if len(every) == 1 else np.array(every, object).view(Panels)


def _flat(axes: Place) -> list[Axes]:
    every = list(np.ravel(axes))
    if not every or not all(isinstance(one, Axes) for one in every):
        raise TypeError(f"axes must be matplotlib axes, an array of them or a figure, not {axes!r}")
    return every


def band(axes: Axes, x: ArrayLike, mean: np.ndarray, stderr: np.ndarray, **style: Any) -> None:
    """A curve within two standard errors."""
    (line,) = axes.plot(x, mean, **style)
    low, high = mean - 2 * stderr, mean + 2 * stderr
    axes.fill_between(x, low, high, color=line.get_color(), alpha=0.25, linewidth=0)


def zero_line(axes: Axes) -> None:
    axes.axhline(0, color="0.7", linewidth=0.8)


def shown_variables(names: Sequence[str], variables: Sequence[str | int] | None) -> list[int]:
    """The places of the one or two variables to draw: by default the first and the last."""
    chosen = [variable_index(names, one) for one in variables or sorted({0, len(names) - 1})]
    if len(chosen) > 2:
        raise ValueError(f"a plot shows one or two variables, not {len(chosen)}")
    return chosen


def cell_edges(centres: np.ndarray) -> np.ndarray:
    """The borders of cells. The outer ones end at their centres, so they suit any scale."""
    if len(centres) == 1:
        return centres + np.array([-0.5, 0.5])
    return np.concatenate([centres[:1], (centres[1:] + centres[:-1]) / 2, centres[-1:]])


def legend(axes: Axes, *entries: Any, **options: Any) -> None:
    """A legend beside the axes, where it covers no data."""
    style = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False, "handlelength": 1.4}
    again = axes.get_legend() is not None
    drawn = axes.legend(*entries, **style, **options)
    # In a figure without automatic layout, the axes have to shrink to make room for it.
    if axes.figure.get_layout_engine() is None and not again:
        share, box = drawn.get_window_extent().width / axes.bbox.width, axes.get_position(True)
        axes.set_position(box.shrunk(max(0.97 - share, 0.5), 1))
        axes.set_in_layout(True)


def literal(name: object) -> str:
    """A user's label, kept from being read as mathematics."""
    return str(name).replace("$", r"\$")
