"""The fused kernel on the CPU."""

import numpy as np

from jaxinfer.integrate.codegen.source import kernel_source
from jaxinfer.integrate.engines import compiler, fused
from jaxinfer.integrate.engines.base import Kept, Run, Table
from jaxinfer.integrate.program import Program
from jaxinfer.integrate.threads import cores, in_threads, launches

FIRST_LAUNCH = 3e7  # Operations of each slot: about a hundredth of a second.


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

        def work(first: int) -> None:
            part = arrays.progress[first : first + share]
            done = int(np.maximum(part, 0).sum())
            for quota in launches(fused.first_quota(run, source, FIRST_LAUNCH)):
                kernel(*pointers, lanes, first, first + len(part), blocks, quota)
                before, done = done, int(np.maximum(part, 0).sum())
                run.report((done - before) / (blocks * run.lanes))
                if done == blocks * len(part):
                    return

        in_threads(work, range(0, lanes, share))


NATIVE = Native()
