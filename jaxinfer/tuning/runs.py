"""What targets read of a batch of candidates. Each part is simulated when it is first needed."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypedDict

import jax
import numpy as np

from jaxinfer.dynamics import System, Trajectory
from jaxinfer.dynamics.inputs import last_time
from jaxinfer.dynamics.precision import working_precision
from jaxinfer.integrate.ensemble import Ensemble
from jaxinfer.integrate.model import Model
from jaxinfer.lyapunov import Spectrum, lyapunov_spectrum
from jaxinfer.lyapunov.derivatives.exact import possible
from jaxinfer.lyapunov.settled import LEAST_SAMPLES, resolved_orbits

_MOST_STEPS = 1 << 17  # that one orbit covers


@jax.jit
def _slopes(system: System, x: jax.Array) -> jax.Array:
    return jax.jacfwd(system.rule, 1)(0 * x[0], x)


class RunOptions(TypedDict, total=False):
    """Arguments of `lyapunov_spectrum`."""

    k: int
    steps: float
    tolerance: float
    rounds: int | None


@dataclass
class Runs:
    """Candidates, whose `values` have a leading axis of members.

    Attributes:
        scales: What `typical` has found in this design so far.
    """

    ensemble: Ensemble
    values: dict[str, np.ndarray]
    seed: int
    options: RunOptions
    scales: dict[object, float]

    @cached_property
    def spectra(self) -> Spectrum:
        options: dict[str, Any] = dict(self.options)
        if self.ensemble.system.recorded:  # No target reads these, but a design reports them.
            options |= {"steps": None, "time": last_time(self.ensemble.system)}
        return lyapunov_spectrum(
            self.ensemble.system,
            over=self.values,
            solver=self.ensemble.solver,
            dtype=self.ensemble.dtype,
            key=self.seed,
            progress=False,
            **options,
        )

    @property
    def settled(self) -> bool:
        """Whether the runs were long enough. A fifth must settle: some orbits never do."""
        status = self.spectra.status
        return bool(4 * (status == "ok").sum() >= (status == "unsettled").sum())

    @cached_property
    def nonzero(self) -> np.ndarray:
        """The exponents, with NaN for those that their error bars do not tell from zero."""
        exponents = self.spectra.exponents
        return np.where(np.abs(exponents) > 4 * self.spectra.stderr, exponents, np.nan)

    @property
    def rate(self) -> float:
        """The typical size of the system's slowest exponent that is not zero."""
        slowest = np.fmin.reduce(np.abs(self.nonzero), axis=1)
        # Where all are zero, as without dissipation, only the errors give a scale.
        rates = np.where(np.isnan(slowest), 300 * self.spectra.stderr[:, 0], slowest)
        return self.typical("rate", rates)

    def typical(self, name: object, sizes: np.ndarray) -> float:
        """The median of `sizes` in the first settled batch, so that it holds for a whole design."""
        sizes = sizes[self.spectra.status == "ok"]
        sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
        if name not in self.scales and sizes.size and self.settled:
            self.scales[name] = float(np.median(sizes))
        return self.scales.get(name, 1.0)

    @cached_property
    def spirals(self) -> tuple[np.ndarray, np.ndarray]:
        """The sum and the product of two leading eigenvalues of a flow at rest, and otherwise NaN.

        Both are smooth where two real eigenvalues meet and turn complex.
        """
        resting, dtype = np.flatnonzero(self.spectra.regime == "fixed point"), self.ensemble.dtype
        pairs = np.full((len(self.spectra.time), 2), np.nan, complex)
        with working_precision(dtype):
            system = self.ensemble.system.frozen(dtype) if len(resting) else self.ensemble.system
            for i in resting:
                if system.size < 2 or not possible(Model.of(system))[0]:
                    break
                own = {name: a[i].astype(dtype) for name, a in self.values.items() if name != "x0"}
                slopes = _slopes(system.with_values(own), self.spectra.state[i])
                rates = np.linalg.eigvals(np.nan_to_num(slopes))
                rates = rates[np.argsort(-rates.real, kind="stable")]
                # A lone real eigenvalue in front of a complex pair is passed over.
                first = int(rates[0].imag == 0 and rates[1].imag != 0)
                pairs[i] = rates[first : first + 2]
        return pairs.sum(1).real, pairs.prod(1).real

    def parameters(self, member: int) -> dict[str, np.ndarray]:
        """All of one member's parameters, searched or not."""
        own = {name: values[member] for name, values in self.values.items()}
        return self.ensemble.system.parameters | own

    def orbits(self) -> Iterator[tuple[int, Trajectory]]:
        """Each member that has an orbit, with that orbit on its attractor, finely sampled."""
        spectra, steps = self.spectra, self.options["steps"]
        duration = spectra.time * min(_MOST_STEPS / steps, 1) * 8 / 7
        least = 1 << int(np.clip(steps, LEAST_SAMPLES, _MOST_STEPS) - 1).bit_length()
        batches = resolved_orbits(self.ensemble, self.values, spectra, duration, least, self.seed)
        for chosen, times, paths in batches:
            for member, t, x in zip(chosen, times, paths, strict=True):
                # The first eighth may hold a transient. A cycle has none, and keeps whole periods.
                skipped = 0 if spectra.period[member] > 0 else len(t) // 8
                if np.isfinite(x[-1]).all():
                    yield (
                        int(member),
                        Trajectory(t[skipped:], x[skipped:], self.ensemble.system.names),
                    )
