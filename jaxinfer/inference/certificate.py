"""Whether a model works: its simulations resemble the recording, and its forecasts cover it.

Both checks see the latest data alone, so that their cost is bounded.
"""

from typing import TYPE_CHECKING, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int
from scipy.special import bdtr

from jaxinfer.inference import replicas
from jaxinfer.inference.diagnostics.simulations import FARTHEST, Runs
from jaxinfer.inference.estimator.regression import PLAINEST, Regression
from jaxinfer.inference.pieces import Summary
from jaxinfer.inference.refusals import SPARE
from jaxinfer.numerics.covariance import noise_matrix
from jaxinfer.status import OK, Status

if TYPE_CHECKING:
    from jaxinfer.inference.posterior import Posterior

SIMULATED = 2**13  # samples
COPIES = 16
UNLIKE = 4  # standard deviations of the simulations by which the recording may differ
WRONG_SIGN = 0.1  # of the time

HELD_OUT = 0.3  # of the latest data
ORIGINS = 48
PATHS = 39  # The second lowest and the second highest of so many bound a band of exactly 90%.
FARTHEST_AHEAD = 32  # samples
COVERAGE = 0.7  # the least that such a band may have
CHANCE = 0.02  # that a true model fails so by luck, where the origins are few
SLIGHT = 0.03  # of the change that is forecast: a miss that does not matter
LOST = 0.1  # of the paths
WIDEST = 3  # a band, in widths of the recorded range

BOUNDED = "Try the basis ji.bases.confining(data), which cannot run away"
NO_BASIS = "Leave out the basis, so that infer chooses a model"


class Forecasts(NamedTuple):
    """Those of the recorded variables from several origins, with what then happened or NaN."""

    paths: Float[np.ndarray, "origins paths times variables"]
    start: Float[np.ndarray, "origins variables"]
    truth: Float[np.ndarray, "origins times variables"]
    widths: Float[np.ndarray, "variables"]  # of the recorded range
    separate: int  # how many of their stretches do not overlap


def certified(posterior: "Posterior", total: Summary) -> Status:
    """Call it in the working precision of `total`, which is the posterior's own, frozen."""
    data = posterior._latest()[0]
    choice = posterior._problem.choice
    steps = np.flatnonzero(np.isfinite(np.diff(data.x[0])))
    if steps.size < SPARE:
        return Status.named("unchecked", "its latest data are too few to check it on")
    regression = replicas.regression_of(posterior, total, data.cut(steps[-SIMULATED:][0], None))
    copies = replicas.replicate(posterior, regression, jax.random.key(0), COPIES)
    names = posterior.names[posterior._recorded]
    signed = not choice or min(choice.scale.powers) == 1
    failed = _unlike(regression.x[-len(names) :], copies, names, signed)
    if failed is None:
        regression = replicas.regression_of(posterior, total, data)
        failed = _uncovered(_forecasts(posterior, regression, total), names)
    if failed is None:
        return OK
    status, what = failed
    advice = f"{BOUNDED}, or no basis" if status == "diverged" else NO_BASIS
    last_resort = "Fit a stretch that behaves alike throughout, or add what drives it as inputs="
    return Status.named(status, f"{what}. {last_resort if choice else advice}")


def _unlike(
    recorded: np.ndarray, copies: Runs, names: tuple[str, ...], signed: bool
) -> tuple[str, str] | None:
    """Only gross differences count here. `diagnostics` has finer tests, for longer recordings.

    Signs count if the variables are `signed` as they were recorded, and are no logarithms or roots.
    """
    seen = ~np.isnan(copies[0, 0])
    for name, x, made in zip(
        names, recorded[:, seen], copies[..., seen].swapaxes(0, 1), strict=True
    ):
        lost = np.any(np.abs(made - x.mean()) > FARTHEST * np.ptp(x), axis=1)
        if np.isinf(made).any() or lost.mean() > LOST:
            what = f"{lost.sum()} of {COPIES} simulations run away within the recording's length"
            return "diverged", what
        wrong = np.mean(made < 0) * (x.min() >= 0) + np.mean(made > 0) * (x.max() <= 0)
        shifts = (made.mean(axis=1) - x.mean()) / (x.std() + 1e-300)
        ratios = np.log2((made.std(axis=1) + 1e-300) / (x.std() + 1e-300))
        if signed and wrong > WRONG_SIGN and x.any():
            what = f"{name} never changes sign, but does in {wrong:.0%} of simulated samples"
        elif abs(ratio := ratios.mean()) > max(1, UNLIKE * ratios.std()):
            what = f"{name} varies {2**ratio:.2g} times as much in simulations"
        elif abs(shift := shifts.mean()) > max(1, UNLIKE * shifts.std()):
            what = f"the mean of {name} is off by {shift:.2g} standard deviations in simulations"
        else:
            continue
        return "unlike the recording", what
    return None


def _earlier(posterior: "Posterior", rows: Int[np.ndarray, "samples"]) -> tuple["Posterior", int]:
    """The model without the last of these `rows` of the latest data, and the first that it lacks.

    A recording that is too short to spare them is checked on data that the model has seen. So
    is one with a baseline, since another fit would give the variables another zero.
    """
    first = int(rows[int((1 - HELD_OUT) * rows.size)])
    if np.any(posterior._total.findings.baseline):
        return posterior, first
    try:
        return posterior._before(first), first
    except ValueError:
        return posterior, int(rows[0])


