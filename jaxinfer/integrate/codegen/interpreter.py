"""A jaxpr reduced to elementwise operations, sums and products of matrices.

An array becomes a NumPy array that numbers its entries. Operations that only move entries then act
on those numbers, and leave no trace in the result.
"""

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from jax.extend.core import JaxprEqn, Literal
from jax.typing import DTypeLike
from jaxtyping import ArrayLike, Int

from jaxinfer.dynamics.operations import CALLS, Atom, Trace, callee, opened
from jaxinfer.integrate.codegen.moves import INDEXED, MOVES, places
from jaxinfer.integrate.codegen.operations import OPERATIONS

Numbers = Int[np.ndarray, "..."]  # An array of a trace, as the numbers of its entries.


class Unsupported(Exception):
    """The code cannot become a fused kernel, for the reason given."""


class Table(NamedTuple):
    """A shared array that is read at places that vary, so that its entries get no numbers."""

    start: int
    shape: tuple[int, ...]


# On constants NumPy does these, which spares a compilation by XLA for each.
_PLAIN: dict[str, Callable[..., np.ndarray]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "eq", "ne", "lt", "le")},
    **{"gt": operator.gt, "ge": operator.ge, "and": operator.and_, "or": operator.or_},
    "not": operator.invert,
    "convert_element_type": lambda a: a,
    "select_n": lambda which, *cases: np.choose(which.astype(int), cases),
}
_WIDE = {("float64", "int64"): "to_wide", ("int64", "float64"): "from_wide"}  # AVX2 lacks these.
_FOLDS = {"sum": "add", "prod": "mul", "max": "max", "min": "min", "and": "and", "or": "or"}
TYPES = tuple(map(np.dtype, ["float64", "float32", "int64", "int32", "uint64", "uint32", "bool"]))


