"""Random numbers that every engine can compute, and that depend only on a seed and a counter."""

import functools
from statistics import NormalDist

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt32

from jaxinfer.dynamics.arrays import Either, KeyLike, Scalar
from jaxinfer.dynamics.checks import as_key

GOLDEN = 0.6180339887498949  # Its multiples, less their whole parts, spread evenly from 0 to 1.
WORD = 2**24  # A lane's `stream` is a counter of two such digits, which float32 holds exactly.
# The constants of MurmurHash3's finaliser, and an increment that visits every 32-bit integer.
_MIXING = [(np.uint32(16), np.uint32(0x85EBCA6B)), (np.uint32(13), np.uint32(0xC2B2AE35))]
_INCREMENT = np.uint32(0x9E3779B9)

Words = UInt32[Either, "..."]
Stream = Float[Array, "2"]


def scramble(seed: Words, counter: Int[Either, "..."]) -> Words:
    """Random 32-bit integers that depend only on `seed` and `counter`, which broadcast."""
    bits = seed + _INCREMENT * counter.astype(np.uint32)
    for shift, factor in _MIXING:
        bits = (bits ^ (bits >> shift)) * factor
    return bits ^ (bits >> _MIXING[0][0])


def seeds(key: KeyLike, numbers: np.ndarray) -> UInt32[Either, "members"]:
    """A random word for each of the members with these numbers."""
    if key is None or isinstance(key, int | np.integer):  # The words of JAX's key, but sooner.
        words = np.array(divmod(int(key or 0) % 2**64, 2**32), np.uint32)
    else:
        words = jax.random.key_data(as_key(key))
        words = words if isinstance(words, jax.core.Tracer) else np.asarray(words)
    return scramble(functools.reduce(scramble, words[:, None]), numbers)


def uniform(
    seeds: UInt32[Either, "members"], rows: int, lanes: int, dtype: np.dtype
) -> Float[Either, "rows members*lanes"]:
    """Numbers in [0, 1): `rows` of them for each of the `lanes` that belong to each seed."""
    counters = np.arange(1, 1 + rows * lanes).reshape(rows, 1, lanes)
    bits = scramble(seeds[None, :, None], counters).reshape(rows, -1)
    return (bits >> np.uint32(8)).astype(dtype) / WORD


def advance(stream: Stream) -> Stream:
    """The counter's next value."""
    low, high = stream
    carry = low + 1 >= WORD
    return jnp.stack([jnp.where(carry, 0, low + 1), jnp.where(carry, high + 1, high)])


def normals(stream: Stream, count: int) -> Float[Array, "count"]:
    """Standard normal numbers that depend only on the counter (Box and Muller 1958)."""
    (low, high), pairs = stream.astype(np.int32).astype(np.uint32), -(-count // 2)
    bits = scramble(scramble(scramble(np.uint32(0), low), high), np.arange(2 * pairs))
    uniform = ((bits >> np.uint32(9)).astype(np.int32).astype(stream.dtype) + 0.5) / 2**23
    radius, angle = jnp.sqrt(-2 * jnp.log(uniform[:pairs])), 2 * np.pi * uniform[pairs:]
    return jnp.concatenate([radius * jnp.cos(angle), radius * jnp.sin(angle)])[:count]


def jump_sizes(normal: Either, share: float, factor: float) -> Either:
    """From standard normal numbers: sizes whose mean square is 1, of which a `share` are larger."""
    usual = (1 + share * (factor**2 - 1)) ** -0.5
    large = (normal < NormalDist().inv_cdf(share)).astype(normal.dtype)
    return usual * (1 + (factor - 1) * large)


def next_dither(dither: Scalar) -> Scalar:
    """The next of a sequence of numbers that spread evenly over [0, 1)."""
    dither = dither + GOLDEN
    return dither - jnp.floor(dither)


def uneven(count: int) -> np.ndarray:
    """Fixed numbers between −1 and 1 in no pattern that a system's symmetry could share."""
    return np.cos(1 + np.arange(count) ** 2)
