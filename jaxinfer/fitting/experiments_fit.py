"""The result of `fit` for `Experiments`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxinfer.dynamics import System
from jaxinfer.dynamics.checks import whole
from jaxinfer.dynamics.precision import working_precision
from jaxinfer.fitting import checks, multistart
from jaxinfer.fitting.experiments import Experiments, Measurements
from jaxinfer.fitting.multistart import Landscape
from jaxinfer.fitting.parameters import to_logarithms
from jaxinfer.fitting.result import Belief, Fit, normal_within
from jaxinfer.inference.diagnostics.result import Diagnostics
from jaxinfer.numerics.draws import generator
from jaxinfer.numerics.intervals import Z95
from jaxinfer.result import Labelled
from jaxinfer.status import Status


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ExperimentsFit(Fit):
    """A `Fit` whose `states`, `residuals` and `predicted` have a row for each of `measurements`.

    `systems` has one for each condition, before any equilibration, and `system` is that of the
    first measurement.
    """

    measurements: Measurements
    predicted: np.ndarray
    _systems: list[System]
    _experiments: Experiments | None = None  # A file cannot hold its functions.
    _spread: np.ndarray | None = None  # The covariance on the scales of the search.

    @property
    def systems(self) -> list[System]:
        return self._systems

    @property
    def _held(self) -> Experiments:
        if self._experiments is None:
            raise ValueError(
                "this needs the problem, which a saved fit does not hold: use the problem's own "
                "log_likelihood(fit.params), or fit it again"
            )
        return self._experiments

    @property
    def _count(self) -> int:
        return int(np.isfinite(self.measurements.value).sum())

    def log_likelihood(self, params: Mapping[str, Any] | None = None) -> Any:
        return self._held.log_likelihood(self.params | dict(params or {}))

    def diagnostics(self, *, key: Any = None) -> Diagnostics:
        raise ValueError("experiments have no diagnostics over time: see .status and .residuals")

    def _draws(self, count: int, key: Any, run: int) -> list[System]:
        """They are normal on the scales of the search."""
        problem, count = self._held, whole("count", count, 10**6)
        assert self._spread is not None
        if np.isinf(self._spread).any():
            self._require_determined()
        with working_precision(None) as dtype:
            landscape = Landscape.of(problem, dtype)
            best = to_logarithms(np.array([*self.params.values()]), landscape.logarithms)
            room = landscape.limits.low - best, landscape.limits.high - best
            drawn = best + normal_within(self._spread, *room, count, generator(key))
            values = landscape.evaluator.conditions(landscape.linear(drawn))
        first = self.measurements.condition[0]
        return [_system(problem, values, one, first) for one in range(count)]

    def _labelled(self) -> Labelled:
        variables, axes = self._of_parameters()
        rows = self.measurements
        variables |= {
            "measured": ("row", rows.value),
            "predicted": ("row", self.predicted),
            "states": (("row", "variable"), self.states),
        }
        by_row = {name: ("row", getattr(rows, name)) for name in ("condition", "time", "label")}
        return variables, axes | by_row | {"variable": list(self.system.names)}

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_experiments": None}


def _system(problem: Experiments, values: dict[str, np.ndarray], *at: int) -> System:
    own = {name: value[at] for name, value in values.items()}
    return problem.system.with_values(own | {"x0": own["x0"][: len(problem.system.names)]})


def fit_experiments(
    problem: Experiments, starts: int, random: np.random.Generator, dtype: np.dtype
) -> ExperimentsFit:
    """Call it in that working precision."""
    landscape = Landscape.of(problem, dtype)
    evaluator = replace(landscape.evaluator, company=max(starts, 2))
    landscape, optima = multistart.search(replace(landscape, evaluator=evaluator), starts, random)
    best, curvature, ends = multistart.intervals(landscape, optima)
    rows, limits, labels = landscape.rows(best.vector), landscape.limits, tuple(problem.unknowns)
    estimates, (low, high) = landscape.linear(best.vector), landscape.linear(ends)
    errors = np.where(
        curvature.open_ended, np.inf, np.maximum(high - estimates, estimates - low) / Z95
    )
    slopes = np.where(landscape.logarithms, estimates, 1)
    # A rate that is known within a factor has a large error, and is determined all the same.
    closed = landscape.logarithms & (limits.low < ends[0]) & (ends[1] < limits.high)
    covariance, undetermined = curvature.described(
        slice(None), estimates, errors, slopes, labels, pinned_down=closed
    )

    # For draws, the bounds count as a normal prior that is as wide.
    with np.errstate(divide="ignore"):
        free, bounded = limits.low < limits.high, 12 / (limits.high - limits.low) ** 2
    spread = np.zeros_like(covariance)
    information = (best.score.information + np.diag(bounded))[np.ix_(free, free)]
    spread[np.ix_(free, free)] = np.linalg.pinv(information, 1e-15, hermitian=True)
    spread[np.diag(curvature.open_ended & (bounded == 0))] = np.inf
    linear = curvature.inverse * np.outer(slopes, slopes)
    state_errors = np.sqrt(
        np.einsum("irv,ij,jrv->rv", rows.moves, linear, rows.moves, optimize=True).clip(0)
    )

    values, measured = evaluator.conditions(estimates[None]), problem.measurements
    systems = [_system(problem, values, 0, one) for one in range(values["x0"].shape[1])]
    residuals = np.where(np.isnan(measured.value), np.nan, rows.law.residual)
    status = checks.of_rows(residuals, measured)
    if not best.converged:
        status = Status.named("incomplete", "the best climb was still rising: fit again from here")
    size, nothing = len(problem.system.names), np.zeros(len(labels))
    evidence = rows.law.log_density.sum() - np.sum(~curvature.flat) * np.log(landscape.count) / 2
    lowest, highest = landscape.linear(np.array([limits.low, limits.high]))
    return ExperimentsFit(
        params=dict(zip(labels, estimates, strict=True)),
        stderr=dict(zip(labels, errors, strict=True)),
        intervals=dict(zip(labels, zip(low, high, strict=True), strict=True)),
        system=systems[measured.condition[0]],
        states=rows.states[:, :size],
        labels=labels,
        covariance=covariance,
        undetermined=undetermined,
        status=status,
        residuals=residuals,
        set_aside=np.zeros(len(residuals), bool),
        starts=np.array([one.value for one in optima]) - best.value,
        measurements=measured,
        predicted=rows.mean,
        _state_errors=lambda: state_errors[:, :size],
        _belief=Belief(
            lowest, highest, nothing, nothing, nothing[:0], nothing[:0], float(evidence)
        ),
        _systems=systems,
        _experiments=problem,
        _spread=spread,
    )
