"""Behaviours that `design` can aim for. A list of targets asks for all of them at once."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxinfer.dynamics import Flow, System
from jaxinfer.dynamics.checks import finite_array
from jaxinfer.lyapunov import Spectrum

__all__ = ["Exponents", "Misfit", "Regime", "Target"]


class Misfit(NamedTuple):
    """Signed distances from a target and their standard errors (members × conditions).

    The unit is the target's tolerance: a member is on target if its residual's norm is at most 1.
    """

    residual: np.ndarray
    stderr: np.ndarray

    def distance(self, errors: float = 0) -> np.ndarray:
        """The residual's norm plus so many standard errors. Infinite for a failed member."""
        residual, stderr = (np.linalg.norm(part, axis=-1) for part in self)
        total = residual + errors * stderr
        return np.where(np.isnan(total), np.inf, total)


class Target(ABC):
    """A behaviour, as a function of spectra.

    Attributes:
        precision: The relative error of the exponents that it can bear.
    """

    precision = 0.01

    @abstractmethod
    def leading(self, system: System) -> int:
        """How many exponents it reads. Raises if it makes no sense for `system`."""

    @abstractmethod
    def misfit(self, system: System, spectra: Spectrum, rate: float) -> Misfit:
        """How far each member of an ensemble is from it.

        `rate` is the typical size of the system's slowest exponent that is not zero.
        """


class Exponents(Target):
    """The leading Lyapunov exponents, largest first.

    Args:
        values: The exponents. `None` leaves one free.
        tolerance: The distance allowed from them: √Σ (error / tolerance)² must not exceed 1. One
            number, or one for each value. By default 1% of the smallest value that is not zero,
            or 0.05% of the value itself where that is more.

    A zero asks a flow for lasting motion: no fixed point meets it, however slowly it attracts.
    """

    def __init__(self, values: Sequence[float | None], tolerance: Any = None) -> None:
        self.values = np.atleast_1d(np.asarray(values, object)).tolist()
        self._given = [i for i, value in enumerate(self.values) if value is not None]
        self._aim = finite_array("the exponents", [self.values[i] for i in self._given])
        if self._aim.ndim != 1 or not self._given:
            raise ValueError(f"Exponents needs a list with at least one number, not {values!r}")
        if (np.diff(self._aim) > 0).any():
            raise ValueError(f"the exponents must be listed largest first, not as {self.values}")
        size = np.abs(self._aim)
        if tolerance is not None:
            tolerance = finite_array("tolerance", tolerance)
            if tolerance.shape not in [(), (len(self.values),)] or (tolerance <= 0).any():
                raise ValueError(
                    f"tolerance must be 1 or {len(self.values)} positive numbers, not {tolerance}"
                )
            tolerance = np.broadcast_to(tolerance, len(self.values))[self._given]
        elif size.any():
            tolerance = np.maximum(0.01 * size[size > 0].min(), 0.0005 * size)
        self._tolerance = tolerance
        if size.any():
            self.precision = float(np.min(tolerance / np.where(size > 0, size, size.max())))

    def __repr__(self) -> str:
        return f"Exponents({self.values})"

    def leading(self, system: System) -> int:
        if len(self.values) > system.x0.size:
            raise ValueError(
                f"the target lists {len(self.values)} exponents, but the system has only "
                f"{system.x0.size}"
            )
        return self._given[-1] + 1

    def misfit(self, system: System, spectra: Spectrum, rate: float) -> Misfit:
        tolerance = 0.01 * rate if self._tolerance is None else self._tolerance
        residual = (spectra.exponents[:, self._given] - self._aim) / tolerance
        if isinstance(system, Flow):
            residual -= 2 * np.outer(spectra.regime == "fixed point", self._aim == 0)
        return Misfit(residual, spectra.stderr[:, self._given] / tolerance)


class Regime(Target):
    """A kind of attractor, as `Spectrum.regime` names it. "chaotic" excludes "hyperchaotic"."""

    _LADDER = ("fixed point", "periodic", "quasiperiodic", "chaotic", "hyperchaotic")

    def __init__(self, name: str) -> None:
        if name not in self._LADDER:
            raise ValueError(f"{name!r} is not a regime to aim for: use one of {self._LADDER}")
        self.name = name

    def __repr__(self) -> str:
        return f"Regime({self.name!r})"

    def leading(self, system: System) -> int:
        return min(system.x0.size, 3)

    def misfit(self, system: System, spectra: Spectrum, rate: float) -> Misfit:
        # A regime changes where an exponent reaches zero. So outside the right one, the way in is
        # shown by the nearest exponent on the side that has to give.
        exponents = distinct_from_zero(spectra)
        chaotic = (exponents > 0).any(axis=1)
        rungs = [spectra.regime == name for name in self._LADDER]
        rung = np.select(rungs, range(len(rungs)), default=np.where(chaotic, 2.5, 0.5))
        side = np.sign(rung - self._LADDER.index(self.name))
        towards = np.where((chaotic & (side > 0))[:, None], exponents, -exponents)
        gap = np.min(towards, axis=1, where=towards > 0, initial=np.inf)
        undecided = spectra.regime == "undecided"
        residual = side * (5 + 20 * np.select([undecided, np.isinf(gap)], [0, 1], gap / rate))
        return Misfit(residual[:, None], 2.0 * undecided[:, None])


def distinct_from_zero(spectra: Spectrum) -> np.ndarray:
    """The exponents, with NaN for those that their error bars do not tell from zero."""
    return np.where(np.abs(spectra.exponents) > 4 * spectra.stderr, spectra.exponents, np.nan)
