"""The states of a system at given times, with their derivatives, for many lanes in one run."""

import functools
import operator
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from jaxinfer.dynamics import System
from jaxinfer.dynamics.arrays import Either
from jaxinfer.integrate.angles import Circles
from jaxinfer.integrate.driver import Batch, Call, Work
from jaxinfer.integrate.engines.base import Run
from jaxinfer.integrate.lane import LaneState
from jaxinfer.integrate.masking import namespace
from jaxinfer.integrate.observers import sensitivities
from jaxinfer.integrate.observers.sensitivities import Sensitivities, SensitivitiesState
from jaxinfer.integrate.program import Program
from jaxinfer.integrate.steppers.accuracy import faintest
from jaxinfer.integrate.steppers.rosenbrock import Rosenbrock

# A lane's budget at a tolerance of 1e-4: so many steps, and so many more for each time.
_STEPS, _STEPS_PER_TIME = 2000, 30
_STRAIN = operator.attrgetter("strain")

Records = Float[Either, "lanes times directions+1 variables"]  # The state above its tangents.


class Lanes(NamedTuple):
    """Parameters and `"x0"` with a leading axis of lanes, and their change in each direction."""

    values: dict[str, Float[Either, "lanes ..."]]
    seeds: dict[str, Float[Either, "lanes directions ..."]]


class Timetable(NamedTuple):
    """Conditions that run together, since they are measured at much the same times.

    Attributes:
        times: Since the start, in order. The last may be infinite, for a steady state.
        start, end: The clock of each condition at its first state, and at its last measurement.
    """

    conditions: Int[np.ndarray, "conditions"]
    times: Float[np.ndarray, "times"]
    start: Float[np.ndarray, "conditions"]
    end: Float[np.ndarray, "conditions"]


def timetables(
    condition: Int[np.ndarray, "rows"], time: Float[np.ndarray, "rows"], t0: np.ndarray
) -> tuple[list[Timetable], Int[np.ndarray, "rows"]]:
    """Those for these rows, and each row's place among all their conditions × times, in turn."""
    since = time - t0[condition]
    if not np.all(since >= 0):
        raise ValueError(
            f"a measurement at t = {time[~(since >= 0)][0]:g} precedes its first state"
        )
    groups: list[tuple[list[int], np.ndarray]] = []
    for one in np.unique(condition):
        own = np.unique(since[condition == one])
        if groups and len(both := np.union1d(groups[-1][1], own)) <= 2 * len(own) + 32:
            groups[-1] = [*groups[-1][0], one], both
        else:
            groups.append(([one], own))
    tables, places, first = [], np.zeros(len(time), np.int32), 0
    for members, times in groups:
        for one in members:
            places[condition == one] = first + np.searchsorted(times, since[condition == one])
            first += len(times)
        ends = np.array([time[condition == one].max() for one in members])
        tables.append(Timetable(np.array(members), times, t0[members], ends))
    return tables, places


class Settings(NamedTuple):
    """How lanes are followed.

    Attributes:
        horizon: The longest finite time that is measured.
        depth: As in a `SensitivitiesState`.
        patience: What multiplies the budget of steps.
        company: The number of lanes for which code is compiled.
    """

    tolerance: float
    horizon: float
    depth: float
    patience: float
    stiff: bool
    company: int


def follow(
    system: System, lanes: Lanes, table: Timetable, settings: Settings
) -> tuple[Records, Float[Either, "lanes"]]:
    """The records of a frozen system, and 1 for each lane that took implicit steps.

    The lanes go through the table's conditions again and again. One that fails is NaN from there.
    """
    (count, directions, size), dtype = lanes.seeds["x0"].shape, system.x0.dtype
    observer = Sensitivities(directions, tuple(sorted(lanes.seeds.keys() - {"x0"})))
    clocks = [np.resize(a, count).astype(dtype) for a in (table.start, table.end)]
    circles = Circles(np.zeros((count, size), dtype), np.zeros(count, dtype))  # None is wrapped.

    def blank(program: Program) -> tuple[jax.ShapeDtypeStruct, ...]:
        shapes = (len(table.times), directions + 1, size), ()
        return tuple(jax.ShapeDtypeStruct(shape, dtype) for shape in shapes)

    work = Work(
        (observer,),
        functools.partial(_run, table.times, settings),
        blank,
        implicit=Rosenbrock(tangents=True),
        stiff=(settings.stiff or np.isinf(table.times[-1])) and not system.discrete,
        company=settings.company,
    )
    return work(Batch(system, lanes.values, (lanes.seeds, *clocks), circles))[0]


def _run(
    times: np.ndarray, settings: Settings, call: Call
) -> tuple[tuple[Records, Either], Bool[Either, "lanes"]]:
    (seeds, start, end), model, xp = call.extra, call.program.model, namespace(call.x0)
    tolerance, horizon = settings.tolerance, settings.horizon
    marks = np.diff(np.minimum(times, sensitivities.ENDLESS * horizon), prepend=0)
    instant = (
        100 * min(tolerance, 1e-5) * min(np.median(marks[marks > 0] if marks.any() else 1), horizon)
    )
    samples = sum(one.count(model.blank.params) for one in model.blank.recorded)
    budget = (_STEPS + _STEPS_PER_TIME * len(times)) * (1e-4 / tolerance) ** 0.25 + 4 * samples
    seeds = {name: xp.moveaxis(seed, 0, -1) for name, seed in seeds.items()}
    own = SensitivitiesState(
        tangents=seeds.pop("x0"),
        seeds=seeds,
        peak=abs(call.x0),
        budget=budget * settings.patience,
        horizon=horizon,
        depth=settings.depth,
        instant=instant,
        until=end + 1e-3 * (abs(end) + horizon),
    )
    given = LaneState(
        x=call.x0,
        t=start,
        h=instant / 2,
        size=abs(call.x0) + faintest(model.dtype),
        tolerance=tolerance,
        span=1.0,
        cap=np.inf,
        shortest=horizon / (_STEPS + 8 * len(times)) * float(call.may_switch),
        observed=(own,),
    )
    strain, table = call.runner.run(Run(call.program, call.inputs, given, marks, _STRAIN))
    records = xp.moveaxis(table, -1, 0).reshape(len(start), len(times), -1, model.size)
    implicit = xp.full(len(start), call.program.method.implicit, model.dtype)
    return (records, implicit), strain >= sensitivities.STRAINED
