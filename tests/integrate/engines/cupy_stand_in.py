"""A stand-in for the part of CuPy that the CUDA engine uses, on an H100 that is not there.

A kernel's CUDA branch is compiled for the host, and the threads of a launch run one after another,
each as far as its next barrier. That is the worst order for a barrier that is missing.
Arrays are opaque, as a GPU's are, so the engine can read them only with `get`.
"""

import ctypes
import subprocess
import tempfile
import threading
import weakref
from contextlib import contextmanager, nullcontext
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
from jax.experimental.buffer_callback import Buffer

PROCESSORS = 132
FLAGS = ["-O1", "-fwrapv", "-fno-math-errno", "-march=native", "-shared", "-fPIC"]
PRELUDE = """
#include <math.h>
#include <string.h>
#include <ucontext.h>
#define __CUDACC__
#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(threads, blocks)
#define __shared__ static thread_local
static thread_local struct { unsigned x; } blockIdx, threadIdx;
static thread_local ucontext_t scheduler, contexts[128];
static void __syncwarp(unsigned mask) {
  if (!(mask >> threadIdx.x % 32 & 1)) __builtin_trap();
  swapcontext(&contexts[threadIdx.x], &scheduler);
}
static void __syncthreads() { __syncwarp(~0u); }
static double __longlong_as_double(long long bits) { double x; memcpy(&x, &bits, 8); return x; }
#define rsqrt(x) sqrt(1 / (x))  // A GPU's is not rounded as a root and a division are.
#define rsqrtf(x) (1 / sqrtf(x))
"""
LAUNCH = """
extern "C" void launch(unsigned grid, unsigned threads, real* a, real* b, real* c, real* d, int* e,
                       int* going_on, long long lanes, int count, int blocks, int quota) {
  auto work = [&] { run(a, b, c, d, e, going_on, lanes, count, blocks, quota); };
#if TEAM == 1  // There are no barriers.
  for (blockIdx.x = 0; blockIdx.x < grid; ++blockIdx.x)
    for (threadIdx.x = 0; threadIdx.x < threads; ++threadIdx.x) work();
#else
  static thread_local decltype(work)* task;
  static thread_local bool going[128];
  static thread_local unsigned left;
  task = &work;
  const size_t room = 1 << 18;
  char* const stacks = (char*)__builtin_malloc(threads * room);
  for (blockIdx.x = 0; blockIdx.x < grid; ++blockIdx.x) {
    for (left = 0; left < threads; going[left++] = true) {
      getcontext(&contexts[left]);
      contexts[left].uc_stack.ss_sp = &stacks[left * room], contexts[left].uc_stack.ss_size = room;
      contexts[left].uc_link = &scheduler;
      makecontext(&contexts[left], [] { (*task)(), going[threadIdx.x] = false, --left; }, 0);
    }
    while (left)
      for (threadIdx.x = 0; threadIdx.x < threads; ++threadIdx.x)
        if (going[threadIdx.x]) swapcontext(&scheduler, &contexts[threadIdx.x]);
  }
  __builtin_free(stacks);
#endif
}
"""
launched = []  # The threads of each launch.
_thread = threading.local()


class CompileException(Exception):
    pass


class MemoryPool:
    """It counts bytes, and like CuPy's keeps those of dead arrays until it is told to free them."""

    def __init__(self):
        self._used = self._held = 0

    def malloc(self, size):
        if self._used + size > Device.mem_info[0]:
            raise MemoryError(f"Out of memory allocating {size} bytes")
        self._used += size
        self._held = max(self._held, self._used)
        return lambda: setattr(self, "_used", self._used - size)

    def free_all_blocks(self):
        self._held = self._used

    def total_bytes(self):
        return self._held


@contextmanager
def using_allocator(allocator):
    _thread.allocator = allocator
    try:
        yield
    finally:
        del _thread.allocator


class ndarray:
    def __init__(self, values):
        self._values, self.size = values, values.size
        if values.base is None:
            weakref.finalize(self, _thread.allocator(values.nbytes))

    def get(self):
        return self._values.copy()

    def __getitem__(self, rows):
        return ndarray(self._values[_opened(rows)])

    def __setitem__(self, rows, array):
        self._values[_opened(rows)] = array._values


def _opened(index):
    return tuple(getattr(i, "_values", i) for i in index) if isinstance(index, tuple) else index


def asarray(values, dtype=None):
    """Like CuPy's, it copies from the host, and shares the memory of XLA's buffers."""
    if isinstance(values, Buffer):
        return ndarray(np.asarray(values)[...])
    return ndarray(np.array(values, dtype, order="C"))


def buffer_callback(callback, *arguments, **options):
    """XLA's own, whose context on a CPU lacks the stream."""

    def with_stream(_, *buffers):
        callback(SimpleNamespace(stream=0), *buffers)

    return jax.experimental.buffer_callback.buffer_callback(with_stream, *arguments, **options)


def empty(shape, dtype):
    return full(shape, 12345, dtype)


def full(shape, value, dtype):
    return ndarray(np.full(shape, value, dtype))


class RawKernel:
    def __init__(self, text, name, options):
        # CuPy appends this option itself, and NVRTC 12.1 to 12.6 refuse it twice.
        if any("-ftz" in option for option in options):
            raise CompileException("--ftz (-ftz) defined more than once")
        with tempfile.TemporaryDirectory() as folder:
            library = str(Path(folder, f"{name}.so"))
            # Like NVRTC, it fuses products with sums unless it is told not to.
            fusing = (
                "-ffp-contract=off" if "--fmad=false" in options else "-fexpensive-optimizations"
            )
            command = ["c++", *FLAGS, fusing, "-xc++", "-", "-o", library]
            text = PRELUDE + text + LAUNCH
            done = subprocess.run(command, input=text, capture_output=True, text=True)
            if done.returncode:
                raise CompileException(done.stderr)
            self._launch = ctypes.CDLL(library).launch

    def compile(self):
        pass

    def __call__(self, grid, block, arguments):
        arrays, numbers = arguments[:6], arguments[6:]
        assert [a.dtype for a in (arrays[5]._values, *numbers)] == ["i4", "i8", "i4", "i4", "i4"]
        assert all(array._values.flags.c_contiguous for array in arrays)
        pointers = [ctypes.c_void_p(array._values.ctypes.data) for array in arrays]
        launched.append(grid[0] * block[0])
        self._launch(*grid, *block, *pointers, *map(np.ctypeslib.as_ctypes, map(np.array, numbers)))


class Device(nullcontext):
    attributes = {"MultiProcessorCount": PROCESSORS, "SingleToDoublePrecisionPerfRatio": 2}
    mem_info = 20 << 30, 80 << 30


class Stream(nullcontext):
    def __init__(self, non_blocking):
        super().__init__()

    def synchronize(self):
        pass


cuda = SimpleNamespace(
    Device=Device,
    MemoryPool=MemoryPool,
    using_allocator=using_allocator,
    Stream=Stream,
    runtime=SimpleNamespace(streamSynchronize=lambda stream: None),
    compiler=SimpleNamespace(CompileException=CompileException),
)


class GPU:
    platform, local_hardware_id = "gpu", 0
    client = SimpleNamespace(platform_version="cuda 13000")
