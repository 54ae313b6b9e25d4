"""Orbits of many members, what a certificate says of them, and how they are handed to an engine."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from jaxinfer.integrate.driver import Call
from jaxinfer.integrate.engines.base import Kept, Run, Table
from jaxinfer.integrate.lane import LaneState
from jaxinfer.integrate.masking import namespace
from jaxinfer.integrate.model import Inputs
from jaxinfer.integrate.observers.base import Observer
from jaxinfer.integrate.program import Program

Numbers = Float[Array, "members"]
Counts = Int[Array, "members"]
Flags = Bool[Array, "members"]
States = Float[Array, "variables members"]
VariableFlags = Bool[Array, "variables members"]
Matrices = Float[Array, "rows columns members"]
Exponents = Float[Array, "exponents members"]

_LEAST_RANGE = 1e-2  # A variable that hardly moves is measured against this share of its size.


class Orbits(NamedTuple):
    """Where each member is, along the last axis."""

    x: States
    t: Numbers
    h: Numbers  # Its next step.
    tangents: Float[Array, "tangents variables members"]
    scale: States  # The unit of each variable, in which the tangents are orthonormal.
    grain: States  # How far rounding moves each variable in a step.
    low: States  # The range of each variable since `x0`.
    high: States
    x0: States
    circle: States  # The two fields of its `Circles`.
    forcing: Numbers
    own: dict[str, Float[Array, "... members"]]  # Its parameters.
    active: Flags

    @property
    def eps(self) -> float:
        """The relative rounding of its numbers."""
        return float(np.finfo(self.x.dtype).eps)

    def length(self, vectors: States) -> Numbers:
        """That of the largest entry, in units of `scale`."""
        return (abs(vectors) / self.scale).max(0)

    @property
    def extent(self) -> Numbers:
        """How far the orbit has come."""
        return self.length(self.high - self.low)

    def ranges(self, implicit: bool) -> States:
        """How large each variable has shown itself to be, or 0 if it has not."""
        xp, size = namespace(self.x), abs(self.x)
        if not implicit:  # A variable that is only rounding error is as large as its terms.
            size = xp.maximum(size, self.grain / self.eps)
        return xp.maximum(self.high - self.low, _LEAST_RANGE * size)

    def in_own_ranges(self, implicit: bool) -> "Orbits":
        """With the `ranges` as the `scale`, which otherwise may be off by three decades."""
        xp, ranges = namespace(self.x), self.ranges(implicit)
        least = xp.where(ranges > 0, ranges / self.scale, 1).min(0)
        return self._replace(scale=xp.where(ranges > 0, ranges, self.scale * least[None]))

    @property
    def pinned(self) -> VariableFlags:
        """Which variables have been exactly zero from the start, on an invariant plane."""
        return (self.low == 0) & (self.high == 0)

    @property
    def lost(self) -> VariableFlags:
        """Which variables have come to be exactly zero, as by underflow."""
        return (self.x == 0) & ~self.pinned

    @property
    def one_sided(self) -> VariableFlags:
        """Which variables have never changed their sign."""
        return (self.low >= 0) | (self.high <= 0)


class Certificate(NamedTuple):
    """What is known of an equilibrium or a cycle, where the certificate `holds`."""

    holds: Flags
    x: States  # A point on it, and the time there.
    t: Numbers
    period: Numbers  # It is zero at rest.
    exponents: Exponents  # The leading ones. NaN, or a wide error, says that one was not resolved.
    stderr: Exponents
    neutral: Counts  # The dimension of its family, in which the errors of the steps may move it.
    stranded: Flags  # Whether the orbit lies on one that repels, only because a variable was lost.

    @staticmethod
    def of_nothing(orbits: Orbits) -> "Certificate":
        xp, no = namespace(orbits.t), namespace(orbits.t).zeros_like(orbits.active)
        unknown = xp.full((len(orbits.tangents), len(no)), xp.nan, orbits.t.dtype)
        return Certificate(
            holds=no,
            x=orbits.x,
            t=orbits.t,
            period=xp.zeros_like(orbits.t),
            exponents=unknown,
            stderr=unknown,
            neutral=xp.zeros(len(no), np.int32),
            stranded=no,
        )


def program_of(call: Call, observer: Observer, **changes: Any) -> Program:
    return _changed(call.program, observers=(observer,), **changes)


_changed = functools.lru_cache(maxsize=256)(dataclasses.replace)  # A program keeps its shapes.


def can_run(call: Call, program: Program) -> bool:
    """Whether the engine serves, or may leave the program to the portable one."""
    return not call.runner.bound or call.runner.serves(program)


def run(
    call: Call,
    program: Program,
    orbits: Orbits,
    given: LaneState,
    marks: np.ndarray,
    keep: Callable[[LaneState], Kept] = lambda lane: (),  # type: ignore[assignment, return-value]
    **options: Any,
) -> tuple[Kept, Table]:
    """Run `given`, which has `x` for a whole number of neighbouring lanes for each member.

    Entries that have one value for each member are repeated, and `orbits` gives those left out.
    """
    xp, count = namespace(orbits.t), len(orbits.t)
    given = LaneState(x=orbits.x, t=orbits.t, h=orbits.h, circle=orbits.circle) | given
    lanes = given.x.shape[-1] // count

    def spread(value: Array) -> Array:
        by_member = lanes > 1 and np.shape(value)[-1:] == (count,)
        return xp.repeat(value, lanes, -1) if by_member else value

    given, own, active = jax.tree.map(spread, (given, orbits.own, orbits.active))
    given = given.replace(cap=xp.where(active, given.cap, 0))
    inputs = Inputs(call.inputs.shared, own)
    return call.runner.run(Run(program, inputs, given, marks, keep, **options))
