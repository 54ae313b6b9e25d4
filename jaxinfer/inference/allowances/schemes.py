"""The scheme for a flow. Its quadrature and its lag each start at their least, and grow.

What is left of the quadrature's error goes into the error bars.
"""

import numpy as np

from jaxinfer.data import faults
from jaxinfer.inference.allowances.misfit import LEVEL, Misfit, misfit
from jaxinfer.inference.estimator.regression import Attempt, Regression, Scheme

FALSE_ALARM = 0.003  # the chance of a needless allowance, which only costs some precision
NEGLIGIBLE = 0.3  # a bias, in standard errors
BIAS_WEIGHT = 9  # of a squared bias beside a variance, since the estimate of a bias is rough
LONGEST = 128  # lag
CHEAP = 0.35  # a lag so short, in the drift's fastest time scale, costs little to double
REFITS = 6
LINES = 4  # of hum


def accurate(regression: Regression, scheme: Scheme) -> Attempt | None:
    """Raise the order of the quadrature while that lowers the largest error."""
    best = settled(regression, scheme) or settled(regression, scheme._replace(accuracy=2))
    highest = 6 if regression.positions or regression.h.size > 1 else 8
    while best and not regression.abrupt and best.scheme.accuracy < highest:
        if (bias := np.max(best.bias**2 / best.variance)) < NEGLIGIBLE**2:
            break
        trial = settled(regression, best.scheme._replace(accuracy=best.scheme.accuracy + 2))
        if trial is None:
            break
        error = np.max((BIAS_WEIGHT * trial.bias**2 + trial.variance) / best.variance)
        if error > 1 + BIAS_WEIGHT * bias:
            break
        best = trial
    return best


def distant(regression: Regression, first: Attempt, share: float) -> tuple[Attempt, Misfit]:
    """Move the instruments back until the residuals no longer remember them.

    A memory that lasts as long as the dynamics is the model's fault, which a lag would only blur.
    Then the `first` fit stays. This piece may take a `share` of the false alarms.
    """
    first_misfit = misfit(regression, first)
    memory = first_misfit.memory.worst(share * FALSE_ALARM)
    # A slow force leaves a memory too. Whichever shows more clearly is taken for the cause.
    if not memory or first_misfit.driver.p.min() < first_misfit.memory.p.min():
        return first, first_misfit
    # A negative correlation can only be measurement noise, and is worth a much weaker forecast. A
    # positive one may be a filter's or a missing variable's, so it must be brief, and go for good.
    kept_strength, passes_needed = (0.1, 1) if memory < 0 else (0.7, 2)
    fit, left, passes = first, first_misfit, 0  # `passes` counts lags in a row without a memory
    # A memory just too faint to see still matters. At twice the lag it is gone, and where that
    # costs little, the lag doubles once more.
    while passes < (3 if fit.scheme.lag * first.coarseness < CHEAP else 2):
        lag = 2 * fit.scheme.lag
        later = settled(regression, fit.scheme._replace(lag=lag)) if lag <= LONGEST else None
        least = kept_strength * first.rows.forecast.strength
        if later is None or not later.rows.forecast.strength > least:
            break
        fit = later
        if passes < 2:
            left = misfit(regression, fit)
        passes = 0 if left.memory.worst(LEVEL if passes else FALSE_ALARM) else passes + 1
    return (fit, left) if passes >= passes_needed else (first, first_misfit)


def without_hum(
    regression: Regression, fit: Attempt, known: tuple[float, ...]
) -> tuple[Regression, Attempt, tuple[float, ...]]:
    """Hum is a line in the residuals, far faster than the dynamics. New ones join the `known`."""
    while len(known) < LINES and regression.h.size == 1 and not fit.smooth.all():
        lowest = max(5 * fit.coarseness, 0.05)
        if not (frequency := faults.line(fit.equation_residuals[~fit.smooth], lowest)):
            break
        regression = regression.without(faults.hum(regression.x, frequency))
        fit, known = settled(regression, fit.scheme) or fit, (*known, frequency)
    return regression, fit, known


def settled(regression: Regression, scheme: Scheme) -> Attempt | None:
    """Refit until the measurement noise that a fit assumes is that which it finds."""
    for _ in range(REFITS):
        fit = regression.attempt(scheme)
        if fit is None or not (scheme.lag or regression.positions):
            return fit
        width = _width(regression, fit) if scheme.lag else 0.0
        if width - scheme.width >= 0.2 + 0.25 * width:  # A smaller change is not worth a refit.
            scheme = scheme._replace(width=width)
        elif _assumed_rightly(regression, fit):
            break
        scheme = scheme._replace(noise=fit.noise)
    return fit


def _assumed_rightly(regression: Regression, fit: Attempt) -> bool:
    """Whether the terms were corrected for about the noise that the fit then found."""
    if regression.positions and fit.scheme.noise is None:  # Differences always need a correction.
        return False
    last = regression.last
    assumed = 0 if fit.scheme.noise is None else np.diag(fit.scheme.noise.measurement)[last]
    found, variance = np.diag(fit.noise.measurement)[last], np.diag(fit.noise.variance[1])[last]
    if not regression.positions:  # The finer the sampling, the less an error of Λ moves the drift.
        variance = variance * max(0.5 / (fit.coarseness**2 + 0.02), 1)
    moved = (found - assumed) ** 2 > variance + (0.01 * found) ** 2
    return not np.any(moved & ~fit.smooth)


def _width(regression: Regression, fit: Attempt) -> float:
    """Smooth over the time in which diffusion outgrows the noise, if the drift allows it."""
    least = np.sqrt(np.diag(fit.noise.variance[0]))
    diffusion = np.maximum(np.diag(fit.noise.diffusion), least) + 1e-300
    times = (np.diag(fit.noise.measurement) / diffusion)[regression.last] * ~fit.smooth
    ratio, rate = max(times.max(), 0) / regression.step, fit.coarseness + 1e-9
    if regression.positions:
        width = min(0.7 * (ratio / regression.step**2) ** 0.25 - 0.5, 0.3 / rate)
    else:  # This is the memory of the Kalman filter of a random walk.
        width = min(np.sqrt(0.25 + ratio) - 0.5, 0.5 / rate)
    if max(width, fit.scheme.width) < 1 and (strength := fit.rows.forecast.strength) < 0.5:
        # A fit from weak instruments misjudges the noise, so the forecast itself is asked.
        smoothed = regression.rows(fit.scheme._replace(width=1.0)).forecast.strength
        width = 1.0 if smoothed > 1.5 * abs(strength) else width
    return float(np.clip(width, 0, regression.t.size / 150))
