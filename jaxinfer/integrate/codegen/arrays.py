"""A jaxpr as operations on whole arrays, whose count does not grow with the size of the state."""

import bisect
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import jax
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import ArrayLike

from jaxinfer.dynamics.arrays import Shape
from jaxinfer.dynamics.operations import Trace
from jaxinfer.integrate.codegen.interpreter import TYPES, Interpreter, Numbers, Unsupported

_MOST_ENTRIES = 1 << 26  # Of all arrays together.
_MOST_OPERATIONS = 200_000
_SMALL_PRODUCT = 256  # Multiplications, below which a product of matrices is a plain sum.
GIVEN = "load", "constant"
# Compiled functions of these names, and the product, are left to routines.h.
ROUTINES = "orthonormal_rows", "inverted", "product"

Detail: TypeAlias = np.ndarray | Hashable  # As `Operation.op` describes.


@dataclass(eq=False)
class Operation:
    """Makes an array of this `shape`, whose entries are numbered from `start` in row order.

    Attributes:
        op: A key of `OPERATIONS`, or one of `GIVEN` or `ROUTINES`. A "fold" combines the entries
            along its operand's `axes` by the operation `detail`, and a "store" writes its operand
            over the entries `detail` of a load. The `detail` of a constant is its values.
        args: The numbers of its operands' entries.
        region: The call of one of our own compiled functions in which it was made, or 0.
    """

    op: str
    dtype: np.dtype
    shape: tuple[int, ...]
    args: tuple[np.ndarray, ...]
    start: int
    region: int
    detail: Detail = None
    axes: tuple[int, ...] = ()
    sources: list[list["Operation"]] = field(default_factory=list)  # What makes each operand.

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def values(self) -> np.ndarray:
        """Those of a constant."""
        return np.asarray(self.detail)

    @property
    def numbers(self) -> np.ndarray:
        return np.arange(self.start, self.start + self.size, dtype=np.int32).reshape(self.shape)

    @property
    def elementwise(self) -> bool:
        return self.op not in (*GIVEN, *ROUTINES, "fold", "store")


