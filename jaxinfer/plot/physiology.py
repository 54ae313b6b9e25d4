"""Pictures of phases and of their coupling."""

from __future__ import annotations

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
    from jaxinfer.physiology import Cardiorespiratory, Coupling, Link, Phases

_BREATHS = 5  # shown of the two components
_TICKS = [0, np.pi, 2 * np.pi], ["0", "π", "2π"]


def coupling(link: Link, *, axes: Place = None) -> Axes:
    """A link's coupling function: what it adds to the target's phase velocity, over both phases."""
    axes, phases = one_axes(axes, 5.2, 4.2), np.linspace(0, 2 * np.pi, 101)
    values = link(*np.meshgrid(phases, phases))
    reach = np.abs(values).max() or 1
    style = {"cmap": "RdBu_r", "vmin": -reach, "vmax": reach, "rasterized": True}
    mesh = axes.pcolormesh(phases, phases, values, shading="gouraud", **style)
    axes.figure.colorbar(mesh, ax=axes, label="radians per unit of time")
    source, target = literal(link.source), literal(link.target)
    verdict = f"p = {link.p_value:.3f}" + ("" if link.significant else ", not significant")
    axes.set(xlabel=f"phase of {source}", ylabel=f"phase of {target}")
    axes.set_title(f"{source} → {target}, {verdict if link.terms.size else 'not resolved'}")
    axes.set_xticks(*_TICKS)
    axes.set_yticks(*_TICKS)
    return axes


def network(found: Coupling, *, axes: Place = None) -> Axes:
    """The strength of every link of `phase_coupling`. A star marks one that is significant."""
    axes, table = one_axes(axes, 5.2, 4.2), found.to_xarray()
    image = axes.imshow(table["strength"].values.T, cmap="Blues", vmin=0)
    axes.figure.colorbar(image, ax=axes, label="strength")
    for pair in (pair for pair, link in found.links.items() if link.significant):
        size = min(12, 160 / len(found.names))
        axes.plot(*map(found.names.index, pair), "*", color="C1", markersize=size)
    labels = range(len(found.names)), list(map(literal, found.names))
    axes.set_xticks(*labels)
    axes.set_yticks(*labels)
    axes.set(xlabel="source", ylabel="target")
    return axes


def phases(found: Phases, *, axes: Place = None) -> Axes:
    """How far each phase wanders from a steady rotation."""
    axes, t, lines = one_axes(axes, 8, 3.5), np.arange(len(found.values)) * found.dt, []
    for phase, rate in zip(found.values.T, found.steps()[1].mean(axis=0), strict=True):
        lead, known = phase - rate * t, np.isfinite(phase)
        lead[known] = np.unwrap(lead[known])
        lines += axes.plot(t, lead - np.nanmean(lead), linewidth=1)
    legend(axes, lines, map(literal, found.names))
    axes.set(xlabel="time", ylabel="radians ahead of a steady rotation")
    return axes


def cardiorespiratory(found: Cardiorespiratory, *, axes: Place = None) -> Drawn:
    """The two rhythms, breathing's coupling function on the heart, and its strength over time."""

    def rhythms(axes: Axes) -> None:
        first = np.argmax(np.isfinite(found.cardiac))
        last = min(first + int(_BREATHS * found.rate / found.breathing_rate), found.cardiac.size)
        shown = np.arange(first, last)
        for name, rate in [("cardiac", found.heart_rate), ("respiratory", found.breathing_rate)]:
            axes.plot(
                shown / found.rate, getattr(found, name)[shown], label=f"{name}, {rate:.3g} Hz"
            )
        axes.set(xlabel="time (s)", ylabel="signal")
        legend(axes)

    def strength(axes: Axes) -> None:
        course, whole = found.coupling_over_time, found.coupling
        band(axes, course["time"], course["strength"], course["stderr"], marker="o")
        axes.axhline(whole.strength, color="black", linewidth=0.8, label="whole recording")
        axes.set(xlabel="time (s)", ylabel="rad/s ± 2 standard errors", ylim=(0, None))
        axes.set(title="Its strength", xlim=(0, found.cardiac.size / found.rate))
        legend(axes)

    def function(axes: Axes) -> None:
        coupling(found.coupling, axes=axes)

    return lay_out([[rhythms], [function, strength]], axes, 10, 6.5)