def _forecasts(posterior: "Posterior", regression: Regression, total: Summary) -> Forecasts:
    """By the parameters of the earlier data, for about as long as the recording remembers."""
    rng, count = np.random.default_rng(0), len(posterior.measurement_noise)
    t, x, step = regression.t, regression.x[-count:], regression.step * posterior._clock[1]
    times, states, error = _starts(posterior, regression, total)
    known = np.flatnonzero(np.isfinite(states.sum(axis=0) + x[0]))
    fitted, first = _earlier(posterior, known)
    runs = np.cumsum(np.isnan(t))
    known = known[known >= first]
    horizon = _horizon(x, min(np.bincount(runs[known]).max() // 3, FARTHEST_AHEAD))
    known = known[runs[np.minimum(known + 1, t.size - 1)] == runs[known]]
    origins = known[np.unique(np.linspace(0, known.size - 1, ORIGINS).astype(int))]

    truth = np.full((origins.size, horizon, count), np.nan)
    for own, k in zip(truth, origins, strict=True):
        later = np.arange(k + 1, min(k + 4 * horizon + 1, t.size))
        ticks = (t[later] - t[k]) / step
        near = (runs[later] == runs[k]) & (np.abs(ticks - ticks.round()) < 0.25)
        near &= (ticks > 0.5) & (ticks < horizon + 0.5)
        # On an uneven clock, the change so far is stretched to the nearest tick.
        whole, change = ticks[near].round(), x[:, later[near]].T - x[:, k]
        own[whole.astype(int) - 1] = x[:, k] + change * (whole / ticks[near])[:, None]

    x0 = np.repeat(states[:, origins].T, PATHS, axis=0)
    values = {name: np.tile(a.T, origins.size).T for name, a in fitted._values(PATHS, 0).items()}
    values["x0"] = x0 + rng.normal(size=x0.shape) * error
    start, lead = (np.repeat(a[origins], PATHS) for a in (times, t + step - times))
    paths = replicas.paths(posterior, values, start, lead, step, horizon, 0)
    paths += rng.normal(size=paths.shape) @ noise_matrix(fitted.measurement_noise).T
    separate = min(origins.size, max(known.size // horizon, 1))
    return Forecasts(
        paths.reshape(-1, PATHS, horizon, count),
        x[:, origins].T,
        truth,
        np.nanmax(x, axis=1) - np.nanmin(x, axis=1),
        separate,
    )


def _starts(
    posterior: "Posterior", regression: Regression, total: Summary
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each sample: a time before the next, the state then as the past shows it, and its error.

    A filter would know the state better, but takes seconds to compile. The bands are only wider.
    """
    states, noise = regression.whole_states(), np.diag(posterior.measurement_noise)
    real = noise > np.diag(posterior.measurement_noise_stderr)
    if not posterior.system.discrete and (regression.positions or real.any()):
        rows = regression.rows((total.scheme or PLAINEST)._replace(accuracy=2))
        if np.any(rows.forecast.error):
            # It forecasts a mean or a difference of samples, which misses the path's curvature.
            bends = np.nan_to_num(np.diff(rows.past, 2))
            bends = np.sqrt(np.sum(bends**2, axis=1) / rows.size) / 4
            return rows.times, rows.past, np.hypot(rows.forecast.error, bends)
    return regression.t, states, np.resize(np.sqrt(noise * real), len(states))


def _horizon(x: Float[np.ndarray, "variables samples"], longest: int) -> int:
    """The first power of two at which the changes are as large as the spread."""
    horizon, spread = 1, np.nanvar(x, axis=1)
    while 2 * horizon <= longest:
        if np.all(np.nanmean((x[:, horizon:] - x[:, :-horizon]) ** 2, axis=1) > spread):
            break
        horizon *= 2
    return horizon


def _uncovered(found: Forecasts, names: tuple[str, ...]) -> tuple[str, str] | None:
    if (lost := np.mean(~np.isfinite(found.paths[:, :, -1, 0]))) > LOST:
        return "diverged", f"{lost:.0%} of the paths of its forecasts run away"
    low, high = np.sort(found.paths[:, :, -1], axis=1)[:, [1, -2]].swapaxes(0, 1)
    if (width := np.nanmedian(high - low, axis=0) / (found.widths + 1e-300)).max() > WIDEST:
        return "diverged", f"its forecasts spread over {width.max():.2g} times the recorded range"
    for ahead, separate in [(0, len(found.truth)), (-1, found.separate)]:
        seen = np.isfinite(found.truth[:, ahead, 0])
        if not seen.any():
            continue
        truth, paths = found.truth[seen, ahead], found.paths[seen, :, ahead]
        slight = SLIGHT * np.sqrt(np.mean((truth - found.start[seen]) ** 2, axis=0))
        below, above = (np.sum(~(s * (paths - truth[:, None]) > slight), axis=1) for s in (1, -1))
        covered, count = np.mean(np.minimum(below, above) >= 2, axis=0), min(separate, len(truth))
        if (least := covered.min()) < COVERAGE and bdtr(round(least * count), count, 0.9) < CHANCE:
            steps = ahead % found.truth.shape[1] + 1
            return "overconfident", (
                f"{steps} step{'s' * (steps > 1)} ahead, its 90% bands cover only {least:.0%} of "
                f"the later samples of {names[covered.argmin()]}"
            )
    return None
