"""Orbits that sink towards invariant planes, followed in the logarithms of their distances.

Near a heteroclinic cycle a population falls below the smallest float within a few turns, and still
returns. Its logarithm cannot be lost, and moves in a straight line that implicit steps stride over.
"""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinfer.dynamics.arrays import Vector
from jaxinfer.integrate.driver import Call
from jaxinfer.integrate.lane import Lane, LaneState
from jaxinfer.integrate.masking import namespace
from jaxinfer.integrate.observers.base import Observer, Step
from jaxinfer.integrate.program import Program
from jaxinfer.integrate.randomness import uneven
from jaxinfer.integrate.state import State
from jaxinfer.integrate.steppers.rosenbrock import Rosenbrock
from jaxinfer.orbits import linearisation
from jaxinfer.orbits.batch import Flags, Numbers, Orbits, States, can_run, program_of, run

_MOST_VARIABLES = 128
_STEPS = 1 << 15
SUNK, _BACK = 20.0, 10.0  # Factors of e below a variable's peak, where a dip begins and ends.
_TOP = -16.0  # Where a variable's peak is put, since a logarithm near zero has no size.
_DEEPENINGS = 4  # In a row, each by more than the last, which no approach to a cycle does.
# Depths, as shares of the logarithm of the smallest float: one at which no other variable feels a
# variable any more, and one at which an ordinary run may have lost it.
_UNFELT, _LOST = 0.28, 0.8


class Fate(NamedTuple):
    """Where each orbit goes if none of its variables is lost."""

    heteroclinic: Flags
    revived: Flags  # Whether a variable came back from below the smallest float.
    x: States


def _depth(share: float, dtype: np.dtype) -> float:
    return -share * float(np.log(np.finfo(dtype).tiny))


def _unlogged(y: Array, peak: Array) -> Array:
    """A variable that is far too small to be felt is held there, so that its rate can be read."""
    xp = namespace(y)
    log = xp.maximum(xp.where(peak != 0, y - _TOP, 0), -_depth(_UNFELT, y.dtype))
    return xp.where(peak != 0, peak * xp.exp(log), y)


@dataclasses.dataclass(frozen=True)
class _InLogarithms(Program):
    """Each variable that is given a `peak` is replaced by the logarithm of its share of that."""

    def rule(self, lane: Lane, t: Array, y: Array) -> Array:
        given = lane.observed[0].peak
        x = _unlogged(y, given)
        peak, x_or_one = (jnp.where(given != 0, a, 1) for a in (given, x))
        return super().rule(lane, t, x) / peak / (x_or_one / peak)  # x² could underflow.


class _DipsState(State):
    peak: Vector  # Given.
    depth: Vector  # Of the present dip.
    deepest: Vector  # Of the dips that each variable came back from.
    gain: Vector  # By how much the last record beat the one before.
    streak: Vector  # The records in a row that gained more than the last.


@dataclasses.dataclass(frozen=True)
class _Dips(Observer[_DipsState]):
    """Notes the `deepest` dip that each variable came back from, and how such records grow."""

    may_strain = False

    def shapes(self, program: Program) -> _DipsState:
        return _DipsState.shaped(variables=program.model.size)

    def observe(self, lane: Lane[_DipsState], step: Step) -> _DipsState:
        own = lane.own
        below, gain = jnp.where(own.peak != 0, _TOP - step.x.end, 0), own.depth - own.deepest
        ended = (below < _BACK) & (own.depth > SUNK)
        record = ended & (gain > 0)
        # A network of saddles may be toured in any order, so a depth that doubles counts too.
        grows = (gain > jnp.maximum(1, own.gain)) | (gain > own.deepest)
        return own.replace(
            depth=jnp.where(ended, 0, jnp.maximum(own.depth, below)),
            deepest=jnp.where(record, own.depth, own.deepest),
            gain=jnp.where(record, gain, own.gain),
            streak=jnp.where(record, jnp.where(grows, own.streak + 1, 0), own.streak),
        )

    def record(self, lane: Lane) -> Array:
        return lane.t[None]


def _program(call: Call) -> Program:
    return _InLogarithms(**vars(program_of(call, _Dips(), method=Rosenbrock())))


def can_follow(call: Call) -> bool:
    model = call.program.model
    plain = model.autonomous_flow and not (model.hybrid or model.blank.delays)
    return plain and 2 <= model.size <= _MOST_VARIABLES


def peaks(call: Call, orbits: Orbits) -> States:
    """The extreme of each variable that has no rate where it is zero, and 0 for the others."""
    xp, (size, count) = namespace(orbits.t), orbits.x.shape
    peak = xp.where(orbits.high > -orbits.low, orbits.high, orbits.low)
    if not linearisation.can_evaluate(call):
        return 0 * peak
    # Each member gets a state on each plane, with the other variables somewhere below their peaks.
    shares = (0.6 + 0.3 * uneven(size))[:, None] * (1 - np.eye(size))
    x = peak[..., None] * shares[:, None].astype(peak.dtype)
    rates = linearisation.rates(call, orbits, x.reshape(size, -1)).reshape(size, count, size)
    return xp.where((xp.diagonal(rates, 0, 0, 2).T == 0) & orbits.one_sided, peak, 0)


def fates(call: Call, orbits: Orbits, peak: States, time: Numbers) -> Fate:
    """From the orbits' states, for as many powers of ten of this `time` as the clock resolves."""
    xp, program, limits = namespace(time), _program(call), np.finfo(time.dtype)
    if not can_run(call, program):
        return Fate(xp.zeros_like(orbits.active), orbits.active, xp.nan * orbits.x)
    y = xp.where(peak != 0, _TOP + xp.log(xp.maximum(orbits.x / peak, limits.tiny)), orbits.x)
    given = LaneState(
        x=y,
        h=1e-3 * time,
        first=time * float(limits.eps) ** -3,
        cap=_STEPS,
        tolerance=1e-6 if time.dtype == np.float64 else 1e-5,
        observed=(_DipsState(peak=peak),),
    )
    (end, dips), _ = run(call, program, orbits, given, np.zeros(1), lambda a: (a.x, *a.observed))
    gone = (peak != 0) & (_TOP - end > _depth(_UNFELT, time.dtype))
    return Fate(
        heteroclinic=(dips.streak >= _DEEPENINGS).any(0),
        revived=(dips.deepest > _depth(_LOST, time.dtype)).any(0),
        x=xp.where(gone, 0, _unlogged(end, peak)),
    )
