"""The five functions of a `Program` as traces, with the places of their inputs and outputs."""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

import jax
import numpy as np
from jax.extend.core import Jaxpr
from jax.interpreters import partial_eval
from jaxtyping import Array, PyTree

from jaxinfer.dynamics.arrays import Scalar, Shape
from jaxinfer.dynamics.identity import for_kernel
from jaxinfer.dynamics.inputs import records
from jaxinfer.integrate.codegen.interpreter import Interpreter, Table, Unsupported
from jaxinfer.integrate.lane import LaneState
from jaxinfer.integrate.model import Inputs, Model
from jaxinfer.integrate.observers.frames import frame_of
from jaxinfer.integrate.program import Program
from jaxinfer.integrate.threads import host_device

_MOST_NUMBERS = 1 << 19  # In a lane. Past that, XLA's own overhead no longer matters.


@dataclass(frozen=True)
class Place:
    """Where an input or an output of a function lies: in the "lane", "shared", or by itself.

    A "table" is a shared array that holds a recorded input.
    """

    kind: str
    span: range
    shape: Shape

    @property
    def rows(self) -> slice:
        return slice(self.span.start, self.span.stop)


@dataclass(frozen=True)
class Source:
    """A kernel's text, and how it stores lanes: as a matrix of `height` rows, a column each."""

    text: str
    lane: LaneState  # The place of each entry.
    own: dict[str, Place]  # Those of the parameters that each lane has its own value of.
    by_tangent: list[Place]  # Those of the tangents, if any, and of others with a row for each.
    height: int
    record: int  # Numbers in a block's record.
    operations: int = 0  # Floating-point operations in a step,
    calls: int = 0  # and calls of functions such as sin, if it is unrolled.
    alone: bool = False  # Whether a core takes its lanes one at a time.
    exact: bool = False  # Whether it spells out each rounding, so a card and a core agree.
    team: int = 1  # A GPU's threads for each lane,
    threads: int = 64  # and in each block.

    @property
    def tangents(self) -> Place:
        return self.by_tangent[0] if self.by_tangent else Place("lane", range(0), (0, 0))


class Function(NamedTuple):
    """The trace of one of a kernel's functions, and where its inputs and its outputs are."""

    jaxpr: Jaxpr
    consts: list[np.ndarray]
    inputs: list[Place]
    outputs: list[Place]

    def run(self, graph: Interpreter, load: Callable[[Place], np.ndarray]) -> list[np.ndarray]:
        with jax.core.eval_context(), jax.default_device(host_device()):  # For known indices.
            given = [
                Table(p.span.start, p.shape) if p.kind == "table" else load(p) for p in self.inputs
            ]
            return graph.run(self.jaxpr, given, self.consts)


def _laid_out(kind: str, blank: PyTree[jax.ShapeDtypeStruct]) -> PyTree[Place]:
    """Places for these arrays, one after another."""
    end = 0

    def place(array: jax.ShapeDtypeStruct) -> Place:
        nonlocal end
        start, end = end, end + array.size
        return Place(kind, range(start, end), array.shape)

    return jax.tree.map(place, blank)


def _shared(model: Model) -> tuple[Place, ...]:
    places = _laid_out("shared", model.leaves)
    if places[-1].span.stop >= 1 << 31:
        raise Unsupported("the system holds too many numbers for an index of 32 bits")
    system = model.structure.unflatten(places)
    tables = [system.params[name] for name in records(system)]
    return tuple(dataclasses.replace(p, kind="table") if p in tables else p for p in places)


def traced(program: Program) -> tuple[Source, dict[str, Function]]:
    """A source that has yet to get its text, and the functions for it."""
    with for_kernel(True):
        return _traced(dataclasses.replace(program, for_xla=False, bulk=False, alike=False))


# What a function gives: the lane if it changes that, and other results by their kind of place.
_Results = tuple[LaneState | None, dict[str, Array]]


@functools.lru_cache(maxsize=16)
def _traced(program: Program) -> tuple[Source, dict[str, Function]]:
    dtype, inputs = program.model.dtype, program.model.blank_inputs()
    lane, own = _laid_out("lane", (program.blank, inputs.own))
    height = sum(len(place.span) for place in jax.tree.leaves((lane, own)))
    if height > _MOST_NUMBERS:
        raise Unsupported(f"a lane holds {height} numbers, more than {_MOST_NUMBERS}")
    arguments = inputs, program.blank, jax.ShapeDtypeStruct((), dtype)
    places = Inputs(_shared(program.model), own), lane, _laid_out("mark", arguments[2])

    def trace(function: Callable[[Inputs, LaneState, Scalar], _Results]) -> Function:
        closed, (changed, others) = jax.make_jaxpr(function, return_shape=True)(*arguments)
        outputs = [] if changed is None else jax.tree.leaves(lane)
        outputs += [_laid_out(kind, blank) for kind, blank in others.items()]
        jaxpr, needed, used = partial_eval.dce_jaxpr_consts(closed.jaxpr, [True] * len(outputs))
        consts = list(compress(closed.consts, needed))
        return Function(jaxpr, consts, list(compress(jax.tree.leaves(places), used)), outputs)

    def running(inputs: Inputs, lane: LaneState) -> dict[str, Array]:
        return {"running": program.running(inputs, lane).astype(dtype)}

    def tally(inputs: Inputs, lane: LaneState, _: Scalar) -> _Results:
        lane = program.tally(inputs, lane)
        return lane, running(inputs, lane)

    functions = {
        "step": trace(lambda inputs, lane, _: (program.step(inputs, lane), {})),
        "tally": trace(tally),
        "begin": trace(lambda inputs, lane, mark: (program.begin(inputs, lane, mark), {})),
        "check": trace(lambda inputs, lane, _: (None, running(inputs, lane))),
        "record": trace(lambda inputs, lane, _: (None, {"out": program.record(inputs, lane)})),
    }
    by_tangent = frame.by_tangent(lane.observed[0]) if (frame := frame_of(program)) else []
    record = len(functions["record"].outputs[0].span)
    return Source("", lane, own, by_tangent, height, record), functions
