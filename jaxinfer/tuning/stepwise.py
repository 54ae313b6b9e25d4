"""The filter behind `design`, to be stepped by hand."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from jax.typing import DTypeLike
from numpy.typing import ArrayLike

from jaxinfer.dynamics import System
from jaxinfer.dynamics.arrays import KeyLike
from jaxinfer.dynamics.checks import positive
from jaxinfer.filters import Unscented
from jaxinfer.integrate.steppers.solvers import Solver
from jaxinfer.numerics.draws import generator
from jaxinfer.tuning.bounds import Bounds
from jaxinfer.tuning.judge import Judge
from jaxinfer.tuning.result import Design, History
from jaxinfer.tuning.seeker import Seeker, Settings
from jaxinfer.tuning.targets import Largest, Target

_DEFAULTS = Settings()


@dataclass(frozen=True, eq=False)
class FilterState:
    """Where a `DesignFilter` stands. A step makes a new state and leaves the old one as it is."""

    seeker: Seeker = field(repr=False)
    judge: Judge = field(repr=False)
    seed: int

    @property
    def params(self) -> dict[str, np.ndarray]:
        """The mean, by name."""
        return self.judge.box.named(self.judge.box.flat(self.seeker.mean))

    @property
    def arrived(self) -> bool:
        """Whether the last step found a point that is worth a check."""
        return self.seeker.arrival is not None

    @property
    def stalled(self) -> bool:
        """Whether the last seven steps made no progress."""
        return self.seeker.stalled

    @property
    def history(self) -> History:
        """The means, covariances and spectra of the steps so far."""
        return History.of(self.judge, self.seeker)


class DesignFilter:
    """One square-root unscented Kalman filter that moves parameters towards a target.

    Lengths are shares of a parameter's range. For an open range, 1 is a factor of about 55.

    Args:
        system, target, bounds, log, solver, dtype: As in `design`.
        alpha, beta, kappa: The sigma points, as in `filters.Unscented`.
        fading: Each step widens the belief by this factor.
        process_noise: Each step also adds a random walk of this standard deviation.
        measurement_noise: The least noise, in tolerances, that is added to a run's own error.
        caution: The share of the present misfit that counts as noise. More means shorter steps.
    """

    def __init__(
        self,
        system: System,
        target: Target | Sequence[Target],
        bounds: Bounds | None = None,
        *,
        log: Iterable[str] = (),
        alpha: float = _DEFAULTS.scheme.alpha,
        beta: float = _DEFAULTS.scheme.beta,
        kappa: float = _DEFAULTS.scheme.kappa,
        fading: float = _DEFAULTS.fading,
        process_noise: float = _DEFAULTS.process_noise,
        measurement_noise: float = _DEFAULTS.measurement_noise,
        caution: float = _DEFAULTS.caution,
        solver: Solver = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self._judge = Judge(system, target, bounds, log, None, solver, dtype)
        if any(isinstance(one, Largest) for one in self._judge.targets):
            raise ValueError("one filter needs a fixed aim: use AtLeast here, or Largest in design")
        self._settings = Settings(
            Unscented(alpha, beta, kappa),
            positive("fading", fading),
            process_noise and positive("process_noise", process_noise),
            positive("measurement_noise", measurement_noise),
            caution and positive("caution", caution),
        )

    def init(
        self,
        params: Mapping[str, ArrayLike] | None = None,
        *,
        spread: float = 0.05,
        steps: float = 8192,
        key: KeyLike = None,
    ) -> FilterState:
        """Start at the system's values, or at `params`, with this standard deviation.

        `steps` is the length of the first runs. Later ones grow as the misfit falls.
        """
        box = self._judge.box
        if strangers := [name for name in params or () if name not in box.shapes]:
            raise ValueError(f"params names {strangers}, but only {list(box.shapes)} are searched")
        start = box.coordinates(box.flatten(self._judge.system.replace(**params or {})))
        radius = positive("spread", spread) * self._settings.scheme.reach(box.size)
        seeker = Seeker.at(start, radius, positive("steps", steps), self._settings)
        return FilterState(seeker, self._judge, int(generator(key).integers(2**31)))

    def step(self, state: FilterState) -> FilterState:
        """Simulate the sigma points as one batch, and update the belief."""
        judge, seeker = state.judge.fork(state.seed), state.seeker
        steps = min(seeker.wanted, judge.longest)
        seeker = seeker.step(judge.measure(seeker.points(), steps), steps)
        return replace(state, seeker=seeker, judge=judge, seed=int(judge.random.integers(2**31)))

    def check(self, state: FilterState) -> Design:
        """Put the best point so far to the independent check."""
        seeker = (state if state.seeker.path else self.step(state)).seeker
        return Design.checked(state.judge.fork(state.seed), seeker, seeker.arrival or seeker.best)
