"""Targets for one number: a period, a statistic of the orbit, or a function of the user's."""

import dataclasses
from abc import abstractmethod
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import ArrayLike

from jaxinfer.dynamics import Map, System, Trajectory
from jaxinfer.dynamics.checks import finite_array, positive
from jaxinfer.dynamics.observables import ObservableLike, along, as_function
from jaxinfer.lyapunov import Spectrum
from jaxinfer.numerics.means import mean_stderr
from jaxinfer.tuning.bounds import pair
from jaxinfer.tuning.runs import Runs
from jaxinfer.tuning.targets.misfit import MARGIN, Misfit, Target, within
from jaxinfer.tuning.targets.regime import way_to

Aim = float | tuple[float | None, float | None]

_PIECES = 8  # of an orbit, whose scatter gives a statistic's error
_NO_CYCLE = 5000.0  # The misfit without an oscillation: worse than one of any likely size.


class _Quantity(Target):
    """A number that must be within `tolerance` (by default 1%) of `aim`, or inside (low, high)."""

    def __init__(self, aim: Aim, tolerance: float | None = None) -> None:
        if isinstance(aim, tuple | list):
            if tolerance is not None:
                raise ValueError("a range (low, high) needs no tolerance")
            self.low, self.high = pair("the ends of the range", aim, ())[:, 0]
            ends = [abs(end) for end in (self.low, self.high) if np.isfinite(end)]
            if not ends:
                raise ValueError("a range needs at least one end")
            self._margin = min(MARGIN * max(ends), (self.high - self.low) / 2)
            return
        value = finite_array("the aim", aim)
        if value.ndim:
            raise ValueError(f"the aim must be one number or a range (low, high), not {aim!r}")
        if tolerance is None and value == 0:
            raise ValueError("an aim of 0 needs a tolerance, as the default is 1% of the aim")
        self._margin = 0.01 * abs(value) if tolerance is None else positive("tolerance", tolerance)
        self.low, self.high = value - self._margin, value + self._margin
        self.precision = float(self._margin / max(abs(value), self._margin))

    def leading(self, system: System) -> int:
        return 1

    @abstractmethod
    def measure(self, runs: Runs) -> tuple[np.ndarray, np.ndarray]:
        """Each member's value and its standard error."""

    def misfits(self, runs: Runs) -> list[Misfit]:
        value, stderr = self.measure(runs)
        margin = self._margin or MARGIN * runs.typical(self, np.abs(value))
        return [within(value, stderr, self.low, self.high, margin)]


class Period(_Quantity):
    """The length of a cycle: in the system's time for a flow, and in steps for a map."""

    def __init__(self, aim: Aim, tolerance: float | None = None) -> None:
        super().__init__(aim, tolerance)
        if self.high <= 0:
            raise ValueError(f"a period must be positive, not {aim}")

    def leading(self, system: System) -> int:
        return min(system.size, 3)

    def measure(self, runs: Runs) -> tuple[np.ndarray, np.ndarray]:
        return runs.spectra.period, 0 * runs.spectra.period

    def misfits(self, runs: Runs) -> list[Misfit]:
        frequency = 2 * np.pi / self.low if self.low > 0 else np.nan
        way = way_to("periodic", runs, _NO_CYCLE, frequency)
        pitch = _NO_CYCLE * np.arcsinh(np.nan_to_num(runs.spirals[1] / frequency**2 - 1))[:, None]
        # A periodic run whose period could not be measured counts as one without a cycle.
        lost = (way.residual == 0) & np.isnan(runs.spectra.period)[:, None]
        way = way._replace(residual=way.residual + _NO_CYCLE * lost)
        # At rest, the spiral is tuned to the frequency that its cycle will have.
        return [*super().misfits(runs), way, Misfit(pitch, 0 * pitch, 0 * pitch)]


class Statistic(_Quantity):
    """A number computed from the orbit on the attractor.

    Args:
        function: From a `Trajectory` of NumPy arrays to one number, which must not depend on the
            trajectory's length: an average or an extreme, not a sum.
        aim: The value, or a range (low, high) in which `None` is an open end.
        tolerance: The distance allowed from a value. By default 1% of it.
    """

    def __init__(
        self, function: Callable[[Trajectory], ArrayLike], aim: Aim, tolerance: float | None = None
    ) -> None:
        super().__init__(aim, tolerance)
        self.function = _callable(function)

    def _orbits(self, runs: Runs) -> Iterator[tuple[int, Trajectory]]:
        return runs.orbits()

    def measure(self, runs: Runs) -> tuple[np.ndarray, np.ndarray]:
        value, stderr = np.full((2, len(runs.spectra.time)), np.nan)
        for member, orbit in self._orbits(runs):
            count = len(orbit.t)
            cuts = np.array_split(np.arange(count), _PIECES)
            if runs.spectra.period[member] > 0 and not isinstance(runs.ensemble.system, Map):
                # Over whole periods, only the spacing of the samples leaves an error.
                cuts = [np.arange(0, count, 2), np.arange(1, count, 2)]
            pieces = [Trajectory(orbit.t[cut], orbit.x[cut], orbit.names) for cut in cuts]
            whole, *parts = (_number(self.function(part)) for part in [orbit, *pieces])
            # An extreme still grows with the length of the run, by about its gain over the pieces.
            scatter = mean_stderr(np.array(parts))
            value[member], stderr[member] = whole, np.hypot(scatter, (whole - np.mean(parts)) / 2)
        return value, stderr


