"""A lane spread over a team of GPU threads, one for each tangent, as straight-line C.

All members of a team run the same statements, each on its own tangent, so that work which is alike
for all tangents is written once. A function runs in phases with a barrier between them. A value
that another member needs waits in shared memory. So do the stages of a large state, which thus
leave the registers before those of the tangents need them.
"""

import functools
import heapq
import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence

import jax
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import ArrayLike

from jaxinfer.dynamics.operations import Trace
from jaxinfer.integrate.codegen.functions import Function, Place, Source
from jaxinfer.integrate.codegen.interpreter import Interpreter, Numbers
from jaxinfer.integrate.codegen.operations import C_TYPES, literal, spelled
from jaxinfer.integrate.codegen.scalars import Graph, Node, schedule
from jaxinfer.integrate.observers.frames import inverse_lengths, projected_off

# Who holds a value: the memory, every member alike, or from `_FIRST` on the member of one tangent.
_MEMORY, _ALL, _FIRST = range(3)
_PARKED = 10  # From so many variables on, the state's stages wait in shared memory.
_RECENT = 96  # Statements, after which a value is read again and not kept in a register.


class Team(Interpreter):
    """An entry's number is `holder + radix × node`. Tangents that are treated alike share nodes."""

    def __init__(self, members: int, parks: bool, limit: int) -> None:
        self.graph, self.members, self._radix = Graph(limit), members, _FIRST + members
        self._parks = parks
        self._phases: list[int] = []  # Of each node.
        self._writers: dict[int, int] = {}  # The store behind each load of a value that waits.

    def _numbered(
        self, nodes: np.ndarray | int, holder: np.ndarray | int = _MEMORY, phase: int = 0
    ) -> Numbers:
        self._phases += [phase] * (len(self.graph.nodes) - len(self._phases))
        return nodes * self._radix + holder

    def constant(self, value: ArrayLike, dtype: DTypeLike | None = None) -> Numbers:
        return np.asarray(self._numbered(self.graph.constant(value, dtype)))

    def load(self, places: Sequence[str], shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        return np.asarray(self._numbered(self.graph.load(places, shape, dtype)))

    def own(self, places: Sequence[str], dtype: np.dtype) -> np.ndarray:
        """A row for each member. If the state is parked, work on it waits for the second phase."""
        nodes = self.graph.load(places, (1, len(places)), dtype)
        return self._numbered(nodes, _FIRST + np.arange(self.members)[:, None], int(self._parks))

    def _values(self, numbers: Numbers, dtype: np.dtype) -> np.ndarray | None:
        return self.graph._values(np.asarray(numbers // self._radix), dtype)

    def store(self, number: int, target: str | int, guarded: bool = True) -> int:
        """The node that writes an entry. Unless it is `guarded`, every member writes its own."""
        node, holder = divmod(int(number), self._radix)
        member = holder - _FIRST if guarded and holder >= _FIRST else None
        store = self.graph._add(
            Node("store", self.graph.nodes[node].dtype, (node,), place=target, member=member)
        )
        self._numbered(store, phase=self._phases[node])
        return store

    def passed(self, number: int) -> int:
        """The same entry in shared memory, where any member can read it in later phases."""
        if number % self._radix == _MEMORY:
            return number
        store = self.store(number, number)
        load = self.graph._add(Node("load", self.graph.nodes[store].dtype, (), place=number))
        self._writers[load] = store
        return self._numbered(load, phase=self._phases[store] + 1)

    def _all_passed(self, numbers: Numbers) -> np.ndarray:
        return np.reshape([self.passed(int(number)) for number in numbers.flat], numbers.shape)

    def _scalar(self, op: str, dtype: np.dtype, given: Sequence[int]) -> int:
        radix, phases = self._radix, self._phases
        holder = max(_ALL, *(number % radix for number in given))
        at_hand = holder, holder if self._parks else _ALL
        args = [number if number % radix in at_hand else self.passed(number) for number in given]
        phase = max(phases[number // radix] for number in args)
        if holder == _ALL and self._parks:
            args = [self.passed(a) if phases[a // radix] < phase else a for a in args]
        nodes = [number // radix for number in args]
        node = self.graph._scalar(op, dtype, *nodes)
        return given[nodes.index(node)] if node in nodes else self._numbered(node, holder, phase)

    def _map(self, op: str, dtype: np.dtype, *arrays: Numbers) -> Numbers:
        spread = np.broadcast(*arrays)
        self.graph._check_size(spread.size // (8 * self.members))
        numbers = [self._scalar(op, dtype, list(map(int, args))) for args in spread]
        return np.array(numbers, np.int64).reshape(spread.shape)

    def _fold(self, op: str, dtype: np.dtype, array: Numbers, axes: Sequence[int]) -> Numbers:
        """Within each member first. Across members, all terms are passed in one phase."""
        for axis in sorted(axes, reverse=True):
            holders = array % self._radix
            last = holders.max(axis, keepdims=True, initial=0)
            if np.any((holders >= _FIRST) & (holders < last)):
                array = self._all_passed(array)
            array = np.asarray(super()._fold(op, dtype, array, [axis]))
        return array

    def _call(self, jaxpr: Trace, name: str, args: list[Numbers]) -> list[Numbers]:
        if name == "orthonormal_rows" and len(args[0]) == self.members:
            return self._orthonormal(args[0], jaxpr.in_avals[0].dtype)
        return self.run(jaxpr, args)

    def _orthonormal(self, rows: Numbers, dtype: np.dtype) -> list[Numbers]:
        """Gram-Schmidt from the steps in `frames.py`, in an order that keeps all members alike.

        Each member in turn passes its row to the others. Those that are finished take the same
        step with a weight of zero, and all are normalised together at the end.
        """
        blank = functools.partial(jax.ShapeDtypeStruct, dtype=dtype)
        inverse_of = jax.make_jaxpr(inverse_lengths)(blank(rows.shape[1:]))
        step = jax.make_jaxpr(projected_off)(*map(blank, [rows.shape, rows[0].shape, [len(rows)]]))
        places, zero = self.own(["MEMBER"], dtype)[:, 0], self.constant(0, dtype)
        for i in range(len(rows) - 1):
            weight = self._all_passed(self._power(dtype, self.run(inverse_of, [rows[i]])[0], 2))
            later = self._test("gt", places, self.constant(i, dtype))
            weights = self._select(dtype, later, [zero, weight])
            (rows,) = self.run(step, [rows, self._all_passed(rows[i]), weights])
        inverses = np.concatenate([self.run(inverse_of, [row]) for row in rows])
        return [self._map("mul", dtype, rows, inverses[:, None]), inverses]

    def alike(self, numbers: Numbers) -> bool:
        """Whether these are one node, as each member in turn holds it."""
        return np.array_equal(numbers - numbers[0], np.arange(self.members)) and (
            numbers[0] % self._radix == _FIRST
        )

    def text(self, stores: list[int]) -> tuple[str, int, list[Node]]:
        """The statements behind these stores, how many slots they use, and their operations."""
        nodes, phases = self.graph.nodes, self._phases
        last_use, stack = dict.fromkeys(stores, -1), list(stores)
        while stack:
            for arg in nodes[user := stack.pop()].args:
                if arg not in last_use:
                    stack += [arg, *([self._writers[arg]] if arg in self._writers else [])]
                last_use[arg] = max(last_use.get(arg, 0), phases[user])
            last_use.setdefault(user, -1)
        slots = _slots(
            (phases[n] - 1, last_use[n], nodes[n].place) for n in self._writers if n in last_use
        )
        ends = defaultdict(list)
        for number, phase in sorted(last_use.items()):
            if nodes[number].args and phase != phases[number]:
                ends[phases[number]].append(number)
        parts, view = [], list(nodes)
        for phase in sorted(ends):
            order = [number for number in schedule(view, ends[phase]) if view[number].args]
            parts.append("".join(f"  {line}\n" for line in _statements(nodes, order, slots)))
            for number in order:
                view[number] = view[number]._replace(args=())
        return (
            "  SYNC;\n".join(parts),
            max(slots.values(), default=0) + 1,
            [nodes[n] for n in last_use],
        )


def _slots(spans: Iterable[tuple[int, int, str | int]]) -> dict[str | int, int]:
    """A slot for each value, given the phases that first write and last read it, and its name."""
    slots, taken = {}, list[tuple[int, int]]()
    for first, last, name in sorted(spans):
        slots[name] = heapq.heappop(taken)[1] if taken and taken[0][0] < first else len(taken)
        heapq.heappush(taken, (last, slots[name]))
    return slots


def _statements(nodes: list[Node], order: list[int], slots: dict[str | int, int]) -> Iterable[str]:
    read: dict[int, tuple[str, int]] = {}  # A load's variable, and when that was last used.

    def place(node: Node) -> str:
        if isinstance(node.place, str):
            return node.place
        return f"SLOT({C_TYPES[node.dtype.name]}, {slots[node.place]})"

    for now, number in enumerate(order):
        node, names = nodes[number], []
        for arg in node.args:
            name, given = f"v{arg}", nodes[arg]
            if given.op == "load":
                name, then = read.get(arg, ("", -_RECENT))
                if now - then >= _RECENT:
                    name = f"v{arg}_{number}"
                    yield f"const {C_TYPES[given.dtype.name]} {name} = {place(given)};"
                read[arg] = name, now
            names.append(literal(given.value, given.dtype) if given.op == "constant" else name)
        if node.op == "store":
            guard = "" if node.member is None else f"if (MEMBER == {node.member}) "
            yield f"{guard}{place(node)} = {names[0]};"
        else:
            value = spelled(node.op, node.dtype, *names)
            yield f"const {C_TYPES[node.dtype.name]} v{number} = {value};"


def team_function(
    function: Function, layout: Source, members: int, dtype: np.dtype, limit: int
) -> tuple[str, int, list[Node]]:
    """What `Team.text` gives for a function. Its results reach the lane once all are known."""
    team = Team(members, len(layout.lane.x.span) >= _PARKED, limit)
    forms = {"lane": "ROW(row, {})", "shared": "shared[{}]", "out": "out[{} * stride]"}

    def load(place: Place) -> np.ndarray:
        if place in layout.by_tangent:
            names = [f"OWN(row, {row})" for row in place.span[::members]]
            return team.own(names, dtype).reshape(place.shape)
        names = [forms.get(place.kind, place.kind).format(i) for i in place.span]
        return team.load(names, place.shape, dtype)

    stores, changed = list[int](), list[int]()
    for place, new in zip(function.outputs, function.run(team, load), strict=True):
        if place.kind != "lane":
            for i, number in zip(place.span, new.flat, strict=True):
                known = team.passed(int(number)) if place.kind == "running" else number
                stores.append(team.store(known, forms.get(place.kind, place.kind).format(i)))
        elif not np.array_equal(new, load(place)):
            changed += place.span
            count = members if place in layout.by_tangent else 1
            columns = new.reshape(count, -1).T
            for first, column in zip(place.span[::count], columns, strict=True):
                if team.alike(column):
                    stores.append(team.store(column[0], f"OWN(next, {first})", guarded=False))
                else:
                    stores += [
                        team.store(n, f"ROW(next, {first + j})") for j, n in enumerate(column)
                    ]
    text, slots, nodes = team.text(stores)
    text += "  SYNC;\n"
    for _, run in itertools.groupby(enumerate(sorted(changed)), lambda pair: pair[1] - pair[0]):
        (_, first), *others = run
        text += f"  KEEP({first}, {1 + len(others)});\n"
    return text + "  SYNC;\n", slots, nodes
