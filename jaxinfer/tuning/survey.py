"""What the runs at a filter's sigma points show: the residuals' slopes, and a Kalman update."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxinfer import filters
from jaxinfer.dynamics.precision import working_precision
from jaxinfer.tuning.judge import Distances

_MOST_OUTLIERS = 0.7  # If a larger share of the points are outliers, they are the rule.
_CHANCE_BEND = 6  # The variance that the runs' errors give a second difference: 1 + 4 + 1.


class Survey(NamedTuple):
    """The residuals at the mean, and at a pair of points along each axis of the belief.

    Slopes and bends count in the belief's standard deviations.

    Attributes:
        outliers: The points that say nothing of the slope. Their residuals were filled in.
        stderr: The typical error of each residual.
        curve: The part of `bend` that these errors do not explain.
    """

    residuals: Float[np.ndarray, "points residuals"]
    outliers: Bool[np.ndarray, " points"]
    stderr: Float[np.ndarray, " residuals"]
    slope: Float[np.ndarray, "axes residuals"]
    bend: Float[np.ndarray, "axes residuals"]
    curve: Float[np.ndarray, "axes residuals"]

    @staticmethod
    def of(distances: Distances, reach: float) -> "Survey":
        """From the runs at points that lie `reach` standard deviations from the mean."""
        odd = outliers(distances)
        residuals, stderr, _ = distances.joint.where(~odd)
        # Conditions that are not defined at the first usable point are left out.
        defined = np.isfinite(residuals[odd.argmin()])
        residuals = _filled(np.where(defined, residuals, 0))
        stderr = np.nanmedian(np.where(defined, stderr, 0)[~odd], axis=0)
        above, below = np.split(residuals[1:] - residuals[0], 2)
        slope, bend = (above - below) / (2 * reach), (above + below) / (2 * reach)
        curve = np.sqrt(np.maximum(bend**2 - _CHANCE_BEND * (stderr / reach) ** 2, 0))
        return Survey(residuals, odd, stderr, slope, bend, curve)


def outliers(distances: Distances) -> Bool[np.ndarray, " points"]:
    """The points that failed, did not settle, or fell into a periodic window of the chaos."""
    cost, odd = distances.cost(), distances.failed | distances.unsettled
    if (chaotic := distances.chaotic & ~odd).any():
        odd = odd | (~chaotic & (cost > np.median(cost[chaotic])))
    return odd if odd.mean() < _MOST_OUTLIERS else distances.failed


def _filled(residuals: Float[np.ndarray, "points residuals"]) -> np.ndarray:
    """Replace each NaN by the mirror image of the opposite point, or else by the centre."""
    centre, outer = residuals[0], residuals[1:]
    opposite = np.roll(outer, len(outer) // 2, axis=0)
    if np.isnan(centre).any():
        middles = np.ma.masked_invalid((outer + opposite) / 2)
        centre = np.ma.median(middles, axis=0).filled(np.nanmedian(outer, axis=0))
    mirrored = np.where(np.isnan(opposite), centre, 2 * centre - opposite)
    return np.vstack([centre, np.where(np.isnan(outer), mirrored, outer)])


def updated_belief(
    scheme: filters.Unscented, whitened: Float[np.ndarray, "points residuals"]
) -> filters.Gaussian:
    """The belief after measuring residuals of zero, along its old axes and in their spreads."""
    # The points' residuals span no more dimensions than there are points, however many data.
    size = len(whitened)
    square = np.linalg.qr(np.pad(whitened.T, ((0, size), (0, 0))), mode="r").T
    with working_precision(None) as dtype:
        return jax.device_get(_update(scheme, square.astype(dtype)))


@functools.partial(jax.jit, static_argnums=0)
def _update(
    scheme: filters.Unscented, residuals: Float[Array, "points points"]
) -> filters.Gaussian:
    size, unit = len(residuals), jnp.eye(len(residuals), dtype=residuals.dtype)
    belief = filters.Gaussian(0 * unit[0, : size // 2], unit[: size // 2, : size // 2])
    return filters.update(belief, scheme.linearise(residuals), 0 * unit[0], unit)[0]
