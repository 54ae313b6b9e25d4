"""Engines run a `Program` over many lanes. `choose` picks the fastest one that is safe."""

import functools
import math
import threading
import warnings
from typing import Any

import jax
import numpy as np

from jaxinfer.dynamics.precision import is_tracer
from jaxinfer.integrate.codegen.interpreter import Unsupported
from jaxinfer.integrate.codegen.source import kernel_source
from jaxinfer.integrate.engines.base import CardFull, Engine, KernelError, Run
from jaxinfer.integrate.engines.cuda import Cuda, pays
from jaxinfer.integrate.engines.native import NATIVE
from jaxinfer.integrate.engines.portable import Portable
from jaxinfer.integrate.engines.reference import Reference
from jaxinfer.integrate.model import Inputs
from jaxinfer.integrate.observers.base import Entries
from jaxinfer.integrate.program import Program
from jaxinfer.integrate.threads import default_device, host_device, in_threads, interruptible

PORTABLE, REFERENCE = Portable(), Reference()
ENGINES: dict[str, Engine] = {engine.name: engine for engine in (PORTABLE, NATIVE, Cuda())}
_LARGE = 1 << 15  # A lane of so many numbers can keep a GPU busy by itself.
_TRIED, _TRIALS = 4, 4  # Lanes in a trial, and how many trials a kernel gets.
_SIZES = "size", "scale"  # The entries of a lane that say how large each variable is.

# For each engine, program and device that has been tried: why it may not run, or None.
_objections: dict[Any, KernelError | None] = {}
_giving_up = threading.Lock()


class Runner:
    """The engine of one call. Unless it is `bound` to that one, the portable engine steps in.

    A GPU with a `spare` leaves to the native engine what it cannot run, the last few lanes of each
    run, and everything once it has failed.
    """

    def __init__(self, engine: Engine, bound: bool, spare: bool = False) -> None:
        self.engine, self.bound, self.spare = engine, bound, spare

    def serves(self, program: Program) -> bool:
        try:
            self.engine.require(program)
        except (Unsupported, KernelError) as reason:
            self._report(program, reason)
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
        if self.spare and not self.serves(run.program) and Runner(NATIVE, False).serves(lean):
            return Runner(NATIVE, self.bound).run(run._replace(program=lean))
        if engine is PORTABLE or not (self.bound or self.serves(run.program)):
            return PORTABLE.run(run)
        relieved = self.spare and Runner(NATIVE, False).serves(lean)
        try:
            engine.require(run.program)
            return engine.run(run._replace(relieved=relieved))
        except (Unsupported, KernelError) as reason:
            with _giving_up:
                if self.engine is engine:  # Otherwise another thread has given it up already.
                    self._give_up(run.program, reason)
        return self.run(run)

    def _give_up(self, program: Program, reason: Exception) -> None:
        """Raise, or turn to the next engine."""
        if self.bound and not self.spare:
            kind = KernelError if isinstance(reason, KernelError) else ValueError
            raise kind(f"the {self.engine.name} engine cannot run this system: {reason}") from None
        self._report(program, reason)
        self.engine, self.spare = NATIVE if self.spare else PORTABLE, False

    def _report(self, program: Program, reason: Exception) -> None:
        """A kernel's failure is reported once. A full card is held against no later call."""
        if isinstance(reason, KernelError) and _objections.get(self._key(program)) is None:
            if not isinstance(reason, CardFull):
                _objections[self._key(program)] = KernelError(str(reason))  # Without its arrays.
            message = f"the {self.engine.name} kernel failed, so a slower engine runs: {reason}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)


def check_name(name: str | None) -> None:
    if name is not None and name not in ENGINES:
        raise ValueError(f"unknown engine {name!r}: use one of {list(ENGINES)}")


def choose(name: str | None, program: Program, inputs: Inputs, x0: Any) -> Runner:
    """The engine called `name`, or by default the fused one for this device if it can serve.

    A fused kernel first has to repeat a few steps that NumPy takes, for some of these members.
    """
    check_name(name)
    if name is not None or default_device().platform == "cpu":
        return _tried(Runner(ENGINES[name or "native"], name is not None), program, inputs, x0)
    gpu = Runner(ENGINES["cuda"], False)
    if sum(map(math.prod, program.shapes.values())) < _LARGE:
        alone = not pays(x0.shape[-1], program.model.dtype) or not gpu.serves(program)
        cpu = _tried(Runner(NATIVE, False), program if alone else program.lean, inputs, x0)
        if alone and cpu.engine is NATIVE:
            return cpu
        gpu.spare = cpu.engine is NATIVE
    return _tried(gpu, program, inputs, x0)


def _tried(runner: Runner, program: Program, inputs: Inputs, x0: Any) -> Runner:
    """The first engine to pass its trial, from this runner's own on."""
    while runner.engine is not PORTABLE:
        try:
            if is_tracer(x0) and host_device() is None:
                raise Unsupported("JAX calls it from a trace only if JAX_PLATFORMS includes cpu")
            runner.engine.require(program)
            if (key := runner._key(program)) not in _objections:
                _compare(runner.engine, trial(program, inputs, x0))
                _objections[key] = None
            if objection := _objections[key]:
                raise objection
            break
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
    x = np.where(x == 0, 0.5, x) * (1 - 0.01 * random.uniform(size=x.shape))
    given = {
        "x": x,
        **dict.fromkeys(_SIZES, np.abs(x)),
        **{name: value * ones for name, value in [("h", 1e-4), ("tolerance", 1e-3), ("turn", 1)]},
        **dict.fromkeys(("first", "span"), 1e30 * ones),
        "cap": 8 * ones,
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
    """Raise unless the kernel repeats NumPy's steps.

    Rounding chooses the steps of a variable that starts far below its scale. So a kernel that
    fails is tried again from where NumPy ended, by when each variable has shown its size.
    """
    for _ in range(_TRIALS):
        with jax.core.eval_context():  # NumPy works while the kernel is compiled.
            work = functools.partial(outcome, run=run)
            fused, plain = interruptible(in_threads)(work, [engine, REFERENCE], 2)
        if _agree(fused, plain, start := run.given["x"]):
            return
        x = np.where(np.isfinite(end := plain[: len(start)]), end, start)
        sizes = {n: np.maximum(run.given[n], np.abs(x)) for n in run.given.keys() & _SIZES}
        run = run._replace(given=run.given | sizes | {"x": x})
    raise KernelError("a trial run gave other numbers than NumPy")


def _agree(fused: np.ndarray, plain: np.ndarray, start: np.ndarray) -> bool:
    """Each variable is judged in its own scale, and what the observers saw in a common one."""
    # In float32 the two end at visibly different times, which shows most in an entry near zero.
    share, floor = (1e-6, 1e-3) if start.dtype == np.float64 else (2e-2, 0.1)
    seen = np.abs(plain[len(start) :])
    scale = np.concatenate([np.abs(start), np.broadcast_to(seen.max(0, initial=0), seen.shape)])
    with np.errstate(all="ignore"):
        alike = (np.abs(fused - plain) < share * (np.abs(plain) + floor * scale)) | (fused == plain)
    # Rounding can tip one lane's step from accepted to rejected. A wrong kernel spoils most.
    agree = alike.all(0) | ~(np.isfinite(fused).all(0) | np.isfinite(plain).all(0))
    return bool(agree.mean() >= 0.75)
