"""Pictures of inferred equations."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes

from jaxinfer.dynamics.precision import working_precision
from jaxinfer.inference.bases.functions import frozen
from jaxinfer.inference.replicas import system_times
from jaxinfer.plot.canvas import (
    Drawn,
    Place,
    band,
    lay_out,
    legend,
    literal,
    one_axes,
    shown_variables,
    zero_line,
)

if TYPE_CHECKING:
    from jaxinfer.inference import Posterior, Windows
    from jaxinfer.physiology.limit_cycles import PhasePosterior

_MOST_TERMS = 40
_GRID = 40  # points along each axis of a field


def coefficients(posterior: Posterior | PhasePosterior, *, axes: Place = None) -> Axes:
    """Each coefficient ± 2 standard errors, with a colour for each equation.

    Terms that are fixed at zero are left out. Of many, the 40 most significant are shown.
    """
    values, errors = posterior.coefficients, posterior.stderr
    used, count = (values != 0) | (errors > 0), values.shape[1]
    significance = (np.abs(values) / errors.clip(1e-100)).max(axis=1)
    shown = [i for i in np.sort(np.argsort(-significance)[:_MOST_TERMS]) if used[i].any()]
    axes = one_axes(axes, max(5, 2 + 0.3 * len(shown)), 4)
    zero_line(axes)
    bars, places = [], np.arange(len(shown))
    for i in range(count):
        at, own = places + 0.5 * (i - (count - 1) / 2) / count, used[shown, i]
        value, error = values[shown, i][own], 2 * errors[shown, i][own]
        bars.append(axes.errorbar(at[own], value, error, fmt="o", markersize=4, capsize=2))
    labels = [literal(posterior.terms[i]) for i in shown]
    slant = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    axes.set_xticks(places, labels, **(slant if len("".join(labels)) > 25 else {}))
    axes.set(ylabel="coefficient ± 2 standard errors", xlim=(-0.6, len(shown) - 0.4))
    primes = "'" * (len(posterior.names) // count)
    legend(axes, bars, [literal(name) + primes for name in posterior.names[:count]])
    return axes


def drift(
    posterior: Posterior, variables: Sequence[str | int] | None = None, *, axes: Place = None
) -> Axes:
    """The drift over the recorded states: a curve ± 2 standard errors, or streamlines in a plane.

    `variables` are one or two, by default the first and the last. The others stay at their medians.
    """
    names, (times, states) = posterior.names, posterior._states
    chosen = shown_variables(names, variables)
    if len(set(chosen)) != len(chosen):
        raise ValueError(f"a drift is drawn over one or two variables, not {variables}")
    axes = one_axes(axes, 5, 4.2)
    lines = [np.linspace(states[i].min(), states[i].max(), _GRID) for i in chosen]
    x = np.tile(np.median(states, axis=1), (*[_GRID] * len(chosen), 1))
    x[..., chosen] = np.stack(np.meshgrid(*lines), axis=-1)
    field = posterior.system(system_times(posterior, times[:1])[0], x)
    field = (field - x if posterior.system.discrete else field)[..., chosen]  # A map's is its step.
    if len(chosen) == 2:
        axes.plot(*states[chosen], ".", color="0.75", markersize=2, zorder=0)
        axes.streamplot(*lines, field[..., 0], field[..., 1], linewidth=0.7, arrowsize=0.8)
        axes.set(xlabel=literal(names[chosen[0]]), ylabel=literal(names[chosen[1]]))
        return axes
    zero_line(axes)
    band(axes, lines[0], field[:, 0], _drift_stderr(posterior, times[0], x, chosen[0]))
    rug = {"transform": axes.get_xaxis_transform(), "color": "0.3", "alpha": 0.15}
    axes.plot(states[chosen[0]], np.full(len(times), 0.02), "|", **rug)
    name = literal(names[chosen[0]])
    axes.set(xlabel=name, ylabel=f"drift of {name} ± 2 standard errors")
    return axes


def _drift_stderr(posterior: Posterior, t: float, x: np.ndarray, variable: int) -> np.ndarray:
    shape = posterior.coefficients.shape
    if (equation := variable - (len(posterior.names) - shape[1])) < 0:
        return np.zeros(len(x))  # A position's drift is its velocity.
    with working_precision(None) as dtype:
        basis = frozen(posterior._problem.drift.basis, x.shape[1], dtype)
        terms = np.asarray(basis.columns(x.T, np.full(len(x), t)))
    return np.linalg.norm(terms.T @ posterior._root.reshape(*shape, -1)[:, equation], axis=1)


def windows(found: Windows, count: int = 4, *, axes: Place = None) -> Drawn:
    """The `count` coefficients of `ji.infer_windows` that change most, ± 2 standard errors."""

    def panel(term: int, equation: int, axes: Axes) -> None:
        at = (slice(None), term, equation)
        band(axes, found.t, found.coefficients[at], found.stderr[at], marker=".")
        title = literal(f"{found.terms[term]} in {found.names[equation]}'")
        axes.set(xlabel="time", ylabel="coefficient", title=title)

    panels = [partial(panel, *pair) for pair in found.most_changed(count)]
    rows = [panels[i : i + 2] for i in range(0, len(panels), 2)]
    return lay_out(rows, axes, 9, 2.8 * len(rows))
