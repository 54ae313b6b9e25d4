"""Engines run a `Program` over many lanes. `choose` picks the fastest one that is safe."""

import threading
import warnings

import jax
import numpy as np

from jaxinfer.dynamics.precision import is_tracer
from jaxinfer.integrate.codegen.interpreter import Unsupported
from jaxinfer.integrate.codegen.source import kernel_source
from jaxinfer.integrate.engines.base import CardFull, Engine, Kept, KernelError, Run, Table
from jaxinfer.integrate.engines.cuda import ANY_NUMBER, Cuda, pays
from jaxinfer.integrate.engines.native import NATIVE
from jaxinfer.integrate.engines.portable import Portable
from jaxinfer.integrate.engines.trials import compare, compare_staged, identical, trial
from jaxinfer.integrate.model import Inputs, Starts
from jaxinfer.integrate.program import Program
from jaxinfer.integrate.threads import default_device, host_device, made_once

PORTABLE = Portable()
ENGINES: dict[str, Engine] = {engine.name: engine for engine in (PORTABLE, NATIVE, Cuda())}
_LARGE = 1 << 15  # A lane of so many numbers can keep a GPU busy by itself.

# For each engine, program and device that has been tried: why it may not run, or None.
_objections: dict[tuple[str, str, jax.Device], KernelError | None] = {}
# For each GPU: whether its exact kernels have always matched the cores to the last bit.
_agreement: dict[jax.Device, bool] = {}
_borrowing: dict[jax.Device, bool] = {}  # Whether its kernels have worked in XLA's buffers.
_giving_up = threading.Lock()
_trying = made_once(lambda key: threading.Lock())  # Threads share one trial of a kernel.


class Runner:
    """The engine of one call. Unless it is `bound` to that one, the portable engine steps in.

    A GPU with a `spare` leaves to the native engine what it cannot run, the last few lanes of each
    run, and everything once it has failed. If the two should round `alike`, it keeps those last
    lanes unless they do.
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

    def borrows_buffers(self, program: Program, inputs: Inputs, x0: Starts) -> bool:
        """Whether a trace may run it in XLA's own buffers. The first time, a trial has to show."""
        if self.engine.name != "cuda":
            return False
        if (device := default_device()) not in _borrowing:
            try:
                compare_staged(self.engine, trial(program, inputs, x0))
                _borrowing[device] = True
            except Exception as reason:  # The way through the host still gives the answer.
                _borrowing[device] = False
                message = f"inside jit, paths will pass through the host: {reason}"
                warnings.warn(message, RuntimeWarning, stacklevel=2)
        return _borrowing[device]

    def _key(self, program: Program) -> tuple[str, str, jax.Device]:
        return (
            self.engine.name,
            kernel_source(program, self.engine.name == "cuda").text,
            default_device(),
        )

    def run(self, run: Run[Kept]) -> tuple[Kept, Table]:
        engine, lean, run = self.engine, run.program.lean, run.placed()
        if self.spare and not self.serves(run.program) and Runner(NATIVE, False).serves(lean):
            return Runner(NATIVE, self.bound).run(run._replace(program=lean))
        if engine is PORTABLE or not (self.bound or self.serves(run.program)):
            return PORTABLE.run(run)
        relieved = self.spare and Runner(NATIVE, False).serves(lean)
        if relieved and lean.alike:
            relieved = kernel_source(lean).exact and _agreement.get(default_device(), False)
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


def shares_work(name: str | None, dtype: np.dtype) -> bool:
    """Whether a GPU takes part in large runs on the engine of this name."""
    on_gpu = name in (None, "cuda") and default_device().platform == "gpu"
    return on_gpu and pays(ANY_NUMBER, dtype)


def choose(name: str | None, program: Program, inputs: Inputs, x0: Starts) -> Runner:
    """The engine called `name`, or by default the fused one for this device if it can serve.

    A fused kernel first has to repeat a few steps that NumPy takes, for some of these members.
    """
    check_name(name)
    if name is not None or default_device().platform == "cpu":
        return _tried(Runner(ENGINES[name or "native"], name is not None), program, inputs, x0)
    gpu = Runner(ENGINES["cuda"], False)
    if program.lane_size < _LARGE:
        # Where a result must not depend on its company, neither may the engine.
        alone = not (program.alike or pays(x0.shape[-1], program.model.dtype)) or not gpu.serves(
            program
        )
        cpu = _tried(Runner(NATIVE, False), program if alone else program.lean, inputs, x0)
        if alone and cpu.engine is NATIVE:
            return cpu
        gpu.spare = cpu.engine is NATIVE
    return _tried(gpu, program, inputs, x0)


def _tried(runner: Runner, program: Program, inputs: Inputs, x0: Starts) -> Runner:
    """The first engine to pass its trial, from this runner's own on."""
    while runner.engine is not PORTABLE:
        try:
            if is_tracer(x0) and host_device() is None:
                raise Unsupported("JAX calls it from a trace only if JAX_PLATFORMS includes cpu")
            runner.engine.require(program)
            with _trying(key := runner._key(program)):
                if key not in _objections:
                    compare(runner.engine, steps := trial(program, inputs, x0))
                    if runner.spare and kernel_source(program, True).exact:
                        agrees = identical(runner.engine, NATIVE, steps)
                        _agreement[key[2]] = agrees and _agreement.get(key[2], True)
                    _objections[key] = None
            if objection := _objections[key]:
                raise objection
            break
        except (Unsupported, KernelError) as reason:
            runner._give_up(program, reason)
    return runner
