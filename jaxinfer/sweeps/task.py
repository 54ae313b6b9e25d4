"""What a sweep computes, and one chunk of it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxinfer.dynamics import System, Trajectory
from jaxinfer.dynamics.identity import Traced, traced
from jaxinfer.dynamics.precision import working_precision
from jaxinfer.integrate.threads import default_device
from jaxinfer.lyapunov import lyapunov_spectrum
from jaxinfer.lyapunov.settled import LEAST_SAMPLES, orbit_ensemble, resolved_orbits, settle
from jaxinfer.sweeps.samples import Samples, Values, assemble

Statistic = Callable[[Trajectory], Any]
Columns = dict[str, np.ndarray]  # Each has the members along its first axis.

_TURNS = 65  # Of the orbit that a statistic sees.
_MEASURED_SAMPLES = 1 << 17  # In one compiled call.
PENDING = -1  # The code of a member that has not run.
_CHUNK_WORK = 1 << 17  # Entries of states and tangents: a few seconds of one core.


@dataclass(frozen=True)
class Task:
    """`options` are those of `lyapunov_spectrum`, with `k`, `dtype` and `key` filled in."""

    system: System
    statistics: Mapping[str, Statistic]
    options: dict[str, Any]

    def chunk_size(self, samples: Samples) -> int:
        """Large enough that the few members which run on can fill a processor's lanes.

        Each device gets several chunks, so that one more or less matters little.
        """
        entries = (self.options["k"] + 1) * self.system.size
        work = _CHUNK_WORK * (1 if default_device().platform == "cpu" else 8)
        fewest = 4 + 4 * jax.local_device_count()
        most = min(max(work // entries, 16), max(samples.size // fewest, 256))
        return 1 << most.bit_length() - 1

    def layout(self) -> dict[str, tuple[tuple[int, ...], np.dtype]]:
        """The shape of one member's entry in each column, and its type. `status` comes last."""
        k, real, code = self.options["k"], np.dtype(self.options["dtype"]), np.dtype(np.int8)
        shapes: dict[str, Any] = {
            "exponents": (k,),
            "stderr": (k,),
            "state": (len(self.system.names),),
        }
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

    def run(self, first: Any, points: Values) -> Columns:
        """The results of the members numbered from `first`, as in `lyapunov_spectrum`."""
        values = assemble(self.system, points)
        ensemble = orbit_ensemble(self.system, self.options)
        spectra = lyapunov_spectrum(
            ensemble.system, over=values, first=first, progress=False, **self.options
        )
        found = vars(spectra) | {"regime": spectra.regime.codes, "status": spectra.status.codes}
        found |= {"state": spectra.state[:, : len(self.system.names)], "whole": spectra.state}
        if self.statistics:
            found["statistics"] = np.full((len(spectra.time), len(self.statistics)), np.nan)
            spectra, seed = (
                settle(ensemble, values, spectra),
                (self.options["key"] + int(np.min(first))) % 2**32,
            )
            length = _TURNS * spectra.time_scale, LEAST_SAMPLES
            for members, t, x in resolved_orbits(ensemble, values, spectra, *length, seed):
                found["statistics"][members] = self._measure_all(t.astype(x.dtype), x)
                found["statistics"][members[np.isnan(x[:, -1, 0])]] = np.nan
        return {name: found[name].astype(dtype) for name, (_, dtype) in self.layout().items()}

    def _measure_all(self, t: np.ndarray, x: np.ndarray) -> np.ndarray:
        """In batches of one size for each length of orbit, so that few are compiled."""
        size = max(_MEASURED_SAMPLES // t.shape[1], 1)
        batches = np.minimum(np.arange(len(t) + -len(t) % size), len(t) - 1).reshape(-1, size)
        with working_precision(x.dtype):
            measure = traced(self.measure, t[0], x[0])
            return np.concatenate([_each(measure, t[i], x[i]) for i in batches])[: len(t)]


@jax.jit
def _each(measure: Traced, t: jax.Array, x: jax.Array) -> jax.Array:
    return jax.vmap(measure)(t, x)
