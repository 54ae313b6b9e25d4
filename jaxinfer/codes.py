"""Arrays of named outcomes."""

from dataclasses import replace
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import numpy as np


class Codes(eqx.Module):
    """An integer array whose entries compare equal to their names, also under `jit`."""

    codes: Any
    names: ClassVar[tuple[str, ...]]

    @classmethod
    def code(cls, name: str) -> int:
        """The integer that stands for `name`."""
        if name not in cls.names:
            raise ValueError(f"unknown {cls.__name__.lower()} {name!r}: use one of {cls.names}")
        return cls.names.index(name)

    def __eq__(self, other: object) -> Any:
        if isinstance(other, type(self)):
            return self.codes == other.codes
        if isinstance(other, str):
            return self.codes == self.code(other)
        if isinstance(other, list | tuple | np.ndarray):
            return self.codes == np.vectorize(self.code, otypes=[int])(other)
        raise TypeError(f"compare a {type(self).__name__.lower()} with a name, not with {other!r}")

    def __ne__(self, other: object) -> Any:
        return ~(self == other)

    def __hash__(self) -> int:
        """That of its name, so that a single one can be looked up in a set or a dict of names."""
        return hash(self.tolist())

    @property
    def shape(self) -> tuple[int, ...]:
        return np.shape(self.codes)

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, index: Any) -> Self:
        if isinstance(index, int) and not -len(self) <= index < len(self):
            raise IndexError(f"index {index} is outside {len(self)} members")
        return replace(self, codes=self.codes[index])

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(np.array(self.names)[np.asarray(self.codes)], dtype)

    def tolist(self) -> Any:
        """The name, or a list of names."""
        return np.asarray(self).tolist()

    def __str__(self) -> str:
        return str(self.codes if isinstance(self.codes, jax.core.Tracer) else np.asarray(self))

    def __format__(self, spec: str) -> str:
        return format(str(self), spec)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self})"


class Regime(Codes):
    """The kind of attractor."""

    names = (
        *("undecided", "fixed point", "periodic", "quasiperiodic", "chaotic", "hyperchaotic"),
        "heteroclinic",
    )
