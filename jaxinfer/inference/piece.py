"""One fit of samples in memory by instrumental variables, under a given scheme.

A residual has mean zero given the past, so it is uncorrelated with the basis at any earlier state.
Setting that correlation to zero gives linear equations for the coefficients.
"""

import math
from typing import NamedTuple

import numpy as np

from jaxinfer.inference import instruments, noise, scatter, shooting, stencils
from jaxinfer.inference.kernels import Excess, Kernels
from jaxinfer.inference.noise import Noise
from jaxinfer.inference.records import Stretch
from jaxinfer.inference.stencils import Rule, ahead
from jaxinfer.inference.sums import Sums, solver, spanned, transformed

LAGS = (0, 1, 2, 4, 8, 16)


class Scheme(NamedTuple):
    accuracy: int  # the order of the quadrature
    lag: int  # samples between an instrument and the first that its row reads
    width: float = 0.0  # the delay, in samples, of each stage that smooths the instruments
    noise: Noise | None = None  # what the basis is corrected for, and paths are driven by
    start: np.ndarray | None = None  # coefficients with which each interval is simulated


class Attempt(NamedTuple):
    """`noise` and `coarseness` are the piece's own, and the rest includes the pieces before."""

    scheme: Scheme
    total: Sums
    noise: Noise
    coarseness: float
    coefficients: np.ndarray
    variance: np.ndarray
    bias: np.ndarray


class _Rows(NamedTuple):
    rule: Rule
    states: np.ndarray
    valid: np.ndarray
    past: np.ndarray  # NaN where not valid
    excess: Excess

    def sample(self, count: int) -> np.ndarray:
        rows = np.flatnonzero(self.valid)
        return rows[np.linspace(0, rows.size - 1, count, dtype=int)]


