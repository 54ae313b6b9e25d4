"""Which coefficients are real: the subset with the least χ², at a price for each one kept."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.linalg import solve_triangular
from scipy.special import expit, ndtri, softmax

from jaxinfer.numerics.gaussian import LinearGaussian

# Coefficients are flattened. The subset's are inside, and the other free ones outside.
Values = Float[np.ndarray, "coefficients"]
Subset = Bool[np.ndarray, "coefficients"]
Root = Float[np.ndarray, "coefficients _"]  # R, for the covariance R Rᵀ
Design = Float[np.ndarray, "rows coefficients"]
Target = Float[np.ndarray, "rows"]


class Moves(NamedTuple):
    """The falls in χ² from one change of a subset, and what each would do to the coefficients."""

    misfit: float
    drop: Float[np.ndarray, "inside"]
    add: Float[np.ndarray, "outside"]
    swap: Float[np.ndarray, "inside outside"]
    shifts: Float[np.ndarray, "inside outside"]  # as one outside takes up a standard error


def choose(
    gaussian: LinearGaussian, rate: float, constants: Bool[np.ndarray, "terms equations"]
) -> Subset:
    """The coefficients to keep free, so that any false one is among them with chance `rate`.

    `constants` cost nothing until the rest is chosen, since whether they are
    needed depends on where each variable has its zero.
    """
    free = gaussian.free.copy()
    if not free.any():
        return free
    (mean, root), (matrix, vector, _) = gaussian.solve(), _design(gaussian)
    price, kept = _price(rate, free), np.zeros(free.size, bool)
    prices, equations = np.where(constants.ravel(), 0, price), constants.shape[1]
    for own in np.arange(free.size).reshape(-1, equations).T:  # each equation alone is a good start
        if (own := own[free[own]]).size:
            r = np.linalg.qr(root[own].T, mode="r").T
            alone = solve_triangular(r, np.eye(own.size), lower=True)
            starts = _pruned(mean[own], r, prices[own]), prices[own] == 0
            searches = [_descend(alone, alone @ mean[own], start, prices[own]) for start in starts]
            kept[own] = min(searches, key=lambda search: search[0])[1]
    # Then all equations together, and at last the constants pay their price too.
    kept = _descend(matrix, vector, kept[free], prices[free])[1]
    free[free] = _descend(matrix, vector, kept, np.full(kept.size, price), grow=False)[1]
    return free


def doubts(gaussian: LinearGaussian, kept: Subset, rate: float) -> tuple[Values, Values]:
    """Each coefficient's probability of being real, and its bias after selecting.

    A dropped term may be real but too faint to keep, and then biases the kept ones. So each of
    those takes the largest root mean square shift that any one further term would give it. Such
    shifts cancel against that term, so they bound single coefficients and are no law for draws.
    """
    free, inside = gaussian.free, gaussian.free & kept
    chance, bias = np.zeros((2, free.size))
    matrix, vector, scale = _design(gaussian)
    moves, price = _moves(matrix, vector, kept[free]), _price(rate, free)
    # Each kept term stays, goes, or gives way to another, with the weight exp(−cost / 2).
    fates = softmax(np.c_[0 * moves.drop, moves.drop + price, moves.swap] / 2, axis=1)
    absent = expit((price - moves.add) / 2) * np.prod(1 - fates[:, 2:], axis=0)
    chance[inside], chance[free & ~kept] = fates[:, 0], 1 - absent
    shifts = moves.shifts * np.sqrt(1 + moves.add) / scale[kept[free], None]
    bias[inside] = np.abs(shifts).max(axis=1, initial=0)
    return chance + (gaussian.fixed != 0), bias


def _price(rate: float, free: Subset) -> float:
    """The χ² that any of the free coefficients exceeds by chance at this rate."""
    return float(ndtri(rate / 2 / max(np.count_nonzero(free), 1)) ** 2)


def _design(gaussian: LinearGaussian) -> tuple[Design, Target, Values]:
    """The equations for the free coefficients, in columns of unit length; and those lengths."""
    matrix = gaussian.matrix[:, gaussian.free]
    scale = np.linalg.norm(matrix, axis=0)
    return matrix / scale, gaussian.vector - gaussian.matrix @ gaussian.fixed, scale


def _pruned(mean: Values, root: Root, prices: Values) -> Subset:
    """What is left once the weakest coefficient has been set to zero, time after time."""
    kept = np.arange(len(mean))
    while kept.size:
        errors = np.linalg.norm(root, axis=1)
        z = mean / errors
        worth = z**2 - prices[kept]
        if worth[i := np.argmin(worth)] >= 0:
            break
        axis, rest = root[i] / errors[i], np.arange(kept.size) != i
        shift = root[rest] @ axis
        mean, root, kept = mean[rest] - shift * z[i], root[rest] - np.outer(shift, axis), kept[rest]
    return np.isin(np.arange(len(prices)), kept)


def _moves(matrix: Design, vector: Target, kept: Subset) -> Moves:
    q, r = np.linalg.qr(matrix[:, kept])
    outside, inverse = matrix[:, ~kept], solve_triangular(r, np.eye(len(r)))
    shared = q.T @ outside
    rest, others = vector - q @ (q.T @ vector), outside - q @ shared
    size = np.einsum("ij,ij->j", others, others)
    size = size + 1e-28 * (size + np.sum(shared**2, axis=0))
    # Row i of `own` is the direction that only the i-th term inside provides.
    own, pull = inverse / np.linalg.norm(inverse, axis=1, keepdims=True), rest @ others
    z, overlap = own @ (q.T @ vector), own @ shared
    swap = (pull + z[:, None] * overlap) ** 2 / (size + overlap**2) - z[:, None] ** 2
    return Moves(rest @ rest, -(z**2), pull**2 / size, swap, inverse @ shared / np.sqrt(size))


def _descend(
    matrix: Design, vector: Target, kept: Subset, prices: Values, grow: bool = True
) -> tuple[float, Subset]:
    """Drop, swap or add terms while that pays. Returns the cost and the subset."""
    seen = set()
    while True:
        inside, outside = np.flatnonzero(kept), np.flatnonzero(~kept)
        moves = _moves(matrix, vector, kept)
        if kept.tobytes() in seen:  # rounding has closed a loop
            break
        seen.add(kept.tobytes())
        drop, add = moves.drop + prices[inside], moves.add - prices[outside]
        swap = moves.swap + prices[inside, None] - prices[outside]
        if drop.max(initial=0) > 0:
            kept[inside[drop.argmax()]] = False
        elif grow and swap.max(initial=0) > 1e-3:
            i, j = np.unravel_index(np.argmax(swap), swap.shape)
            kept[inside[i]], kept[outside[j]] = False, True
        elif grow and add.max(initial=0) > 0:
            kept[outside[add.argmax()]] = True
        else:
            break
    return moves.misfit + prices[kept].sum(), kept


def log_bayes_factor(
    posterior: LinearGaussian, prior: LinearGaussian, dropped: Subset, rows: int
) -> float:
    """For the `dropped` coefficients being zero: their posterior density there over their prior's.

    Without a proper prior, this takes one as wide as a single row's information (Schwarz's rule).
    """
    distance, volume = posterior.at_zero(dropped)
    if not prior.matrix.any(axis=0)[prior.free].all():
        return float(np.count_nonzero(dropped) * np.log(rows) - distance) / 2
    prior_distance, prior_volume = prior.at_zero(dropped)
    return (prior_distance - distance) / 2 + prior_volume - volume
