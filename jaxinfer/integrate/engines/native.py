"""The fused kernel on the CPU."""

from collections.abc import Iterable

import numpy as np

from jaxinfer.integrate.codegen.source import kernel_source
from jaxinfer.integrate.engines import compiler, fused
from jaxinfer.integrate.engines.base import Kept, Run, Table
from jaxinfer.integrate.program import Program
from jaxinfer.integrate.threads import cores, in_threads, launches

FIRST_LAUNCH = 3e7  # Operations of each slot: about a hundredth of a second.
_AT_ONCE = 32  # The calling thread begins by itself, with a launch so many times as short.


class Native:
    """Each core steps one vector of lanes at a time."""

    name = "native"

    def require(self, program: Program) -> None:
        compiler.commands()
        kernel_source(program)

    def width(self, program: Program) -> int:
        return cores() * (1 if kernel_source(program).alone else 64 // program.model.dtype.itemsize)

    def run(self, run: Run[Kept]) -> tuple[Kept, Table]:
        source = kernel_source(run.program)
        arrays = fused.pack(run, source, np)
        self.finish(run, arrays)
        return fused.unpack(run, source, arrays, np.asarray)

    def finish(self, run: Run, arrays: fused.Arrays) -> None:
        """Take some or all lanes of a run from where they are to their end, in place."""
        source, lanes, blocks = kernel_source(run.program), arrays.progress.size, len(run.marks)
        kernel = compiler.build(source.text, source.exact)
        pointers, width = [array.ctypes.data for array in arrays], self.width(run.program)
        # Four parts for each core, unless that leaves a part too few lanes to refill its slots.
        vectors = -(-lanes // width)
        share = width // cores() * max(-(-vectors // 4), min(vectors, 8))

        def work(part: slice, quotas: Iterable[int]) -> None:
            progress = arrays.progress[part]
            done, ends = int(np.maximum(progress, 0).sum()), part.indices(lanes)[:2]
            for quota in quotas:
                kernel(*pointers, lanes, *ends, blocks, quota)
                before, done = done, int(np.maximum(progress, 0).sum())
                run.report((done - before) / (blocks * run.lanes))
                if done == blocks * len(progress):
                    return

        # Many runs end sooner than other threads could be woken for them.
        work(slice(None), [(quota := fused.first_quota(run, source, FIRST_LAUNCH)) // _AT_ONCE])
        if (arrays.progress < blocks).any():
            parts = [slice(first, first + share) for first in range(0, lanes, share)]
            in_threads(lambda part: work(part, launches(quota)), parts)


NATIVE = Native()
