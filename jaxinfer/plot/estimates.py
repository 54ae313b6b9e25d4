"""Pictures of averages, derivatives and other numbers with errors."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from jaxinfer.plot.canvas import (
    Place,
    band,
    legend,
    literal,
    one_axes,
    zero_line,
)

if TYPE_CHECKING:
    from jaxinfer.learning import Training
    from jaxinfer.lyapunov import Average, Jacobian

_MOST_CURVES, _MOST_LABELS = 6, 30


def average(found: Average, *, axes: Place = None) -> Axes:
    """The entries of `ji.average` ± 2 standard errors; an ensemble's as curves over its members."""
    axes, table = one_axes(axes, 5.5, 4), found.to_xarray()
    value, stderr = (table[n].values.reshape(-1, table.sizes["entry"]) for n in ("value", "stderr"))
    if len(value) == 1:
        axes.errorbar(range(value.size), value[0], 2 * stderr[0], fmt="o", capsize=3)
    else:
        for i in range(min(value.shape[1], _MOST_CURVES)):
            band(axes, range(len(value)), value[:, i], stderr[:, i], label=f"entry {i}")
        legend(axes)
    axes.set(xlabel="entry" if len(value) == 1 else "member", ylabel="long-time average")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return axes


def jacobian(found: Jacobian, *, axes: Place = None) -> Axes:
    """The slopes of `ji.jacobian` ± 2 standard errors, with a colour for each entry."""
    axes, table = one_axes(axes, 5.5, 4), found.to_xarray()
    slopes, labels = table["slope"].values[:_MOST_CURVES], table["parameter"].values
    zero_line(axes)
    for i, (slope, stderr) in enumerate(zip(slopes, table["stderr"].values, strict=False)):
        at = np.arange(len(labels)) + 0.5 * (i - (len(slopes) - 1) / 2) / len(slopes)
        axes.errorbar(at, slope, 2 * stderr, fmt="o", markersize=4, capsize=2, label=f"entry {i}")
    if len(labels) <= _MOST_LABELS:
        axes.set_xticks(range(len(labels)), map(literal, labels), rotation=90 * (len(labels) > 6))
    axes.set(xlabel="parameter", ylabel="derivative", xlim=(-0.6, len(labels) - 0.4))
    legend(axes, title=None if found.status == "ok" else str(found.status))
    return axes


def training(found: Training, *, axes: Place = None) -> Axes:
    """The held-out action of `ji.train` after each round."""
    axes = one_axes(axes, 5.5, 4)
    axes.plot(found.held_out, ".-")
    axes.axvline(found.best, color="0.5", linewidth=0.8, label="kept")
    if found.held_out.max() > 10:
        axes.set_yscale("symlog", linthresh=1)
    axes.set(xlabel="round", ylabel="held-out action above the best")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    legend(axes)
    return axes
