"""Fused operations on arrays as loops in C, over one stretch of memory `m`.

The vector axis of a loop is that of the lanes, or for a lane that is alone one of its arrays' own.
A loop takes its addresses from a table, so loops that differ only in those share their code.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from jaxinfer.dynamics.arrays import Shape
from jaxinfer.integrate.codegen.arrays import ROUTINES, Arrays, Operation
from jaxinfer.integrate.codegen.fusion import extent, fuse
from jaxinfer.integrate.codegen.interpreter import Unsupported
from jaxinfer.integrate.codegen.operations import C_TYPES, literal, spelled

_MOST_PIECES = 4  # Into which a loop is cut where its operands have seams, as after a `roll`.
# Pointers at the head of a loop make it a little faster. More than fit in registers would only
# double the compiler's time, so then each address is written where it is used. But GCC leaves a
# loop with a fold in scalars unless it has its pointers.
_MOST_POINTERS = 16
_FOLDS = {"or": "max", "and": "min"}  # Truth values are kept as numbers.
_NEUTRAL = {"add": "0", "mul": "1", "max": "-ENDLESS", "min": "ENDLESS", "or": "0", "and": "1"}
_CLAUSES = {"add": "+", "mul": "*", "max": "max", "min": "min"}


class Memory:
    """Addresses in `m`, counted in numbers of one lane. `vector` of them lie in a vector."""

    def __init__(self, vector: int) -> None:
        self.size, self.vector = 0, vector
        self._free: dict[int, list[int]] = defaultdict(list)
        self._taken: dict[int, int] = {}

    def take(self, shape: tuple[int, ...], inner: int = -1, whole: bool = False) -> np.ndarray:
        """An array whose `inner` axis is contiguous. Long or `whole` rows fill whole vectors."""
        order = np.moveaxis(np.empty(shape or 1, bool), inner, -1).shape
        unit = self.vector if whole or order[-1] >= self.vector else 1
        stride = -(-order[-1] // unit) * unit
        if self._free[size := stride * math.prod(order[:-1])] and not whole:
            start = self._free[size].pop()
        else:
            start = -(-self.size // unit) * unit
            self.size = start + size
        self._taken[start] = size
        places = np.arange(start, start + size).reshape(*order[:-1], stride)[..., : order[-1]]
        return np.moveaxis(places, -1, inner).reshape(shape)

    def give_back(self, places: np.ndarray) -> None:
        start = int(places.flat[0])
        self._free[self._taken[start]].append(start)


class _Read(NamedTuple):
    """An operand of a loop."""

    name: str
    places: np.ndarray
    dtype: np.dtype


class _Write(NamedTuple):
    """A result of a loop. With a `fold`, it is combined with what its place holds."""

    value: str
    places: np.ndarray
    fold: str | None = None


class Writer:
    """Gathers the loops of a kernel's functions, their tables and their constants."""

    def __init__(self, dtype: np.dtype, alone: bool) -> None:
        self.dtype, self.alone = dtype, alone
        self.memory = Memory(64 // dtype.itemsize if alone else 1)
        self.loops: dict[str, str] = {}  # The name of each text.
        self.table: list[int] = []
        self.constants: dict[int, str] = {}  # The value at each address that does not start as 0.
        self._homes: dict[Hashable, np.ndarray] = {}  # The addresses of each constant array.
        self.operations = 0  # Of the function that was last written.

    def function(self, graph: Arrays, place: Callable[..., np.ndarray], every: bool) -> str:
        """The statements that do a graph's stores, for one lane or for `every` lane of a vector."""
        self._every, self.operations, self._lines = every, 0, list[str]()
        self._address = np.zeros(graph.entries, np.int32)
        self._packed: dict[Hashable, np.ndarray] = {}
        loops, last_read = fuse(graph)
        self._kept, ending = last_read, defaultdict(list)
        for operation, last in last_read.items():
            ending[last].append(operation)
        read = {m for loop in loops for o in loop for makers in o.sources for m in makers}
        for operation in graph.operations:
            if operation.op == "load":
                self._address[operation.numbers] = place(operation.detail)
        self._constants = {o for o in read if o.op == "constant"}
        for position, loop in enumerate(loops):
            self._routine(loop[0]) if loop[0].op in ROUTINES else self._loop(loop)
            for operation in ending[position]:
                self.memory.give_back(self._address[operation.numbers])
        for places in self._packed.values():
            self.memory.give_back(places)
        return "".join(f"  {line}\n" for line in self._lines)

    def _at(self, numbers: np.ndarray, makers: list[Operation]) -> np.ndarray:
        """The addresses of an operand. Constants get theirs when they are first needed."""
        for maker in self._constants.intersection(makers) and makers:
            if maker in self._constants:
                self._constants.remove(maker)
                key = maker.dtype, maker.shape, maker.values.tobytes()
                if key not in self._homes:
                    self._homes[key] = self._furnished(maker.values)
                self._address[maker.numbers] = self._homes[key]
        return self._address[numbers]

    def _furnished(self, values: np.ndarray) -> np.ndarray:
        """New addresses for a constant. Memory starts as zeros, which is most of a unit matrix."""
        places = self.memory.take(values.shape, whole=True)
        needed = (values != 0) | np.signbit(values)
        for place, value in zip(places[needed].tolist(), values[needed].tolist(), strict=True):
            self.constants[place] = self._kept_as(literal(value, values.dtype), values.dtype)
        return places

    def _kept_as(self, value: str, dtype: np.dtype) -> str:
        if dtype.itemsize > self.dtype.itemsize:
            raise Unsupported(f"the field computes with {dtype}")
        return f"reinterpret<real>((WHOLE){value})" if dtype.kind in "iu" else f"(real){value}"

    def _read_as(self, place: str, dtype: np.dtype) -> str:
        if dtype.kind == "b":
            return f"{place} != 0"
        return f"reinterpret<WHOLE>({place})" if dtype.kind in "iu" else place

    def _loop(self, loop: list[Operation]) -> None:
        shape, names = extent(loop[0]), {o: f"v{i}" for i, o in enumerate(loop)}
        reads: dict[bytes, _Read] = {}

        def operand(numbers: np.ndarray, makers: list[Operation]) -> str:
            if (maker := makers[0]) in names:
                return names[maker]
            if maker.op == "constant" and maker.size == len(makers) == 1:
                return literal(maker.values.item(), maker.dtype)
            places = self._at(numbers, makers)
            return reads.setdefault(
                places.tobytes(), _Read(f"r{len(reads)}", places, maker.dtype)
            ).name

        operands = [list(map(operand, o.args, o.sources)) for o in loop]
        inner = _vector_axis(shape, [places for _, places, _ in reads.values()])
        body, writes = list[str](), list[_Write]()
        for operation, args in zip(loop, operands, strict=True):
            name, dtype, fold = names[operation], operation.dtype, None
            if operation.op == "store":
                writes.append(_Write(args[0], self._address[operation.detail]))
                continue
            if operation.elementwise:
                value = spelled(operation.op, dtype, *args)
                body.append(f"const {C_TYPES[dtype.name]} {name} = {value};")
            if operation not in self._kept:
                continue
            axes = operation.axes
            own = -1 if inner in axes or not shape else inner - sum(axis < inner for axis in axes)
            places = self._address[operation.numbers] = self.memory.take(operation.shape, own)
            if operation.op == "fold":
                kind = str(operation.detail)
                name, fold = args[0], _FOLDS.get(kind, kind)
                self._emit([], [], [_Write(_NEUTRAL[kind], places)], places.shape, own)
                places = np.broadcast_to(np.expand_dims(places, axes), shape)
            writes.append(_Write(self._kept_as(name, dtype), places, fold))
        self.operations += len(loop) * math.prod(shape)
        self._emit(list(reads.values()), body, writes, shape, inner)

    def _emit(
        self, reads: list[_Read], body: list[str], writes: list[_Write], shape: Shape, inner: int
    ) -> None:
        """Call a loop over `o` outside and `i` inside, or one for each piece between seams."""
        arrays = [np.asarray(places) for _, places, _ in (*reads, *writes)]
        if not (self.alone and shape):
            return self._piece(reads, body, writes, [a.reshape(-1, 1) for a in arrays])
        arrays = [np.moveaxis(a, inner, -1).reshape(-1, shape[inner]) for a in arrays]
        steps = [np.diff(a) for a in arrays]
        seams = (
            np.any([(d != np.median(d[0])).any(0) for d in steps], 0) if shape[inner] > 1 else []
        )
        cuts = np.flatnonzero(seams) + 1
        if len(cuts) >= min(_MOST_PIECES, shape[inner] / 4):
            cuts = cuts[:0]
        for piece in zip(*(np.split(a, cuts, 1) for a in arrays), strict=True):
            self._piece(reads, body, writes, piece)

    def _piece(
        self,
        reads: list[_Read],
        body: list[str],
        writes: list[_Write],
        arrays: Sequence[np.ndarray],
    ) -> None:
        (rows, columns), first = arrays[0].shape, len(self.table)
        lanes = not self.alone and self._every

        def listed(values: np.ndarray) -> int:
            self.table += values.ravel().tolist()
            return len(self.table) - values.size - first

        def addressed(places: np.ndarray) -> tuple[str, str]:
            """Where each row begins, and the way from there."""
            if places.size == 1:
                return f"at[{listed(places)}]", "i" if lanes else "0"
            step = int(places[0, 1] - places[0, 0]) if columns > 1 else 0
            along = "i" if lanes else f"i * {step}" if step else "0"
            if ((ways := places - places[:, :1]) != ways[0]).any():
                return "0", f"at[{listed(places)} + o * {columns} + i]"
            if (np.diff(ways[0]) != step).any():
                along = f"at[{listed(ways[0])} + i]"
            if (gaps := np.diff(places[:, 0])).size and (gaps != gaps[0]).any():
                return f"at[{listed(places[:, 0])} + o]", along
            return f"at[{listed(places[0, 0])}] + o * {gaps[0] if gaps.size else 0}", along

        before, inside, after, clauses = list[str](), list[str](), [], ""
        places = []
        for number, (start, along) in enumerate(map(addressed, arrays)):
            row = f"(m + ({start}) * WIDTH)"
            if len(arrays) <= _MOST_POINTERS or any(write.fold for write in writes):
                before.append(f"real* const p{number} = {row};")
                row = f"p{number}"
            places.append((f"{row}[{along}]", along == "0"))
        for (name, _, dtype), (place, fixed) in zip(reads, places, strict=False):
            line = f"const {C_TYPES[dtype.name]} {name} = {self._read_as(place, dtype)};"
            (before if fixed else inside).append(line)
        inside += body
        for n, (value, _, fold) in enumerate(writes):
            place, fixed = places[len(reads) + n]
            if fold and fixed and columns > 1:  # A vector's maximum drops NaN, so they are summed.
                before.append(f"real s{n} = {_NEUTRAL[fold]}, bad{n} = 0;")
                clauses += f" reduction({_CLAUSES[fold]}: s{n}) reduction(+: bad{n})"
                if fold in ("max", "min"):
                    inside.append(f"s{n} = {value} {'<>'[fold == 'max']} s{n} ? {value} : s{n};")
                    inside.append(f"bad{n} += {value} != {value} ? {value} : 0;")
                else:
                    inside.append(f"s{n} {_CLAUSES[fold]}= {value};")
                after.append(f"{place} = {spelled(fold, self.dtype, place, f'(s{n} + bad{n})')};")
            else:
                inside.append(
                    f"{place} = {spelled(fold, self.dtype, place, value) if fold else value};"
                )
        if lanes or columns > 1:
            simd = [f'_Pragma("omp simd{clauses}")' if clauses else "IN_VECTORS"] * (
                lanes or (self._every and columns > 3)
            )
            inside = [
                *simd,
                f"for (int i = 0; i < {'WIDTH' if lanes else columns}; ++i) {{",
                *inside,
                "}",
            ]
        text = "\n  ".join([f"for (int o = 0; o < {rows}; ++o) {{", *before, *inside, *after, "}"])
        name = self.loops.setdefault(text, f"{'loop' if self._every else 'rare'}{len(self.loops)}")
        self._lines.append(f"{name}(m, shared, addresses + {first});")

    def _move(self, source: np.ndarray, target: np.ndarray, inner: int) -> None:
        self._emit([_Read("r", source, self.dtype)], [], [_Write("r", target)], target.shape, inner)

    def _regular(self, numbers: np.ndarray, places: np.ndarray, contiguous: bool) -> np.ndarray:
        """A matrix's addresses, or those of a copy if they lack even strides or contiguous rows."""
        down, across = _strides(places)
        even = places[0, 0] + np.add.outer(
            *map(np.multiply, map(np.arange, places.shape), (down, across))
        )
        if (places == even).all() and (across == 1 or not contiguous):
            return places
        if (key := (numbers.shape, numbers.tobytes())) not in self._packed:
            self._packed[key] = self.memory.take(places.shape)
            self._move(places, self._packed[key], 1)
        return self._packed[key]

    def _routine(self, operation: Operation) -> None:
        args = list(map(self._at, operation.args, operation.sources))
        if operation.dtype != self.dtype:
            raise Unsupported(f"the field multiplies matrices of {operation.dtype}")
        self.operations += operation.size * args[0].shape[1]
        turned = operation.op == "orthonormal_rows"
        if operation.op == "product" and self.alone:
            # The vector axis is one that is long, and lies in order.
            merits = [
                min(a.shape[1], 64) * (4 if _strides(a)[1] == 1 else 1)
                for a in (args[0].T, args[1])
            ]
            turned = merits[0] > merits[1]
        result = self.memory.take(operation.shape, 0 if turned else 1, whole=True)
        self._address[operation.numbers] = result
        if operation.op == "product":
            pairs = list(zip(operation.args, args, strict=True))
            left, right = [(n.T, a.T) for n, a in pairs[::-1]] if turned else pairs
            a, b = self._regular(*left, False), self._regular(*right, self.alone)
            sizes, starts = [len(a), *b.shape, *_strides(a), *_strides(b)], [a, b, result]
        else:
            self._move(args[0], result[:, : args[0].shape[1]], 0 if turned else 1)
            sizes, starts = list(args[0].shape), [result]
        sizes.append(_strides(result)[turned])
        pointers = ", ".join(f"m + {places[0, 0]} * WIDTH" for places in starts)
        self._lines.append(f"{operation.op}<{', '.join(map(str, sizes))}>({pointers});")


def _strides(places: np.ndarray) -> tuple[int, int]:
    rows, columns = places.shape
    down, across = places[min(1, rows - 1), 0], places[0, min(1, columns - 1)]
    return int(down - places[0, 0]), int(across - places[0, 0])


def _vector_axis(shape: tuple[int, ...], operands: list[np.ndarray]) -> int:
    """An axis that fills a vector, and along which most operands lie in order."""

    def merit(axis: int) -> tuple[int, ...]:
        lines = (np.moveaxis(a, axis, -1)[(0,) * (len(shape) - 1)] for a in operands)
        scattered = sum(abs(np.median(np.diff(line))) > 1 for line in lines)
        return shape[axis] >= 4, -scattered, shape[axis], axis

    return max(range(len(shape)), key=merit) if len(shape) > 1 else 0
