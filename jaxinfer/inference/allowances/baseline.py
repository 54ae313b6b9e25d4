"""A slow baseline b(t) under the recorded variables, as a polynomial in the sample's number.

It adds −J b dt to each residual, with J the drift's Jacobian, so Newton's method finds it.
"""

import numpy as np
from scipy.special import chdtri

from jaxinfer.inference.allowances.schemes import FALSE_ALARM, less, settled
from jaxinfer.inference.estimator.regression import Attempt, Regression
from jaxinfer.numerics.covariance import spanned
from jaxinfer.numerics.series import HOP, coarsened, slow_modes, triangles

HIGHEST = 16  # degree
HINT = 0.2  # the chance of following up a baseline that is not there
SLOW = 20  # times of relaxation for each degree


def levelled(
    regression: Regression, fit: Attempt, expected: bool
) -> tuple[Regression, Attempt, np.ndarray | None]:
    """Without the baseline, if the residuals show one or one is `expected`; and that baseline.

    The first piece sets the zero, so its baseline has no constant part. A fit that ignores a
    baseline hides much of it, so a hint is followed up before it is judged.
    """
    highest = int(min(_relaxations(fit) * regression.step / SLOW, HIGHEST))
    if highest < 1 or regression.recorded == "velocities" or fit.smooth.all():
        return regression, fit, None
    weights = triangles(fit.rows.valid[None] * 1.0)[:, 0]
    modes = slow_modes(weights, highest)[regression.before is None :]
    found, total, count = (regression, fit), np.zeros((len(modes), len(regression.x))), 0
    for turn in range(12):
        step, white = _newton(*found, modes, weights)
        shown = _shown((total + step) @ white, HINT if turn < 2 else FALSE_ALARM)
        if not (shown or expected) and turn < 3:
            return regression, fit, None
        step[max(count := max(count, _shown((total + step) @ white, FALSE_ALARM) + 1), 3) :] = 0
        if turn > 1 and np.sum((step @ white) ** 2) < 0.3:
            break
        total += step
        at = (np.arange(regression.t.size) + 0.5) / HOP
        curve = np.array([np.interp(at, np.arange(len(weights)), one) for one in total.T @ modes])
        if not (trial := settled(less(regression, curve), found[1].scheme)):
            return regression, fit, None
        found = less(regression, curve), trial
    return *found, curve


def _newton(
    regression: Regression, fit: Attempt, modes: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The step for each mode and variable, and a matrix that puts it in standard errors."""
    rows, r, size = fit.rows, fit.residuals.own, len(regression.x)
    noise = np.sum(coarsened(triangles(r), 256) ** 2, axis=0)[:, None] + 1e-300
    pulls = regression.kernels.pulls(fit.coefficients, rows.times, rows.past, r / noise)
    slopes = fit.residuals.jacobians[:, -size:, :size]
    root = spanned(np.einsum("nia,nib->ab", slopes, slopes / noise) / len(slopes), r.dtype)[0]
    parts = -triangles(pulls[:size]) @ root @ root.T / (rows.size * regression.step)
    step = modes @ parts
    scatter = coarsened(parts - weights[:, None] * (modes.T @ step) / rows.size, 256)
    spare = len(scatter) / max(len(scatter) - 1.5 * len(modes), 1)
    return step, spanned(1.5 * spare * scatter.T @ scatter, r.dtype)[0]


def _shown(z: np.ndarray, chance: float) -> int:
    """The number of leading modes that are most significant together, or 0 if none are."""
    freedom = z.shape[1] * np.arange(1, len(z) + 1)
    beyond = np.cumsum(np.sum(z**2, axis=1)) - chdtri(freedom, chance / 2) - freedom + freedom[0]
    return int(beyond.argmax()) + 1 if beyond.max() > 0 else 0


def _relaxations(fit: Attempt) -> float:
    """The number of rows × the slowest rate at which the drift answers a shift of the state."""
    scale = fit.rows.states[:, fit.rows.sample(256)].std(axis=1) + 1e-300
    slopes = fit.residuals.jacobians * scale / scale[:, None]
    least = np.linalg.eigvalsh(np.einsum("nia,nib->ab", slopes, slopes) / len(slopes))[0]
    return float(np.sqrt(max(least, 0)) * fit.rows.size)
