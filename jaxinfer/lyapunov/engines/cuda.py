"""The fused kernel on an NVIDIA GPU, compiled by NVRTC through CuPy."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxinfer.lyapunov.engines.fused import KernelError, pack, unpack
from jaxinfer.lyapunov.engines.portable import default_device
from jaxinfer.lyapunov.engines.scalars import Unsupported
from jaxinfer.lyapunov.engines.source import kernel_source
from jaxinfer.lyapunov.model import Inputs
from jaxinfer.lyapunov.program import GROUP, Lane, Program

THREADS = 64  # As in kernel.h.
OPTIONS = ("--std=c++17", "--ftz=true")
_THREADS_PER_PROCESSOR = 256  # What fits when each thread takes all the registers it may.
_OPERATIONS_PER_LAUNCH = 5e7  # Per thread of a full GPU: a fraction of a second.
_SMALL_TABLE = 1 << 20  # Entries. A smaller table is quicker to summarise on the host.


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


class Cuda:
    """Each thread keeps one lane in its registers.

    JAX reserves most of the GPU's memory. The kernel's arrays come from a pool of their own,
    which is emptied after each run, and `spectrum.py` bounds their size by running in chunks.
    """

    name = "cuda"

    def require(self) -> None:
        device = default_device()
        if device.platform != "gpu" or "cuda" not in device.client.platform_version.lower():
            raise Unsupported("JAX's default device is not an NVIDIA GPU")
        _cupy()

    def width(self, program: Program) -> int:
        return _processors(default_device().local_hardware_id) * _THREADS_PER_PROCESSOR

    def run(
        self, program: Program, inputs: Inputs, given: Lane, blocks: int, keep: Sequence[str]
    ) -> tuple[Lane, Any]:
        cupy = _cupy()
        source = kernel_source(program)
        lanes = given["t"].shape[-1]
        waves = max(1, lanes / self.width(program))
        quota = max(64, int(_OPERATIONS_PER_LAUNCH / (waves * GROUP * (source.operations + 100))))
        try:
            with (
                cupy.cuda.Device(default_device().local_hardware_id),
                cupy.cuda.Stream(non_blocking=True) as stream,
            ):
                state, shared = pack(program, source, inputs, given, cupy)
                table = cupy.empty((blocks, source.record, lanes), state.dtype)
                progress = cupy.full(lanes, -1, np.int32)
                while True:
                    unfinished = cupy.zeros(1, np.int32)
                    arrays = state, shared, table, progress, unfinished
                    sizes = *map(np.int64, (lanes, 0, lanes)), *map(np.int32, (blocks, quota))
                    _build(source.text)((-(-lanes // THREADS),), (THREADS,), (*arrays, *sizes))
                    if not unfinished.item():
                        break
                kept = {n: a.get() for n, a in unpack(program, source, state, keep).items()}
                stream.synchronize()
                return kept, table.get() if table.size < _SMALL_TABLE else jax.dlpack.from_dlpack(
                    table
                )
        except (RuntimeError, MemoryError, OSError, cupy.cuda.compiler.CompileException) as error:
            raise KernelError(f"{type(error).__name__}: {str(error)[:500]}") from error
