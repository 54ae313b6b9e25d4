"""The fused kernel on the CPU, compiled by the host's C++ compiler."""

import ctypes
import functools
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxinfer.lyapunov.engines.fused import KernelError, pack, unpack
from jaxinfer.lyapunov.engines.scalars import Unsupported
from jaxinfer.lyapunov.engines.source import kernel_source
from jaxinfer.lyapunov.engines.threads import cores, in_threads
from jaxinfer.lyapunov.model import Inputs
from jaxinfer.lyapunov.program import GROUP, Lane, Program, Report

# No flag here lets the compiler reorder sums or assume that numbers are finite. Without its
# built-in sine it does not merge a sine and a cosine into one call that has no vector version.
_FLAGS = [
    *("-O2", "-shared", "-fPIC", "-fwrapv", "-fopenmp-simd", "-ffp-contract=fast"),
    *("-fno-math-errno", "-fno-trapping-math", "-fno-builtin-sin", "-fno-builtin-sinf"),
]
_TUNING = {"x86_64": ["-march=native", "-mprefer-vector-width=512"]}
_OPERATIONS_PER_LAUNCH = 3e8  # Per slot: a tenth of a second, after which an interrupt is seen.


def _compiler() -> list[str]:
    return _located(os.environ.get("CXX") or "c++")


@functools.cache
def _located(name: str) -> list[str]:
    command = shlex.split(name)
    if os.name != "posix" or shutil.which(command[0]) is None:
        raise Unsupported("no C++ compiler was found")
    return command


def _compile(command: list[str], text: str, folder: str) -> Path:
    source, library = Path(folder, "kernel.cpp"), Path(folder, "kernel.so")
    source.write_text(text)
    arguments = [*command, str(source), "-o", str(library), "-lm"]
    subprocess.run(arguments, check=True, capture_output=True, text=True)
    return library


def _kept(command: list[str], text: str) -> Path | None:
    """The library's place in JAX's persistent cache, if that is a folder of this user alone."""
    folder = Path(jax.config.jax_compilation_cache_dir or os.devnull)
    if not folder.is_dir() or folder.stat().st_uid != os.getuid() or folder.stat().st_mode & 0o22:
        return None
    # A library suits the processor that it was built on, and a cluster's nodes may share a folder.
    identity = repr((platform.node(), command, text)).encode()
    return folder / f"jaxinfer-{hashlib.sha256(identity).hexdigest()}.so"


@functools.lru_cache(maxsize=128)
def _build(text: str) -> Any:
    command = [*_compiler(), *_FLAGS, *_TUNING.get(platform.machine(), [])]
    try:
        kept = _kept(command, text)
        with tempfile.TemporaryDirectory(dir=kept and kept.parent) as folder:
            library = kept if kept and kept.exists() else _compile(command, text, folder)
            run = ctypes.CDLL(str(library.replace(kept) if kept else library)).run
    except (OSError, subprocess.CalledProcessError) as error:
        reason = getattr(error, "stderr", None) or error
        raise KernelError(f"{command[0]} could not build it: {str(reason)[:500]}") from error
    run.argtypes = [*[ctypes.c_void_p] * 4, *[ctypes.c_longlong] * 3, *[ctypes.c_int] * 2]
    run.restype = None
    return run


class Native:
    """Each core steps one vector of lanes at a time."""

    name = "native"

    def require(self) -> None:
        _compiler()

    def width(self, program: Program) -> int:
        return cores() * 64 // program.model.dtype.itemsize

    def run(
        self,
        program: Program,
        inputs: Inputs,
        given: Lane,
        blocks: int,
        keep: Sequence[str],
        report: Report,
    ) -> tuple[Lane, Any]:
        source = kernel_source(program)
        kernel = _build(source.text)
        lanes = given["t"].shape[-1]
        state = np.zeros((source.height, lanes), program.model.dtype)
        shared = pack(source, inputs, given, state, np.copyto)
        table = np.empty((blocks, source.record, lanes), state.dtype)
        progress = np.full(lanes, -1, np.int32)
        pointers = [array.ctypes.data for array in (state, shared, table, progress)]
        quota = max(64, int(_OPERATIONS_PER_LAUNCH / (GROUP * (source.operations + 100))))
        vector = self.width(program) // cores()
        # Four parts for each core, unless that leaves a part too few lanes to refill its slots.
        vectors = -(-lanes // self.width(program))
        share = vector * max(-(-vectors // 4), min(vectors, 8))

        def work(first: int, stop: threading.Event) -> None:
            part, done = progress[first : first + share], 0
            while done < blocks * len(part) and not stop.is_set():
                kernel(*pointers, lanes, first, first + len(part), blocks, quota)
                before, done = done, int(np.maximum(part, 0).sum())
                report((done - before) / (blocks * lanes))

        in_threads(work, range(0, lanes, share))
        return unpack(program, source, state, keep), table
