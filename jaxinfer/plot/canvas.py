"""What all figures share."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, FigureBase

Panel = Callable[[Any], Any]  # draws on one axes


class Panels(np.ndarray):
    """An array of axes. Like a single one, it knows its figure."""

    @property
    def figure(self) -> Any:
        return self.flat[0].figure


def new_figure(width: float, height: float) -> Any:
    """A figure that `pyplot.show` and notebooks know of. Its size is in inches."""
    from matplotlib import pyplot

    return pyplot.figure(figsize=(width, height), layout="constrained")


def windowless_figure(width: float, height: float) -> Any:
    """A figure that is only to be saved, and so needs no display."""
    return Figure(figsize=(width, height), layout="constrained")


def one_axes(axes: Any, width: float, height: float) -> Any:
    """The given axes, or new ones: in the given figure, or in a new one of this size."""
    axes = new_figure(width, height) if axes is None else axes
    return axes.subplots() if isinstance(axes, FigureBase) else _flat(axes)[0]


def lay_out(rows: Sequence[Sequence[Panel]], axes: Any, width: float, height: float) -> Any:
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


def _flat(axes: Any) -> list[Any]:
    every = list(np.ravel(axes))
    if not every or not all(isinstance(one, Axes) for one in every):
        raise TypeError(f"axes must be matplotlib axes, an array of them or a figure, not {axes!r}")
    return every


def band(axes: Any, x: Any, mean: Any, stderr: Any, **style: Any) -> None:
    """A curve within two standard errors."""
    (line,) = axes.plot(x, mean, **style)
    low, high = mean - 2 * stderr, mean + 2 * stderr
    axes.fill_between(x, low, high, color=line.get_color(), alpha=0.25, linewidth=0)


def legend(axes: Any, *entries: Any, **options: Any) -> None:
    """A legend beside the axes, where it covers no data."""
    style = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False, "handlelength": 1.4}
    again = axes.get_legend() is not None
    drawn = axes.legend(*entries, **style, **options)
    if axes.figure.get_layout_engine() is None and not again:  # Nothing else would make room.
        share, box = drawn.get_window_extent().width / axes.bbox.width, axes.get_position(True)
        axes.set_position(box.shrunk(max(0.97 - share, 0.5), 1))
        axes.set_in_layout(True)


def literal(name: Any) -> str:
    """A user's label, kept from being read as mathematics."""
    return str(name).replace("$", r"\$")
