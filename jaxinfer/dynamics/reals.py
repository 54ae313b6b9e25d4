"""A trace with complex numbers, evaluated as pairs of real arrays, which a kernel can hold."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr, JaxprEqn
from jaxtyping import Array

from jaxinfer.dynamics.operations import Atom, Trace, bind, evaluate, operations

_LONGEST_TRANSFORM = 128  # Up to here, a Fourier transform is quicker as a product of matrices.
_LINEAR = (  # noqa: SIM905
    "add add_any sub neg reduce_sum cumsum select_n slice dynamic_slice squeeze reshape rev pad "
    "transpose concatenate stack split unstack broadcast_in_dim gather copy tile"
).split()


class Pair(NamedTuple):
    real: Array
    imag: Array

    @property
    def whole(self) -> Array:
        return jax.lax.complex(self.real, self.imag)


Value: TypeAlias = Pair | Array


def has_complex(jaxpr: Jaxpr) -> bool:
    return any(_is_complex(v) for e in operations(jaxpr) for v in (*e.invars, *e.outvars))


def in_pairs(jaxpr: Trace, arguments: Sequence[Value]) -> list[Value]:
    """The real outputs of a trace. An operation that is not known here stays complex."""
    return evaluate(jaxpr, arguments, _apply)


def _is_complex(variable: Atom) -> bool:
    return getattr(getattr(variable.aval, "dtype", None), "kind", "") == "c"


def _pair(value: Value, variable: Atom) -> Value:
    if isinstance(value, Pair) or not _is_complex(variable):
        return value
    value = value if isinstance(value, jax.Array) else np.asarray(value, variable.aval.dtype)
    return Pair(value.real, value.imag)


def _product(a: Pair, b: Pair, times: Callable[[Array, Array], Array] = jax.lax.mul) -> Pair:
    real = times(a.real, b.real) - times(a.imag, b.imag)
    return Pair(real, times(a.real, b.imag) + times(a.imag, b.real))


def _inverse(a: Pair) -> Pair:
    square = a.real**2 + a.imag**2
    return Pair(a.real / square, -a.imag / square)


def _power(a: Pair, y: int) -> Pair:
    if y < 2:
        return a if y == 1 else _inverse(_power(a, -y)) if y else Pair(a.real**0, 0 * a.imag)
    half = _power(a, y // 2)
    return _product(_product(half, half), a) if y % 2 else _product(half, half)


def _converted(a: Value, new_dtype: np.dtype, **_: object) -> Value:
    real = np.empty(0, new_dtype).real.dtype
    a = a if isinstance(a, Pair) else Pair(a, jnp.zeros_like(a))
    a = Pair(*(jnp.asarray(part).astype(real) for part in a))
    return a if new_dtype.kind == "c" else a.real


def _transform(a: Value, fft_type: jax.lax.FftType, fft_lengths: tuple[int, ...]) -> Value:
    """NumPy's transform of each unit vector is a row of the matrix."""
    function, parts = getattr(np.fft, fft_type.name.lower()), a if isinstance(a, Pair) else [a]
    units, dtype = np.eye(parts[0].shape[-1]), parts[0].dtype
    rows = [function(unit * units, fft_lengths[0]) for unit in (1, 1j)[: len(parts)]]

    def applied(take: Callable[..., np.ndarray]) -> Array:
        return sum(part @ take(r).astype(dtype) for part, r in zip(parts, rows, strict=True))

    return (
        Pair(applied(np.real), applied(np.imag)) if rows[0].dtype.kind == "c" else applied(np.real)
    )


_RULES: dict[str, Callable[..., Value]] = {
    "complex": lambda a, b: Pair(*jnp.broadcast_arrays(a, b)),
    "real": lambda a: a.real,
    "imag": lambda a: a.imag,
    "conj": lambda a, **_: Pair(a.real, -a.imag),
    "abs": lambda a: jnp.hypot(*a),
    "mul": lambda a, b, **_: _product(a, b),
    "div": lambda a, b: _product(a, _inverse(b)),
    "square": lambda a: _product(a, a),
    "integer_pow": _power,
    "exp": lambda a, **_: Pair(*(jnp.exp(a.real) * turn(a.imag) for turn in (jnp.cos, jnp.sin))),
    "convert_element_type": _converted,
    "dot_general": lambda a, b, dimension_numbers, **_: _product(
        a, b, lambda a, b: jax.lax.dot_general(a, b, dimension_numbers)
    ),
    "fft": _transform,
}


def _apply(equation: JaxprEqn, inputs: list[Value]) -> list[Value]:
    name, params = equation.primitive.name, equation.params
    if name == "jit" and has_complex(params["jaxpr"].jaxpr):
        return in_pairs(params["jaxpr"], inputs)
    if name == "jit" or not any(map(_is_complex, (*equation.invars, *equation.outvars))):
        return bind(equation, [a.whole if isinstance(a, Pair) else a for a in inputs])
    inputs = list(map(_pair, inputs, equation.invars))
    if name in _LINEAR:
        parts = ([a[i] if isinstance(a, Pair) else a for a in inputs] for i in (0, 1))
        return list(map(Pair, *(bind(equation, part) for part in parts)))
    lengths = params.get("fft_lengths", [0])
    mixed = name == "dot_general" and not all(isinstance(a, Pair) for a in inputs)
    if name in _RULES and len(lengths) == 1 and lengths[0] <= _LONGEST_TRANSFORM:
        inputs = [_converted(a, equation.outvars[0].aval.dtype) if mixed else a for a in inputs]
        return [_RULES[name](*inputs, **params)]
    return bind(equation, [a.whole if isinstance(a, Pair) else a for a in inputs])
