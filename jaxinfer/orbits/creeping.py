"""Where an orbit ends that only creeps, as seen by implicit steps that grow ever longer."""

from typing import NamedTuple

import numpy as np

from jaxinfer.integrate.driver import Call
from jaxinfer.integrate.lane import LaneState
from jaxinfer.integrate.masking import namespace
from jaxinfer.integrate.observers.samples import Samples
from jaxinfer.integrate.program import Program
from jaxinfer.integrate.steppers.rosenbrock import Rosenbrock
from jaxinfer.orbits.batch import Flags, Numbers, Orbits, States, can_run, program_of, run

_MOST_VARIABLES = 128
_DECADES = 12
_STEPS, _TOLERANCE = 8192, 1e-5  # In each decade.
_UNABATED = 0.9  # Endless growth gains at least this share of what it gained in the last decade.


class Ahead(NamedTuple):
    """What implicit steps have seen of each orbit."""

    endless: Flags  # Whether it grows without bound.
    pause: States  # Where it first pauses.
    end: States  # How far it gets.
    stride: Numbers  # The mean time of a step, if it swings until the steps run out, or else 0.


def _program(call: Call) -> Program:
    return program_of(call, Samples(), method=Rosenbrock())


def can_look_ahead(call: Call) -> bool:
    model = call.program.model
    return model.autonomous_flow and model.size <= _MOST_VARIABLES and can_run(call, _program(call))


def settled(call: Call, orbits: Orbits, time: Numbers, cap: Numbers, tolerance: float) -> States:
    """The states so much later, or after `cap` steps. Without tangents, those cost little."""
    given = LaneState(first=time, cap=cap, tolerance=tolerance)
    return run(call, _program(call), orbits, given, np.zeros(1), lambda lane: lane.x)[0]


def look_ahead(call: Call, orbits: Orbits, time: Numbers) -> Ahead:
    """Follow each orbit for many decades of time.

    The state is noted after this `time`, and after each of twelve further decades. Growth is
    unbounded if the state overflows, or if some variable still gains as much in each decade as in
    the one before. An orbit that begins to swing soon runs out of steps.
    """
    xp, marks = namespace(time), 10.0 ** np.arange(_DECADES + 1)
    given = LaneState(span=time, cap=_STEPS, tolerance=_TOLERANCE)
    (end, t), path = run(call, _program(call), orbits, given, marks, lambda lane: (lane.x, lane.t))
    late = abs(path[-4:])
    gains = xp.diff(late, axis=0)
    unabated = (gains[1:] > _UNABATED * gains[:-1]).all(0)
    sizeable = (gains[0] > 0.01 * late[0]) & (late[-1] > 1.5 * abs(orbits.x))
    endless = unabated & sizeable & (orbits.circle == 0)
    overflows = abs(end) > float(np.finfo(time.dtype).max) ** 0.4
    # The first pause matters since steps far longer than the motion wear away conserved totals.
    sizes = abs(path[1:]) + abs(orbits.x)[None]
    still = (abs(xp.diff(path, axis=0)) <= _TOLERANCE * sizes).all(1)
    pause = xp.take_along_axis(path, 1 + xp.argmax(still, axis=0)[None, None], 0)[0]
    pause = xp.where(still.any(0)[None], pause, end)
    swings = xp.isnan(path[-1, 0]) & ~still.any(0)
    stride = xp.where(swings, (t - orbits.t) / _STEPS, 0)
    return Ahead((endless | overflows).any(0), pause, end, stride)
