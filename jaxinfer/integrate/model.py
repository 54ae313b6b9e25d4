"""What is fixed when a system is compiled: its equations and the shape of the problem."""

import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import numpy as np
from jax.extend.core import Jaxpr, JaxprEqn
from jax.interpreters import partial_eval
from jaxtyping import Float

from jaxinfer.dynamics import Map, System
from jaxinfer.dynamics.arrays import Either
from jaxinfer.dynamics.identity import first_equal
from jaxinfer.dynamics.inputs import within, without_inputs
from jaxinfer.dynamics.operations import operations
from jaxinfer.dynamics.switches import ROUNDINGS, switched, truncates

# Up to this many numbers, every parameter is held per lane, so that one compilation serves
# every choice of `over`.
_FEW_PARAMETERS = 16
# The operations that repeat, with their periods. A remainder's is its second argument.
_PERIODS = dict.fromkeys(["sin", "cos", "exp"], 2 * np.pi) | {"tan": np.pi, "rem": 1}

Starts = Float[Either, "variables members"]


def rounds(equation: JaxprEqn) -> bool:
    return equation.primitive.name in ROUNDINGS or truncates(equation)


def period_of(equation: JaxprEqn) -> float:
    """That of an operation, or of what a rounding takes off. It is 0 if nothing repeats."""
    if equation.primitive.name == "exp" and equation.outvars[0].aval.dtype.kind != "c":
        return 0
    return _PERIODS.get(equation.primitive.name, float(rounds(equation)))


class Inputs(NamedTuple):
    """A system's arrays: those common to all lanes, and parameters with a value for each lane."""

    shared: tuple[Either, ...]
    own: dict[str, Float[Either, "... lanes"]]


@dataclass(frozen=True)
class Model:
    """A frozen system without its numbers. Equal models share their compiled code."""

    structure: jax.tree_util.PyTreeDef
    leaves: tuple[jax.ShapeDtypeStruct, ...] = field(hash=False)  # Hashing them is slow.
    own: tuple[str, ...]  # The parameters that each lane has its own value of.
    size: int
    dtype: np.dtype
    discrete: bool
    noisy: bool

    @staticmethod
    def of(system: System, varied: Iterable[str] = ()) -> "Model":
        """The model of a frozen `system`, whose parameters `varied` differ by lane."""
        own = set(varied) - {"x0"}
        params = without_inputs(system).params
        named = {name: a.size for name, a in params.items() if not name.startswith("(")}
        if sum(named.values()) <= _FEW_PARAMETERS:
            own |= named.keys()
        leaves, structure = jax.tree.flatten(system)
        blank = tuple(jax.ShapeDtypeStruct(a.shape, a.dtype) for a in leaves)
        kind = system.size, system.x0.dtype, isinstance(system, Map), system.noise is not None
        return first_equal(Model(structure, blank, tuple(sorted(own)), *kind))

    @functools.cached_property
    def blank(self) -> System:
        """The system with shapes and types in place of its arrays."""
        return self.structure.unflatten(self.leaves)

    @property
    def blank_state(self) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((self.size,), self.dtype)

    def blank_inputs(self) -> Inputs:
        """The shapes and types of one lane's inputs."""
        return Inputs(self.leaves, {name: self.blank.params[name] for name in self.own})

    def system(self, inputs: Inputs) -> System:
        """One lane's system."""
        return self.structure.unflatten(inputs.shared).with_values(inputs.own)

    @functools.cached_property
    def forced(self) -> bool:
        """Whether the rule depends on time, as it does through noise."""
        return self.noisy or self.clocked

    @property
    def multiplicative(self) -> bool:
        """Whether there is noise that depends on the state."""
        return self.noisy and _reads(self, "sigma")[1]

    @property
    def clocked(self) -> bool:
        """Whether any of the system's functions reads the time."""
        return self.driven or any(_reads(self, method)[0] for method in self._methods)

    @property
    def driven(self) -> bool:
        """Whether it has recorded inputs."""
        return bool(self.blank.recorded)

    @property
    def _methods(self) -> list[str]:
        return ["rule"] + ["sigma"] * self.noisy + ["guards", "reset"] * bool(self.blank.events)

    @property
    def autonomous_flow(self) -> bool:
        return not (self.discrete or self.forced)

    @property
    def roundings(self) -> np.ndarray:
        """For each switch of a flow without noise, whether it is a rounding."""
        return np.zeros(0, bool) if self.discrete or self.noisy else _roundings(self)

    @property
    def hybrid(self) -> bool:
        """Whether it is a flow with jumps in its field, or with events."""
        return bool(len(self.roundings) or self.blank.events)

    @functools.cached_property
    def has_ties(self) -> bool:
        """Whether it is a flow in which a variable's exact value may matter, as a flag's does."""
        names = {equation.primitive.name for equation in _trace(self, "rule").eqns}
        return self.hybrid or (not self.discrete and bool(names & {"eq", "ne"}))

    @property
    def angular(self) -> bool:
        """Whether a variable may be an angle."""
        return self.periodic or bool(self.blank.angles)

    @functools.cached_property
    def periodic(self) -> bool:
        """Whether the equations hold an operation that may make an angle of a variable."""
        if self.driven:  # No probe could show that the rule repeats under all of its inputs.
            return False
        return any(period_of(e) for name in self._methods for e in operations(_trace(self, name)))

    @functools.cached_property
    def cost(self) -> int:
        """Roughly the numbers that one evaluation of the rule reads."""
        return _cost(self, "rule")

    @functools.cached_property
    def noise_cost(self) -> int:
        """The same for the noise matrix."""
        return _cost(self, "sigma") if self.noisy else 0


def _cost(model: Model, method: str) -> int:
    reads = (v.aval for e in operations(_trace(model, method)) for v in e.invars)
    return sum(math.prod(getattr(aval, "shape", ())) for aval in reads)


@functools.lru_cache(maxsize=256)
def _trace(model: Model, method: str) -> Jaxpr:
    """That of a method of the system, from the time, the state and the system."""
    t = jax.ShapeDtypeStruct((), model.blank.time_dtype(model.dtype))
    fired = [np.ones(len(model.blank.events), bool)] * (method == "reset")
    traced = jax.make_jaxpr(lambda t, x, system: getattr(system, method)(t, x, *fired))
    system, first = model.blank, [np.int32(0)] * len(model.blank.recorded)
    system = jax.eval_shape(within, system, first) if model.driven else system
    return traced(t, model.blank_state, system).jaxpr


@functools.lru_cache(maxsize=256)
def _reads(model: Model, method: str) -> list[bool]:
    """Whether a method of the system uses the time, and the state."""
    return partial_eval.dce_jaxpr(_trace(model, method), [True])[1][:2]


@functools.lru_cache(maxsize=256)
def _roundings(model: Model) -> np.ndarray:
    with jax.enable_x64(model.dtype == np.float64 or jax.config.jax_enable_x64):  # type: ignore[attr-defined]
        t = jax.ShapeDtypeStruct((), model.dtype)
        return np.array(jax.eval_shape(switched, model.blank, t, model.blank_state).rounding, bool)
