"""Linear algebra of a closed chain of links, each of which carries a change to the next.

Neighbouring links are multiplied out for as long as the products stay well within the precision.
So a mild orbit leaves one small matrix, and a violently unstable one a few more.
"""

import functools

import numpy as np
from jaxtyping import Float

from jaxinfer.numerics import newton

_LARGEST_PRODUCT = 1e8


def merged(
    links: Float[np.ndarray, "links order order"], size: int, largest: float
) -> Float[np.ndarray, "groups length order order"]:
    """The products from the start of each group of links to the end of each link in it.

    Groups are doubled in length until the first `size` rows and columns of a product would pass
    `largest`. The last group is filled up with identities.
    """
    count, order, length = len(links), links.shape[-1], 1
    products = np.empty((1 << (count - 1).bit_length(), order, order))
    products[:count], products[count:] = links, newton.identity(order)
    while length < count:
        pairs = products.reshape(-1, 2, length, order, order)
        later = pairs[:, 1] @ pairs[:, 0, -1:]
        if not newton.largest(later[:, -1, :size, :size]) < largest:
            break
        pairs[:, 1], length = later, 2 * length
    return products.reshape(-1, length, order, order)[: -(-count // length)]


@functools.lru_cache(maxsize=8)
def _starts(groups: int, size: int, order: int) -> Float[np.ndarray, "groups 1 order unknowns"]:
    """z at the start of each group, in terms of all those x, the shared unknowns and the 1."""
    starts = np.zeros((groups, 1, order, (groups - 1) * size + order))
    starts[:, 0, :size, : groups * size] = np.eye(groups * size).reshape(groups, size, -1)
    starts[:, 0, size:, groups * size :] = np.eye(order - size)
    return starts


def solve(
    links: Float[np.ndarray, "links variables order"],
    conditions: Float[np.ndarray, "shared links order"],
    free: int,
) -> tuple[Float[np.ndarray, "links order 1+free"], newton.Determinant]:
    """Solve x[i + 1] = links[i] @ z[i] round the chain, with Σ conditions[:, i] @ z[i] = 0.

    Here z[i] is x[i], then some unknowns that all links share, one for each condition, and then
    a 1. That gives the first column of z. Each further column has a 0 in place of that 1, and a 1
    on the right of one of the last `free` conditions.
    """
    count, size, order = links.shape
    square = np.empty((count, order, order))
    square[:, :size], square[:, size:] = links, newton.identity(order)[size:]
    products = merged(square, size, _LARGEST_PRODUCT)
    starts = _starts(len(products), size, order)
    ends, width = products @ starts, starts.shape[-1]
    z = np.concatenate([starts, ends[:, :-1]], axis=1).reshape(-1, width)[: count * order]
    gaps = starts[:, 0, :size] - ends[:, -1, :size].take(range(-1, len(ends) - 1), 0)
    matrix = np.concatenate([gaps.reshape(-1, width), conditions.reshape(-1, len(z)).dot(z)])
    solution, determinant = newton.solve(matrix[:, :-1], -matrix[:, -1], free)
    solution = np.concatenate([solution, newton.identity(1 + free)[:1]])
    return z.dot(solution).reshape(count, order, -1), determinant
