"""The text of a fused kernel: a `Program` as straight-line C inside the loop of `kernel.h`.

The text holds numbers and generated names only, never a name that the user chose.
"""

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from importlib import resources
from itertools import compress
from typing import Any

import jax
import numpy as np
from jax.interpreters import partial_eval

from jaxinfer.integrate.codegen.operations import CALLED, INTEGER_OPERATIONS, OPERATIONS
from jaxinfer.integrate.codegen.scalars import Graph, Node, Unsupported
from jaxinfer.integrate.model import Inputs
from jaxinfer.integrate.observers.base import Entries
from jaxinfer.integrate.program import Program
from jaxinfer.integrate.steppers.solvers import Diffrax

_C_TYPES = {
    **{"float64": "double", "float32": "float", "int64": "long long", "int32": "int"},
    **{"uint64": "unsigned long long", "uint32": "unsigned", "bool": "flag"},
}


@dataclass(frozen=True)
class Source:
    """A kernel's text, and how it stores lanes: as a matrix of `height` rows, a column each."""

    text: str
    rows: dict[str, range]  # Of the lane's entries.
    own_rows: dict[str, range]  # Of the parameters that each lane has its own value of.
    height: int
    record: int  # Numbers in a block's record.
    operations: int  # Floating-point operations in a step.


def _lay_out(shapes: Iterable[tuple[Any, tuple[int, ...]]], start: int) -> dict[Any, range]:
    rows = {}
    for name, shape in shapes:
        rows[name] = range(start, start := start + math.prod(shape))
    return rows


def _schedule(nodes: list[Node], outputs: list[int]) -> list[int]:
    """An order that keeps few values alive: depth first, and whatever frees one comes at once."""
    users: dict[int, set[int]] = defaultdict(set)
    needed = set(outputs)
    for number in range(max(outputs), -1, -1):
        if number in needed:
            needed.update(nodes[number].args)
            for arg in nodes[number].args:
                users[arg].add(number)
    done: dict[int, None] = {}
    stack = outputs[::-1]
    while stack:
        number = stack[-1]
        if missing := [arg for arg in nodes[number].args if arg not in done]:
            stack.extend(sorted(missing, reverse=True))
            continue
        if stack.pop() in done:
            continue
        done[number] = None
        for value in (*nodes[number].args, number):
            users[value].discard(number)
            if len(users[value]) == 1 and nodes[value].args:
                (last,) = users[value]
                if all(arg in done or _is_cheap(nodes, arg) for arg in nodes[last].args):
                    stack.append(last)
    return list(done)


def _is_cheap(nodes: list[Node], number: int) -> bool:
    return all(not nodes[arg].args for arg in nodes[number].args)


def _literal(node: Node) -> str:
    if node.dtype.kind != "f":
        return f"(({_C_TYPES[node.dtype.name]}){int(node.value) % 2**64}ULL)"
    if not math.isfinite(node.value):
        special = "NOT_A_NUMBER" if math.isnan(node.value) else "-" * (node.value < 0) + "ENDLESS"
        return f"(({_C_TYPES[node.dtype.name]}){special})"
    return f"({node.value!r}{'f' if node.dtype == np.float32 else ''})"


def _statements(nodes: list[Node], stores: dict[str, int], place: Callable[[Any], str]) -> str:
    def name(number: int) -> str:
        return _literal(nodes[number]) if nodes[number].op == "constant" else f"v{number}"

    lines = []
    for number in _schedule(nodes, sorted(stores.values())):
        node = nodes[number]
        kind = _C_TYPES[node.dtype.name]
        if node.op == "load":
            lines.append(f"const {kind} v{number} = ({kind}){place(node.value)};")
        elif node.op != "constant":
            spelled = OPERATIONS | INTEGER_OPERATIONS.get(node.dtype.kind, {})
            suffix = "f" if node.dtype == np.float32 else ""
            value = spelled[node.op].format(*map(name, node.args), f=suffix, type=kind)
            lines.append(f"const {kind} v{number} = {value};")
    lines += [f"{target} = {name(number)};" for target, number in stores.items()]
    return "".join(f"  {line}\n" for line in lines)


def kernel_source(program: Program) -> Source:
    """Translate `program`, or raise `Unsupported`. Call it in the program's precision."""
    if isinstance(source := _source_or_reason(program), str):
        raise Unsupported(source)
    return source


@functools.lru_cache(maxsize=128)
def _source_or_reason(program: Program) -> Source | str:
    try:
        return _translate(program)
    except Unsupported as reason:
        return str(reason)


