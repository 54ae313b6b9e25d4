"""One piece of a recording: cleaned, fitted, checked, and added to the summary of those before."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from jaxinfer.data import faults, spikes
from jaxinfer.data.faults import Rails
from jaxinfer.data.timeseries import Recorded, Samples, Stretch
from jaxinfer.inference.allowances import baseline, maps, misfit, schemes
from jaxinfer.inference.allowances.misfit import Changes, Misfit
from jaxinfer.inference.bases.functions import FrozenBasis
from jaxinfer.inference.estimator import diffusion, midpoint, stencils
from jaxinfer.inference.estimator.flows import FlowRegression
from jaxinfer.inference.estimator.kernels import Kernels
from jaxinfer.inference.estimator.maps import MapRegression
from jaxinfer.inference.estimator.regression import PLAINEST, Attempt, Regression, Scheme
from jaxinfer.status import Status

LEAST_LAGS = {"auto": 1, "clean": 0, "lagged": 1}  # of each instrumental method
THOROUGH = 32  # The costlier checks see one in so many pieces, and the last.
MOST_REPEATS = 0.45  # of the samples
UNEXPLAINED = 4  # standard deviations of a residual, past which an input is no cause of a spike


class Findings(NamedTuple):
    """What the pieces have shown about the recording. An array is 0.0 until it is needed."""

    pieces: int = 0
    status: Status | None = None
    outliers: int = 0
    periods: Float[np.ndarray, "variables"] = 0.0  # of wrapped angles
    rails: Rails | None = None
    hum: tuple[float, ...] = ()  # radians a sample
    level: Float[np.ndarray, "variables"] = 0.0  # where the baseline has got to
    baseline: Float[np.ndarray, "2 variables"] = 0.0  # rows × its mean, and its mean square
    weakest: Float[np.ndarray, "state"] | None = None  # the least predictable combination
    jumps: Float[np.ndarray, "equations equations"] = 0.0  # rows × what they would add to D
    repeats: int = 0  # samples that were taken as missing

    @property
    def sound(self) -> bool:
        """Whether no check has failed so far."""
        return self.status is None or bool(self.status == "ok")

    @property
    def significance(self) -> float:
        """The level of the latest piece's checks. However many there are, their sum stays small."""
        return misfit.LEVEL / self.pieces**2


