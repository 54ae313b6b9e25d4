"""Whether a recorded input was held between its samples, as the system's response shows."""

import numpy as np

from jaxinfer.data import timeseries
from jaxinfer.inference.bases.equations import Drift
from jaxinfer.inference.bases.inputs import signals, with_holds
from jaxinfer.inference.estimator.flows import FlowRegression
from jaxinfer.inference.estimator.kernels import Kernels
from jaxinfer.inference.estimator.regression import Scheme
from jaxinfer.inference.stream import Stream

DECISIVE = 12  # a difference in χ²


def decided(drift: Drift, stream: Stream, run: timeseries.Run) -> Drift:
    """With `hold` set in every signal. Where the response is silent, a rough input is held."""
    own = signals(drift)
    if stream.recorded == "iterates":  # A map reads its input at the samples alone.
        return with_holds(drift, [False] * len(own))
    if all(one.hold is not None for one in own):
        return drift
    holds = [one.abrupt if one.hold is None else bool(one.hold) for one in own]
    data = stream.closed(next(timeseries.stretches(run), stream.pending))
    pilot = stream.states(data)

    def misfit(holds: list[bool]) -> float:
        kernels = Kernels(with_holds(drift, holds), stream.settled.kernels.dtype)
        regression = FlowRegression(kernels.conditioned(*pilot), data, stream.recorded)
        regression.abrupt = True  # Both choices are judged by one rule.
        if not (fit := regression.attempt(Scheme(accuracy=2, lag=1))):
            return 0.0
        squares = np.sum(fit.equation_residuals**2, axis=1)
        return fit.rows.size * np.log(squares + 1e-300).sum()

    for i, one in enumerate(own):
        if one.hold is None and pilot.t.size:
            other = [hold ^ (j == i) for j, hold in enumerate(holds)]
            holds = other if misfit(other) < misfit(holds) - DECISIVE else holds
    return with_holds(drift, holds)
