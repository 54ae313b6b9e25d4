"""The search for a radius at which a plane fits the runs, and for that plane's slopes.

The changes shrink until a plane fits them, and pairs are added until it is known well.
"""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from jaxinfer.dynamics.arrays import Either
from jaxinfer.integrate.masking import loop, namespace
from jaxinfer.lyapunov.derivatives.problem import Quantities
from jaxinfer.lyapunov.derivatives.trend import (
    PAIRS,
    SHRINK,
    Matrix,
    Number,
    Offsets,
    Probe,
    Trend,
    distances,
    orthogonal_signs,
)
from jaxinfer.numerics.intervals import student_widening

_MOST_UNKNOWNS = 1000  # A round holds the square of their number.
_SPARE_PAIRS = 16
_RADIUS = 0.1  # The first changes, as a share of what would change the field by its own size.
_MOST_SHRINKS, _FEWEST_ROUNDS = 4, 6
_AIM, TRUSTED = 0.02, 0.15  # Standard errors, as shares of a row's largest slope.
# The share of pairs that may leave the regime before the radius shrinks, and before a fit is void.
_FEW_LOST, _MANY_LOST = 0.1, 0.25
# What is added to every error, as shares of a row's size and of the slope itself.
_INTEGRATION, _SMOOTHING = 2e-4, 0.003
_LEAST_SLOPE = 0.25  # A row's slopes count as at least this share of its size.

Count = Int[Either, ""]
Kept = Bool[Either, "pairs"]


class _Plane(NamedTuple):
    """Slopes, their variance from the runs' noise, and their error from what is no plane."""

    slope: Matrix
    variance: Matrix
    bias: Float[Either, "rows 1"]


class Best(NamedTuple):
    """The slopes that are known best so far. The `score` is their worst relative error."""

    slope: Matrix
    stderr: Matrix
    score: Number
    radius: Number


class _Search(NamedTuple):
    radius: Number
    plane: _Plane  # The mean of the fits at this radius, and their number.
    fits: Number
    wider: Matrix  # The slopes at the radius before, and their errors from noise.
    wider_noise: Matrix
    best: Best
    trend: Trend
    shrinks: Count
    round: Count
    going: Bool[Either, ""]


def can_search(unknowns: int, runs: int) -> bool:
    """Whether so many runs leave a round for every radius."""
    return unknowns <= _MOST_UNKNOWNS and runs >= _FEWEST_ROUNDS * 2 * _pairs(unknowns)


