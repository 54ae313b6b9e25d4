"""A model's simulations beside the recording that it was fitted to."""

from typing import Any

import numpy as np

from jaxinfer.inference import Diagnostics
from jaxinfer.plot.canvas import literal, new_figure


def diagnostics(found: Diagnostics, figure: Any = None) -> Any:
    """The distribution, autocorrelation and spectrum of each recorded variable, in a row."""
    figure = new_figure(11, 2.6 * len(found.names) + 0.3) if figure is None else figure
    rows = figure.subplots(len(found.names), 3, squeeze=False)
    levels, lags, frequencies = found.quantiles.at, found.autocorrelation.at, found.spectrum.at
    # The autocorrelation is shown for three times as long as it takes to die away.
    remembered = np.abs(found.autocorrelation.recorded).max(axis=1) > 0.1
    shown = 3 * np.argmin(np.append(remembered, False)) + 5
    for i, (left, middle, right) in enumerate(rows):
        for source, color in [("recorded", "black"), ("simulated", "C1")]:
            style = {"label": source, "color": color, "linewidth": 1.2}
            left.plot(getattr(found.quantiles, source)[:, i], levels, **style)
            middle.plot(lags[:shown], getattr(found.autocorrelation, source)[:shown, i], **style)
            right.loglog(frequencies[1:], getattr(found.spectrum, source)[1:, i], **style)
        left.set(xlabel=literal(found.names[i]), ylabel="share of samples below")
        middle.set(xlabel="lag", ylabel="autocorrelation")
        right.set(xlabel="frequency", ylabel="power density")
    rows[0, 1].legend(title=None if found.checks["bounded"].passed else "the model is unbounded")
    return figure
