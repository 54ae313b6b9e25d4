"""The evidence behind a reconstruction's verdict."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes

from jaxinfer.notation import with_error
from jaxinfer.plot.canvas import (
    Drawn,
    Place,
    lay_out,
    literal,
)

if TYPE_CHECKING:
    from jaxinfer.embedding import Reconstruction


def reconstruction(found: Reconstruction, *, axes: Place = None) -> Drawn:
    """The recording against its own past; how a change grows along it; and its surrogates."""

    def portrait(axes: Axes) -> None:
        axes.plot(*found.pairs, ".", markersize=1.5, alpha=0.6)
        name = literal(found.names[0])
        axes.set(xlabel=name, ylabel=f"{name} a little later", title=str(found.regime))

    def growth(axes: Axes) -> None:
        axes.plot(found.t, found.growth.T, linewidth=0.9)
        title = f"exponent {with_error(found.exponent, found.stderr)}"
        axes.set(xlabel="time", ylabel="ln growth, by each model", title=title)

    def surrogates(axes: Axes) -> None:
        axes.axhline(0, color="0.6", linewidth=0.8)
        axes.plot(found.surrogate_errors, found.surrogate_exponents, "x", color="0.4")
        if np.isfinite(found.exponent + found.stderr + found.prediction_error):
            point = found.prediction_error, found.exponent, 2 * found.stderr
            axes.errorbar(*point, fmt="o", color="C3", capsize=3)
        title = "the recording ● and its surrogates ×"
        axes.set(xlabel="error of prediction", ylabel="exponent", title=title)

    return lay_out([[portrait, growth, surrogates]], axes, 11, 3.3)
