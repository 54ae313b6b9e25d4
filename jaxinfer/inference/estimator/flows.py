"""The regression for a flow: its rows, its residuals, and the errors that they show."""

import numpy as np
from jaxtyping import Bool, Float

from jaxinfer.data.faults import Rails
from jaxinfer.data.timeseries import Recorded, Samples, Stretch, ahead
from jaxinfer.inference.estimator import noise, stencils
from jaxinfer.inference.estimator.instruments import Forecast, forecast
from jaxinfer.inference.estimator.kernels import Excess, Kernels
from jaxinfer.inference.estimator.noise import Noise, Window
from jaxinfer.inference.estimator.regression import (
    Attempt,
    Errors,
    Regression,
    Residuals,
    Rows,
    Scheme,
    Trial,
)
from jaxinfer.inference.estimator.shapes import Coefficients, Covariance, Scatter, States
from jaxinfer.inference.estimator.stencils import Rule
from jaxinfer.inference.estimator.sums import Sums
from jaxinfer.numerics.series import FEWEST, HOP

SLIGHT = 0.03  # of the drift: an error that shows no fault of the model
SOLVER = 1e-4  # of the drift: an error that no instrument is fine enough to make
REPEATS = 10  # a smooth error is taken to average out as this many independent samples would
MARGIN = 4  # standard errors by which a forecast must stay clear of a clipped value
PROBED = 256  # states at which the terms' slopes are averaged


