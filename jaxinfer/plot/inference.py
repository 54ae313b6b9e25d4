"""A fitted model beside the recording that it was fitted to."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import jax
import numpy as np
from matplotlib.axes import Axes

from jaxinfer.dynamics.precision import working_precision
from jaxinfer.numerics import series
from jaxinfer.plot.canvas import (
    Drawn,
    Panel,
    Place,
    band,
    lay_out,
    legend,
    literal,
)

if TYPE_CHECKING:
    from jaxinfer.fitting import Fit, RecordingFit
    from jaxinfer.inference import Diagnostics, Posterior
    from jaxinfer.inference.diagnostics.simulations import Comparison

_MOST_ROWS = 6
_MOST_SAMPLES = 1000  # along an axis of time
_LAGS = 30


def diagnostics(found: Diagnostics, axes: Place = None) -> Drawn:
    """The distribution, autocorrelation and spectrum of data and model, a variable to a row."""
    # The autocorrelation is shown for three times as long as it takes to die away.
    remembered = np.abs(found.autocorrelation.recorded).max(axis=1) > 0.1
    lags = slice(3 * np.argmin(np.append(remembered, False)) + 5)
    sources = [("recorded", "black"), ("simulated", "C1")]

    def curves(
        comparison: Comparison, i: int, axes: Axes, part: slice, turned: bool = False
    ) -> None:
        for source, color in sources:
            pair = comparison.at[part], getattr(comparison, source)[part, i]
            axes.plot(*pair[:: -1 if turned else 1], label=source, color=color, linewidth=1.2)

    def distribution(i: int, axes: Axes) -> None:
        curves(found.quantiles, i, axes, slice(None), turned=True)
        axes.set(xlabel=literal(found.names[i]), ylabel="share of samples below")
        if i == 0:
            legend(axes, title=None if found.checks["bounded"].passed else "the model is unbounded")

    def autocorrelation(i: int, axes: Axes) -> None:
        curves(found.autocorrelation, i, axes, lags)
        axes.set(xlabel="lag", ylabel="autocorrelation")

    def spectrum(i: int, axes: Axes) -> None:
        curves(found.spectrum, i, axes, slice(1, None))
        axes.set(xlabel="frequency", ylabel="power density", xscale="log", yscale="log")

    count = min(len(found.names), _MOST_ROWS)
    rows = [
        [partial(f, i) for f in (distribution, autocorrelation, spectrum)] for i in range(count)
    ]
    return lay_out(rows, axes, 11, 2.6 * count + 0.3)


def residuals(found: Posterior | Fit | Diagnostics, *, axes: Place = None) -> Drawn:
    """The standardised residuals of a posterior, a fit or their diagnostics, a series to a row.

    A row has their first 1,000, their histogram beside a normal density, and their autocorrelation.
    Neighbours are correlated even under the true model if the data are noisy or only positions.
    """
    found = found.diagnostics() if hasattr(found, "diagnostics") else found
    if not found.residuals:
        raise ValueError("the model has no noise, so its residuals cannot be standardised")

    def course(name: str, r: np.ndarray, axes: Axes) -> None:
        axes.plot(r[:_MOST_SAMPLES], linewidth=0.5)
        axes.set(xlabel="sample", ylabel=f"residual of {literal(name)}")

    def histogram(name: str, r: np.ndarray, axes: Axes) -> None:
        edges = axes.hist(r[np.isfinite(r)], 60, density=True, log=True, alpha=0.6)[1]
        limits, x = axes.get_ylim(), np.linspace(edges[0], edges[-1], 200)
        axes.plot(x, np.exp(-(x**2) / 2) / np.sqrt(2 * np.pi), "k", linewidth=1, label="normal")
        axes.set(xlabel="standard deviations", ylabel="density", ylim=limits)
        legend(axes)

    def correlation(name: str, r: np.ndarray, axes: Axes) -> None:
        lags, count = np.arange(1, _LAGS + 1), np.isfinite(r).sum()
        axes.axhspan(-2 / count**0.5, 2 / count**0.5, color="0.85", label="white noise")
        axes.plot(lags, series.autocorrelation(r[None, None], _LAGS + 1)[1:, 0], ".-")
        axes.set(xlabel="lag in samples", ylabel="autocorrelation")
        legend(axes)

    shown = list(found.residuals.items())[:_MOST_ROWS]
    rows = [[partial(f, *one) for f in (course, histogram, correlation)] for one in shown]
    return lay_out(rows, axes, 11, 2.6 * len(rows) + 0.3)


def states(fit: RecordingFit, *, axes: Place = None) -> Drawn:
    """The first 1,000 measurements of `ji.fit` with their fit, then each state ± 2 errors."""
    data, runs = fit._data, isinstance(fit.states, list)
    mean, stderr = ((a[0] if runs else a)[:_MOST_SAMPLES] for a in (fit.states, fit.states_stderr))
    t = data.t[: len(mean)]
    with working_precision(None) as dtype:
        expected = np.asarray(jax.vmap(fit._model.frozen(dtype).measure)(mean))

    def measured(axes: Axes) -> None:
        axes.plot(t, data.y[: len(t)], ".", color="0.6", markersize=3)[0].set_label("data")
        axes.plot(t, expected, "C3", linewidth=0.8)[0].set_label("fit")
        axes.set_ylabel("measured")
        legend(axes)

    def state(i: int, axes: Axes) -> None:
        band(axes, t, mean[:, i], stderr[:, i], linewidth=0.8)
        axes.set(ylabel=literal(fit.system.names[i]), xlabel="time" * (i == count - 1))

    count = min(mean.shape[1], _MOST_ROWS)
    rows: list[list[Panel]] = [[measured]]
    rows += ([partial(state, i)] for i in range(count))
    return lay_out(rows, axes, 9, 1.6 * len(rows) + 0.4)
