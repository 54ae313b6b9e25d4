"""One fit of samples in memory by instrumental variables, under a given scheme.

A residual has mean zero given the past, so it is uncorrelated with the basis at any earlier state.
Setting that correlation to zero gives linear equations for the coefficients.
"""

import math
from typing import NamedTuple

import numpy as np

from jaxinfer.data.timeseries import Stretch
from jaxinfer.inference.linear import instruments, noise, shooting, stencils
from jaxinfer.inference.linear.kernels import Excess, Kernels
from jaxinfer.inference.linear.noise import Noise
from jaxinfer.inference.linear.stencils import Rule, ahead
from jaxinfer.inference.linear.sums import Sums, solver, transformed
from jaxinfer.stats.covariance import noise_matrix, spanned
from jaxinfer.stats.series import block_sums, score_covariance

LAGS = (0, 1, 2, 4, 8, 16)
PAIRS = 200  # of neighbouring residuals; with fewer, noise cannot be told from diffusion


class Scheme(NamedTuple):
    accuracy: int  # the order of the quadrature
    lag: int  # samples between an instrument and the first that its row reads
    width: float = 0.0  # the delay, in samples, of each stage that smooths the instruments
    noise: Noise | None = None  # what the basis is corrected for, and paths are driven by
    start: np.ndarray | None = None  # coefficients with which each interval is simulated


class Rows(NamedTuple):
    """What a scheme makes of the samples, before any fit."""

    scheme: Scheme
    rule: Rule
    states: np.ndarray
    change: np.ndarray
    valid: np.ndarray
    past: np.ndarray  # where the instruments are taken; NaN where not valid
    strength: float
    excess: Excess

    @property
    def size(self) -> int:
        return int(np.count_nonzero(self.valid))

    def sample(self, count: int) -> np.ndarray:
        return np.flatnonzero(self.valid)[np.linspace(0, self.size - 1, count, dtype=int)]


class Residuals(NamedTuple):
    """Of given coefficients, with what they show. Series are 0 in rows that are not valid."""

    own: np.ndarray
    short: np.ndarray  # under the rule that reads the fewest samples
    missed: np.ndarray  # sums with the instruments to the error of integration
    noise: Noise
    coarseness: float
    gain: np.ndarray | None = None  # turns a score into Newton's step, if intervals are simulated


class Attempt(NamedTuple):
    """`total` and the last three include the pieces before; the rest is the piece's own."""

    rows: Rows
    residuals: np.ndarray
    noise: Noise
    coarseness: float
    total: Sums
    coefficients: np.ndarray
    variance: np.ndarray
    bias: np.ndarray

    @property
    def scheme(self) -> Scheme:
        return self.rows.scheme


