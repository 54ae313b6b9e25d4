"""One piece of a recording: cleaned, fitted, checked, and added to the summary of those before."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxinfer.data import faults, spikes
from jaxinfer.data.timeseries import Stretch
from jaxinfer.inference.allowances import baseline
from jaxinfer.inference.allowances import misfit as moments
from jaxinfer.inference.allowances import schemes as allowances
from jaxinfer.inference.bases.functions import FrozenBasis
from jaxinfer.inference.estimator import diffusion, maps, midpoint, stencils
from jaxinfer.inference.estimator.kernels import Kernels
from jaxinfer.inference.estimator.regression import Attempt, Regression, Scheme
from jaxinfer.status import Status

LAGS = {"auto": 1, "clean": 0, "lagged": 1}  # the least


class Findings(NamedTuple):
    """What the pieces have shown about the recording. Arrays run over its variables."""

    pieces: int = 0
    status: Status | None = None
    outliers: int = 0
    periods: Any = 0.0  # of wrapped angles
    rails: np.ndarray | None = None
    hum: tuple[float, ...] = ()  # radians a sample
    level: Any = 0.0  # where the baseline has got to
    baseline: Any = 0.0  # rows × its mean, and its mean square
    weakest: np.ndarray | None = None  # the combination of variables that is least predictable

    @property
    def sound(self) -> bool:
        """Whether no check has failed so far."""
        return self.status is None or bool(self.status == "ok")


class Summary(NamedTuple):
    """What is kept of the pieces so far. `sums` are `PathSums` until the paper's are solved."""

    kernels: Kernels
    diffusion_kernels: Kernels | None
    scheme: Scheme | None = None
    sums: Any = None
    squares: diffusion.SquareSums | None = None
    findings: Findings = Findings()

    def frozen(self, variables: int) -> "Summary":
        """With the user's functions as they compute now."""
        first, second = self.kernels.frozen(variables), self.diffusion_kernels
        return self._replace(kernels=first, diffusion_kernels=second and second.frozen(variables))

    @property
    def traces(self) -> list[FrozenBasis]:
        """Those of the user's functions: the basis, the known part, and the diffusion's basis."""
        drifts = [kernels.drift for kernels in (self.kernels, self.diffusion_kernels) if kernels]
        nodes = jax.tree.leaves(drifts, is_leaf=lambda node: isinstance(node, FrozenBasis))
        return [node for node in nodes if isinstance(node, FrozenBasis)]


def added(
    old: Summary, data: Stretch, recorded: str, method: str, levels: bool, final: bool
) -> tuple[Summary, Stretch]:
    """The summary with `data`, and those data as they were fitted. `levels` allows a baseline.

    The costlier checks see the `final` piece, the first, and every 32nd in between.
    """
    seen, auto = old.findings._replace(pieces=old.findings.pieces + 1), method == "auto"
    if recorded == "iterates":
        return _iterated(old._replace(findings=seen), data, method)
    thorough = final or seen.pieces % 32 == 1
    first = len(data.x) // 2 * (recorded == "velocities")  # variables before it were not recorded
    data, seen = _cleaned(data, seen, first, auto, thorough)
    if method not in LAGS:
        sums = midpoint.gather(old.kernels, data, recorded).plus(old.sums)
        return old._replace(sums=sums, findings=seen), data

    outliers = (
        spikes.among_steps(data.x[first:], stencils.intervals(*data), seen.rails) if auto else []
    )
    regression, fit = _fitted(old, data, recorded, method, seen.rails, outliers)
    if fit and len(outliers) and regression.abrupt:  # An input may explain a sudden change.
        whole = Regression(old.kernels, data, recorded)
        r = whole.residuals(whole.rows(Scheme(2, 0)), fit.coefficients).own
        far = np.any(r**2 > 16 * np.sum(fit.residuals.own**2, axis=1)[:, None] / fit.rows.size, 0)
        outliers = [k for k in outliers if far[max(k - 1, 0) : k + 1].any()]
        regression, fit = _fitted(old, data, recorded, method, seen.rails, outliers)
    if fit is None:
        return old, data
    seen = seen._replace(outliers=seen.outliers + len(outliers))
    if auto and thorough:
        regression, fit, hum = allowances.quiet(regression, fit, seen.hum)
        seen = seen._replace(hum=hum)
    changes, expected = moments.change(regression, fit), np.any(seen.baseline) or np.any(seen.level)
    hinted = changes[0].worst(0.1 / seen.pieces, 0.01)
    if auto and levels and (seen.pieces == 1 or expected or hinted):
        regression, fit, found = baseline.levelled(regression, fit, bool(expected))
        seen = _with_baseline(seen, fit, found)
        changes = changes if found is None else moments.change(regression, fit)
    left, sound = None, seen.sound
    if thorough and sound and auto and fit.scheme.lag and not changes[0].worst(moments.LEVEL, 0.1):
        near, (fit, left) = fit, allowances.distant(regression, fit)
        changes = changes if fit is near else moments.change(regression, fit)
    elif thorough and sound:
        left = moments.misfit(regression, fit)
    if sound:
        level, even = moments.LEVEL / seen.pieces**2, old.diffusion_kernels is None
        status = moments.status(*changes, left, level, even, fit.scheme.lag, recorded == "states")
        seen = seen._replace(status=status)
    kernels, seen = old.diffusion_kernels, seen._replace(weakest=fit.rows.forecast.weakest)
    squares = diffusion.gather(kernels, regression, fit, old.squares) if kernels else None
    # Where there are jumps, about as many more are too small to be told from the noise.
    unseen = spikes.jumps(data.x, outliers) * 0.6 * spikes.OUTLYING**2 * np.diag(fit.noise.value[0])
    fit.total.noise_variance[0] += np.abs(np.outer(unseen, unseen)) * (2 * seen.pieces - 1)
    new = old._replace(scheme=fit.scheme, sums=fit.total, squares=squares, findings=seen)
    return new, Stretch(data.t, regression.x)


