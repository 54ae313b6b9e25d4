"""A system, or draws from a posterior or a fit, as members of one ensemble."""

import textwrap
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Float

from jaxinfer.dynamics import System
from jaxinfer.dynamics.precision import cast, transformed, working_precision
from jaxinfer.embedding import Reconstruction
from jaxinfer.fitting import Fit
from jaxinfer.fitting.result import of_recording
from jaxinfer.inference import Posterior, replicas
from jaxinfer.integrate import Ensemble
from jaxinfer.integrate.model import Model
from jaxinfer.integrate.resolution import resolved
from jaxinfer.integrate.simulation import pilot_rates
from jaxinfer.status import OK, Status

ANY = System | Posterior | Fit
_WORK = 4e10  # Steps × the numbers that each reads.


class Variants(NamedTuple):
    """A model, with draws of its parameters. Use it in the working precision that it was made in.

    Attributes:
        ensemble: Of the mean model, whose noise is a parameter if that differs between draws.
        values: The parameters of each draw, along a leading axis. A plain system has none.
        states: Some recorded states, or the system's own start.
        unit: The recording's time for each unit of the system's, which differ for a map.
    """

    ensemble: Ensemble
    values: dict[str, np.ndarray]
    states: Float[np.ndarray, "states variables"]
    model: ANY
    unit: float = 1.0
    draws: int = 1

    @classmethod
    def of(
        cls,
        model: ANY,
        draws: int,
        random: np.random.Generator,
        dtype: np.dtype,
        system: System | None = None,
        run: int = 0,
    ) -> "Variants":
        """With no `draws`, the mean model alone. `system` stands in for it; `run` is a fit's."""
        if isinstance(model, System):
            ensemble = replicas.ensemble(resolved(system or model, {}), {}, dtype)
            return cls(ensemble, {}, np.asarray(ensemble.system.start())[None], model)
        key, system = int(random.integers(2**31)), system or model.system
        values = drawn(model, system, draws, key, run) if draws else {}
        recorded = model._states.x.T if isinstance(model, Posterior) else model.states
        states = np.vstack(jax.tree.leaves(recorded))
        ensemble = replicas.ensemble(system, values, dtype)
        return cls(ensemble, cast(values, dtype), states, model, clock(model)[1], max(draws, 1))

    @property
    def system(self) -> System:
        return self.ensemble.system

    @property
    def status(self) -> Status:
        if isinstance(self.model, System) or (status := self.model.status) == "ok":
            return OK
        return Status.named(str(status), f"the model fails its checks: {status.explanation}")

    @property
    def budget(self) -> float:
        """The steps of all runs together that a verb takes by default. They last a few seconds."""
        model = Model.of(self.system)
        kicks = 2 + 4 * self.system.noise.shape[1] if model.multiplicative else 0
        stages = 1 if model.discrete else 14 if model.noisy else 6
        return _WORK / (400 + stages * model.cost + kicks * model.noise_cost)

    def members(self, x0: np.ndarray) -> dict[str, np.ndarray]:
        """For as many members as `x0` has states, with those of each draw side by side."""
        each = len(x0) // self.draws
        return {name: np.repeat(a, each, axis=0) for name, a in self.values.items()} | {"x0": x0}

    def rates(self, x0: np.ndarray) -> tuple[float, float]:
        """The slowest and the fastest rate of the mean model, on its way from this state."""
        if self.system.discrete:
            return 1.0, 1.0
        own = self.system.with_values({"x0": x0.astype(self.system.x0.dtype)})
        return pilot_rates(self.ensemble._replace(system=own), None, None)

    def each(self, function: Callable[[System, Any], Any], arrays: Any) -> Any:
        """`function(system, its own part of arrays)` for every draw."""
        found = _each(function, self.system, self.values, arrays)
        return jax.tree.map(np.asarray, found)

    def doubted(self, cause: str, explanation: str) -> Status:
        """That status, which still names any doubt about the model itself."""
        if self.status == "ok":
            return Status.named(cause, explanation)
        return Status.named(cause, f"{explanation}. Also, {self.status.explanation}")


@eqx.filter_jit
def _each(function: Any, system: System, values: dict[str, Any], arrays: Any) -> Any:
    return jax.vmap(lambda own, a: function(system.with_values(own), a))(values, arrays)


def drawn(
    model: Posterior | Fit, system: System, count: int, key: Any, run: int = 0
) -> dict[str, np.ndarray]:
    """Draws of the fitted parameters of its `system`. A constant noise is "(noise)"."""
    if isinstance(model, Posterior):
        return model._values(count, key)
    some = model._draws(count, key, run)
    names = [name for name in system.parameters if name in model.params]
    values = {name: np.array([one.parameters[name] for one in some]) for name in names}
    if isinstance(system.noise, np.ndarray):
        values["(noise)"] = np.array([one.noise for one in some])
    if run and of_recording(model)._model.beyond_filters:  # A forecast follows these orbits on.
        values["x0"] = np.array([one.x0 for one in some])
    return values


def reads_clock(model: Posterior | Fit) -> bool:
    """Whether it has a season, a trend, an input or any other term that depends on the time."""
    with working_precision(None) as dtype:
        return Model.of(model.system.frozen(dtype)).clocked


def clock(model: ANY) -> tuple[float, float]:
    """The recording's time at the system's time of zero, and for each unit of the system's."""
    return model._clock if isinstance(model, Posterior) else (0.0, 1.0)


def check_model(model: Any, verb: str) -> None:
    if transformed():
        raise TypeError(f"{verb} chooses its own runs, so call it outside jit, vmap and grad")
    if isinstance(model, Reconstruction):
        raise TypeError(
            f"give {verb} the reconstruction's .system, whose step lasts for {model.step:g}"
        )
    if not isinstance(model, ANY):
        raise TypeError(f"{verb} needs a Flow, a Map, a Posterior or a Fit, not {model!r}")


def status_lines(status: Status) -> list[str]:
    return [] if status == "ok" else textwrap.wrap(f"status: {status!r}", 100)


CONFINE = (
    "If the model was inferred, a drift on the basis ji.bases.confining(data) keeps the state "
    "where the data are"
)
DIVERGED = (
    "of the runs diverged and were left out. A drift on the basis ji.bases.confining(data) cannot"
)
