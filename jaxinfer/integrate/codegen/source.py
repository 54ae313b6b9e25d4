"""The text of a fused kernel: a `Program` as C inside the loop of `kernel.h`.

A small program is unrolled into straight-line code, and a larger one becomes loops over its arrays.
On a GPU, a larger one is spread over a team of threads.
The text holds numbers and generated names only, never a name that the user chose.
"""

import contextlib
import dataclasses
import functools
import warnings
from collections import Counter
from collections.abc import Iterable
from importlib import resources

import jax
import numpy as np

from jaxinfer.dynamics.inputs import without_inputs
from jaxinfer.integrate.codegen.arrays import ROUTINES, Arrays
from jaxinfer.integrate.codegen.functions import Function, Place, Source, traced
from jaxinfer.integrate.codegen.interpreter import Unsupported
from jaxinfer.integrate.codegen.loops import Writer
from jaxinfer.integrate.codegen.operations import C_TYPES, CALLED, OWN
from jaxinfer.integrate.codegen.scalars import Graph, Node, schedule, statements
from jaxinfer.integrate.codegen.teams import team_function
from jaxinfer.integrate.observers.frames import UNROLLED_TANGENTS
from jaxinfer.integrate.program import Program
from jaxinfer.integrate.steppers.solvers import Diffrax
from jaxinfer.integrate.threads import made_once

# The most operations in an unrolled step, for a few lanes and in bulk. Unrolled code runs several
# times as fast as loops, but takes a second to compile for each thousand.
_UNROLLED = 3000, 12_000
_UNROLLED_FOR_GPU = 12_000, 30_000  # For long runs, and for stepwise ones.
_CALLS_FOR_GPU = 400  # NVRTC writes each one out, and takes minutes over a thousand.
_ONE_THREAD = 48  # Up to so many numbers in a state and its tangents, one thread beats a team.
_SHARED_BYTES = 48 << 10  # Of a block of threads.
_SIDE_BY_SIDE = 512, 4096  # The most numbers in a lane whose loops serve a vector of lanes.
_ARITHMETIC = "add", "sub", "mul", "div", "sqrt", "rsqrt"
_EXTRA = {
    "begin": ", real mark",
    "check": ", real& running",
    "step": "",
    "tally": ", real& running",
    "record": ", real* out, long long stride",
}


def kernel_source(program: Program, gpu: bool = False) -> Source:
    """Translate `program`, or raise `Unsupported`. Call it in the program's precision."""
    if isinstance(source := _source_or_reason(program, gpu), str):
        raise Unsupported(source)
    return source


@made_once
def _source_or_reason(program: Program, gpu: bool) -> Source | str:
    try:
        return _translate(program, gpu)
    except Unsupported as reason:
        return str(reason)


def _translate(program: Program, gpu: bool) -> Source:
    if isinstance(program.method, Diffrax):
        raise Unsupported("a diffrax solver was chosen")
    if any(leaf.dtype != program.model.dtype for leaf in program.model.leaves):
        raise Unsupported("the field closes over integers or keys that are traced")
    layout, functions = traced(program)
    try:
        return _written(program, gpu, layout, functions)
    except Unsupported:
        raise
    except Exception as error:  # A fault of the translation need not cost the user the answer.
        fault = f"its translation failed with {type(error).__name__}: {error}"
        warnings.warn(f"this system gets no fused kernel: {fault}", RuntimeWarning, stacklevel=2)
        raise Unsupported(fault) from error


def _written(program: Program, gpu: bool, layout: Source, functions: dict[str, Function]) -> Source:
    if gpu:
        if (source := _for_gpu(program, layout, functions)).calls > _CALLS_FOR_GPU:
            raise Unsupported(f"a step calls more than {_CALLS_FOR_GPU} functions such as sin")
        return source
    with contextlib.suppress(Unsupported):
        if program.alike and (source := kernel_source(program, True)).exact:
            return source
    with contextlib.suppress(Unsupported):
        if 16 * (layout.height + layout.record) <= _UNROLLED[program.bulk]:
            return _unrolled(program, layout, functions, _UNROLLED[program.bulk])
    return _looped(program, layout, functions)


