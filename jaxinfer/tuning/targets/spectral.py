"""Targets for the Lyapunov exponents and the dimension that follows from them."""

import copy
from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from jaxinfer.dynamics import Flow, System
from jaxinfer.dynamics.checks import finite_array, positive
from jaxinfer.tuning.runs import Runs
from jaxinfer.tuning.targets.misfit import MARGIN, Misfit, Target, within
from jaxinfer.tuning.targets.regime import way_to


class _Leading(Target):
    """A number for some of the leading exponents."""

    def __init__(self, values: Sequence[float | None]) -> None:
        self.values = np.atleast_1d(np.asarray(values, object)).tolist()
        self._given = [i for i, value in enumerate(self.values) if value is not None]
        self._aim = finite_array("the exponents", [self.values[i] for i in self._given])
        if self._aim.ndim != 1 or not self._given:
            raise ValueError(f"the target needs a list with at least one number, not {values!r}")
        if (np.diff(self._aim) > 0).any():
            raise ValueError(f"the exponents must be listed largest first, not as {self.values}")

    @property
    def growing(self) -> int:
        return int((self._aim > 0).sum())

    def leading(self, system: System) -> int:
        _check_count(len(self.values), system)
        return self._given[-1] + 1


class Exponents(_Leading):
    """The leading Lyapunov exponents, largest first.

    Args:
        values: The exponents. `None` leaves one free.
        tolerance: The distance allowed from them: √Σ (error / tolerance)² must not exceed 1. One
            number, or one for each value. By default 1% of the smallest value that is not zero,
            or 0.05% of the value itself where that is more.

    A zero asks a flow for lasting motion: no fixed point meets it, however slowly it attracts.
    """

    def __init__(self, values: Sequence[float | None], tolerance: ArrayLike | None = None) -> None:
        super().__init__(values)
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

    def misfits(self, runs: Runs) -> list[Misfit]:
        spectra = runs.spectra
        tolerance = 0.01 * runs.rate if self._tolerance is None else self._tolerance
        level = spectra.exponents[:, self._given] / tolerance
        residual = level - self._aim / tolerance
        if isinstance(runs.ensemble.system, Flow):  # At rest, a zero is missed by 2 or more.
            residual -= 2 * np.outer(spectra.regime == "fixed point", self._aim == 0)
        return [Misfit(residual, spectra.stderr[:, self._given] / tolerance, level)]


class AtLeast(_Leading):
    """Lower bounds on the leading exponents, largest first. `None` leaves one free."""

    def misfits(self, runs: Runs) -> list[Misfit]:
        return [
            _above(runs, index, least, MARGIN * (abs(least) or runs.rate))
            for index, least in zip(self._given, self._aim, strict=True)
        ]


class Largest(Target):
    """The largest value that the search can find for one exponent: 0 is the first.

    Other targets in the same list are its constraints.
    """

    def __init__(self, index: int = 0) -> None:
        if not isinstance(index, int | np.integer) or index < 0:
            raise ValueError(f"Largest takes the place of an exponent, from 0, not {index!r}")
        self.index, self._least, self._margin = int(index), -np.inf, 1.0

    def raised(self, least: float, margin: float) -> Self:
        """The rung of the search that asks for at least this much."""
        rung = copy.copy(self)
        rung._least, rung._margin = least, margin
        return rung

    def leading(self, system: System) -> int:
        _check_count(self.index + 1, system)
        return self.index + 1

    def misfits(self, runs: Runs) -> list[Misfit]:
        return [_above(runs, self.index, self._least, self._margin)]


class Dimension(Target):
    """The Kaplan-Yorke dimension: 0 at a fixed point, and 1 on an autonomous flow's cycle."""

    def __init__(self, value: float, tolerance: float = 0.01) -> None:
        self.value = 0.0 if value == 0 else positive("the dimension", value)
        self.tolerance = positive("tolerance", tolerance)
        self.flat, self.precision = self.value in (0, 1), self.tolerance

    @property
    def growing(self) -> int:
        return int(self.value % 1 > 0)

    def leading(self, system: System) -> int:
        if self.value > system.size:
            raise ValueError(f"{system.size} variables cannot have dimension {self.value:g}")
        return min(system.size, int(self.value) + 3)

    def misfits(self, runs: Runs) -> list[Misfit]:
        spectra, tolerance = runs.spectra, self.tolerance
        low, high = self.value - tolerance, self.value + tolerance
        misfit = within(spectra.dimension, spectra.dimension_stderr, low, high, tolerance)
        # Without chaos the dimension is a whole number, which shows no way on.
        stuck = (spectra.dimension % 1 == 0) & (misfit.distance() > 1)
        regime = {0.0: "fixed point", 1.0: "periodic"}.get(self.value, "chaotic")
        slope = np.maximum(np.abs(way_to(regime, runs, 1).residual), 1)
        return [misfit._replace(residual=misfit.residual * np.where(stuck[:, None], slope, 1))]


def _above(runs: Runs, index: int, least: float, margin: float) -> Misfit:
    spectra = runs.spectra
    return within(spectra.exponents[:, index], spectra.stderr[:, index], least, np.inf, margin)


def _check_count(count: int, system: System) -> None:
    if count > system.size:
        raise ValueError(f"the target needs {count} exponents, but the system has {system.size}")