def search(
    probe: Probe, base: Quantities, n: int, runs: int, judged: Bool[Either, "rows"], noisy: bool
) -> tuple[Best, Trend]:
    """The plane that is known best in the `judged` rows, and the trend at the first radius."""
    xp, dtype = namespace(base.value), base.value.dtype
    signs, pairs = design(n).astype(dtype), _pairs(n)

    def step(search: _Search) -> _Search:
        # Pairs lie at many distances, so that what is rough or curved shows in the residuals.
        places = np.arange(pairs, dtype=dtype) + pairs * search.round.astype(dtype)
        offsets = signs * distances(places)
        members = probe(search.radius * offsets, search.round)
        kept = _alike(base, members, noisy).reshape(2, pairs).all(0)
        plane = _plane(base, members, offsets, kept, search.radius)
        trend = search.trend.joined(Trend.of(base, members, offsets, search.radius))
        search = search._replace(trend=trend)
        return _advanced(search, plane, 1 - kept.astype(dtype).mean(), base.size, judged)

    zeros, zero, none = (
        xp.zeros((len(base.value), n), dtype),
        xp.zeros((), dtype),
        xp.zeros((), np.int32),
    )
    start = _Search(
        radius=xp.asarray(_RADIUS * n**-0.35, dtype),  # The changes of many unknowns add up.
        plane=_Plane(zeros, zeros, zeros[:, :1]),
        fits=zero,
        wider=zeros + np.nan,
        wider_noise=zeros + np.nan,
        best=Best(zeros, zeros, xp.asarray(np.inf, dtype), zero),
        trend=Trend.of_nothing(base, n),
        shrinks=none,
        round=none,
        going=xp.ones((), bool),
    )
    end = loop(lambda now: now.going & (now.round < runs // (2 * pairs)), step, start, like=base)
    return end.best, end.trend


def _pairs(unknowns: int) -> int:
    return max(PAIRS, 1 << (unknowns + _SPARE_PAIRS - 1).bit_length())


def design(unknowns: int) -> Offsets:
    """Orthogonal signs, with pairs to spare for an error bar."""
    return orthogonal_signs(np.arange(_pairs(unknowns)), unknowns).astype(float)


def _alike(base: Quantities, members: Quantities, noisy: bool) -> Bool[Either, "members"]:
    """Which members ran well, and stayed in the regime. Noise blurs the borders between those."""
    ours, theirs = base.spectrum.regime, members.spectrum.regime
    chaos = [(one == "chaotic") | (one == "hyperchaotic") for one in (ours, theirs)]
    unknown = (ours == "undecided") | (theirs == "undecided")
    return members.ok & ((theirs == ours) | (chaos[0] & chaos[1]) | unknown | noisy)


def fit(
    offsets: Offsets, differences: Float[Either, "pairs rows"], kept: Kept
) -> tuple[Matrix, Matrix, Float[Either, "rows"]]:
    """Through the origin: the slopes, their errors, and the deviation of each row's residuals."""
    xp, n = namespace(differences), offsets.shape[1]
    offsets, differences = (xp.where(kept[:, None], a, 0) for a in (offsets, differences))
    inverse = xp.linalg.inv(offsets.T @ offsets + 1e-9 * xp.eye(n, dtype=offsets.dtype))
    slope = differences.T @ offsets @ inverse
    freedom = xp.maximum(kept.sum().astype(offsets.dtype) - n, 0)
    scatter = xp.sqrt(((differences - offsets @ slope.T) ** 2).sum(0) / freedom)
    stderr = scatter[:, None] * xp.sqrt(xp.diag(inverse))[None] * student_widening(freedom)
    return slope, stderr, scatter


def _plane(
    base: Quantities, members: Quantities, offsets: Offsets, kept: Kept, radius: Number
) -> _Plane:
    """The fit to one round of pairs. A name that ends in 2 is a square."""
    xp, (pairs, unknowns) = namespace(members.value), offsets.shape
    above, below = members.value.reshape(2, pairs, -1)
    slope, stderr, scatter = fit(offsets, (above - below) / 2, kept)
    weights = kept.astype(above.dtype)[:, None] / kept.sum().astype(above.dtype)

    def mean(values: Either) -> Either:
        return (weights * xp.where(kept[:, None], values, 0)).sum(0)

    # On a plane, every pair's midpoint equals the base, and all that scatters is the runs' noise.
    noise2 = mean((members.stderr.reshape(2, pairs, -1) ** 2).mean(0)) / 2
    middles = (above + below) / 2
    bend2 = mean((middles - mean(middles)[None]) ** 2)
    shift2 = (mean(middles) - base.value) ** 2 - 3**2 * (base.stderr**2 + bend2 / pairs)
    # Noise gives `noise2` to each of the first two terms, and chance may add most of that again.
    rough2 = xp.maximum(scatter**2 + bend2 - 3.5 * noise2, 0) + xp.maximum(shift2, 0) / 4
    bias = xp.sqrt(rough2 / unknowns)[:, None]
    return _Plane(slope / radius, (stderr / radius) ** 2, bias / radius)


def _advanced(
    search: _Search,
    new: _Plane,
    lost: Number,
    sizes: Float[Either, "rows"],
    judged: Bool[Either, "rows"],
) -> _Search:
    """With a `new` fit, for which the share `lost` of the pairs was of no use.

    More runs at one radius remove noise. Only a smaller radius removes bias.
    """
    xp, count = namespace(new.slope), search.fits + 1
    plane = jax.tree.map(lambda old, new: old + (new - old) / count, search.plane, new)
    slope, noise = plane.slope, xp.sqrt(plane.variance / count)

    def worst(errors: Matrix) -> Number:
        """The largest error, as a share of its row's largest slope."""
        shares = errors.max(1) / xp.maximum(abs(slope).max(1), _LEAST_SLOPE * sizes)
        return xp.where(judged, xp.where(shares >= 0, shares, xp.inf), 0).max()

    # A rough function can look like a plane at one radius, but not like the same one at two.
    moved2 = (slope - search.wider) ** 2 - 2**2 * (noise**2 + search.wider_noise**2)
    bias = xp.sqrt(plane.bias**2 + xp.where(moved2 > 0, moved2, 0) / SHRINK**2)
    floor = _INTEGRATION * sizes[:, None] + _SMOOTHING * abs(slope)
    stderr = xp.sqrt(noise**2 + bias**2 + floor**2)
    # The misfit of the plane only hints at the error that it causes, so it counts double.
    score = xp.where(lost > _MANY_LOST, xp.inf, worst(xp.sqrt(stderr**2 + 3 * bias**2)))

    biased = worst(bias) > xp.maximum(_AIM / 2, 2 * worst(noise))
    shrink = (lost > _FEW_LOST) | biased | ~(score < xp.inf)
    shrinks = search.shrinks + shrink.astype(np.int32)
    done = ((score <= _AIM) & (lost <= _FEW_LOST)) | (shrinks > _MOST_SHRINKS)
    # A fit with more pairs replaces the earlier one at its radius, even if that looked better.
    better = (
        (score < search.best.score) | (search.best.radius == search.radius) | (search.round == 0)
    )
    now = Best(slope, stderr, score, search.radius)
    return _Search(
        radius=xp.where(shrink, search.radius / SHRINK, search.radius),
        plane=jax.tree.map(lambda mean: xp.where(shrink, 0, mean), plane),
        fits=xp.where(shrink, 0, count),
        wider=xp.where(shrink, slope, search.wider),
        wider_noise=xp.where(shrink, noise, search.wider_noise),
        best=jax.tree.map(lambda new, old: xp.where(better, new, old), now, search.best),
        trend=search.trend,
        shrinks=shrinks,
        round=search.round + 1,
        going=~done,
    )
