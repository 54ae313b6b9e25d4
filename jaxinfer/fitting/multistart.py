"""The fit of `Experiments`: climbs from many starts, and the intervals around the best."""

import functools
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from jaxinfer.dynamics.progress import Progress
from jaxinfer.fitting import noise, profiles, scoring
from jaxinfer.fitting.evaluation import Evaluator, Rows, tolerances
from jaxinfer.fitting.experiments import Experiments, Prior
from jaxinfer.fitting.parameters import Limits, from_logarithms, scattered
from jaxinfer.fitting.result import FitError
from jaxinfer.fitting.scoring import Effort, Optimum, Score, Vectors
from jaxinfer.fitting.uncertainty import Curvature

_FINE = Effort(tolerance=1e-4, radius=0.1, evaluations=100)
_CONTENDS = 3  # of log-posterior below the best, within which a coarse optimum is refined
_COARSE = Effort(tolerance=1e-3, radius=8, evaluations=400, behind=_CONTENDS)
_SAME = 0.003  # of log-posterior, which moves an interval's end by a thousandth
_REDRAWS = 4  # of a start at which the system cannot be followed
_PATIENCE = 10  # with the nominal start, and near an optimum


@dataclass(frozen=True)
class Landscape:
    """The log-posterior of experiments, with `logarithms` in place of some of the unknowns.

    Attributes:
        priors, laws: The priors and the laws of the starts, each with the place of its unknown.
    """

    evaluator: Evaluator
    limits: Limits
    logarithms: Bool[np.ndarray, "unknowns"]
    priors: tuple[tuple[int, Prior], ...]
    laws: tuple[tuple[int, Prior], ...]
    count: int
    tolerance: float
    patience: float = 1

    @classmethod
    def of(cls, experiments: Experiments, dtype: np.dtype) -> "Landscape":
        unknowns = list(experiments.unknowns.values())
        logs = np.array([u.low > 0 if u.logarithmic is None else u.logarithmic for u in unknowns])
        nominal, low, high = np.array([one[:3] for one in unknowns], float).T
        zeros = np.zeros(len(unknowns))
        limits = Limits(nominal.clip(low, high), low, high, zeros, zeros, zeros > 0)
        limits = limits.with_logarithms(logs)
        priors = tuple((place, one.prior) for place, one in enumerate(unknowns) if one.prior)
        laws = {i: prior for i, prior in priors if np.isinf(limits.high[i] - limits.low[i])}
        laws |= {place: one.starts for place, one in enumerate(unknowns) if one.starts}
        count = int(np.isfinite(experiments.measurements.value).sum())
        parts = limits, logs, priors, tuple(laws.items()), count, tolerances(dtype)[0]
        return cls(experiments.evaluator(dtype), *parts)

    def linear(self, vectors: np.ndarray) -> np.ndarray:
        return from_logarithms(vectors, self.logarithms)

    def rows(self, vector: np.ndarray) -> Rows:
        found = self.evaluator.rows(self.linear(vector[None]), self.tolerance, self.patience)
        return jax.tree.map(lambda a: a[0], found)

    def with_priors(self, score: Score, vectors: Vectors) -> Score:
        """From a likelihood's score on the linear scale to that of this landscape."""
        linear = self.linear(vectors)
        if self.priors:
            each = [_prior(self.priors, one) for one in linear.astype(score.gradient.dtype)]
            value, gradient, diagonal = map(np.array, zip(*each, strict=True))
            matrix = diagonal[:, None] * np.eye(linear.shape[1])
            score = Score._make(map(np.add, score, (value, gradient, matrix, matrix)))
        return score.through(np.where(self.logarithms, linear, 1))

    def scores(self, vectors: Vectors) -> Score:
        found = self.evaluator.scores(self.linear(vectors), self.tolerance, self.patience)
        return self.with_priors(found, vectors)

    def heights(self, vectors: Vectors) -> np.ndarray:
        with np.errstate(all="ignore"):
            score = self.scores(vectors)
        return np.where(score.finite, score.value, -np.inf)

    def climbs(self, starts: Vectors, effort: Effort, limits: Limits) -> list[Optimum]:
        return scoring.maximise(self.scores, starts, limits, effort, self.count, self.logarithms)

    def curvature(self, optimum: Optimum) -> tuple[Optimum, Curvature]:
        """With Fisher's own information, which is not always the one to step by."""
        vector, free = optimum.vector, self.limits.low < self.limits.high
        rows, linear = self.rows(vector), self.linear(vector)

        def taken_apart(rows: Rows, flats: int | None) -> tuple[Score, Curvature]:
            found = Score._make(a[None] for a in rows.summed())
            score, dtype = self.with_priors(found, vector[None]).chosen(0), rows.roots.dtype
            return score, Curvature.within(score, self.limits, free, self.count, dtype, flats)

        # How many directions are flat cannot depend on the weights of the measurements. But beside
        # a very sensitive one, all that the others tell would seem to be nothing.
        weights = np.linalg.norm(rows.roots * linear[:, None], axis=1, keepdims=True).clip(1)
        flats = taken_apart(rows._replace(roots=rows.roots / weights), None)[1].flat.sum()
        score, curvature = taken_apart(rows, flats)
        return optimum._replace(score=score), curvature

    def scattered(self, count: int, random: np.random.Generator) -> Vectors:
        """From their own laws, or else even between the bounds, or else from the priors."""
        points = scattered(self.limits, self.logarithms, count, random)
        for place, (family, centre, size, _) in self.laws:
            drawn = noise.drawn(family, np.full(count, centre), size, random)
            points[:, place] = np.log(abs(drawn)) if self.logarithms[place] else drawn
        return points.clip(self.limits.low, self.limits.high)


