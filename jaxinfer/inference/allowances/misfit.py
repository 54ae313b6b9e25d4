"""The checks behind a posterior's status: further moments, which the fit did not set to zero.

A true model's residuals are uncorrelated with anything known before them. That includes earlier
residuals, functions of the state that the basis lacks, and the time.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.special import ndtr

from jaxinfer.data.timeseries import ahead
from jaxinfer.inference.diagnostics.residuals import Departure
from jaxinfer.inference.estimator.noise import COARSE
from jaxinfer.inference.estimator.sums import solver
from jaxinfer.numerics.covariance import spanned
from jaxinfer.numerics.series import HOP, coarsened, slow_modes, triangles
from jaxinfer.status import OK, Status

if TYPE_CHECKING:
    from jaxinfer.inference.estimator.regression import Attempt, Regression

LEVEL = 1e-3  # the chance that one check fails a true model


class Misfit(NamedTuple):
    """What a fit has left in its residuals."""

    memory: Departure  # their correlation with earlier ones, beyond what `shape` explains
    shape: Departure  # the drift that powers of each variable would add, as a share of the fitted


def misfit(regression: "Regression", fit: "Attempt") -> Misfit:
    """Further instruments: powers, and sums of 1, 4, 16, ... residuals before a row's own."""
    r, rows, step = fit.residuals.own[-regression.equations :], fit.rows, regression.step
    earlier = [ahead(r, rows.rule.first - rows.rule.last - fit.scheme.lag)]
    while (width := 4 ** (len(earlier) - 1)) <= min(0.5 / (fit.coarseness + 0.01), rows.size / 800):
        pairs = earlier[-1] + ahead(earlier[-1], -width)
        earlier.append(pairs + ahead(pairs, -2 * width))
    sample = rows.past[:, rows.sample(1024)]
    u = (rows.past - sample.mean(axis=1, keepdims=True)) / (sample.std(axis=1)[:, None] + 1e-300)
    extra, count = np.vstack([rows.valid, u, u * u, u * u * u, *earlier]), 1 + 3 * len(u)
    extra[:, ~rows.valid] = 0

    # The fit has already set to zero as much of each moment as lies along its own instruments.
    span = spanned(fit.own.gram, regression.kernels.dtype)[0]
    weighted = extra * rows.duration
    along = span.T @ regression.kernels.sums(rows.times, rows.past, weighted)
    parts = _independent(triangles(extra, r), fit)
    loads = span @ along
    if fit.scheme.lag > 1 or fit.coarseness > COARSE:  # the instruments are not the terms
        mean = np.where(rows.valid, rows.rule.integral(rows.states), np.nan)
        terms = regression.kernels.sums(rows.times, mean / rows.duration.clip(1e-300), weighted)
        loads = solver(fit.own.gram, fit.own.cross, regression.kernels.dtype).T @ terms
    parts -= loads.T @ _independent(fit.scores, fit)
    whole = weighted @ extra.T
    left = whole - along.T @ along
    new = np.flatnonzero(np.diag(left)[:count] > 1e-4 * np.diag(whole)[:count])
    unit = np.outer(np.sqrt(np.diag(left)[new] * rows.size * step), fit.residuals.drift)
    shape = Departure.of(parts[:, new] * ~fit.smooth, unit)

    loads = left[count:, new] @ np.linalg.pinv(left[np.ix_(new, new)], 1e-8, hermitian=True)
    echoes = (parts[:, count:] - loads @ parts[:, new]).reshape(len(parts), -1, len(r), len(r))
    unit = np.sqrt(np.diag(whole)[count:].reshape(-1, len(r)) / step * np.einsum("dn,dn->d", r, r))
    return Misfit(Departure.of(np.einsum("bwdd->bwd", echoes) * ~fit.smooth, unit), shape)


def change(regression: "Regression", fit: "Attempt") -> tuple[Departure, Departure]:
    """Slow changes of the drift, as a share of it, and of the noise's variance."""
    rows, r = fit.rows, fit.residuals.own[-regression.equations :]
    weights = triangles(rows.valid[None] * 1.0)
    squares = triangles(r * r)
    weights, squares, scores = (_independent(a, fit) for a in (weights, squares, fit.scores))
    scores = np.tensordot(scores, spanned(fit.own.gram, regression.kernels.dtype)[0], (1, 0))
    # A later piece is also compared with those before it, by its mean.
    modes = slow_modes(weights[:, 0], 3)[regression.before is None :].T
    unit = np.sqrt(rows.size * regression.step) * fit.residuals.drift[:, None]
    drift = Departure.of(modes[..., None, None] * (scores * ~fit.smooth[:, None])[:, None], unit)
    total = squares.sum(axis=0)
    squares = (squares - weights / rows.size * total) * ~fit.smooth
    noise = Departure.of(modes[..., None] * squares[:, None], total)
    if (before := regression.before) is None:
        return drift, noise
    values, variances = (
        np.array([np.diag(getattr(sums, name)[0]) / sums.rows**power for sums in (fit.own, before)])
        for name, power in [("noise", 1), ("noise_variance", 2)]
    )
    z = (values[0] - values[1]) / np.sqrt(variances.sum(axis=0) + 1e-300)
    step = 2 * len(z) * ndtr(-np.abs(z)), (values[0] - values[1]) / (values.sum(axis=0) + 1e-300)
    return drift, Departure(*map(np.append, noise, step))


def status(
    drift: Departure,
    noise: Departure,
    left: Misfit | None,
    level: float,
    even: bool,
    lag: int,
    first_order: bool,
) -> Status:
    """The likeliest cause of a failed check, from what `change` and, if it ran, `misfit` found.

    `even` says that the model's noise has one size.
    """
    for what, size in [("drift", drift.worst(level, 0.1)), ("noise", noise.worst(level, 0.2))]:
        if size and (even or what == "drift"):
            unsteady = Status.named(
                "not stationary",
                f"the {what} changes by {abs(size):.0%} along the recording. Fit its parts one by "
                "one, or use ji.infer_windows",
            )
            break
    else:
        unsteady = OK
    # A change of the drift leaves a weak memory too, and a wrong model misfits some times more.
    if left and (size := left.memory.worst(level, 0.01 if unsteady == "ok" else 0.3)):
        return Status.named(
            "correlated residuals",
            f"the residuals keep a correlation of {size:.2g} with earlier ones, so the model lacks "
            f"a variable or a term. Try {'order=2, ' * first_order}more terms, or ji.fit with a "
            "hidden variable" + ', or allow for measurement noise with method="auto"' * (not lag),
        )
    if left and unsteady == "ok" and (size := left.shape.worst(level, 0.1)):
        return Status.named(
            "missing term",
            f"a power of a variable would change the drift by {abs(size):.0%}. Try more terms",
        )
    return unsteady


def _independent(parts: np.ndarray, fit: "Attempt") -> np.ndarray:
    """Under windows that outlast the noise's memory, and any smoothing of the instruments."""
    return coarsened(parts, min(256, len(parts) * HOP / (8 * (fit.scheme.lag + 1))))
