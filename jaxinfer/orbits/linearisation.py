"""A system's rule and its Jacobian at given states, from a run that takes no step."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxinfer.integrate.angles import wrapped
from jaxinfer.integrate.driver import Call
from jaxinfer.integrate.lane import Lane, LaneState
from jaxinfer.integrate.masking import namespace
from jaxinfer.integrate.observers.base import Observer
from jaxinfer.integrate.program import Program
from jaxinfer.integrate.steppers.curve import Curve
from jaxinfer.numerics.newton import members_first
from jaxinfer.orbits.batch import Numbers, Orbits, States, can_run, program_of, run

MOST_VARIABLES = 1024
_LONGEST_CASCADE = 8  # Of pinned variables that drive each other.
_FAR_TOO_LARGE = 1e-3  # A scale is changed only if it has to fall by this factor.


def value_and_slopes(
    function: Callable[[Array], Array], point: Float[Array, "inputs"]
) -> Float[Array, "outputs 1+inputs"]:
    """A column with the function's value, followed by those of its Jacobian."""
    slopes, value = jax.jacfwd(lambda point: (function(point),) * 2, has_aux=True)(point)
    return jnp.concatenate([value[:, None], slopes], axis=1)


class Table(NamedTuple):
    """`value_and_slopes` of a rule at several states. The inputs are the state, then parameters."""

    array: Float[Array, "*states variables 1+inputs"]

    @property
    def value(self) -> Float[Array, "*states variables"]:
        return self.array[..., 0]

    @property
    def slopes(self) -> Float[Array, "*states variables inputs"]:
        return self.array[..., 1:]

    @property
    def by_state(self) -> Float[Array, "*states variables variables"]:
        return self.array[..., 1 : 1 + self.array.shape[-2]]

    @property
    def by_parameters(self) -> Float[Array, "*states variables parameters"]:
        return self.array[..., 1 + self.array.shape[-2] :]


@dataclass(frozen=True)
class _Readout(Observer):
    """Records the rule at the lane's state, and if asked its Jacobian too."""

    slopes: bool

    def record(self, lane: Lane) -> Array:
        rule = functools.partial(lane.field, 0)
        return value_and_slopes(rule, lane.x).ravel() if self.slopes else rule(lane.x)


@dataclass(frozen=True)
class _Still:
    """A `Method` that leaves the state as it is, so that there is no step to compile."""

    implicit = False

    def __call__(self, rhs: Any, y: Any, *_: Any) -> Curve:
        return Curve.straight(y, y)


def _program(call: Call, slopes: bool) -> Program:
    return program_of(call, _Readout(slopes), method=_Still())


def _read(call: Call, orbits: Orbits, x: Array, slopes: bool) -> Float[Array, "record lanes"]:
    given = LaneState(x=x, cap=1, h=1)
    return run(call, _program(call, slopes), orbits, given, np.zeros(1))[1][0]


def can_evaluate(call: Call) -> bool:
    return can_run(call, _program(call, slopes=False))


def can_linearise(call: Call) -> bool:
    return call.program.model.size <= MOST_VARIABLES and can_run(call, _program(call, slopes=True))


def rates(
    call: Call, orbits: Orbits, x: Float[Array, "variables lanes"]
) -> Float[Array, "variables lanes"]:
    """The rule at the states `x`, of which each member has equally many, side by side."""
    return _read(call, orbits, x, slopes=False)


def linearised(
    call: Call, orbits: Orbits, x: Float[Array, "variables lanes"]
) -> tuple[Float[Array, "variables lanes"], Float[Array, "variables variables lanes"]]:
    """The velocity, or a map's move, and the Jacobian at such states, in the orbits' `scale`."""
    xp, (size, lanes) = namespace(x), x.shape
    table = _read(call, orbits, x, slopes=True).reshape(size, 1 + size, lanes)
    velocity, jacobian = table[:, 0], table[:, 1:]
    if call.program.model.discrete:
        velocity = wrapped(velocity - x, xp.repeat(orbits.circle, lanes // len(orbits.t), -1))
    scale = xp.repeat(orbits.scale, lanes // len(orbits.t), -1)
    return velocity / scale, jacobian * scale[None] / scale[:, None]


def jacobians(call: Call, orbits: Orbits) -> Float[Array, "members variables variables"]:
    """Those of the rule at the orbits' states, in the system's own units."""
    unscaled = orbits._replace(scale=namespace(orbits.x).ones_like(orbits.x))
    return members_first(linearised(call, unscaled, orbits.x)[1])


def felt_scale(call: Call, orbits: Orbits, rate: Numbers) -> States:
    """The orbits' `scale`, lowered for `pinned` variables until none drives another above `rate`.

    Such a variable has no size of its own, but tangents point along it.
    """
    xp, size = namespace(rate), len(orbits.x)
    off_diagonal = 1 - np.eye(size, dtype=rate.dtype)[..., None]
    drives = abs(linearised(call, orbits, orbits.x)[1]) * off_diagonal
    share = xp.ones_like(orbits.scale)
    for _ in range(min(size, _LONGEST_CASCADE)):
        most = xp.where(drives > 0, rate[None, None] * share[:, None] / drives, 1).min(0)
        share = xp.where(orbits.pinned & (most > 0) & (most < _FAR_TOO_LARGE * share), most, share)
    return orbits.scale * share
