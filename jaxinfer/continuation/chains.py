"""Linear algebra of a closed chain of links, each of which carries a change to the next.

Neighbouring links are multiplied out for as long as the products stay well within the precision.
So a mild orbit leaves one small matrix, and a violently unstable one a few more.
"""

import numpy as np
from scipy.linalg import eig, lapack

_LARGEST_SOLVED, _LARGEST_MULTIPLIED = 1e8, 1e5
_SWEEPS = 4
_WIDE = 1e-3  # Eigenvalues that differ by a smaller factor share their rounding.


def _merged(links: np.ndarray, size: int, largest: float) -> np.ndarray:
    """The products from the start of each group to the end of each link (groups × links × ...)."""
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


def row_sizes(matrix: np.ndarray) -> np.ndarray:
    """A column to divide by, so that the equation of a fast variable does not drown the others."""
    sizes = abs(matrix).max(-1, keepdims=True)
    return np.where(sizes > 0, sizes, 1)


def least_squares(matrix: np.ndarray, right: np.ndarray) -> np.ndarray:
    sizes = row_sizes(matrix)
    return np.linalg.lstsq(matrix / sizes, right / sizes[:, 0])[0]


def solve_dense(matrix: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, float, float]:
    """The solution, which is NaN if there is none, and the determinant's sign and logarithm."""
    sizes = row_sizes(matrix)
    factors, pivots, solution, singular = lapack.dgesv(matrix / sizes, right / sizes)
    diagonal = factors.diagonal() * sizes[:, 0]
    flips = np.count_nonzero(pivots != np.arange(len(pivots))) + np.count_nonzero(diagonal < 0)
    return solution * np.nan if singular else solution, (-1) ** flips, np.log(abs(diagonal)).sum()


def solve_chain(links: np.ndarray, rows: np.ndarray, free: int) -> tuple[np.ndarray, float, float]:
    """Solve x[i + 1] = links[i] @ z[i] round the chain, with Σ rows[:, i] @ z[i] = 0.

    Here z[i] is x[i], then some unknowns that all links share, one for each of the `rows`, and
    then a 1. Further columns have a 0 there, and a 1 on the right of one of the last `free` rows.

    Returns:
        z (links × entries × columns), and the sign and logarithm of the determinant.
    """
    count, size, order = links.shape
    square = np.empty((count, order, order))
    square[:, :size], square[:, size:] = links, np.eye(order)[size:]
    products = _merged(square, size, _LARGEST_SOLVED)
    groups, length = products.shape[:2]
    before = np.empty_like(products)
    before[:, 0], before[:, 1:] = np.eye(order), products[:, :-1]
    before = before.reshape(-1, order, order)[:count]
    sums = np.add.reduceat(rows.swapaxes(0, 1) @ before, np.arange(0, count, length))

    inner, ends = groups * size, products[:, -1, :size]
    matrix = np.zeros((inner + len(rows), inner + len(rows) + 1 + free))
    for group in range(groups):
        at, to = group * size, (group + 1) % groups * size
        matrix[to : to + size, at : at + size] = -ends[group, :, :size]
        matrix[to : to + size, inner:-free] = -ends[group, :, size:]
        matrix[inner:, at : at + size] = sums[group, :, :size]
    matrix[inner:, inner:-free] = sums[:, :, size:].sum(0)
    matrix[:inner, :inner] += np.eye(inner)
    matrix[-free:, -free:] = -np.eye(free)
    solution, sign, log = solve_dense(matrix[:, : len(matrix)], -matrix[:, len(matrix) :])

    starts = np.zeros((groups, order, 1 + free))
    starts[:, :size] = solution[:inner].reshape(groups, size, -1)
    starts[:, size:-1], starts[:, -1, 0] = solution[inner:], 1
    return before @ np.repeat(starts, length, axis=0)[:count], sign, log


def eigenvalues(matrix: np.ndarray) -> np.ndarray:
    """They are NaN if the matrix is not finite."""
    if not np.isfinite(matrix).all():
        return np.full(len(matrix), np.nan, complex)
    real, imaginary, *_ = lapack.dgeev(matrix, compute_vl=0, compute_vr=0)
    return real + 1j * imaginary


def modes(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues, and for each the size of the terms that make it, whose rounding it has.

    A slow mode is so judged by the entries that it involves, however fast the others are.
    """
    values = eigenvalues(matrix)
    largest = abs(values).max()
    if not abs(values).min() < _WIDE * largest:
        return values, np.full(len(values), largest)
    values, left, right = eig(matrix, left=True)
    left = left.conj()
    overlap = (left * right).sum(0)
    # The two vectors of a repeated value may be orthogonal. It then has half of the digits.
    apart = abs(overlap) > (least := 1e-8 * abs(left * right).sum(0))
    sizes = (abs(left) * (abs(matrix) @ abs(right))).sum(0) / np.maximum(abs(overlap), least)
    slips = (left * (matrix @ right - right * values)).sum(0) / overlap
    values = np.where(apart & (sizes < _WIDE * largest), values + slips, values)
    return values, np.fmin(np.where(sizes == sizes, sizes, abs(values)), largest)


def multipliers(links: np.ndarray) -> np.ndarray:
    """The eigenvalues of the links' product. Those near 1 stay exact beside huge ones.

    Orthogonal iteration round the chain splits the product into blocks of like moduli.
    """
    size = links.shape[-1]
    factors = _merged(links, size, _LARGEST_MULTIPLIED)[:, -1]
    if len(factors) == 1:
        return eigenvalues(factors[0])
    last = np.linalg.qr(np.cos(np.outer(*[np.arange(1.0, size + 1)] * 2)))[0]
    for _ in range(_SWEEPS):
        first, triangles = last, []
        for factor in factors:
            packed, scales, *_ = lapack.dgeqrf(factor @ last)
            triangles.append(packed)
            last = lapack.dorgqr(packed, scales)[0]
    overlap, uppers, found = first.T @ last, np.triu(triangles), []
    cuts = [0, *(i for i in range(1, size) if abs(overlap[i:, :i]).max() < 1e-11), size]
    for block in map(slice, cuts, cuts[1:]):
        product, log = np.eye(block.stop - block.start), 0.0
        for upper in uppers[:, block, block]:
            product = upper @ product
            largest = abs(product).max() or 1.0
            product, log = product / largest, log + np.log(largest)
        found.append(eigenvalues(overlap[block, block] @ product) * np.exp(min(log, 300)))
    return np.concatenate(found)
