"""Engines run a `Program` over many lanes. `choose` picks the fastest one that is safe."""

import math
import warnings
from typing import Any

import jax
import numpy as np

from jaxinfer.dynamics.precision import is_tracer
from jaxinfer.integrate.codegen.interpreter import Unsupported
from jaxinfer.integrate.codegen.source import kernel_source
from jaxinfer.integrate.engines.base import Engine, KernelError, Run
from jaxinfer.integrate.engines.cuda import Cuda, few_lanes
from jaxinfer.integrate.engines.native import NATIVE
from jaxinfer.integrate.engines.portable import Portable
from jaxinfer.integrate.engines.reference import Reference
from jaxinfer.integrate.model import Inputs
from jaxinfer.integrate.observers.base import Entries
from jaxinfer.integrate.program import Program
from jaxinfer.integrate.threads import default_device, in_threads, interruptible

PORTABLE, REFERENCE = Portable(), Reference()
ENGINES: dict[str, Engine] = {engine.name: engine for engine in (PORTABLE, NATIVE, Cuda())}
_LARGE = 1 << 15  # A lane of so many numbers can keep a GPU busy by itself.
_TRIED = 4  # Lanes in a trial.

# For each engine, program and device that has been tried: why it may not run, or None.
_objections: dict[Any, KernelError | None] = {}


class Runner:
    """The engine of one call. Unless it is `bound` to that one, the portable engine steps in.

    If it is `relieved`, a GPU leaves the last few lanes of each run to the CPU.
    """

    def __init__(self, engine: Engine, bound: bool, relieved: bool = False) -> None:
        self.engine, self.bound, self.relieved = engine, bound, relieved

    def serves(self, program: Program) -> bool:
        try:
            self.engine.require(program)
        except Unsupported:
            return False
        return self.engine is PORTABLE or _objections.get(self._key(program)) is None

    def width(self, program: Program) -> int:
        """How many lanes of this program it takes to keep the machine busy."""
        return (self.engine if self.serves(program) else PORTABLE).width(program)

    def _key(self, program: Program) -> Any:
        return (
            self.engine.name,
            kernel_source(program, self.engine.name == "cuda").text,
            default_device(),
        )

    def run(self, run: Run) -> tuple[Entries, Any]:
        engine, lean = self.engine, run.program.lean
        relieved = self.relieved and Runner(NATIVE, False).serves(lean)
        if relieved and not self.serves(run.program):
            return Runner(NATIVE, self.bound).run(run._replace(program=lean))
        if engine is PORTABLE or not (self.bound or self.serves(run.program)):
            return PORTABLE.run(run)
        try:
            engine.require(run.program)
            return engine.run(run._replace(relieved=relieved))
        except (Unsupported, KernelError) as reason:
            self._give_up(run.program, reason)
            return PORTABLE.run(run)

    def _give_up(self, program: Program, reason: Exception) -> None:
        """Raise, or turn to the portable engine. A kernel's failure is reported once."""
        name = self.engine.name
        if self.bound:
            kind = KernelError if isinstance(reason, KernelError) else ValueError
            raise kind(f"the {name} engine cannot run this system: {reason}") from None
        if isinstance(reason, KernelError) and _objections.get(self._key(program)) is None:
            _objections[self._key(program)] = reason
            message = f"the {name} kernel failed, so the slower portable engine runs: {reason}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        self.engine, self.relieved = PORTABLE, False


def choose(name: str | None, program: Program, inputs: Inputs, x0: Any) -> Runner:
    """The engine called `name`, or by default the fused one for this device if it can serve.

    A fused kernel first has to repeat a few steps that NumPy takes, for some of these members.
    """
    if name is not None and name not in ENGINES:
        raise ValueError(f"unknown engine {name!r}: use one of {list(ENGINES)}")
    if name is not None or default_device().platform == "cpu":
        return _tried(Runner(ENGINES[name or "native"], name is not None), program, inputs, x0)
    gpu = Runner(ENGINES["cuda"], False)
    if sum(map(math.prod, program.shapes.values())) < _LARGE:
        alone = x0.shape[-1] < few_lanes() or not gpu.serves(program)
        cpu = _tried(Runner(NATIVE, False), program if alone else program.lean, inputs, x0)
        if alone and cpu.engine is NATIVE:
            return cpu
        gpu.relieved = cpu.engine is NATIVE
    return _tried(gpu, program, inputs, x0)


def _tried(runner: Runner, program: Program, inputs: Inputs, x0: Any) -> Runner:
    if runner.engine is PORTABLE:
        return runner
    try:
        runner.engine.require(program)
        if (key := runner._key(program)) not in _objections:
            _compare(runner.engine, trial(program, inputs, x0))
            _objections[key] = None
        if objection := _objections[key]:
            raise objection
    except (Unsupported, KernelError) as reason:
        runner._give_up(program, reason)
    return runner


def trial(program: Program, inputs: Inputs, x0: Any) -> Run:
    """A few steps of some members, spread over the ensemble. Traced numbers are made up."""
    model, random = program.model, np.random.default_rng(0)
    columns, ones = np.linspace(0, x0.shape[-1] - 1, _TRIED).astype(int), np.ones(_TRIED)

    def known(a: Any) -> np.ndarray:
        return random.uniform(0.5, 1, a.shape).astype(a.dtype) if is_tracer(a) else np.asarray(a)

    own, x = jax.tree.map(lambda a: known(a)[..., columns], (inputs.own, x0))
    size = np.maximum(np.abs(x).max(0), 1) + np.zeros(x.shape)
    given = {
        # Measured against a variable near zero, rounding would choose the steps.
        "x": np.where(x == 0, size / 2, x) * (1 - 0.01 * random.uniform(size=x.shape)),
        "size": size,
        **{name: value * ones for name, value in [("h", 1e-4), ("tolerance", 1e-3), ("turn", 1)]},
        **dict.fromkeys(("first", "span"), 1e30 * ones),
        "cap": 8 * ones,
        "scale": np.ones(x.shape),
        "dither": random.uniform(size=_TRIED),
        "stream": random.integers(1 << 20, size=(2, _TRIED)),
    }
    given = {name: a.astype(model.dtype) for name, a in given.items() if name in program.shapes}
    inputs = Inputs(tuple(map(known, inputs.shared)), own)
    return Run(program, inputs, given, np.zeros(1), list(program.shapes))


def outcome(engine: Engine | Reference, run: Run) -> np.ndarray:
    """What a trial is judged by, with a column for each lane."""
    program, ends = run.program, engine.run(run)[0]
    seen = [rows for observer in program.observers for rows in observer.witness(program, ends)]
    return np.concatenate([rows.reshape(-1, run.lanes) for rows in (ends["x"], *seen)])


def _compare(engine: Engine, run: Run) -> None:
    with jax.core.eval_context():  # NumPy works while the kernel is compiled.
        fused, plain = interruptible(in_threads)(lambda e: outcome(e, run), [engine, REFERENCE], 2)
    # In float32 the two end at visibly different times, which shows most in an entry near zero.
    share, floor = (1e-6, 1e-3) if run.program.model.dtype == np.float64 else (2e-2, 0.1)
    with np.errstate(all="ignore"):
        error = np.abs(fused - plain) / (np.abs(plain) + floor * np.abs(plain).max(0))
    alike = (error < share) | (fused == plain)
    # Rounding can tip one lane's step from accepted to rejected. A wrong kernel spoils most.
    agree = alike.all(0) | ~(np.isfinite(fused).all(0) | np.isfinite(plain).all(0))
    if agree.mean() < 0.75:
        raise KernelError("a trial run gave other numbers than NumPy")