class Arrays(Interpreter):
    """Operations on arrays, each kept once. They may use these `routines`."""

    def __init__(self, routines: Sequence[str]) -> None:
        self.operations: list[Operation] = []
        self.entries, self._routines, self._region, self._regions = 0, routines, 0, 0
        self._starts: list[int] = []
        self._known: dict[Hashable, tuple[Operation, Numbers]] = {}

    def _add(
        self,
        op: str,
        dtype: np.dtype,
        shape: Shape,
        args: Sequence[Numbers],
        detail: Detail = None,
        axes: tuple[int, ...] = (),
    ) -> np.ndarray:
        content = detail.tobytes() if isinstance(detail, np.ndarray) else detail
        operands = tuple((a.shape, _distinct(a).tobytes(), a.strides) for a in args)
        key = op, dtype, shape, content, axes, operands
        if key not in self._known:
            if dtype not in TYPES:
                raise Unsupported(f"the field computes with {dtype}")
            new = Operation(op, dtype, shape, tuple(args), self.entries, self._region, detail, axes)
            new.sources = [self.makers(a) for a in args]
            self.operations.append(new)
            self._starts.append(new.start)
            self.entries += max(new.size, 1)
            if self.entries > _MOST_ENTRIES or len(self.operations) > _MOST_OPERATIONS:
                raise Unsupported("a step takes too many operations")
            self._known[key] = new, new.numbers
        operation, numbers = self._known[key]
        # What stages share, such as a product of parameters, would set the first one's loops apart.
        if self._region not in (0, operation.region):
            operation.region = 0
        return numbers

    def _maker(self, number: int) -> Operation:
        return self.operations[bisect.bisect_right(self._starts, int(number)) - 1]

    def makers(self, numbers: Numbers) -> list[Operation]:
        """The operations that make these entries."""
        if (numbers := _distinct(numbers)).size <= 1:
            return [self._maker(number) for number in numbers.flat]
        if (first := self._maker(numbers.min())).start + first.size > numbers.max():
            return [first]
        found, left = [], np.unique(numbers)
        while len(left):
            found.append(self._maker(left[0]))
            left = left[np.searchsorted(left, found[-1].start + found[-1].size) :]
        return found

    def load(self, place: Hashable, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        return self._add("load", dtype, shape, (), place)

    def store(self, target: np.ndarray, numbers: Numbers) -> None:
        target, numbers = target.squeeze(), numbers.squeeze()
        self._add("store", self._maker(target.flat[0]).dtype, target.shape, [numbers], target)

    def copy(self, numbers: Numbers) -> np.ndarray:
        dtype, flat = self._maker(numbers.flat[0]).dtype, numbers.squeeze()
        return self._add("convert_element_type", dtype, flat.shape, [flat]).reshape(numbers.shape)

    def constant(self, value: ArrayLike, dtype: DTypeLike | None = None) -> Numbers:
        array = np.asarray(value, dtype)
        kept = array.flat[0][...] if array.size and (array == array.flat[0]).all() else array
        return np.broadcast_to(
            self._add("constant", array.dtype, kept.shape, (), kept), array.shape
        )

    def _values(self, numbers: Numbers, dtype: np.dtype) -> np.ndarray | None:
        if numbers.size and self._maker(numbers.flat[0]).op != "constant":
            return None
        values = np.empty(numbers.shape, dtype)
        for maker in self.makers(numbers):
            if maker.op != "constant":
                return None
            own = (maker.start <= numbers) & (numbers < maker.start + maker.size)
            values[own] = maker.values.ravel()[numbers[own] - maker.start]
        return values

    def _is(self, numbers: Numbers, value: int) -> bool:
        values = self._values(_distinct(numbers), np.dtype(float))
        return values is not None and bool((values == value).all())

    def _map(self, op: str, dtype: np.dtype, *arrays: Numbers) -> Numbers:
        args = np.broadcast_arrays(*arrays)
        shape, a, b = args[0].shape, args[0], args[-1]
        if not a.size:
            return a
        if op in ("add", "sub") and self._is(b, 0) or op in ("mul", "div") and self._is(b, 1):
            return a
        if op in ("mul", "div", "neg") and self._is(a, 0):
            return a
        if op == "add" and self._is(a, 0) or op == "mul" and (self._is(a, 1) or self._is(b, 0)):
            return b
        if op == "select_n" and (mask := self._values(a, np.dtype(bool))) is not None:
            return np.where(mask, b, args[1])
        if op == "convert_element_type" and self._maker(a.flat[0]).dtype == dtype:
            return a
        # Along an axis on which no operand varies, the operation is done once.
        varies = [n > 1 and any(arg.strides[i] for arg in args) for i, n in enumerate(shape)]
        args = [arg[(*(slice(None) if v else 0 for v in varies), ...)] for arg in args]
        numbers = self._add(op, dtype, args[0].shape, args)
        return np.broadcast_to(numbers[(*(slice(None) if v else None for v in varies), ...)], shape)

    def _fold(self, op: str, dtype: np.dtype, array: Numbers, axes: Sequence[int]) -> Numbers:
        rest = tuple(n for axis, n in enumerate(array.shape) if axis not in axes)
        if array.size <= 2 * math.prod(rest) or dtype.kind in "iu":
            return super()._fold(op, dtype, array, axes)
        if op == "add" and not rest and (zero := array == self.constant(0, dtype)).mean() > 0.5:
            return self._fold(op, dtype, self._alone_of(array[~zero], {}), [0])  # As in a trace.
        folded = tuple(np.flatnonzero([i in axes for i, n in enumerate(array.shape) if n > 1]))
        shape = tuple(n for n in rest if n > 1)
        return self._add("fold", dtype, shape, [array.squeeze()], op, folded).reshape(rest)

    def _alone_of(self, numbers: Numbers, seen: dict[bytes, np.ndarray]) -> np.ndarray:
        """These few entries of a large array, made without its others."""
        if (key := numbers.tobytes()) not in seen:
            makers, seen[key] = self.makers(numbers), numbers
            if len(makers) == 1 and (maker := makers[0]).size > 2 * numbers.size:
                at = np.unravel_index(numbers - maker.start, maker.shape)
                if maker.elementwise:
                    args = [self._alone_of(arg[at], seen) for arg in maker.args]
                    seen[key] = self._map(maker.op, maker.dtype, *args)
                elif maker.op == "product":
                    terms = self._map(
                        "mul", maker.dtype, maker.args[0][at[0]], maker.args[1].T[at[1]]
                    )
                    seen[key] = self._fold("add", maker.dtype, terms, [1])
        return seen[key]

    def _dot(
        self, dtype: np.dtype, a: np.ndarray, b: np.ndarray, dimensions: jax.lax.DotDimensionNumbers
    ) -> np.ndarray:
        (sum_a, sum_b), (batch, _) = dimensions
        depth = math.prod(a.shape[axis] for axis in sum_a)
        small = depth < 2 or a.size * b.size < _SMALL_PRODUCT * depth
        if batch or small or dtype.kind != "f" or "product" not in self._routines:
            return super()._dot(dtype, a, b, dimensions)
        left, right = (
            np.moveaxis(self._map("convert_element_type", dtype, factor), axes, range(len(axes)))
            for factor, axes in ((a, sum_a), (b, sum_b))
        )
        shape = left.shape[len(sum_a) :] + right.shape[len(sum_b) :]
        left, right = left.reshape(depth, -1), right.reshape(depth, -1)
        # A vector's products with the rows of a matrix read that matrix in order.
        vector, matrix = sorted((left, right), key=np.size)
        if self._routines == ROUTINES and vector.size == depth and matrix[1, 0] == matrix[0, 0] + 1:
            return super()._dot(dtype, a, b, dimensions)
        sides = left.shape[1], right.shape[1]
        return self._add("product", dtype, sides, [left.T, right]).reshape(shape)

    def _call(self, jaxpr: Trace, name: str, args: list[Numbers]) -> list[Numbers]:
        # A few long rows are better left as they lie.
        few = name == "orthonormal_rows" and len(args[0]) < 8
        if name in self._routines and name != "product" and not few:
            rows, columns = args[0].shape
            dtype, both = self._maker(args[0].flat[0]).dtype, name == "orthonormal_rows"
            numbers = self._add(name, dtype, (rows, columns + both), args)
            return [numbers[:, :columns], *[numbers[:, -1]] * both]
        if self._region or name != "stage":
            return self.run(jaxpr, args)
        # The stages of a step share their loops if none is fused with what lies between them.
        self._region = self._regions = self._regions + 1
        outputs = [self._gathered(output) for output in self.run(jaxpr, args)]
        self._region = 0
        return outputs

    def _gathered(self, numbers: Numbers) -> np.ndarray:
        return self.copy(numbers) if len(self.makers(numbers)) > 1 else numbers


def _distinct(numbers: Numbers) -> np.ndarray:
    """Without the repeats along axes on which it was broadcast."""
    strides: Sequence[int] = numbers.strides
    return numbers if all(strides) else numbers[tuple(slice(None if s else 1) for s in strides)]
