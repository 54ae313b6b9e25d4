"""Pictures of designs and of posterior samples."""

from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from jaxinfer.dynamics import Flow
from jaxinfer.plot.canvas import literal, new_figure
from jaxinfer.plot.orbits import attractor
from jaxinfer.tuning import Design, Samples
from jaxinfer.tuning.bayes.bands import MOST_SAMPLES, bands

_MOST_LABELS, _MOST_PANELS = 8, 6


def design(found: Design, *, figure: Any = None) -> Any:
    """Draw the filter's path, its misfit and the attractor it ended at, and return the figure."""
    figure = new_figure(12, 3.6) if figure is None else figure
    path, misfit, orbit = figure.subplots(1, 3)
    history, box = found.history, found.judge.box
    steps = np.arange(len(history))
    means = np.hstack([values.reshape(len(history), -1) for values in history.params.values()])
    spreads = np.sqrt(np.diagonal(history.covariance, axis1=1, axis2=2))
    lines = path.plot(steps, means, ".-")
    for line, mean, spread, low, high in zip(
        lines, means.T, spreads.T, box.low, box.high, strict=True
    ):
        band = np.clip([mean - spread, mean + spread], low, high)
        path.fill_between(steps, *band, color=line.get_color(), alpha=0.2, linewidth=0)
    for line, value in zip(lines, box.flatten(found.system), strict=True):
        path.plot(len(history), value, "o", color=line.get_color())  # what was checked
    if len(lines) <= _MOST_LABELS:
        path.legend(lines, map(literal, box.labels))
    if 0 < 30 * means.min() < means.max():
        path.set(yscale="log", ylim=(means.min() / 3, 3 * means.max()))
    path.set(ylabel="mean ± deviation, then the result", title="The filter's parameters")

    misfit.axhspan(0, 1, color="C2", alpha=0.15, linewidth=0, label="on target")
    misfit.plot(steps, history.misfit, "k.-", label="short runs")
    misfit.errorbar(len(history), found.misfit, 2 * found.misfit_stderr, fmt="C3o", label="check")
    misfit.set_yscale("symlog", linthresh=1)
    misfit.set(ylabel="tolerances", title="Distance from the target", ylim=(0, None))
    misfit.legend(frameon=False)
    for axes in (path, misfit):
        axes.set_xlabel("iteration")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))

    outcome = "Designed" if found.reached else "Closest found"
    growth, period, time = found.spectrum.exponents[0], found.spectrum.period, None
    if isinstance(found.system, Flow) and str(found.spectrum.regime).endswith("chaotic"):
        time = 120 / growth
    elif isinstance(found.system, Flow) and period > 0:
        time = 60 * period
    attractor(found.system, time=time, axes=orbit).set_title(f"{outcome}: {found.spectrum.regime}")
    return figure


def samples(posterior: Samples, size: int = 20, *, figure: Any = None) -> Any:
    """Draw `size` trajectories over the data's bands, then the marginals, and return the figure.

    The bands are two standard errors of a Gaussian process. At most six variables and six
    parameters are shown.
    """
    figure = new_figure(10, 6) if figure is None else figure
    top, bottom = figure.subfigures(2, height_ratios=[2, 1])
    data, system = posterior.simulator.data, posterior.simulator.ensemble.system
    times = np.linspace(0, data.times[-1], 400)
    times = times if isinstance(system, Flow) else np.unique(times.round())
    paths, counts = posterior.predict(times, size), np.isfinite(data.values).sum(axis=0)
    fits = np.unique(data.times).size >= 4 and 4 <= counts.min() <= counts.max() <= MOST_SAMPLES
    smooth, columns = bands(data, times) if fits else None, data.columns(system)
    for i, axes in enumerate(np.ravel(top.subplots(1, min(len(counts), _MOST_PANELS)))):
        if smooth is not None:
            low, high = (smooth.mean[:, i] + sign * 2 * smooth.stderr[:, i] for sign in (-1, 1))
            axes.fill_between(times, low, high, alpha=0.2, linewidth=0, label="Gaussian process")
        axes.plot(times, paths[..., i].T, "C3", alpha=0.5, linewidth=0.7)[0].set_label("posterior")
        axes.plot(data.times, data.values[:, i], "ko", markersize=4, label="data")
        name = system.names[columns[i]] if isinstance(columns, list) else f"observed {i + 1}"
        axes.set(xlabel="time", ylabel=literal(name))
    axes.legend(frameon=False)
    labels = posterior.simulator.layout.labels[:_MOST_PANELS]
    for i, axes in enumerate(np.ravel(bottom.subplots(1, len(labels)))):
        axes.hist(posterior.flat[:, i], 25, weights=posterior.weights, color="C3", alpha=0.7)
        axes.set(xlabel=literal(labels[i]), yticks=[])
        axes.xaxis.set_major_locator(MaxNLocator(3))
    return figure
