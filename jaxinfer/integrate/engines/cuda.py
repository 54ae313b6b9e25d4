"""The fused kernel on an NVIDIA GPU, compiled by NVRTC through CuPy."""

import functools
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import Buffer, ExecutionContext, buffer_callback

from jaxinfer.dynamics.precision import is_traced, varying_alike, working_precision
from jaxinfer.integrate.codegen.functions import Source
from jaxinfer.integrate.codegen.interpreter import Unsupported
from jaxinfer.integrate.codegen.source import kernel_source
from jaxinfer.integrate.engines import fused, memory
from jaxinfer.integrate.engines.base import CardFull, Kept, KernelError, Run, Table
from jaxinfer.integrate.engines.native import NATIVE
from jaxinfer.integrate.lane import LaneState
from jaxinfer.integrate.model import Inputs
from jaxinfer.integrate.program import Program
from jaxinfer.integrate.threads import cores, default_device, launches, made_once

if TYPE_CHECKING:
    from cupy import RawKernel
    from cupy.cuda import Stream

PLATFORM = "cuda"  # As XLA names it.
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


@made_once
def _build(text: str, exact: bool) -> "RawKernel":
    kernel = _cupy().RawKernel(text, "run", options=options(exact))
    kernel.compile()
    return kernel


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


@contextmanager
def _on_card(index: int) -> Iterator[memory.Pool]:
    """Work in this thread's stream and in jaxinfer's own memory. It has ended with the block."""
    cupy = _cupy()
    with _as_kernel_errors(), memory.holding(), cupy.cuda.Device(index):
        pool, stream = memory.pool(cupy, index), _stream(index, threading.get_ident())
        with stream, cupy.cuda.using_allocator(pool.malloc):
            yield pool
            stream.synchronize()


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
        if is_traced(run.inputs, run.given):
            return self._in_trace(run)
        with _on_card(default_device().local_hardware_id) as pool:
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
        if run.lanes < _fewest(run, source):
            return NATIVE.run(run._replace(program=run.program.lean))
        arrays = fused.pack(run, source, _cupy())
        self._finish(run, source, arrays)
        return fused.unpack(run, source, arrays, lambda array: array.get())

    def _in_trace(self, run: Run[Kept]) -> tuple[Kept, Table]:
        """XLA packs the lanes, and the kernel works in XLA's own buffers."""
        source, cupy = kernel_source(run.program, True), _cupy()
        # The caller's trace keeps `work`, which therefore must not hold its tracers.
        shape = LaneState(x=np.empty((0, run.lanes)))
        bare = run._replace(inputs=Inputs((), {}), given=shape)

        def work(context: ExecutionContext, buffers: fused.Arrays, *_: Buffer) -> None:
            card = buffers.state.__dlpack_device__()[1]
            with working_precision(bare.program.model.dtype), _on_card(card):
                cupy.cuda.runtime.streamSynchronize(context.stream)
                self._finish(bare, source, fused.Arrays(*map(cupy.asarray, buffers)))

        arrays = fused.pack(run, source, jnp)
        in_place = {i: i for i in range(len(arrays))}
        arrays = buffer_callback(work, arrays, input_output_aliases=in_place)(*arrays)
        return fused.unpack(
            run, source, varying_alike(arrays, run.given, run.inputs), lambda array: array
        )

    def _finish(self, run: Run, source: Source, arrays: fused.Arrays) -> None:
        """Take the lanes to their end, in stages after which those that are left close ranks.

        The stages have fixed lengths, so that a call repeats exactly.
        """
        kernel, blocks, done = _build(source.text, source.exact), len(run.marks), 0
        going, stage, fewest = np.arange(run.lanes), _FIRST_STAGE, _fewest(run, source)
        while len(going) >= fewest:
            waves, left = max(1, len(going) / self.width(run.program)), stage
            grid = -(-len(going) // (source.threads // source.team))
            given = *arrays, _cupy().asarray(going, np.int32), np.int64(run.lanes)
            for quota in launches(fused.first_quota(run, source, FIRST_LAUNCH / waves)):
                sizes = map(np.int32, (len(going), blocks, min(quota, left)))
                kernel((grid,), (source.threads,), (*given, *sizes))
                progress, left = arrays.progress.get(), left - quota
                before, done = done, int(progress.sum(dtype=np.int64))
                run.report((done - before) / (blocks * run.lanes))
                if left <= 0 or done == blocks * run.lanes:
                    break
            going, stage = np.flatnonzero(progress < blocks), min(2 * stage, 1 << 30)
        if len(going):
            _relieve(run, arrays, going)


def _fewest(run: Run, source: Source) -> int:
    """The fewest lanes of this run that the card works on."""
    return max(few_lanes(run.program.model.dtype) // source.team, 1) if run.relieved else 1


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


def _relieve(run: Run, arrays: fused.Arrays, going: np.ndarray) -> None:
    """Finish these lanes on the CPU, whose kernel takes the same arrays."""
    cupy = _cupy()
    chosen = cupy.asarray(going)
    state, table = (..., chosen), (chosen,) if run.program.stepwise else (..., chosen)
    some = arrays._replace(
        state=arrays.state[state], table=arrays.table[table], progress=arrays.progress[state]
    )
    host = fused.Arrays(*(array.get() for array in some))
    NATIVE.finish(run._replace(program=run.program.lean), host)
    arrays.state[state], arrays.table[table] = map(cupy.asarray, (host.state, host.table))