def _for_gpu(program: Program, layout: Source, functions: dict[str, Function]) -> Source:
    k, size = layout.tangents.shape
    if k > 1 and (k + 1) * size > _ONE_THREAD and not program.method.implicit:
        with contextlib.suppress(Unsupported):
            return _in_teams(program, layout, functions)
    if layout.height > 2048:
        raise Unsupported(f"a lane holds {layout.height} numbers, more than 2048")
    return _unrolled(program, layout, functions, _UNROLLED_FOR_GPU[program.stepwise], program.alike)


def _counted(layout: Source, step: Iterable[Node]) -> Source:
    counts = Counter(node.op for node in step if node.dtype.kind == "f")
    operations, calls = (sum(counts[op] for op in ops) for ops in (_ARITHMETIC, CALLED))
    return dataclasses.replace(layout, operations=operations, calls=calls)


def _text(program: Program, layout: Source, code: str, **settings: int | str) -> str:
    dtype = program.model.dtype
    settings |= {"REAL": C_TYPES[dtype.name], "WHOLE": C_TYPES[f"int{8 * dtype.itemsize}"]}
    settings |= {"GROUP": program.group, "BY_LANE": int(program.stepwise), "RECORD": layout.record}
    settings |= {"TEAM": layout.team, "THREADS": layout.threads, "EXACT": int(layout.exact)}
    header = "".join(f"#define {name} {value}\n" for name, value in settings.items())
    text = _file("kernel.h").replace("// MATHS\n", _file("maths.h"))
    return header + text.replace("// TEAMS\n", _file("teams.h")).replace("// PROGRAM\n", code)


