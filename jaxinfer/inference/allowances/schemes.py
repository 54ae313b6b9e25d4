"""How far the estimator allows for each fault: until the moments no longer show it.

The estimator is always the same. Its quadrature, its lag and its baseline each start at their
least and grow, and what is left of the quadrature's error goes into the error bars.
"""

import copy

import numpy as np

from jaxinfer.data import faults
from jaxinfer.inference.allowances.misfit import LEVEL, Misfit, misfit
from jaxinfer.inference.estimator.regression import Attempt, Regression, Scheme

FALSE_ALARM = 0.003  # the chance of a needless allowance, which only costs some precision
NEGLIGIBLE = 0.3  # a bias, in standard errors
LONGEST = 128  # lag


def accurate(regression: Regression, scheme: Scheme) -> Attempt | None:
    """Raise the order of the quadrature while that lowers the largest error."""
    best = settled(regression, scheme) or settled(regression, scheme._replace(accuracy=2))
    highest = 2 if regression.abrupt else 6 if regression.positions or regression.h.size > 1 else 8
    while best and best.scheme.accuracy < highest:
        if (bias := np.max(best.bias**2 / best.variance)) < NEGLIGIBLE**2:
            break
        trial = settled(regression, best.scheme._replace(accuracy=best.scheme.accuracy + 2))
        # The estimate of a bias is rough, so a bias is worth more than its size in variance.
        if not trial or np.max((9 * trial.bias**2 + trial.variance) / best.variance) > 1 + 9 * bias:
            break
        best = trial
    return best


def distant(regression: Regression, first: Attempt) -> tuple[Attempt, Misfit]:
    """Move the instruments back until the residuals no longer remember them.

    A memory that lasts as long as the dynamics is the model's fault, which a lag would only blur.
    """
    left = misfit(regression, first)
    memory = left.memory.worst(FALSE_ALARM)
    if not memory:
        return first, left
    # Only measurement noise takes back what it gave. Persistence may be a filter's, if it is brief.
    share, fit, found, passes = 0.1 if memory < 0 else 0.7, first, left, 0
    # A memory just too faint to see still matters. At twice the lag it is gone, and where that
    # costs little, the lag doubles once more.
    while passes < 2 + (fit.scheme.lag * first.coarseness < 0.35):
        if not (later := _later(regression, fit, first, share)):
            break
        fit, found = later, found if passes > 1 else misfit(regression, later)
        passes = 0 if found.memory.worst(LEVEL if passes else FALSE_ALARM) else passes + 1
    return (fit, found) if passes > (memory > 0) else (first, left)


def _later(regression: Regression, fit: Attempt, first: Attempt, share: float) -> Attempt | None:
    """At twice the lag, if the forecast keeps this share of its `first` strength."""
    lag = 2 * fit.scheme.lag
    later = settled(regression, fit.scheme._replace(lag=lag)) if lag <= LONGEST else None
    return (
        later
        if later and later.rows.forecast.strength > share * first.rows.forecast.strength
        else None
    )


def quiet(
    regression: Regression, fit: Attempt, known: tuple[float, ...]
) -> tuple[Regression, Attempt, tuple[float, ...]]:
    """Without hum: lines in the residuals, far faster than the dynamics. They join the `known`."""
    while len(known) < 4 and regression.h.size == 1 and not fit.smooth.all():
        noisy = fit.residuals.own[-regression.equations :][~fit.smooth]
        if not (frequency := faults.line(noisy, max(5 * fit.coarseness, 0.05))):
            break
        regression = less(regression, faults.hum(regression.x, frequency))
        fit, known = settled(regression, fit.scheme) or fit, (*known, frequency)
    return regression, fit, known


def less(regression: Regression, part: np.ndarray) -> Regression:
    """That of the same samples, with `part` taken from them."""
    changed = copy.copy(regression)
    changed.x = regression.x - part
    return changed


def settled(regression: Regression, scheme: Scheme) -> Attempt | None:
    """Refit until the measurement noise that a fit assumes is that which it finds."""
    last = slice(-regression.equations, None)
    for _ in range(6):
        fit = regression.attempt(scheme)
        if fit is None or not (scheme.lag or regression.positions):
            return fit
        assumed = 0 if scheme.noise is None else np.diag(scheme.noise.value[1])[last]
        found, variance = (np.diag(a[1])[last] for a in fit.noise)
        # An error of Λ matters the less to the drift, the finer the sampling is.
        slack = variance * (1 if regression.positions else max(0.5 / (fit.coarseness**2 + 0.02), 1))
        moved = ((found - assumed) ** 2 > slack + (0.01 * found) ** 2) & ~fit.smooth
        width = _width(regression, fit) if scheme.lag else 0.0
        if width - scheme.width >= 0.2 + 0.25 * width:
            scheme = scheme._replace(width=width)
        elif not (moved.any() or (regression.positions and scheme.noise is None)):
            break
        scheme = scheme._replace(noise=fit.noise)
    return fit


def _width(regression: Regression, fit: Attempt) -> float:
    """Smooth over the time in which diffusion outgrows the noise, if the drift allows it."""
    diffusion, measurement = np.diagonal(fit.noise.value, axis1=1, axis2=2)
    diffusion = np.maximum(diffusion, np.sqrt(np.diag(fit.noise.variance[0]))) + 1e-300
    ratios = (measurement / diffusion)[-regression.equations :] * ~fit.smooth
    ratio = max(ratios.max(), 0) / regression.step
    if regression.positions:
        width = min(0.7 * (ratio / regression.step**2) ** 0.25 - 0.5, 0.3 / (fit.coarseness + 1e-9))
    else:
        width = min(np.sqrt(0.25 + ratio) - 0.5, 0.5 / (fit.coarseness + 1e-9))
    if max(width, fit.scheme.width) < 1 and (strength := fit.rows.forecast.strength) < 0.5:
        # A fit from weak instruments misjudges the noise, so the forecast itself is asked.
        smoothed = regression.rows(fit.scheme._replace(width=1.0)).forecast.strength
        width = 1.0 if smoothed > 1.5 * abs(strength) else width
    return float(np.clip(width, 0, regression.t.size / 150))
