"""The seeker behind `nearest`. In its coordinates, the size of a change is its length."""

from dataclasses import dataclass, field, replace
from enum import IntEnum

import numpy as np
from jaxtyping import Float

from jaxinfer.lyapunov.derivatives import regression
from jaxinfer.tuning.judge import Distances
from jaxinfer.tuning.planes import Plane
from jaxinfer.tuning.seeker import EXACT, Best, Seeker

_MOST_ROUNDS = 32
_ALONG = np.geomspace(0.02, 2, 32)  # Where a ray is tried, as shares of the plane's own answer.
_RANDOM_RAYS = 80


class Stage(IntEnum):
    """The batches of one round, in their order."""

    CLOUD = 0  # Around the mean, for a plane of the misfits.
    RAY = 1  # Along the shortest change that this plane allows.
    FINER = 2  # Below the shortest hit,
    FINEST = 3  # and once more.


@dataclass(frozen=True, eq=False, kw_only=True)
class Shortener(Seeker):
    """It proposes the shortest change that a plane of the misfits allows, and the ray through it.

    Where the shortest change is reached, that ray is normal to the target's border.

    Attributes:
        flat: Whether the target is a whole region.
        trials: The points to simulate next, in the `stage` of the round.
        hits: The changes that have been on target, the shortest first.
    """

    flat: bool
    random: np.random.Generator
    trials: Float[np.ndarray, "members unknowns"] = field(default_factory=lambda: np.empty((0, 0)))
    stage: Stage = Stage.CLOUD
    hits: tuple[np.ndarray, ...] = ()
    rounds, regular, patience = 3, False, 2

    def points(self) -> np.ndarray:
        return self.trials

    def around(self, mean: np.ndarray, width: float = 1) -> "Shortener":
        """At the start of a round: the mean, and pairs of opposite points."""
        signs = regression.design(mean.size)
        offsets = signs * self.random.uniform(0.5, 1, (len(signs), 1)) @ self.factor * width
        trials = mean + np.vstack([0 * mean, offsets, -offsets])
        return replace(self, mean=mean, stage=Stage.CLOUD, trials=trials)

    def step(self, distances: Distances, steps: float) -> "Shortener":
        if self.stage == Stage.CLOUD:
            seen = self.noted(distances[:1], steps)
            return replace(self, path=seen.path, best=seen.best)._aimed(distances, steps)
        inside = self.trials[(distances.misfit(1.5) <= 1) & ~distances.unsettled]
        new = replace(self, hits=tuple(sorted([*self.hits, *inside], key=np.linalg.norm)))
        if self.stage == Stage.RAY and not len(inside):
            costs = np.where(distances.unsettled, np.inf, distances.cost())
            return new._ended(self.trials[costs.argmin()] if costs.min() < np.inf else self.mean)
        hit = min(inside, key=np.linalg.norm, default=self.trials[-1])
        if self.stage != Stage.FINEST:
            shares = np.linspace(0.7 if self.stage == Stage.RAY else 0.98, 1, 16)
            return replace(new, trials=np.outer(shares, hit), stage=Stage(self.stage + 1))
        # Inside a regime nothing shows the way to its border, so the next plane lies outside.
        return new._ended(hit * (0.85 if self.flat else 1))

    def _aimed(self, distances: Distances, steps: float) -> "Shortener":
        """After a cloud: on to the ray that its plane shows, or to a narrower cloud."""
        mean, (residuals, stderr, _) = self.mean, distances.joint
        values = np.where(np.isfinite(residuals[0]), residuals, 0)
        # Misfits jump where the regime changes, so a pair counts only if it behaves as the mean.
        inside = distances.misfit() <= 1
        alike = np.isfinite(values).all(1) & (distances.chaotic == distances.chaotic[0])
        alike &= ~distances.unsettled & ((inside == inside[0]) | (not self.flat))
        kept = alike[1:].reshape(2, -1).all(0)
        too_few = kept.sum() < max(mean.size + 4, 0.6 * len(kept))
        error = np.linalg.norm(np.nan_to_num(stderr[0]))
        exact = error < EXACT and not distances.chaotic[0]
        offsets = np.split(self.trials[1:] - mean, 2)[0]
        unit = abs(offsets).max()
        # A narrower cloud keeps more pairs, and exact runs need no wide one.
        width = unit / self.factor[0, 0]
        if width > (0.04 if too_few else 0.3 if exact else 1):
            return self.around(mean, width / 4)
        goal = 0 * mean
        if not too_few:
            differences = np.subtract(*np.split(values[1:], 2)) / 2
            slope, slope_stderr, _ = regression.fit(offsets / unit, differences, kept)
            goal = mean + Plane(values[0], slope / unit, slope_stderr / unit).nearest(-mean)[0]
        trials, wanted = [np.outer(_ALONG, goal), np.linspace(mean, goal, 17)[1:]], self.wanted
        if not self.hits:  # The plane may show no way. Then random changes may, or longer runs.
            rays = self.random.normal(size=(_RANDOM_RAYS, mean.size)) @ self.factor
            trials.append(rays * np.geomspace(0.3, 100, _RANDOM_RAYS)[:, None])
            wanted = 4 * steps if distances.cost()[0] < 10 * error else wanted
        return replace(self, trials=np.vstack(trials), stage=Stage.RAY, wanted=wanted)

    def _ended(self, mean: np.ndarray) -> "Shortener":
        """After two rounds that bring no shorter change, the shortest is worth a check."""
        shortest = np.linalg.norm(self.hits[0]) if self.hits else np.inf
        idle = self.idle + 1 if shortest >= 0.99 * self.record and self.hits else 0
        if len(self.path) >= _MOST_ROUNDS:
            idle = self.patience
        new = replace(self, record=shortest, idle=idle)
        return new._offered(0) if new.stalled else new.around(mean)

    def _offered(self, least: float) -> "Shortener":
        """With the shortest hit that is longer than `least` as its arrival, if there is one."""
        left = [hit for hit in self.hits if np.linalg.norm(hit) > least]
        arrival = Best(left[0], cost=0, misfit=0, steps=2 * self.wanted) if left else None
        return replace(self, arrival=arrival)

    def refuted(self, point: np.ndarray, distances: Distances) -> "Shortener":
        """The shortest of many short runs may have been lucky, so each failed check moves out."""
        length = np.linalg.norm(point)
        return self._offered(1.002 * length + 1.5 * (length - self.record))
