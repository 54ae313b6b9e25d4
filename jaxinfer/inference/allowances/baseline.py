"""A slow baseline b(t) under the recorded variables, as a polynomial in the sample's number.

It adds −J b dt to each residual, with J the drift's Jacobian, so Newton's method finds it.
"""

import numpy as np
from jaxtyping import Float
from scipy.special import chdtri

from jaxinfer.data.timeseries import Samples
from jaxinfer.inference.allowances.schemes import FALSE_ALARM, settled
from jaxinfer.inference.estimator.regression import Attempt, Regression
from jaxinfer.numerics.covariance import spanned
from jaxinfer.numerics.means import TRIANGLE
from jaxinfer.numerics.series import HOP, coarsened, slow_modes, triangles

HIGHEST = 16  # degree
KEPT = 0.75  # of the modes that are looked at; a change that reaches the others is not slow
FEWEST = 3  # modes that are always fitted
HINT = 0.2  # the chance of following up a baseline that is not there
HINTED_STEPS = 2  # of Newton's method that a hint earns, before it must be significant
MOST_STEPS = 20
CONVERGED, SETTLED = 0.3, 4  # squared lengths of a step, in standard errors
SLOW = 20  # times of relaxation for each degree
SHORTEST = 8 * HOP  # rows, whose windows allow two modes
WINDOWS = 256  # whose scatter gives the errors

Amounts = Float[np.ndarray, "modes variables"]


def levelled(
    regression: Regression, fit: Attempt, expected: bool
) -> tuple[Regression, Attempt, Samples] | None:
    """Without the baseline, and that baseline; or None unless one shows or is `expected`.

    The first piece sets the zero, so its baseline has no constant part. A fit that ignores a
    baseline hides much of it, so a hint is followed up before it is judged.
    """
    if fit.rows.size < SHORTEST or regression.recorded == "velocities" or fit.smooth.all():
        return None
    if not (highest := int(min(_relaxations(fit) * regression.step / SLOW, HIGHEST))):
        return None
    weights = triangles(fit.rows.valid[None] * 1.0)[:, 0]
    modes = slow_modes(weights, int(highest / KEPT) + 1)[1 if regression.before is None else 0 :]
    places = (np.arange(regression.t.size) + 0.5) / HOP  # of the samples, among the windows
    level, amounts, used = regression, np.zeros((len(modes), len(regression.x))), FEWEST
    for turn in range(MOST_STEPS):
        step, whiten = _newton(level, fit, modes, weights)
        z = (amounts + step) @ whiten
        shown = _shown(z, HINT if turn < HINTED_STEPS else FALSE_ALARM)
        if turn <= HINTED_STEPS and not (shown or expected):
            return None
        # Until the modes in use have settled, the others answer to their errors.
        if np.sum((step[:used] @ whiten) ** 2) < SETTLED:
            used = int(np.clip(_shown(z, FALSE_ALARM) + 1, used, 2 * used))
        step[used:] = 0
        if turn >= HINTED_STEPS and np.sum((step @ whiten) ** 2) < CONVERGED:
            break
        amounts += step
        curve = np.array([np.interp(places, range(len(weights)), b) for b in amounts.T @ modes])
        level = regression.without(curve)
        if (refit := settled(level, fit.scheme)) is None:
            return None
        fit = refit
    return (level, fit, curve) if expected or _extent(z) <= KEPT * len(z) else None


def _extent(z: Amounts) -> int:
    """The likeliest number of leading modes that share a variance beyond chance."""
    powers, counts = np.cumsum(np.mean(z**2, axis=1)), np.arange(1, len(z) + 1)
    return int(np.argmax(powers - counts * (1 + np.log((powers / counts).clip(1))))) + 1


def _newton(
    regression: Regression,
    fit: Attempt,
    modes: Float[np.ndarray, "modes windows"],
    weights: Float[np.ndarray, "windows"],
) -> tuple[Amounts, Float[np.ndarray, "variables axes"]]:
    """The step, and a matrix that puts it in standard errors."""
    rows, r, size = fit.rows, fit.residuals.own, len(regression.x)
    noise = np.sum(coarsened(triangles(r), WINDOWS) ** 2, axis=0)[:, None] + 1e-300
    # Weighted least squares in each window: b = −(Jᵀ W J)⁻¹ Jᵀ W r, for W = 1 / noise.
    pulls = regression.kernels.pulls(fit.coefficients, rows.times, rows.past, r / noise)
    slopes = fit.residuals.jacobians[:, -size:, :size]
    root = spanned(np.einsum("nia,nib->ab", slopes, slopes / noise) / len(slopes), r.dtype)[0]
    parts = -triangles(pulls[:size]) @ root @ root.T / (rows.size * regression.step)
    step = modes @ parts
    left = coarsened(parts - weights[:, None] * (modes.T @ step) / rows.size, WINDOWS)
    unbiased = len(left) / max(len(left) - len(modes) / TRIANGLE, 1)
    return step, spanned(unbiased / TRIANGLE * left.T @ left, r.dtype)[0]


def _shown(z: Amounts, chance: float) -> int:
    """The number of leading modes that are most significant together, or 0 if none are."""
    freedom = z.shape[1] * np.arange(1, len(z) + 1)
    # Each further mode pays its own number of variables, beyond the quantile of χ².
    beyond = np.cumsum(np.sum(z**2, axis=1)) - chdtri(freedom, chance / 2) - freedom + freedom[0]
    return int(beyond.argmax()) + 1 if beyond.max() > 0 else 0


def _relaxations(fit: Attempt) -> float:
    """The number of rows × the slowest rate at which the drift answers a shift of the state."""
    scale = fit.rows.states[:, fit.rows.sample(256)].std(axis=1) + 1e-300
    slopes = fit.residuals.jacobians * scale / scale[:, None]
    least = np.linalg.eigvalsh(np.einsum("nia,nib->ab", slopes, slopes) / len(slopes))[0]
    return float(np.sqrt(max(least, 0)) * fit.rows.size)
