"""The targets' misfits near one point, as a plane: what a search by gradients follows."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinfer.dynamics import System
from jaxinfer.dynamics.parameters import ParameterVector
from jaxinfer.dynamics.precision import working_precision
from jaxinfer.integrate.model import Model
from jaxinfer.lyapunov import Spectrum
from jaxinfer.lyapunov.derivatives import ensemble
from jaxinfer.lyapunov.derivatives.choice import regular_slopes
from jaxinfer.lyapunov.derivatives.exact import possible
from jaxinfer.lyapunov.derivatives.problem import EXTRA, read_spectrum
from jaxinfer.orbits.equilibria import linearised
from jaxinfer.tuning.judge import Distances, Judge
from jaxinfer.tuning.runs import Runs
from jaxinfer.tuning.targets import Amplitude, Period, Regime

Place = Callable[[np.ndarray], np.ndarray]  # From offsets (members × axes) to parameter vectors.

_FEW = 15  # For so many unknowns, one ensemble costs less than compiling exact derivatives.
_GROWTH = 0.1  # How fast an equilibrium is made to repel, as a share of its frequency.
_AT_REST = 1e5  # The misfit of an equilibrium that should be a cycle: more than any cycle's.


class Plane(NamedTuple):
    """residual + slope @ offset, for offsets up to about `radius`."""

    residual: np.ndarray
    slope: np.ndarray
    stderr: np.ndarray  # Of the slope.
    radius: float

    def nearest(self, origin: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The offset nearest to `origin` where the plane is zero, and the directions that matter.

        A direction whose slope is lost in the errors is left out.
        """
        left, strengths, right = np.linalg.svd(self.slope, full_matrices=False)
        noise = np.sqrt(left.T**2 @ np.sum(self.stderr**2, axis=1))
        kept = strengths > np.maximum(1.5 * noise, 1e-7 * strengths[0])
        moves = left[:, kept].T @ (self.residual + self.slope @ origin) / strengths[kept]
        return origin - moves @ right[kept], right[kept]


