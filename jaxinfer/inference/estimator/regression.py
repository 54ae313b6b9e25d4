"""The moment estimator: one fit of samples in memory, under a given scheme.

A residual has mean zero given the past, so it is uncorrelated with the basis at any forecast from
samples that share no noise with it. Setting that correlation to zero gives linear equations.
"""

from typing import NamedTuple

import numpy as np

from jaxinfer.data.timeseries import Stretch
from jaxinfer.inference.estimator import noise, stencils
from jaxinfer.inference.estimator.instruments import Forecast, forecast
from jaxinfer.inference.estimator.kernels import Excess, Kernels
from jaxinfer.inference.estimator.noise import Noise
from jaxinfer.inference.estimator.stencils import Rule
from jaxinfer.inference.estimator.sums import Sums, solver, transformed
from jaxinfer.numerics.covariance import spanned
from jaxinfer.numerics.series import score_covariance

SLIGHT = 0.03  # of the drift: an error that shows no fault of the model
SWAMPED = 0.15  # a slope of terms on their instruments, which is 1 without noise
REPEATS = 10  # a smooth error is taken to average out as this many independent samples would


class Scheme(NamedTuple):
    accuracy: int  # the order of the quadrature
    lag: int  # samples between an instrument and the first that its row reads
    width: float = 0.0  # the number of samples over which instruments are smoothed
    noise: Noise | None = None  # what the basis is corrected for


class Rows(NamedTuple):
    """What a scheme makes of the samples, before any fit."""

    scheme: Scheme
    rule: Rule
    states: np.ndarray
    change: np.ndarray
    valid: np.ndarray
    times: np.ndarray  # when the instruments are taken
    forecast: Forecast
    excess: Excess

    @property
    def past(self) -> np.ndarray:
        """Where the instruments are taken; NaN where not valid."""
        return self.forecast.states

    @property
    def size(self) -> int:
        return int(np.count_nonzero(self.valid))

    @property
    def duration(self) -> np.ndarray:
        return np.nan_to_num(self.rule.integral.weights.sum(axis=0))

    def sample(self, count: int) -> np.ndarray:
        return np.flatnonzero(self.valid)[np.linspace(0, self.size - 1, count, dtype=int)]


class Residuals(NamedTuple):
    """Of given coefficients, with what they show. Series are 0 in rows that are not valid."""

    own: np.ndarray
    missed: np.ndarray  # sums with the instruments to the error of integration
    rough: np.ndarray  # the mean square of that error
    drift: np.ndarray  # the standard deviation of each equation's
    jacobians: np.ndarray  # at a sample of the states
    coarseness: float  # the sampling interval × the drift's fastest rate


class Attempt(NamedTuple):
    """`total` and the last three include the pieces before; the rest is the piece's own."""

    rows: Rows
    residuals: Residuals
    smooth: np.ndarray  # the equations whose residuals are a slight, smooth error and not noise
    scores: np.ndarray  # Σ z rᵀ under triangular windows
    noise: Noise
    own: Sums
    total: Sums
    coefficients: np.ndarray
    variance: np.ndarray
    bias: np.ndarray

    @property
    def scheme(self) -> Scheme:
        return self.rows.scheme

    @property
    def coarseness(self) -> float:
        return self.residuals.coarseness