class _OfVariable(Statistic):
    """A statistic of one observable, which it sees as an orbit of one variable."""

    def __init__(self, variable: ObservableLike, aim: Aim, tolerance: float | None = None) -> None:
        super().__init__(self._of, aim, tolerance)
        self.variable = variable

    def leading(self, system: System) -> int:
        as_function(self.variable, system.names)  # It raises at an unknown name.
        return 1

    def _orbits(self, runs: Runs) -> Iterator[tuple[int, Trajectory]]:
        for member, orbit in runs.orbits():
            values = along(self.variable, orbit.names, orbit.x[None], runs.parameters(member), {})
            yield member, Trajectory(orbit.t, values.T, ("observable",))

    def _of(self, orbit: Trajectory) -> float:
        return self._reduce(orbit.x[:, 0])

    @abstractmethod
    def _reduce(self, x: np.ndarray) -> float: ...


class Mean(_OfVariable):
    """The time average of an observable, such as a name. See `Statistic` for the rest."""

    def _reduce(self, x: np.ndarray) -> float:
        return x.mean(dtype=float)


class Amplitude(_OfVariable):
    """Half the distance between an observable's extremes. It takes the arguments of `Mean`."""

    def _reduce(self, x: np.ndarray) -> float:
        return np.ptp(x) / 2

    def misfits(self, runs: Runs) -> list[Misfit]:
        (misfit,) = super().misfits(runs)
        resting = (runs.spectra.regime == "fixed point") & (self.low > 0)
        way = Misfit(*(part * resting[:, None] for part in way_to("periodic", runs, _NO_CYCLE)))
        return [misfit.where(~resting), way.where(np.isfinite(misfit.level[:, 0]))]


class Threshold(_OfVariable):
    """A level that an observable stays `above` on the attractor, or one that it stays `below`."""

    def __init__(
        self, variable: ObservableLike, *, above: float | None = None, below: float | None = None
    ) -> None:
        if (above is None) == (below is None):
            raise ValueError("a Threshold takes one of above= and below=; list two for both")
        super().__init__(variable, (above, below))

    def _reduce(self, x: np.ndarray) -> float:
        return x.min() if np.isfinite(self.low) else x.max()


class Function(_Quantity):
    """A number computed from a candidate's parameters and spectrum.

    Args:
        function: Takes all parameters by name and one `Spectrum`. The errors of the exponents and
            of the dimension are passed through it.
        aim, tolerance: As in `Statistic`.
    """

    def __init__(
        self,
        function: Callable[[dict[str, np.ndarray], Spectrum], ArrayLike],
        aim: Aim,
        tolerance: float | None = None,
    ) -> None:
        super().__init__(aim, tolerance)
        self.function = _callable(function)

    def leading(self, system: System) -> int:
        return system.delays.exponents or 4 if system.delays else system.size

    def measure(self, runs: Runs) -> tuple[np.ndarray, np.ndarray]:
        value, stderr = np.full((2, len(runs.spectra.time)), np.nan)
        for member in np.flatnonzero(runs.spectra.time > 0):
            params, one = runs.parameters(member), runs.spectra[member]
            changes = [{"exponents": one.exponents + row} for row in np.diag(one.stderr)]
            changes += [{"dimension": one.dimension + one.dimension_stderr}]
            variants = [one, *(dataclasses.replace(one, **change) for change in changes)]
            value[member], *moved = (_number(self.function(params, other)) for other in variants)
            stderr[member] = np.linalg.norm(np.subtract(moved, value[member]))
        return value, stderr


def _callable(function: Callable[..., ArrayLike]) -> Callable[..., ArrayLike]:
    if not callable(function):
        raise TypeError(f"the target's first argument must be a function, not {function!r}")
    return function


def _number(value: ArrayLike) -> float:
    if np.size(value) != 1 or np.asarray(value).dtype.kind not in "fiub":
        raise ValueError(f"a target's function must return one number, not {value!r}")
    value = float(np.ravel(value)[0])
    return value if np.isfinite(value) else np.nan
