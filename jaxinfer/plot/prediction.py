"""Forecasts, densities, passage times, potentials and comparisons of models."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes

from jaxinfer.plot.canvas import (
    Drawn,
    Place,
    band,
    lay_out,
    legend,
    literal,
    one_axes,
)

if TYPE_CHECKING:
    from jaxinfer.prediction import (
        Density,
        EntropyProduction,
        Forecast,
        Passage,
        Potential,
        Ranking,
    )

_MOST_ROWS = 6


def forecast(found: Forecast, *, axes: Place = None) -> Drawn:
    """Each variable's mean, within bands of 50% and 95%, with one of the paths."""
    wide, narrow, count = (
        found.interval(0.95),
        found.interval(0.5),
        min(len(found.names), _MOST_ROWS),
    )

    def variable(i: int, axes: Axes) -> None:
        for ends, alpha, label in [(wide, 0.2, "95%"), (narrow, 0.35, "50%")]:
            axes.fill_between(found.t, *ends[..., i], color="C0", alpha=alpha, lw=0, label=label)
        axes.plot(found.t, found.paths[0, :, i], color="0.3", linewidth=0.6, label="one path")
        axes.plot(found.t, found.mean[:, i], color="C0", label="mean")
        axes.set(ylabel=literal(found.names[i]), xlabel="time" * (i == count - 1))
        if i == 0:
            legend(axes)

    return lay_out([[partial(variable, i)] for i in range(count)], axes, 7, 1.9 * count + 1)


def density(found: Density, *, axes: Place = None) -> Axes:
    """The density within two standard errors."""
    axes = one_axes(axes, 5.5, 3.5)
    band(axes, found.x, found.density, found.stderr)
    axes.set(xlabel=literal(found.name), ylabel="density", ylim=(0, None))
    return axes


def passage(found: Passage, *, axes: Place = None) -> Axes:
    """The share of the runs that have not yet passed. An exponential law is a straight line."""
    axes, times = one_axes(axes, 5.5, 3.5), np.sort(found.times)
    left, shown = 1 - np.arange(times.size) / times.size, np.isfinite(times)
    axes.step(np.r_[0, times[shown]], np.r_[1, left[shown]], where="pre")
    if np.isfinite(found.mean):
        axes.axvspan(*found.interval(), color="C1", alpha=0.25, linewidth=0)
        axes.axvline(found.mean, color="C1", label="mean")
        legend(axes)
    axes.set(xlabel="time", ylabel="share not yet passed", yscale="log")
    return axes


def potential(found: Potential, *, axes: Place = None, effective: bool = False) -> Axes:
    """The potential, or the `effective` one, within two standard errors."""
    axes = one_axes(axes, 5.5, 3.5)
    curve = (found.effective, found.effective_stderr) if effective else (found.value, found.stderr)
    band(axes, found.x, *curve)
    axes.set(xlabel=literal(found.name), ylabel="−ln density" if effective else "potential")
    return axes


def entropy_production(found: EntropyProduction, *, axes: Place = None) -> Axes:
    """The rate with its 95% interval, beside the zero of equilibrium."""
    axes = one_axes(axes, 5.5, 1.6)
    axes.errorbar(found.value, 0, xerr=2 * found.stderr, fmt="o", capsize=4)
    axes.axvline(0, color="0.6", linewidth=0.8)
    axes.set(xlabel="entropy production", yticks=[])
    return axes


def ranking(found: Ranking, *, axes: Place = None) -> Axes:
    """How far each model is behind the best, with two standard errors."""
    axes, places = one_axes(axes, 5.5, 1.2 + 0.35 * len(found.names)), -np.arange(len(found.names))
    shown = np.isfinite(found.difference)
    axes.errorbar(found.difference[shown], places[shown], xerr=2 * found.stderr[shown], fmt="o")
    axes.axvline(0, color="0.6", linewidth=0.8)
    axes.set_yticks(places, map(literal, found.names))
    axes.set_xlabel("held-out log likelihood, less the best")
    return axes
