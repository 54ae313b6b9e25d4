"""The trial of a new kernel: it has to repeat a few steps that NumPy takes."""

import functools

import jax
import numpy as np
from jaxtyping import Bool, Float

from jaxinfer.dynamics.arrays import Either
from jaxinfer.dynamics.precision import is_tracer
from jaxinfer.integrate.engines.base import Engine, KernelError, Run
from jaxinfer.integrate.engines.reference import Reference
from jaxinfer.integrate.lane import LaneState
from jaxinfer.integrate.model import Inputs, Starts
from jaxinfer.integrate.program import Program
from jaxinfer.integrate.threads import elsewhere, in_threads, interruptible

REFERENCE = Reference()
_LANES, _STEPS = 4, 8
_TRIALS = 4  # That a kernel gets.
# Of the lanes. Rounding can tip one step from accepted to rejected, but a wrong kernel spoils most.
_FORGIVEN = 0.25
_NUDGE = 8  # Units in the last place.

PerLane = Bool[np.ndarray, "lanes"]
States = Float[np.ndarray, "variables lanes"]
Outcome = Float[np.ndarray, "numbers lanes"]  # The states, above what the observers saw.


def trial(program: Program, inputs: Inputs, x0: Starts) -> Run[LaneState]:
    """A few steps of some members, spread over the ensemble. Traced numbers are made up."""
    random = np.random.default_rng(0)
    columns = np.linspace(0, x0.shape[-1] - 1, _LANES).astype(int)

    def known(a: Either) -> np.ndarray:
        return random.uniform(0.5, 1, a.shape).astype(a.dtype) if is_tracer(a) else np.asarray(a)

    own, x = jax.tree.map(lambda a: known(a)[..., columns], (inputs.own, x0))
    x = np.where(x == 0, 0.5, x) * (1 - 0.01 * random.uniform(size=x.shape))
    x = x.astype(program.model.dtype)
    given = LaneState(
        h=1e-4,
        dither=random.uniform(size=_LANES),
        stream=random.integers(1 << 20, size=(2, _LANES)),
        tolerance=1e-3,
        first=1e30,
        span=1e30,
        cap=_STEPS,
    )
    inputs = Inputs(tuple(map(known, inputs.shared)), own)
    return _started(Run(program, inputs, given, np.zeros(1), lambda lane: lane), x, np.abs(x))


def _started(run: Run[LaneState], x: States, size: States) -> Run[LaneState]:
    observed = tuple(observer.trial_start(size) for observer in run.program.observers)
    return run._replace(given=run.given.replace(x=x, size=size, observed=observed))


def outcome(engine: Engine | Reference, run: Run[LaneState]) -> Outcome:
    """What a trial is judged by."""
    program, ends = run.program, engine.run(run)[0]
    parts = [ends.x]
    for observer, own in zip(program.observers, ends.observed, strict=True):
        parts += observer.witness(program, own)
    return np.concatenate([rows.reshape(-1, run.lanes) for rows in parts])


def compare(engine: Engine, run: Run[LaneState]) -> None:
    """Raise unless the kernel repeats NumPy's steps, as far as NumPy can repeat them itself.

    Rounding chooses the steps of a variable that starts far below its scale. So a kernel that
    fails is tried again from where NumPy ended, by when each variable has shown its size.

    A start that was made up may also lie far above its scale, as an angle of 1e11 turns does. Then
    rounding goes on deciding the outcome, and such a lane is no evidence against the kernel.
    """
    failures = []
    for _ in range(_TRIALS):
        with jax.core.eval_context():  # NumPy works while the kernel is compiled.
            work = functools.partial(outcome, run=run)
            fused, plain = interruptible(in_threads)(work, [engine, REFERENCE], 2)
        differs = _differ(fused, plain, start := run.given.x)
        if differs.mean() <= _FORGIVEN:
            return
        failures.append((run, plain, differs))
        x = np.where(np.isfinite(end := plain[: len(start)]), end, start)
        run = _started(run, x, np.maximum(run.given.size, np.abs(x)))
    for run, plain, differs in failures:
        if (differs & ~_decided_by_rounding(run, plain)).mean() > _FORGIVEN:
            raise KernelError("a trial run gave other numbers than NumPy")


def identical(engine: Engine, other: Engine, run: Run[LaneState]) -> bool:
    """Whether the two end with the same bits."""
    with jax.core.eval_context():
        return np.array_equal(outcome(engine, run), outcome(other, run), equal_nan=True)


def compare_staged(engine: Engine, run: Run[LaneState]) -> None:
    """Raise unless the engine gives the same bits inside `jit` as outside."""

    def agree() -> bool:
        both = map(jax.tree.leaves, (engine.run(run), jax.jit(lambda: engine.run(run))()))
        return all(np.array_equal(a, b, equal_nan=True) for a, b in zip(*both, strict=True))

    if not elsewhere(agree):
        raise KernelError("a trial run gave other numbers than outside jit")


def _decided_by_rounding(run: Run[LaneState], plain: Outcome) -> PerLane:
    """Where NumPy's own outcome changes with the last digits of the start."""
    start = run.given.x
    nudged = run.given.replace(x=start * (1 - _NUDGE * np.finfo(start.dtype).eps))
    with jax.core.eval_context():
        return _differ(outcome(REFERENCE, run._replace(given=nudged)), plain, start)


def _differ(other: Outcome, plain: Outcome, start: States) -> PerLane:
    """Each variable is judged in its own scale, and what the observers saw in a common one."""
    # In float32 the two end at visibly different times, which shows most in an entry near zero.
    share, floor = (1e-6, 1e-3) if start.dtype == np.float64 else (2e-2, 0.1)
    seen = np.abs(plain[len(start) :])
    scale = np.concatenate([np.abs(start), np.broadcast_to(seen.max(0, initial=0), seen.shape)])
    with np.errstate(all="ignore"):
        alike = (np.abs(other - plain) < share * (np.abs(plain) + floor * scale)) | (other == plain)
    return ~alike.all(0) & (np.isfinite(other).all(0) | np.isfinite(plain).all(0))
