"""One fit of one piece of a recording, under a given scheme: see `Regression.attempt`.

Flows and maps differ in how they make rows, and in how they measure the noise.
"""

import copy
from abc import ABC, abstractmethod
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxinfer.data.timeseries import Recorded, Samples, Stretch, Times, equation_count
from jaxinfer.inference.bases.inputs import has_abrupt_input
from jaxinfer.inference.estimator import stencils
from jaxinfer.inference.estimator.core import Moments, Solution
from jaxinfer.inference.estimator.instruments import Forecast
from jaxinfer.inference.estimator.kernels import Excess, Kernels
from jaxinfer.inference.estimator.noise import Noise
from jaxinfer.inference.estimator.shapes import (
    Coefficients,
    Covariance,
    Intervals,
    Jacobians,
    PerEquation,
    Scatter,
    Scores,
    States,
    Valid,
)
from jaxinfer.inference.estimator.stencils import Rule
from jaxinfer.inference.estimator.sums import Sums
from jaxinfer.numerics.series import score_covariance

SWAMPED = 0.15  # a slope of terms on their instruments, which is 1 without noise


class Scheme(NamedTuple):
    """How far a fit allows for coarse sampling and for measurement noise."""

    accuracy: int  # the order of the quadrature
    lag: int  # samples between an instrument and the first that its row reads
    width: float = 0.0  # the number of samples over which instruments are smoothed
    noise: Noise | None = None  # what the basis is corrected for


PLAINEST = Scheme(accuracy=2, lag=0)


class Rows(NamedTuple):
    """What a scheme makes of the samples, before any fit."""

    scheme: Scheme
    rule: Rule
    states: States
    change: Samples
    valid: Valid
    times: Times  # when the instruments are taken
    forecast: Forecast
    excess: Excess

    @property
    def past(self) -> States:
        """Where the instruments are taken; NaN where not valid."""
        return self.forecast.states

    @property
    def size(self) -> int:
        return int(np.count_nonzero(self.valid))

    @property
    def duration(self) -> Intervals:
        return np.nan_to_num(self.rule.duration)

    def sample(self, count: int) -> Int[np.ndarray, "count"]:
        """So many valid rows, evenly spread."""
        return np.flatnonzero(self.valid)[np.linspace(0, self.size - 1, count, dtype=int)]


class Residuals(NamedTuple):
    """Of given coefficients, with what they show. Series are 0 in rows that are not valid."""

    own: Samples  # of each recorded variable; those of the equations come last
    drifts: Samples  # the drift at each sample
    drift_size: PerEquation  # its standard deviation
    missed: Samples  # each equation's error of quadrature
    missed_square: PerEquation  # the mean square of that error's first term
    jacobians: Jacobians
    coarseness: float  # the sampling interval × the drift's fastest rate


class Trial(NamedTuple):
    """A piece's solution and residuals, before their errors are known."""

    rows: Rows
    moments: Moments  # the piece's own
    solution: Solution  # with the pieces before
    tamed: Solution  # without the terms that noise swamps; the residuals are its
    residuals: Residuals
    scores: Scores
    truncation: Coefficients  # Σ z missedᵀ
    unbiased: float  # rows over degrees of freedom, which makes up for what the fit absorbs


class Errors(NamedTuple):
    """What a piece's residuals say about its errors."""

    smooth: Bool[np.ndarray, "equations"]  # whose residuals are a slight, smooth error, not noise
    scatter: Scatter
    truncation: Coefficients
    measured: Noise  # with its sampling errors alone, for the choice of the next scheme
    reported: Noise  # with every error


class Attempt(NamedTuple):
    """`total` and the last three include the pieces before; the rest is the piece's own."""

    rows: Rows
    residuals: Residuals
    smooth: Bool[np.ndarray, "equations"]
    scores: Scores
    noise: Noise
    own: Sums
    total: Sums
    coefficients: Coefficients
    variance: Coefficients
    bias: Coefficients

    @property
    def scheme(self) -> Scheme:
        return self.rows.scheme

    @property
    def coarseness(self) -> float:
        return self.residuals.coarseness

    @property
    def equation_residuals(self) -> Samples:
        return self.residuals.own[-len(self.smooth) :]


