"""A system without noise, measured under several conditions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxinfer.dynamics import System
from jaxinfer.dynamics.checks import real_array
from jaxinfer.dynamics.precision import is_traced, working_precision
from jaxinfer.fitting import noise
from jaxinfer.fitting.evaluation import Evaluator, with_gradient
from jaxinfer.integrate.steppers.accuracy import path_tolerance

Values = dict[str, Array]  # The unknowns by name, on their linear scale.
PerRow = Float[Array, "rows"]

PATIENCE = 30  # Of a single evaluation, in budgets of one within a search.


class Prior(NamedTuple):
    """A law from `noise.py` for an unknown, whose median is `centre`.

    Attributes:
        of_logarithm: Whether the density that counts is that of the unknown's logarithm.
    """

    family: str
    centre: float
    size: float
    of_logarithm: bool = False


class Unknown(NamedTuple):
    """A number to estimate. All of these are on its linear scale.

    Attributes:
        logarithmic: Whether its logarithm is searched. By default it is if `low` is above 0.
        starts: The law of the starts of a search, which are then moved within the bounds. Its
            family may also be "uniform" or "log-uniform", from `centre` upwards by `size`.
    """

    nominal: float
    low: float = -np.inf
    high: float = np.inf
    logarithmic: bool | None = None
    prior: Prior | None = None
    starts: Prior | None = None


class Measurements(NamedTuple):
    """One measurement to a row.

    Attributes:
        time: It is infinite for a steady state.
        value: A NaN was not measured.
        family: That of the noise, from `noise.FAMILIES`, for all rows or for each.
        period: A whole turn if the value is an angle, and otherwise 0.
        label: What was measured, for pictures.
    """

    condition: Int[np.ndarray, "rows"]
    time: Float[np.ndarray, "rows"]
    value: Float[np.ndarray, "rows"]
    family: str | Sequence[str] = "normal"
    period: Float[ArrayLike, "#rows"] = 0.0
    label: str | Sequence[str] = "measured"


class Equilibration(NamedTuple):
    """Conditions that begin from the steady state of another.

    Attributes:
        under: That other condition, or −1 for none.
        reset: The variables that begin from the condition's own `"x0"` all the same.
    """

    under: Int[np.ndarray, "conditions"]
    reset: Bool[np.ndarray, "conditions variables"]


@dataclass(frozen=True, eq=False, repr=False)
class Experiments:
    """What `fit` needs to know of a system without noise and its measurements.

    Attributes:
        conditions: A JAX function from the unknowns by name to parameters of `system` and `"x0"`,
            each with a leading axis of conditions. What it leaves out is as in `system`.
        observe: A JAX function from the state at each row (rows × variables) and the unknowns to
            each row's mean and the size of its noise.
        t0: The time of `"x0"`, for all conditions or for each.
        stiff: Whether to take implicit steps at once. Otherwise explicit ones are tried first.
    """

    system: System
    unknowns: Mapping[str, Unknown]
    conditions: Callable[[Values], Mapping[str, Array]]
    measurements: Measurements
    observe: Callable[[Float[Array, "rows variables"], Values], tuple[PerRow, PerRow]]
    t0: Float[ArrayLike, "#conditions"] = 0.0
    equilibration: Equilibration | None = None
    stiff: bool = False
    _evaluators: dict[np.dtype, Evaluator] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        if self.system.noise is not None:
            raise ValueError("experiments need a system without noise")
        if not self.unknowns:
            raise ValueError("experiments need at least one unknown")
        for name, one in self.unknowns.items():
            if not (one.low <= one.high and np.isfinite(one.nominal)):
                raise ValueError(f"{name!r} needs a finite value and low ≤ high, not {one}")
            if one.logarithmic and not (one.low >= 0 and one.nominal > 0):
                raise ValueError(f"{name!r} is on a logarithmic scale, so it must be above 0")
        rows = Measurements._make(np.broadcast_arrays(*self.measurements))
        for family in np.unique(rows.family):
            noise.check_values(str(family), rows.value[np.equal(rows.family, family)])
        object.__setattr__(self, "measurements", rows)

    @property
    def nominal(self) -> dict[str, float]:
        return {name: one.nominal for name, one in self.unknowns.items()}

    def evaluator(self, dtype: np.dtype) -> Evaluator:
        """The equations as they were at their first use. Call it in that working precision."""
        if dtype not in self._evaluators:
            with jax.core.eval_context():
                self._evaluators[dtype] = Evaluator.of(self, dtype)
        return self._evaluators[dtype]

    def log_likelihood(self, values: Mapping[str, ArrayLike] | None = None) -> Any:
        """That of the measurements, without the priors. Unknowns that are not given are nominal.

        It is −∞ where the system cannot be followed. It works under `jit`, `vmap` and `grad`, and
        then computes in the caller's precision. It has first derivatives only.
        """
        given = {name: real_array(name, value) for name, value in (values or {}).items()}
        if strays := [name for name in given if name not in self.unknowns]:
            raise ValueError(f"{strays} are not among the unknowns {list(self.unknowns)}")
        if arrays := [name for name, value in given.items() if value.ndim]:
            raise ValueError(f"{arrays} must be single numbers: use jax.vmap for many")
        with working_precision(None, given) as dtype:
            evaluator, xp = self.evaluator(dtype), jnp if is_traced(given) else np

            def score(vector: Array) -> tuple[Array, Array]:
                with working_precision(dtype, vector):
                    found = evaluator.scores(vector[None], path_tolerance(dtype), PATIENCE)
                return found.value[0], found.gradient[0]

            vector = xp.stack([xp.asarray(v, dtype) for v in (self.nominal | given).values()])
            return float(score(vector)[0]) if xp is np else with_gradient(score)(vector)

    def __repr__(self) -> str:
        rows = self.measurements
        return (
            f"{len(rows.time)} measurements under {len(np.unique(rows.condition))} conditions, "
            f"with the unknowns {', '.join(self.unknowns)}"
        )
