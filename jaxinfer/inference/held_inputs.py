"""Whether a recorded input was held between its samples, as the system's response shows."""

import numpy as np

from jaxinfer.data import timeseries
from jaxinfer.inference.bases.equations import Drift
from jaxinfer.inference.bases.inputs import signals, with_holds
from jaxinfer.inference.estimator.kernels import Kernels
from jaxinfer.inference.estimator.regression import Regression, Scheme
from jaxinfer.inference.stream import Stream

DECISIVE = 12  # a difference in χ²


def decided(drift: Drift, stream: Stream, run: timeseries.Run) -> Drift:
    """With `hold` set in every signal. Where the response is silent, a rough input is held."""
    own = signals(drift)
    holds = [one.abrupt if one.hold is None else bool(one.hold) for one in own]
    data = stream.closed(next(timeseries.stretches(run), stream.pending))

    def misfit(holds: list[bool]) -> float:
        kernels = Kernels(with_holds(drift, holds), stream.settled.kernels.dtype)
        regression = Regression(kernels.conditioned(*stream.states(data)), data, stream.recorded)
        regression.abrupt = True  # both by one rule
        if not (fit := regression.attempt(Scheme(2, 1))):
            return 0.0
        squares = np.sum(fit.residuals.own[-regression.equations :] ** 2, axis=1)
        return fit.rows.size * np.log(squares + 1e-300).sum()

    for i, one in enumerate(own):
        if one.hold is None and stream.states(data).t.size:
            other = [hold ^ (j == i) for j, hold in enumerate(holds)]
            holds = other if misfit(other) < misfit(holds) - DECISIVE else holds
    return with_holds(drift, holds)
