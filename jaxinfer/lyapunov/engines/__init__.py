"""Engines run a `Program` over many lanes. `choose` picks the fastest one that is safe."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import jax
import numpy as np

from jaxinfer.dynamics.precision import working_precision
from jaxinfer.lyapunov.engines.cuda import Cuda
from jaxinfer.lyapunov.engines.fused import KernelError
from jaxinfer.lyapunov.engines.native import Native
from jaxinfer.lyapunov.engines.portable import Portable, default_device
from jaxinfer.lyapunov.engines.scalars import Unsupported
from jaxinfer.lyapunov.engines.source import kernel_source
from jaxinfer.lyapunov.engines.threads import in_threads
from jaxinfer.lyapunov.model import Inputs
from jaxinfer.lyapunov.program import Lane, Program, Report


class Engine(Protocol):
    name: str

    def require(self) -> None:
        """Raise `Unsupported` if this machine lacks what the engine needs."""

    def width(self, program: Program) -> int:
        """How many lanes it takes to keep the machine busy."""

    def run(
        self,
        program: Program,
        inputs: Inputs,
        given: Lane,
        blocks: int,
        keep: Sequence[str],
        report: Report,
    ) -> tuple[Lane, Any]:
        """The final entries `keep` of each lane, and the table: blocks × record × lanes."""


PORTABLE, REFERENCE = Portable(), Portable(brief=True)
ENGINES: dict[str, Engine] = {engine.name: engine for engine in (PORTABLE, Native(), Cuda())}

Trial = Callable[[Engine], np.ndarray]

# For each engine, program and device that has been tried: why it may not run, or None.
_objections: dict[Any, Exception | None] = {}


def choose(name: str | None, program: Program, trial: Trial) -> Engine:
    """The engine called `name`, or by default the fused one for this device if it can serve.

    A fused kernel first has to repeat the portable engine's result of `trial`, a short run whose
    lanes are columns.
    """
    if name == "portable":
        return PORTABLE
    engine = ENGINES[name or ("native" if default_device().platform == "cpu" else "cuda")]
    try:
        engine.require()
        kernel_source(program)
    except Unsupported as reason:
        if name is not None:
            raise ValueError(f"the {name} engine cannot run this system: {reason}") from None
        return PORTABLE
    key = (engine.name, program, default_device())
    if key not in _objections:
        try:
            _compare(program, engine, trial)
            _objections[key] = None
        except KernelError as error:
            reject(engine, program, error)
    return engine if _objections[key] is None else PORTABLE


def reject(engine: Engine, program: Program, error: KernelError) -> None:
    """Report a kernel's failure, and keep it from running again."""
    _objections[engine.name, program, default_device()] = error
    message = f"the {engine.name} kernel failed, so the slower portable engine runs: {error}"
    warnings.warn(message, RuntimeWarning, stacklevel=2)


def _compare(program: Program, engine: Engine, trial: Trial) -> None:
    dtype, device = program.model.dtype, default_device()

    def run(engine: Engine, _: Any) -> np.ndarray:
        with working_precision(dtype), jax.default_device(device):
            return trial(engine)

    fused, plain = in_threads(run, [engine, REFERENCE], 2)  # The two compile side by side.
    # In float32 the two end at visibly different times, which shows most in an entry near zero.
    share, floor = (1e-6, 1e-3) if dtype == np.float64 else (2e-2, 0.1)
    with np.errstate(all="ignore"):
        error = np.abs(fused - plain) / (np.abs(plain) + floor * np.abs(plain).max(0))
    alike = (error < share) | (fused == plain)
    # Rounding can tip one lane's step from accepted to rejected. A wrong kernel spoils most.
    agree = alike.all(0) | ~(np.isfinite(fused).all(0) | np.isfinite(plain).all(0))
    if agree.mean() < 0.75:
        raise KernelError("a trial run gave other numbers than the portable engine")
