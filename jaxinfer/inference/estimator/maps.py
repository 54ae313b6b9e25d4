"""The moment estimator for a map: the next sample is the weighted sum of terms, plus noise.

Measurement noise enters a residual through the next sample, and through the map's slopes by the
samples before it. So the instruments are the terms at a forecast from still earlier samples, and
the noise shows in the products of neighbouring residuals.
"""

from functools import cached_property
from typing import Any

import numpy as np

from jaxinfer.data.timeseries import Stretch, ahead, gap, join
from jaxinfer.inference.estimator.instruments import Forecast
from jaxinfer.inference.estimator.kernels import Excess, Kernels
from jaxinfer.inference.estimator.noise import Noise
from jaxinfer.inference.estimator.regression import Attempt, Regression, Residuals, Rows, Scheme
from jaxinfer.inference.estimator.stencils import Rule, Stencil
from jaxinfer.inference.estimator.sums import Sums, solver, transformed
from jaxinfer.numerics.covariance import spanned
from jaxinfer.numerics.series import coarsened, score_covariance, triangles

CLEAN = Scheme(2, 0)
OUTLYING = 6  # standard deviations of a residual
_GROUPS = 24  # of rows, whose scatter gives the errors of D and Λ
_PROBED = 4096  # rows
_WEAKEST = 25  # the squared z of the correlation between a forecast and its state
_COST = 4  # the factor in variance that an allowance for unseen measurement noise may cost


def rule(order: int) -> Rule:
    """A row's state is `order` samples in a row, oldest first, and it explains the next."""
    unit = np.eye(order + 1)[..., None]
    return Rule(
        Stencil(0, unit[-1]), Stencil(0, unit[0]), Stencil(0, unit[1, :2]) if order > 1 else None
    )


