"""What is fixed when a system is compiled: its equations and the shape of the problem."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jax.interpreters import partial_eval

from jaxinfer.dynamics import Map, System

# Up to this many numbers, every parameter is held per lane, so that one compilation serves
# every choice of `over`.
_FEW_PARAMETERS = 16


class Inputs(NamedTuple):
    """A system's arrays: those common to all lanes, and parameters with a value for each lane."""

    shared: tuple[Any, ...]
    own: dict[str, Any]


@dataclass(frozen=True)
class Model:
    """A system without its numbers. Equal models share their compiled code."""

    structure: Any
    leaves: tuple[Any, ...]  # Arrays are replaced by their shape and type.
    own: tuple[tuple[str, tuple[int, ...]], ...]
    size: int
    dtype: np.dtype
    discrete: bool
    noisy: bool

    @staticmethod
    def of(system: System, varied: set[str], dtype: np.dtype) -> tuple["Model", tuple[Any, ...]]:
        """The model of `system`, whose parameters `varied` differ by lane, and its arrays."""
        parameters = system.parameters
        if sum(np.size(value) for value in parameters.values()) <= _FEW_PARAMETERS:
            varied = set(parameters)
        own = tuple((name, np.shape(parameters[name])) for name in sorted(varied))
        leaves, structure = jax.tree.flatten(system)
        blank = [jax.ShapeDtypeStruct(a.shape, a.dtype) if eqx.is_array(a) else a for a in leaves]
        kind = isinstance(system, Map), system.noise is not None
        model = Model(structure, tuple(blank), own, system.x0.size, dtype, *kind)
        return model, tuple(filter(eqx.is_array, leaves))

    def blank_inputs(self) -> Inputs:
        """The shapes and types of one lane's inputs."""
        shared = tuple(leaf for leaf in self.leaves if isinstance(leaf, jax.ShapeDtypeStruct))
        return Inputs(shared, {n: jax.ShapeDtypeStruct(shape, self.dtype) for n, shape in self.own})

    def system(self, inputs: Inputs) -> System:
        """One lane's system."""
        arrays = iter(inputs.shared)
        leaves = [next(arrays) if isinstance(a, jax.ShapeDtypeStruct) else a for a in self.leaves]
        return self.structure.unflatten(leaves).with_values(inputs.own)

    def field(self, inputs: Inputs) -> Callable[[jax.Array, jax.Array], jax.Array]:
        """One lane's rule, as a function of a floating-point time and a state."""
        system = self.system(inputs)
        return jax.jit(lambda t, x: system.rule(t.astype(system.time_dtype(self.dtype)), x))

    @functools.cached_property
    def forced(self) -> bool:
        """Whether the rule depends on time, as it does through noise."""
        return self.noisy or _reads_time(self)

    @property
    def autonomous_flow(self) -> bool:
        return not (self.discrete or self.forced)


@functools.lru_cache(maxsize=256)
def _reads_time(model: Model) -> bool:
    t, x = (jax.ShapeDtypeStruct(shape, model.dtype) for shape in [(), (model.size,)])
    traced = jax.make_jaxpr(lambda t, x, inputs: model.field(inputs)(t, x))
    return partial_eval.dce_jaxpr(traced(t, x, model.blank_inputs()).jaxpr, [True])[1][0]
