"""The targets' misfits near one point as a plane, and exact slopes that spare the runs for one."""

import dataclasses
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxinfer.dynamics.parameters import ParameterVector
from jaxinfer.dynamics.precision import working_precision
from jaxinfer.lyapunov.derivatives.choice import regular_slopes
from jaxinfer.lyapunov.derivatives.problem import EXTRA, read_spectrum
from jaxinfer.tuning.judge import Distances, Judge
from jaxinfer.tuning.targets import Misfit

FEW = 15  # Up to so many unknowns, a run on each side costs less than compiling exact slopes.
_NEAR = 1e-3  # The share of the way to a point at which its misfit is still linear.


class Plane(NamedTuple):
    """The residuals at an offset from a point are `residual + slope @ offset`."""

    residual: Float[np.ndarray, " residuals"]
    slope: Float[np.ndarray, "residuals unknowns"]
    stderr: Float[np.ndarray, "residuals unknowns"]  # Of the slope.

    def nearest(self, origin: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The offset nearest to `origin` where the plane is zero, and the directions that matter.

        A direction whose slope is lost in the errors is left out.
        """
        left, strengths, right = np.linalg.svd(self.slope, full_matrices=False)
        noise = np.sqrt(left.T**2 @ np.sum(self.stderr**2, axis=1))
        kept = strengths > np.maximum(1.5 * noise, 1e-7 * strengths[0])
        moves = left[:, kept].T @ (self.residual + self.slope @ origin) / strengths[kept]
        return origin - moves @ right[kept], right[kept]


def foreseen(judge: Judge, points: np.ndarray, steps: float) -> Distances | None:
    """The misfits at all points from one run at the first, if that certifies a cycle."""
    box, centre = judge.box, judge.runs(judge.box.flat(points[:1]), steps)
    if not centre.spectra.period[0] > 0:
        return None
    near = box.flat(points[0] + _NEAR * (points - points[0]))
    with working_precision(centre.ensemble.dtype) as dtype:
        system = judge.system.with_values(box.named(near[0])).frozen(dtype)
        unknowns, base = ParameterVector(system, box.shapes), read_spectrum(centre.spectra[0])
        if not (found := regular_slopes(system, None, unknowns, base)).exact:
            return None
    spectra = centre.spectra[np.zeros(len(points), int)]
    exponents, extra = np.split((near - near[0]) @ found.slope.T, [-len(EXTRA)], axis=1)
    exponents = spectra.exponents + np.where(np.isnan(centre.nonzero), 0, exponents)
    period, runs = spectra.period + extra[:, EXTRA.index("period")], judge.runs(near, steps)
    runs.spectra = dataclasses.replace(spectra, exponents=exponents, period=period)
    read = judge.read(runs)
    conditions = [
        Misfit(one.residual[0] + (one.residual - one.residual[0]) / _NEAR, *one[1:])
        for one in read.conditions
    ]
    return dataclasses.replace(read, conditions=conditions, foreseen=True)
