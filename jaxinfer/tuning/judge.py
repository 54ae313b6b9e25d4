"""Measuring candidate parameters against the targets: quickly in the search, strictly after it."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jax.typing import DTypeLike

from jaxinfer.dynamics import System
from jaxinfer.dynamics.precision import working_precision
from jaxinfer.lyapunov import Spectrum, lyapunov_spectrum
from jaxinfer.tuning.bounds import Box
from jaxinfer.tuning.targets import Misfit, Target, distinct_from_zero

_FULL = 6  # Up to this many variables, all exponents are computed, which checks their sum too.
_MOST_WORK = 2e8  # in one run of the search: steps × entries of the state and tangents
_SHORTEST_CHECK = 100_000  # steps


class Verdict(NamedTuple):
    reached: bool
    misfit: float
    stderr: float
    spectrum: Spectrum


class Judge:
    """Runs the spectra of a design. Each run has a random key of its own."""

    def __init__(
        self,
        system: System,
        targets: list[Target],
        box: Box,
        key: jax.Array,
        solver: Any,
        dtype: DTypeLike | None,
    ) -> None:
        self.system, self.targets, self.box = system, targets, box
        self.random = np.random.default_rng(np.asarray(jax.random.key_data(key)))
        size, leading = system.x0.size, max(target.leading(system) for target in targets)
        k = size if size <= _FULL else max(leading, 3)
        self.longest = max(_MOST_WORK / ((k + 1) * size), _SHORTEST_CHECK)
        with working_precision(dtype) as chosen:
            self._options = {"k": k, "solver": solver, "dtype": chosen}
        self._finest = 2e-6 if chosen == np.float32 else 1e-11
        self._tolerance = np.clip(min(t.precision for t in targets) / 10, self._finest, 1e-4)
        self._rate = 0.0

    def measure(self, points: np.ndarray, steps: float) -> tuple[Misfit, Spectrum]:
        """The misfits at many points, from one batch of runs of `steps` steps."""
        values = self.box.values(points)
        spectra = self._spectra(self.system, values, steps, tolerance=self._tolerance, rounds=1)
        self._rate = self._rate or _typical_rate(spectra)
        usable = ((spectra.status == "ok") | (spectra.status == "unsettled"))[:, None]
        parts = (np.hstack(part) for part in zip(*self._misfits(spectra), strict=True))
        return Misfit(*(np.where(usable, part, np.nan) for part in parts)), spectra

    def check(self, point: np.ndarray, steps: float) -> Verdict:
        """Decide on a point, with a run of about `steps` steps at a tenth of the tolerance.

        That run starts from a new state, and must be on target by two standard errors. A short one
        from the system's own state must agree, in case that leads to another attractor.
        """
        values = self.box.values(point[None])
        x0 = values.get("x0", self.system.x0)
        moved = x0 * (1 + 1e-4 * self.random.uniform(-1, 1, x0.shape))
        if "x0" in values:
            verdict = self._verdict(self.system, values | {"x0": moved}, steps, 2)
        else:
            verdict = self._verdict(self.system.replace(x0=moved), values, steps, 2)
        if verdict.reached:
            own = self._verdict(self.system, values, steps / 16, -3)
            return verdict if own.reached else own
        # The search may have been misled by its coarser integration.
        self._tolerance = max(self._tolerance / 2, self._finest)
        return verdict

    def _verdict(self, system: System, values: Any, steps: float, errors: float) -> Verdict:
        steps = np.clip(steps, _SHORTEST_CHECK, 10 * self.longest)
        spectra = self._spectra(system, values, steps, tolerance=self._tolerance / 10)
        worst = max(self._misfits(spectra), key=lambda misfit: misfit.distance(errors)[0])
        reached = spectra.status[0] == "ok" and worst.distance(errors)[0] <= 1
        stderr = float(np.linalg.norm(worst.stderr))
        return Verdict(bool(reached), float(worst.distance()[0]), stderr, spectra[0])

    def _misfits(self, spectra: Spectrum) -> list[Misfit]:
        return [target.misfit(self.system, spectra, self._rate or 1) for target in self.targets]

    def _spectra(self, system: System, values: Any, steps: float, **options: Any) -> Spectrum:
        key = int(self.random.integers(2**31))
        options |= self._options
        return lyapunov_spectrum(system, over=values, steps=steps, key=key, **options)


def _typical_rate(spectra: Spectrum) -> float:
    """The median of each member's slowest exponent that is not zero; 0 while few have settled."""
    if not is_settled(spectra):
        return 0.0
    slowest = np.fmin.reduce(np.abs(distinct_from_zero(spectra)), axis=1)
    for rates in (slowest, 300 * spectra.stderr[:, 0]):
        if (known := np.isfinite(rates) & (spectra.status == "ok")).any():
            return float(np.median(rates[known]))
    return 0.0


def is_settled(spectra: Spectrum) -> bool:
    """Whether the runs were long enough for most members."""
    return bool((spectra.status == "ok").sum() >= (spectra.status == "unsettled").sum())
