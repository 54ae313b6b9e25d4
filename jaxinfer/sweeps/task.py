"""What a sweep computes, and one chunk of it."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeAlias, TypedDict

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

from jaxinfer.dynamics import System, Trajectory
from jaxinfer.dynamics.identity import Traced, traced
from jaxinfer.dynamics.precision import cast, working_precision
from jaxinfer.integrate.angles import Circles, circles
from jaxinfer.integrate.driver import Batch, member_count
from jaxinfer.integrate.ensemble import NUMBER, Ensemble
from jaxinfer.integrate.model import Model
from jaxinfer.integrate.steppers.solvers import Solver
from jaxinfer.integrate.threads import default_device
from jaxinfer.lyapunov import Spectrum, lyapunov_spectrum
from jaxinfer.lyapunov.course import chunk_size
from jaxinfer.lyapunov.settled import LEAST_SAMPLES, orbit_ensemble, resolved_orbits, settle
from jaxinfer.sweeps.samples import Samples, Values, assemble

Statistic = Callable[[Trajectory], ArrayLike]
Columns = dict[str, np.ndarray]  # Each has the members along its first axis.
Layout = dict[str, tuple[tuple[int, ...], np.dtype]]  # One member's shape and type in each column.
# Member i of a chunk has the number `first + i`, so an array of them can stand for any members.
First: TypeAlias = int | Int[np.ndarray, " members"]

_TURNS = 65  # Of the orbit that a statistic sees.
_MEASURED_SAMPLES = 1 << 17  # In one compiled call.
ROTATIONS = "rotation", "rotation_stderr"  # Only a system with angles has these columns.
PENDING = -1  # The code of a member that has not run.


class SpectrumOptions(TypedDict):
    """The arguments of `lyapunov_spectrum` that all members of a sweep share."""

    time: float | None
    steps: float | None
    precision: float
    tolerance: float | None
    k: int
    solver: Solver
    engine: str | None
    dtype: str
    key: int


@dataclass(frozen=True)
class Task:
    """What is computed for each member."""

    system: System
    statistics: Mapping[str, Statistic]
    options: SpectrumOptions
    counts_turns: bool = False
    finer: float = 1  # By how much to lower the default tolerance.

    def chunk_size(self, samples: Samples, shared: bool = True) -> int:
        """A power of two. Each device gets several chunks, so that all finish at about one time.

        Small chunks cost more, and are only for work that is `shared` out or stored on the way.
        """
        most = chunk_size(self.options["k"], self.system.size, default_device().platform == "cpu")
        share = max(
            samples.size // (4 + 4 * jax.local_device_count()), 256 if shared else most // 4
        )
        return min(most, 1 << share.bit_length() - 1)

    def layout(self) -> Layout:
        """`status` comes last, because a store takes a chunk with a status for a written one."""
        k, real, code = self.options["k"], np.dtype(self.options["dtype"]), np.dtype(np.int8)
        shapes: dict[str, tuple[int, ...]] = {
            "exponents": (k,),
            "stderr": (k,),
            "state": (len(self.system.names),),
        }
        shapes |= dict.fromkeys(["dimension", "dimension_stderr", "period", "time"], ())
        shapes |= dict.fromkeys(ROTATIONS if self.counts_turns else (), shapes["state"])
        if self.statistics:
            shapes["statistics"] = (len(self.statistics),)
        codes = dict.fromkeys(["regime", "status"], ((), code))
        return {name: (shape, real) for name, shape in shapes.items()} | codes

    @functools.cached_property
    def goes_on_from_state(self) -> bool:
        """Whether the column `state` is all that an orbit needs to go on: no clock, and no past."""
        with working_precision(self.options["dtype"]) as dtype:
            return not (self.system.delays or Model.of(self.system.frozen(dtype)).forced)

    def circles(self, points: Values) -> Circles:
        """The periods of the angles and of the forcing at these points."""
        with working_precision(self.options["dtype"]) as dtype:
            values = cast(assemble(self.system, points), dtype)
            batch = Batch(self.system.frozen(dtype), values, np.zeros(member_count(values)))
            return circles(*batch.started().inputs())

    def empty_columns(self, members: int) -> Columns:
        return {n: np.empty((members, *shape), kind) for n, (shape, kind) in self.layout().items()}

    def measure(
        self, t: Float[Array, " samples"], x: Float[Array, "samples variables"]
    ) -> Float[Array, " statistics"]:
        """The statistics of one orbit."""
        orbit, values = Trajectory(t, x, self.system.names), []
        for name, function in self.statistics.items():
            values.append(jnp.asarray(function(orbit)).astype(x.dtype))
            if values[-1].shape:
                raise ValueError(
                    f"the statistic {name!r} must be one number, not {values[-1].shape}"
                )
        return jnp.stack(values)

    def run(self, first: First, points: Values) -> Columns:
        """The results of the members numbered from `first`, as in `lyapunov_spectrum`."""
        values = assemble(self.system, points)
        ensemble = orbit_ensemble(self.system, self.options)
        spectra = lyapunov_spectrum(
            ensemble.system,
            over=values,
            first=first,
            progress=False,
            _finer=self.finer,
            **self.options,
        )
        found = vars(spectra) | {"regime": spectra.regime.codes, "status": spectra.status.codes}
        found |= {n: found[n][:, : len(self.system.names)] for n in ("state", *ROTATIONS)}
        found["whole"] = spectra.state
        if self.statistics:
            numbered = values | {NUMBER: first + np.arange(len(spectra.time))}
            found["statistics"] = self._statistics(ensemble, numbered, spectra)
        return {name: found[name].astype(dtype) for name, (_, dtype) in self.layout().items()}

    def _statistics(
        self, ensemble: Ensemble, values: Values, spectra: Spectrum
    ) -> Float[np.ndarray, "members statistics"]:
        """NaN for a member that has no attractor, or whose orbit fails later."""
        found = np.full((len(spectra.time), len(self.statistics)), np.nan)
        spectra = settle(ensemble, values, spectra)
        duration = _TURNS * spectra.time_scale
        for members, t, x in resolved_orbits(
            ensemble, values, spectra, duration, LEAST_SAMPLES, self.options["key"]
        ):
            found[members] = self._measure_all(t.astype(x.dtype), x)
            found[members[np.isnan(x[:, -1, 0])]] = np.nan
        return found

    def _measure_all(self, t: np.ndarray, x: np.ndarray) -> np.ndarray:
        """In batches of one size for each length of orbit, so that few are compiled."""
        size = max(_MEASURED_SAMPLES // t.shape[1], 1)
        # The last batch is filled up with copies of the last orbit.
        batches = np.minimum(np.arange(len(t) + -len(t) % size), len(t) - 1).reshape(-1, size)
        with working_precision(x.dtype):
            measure = traced(self.measure, t[0], x[0])
            return np.concatenate([_each(measure, t[i], x[i]) for i in batches])[: len(t)]


@jax.jit
def _each(measure: Traced, t: jax.Array, x: jax.Array) -> jax.Array:
    return jax.vmap(measure)(t, x)