class Piece:
    """Samples in memory, and the sums of all before them."""

    def __init__(self, kernels: Kernels, data: Stretch, recorded: str, before: Sums | None) -> None:
        self.kernels, self.before, self.recorded = kernels, before, recorded
        self.t, self.x = data
        self.h = stencils.intervals(*data)
        self.step = float(np.nanmean(self.h))
        self.positions = recorded == "positions"
        self.equations = len(self.x) // (2 if recorded in ("both", "velocities") else 1)

    def attempt(self, scheme: Scheme) -> Attempt | None:
        """None if the scheme leaves no rows, or its simulation fails."""
        kernels, t, last = self.kernels, self.t, slice(-self.equations, None)
        rule = stencils.rule(self.h, scheme.accuracy, self.positions)
        states = rule.states(self.x)
        past, strength = states, 1.0
        if scheme.lag or self.positions:
            latest = rule.first - scheme.lag
            past, strength = instruments.forecast(self.x, self.h, states, latest, scheme.width)
        valid = np.isfinite(rule.integral(states[-1]) + rule.change(self.x[0]) + past[0])
        if not (count := np.count_nonzero(valid)):
            return None
        past = np.where(valid, past, np.nan)
        rows = _Rows(rule, states, valid, past, self._excess(rule, scheme))
        gram, cross = kernels.products(t, past, states, rule.integral, rows.excess)
        old = self.before[:4] if self.before else (0, 0, 0, 0)
        inverse = solver(gram + old[1], cross + old[2], kernels.dtype)
        c = (
            inverse @ (self._target(rows, len(gram)) + old[3])
            if scheme.start is None
            else scheme.start
        )

        drifts = kernels.drifts(c, t, states, rows.excess)[-len(self.x) :]
        residuals = np.where(valid, rule.change(self.x) - rule.integral(drifts), 0)
        sample = rows.sample(int(np.clip(2e6 / len(self.x) ** 4, 32, 2048)))
        jacobians = kernels.jacobians(c, t[sample], states[:, sample])
        rates = np.abs(np.linalg.eigvals(jacobians[:: len(sample) // 32])).max(axis=1)
        coarseness = float(np.median(rates)) * self.step

        def measure(series: np.ndarray, jacobians: np.ndarray) -> Noise:
            windows = noise.windows(scheme.lag, scheme.width, self.positions)
            return noise.estimate(series, valid, self.h, scheme.accuracy, jacobians, windows)

        if scheme.start is None:
            found, gain = measure(residuals, jacobians), None
            truncation = self._truncation(rows, scheme, c, drifts, coarseness)
            truncation = cross @ c * coarseness**2 / 12 if truncation is None else truncation
        else:
            if (simulated := self._simulate(rows, scheme, c, rates.max())) is None:
                return None
            shots, gain, truncation, floor = simulated
            residuals -= shots.error
            found = measure(residuals, jacobians)
            skew = measure(shots.odd, jacobians).value - measure(shots.kicks, 0 * jacobians).value
            found = Noise(found.value - skew, found.variance)
            found.variance[0] += np.outer(floor, floor) / self.step**2

        span = spanned(gram, kernels.dtype)[0]
        scores = kernels.scores(t, past, residuals[last])
        score = scores.sum(axis=0)
        spread = scatter.covariance(scores, gram, span, residuals[last], found.value[0, last, last])
        if gain is not None:
            score, spread = (gain @ score.ravel()).reshape(c.shape), gain @ spread @ gain.T
        elif scheme.accuracy > 2:
            trapezoid = stencils.rule(self.h, 2, self.positions)
            residuals = np.array([residuals, trapezoid.change(self.x) - trapezoid.integral(drifts)])
        echo = np.zeros((len(LAGS), 2, len(self.x)))
        echo[LAGS.index(scheme.lag)] = self._echo(rows, scheme.lag, span, residuals)
        if (
            gain is not None
        ):  # where nothing is left but the integrator's error, its echo is no news
            echo *= np.einsum("in,in->i", residuals, residuals) > 30 * count * floor
        spare = (count + old[0]) / max(count + old[0] - len(gram), 1)
        total = Sums(
            rows=count,
            gram=gram,
            cross=cross,
            target=cross @ c + score,  # with less rounding than `_target`
            scatter=spare * spread,
            truncation=truncation,
            noise=count * spare * found.value,
            noise_variance=(count * spare) ** 2 * found.variance,
            echo=echo,
            coarseness=count * coarseness,
            strength=count * (strength if gain is None else min(strength, np.exp(-2 * coarseness))),
        ).plus(self.before)
        variance = np.diag(transformed(inverse, total.scatter)).reshape(c.shape)
        c, bias = inverse @ total.target, inverse @ total.truncation
        variance = variance + np.finfo(kernels.dtype).eps ** 1.5 * c**2 + 1e-300
        return Attempt(scheme, total, found, coarseness, c, variance, bias)

    def _excess(self, rule: Rule, scheme: Scheme) -> Excess:
        if scheme.noise is None or not (scheme.lag or self.positions):
            return Excess.of(np.zeros((len(self.x) * (1 + self.positions),) * 2))
        return Excess.of(noise.excess(scheme.noise, self.h, rule))

    def _target(self, rows: _Rows, terms: int) -> np.ndarray:
        change = rows.rule.change(self.x[-self.equations :])
        if self.kernels.drift.known is not None:
            none = np.zeros((terms, self.equations))
            known = self.kernels.drifts(none, self.t, rows.states, rows.excess)
            change -= rows.rule.integral(known[-self.equations :])
            if not np.isfinite(change[:, rows.valid]).all():
                raise ValueError("the known part of the drift is NaN or infinite on the data")
        return self.kernels.project(self.t, rows.past, np.where(rows.valid, change, 0))

    def _truncation(
        self, rows: _Rows, scheme: Scheme, c: np.ndarray, drifts: np.ndarray, coarseness: float
    ) -> np.ndarray | None:
        """Σ z × the quadrature's error, by comparison with the next order, if runs are that long."""
        finer = stencils.rule(self.h, scheme.accuracy + 1 + self.positions, self.positions)
        better = drifts = drifts[-self.equations :]
        if self.positions:
            better = self.kernels.drifts(
                c, self.t, finer.states(self.x), self._excess(finer, scheme)
            )
        missed = finer.integral(better[-self.equations :]) - rows.rule.integral(drifts)
        if not (both := rows.valid & np.isfinite(missed[0])).any():
            return None
        # Each later term of the series is at most 1 − exp(−coarseness) of the one before.
        factor = np.count_nonzero(rows.valid) / np.count_nonzero(both) * np.exp(min(coarseness, 2))
        return factor * self.kernels.project(self.t, rows.past, np.where(both, missed, 0))

    def _simulate(
        self, rows: _Rows, scheme: Scheme, c: np.ndarray, rate: float
    ) -> tuple[shooting.Shots, np.ndarray, np.ndarray, np.ndarray] | None:
        """The shots, and what turns a score into Newton's step.

        Then the integrator's own error: its sum with the instruments, and its mean square.
        """
        assert scheme.noise is not None
        kernels, count = self.kernels, np.count_nonzero(rows.valid)
        h = np.broadcast_to(self.h, self.t.shape)
        if (steps := math.ceil(rate * np.quantile(h[rows.valid], 0.99) / 0.7)) > 30:
            return None
        sigma, steps = noise.root(scheme.noise.value[0]), max(steps, 1)
        seed = self.before.rows if self.before else 0
        shots = shooting.shoot(kernels, c, sigma, steps, seed, self.t, self.x, h)
        reach = 3 * (np.nanmax(self.x, axis=1) - np.nanmin(self.x, axis=1))
        tame = rows.valid & np.all(np.abs(shots.error) <= reach[:, None], axis=0)
        if np.count_nonzero(tame) < 0.999 * count:
            return None

        few = np.unique(rows._replace(valid=tame).sample(4096))
        some, past = (self.t[few], self.x[:, few], h[few]), np.full_like(rows.past, np.nan)
        past[:, few] = rows.past[:, few]
        sums = kernels.products(self.t, past, self.x, rows.rule.integral, rows.excess)
        slope = shooting.sensitivity(kernels, c, *some, past[:, few])
        scale = np.repeat(np.sqrt(np.diag(sums[0])) + 1e-150, self.equations)
        bend = slope @ np.kron(solver(*sums, kernels.dtype), np.eye(self.equations))
        gain = (
            np.linalg.inv(np.eye(c.size) + bend * scale / scale[:, None]) * scale[:, None] / scale
        )

        coarse, fine = (shooting.shoot(kernels, c, 0 * sigma, n * steps, 0, *some) for n in (1, 2))
        missed = np.nan_to_num(fine.error - coarse.error)
        truncation = kernels.project(some[0], past[:, few], missed[-self.equations :])
        shots = shooting.Shots(*np.where(tame, shots, 0))
        return shots, gain, truncation * count / few.size, np.mean(missed**2, axis=1)

    def _echo(self, rows: _Rows, lag: int, span: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        """Σ residual × those that end at its instrument, and the variance if they are unrelated.

        `residuals` may be a pair: the rule's own, and those of the shortest rule.
        """
        own, short = residuals if residuals.ndim == 3 else (residuals, residuals)
        short = np.where(np.isfinite(short[0]), short, 0)
        latest = rows.rule.first - lag - 1
        earlier = rows.valid * sum(ahead(short, latest - j) for j in range(max(lag, 1)))
        # The fit has already taken out the part of `earlier` that the instruments explain.
        explained = np.sum((span.T @ self.kernels.project(self.t, rows.past, earlier)) ** 2, axis=0)
        left = 1 - explained * self.step / (np.einsum("in,in->i", earlier, earlier) + 1e-300)
        blocks = noise.blocked(own * earlier, min(8 * lag + 1, self.t.size // 64 + 1)).sum(axis=-1)
        return np.array([blocks.sum(axis=1), np.sum(blocks**2, axis=1) * left.clip(0.05)])