def _file(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text()


def _unrolled(
    program: Program,
    layout: Source,
    functions: dict[str, Function],
    limit: int,
    exact: bool = False,
) -> Source:
    # The state and the tangents stay in registers. The rest is read only where it is needed.
    dtype, hot = program.model.dtype, [*layout.lane.x.span, *layout.tangents.span]
    cold = sorted(set(range(layout.height)) - set(hot))
    slots = {row: f"HOT({i})" for i, row in enumerate(hot)}
    slots |= {row: f"COLD({i})" for i, row in enumerate(cold)}
    forms = {"shared": "shared[{}]", "out": "out[{} * stride]"}

    def names(place: Place) -> list[str]:
        form = forms.get(place.kind, place.kind)
        return [slots[i] if place.kind == "lane" else form.format(i) for i in place.span]

    code, called = "", set[str]()
    for name, function in functions.items():
        graph = Graph(limit)
        outputs = function.run(graph, lambda p, g=graph: g.load(names(p), p.shape, dtype))  # type: ignore[misc]
        stores = {
            target: int(number)
            for place, numbers in zip(function.outputs, outputs, strict=True)
            for target, number in zip(names(place), numbers.flat, strict=True)
            if graph.nodes[number] != Node("load", dtype, (), place=target)
        }
        kind = "LOOP" if name == "begin" and not program.stepwise else "INLINE"
        body = statements(graph.nodes, stores, exact)
        code += f"{kind} void {name}(LANE{_EXTRA[name]}) {{\n{body}}}\n"
        called |= {node.op for node in graph.nodes} & CALLED
        if name == "step":
            live = (graph.nodes[n] for n in schedule(graph.nodes, list(stores.values())))
            layout = _counted(layout, live)
    code += "#define EACH_ROW(DO) " + " ".join(f"DO({s}, {row})" for row, s in slots.items()) + "\n"
    layout = dataclasses.replace(layout, exact=exact and called <= OWN)
    settings = {"ALONE": int(program.alone), "CALLS": int(layout.calls > 0)}
    text = _text(program, layout, code, LOOPS=0, HOT_ROWS=len(hot), COLD_ROWS=len(cold), **settings)
    return dataclasses.replace(layout, text=text)


def _in_teams(program: Program, layout: Source, functions: dict[str, Function]) -> Source:
    dtype, (k, size) = program.model.dtype, layout.tangents.shape
    layout = dataclasses.replace(layout, team=k, threads=-(-k // 32) * 32)
    room = _SHARED_BYTES // (layout.threads // k) - 2 * layout.height * dtype.itemsize
    code, slots = "", 0
    for name, function in functions.items():
        if 8 * slots < room:
            body, used, nodes = team_function(function, layout, k, dtype, _UNROLLED_FOR_GPU[1])
            code += f"INLINE void {name}(LANE{_EXTRA[name]}) {{\n{body}}}\n"
            slots = max(slots, used)
            layout = _counted(layout, nodes) if name == "step" else layout
    if 8 * slots >= room:
        raise Unsupported(f"{k} tangents of {size} variables do not fit in a GPU's shared memory")
    settings = {"HEIGHT": layout.height, "SLOTS": slots, "TANGENTS": layout.tangents.span.start}
    text = _text(program, layout, code, LOOPS=0, HOT_ROWS=1, COLD_ROWS=1, SIZE=size, **settings)
    return dataclasses.replace(layout, text=text)


def _looped(program: Program, layout: Source, functions: dict[str, Function]) -> Source:
    dtype, others = program.model.dtype, without_inputs(program.model.blank)
    shared = sum(leaf.size for leaf in jax.tree.leaves(others))
    k, size = layout.tangents.shape[0], program.model.size
    alone = program.alone or layout.height > _SIDE_BY_SIDE[program.bulk] or shared > 4096
    alone |= k >= UNROLLED_TANGENTS or (program.method.implicit and (k + 1) * size > 16)
    writer, homes = Writer(dtype, alone), dict[Place, np.ndarray]()
    for place in (p for f in functions.values() for p in (*f.inputs, *f.outputs)):
        if place not in homes and place.kind != "table":  # Many tangents lie along the vector axis.
            turned = place.kind == "lane" and len(place.shape) == 2 and place.shape[0] >= 8
            homes[place] = writer.memory.take(place.shape, 0 if turned and alone else -1)
    bodies, operations = {}, {}
    for name, function in functions.items():
        every = name in ("step", "tally")
        graph = Arrays(ROUTINES if alone else ("product",) * every)
        load = functools.partial(lambda graph, place: graph.load(place, place.shape, dtype), graph)
        pairs = zip(function.outputs, function.run(graph, load), strict=True)
        changed = {p: new for p, new in pairs if not np.array_equal(new, load(p))}
        for place, new in changed.items():  # No store may read what another one overwrites.
            if any(m.op == "load" and m.detail in changed for m in graph.makers(new)):
                changed[place] = graph.copy(new)
        for place, new in changed.items():
            graph.store(load(place), new)
        bodies[name] = writer.function(graph, homes.__getitem__, every)
        operations[name] = writer.operations

    def listed(kind: str, name: str, values: Iterable[int | str]) -> str:
        return f"static const {kind} {name}[] = {{{', '.join(map(str, values))}}};\n"

    def places(kind: str) -> str:
        """For each row of an array: its first number and address, its length and its stride."""
        runs = []
        for place, home in homes.items():
            rows = (
                home.reshape(-1, home.shape[-1]) if home.ndim and home.size else home.reshape(-1, 1)
            )
            for i, row in enumerate(rows if place.kind == kind else ()):
                stride = row[min(1, len(row) - 1)] - row[0]
                runs += [place.span.start + i * len(row), row[0], len(row), stride]
        return listed("int", f"{kind}_at", [*runs, -1])

    code = "".join(map(places, ["lane", "shared", "mark", "running", "out"]))
    code += listed("int", "constant_at", [*writer.constants, -1])
    code += listed("real", "constants", [*writer.constants.values(), 0])
    code += listed("int", "addresses", writer.table) + _file("routines.h")
    for text, name in writer.loops.items():
        code += f"{name[:4].upper()} void {name}(MEMORY, const int* at) {{\n  {text}\n}}\n"
    code += "".join(f"LOOP void {n}(MEMORY) {{\n{body}}}\n" for n, body in bodies.items())
    settings = {"ALONE": int(alone), "CALLS": 0, "HOT_ROWS": writer.memory.size + 16}
    text = _text(program, layout, code, LOOPS=1, COLD_ROWS=1, **settings)
    per_slot = operations["step"] // (8 if alone else 1)
    return dataclasses.replace(layout, text=text, operations=per_slot, alone=alone)
