"""The allowances for a map: its outliers, and whether to lag the instruments."""

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxinfer.data import spikes
from jaxinfer.data.timeseries import Stretch, ahead
from jaxinfer.inference.estimator.instruments import too_weak
from jaxinfer.inference.estimator.kernels import Excess
from jaxinfer.inference.estimator.maps import MapRegression
from jaxinfer.inference.estimator.regression import Attempt, Scheme

OUTLYING = 6  # standard deviations of a residual
MOST = 0.05  # of the samples; more outliers than that are the model's fault
ROUNDS = 6  # of finding outliers
COST = 4  # the factor in variance that an allowance for unseen measurement noise may cost
COST_IF_SEEN = 50
FREE = 8  # steps, in which noise of a map's own adds up
STRAYING = 4  # the factor by which a map without it may then miss more than expected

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
    r, rule = fit.residuals.own, fit.rows.rule
    later = r.take(rows[:, None] + 1 + np.arange(rule.last - rule.first), axis=1, mode="clip")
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
    if lagged and (method != "auto" or _worthwhile(regression, lagged, plain)):
        return lagged
    return plain


def _worthwhile(regression: MapRegression, lagged: Attempt, plain: Attempt) -> bool:
    """Whether the forecast can stand for the state, and the data support measurement noise.

    Noise that is too faint to show must cost little. And it may take the place of D only if the
    recording looks like a map without any.
    """
    rows, dtype = lagged.rows, regression.kernels.dtype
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
    seen = max(noise.max(), shift.max()) > 2
    if np.median(lagged.variance / plain.variance) > (COST_IF_SEEN if seen else COST):
        return False
    return bool(diffusion.min() > 2 or np.all((diffusion > 2) | _runs_free(regression, lagged)))


def _runs_free(regression: MapRegression, fit: Attempt) -> Bool[np.ndarray, "equations"]:
    """Whether the map, with no noise of its own, follows the recording as measurement allows."""
    rows, noise = fit.rows, np.diag(fit.noise.measurement).clip(0)
    limits = np.nanmin(rows.states, axis=1)[:, None], np.nanmax(rows.states, axis=1)[:, None]
    errors = np.random.default_rng(0).normal(size=rows.states.shape)
    errors *= np.resize(noise**0.5, len(errors))[:, None]
    paths = [rows.states, rows.states + errors]
    for _ in range(FREE):
        moved = (
            regression.kernels.drifts(fit.coefficients, regression.t, x, Excess.none(len(x)))
            for x in paths
        )
        paths = [ahead(x.clip(*limits), -1) for x in moved]
    # NaN spreads along a path only through the terms, so the gaps are marked here.
    known = np.all([ahead(rows.valid, -n) for n in range(FREE + 1)], axis=0)
    free, jolted, recorded = (x[regression.last, known] for x in (*paths, rows.states))
    expected = np.sum((jolted - free) ** 2 + noise[:, None], axis=1)
    return np.sum((recorded - free) ** 2, axis=1) <= STRAYING * expected