class Regression:
    """That of one piece, on top of the sums of all before it. `exact` samples have no error."""

    def __init__(
        self,
        kernels: Kernels,
        data: Stretch,
        recorded: str,
        before: Sums | None,
        exact: bool = False,
    ) -> None:
        self.kernels, self.before, self.recorded, self.exact = kernels, before, recorded, exact
        self.t, self.x = data
        self.h = stencils.intervals(*data)
        self.step = float(np.nanmean(self.h))
        self.positions = recorded == "positions"
        self.equations = len(self.x) // (2 if recorded in ("both", "velocities") else 1)

    def rows(self, scheme: Scheme) -> Rows:
        rule = stencils.rule(self.h, scheme.accuracy, self.positions)
        states, change = rule.states(self.x), rule.change(self.x)
        past, strength = states, 1.0
        if scheme.lag or self.positions:
            latest = rule.first - scheme.lag
            past, strength = instruments.forecast(self.x, self.h, states, latest, scheme.width)
        valid = np.isfinite(rule.integral(states[-1]) + change[0] + past[0])
        past, excess = np.where(valid, past, np.nan), self._excess(rule, scheme)
        return Rows(scheme, rule, states, change, valid, past, strength, excess)

    def attempt(self, scheme: Scheme) -> Attempt | None:
        """None if the scheme leaves no rows, or its simulation fails."""
        kernels, rows, last = self.kernels, self.rows(scheme), slice(-self.equations, None)
        if not (count := rows.size):
            return None
        gram, cross, target = self._products(rows)
        old = self.before[:4] if self.before else (0, 0, 0, 0)
        inverse = solver(gram + old[1], cross + old[2], kernels.dtype)
        c = inverse @ (target + old[3]) if scheme.start is None else scheme.start
        if (found := self.residuals(rows, c)) is None:
            return None

        latest = rows.rule.first - scheme.lag - 1
        earlier = ahead(found.short, latest)
        for j in range(1, scheme.lag):
            earlier += ahead(found.short, latest - j)
        earlier *= rows.valid
        own, span = found.own[last], spanned(gram, kernels.dtype)[0]
        scores, truncation, known = kernels.scores(self.t, rows.past, own, found.missed, earlier)
        score = scores.sum(axis=0)
        spread = score_covariance(scores, gram, span, own, found.noise.value[0, last, last])
        if (gain := found.gain) is not None:
            score, spread = (gain @ score.ravel()).reshape(c.shape), gain @ spread @ gain.T
        echo = np.zeros((len(LAGS), 2, len(self.x)))
        squares = np.einsum("in,in->i", earlier, earlier) + 1e-300
        # The fit has already taken out the part of `earlier` that the instruments explain.
        left = (1 - np.sum((span.T @ known) ** 2, axis=0) * self.step / squares).clip(0.05)
        echo[LAGS.index(scheme.lag)] = _echo(found.own, earlier, left, scheme.lag)
        doubt, pieces = found.noise.variance.copy(), 1 + 2 * old[0] / count
        if scheme.start is None:  # the next term of its expansion, which no amount of data lessens
            doubt[0] += pieces * (found.noise.value[0] * found.coarseness**3 / 24) ** 2
        if not (scheme.lag or self.exact):
            # Noise too faint to be certain of is a bias, which counts as error. It reaches D
            # through the coefficients, and directly unless D allows for it.
            faint = _correlation(echo[0], squares, count)
            missed = faint * (3 * (1 - left) + 2 * left * (not self._wary(rows)))
            doubt[0] += np.diag(missed * np.diag(found.noise.value[0])) ** 2
            bias = (known * faint)[:, last].ravel()
            spread += np.outer(bias, bias) * np.tile(np.eye(self.equations), gram.shape)
        spare = (count + old[0]) / max(count + old[0] - len(gram), 1)
        errors = transformed(inverse, spare * spread + (self.before.scatter if self.before else 0))
        inherited = self._inherited(rows, found.noise.value[0], errors)
        if scheme.lag:  # both errors stem from the same echoes, and correlate by about a half
            inherited += np.sqrt(inherited * found.noise.variance[0, last, last] / pieces)
        doubt[0, last, last] += pieces * inherited
        total = Sums(
            rows=count,
            gram=gram,
            cross=cross,
            target=cross @ c + score,  # as above, with less rounding
            scatter=spare * spread,
            truncation=truncation,
            noise=count * spare * found.noise.value,
            noise_variance=(count * spare) ** 2 * doubt,
            echo=echo,
            coarseness=count * found.coarseness,
            strength=count * min(rows.strength, np.exp(-2 * found.coarseness)),
        ).plus(self.before)
        variance = np.diag(errors).reshape(c.shape)
        c, bias = inverse @ total.target, inverse @ total.truncation
        variance = variance + np.finfo(kernels.dtype).eps ** 1.5 * c**2 + 1e-300
        return Attempt(rows, found.own, found.noise, found.coarseness, total, c, variance, bias)

    def residuals(self, rows: Rows, c: np.ndarray) -> Residuals | None:
        """None if the intervals are to be simulated, and cannot be."""
        kernels, scheme = self.kernels, rows.scheme
        drifts = kernels.drifts(c, self.t, rows.states, rows.excess)[-len(self.x) :]
        integrals = rows.rule.integral(drifts)
        own = short = _within(rows.valid, rows.change - integrals)
        sample = rows.sample(int(np.clip(2e6 / len(self.x) ** 4, 32, 2048)))
        jacobians = kernels.jacobians(c, self.t[sample], rows.states[:, sample])
        rates = np.abs(np.linalg.eigvals(jacobians[:: len(sample) // 32])).max(axis=1)
        coarseness = float(np.median(rates)) * self.step
        if scheme.start is not None:
            try:
                found = self._simulated(rows, c, own, jacobians, rates.max())
            except np.linalg.LinAlgError:  # the model forgets its state within an interval
                return None
            return found and found._replace(coarseness=coarseness)
        if scheme.accuracy > 2:
            short = stencils.rule(self.h, 2, self.positions).integral(drifts)
            short = np.subtract(rows.change, short, out=short)
            short = _within(np.isfinite(short[0]), short)

        # The next order shows the first term of the quadrature's error. Each later term is at
        # most 1 − exp(−coarseness) of the one before.
        finer = stencils.rule(self.h, scheme.accuracy + 1 + self.positions, self.positions)
        if self.positions:
            drifts = kernels.drifts(c, self.t, finer.states(self.x), self._excess(finer, scheme))
        missed = finer.integral(drifts[-self.equations :])
        missed -= integrals[-self.equations :]
        if not (both := rows.valid & np.isfinite(missed[0])).any():  # runs too short to tell
            missed, both = integrals[-self.equations :] * coarseness**2 / 12, rows.valid
        missed *= rows.size / np.count_nonzero(both) * np.exp(min(coarseness, 2))
        found_noise = self._noise(rows, own, jacobians)
        return Residuals(own, short, _within(both, missed), found_noise, coarseness)

    def _inherited(self, rows: Rows, diffusion: np.ndarray, errors: np.ndarray) -> np.ndarray:
        """The variance that D takes from coefficients whose covariance is `errors`.

        An error δJ of the drift's slope tilts a window of length T, and moves D by T δJ D.
        """
        window, size = self._windows(rows)[-1], self.equations
        length = self.step * window.sum() ** 2 / (window @ window)
        sample = rows.sample(256)
        slopes = self.kernels.gradients(
            self.t[sample], rows.states[:, sample], np.full(256, 1 / 256)
        )
        shifts = slopes[:, -size:] @ diffusion[-size:, -size:] * length / 2
        own = np.einsum("aibi->iab", errors.reshape(len(slopes), size, -1, size))
        half = np.sum(shifts * (own @ shifts), axis=1).clip(0)
        return (half + half.T) * (1 + np.eye(size))

    def _excess(self, rule: Rule, scheme: Scheme) -> Excess:
        if scheme.noise is None or not (scheme.lag or self.positions):
            return Excess.of(np.zeros((len(self.x) * (1 + self.positions),) * 2))
        return Excess.of(noise.excess(scheme.noise, self.h, rule))

    def _products(self, rows: Rows) -> list[np.ndarray]:
        kernels, change = self.kernels, rows.change[-self.equations :]
        if kernels.drift.known is not None:
            none = np.zeros((len(kernels.mixing), self.equations))
            known = kernels.drifts(none, self.t, rows.states, rows.excess)[-self.equations :]
            change = change - rows.rule.integral(known)
            if not np.isfinite(change[:, rows.valid]).all():
                raise ValueError("the known part of the drift is NaN or infinite on the data")
        fixed = self.t, rows.past, rows.states, rows.rule.integral, rows.excess
        return kernels.products(*fixed, change)

    def _wary(self, rows: Rows) -> bool:
        """Whether D is to allow for measurement noise that the residuals do not show.

        Noise at the edge of detection moves the plain estimate by four of its standard errors.
        """
        return not self.exact and np.count_nonzero(rows.valid[1:] & rows.valid[:-1]) >= PAIRS

    def _windows(self, rows: Rows) -> list[np.ndarray]:
        lag = rows.scheme.lag or int(self._wary(rows))
        return noise.windows(lag, rows.scheme.width, self.positions)

    def _noise(self, rows: Rows, series: np.ndarray, jacobians: np.ndarray) -> Noise:
        windows = self._windows(rows)
        return noise.estimate(series, rows.valid, self.h, rows.scheme.accuracy, jacobians, windows)

    def _simulated(
        self, rows: Rows, c: np.ndarray, residuals: np.ndarray, jacobians: np.ndarray, rate: float
    ) -> Residuals | None:
        """The trapezoid's residuals, less what the model itself would leave in each."""
        assert rows.scheme.noise is not None
        kernels, h = self.kernels, np.broadcast_to(self.h, self.t.shape)
        if (steps := math.floor(rate * np.quantile(h[rows.valid], 0.99) / 0.7) + 1) > 30:
            return None
        model = shooting.SimulatedModel(c, noise_matrix(rows.scheme.noise.value[0]), steps)
        seed = self.before.rows if self.before else 0
        shots = shooting.shoot(kernels, model, seed, self.t, self.x, h)
        reach = 3 * (np.nanmax(self.x, axis=1) - np.nanmin(self.x, axis=1))
        tame = rows.valid & np.all(np.abs(shots.error) <= reach[:, None], axis=0)
        if np.count_nonzero(tame) < 0.999 * rows.size:
            return None
        error, odd, kicks = np.where(tame, shots, 0)
        residuals = residuals - error
        found = self._noise(rows, residuals, jacobians)
        # The simulated noise is known, so it shows by how much the estimate of noise is off.
        skew = (
            self._noise(rows, odd, jacobians).value - self._noise(rows, kicks, 0 * jacobians).value
        )

        few = np.unique(rows._replace(valid=tame).sample(4096))
        some, past = (self.t[few], self.x[:, few], h[few]), np.full_like(rows.past, np.nan)
        past[:, few] = rows.past[:, few]
        gram, cross, _ = self._products(rows._replace(past=past))
        slope = shooting.sensitivity(kernels, model, *some, past[:, few])
        bend = slope @ np.kron(solver(gram, cross, kernels.dtype), np.eye(self.equations))
        scale = np.repeat(np.sqrt(np.diag(gram)) + 1e-150, self.equations)
        gain = (
            np.linalg.inv(np.eye(c.size) + bend * scale / scale[:, None]) * scale[:, None] / scale
        )

        # Paths with opposite noise share a part of their residuals, which the data have too.
        again = shooting.shoot(kernels, model, seed + 2**20, *some).error - error[:, few]
        again = again[:, np.all(np.abs(again) <= reach[:, None], axis=0)]
        skew[0] += again @ again.T / h[few].sum()

        quiet = (shooting.SimulatedModel(c, 0 * model.sigma, n * steps) for n in (1, 2))
        coarse, fine = (shooting.shoot(kernels, own, 0, *some).error for own in quiet)
        missed = np.zeros_like(residuals)
        missed[:, few] = np.nan_to_num(fine - coarse)
        floor = np.mean(missed[:, few] ** 2, axis=1)
        found.variance[0] += np.outer(floor, floor) / self.step**2
        # Where nothing is left but the integrator's own error, its echo is no sign of noise.
        short = residuals * (np.mean(residuals**2, axis=1) > 30 * floor)[:, None]
        missed = missed[-self.equations :] * rows.size / few.size
        return Residuals(
            residuals, short, missed, Noise(found.value - skew, found.variance), 0, gain
        )


def _echo(own: np.ndarray, earlier: np.ndarray, left: np.ndarray, lag: int) -> np.ndarray:
    """Σ residual × those that end at its instrument, and the variance if they are unrelated."""
    blocks = own * earlier
    if lag:
        blocks = block_sums(blocks, min(8 * lag, own.shape[1] // 64 + 1))
    return np.array([blocks.sum(axis=1), np.einsum("in,in->i", blocks, blocks) * left])


def _correlation(echo: np.ndarray, squares: np.ndarray, rows: int) -> np.ndarray:
    """The size of the correlation behind an echo, up to three of its standard errors."""
    total, variance = echo
    # The smaller the variance beside squares² / rows, the more of an echo the fit has absorbed.
    kept = np.minimum(variance * rows / (squares**2 + 1e-300), 1)
    return np.sqrt(np.minimum(total**2, 9 * variance)) / (squares * kept + 1e-300)


def _within(valid: np.ndarray, series: np.ndarray) -> np.ndarray:
    series[:, np.flatnonzero(~valid)] = 0
    return series
