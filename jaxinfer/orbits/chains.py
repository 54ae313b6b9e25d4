"""Linear algebra of a closed chain of links, each of which carries a change to the next.

Neighbouring links are multiplied out for as long as the products stay well within the precision.
So a mild orbit leaves one small matrix, and a violently unstable one a few more.
"""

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
    products[:count], products[count:] = links, np.eye(order)
    while length < count:
        pairs = products.reshape(-1, 2, length, order, order)
        later = pairs[:, 1] @ pairs[:, 0, -1:]
        if not abs(later[:, -1, :size, :size]).max() < largest:
            break
        pairs[:, 1], length = later, 2 * length
    return products.reshape(-1, length, order, order)[: -(-count // length)]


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
    square[:, :size], square[:, size:] = links, np.eye(order)[size:]
    products = merged(square, size, _LARGEST_PRODUCT)
    groups, length = products.shape[:2]
    # From z at the start of a group to z at the start of each of its links.
    before = np.empty_like(products)
    before[:, 0], before[:, 1:] = np.eye(order), products[:, :-1]
    before = before.reshape(-1, order, order)[:count]
    sums = np.add.reduceat(conditions.swapaxes(0, 1) @ before, np.arange(0, count, length))

    # What is left to solve for is x at the start of each group, and the shared unknowns.
    states, ends = groups * size, products[:, -1, :size]
    unknowns = states + len(conditions)
    matrix = np.zeros((unknowns, unknowns + 1 + free))
    for group in range(groups):
        at, to = group * size, (group + 1) % groups * size
        matrix[to : to + size, at : at + size] = -ends[group, :, :size]
        matrix[to : to + size, states:-free] = -ends[group, :, size:]
        matrix[states:, at : at + size] = sums[group, :, :size]
    matrix[states:, states:-free] = sums[:, :, size:].sum(0)
    matrix[:states, :states] += np.eye(states)
    matrix[-free:, -free:] = -np.eye(free)
    solution, determinant = newton.solve(matrix[:, :unknowns], -matrix[:, unknowns:])

    starts = np.zeros((groups, order, 1 + free))
    starts[:, :size] = solution[:states].reshape(groups, size, -1)
    starts[:, size:-1], starts[:, -1, 0] = solution[states:], 1
    return before @ np.repeat(starts, length, axis=0)[:count], determinant
