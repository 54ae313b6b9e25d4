"""Random expressions in floats, integers and booleans, for numbers that tie, overflow or are NaN.

Rounding must not decide a tie. So the numbers are short binary fractions, and a result that may be
rounded or huge is never an operand. Nor is one with constant entries, since a kernel takes the
zeros of a constant array times NaN to be zero.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy import special

NUMBERS = [0.0, 0.0, 1, 1, -1, 2, -2, 3, 0.5, -0.5, 1.5, 2.5, -2.5]
SPECIAL = [np.nan, np.inf, -np.inf]
DEPTH = 3


def square(a):
    return jnp.stack([jnp.roll(a, shift) for shift in range(len(a))])


def spread(value, like):
    return jnp.broadcast_to(value, like.shape)


def places(a):
    """Constant indices, of which some repeat, count from the end or lie past it."""
    return np.random.default_rng(len(a)).integers(-len(a), len(a) + 3, len(a))


def plain(a):
    """XLA itself does not keep the sign of a zero."""
    return jnp.where(a == 0, 0, a)


def cast(power, kind):
    return lambda a: (a * 2.0**power).astype(jax.dtypes.canonicalize_dtype(kind))


# Keyed by the kinds of the operands and of the result. "x" is one kind of any of the three, "n" one
# of "f" and "i", and "r" is a result that nothing else reads.
FUNCTIONS = {
    "xx b": [jnp.equal, jnp.not_equal, jnp.less, jnp.less_equal, jnp.greater, jnp.greater_equal],
    "xx x": [
        jnp.add,
        jnp.multiply,
        jnp.maximum,
        jnp.minimum,
        lambda a, b: square(a) @ b,
        lambda a, b: (square(a) @ square(b).T)[1],
        lambda a, b: jnp.outer(a, b).diagonal(),
        lambda a, b: a.at[1::2].set(b[::2][: len(a) // 2]),
        lambda a, b: jnp.concatenate([a[2:], b[:2]]),
    ],
    "x x": [
        jnp.flip,
        jnp.abs,
        lambda a: a.at[places(a)].get(mode="clip"),
        lambda a: spread(a.max(), a),
    ],
    "x r": [
        lambda a: jnp.take(a, places(a)),
        lambda a: jnp.pad(a[1:], (1, 0)),
        lambda a: jnp.tril(square(a)).min(0),
        lambda a: jnp.triu(square(a)).max(1),
    ],
    "x i": [
        lambda a: spread(jnp.argmax(a), a),
        lambda a: spread(jnp.argmin(a[1:]), a),
        lambda a: jnp.argmax(square(a)[:, :3], 1),
        lambda a: jnp.argmin(square(a)[:3], 0),
        lambda a: spread(jnp.count_nonzero(a), a),
    ],
    "x b": [lambda a: a.astype(bool), jnp.logical_not, lambda a: square(a)[:2].all(0)],
    "bxx x": [jnp.where, lambda c, a, b: lax.cond(c[0], lambda: a, lambda: b)],
    "ixx x": [lambda i, a, b: lax.switch(i[0], [lambda: a, lambda: b, lambda: a[::-1]])],
    "n n": [
        jnp.negative,
        jnp.sign,
        jnp.square,
        jnp.cumsum,
        lax.cummax,
        lambda a: lax.cummin(a, reverse=True),
        lambda a: jnp.tril(square(a)).sum(1, a.dtype),
        lambda a: square(a)[:2].prod(0, a.dtype),
    ],
    "nn n": [
        *(jnp.subtract, jnp.fmod, jnp.remainder, jnp.fmax, jnp.floor_divide),
        lambda a, b: a.at[places(a)].add(b),
    ],
    "nnn n": [jnp.clip, lax.clamp],
    "f f": [jnp.floor, jnp.ceil, jnp.round, jnp.trunc, lax.round, jax.nn.relu],
    "ff f": [jnp.heaviside],
    "f b": [jnp.isnan, jnp.isinf, jnp.isfinite],
    "f i": [
        cast(power, kind)
        for power in (0, 30, 62)
        for kind in (np.int32, np.uint32, np.int64, np.uint64)
    ],
    "f r": [
        *(jnp.sin, jnp.cos, jnp.tan, jnp.arcsin, jnp.arccos, jnp.arctan, jnp.sinh, jnp.cosh),
        *(jnp.tanh, jnp.arcsinh, jnp.arccosh, jnp.arctanh, jnp.exp, jnp.exp2, jnp.expm1),
        *(jnp.log, jnp.log2, jnp.log1p, jnp.sqrt, jnp.cbrt, special.erf, special.erfc),
        *(jax.nn.sigmoid, jax.nn.softplus, jax.nn.softmax, jax.nn.elu, jnp.nan_to_num),
        lambda a: lax.rsqrt(plain(a)),
        lambda a: plain(a) ** -3,
    ],
    "ff r": [
        jnp.hypot,
        jnp.logaddexp,
        lambda a, b: a / plain(b),
        lambda a, b: plain(a) ** b,
        lambda a, b: jnp.arctan2(plain(a), plain(b)),
    ],
    "i i": [jnp.invert, lambda a: a**3, lambda a: a.astype(np.uint32) >> np.uint32(3)],
    "ii i": [lax.div, jnp.bitwise_and, jnp.bitwise_or, jnp.bitwise_xor],
    "i f": [lambda a: (a % 7).astype(float)],
    "b i": [lambda a: a.astype(int), lambda a: spread(a.sum(), a)],
    "b f": [lambda a: a.astype(float)],
    "bb b": [jnp.logical_and, jnp.logical_or, jnp.logical_xor],
}


def _every_rule():
    """The kinds of its operands, the kind of its result and its function."""
    for signature, functions in FUNCTIONS.items():
        kinds = "fib" if "x" in signature else "fi" if "n" in signature else "f"
        for kind in kinds:
            given, made = signature.replace("x", kind).replace("n", kind).split()
            yield from ((given, made, function) for function in functions)


RULES = list(_every_rule())


def expressions(count, random):
    """A function of three rows of floats that gives so many rows, and what each of those is.

    A row applies a rule to the given rows, as any of the three kinds, or to rows made before it.
    """
    made = {kind: [(row, 0) for row in range(3 * i, 3 * i + 3)] for i, kind in enumerate("fib")}
    lines, told = [], []
    for place, number in enumerate(random.choice(len(RULES), count, replace=False), 9):
        given, kind, function = RULES[number]
        # Half of the operands are results, where there are any.
        pools = [made[one][3 * (len(made[one]) > 3 and random.random() < 0.5) :] for one in given]
        operands, depths = zip(*(pool[random.integers(len(pool))] for pool in pools), strict=True)
        lines.append((function, operands))
        told.append(f"value {place}: rule {number}, {function.__name__}{operands}")
        if 1 + max(depths) < DEPTH and kind != "r":
            made[kind].append((place, 1 + max(depths)))

    def evaluated(x):
        values = [*x, *x.astype(int), *(x > 0)]
        for function, operands in lines:
            values.append(function(*_alike([values[at] for at in operands])))
        # An integer's last digits would be lost in a float.
        shown = (a % 1021 if a.dtype.kind in "iu" else a for a in values[9:])
        return jnp.stack([a.astype(x.dtype) for a in shown])

    return evaluated, told


def _alike(operands):
    """Integers of several types meet in that of the first."""
    types = [a.dtype for a in operands if a.dtype.kind in "iu"]
    return [a.astype(types[0]) if a.dtype.kind in "iu" else a for a in operands]


def numbers(shape, random):
    """Each lane, along the last axis, has its own share of NaN and infinities."""
    special = random.random(shape) < random.choice([0, 0.1, 0.4], shape[-1])
    return np.where(special, random.choice(SPECIAL, shape), random.choice(NUMBERS, shape))
