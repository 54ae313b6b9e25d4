"""Many variants of one system, followed as a batch: their samples and their events."""

import functools
import operator
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import ArrayLike, Bool, Float

from jaxinfer.dynamics import System
from jaxinfer.dynamics.arrays import Either, KeyLike, Parameters, Vector
from jaxinfer.dynamics.functions import Observable
from jaxinfer.dynamics.observables import ObservableLike
from jaxinfer.dynamics.precision import cast, is_traced, transformed, working_precision
from jaxinfer.integrate.driver import Batch, Call, Work, member_count
from jaxinfer.integrate.engines.base import Run
from jaxinfer.integrate.engines.replay import within_bound
from jaxinfer.integrate.lane import LaneState
from jaxinfer.integrate.masking import namespace
from jaxinfer.integrate.observers.base import Observer
from jaxinfer.integrate.observers.events import Crossings, Firings, FiringsState, Maxima
from jaxinfer.integrate.observers.samples import Samples
from jaxinfer.integrate.program import STIFF, STIFF_STEPS, Program
from jaxinfer.integrate.randomness import WORD, seeds, uniform
from jaxinfer.integrate.steppers import splitting
from jaxinfer.integrate.steppers.solvers import Solver

Observe = Callable[[Vector], ArrayLike]
Records = Float[Either, "members blocks record"]

NUMBER = "(number)"  # Among the values, what sets a member's noise. By default it is its place.
_ENDS = operator.attrgetter("x", "strain", "chatter", "steps")


class Schedule(NamedTuple):
    """When a member's blocks end. Each of these is one number for all members, or one for each.

    Attributes:
        start: The time of `x0`.
        first, span: A block lasts `first` where its mark is 0, and otherwise mark × `span`.
        interval: Where blocks are long, the time that counts as one for the limits on steps.
    """

    start: Float[ArrayLike, "#members"] = 0
    first: Float[ArrayLike, "#members"] = 0
    span: Float[ArrayLike, "#members"] = 1
    interval: Float[ArrayLike, "#members"] = np.inf


class Paths(NamedTuple):
    """What was recorded, each member's last state, its chatter, and its last block's steps."""

    records: Records
    x: Float[Either, "members variables"]
    chatter: Float[Either, "members"]
    steps: Float[Either, "members"]  # They are infinite if a derivative ran out of them.


def _variables(x: Vector) -> Vector:
    """An observable is shown only the variables, without the past that a state may hold too."""
    return x


