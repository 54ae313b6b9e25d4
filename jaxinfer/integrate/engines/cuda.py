"""The fused kernel on an NVIDIA GPU, compiled by NVRTC through CuPy."""

import functools
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import TYPE_CHECKING

import jax
import numpy as np

from jaxinfer.integrate.codegen.functions import Source
from jaxinfer.integrate.codegen.interpreter import Unsupported
from jaxinfer.integrate.codegen.source import kernel_source
from jaxinfer.integrate.engines import fused, memory
from jaxinfer.integrate.engines.base import CardFull, Kept, KernelError, Run, Table
from jaxinfer.integrate.engines.native import NATIVE
from jaxinfer.integrate.program import Program
from jaxinfer.integrate.threads import cores, default_device, launches

if TYPE_CHECKING:
    from cupy import RawKernel
    from cupy.cuda import Stream

FIRST_LAUNCH = 5e6  # Operations of each thread of a full GPU.
LANES_PER_CORE = 64
_CORES_PER_PROCESSOR = 3  # Measured on an H200, whose float64 has half the rate of its float32.
_NEVER = 1 << 40  # Lanes.
ANY_NUMBER = 1 << 39
_FIRST_STAGE = 256  # Groups of steps.
_THREADS_PER_PROCESSOR = 256  # What fits when each thread takes all the registers it may.


def _cupy() -> ModuleType:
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


def options(exact: bool) -> tuple[str, ...]:
    """CuPy adds -ftz=true to these, and some versions of NVRTC refuse a second."""
    return "--std=c++17", *["--fmad=false"] * exact


@functools.lru_cache(maxsize=128)
def _build(text: str, exact: bool) -> "RawKernel":
    return _cupy().RawKernel(text, "run", options=options(exact))


@contextmanager
def _as_kernel_errors() -> Iterator[None]:
    try:
        yield
    except KernelError:
        raise
    except (RuntimeError, MemoryError, OSError, _cupy().cuda.compiler.CompileException) as error:
        # The driver has its own error for a kernel's code or stack that does not fit.
        full = isinstance(error, MemoryError) or "out of memory" in str(error)
        kind = CardFull if full else KernelError
        raise kind(f"{type(error).__name__}: {str(error)[:500]}") from error


@functools.cache
def _attributes(index: int) -> dict[str, int]:
    cupy = _cupy()
    with _as_kernel_errors():
        return cupy.cuda.Device(index).attributes


