"""Gaussian bumps: at given centres, or spread evenly over the places where a recording has been."""

from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy  # Its parts are slow to import, and load on first use.
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jaxinfer.data import conversion
from jaxinfer.dynamics import checks
from jaxinfer.dynamics.precision import is_tracer
from jaxinfer.inference.bases.basis import Basis, Columns, Columnwise, State, States, Terms, Times
from jaxinfer.inference.bases.polynomials import polynomial
from jaxinfer.integrate.masking import namespace

CLOUD = 4096  # states that stand for the recording
LONELY = 0.005  # the share of states, those farthest from others, that could not fix a bump
Points = Float[np.ndarray, "points variables"]


def radial(centres: ArrayLike, width: float) -> Basis:
    """A Gaussian exp(−|x − c|² / 2 width²) at each of `centres` (centres × variables)."""
    centres = checks.finite_array("centres", centres)
    return Radial(
        centres.reshape(len(centres), -1),
        width if is_tracer(width) else np.asarray(checks.positive("width", width)),
    )


def confining(data: Any, count: int | None = None) -> Basis:
    """A flexible drift that cannot run away: linear terms, and `count` bumps spread over `data`.

    The bumps are only as large as the data call for. The inferred system also gets a wall around
    the recorded states, so its simulations stay bounded whatever the coefficients are. With
    `order=2` the bumps are in the positions.
    """
    return polynomial(1) + Bumps.over(data, count, weights=False)


def positive(data: Any, count: int | None = None) -> Basis:
    """For `diffusion=`: a matrix that is positive definite and bounded at every state.

    It is a weighted mean of `count` such matrices, which belong to places spread over `data`.
    """
    return Bumps.over(data, count, weights=True)


class Radial(Basis):
    centres: Float[Array, "terms variables"]
    width: Float[Array, ""]

    def __call__(self, x: State, t: ArrayLike = 0.0) -> Terms:
        offsets = (jnp.asarray(x)[None] - self.centres) / self.width
        return jnp.exp(-jnp.sum(offsets**2, axis=1) / 2)

    def labels(self, names: Sequence[str]) -> list[str]:
        if self.centres.shape[1] != len(names):
            raise ValueError(f"centres have shape {self.centres.shape}, but the state is {names}")
        return [f"bump({', '.join(f'{c:.4g}' for c in centre)})" for centre in self.centres]


class Bumps(Columnwise):
    """Gaussians in the first variables, or in the terms of `view`. `weights` add up to one."""

    centres: Float[Array, "terms recorded"]
    widths: Float[Array, "recorded"]
    weights: bool = eqx.field(static=True)
    view: Basis | None = None

    @staticmethod
    def over(data: Any, count: int | None, weights: bool, view: Basis | None = None) -> "Bumps":
        """Spread over `data`, which are the values of the `view` if there is one."""
        centres, spacing = _placed(data, count)
        return Bumps(centres, (0.65 if weights else 0.8) * spacing, weights, view)

    def columns(self, x: States, t: Times) -> Columns:
        xp, x = namespace(x), x if self.view is None else self.view.columns(x, t)
        middle, widths = self.centres.mean(axis=0, keepdims=True), self.widths[None]
        centres, x = (self.centres - middle) / widths, (x[: widths.size] - middle.T) / widths.T
        logs = centres @ x - xp.sum(centres**2, axis=1, keepdims=True) / 2
        if not self.weights:
            return xp.exp(logs - xp.sum(x**2, axis=0, keepdims=True) / 2)
        bumps = xp.exp(logs - xp.max(logs, axis=0, keepdims=True))
        return bumps / xp.sum(bumps, axis=0, keepdims=True)

    def labels(self, names: Sequence[str]) -> list[str]:
        seen = [f"{name}=" for name in self.view.labels(names)] if self.view else [""] * len(names)
        if (size := len(self.widths)) > len(seen):
            raise ValueError(f"the basis was made for {size} variables, but the state is {names}")
        kind = "near" if self.weights else "bump"
        places = ([f"{n}{c:z.4g}" for n, c in zip(seen, one, strict=False)] for one in self.centres)
        return [f"{kind}({', '.join(place)})" for place in places]


def confines(basis: Basis) -> bool:
    """Whether a part of it is `confining`."""
    nodes = jax.tree.leaves(basis, is_leaf=lambda node: isinstance(node, Bumps))
    return any(isinstance(node, Bumps) and not node.weights for node in nodes)


def is_positive(basis: Basis | None) -> bool:
    return isinstance(basis, Bumps) and basis.weights


def _placed(data: Any, count: int | None) -> tuple[Points, Float[np.ndarray, "variables"]]:
    """The centres, and the distance between neighbours in each variable."""
    runs = [conversion.numbers(conversion.values(item)[0]) for item in conversion.items(data)]
    if len({run.shape[1] for run in runs}) != 1:
        raise ValueError("the data must be one run, or runs with the same variables")
    x = np.concatenate([run[:: len(run) // 2**16 + 1] for run in runs])
    x, size = x[np.isfinite(x).all(axis=1)], x.shape[1]
    usual = int(np.clip(len(x) // 100, 2, min(12 * size - 5, 40)))
    count = usual if count is None else checks.whole("count", count, 1000, least=2)
    if len(np.unique(x, axis=0)) < 4 * count or not (scale := x.std(axis=0)).all():
        raise ValueError(
            f"{count} bumps need {4 * count} different states, in which all variables vary"
        )
    cloud = np.random.default_rng(0).permutation(x)[:CLOUD] / scale
    distance = scipy.spatial.KDTree(cloud).query(cloud, [len(cloud) // 200 + 2])[0][:, 0]
    cloud = _farthest(cloud[distance <= np.quantile(distance, 1 - LONELY)], 16 * count)
    centres = _evened(_farthest(cloud, count), cloud)
    # That left them half a cell from the cloud's edge, so they are spread out again.
    middle = centres.mean(axis=0)
    centres = middle + (centres - middle) * (1 + 0.75 / count ** (1 / size))
    spacing = np.mean(scipy.spatial.KDTree(centres).query(centres, [2])[0])
    return centres[np.lexsort(centres.T[::-1])] * scale, spacing * scale


def _distances2(some: Points, others: Points) -> Float[np.ndarray, "some others"]:
    return scipy.spatial.distance.cdist(some, others, "sqeuclidean")


def _farthest(points: Points, count: int) -> Points:
    """Each one is as far as can be from those before it."""
    chosen, distance = [], np.full(len(points), np.inf)
    for _ in range(min(count, len(points))):
        chosen.append(points[distance.argmax()])
        distance = np.minimum(distance, _distances2(chosen[-1][None], points)[0])
    return np.array(chosen)


def _evened(centres: Points, cloud: Points) -> Points:
    """Lloyd's rule: each centre moves to the mean of the points that are nearest to it."""
    nearest = np.zeros(0, int)
    for _ in range(50):
        before, nearest = nearest, _distances2(centres, cloud).argmin(axis=0)
        if np.array_equal(nearest, before):
            break
        cells = nearest == np.arange(len(centres))[:, None]
        filled = cells.any(axis=1)
        centres[filled] = cells[filled] @ cloud / cells[filled].sum(axis=1, keepdims=True)
    return centres
