"""Where an orbit ends that only creeps, as seen by implicit steps that grow ever longer."""

from typing import Any

import numpy as np

from jaxinfer.integrate.driver import Call
from jaxinfer.integrate.masking import namespace
from jaxinfer.integrate.observers.samples import Samples
from jaxinfer.integrate.program import Program
from jaxinfer.integrate.steppers.rosenbrock import Rosenbrock
from jaxinfer.orbits.batch import Orbits, can_run, program_of, run

_MOST_VARIABLES = 128
_DECADES = 12


def _program(call: Call) -> Program:
    return program_of(call, Samples(), method=Rosenbrock())


def can_look_ahead(call: Call) -> bool:
    model = call.program.model
    return model.autonomous_flow and model.size <= _MOST_VARIABLES and can_run(call, _program(call))


def settled(call: Call, orbits: Orbits, time: Any, cap: Any, tolerance: float) -> Any:
    """The states so much later, or after `cap` steps. Without tangents, those cost little."""
    given = {"first": time, "cap": cap, "tolerance": tolerance}
    return run(call, _program(call), orbits, given, np.zeros(1), ["x"])[0]["x"]


def look_ahead(call: Call, orbits: Orbits, time: Any) -> tuple[Any, Any, Any]:
    """Whether each orbit grows without bound, where it first pauses, and how far it gets.

    The state is noted after this `time`, and after each of twelve further decades. Growth is
    unbounded if the state overflows, or if some variable still gains as much in each decade as in
    the one before. An orbit that begins to swing soon runs out of steps.
    """
    xp, marks = namespace(time), 10.0 ** np.arange(_DECADES + 1)
    given = {"span": time, "cap": 8192, "tolerance": 1e-5}
    end, x = run(call, _program(call), orbits, given, marks, ["x"])
    gains = xp.diff(abs(x[-4:]), axis=0)
    endless = (gains[1:] > 0.9 * gains[:-1]).all(0) & (gains[0] > 0.01 * abs(x[-4]))
    endless &= (abs(x[-1]) > 1.5 * abs(orbits.x)) & (orbits.circle == 0)
    overflows = abs(end["x"]) > float(np.finfo(time.dtype).max) ** 0.4
    # Steps far longer than the motion let rounding wear away conserved totals.
    still = (abs(xp.diff(x, axis=0)) <= 1e-5 * (abs(x[1:]) + abs(orbits.x)[None])).all(1)
    pause = xp.take_along_axis(x, 1 + xp.argmax(still, axis=0)[None, None], 0)[0]
    return (endless | overflows).any(0), xp.where(still.any(0)[None], pause, end["x"]), end["x"]
