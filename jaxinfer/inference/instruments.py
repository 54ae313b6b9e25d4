"""The default estimator: instrumental variables, with the rule and lag that the residuals ask for.

A residual has mean zero given the past, so it is uncorrelated with the basis at any earlier state.
Setting that correlation to zero gives linear equations for the coefficients.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from jaxinfer.inference import noise, scatter, stencils
from jaxinfer.inference.kernels import Excess, Kernels
from jaxinfer.inference.records import Stretch
from jaxinfer.inference.stencils import Rule, ahead
from jaxinfer.inference.sums import Sums, solver, spanned, transformed

FALSE_ALARM = 0.01  # the chance of taking clean data for noisy, which only costs some precision
NEGLIGIBLE = 0.3  # a quadrature error, in standard errors
ACCURACIES = {False: (2, 3, 4, 6, 8), True: (2, 4, 6)}  # from whole states, from positions


class Scheme(NamedTuple):
    accuracy: int  # the order of the quadrature
    lag: int  # samples between an instrument and the first that its row reads
    width: float  # the delay, in samples, of each stage that smooths the instruments
    noise: noise.Noise | None  # what the basis is corrected for


class _Attempt(NamedTuple):
    scheme: Scheme
    total: Sums
    noise: noise.Noise
    coarseness: float
    variance: np.ndarray
    bias: np.ndarray


class Piece:
    """Samples in memory, fitted together with the sums of all before them."""

    def __init__(
        self, kernels: Kernels, data: Stretch, recorded: str, before: Sums | None, lag: int | None
    ) -> None:
        self.kernels, self.before, self.lag = kernels, before, lag
        self.t, self.x = data
        self.h = stencils.intervals(*data)
        self.step = float(np.nanmean(self.h))
        self.positions = recorded == "positions"
        self.equations = len(self.x) // (2 if recorded in ("both", "velocities") else 1)
        self.tested = slice(-self.equations if recorded == "velocities" else 0, None)

    def fit(self, scheme: Scheme | None) -> tuple[Scheme | None, Sums | None]:
        """Start from the last piece's `scheme`, and return this one's with the new total."""
        if scheme is None:
            present = np.isfinite(self.x[0])
            broken = np.count_nonzero(present & ~ahead(present, 1)) > 0.02 * present.sum()
            accuracy = 2 if broken or self.positions else 4
            scheme = Scheme(accuracy, self.positions if self.lag is None else self.lag, 0.0, None)
        best = self._settle(scheme) or self._settle(scheme._replace(accuracy=2))
        if best is None:
            return None, self.before
        for accuracy in ACCURACIES[self.positions]:
            if accuracy <= best.scheme.accuracy:
                continue
            unit = best.variance + 1e-300
            if (error := np.max(best.bias**2 / unit)) < NEGLIGIBLE**2:
                break
            trial = self._settle(best.scheme._replace(accuracy=accuracy))
            if trial is None or np.max((trial.bias**2 + trial.variance) / unit) > 1 + error:
                break
            best = trial
        return best.scheme, best.total

    def _settle(self, scheme: Scheme) -> _Attempt | None:
        """Refit until the noise that a fit assumes is the noise that it finds."""
        for _ in range(8):
            if (fit := self._attempt(scheme)) is None:
                return None
            if scheme.lag == 0:
                total, variance = fit.total.echo[:, self.tested]
                limit = ndtri(FALSE_ALARM / 2 / len(total)) ** 2
                if self.lag == 0 or np.all(total**2 <= limit * variance):
                    break
                scheme = scheme._replace(lag=1)
                continue
            width, old = self._width(fit), scheme.noise
            if old is not None and abs(width - scheme.width) < 0.2 + 0.25 * width:
                moved = (fit.noise.value - old.value)[1] ** 2
                if np.all(moved <= fit.noise.variance[1] + (0.01 * old.value[1]) ** 2):
                    break
            scheme = scheme._replace(width=width, noise=fit.noise)
        return fit

    def _width(self, fit: _Attempt) -> float:
        """Smooth over the time in which diffusion outgrows the noise, if the drift allows it."""
        diffusion, measurement = np.diagonal(fit.noise.value, axis1=1, axis2=2)
        diffusion = np.maximum(diffusion, np.sqrt(np.diag(fit.noise.variance[0]))) + 1e-300
        ratio = max(np.max((measurement / diffusion)[-self.equations :]), 0) / self.step
        if self.positions:
            width = min(0.7 * (ratio / self.step**2) ** 0.25 - 0.5, 0.3 / (fit.coarseness + 1e-9))
        else:
            width = min(np.sqrt(0.25 + ratio) - 0.5, 0.5 / (fit.coarseness + 1e-9))
        return float(np.clip(width, 0, self.t.size / 400))

    def _past(self, scheme: Scheme, rule: Rule, states: np.ndarray) -> tuple[np.ndarray, float]:
        """The state at which each row's instruments are taken, and how well it predicts the row's."""
        if scheme.lag == 0 and not self.positions:
            return states, 1.0
        past = self.x
        for _ in range((3 if self.positions else 1) * (scheme.width > 0)):
            past = _smoothed(past, scheme.width)
        if self.positions:
            past = np.concatenate([past, (past - ahead(past, -1)) / ahead(self.h, -1)])
        linked = sum(ahead(self.x[0], rule.first - j) for j in range(scheme.lag + 1))
        return _predicted(ahead(past, rule.first - scheme.lag) + 0 * linked, states)

    def _residuals(
        self, rule: Rule, c: np.ndarray, found: noise.Noise | None
    ) -> tuple[np.ndarray, np.ndarray]:
        drifts = self.kernels.drifts(c, self.t, rule.states(self.x), self._excess(rule, found))
        drifts = drifts[-len(self.x) :]
        return rule.change(self.x) - rule.integral(drifts), drifts

    def _excess(self, rule: Rule, found: noise.Noise | None) -> Excess:
        size = len(self.x) * (1 + self.positions)
        none = found is None or not self._usable(rule).any()
        return Excess.of(np.zeros((size, size)) if none else noise.excess(found, self.h, rule))

    def _usable(self, rule: Rule) -> np.ndarray:
        first = self.x[:1]
        return np.isfinite(rule.integral(rule.states(first)[-1]) + rule.change(first[0]))

    def _attempt(self, scheme: Scheme) -> _Attempt | None:
        kernels, t, last = self.kernels, self.t, slice(-self.equations, None)
        rule = stencils.rule(self.h, scheme.accuracy, self.positions)
        states = rule.states(self.x)
        past, strength = self._past(scheme, rule, states)
        valid = self._usable(rule) & np.isfinite(past[0])
        if not (rows := np.count_nonzero(valid)):
            return None
        past = np.where(valid, past, np.nan)
        excess = self._excess(rule, scheme.noise)
        gram, cross = kernels.products(t, past, states, rule.integral, excess)
        if not np.isfinite(gram + cross).all():
            raise FloatingPointError(np.flatnonzero(~np.isfinite(np.diag(gram + cross))))

        c, change = np.zeros((len(gram), self.equations)), rule.change(self.x)
        if kernels.drift.known is not None:
            change = self._residuals(rule, c, scheme.noise)[0]
        target = kernels.project(t, past, np.where(valid, change[last], 0))
        if not np.isfinite(target).all():
            raise ValueError("the known part of the drift is not finite on the data")
        old = self.before[:4] if self.before else (0, 0, 0, 0)
        inverse = solver(gram + old[1], cross + old[2], kernels.dtype)
        c = inverse @ (target + old[3])

        residuals, drifts = self._residuals(rule, c, scheme.noise)
        residuals = np.where(valid, residuals, 0)
        sample = np.flatnonzero(valid)[np.linspace(0, rows - 1, _points(len(self.x)), dtype=int)]
        jacobians = kernels.jacobians(c, t[sample], states[:, sample])
        rates = np.abs(np.linalg.eigvals(jacobians[:: len(sample) // 32])).max(axis=1)
        coarseness = float(np.median(rates)) * self.step
        found = noise.estimate(
            residuals, valid, self.h, scheme.accuracy, jacobians, self._windows(scheme)
        )

        finer = stencils.rule(self.h, scheme.accuracy + 1 + self.positions, self.positions)
        if self.positions:
            missed = residuals - self._residuals(finer, c, scheme.noise)[0]
        else:
            missed = finer.integral(drifts[last]) - rule.integral(drifts[last])
        both = valid & np.isfinite(missed[0])
        truncation = kernels.project(t, past, np.where(both, missed, 0))
        # Later terms of the series shrink by no less than 1 − exp(−coarseness) each.
        truncation *= rows / max(np.count_nonzero(both), 1) * np.exp(min(coarseness, 2))
        if not both.any():
            truncation = cross @ c * coarseness**2 / 12

        span = spanned(gram, kernels.dtype)[0]
        scores = kernels.scores(t, past, residuals[last])
        spare = (rows + old[0]) / max(rows + old[0] - len(gram), 1)
        diffusion = found.value[0, last, last]
        total = Sums(
            rows,
            gram,
            cross,
            cross @ c + scores.sum(axis=0),  # `target` again, with less rounding
            spare * scatter.covariance(scores, gram, span, residuals[last], diffusion),
            truncation,
            rows * spare * found.value,
            (rows * spare) ** 2 * found.variance,
            np.zeros((2, len(self.x))) if scheme.lag else self._echo(past, span, residuals, drifts),
            rows * coarseness,
            rows * strength,
        ).plus(self.before)
        variance = np.diag(transformed(inverse, total.scatter))
        bias = (inverse @ total.truncation).ravel()
        return _Attempt(scheme, total, found, coarseness, variance, bias)

    def _windows(self, scheme: Scheme) -> list[np.ndarray]:
        if scheme.lag == 0:
            return [np.ones(1)]
        length = 4 + round(10 * scheme.width) if self.positions else 2 + round(4 * scheme.width)
        return [np.ones(1), np.hanning(length + 2)[1:-1]]

    def _echo(
        self, past: np.ndarray, span: np.ndarray, residuals: np.ndarray, drifts: np.ndarray
    ) -> np.ndarray:
        """Σ residual × the last one that lies wholly in its past, and the variance if clean."""
        rule = stencils.rule(self.h, 2, self.positions)
        earlier = ahead(rule.change(self.x) - rule.integral(drifts), -1 - self.positions)
        earlier = np.where(np.isfinite(earlier[0] + past[0]), earlier, 0)
        # The fit has already taken out the part of `earlier` that the instruments explain.
        explained = np.sum((span.T @ self.kernels.project(self.t, past, earlier)) ** 2, axis=0)
        left = 1 - explained * self.step / (np.einsum("in,in->i", earlier, earlier) + 1e-300)
        products = residuals * earlier
        squares = np.einsum("in,in->i", products, products)
        return np.array([products.sum(axis=1), squares * left.clip(0.05)])


def _points(variables: int) -> int:
    """How many Jacobians are averaged; each costs the fourth power of the number of variables."""
    return int(np.clip(2e6 / variables**4, 32, 2048))


def _smoothed(x: np.ndarray, width: float) -> np.ndarray:
    """An exponential mean of the samples so far, made of increments so that no break enters it."""
    from scipy.signal import lfilter  # slow to import, and clean data do without

    pole = width / (1 + width)
    return x - lfilter([pole], [1, -pole], np.nan_to_num(x - ahead(x, -1)))


def _predicted(past: np.ndarray, states: np.ndarray) -> tuple[np.ndarray, float]:
    """The linear forecast of `states` from `past`, and their least squared canonical correlation."""
    both = np.flatnonzero(np.isfinite(past[0] + states[-1] + past[-1]))
    if both.size < 10 * len(past):
        return past + 0 * past[-1], 1.0
    both = both[:: both.size // 2**14 + 1]
    a, b = past[:, both], states[:, both]
    centres = a.mean(axis=1, keepdims=True), b.mean(axis=1, keepdims=True)
    low, high = b.min(axis=1, keepdims=True), b.max(axis=1, keepdims=True)
    a, b = a - centres[0], b - centres[1]
    white_a, white_b = (spanned(y @ y.T, np.dtype(float))[0] for y in (a, b))
    shared = b @ a.T @ white_a
    correlations = np.linalg.svd(white_b.T @ shared, compute_uv=False)
    forecast = centres[1] + shared @ white_a.T @ (past - centres[0]) + 0 * past[-1]
    return forecast.clip(low, high), correlations.min(initial=1) ** 2
