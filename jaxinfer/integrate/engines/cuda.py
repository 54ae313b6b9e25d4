"""The fused kernel on an NVIDIA GPU, compiled by NVRTC through CuPy."""

import functools
import threading
from typing import Any

import jax
import numpy as np

from jaxinfer.integrate.codegen.functions import Source
from jaxinfer.integrate.codegen.interpreter import Unsupported
from jaxinfer.integrate.codegen.source import kernel_source
from jaxinfer.integrate.engines import fused
from jaxinfer.integrate.engines.base import KernelError, Run
from jaxinfer.integrate.engines.native import NATIVE
from jaxinfer.integrate.observers.base import Entries
from jaxinfer.integrate.program import Program
from jaxinfer.integrate.threads import cores, default_device, launches

OPTIONS = ("--std=c++17",)  # CuPy adds -ftz=true, and some versions of NVRTC refuse a second.
FIRST_LAUNCH = 5e6  # Operations of each thread of a full GPU.
LANES_PER_CORE = 64
_FIRST_STAGE = 256  # Groups of steps.
_THREADS_PER_PROCESSOR = 256  # What fits when each thread takes all the registers it may.
_MOST_BYTES = 1 << 28  # Held on the GPU at once by one caller. JAX reserves most of its memory.


def _cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "cupy":
            hint = "the extras cuda12 and cuda13 have it"
            raise Unsupported(f"CuPy is not installed; {hint}") from None
        raise KernelError(f"CuPy could not be imported: {error}") from error
    except OSError as error:
        hint = "If its cache cannot be made, set CUPY_CACHE_DIR to a folder that you can write to"
        raise KernelError(f"CuPy could not be imported: {error}. {hint}") from error
    return cupy


@functools.lru_cache(maxsize=128)
def _build(text: str) -> Any:
    return _cupy().RawKernel(text, "run", options=OPTIONS)


@functools.cache
def _processors(index: int) -> int:
    return _cupy().cuda.Device(index).attributes["MultiProcessorCount"]


@functools.cache
def _stream(index: int, thread: int) -> Any:
    """A stream for each thread. CuPy's pool reuses memory only within one stream."""
    return _cupy().cuda.Stream(non_blocking=True)


class Cuda:
    """A thread keeps a small lane in its registers, and a team of threads shares a larger one."""

    name = "cuda"

    def require(self, program: Program) -> None:
        device = default_device()
        if device.platform != "gpu" or "cuda" not in device.client.platform_version.lower():
            raise Unsupported("JAX's default device is not an NVIDIA GPU")
        kernel_source(program, True)
        _cupy()

    def width(self, program: Program) -> int:
        threads = _processors(default_device().local_hardware_id) * _THREADS_PER_PROCESSOR
        return threads // kernel_source(program, True).team

    def run(self, run: Run) -> tuple[Entries, Any]:
        cupy, index = _cupy(), default_device().local_hardware_id
        source = kernel_source(run.program, True)
        each = (source.height + len(run.marks) * source.record) * run.program.model.dtype.itemsize
        share = -(-run.lanes // -(-run.lanes * each // _MOST_BYTES))
        try:
            with cupy.cuda.Device(index), _stream(index, threading.get_ident()):
                firsts = range(0, run.lanes, share)
                parts = [self._part(run, source, slice(i, i + share)) for i in firsts]
        except (RuntimeError, MemoryError, OSError, cupy.cuda.compiler.CompileException) as error:
            raise KernelError(f"{type(error).__name__}: {str(error)[:500]}") from error
        return (
            parts[0] if len(parts) == 1 else jax.tree.map(lambda *a: np.concatenate(a, -1), *parts)
        )

    def _part(self, run: Run, source: Source, part: slice) -> tuple[Entries, Any]:
        """The lanes are counted after stages of fixed lengths, so that a call repeats exactly."""
        lanes, blocks = len(range(run.lanes)[part]), len(run.marks)
        few = max(few_lanes() // source.team * run.relieved, 1)
        if lanes < few:
            run = run._replace(program=run.program.lean)
            NATIVE.finish(run, arrays := fused.pack(run, source, part, np))
            return fused.unpack(run, source, arrays, np.asarray)
        arrays, going, done = fused.pack(run, source, part, _cupy()), np.arange(lanes), 0
        grid, stage = -(-lanes // (source.threads // source.team)), _FIRST_STAGE
        while len(going) >= few:
            waves, left = max(1, len(going) / self.width(run.program)), stage
            for quota in launches(fused.first_quota(run, source, FIRST_LAUNCH / waves)):
                sizes = (
                    *map(np.int64, (lanes, 0, lanes)),
                    *map(np.int32, (blocks, min(quota, left))),
                )
                _build(source.text)((grid,), (source.threads,), (*arrays, *sizes))
                progress, left = arrays.progress.get(), left - quota
                before, done = done, int(progress.sum(dtype=np.int64))
                run.report((done - before) / (blocks * run.lanes))
                if left <= 0 or done == blocks * lanes:
                    break
            going, stage = np.flatnonzero(progress < blocks), min(2 * stage, 1 << 30)
        if len(going):
            _relieve(run, arrays, going)
        return fused.unpack(run, source, arrays, lambda array: array.get())


def few_lanes() -> int:
    """A GPU's thread is so much slower than a core that fewer lanes end sooner on the CPU."""
    return LANES_PER_CORE * cores()


def _relieve(run: Run, arrays: fused.Arrays, going: np.ndarray) -> None:
    """Finish these lanes on the CPU, whose kernel takes the same arrays."""
    cupy = _cupy()
    chosen = cupy.asarray(going)
    state, table = (..., chosen), (chosen,) if run.program.stepwise else (..., chosen)
    some = arrays._replace(
        state=arrays.state[state], table=arrays.table[table], progress=arrays.progress[state]
    )
    run = run._replace(program=run.program.lean)
    NATIVE.finish(run, some := fused.Arrays(*(np.ascontiguousarray(a.get()) for a in some)))
    arrays.state[state], arrays.table[table] = cupy.asarray(some.state), cupy.asarray(some.table)
