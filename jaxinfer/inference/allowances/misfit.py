"""The checks behind a posterior's status: further moments, which the fit did not set to zero.

A true model's residuals are uncorrelated with anything known before them. That includes earlier
residuals, functions of the state that the basis lacks, and the time.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import ndtr

from jaxinfer.data.timeseries import Samples, ahead, track_starts
from jaxinfer.inference.allowances import tracks
from jaxinfer.inference.diagnostics.residuals import Departure
from jaxinfer.inference.estimator.noise import COARSE
from jaxinfer.inference.estimator.regression import Attempt, Regression
from jaxinfer.inference.estimator.sums import Sums
from jaxinfer.numerics.series import HOP, coarsened, slow_modes, triangles
from jaxinfer.status import OK, Status

LEVEL = 1e-3  # the chance that one check fails a true model
# The departures that are too small to matter.
DRIFT = 0.1  # of the fitted drift
NOISE = 0.2  # of the noise's variance
MEMORY = 0.01  # a correlation
UNSTEADY_MEMORY = 0.3  # the same where the model changes, which leaves a weak memory too

NOVEL = 1e-4  # the least share of a power that the basis must lack, for it to be tested
LONG = 10  # of the drift's fastest time scales, over which a hidden driver is sought
DEGREE = 3  # of the polynomials in time that stand for a slow change

Windowed = Float[np.ndarray, "windows ..."]


class Misfit(NamedTuple):
    """What a fit has left in its residuals."""

    memory: Departure  # their correlation with earlier ones, beyond what `shape` explains
    shape: Departure  # the drift that powers of each variable would add, as a share of the fitted
    driver: Departure  # the same for a force that is slow, or that differs between tracks
    apart: dict[str, Departure]  # how the noises and the rates of several tracks scatter


class Changes(NamedTuple):
    """Slow changes along the recording."""

    drift: Departure  # as a share of it
    noise: Departure  # as a share of its variance


def misfit(regression: Regression, fit: Attempt) -> Misfit:
    """By further instruments: powers of each variable, and earlier residuals."""
    r, rows, step = fit.equation_residuals, fit.rows, regression.step
    sample = rows.past[:, rows.sample(1024)]
    u = (rows.past - sample.mean(axis=1, keepdims=True)) / (sample.std(axis=1)[:, None] + 1e-300)
    # Under a slow force, the fitted drift has long been pulling against it.
    starts, pulls = track_starts(regression.t), _pulls(regression, fit)
    lasting = -tracks.recent_means(pulls, starts, LONG / (fit.coarseness + 1e-9))
    further = np.vstack([rows.valid, u, u * u, u * u * u, *_earlier(fit), lasting])
    further[:, ~rows.valid] = 0
    powers = 1 + 3 * len(u)  # the number of those before the earlier residuals
    parts, whole, left = _beyond_the_fit(regression, fit, further)

    new = np.flatnonzero(np.diag(left)[:powers] > NOVEL * np.diag(whole)[:powers])
    unit = np.outer(np.sqrt(np.diag(left)[new] * rows.size * step), fit.residuals.drift_size)
    shape = Departure.of(parts[:, new] * ~fit.smooth, unit)

    # A missing power would leave a memory too, so what the powers explain is taken out.
    loads = left[powers:, new] @ np.linalg.pinv(left[np.ix_(new, new)], 1e-8, hermitian=True)
    echoes = (parts[:, powers:] - loads @ parts[:, new]).reshape(len(parts), -1, len(r), len(r))
    own_echoes = np.einsum("bwdd->bwd", echoes)  # of each equation's own earlier residuals
    unit = np.sqrt(np.diag(whole)[powers:].reshape(-1, len(r)) / step * np.einsum("dn,dn->d", r, r))
    memory = Departure.of(own_echoes[:, :-1] * ~fit.smooth, unit[:-1])
    unit = np.sqrt(np.diag(left)[-len(r) :].clip(0) * rows.size * step) * fit.residuals.drift_size
    sought = ~fit.smooth & (len(starts) > 1 or regression.recorded != "iterates")
    p, size = Departure.of(own_echoes[:, -1] * sought, unit)
    driver = Departure(np.where(size > 0, p / 2, 1), size)  # It can have one sign only.

    apart = {}
    if len(starts) > 1:
        r, size = r * ~fit.smooth[:, None], fit.residuals.drift_size
        fixed = rows.valid, starts, 4 * _apart(fit)
        apart["noise"] = tracks.scatter(r * r, np.sum(r * r, axis=1) / rows.size, *fixed)
        apart["rate"] = tracks.scatter(r * np.nan_to_num(pulls), size**2 * step, *fixed)
    return Misfit(memory, shape, driver, apart)


def _pulls(regression: Regression, fit: Attempt) -> Samples:
    """The drift shortly before each row, less its mean; or NaN."""
    drifts = fit.residuals.drifts[regression.last]
    if regression.recorded == "iterates":
        drifts = drifts - fit.rows.states[regression.last]
    drifts = ahead(np.where(fit.rows.valid, drifts, np.nan), -_apart(fit))
    known = np.isfinite(drifts[0])
    return drifts - np.nansum(drifts, axis=1, keepdims=True) / max(np.count_nonzero(known), 1)


def _apart(fit: Attempt) -> int:
    """The rows between two residuals that should share no noise."""
    return fit.rows.rule.last - fit.rows.rule.first + fit.scheme.lag


def _earlier(fit: Attempt) -> list[Samples]:
    """Sums of the 1, 4, 16, ... latest residuals that should share no noise with a row's own."""
    sums, width = [ahead(fit.equation_residuals, -_apart(fit))], 1
    while width <= min(0.5 / (fit.coarseness + 0.01), fit.rows.size / 800):
        pairs = sums[-1] + ahead(sums[-1], -width)
        sums.append(pairs + ahead(pairs, -2 * width))
        width *= 4
    return sums