class Summary(NamedTuple):
    """What is kept of the pieces so far."""

    kernels: Kernels
    diffusion_kernels: Kernels | None
    scheme: Scheme | None = None
    sums: Any = None  # `Sums`; or `PathSums`, until the midpoint estimator has solved them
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
    old: Summary, data: Stretch, recorded: Recorded, method: str, levels: bool, final: bool
) -> tuple[Summary, Stretch]:
    """The summary with `data`, and those data as they were fitted. `levels` allows a baseline."""
    seen = old.findings._replace(pieces=old.findings.pieces + 1)
    if recorded == "iterates":
        return _map_added(old, data, seen, method)
    auto, thorough = method == "auto", final or seen.pieces % THOROUGH == 1

    # Faults that show without a model. Positions that were integrated here have none of their own.
    measured = slice(len(data.x) // 2 if recorded == "velocities" else 0, None)
    data, seen = _unwrapped(data, seen, measured)
    if method in midpoint.METHODS:
        sums = midpoint.gather(old.kernels, data, recorded).plus(old.sums)
        return old._replace(sums=sums, findings=seen), data
    outliers: list[int] = []
    if auto:
        if thorough and recorded != "velocities":
            rails = faults.rails(data.x)
            seen = seen._replace(rails=rails) if np.isfinite(rails).any() else seen
        if recorded != "velocities":
            data, seen = _without_repeats(data, seen)
        data = _without_known_faults(data, seen)
        outliers = spikes.among_steps(data.x[measured], stencils.intervals(*data), seen.rails)
        if old.diffusion_kernels:  # Jumps may be just what a noise that varies looks like.
            outliers = np.compress(~spikes.jumps(data.x, outliers).any(axis=0), outliers).tolist()

    regression, fit = _fitted(old, data, recorded, method, seen.rails, outliers)
    if fit and outliers and regression.abrupt:
        outliers = _unexplained(FlowRegression(old.kernels, data, recorded), fit, outliers)
        regression, fit = _fitted(old, data, recorded, method, seen.rails, outliers)
    if fit is None:
        return old, data

    # Faults that only the residuals show: hum, a baseline, and noise with a memory.
    if auto and thorough:
        regression, fit, hum = schemes.without_hum(regression, fit, seen.hum)
        seen = seen._replace(hum=hum)
    slow = misfit.changes(regression, fit)
    if auto and levels:
        regression, fit, slow, seen = _without_baseline(regression, fit, slow, seen)
    if seen.sound:
        left = None
        if thorough:
            fit, slow, left = _without_memory(regression, fit, slow, auto, seen)
        status = misfit.status(
            slow,
            left,
            seen.significance,
            constant_noise=old.diffusion_kernels is None,
            suggest_order=recorded == "states",
            suggest_auto=not fit.scheme.lag,
        )
        seen = seen._replace(status=status)

    # Where there are jumps, about as many more are too small to be told from the noise. They add
    # to D alike in each piece, so their variance counts once for each pair of pieces.
    jumps = spikes.jumps(data.x, outliers)
    hidden = (
        np.count_nonzero(jumps, axis=1) * 0.6 * spikes.OUTLYING**2 * np.diag(fit.noise.diffusion)
    )
    fit.total.noise_variance[0] += np.abs(np.outer(hidden, hidden)) * (2 * seen.pieces - 1)
    if not regression.positions:  # A jump of a position is no kick, but the tracker's mistake.
        seen = _with_jumps(seen, jumps[regression.last] / regression.step**0.5)
    seen = seen._replace(outliers=seen.outliers + len(outliers), weakest=fit.rows.forecast.weakest)
    return _with_fit(old, regression, fit, seen)


def _with_jumps(seen: Findings, jumps: Float[np.ndarray, "equations jumps"]) -> Findings:
    return seen._replace(jumps=seen.jumps + jumps @ jumps.T) if jumps.any() else seen


def _map_added(old: Summary, data: Stretch, seen: Findings, method: str) -> tuple[Summary, Stretch]:
    """`added` for a map. Only its own residuals can show an outlier."""
    regression, outliers = MapRegression(old.kernels, data, old.sums), 0
    constant_noise = old.diffusion_kernels is None
    if method == "auto" and constant_noise:
        regression, outliers, jumps = maps.without_outliers(regression)
        seen = _with_jumps(seen, jumps)
    if (fit := maps.fitted(regression, old.scheme, method)) is None:
        return old, data
    if seen.sound:
        status = misfit.status(
            misfit.changes(regression, fit),
            misfit.misfit(regression, fit),
            seen.significance,
            constant_noise=constant_noise,
            suggest_order=regression.order == 1,
            suggest_auto=method != "auto" and not fit.scheme.lag,
        )
        seen = seen._replace(status=status)
    return _with_fit(old, regression, fit, seen._replace(outliers=seen.outliers + outliers))


def _with_fit(
    old: Summary, regression: Regression, fit: Attempt, seen: Findings
) -> tuple[Summary, Stretch]:
    kernels = old.diffusion_kernels
    squares = diffusion.gather(kernels, regression, fit, old.squares) if kernels else None
    new = old._replace(scheme=fit.scheme, sums=fit.total, squares=squares, findings=seen)
    return new, Stretch(regression.t, regression.x)


def _unwrapped(data: Stretch, seen: Findings, measured: slice) -> tuple[Stretch, Findings]:
    """A variable that an earlier piece found to be an angle stays one."""
    periods = seen.periods + np.zeros(len(data.x))
    for i in range(len(data.x))[measured]:
        periods[i] = periods[i] or faults.period(data.x[i])
    return Stretch(data.t, faults.unwrapped(data.x, periods)), seen._replace(periods=periods)


def _without_repeats(data: Stretch, seen: Findings) -> tuple[Stretch, Findings]:
    """They count as missing, unless that would leave too few steps."""
    stale = np.any([faults.repeats(values) for values in data.x], axis=0)
    if (share := stale.mean()) > MOST_REPEATS:
        why = (
            f"{share:.0%} of the samples repeat the one before, as if a sensor were read faster "
            "than it updates. Keep only the samples that are new, and give their times="
        )
        return data, seen._replace(status=Status.named("wrong noise", why))
    if share:
        data = Stretch(data.t, np.where(stale, np.nan, data.x))
    return data, seen._replace(repeats=seen.repeats + int(stale.sum()))


def _without_known_faults(data: Stretch, seen: Findings) -> Stretch:
    """Without the hum and the baseline that earlier pieces had."""
    t, x = data
    for frequency in seen.hum:
        x = x - faults.hum(x, frequency)
    return Stretch(t, x - np.reshape(seen.level, (-1, 1)) if np.any(seen.level) else x)


def _fitted(
    old: Summary,
    data: Stretch,
    recorded: Recorded,
    method: str,
    rails: Rails | None,
    outliers: list[int],
) -> tuple[Regression, Attempt | None]:
    """Without the `outliers`, from the scheme of the earlier pieces on."""
    if outliers:
        data = Stretch(data.t, data.x.copy())
        data.x[:, outliers] = np.nan
    regression = FlowRegression(old.kernels, data, recorded, old.sums, rails)
    # A method that was asked for starts with the quadrature that it has inside `jit`.
    plain = method == "auto" or regression.positions or regression.abrupt or regression.h.size > 1
    scheme = old.scheme or Scheme(accuracy=2 if plain else 4, lag=0)
    fit = schemes.accurate(regression, scheme._replace(lag=max(scheme.lag, LEAST_LAGS[method])))
    if fit is None and method == "auto" and not scheme.lag:  # Runs of two samples allow no lag.
        fit = schemes.accurate(regression, scheme)
    return regression, fit


def _unexplained(whole: Regression, fit: Attempt, outliers: list[int]) -> list[int]:
    """The outliers that stay such once the model is known: an input may explain a sudden change."""
    r = whole.residuals(whole.rows(PLAINEST), fit.coefficients).own
    usual = np.sum(fit.residuals.own**2, axis=1, keepdims=True) / fit.rows.size
    far = np.any(r**2 > UNEXPLAINED**2 * usual, axis=0)
    return [k for k in outliers if far[max(k - 1, 0) : k + 1].any()]


def _without_baseline(
    regression: Regression, fit: Attempt, slow: Changes, seen: Findings
) -> tuple[Regression, Attempt, Changes, Findings]:
    """After the first piece, one is sought only if earlier ones had one, or the drift hints so."""
    expected = bool(np.any(seen.baseline) or np.any(seen.level))
    hinted = slow.drift.worst(0.1 / seen.pieces, tolerated=0.01)
    if not (seen.pieces == 1 or expected or hinted):
        return regression, fit, slow, seen
    removed: Samples = np.reshape(seen.level, (-1, 1))
    if found := baseline.levelled(regression, fit, expected):
        regression, fit, curve = found
        removed, slow = removed + curve[:, fit.rows.valid], misfit.changes(regression, fit)
    if found or np.any(seen.level):
        means = np.array([removed.mean(axis=1), np.mean(removed**2, axis=1)])
        seen = seen._replace(level=means[0], baseline=seen.baseline + fit.rows.size * means)
    return regression, fit, slow, seen


def _without_memory(
    regression: Regression, fit: Attempt, slow: Changes, auto: bool, seen: Findings
) -> tuple[Attempt, Changes, Misfit]:
    """With a longer lag, where one may be chosen. A drift that changes would pass for a memory."""
    if not (auto and fit.scheme.lag) or slow.drift.worst(misfit.LEVEL, misfit.DRIFT):
        return fit, slow, misfit.misfit(regression, fit)
    later, left = schemes.distant(regression, fit, share=seen.pieces**-2)
    return later, slow if later is fit else misfit.changes(regression, later), left