@functools.partial(jax.jit, static_argnums=0)
def _prior(priors: tuple[tuple[int, Prior], ...], vector: Array) -> tuple[Array, Array, Array]:
    """The priors' log density, its gradient, and the diagonal of their information."""

    def total(vector: Array) -> tuple[Array, Array]:
        value, diagonal = jnp.zeros((), vector.dtype), jnp.zeros_like(vector)
        for place, (family, centre, size, of_logarithm) in priors:
            x = vector[place]
            law = noise.law(family, x, *jnp.array([centre, size, 0], x.dtype))
            value += law.log_density + (jnp.log(x) if of_logarithm else 0)
            root = 1 / (size * x) if family.startswith("log-") else 1 / size
            diagonal = diagonal.at[place].set(root**2)
        return value, diagonal

    (value, diagonal), gradient = jax.value_and_grad(total, has_aux=True)(vector)
    return value, gradient, diagonal


def search(
    landscape: Landscape, starts: int, random: np.random.Generator
) -> tuple[Landscape, list[Optimum]]:
    """The landscape at its fine tolerance, and where each start ended. The first is nominal."""
    limits, dtype = landscape.limits, landscape.evaluator.system.x0.dtype
    points = np.vstack([limits.start, landscape.scattered(starts - 1, random)])
    failed = np.arange(1, starts)
    for _ in range(_REDRAWS):
        if len(failed):
            failed = failed[np.isinf(landscape.heights(points[failed]))]
            points[failed] = landscape.scattered(len(failed), random)
    if np.isinf(landscape.heights(points[:1])[0]):
        patient = replace(landscape, patience=_PATIENCE)
        landscape = landscape if np.isinf(patient.heights(points[:1])[0]) else patient
    with Progress("starts", starts) as progress:
        arguments = landscape.count, landscape.logarithms, progress.advance
        optima = scoring.maximise(landscape.scores, points, limits, _COARSE, *arguments)
    values = np.array([one.value for one in optima])
    if np.isinf(values.max()):
        raise FitError(
            "the fit failed: at no start could the system be followed to a finite likelihood. "
            "Check the bounds, and that a steady state exists where one is measured"
        )
    fine = replace(landscape, tolerance=tolerances(dtype)[1], patience=_PATIENCE)
    close = np.flatnonzero(values > values.max() - _CONTENDS)
    refined = fine.climbs(np.array([optima[i].vector for i in close]), _FINE, limits)
    for place, optimum in zip(close, refined, strict=True):
        optima[place] = optimum
    return fine, optima


def intervals(landscape: Landscape, optima: list[Optimum]) -> tuple[Optimum, Curvature, np.ndarray]:
    """The best optimum, which a profile may have led to, its curvature and the 95% ends."""
    best, *others = sorted(optima, key=lambda one: -one.value)
    limits = landscape.limits
    # Profiles stray where paths blow up. They need no patience if the optimum is far within budget.
    if np.isfinite(replace(landscape, patience=1 / _PATIENCE).heights(best.vector[None])[0]):
        landscape = replace(landscape, patience=1)
    for left in range(profiles.RESTARTS, -1, -1):
        if np.isinf(best.value):
            raise FitError("the fit failed: the system cannot be followed closely at its optimum")
        best, curvature = landscape.curvature(best)
        entries = np.flatnonzero(~curvature.open_ended & (limits.low < limits.high))
        rivals = [one.vector for one in others[:32] if one.value > best.value - _CONTENDS]
        weight = landscape.count if landscape.rows(best.vector).roots[1].any() else None
        # Coarse steps serve the profiles if they give the same top.
        coarse = replace(landscape, tolerance=tolerances(landscape.evaluator.system.x0.dtype)[0])
        serves = abs(coarse.heights(best.vector[None])[0] - best.value) < _SAME
        terrain = coarse if serves else landscape
        try:
            reaches = profiles.reaches(terrain, best, curvature, entries, rivals, weight, left > 0)
            break
        except profiles.Higher as higher:
            (best,) = landscape.climbs(higher.args[0][None], _FINE, limits)
    ends = best.vector + [[-1], [1]] * np.where(curvature.open_ended, np.inf, reaches)
    return best, curvature, ends.clip(limits.low, limits.high)
