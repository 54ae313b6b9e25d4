"""What `abc` returns."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from jaxinfer.dynamics import System
from jaxinfer.dynamics.arrays import KeyLike
from jaxinfer.dynamics.checks import finite_array, whole
from jaxinfer.numerics.draws import generator
from jaxinfer.numerics.intervals import exact_student_widening
from jaxinfer.result import Labelled, Result
from jaxinfer.tuning.bayes.simulator import Simulator


class Generation(NamedTuple):
    """A population's tolerance, the simulations that it took, and its effective size."""

    tolerance: float
    simulations: int
    effective_size: float


@dataclass(frozen=True, eq=False, repr=False)
class Samples(Result):
    """Weighted samples of a posterior.

    Attributes:
        flat: The samples.
        weights: Their importance weights, which sum to 1.
        distances: Each one's distance from the data.
        generations: Every population, up to this one.
        shortfall: Why the run ended before its tolerance, or None if it did not.
    """

    flat: Float[np.ndarray, "particles unknowns"]
    weights: Float[np.ndarray, " particles"]
    distances: Float[np.ndarray, " particles"]
    generations: tuple[Generation, ...]
    shortfall: str | None
    simulator: Simulator = field(repr=False)

    @property
    def params(self) -> dict[str, np.ndarray]:
        """The samples by name, each with a leading axis of particles. It suits `over=`."""
        return self.simulator.layout.named(self.flat)

    @property
    def tolerance(self) -> float:
        return self.generations[-1].tolerance

    @property
    def converged(self) -> bool:
        return self.shortfall is None

    @property
    def effective_size(self) -> float:
        return self.generations[-1].effective_size

    @property
    def mean(self) -> dict[str, np.ndarray]:
        return self.simulator.layout.named(self._moments[0])

    @property
    def std(self) -> dict[str, np.ndarray]:
        """The posterior's standard deviations."""
        return self.simulator.layout.named(self._moments[1])

    @property
    def mean_stderr(self) -> dict[str, np.ndarray]:
        """The Monte Carlo errors of `mean`."""
        return self.simulator.layout.named(self._moments[2])

    @property
    def _moments(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The mean, the standard deviation, and the error of the mean."""
        mean = self.weights @ self.flat
        squares = (self.flat - mean) ** 2
        variance, freedom = self.weights @ squares, max(self.effective_size - 1, 1)
        # The mean leans towards a heavy particle, so each one is taken from the others' mean.
        jackknife = (self.weights / np.maximum(1 - self.weights, 1e-9)) ** 2 @ squares
        # A small population may hold none of the heavy particles that the tails would bring.
        error = np.sqrt(np.maximum(jackknife, variance / freedom))
        return mean, np.sqrt(variance), error * exact_student_widening(freedom)

    @property
    def system(self) -> System:
        """The system at the sample that came closest to the data."""
        best = self.simulator.layout.named(self.flat[self.distances.argmin()])
        return self.simulator.ensemble.system.replace(**best)

    def draw(self, size: int, *, key: KeyLike = None) -> dict[str, np.ndarray]:
        """Samples of equal weight, by name."""
        chosen = generator(key).choice(len(self.flat), whole("size", size, 10**5), p=self.weights)
        return self.simulator.layout.named(self.flat[chosen])

    def predict(self, times: ArrayLike, size: int = 20, *, key: KeyLike = None) -> np.ndarray:
        """What `size` drawn systems show (size × times × variables), without measurement noise."""
        times = finite_array("times", times)
        if times.ndim != 1 or not times.size or times.min() < 0:
            raise ValueError(f"times must be a list of numbers from 0 on, not {times}")
        seed, simulator = int(generator(key).integers(2**31)), self.simulator
        return simulator.data.predict(simulator.ensemble, self.draw(size, key=key), seed, times)

    def _labelled(self) -> Labelled:
        labels = self.simulator.layout.labels
        columns = dict(zip(labels, self.flat.T, strict=True))
        for name, values in [("weight", self.weights), ("distance", self.distances)]:
            columns[name + "_" * (name in labels)] = values
        return {name: ("particle", values) for name, values in columns.items()}, {}

    def __repr__(self) -> str:
        spent = sum(generation.simulations for generation in self.generations)
        rows = zip(self.simulator.layout.labels, *self._moments[:2], strict=True)
        return "\n".join(
            [
                *([f"Not converged, so too wide: {self.shortfall}."] if self.shortfall else []),
                *(f"{name} = {mean:.5g} ± {std:.2g}" for name, mean, std in rows),
                f"{len(self.flat)} particles, worth {self.effective_size:.0f}, within "
                f"{self.tolerance:.4g} of the data after {spent:,} simulations",
            ]
        )