class Candidate:
    """A run at one parameter vector.

    Attributes:
        cost: What a search lowers.
    """

    def __init__(self, judge: Judge, flat: np.ndarray, steps: float) -> None:
        self.judge, self.flat, self.runs = judge, flat, judge.runs(flat[None], steps, 3)
        self.distances = judge.read(self.runs)
        self.cost = float(self.distances.cost()[0])
        self.error = float(np.linalg.norm(np.nan_to_num(self.distances.joint.stderr)))
        self._dtype, self._unknowns = (
            self.runs.ensemble.dtype,
            ParameterVector(judge.system, judge.box.shapes),
        )
        with working_precision(self._dtype):
            self._system = judge.system.with_values(judge.box.named(flat)).frozen(self._dtype)
            self._spiral = self._way_to_a_cycle()
        if self._spiral is not None:
            self.cost = _AT_REST * (0.1 + float(np.linalg.norm(self._spiral[0])))

    def _way_to_a_cycle(self) -> tuple[np.ndarray, np.ndarray] | None:
        """At an equilibrium that should be a cycle: its misfits as a growing spiral, and slopes.

        To weaken its attraction would not do, as that mostly leads to another equilibrium.
        """
        targets, model = self.judge.targets, Model.of(self._system)
        cycle = any(isinstance(one, Regime) and one.name == "periodic" for one in targets)
        cycle |= any(isinstance(one, Period | Amplitude) and one.low > 0 for one in targets)
        if not (cycle and possible(model)[0] and model.size > 1):
            return None
        if self.runs.spectra.regime[0] != "fixed point":
            return None
        periods = [one.low for one in targets if isinstance(one, Period) and one.low > 0]
        frequency = np.asarray(2 * np.pi / periods[0] if periods else np.nan, self._dtype)
        state = self.runs.spectra.state[0]
        residual, slope = jax.device_get(_spiral(self._system, self._unknowns, state, frequency))
        return (residual, slope) if np.isfinite(slope).all() else None

    def plane(self, place: Place, axes: int, radius: float, steps: float) -> Plane:
        """The plane round this run, which is `place` of no offset, from runs of this length."""
        signs = ensemble.design(axes)
        unit = signs * self.judge.random.uniform(0.5, 1, (len(signs), 1))
        both = np.vstack([unit, -unit])
        if self._spiral is not None:
            residual, slope = self._spiral
            above, below = np.split((place(1e-4 * both) - self.flat) @ slope.T, 2)
            slope, stderr, _ = ensemble.fit(unit, (above - below) / 2e-4, np.ones(len(unit), bool))
            return Plane(residual, slope, stderr, radius)
        exact = self._exact_slopes() if axes > _FEW and self.judge.spectral else None
        residual = np.nan_to_num(self.distances.joint.residual[0])
        defined = np.isfinite(self.distances.joint.residual[0])
        for tried in radius / 4.0 ** np.arange(4):
            cloud = place(tried * both)
            runs = self.judge.runs(cloud, steps) if exact is None else self._foreseen(cloud, exact)
            if runs is None:
                continue
            distances = self.judge.read(runs)
            values = np.where(defined, distances.joint.residual, 0)
            alike = np.isfinite(values).all(1) & self._alike(runs, distances)
            kept, (above, below) = alike.reshape(2, -1).all(0), np.split(values, 2)
            if kept.sum() >= max(axes + 4, 0.6 * len(kept)):
                slope, stderr, _ = ensemble.fit(unit, (above - below) / (2 * tried), kept)
                return Plane(residual, slope, stderr, tried)
        level = np.zeros((len(residual), axes))
        return Plane(residual, level, level, tried)

    def _alike(self, runs: Runs, distances: Distances) -> np.ndarray:
        """Which runs are in this candidate's regime. Misfits jump where that changes."""
        if not self.judge.spectral:
            return ~distances.failed
        same = runs.spectra.regime == self.runs.spectra.regime[0]
        return ~distances.failed & (same | (distances.chaotic & self.distances.chaotic[0]))

    def _exact_slopes(self) -> np.ndarray | None:
        with working_precision(self._dtype):
            base = read_spectrum(self.runs.spectra[0])
            found = regular_slopes(self._system, None, self._unknowns, base)
        return found.slope if found.exact else None

    def _foreseen(self, cloud: np.ndarray, slopes: np.ndarray) -> Runs | None:
        """Runs whose spectra follow from exact slopes, or None if those would change the regime."""
        spectra: Spectrum = self.runs.spectra[np.zeros(len(cloud), int)]
        exponents, extra = np.split((cloud - self.flat) @ slopes.T, [-len(EXTRA)], axis=1)
        if (np.abs(exponents) > 0.5 * np.abs(self.runs.nonzero)).any():
            return None
        exponents = spectra.exponents + np.where(np.isnan(self.runs.nonzero), 0, exponents)
        period = spectra.period + extra[:, EXTRA.index("period")]
        runs = self.judge.runs(cloud, self.runs.options["steps"])
        runs.spectra = dataclasses.replace(spectra, exponents=exponents, period=period)
        return runs


@eqx.filter_jit
def _spiral(
    system: System, unknowns: ParameterVector, near: Array, frequency: Array
) -> tuple[Array, Array]:
    """The misfits of the sum and the product of two leading eigenvalues, and their slopes.

    Both are smooth where two real eigenvalues meet and turn complex.
    """

    def misfits(flat: Array) -> tuple[Array, Array]:
        rates = jnp.linalg.eigvals(linearised(system.with_values(unknowns.named(flat)), near)[1])
        rates = rates[jnp.argsort(-jax.lax.stop_gradient(rates.real))]
        first = jnp.where((rates[0].imag == 0) & (rates[1].imag != 0), 1, 0)
        pair = jax.lax.dynamic_slice(rates, (first,), (2,))
        total, product = pair.sum().real, (pair[0] * pair[1]).real
        own = jax.lax.stop_gradient(jnp.sqrt(jnp.abs(product)))
        turning = jnp.where(frequency > 0, frequency, own)
        both = jnp.stack([total / turning / 2 - _GROWTH, (product / turning**2 - 1) / 2])
        # A spiral of no given frequency may keep its own, or change it.
        both = both.at[1].multiply(jnp.where((frequency > 0) | (pair[0].imag == 0), 1.0, 0.0))
        return both, both

    return jax.jacrev(misfits, has_aux=True)(unknowns.flatten(system, jnp))[::-1]
