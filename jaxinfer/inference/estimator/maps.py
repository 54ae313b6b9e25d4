"""The regression for a map: the next sample is the weighted sum of terms, plus noise.

Measurement noise enters a residual through the next sample, and through the map's slopes by the
samples before it. So the instruments are the terms at a forecast from still earlier samples, and
the noise shows in the products of neighbouring residuals.
"""

from functools import cached_property

import numpy as np
from jaxtyping import Float

from jaxinfer.data.timeseries import Stretch, ahead, gap, join
from jaxinfer.inference.estimator.instruments import Forecast
from jaxinfer.inference.estimator.kernels import Excess, Kernels
from jaxinfer.inference.estimator.noise import Noise
from jaxinfer.inference.estimator.regression import (
    PLAINEST,
    Attempt,
    Errors,
    Regression,
    Residuals,
    Rows,
    Scheme,
    Trial,
)
from jaxinfer.inference.estimator.shapes import Coefficients, Covariance, States
from jaxinfer.inference.estimator.stencils import Rule, Stencil
from jaxinfer.inference.estimator.sums import Sums
from jaxinfer.numerics.means import TRIANGLE
from jaxinfer.numerics.series import coarsened, triangles

GROUPS = 24  # of rows, whose scatter gives the errors of D and Λ
PROBED = 4096  # rows that show how D and Λ follow the coefficients
UNEVEN = 0.1  # the scatter that the intervals may have; calendar months have less

Levels = Float[np.ndarray, "2 variables variables"]  # D and Λ
Shares = Float[np.ndarray, "groups 2 variables variables"]  # how each group of rows moves them


