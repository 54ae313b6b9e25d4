"""The fused kernel on an NVIDIA GPU, compiled by NVRTC through CuPy."""

import functools
import threading
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxinfer.lyapunov.engines.fused import KernelError, pack, unpack
from jaxinfer.lyapunov.engines.portable import default_device
from jaxinfer.lyapunov.engines.scalars import Unsupported
from jaxinfer.lyapunov.engines.source import kernel_source
from jaxinfer.lyapunov.model import Inputs
from jaxinfer.lyapunov.program import GROUP, Lane, Program, Report

THREADS = 64  # As in kernel.h.
OPTIONS = ("--std=c++17", "--ftz=true")
_THREADS_PER_PROCESSOR = 256  # What fits when each thread takes all the registers it may.
_OPERATIONS_PER_LAUNCH = 5e7  # Per thread of a full GPU: a fraction of a second.
_SMALL = 1 << 22  # Bytes. CuPy allocates less than this itself, and such a table goes to the host.


def _cupy() -> Any:
    try:
        import cupy
    except ImportError:
        raise Unsupported("CuPy is not installed; the extras cuda12 and cuda13 have it") from None
    return cupy


@functools.lru_cache(maxsize=128)
def _build(text: str) -> Any:
    return _cupy().RawKernel(text, "run", options=OPTIONS)


@functools.cache
def _processors(index: int) -> int:
    return _cupy().cuda.Device(index).attributes["MultiProcessorCount"]


def _zeros(shape: tuple[int, ...], dtype: np.dtype) -> Any:
    """A CuPy array. A large one is borrowed from JAX, which reserves most of the GPU's memory."""
    cupy, size = _cupy(), int(np.prod(shape))
    if size * dtype.itemsize < _SMALL:
        return cupy.zeros(shape, dtype)
    # JAX compiles for each size, so there are few. It would keep no other reference to these.
    owner = jnp.zeros(1 << (size - 1).bit_length(), dtype, device=default_device())
    memory = cupy.cuda.UnownedMemory(
        owner.block_until_ready().unsafe_buffer_pointer(), owner.nbytes, owner
    )
    return cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(memory, 0))


@functools.cache
def _stream(index: int, thread: int) -> Any:
    """A stream for each thread. CuPy's pool reuses memory only within one stream."""
    return _cupy().cuda.Stream(non_blocking=True)


class Cuda:
    """Each thread keeps one lane in its registers."""

    name = "cuda"

    def require(self) -> None:
        device = default_device()
        if device.platform != "gpu" or "cuda" not in device.client.platform_version.lower():
            raise Unsupported("JAX's default device is not an NVIDIA GPU")
        _cupy()

    def width(self, program: Program) -> int:
        return _processors(default_device().local_hardware_id) * _THREADS_PER_PROCESSOR

    def run(
        self,
        program: Program,
        inputs: Inputs,
        given: Lane,
        blocks: int,
        keep: Sequence[str],
        report: Report,
    ) -> tuple[Lane, Any]:
        cupy, index = _cupy(), default_device().local_hardware_id
        source, lanes = kernel_source(program), given["t"].shape[-1]
        waves = max(1, lanes / self.width(program))
        quota = max(64, int(_OPERATIONS_PER_LAUNCH / (waves * GROUP * (source.operations + 100))))
        sizes = *map(np.int64, (lanes, 0, lanes)), *map(np.int32, (blocks, quota))
        try:
            with cupy.cuda.Device(index), _stream(index, threading.get_ident()):
                state = _zeros((source.height, lanes), program.model.dtype)
                table = _zeros((blocks, source.record, lanes), program.model.dtype)
                shared = cupy.asarray(pack(source, inputs, given, state, cupy.ndarray.set))
                progress, done = cupy.full(lanes, -1, np.int32), 0.0
                while done < 1:
                    grid = (-(-lanes // THREADS),)
                    _build(source.text)(grid, (THREADS,), (state, shared, table, progress, *sizes))
                    before, done = done, progress.get().mean() / blocks
                    report(done - before)
                kept = {n: a.get() for n, a in unpack(program, source, state, keep).items()}
                return kept, table.get() if table.nbytes < _SMALL else jnp.from_dlpack(table)
        except (RuntimeError, MemoryError, OSError, cupy.cuda.compiler.CompileException) as error:
            raise KernelError(f"{type(error).__name__}: {str(error)[:500]}") from error
