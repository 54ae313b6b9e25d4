"""The allowances for a map: its outliers, and whether to lag the instruments."""

import numpy as np
from jaxtyping import Int

from jaxinfer.data import spikes
from jaxinfer.data.timeseries import Stretch
from jaxinfer.inference.estimator.instruments import too_weak
from jaxinfer.inference.estimator.maps import MapRegression
from jaxinfer.inference.estimator.regression import Attempt, Scheme

OUTLYING = 6  # standard deviations of a residual
MOST = 0.05  # of the samples; more outliers than that are the model's fault
ROUNDS = 6  # of finding outliers
COST = 4  # the factor in variance that an allowance for unseen measurement noise may cost


def without_outliers(whole: MapRegression) -> tuple[MapRegression, int]:
    """That of the other samples, and the number set aside. The noise must have one size."""
    regression, count = whole, 0
    for _ in range(ROUNDS):
        if not regression.least_squares or not (far := _outliers(regression.least_squares)).size:
            break
        count += far.size
        if count > MOST * whole.t.size:
            return whole, 0
        x = regression.x.copy()
        x[:, far] = np.nan
        regression = MapRegression(whole.kernels, Stretch(whole.t, x), whole.before)
    return regression, count


def _outliers(fit: Attempt) -> Int[np.ndarray, "outliers"]:
    """The samples that their rows miss by far."""
    r, reach = fit.residuals.own[~fit.smooth], fit.rows.rule.last
    if not r.size:
        return np.zeros(0, int)
    usual = spikes.usual_size(r[:, fit.rows.valid], 0.9)
    far = np.any(np.abs(r) > OUTLYING * usual[:, None], axis=0)
    return np.flatnonzero(spikes.in_residuals(far, reach)) + reach


def fitted(regression: MapRegression, scheme: Scheme | None, method: str) -> Attempt | None:
    """Under the `scheme` of earlier pieces; or else as `method` says, or as serves best."""
    plain = regression.least_squares
    if plain is None or method == "clean" or (scheme and not scheme.lag):
        return plain
    if scheme:
        return regression.attempt(scheme) or plain
    if method == "auto" and plain.smooth.all():
        return plain
    scheme = Scheme(accuracy=2, lag=1)
    for _ in range(2):  # The terms are corrected for the noise that the round before has found.
        scheme = scheme._replace(noise=regression.rough_noise(scheme))
    lagged = regression.attempt(scheme)
    if lagged and (method != "auto" or _worthwhile(lagged, plain, regression.kernels.dtype)):
        return lagged
    return plain


def _worthwhile(lagged: Attempt, plain: Attempt, dtype: np.dtype) -> bool:
    """Whether the forecast can stand for the state, and noise shows or costs little to allow."""
    rows = lagged.rows
    past, states = (a[:, rows.valid] for a in (rows.past, rows.states))
    past, states = (a - a.mean(axis=1, keepdims=True) for a in (past, states))
    whole = np.sum(past**2, axis=1) * np.sum(states**2, axis=1) + 1e-300
    if np.any(too_weak(rows.size * np.sum(past * states, axis=1) ** 2 / whole, rows.size)):
        return False
    if lagged.own.moments.span(dtype).shape != plain.own.moments.span(dtype).shape:
        return False
    z = np.diag(lagged.noise.measurement) / (np.sqrt(np.diag(lagged.noise.variance[1])) + 1e-300)
    if z.min() <= -3:  # A negative variance is a memory, which the plain fit's checks will name.
        return False
    return bool(z.max() > 2 or np.median(lagged.variance / plain.variance) < COST)