class Regression(ABC):
    """That of one piece, on top of the sums of all `before` it."""

    def __init__(
        self, kernels: Kernels, data: Stretch, recorded: Recorded, before: Sums | None
    ) -> None:
        self.kernels, self.before, self.recorded = kernels, before, recorded
        self.t, self.x = data
        self.h = stencils.intervals(*data)
        self.step = float(np.nanmean(self.h))
        self.positions = recorded == "positions"
        self.abrupt = has_abrupt_input(kernels.drift)
        self.equations = equation_count(len(self.x), recorded)
        self.last = slice(-self.equations, None)  # the variables that have an equation

    def attempt(self, scheme: Scheme) -> Attempt | None:
        """The fit under this scheme, or None if that leaves no rows."""
        if (trial := self._trial(scheme)) is None:
            return None
        rows, errors, count = trial.rows, self._errors(trial), trial.rows.size
        own = Sums(
            rows=count,
            gram=trial.moments.gram,
            cross=trial.moments.cross,
            # This equals the moments' target, but a sum of residuals has less rounding.
            target=trial.moments.cross @ trial.tamed.coefficients + trial.scores.sum(axis=0),
            scatter=errors.scatter,
            truncation=errors.truncation,
            noise=count * errors.reported.value,
            noise_variance=count**2 * errors.reported.variance,
            coarseness=count * trial.residuals.coarseness,
            strength=count * rows.forecast.strength,
        )
        total, inverse = own.plus(self.before), trial.solution.inverse
        coefficients = inverse @ total.target
        rounding = np.finfo(self.kernels.dtype).eps ** 1.5 * coefficients**2 + 1e-300
        return Attempt(
            rows=rows,
            residuals=trial.residuals,
            smooth=errors.smooth,
            scores=trial.scores,
            noise=errors.measured,
            own=own,
            total=total,
            coefficients=coefficients,
            variance=trial.solution.variances(total.scatter) + rounding,
            bias=inverse @ total.truncation,
        )

    def _trial(self, scheme: Scheme) -> Trial | None:
        rows = self.rows(scheme)
        if not rows.size:
            return None
        own = self._moments(rows)
        total = own.plus(self.before.moments if self.before else None)
        span = total.span(self.kernels.dtype)
        solution = total.solve(span)
        # Where noise swamps a term, its wild coefficient would swell the residuals.
        tamed = total.solve(span, SWAMPED) if scheme.width else solution
        residuals = self.residuals(rows, tamed.coefficients)
        series = residuals.own[self.last], residuals.missed
        scores, truncation = self.kernels.scores(rows.times, rows.past, *series)
        count = rows.size + (self.before.rows if self.before else 0)
        unbiased = count / max(count - len(own.gram), 1)
        return Trial(rows, own, solution, tamed, residuals, scores, truncation, unbiased)

    def _moments(self, rows: Rows) -> Moments:
        kernels, change = self.kernels, rows.change[self.last]
        if kernels.drift.known is not None:
            no_terms = np.zeros((len(kernels.mixing), self.equations))
            change = change - self._integrated(rows, no_terms)[1][self.last]
            if not np.isfinite(change[:, rows.valid]).all():
                raise ValueError("the known part of the drift is NaN or infinite on the data")
        parts = [
            kernels.moments(rows.times, rows.past, times, rows.states, rule, rows.excess, change)
            for times, rule in stencils.sides(rows.rule.integral, self.t, self.h, self.abrupt)
        ]
        # The sides share out the integrals, but each has the whole change.
        return Moments(sum(p.gram for p in parts), sum(p.cross for p in parts), parts[0].target)

    def _integrated(self, rows: Rows, c: Coefficients) -> tuple[Samples, Samples]:
        """The drift of each recorded variable, and its integral over each row."""
        total = None
        for times, integral in stencils.sides(rows.rule.integral, self.t, self.h, self.abrupt):
            drifts = self.kernels.drifts(c, times, rows.states, rows.excess)[-len(self.x) :]
            total = integral(drifts) if total is None else total + integral(drifts)
        return drifts, total

    def _scatter(self, trial: Trial, diffusion: Covariance) -> Scatter:
        """The covariance of Σ z rᵀ, as the scores show it and at least as `diffusion` gives it."""
        gram, span = trial.moments.gram, trial.moments.span(self.kernels.dtype)
        return score_covariance(trial.scores, gram, span, trial.residuals.own[self.last], diffusion)

    def without(self, part: Samples) -> Self:
        """That of the same samples, with `part` taken from them."""
        changed = copy.copy(self)
        changed.x = self.x - part
        return changed

    @abstractmethod
    def rows(self, scheme: Scheme) -> Rows: ...

    @abstractmethod
    def residuals(self, rows: Rows, c: Coefficients) -> Residuals: ...

    @abstractmethod
    def _errors(self, trial: Trial) -> Errors: ...

    @abstractmethod
    def whole_states(self) -> States:
        """The state at each sample, or NaN."""

    @abstractmethod
    def squares(self, fit: Attempt) -> Float[np.ndarray, "entries samples"]:
        """Series whose means are ∫D dt, for D's upper triangle. They are NaN where not known."""

    @abstractmethod
    def jitter(
        self, rows: Rows, c: Coefficients, noise: Covariance
    ) -> Float[np.ndarray, "equations equations samples"]:
        """The covariance that this measurement noise adds to each residual."""
