"""From parameters to simulated data, and to their distance from the measured ones."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from jaxinfer.dynamics.parameters import ParameterVector
from jaxinfer.integrate.ensemble import Ensemble
from jaxinfer.lyapunov import Spectrum, lyapunov_spectrum
from jaxinfer.tuning.bayes.summaries import features
from jaxinfer.tuning.measurements import Measurements

_MOST_VALUES = 1 << 23  # simulated at once
_QUICK_STEPS = 1 << 11  # Enough to know most fixed points and cycles.
_CAREFUL_STEPS = 1 << 15  # For most of the rest. Chaos and tori get the default length.


@dataclass(frozen=True)
class Simulator:
    """The model of an experiment. See `abc` for `noise`, `summary` and `regime`."""

    ensemble: Ensemble
    layout: ParameterVector
    data: Measurements
    noise: np.ndarray | None
    summary: Callable[[np.ndarray], ArrayLike] | None
    regime: str | None
    learnt: np.ndarray | None = None  # from `features` to the summary that stands in for them

    @property
    def is_regression(self) -> bool:
        """Whether the distance is the root mean square error of a fit, with no chance in it."""
        return self.summary is None and self.ensemble.system.noise is None

    @property
    def batch(self) -> int:
        """The most members to simulate at once."""
        size = max(self.ensemble.system.size, self.data.values.shape[1])
        return max(_MOST_VALUES // (len(self.data.times) * size), 1)

    @property
    def scale(self) -> np.ndarray:
        """The unit of each variable's errors: its noise, its own if it is alone, or its spread."""
        if self.noise is not None:
            return self.noise
        return self.data.spread if self.data.spread.size > 1 else np.ones(1)

    def simulate(self, flat: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Data sets (members × samples × variables). Each repeat has noise of its own."""
        data, values = self.data, self.layout.named(flat)
        # Without noise all repeats are alike, so they count as one run.
        runs = data.runs * (self.ensemble.system.noise is not None)
        seen = np.empty((len(flat), *data.values.shape))
        for own in np.unique(runs)[:, None] == runs:
            seed = int(random.integers(2**31))
            seen[:, own] = data.predict(self.ensemble, values, seed, data.times[own])
        if self.noise is not None and not self.is_regression:
            seen += self.noise * random.normal(size=seen.shape)
        return seen

    def distances(self, flat: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Infinite where a simulation fails."""
        seen = self.simulate(flat, random)
        known, failed = np.isfinite(self.data.values), np.isnan(seen).any(axis=(1, 2))
        if self.learnt is not None:
            found = features(np.vstack([np.nan_to_num(seen), self.data.values[None]]), self.data)
            errors = (found[:-1] - found[-1]) @ self.learnt
        elif self.summary is None:
            errors = ((seen - self.data.values) / self.scale)[:, known]
        else:
            aim = np.ravel(self.summary(self.data.values))
            if not np.isfinite(aim).all():
                raise ValueError(f"the summary of the data must be finite, not {aim}")
            errors = np.zeros((len(flat), aim.size))
            for member in np.flatnonzero(~failed):
                errors[member] = np.ravel(self.summary(np.where(known, seen[member], np.nan))) - aim
        with np.errstate(over="ignore"):
            distances = np.sqrt(np.mean(np.square(errors, dtype=float), axis=1))
        return np.where(failed | np.isnan(distances), np.inf, distances)

    def admits(self, flat: np.ndarray, random: np.random.Generator, thorough: bool) -> np.ndarray:
        """Which members have the required regime. Doubtful ones get ever longer runs.

        Near a bifurcation an orbit settles slowly, and giving up on it cuts into the posterior. So
        only a search that is not `thorough` spares a fixed point or a cycle the longest runs.
        """
        if self.regime is None or not len(flat):
            return np.ones(len(flat), bool)
        lengths: list[int | None] = [_QUICK_STEPS, None]
        if self.regime in ("fixed point", "periodic"):
            lengths = (
                [_QUICK_STEPS, _CAREFUL_STEPS, None] if thorough else [_QUICK_STEPS, _CAREFUL_STEPS]
            )
        admitted, doubtful = np.zeros(len(flat), bool), np.arange(len(flat))
        for steps in lengths:
            spectra = self._spectra(flat[doubtful], random, steps)
            clear = (spectra.regime == "fixed point") | (spectra.regime == "periodic")
            if steps != _QUICK_STEPS:
                clear = (spectra.regime != "undecided") | (spectra.status == "diverged")
            admitted[doubtful] = clear & (spectra.regime == self.regime)
            if not len(doubtful := doubtful[~clear]):
                break
        return admitted

    def _spectra(
        self, flat: np.ndarray, random: np.random.Generator, steps: int | None
    ) -> Spectrum:
        system = self.ensemble.system
        return lyapunov_spectrum(
            system,
            over=self.layout.named(flat),
            k=min(system.size, 3),
            steps=steps,
            solver=self.ensemble.solver,
            dtype=self.ensemble.dtype,
            key=int(random.integers(2**31)),
            progress=False,
        )