class Interpreter:
    """Walks a jaxpr. A subclass keeps the operations, and hands out the entries' numbers."""

    def constant(self, value: ArrayLike, dtype: DTypeLike | None = None) -> Numbers:
        raise NotImplementedError

    def _values(self, numbers: Numbers, dtype: np.dtype) -> np.ndarray | None:
        """Those of constants, or None if an entry varies."""
        raise NotImplementedError

    def _map(self, op: str, dtype: np.dtype, *arrays: Numbers) -> Numbers:
        """One of `OPERATIONS` on each entry."""
        raise NotImplementedError

    def _fold(self, op: str, dtype: np.dtype, array: Numbers, axes: Sequence[int]) -> Numbers:
        array = np.moveaxis(array, tuple(axes), range(len(axes)))
        rest = array.shape[len(axes) :]
        if array.size == 0:
            return self.constant(np.full(rest, op in ("mul", "and")), dtype)
        return functools.reduce(functools.partial(self._map, op, dtype), array.reshape(-1, *rest))

    def _call(self, jaxpr: Trace, name: str, args: list[Numbers]) -> list[Numbers]:
        return self.run(jaxpr, args)

    def run(
        self,
        closed: Trace,
        inputs: Sequence[np.ndarray | Table],
        consts: Sequence[np.ndarray] | None = None,
    ) -> list[np.ndarray]:
        """The outputs of a jaxpr, given its inputs, and its constants unless it holds them."""
        jaxpr, held = opened(closed)
        constants = zip(jaxpr.constvars, held if consts is None else consts, strict=True)
        known: dict[Atom, np.ndarray | Table]
        known = {var: self.constant(value, var.aval.dtype) for var, value in constants}
        known.update(zip(jaxpr.invars, inputs, strict=True))

        def read(var: Atom) -> np.ndarray:
            if isinstance(var, Literal):
                return self.constant(var.val, var.aval.dtype)
            return np.asarray(known[var])

        for equation in jaxpr.eqns:
            first = next(iter(equation.invars), None)
            if not isinstance(first, Literal) and isinstance(table := known.get(first), Table):
                result = self._looked_up(equation, table, list(map(read, equation.invars[1:])))
            else:
                result = self._apply(equation, list(map(read, equation.invars)))
            results = result if isinstance(result, list) else [result]
            known.update(zip(equation.outvars, results, strict=True))
        return [read(var) for var in jaxpr.outvars]

    def _looked_up(self, equation: JaxprEqn, table: Table, starts: list[Numbers]) -> Numbers:
        """A `dynamic_slice`. As in JAX, it is moved inside the table, so every read is safe."""
        sizes, whole = equation.params["slice_sizes"], np.dtype(np.int32)
        at = self.constant(
            table.start + np.ravel_multi_index(np.indices(sizes), table.shape), whole
        )
        for axis, (start, size) in enumerate(zip(starts, sizes, strict=True)):
            if room := table.shape[axis] - size:
                start = self._map("max", whole, start, self.constant(0, whole))
                start = self._map("min", whole, start, self.constant(room, whole))
                stride = self.constant(np.prod(table.shape[axis + 1 :]), whole)
                at = self._map("add", whole, at, self._map("mul", whole, start, stride))
        return self._map("read", equation.outvars[0].aval.dtype, at)

    def _apply(self, equation: JaxprEqn, args: list[np.ndarray]) -> Numbers | list[Numbers]:
        name, params = equation.primitive.name, equation.params
        if name in MOVES:
            return MOVES[name](*args, **params)
        if name in CALLS:
            inner = callee(equation)
            return self._call(inner, _known_as(inner, params.get("name")), args)
        if equation.effects or not all(_is_numeric(var) for var in equation.outvars):
            raise Unsupported(f"the field uses {name}")
        aval = equation.outvars[0].aval
        dtype = aval.dtype
        if name == "iota":
            return self.constant(np.indices(aval.shape)[params["dimension"]], dtype)
        if name == "platform_index":  # The branches for each platform agree; the last is general.
            return self.constant(len(params["platforms"]) - 1, dtype)
        values = [self._values(a, v.aval.dtype) for a, v in zip(args, equation.invars, strict=True)]
        if name == "cond" and values[0] is not None:
            return self.run(params["branches"][int(values[0])], args[1:])
        if name in INDEXED:
            return self._indexed(equation, args, values)
        # Indices and masks have to be known here. Other constants are left to the compiler.
        if all(v is not None for v in values) and any(v.dtype.kind != "f" for v in values):  # type: ignore[union-attr]
            if name in _PLAIN:
                return self.constant(_PLAIN[name](*values), dtype)
            result = equation.primitive.bind(*values, **params)
            many = equation.primitive.multiple_results
            return [self.constant(r) for r in result] if many else self.constant(result)
        name = "add" if name == "add_any" else name
        name = "rint" if name == "round" and params["rounding_method"] else name
        if name == "select_n":
            return self._select(dtype, args[0], args[1:])
        if name == "convert_element_type":
            return self._converted(dtype, args[0], equation.invars[0].aval.dtype)
        if name in OPERATIONS and _is_spelled(name, equation.invars[0].aval.dtype, dtype):
            return self._map(name, dtype, *args)
        if name in ("integer_pow", "square"):
            return self._power(dtype, args[0], params.get("y", 2))
        if name == "clamp":
            return self._map("min", dtype, self._map("max", dtype, *args[:2]), args[2])
        if name == "dot_general":
            return self._dot(dtype, args[0], args[1], params["dimension_numbers"])
        if name.startswith("reduce_") and name[7:] in _FOLDS:
            return self._fold(_FOLDS[name[7:]], dtype, args[0], params["axes"])
        if name.startswith("cum") and name[3:] in _FOLDS:
            return self._accumulate(_FOLDS[name[3:]], dtype, args[0], **params)
        if name in ("argmax", "argmin"):
            rows = np.moveaxis(args[0], params["axes"][0], 0)
            return self._extreme(name[3:], dtype, rows, equation.invars[0].aval.dtype)
        if name == "fmuladd":
            return self._map("add", dtype, self._map("mul", dtype, *args[:2]), args[2])
        if name == "polynomial":
            total = args[-1]
            for coefficient in reversed(args[1:-1]):
                total = self._map(
                    "add", dtype, self._map("mul", dtype, total, args[0]), coefficient
                )
            return np.broadcast_to(total, aval.shape)
        if name == "cond":
            branches = zip(*(self.run(b, args[1:]) for b in params["branches"]), strict=True)
            pairs = zip(equation.outvars, branches, strict=True)
            return [self._select(var.aval.dtype, args[0], cases) for var, cases in pairs]
        raise Unsupported(f"the field uses {name}")

    def _select(self, dtype: np.dtype, which: np.ndarray, cases: Sequence[np.ndarray]) -> Numbers:
        result = cases[0]
        for index, case in enumerate(cases[1:], 1):
            if len(cases) > 2:
                chosen = self._test("eq", which, self.constant(index, np.int32))
            result = self._map(
                "select_n", dtype, which if len(cases) == 2 else chosen, result, case
            )
        return result

    def _test(self, op: str, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return self._map(op, np.dtype(bool), a, b)

    def _converted(self, dtype: np.dtype, a: np.ndarray, given: np.dtype) -> np.ndarray:
        """C leaves open what becomes of a float outside an integer type. JAX takes the nearest
        end of that type, and 0 for NaN."""
        if given.kind == "b" and dtype.kind == "f":  # AVX2 cannot convert a vector of wide flags.
            return self._select(dtype, a, [self.constant(0, dtype), self.constant(1, dtype)])
        convert = _WIDE.get((given.name, dtype.name), "convert_element_type")
        if given.kind != "f" or dtype.kind not in "iu":
            return self._map(convert, dtype, a)
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        least, past = self.constant(low, given), self.constant(float(high + 1), given)
        above = self._test("ge", a, past)
        inside = self._select(given, self._test("lt", a, past), [self.constant(0, given), a])
        inside = self._select(given, self._test("lt", a, least), [inside, least])
        whole = self._map(convert, dtype, inside)
        return self._select(dtype, above, [whole, self.constant(high, dtype)])

    def _extreme(self, op: str, dtype: np.dtype, rows: np.ndarray, kind: np.dtype) -> np.ndarray:
        """The place of the first NaN along the first axis, or else of the first extreme."""
        best, place = rows[0], self.constant(np.zeros(rows.shape[1:]), dtype)
        for index, row in enumerate(rows[1:], 1):
            beaten = self._test("le" if op == "max" else "ge", row, best)
            stays = self._test("or", beaten, self._test("ne", best, best))
            place = self._select(dtype, stays, [self.constant(index, dtype), place])
            best = self._select(kind, stays, [row, best])
        return place

    def _power(self, dtype: np.dtype, base: np.ndarray, power: int) -> np.ndarray:
        if power < 0:
            return self._map(
                "div", dtype, self.constant(1, dtype), self._power(dtype, base, -power)
            )
        if power < 2:
            return base if power else self.constant(np.ones(base.shape), dtype)
        half = self._power(dtype, base, power // 2)
        square = self._map("mul", dtype, half, half)
        return self._map("mul", dtype, square, base) if power % 2 else square

    def _dot(
        self, dtype: np.dtype, a: np.ndarray, b: np.ndarray, dimensions: jax.lax.DotDimensionNumbers
    ) -> np.ndarray:
        (sum_a, sum_b), (batch_a, batch_b) = dimensions
        lead = len(sum_a) + len(batch_a)
        a = np.moveaxis(a, (*sum_a, *batch_a), range(lead))
        b = np.moveaxis(b, (*sum_b, *batch_b), range(lead))
        a, b = a[(..., *[None] * (b.ndim - lead))], np.expand_dims(b, tuple(range(lead, a.ndim)))
        a, b = (self._map("convert_element_type", dtype, factor) for factor in (a, b))
        plus, times = ("or", "and") if dtype.kind == "b" else ("add", "mul")
        return self._fold(plus, dtype, self._map(times, dtype, a, b), range(len(sum_a)))

    def _accumulate(
        self, op: str, dtype: np.dtype, a: np.ndarray, axis: int, reverse: bool
    ) -> Numbers:
        order = -1 if reverse else 1
        rows = itertools.accumulate(
            np.moveaxis(a, axis, 0)[::order], functools.partial(self._map, op, dtype)
        )
        return np.stack(list(rows)[::order], axis)

    def _indexed(
        self, equation: JaxprEqn, args: list[np.ndarray], values: list[np.ndarray | None]
    ) -> np.ndarray:
        name, dtype = equation.primitive.name, equation.outvars[0].aval.dtype
        indices = values[INDEXED[name]]
        if any(index is None for index in indices):
            raise Unsupported("the field indexes an array by a value that varies")
        if (at := places(equation, indices)) is None:
            raise Unsupported("the field has a batch of indices")
        shape, updates = args[0].shape, args[1 if name.startswith("dynamic") else -1]
        if name in ("gather", "dynamic_slice"):
            fill = equation.params.get("fill_value")
            fill = self.constant(
                (np.nan if dtype.kind == "f" else 0) if fill is None else fill, dtype
            )
            return np.append(args[0], fill)[at]
        if "add" not in name:
            result = np.append(args[0], np.int32(0))
            result[at] = updates
            return result[:-1].reshape(shape)
        targets = at.ravel() + 1
        order = np.argsort(targets, kind="stable")[np.count_nonzero(targets == 0) :]
        turns = np.arange(len(order)) - np.searchsorted(targets[order], targets[order])
        terms = np.full((turns.max(initial=-1) + 2, args[0].size), self.constant(0, dtype))
        terms[0], terms[turns + 1, targets[order] - 1] = args[0].ravel(), updates.ravel()[order]
        return self._fold("add", dtype, terms, [0]).reshape(shape)


def _known_as(closed: Trace, name: str | None) -> str:
    """The name of one of our own compiled functions, or an empty one.

    A user's helper may have the same name. So has a routine's derivative, or a batch of its calls,
    which takes other arguments than the one matrix and gives other results.
    """
    jaxpr = opened(closed)[0]
    if not str(jaxpr.debug_info.func_filename).startswith(str(Path(__file__).parents[1])):
        return ""
    given, made = ([v.aval.shape for v in side] for side in (jaxpr.invars, jaxpr.outvars))
    if name in ("inverted", "orthonormal_rows"):
        plain = len(given) == 1 and len(given[0]) == 2
        return name if plain and made == given + [given[0][:1]] * (name != "inverted") else ""
    return name or ""


def _is_spelled(name: str, given: np.dtype, result: np.dtype) -> bool:
    """Whether the spelling of an operation holds for these types."""
    if name == "bitcast_convert_type":
        return given.itemsize == result.itemsize
    return name != "shift_right_logical" or result.kind == "u"


def _is_numeric(var: Atom) -> bool:
    return any(var.aval.dtype == dtype for dtype in TYPES)
