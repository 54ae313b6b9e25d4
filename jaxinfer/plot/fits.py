"""Pictures of a fit's starts, and of fitted experiments."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from jaxinfer.plot.canvas import Drawn, Panel, Place, lay_out, literal, one_axes

if TYPE_CHECKING:
    from jaxinfer.fitting import ExperimentsFit, Fit

_COLUMNS, _MOST_PANELS = 3, 11


def starts(fit: Fit, *, axes: Place = None) -> Axes:
    """Where the starts of `ji.fit` ended, in order. A plateau is an optimum that several found."""
    if fit.starts is None:
        raise ValueError("this fit was saved without its starts: fit again")
    axes, below = one_axes(axes, 5.5, 4), np.sort(-fit.starts).clip(0)
    ranks, reached = np.arange(1, len(below) + 1), fit.reached
    axes.plot(ranks, np.where(np.isfinite(below), below, np.nan), ".-", color="0.5")
    axes.plot(ranks[:reached], below[:reached], "C3o")
    axes.set_yscale("symlog", linthresh=1)
    axes.set(xlabel="start, in order", ylabel="log-posterior below the best")
    axes.set_title(f"{reached} of {len(below)} reached the best")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return axes


def experiments(fit: ExperimentsFit, *, axes: Place = None) -> Drawn:
    """The `starts`, then each measured quantity with its fit, in a colour for each condition."""
    rows = fit.measurements

    def measured(label: str, axes: Axes) -> None:
        own = np.equal(rows.label, label)
        timed = np.isfinite(rows.time[own]).all() and np.ptp(rows.time[own]) > 0
        x = rows.time if timed else rows.condition
        for number, condition in enumerate(np.unique(rows.condition[own])):
            at = np.flatnonzero(own & (rows.condition == condition))
            at, colour = at[np.argsort(x[at])], f"C{number % 10}"
            axes.plot(x[at], rows.value[at], ".", color=colour)
            axes.plot(x[at], fit.predicted[at], "-" if timed else "_", color=colour)
        axes.set(xlabel="time" if timed else "condition", ylabel=literal(label))

    labels = list(dict.fromkeys(map(str, rows.label)))[:_MOST_PANELS]
    panels: list[Panel] = [lambda axes: starts(fit, axes=axes)]
    panels += (partial(measured, label) for label in labels)
    grid = [panels[first : first + _COLUMNS] for first in range(0, len(panels), _COLUMNS)]
    return lay_out(grid, axes, 11, 3 * len(grid))
