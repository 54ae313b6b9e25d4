"""A jaxpr unrolled into operations on single numbers, and those as straight-line C."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jax.typing import DTypeLike
from jaxtyping import ArrayLike

from jaxinfer.integrate.codegen.interpreter import TYPES, Interpreter, Numbers, Unsupported
from jaxinfer.integrate.codegen.operations import C_TYPES, literal, spelled


class Node(NamedTuple):
    op: str  # A key of OPERATIONS, "constant", "load", or in a team "store".
    dtype: np.dtype
    args: tuple[int, ...]
    value: float = 0  # Of a constant.
    place: str | int = ""  # Of a load or a store: its text, or in a team the name of a slot.
    member: int | None = None  # Of a team, if only that one stores.


class Graph(Interpreter):
    """Scalar operations, each kept once. Raises `Unsupported` past `limit` of them."""

    def __init__(self, limit: int) -> None:
        self.nodes: list[Node] = []
        self._numbers: dict[Node, int] = {}
        self._limit = limit

    def _add(self, node: Node) -> int:
        if node not in self._numbers:
            if node.dtype not in TYPES:
                raise Unsupported(f"the field computes with {node.dtype}")
            self._check_size(len(self.nodes))
            self._numbers[node] = len(self.nodes)
            self.nodes.append(node)
        return self._numbers[node]

    def _check_size(self, size: int) -> None:
        if size > self._limit:
            raise Unsupported(f"a step takes more than {self._limit} operations")

    def constant(self, value: ArrayLike, dtype: DTypeLike | None = None) -> Numbers:
        array = np.asarray(value, dtype)
        self._check_size(array.size)
        numbers = [self._add(Node("constant", array.dtype, (), v.item())) for v in array.flat]
        return np.array(numbers, np.int32).reshape(array.shape)

    def load(self, places: Sequence[str], shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        numbers = [self._add(Node("load", dtype, (), place=place)) for place in places]
        return np.array(numbers, np.int32).reshape(shape)

    def _value(self, number: int) -> float | None:
        node = self.nodes[number]
        return node.value if node.op == "constant" else None

    def _values(self, numbers: Numbers, dtype: np.dtype) -> np.ndarray | None:
        values = [self._value(number) for number in numbers.flat]
        return None if None in values else np.array(values, dtype).reshape(numbers.shape)

    def _scalar(self, op: str, dtype: np.dtype, *args: int) -> int:
        """One operation. Dropping zeros and ones makes a sparse Jacobian cheap."""
        a, b = self._value(args[0]), self._value(args[-1])
        if op in ("add", "sub") and b == 0 or op in ("mul", "div") and b == 1:
            return args[0]
        if op in ("mul", "div", "neg") and a == 0:
            return args[0]
        if op == "add" and a == 0 or op == "mul" and (a == 1 or b == 0):
            return args[1]
        if op == "select_n" and (a is not None or args[1] == args[2]):
            return args[1 + bool(a)]
        if op == "convert_element_type" and self.nodes[args[0]].dtype == dtype:
            return args[0]
        return self._add(Node(op, dtype, tuple(sorted(args)) if op in ("add", "mul") else args))

    def _map(self, op: str, dtype: np.dtype, *arrays: Numbers) -> Numbers:
        spread = np.broadcast(*arrays)
        self._check_size(spread.size // 8)
        numbers = [self._scalar(op, dtype, *map(int, args)) for args in spread]
        return np.array(numbers, np.int32).reshape(spread.shape)


def schedule(nodes: list[Node], outputs: list[int]) -> list[int]:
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


def statements(nodes: list[Node], stores: dict[str, int], exact: bool = False) -> str:
    """`exact` ones say which products are fused with sums, which leaves the compiler no choice."""
    order = schedule(nodes, sorted(stores.values()))
    uses = Counter([*(arg for number in order for arg in nodes[number].args), *stores.values()])

    def expression(node: Node) -> str:
        operands = list(map(name, node.args))
        if exact and node.op in ("add", "sub") and node.dtype.kind == "f":
            signs = "", "-" * (node.op == "sub")
            for i, arg in enumerate(node.args):
                if nodes[arg].op == "mul" and uses[arg] == 1:
                    a, b = map(name, nodes[arg].args)
                    return spelled("fma", node.dtype, signs[i] + a, b, signs[~i] + operands[~i])
        return spelled(node.op, node.dtype, *operands)

    def name(number: int) -> str:
        node = nodes[number]
        return literal(node.value, node.dtype) if node.op == "constant" else f"v{number}"

    lines = []
    for number in order:
        node = nodes[number]
        kind = C_TYPES[node.dtype.name]
        if node.op == "load":
            lines.append(f"const {kind} v{number} = ({kind}){node.place};")
        elif node.op != "constant":
            lines.append(f"const {kind} v{number} = {expression(node)};")
    # Results are stored in the order in which they were made, whatever the order of a lane's rows.
    lines += [
        f"{target} = {name(stores[target])};" for target in sorted(stores, key=stores.__getitem__)
    ]
    return "".join(f"  {line}\n" for line in lines)
