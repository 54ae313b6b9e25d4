"""Some parameters of a system as one vector: what derivatives, searches and fits work on."""

import math
from collections.abc import Iterable
from types import ModuleType

import jax
import numpy as np
from jaxtyping import Float

from jaxinfer.dynamics.arrays import Either, Parameters
from jaxinfer.dynamics.inputs import without_inputs
from jaxinfer.dynamics.system import System


def _by_name(source: System | Parameters) -> Parameters:
    return {**source.parameters, "x0": source.x0} if isinstance(source, System) else source


def free_names(system: System, free: Iterable[str] | str | None) -> list[str]:
    """The user's `free=` as a list without repeats. By default all parameters but the inputs."""
    if free is None:
        return list(without_inputs(system).parameters)
    return list(dict.fromkeys([free] if isinstance(free, str) else free))


@jax.tree_util.register_static
class ParameterVector:
    """The places in one vector of named arrays: a system's parameters and "x0", or a dict's values.

    It holds no values, and two with the same names and shapes are the same to `jit`.
    """

    def __init__(self, source: System | Parameters, names: Iterable[str]) -> None:
        known = _by_name(source)
        self.shapes = {name: np.shape(known[name]) for name in names}

    def __eq__(self, other: object) -> bool:
        return type(other) is ParameterVector and [*self.shapes.items()] == [*other.shapes.items()]

    def __hash__(self) -> int:
        return hash(tuple(self.shapes.items()))

    @property
    def size(self) -> int:
        return sum(map(math.prod, self.shapes.values()))

    @property
    def labels(self) -> tuple[str, ...]:
        """Of each entry, such as "rho" or "weights[0, 1]"."""
        return tuple(
            f"{name}{list(index) or ''}"
            for name, shape in self.shapes.items()
            for index in np.ndindex(shape)
        )

    def flatten(self, source: System | Parameters, xp: ModuleType = np) -> Float[Either, "entries"]:
        """The vector of these values, made by NumPy or by `jax.numpy`."""
        known = _by_name(source)
        return xp.concatenate([xp.ravel(known[name]) for name in self.shapes])

    def named(self, flat: Float[Either, "*batch entries"]) -> dict[str, Either]:
        """The parts of the last axis by name, each in its own shape."""
        parts, start = {}, 0
        for name, shape in self.shapes.items():
            part = flat[..., start : (start := start + math.prod(shape))]
            parts[name] = part.reshape(flat.shape[:-1] + shape)[()]
        return parts
