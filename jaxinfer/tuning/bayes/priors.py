"""Priors, each in coordinates in which normal kernels can explore it."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from scipy import special, stats

from jaxinfer.dynamics import System
from jaxinfer.dynamics.parameters import ParameterVector
from jaxinfer.tuning.bayes.mixture import Mixture
from jaxinfer.tuning.bounds import pair, unknown_parameters
from jaxinfer.tuning.result import Design

_LEAST_WIDTH = 0.1  # of the kernel on a design, as a share of each parameter's range


# Ranges or SciPy's frozen distributions by name, or results of `design`.
PriorLike = Mapping[str, Any] | Design | Sequence[Design]


class Prior(Protocol):
    """Its `points` are in coordinates of its own, which `flat` turns into parameter vectors."""

    layout: ParameterVector

    def sample(self, count: int, random: np.random.Generator) -> np.ndarray: ...
    def allows(self, points: np.ndarray) -> np.ndarray: ...
    def log_density(self, points: np.ndarray) -> np.ndarray: ...
    def flat(self, points: np.ndarray) -> np.ndarray: ...


def as_prior(system: System, prior: PriorLike) -> Prior:
    if isinstance(prior, Mapping):
        return Independent(system, prior)
    designs = list(prior) if isinstance(prior, Sequence) else [prior]
    if not designs or not all(isinstance(one, Design) for one in designs):
        raise TypeError(
            "prior must be a dict of ranges or SciPy distributions, such as {'k': (0, 1)}, or "
            f"results of design, not {prior!r}"
        )
    return AroundDesigns(system, designs)


class Independent:
    """A distribution for each parameter.

    A range's coordinate is the share of it. Any other distribution's is the normal score, which
    resolves its far tails.
    """

    def __init__(self, system: System, given: Mapping[str, Any]) -> None:
        self.layout = unknown_parameters(system, given, "prior")
        self._laws = {name: _law(name, given[name], s) for name, s in self.layout.shapes.items()}
        sizes = [np.prod(shape, dtype=int) for shape in self.layout.shapes.values()]
        self._scored = np.repeat([hasattr(given[name], "ppf") for name in given], sizes)

    def sample(self, count: int, random: np.random.Generator) -> np.ndarray:
        size = count, self.layout.size
        return np.where(self._scored, random.normal(size=size), random.random(size))

    def allows(self, points: np.ndarray) -> np.ndarray:
        return (self._scored | ((points >= 0) & (points <= 1))).all(axis=1)

    def log_density(self, points: np.ndarray) -> np.ndarray:
        return -np.sum(points[:, self._scored] ** 2, axis=1) / 2

    def flat(self, points: np.ndarray) -> np.ndarray:
        upper = self.layout.named(self._scored & (points > 0))
        tails = self.layout.named(np.where(self._scored, special.ndtr(-np.abs(points)), points))
        values = (
            np.where(upper[name], law.isf(tails[name]), law.ppf(tails[name]))
            for name, law in self._laws.items()
        )
        return np.hstack([value.reshape(len(points), -1) for value in values])


def _law(name: str, given: Any, shape: tuple[int, ...]) -> Any:
    what = f"the prior of {name!r}"
    if hasattr(given, "ppf"):
        median = np.asarray(given.ppf(0.5))
        if median.shape not in [(), shape] or not np.isfinite(median).all():
            raise ValueError(f"{what} must be a valid distribution of shape () or {shape}")
        return given
    low, high = pair(f"the ends of {what}", given, shape).reshape(2, *shape)
    if not np.isfinite(high - low).all() or (high == low).any():
        raise ValueError(f"{what} needs two finite ends that differ, or a SciPy distribution")
    return stats.uniform(low, high - low)


class AroundDesigns:
    """Normal kernels on the solutions of designs, cut off at their bounds and on their scales."""

    def __init__(self, system: System, designs: list[Design]) -> None:
        if not (solutions := [one for design in designs for one in design.solutions]):
            raise ValueError("no design reached its target, so none can make a prior")
        self._box = box = solutions[0].judge.box
        if any(one.judge.box.shapes != box.shapes for one in solutions):
            raise ValueError("the designs of a prior must all search the same parameters")
        self.layout = unknown_parameters(system, box.shapes, "prior")
        if self.layout.shapes != box.shapes:
            raise ValueError("the designs' parameters have other shapes than this system's")
        means = box.shares(np.array([box.flatten(one.system) for one in solutions]))
        count, n = means.shape
        widths = np.hypot(means.std(axis=0) * count ** (-1 / (n + 4)), _LEAST_WIDTH)  # Scott's rule
        factors = np.broadcast_to(np.diag(widths), (count, n, n))
        self._mixture = Mixture(np.full(count, 1 / count), means, factors)

    def sample(self, count: int, random: np.random.Generator) -> np.ndarray:
        return self._mixture.sample(count, random)

    def allows(self, points: np.ndarray) -> np.ndarray:
        return (~self._box.closed | ((points >= 0) & (points <= 1))).all(axis=1)

    def log_density(self, points: np.ndarray) -> np.ndarray:
        return self._mixture.log_density(points)

    def flat(self, points: np.ndarray) -> np.ndarray:
        return self._box.at(points)
