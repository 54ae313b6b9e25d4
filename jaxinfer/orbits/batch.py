"""Orbits of many members, what a certificate says of them, and how they are handed to an engine."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxinfer.integrate.driver import Call
from jaxinfer.integrate.engines.base import Run
from jaxinfer.integrate.masking import namespace
from jaxinfer.integrate.model import Inputs
from jaxinfer.integrate.observers.base import Entries, Observer
from jaxinfer.integrate.program import Program


class Orbits(NamedTuple):
    """Where each member is, along the last axis."""

    x: Any
    t: Any
    h: Any  # Its next step.
    tangents: Any
    scale: Any  # The unit of each variable, in which the tangents are orthonormal.
    grain: Any  # How far rounding moves each variable in a step.
    low: Any  # The range of each variable since `x0`.
    high: Any
    x0: Any
    circle: Any  # The two fields of its `Circles`.
    forcing: Any
    own: dict[str, Any]  # Its parameters.
    active: Any

    def length(self, vectors: Any) -> Any:
        """That of the largest entry, in units of `scale`."""
        return (abs(vectors) / self.scale).max(0)

    @property
    def extent(self) -> Any:
        """How far the orbit has come."""
        return self.length(self.high - self.low)

    def ranges(self, implicit: bool) -> Any:
        """How large each variable has shown itself to be, or 0 if it has not."""
        xp, size = namespace(self.x), abs(self.x)
        if not implicit:  # A variable that is only rounding error is as large as its terms.
            size = xp.maximum(size, self.grain / float(np.finfo(size.dtype).eps))
        return xp.maximum(self.high - self.low, 1e-2 * size)

    def in_own_ranges(self, implicit: bool) -> "Orbits":
        """With those as the `scale`, which otherwise may be off by three decades."""
        xp, ranges = namespace(self.x), self.ranges(implicit)
        least = xp.where(ranges > 0, ranges / self.scale, 1).min(0)
        return self._replace(scale=xp.where(ranges > 0, ranges, self.scale * least[None]))

    @property
    def pinned(self) -> Any:
        """Which variables have been exactly zero from the start, on an invariant plane."""
        return (self.low == 0) & (self.high == 0)

    @property
    def lost(self) -> Any:
        """Which variables have come to be exactly zero, as by underflow."""
        return (self.x == 0) & ~self.pinned

    @property
    def one_sided(self) -> Any:
        """Which variables have never changed their sign."""
        return (self.low >= 0) | (self.high <= 0)


class Certificate(NamedTuple):
    """What is known of an equilibrium or a cycle, where the certificate `holds`."""

    holds: Any
    x: Any  # A point on it, and the time there.
    t: Any
    period: Any  # It is zero at rest.
    exponents: Any  # The leading ones. NaN, or a wide error, says that one was not resolved.
    stderr: Any
    neutral: Any  # The dimension of its family, in which the errors of the steps may move it.
    stranded: Any  # Whether the orbit lies on one that repels, only because a variable was lost.

    @staticmethod
    def of_nothing(orbits: Orbits, k: int) -> "Certificate":
        xp = namespace(orbits.t)
        no, blank = (
            xp.zeros_like(orbits.active),
            xp.full((k, len(orbits.t)), xp.nan, orbits.t.dtype),
        )
        none = xp.zeros(len(no), np.int32)
        return Certificate(no, orbits.x, orbits.t, xp.zeros_like(orbits.t), blank, blank, none, no)


def program_of(call: Call, observer: Observer, **changes: Any) -> Program:
    return dataclasses.replace(call.program, observers=(observer,), **changes)


def can_run(call: Call, program: Program) -> bool:
    """Whether the engine serves, or may leave the program to the portable one."""
    return not call.runner.bound or call.runner.serves(program)


def run(
    call: Call,
    program: Program,
    orbits: Orbits,
    given: Entries,
    marks: np.ndarray,
    keep: Sequence[str] = (),
    **options: Any,
) -> tuple[Entries, Any]:
    """Run `given`, which has `x` for a whole number of neighbouring lanes for each member.

    Entries that have one value for each member are repeated, and `orbits` gives those left out.
    """
    xp, count, dtype = namespace(orbits.t), len(orbits.t), program.model.dtype
    given = {name: getattr(orbits, name) for name in ("x", "t", "h")} | given
    given |= {n: getattr(orbits, n) for n in ("scale", "circle") if n in program.shapes}
    lanes = given["x"].shape[-1] // count

    def spread(value: Any) -> Any:
        value = xp.full(count, value, dtype) if np.isscalar(value) else value
        return xp.repeat(value, lanes, -1) if lanes > 1 and value.shape[-1] == count else value

    given = {name: spread(value).astype(dtype, copy=False) for name, value in given.items()}
    given["cap"] = xp.where(spread(orbits.active), given["cap"], 0)
    inputs = Inputs(call.inputs.shared, {name: spread(a) for name, a in orbits.own.items()})
    return call.runner.run(Run(program, inputs, given, marks, keep, **options))
