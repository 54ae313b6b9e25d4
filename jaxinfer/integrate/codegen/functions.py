"""The five functions of a `Program` as traces, with the places of their inputs and outputs."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import compress
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.interpreters import partial_eval

from jaxinfer.dynamics.reals import paired
from jaxinfer.integrate.codegen.interpreter import Interpreter, Unsupported
from jaxinfer.integrate.model import Inputs
from jaxinfer.integrate.observers.base import Entries
from jaxinfer.integrate.program import Program
from jaxinfer.integrate.threads import host_device

_MOST_NUMBERS = 1 << 19  # In a lane. Past that, XLA's own overhead no longer matters.


@dataclass(frozen=True)
class Source:
    """A kernel's text, and how it stores lanes: as a matrix of `height` rows, a column each."""

    text: str
    rows: dict[str, range]  # Of the lane's entries.
    own_rows: dict[str, range]  # Of the parameters that each lane has its own value of.
    height: int
    record: int  # Numbers in a block's record.
    operations: int = 0  # Floating-point operations in a step,
    calls: int = 0  # and calls of functions such as sin, if it is unrolled.
    alone: bool = False  # Whether a core takes its lanes one at a time.
    team: int = 1  # A GPU's threads for each lane,
    threads: int = 64  # and in each block.


class Place(NamedTuple):
    """An input or an output of a function: of the "lane", "shared", or by itself."""

    kind: str
    span: range
    shape: tuple[int, ...]


class Function(NamedTuple):
    """The trace of one of a kernel's functions, and where its inputs and its outputs are."""

    jaxpr: Any
    consts: list[Any]
    inputs: list[Place]
    outputs: list[Place]

    def run(self, graph: Interpreter, load: Callable[[Place], np.ndarray]) -> list[np.ndarray]:
        with jax.core.eval_context(), jax.default_device(host_device()):  # For known indices.
            return graph.run(self.jaxpr, list(map(load, self.inputs)), self.consts)


def _lay_out(shapes: Iterable[tuple[Any, tuple[int, ...]]], start: int) -> dict[Any, range]:
    rows = {}
    for name, shape in shapes:
        rows[name] = range(start, start := start + math.prod(shape))
    return rows


def traced(program: Program) -> tuple[Source, dict[str, Function]]:
    """A source that has yet to get its text, and the functions for it."""
    with paired(True):
        return _traced(dataclasses.replace(program, for_xla=False, bulk=False))


@functools.lru_cache(maxsize=16)
def _traced(program: Program) -> tuple[Source, dict[str, Function]]:
    shapes, blank = program.shapes, program.model.blank_inputs()
    rows = _lay_out(shapes.items(), 0)
    own_rows = _lay_out(((n, a.shape) for n, a in blank.own.items()), sum(map(len, rows.values())))
    height = sum(map(len, [*rows.values(), *own_rows.values()]))
    if height > _MOST_NUMBERS:
        raise Unsupported(f"a lane holds {height} numbers, more than {_MOST_NUMBERS}")
    shared = _lay_out(enumerate(array.shape for array in blank.shared), 0)
    lane = {name: Place("lane", span, shapes[name]) for name, span in rows.items()}
    own = {name: Place("lane", span, blank.own[name].shape) for name, span in own_rows.items()}
    given = [Place("shared", shared[i], array.shape) for i, array in enumerate(blank.shared)]
    given += [*(own[name] for name in sorted(own)), *(lane[name] for name in sorted(lane))]
    given.append(Place("mark", range(1), ()))
    avals = blank, program.blank_lane(), jax.ShapeDtypeStruct((), program.model.dtype)

    def trace(function: Callable[[Inputs, Entries, jax.Array], Entries]) -> Function:
        closed, result = jax.make_jaxpr(function, return_shape=True)(*avals)
        outputs = [
            lane.get(n) or Place(n, range(a.size), a.shape) for n, a in sorted(result.items())
        ]
        jaxpr, needed, used = partial_eval.dce_jaxpr_consts(closed.jaxpr, [True] * len(outputs))
        consts = list(compress(closed.consts, needed))
        return Function(jaxpr, consts, list(compress(given, used)), outputs)

    def check(inputs: Inputs, lane: Entries, _: jax.Array) -> Entries:
        return {"running": program.running(inputs, lane).astype(program.model.dtype)}

    def tally(inputs: Inputs, lane: Entries, mark: jax.Array) -> Entries:
        return (lane := program.tally(inputs, lane)) | check(inputs, lane, mark)

    functions = {
        "step": trace(lambda inputs, lane, _: program.step(inputs, lane)),
        "tally": trace(tally),
        "begin": trace(program.begin),
        "check": trace(check),
        "record": trace(lambda inputs, lane, _: {"out": program.record(inputs, lane)}),
    }
    return Source("", rows, own_rows, height, len(functions["record"].outputs[0].span)), functions
