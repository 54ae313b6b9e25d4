"""What `design` returns."""

from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Float

from jaxinfer.dynamics import System
from jaxinfer.dynamics.arrays import KeyLike
from jaxinfer.dynamics.checks import positive, whole
from jaxinfer.lyapunov import Spectrum
from jaxinfer.result import Labelled, Result
from jaxinfer.tuning import neighbourhood
from jaxinfer.tuning.judge import Judge, Verdict
from jaxinfer.tuning.neighbourhood import Robustness, Sensitivity
from jaxinfer.tuning.seeker import Best, Seeker


@dataclass(frozen=True, eq=False)
class History:
    """The path of a filter. Each array has a leading axis of iterations.

    Attributes:
        params: Its mean, by name.
        covariance: Its covariance, over the parameters flattened in the order of the bounds.
        exponents: The exponents at its mean, from the search's short runs.
        misfit: Their distance from the target, in tolerances. Infinite where the run failed.
        steps: The length of each point's run, in integration steps.
    """

    params: dict[str, np.ndarray]
    covariance: Float[np.ndarray, "iterations unknowns unknowns"]
    exponents: Float[np.ndarray, "iterations k"]
    misfit: Float[np.ndarray, " iterations"]
    steps: Float[np.ndarray, " iterations"]

    @staticmethod
    def of(judge: Judge, seeker: Seeker) -> "History":
        n = seeker.mean.size
        points, *seen = (np.array([step[i] for step in seeker.path]) for i in range(4))
        flat = judge.box.flat(points.reshape(-1, 2 * n + 1, n))
        outer = (flat[:, 1:] - flat[:, :1]) / seeker.settings.scheme.reach(n)
        return History(judge.box.named(flat[:, 0]), outer.mT @ outer / 2, *seen)

    def __len__(self) -> int:
        return len(self.misfit)


@dataclass(frozen=True, eq=False, repr=False)
class Design(Result):
    """Parameters for a behaviour, or the closest that were found.

    Attributes:
        reached: Whether the independent check found every target met.
        params: The values of the parameters that were searched.
        system: The system with those values.
        spectrum: The independent check.
        misfit: The check's distance from the farthest target, in that target's tolerances.
        misfit_stderr: Its standard error. A target is met if misfit + 2 stderr ≤ 1.
        history: The path of the filter that found it.
        interrupted: Whether an interrupt ended the search. Unless a design had been confirmed by
            then, `spectrum` and `misfit` come from a short run and not from a check.
        others: The further solutions, if more than one was asked for.
    """

    reached: bool
    params: dict[str, np.ndarray | float]
    system: System
    spectrum: Spectrum
    misfit: float
    misfit_stderr: float
    history: History
    judge: Judge = field(repr=False)
    interrupted: bool = False
    others: tuple["Design", ...] = ()

    @staticmethod
    def of(judge: Judge, seeker: Seeker, point: np.ndarray, verdict: Verdict) -> "Design":
        values = judge.box.named(judge.box.flat(point))
        params = {name: value if value.ndim else float(value) for name, value in values.items()}
        reached, distances, spectrum = verdict
        worst = max(distances.conditions, key=lambda one: np.nan_to_num(one.distance(2)[0]))
        misfit, stderr = float(distances.misfit()[0]), float(np.linalg.norm(worst.stderr))
        system, history = judge.system.replace(**params), History.of(judge, seeker)
        return Design(reached, params, system, spectrum, misfit, stderr, history, judge)

    @staticmethod
    def checked(judge: Judge, seeker: Seeker, best: Best) -> "Design":
        """The design at `best`, after the independent check."""
        return Design.of(judge, seeker, best.point, judge.check(best.point, best.check_steps))

    @property
    def x0(self) -> np.ndarray:
        """The initial state that leads to the designed attractor."""
        return self.system.x0

    @property
    def covariance(self) -> np.ndarray:
        """The filter's last covariance. It describes the search, and is no confidence region."""
        return self.history.covariance[-1]

    @property
    def solutions(self) -> tuple["Design", ...]:
        """The distinct designs that were confirmed, this one first."""
        return (self, *self.others) if self.reached else ()

    def sensitivity(self, spread: float = 0.02, *, key: KeyLike = None) -> Sensitivity:
        """Which combinations of the parameters matter to the target.

        It regresses the target's quantities on relative changes of up to `spread`.
        """
        return neighbourhood.sensitivity(*self._around(key), positive("spread", spread))

    def robustness(
        self, spread: float = 0.05, samples: int = 200, *, key: KeyLike = None
    ) -> Robustness:
        """How many designs keep the behaviour if each parameter is off by up to `spread`.

        The changes are relative, uniform and independent, and stay within the bounds.
        """
        spread, samples = positive("spread", spread), whole("samples", samples, 10**5)
        return neighbourhood.robustness(*self._around(key), spread, samples)

    def _around(self, key: KeyLike) -> tuple[Judge, np.ndarray, str, float]:
        judge = self.judge.fork(key)
        steps = min(4 * self.history.steps[-1], judge.longest)
        return judge, judge.box.flatten(self.system), str(self.spectrum.regime), steps

    def _labelled(self) -> Labelled:
        box, history = self.judge.box, self.history
        path = np.hstack([values.reshape(len(history), -1) for values in history.params.values()])
        variables = {
            "value": ("parameter", box.flatten(self.system)),
            "low": ("parameter", box.low),
            "high": ("parameter", box.high),
            "reached": self.reached,
            "misfit": self.misfit,
            "misfit_stderr": self.misfit_stderr,
            "path": (("iteration", "parameter"), path),
            "path_misfit": ("iteration", history.misfit),
        }
        return variables | self.spectrum._labelled()[0], {"parameter": list(box.labels)}

    def __bool__(self) -> bool:
        return self.reached

    def __repr__(self) -> str:
        with np.printoptions(precision=8):
            values = [
                f"{name} = {value if np.ndim(value) else format(value, '.8g')}"
                for name, value in self.params.items()
            ]
        more = [f"Further solutions: {len(self.others)}"] if self.others else []
        return "\n".join([self._outcome(), *values, str(self.spectrum), *more])

    def _outcome(self) -> str:
        if self.reached:
            return "Target reached, and confirmed by an independent run."
        if self.interrupted:
            reason = "the search was interrupted"
        elif self.spectrum.status != "ok" and self.judge.spectral:
            reason = f"the check ended as '{self.spectrum.status}'"
        elif self.misfit_stderr > 0.3 and self.misfit < 1 + 2 * self.misfit_stderr:
            reason = "the check is too noisy for this tolerance, so try a wider one"
        else:
            reason = f"the check is {self.misfit:.3g} tolerances from it"
        return f"Target not reached: {reason}. The closest found:"
