"""What lies around a design: a near border, what matters to it, and how fragile it is."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxinfer.numerics.intervals import share_stderr
from jaxinfer.tuning.judge import Distances, Judge
from jaxinfer.tuning.runs import Runs

_MARGIN = 0.1  # in coordinates


def inwards(judge: Judge, point: np.ndarray, steps: float) -> np.ndarray:
    """Try both sides of a point that is on target. If just one is on target too, go there."""
    way = judge.random.normal(size=point.size)
    sides = judge.box.folded(point + np.outer([1, -1], _MARGIN * way / np.linalg.norm(way)))
    inside = judge.measure(sides, steps).misfit() <= 1
    return sides[inside.argmax()] if inside.sum() == 1 else point


class Robustness(NamedTuple):
    """The shares of nearby parameters that meet the `target`, and that keep the `regime`."""

    target: float
    target_stderr: float
    regime: float
    regime_stderr: float


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity:
    """The directions in parameter space, from the one that matters most to the target.

    Attributes:
        labels: The parameters' names.
        directions: Unit vectors of relative changes, a row each.
        strengths: By how many tolerances a step of 1% along each moves the target's quantities.
        stderr: The strengths' standard errors.
    """

    labels: tuple[str, ...]
    directions: np.ndarray
    strengths: np.ndarray
    stderr: np.ndarray

    def __repr__(self) -> str:
        lines = [f"{'tolerances per 1%':>20}" + "".join(f" {name:>8}" for name in self.labels)]
        for strength, error, row in zip(self.strengths, self.stderr, self.directions, strict=True):
            size = f"{strength:.3g} ± {error:.2g}"
            lines.append(f"{size:>20}" + "".join(f" {share:z8.2f}" for share in row))
        return "\n".join(lines)


def robustness(
    judge: Judge, flat: np.ndarray, regime: str, steps: float, spread: float, samples: int
) -> Robustness:
    """See `Design.robustness`."""
    _, runs, distances = _nearby(judge, flat, steps, spread, samples)
    ok = runs.spectra.status == "ok"
    kept = (
        (distances.misfit() <= 1) & (ok | (not judge.spectral)),
        ok & (runs.spectra.regime == regime),
    )
    pairs = [(one.mean(), share_stderr(one.sum(), samples)) for one in kept]
    return Robustness(*map(float, np.ravel(pairs)))


def sensitivity(
    judge: Judge, flat: np.ndarray, regime: str, steps: float, spread: float
) -> Sensitivity:
    """See `Design.sensitivity`."""
    n = flat.size
    changes, runs, distances = _nearby(judge, flat, steps, spread, 16 + 8 * n)
    levels = np.hstack([one.level for one in distances.conditions])
    usable = np.isfinite(levels).all(axis=1) & ~distances.failed
    if judge.spectral:
        usable &= runs.spectra.regime == regime
    if usable.sum() < 2 * n + 4:
        raise ValueError(
            f"most parameters within {spread:g} behave otherwise: try a smaller spread"
        )
    terms = np.column_stack([100 * changes[usable], np.ones(usable.sum())])
    inverse = np.linalg.pinv(terms)
    slopes = inverse @ levels[usable]
    variance = np.sum((levels[usable] - terms @ slopes) ** 2, axis=0) / (len(terms) - n - 1)
    # Columns of zeros complete the directions where there are fewer quantities than parameters.
    directions, strengths, left = np.linalg.svd(np.pad(slopes[:n], ((0, 0), (0, n))), False)
    directions = directions.T * np.sign(directions[np.abs(directions).argmax(0), range(n)])[:, None]
    along = np.where(strengths > 1e-9 * strengths[0], left[:, :-n] ** 2 @ variance, variance.sum())
    stderr = np.sqrt(along) * np.linalg.norm(directions @ inverse[:n], axis=1)
    return Sensitivity(judge.box.labels, directions, strengths, stderr)


def _nearby(
    judge: Judge, flat: np.ndarray, steps: float, spread: float, count: int
) -> tuple[np.ndarray, Runs, Distances]:
    """Runs at uniform relative changes of up to `spread`, as far as the bounds allow."""
    box = judge.box
    size = np.where(flat != 0, np.abs(flat), np.where(box.high > box.low, box.high - box.low, 1))
    size = np.where(np.isfinite(size), size, 1)
    low, high = (
        np.maximum(flat - spread * size, box.low),
        np.minimum(flat + spread * size, box.high),
    )
    cloud = judge.random.uniform(low, high, (count, flat.size))
    runs = judge.runs(cloud, steps, rounds=None)
    return (cloud - flat) / size, runs, judge.read(runs)