class Regression:
    """That of one piece, on top of the sums of all before it. Variables are clipped at `rails`."""

    def __init__(
        self,
        kernels: Kernels,
        data: Stretch,
        recorded: str,
        before: Sums | None = None,
        rails: np.ndarray | None = None,
    ) -> None:
        self.kernels, self.before, self.recorded, self.rails = kernels, before, recorded, rails
        self.t, self.x = data
        self.h = stencils.intervals(*data)
        self.step = float(np.nanmean(self.h))
        self.positions, self.abrupt = recorded == "positions", stencils.abrupt(kernels.drift)
        self.equations = len(self.x) // (2 if recorded in ("both", "velocities") else 1)

    def rows(self, scheme: Scheme) -> Rows:
        rule = stencils.rule(self.h, scheme.accuracy, self.positions)
        states, change = rule.states(self.x), rule.change(self.x)
        duration, mean = rule.integral.weights.sum(axis=0), rule.integral(states)
        valid = np.isfinite(mean[-1] + change[0])
        if scheme.lag or self.positions:
            mean /= duration
            latest = rule.first - scheme.lag
            found = forecast(self.x, self.h, mean, latest, scheme.width, scheme.lag > 2)
            valid &= np.isfinite(found.states[0])
        else:
            found = Forecast(states.copy())
        if self.rails is not None:  # Rows chosen by their past alone leave the moments at zero.
            low, high = (self.rails + np.outer([4, -4], found.error)[:, : len(self.x)])[..., None]
            valid &= np.all((low < found.states[: len(low)]) & (found.states[: len(low)] < high), 0)
        found.states[:, ~valid] = np.nan
        times = self.t + self.step * rule.middle
        return Rows(scheme, rule, states, change, valid, times, found, self._excess(rule, scheme))

    def attempt(self, scheme: Scheme) -> Attempt | None:
        """None if the scheme leaves no rows."""
        kernels, rows, last = self.kernels, self.rows(scheme), slice(-self.equations, None)
        if not (count := rows.size):
            return None
        gram, cross, target = self._products(rows)
        old = self.before[:5] if self.before else (0, 0, 0, 0, 0)
        both = gram + old[1], cross + old[2]
        inverse = solver(*both, kernels.dtype)
        # Where noise swamps a term, its wild coefficient would swell the residuals.
        tame = inverse if not scheme.width else solver(*both, kernels.dtype, SWAMPED)
        c = tame @ (target + old[3])
        found = self.residuals(rows, c)
        windows = noise.windows(scheme.lag, scheme.width, rows.rule, found.coarseness)
        fixed = rows.valid, self.h, scheme.accuracy, found.jacobians, windows
        level, r = noise.estimate(found.own, *fixed), found.own[last]
        scores, truncation = kernels.scores(rows.times, rows.past, r, found.missed)
        span = spanned(gram, kernels.dtype)[0]
        spread = score_covariance(scores, gram, span, r, level.value[0, last, last])

        # What no amount of data lessens counts once for each pair of pieces.
        pieces, smooth = 1 + 2 * old[0] / count, self._smooth(rows, found)
        if smooth.any():
            squares = smooth * np.einsum("in,in->i", r, r)
            spread += pieces * np.kron(gram, np.diag(squares / self.step / REPEATS))
        spare = (count + old[0]) / max(count + old[0] - len(gram), 1)
        errors = transformed(inverse, spare * spread + old[4])
        tamed = errors if tame is inverse else transformed(tame, spare * spread + old[4])
        own_errors = np.einsum("aibi->iab", tamed.reshape(*c.shape, *c.shape))
        doubt = level.variance.copy()
        doubt[0] += pieces * self._doubt(rows, found, level, windows[-1], own_errors, gram, smooth)
        own = Sums(
            rows=count,
            gram=gram,
            cross=cross,
            target=cross @ c + scores.sum(axis=0),  # as above, with less rounding
            scatter=spare * spread,
            truncation=truncation,
            noise=count * spare * level.value,
            noise_variance=(count * spare) ** 2 * doubt,
            coarseness=count * found.coarseness,
            strength=count * rows.forecast.strength,
        )
        total = own.plus(self.before)
        c, bias = inverse @ total.target, inverse @ total.truncation
        variance = np.diag(errors).reshape(c.shape) + np.finfo(kernels.dtype).eps ** 1.5 * c**2
        return Attempt(rows, found, smooth, scores, level, own, total, c, variance + 1e-300, bias)

    def residuals(self, rows: Rows, c: np.ndarray) -> Residuals:
        kernels, rule, last = self.kernels, rows.rule, slice(-self.equations, None)
        drifts, integrals = self._integrated(rows, c)
        sample = rows.sample(int(np.clip(2e6 / len(self.x) ** 4, 32, 1024)))
        jacobians = kernels.jacobians(c, self.t[sample], rows.states[:, sample])
        rates = np.abs(np.linalg.eigvals(jacobians[:: len(sample) // 32])).max(axis=1)
        coarseness = float(np.median(rates)) * self.step

        # The first term of the quadrature's error. Each later term is at most
        # 1 − exp(−coarseness) of the one before.
        if rule.error is not None:
            first = max(rule.error.first, -rows.scheme.lag)  # no node may precede the instrument
            missed = rule.error._replace(first=first)(drifts[last])
        else:
            finer = stencils.rule(self.h, rows.scheme.accuracy + 2, True)
            states, excess = finer.states(self.x), self._excess(finer, rows.scheme)
            missed = finer.integral(kernels.drifts(c, self.t, states, excess)[last]) - integrals
        if self.abrupt or not (both := rows.valid & np.isfinite(missed[0])).any():
            missed, both = integrals[last] * coarseness**2 / 12, rows.valid
        size = drifts[last][:, sample].std(axis=1)
        own = np.subtract(rows.change, integrals, out=integrals)
        own[:, ~rows.valid], missed[:, ~both] = 0, 0
        rough = np.einsum("in,in->i", missed, missed) / np.count_nonzero(both)
        missed *= rows.size / np.count_nonzero(both) * np.exp(min(coarseness, 2))
        return Residuals(own, missed, rough, size, jacobians, coarseness)

    def squares(self, fit: Attempt) -> np.ndarray:
        """Series whose means are ∫D dt, for D's upper triangle. They are NaN where not known.

        Each is a residual's square, plus its products with those that share its noise.
        """
        rule, (i, j) = fit.rows.rule, np.triu_indices(self.equations)
        r = np.where(fit.rows.valid, fit.residuals.own[-self.equations :], np.nan)
        shared = range(1, max(len(rule.change.weights) - 1, 1 - rule.first) + fit.scheme.lag)
        later = sum((stencils.ahead(r, lag) for lag in shared), 0 * r)
        return r[i] * (r + later)[j] + later[i] * r[j]

    def jitter(self, rows: Rows, c: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """The covariance that this measurement noise adds to each residual (rows last)."""
        size, weights = self.equations, np.sum(rows.rule.change.weights**2, axis=0)
        return noise[-size:, -size:, None] * np.broadcast_to(weights, rows.valid.shape)

    def whole_states(self) -> np.ndarray:
        return stencils.rule(self.h, 2, self.positions).states(self.x)

    def _integrated(self, rows: Rows, c: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The drift of each recorded variable, and its integral over each row."""
        total = None
        for times, integral in stencils.sides(rows.rule.integral, self.t, self.h, self.abrupt):
            drifts = self.kernels.drifts(c, times, rows.states, rows.excess)[-len(self.x) :]
            total = integral(drifts) if total is None else total + integral(drifts)
        assert total is not None
        return drifts, total

    def _products(self, rows: Rows) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        kernels, change = self.kernels, rows.change[-self.equations :]
        if kernels.drift.known is not None:
            none = np.zeros((len(kernels.mixing), self.equations))
            change = change - self._integrated(rows, none)[1][-self.equations :]
            if not np.isfinite(change[:, rows.valid]).all():
                raise ValueError("the known part of the drift is NaN or infinite on the data")
        parts = [
            kernels.products(rows.times, rows.past, times, rows.states, rule, rows.excess, change)
            for times, rule in stencils.sides(rows.rule.integral, self.t, self.h, self.abrupt)
        ]
        return sum(part[0] for part in parts), sum(part[1] for part in parts), parts[0][2]

    def _smooth(self, rows: Rows, found: Residuals) -> np.ndarray:
        """Which residuals are slight, and alike across more samples than share any white noise."""
        r, apart = found.own[-self.equations :], rows.rule.last - rows.rule.first + np.arange(1, 4)
        squares = np.einsum("in,in->i", r, r)
        if not (slight := squares < rows.size * (SLIGHT * self.step * found.drift) ** 2).any():
            return slight
        echoes = np.abs([np.einsum("in,in->i", r[:, k:], r[:, :-k]) for k in apart]).max(axis=0)
        return slight & (echoes > min(0.1 + 5 / rows.size**0.5, 0.4) * squares)

    def _doubt(
        self,
        rows: Rows,
        found: Residuals,
        level: Noise,
        window: noise.Window,
        errors: np.ndarray,
        gram: np.ndarray,
        smooth: np.ndarray,
    ) -> np.ndarray:
        """The variance of D beyond its sampling error. `errors` are each equation's covariance."""
        diffusion, size, last = level.value[0], len(self.x), slice(-self.equations, None)
        doubt = (diffusion * min(found.coarseness, 2) ** 3 / 24) ** 2  # its expansion's next term
        if rows.scheme.lag > 1:  # Noise with a memory passes through the drift.
            passed = np.mean(found.jacobians[:, -size:, -size:] ** 2, 0) @ abs(
                np.diag(level.value[1])
            )
            doubt += np.outer(passed, passed) * (self.step * rows.scheme.lag) ** 2
        # The squared errors of the quadrature and of the drift pass for noise.
        extra = 3 * found.rough / self.step + smooth * np.abs(np.diag(diffusion))[last]
        extra += np.sum(errors * gram, axis=(1, 2)) * window.length / rows.size
        # An error δJ of the drift's slope tilts a window of length T, and moves D by T δJ D.
        sample, length = (
            rows.sample(256),
            window.length / (1 + window.length * found.coarseness / 4),
        )
        slopes = self.kernels.gradients(self.t[sample], rows.states[:, sample], np.ones(256) / 256)
        shifts = slopes[:, last] @ diffusion[last, last] * length * self.step / 2
        half = np.sum(shifts * (errors @ shifts), axis=1).clip(0)
        doubt[last, last] += np.outer(extra, extra) + (half + half.T) * (1 + np.eye(len(half)))
        return doubt

    def _excess(self, rule: Rule, scheme: Scheme) -> Excess:
        if scheme.noise is None:
            return Excess.of(np.zeros((len(self.x) * (1 + self.positions),) * 2))
        return Excess.of(noise.excess(scheme.noise, self.h, rule))