def _iterated(old: Summary, data: Stretch, method: str) -> tuple[Summary, Stretch]:
    """`added` for a map. Only its own residuals can show an outlier."""
    seen, kernels = old.findings, old.diffusion_kernels
    regression, fit, outliers = maps.fitted(
        old.kernels, data, old.sums, old.scheme, method, not kernels
    )
    if fit is None:
        return old, data
    seen = seen._replace(outliers=seen.outliers + outliers)
    if seen.sound:
        found = *moments.change(regression, fit), moments.misfit(regression, fit)
        level, lag = moments.LEVEL / seen.pieces**2, fit.scheme.lag or method == "auto"
        status = moments.status(*found, level, not kernels, lag, regression.order == 1)
        seen = seen._replace(status=status)
    squares = diffusion.gather(kernels, regression, fit, old.squares) if kernels else None
    new = old._replace(scheme=fit.scheme, sums=fit.total, squares=squares, findings=seen)
    return new, Stretch(data.t, regression.x)


def _fitted(
    old: Summary, data: Stretch, recorded: str, method: str, rails: Any, outliers: list[int]
) -> tuple[Regression, Attempt | None]:
    if outliers:
        data = Stretch(data.t, data.x.copy())
        data.x[:, outliers] = np.nan
    regression = Regression(old.kernels, data, recorded, old.sums, rails)
    plain = method == "auto" or regression.positions or regression.abrupt or regression.h.size > 1
    scheme = old.scheme or Scheme(2 if plain else 4, 0)  # a given method starts as it does in JAX
    fit = allowances.accurate(regression, scheme._replace(lag=max(scheme.lag, LAGS[method])))
    if fit is None and method == "auto" and not scheme.lag:  # runs of two samples
        fit = allowances.accurate(regression, scheme)
    return regression, fit


def _cleaned(
    data: Stretch, seen: Findings, first: int, auto: bool, thorough: bool
) -> tuple[Stretch, Findings]:
    """Unwrapped, and without the hum and the baseline that earlier pieces had."""
    t, x = data
    periods = seen.periods + np.zeros(len(x))
    periods[first:] = [periods[i] or faults.period(x[i]) for i in range(first, len(x))]
    x, seen = faults.unwrapped(x, periods), seen._replace(periods=periods)
    if not auto:
        return Stretch(t, x), seen
    if thorough and not first and np.isfinite(rails := faults.rails(x)).any():
        seen = seen._replace(rails=rails)
    for frequency in seen.hum:
        x = x - faults.hum(x, frequency)
    x = x - np.reshape(seen.level, (-1, 1)) if np.any(seen.level) else x
    return Stretch(t, x), seen


def _with_baseline(seen: Findings, fit: Attempt, found: np.ndarray | None) -> Findings:
    if found is None and not np.any(seen.level):
        return seen
    whole = np.reshape(seen.level, (-1, 1)) + (
        np.zeros(1) if found is None else found[:, fit.rows.valid]
    )
    means = np.array([whole.mean(axis=1), np.mean(whole**2, axis=1)])
    return seen._replace(level=means[0], baseline=seen.baseline + fit.rows.size * means)