class FlowRegression(Regression):
    """Variables are clipped at `rails`."""

    def __init__(
        self,
        kernels: Kernels,
        data: Stretch,
        recorded: Recorded,
        before: Sums | None = None,
        rails: Rails | None = None,
    ) -> None:
        super().__init__(kernels, data, recorded, before)
        self.rails = rails

    def rows(self, scheme: Scheme) -> Rows:
        rule = stencils.rule(self.h, scheme.accuracy, self.positions)
        states, change = rule.states(self.x), rule.change(self.x)
        mean = rule.integral(states)
        valid = np.isfinite(mean[-1] + change[0])
        if scheme.lag or self.positions:
            mean /= rule.duration
            latest = rule.first - scheme.lag
            past = forecast(self.x, self.h, mean, latest, scheme.width, far=scheme.lag > 2)
            valid &= np.isfinite(past.states[0])
        else:
            past = Forecast(states.copy())
        if self.rails is not None:
            # Rows are chosen by their forecast. Choosing by their own samples would bias the fit.
            margins = np.outer([MARGIN, -MARGIN], past.error)[:, : len(self.x)]
            low, high = (self.rails + margins)[..., None]
            expected = past.states[: len(self.x)]
            valid &= np.all((low < expected) & (expected < high), axis=0)
        past.states[:, ~valid] = np.nan
        times = self.t + self.step * rule.middle
        return Rows(scheme, rule, states, change, valid, times, past, self._excess(rule, scheme))

    def _excess(self, rule: Rule, scheme: Scheme) -> Excess:
        if scheme.noise is None:
            return Excess.none(len(self.x) * (2 if self.positions else 1))
        return Excess.of(noise.excess(scheme.noise, self.h, rule))

    def residuals(self, rows: Rows, c: Coefficients) -> Residuals:
        drifts, integrals = self._integrated(rows, c)
        sample = rows.sample(int(np.clip(2e6 / len(self.x) ** 4, 32, 1024)))
        jacobians = self.kernels.jacobians(c, self.t[sample], rows.states[:, sample])
        rates = np.abs(np.linalg.eigvals(jacobians[:: len(sample) // 32])).max(axis=1)
        coarseness = float(np.median(rates)) * self.step

        missed = self._missed(rows, c, drifts, integrals)
        known = rows.valid & np.isfinite(missed[0])
        if self.abrupt or not known.any():  # No finer rule fits, so the trapezoid's is guessed.
            missed, known = integrals[self.last] * coarseness**2 / 12, rows.valid
        missed[:, ~known] = 0
        missed_square = _powers(missed) / np.count_nonzero(known)
        # Each later term of the error is at most 1 − exp(−coarseness) of the one before.
        missed *= rows.size / np.count_nonzero(known) * np.exp(min(coarseness, 2))

        own = np.subtract(rows.change, integrals, out=integrals)
        own[:, ~rows.valid] = 0
        drift_size = drifts[self.last][:, sample].std(axis=1)
        return Residuals(own, drifts, drift_size, missed, missed_square, jacobians, coarseness)

    def _missed(self, rows: Rows, c: Coefficients, drifts: Samples, integrals: Samples) -> Samples:
        """The first term of the quadrature's error."""
        if (error := rows.rule.error) is not None:
            first = max(error.first, -rows.scheme.lag)  # No node may precede the instrument.
            return error._replace(first=first)(drifts[self.last])
        finer = stencils.rule(self.h, rows.scheme.accuracy + 2, from_positions=True)
        states, excess = finer.states(self.x), self._excess(finer, rows.scheme)
        return finer.integral(self.kernels.drifts(c, self.t, states, excess)[self.last]) - integrals

    def _errors(self, trial: Trial) -> Errors:
        rows, last = trial.rows, self.last
        # An error that no amount of data lessens is shared with each earlier piece. To make the
        # sum of variances right, this piece carries its own square and those products.
        shared = 1 + 2 * (self.before.rows if self.before else 0) / rows.size
        accuracy, found = self._residuals_for_noise(rows, trial.residuals, shared)
        windows = noise.windows(rows.scheme.lag, rows.scheme.width, rows.rule, found.coarseness)
        measured = noise.estimate(found.own, rows.valid, self.h, accuracy, found.jacobians, windows)

        scatter = self._scatter(trial, np.diag(self._least_scatter(rows, measured)[last]))
        if (smooth := self._smooth(rows, trial.residuals)).any():
            squares = smooth * _powers(trial.residuals.own[last])
            scatter += shared * np.kron(trial.moments.gram, np.diag(squares / self.step / REPEATS))
        scatter *= trial.unbiased

        variance = measured.variance.copy()
        variance[0] += shared * self._expansion_variance(rows, found, measured)
        inherited = self._drift_variance(trial, found, measured, windows[-1], scatter, smooth)
        variance[0, last, last] += shared * inherited
        reported = Noise(measured.value, variance).scaled(trial.unbiased)
        return Errors(smooth, scatter, trial.truncation, measured, reported)

    def _least_scatter(self, rows: Rows, measured: Noise) -> Float[np.ndarray, "variables"]:
        """D, with what else adds to the scatter if the windows are too few to show that."""
        diffusion, errors = (np.diag(value).clip(0) for value in measured.value)
        if rows.size >= FEWEST * HOP:
            return diffusion
        # D may be 0 by chance. Errors of measurement cancel between neighbouring rows, but for
        # their products with those in the instruments, and at the ends.
        left = errors / (np.nanvar(self.x, axis=1) + 1e-300) + 1 / rows.size
        errors = errors * left * (6 / self.step**3 if self.positions else 2 / self.step)
        return np.hypot(diffusion, np.sqrt(np.diag(measured.variance[0]))) + errors

    def _residuals_for_noise(
        self, rows: Rows, found: Residuals, shared: float
    ) -> tuple[int, Residuals]:
        """The residuals that measure D best, and the accuracy of their rule.

        Without a lag those are the trapezoid's, unless that rule is too crude for the drift.
        """
        accuracy, last = rows.scheme.accuracy, self.last
        if accuracy == 2 or rows.scheme.lag or self.positions or self.h.size > 1:
            return accuracy, found
        trapezoid = stencils.rule(self.h, 2, from_positions=False)
        assert trapezoid.error is not None
        own = trapezoid.change(self.x) - trapezoid.integral(found.drifts)
        missed = trapezoid.error(found.drifts[last])
        own[:, ~rows.valid], missed[:, ~rows.valid] = 0, 0
        # `missed` is h/12 of the drift's second difference, which also holds the noise of two
        # steps. The estimate of D allows for that part, so it is no error.
        covariance, slopes = own @ own.T / rows.size, found.jacobians[:, last] * self.step / 12
        passed = 2 * np.mean(np.sum(slopes @ covariance * slopes, axis=2), axis=0)
        missed_square = np.maximum(_powers(missed) / rows.size - passed, found.missed_square)
        square = np.diag(covariance)[last]
        bias = noise.MISSED * missed_square + noise.next_term(found.coarseness) * square
        if not noise.trapezoid_is_better(bias, square, shared * rows.size):
            return accuracy, found
        # The rule scales a step's noise by −(h J)³ / 24, which is beyond `noise.estimate`'s words.
        cubes = np.linalg.matrix_power(self.step * found.jacobians, 3)
        own += cubes.mean(axis=0) / 24 @ own
        return 2, found._replace(own=own, missed_square=missed_square)

    def _smooth(self, rows: Rows, found: Residuals) -> Bool[np.ndarray, "equations"]:
        """Which residuals are slight, and alike across more samples than share any white noise."""
        r = found.own[self.last]
        squares = _powers(r)
        slight = squares < rows.size * (SLIGHT * self.step * found.drift_size) ** 2
        if not slight.any():
            return slight
        apart = rows.rule.last - rows.rule.first + np.arange(1, 4)
        echoes = np.abs([np.einsum("in,in->i", r[:, k:], r[:, :-k]) for k in apart]).max(axis=0)
        # A solver's error comes in bursts where the path is fast, and so may have no echo.
        solved = squares < rows.size * (SOLVER * self.step * found.drift_size) ** 2
        return solved | slight & (echoes > min(0.1 + 5 / rows.size**0.5, 0.4) * squares)

    def _expansion_variance(self, rows: Rows, found: Residuals, measured: Noise) -> Covariance:
        """The variance of D from what `noise.estimate` leaves out."""
        variance = (measured.diffusion * noise.next_term(found.coarseness)) ** 2
        if rows.scheme.lag > 1:  # Measurement noise with a memory passes through the drift.
            size = len(self.x)
            gains = np.mean(found.jacobians[:, -size:, -size:] ** 2, axis=0)
            passed = gains @ np.abs(np.diag(measured.measurement))
            variance += np.outer(passed, passed) * (self.step * rows.scheme.lag) ** 2
        return variance

    def _drift_variance(
        self,
        trial: Trial,
        found: Residuals,
        measured: Noise,
        window: Window,
        scatter: Scatter,
        smooth: Bool[np.ndarray, "equations"],
    ) -> Float[np.ndarray, "equations equations"]:
        """The variance that D inherits from the errors of the drift and of its quadrature."""
        rows, diffusion = trial.rows, measured.diffusion[self.last, self.last]
        errors = trial.tamed.covariances(scatter + (self.before.scatter if self.before else 0))
        # The squares of these errors pass for noise.
        false = noise.MISSED * found.missed_square / self.step + smooth * np.abs(np.diag(diffusion))
        false += np.sum(errors * trial.moments.gram, axis=(1, 2)) * window.length / rows.size

        # An error δJ of the drift's slope tilts a window of length T, and moves D by T δJ D.
        sample, weights = rows.sample(PROBED), np.full(PROBED, 1 / PROBED)
        slopes = self.kernels.gradients(self.t[sample], rows.states[:, sample], weights)
        length = self.step * window.length / (1 + window.length * found.coarseness / 4)
        shifts = slopes[:, self.last] @ diffusion * length / 2
        half = np.sum(shifts * (errors @ shifts), axis=1).clip(0)
        return np.outer(false, false) + (half + half.T) * (1 + np.eye(len(half)))

    def whole_states(self) -> States:
        return stencils.rule(self.h, 2, self.positions).states(self.x)

    def squares(self, fit: Attempt) -> Float[np.ndarray, "entries samples"]:
        """Each is a residual's square, plus its products with those that share its noise."""
        rule, (i, j) = fit.rows.rule, np.triu_indices(self.equations)
        r = np.where(fit.rows.valid, fit.equation_residuals, np.nan)
        sharing = range(1, max(len(rule.change.weights) - 1, 1 - rule.first) + fit.scheme.lag)
        later = sum((ahead(r, lag) for lag in sharing), 0 * r)
        return r[i] * (r + later)[j] + later[i] * r[j]

    def jitter(
        self, rows: Rows, c: Coefficients, noise: Covariance
    ) -> Float[np.ndarray, "equations equations samples"]:
        weights = np.sum(rows.rule.change.weights**2, axis=0)
        return noise[self.last, self.last, None] * np.broadcast_to(weights, rows.valid.shape)


def _powers(series: Samples) -> Float[np.ndarray, "variables"]:
    return np.einsum("in,in->i", series, series)
