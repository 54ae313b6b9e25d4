"""What a sweep computes, and one chunk of it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxinfer.dynamics import System, Trajectory
from jaxinfer.dynamics.precision import working_precision
from jaxinfer.lyapunov import lyapunov_spectrum
from jaxinfer.sweeps.orbits import orbit_ensemble, settle, settled_orbits
from jaxinfer.sweeps.samples import Samples, Values, assemble

Statistic = Callable[[Trajectory], Any]
Columns = dict[str, np.ndarray]  # Each has the members along its first axis.

ORBIT_SAMPLES = 2048
PENDING = -1  # The code of a member that has not run.
_CHUNK_WORK = 1 << 17  # Entries of states and tangents: a few seconds of one core.


@dataclass(frozen=True)
class Task:
    """`options` are those of `lyapunov_spectrum`, with `k`, `dtype` and `key` filled in."""

    system: System
    statistics: Mapping[str, Statistic]
    options: dict[str, Any]

    def chunk_size(self, samples: Samples) -> int:
        """Large enough that the few members which run on can fill a processor's lanes."""
        entries = (self.options["k"] + 1) * self.system.x0.size
        most = min(max(_CHUNK_WORK // entries, 16), max(samples.size // 8, 256))
        return 1 << most.bit_length() - 1

    def layout(self) -> dict[str, tuple[tuple[int, ...], np.dtype]]:
        """The shape of one member's entry in each column, and its type. `status` comes last."""
        k, real, code = self.options["k"], np.dtype(self.options["dtype"]), np.dtype(np.int8)
        shapes = {"exponents": (k,), "stderr": (k,), "state": self.system.x0.shape}
        shapes |= dict.fromkeys(["dimension", "dimension_stderr", "period", "time"], ())
        if self.statistics:
            shapes["statistics"] = (len(self.statistics),)
        codes = dict.fromkeys(["regime", "status"], ((), code))
        return {name: (shape, real) for name, shape in shapes.items()} | codes

    def measure(self, t: Any, x: Any) -> jax.Array:
        """The statistics of one orbit."""
        orbit, values = Trajectory(t, x, self.system.names), []
        for name, function in self.statistics.items():
            values.append(jnp.asarray(function(orbit)).astype(x.dtype))
            if values[-1].shape:
                raise ValueError(
                    f"the statistic {name!r} must be one number, not {values[-1].shape}"
                )
        return jnp.stack(values)

    def run(self, first: int, points: Values) -> Columns:
        """The results of the members numbered from `first`."""
        values = assemble(self.system, points)
        spectra = lyapunov_spectrum(
            self.system, over=values, first=first, progress=False, **self.options
        )
        found = vars(spectra) | {"regime": spectra.regime.codes, "status": spectra.status.codes}
        if self.statistics:
            found["statistics"] = np.full((len(spectra.time), len(self.statistics)), np.nan)
            ensemble = orbit_ensemble(self.system, self.options["dtype"], self.options["solver"])
            spectra = settle(ensemble, values, spectra)
            seed = (self.options["key"] + first) % 2**32
            for members, t, x in settled_orbits(ensemble, values, spectra, ORBIT_SAMPLES, seed):
                with working_precision(self.options["dtype"]):
                    found["statistics"][members] = jax.vmap(self.measure)(t, x)
                found["statistics"][members[np.isnan(x[:, -1, 0])]] = np.nan
        return {name: found[name].astype(dtype) for name, (_, dtype) in self.layout().items()}
