"""A kernel's traces, evaluated by NumPy for one lane at a time.

It is far too slow for a run, but needs no compilation. A new kernel is tried against it.
"""

import functools
from collections.abc import Callable, Hashable, Sequence

import jax
import numpy as np
from jax.extend.core import JaxprEqn, Literal

from jaxinfer.dynamics.operations import CALLS, Atom, Trace, bind, callee, opened
from jaxinfer.integrate.codegen.functions import traced
from jaxinfer.integrate.codegen.moves import INDEXED, MOVES, places
from jaxinfer.integrate.engines import fused
from jaxinfer.integrate.engines.base import Kept, Run, Table


def _dot(
    a: np.ndarray, b: np.ndarray, dimension_numbers: jax.lax.DotDimensionNumbers, **_: object
) -> np.ndarray:
    (sum_a, sum_b), (batch_a, batch_b) = dimension_numbers
    left = list(range(a.ndim))
    shared = dict(zip((*sum_b, *batch_b), (*sum_a, *batch_a), strict=True))
    right = [shared.get(axis, a.ndim + axis) for axis in range(b.ndim)]
    free = [axis for axis in left + right if axis not in shared.values()]
    return np.einsum(a, left, b, right, [*batch_a, *free])


def _converted(a: np.ndarray, new_dtype: np.dtype, **_: object) -> np.ndarray:
    """As in JAX, a float outside an integer type goes to its nearest end, and NaN to 0."""
    if a.dtype.kind != "f" or new_dtype.kind not in "iu":
        return a.astype(new_dtype)
    ends = np.iinfo(new_dtype)
    whole = np.where(np.isnan(a), 0, np.maximum(a, ends.min)).astype(new_dtype)
    return np.where(a >= float(ends.max + 1), new_dtype.type(ends.max), whole)


_SAME = "add sin cos tan sinh cosh tanh exp expm1 log log1p sqrt floor ceil abs sign square"
_OTHERS = (
    "sub:subtract mul:multiply neg:negative add_any:add max:maximum min:minimum eq:equal "
    "ne:not_equal lt:less le:less_equal gt:greater ge:greater_equal and:bitwise_and or:bitwise_or "
    "xor:bitwise_xor not:invert is_finite:isfinite"
)
_PLAIN = {name: getattr(np, name) for name in _SAME.split()}
_PLAIN |= {pair.split(":")[0]: getattr(np, pair.split(":")[1]) for pair in _OTHERS.split()}
_REAL = {"div": np.divide, "pow": np.power, "rem": np.fmod, "rsqrt": lambda a: 1 / np.sqrt(a)}
_WITH_PARAMETERS: dict[str, Callable[..., np.ndarray]] = MOVES | {
    "convert_element_type": _converted,
    "integer_pow": lambda a, y: a**y,
    "select_n": lambda which, *cases: (
        np.where(which, *cases[::-1]) if len(cases) == 2 else np.choose(which, cases)
    ),
    "bitcast_convert_type": lambda a, new_dtype: np.asarray(a).view(new_dtype),
    "dot_general": _dot,
    "iota": lambda dtype, shape, dimension, **_: np.indices(shape, dtype)[dimension],
    "reduce_sum": lambda a, axes, **_: a.sum(tuple(axes), a.dtype),
    **{
        f"reduce_{name}": lambda a, axes, fold=fold, **_: fold(a, tuple(axes))
        for name, fold in {"max": np.max, "min": np.min, "and": np.all, "or": np.any}.items()
    },
}


def _operation(equation: JaxprEqn) -> Callable[..., np.ndarray]:
    """NumPy's counterpart of a common operation. JAX does the others, one at a time."""
    name, params = equation.primitive.name, equation.params
    if name in CALLS:
        return in_numpy(callee(equation))
    if name in _PLAIN or (name in _REAL and all(v.aval.dtype.kind == "f" for v in equation.invars)):
        function = _PLAIN.get(name) or _REAL[name]
        return (
            functools.partial(function, dtype=equation.outvars[0].aval.dtype)
            if name == "pow"
            else function
        )
    if name == "shift_right_logical" and equation.outvars[0].aval.dtype.kind == "u":
        return np.right_shift
    if name in _WITH_PARAMETERS:
        return functools.partial(_WITH_PARAMETERS[name], **params)
    if name in INDEXED:
        return functools.partial(_indexed, equation, {})
    return lambda *inputs: list(map(np.asarray, bind(equation, list(inputs))))


def _indexed(
    equation: JaxprEqn, known: dict[bytes, np.ndarray | None], *inputs: np.ndarray
) -> np.ndarray:
    name = equation.primitive.name
    if (key := b"".join(a.tobytes() for a in inputs[INDEXED[name]])) not in known:
        known[key] = places(equation, inputs[INDEXED[name]])
    if (at := known[key]) is None or (at < 0).any():
        return np.asarray(bind(equation, list(inputs))[0])
    if name in ("gather", "dynamic_slice"):
        return np.take(inputs[0], at)
    flat, updates = inputs[0].flatten(), inputs[1 if name.startswith("dynamic") else 2]
    (np.add.at if "add" in name else np.put)(flat, at, updates)
    return flat.reshape(inputs[0].shape)


def in_numpy(
    closed: Trace, consts: Sequence[np.ndarray] | None = None
) -> Callable[..., list[np.ndarray]]:
    jaxpr, held = opened(closed)
    consts = held if consts is None else consts
    places: dict[Hashable, int] = {}
    blank: list[np.ndarray] = []

    def place(variable: Atom, value: np.ndarray | None = None) -> int:
        if isinstance(variable, Literal):
            blank.append(np.asarray(variable.val, variable.aval.dtype))
            return len(blank) - 1
        if variable not in places:
            places[variable] = len(blank)
            blank.append(value)
        return places[variable]

    count = len(list(map(place, jaxpr.invars)))
    list(map(place, jaxpr.constvars, map(np.asarray, consts)))
    steps = [(_operation(e), [*map(place, e.invars)], [*map(place, e.outvars)]) for e in jaxpr.eqns]
    outputs = list(map(place, jaxpr.outvars))

    def function(*inputs: np.ndarray) -> list[np.ndarray]:
        values = [*inputs, *blank[count:]]
        for operation, reads, writes in steps:
            result = operation(*[values[i] for i in reads])
            for i, value in zip(writes, result if type(result) is list else [result], strict=True):
                values[i] = value
        return [values[i] for i in outputs]

    return function


class Reference:
    def run(self, run: Run[Kept]) -> tuple[Kept, Table]:
        """The first block of each lane, which must end."""
        layout, traces = traced(run.program)
        arrays = fused.pack(run, layout, np)
        functions = {name: in_numpy(trace.jaxpr, trace.consts) for name, trace in traces.items()}

        def call(name: str, lane: np.ndarray) -> bool:
            flat = {"lane": lane, "shared": arrays.shared, "mark": arrays.marks}
            flat["running"] = np.ones(1)
            # A table is too long to copy, and nothing writes to it.
            inputs = [
                (arrays.shared[p.rows] if p.kind == "table" else flat[p.kind][p.span]).reshape(
                    p.shape
                )
                for p in traces[name].inputs
            ]
            for place, value in zip(traces[name].outputs, functions[name](*inputs), strict=True):
                flat[place.kind][place.span] = np.ravel(value)
            return bool(flat["running"][0])

        with np.errstate(all="ignore"):
            for lane in arrays.state.T:
                running = call("begin", lane) and call("check", lane)
                while running:
                    for _ in range(run.program.group):
                        call("step", lane)
                    running = call("tally", lane)
        return fused.unpack(run, layout, arrays, np.asarray)