class MapRegression(Regression):
    """Time is counted in steps, but for the terms that read it."""

    def __init__(self, kernels: Kernels, data: Stretch, before: Sums | None = None) -> None:
        super().__init__(kernels, data, "iterates", before)
        if self.h.size > 1 and np.nanstd(self.h) > 0.1 * self.step:  # months are even enough
            raise ValueError("a map needs evenly spaced samples: mark a missing one with NaN")
        self.h, self.step, self.abrupt, self.order = np.ones(1), 1.0, False, kernels.drift.order
        self.rule = rule(self.order)

    @cached_property
    def clean(self) -> Attempt | None:
        """By least squares."""
        return self.attempt(CLEAN)

    def rows(self, scheme: Scheme) -> Rows:
        states, change = self.rule.states(self.x), self.rule.change(self.x)
        past = states.copy()
        if scheme.lag and self.clean:
            limits = np.nanmin(states, axis=1)[:, None], np.nanmax(states, axis=1)[:, None]
            for _ in range(self.order):
                moved = self.kernels.drifts(
                    self.clean.coefficients, self.t, past, self.clean.rows.excess
                )
                past = ahead(np.where(np.isnan(past.sum(axis=0)), np.nan, moved.clip(*limits)), -1)
        valid = np.isfinite(self.rule.integral(states)[-1] + change[0] + past.sum(axis=0))
        past[:, ~valid] = np.nan
        noise = np.zeros((len(self.x),) * 2) if scheme.noise is None else scheme.noise.value[1]
        excess = Excess.of(np.kron(np.eye(self.order), noise))
        return Rows(scheme, self.rule, states, change, valid, self.t, Forecast(past), excess)

    def residuals(self, rows: Rows, c: np.ndarray) -> Residuals:
        images, r = self._integrated(rows, c)
        r = np.where(rows.valid, rows.change - r, 0)
        images, states = images[:, rows.valid], rows.states[-len(r) :, rows.valid]
        size = np.minimum(images.std(axis=1), (images - states).std(axis=1))
        return Residuals(r, 0 * r, 0 * size, size, np.zeros(0), 1.0)

    def attempt(self, scheme: Scheme, errors: bool = True) -> Attempt | None:
        """Without `errors`, those of the noise leave out what the coefficients' errors add."""
        kernels, rows = self.kernels, self.rows(scheme)
        if not (count := rows.size):
            return None
        gram, cross, target = self._products(rows)
        old = self.before[:5] if self.before else (0, 0, 0, 0, 0)
        inverse = solver(gram + old[1], cross + old[2], kernels.dtype)
        found = self.residuals(rows, c := inverse @ (target + old[3]))
        r, spare = found.own, (count + old[0]) / max(count + old[0] - len(gram), 1)
        scores = kernels.scores(self.t, rows.past, r)[0]
        span = spanned(gram, kernels.dtype)[0]
        spread = spare * score_covariance(scores, gram, span, r, r @ r.T / count)

        # A group of rows moves the noise by itself, and through the coefficients.
        value, parts = self._noise(rows, c)
        shifts = inverse @ coarsened(scores, _GROUPS)
        if scheme.lag and errors:
            parts = parts + self._responses(rows, c, shifts)
        freedom = max(len(parts) / 1.5 - 1, 0.5)
        variance = 1.5 * (1 + 3.6 / freedom) * np.sum(parts**2, axis=0)
        variance[0] = np.maximum(variance[0], np.outer(*[np.diag(r @ r.T)] * 2) / count**3)
        level, doubt = Noise(spare * value, spare**2 * variance), 0 * target
        if scheme.noise is not None:  # The terms are corrected for a noise that is not exact.
            more = rows._replace(
                excess=Excess.of(
                    np.kron(np.eye(self.order), scheme.noise.value[1] + level.variance[1] ** 0.5)
                )
            )
            doubt = kernels.scores(self.t, rows.past, r, self.residuals(more, c).own - r)[1]
        own = Sums(
            *(count, gram, cross, cross @ c + scores.sum(axis=0), spread, doubt),
            *(count * level.value, count**2 * level.variance, 0.0, count),
        )
        total = own.plus(self.before)
        variances = np.diag(transformed(inverse, total.scatter)).reshape(c.shape) + 1e-300
        sizes = np.sum(rows.change[:, rows.valid] ** 2, axis=1)
        exact = np.sum(r**2, axis=1) < np.finfo(kernels.dtype).eps ** 1.3 * sizes
        c = inverse @ total.target
        return Attempt(rows, found, exact, scores, level, own, total, c, variances, inverse @ doubt)

    def _responses(self, rows: Rows, c: np.ndarray, shifts: np.ndarray) -> np.ndarray:
        """How D and Λ follow each shift of the coefficients, as the first rows show it."""
        used = np.flatnonzero(rows.valid)[:_PROBED]
        data = Stretch(self.t, self.x).cut(used[0], used[-1] + 2 * self.order)
        few = MapRegression(self.kernels, join([data, gap(self.equations)]))
        rows = few.rows(rows.scheme._replace(lag=0))._replace(scheme=rows.scheme)
        values = np.array([few._noise(rows, c + one)[0] for one in [0, *shifts]])
        return values[1:] - values[0]

    def gains(self, rows: Rows, c: np.ndarray) -> np.ndarray:
        """How each sample's noise enters a residual (samples × equations × variables × rows)."""
        size = self.equations
        chunks = self.kernels.chunks(self.t, rows.states, rows=max(2**13 // size**2, 64))
        slopes = np.concatenate([self.kernels.jacobians(c, *one)[:, -size:] for one in chunks])
        slopes = slopes[: self.t.size].reshape(-1, size, self.order, size).transpose(2, 1, 3, 0)
        own = np.broadcast_to(np.eye(size)[None, ..., None], slopes[:1].shape)
        return np.concatenate([-slopes, own]) * rows.valid

    def jitter(self, rows: Rows, c: np.ndarray, noise: np.ndarray) -> np.ndarray:
        gains = self.gains(rows, c)
        return np.einsum("aimn,ajmn,m->ijn", gains, gains, np.diag(noise), optimize=True)

    def _noise(self, rows: Rows, c: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """D and a diagonal Λ, and how each group of rows moves them."""
        r, size = self.residuals(rows, c).own, self.equations
        noise, pulls, passed = np.zeros(size), np.zeros_like(r), np.zeros((size,) * 3)
        if rows.scheme.lag:
            gains, scale = self.gains(rows, c), np.sqrt(np.sum(r**2, axis=1)) + 1e-150
            passed = np.einsum("aimn,ajmn->ijm", gains, gains, optimize=True) / rows.size
            white, gains = r / scale[:, None], gains / scale[:, None, None] * scale[:, None]
            # Rows `order` apart share one sample. Only the later row's slopes carry its noise.
            later, earlier = (ahead(a, self.order) for a in (gains[0], white))
            weights = np.sum(later**2, axis=0) * rows.valid
            pulls = np.einsum("imn,in->mn", later, earlier) * white
            total = weights.sum(axis=1) + 1e-300
            noise = pulls.sum(axis=1) / total
            pulls = (pulls - noise[:, None] * weights) * (scale**2 / total)[:, None]
            noise = noise * scale**2
        squares, own = r @ r.T / rows.size, coarsened(triangles(pulls), _GROUPS)
        parts = triangles(r, r) - triangles(rows.valid[None] * 1.0)[..., None] * squares
        parts = coarsened(parts, _GROUPS) / rows.size - np.einsum("ijm,gm->gij", passed, own)
        value = np.array([squares - passed @ noise, np.diag(noise)])
        return value, np.stack([parts, own[:, None] * np.eye(size)], axis=1)

    def whole_states(self) -> np.ndarray:
        return self.rule.states(self.x)

    def squares(self, fit: Attempt) -> np.ndarray:
        r, (i, j) = fit.residuals.own, np.triu_indices(self.equations)
        own = r[i] * r[j]
        if fit.scheme.lag:
            own -= self.jitter(fit.rows, fit.coefficients, fit.noise.value[1])[i, j]
        return np.where(fit.rows.valid, own, np.nan)


def fitted(
    kernels: Kernels,
    data: Stretch,
    before: Sums | None,
    scheme: Scheme | None,
    method: str,
    even: bool,
) -> tuple[MapRegression, Attempt | None, int]:
    """The fit under the `scheme` of earlier pieces or the best one, and how many outliers it left.

    `even` says that the noise has one size, so that a large residual marks an outlier.
    """
    regression, count = MapRegression(kernels, data, before), 0
    for _ in range(6 * (even and method == "auto")):
        if not regression.clean or not (far := _outliers(regression.clean)).size:
            break
        if (count := count + far.size) > 0.05 * data.t.size:  # So many are the model's fault.
            regression, count = MapRegression(kernels, data, before), 0
            break
        x = regression.x.copy()
        x[:, far] = np.nan
        regression = MapRegression(kernels, Stretch(data.t, x), before)
    clean = regression.clean
    if not clean or method == "clean" or (scheme and not scheme.lag):
        return regression, clean, count
    lagged, free = scheme or Scheme(2, 1), method == "auto" and scheme is None
    if free and clean.smooth.all():
        return regression, clean, count
    for final in (True,) if scheme else (False, False, True):
        if not (fit := regression.attempt(lagged, final)):
            return regression, clean, count
        lagged = lagged._replace(noise=fit.noise)
    assert fit is not None
    return regression, fit if not free or _worthwhile(fit, clean, kernels.dtype) else clean, count


def _outliers(fit: Attempt) -> np.ndarray:
    """The samples that their rows miss by far."""
    r = np.abs(fit.residuals.own[~fit.smooth])
    usual = np.quantile(r[:, fit.rows.valid], 0.9, axis=1, keepdims=True) / 1.645
    far = np.any(r > OUTLYING * usual, axis=0)
    # A bad sample also spoils the rows that start from it.
    for lag in range(1, fit.rows.rule.last + 1):
        far = far & ~ahead(far, -lag)
    return np.flatnonzero(far) + fit.rows.rule.last


def _worthwhile(lagged: Attempt, clean: Attempt, dtype: Any) -> bool:
    """Whether the forecast can stand for the state, and noise shows or costs little to allow."""
    past, states = (a[:, lagged.rows.valid] for a in (lagged.rows.past, lagged.rows.states))
    past, states = (a - a.mean(axis=1, keepdims=True) for a in (past, states))
    shared, whole = np.sum(past * states, 1) ** 2, np.sum(past**2, 1) * np.sum(states**2, 1)
    if np.any(lagged.rows.size * shared <= min(_WEAKEST, lagged.rows.size / 4) * whole):
        return False
    if spanned(lagged.own.gram, dtype)[0].shape != spanned(clean.own.gram, dtype)[0].shape:
        return False
    z = np.diag(lagged.noise.value[1]) / (np.sqrt(np.diag(lagged.noise.variance[1])) + 1e-300)
    # A negative variance is a memory, which the checks of the plain fit will name.
    return z.min() > -3 and (z.max() > 2 or np.median(lagged.variance / clean.variance) < _COST)