class MapRegression(Regression):
    """Time is counted in steps, but for the terms that read it."""

    def __init__(self, kernels: Kernels, data: Stretch, before: Sums | None = None) -> None:
        super().__init__(kernels, data, "iterates", before)
        if self.h.size > 1 and np.nanstd(self.h) > UNEVEN * self.step:
            raise ValueError("a map needs evenly spaced samples: mark a missing one with NaN")
        self.h, self.step, self.abrupt = np.ones(1), 1.0, False
        self.order = kernels.drift.order
        present, following = (Stencil(0, weights) for weights in np.eye(2)[..., None])
        self.rule = Rule(change=following, integral=present, slope=None, memory=self.order - 1)

    @cached_property
    def least_squares(self) -> Attempt | None:
        return self.attempt(PLAINEST)

    def rows(self, scheme: Scheme) -> Rows:
        states, change = self.whole_states(), self.rule.change(self.x)
        past = self._forecast(states) if scheme.lag else states.copy()
        valid = np.isfinite(self.rule.integral(states)[-1] + change[0] + past.sum(axis=0))
        past[:, ~valid] = np.nan
        if scheme.noise is None:
            excess = Excess.none(len(states))
        else:
            excess = self._excess(scheme.noise.measurement)
        return Rows(scheme, self.rule, states, change, valid, self.t, Forecast(past), excess)

    def _forecast(self, states: States) -> States:
        """Each state as the least-squares map predicts it, from one that shares no sample."""
        if (fit := self.least_squares) is None:
            return states.copy()
        limits = np.nanmin(states, axis=1)[:, None], np.nanmax(states, axis=1)[:, None]
        for _ in range(self.order):
            moved = self.kernels.drifts(fit.coefficients, self.t, states, fit.rows.excess)
            states = ahead(np.where(np.isnan(states.sum(axis=0)), np.nan, moved.clip(*limits)), -1)
        return states

    def _excess(self, measurement: Covariance) -> Excess:
        return Excess.of(np.kron(np.eye(self.order), measurement))

    def residuals(self, rows: Rows, c: Coefficients) -> Residuals:
        images, predicted = self._integrated(rows, c)
        r = np.where(rows.valid, rows.change - predicted, 0)
        # The drift of a map near the identity is its step.
        used, states = images[:, rows.valid], rows.states[self.last, rows.valid]
        size = np.minimum(used.std(axis=1), (used - states).std(axis=1))
        # There is no quadrature to miss anything, and one step is the map's own time scale.
        return Residuals(r, images, size, 0 * r, 0 * size, jacobians=np.zeros(0), coarseness=1.0)

    def rough_noise(self, scheme: Scheme) -> Noise | None:
        """The noise that `attempt` would find, with only a part of its errors and of the cost."""
        if (trial := self._trial(scheme)) is None:
            return None
        return self._noise(trial, *self._levels(trial.rows, trial.tamed.coefficients))

    def _errors(self, trial: Trial) -> Errors:
        rows, c, r = trial.rows, trial.tamed.coefficients, trial.residuals.own
        levels, shares = self._levels(rows, c)
        if rows.scheme.lag:  # A group of rows also moves the noise through the coefficients.
            shifts = trial.solution.inverse @ coarsened(trial.scores, GROUPS)
            shares = shares + self._responses(rows, c, shifts)
        found, truncation = self._noise(trial, levels, shares), trial.truncation
        if rows.scheme.noise is not None:  # The terms are corrected for a noise that is not exact.
            more = self._excess(rows.scheme.noise.measurement + found.variance[1] ** 0.5)
            moved = self.residuals(rows._replace(excess=more), c).own - r
            truncation = self.kernels.scores(self.t, rows.past, r, moved)[1]
        sizes = np.sum(rows.change[:, rows.valid] ** 2, axis=1)
        exact = np.sum(r**2, axis=1) < np.finfo(self.kernels.dtype).eps ** 1.3 * sizes
        scatter = trial.unbiased * self._scatter(trial, r @ r.T / rows.size)
        return Errors(exact, scatter, truncation, found, found)

    def _levels(self, rows: Rows, c: Coefficients) -> tuple[Levels, Shares]:
        """D, and a diagonal Λ if the scheme has a lag."""
        r, size = self.residuals(rows, c).own, self.equations
        # `passed[..., m]` is what a unit of noise in variable m adds to the residuals' covariance.
        noise, pulls, passed = np.zeros(size), np.zeros_like(r), np.zeros((size,) * 3)
        if rows.scheme.lag:
            gains, scale = self._gains(rows, c), np.sqrt(np.sum(r**2, axis=1)) + 1e-150
            passed = np.einsum("aimn,ajmn->ijm", gains, gains, optimize=True) / rows.size
            white, gains = r / scale[:, None], gains / scale[:, None, None] * scale[:, None]
            # Rows `order` apart share one sample, whose noise the later row's slopes carry. So Λ
            # is the slope of the two residuals' product on those slopes.
            slopes, later = ahead(gains[0], self.order), ahead(white, self.order)
            products = np.einsum("imn,in->mn", slopes, later) * white
            weights = np.sum(slopes**2, axis=0) * rows.valid
            total = weights.sum(axis=1) + 1e-300
            noise = products.sum(axis=1) / total
            pulls = (products - noise[:, None] * weights) * (scale**2 / total)[:, None]
            noise = noise * scale**2
        squares = r @ r.T / rows.size
        of_noise = coarsened(triangles(pulls), GROUPS)
        of_squares = triangles(r, r) - triangles(rows.valid[None] * 1.0)[..., None] * squares
        of_diffusion = coarsened(of_squares, GROUPS) / rows.size
        of_diffusion -= np.einsum("ijm,gm->gij", passed, of_noise)
        levels = np.array([squares - passed @ noise, np.diag(noise)])
        return levels, np.stack([of_diffusion, of_noise[:, None] * np.eye(size)], axis=1)

    def _noise(self, trial: Trial, levels: Levels, shares: Shares) -> Noise:
        """The `levels` with their variances, widened as Student's would be for so few groups."""
        freedom = max(TRIANGLE * len(shares) - 1, 0.5)
        variance = (1 + 3.6 / freedom) * np.sum(shares**2, axis=0) / TRIANGLE
        squares = np.sum(trial.residuals.own**2, axis=1)
        variance[0] = np.maximum(variance[0], np.outer(squares, squares) / trial.rows.size**3)
        return Noise(levels, variance).scaled(trial.unbiased)

    def _responses(
        self, rows: Rows, c: Coefficients, shifts: Float[np.ndarray, "groups terms equations"]
    ) -> Shares:
        """How D and Λ follow each shift of the coefficients, as the first rows show it."""
        used = np.flatnonzero(rows.valid)[:PROBED]
        data = Stretch(self.t, self.x).cut(used[0] - self.order + 1, used[-1] + self.order + 1)
        few = MapRegression(self.kernels, join([data, gap(self.equations)]))
        # Nothing is fitted to these rows, so they can do without the forecast that a lag brings.
        rows = few.rows(rows.scheme._replace(lag=0))._replace(scheme=rows.scheme)
        levels = np.array([few._levels(rows, c + shift)[0] for shift in [0, *shifts]])
        return levels[1:] - levels[0]

    def _gains(self, rows: Rows, c: Coefficients) -> Float[np.ndarray, "read equations _ samples"]:
        """How the noise of each sample that a row reads, in each variable, enters its residual."""
        size = self.equations
        chunks = self.kernels.chunks(self.t, rows.states, rows=max(2**13 // size**2, 64))
        slopes = np.concatenate([self.kernels.jacobians(c, *one)[:, -size:] for one in chunks])
        slopes = slopes[..., -self.order * size :]
        slopes = slopes[: self.t.size].reshape(-1, size, self.order, size).transpose(2, 1, 3, 0)
        own = np.broadcast_to(np.eye(size)[None, ..., None], slopes[:1].shape)
        return np.concatenate([-slopes, own]) * rows.valid

    def whole_states(self) -> States:
        return self.kernels.drift.memory.states(Stretch(self.t, self.x))

    def squares(self, fit: Attempt) -> Float[np.ndarray, "entries samples"]:
        r, (i, j) = fit.residuals.own, np.triu_indices(self.equations)
        own = r[i] * r[j]
        if fit.scheme.lag:
            own -= self.jitter(fit.rows, fit.coefficients, fit.noise.measurement)[i, j]
        return np.where(fit.rows.valid, own, np.nan)

    def jitter(
        self, rows: Rows, c: Coefficients, noise: Covariance
    ) -> Float[np.ndarray, "equations equations samples"]:
        gains = self._gains(rows, c)
        return np.einsum("aimn,ajmn,m->ijn", gains, gains, np.diag(noise), optimize=True)