def _translate(program: Program) -> Source:
    model, shapes = program.model, program.shapes
    rows = _lay_out(shapes.items(), 0)
    blank = model.blank_inputs()
    own_rows = _lay_out(((n, a.shape) for n, a in blank.own.items()), sum(map(len, rows.values())))
    height = sum(map(len, [*rows.values(), *own_rows.values()]))
    if isinstance(program.method, Diffrax):
        raise Unsupported("a diffrax solver was chosen")
    if height > (room := min(observer.room for observer in program.observers)):
        raise Unsupported(f"a lane holds {height} numbers, more than {room}")
    if any(leaf.dtype != model.dtype for leaf in model.leaves):
        raise Unsupported("the field closes over integers or keys that are traced")
    shared = _lay_out(((i, array.shape) for i, array in enumerate(blank.shared)), 0)
    avals = blank, program.blank_lane(), jax.ShapeDtypeStruct((), model.dtype)
    places = (
        Inputs(
            tuple(np.array([f"shared[{i}]" for i in span]) for span in shared.values()),
            {name: np.array(span) for name, span in own_rows.items()},
        ),
        {name: np.array(span) for name, span in rows.items()},
        np.array(["mark"]),
    )

    def unroll(function: Callable[[Inputs, Entries, jax.Array], Any]) -> tuple[list[Node], Any]:
        graph = Graph(min(observer.operations for observer in program.observers))
        closed, result = jax.make_jaxpr(function, return_shape=True)(*avals)
        jaxpr, needed, used = partial_eval.dce_jaxpr_consts(
            closed.jaxpr, [True] * len(closed.out_avals)
        )
        loads = compress(zip(jax.tree.leaves(places), jax.tree.leaves(avals), strict=True), used)
        inputs = [graph.load(place.tolist(), a.shape, a.dtype) for place, a in loads]
        with jax.core.eval_context(), jax.default_device("cpu"):  # It works out known indices.
            outputs = graph.run(jaxpr, inputs, list(compress(closed.consts, needed)))
        return graph.nodes, jax.tree.unflatten(jax.tree.structure(result), outputs)

    def changes(nodes: list[Node], lane: Entries) -> dict[int, int]:
        pairs = (pair for n in rows for pair in zip(rows[n], lane[n].flat, strict=True))
        return {row: int(n) for row, n in pairs if nodes[n] != Node("load", model.dtype, (), row)}

    def tally(inputs: Inputs, lane: Entries, _: jax.Array) -> tuple[Entries, jax.Array]:
        lane = program.tally(inputs, lane)
        return lane, program.running(inputs, lane)

    step_nodes, stepped = unroll(lambda inputs, lane, _: program.step(inputs, lane))
    step_changes = changes(step_nodes, stepped)
    live = [step_nodes[n] for n in _schedule(step_nodes, list(step_changes.values()))]
    # The state and the tangents stay in registers. The rest is read only where it is needed.
    hot = [*rows["x"], *rows.get("tangents", ())]
    cold = sorted(set(range(height)) - set(hot))
    slots = {row: f"HOT({i})" for i, row in enumerate(hot)}
    slots |= {row: f"COLD({i})" for i, row in enumerate(cold)}

    def function(name: str, nodes: list[Node], changed: dict[int, int], **results: int) -> str:
        stores = {slots[row]: number for row, number in changed.items()} | results
        body = _statements(nodes, stores, lambda place: slots.get(place, place))
        return f"INLINE void {name}(LANE{_EXTRA[name]}) {{\n{body}}}\n"

    begin_nodes, begun = unroll(program.begin)
    tally_nodes, (tallied, running) = unroll(tally)
    record_nodes, record = unroll(lambda inputs, lane, _: program.record(inputs, lane))
    check_nodes, checked = unroll(lambda inputs, lane, _: program.running(inputs, lane))
    recorded = {f"out[{i} * stride]": int(number) for i, number in enumerate(record)}
    functions = [
        function("begin", begin_nodes, changes(begin_nodes, begun)),
        function("check", check_nodes, {}, running=int(checked)),
        function("step", step_nodes, step_changes),
        function("tally", tally_nodes, changes(tally_nodes, tallied), running=int(running)),
        function("record", record_nodes, {}, **recorded),
    ]
    counts = Counter(node.op for node in live if node.dtype.kind == "f")
    settings = {
        "REAL": _C_TYPES[model.dtype.name],
        "WHOLE": _C_TYPES[f"int{8 * model.dtype.itemsize}"],
        "ALONE": int(program.alone),
        "CALLS": int(any(counts[op] for op in CALLED)),
        "GROUP": program.group,
        "BY_LANE": int(program.stepwise),
        "RECORD": len(record),
        "HOT_ROWS": len(hot),
        "COLD_ROWS": len(cold),
        "EACH_ROW(DO)": " ".join(f"DO({slot}, {row})" for row, slot in slots.items()),
    }
    header = "".join(f"#define {name} {value}\n" for name, value in settings.items())
    template = resources.files(__package__).joinpath("kernel.h").read_text()
    return Source(
        header + template.replace("// PROGRAM\n", "".join(functions)),
        rows,
        own_rows,
        height,
        len(record),
        sum(counts[op] for op in ("add", "sub", "mul", "div", "sqrt", "rsqrt")),
    )


_EXTRA = {
    "begin": ", real mark",
    "check": ", real& running",
    "step": "",
    "tally": ", real& running",
    "record": ", real* out, long long stride",
}
