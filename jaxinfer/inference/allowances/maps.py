"""The allowances for a map: its outliers, and whether to lag the instruments."""

import numpy as np
from jaxtyping import Float, Int

from jaxinfer.data import spikes
from jaxinfer.data.timeseries import Stretch
from jaxinfer.inference.estimator.instruments import too_weak
from jaxinfer.inference.estimator.maps import MapRegression
from jaxinfer.inference.estimator.regression import Attempt, Scheme

OUTLYING = 6  # standard deviations of a residual
MOST = 0.05  # of the samples; more outliers than that are the model's fault
ROUNDS = 6  # of finding outliers
COST = 4  # the factor in variance that an allowance for unseen measurement noise may cost
COST_IF_SEEN = 50

Jumps = Float[np.ndarray, "equations jumps"]


def without_outliers(whole: MapRegression) -> tuple[MapRegression, int, Jumps]:
    """That of the other samples, the number set aside, and the jumps among those.

    The noise must have one size.
    """
    none = np.zeros((whole.equations, 0))
    regression, count, jumps = whole, 0, none
    for _ in range(ROUNDS):
        if not (fit := regression.least_squares) or not (far := _outliers(fit)).size:
            break
        count += far.size
        if count > MOST * whole.t.size:
            return whole, 0, none
        jumps = np.hstack([jumps, _jumps(fit, far - fit.rows.rule.last)])
        x = regression.x.copy()
        x[:, far] = np.nan
        regression = MapRegression(whole.kernels, Stretch(whole.t, x), whole.before)
    return regression, count, jumps


def _jumps(fit: Attempt, rows: Int[np.ndarray, "outliers"]) -> Jumps:
    """The residuals of those `rows` from whose sample the map goes on. It ignores a spike."""
    r = fit.residuals.own
    later = r.take(rows[:, None] + 1 + np.arange(fit.rows.rule.last), axis=1, mode="clip")
    size = r.std(axis=1, keepdims=True) + 1e-300
    own, later = np.abs(r[:, rows] / size), np.abs(later).max(axis=2) / size
    return r[:, rows[later.max(axis=0) < own.max(axis=0) / 2]]


def _outliers(fit: Attempt) -> Int[np.ndarray, "outliers"]:
    """The samples that their rows miss by far."""
    r, rule = fit.residuals.own[~fit.smooth], fit.rows.rule
    if not r.size:
        return np.zeros(0, int)
    usual = spikes.usual_size(r[:, fit.rows.valid], 0.9)
    far = np.any(np.abs(r) > OUTLYING * usual[:, None], axis=0)
    return np.flatnonzero(spikes.in_residuals(far, rule.last - rule.first)) + rule.last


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
    """Whether the forecast can stand for the state, and the data support measurement noise.

    Noise that is too faint to show is allowed for only if D and the drift stay well determined.
    """
    rows = lagged.rows
    past, states = (a[:, rows.valid] for a in (rows.past, rows.states))
    past, states = (a - a.mean(axis=1, keepdims=True) for a in (past, states))
    whole = np.sum(past**2, axis=1) * np.sum(states**2, axis=1) + 1e-300
    if np.any(too_weak(rows.size * np.sum(past * states, axis=1) ** 2 / whole, rows.size)):
        return False
    if lagged.own.moments.span(dtype).shape != plain.own.moments.span(dtype).shape:
        return False
    # These are in standard errors.
    diffusion, noise = (
        np.diag(value) / (np.sqrt(np.diag(variance)) + 1e-300)
        for value, variance in zip(*lagged.noise, strict=True)
    )
    shift = np.abs(lagged.coefficients - plain.coefficients) / np.sqrt(lagged.variance)
    # A negative variance is a memory, which the plain fit's checks will name.
    if noise.max() <= 0 or min(noise.min(), diffusion.min()) <= -3:
        return False
    cost = np.median(lagged.variance / plain.variance)
    if noise.max() > 2 or shift.max() > 2:
        return bool(cost < COST_IF_SEEN)
    return bool(cost < COST and diffusion.min() > 2)
