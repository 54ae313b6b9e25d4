"""Pictures of designs and of posterior samples."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from jaxinfer.dynamics import Flow
from jaxinfer.dynamics.observables import Select
from jaxinfer.plot.canvas import (
    Drawn,
    Place,
    lay_out,
    legend,
    literal,
)
from jaxinfer.plot.orbits import attractor

if TYPE_CHECKING:
    from jaxinfer.tuning import Design, Samples

_MOST_LABELS, _MOST_PANELS = 8, 6


def design(found: Design, axes: Place = None) -> Drawn:
    """The filter's path, its misfit, and the attractor that it ended at."""
    return lay_out([[partial(f, found) for f in (_path, _misfit, _orbit)]], axes, 12, 3.6)


def _path(found: Design, axes: Axes) -> None:
    history, table = found.history, found.to_xarray()
    steps, means = np.arange(len(history)), table["path"].values
    spreads = np.sqrt(np.diagonal(history.covariance, axis1=1, axis2=2))
    lines = axes.plot(steps, means, ".-")
    for i, line in enumerate(lines):
        low, high, value = (table[name].values[i] for name in ("low", "high", "value"))
        band = np.clip([means[:, i] - spreads[:, i], means[:, i] + spreads[:, i]], low, high)
        axes.fill_between(steps, *band, color=line.get_color(), alpha=0.2, linewidth=0)
        axes.plot(len(history), value, "o", color=line.get_color())  # what was checked
    if len(lines) <= _MOST_LABELS:
        legend(axes, lines, map(literal, table["parameter"].values))
    if 0 < 30 * means.min() < means.max():
        axes.set(yscale="log", ylim=(means.min() / 3, 3 * means.max()))
    axes.set(ylabel="mean ± deviation, then the result", title="The filter's parameters")
    _by_iteration(axes)


def _misfit(found: Design, axes: Axes) -> None:
    axes.axhspan(0, 1, color="C2", alpha=0.15, linewidth=0, label="on target")
    axes.plot(found.history.misfit, "k.-", label="short runs")
    axes.errorbar(
        len(found.history), found.misfit, 2 * found.misfit_stderr, fmt="C3o", label="check"
    )
    axes.set_yscale("symlog", linthresh=1)
    axes.set(ylabel="tolerances", title="Distance from the target", ylim=(0, None))
    legend(axes)
    _by_iteration(axes)


def _by_iteration(axes: Axes) -> None:
    axes.set_xlabel("iteration")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))


def _orbit(found: Design, axes: Axes) -> None:
    outcome = "Designed" if found.reached else "Closest found"
    growth, period, time = found.spectrum.exponents[0], found.spectrum.period, None
    if isinstance(found.system, Flow) and str(found.spectrum.regime).endswith("chaotic"):
        time = 120 / growth
    elif isinstance(found.system, Flow) and period > 0:
        time = 60 * period
    attractor(found.system, time=time, axes=axes).set_title(f"{outcome}: {found.spectrum.regime}")


def samples(posterior: Samples, size: int = 20, *, axes: Place = None) -> Drawn:
    """`size` trajectories of `ji.abc` over the data's bands, then the marginals.

    The bands are two standard errors of a Gaussian process. At most six variables and six
    parameters are shown.
    """
    from jaxinfer.tuning.bayes.bands import MOST_SAMPLES, bands

    data, system = posterior.simulator.data, posterior.simulator.ensemble.system
    times = np.linspace(0, data.times[-1], 400)
    times = times if isinstance(system, Flow) else np.unique(times.round())
    paths, counts = posterior.predict(times, size), np.isfinite(data.values).sum(axis=0)
    fits = np.unique(data.times).size >= 4 and 4 <= counts.min() <= counts.max() <= MOST_SAMPLES
    smooth, observed = bands(data, times) if fits else None, data.observed(system)
    labels = posterior.simulator.layout.labels

    def course(i: int, axes: Axes) -> None:
        if smooth is not None:
            low, high = (smooth.mean[:, i] + sign * 2 * smooth.stderr[:, i] for sign in (-1, 1))
            axes.fill_between(times, low, high, alpha=0.2, linewidth=0, label="Gaussian process")
        axes.plot(times, paths[..., i].T, "C3", alpha=0.5, linewidth=0.7)[0].set_label("posterior")
        axes.plot(data.times, data.values[:, i], "ko", markersize=4, label="data")
        name = f"observed {i + 1}"
        if isinstance(observed, Select):
            name = system.names[observed.indices[i]]
        axes.set(xlabel="time", ylabel=literal(name))
        if i == 0:
            legend(axes)

    def marginal(i: int, axes: Axes) -> None:
        axes.hist(posterior.flat[:, i], 25, weights=posterior.weights, color="C3", alpha=0.7)
        axes.set(xlabel=literal(labels[i]), yticks=[])
        axes.xaxis.set_major_locator(MaxNLocator(3))

    kinds = [(course, len(counts)), (marginal, len(labels))]
    rows = [[partial(f, i) for i in range(min(count, _MOST_PANELS))] for f, count in kinds]
    return lay_out(rows, axes, 10, 6)