@functools.cache
def _stream(index: int, thread: int) -> "Stream":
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
        _attributes(device.local_hardware_id)

    def width(self, program: Program) -> int:
        processors = _attributes(default_device().local_hardware_id)["MultiProcessorCount"]
        return processors * _THREADS_PER_PROCESSOR // kernel_source(program, True).team

    def run(self, run: Run[Kept]) -> tuple[Kept, Table]:
        cupy, index = _cupy(), default_device().local_hardware_id
        with _as_kernel_errors(), memory.holding(), cupy.cuda.Device(index):
            pool = memory.pool(cupy, index)
            with _stream(index, threading.get_ident()), cupy.cuda.using_allocator(pool.malloc):
                parts = list(self._parts(run, pool))
        return (
            parts[0] if len(parts) == 1 else jax.tree.map(lambda *a: np.concatenate(a, -1), *parts)
        )

    def _parts(self, run: Run[Kept], pool: memory.Pool) -> Iterator[tuple[Kept, Table]]:
        """Equal shares of the lanes, which are halved whenever the card has no room for one."""
        source, first = kernel_source(run.program, True), 0
        each = (source.height + len(run.marks) * source.record) * run.program.model.dtype.itemsize
        share = -(-run.lanes // -(-run.lanes * each // pool.allowance))
        while first < run.lanes:
            try:
                with _as_kernel_errors():
                    part = self._run_whole(run.part(slice(first, first + share)), source)
            except CardFull:
                pool.release()
                if not (share := share // 2):
                    raise
            else:
                first += share
                yield part

    def _run_whole(self, run: Run[Kept], source: Source) -> tuple[Kept, Table]:
        few = max(few_lanes(run.program.model.dtype) // source.team, 1) if run.relieved else 1
        if run.lanes < few:
            return NATIVE.run(run._replace(program=run.program.lean))
        arrays = fused.pack(run, source, _cupy())
        self._finish(run, source, arrays, few)
        return fused.unpack(run, source, arrays, lambda array: array.get())

    def _finish(
        self,
        run: Run,
        source: Source,
        arrays: fused.Arrays,
        few: int,
        stage: int = _FIRST_STAGE,
        done: int = 0,
    ) -> None:
        """Take the lanes to their end. Once half have ended, the rest close ranks to fill warps.

        They are counted after stages of fixed lengths, so that a call repeats exactly.
        """
        lanes, blocks = arrays.progress.size, len(run.marks)
        going, grid = np.arange(lanes), -(-lanes // (source.threads // source.team))
        while len(going) >= few and (2 * len(going) > lanes or grid == 1):
            waves, left = max(1, len(going) / self.width(run.program)), stage
            for quota in launches(fused.first_quota(run, source, FIRST_LAUNCH / waves)):
                sizes = (
                    *map(np.int64, (lanes, 0, lanes)),
                    *map(np.int32, (blocks, min(quota, left))),
                )
                _build(source.text, source.exact)((grid,), (source.threads,), (*arrays, *sizes))
                progress, left = arrays.progress.get(), left - quota
                before, done = done, int(progress.sum(dtype=np.int64))
                run.report((done - before) / (blocks * run.lanes))
                if left <= 0 or done == blocks * lanes:
                    break
            going, stage = np.flatnonzero(progress < blocks), min(2 * stage, 1 << 30)
        if len(going):
            with _gathered(run, arrays, going) as some:
                if len(going) < few:
                    _relieve(run, some)
                else:
                    self._finish(run, source, some, few, stage, int(progress[going].sum()))


def few_lanes(dtype: np.dtype) -> int:
    """A GPU's thread is so much slower than a core that fewer lanes end sooner on the CPU.

    A card whose float64 is slow needs more of them, and may never catch up with the cores.
    """
    card = _attributes(default_device().local_hardware_id)
    ratio = card["SingleToDoublePrecisionPerfRatio"] if dtype == np.float64 else 2
    faster = 2 * _CORES_PER_PROCESSOR * card["MultiProcessorCount"] > ratio * cores()
    return LANES_PER_CORE * cores() * (max(ratio // 4, 1) if faster else _NEVER)


def pays(lanes: int, dtype: np.dtype) -> bool:
    """Whether the card is worth a try for so many lanes. Very few do not even import CuPy."""
    try:
        return lanes >= LANES_PER_CORE * cores() and lanes >= few_lanes(dtype)
    except (Unsupported, KernelError):
        return True  # The try will show what is wrong.


@contextmanager
def _gathered(run: Run, arrays: fused.Arrays, going: np.ndarray) -> Iterator[fused.Arrays]:
    """These lanes in arrays of their own, from which they are copied back afterwards."""
    cupy = _cupy()
    chosen = cupy.asarray(going)
    state, table = (..., chosen), (chosen,) if run.program.stepwise else (..., chosen)
    some = arrays._replace(
        state=cupy.ascontiguousarray(arrays.state[state]),
        table=cupy.ascontiguousarray(arrays.table[table]),
        progress=cupy.ascontiguousarray(arrays.progress[state]),
    )
    yield some
    arrays.state[state], arrays.table[table] = some.state, some.table


def _relieve(run: Run, arrays: fused.Arrays) -> None:
    """Finish these lanes on the CPU, whose kernel takes the same arrays."""
    host = fused.Arrays(*(array.get() for array in arrays))
    NATIVE.finish(run._replace(program=run.program.lean), host)
    arrays.state[...], arrays.table[...] = map(_cupy().asarray, (host.state, host.table))