class Ensemble(NamedTuple):
    """A system and the settings of its integration.

    In its methods, `values` holds parameters and `"x0"`, each with a leading axis of members. What
    a member would have recorded after a failure is NaN.

    Attributes:
        patience: The most steps in a block.
        most_steps: The most in a run that is differentiated. By default they suit its blocks.
    """

    system: System
    dtype: np.dtype
    tolerance: float
    solver: Solver = None
    engine: str | None = None
    patience: float = 2**18
    most_steps: int | None = None

    def sample(
        self,
        values: Parameters,
        marks: np.ndarray,
        key: KeyLike = None,
        schedule: Schedule = Schedule(),  # noqa: B008
        observe: Observe | None = None,
    ) -> Records:
        """The state, or what `observe` makes of it, after each block."""
        if observe is None and self.system.delays:
            observe = _variables
        ensemble, observable = (self, None) if observe is None else self._observing(observe)
        return ensemble.follow(values, (Samples(observable),), marks, key, schedule).records

    def events(
        self,
        values: Parameters,
        observable: ObservableLike,
        count: int,
        schedule: Schedule,
        peaks: bool = False,
    ) -> np.ndarray:
        """Time and state where an observable rises through zero, or else where it `peaks`.

        The search ends after `count` events, or after the schedule's `span`.
        """
        ensemble, height = self._observing(observable)
        if np.prod(height.shape) != 1:
            raise ValueError(f"the observable must return one number, not shape {height.shape}")
        observer = Maxima(height) if peaks else Crossings(height)
        records = ensemble.follow(values, (observer,), np.ones(count), None, schedule).records
        return records[..., : 1 + len(self.system.names)]

    def _observing(self, observable: ObservableLike) -> tuple["Ensemble", Observable]:
        with working_precision(self.dtype, self.system):
            system, trace = self.system.frozen(self.dtype).observing(observable)
        return self._replace(system=system), trace

    def follow(
        self,
        values: Parameters,
        observers: tuple[Observer, ...],
        marks: np.ndarray,
        key: KeyLike = None,
        schedule: Schedule = Schedule(),  # noqa: B008
    ) -> Paths:
        """Run any stepwise observers. Under a transformation, the paths have derivatives."""
        count, marks = member_count(values), np.asarray(marks, float)
        numbers = (values := dict(values)).pop(NUMBER, np.arange(count))
        with working_precision(self.dtype, self.system, values, key) as dtype:
            schedule = Schedule(
                *(namespace(a).broadcast_to(a, (count,)).astype(dtype) for a in schedule)
            )
            extra = schedule, seeds(key, numbers)
            batch = Batch(self.system.frozen(dtype), cast(values, dtype), extra)

            # The caller's trace keeps these functions, so they must not hold its tracers.
            bare = self._replace(system=None)  # type: ignore[arg-type]

            def blank(program: Program) -> Paths:
                shapes = (len(marks), program.record_size), (program.model.size,), (), ()
                return Paths(*(jax.ShapeDtypeStruct(shape, dtype) for shape in shapes))

            def work(batch: Batch, most_steps: int = 0) -> Paths:
                run = functools.partial(bare._run, marks)
                task = Work(
                    observers, run, blank, bare.solver, bare.engine, most_steps, single=True
                )
                with working_precision(dtype, batch):
                    return task(batch)[0]

            if not (transformed() and is_traced(batch)):
                return work(batch)
            differentiable = eqx.filter_custom_jvp(work)

            @differentiable.def_jvp
            def _(*both: tuple[Batch]) -> tuple[Paths, Paths]:
                def tried(most_steps: int) -> tuple[tuple[Paths, Paths], Either]:
                    found = eqx.filter_jvp(functools.partial(work, most_steps=most_steps), *both)
                    return found, found[0].steps

                return within_bound(tried, bare.most_steps, both[0][0].system, len(marks))

            return differentiable(batch)

    def _run(self, marks: np.ndarray, call: Call) -> tuple[Paths, Bool[Either, "members"]]:
        """The paths, and which members were stiff."""
        (schedule, words), model = call.extra, call.program.model
        xp, positive = namespace(call.x0), marks[marks > 0]
        typical = schedule.span * float(positive.mean() if positive.size else 1)
        block = xp.minimum(typical, schedule.interval)
        samples = sum(one.count(model.blank.params) for one in model.blank.recorded)
        timed = FiringsState(interval=schedule.interval)
        given = LaneState(
            x=call.x0,
            t=schedule.start,
            h=1e-3 * xp.minimum(block, schedule.span * float(positive.min(initial=np.inf))),
            stream=uniform(words, 2, 1, model.dtype) * WORD if model.noisy else None,
            tolerance=splitting.TOLERANCE if model.noisy else self.tolerance,
            first=schedule.first,
            span=schedule.span,
            cap=np.inf if model.discrete else self.patience + 2 * samples,
            pace=self.patience / schedule.interval,
            shortest=block / STIFF_STEPS * float(call.may_switch),
            circle=call.circles.variables,
            observed=tuple(
                timed if o == Firings() else o.start(call.x0) for o in call.program.observers
            ),
        )
        run = Run(call.program, call.inputs, given, marks, _ENDS)
        (x, strain, chatter, steps), table = call.runner.run(run)
        x = xp.where(xp.isnan(table[-1, :1]), xp.nan, x)
        chatter = xp.zeros_like(strain) if chatter is None else chatter
        return Paths(xp.moveaxis(table, -1, 0), x.T, chatter, steps), strain >= STIFF
