"""Pictures of Lyapunov exponents."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from jaxinfer.notation import with_error
from jaxinfer.plot.canvas import (
    Place,
    band,
    legend,
    one_axes,
    zero_line,
)

if TYPE_CHECKING:
    from jaxinfer.lyapunov import FiniteTimeExponents, Spectrum, Transverse
    from jaxinfer.lyapunov.local import LocalExponents
    from jaxinfer.prediction import InferredSpectrum

_MOST_CURVES, _MOST_ANNOTATED = 6, 4


def spectrum(found: Spectrum, against: ArrayLike | None = None, *, axes: Place = None) -> Axes:
    """The exponents ± 2 standard errors. An ensemble's are drawn `against` a value for each member.

    Exponents of very different sizes get a scale that is logarithmic away from zero.
    """
    axes = one_axes(axes, 5.5, 4)
    exponents, stderr = np.asarray(found.exponents), np.asarray(found.stderr)
    zero_line(axes)
    if exponents.ndim == 1:
        places = np.arange(1, len(exponents) + 1)
        axes.errorbar(places, exponents, 2 * stderr, fmt="o", markersize=4, capsize=3)
        for i in range(len(places)) if len(places) <= _MOST_ANNOTATED else ():
            text, at = with_error(exponents[i], stderr[i]), (places[i], exponents[i])
            axes.annotate(text, at, (0, 7), textcoords="offset points", ha="center", size="small")
        outcome = found.regime if found.status == "ok" else found.status
        axes.set(xlabel="number", title=str(outcome), xlim=(0.4, len(places) + 0.6))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.margins(y=0.12)
    else:
        exponents, stderr = (a.reshape(-1, a.shape[-1]) for a in (exponents, stderr))
        x = np.arange(len(exponents)) if against is None else np.ravel(against)
        if len(x) != len(exponents):
            raise ValueError(f"against needs a value for each of {len(exponents)} members")
        order = np.argsort(x)
        for i in range(min(exponents.shape[1], _MOST_CURVES)):
            band(axes, x[order], exponents[order, i], stderr[order, i], label=f"λ{i + 1}")
        axes.set_xlabel("member" if against is None else "")
        legend(axes)
        _scale(axes, exponents)
    axes.set_ylabel("Lyapunov exponent")
    return axes


def finite_time(found: FiniteTimeExponents, *, axes: Place = None) -> Axes:
    """The exponents of `ji.finite_time_exponents`, with a line for each member of a batch."""
    axes, exponents = one_axes(axes, 5.5, 4), np.atleast_2d(found.exponents)
    zero_line(axes)
    places = np.arange(1, exponents.shape[-1] + 1)
    axes.plot(places, exponents.reshape(-1, len(places)).T, "o-", color="C0", markersize=4)
    axes.set(xlabel="number", ylabel="finite-time Lyapunov exponent")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return axes


def convergence(local: LocalExponents, *, axes: Place = None) -> Axes:
    """How the leading exponents of `ji.local_exponents` converge as their average grows longer."""
    axes, history = one_axes(axes, 6, 4), local.history[:, :_MOST_CURVES]
    zero_line(axes)
    labels = [f"λ{i} → {value:z.3g}" for i, value in enumerate(history[-1], 1)]
    legend(axes, axes.semilogx(local.t[1:] - local.t[0], history, linewidth=1), labels)
    axes.set(xlabel="averaging time", ylabel="Lyapunov exponent")
    return axes


def _scale(axes: Axes, exponents: np.ndarray) -> None:
    sizes = np.abs(np.nan_to_num(exponents[:, :_MOST_CURVES])).max(axis=0)
    if 0 < 8 * sizes[0] < sizes.max():
        axes.set_yscale("symlog", linthresh=10 ** np.round(np.log10(sizes[0])))


def inferred_spectrum(found: InferredSpectrum, *, axes: Place = None) -> Axes:
    """The largest exponent of each model that `ji.inferred_spectrum` drew, as a histogram."""
    axes, largest = one_axes(axes, 5.5, 4), found.spectra.exponents[:, 0]
    axes.hist(largest[np.isfinite(largest)], 25)
    axes.set(xlabel="largest Lyapunov exponent", ylabel="draws")
    axes.set_title(f"{found.chaotic:.0%} of the draws are chaotic")
    return axes


def transverse(found: Transverse, *, axes: Place = None) -> Axes:
    """The transverse exponent against real strengths, or as a colour over complex ones."""
    axes, alpha = one_axes(axes, 5.5, 4), found.strengths.ravel()
    exponent, stderr = np.ravel(found.exponent), np.ravel(found.stderr)
    if alpha.imag.any():
        top = np.nanmax(abs(exponent))
        dots = axes.scatter(alpha.real, alpha.imag, c=exponent, cmap="RdBu_r", vmin=-top, vmax=top)
        axes.figure.colorbar(dots, ax=axes, label="transverse exponent")
        axes.set(xlabel="strength, real part", ylabel="imaginary part")
        return axes
    order = np.argsort(alpha.real)
    band(axes, alpha.real[order], exponent[order], stderr[order], marker=".")
    axes.axhline(0, color="0.7", linewidth=0.8, zorder=0)
    axes.set(xlabel="strength", ylabel="transverse exponent")
    return axes