def _beyond_the_fit(
    regression: Regression, fit: Attempt, further: Float[np.ndarray, "further samples"]
) -> tuple[Windowed, Float[np.ndarray, "further further"], Float[np.ndarray, "further further"]]:
    """The moments of `further` instruments; and their Gram matrix, whole and beyond the fit's own.

    The fit has already set to zero as much of each moment as lies along its own instruments.
    """
    rows, kernels, moments = fit.rows, regression.kernels, fit.own.moments
    span, weighted = moments.span(kernels.dtype), further * rows.duration
    along = span.T @ kernels.sums(rows.times, rows.past, weighted)
    loads = span @ along
    if fit.scheme.lag > 1 or fit.coarseness > COARSE:  # The instruments differ from the terms.
        mean = np.where(rows.valid, rows.rule.integral(rows.states), np.nan)
        terms = kernels.sums(rows.times, mean / rows.duration.clip(1e-300), weighted)
        loads = moments.solve(span).inverse.T @ terms
    parts = _independent(triangles(further, fit.equation_residuals), fit)
    parts -= loads.T @ _independent(fit.scores, fit)
    whole = weighted @ further.T
    return parts, whole, whole - along.T @ along


def changes(regression: Regression, fit: Attempt) -> Changes:
    """By polynomials in time as further instruments, of the residuals and of their squares."""
    rows, r, before = fit.rows, fit.equation_residuals, regression.before
    weights = _independent(triangles(rows.valid[None] * 1.0), fit)
    # A later piece is also compared with those before it, by the constant mode.
    modes = slow_modes(weights[:, 0], DEGREE)[1 if before is None else 0 :].T

    span = fit.own.moments.span(regression.kernels.dtype)
    scores = np.tensordot(_independent(fit.scores, fit), span, (1, 0)) * ~fit.smooth[:, None]
    unit = np.sqrt(rows.size * regression.step) * fit.residuals.drift_size[:, None]
    drift = Departure.of(modes[..., None, None] * scores[:, None], unit)

    squares = _independent(triangles(r * r), fit)
    total = squares.sum(axis=0)
    squares = (squares - weights / rows.size * total) * ~fit.smooth
    noise = Departure.of(modes[..., None] * squares[:, None], total)
    if before is not None:
        noise = Departure(*map(np.append, noise, _step_in_diffusion(fit.own, before)))
    return Changes(drift, noise)


def _step_in_diffusion(own: Sums, before: Sums) -> Departure:
    now, then = (np.diag(sums.noise[0]) / sums.rows for sums in (own, before))
    variance = sum(np.diag(sums.noise_variance[0]) / sums.rows**2 for sums in (own, before))
    z = (now - then) / np.sqrt(variance + 1e-300)
    return Departure(2 * len(z) * ndtr(-np.abs(z)), (now - then) / (now + then + 1e-300))


def _independent(parts: Windowed, fit: Attempt) -> Windowed:
    """Under windows that outlast the noise's memory, and any smoothing of the instruments."""
    return coarsened(parts, min(256, len(parts) * HOP / (8 * (fit.scheme.lag + 1))))


def status(
    slow: Changes,
    left: Misfit | None,
    level: float,
    *,
    constant_noise: bool,
    suggest_order: bool,
    suggest_auto: bool,
) -> Status:
    """The likeliest cause of a failed check, from what `changes` and, if it ran, `misfit` found."""
    what, change = "drift", slow.drift.worst(level, DRIFT)
    if not change and constant_noise:
        what, change = "noise", slow.noise.worst(level, NOISE)
    driver = left.driver.worst(level, DRIFT) if left else 0
    if left and left.apart and not left.memory.worst(level, UNSTEADY_MEMORY):
        wide = 5 * level  # Chance is measured by the same tracks, which makes the tests cautious.
        for name, size, remedy in [
            ("centre", driver, "Subtract each one's mean, if they are long"),
            ("noise", left.apart["noise"].worst(wide, NOISE) * constant_noise, "Try diffusion="),
            ("rate", left.apart["rate"].worst(wide, DRIFT), "Try more terms"),
        ]:
            if size:
                return Status.named(
                    "tracks differ",
                    f"each track seems to have its own {name}, so the error bars are too small. "
                    f"{remedy}, or use ji.fit with per_run=",
                )
    if left and (size := left.memory.worst(level, UNSTEADY_MEMORY if change or driver else MEMORY)):
        order = "order=2, " if suggest_order else ""
        auto = ', or allow for measurement noise with method="auto"' if suggest_auto else ""
        return Status.named(
            "correlated residuals",
            f"the residuals keep a correlation of {size:.2g} with earlier ones, so the model lacks "
            f"a variable or a term. Try {order}more terms, or ji.fit with a hidden variable{auto}",
        )
    if driver > abs(change):
        return Status.named(
            "correlated residuals",
            f"a slow hidden driver makes up {driver:.0%} of the drift, so the model lacks a "
            "variable and its rates are too slow. Use ji.fit with a hidden variable",
        )
    if change:
        return Status.named(
            "not stationary",
            f"the {what} changes by {abs(change):.0%} along the recording. Fit its parts one by "
            "one, or use ji.infer_windows",
        )
    if left and (size := left.shape.worst(level, DRIFT)):
        return Status.named(
            "missing term",
            f"a power of a variable would change the drift by {abs(size):.0%}. Try more terms",
        )
    return OK
